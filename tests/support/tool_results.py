"""Passing one tool result through a guarded agent."""

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.testing import tool_call

from .harness import AgentHarness, build_default_hooks


def pass_tool_result(result, ctx=None):
    """Return the text that the model receives when a tool returns `result`."""
    hooks = build_default_hooks(ctx or AicebergContext())
    agent = AgentHarness(hooks, [tool_call("lookup", query="a"), "ok"], results={"a": result})
    agent.send_message("hi")
    return agent.model.prompts[1][-1].text
