"""Review and tool records in each of the recorder's outputs."""

import time

from structlog.testing import capture_logs

from aiceberg_hooks import Decision, Event, Report
from aiceberg_hooks.audit.audit_log import read_audit_log
from aiceberg_hooks.audit.recorder import AuditRecord, Recorder

CALL_EVENT = Event("", "agt_tool", role="assistant", tool_name="refund", tool_call_id="call_1")


def write_decision(**fields):
    with capture_logs() as logged:
        record = AuditRecord(Decision.from_event(CALL_EVENT, **fields), time.time())
        Recorder("audit.jsonl", False, None).write([record])
    return logged[0], read_audit_log("audit.jsonl")[0][0]


def test_a_reviewers_message_is_stored_redacted_and_is_not_logged():
    logged, stored = write_decision(decision="approve", message="ticket 4411, ana@example.org")
    assert stored["message"] == "ticket 4411, [REDACTED:pii.email]"
    assert (stored["event"], stored["tool_call_id"]) == ("aiceberg.review", "call_1")
    assert "message" not in logged


def test_an_execution_is_a_debug_record_and_is_not_counted_as_a_check():
    logged, stored = write_decision(ran=True)
    assert (logged["event"], logged["log_level"]) == ("aiceberg.tool", "debug")
    assert (stored["v"], stored["ran"]) == (1, True)
    assert "<b>0</b> checks" in Report("audit.jsonl").html()
