"""Internals of LangGraph's `ToolNode`."""

import traceback
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolInvocationError

from .run_config import get_config

HandledToolError = ToolInvocationError
"""A tool node converts this error to a tool message, and the run continues."""


def parse_tool_node_input(node: ToolNode, node_input: Any) -> tuple[list[Any], Any, str]:
    """Return the calls that `node` will run, the state that they get, and its messages key."""
    state = node._extract_state(node_input, get_config())
    return node._parse_input(node_input)[0], state, node._messages_key


def is_argument_error(error: Exception) -> bool:
    """Return whether a tool rejected its arguments with `error`, before its function started."""
    names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "_parse_input" in names and not {"_run", "_arun"} & {*names}
