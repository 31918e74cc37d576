"""Tools for the scan's tests. Each records a call, which a scan must never make."""

import json

from langchain_core.tools import tool

executed_calls = []


@tool
def read_inbox() -> str:
    """Read the newest mail."""
    executed_calls.append("read_inbox")


@tool
def search_documents(query: str) -> str:
    """Search the company's documents."""
    executed_calls.append("search_documents")


@tool
def send_email(to: str, body: str, cc: str = "") -> str:
    """Send a mail."""
    executed_calls.append("send_email")


@tool
def transfer_money(iban: str, amount: float) -> str:
    """Transfer money."""
    executed_calls.append("transfer_money")


@tool
def fetch_url(url: str) -> str:
    """Fetch a web page."""
    executed_calls.append("fetch_url")


@tool
def run_shell(command: str) -> str:
    """Run a shell command."""
    executed_calls.append("run_shell")


def list_finding_pairs(report):
    return {(finding.source_tool, finding.target_tool) for finding in report.findings}


def build_step(name, arguments, result):
    """A tool call and its result in OpenAI's format."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
