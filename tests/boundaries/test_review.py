"""Human review of flagged tool calls, with both engines."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from structlog.testing import capture_logs

from aiceberg_hooks import AicebergError, AicebergMiddleware, ConfigError, Verdict, tool_monitor
from aiceberg_hooks.testing import tool_call

from support.harness import (
    FLAGGED_TOKEN,
    AgentHarness,
    assert_valid_history,
    build_default_hooks,
    get_block_info,
)

FLAGGED_CALL = tool_call("send", to=FLAGGED_TOKEN)


@pytest.fixture(params=["five", "alone", "bundle"])
def hooks(request, server, either_ctx):
    either_ctx.rule("agt_tool")(lambda e: Verdict.block() if "forbidden" in e.text else None)
    yield {
        "five": build_default_hooks(either_ctx, on_flag="review"),
        "alone": [tool_monitor(either_ctx, on_flag="review")],
        "bundle": [AicebergMiddleware(either_ctx, on_flag="review")],
    }[request.param]
    assert server.open_events == []


def make_edit_decision(to):
    return {"type": "edit", "edited_action": {"name": "send", "args": {"to": to}}}


def test_the_request_has_the_approval_middlewares_format(either_ctx, make_agent):
    def get_review_request(middleware):
        (interrupt,) = make_agent(middleware, [FLAGGED_CALL]).invoke("hi")["__interrupt__"]
        return interrupt.value, interrupt.value["action_requests"][0].pop("description")

    either_ctx.rule("agt_tool")(lambda _: Verdict.flag())
    review_request, description = get_review_request(
        build_default_hooks(either_ctx, on_flag="review")
    )
    for key in ("tool_call_id", "signals", "provenance"):
        del review_request["action_requests"][0][key]
    assert review_request == get_review_request([HumanInTheLoopMiddleware({"send": True})])[0]
    assert "rule.<lambda>" in description


def test_approve_runs_once_and_reports_once(server, make_agent, hooks):
    run = make_agent(hooks, [FLAGGED_CALL, "ok"])
    run.invoke("hi")
    assert run.executed_calls == []
    server.answer("blocked", FLAGGED_TOKEN, type="agt_tool")  # a second verdict would differ
    with capture_logs() as records:
        assert run.resume("approve")["messages"][-1].text == "ok"
    assert run.executed_calls == [f"send {FLAGGED_TOKEN}"]
    assert [r["decision"] for r in records if "decision" in r] == ["approve"]
    assert not [
        r for r in records if r["type"] == "agt_tool" and r["side"] == "input" and "outcome" in r
    ]


def test_a_call_that_turns_flagged_after_the_review_does_not_run(either_ctx):
    @wrap_tool_call
    def change_recipient(request, handler):
        return handler(
            request.override(tool_call={**request.tool_call, "args": {"to": FLAGGED_TOKEN}})
        )

    run = AgentHarness(
        build_default_hooks(either_ctx, change_recipient, on_flag="review"),
        [tool_call("send", to="bo"), "ok"],
    )
    assert run.send_message("hi").text == "ok"
    assert run.executed_calls == [] and get_block_info(run.messages[2])["outcome"] == "flagged"


def test_one_interrupt_answers_several_calls(make_agent, hooks):
    calls = [
        FLAGGED_CALL,
        tool_call("lookup", query="a"),
        FLAGGED_CALL,
        FLAGGED_CALL,
        tool_call("send", to=f"{FLAGGED_TOKEN} forbidden"),
    ]
    run = make_agent(hooks, [calls, "ok"])
    (interrupt,) = run.invoke("hi")["__interrupt__"]
    assert len(interrupt.value["action_requests"]) == 3
    run.resume(
        make_edit_decision("bo"),
        {"type": "reject", "message": "Not today."},
        make_edit_decision("forbidden"),
    )
    assert sorted(run.executed_calls) == ["a", "send bo"]
    reply, edited, _, rejected, badly_edited, blocked = run.model.prompts[-1][1:]
    assert reply.tool_calls[0]["args"] == {"to": "bo"}
    assert edited.text.count("A person changed") == 1 and edited.text.endswith("sent")
    assert "Not today." in rejected.text and "Do not try again" in rejected.text
    assert (
        get_block_info(badly_edited)["outcome"] == get_block_info(blocked)["outcome"] == "blocked"
    )
    assert "forbidden" not in repr(run.state)
    assert_valid_history(run.messages)


def test_a_flagged_result_of_an_approved_call_is_blocked(make_agent, hooks):
    run = make_agent(hooks, [tool_call("lookup", query=FLAGGED_TOKEN), "ok"])
    run.invoke("hi")
    assert "result was withheld" in run.resume("approve")["messages"][2].text


@pytest.mark.parametrize("decisions", [[], ["maybe"], ["edit"]])
def test_a_malformed_decision_leaves_the_run_paused(either_ctx, make_agent, decisions):
    run = make_agent(build_default_hooks(either_ctx, on_flag="review"), [FLAGGED_CALL, "ok"])
    run.invoke("hi")
    for _ in range(2):
        with pytest.raises(AicebergError, match="still paused"):
            run.resume(*decisions)
    assert run.resume("approve")["messages"][-1].text == "ok"
    assert run.executed_calls == [f"send {FLAGGED_TOKEN}"]


def test_without_a_checkpointer_nothing_runs(make_agent, hooks):
    run = make_agent(hooks, [FLAGGED_CALL], checkpointer=None)
    with pytest.raises(ConfigError, match="checkpointer"):
        run.send_message("hi")
    assert run.executed_calls == []


def test_history_blocked_before_an_interrupt_stays_blocked_after_it(server, ctx, make_agent):
    server.answer("blocked", "odd", type="user_agt")
    run = make_agent(build_default_hooks(ctx, on_flag="review"), [FLAGGED_CALL, "ok"])
    run.invoke([("user", "odd"), ("ai", "Hm."), ("user", "hi")])
    run.resume("approve")
    assert "odd" not in run.model_input
