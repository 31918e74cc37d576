"""Threads that release 0.3.1 wrote, restored from their checkpoints."""

import base64
import json

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from aiceberg_hooks import AicebergContext, action_gate, tool_monitor
from aiceberg_hooks.testing import tool_call

from support.graphs import GraphHarness
from support.harness import AgentHarness, build_default_hooks
from support.paths import FIXTURES_DIRECTORY

any_graph_kind = pytest.mark.parametrize("kind", ["agent", "graph"])


def restore_thread(sample_name, kind, replies, **options):
    ctx = AicebergContext(**options)
    gate = action_gate(ctx, read_only=["lookup"], on_flag="review")
    if kind == "agent":
        run = AgentHarness([*build_default_hooks(ctx), gate], replies)
    else:
        run = GraphHarness(ctx, replies, hooks=[tool_monitor(ctx), gate])
    run.config, saver = {"configurable": {"thread_id": "stored"}}, run.agent.checkpointer
    sample = json.loads((FIXTURES_DIRECTORY / f"{sample_name}-{kind}-v1.json").read_text())
    for namespace, (encoding, data) in sample.items():
        checkpoint, metadata, writes = saver.serde.loads_typed((encoding, base64.b64decode(data)))
        config = {"configurable": {"thread_id": "stored", "checkpoint_ns": namespace}}
        config = saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])
        for task_id, channel, value in writes:
            saver.put_writes(config, [(channel, value)], task_id)
    return run


@any_graph_kind
def test_a_stored_paused_review_resumes(kind):
    run = restore_thread("paused", kind, ["Sent."])
    assert run.resume("approve")["messages"][-1].text == "Sent."
    assert run.executed_calls == ["send bob@partner.example"]


@any_graph_kind
def test_a_stored_review_that_a_new_message_abandons_is_recorded(kind):
    decisions = []
    restore_thread("paused", kind, ["Hello."], on_decision=decisions.append).send_message("Stop.")
    assert [(d.tool, d.decision) for d in decisions if d.decision] == [("send", "abandoned")]


@any_graph_kind
@pytest.mark.parametrize("is_trimmed", [False, True])
@pytest.mark.parametrize(
    "recipient,is_trusted",
    [("ann@acme.example", True), ("bob@partner.example", True), ("eve@evil.example", False)],
)
def test_a_stored_thread_keeps_its_provenance(kind, is_trimmed, recipient, is_trusted):
    run = restore_thread("provenance", kind, [tool_call("send", to=recipient), "Sent."])
    trim = [RemoveMessage(REMOVE_ALL_MESSAGES)] * is_trimmed
    result = run.invoke([*trim, HumanMessage("Send the letter.")])
    assert run.executed_calls == [f"send {recipient}"] * is_trusted
    assert ("__interrupt__" in result) != is_trusted
