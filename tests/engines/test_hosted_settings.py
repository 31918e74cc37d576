import asyncio
import importlib.util
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx

from aiceberg_hooks import AicebergContext, ConfigError, EmbeddedEngine
from aiceberg_hooks.engines.hosted.settings import load_settings

from support.paths import REPOSITORY_ROOT

ENV_TEMPLATE = "AICEBERG_API_URL={url}\nAICEBERG_API_KEY={key}\nAICEBERG_PROFILE_ID=p1\n"
FILE_VARIANTS = {
    "clean": ENV_TEMPLATE,
    "byte-order mark": "\ufeff" + ENV_TEMPLATE,
    "CRLF": ENV_TEMPLATE.replace("\n", "\r\n"),
    "quotes": ENV_TEMPLATE.replace("=", '="').replace("\n", '"\n'),
    "export": ENV_TEMPLATE.replace("AICEBERG", "export AICEBERG"),
    "trailing slash": ENV_TEMPLATE.replace("{url}", "{url}/"),
    "whole endpoint": ENV_TEMPLATE.replace("{url}", "{url}/eap/v1/event/"),
    "spaces and comments": "# ours\n\n"
    + ENV_TEMPLATE.replace("=", " = ").replace("\n", "  # note\n"),
    "the guide's": "AICEBERG_API_URL={url}\nPROFILE_ID=p1\n"
    'DEFAULT_HEADERS={{"authorization": "{key}"}}',
}
ACCOUNT = {"api_url": "https://aiceberg.example", "api_key": "k", "profile_id": "p"}


@pytest.mark.parametrize("text", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_every_env_file_variant_is_parsed(server, monkeypatch, text):
    Path(".env").write_bytes(text.format(url=server.url, key=server.api_key).encode())
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert AicebergContext().check("hi").event_id == server.events[0].id
    assert server.requests[0]["profile_id"] == "p1"


def test_the_example_file_means_the_embedded_engine(monkeypatch):
    Path(".env").write_bytes((REPOSITORY_ROOT / ".env.example").read_bytes())
    monkeypatch.setenv("PROFILE_ID", "another program's")
    monkeypatch.setenv("DEFAULT_HEADERS", "not JSON")
    assert isinstance(AicebergContext().engine, EmbeddedEngine)


def test_arguments_override_the_environment_which_overrides_the_file(monkeypatch):
    Path(".env").write_text(ENV_TEMPLATE.format(url="https://file.example", key="file"))
    monkeypatch.setenv("AICEBERG_API_KEY", "Bearer env")
    monkeypatch.setenv("AICEBERG_API_URL", "https://env.example")
    settings = load_settings({"api_url": "https://arg.example/base", "use_case_id": "u"})
    assert settings.url == "https://arg.example/base/eap/v1/event"
    assert settings.headers == {"Authorization": "Bearer env"}
    assert settings.routes["agt_llm"] == {"use_case_id": "u"}


@pytest.mark.parametrize(
    "variables,expected_error",
    [
        ({"AICEBERG_API_KEY": "k"}, "AICEBERG_API_URL and AICEBERG_PROFILE_ID"),
        ({"AICEBERG_USE_CASE_ID": "u"}, "AICEBERG_API_URL and AICEBERG_API_KEY"),
        ({"AICEBERG_API_KEY": "k", "DEFAULT_HEADERS": "{"}, "DEFAULT_HEADERS"),
        ({"AICEBERG_TIMEOUT": "soon"}, "AICEBERG_TIMEOUT"),
    ],
)
def test_a_half_configured_service_is_an_error(monkeypatch, variables, expected_error):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=expected_error):
        AicebergContext()


@pytest.mark.parametrize(
    "overrides,expected_error",
    [
        ({"api_url": "http://aiceberg.example"}, "AICEBERG_ALLOW_HTTP"),
        ({"api_url": "aiceberg.example"}, "AICEBERG_API_URL"),
        ({"api_url": "https://me:hidden@aiceberg.example"}, "AICEBERG_API_URL"),
        ({"api_key": "hidden\r\nX-Evil: 1"}, "AICEBERG_API_KEY"),
        ({"use_case_id": "u"}, "not both"),
        ({"profile_id": {"agt_llm": "p"}}, "user_agt"),
        ({"profile_id": {"agt_user": "p", "*": "q"}}, "agt_user"),
        ({"timeout": 0}, "AICEBERG_TIMEOUT"),
    ],
)
def test_an_invalid_setting_is_named_without_its_value(overrides, expected_error):
    with pytest.raises(ConfigError, match=expected_error) as error:
        load_settings(ACCOUNT | overrides)
    assert "hidden" not in str(error.value)


def test_plain_http_can_be_allowed():
    assert load_settings(
        ACCOUNT | {"api_url": "http://gate.example", "allow_http": True}
    ).url.startswith("http:")


def test_a_file_in_another_encoding_raises_config_error():
    Path(".env").write_text(ENV_TEMPLATE, encoding="utf-16")
    with pytest.raises(ConfigError, match="UTF-8"):
        AicebergContext()


@pytest.mark.parametrize(
    "text",
    [
        ENV_TEMPLATE.replace("AICEBERG", "set AICEBERG"),
        ENV_TEMPLATE.replace("AICEBERG", "$env:AICEBERG"),
        ENV_TEMPLATE.replace("=", ": "),
        ENV_TEMPLATE.replace("=", " "),
        'OTHER="unclosed\n' + ENV_TEMPLATE + 'LAST="x"\n',
    ],
)
def test_an_unparsable_aiceberg_line_raises_config_error(text):
    Path(".env").write_text(text.format(url="https://aiceberg.example", key="hidden"))
    with pytest.raises(ConfigError, match=r"line \d: AICEBERG_API_URL") as error:
        AicebergContext()
    assert "hidden" not in str(error.value)


def test_a_misspelt_variable_is_an_error(monkeypatch):
    monkeypatch.setenv("AICEBERG_POLICEY", "policy.toml")
    with pytest.raises(ConfigError, match="did you mean AICEBERG_POLICY"):
        AicebergContext()


def test_an_env_file_may_be_a_named_pipe(server):
    Path(".env").unlink()
    os.mkfifo(".env")
    text = ENV_TEMPLATE.format(url=server.url, key=server.api_key)
    threading.Thread(target=Path(".env").write_text, args=[text], daemon=True).start()
    with AicebergContext() as ctx:
        assert ctx.check("hi").event_id


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_an_invalid_certificate_bundle_raises_config_error(monkeypatch, content):
    if content:
        Path("ca.pem").write_text(content)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")
    with pytest.raises(ConfigError, match="REQUESTS_CA_BUNDLE"):
        AicebergContext(on_error="allow", **ACCOUNT | {"api_url": "https://127.0.0.1:1"})


class ProxyAuthRequiredHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    do_POST = do_CONNECT

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("scheme,proxy", [("https", "http"), ("http", "http"), ("https", "socks5")])
def test_an_unusable_proxy_raises_config_error(monkeypatch, scheme, proxy):
    if proxy == "socks5" and importlib.util.find_spec("socks"):
        pytest.skip("PySocks is installed")
    with HTTPServer(("127.0.0.1", 0), ProxyAuthRequiredHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv(f"{scheme}_proxy", f"{proxy}://127.0.0.1:{server.server_port}")
        account = ACCOUNT | {"api_url": f"{scheme}://aiceberg.example", "allow_http": True}
        with pytest.raises(ConfigError, match="PROXY"):
            AicebergContext(on_error="allow", **account).check("hi")
        server.shutdown()


def test_a_context_can_be_made_on_an_event_loop():
    Path("policy.toml").write_text("")

    async def make_context():
        with blockbuster_ctx() as detector:
            detector.functions["threading.Lock.acquire"].deactivate()  # as LangGraph Server does
            return AicebergContext(audit="trail.jsonl", policy="policy.toml")

    assert asyncio.run(make_context()).check("hi").outcome == "passed"
