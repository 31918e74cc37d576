"""The CPU time of a turn with `guard_checkpointer`, as a ratio to the same saver without it.

Both agents have the five hooks, the embedded engine and a scripted model. A turn has one tool
call, so it adds four messages.
"""

import logging
import sqlite3
import statistics
import time

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from aiceberg_hooks import AicebergContext, AicebergMiddleware, guard_checkpointer
from aiceberg_hooks.testing import ScriptedModel, tool_call

MESSAGE_COUNTS = (0, 200, 2000)
TURN_COUNT = 9
TEXT = "The order left the warehouse on Monday and should arrive within the week. " * 5
CONFIG = {"configurable": {"thread_id": "1"}}
SAVERS = {
    "InMemorySaver": InMemorySaver,
    "SqliteSaver": lambda: SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False)),
}


def look_up(order: str) -> str:
    """Look up an order."""
    return f"{order}: {TEXT}"


def build_history(message_count):
    messages = []
    for index in range(message_count // 4):
        call = {"name": "look_up", "args": {"order": f"A{index}"}, "id": f"call-{index}"}
        messages += [
            HumanMessage(f"Where is order A{index}?"),
            AIMessage("", tool_calls=[call]),
            ToolMessage(look_up(f"A{index}"), tool_call_id=call["id"], name="look_up"),
            AIMessage(f"Order A{index}: {TEXT}"),
        ]
    return messages


def reply(messages):
    return TEXT if messages[-1].type == "tool" else tool_call("look_up", order=f"B{len(messages)}")


def measure_turns(create_saver, message_count):
    """Return the median CPU seconds of a turn without and with the guard, run alternately."""
    agents, durations = [], ([], [])
    for is_guarded in (False, True):
        ctx = AicebergContext()
        saver = guard_checkpointer(create_saver(), ctx) if is_guarded else create_saver()
        hooks = [AicebergMiddleware(ctx)]
        agent = create_agent(ScriptedModel(reply), [look_up], middleware=hooks, checkpointer=saver)
        agent.invoke({"messages": [*build_history(message_count), "Hello."]}, CONFIG)
        agents.append(agent)
    for index in range(TURN_COUNT):
        for agent, samples in zip(agents, durations, strict=True):
            start = time.process_time()
            agent.invoke({"messages": [f"Where is order B{index}?"]}, CONFIG)
            samples.append(time.process_time() - start)
    return tuple(map(statistics.median, durations))


def main():
    logging.disable()
    print(
        "| Saver | Earlier messages | Unguarded, ms | Guarded, ms | Ratio |\n|---|---|---|---|---|"
    )
    for name, create_saver in SAVERS.items():
        for message_count in MESSAGE_COUNTS:
            unguarded, guarded = measure_turns(create_saver, message_count)
            figures = f"{unguarded * 1000:.0f} | {guarded * 1000:.0f} | {guarded / unguarded:.2f}"
            print(f"| `{name}` | {message_count:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
