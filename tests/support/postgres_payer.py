"""One step of a run whose tool must not run twice: start or resume THREAD on DATABASE."""

import sys

from langgraph.checkpoint.postgres import PostgresSaver

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.testing import tool_call

from support.harness import AgentHarness, build_default_hooks

step, thread_id, database = sys.argv[1:]


def pay():
    with open("payments", "a") as payments:
        payments.write("paid\n")
    return "receipt 7"


with PostgresSaver.from_conn_string(database) as saver:
    saver.setup()
    replies = [tool_call("lookup", query="a")] if step == "start" else [lambda m: m[-1].text]
    run = AgentHarness(
        build_default_hooks(AicebergContext()), replies, results={"a": pay}, checkpointer=saver
    )
    run.config = {"configurable": {"thread_id": thread_id}}
    print(run.send_message("pay" if step == "start" else None).text)
