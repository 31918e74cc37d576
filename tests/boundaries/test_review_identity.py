"""A decision applies once, and only to the call that the reviewer saw."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.types import Command

from aiceberg_hooks import AicebergContext, AicebergError, Verdict, action_gate, tool_monitor
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.action_gate import ANN, READ, RESULTS, TO_EVE, build_gate, get_sent_calls
from support.graphs import GraphHarness
from support.harness import FLAGGED_TOKEN, assert_valid_history, build_default_hooks
from support.sub_agents import wrap_agent_as_tool

APPROVE = {"decisions": [{"type": "approve"}]}
SMALL, LARGE = tool_call("send", to="120"), tool_call("send", to="9000")


@pytest.fixture
def flagging_ctx():
    ctx = AicebergContext()
    ctx.rule("agt_tool")(lambda event: Verdict.flag() if event.tool_name == "send" else None)
    return ctx


@pytest.fixture(params=["agent", "graph"])
def make_reviewed(request, flagging_ctx, make_agent, use_async):
    def build(replies):
        if request.param == "agent":
            return make_agent(build_default_hooks(flagging_ctx, on_flag="review"), replies)
        hooks = [tool_monitor(flagging_ctx, on_flag="review")]
        return GraphHarness(flagging_ctx, replies, hooks=hooks, use_async=use_async)

    return build


def assert_needs_id(run):
    with pytest.raises(AicebergError, match="must say which call"):
        run.resume("approve")
    assert run.executed_calls == []


def test_a_review_that_replaced_another_is_answered_only_by_its_interrupt_id(make_reviewed):
    run = make_reviewed([SMALL, LARGE, "ok"])
    (first,), (second,) = (run.invoke(text)["__interrupt__"] for text in ("120", "9000"))
    assert_needs_id(run)
    with pytest.raises(AicebergError):
        run.invoke(Command(resume={first.id: APPROVE}))
    assert run.executed_calls == []
    run.invoke(Command(resume={second.id: APPROVE}))
    assert run.executed_calls == ["send 9000"]


def test_a_decision_may_name_its_call_instead(make_reviewed):
    run = make_reviewed([{**SMALL, "id": "a"}, {**LARGE, "id": "b"}, "ok"])
    run.invoke("120"), run.invoke("9000")
    with pytest.raises(AicebergError, match="tool_call_id='a'"):
        run.resume({"type": "approve", "tool_call_id": "a"})
    run.resume({"type": "approve", "tool_call_id": "b"})
    assert run.executed_calls == ["send 9000"]


def test_a_call_id_that_the_model_reused_identifies_nothing(make_reviewed):
    run = make_reviewed([{**SMALL, "id": "a"}, {**LARGE, "id": "a"}])
    run.invoke("120"), run.invoke("9000")
    with pytest.raises(AicebergError, match="must say which call"):
        run.resume({"type": "approve", "tool_call_id": "a"})


def test_decisions_that_name_their_calls_may_come_in_any_order(make_reviewed):
    run = make_reviewed([[{**SMALL, "id": "a"}, {**LARGE, "id": "b"}], "ok"])
    run.invoke("both")
    run.resume({"type": "reject", "tool_call_id": "b"}, {"type": "approve", "tool_call_id": "a"})
    assert run.executed_calls == ["send 120"]


def test_successive_reviews_need_no_id(make_reviewed):
    run = make_reviewed([SMALL, "ok", LARGE, "ok"])
    for text in ("120", "9000"):
        run.invoke(text), run.resume("approve")
    assert run.executed_calls == ["send 120", "send 9000"]


def test_a_fork_replaces_a_review_too(make_reviewed):
    run = make_reviewed(["hello", SMALL, LARGE])
    run.invoke("hi")
    latest, fork = run.config, run.agent.get_state(run.config).config
    run.invoke("120")
    run.config = fork
    run.invoke("9000")
    run.config = latest
    assert_needs_id(run)


def test_update_state_replaces_a_review_too(flagging_ctx, make_agent):
    run = make_agent([tool_monitor(flagging_ctx, on_flag="review")], [SMALL])
    reply = run.invoke("120")["messages"][-1]
    calls = [{**reply.tool_calls[0], "args": LARGE["args"]}]
    edited = AIMessage("", id=reply.id, tool_calls=calls)
    run.agent.update_state(run.config, {"messages": [edited]}, as_node="model")
    assert_needs_id(run)


def test_a_new_message_replaces_a_sub_agents_review_too(flagging_ctx, make_agent):
    paid = []

    def send(to: str) -> str:
        """Pay."""
        return str(paid.append(to))

    hooks = [tool_monitor(flagging_ctx, on_flag="review")]
    child = create_agent(ScriptedModel([SMALL, LARGE]), [send], middleware=hooks)
    delegate = tool_call("delegate", task="pay")
    run = make_agent(build_default_hooks(flagging_ctx), [delegate] * 2, [wrap_agent_as_tool(child)])
    run.invoke("120"), run.invoke("9000")
    assert_needs_id(run)
    assert paid == []


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_replaying_an_approved_step_of_a_plain_graph_pauses_again(durability, use_async):
    ctx = AicebergContext()
    hooks, replies = [tool_monitor(ctx), build_gate(ctx, on_flag="review")], [READ, TO_EVE, "ok"]
    run = GraphHarness(ctx, replies, hooks=hooks, results=RESULTS, use_async=use_async)
    run.invoke("Read the note.", durability=durability)
    paused = run.agent.get_state(run.config).config
    run.resume("approve", durability=durability)
    run.config = paused
    assert "__interrupt__" in run.invoke(None, durability=durability)
    assert len(get_sent_calls(run)) == 1


def resume_with_edit(run, mode, to):
    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"to": to}}}
    return run.invoke(Command(resume=edit if mode == "per_call" else {"decisions": [edit]}))


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("position", [0, 3, 6], ids=["first", "between", "last"])
class TestApprovalMiddleware:
    def build_agent(self, make_agent, ctx, mode, position, replies):
        hooks = [*build_default_hooks(ctx), action_gate(ctx, read_only=["lookup"])]
        hooks.insert(position, HumanInTheLoopMiddleware({"send": True}, interrupt_mode=mode))
        run = make_agent(hooks, replies, results=RESULTS)
        run.invoke(f"Read the note and send it to {ANN}.")
        return run

    def test_an_edit_into_a_blocked_call_does_not_run(self, make_agent, ctx, mode, position):
        run = self.build_agent(make_agent, ctx, mode, position, [tool_call("send", to=ANN), "ok"])
        assert_valid_history(resume_with_edit(run, mode, FLAGGED_TOKEN)["messages"])
        assert run.executed_calls == []

    def test_the_reviewers_own_destination_is_trusted(self, make_agent, ctx, mode, position):
        replies = [READ, tool_call("send", to=ANN), "ok"]
        run = self.build_agent(make_agent, ctx, mode, position, replies)
        resume_with_edit(run, mode, "bob@acme.example")
        assert get_sent_calls(run) == ["send bob@acme.example"]


@pytest.mark.parametrize("blocked_index", [0, 1])
@pytest.mark.parametrize("kind", ["agent", "graph", "tool node"])
def test_parallel_calls_with_one_id_each_get_their_own_decision(
    kind, blocked_index, ctx, make_agent, use_async
):
    calls = [{**tool_call("send", to="a"), "id": "same"}]
    calls.insert(blocked_index, {**tool_call("send", to=FLAGGED_TOKEN), "id": "same"})
    if kind == "agent":
        run = make_agent(build_default_hooks(ctx), [calls, "ok"])
    else:
        run = GraphHarness(
            ctx, [calls, "ok"], use_async=use_async, is_model_guarded=kind == "graph"
        )
    messages = run.invoke("hi")["messages"]
    assert run.executed_calls == ["send a"]
    assert FLAGGED_TOKEN not in repr(messages)
    assert_valid_history(messages)


def test_a_description_shows_invisible_characters_as_escapes(make_reviewed):
    to = "report\u202efdp.exe\u200b \u3164\x1b[2J é"
    (review,) = make_reviewed([tool_call("send", to=to)]).invoke("hi")["__interrupt__"]
    (request,) = review.value["action_requests"]
    assert r"report\u202efdp.exe\u200b \u3164\u001b[2J é" in request["description"]
    assert request["args"] == {"to": to}
