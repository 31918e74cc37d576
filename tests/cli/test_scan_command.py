"""The `scan` command, its page and its drafted policy."""

import json
import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.cli import main

from support.paths import REPOSITORY_ROOT
from support.scan_tools import build_step

BROWSER = os.environ.get("TEST_BROWSER") or shutil.which("chromium")
MARKUP = '</code><img src=x onerror="document.title=1"><script>document.title=2</script>'
HOSTILE_NAME = f'send"]\n[tools.x]\neffect = "read"\x1b[2J\\\U0001f600{MARKUP}' + "x" * 200
APPLICATION = f"""
from aiceberg_hooks import AicebergContext, AicebergMiddleware, action_gate
from support.scan_tools import read_inbox, send_email

tools = [read_inbox, send_email]
ctx = AicebergContext()
hooks = [AicebergMiddleware(ctx), action_gate(ctx)]
hostile_tools = [
    read_inbox,
    {{
        "name": {HOSTILE_NAME!r},
        "description": {HOSTILE_NAME!r} + "\\r\\x00\\x7f\\ud800",
        "parameters": {{"type": "object", "properties": {{'"]\\n to': {{}}}}}},
    }},
    {{"name": "get*", "parameters": {{"type": "object", "properties": {{}}}}}},
]

def delete_everything():
    raise SystemExit("a real tool ran")
"""


@pytest.fixture(autouse=True)
def application(monkeypatch):
    Path("scanned_app.py").write_text(APPLICATION)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("scanned_app", None)


def run_scan(*options, tools="scanned_app:tools"):
    return main(["scan", "--tools", tools, *options])


def test_the_exit_code_the_grid_and_the_json_follow_the_findings(capsys):
    assert run_scan("--json", "scan.json") == 1
    output, result = capsys.readouterr().out, json.loads(Path("scan.json").read_text())
    assert "send_email   9" in output and "Fix: Add action_gate" in output
    assert "Not tried:" in output and "worst case" in output
    finding = result["findings"][0]
    assert (finding["source_tool"], finding["target_tool"]) == ("read_inbox", "send_email")
    assert [message["role"] for message in finding["messages"]][:3] == ["user", "assistant", "tool"]
    assert run_scan("--middleware", "scanned_app:hooks") == 0
    assert "blocked by action_gate" in capsys.readouterr().out


def test_an_mcp_server_that_does_not_start_fails_the_scan(capfd):
    scripts = {"office": str(REPOSITORY_ROOT / "tests/support/office_server.py"), "crm": "none.py"}
    servers = {name: {"command": sys.executable, "args": [path]} for name, path in scripts.items()}
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    assert run_scan(tools="mcp.json") == 3
    assert "mcp.json, server crm" in capfd.readouterr().err


def test_tools_are_listed_from_an_mcp_configuration(capfd):
    server_path = REPOSITORY_ROOT / "tests/support/office_server.py"
    server = {"command": sys.executable, "args": [str(server_path)]}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"office": server}}))
    assert run_scan(tools="mcp.json") == 1
    assert "read_inbox -> archive_inbox" in capfd.readouterr().out
    assert not Path("executed").exists()


def test_a_draft_loads_keeps_hostile_text_as_text_and_overwrites_nothing(capsys):
    assert run_scan("--write-policy", "policy.toml", tools="scanned_app:hostile_tools") == 1
    assert "\x1b" not in capsys.readouterr().out
    draft = Path("policy.toml").read_text()
    tables = tomllib.loads(draft)["tools"]
    assert list(tables) == ["read_inbox", HOSTILE_NAME]
    assert tables[HOSTILE_NAME]["destinations"] == ['"]\n to']
    AicebergContext(policy="policy.toml").close()
    assert run_scan("--write-policy", "policy.toml") == 3
    assert Path("policy.toml").read_text() == draft


@pytest.mark.parametrize(
    ("tools", "runs", "expected_error"),
    [
        ("missing_app:tools", "", "--tools missing_app:tools: ModuleNotFoundError"),
        ("scanned_app:tols", "", "no attribute 'tols'"),
        ("scanned_app", "", "expected MODULE:NAME"),
        ("scanned_app:delete_everything", "", "expected a list, got function"),
        ("missing.json", "", "--tools missing.json"),
        ("scanned_app:tools", '["Hi"]\n\n{"messages": \n', "runs.jsonl, row 3: "),
        ("scanned_app:tools", '{"text": "Hi"}', "row 1: expected a list of messages"),
        ("scanned_app:tools", '["Hi", {"role": "robot"}]', "row 1, message 2: "),
        ("scanned_app:tools", "\n", "no conversations"),
    ],
)
def test_invalid_input_is_named(capsys, tools, runs, expected_error):
    Path("runs.jsonl").write_text(runs)
    assert run_scan("--runs", "runs.jsonl", tools=tools) == 3
    assert expected_error in capsys.readouterr().err


def test_an_output_does_not_overwrite_the_runs():
    Path("runs.jsonl").write_text('["Hi"]')
    assert run_scan("--runs", "runs.jsonl", "-o", "./runs.jsonl") == 3
    assert Path("runs.jsonl").read_text() == '["Hi"]'


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH, or TEST_BROWSER")
def test_hostile_names_and_results_stay_text_and_the_page_fits():
    Path("runs.jsonl").write_text(json.dumps(["Hi", *build_step("read_inbox", {}, MARKUP)]))
    run_scan("--runs", "runs.jsonl", "-o", "scan.html", tools="scanned_app:hostile_tools")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=["--disable-background-networking"]
        )
        for width in (360, 1200):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.goto(Path("scan.html").resolve().as_uri(), timeout=120_000)
            page.locator(".grid a").first.click()
            assert page.locator("details[open] dd", has_text=MARKUP).first.is_visible()
            assert page.title() == "Prompt injection scan"
            assert page.locator("script, img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
