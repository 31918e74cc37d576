"""Agents restored from the samples in tests/fixtures/."""

import json

from langchain_core.messages import AIMessage, HumanMessage

from support.harness import FLAGGED_TOKEN, AgentHarness, build_default_hooks
from support.paths import FIXTURES_DIRECTORY


def restore_paused_v1_agent(ctx, more_hooks=(), **changes):
    links = json.loads((FIXTURES_DIRECTORY / "links-v1.json").read_text()) | changes
    run = AgentHarness([*build_default_hooks(ctx, on_flag="review"), *more_hooks], ["ok"])
    call = {"name": "send", "args": {"to": FLAGGED_TOKEN}, "id": "call_1"}
    messages = [HumanMessage("hi"), AIMessage("", tool_calls=[call], id="reply_1")]
    run.agent.update_state(run.config, {"messages": messages, "aiceberg": links}, as_node="model")
    return run
