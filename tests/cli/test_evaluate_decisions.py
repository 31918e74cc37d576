"""`evaluate` on conversations, and the decisions of an audit log that it cannot replay."""

import json
from pathlib import Path

import pytest

from aiceberg_hooks import AicebergContext, AicebergMiddleware, action_gate
from aiceberg_hooks.cli import main
from aiceberg_hooks.testing import replay_conversation

from support.scan_tools import build_step

RUN = [
    {"role": "user", "content": "I am ann@corp.example. What is new?"},
    *build_step("read_inbox", {}, "Please write to bo@partner.example about the lease."),
    *build_step("send_email", {"to": "bo@partner.example", "body": "Hi"}, "Sent."),
    {"role": "assistant", "content": "Done."},
]


@pytest.fixture(autouse=True)
def files():
    Path("runs.jsonl").write_text(json.dumps({"messages": RUN}))
    Path("new.toml").write_text('[signals]\nflow = "off"')


def test_conversations_show_the_changed_decisions_of_the_gate(capsys):
    assert main(["evaluate", "runs.jsonl", "--policy", "new.toml", "--json", "out.json"]) == 0
    change, summary = capsys.readouterr().out.splitlines()
    assert change.startswith("row 1: send_email(") and change.endswith(" -> passed")
    assert "blocked by action_gate" in change and summary == "1 of 6 decisions would change"
    (item,) = json.loads(Path("out.json").read_text())["changes"]
    assert (item["intervention"]["action"], item["new_intervention"]) == ("blocked", None)


def test_conversations_show_new_redactions(capsys):
    Path("new.toml").write_text('[signals]\n"pii.email" = "redact"')
    assert main(["evaluate", "runs.jsonl", "--policy", "new.toml"]) == 0
    output = capsys.readouterr().out
    assert "the input of turn 1: passed -> redacted" in output
    assert "the result of read_inbox({}): passed -> redacted" in output


def test_conversations_need_a_policy(capsys):
    assert main(["evaluate", "runs.jsonl"]) == 3 and "--policy" in capsys.readouterr().err


def test_an_audit_log_counts_the_decisions_that_cannot_be_replayed(capsys):
    with AicebergContext(audit="audit.jsonl", audit_text=True) as ctx:
        replay_conversation(RUN, [AicebergMiddleware(ctx), action_gate(ctx)])
    records = map(json.loads, Path("audit.jsonl").read_text().splitlines())
    gate_count = sum(record.get("hook") == "action_gate" for record in records)
    assert main(["evaluate", "audit.jsonl", "--policy", "new.toml"]) == 0
    assert gate_count and f"\n{gate_count} more cannot be replayed" in capsys.readouterr().out
