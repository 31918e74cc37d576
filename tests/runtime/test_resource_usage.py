"""A guarded run neither blocks the event loop nor leaks memory."""

import asyncio
import gc
import threading
import weakref

import psutil
import pytest
from blockbuster import blockbuster_ctx
from langchain_core.tools import tool

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.testing import tool_call

from support.harness import AgentHarness, build_default_hooks, wait_until
from support.round_trips import THREE_CALLS


@pytest.mark.parametrize("hosted", [True, False])
def test_nothing_blocks_the_event_loop(server, hosted):
    ctx = server.context(audit="trail.jsonl") if hosted else AicebergContext(audit="trail.jsonl")
    run = AgentHarness(build_default_hooks(ctx), THREE_CALLS * 2, use_async=True)
    run.stream("imports and caches warm up")

    async def invoke_with_blocking_detector():
        with blockbuster_ctx() as detector:
            detector.functions[
                "threading.Lock.acquire"
            ].deactivate()  # short holds, and Thread.start
            return await run.agent.ainvoke({"messages": ["ana@example.org"]}, run.config)

    assert asyncio.run(invoke_with_blocking_detector())["messages"][-1].text == "Done."


def test_a_finished_run_is_garbage_collected(ctx, make_agent):
    run = make_agent(build_default_hooks(ctx), THREE_CALLS)
    reply = weakref.ref(run.send_message("hi"))
    del run
    wait_until(
        lambda: gc.collect() >= 0 and not ctx.state.scheduler.active_turns and reply() is None
    )


def test_memory_does_not_grow_with_a_thread_of_many_addresses():
    run = AgentHarness(build_default_hooks(AicebergContext()), lambda _: "ok", checkpointer=None)
    messages = [" ".join(f"user{n}@example.org" for n in range(500))]
    rss_samples = []
    for turn in range(40):
        messages = run.invoke([*messages, f"and new{turn}@example.org"])["messages"]
        run.model.prompts.clear()
        rss_samples.append(psutil.Process().memory_info().rss)
    assert rss_samples[-1] - rss_samples[5] < 20e6


def test_a_large_artifact_is_read_off_the_event_loop():
    reader_threads = set()

    class Rows(dict):
        def items(self):
            reader_threads.add(threading.current_thread())
            return super().items()

    @tool(response_format="content_and_artifact")
    async def export():
        """Export."""
        return "done", Rows(rows=[{"id": n, "name": f"row {n}"} for n in range(50_000)])

    run = AgentHarness(
        build_default_hooks(AicebergContext()),
        [tool_call("export"), "ok"],
        [export],
        use_async=True,
        checkpointer=None,
    )
    assert run.invoke("hi")["messages"][2].text == "done"
    assert reader_threads and threading.current_thread() not in reader_threads
