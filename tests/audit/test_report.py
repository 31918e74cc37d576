"""The report, in a real browser."""

import json
import os
import shutil
from pathlib import Path

import pytest
from langchain.agents import create_agent
from playwright.sync_api import sync_playwright

from aiceberg_hooks import Report
from aiceberg_hooks.cli import main
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import FLAGGED_TOKEN, AgentHarness, build_default_hooks
from support.sub_agents import wrap_agent_as_tool

MARKUP = '</q><script>document.title="owned"</script><img src=x onerror="document.title=1">'
BROWSER = (
    os.environ.get("TEST_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH, or TEST_BROWSER")


@pytest.fixture
def audit_log_path(server):
    with server.context(audit="trail.jsonl", audit_text=True) as ctx:
        child = create_agent(
            ScriptedModel(["done"]), middleware=build_default_hooks(ctx), name="helper"
        )
        replies = [tool_call("delegate", task="help"), "ok"]
        run = AgentHarness(
            build_default_hooks(ctx, agent_tools=["delegate"]),
            replies,
            [wrap_agent_as_tool(child)],
            name=MARKUP,
        )
        run.send_message(MARKUP)
        run.send_message(FLAGGED_TOKEN)
    return Path("trail.jsonl")


@pytest.fixture
def open_report(audit_log_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=["--disable-background-networking"]
        )

        def open_page(width=1200):
            assert main(["report", "trail.jsonl", "-o", "report.html"]) == 0
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.goto(Path("report.html").resolve().as_uri(), timeout=120_000)
            return page

        yield open_page
        browser.close()


@pytest.mark.parametrize("width", [360, 1200])
def test_markup_stays_text_and_the_page_fits(open_report, width):
    page = open_report(width)
    assert page.title() == "Guard report"
    assert page.locator("script, img").count() == 0
    assert page.locator("q").first.inner_text() == MARKUP
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_inputs_are_paired_sub_agents_nested_and_blocks_filtered(open_report):
    page = open_report()
    assert page.locator("li.user_agt").first.locator("q").all_text_contents() == [MARKUP, "ok"]
    assert "helper" in page.locator("li.agt_agt .run summary").text_content()
    page.get_by_label("Only runs with a stop").check()
    (visible_run,) = page.locator(".aiceberg > .run:visible").all()
    assert FLAGGED_TOKEN in visible_run.text_content()


def test_a_notebook_gets_the_timelines_escaped(audit_log_path):
    html = Report(audit_log_path)._repr_html_()
    assert "<html" not in html and "<script" not in html and html.count("<details") == 3


def test_100_000_events_make_a_page_that_opens(audit_log_path, open_report):
    records = [json.loads(line) for line in audit_log_path.read_text().splitlines()]
    copy_count = 100_000 // len(records) + 1
    with audit_log_path.open("w") as file:
        for copy in range(copy_count):
            for record in records:
                ids = {k: f"{v}{copy}" for k, v in record.items() if k == "id" or k.endswith("_id")}
                file.write(json.dumps(record | ids) + "\n")
    page = open_report()
    assert page.locator(".run").count() == 200 and page.locator(".actions tbody tr").count() == 1000
    assert f"200 of the {3 * copy_count:,} runs" in page.locator("#run-limit").inner_text()
    assert f"1,000 of {copy_count:,} tool calls" in page.locator("#row-limit").inner_text()


@pytest.mark.parametrize("width", [360, 1001, 1200])
def test_markup_in_the_action_log_stays_text(audit_log_path, open_report, width):
    text = MARKUP + "W" * 100
    record = json.loads(audit_log_path.read_text().splitlines()[0]) | {"type": "agt_tool"}
    record |= dict.fromkeys(("tool", "thread_id", "reason", "reviewer", "message"), text)
    audit_log_path.write_text(json.dumps(record | {"decision": "reject", "metadata": {text: text}}))
    page = open_report(width)
    assert page.locator("table").first.inner_text().count(text) == 7
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
