"""Conventions of `create_agent` and of LangChain's own middleware."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from .interrupts import get_resume_values

SOURCE_KEY = "lc_source"
"""Marks a message that middleware wrote, and in metadata a model call that middleware makes."""

STRUCTURED_RESPONSE_PREFIX = "Returning structured response: "
"""Starts the tool message in which `ToolStrategy` repeats the structured response."""

QUOTED_MESSAGE = re.compile(r'(<message type="(\w+)"[^>]*>)(.*?)(?=</message>)', re.DOTALL)
"""Matches a message in the summarizer's prompt. Groups: opening tag, message type, text."""


def is_summarization(metadata: Mapping[str, Any] | None) -> bool:
    """Return whether a model call with this `metadata` comes from the summarizer."""
    return bool(metadata and metadata.get(SOURCE_KEY) == "summarization")


def is_elicitation(value: Any) -> bool:
    """Return whether the interrupt `value` holds an MCP server's request to the user."""
    return isinstance(value, Mapping) and value.get("type") == "mcp_elicitation"


def get_reply_attribute(error: Exception) -> str | None:
    """Return the name of the attribute in which `error` carries a model's reply, if it has one."""
    names = ("raw_message", "ai_message")  # `ModelRefusalError`, `StructuredOutputError`
    return next((name for name in names if isinstance(getattr(error, name, None), AIMessage)), None)


def is_approval_edit(state: Mapping[str, Any], call: Mapping[str, Any]) -> bool:
    """Return whether a reviewer wrote `call`, in either mode of `HumanInTheLoopMiddleware`."""
    decisions = (value for value in get_resume_values() if isinstance(value, Mapping))
    edits = [get_approval_edit(state, call["id"]), *(d.get("edited_action") for d in decisions)]
    return {"name": call["name"], "args": call["args"]} in edits


def get_approval_edit(state: Mapping[str, Any], call_id: str) -> Mapping[str, Any] | None:
    """Return a reviewer's edit that `HumanInTheLoopMiddleware` will apply to a call."""
    edit: Mapping[str, Any] | None = state.get("hitl_edited_tool_calls", {}).get(call_id)
    return edit
