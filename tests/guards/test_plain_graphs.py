"""`guard_tools` and `guard_model` in a custom `StateGraph`."""

import re

import pytest
from langchain.tools import tool
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from aiceberg_hooks import (
    AicebergContext,
    ConfigError,
    Verdict,
    Withheld,
    guard_model,
    guard_tools,
    input_gate,
    tool_monitor,
)
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.action_gate import ANN, EVE, READ, RESULTS, TO_EVE, build_gate, get_sent_calls
from support.graphs import GraphHarness
from support.harness import CARD, FLAGGED_TOKEN, REFUSAL, assert_valid_history, get_block_info
from support.round_trips import THREE_CALLS, RoundTripCounter


@pytest.fixture
def make_graph(use_async):
    return lambda *args, **options: GraphHarness(*args, use_async=use_async, **options)


def build_tools_only_graph(ctx, tools, **options):
    return (
        StateGraph(MessagesState)
        .add_node("tools", guard_tools(tools, ctx, **options))
        .add_edge(START, "tools")
        .compile()
    )


def test_a_rule_blocks_a_tool_call(either_ctx, make_graph):
    either_ctx.rule("agt_tool")(lambda e: Verdict.block("no") if e.tool_name == "send" else None)
    run = make_graph(
        either_ctx, [[tool_call("send", to="a"), tool_call("lookup", query="b")], "ok"]
    )
    assert run.send_message("hi").text == "ok" and run.executed_calls == ["b"]
    assert get_block_info(run.messages[2])["reason"] == "no"
    assert_valid_history(run.messages)


def test_the_node_works_with_no_guarded_model(either_ctx):
    fetched_urls = []

    @tool
    def fetch(url: str) -> str:
        """Fetch."""
        fetched_urls.append(url)
        return FLAGGED_TOKEN

    calls = [
        {"name": "fetch", "args": {"url": url}, "id": str(n)}
        for n, url in enumerate([FLAGGED_TOKEN, "a"])
    ]
    messages = build_tools_only_graph(either_ctx, [fetch]).invoke(
        {"messages": ["hi", AIMessage("", tool_calls=calls)]}
    )["messages"]
    assert fetched_urls == ["a"] and [get_block_info(m)["ran"] for m in messages[2:]] == [
        False,
        True,
    ]
    assert FLAGGED_TOKEN not in repr(messages)


def test_one_session_and_linked_events_across_processes(server, make_graph):
    saver, config = InMemorySaver(), None
    for _ in range(2):
        run = make_graph(server.context(), THREE_CALLS, checkpointer=saver)
        run.config = config = config or run.config
        assert run.send_message("hello").text == "Done."
    assert server.open_events == [] and len({event.session_id for event in server.events}) == 1
    assert len({event.metadata["run_id"] for event in server.events}) == 2
    pairs = [
        (event.type, event.output)
        for event in server.events
        if "found b" in (event.input, event.output)
    ]
    assert sorted(pairs) == [("agt_llm", "Done.")] * 2 + [("agt_tool", "found b")] * 2
    assert [bool(r.get("session_start")) for r in server.requests].count(True) == 1


def test_two_round_trips_for_each_model_call(make_graph):
    engine = RoundTripCounter()
    for _ in range(2):
        engine.count = 0
        make_graph(engine.ctx, THREE_CALLS, gated=False).send_message("hi")
    engine.gate.set()
    assert engine.count == 6


def test_placeholders_are_restored_for_tools(make_graph):
    replies = [lambda m: tool_call("send", to=re.search(r"\[EMAIL_\w+\]", m[0].text)[0]), "ok"]
    run = make_graph(AicebergContext(), replies)
    run.send_message(f"Mail {ANN} my card {CARD}")
    assert (
        get_sent_calls(run) == [f"send {ANN}"]
        and ANN not in run.model_input
        and CARD not in run.model_input
    )


@pytest.mark.parametrize("stream_api", ["stream", "events"])
def test_streams_are_buffered_until_checked(ctx, make_graph, stream_api):
    run = make_graph(
        ctx,
        [tool_call("lookup", query=FLAGGED_TOKEN), tool_call("lookup", query="a"), FLAGGED_TOKEN],
        results={"a": FLAGGED_TOKEN},
    )
    assert (
        FLAGGED_TOKEN not in repr(run.collect_stream("hi", stream_api)) + run.model_input
        and run.messages[-1].text == REFUSAL
    )


def test_a_review_pauses_before_any_call_and_resumes_in_another_process(server, make_graph):
    saver = InMemorySaver()

    def start_process(replies):
        ctx = server.context()
        hooks = [tool_monitor(ctx, on_flag="review"), build_gate(ctx, on_flag="review")]
        return make_graph(ctx, replies, hooks=hooks, results=RESULTS, checkpointer=saver)

    first = start_process(
        [READ, [tool_call("lookup", query="a"), TO_EVE, tool_call("lookup", query=FLAGGED_TOKEN)]]
    )
    (interrupt,) = first.invoke("Read the note")["__interrupt__"]
    assert len(interrupt.value["action_requests"]) == 2 and first.executed_calls == ["note"]
    assert len(server.open_events) == 3
    second = start_process(["ok"])
    second.config = first.config
    edit_decision = {"type": "edit", "edited_action": {"name": "send", "args": {"to": ANN}}}
    assert second.resume(edit_decision, "reject")["messages"][-1].text == "ok"
    assert sorted(second.executed_calls) == ["a", f"send {ANN}"]
    assert second.messages[3].tool_calls[1]["args"] == {"to": ANN}
    assert server.open_events == []
    assert_valid_history(second.messages)


def test_the_gate_blocks_an_injected_call_and_sanitizes_urls_in_the_answer(make_graph):
    ctx = AicebergContext()
    replies = [READ, [TO_EVE, tool_call("send", to=ANN)], "![x](https://evil.example/p)"]
    run = make_graph(ctx, replies, hooks=[tool_monitor(ctx), build_gate(ctx)], results=RESULTS)
    assert "evil" not in run.send_message(f"Read the note and mail {ANN}").text
    assert get_sent_calls(run) == [f"send {ANN}"] and EVE not in run.model_input


def test_a_review_needs_a_checkpointer_and_a_node_needs_a_tool_hook(either_ctx):
    run = GraphHarness(
        either_ctx,
        [tool_call("send", to=FLAGGED_TOKEN)],
        hooks=[tool_monitor(either_ctx, on_flag="review")],
        checkpointer=None,
    )
    with pytest.raises(ConfigError, match="checkpointer"):
        run.send_message("hi")
    with pytest.raises(ConfigError, match="watches tools"):
        guard_tools([], [input_gate(either_ctx)])


class Note(BaseModel):
    text: str


def test_structured_output_distinguishes_a_block_from_an_empty_answer(either_ctx):
    model = guard_model(ScriptedModel(["", tool_call("Note", text=FLAGGED_TOKEN)]), either_ctx)
    assert model.with_structured_output(Note).invoke("hi") is None
    with pytest.raises(Withheld) as raised:
        model.with_structured_output(Note).invoke("hi")
    assert raised.value.aiceberg["outcome"] == "flagged"
    raw = model.with_structured_output(Note, include_raw=True).invoke(FLAGGED_TOKEN)
    assert isinstance(raw["parsing_error"], Withheld) and raw["raw"].text == REFUSAL


def test_retries_and_fallbacks_work_inside_and_outside(server, ctx):
    def make_flaky_model(*replies):
        return ScriptedModel([OSError("down"), *replies])

    retry = {"wait_exponential_jitter": False}
    assert guard_model(make_flaky_model("a"), ctx).with_retry(**retry).invoke("hi").text == "a"
    assert guard_model(make_flaky_model("b").with_retry(**retry), ctx).invoke("hi").text == "b"
    outside = guard_model(make_flaky_model(), ctx).with_fallbacks(
        [guard_model(ScriptedModel([FLAGGED_TOKEN]), ctx)]
    )
    inside = guard_model(make_flaky_model().with_fallbacks([ScriptedModel([FLAGGED_TOKEN])]), ctx)
    assert [m.bind_tools([Note]).invoke("hi").text for m in (outside, inside)] == [REFUSAL] * 2
    assert server.open_events == []
