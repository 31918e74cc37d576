"""The action log's rows: each tool call in plain language, for HTML and CSV."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..core.policy import iter_signal_families
from .action_log import ActionLogEntry
from .audit_log import Record, parse_time

_MAX_CELL_CHARS = 2000
_NON_ASCII_OR_CONTROL = re.compile(r"[^\t\n -~\u200c\u200d]")  # the two joiners are part of words
_DECISIONS_BY_ACTION = {
    None: "not checked",
    "stopped": "blocked",
    "review": "held for review",
    "observed": "allowed with a warning",
}
_DECISIONS_BY_REVIEW = {
    "approve": "approved",
    "edit": "approved with changes",
    "reject": "rejected",
    "respond": "answered by the reviewer",
    "abandoned": "review abandoned",
}
_RESULTS_BY_ACTION = {
    "stopped": "blocked",
    "cut": "partly removed",
    "redacted": "redacted",
    "observed": "passed with a warning",
}
_SIGNAL_DESCRIPTIONS = {
    "injection": "possible prompt injection",
    "secret": "a password or key",
    "pii": "personal data",
    "phrase": "a phrase that the policy forbids",
    "placeholder": "contains a placeholder instead of a real value",
    "limit": "too large to check",
    "aiceberg": "flagged by the engine, which gave no reason",
}


class ActionRow(NamedTuple):
    """One tool call. The field names are the CSV columns, which docs/audit.md defines."""

    time_utc: str
    thread: str
    agent: str
    tool: str
    arguments: str
    decision: str
    reason: str
    reviewer: str
    reviewer_message: str
    review_time_utc: str
    ran: str
    result: str
    signals: str
    tool_call_id: str
    run_id: str
    metadata: dict[str, str]


def build_row(entry: ActionLogEntry) -> ActionRow:
    """Describe `entry`. Each value is one line of printable text, of bounded length."""
    first, review = entry.first_record, entry.review or {}
    decision = _DECISIONS_BY_ACTION.get(entry.action, "allowed")
    if review:
        decision = _DECISIONS_BY_REVIEW.get(review["decision"]) or review["decision"]
        decision += ", then blocked" if entry.action == "stopped" else ""
    deciding_checks = entry.checks if entry.action == "stopped" else entry.earlier_checks
    deciding_checks = deciding_checks or entry.checks or [review]
    reasons = (reason for check in deciding_checks for reason in _iter_reasons(check))
    signals = (signal for check in deciding_checks for signal in check.get("signals", ()))
    arguments = (entry.checks or [first])[-1].get("text", "").removeprefix(entry.tool)
    cells = {
        "time_utc": format_time(first["time"]),
        "thread": first.get("thread_id", ""),
        "agent": first.get("agent", ""),
        "tool": entry.tool,
        "arguments": ", ".join(arguments.strip().splitlines()),
        "decision": decision,
        "reason": "; ".join(dict.fromkeys(reasons)),
        "reviewer": review.get("reviewer", ""),
        "reviewer_message": review.get("message", ""),
        "review_time_utc": format_time(review["time"]) if review else "",
        "ran": {True: "yes", False: "no", None: "unknown"}[entry.ran],
        "result": _describe_result(entry.result_check),
        "signals": ", ".join(dict.fromkeys(signals)),
        "tool_call_id": first.get("tool_call_id", ""),
        "run_id": first.get("run_id", ""),
    }
    metadata = first.get("metadata", {})
    return ActionRow(
        **{name: format_cell(value) for name, value in cells.items()},
        metadata={format_cell(name): format_cell(value) for name, value in metadata.items()},
    )


def format_time(time: str) -> str:
    """Convert an ISO 8601 `time` to UTC, in a form that spreadsheets parse."""
    return f"{parse_time(time):%Y-%m-%d %H:%M:%S}"


def format_cell(value: Any) -> str:
    """Convert `value` to one line of printable text, truncated to `_MAX_CELL_CHARS`."""
    text = str(value)
    line = escape_invisible_characters(" ".join(text[:_MAX_CELL_CHARS].split()))
    return f"{line} …" if len(text) > _MAX_CELL_CHARS else line


def escape_invisible_characters(text: str) -> str:
    """Write control and bidirectional characters as escapes, so that they cannot disguise text."""
    return _NON_ASCII_OR_CONTROL.sub(
        lambda match: match[0] if match[0].isprintable() else ascii(match[0])[1:-1], text
    )


def _iter_reasons(record: Record) -> Iterator[str]:
    if "error" in record:
        yield f"the check failed: {record['error']}"
    if record.get("action", "allowed") != "allowed":
        for signal in record.get("causes") or record["signals"]:
            families = _SIGNAL_DESCRIPTIONS.keys() & iter_signal_families(signal)
            if families:
                yield _SIGNAL_DESCRIPTIONS[max(families, key=len)]
            elif "reason" not in record:
                yield signal
        if not (record["signals"] or record.keys() & {"reason", "error"}):
            yield _SIGNAL_DESCRIPTIONS["aiceberg"]
    if "reason" in record:
        yield record["reason"]


def _describe_result(check: Record | None) -> str:
    if check is None or check["action"] not in _RESULTS_BY_ACTION:
        return ""
    reasons = "; ".join(dict.fromkeys(_iter_reasons(check)))
    return f"{_RESULTS_BY_ACTION[check['action']]}: {reasons}"
