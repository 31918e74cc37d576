"""One step of a reviewed run, in a process of its own: start or resume THREAD on DATABASE."""

import sys

from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from aiceberg_hooks import AicebergContext, Verdict, guard_store
from aiceberg_hooks.testing import tool_call

from support.harness import FLAGGED_TOKEN, AgentHarness, build_default_hooks

step, thread_id, database = sys.argv[1:]
ctx = AicebergContext(audit="trail.jsonl")
ctx.rule("agt_tool")(lambda event: Verdict.flag() if event.tool_name == "save" else None)
ctx.rule("agt_mem")(lambda event: Verdict.block() if FLAGGED_TOKEN in event.text else None)


@tool
def save(note: str, runtime: ToolRuntime) -> str:
    """Save a note, read backwards."""
    runtime.store.put((thread_id,), note, {"note": note[::-1]}, ttl=60)
    return "saved"


with (
    PostgresSaver.from_conn_string(database) as saver,
    PostgresStore.from_conn_string(database) as inner_store,
):
    store = guard_store(inner_store, ctx)
    saver.setup()
    store.setup()
    calls = [tool_call("save", note=note[::-1]) for note in ("tea", FLAGGED_TOKEN)]
    replies = [calls] if step == "start" else ["Done."]
    run = AgentHarness(
        build_default_hooks(ctx, on_flag={"save": "review"}),
        replies,
        [save],
        checkpointer=saver,
        store=store,
    )
    run.config = {"configurable": {"thread_id": thread_id}}
    if step == "start":
        assert run.invoke("hi")["__interrupt__"]
    else:
        print(run.resume("approve", "approve")["messages"][-1].text)
