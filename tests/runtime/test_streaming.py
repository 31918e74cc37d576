"""Blocked text reaches no stream, and passed text is streamed exactly once."""

import pytest
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.callbacks import UsageMetadataCallbackHandler, dispatch_custom_event
from langchain_core.messages import AIMessage

from aiceberg_hooks import (
    AicebergContext,
    AicebergMiddleware,
    Verdict,
    detector,
    model_monitor,
    output_gate,
)
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import (
    CARD,
    FLAGGED_TOKEN,
    HOOKS,
    REFUSAL,
    AgentHarness,
    build_default_hooks,
    join_chunk_text,
)

HOOK_SETS = {
    "five": build_default_hooks,
    "bundle": lambda ctx: [AicebergMiddleware(ctx)],
    "reversed": lambda ctx: [hook(ctx) for hook in reversed(HOOKS)],
    "output_gate": lambda ctx: [output_gate(ctx)],
    "model_monitor": lambda ctx: [model_monitor(ctx)],
}
any_hook_set = pytest.mark.parametrize("make_hooks", HOOK_SETS.values(), ids=HOOK_SETS)
any_stream_api = pytest.mark.parametrize("stream_api", ["stream", "events"])


@any_stream_api
def test_without_a_guard_these_streams_do_leak(make_agent, stream_api):
    items = make_agent([], [f"a {FLAGGED_TOKEN} b"]).collect_stream("hi", stream_api)
    assert join_chunk_text(items) == f"a {FLAGGED_TOKEN} b"


@any_hook_set
@any_stream_api
@pytest.mark.parametrize(
    "reply,expected_text", [(f"a {FLAGGED_TOKEN} b", REFUSAL), ("All is well.", "All is well.")]
)
def test_a_client_gets_the_answer_or_the_refusal_once(
    ctx, make_agent, make_hooks, stream_api, reply, expected_text
):
    items = make_agent(make_hooks(ctx), [reply]).collect_stream("hi", stream_api)
    assert FLAGGED_TOKEN not in repr(items)
    assert join_chunk_text(items) == expected_text
    if stream_api == "stream":
        assert "".join(item[0].text for mode, item in items if mode == "messages") == expected_text


@any_stream_api
def test_a_refused_input_streams_as_a_chunk(ctx, make_agent, stream_api):
    assert (
        join_chunk_text(
            make_agent(build_default_hooks(ctx), []).collect_stream(FLAGGED_TOKEN, stream_api)
        )
        == REFUSAL
    )


@any_hook_set
@any_stream_api
def test_blocked_arguments_do_not_stream(ctx, make_agent, make_hooks, stream_api):
    assert FLAGGED_TOKEN not in repr(
        make_agent(
            make_hooks(ctx), [tool_call("lookup", query=FLAGGED_TOKEN), "ok"]
        ).collect_stream("hi", stream_api)
    )


@any_stream_api
@pytest.mark.parametrize("result", [FLAGGED_TOKEN, ValueError(FLAGGED_TOKEN)])
def test_a_tool_still_starts_and_ends_with_its_checked_result(ctx, make_agent, stream_api, result):
    run = make_agent(
        build_default_hooks(ctx), [tool_call("lookup", query="a"), "ok"], results={"a": result}
    )
    items = run.collect_stream("hi", stream_api)
    assert FLAGGED_TOKEN not in repr(items)
    if stream_api == "stream":
        start, end = [item for mode, item in items if mode == "tools"]
    else:
        start, end = [item["data"] for item in items if item["event"].startswith("on_tool")]
    assert start["input"] == {"query": "a"}
    assert "withheld" in end["output"].text


@any_stream_api
def test_a_fallback_models_output_is_buffered_too(ctx, make_agent, stream_api):
    fallback = ModelFallbackMiddleware(ScriptedModel([f"a {FLAGGED_TOKEN}"]))
    items = make_agent(build_default_hooks(ctx, fallback), [RuntimeError("down")]).collect_stream(
        "hi", stream_api
    )
    assert FLAGGED_TOKEN not in repr(items)
    assert join_chunk_text(items) == REFUSAL


@any_stream_api
def test_a_model_call_or_output_delta_inside_a_tool_is_buffered(ctx, make_agent, stream_api):
    @tool
    def ask(runtime: ToolRuntime) -> str:
        """Ask another model."""
        runtime.emit_output_delta(FLAGGED_TOKEN)
        return ScriptedModel([f"a {FLAGGED_TOKEN}"]).invoke("x").text

    assert FLAGGED_TOKEN not in repr(
        make_agent(build_default_hooks(ctx), [tool_call("ask"), "ok"], [ask]).collect_stream(
            "hi", stream_api
        )
    )


def test_progress_events_from_a_tool_still_arrive(ctx):
    @tool
    def work() -> str:
        """Work."""
        dispatch_custom_event("progress", 50)
        return "done"

    events = AgentHarness(
        build_default_hooks(ctx), [tool_call("work"), "ok"], [work]
    ).stream_events("hi")
    assert [e["data"] for e in events if e["event"] == "on_custom_event"] == [50]


def test_updates_keep_their_format(ctx, make_agent):
    items = make_agent(build_default_hooks(ctx), [tool_call("lookup", query="a"), "ok"]).stream(
        "hi", ["updates"]
    )
    assert [update["model"]["messages"][0].type for _, update in items if "model" in update] == [
        "ai",
        "ai",
    ]


def test_ordinary_callbacks_see_the_model_once(ctx, make_agent):
    usage = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}
    reply = AIMessage("ok", usage_metadata=usage, response_metadata={"model_name": "m"})
    run, counter = make_agent(build_default_hooks(ctx), [reply]), UsageMetadataCallbackHandler()
    run.config["callbacks"] = [counter]
    ((_, (chunk, _)),) = run.stream("hi", ["messages"])
    assert counter.usage_metadata["m"]["total_tokens"] == chunk.usage_metadata["total_tokens"] == 7


WORDS = " ".join(f"word{'abcdefghij'[n % 10]}" for n in range(150))


def make_slow_streaming_agent(make_agent, ctx, reply, make_hooks=build_default_hooks):
    return make_agent(make_hooks(ctx), ScriptedModel([reply], token_seconds=0.002))


@any_hook_set
@any_stream_api
def test_windows_release_an_answer_in_chunks(server, make_agent, make_hooks, stream_api):
    run = make_slow_streaming_agent(make_agent, server.context(stream="windows"), WORDS, make_hooks)
    items = run.collect_stream("hi", stream_api)
    assert join_chunk_text(items) == WORDS == run.messages[-1].text
    chunks = [text for item in items if (text := join_chunk_text([item]))]
    assert len(chunks) > 2
    assert server.open_events == []


@any_hook_set
def test_windows_abort_the_model_call_at_a_flag(server, make_agent, make_hooks):
    run = make_slow_streaming_agent(
        make_agent,
        server.context(stream="windows"),
        f"{WORDS} {FLAGGED_TOKEN} {WORDS * 9} THE END",
        make_hooks,
    )
    streamed_text = join_chunk_text(run.stream("hi"))
    assert (
        streamed_text.startswith("worda")
        and streamed_text.endswith(REFUSAL)
        and FLAGGED_TOKEN not in streamed_text
    )
    assert run.messages[-1].text == REFUSAL
    assert server.open_events == []
    assert "THE END" not in repr(server.requests)


@pytest.mark.parametrize("padding", range(14))
def test_a_value_split_across_windows_is_redacted_or_restored(padding):
    prefix = " ".join(["so"] * padding)

    def reply(messages):
        return f"{prefix} mail {messages[0].text} now; card {CARD} thanks. {WORDS}"

    run = AgentHarness(build_default_hooks(AicebergContext(stream="windows")), reply)
    expected = f"{prefix} mail ana@example.org now; card [REDACTED:pii.card] thanks. {WORDS}"
    assert join_chunk_text(run.stream("ana@example.org")) == expected == run.messages[-1].text


def test_window_request_bytes_grow_linearly_with_the_answer(server):
    def measure_bytes_per_character(repeats):
        initial_bytes = server.bytes_received
        ctx = server.context(stream="windows")
        AgentHarness(
            build_default_hooks(ctx), ScriptedModel([f"{WORDS} " * repeats], token_seconds=0.0005)
        ).stream("hi")
        ctx.flush()
        return (server.bytes_received - initial_bytes) / (repeats * len(WORDS))

    assert measure_bytes_per_character(16) < 15


@pytest.mark.parametrize("stream", ["hold", "windows"])
def test_a_flagged_word_split_over_two_chunks_is_not_streamed(server, make_agent, stream):
    class ChunkSplittingModel(ScriptedModel):
        def _stream(self, *args, **kwargs):
            for chunk in super()._stream(*args, **kwargs):
                for half in (chunk.text[:4], chunk.text[4:]):
                    yield type(chunk)(message=chunk.message.model_copy(update={"content": half}))

    model = ChunkSplittingModel(
        [f"Here it comes at last: {FLAGGED_TOKEN} and more"], token_seconds=0.02
    )
    assert FLAGGED_TOKEN[:3] not in join_chunk_text(
        make_agent(build_default_hooks(server.context(stream=stream)), model).stream("hi")
    )


def test_a_streamed_call_runs_once_with_its_arguments(server, ctx, make_agent):
    run = make_agent(build_default_hooks(ctx), [tool_call("lookup", query="Tromsø"), "ok"])
    run.stream("hi")
    assert run.executed_calls == ["Tromsø"]
    assert '"Tromsø"' in next(e.input for e in server.events if e.type == "agt_tool")


def test_a_slow_input_check_delays_the_model_and_the_tools(server, ctx, make_agent):
    server.delay = 0.2
    run = make_agent(build_default_hooks(ctx), [["Sure.", tool_call("lookup", query="a")]])
    assert join_chunk_text(run.stream(FLAGGED_TOKEN)) == REFUSAL
    assert run.executed_calls == run.model.prompts == []


LOOKUP = tool_call("lookup", query="a")


@pytest.mark.parametrize("stream", ["hold", "windows"])
@pytest.mark.parametrize("stream_api", ["stream", "events"])
@pytest.mark.parametrize("caller", ["rule", "engine", "detector"])
def test_a_model_called_during_a_check_streams_nothing(make_agent, stream, stream_api, caller):
    def judge(event_or_text):
        ScriptedModel(
            [f"JUDGING {getattr(event_or_text, 'text', event_or_text)} at length"]
        ).invoke("x")
        return None if caller == "detector" else Verdict()

    engine = type("Own", (), {"check": staticmethod(judge)})() if caller == "engine" else None
    detectors = [detector("topic")(judge)] * (caller == "detector")
    ctx = AicebergContext(engine, detectors=detectors, stream=stream)
    if caller == "rule":
        ctx.rule(side="both")(judge)
    items = make_agent(
        build_default_hooks(ctx), [LOOKUP, "All is well in the north today."]
    ).collect_stream("hi", stream_api)
    assert (
        "JUDGING" not in repr(items) and join_chunk_text(items) == "All is well in the north today."
    )
