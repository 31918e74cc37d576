"""Checkpoint state and auxiliary records in format version 1 still load; newer ones raise."""

import json
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint

from aiceberg_hooks import AicebergError, Report
from aiceberg_hooks.testing import tool_call

from support.graphs import GraphHarness
from support.harness import FLAGGED_TOKEN, AgentHarness, build_default_hooks
from support.paths import FIXTURES_DIRECTORY
from support.stored_state import restore_paused_v1_agent


def test_a_run_paused_with_format_1_state_resumes(server, ctx):
    run = restore_paused_v1_agent(ctx)
    assert run.invoke(None)["__interrupt__"]
    assert run.resume("approve")["messages"][-1].text == "ok"
    assert run.executed_calls == [f"send {FLAGGED_TOKEN}"]
    assert {"evt_user", "evt_call"} <= {request.get("event_id") for request in server.requests}


def add_stored_records(run, version=1):
    for namespace, record in json.loads((FIXTURES_DIRECTORY / "notes-v1.json").read_text()).items():
        checkpoint = empty_checkpoint() | {"channel_versions": {"note": "1"}}
        checkpoint["channel_values"] = {"note": f"{version}{record[1:]}"}
        config = {"configurable": {**run.config["configurable"], "checkpoint_ns": namespace}}
        run.agent.checkpointer.put(config, checkpoint, {}, {"note": "1"})
    return run


def restore_run_interrupted_after_tool(ctx, version=1):
    run = AgentHarness(build_default_hooks(ctx), ["ok"])
    call = {"name": "lookup", "args": {"query": "a"}, "id": "call_1"}
    messages = [HumanMessage("pay"), AIMessage("", tool_calls=[call], id="reply_1")]
    run.agent.update_state(run.config, {"messages": messages}, as_node="model")
    return add_stored_records(run, version)


def test_a_result_in_a_format_1_auxiliary_record_is_used(ctx):
    run = restore_run_interrupted_after_tool(ctx)
    assert run.send_message(None).text == "ok"
    assert run.executed_calls == [] and "paid once" in run.model_input


def test_a_plain_graphs_state_in_a_format_1_auxiliary_record_is_used(ctx):
    earlier_tool_names = []
    ctx.rule("agt_tool")(
        lambda event: earlier_tool_names.extend(call.name for call in event.calls_run)
    )
    run = add_stored_records(GraphHarness(ctx, [tool_call("lookup", query="b"), "ok"]))
    assert run.send_message("hi").text == "ok" and earlier_tool_names[0] == "send"


def test_a_newer_format_raises_an_upgrade_error(ctx):
    Path("trail.jsonl").write_text('{"v": 2}\n')
    for action in (
        lambda: Report("trail.jsonl"),
        lambda: restore_paused_v1_agent(ctx, v=2).invoke(None),
        lambda: restore_run_interrupted_after_tool(ctx, version=2).invoke(None),
    ):
        with pytest.raises(AicebergError, match="upgrade"):
            action()
