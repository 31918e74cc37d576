"""Stub tools: the definition of a real tool without its implementation."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import tool as create_tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from ..core.errors import ConfigError

_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}


class _StubTool(StructuredTool):
    """A tool that returns an empty string."""


def create_stub(tool: Any) -> BaseTool:
    """Copy the name, description, schema and metadata of `tool` to a tool that does nothing.

    Args:
        tool: A LangChain tool, a function, or a definition in OpenAI's or Anthropic's format.

    Raises:
        ConfigError: The definition of `tool` is invalid. The error names the tool.
    """
    if isinstance(tool, _StubTool):
        return tool
    try:
        if not isinstance(tool, BaseTool | Mapping):
            if not callable(tool):
                raise TypeError(f"expected a tool or a function, got {type(tool).__name__}")
            tool = create_tool(tool)
        definition = convert_to_openai_tool(dict(tool) if isinstance(tool, Mapping) else tool)
        function = definition["function"]
        schema = getattr(tool, "args_schema", None)
        if not isinstance(schema, dict):  # a JSON schema is kept whole, for its digest
            schema = function.get("parameters") or {"type": "object", "properties": {}}
        stub = _StubTool(
            name=function["name"],
            description=function.get("description") or "",
            args_schema=schema,
            metadata=getattr(tool, "metadata", None),
            extras=getattr(tool, "extras", None),
            func=lambda **_: "",
        )
        convert_to_openai_tool(stub)  # resolves each `$ref`, which may be dangling
        return stub
    except Exception as error:  # a user's schema can raise anything
        name = tool.get("name", tool) if isinstance(tool, Mapping) else getattr(tool, "name", tool)
        raise ConfigError(f"the tool {name!r:.100} has an invalid definition: {error}") from None


def derive_definitions(calls: Iterable[ToolCall]) -> list[dict[str, Any]]:
    """Derive a definition for each tool in `calls`, with every parameter that they pass."""
    properties_by_tool: dict[str, dict[str, Any]] = {}
    for call in calls:
        properties = properties_by_tool.setdefault(call["name"], {})
        for parameter, value in call["args"].items():
            properties.setdefault(parameter, {})
            if json_type := _JSON_TYPES.get(type(value)):
                properties[parameter] = {"type": json_type}
    return [
        {"name": name, "parameters": {"type": "object", "properties": properties}}
        for name, properties in properties_by_tool.items()
    ]
