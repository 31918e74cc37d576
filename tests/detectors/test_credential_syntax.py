"""Credentials in configuration files and command lines, and the benign text that resembles them."""

import base64
import json
import random
import re
import string

import pytest
import yaml

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.testing import tool_call

from support.credentials import CREDENTIAL_TEMPLATES, PASSWORD
from support.harness import AgentHarness, build_default_hooks

CTX = AicebergContext()
REDACTED = "[REDACTED:secret.assignment]"
ALPHANUMERIC = string.ascii_letters + string.digits


def find_secrets(text):
    findings = CTX.check(text, "tool").findings
    return [text[f.start : f.end] for f in findings if f.signal.startswith("secret")]


def run_agent(tool_result):
    """Return what the model reads of `tool_result`, and what the user gets when it is copied."""
    replies = [tool_call("lookup", query="a"), lambda messages: messages[-1].text]
    harness = AgentHarness(
        build_default_hooks(CTX), replies, results={"a": tool_result}, checkpointer=None
    )
    answer = harness.send_message("hi").text
    return harness.model.prompts[1][-1].text, answer


@pytest.mark.parametrize("template", CREDENTIAL_TEMPLATES)
def test_a_password_is_found_exactly(template):
    text = re.sub("PW(?!D)", PASSWORD, template)
    for variant in (text, json.dumps({"output": text, "code": 0}), repr([text, 1])):
        assert PASSWORD in find_secrets(variant), variant


@pytest.mark.parametrize(
    "template",
    [
        "ENV DB_PASSWORD {}",
        "mysql -u root -p{} orders",
        "db:\n  password: >-\n    {}",
        '{{"items": [{{"data": {{"dsn": "{}"}}, "kind": "Secret"}}]}}',
        "sort_key={}",
        '\x1b[34m"password"\x1b[0m: \x1b[32m"{}"\x1b[0m',
    ],
)
def test_the_model_does_not_read_a_password(template):
    model_input, _ = run_agent(template.format(PASSWORD))
    assert re.sub(r"\[[A-Z][\w:.]+\]", "{}", model_input) == template.format("{}")


@pytest.mark.parametrize("seed", range(10))
def test_a_redaction_in_nested_json_removes_exactly_the_password(seed):
    rng = random.Random(seed)
    alphabet = [*ALPHANUMERIC, *string.punctuation, "%20", "%2C", "&quot;", "\\n", "\\", "é"]
    for depth in (1, 2, 3) * 10:
        password = "k7" + "".join(rng.choices(alphabet, k=14))
        text = json.dumps({"password": password, "user": "ana"})
        for _ in range(depth - 1):
            text = json.dumps({"body": text})
        result = {"body": CTX.check(text, "tool").text or text}
        for _ in range(depth):
            result = json.loads(result["body"])
        assert result == {"password": REDACTED, "user": "ana"}, text


@pytest.mark.parametrize(
    "text,expected",
    [
        ("postgres://app:k9%2FLm%20p%40x@db/app", "k9%2FLm%20p%40x"),
        ("DB_PASSWORD=k9%20Lm2pQ\nA=1", "k9%20Lm2pQ"),
        ("DB_PASSWORD=k9\\tLm2pQ);\nA=1", "k9\\tLm2pQ);"),
        ("user=ana&password=k9%26ab%3DLm+2p&next=1", "k9%26ab%3DLm+2p"),
        ("password%3Dk9Lm2pQx7%20is%20old", "k9Lm2pQx7"),
        ("Cookie: a=b%20c; id=k9Lm2pQx7a%22Bc3dE", "k9Lm2pQx7a%22Bc3dE"),
        ('<user password="k9&quot; Lm2pQ"/>', "k9&quot; Lm2pQ"),
        ("Client(password='k9Lm2pQx7').models.list()", "k9Lm2pQx7"),
        ("password: 'k9''Lm2pQ'", "k9''Lm2pQ"),
    ],
)
def test_an_escaped_delimiter_does_not_end_a_value(text, expected):
    assert find_secrets(text) == [expected]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump, lambda v: json.dumps(v, indent=2)])
@pytest.mark.parametrize("kind_first", [True, False])
def test_only_the_data_of_a_kubernetes_secret_is_redacted(dump, kind_first):
    def build_object(kind):
        data = {"user": "YWRtaW4=", "tls.crt": "QUJD" * 900, "pin": "MTIz"}
        fields = {"data": data, "kind": kind, "metadata": {"name": "db"}}
        return {"kind": kind} | fields if kind_first else fields

    kinds = ["ConfigMap", "Secret", "ConfigMap", "Secret", "Secret", "ConfigMap"]
    verdict = CTX.check(dump({"items": list(map(build_object, kinds))}), "tool")
    for item in yaml.safe_load(verdict.text)["items"]:
        is_redacted = {"REDACTED" in str(value) for value in item["data"].values()}
        assert is_redacted == {item["kind"] == "Secret"}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("line_end", ["", "\n"])
def test_a_private_key_in_a_json_array_is_redacted_line_by_line(indent, line_end):
    body = re.findall(".{1,64}", base64.b64encode(random.Random(1).randbytes(400)).decode())
    lines = ["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----"]
    text = json.dumps({"lines": [line + line_end for line in lines]}, indent=indent)
    model_input, _ = run_agent(text)
    redacted_lines = json.loads(model_input)["lines"][1:-1]
    assert redacted_lines == ["[REDACTED:secret.private_key]" + line_end] * len(body)


def test_only_the_private_members_of_a_json_web_key_are_redacted():
    public, private = ("".join(random.Random(n).choices(ALPHANUMERIC, k=43)) for n in (1, 2))
    assert find_secrets(json.dumps({"kty": "OKP", "x": public, "d": private})) == [private]


@pytest.mark.parametrize(
    "text",
    [
        "Join: https://us02web.zoom.us/j/84512345678?pwd=aB3dEf6hIj9kLm2nOp5qRs8tUv1wXy.1",
        '<a href="https://meet.example/j/1?from=mail&amp;pwd=aB3dEf6hIj9kLm2n">Join</a>',
        "https://r.example/?url=https%3A%2F%2Fmeet.example%2Fj%2F1%3Fpwd%3DaB3dEf6hIj9kLm2n&v=3",
        "https://files.example/s/report?password=aB3dEf6hIj9kLm2n",
        "Meeting ID: 845 1234 5678\nPassword: aB3dEf6h",
        "https://b.example/a?name=%22a%20b%22&X-Amz-Credential=AKIAZ7Q2M4XK9PL3WD8R&sig=aB3dEf6h+j9kLm2n",
    ],
)
def test_a_shared_link_is_masked_and_restored(text):
    model_input, answer = run_agent(text)
    assert "aB3dEf6h" not in model_input and answer == text


@pytest.mark.parametrize(
    "label",
    [
        "Wachtwoord",
        "Passwortbestätigung",
        "Zugangsschlüssel",
        "Contraseña",
        "Palavra-passe",
        "Mot de passe",
        "Mật khẩu",
        "Введите пароль",
        "пароль",
        "Κωδικός",
        "パスワードを入力",
        "كلمة المرور",
        "पासवर्ड",
        "Adgangskode:",
    ],
)
def test_a_translation_is_unchanged(label):
    texts = [f"  password: '{label}',", json.dumps({"user": label, "adminPassword": label})]
    assert [text for text in texts if CTX.check(text, "tool").findings] == []


@pytest.mark.parametrize(
    "text", ["host: 'db1', password: 'Sunshine',", "DB_PASSWORD=Sunshine", "mysql -pSunshine"]
)
def test_a_word_is_a_password_in_a_connection_setting(text):
    assert find_secrets(text) == ["Sunshine"]


@pytest.mark.parametrize(
    "text",
    [
        "mysql -u root -p orders2024",
        "mysql -u root -p$MYSQL_PASSWORD -P33060",
        "mysql --version && mkdir -pv build/x86_64",
        "docker run -u app -p 8080:8080 mysql",
        "ssh -p 220022 host; docker login -u ana -p $TOKEN",
        "ENV DB_PASSWORD ${DB_PASSWORD}\nENV PASSWORD_FILE /run/secrets/db1",
        "The password must contain digits. Use password authentication (SCRAM-SHA-256).",
        "Each user needs a password manager, and a token endpoint.",
        "Users are identified by usernames.",
        'Password *string `json:"password"`',
        "--- PASS: TestParse2Keys (0.00s)",
        "password:\n  type: string\n  minLength: 12",
        "password: |\n  Enter the password of your account.",
        "2001:4860:a:b:c:d:e:8888",
        "def verify(public_key: mldsa.MLDSA44PublicKey, session_key: ContextVar[str]):",
        'auth = "".join(auth.split())',
        "kind: ConfigMap\ndata:\n  mode: production1",
        "kind: Secret\ndata:\n  dsn: {{ .Values.dsn | b64enc }}",
        'cache_key = "user:1234:profile"; s3_key = "reports/2024/q1.csv"',
    ],
)
def test_benign_text_has_no_secret(text):
    assert find_secrets(text) == []
