"""The note that holds a tool's result during its check."""

import asyncio
import base64
import re

from langgraph.checkpoint.memory import InMemorySaver

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.testing import tool_call

from support.harness import AWS_KEY, AgentHarness, build_default_hooks

LOOKUP = [tool_call("lookup", query="a"), "ok"]


def test_the_note_holds_no_redacted_value(make_agent):
    notes = []

    class RecordingSaver(InMemorySaver):
        def put(self, config, checkpoint, *args):
            notes.extend(re.findall(r"^1 \w+ (.+)", checkpoint["channel_values"].get("note", "")))
            return super().put(config, checkpoint, *args)

    results = {"a": f"The key is {AWS_KEY}. " + "More text. " * 1000}
    hooks = build_default_hooks(AicebergContext())
    make_agent(hooks, LOOKUP, results=results, checkpointer=RecordingSaver()).invoke("hi")
    stored = b"".join(map(base64.b64decode, notes))
    assert b"The key is [REDACTED" in stored and AWS_KEY.encode() not in stored


def test_a_resume_after_a_cancelled_check_closes_every_event(server, ctx):
    run = AgentHarness(build_default_hooks(ctx), LOOKUP)
    server.fail("hang", when=lambda body: body["event_type"] == "agt_mem" and "found" in str(body))

    async def cancel_and_resume():
        task = asyncio.create_task(run.agent.ainvoke({"messages": ["hi"]}, run.config))
        while not any(event.output == "found a" for event in server.events):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        server.recover()
        await run.agent.ainvoke(None, run.config)

    asyncio.run(cancel_and_resume())
    ctx.close(timeout=1)
    assert run.executed_calls == ["a"] and server.open_events == []
