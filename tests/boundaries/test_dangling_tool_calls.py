"""A new message on a thread that has dangling tool calls (calls with no result)."""

import asyncio

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langchain_core.messages import AIMessage
from langgraph.types import Command, interrupt

from aiceberg_hooks import AicebergMiddleware, input_gate
from aiceberg_hooks.testing import tool_call

from support.harness import FLAGGED_TOKEN, AgentHarness, assert_valid_history, build_default_hooks

APPROVAL = HumanInTheLoopMiddleware({"send": True, "refund": True})


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize(
    "make_hooks",
    [
        lambda ctx: build_default_hooks(ctx, APPROVAL),
        lambda ctx: [APPROVAL, AicebergMiddleware(ctx)],
        lambda ctx: [input_gate(ctx), APPROVAL],
        lambda ctx: build_default_hooks(ctx, on_flag="review"),
    ],
)
def test_a_call_that_awaited_approval_was_not_run(server, ctx, make_agent, make_hooks, durability):
    run = make_agent(
        make_hooks(ctx),
        [tool_call("send", to=FLAGGED_TOKEN if len(make_hooks(ctx)) == 5 else "a"), "ok"],
    )
    assert run.invoke("hi", durability=durability)["__interrupt__"]
    assert run.send_message("never mind", durability=durability).text == "ok"
    assert [m.type for m in run.messages] == ["human", "ai", "tool", "human", "ai"]
    assert "was not run" in run.messages[2].text
    assert run.executed_calls == []
    assert server.open_events == []


@pytest.mark.parametrize("approved_first", [False, True])
def test_a_call_that_was_cancelled_may_have_run(server, ctx, approved_first):
    started = asyncio.Event()

    @tool
    async def refund() -> str:
        """Pay."""
        started.set()
        await asyncio.sleep(60)

    run = AgentHarness(
        build_default_hooks(ctx, *[APPROVAL] * approved_first),
        [tool_call("refund"), "ok"],
        [refund],
        use_async=True,
    )
    user_input = {"messages": ["pay"]}
    if approved_first:
        run.invoke(user_input)
        user_input = Command(resume={"decisions": [{"type": "approve"}]})

    async def cancel_run():
        task = asyncio.create_task(run.agent.ainvoke(user_input, run.config))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_run())
    assert server.open_events == []
    assert run.send_message("well?").text == "ok"
    assert "may have run" in run.messages[2].text
    assert_valid_history(run.messages)
    assert server.open_events == []


def test_a_tool_that_paused_midway_may_have_run(ctx, make_agent):
    @tool
    def pay() -> str:
        """Pay, then ask."""
        return interrupt("receipt?")

    run = make_agent(build_default_hooks(ctx), [tool_call("pay"), "ok"], [pay])
    run.invoke("hi")
    run.send_message("never mind")
    assert "may have run" in run.messages[2].text


def test_a_dangling_call_in_supplied_history_may_have_run(ctx, make_agent):
    run = make_agent(build_default_hooks(ctx), ["ok"], checkpointer=None)
    call = AIMessage("", tool_calls=[{"name": "send", "args": {"to": "a"}, "id": "c"}])
    messages = run.invoke([("user", "hi"), call, ("user", FLAGGED_TOKEN)])["messages"]
    assert "may have run" in messages[2].text and FLAGGED_TOKEN not in repr(messages)
    assert_valid_history(messages)
