"""The hosted engine's HTTP client: requests, response parsing and fault handling."""

import asyncio
import gc
import json
import logging
import multiprocessing
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from aiceberg_hooks import (
    AicebergContext,
    ConfigError,
    EmbeddedEngine,
    Event,
    HostedEngine,
    Unavailable,
    tool_monitor,
)
from aiceberg_hooks.engines.hosted.serialization import parse_response
from aiceberg_hooks.runtime import checkpoint_state
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import (
    CARD,
    FLAGGED_TOKEN,
    AgentHarness,
    assert_valid_history,
    build_default_hooks,
    get_block_info,
    is_unavailable_message,
    wait_until,
)

LOOKUP = tool_call("lookup", query="a")


def test_requests_are_routed_by_profile_or_use_case(server):
    AgentHarness(
        build_default_hooks(server.context(profile_id={"agt_llm": "model", "*": "rest"})), ["ok"]
    ).send_message("hi")
    assert server.open_events == []
    routes = {(r["event_type"], r["profile_id"]) for r in server.requests}
    assert routes == {("agt_llm", "model"), ("user_agt", "rest"), ("agt_mem", "rest")}
    server.context(use_case_id="case").check("hi")
    assert server.requests[-1]["use_case_id"] == "case"


def test_the_users_metadata_goes_with_every_request(server, make_agent):
    @dataclass
    class User:
        id: str

    ctx = server.context(metadata=lambda user: {"user_id": user.id})
    make_agent(build_default_hooks(ctx), [LOOKUP, "ok"], context_schema=User).send_message(
        "hi", context=User("u7")
    )
    assert server.open_events == []
    assert {request["metadata"]["user_id"] for request in server.requests} == {"u7"}


@pytest.mark.parametrize(
    "reply,outcome",
    [
        ({"event_result": "PASSED", "output_signal_result": "block"}, "passed"),
        ({"event_result": "passed", "input_signal_result": "Block"}, "blocked"),
        ({"event_result": "passed", "input_signal_result": "modify"}, "modified"),
        ({"event_result": "flagged", "input_signal_result": "none"}, "flagged"),
    ],
)
def test_the_stricter_of_the_result_and_the_sent_side_counts(reply, outcome):
    verdict, _ = parse_response(reply, Event("x", "user_agt"), None)
    assert (verdict.outcome, verdict.raw) == (outcome, reply)


def test_an_unknown_result_is_never_a_pass(server, ctx):
    server.answer("pending", "hi")
    with pytest.raises(Unavailable, match="no known verdict"):
        ctx.check("hi")


@pytest.mark.parametrize("filler", ["word ", '"\n', "\x01"])
def test_long_text_is_split_and_never_truncated(server, ctx, filler):
    long_text = filler * (120_000 // len(filler))
    run = AgentHarness(
        build_default_hooks(ctx),
        [tool_call("lookup", query=long_text + FLAGGED_TOKEN), LOOKUP, long_text + FLAGGED_TOKEN],
        results={"a": long_text + FLAGGED_TOKEN},
    )
    assert get_block_info(run.send_message("x" + long_text))["outcome"] == "flagged"
    assert run.executed_calls == ["a"] and FLAGGED_TOKEN not in run.model_input
    assert server.open_events == []
    parts = [e for e in server.events if e.type == "agt_tool" and FLAGGED_TOKEN in e.input]
    assert parts and all(
        json.loads(e.input)["tool_name"] and e.metadata["parent_id"] for e in parts
    )


def test_a_word_on_the_boundary_of_two_parts_is_detected(ctx):
    assert all(
        ctx.check("x" * n + FLAGGED_TOKEN + "x" * 9000).outcome == "flagged"
        for n in range(48_990, 49_002)
    )


def get_session_ids(server):
    assert server.open_events == []
    return list(dict.fromkeys(event.session_id for event in server.events))


@pytest.mark.parametrize("options", [{}, {"checkpointer": None}])
def test_a_conversation_keeps_its_session_until_it_may_have_expired(
    server, ctx, monkeypatch, options
):
    run = AgentHarness(build_default_hooks(ctx), lambda _: "ok", **options)
    run.send_message("one")
    run.send_message("two")
    assert len(get_session_ids(server)) == 1
    tomorrow = time.time() + 23.5 * 3600
    monkeypatch.setattr(checkpoint_state.time, "time", lambda: tomorrow)
    run.send_message("three")
    assert len(get_session_ids(server)) == 2
    assert [r["input"] for r in server.requests if r.get("session_start")] == ["one", "three"]


def test_an_expired_session_is_renewed_once(server, ctx, make_agent):
    run = make_agent(build_default_hooks(ctx), lambda _: "ok")
    run.send_message("one")
    ctx.flush()
    server.expire_sessions()
    assert [run.send_message(text).text for text in ("two", "three")] == ["ok", "ok"]
    assert run.state["aiceberg"]["session"]["id"] == get_session_ids(server)[1]
    assert len(get_session_ids(server)) == 2


def test_a_service_restart_during_a_run_does_not_skip_a_check(server, ctx, make_agent):
    run = make_agent(
        build_default_hooks(ctx),
        [LOOKUP, "ok"],
        results={"a": lambda: server.restart() or FLAGGED_TOKEN},
    )
    assert run.send_message("hi").text == "ok"
    assert FLAGGED_TOKEN not in run.model_input


@pytest.mark.parametrize("fault", [500, 503, 429, "reset"])
def test_a_transient_fault_is_retried(server, ctx, fault):
    server.fail(fault, times=2)
    assert ctx.check(FLAGGED_TOKEN).outcome == "flagged"
    assert len(server.requests) == 3


def test_retry_after_is_honoured(server, ctx):
    arrival_times = []
    server.fail(
        429, times=1, retry_after=0.5, when=lambda _: arrival_times.append(time.monotonic()) or True
    )
    ctx.check("hi")
    assert time.monotonic() - arrival_times[0] >= 0.5
    server.fail(429, retry_after=30)
    for _ in range(2):
        with pytest.raises(Unavailable):
            ctx.check("hi")
    assert len(server.requests) == 3


@pytest.mark.parametrize("fault", [500, 429, "reset", "hang", "drip", "garbage"])
def test_an_unavailable_service_fails_closed_keeps_the_input_and_recovers(
    server, make_agent, fault
):
    ctx = server.context(timeout=1)
    run = make_agent(build_default_hooks(ctx), ["ok"])
    server.fail(fault)
    assert is_unavailable_message(run.send_message("first"))
    assert run.model.prompts == []
    assert ctx.flush(), "the timeout must release the worker threads too"
    server.recover()
    assert run.send_message("second").text == "ok"
    assert run.model.prompts[0][0].text == "first"


def test_a_recovered_service_closes_the_circuit_even_with_a_short_timeout(server):
    ctx = server.context(timeout=2)
    server.fail(503)
    with pytest.raises(Unavailable):
        ctx.check("hi")
    server.recover()
    server.delay = 0.25  # as with a new connection, and over a tenth of the timeout
    assert ctx.check("hi").outcome == "passed"


def test_while_the_circuit_is_open_a_check_gets_one_attempt(server, ctx):
    server.fail(503)
    request_counts = []
    for _ in range(3):
        with pytest.raises(Unavailable):
            ctx.check("hi")
        request_counts.append(len(server.requests))
    assert request_counts == [5, 6, 7]


class Notes(AgentState):
    notes: str


@pytest.mark.parametrize("make_hooks", [build_default_hooks, lambda ctx: [tool_monitor(ctx)]])
@pytest.mark.parametrize("result", ["precious", f"precious {FLAGGED_TOKEN}"])
def test_a_result_waits_in_state_until_a_later_turn_has_checked_it(
    server, ctx, make_agent, make_hooks, result
):
    @tool
    def act(runtime: ToolRuntime) -> Command:
        """Act."""
        server.fail("garbage")
        return Command(
            update={
                "notes": result,
                "messages": [ToolMessage(result, tool_call_id=runtime.tool_call_id)],
            }
        )

    run = make_agent(make_hooks(ctx), [tool_call("act"), "ok"], [act], state_schema=Notes)
    assert "precious" not in repr(run.stream("hi", ["messages", "tools"]))
    assert is_unavailable_message(run.messages[-1]) and "notes" not in run.state
    assert is_unavailable_message(run.send_message("still down"))
    server.recover()
    assert run.send_message("and now?").text == "ok"
    assert (
        ("precious" in run.model_input) == ("notes" in run.state) == (FLAGGED_TOKEN not in result)
    )
    assert_valid_history(run.messages)


def test_text_allowed_after_a_check_error_is_not_cached_as_passed(server, make_agent):
    run = make_agent(build_default_hooks(server.context(on_error="allow")), ["One.", "Two."])
    server.fail("garbage")
    assert run.send_message(FLAGGED_TOKEN).text == "One."
    server.recover()
    run.send_message("hi")
    assert FLAGGED_TOKEN not in repr(run.model.prompts[1])


@pytest.mark.parametrize(
    "status,expected_error",
    [
        (401, "AICEBERG_API_KEY"),
        (403, "AICEBERG_API_KEY"),
        (404, "AICEBERG_API_URL"),
        (307, "AICEBERG_API_URL"),
    ],
)
def test_a_configuration_error_raises_even_with_on_error_allow(
    server, make_agent, status, expected_error
):
    server.fail(status)
    with pytest.raises(ConfigError, match=expected_error):
        make_agent(build_default_hooks(server.context(on_error="allow")), []).send_message("hi")


def test_a_key_revoked_mid_run_does_not_make_retries_run_a_tool_again(server, ctx, make_agent):
    retries = [ToolRetryMiddleware(initial_delay=0), ModelRetryMiddleware(initial_delay=0)]
    run = make_agent(
        build_default_hooks(ctx, *retries),
        [LOOKUP],
        results={"a": lambda: server.fail(401) or "paid"},
    )
    with pytest.raises(ConfigError, match="AICEBERG_API_KEY"):
        run.send_message("hi")
    assert run.executed_calls == ["a"]


def test_the_api_key_appears_in_no_output(server, caplog):
    caplog.set_level(logging.DEBUG)
    ctx = server.context(audit="trail.jsonl")
    run = AgentHarness(build_default_hooks(ctx), [LOOKUP, "ok"])
    run.send_message("hi")
    with pytest.raises(ConfigError) as error:
        server.context(api_key=server.api_key + "!").check("hi")
    with open("trail.jsonl") as log_file:
        outputs = [
            ctx,
            vars(ctx.engine),
            error.value,
            caplog.text,
            log_file.read(),
            list(run.agent.checkpointer.list(None)),
        ]
    assert server.api_key not in repr(outputs)


def test_local_detectors_keep_personal_data_in_the_process(server, make_agent):
    engine = HostedEngine(
        api_url=server.url, api_key=server.api_key, profile_id="p", local=EmbeddedEngine()
    )
    with AicebergContext(engine, on_error="allow") as ctx:
        run = make_agent(
            build_default_hooks(ctx),
            [lambda m: tool_call("send", to=m[0].text.split()[0]), "ok", "ok"],
        )
        run.send_message(f"ana@example.org {CARD}")
        assert get_block_info(run.send_message(FLAGGED_TOKEN))
        server.fail("garbage")
        run.send_message(CARD)
    assert run.executed_calls == ["send ana@example.org"]
    assert "ana@" not in repr(server.requests) + run.model_input
    assert CARD not in repr(server.requests) + run.model_input


def test_a_client_that_disconnects_mid_stream_leaves_no_event_open(server, use_async):
    ctx = server.context(stream="windows")
    agent = AgentHarness(
        build_default_hooks(ctx),
        ScriptedModel(["word " * 200], token_seconds=0.002),
        checkpointer=None,
    ).agent

    async def disconnect():
        stream = agent.astream({"messages": ["hi"]}, stream_mode="messages")
        await anext(stream)
        await stream.aclose()

    if use_async:
        asyncio.run(disconnect())
    else:
        next(agent.stream({"messages": ["hi"]}, stream_mode="messages"))
    wait_until(lambda: gc.collect() >= 0 and server.open_events == [])


def test_a_run_cancelled_during_a_check_closes_its_events(server, ctx):
    server.delay = 0.3

    async def cancel_run():
        task = asyncio.create_task(
            AgentHarness(build_default_hooks(ctx), []).agent.ainvoke(
                {"messages": ["hi"]}, {"thread_id": "t"}
            )
        )
        while len(server.requests) < 3:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_run())
    assert server.open_events == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_context_works_after_a_fork(server, ctx):
    run = AgentHarness(build_default_hooks(ctx), lambda _: "ok", checkpointer=None)
    run.send_message("parent")
    ctx.flush()

    def run_in_child():
        assert run.send_message("child").text == "ok"

    process = multiprocessing.get_context("fork").Process(target=run_in_child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert run.send_message("parent again").text == "ok"


def test_connections_are_reused_and_threads_released(server):
    def get_worker_threads():
        return {thread for thread in threading.enumerate() if thread.name == "aiceberg"}

    initial_threads = get_worker_threads()
    with server.context() as ctx:
        for _ in range(30):
            ctx.check("hi")
        assert len(server._connections) == 1
    wait_until(lambda: get_worker_threads() <= initial_threads and not server._connections)


def test_a_sessions_first_event_is_sent_first_and_nothing_waits_for_its_reply(
    server, ctx, make_agent, monkeypatch
):
    sent, send = [], HTTPConnection.send

    def record_send(connection, data):
        send(connection, data)
        if data.startswith(b"{"):
            sent.append(json.loads(data))

    monkeypatch.setattr(HTTPConnection, "send", record_send)
    for _ in range(15):
        make_agent(build_default_hooks(ctx), ["ok"]).send_message(
            [("user", "a"), ("ai", "b"), ("user", f"c {len(sent)}")]
        )
    first_requests = {body["session_id"]: body for body in reversed(sent)}
    assert len(first_requests) == 15 and all(
        body.get("session_start") for body in first_requests.values()
    )

    # The service never answers the session's first event, yet receives the other two.
    server.requests.clear()
    server.fail("hang", when=lambda body: body.get("session_start"))
    make_agent(build_default_hooks(server.context(timeout=1)), []).send_message("hi")
    assert len([body for body in server.requests if body.get("input") == "hi"]) == 3


def test_a_huge_result_is_checked_although_its_parts_exceed_one_timeout(server):
    server.delay = 0.25
    assert (
        server.context(timeout=1.5).check("word " * 3_000_000 + FLAGGED_TOKEN, "tool").outcome
        == "flagged"
    )


def test_cancelled_runs_leave_no_event_open(server, ctx):
    server.delay = 0.02
    agent = AgentHarness(build_default_hooks(ctx), lambda m: LOOKUP if len(m) < 4 else "ok").agent

    async def cancel_after(index):
        task = asyncio.create_task(agent.ainvoke({"messages": ["hi"]}, {"thread_id": index}))
        await asyncio.sleep(index % 25 * 0.03)
        task.cancel()
        await asyncio.wait([task])

    async def cancel_all():
        for start in range(0, 125, 25):
            await asyncio.gather(*map(cancel_after, range(start, start + 25)))

    asyncio.run(cancel_all())
    ctx.close()
    assert server.open_events == []
