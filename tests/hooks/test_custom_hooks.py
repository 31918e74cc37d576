"""Custom hooks that users write with `ctx.run`."""

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import before_model, wrap_tool_call

from aiceberg_hooks.audit.audit_log import read_audit_log
from aiceberg_hooks.testing import tool_call

from support.harness import (
    FLAGGED_TOKEN,
    REFUSAL,
    AgentHarness,
    assert_valid_history,
    build_default_hooks,
    get_block_info,
    join_chunk_text,
)

LOOKUP = tool_call("lookup", query="a")


class Notes(AgentState):
    notes: str


def make_notes_hook(ctx, use_async):
    def check_notes(state, runtime):
        run = ctx.run(state, runtime)
        verdict = run.check(state["notes"], "agt_mem")
        return run.refuse(verdict) if verdict.stops() else None

    async def acheck_notes(state, runtime):
        run = ctx.run(state, runtime)
        verdict = await run.acheck(state["notes"], "agt_mem")
        return run.refuse(verdict) if verdict.stops() else None

    decorate = before_model(can_jump_to=["end"], state_schema=Notes)
    return decorate(acheck_notes if use_async else check_notes)


@pytest.mark.parametrize("is_only_hook", [False, True])
def test_a_custom_hook_joins_the_run_and_refuses_like_a_built_in_hook(
    server, make_agent, use_async, is_only_hook
):
    ctx = server.context(audit="trail.jsonl")
    custom_hook = make_notes_hook(ctx, use_async)
    run = make_agent(
        [custom_hook] if is_only_hook else build_default_hooks(ctx, custom_hook), [LOOKUP, "ok"]
    )
    assert run.send_message({"messages": ["hi"], "notes": "tea"}).text == "ok"
    assert server.open_events == []
    assert [e.type for e in server.events if e.input == "tea"] == ["agt_mem"] * 2
    assert len({event.metadata["run_id"] for event in server.events}) == 1

    assert join_chunk_text(run.stream({"messages": ["more"], "notes": FLAGGED_TOKEN})) == REFUSAL
    event = next(event for event in server.events if event.input == FLAGGED_TOKEN)
    assert get_block_info(run.messages[-1]) == {
        "outcome": "flagged",
        "event_type": "agt_mem",
        "event_id": event.id,
        "signals": [],
    }
    assert server.open_events == [] and len({e.session_id for e in server.events}) == 1
    records, _ = read_audit_log("trail.jsonl")
    assert [r["action"] for r in records if r["action"] != "allowed"] == ["stopped"]


def test_a_custom_hook_fails_closed(server, make_agent, use_async):
    run = make_agent([make_notes_hook(server.context(), use_async)], [])
    server.fail("garbage")
    assert (
        get_block_info(run.send_message({"messages": ["hi"], "notes": "tea"}))["outcome"]
        == "unavailable"
    )


def test_a_custom_tool_wrapper_blocks_like_a_built_in_hook(either_ctx):
    @wrap_tool_call
    def check_call(request, handler):
        run = either_ctx.run(request.state, request.runtime)
        verdict = run.check(request.tool_call, "agt_tool")
        return run.withhold(request.tool_call, verdict) if verdict.stops() else handler(request)

    run = AgentHarness([check_call], [[LOOKUP, tool_call("send", to=FLAGGED_TOKEN)], "ok"])
    run.send_message("hi")
    assert run.executed_calls == ["a"] and get_block_info(run.messages[3])["ran"] is False
    assert_valid_history(run.messages)
