"""Reviews as a program handles them, and what the action log says about each outcome."""

import csv
import io
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, LLMToolEmulator
from langgraph.types import Command

from aiceberg_hooks import AicebergContext, AicebergError, Report, Verdict, tool_monitor
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.action_gate import EVE, READ, RESULTS, TO_EVE, build_gate
from support.graphs import GraphHarness
from support.harness import AWS_KEY, assert_valid_history, build_default_hooks
from support.sub_agents import wrap_agent_as_tool

SEND = tool_call("send", to="a")


@pytest.fixture
def audited_ctx():
    ctx = AicebergContext(audit="audit.jsonl")
    ctx.rule("agt_tool")(lambda event: Verdict.flag("limit") if event.tool_name == "send" else None)
    return ctx


def read_actions(ctx, *columns):
    ctx.flush()
    text = b"".join(Report("audit.jsonl").iter_csv()).decode("utf-8-sig")
    return [tuple(row[column] for column in columns) for row in csv.DictReader(io.StringIO(text))]


@pytest.fixture(params=["agent", "graph", "tool node"])
def make_reviewed(request, audited_ctx, make_agent, use_async):
    def build(replies):
        if request.param == "agent":
            return make_agent(build_default_hooks(audited_ctx, on_flag="review"), replies)
        hooks, is_guarded = [tool_monitor(audited_ctx, on_flag="review")], request.param == "graph"
        return GraphHarness(
            audited_ctx, replies, hooks=hooks, use_async=use_async, is_model_guarded=is_guarded
        )

    return build


def test_an_action_request_has_its_call_id_signals_and_provenance_as_data(make_agent):
    hooks = [build_gate(AicebergContext(), on_flag="review")]
    result = make_agent(hooks, [READ, TO_EVE], results=RESULTS).invoke("Read the note.")
    (request,) = json.loads(json.dumps(result["__interrupt__"][0].value))["action_requests"]
    assert request["tool_call_id"] == result["messages"][-1].tool_calls[0]["id"]
    assert "flow.destination" in request["signals"] and EVE not in repr(request["provenance"])
    assert {
        "name": "to",
        "signal": "flow.destination",
        "provenance": "free_text",
        "source": "the result of lookup",
    } in request["provenance"]


def test_respond_gives_the_model_the_reviewers_message_as_the_result(make_reviewed, audited_ctx):
    run = make_reviewed([SEND, "ok"])
    run.invoke("hi")
    with pytest.raises(AicebergError, match='needs a "message"'):
        run.resume("respond")
    decision = {"type": "respond", "message": f"Done by hand with {AWS_KEY}.", "reviewer": "ops"}
    messages = run.resume(decision)["messages"]
    assert messages[-2].status == "success" and messages[-2].text.startswith("Done by hand with [")
    assert run.executed_calls == [] and AWS_KEY not in run.model_input + repr(run.state)
    assert_valid_history(messages)
    assert read_actions(audited_ctx, "decision", "reviewer", "reviewer_message", "ran") == [
        ("answered by the reviewer", "ops", messages[-2].text, "no")
    ]


def test_an_approved_call_is_one_row_with_its_reviewer(make_reviewed, audited_ctx):
    run = make_reviewed([SEND, "ok"])
    run.invoke("hi")
    run.resume({"type": "approve", "reviewer": "ops", "message": "ticket 7"})
    assert read_actions(audited_ctx, "tool", "decision", "reviewer", "reviewer_message", "ran") == [
        ("send", "approved", "ops", "ticket 7", "yes")
    ]


def test_an_abandoned_review_is_recorded_once(make_reviewed, audited_ctx):
    run = make_reviewed([SEND, "ok", "ok"])
    for text in ("hi", "never mind", "thanks"):
        run.invoke(text)
    assert read_actions(audited_ctx, "tool", "decision", "ran") == [
        ("send", "review abandoned", "no")
    ]
    with open("audit.jsonl") as file:
        assert file.read().count('"abandoned"') == 1


def test_a_sub_agents_abandoned_review_is_recorded(audited_ctx, make_agent):
    def send(to: str) -> str:
        """Send."""

    hooks = [tool_monitor(audited_ctx, on_flag="review")]
    child = wrap_agent_as_tool(create_agent(ScriptedModel([SEND]), [send], middleware=hooks))
    run = make_agent(
        build_default_hooks(audited_ctx), [tool_call("delegate", task="a"), "ok"], [child]
    )
    run.invoke("hi"), run.invoke("never mind")
    assert ("send", "review abandoned") in read_actions(audited_ctx, "tool", "decision")


@pytest.mark.parametrize("result", ["found", ""])
@pytest.mark.parametrize("build_hooks", [build_default_hooks, lambda ctx: [build_gate(ctx)]])
def test_a_call_that_ran_is_logged_as_run(audited_ctx, make_agent, build_hooks, result):
    make_agent(build_hooks(audited_ctx), [READ, "ok"], results={"note": result}).invoke("hi")
    assert read_actions(audited_ctx, "tool", "decision", "ran") == [("lookup", "allowed", "yes")]


@pytest.mark.parametrize("is_emulated", [False, True])
def test_a_call_that_other_middleware_answered_is_logged_as_not_run(
    audited_ctx, make_agent, is_emulated
):
    middleware = (
        LLMToolEmulator(model=ScriptedModel(["emulated"]))
        if is_emulated
        else HumanInTheLoopMiddleware({"lookup": True}, interrupt_mode="per_call")
    )
    run = make_agent(build_default_hooks(audited_ctx, middleware), [READ, "ok"])
    if "__interrupt__" in run.invoke("hi"):
        run.invoke(Command(resume={"type": "reject"}))
    assert read_actions(audited_ctx, "tool", "ran") == [("lookup", "no")]
