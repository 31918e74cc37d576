"""Conventions of `ToolSearchMiddleware`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_DISPATCH_TOOL = "call_tool"


def is_search_tool(tool: Any) -> bool:
    """Return whether `tool` is the middleware's search, whose result quotes tool definitions."""
    return _belongs_to_middleware(tool) and tool.name != _DISPATCH_TOOL


def quotes_definitions(result: Any, tools: Mapping[str, Any]) -> bool:
    """Return whether the tool message `result` is a search's, and lists only some of `tools`."""
    is_search = is_search_tool(tools.get(result.name)) and isinstance(result.artifact, list)
    return is_search and all(name in tools for name in result.artifact)


def unwrap_dispatch(call: Mapping[str, Any], tools: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the call that the middleware will make of `call_tool(name, arguments)`, or `call`."""
    if call["name"] != _DISPATCH_TOOL or not _belongs_to_middleware(tools.get(_DISPATCH_TOOL)):
        return call
    match call["args"]:
        case {"name": str(name), **rest} if name != _DISPATCH_TOOL:
            args = rest.get("arguments") or {}
            with suppress(ValueError, RecursionError):
                args = json.loads(args) if isinstance(args, str) else args
            if isinstance(args, dict):
                return {**call, "name": name, "args": args}
    return call


def wrap_dispatch(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the inverse of `unwrap_dispatch`."""
    args = {"name": call["name"], "arguments": call["args"]}
    return {**call, "name": _DISPATCH_TOOL, "args": args}


def _belongs_to_middleware(tool: Any) -> bool:
    return bool((getattr(tool, "metadata", None) or {}).get("langchain_tool_search"))
