"""Checks of tool definitions. A tool whose definition is blocked is not offered to the model."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.utils.function_calling import convert_to_openai_tool

from ..messages.replacements import BLOCKED_MESSAGE, is_unavailable
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_prompt
from ..runtime.subscriptions import Boundary
from .digest_pins import verify_digest

type DefinitionItems = dict[int, ContentItem]
"""The item for each tool's definition, by the `id()` of the tool."""

_BLOCKED_DEFINITION = {"description": BLOCKED_MESSAGE, "parameters": {"properties": {}}}


def prepare_definition_checks(run: AgentRun, tools: Sequence[Any]) -> DefinitionItems:
    """Return an item for each of `tools` that this run has not checked yet."""
    requests = route_prompt(run)
    return {
        id(tool): ContentItem(_get_definition(tool), "tool_description", requests)
        for tool in tools
        if requests and not run.has_passed(Boundary.PROMPT, id(tool))
    }


def select_offered_tools(
    run: AgentRun, tools: Sequence[Any], items: DefinitionItems
) -> Sequence[Any]:
    """Return `tools` without the blocked ones, and with redacted definitions where needed."""
    offered = []
    for tool in tools:
        key, item = (Boundary.PROMPT, id(tool)), items.get(id(tool))
        if item and not is_unavailable(item.block_info):
            view = None if item.refusal else item.value if item.is_edited else tool
            run.passed[key] = tool, view  # the reference keeps the tool's id unique
            if view is None:
                run.blocked_tool_names.add(get_tool_name(tool))
            else:
                run.mark_passed(Boundary.PROMPT, get_tool_name(tool))
        view = run.passed.get(key, (tool, None if item else tool))[1]
        offered.append(view if verify_digest(run, get_tool_name(tool), tool) else None)
    if all(map(operator.is_, offered, tools, strict=True)):
        return tools
    return [tool for tool in offered if tool is not None]


async def hide_blocked_tools(run: AgentRun, tools: list[Any]) -> None:
    """In a search's catalog `tools`, replace each definition that the model may not read."""
    items = prepare_definition_checks(run, tools)
    await run_checks(run, list(items.values()))
    for index, tool in enumerate(tools):
        # The search raises if a tool is missing, so a blocked one keeps its name.
        view = next(iter(select_offered_tools(run, [tool], items)), _BLOCKED_DEFINITION)
        if view is not tool:
            update = {"description": view["description"], "args_schema": view["parameters"]}
            tools[index] = tool.model_copy(update=update)


def get_tool_name(tool: Any) -> str | None:
    """Return the name of a tool, a function, a schema class or a provider's definition."""
    if isinstance(tool, dict):
        return tool.get("function", tool).get("name")  # type: ignore[no-any-return]
    return getattr(tool, "name", None) or getattr(tool, "__name__", None)


def _get_definition(tool: Any) -> Mapping[str, Any]:
    if isinstance(tool, dict):
        return tool
    converted = convert_to_openai_tool(tool)
    definition: dict[str, Any] = converted.get("function", converted)
    # The conversion drops parts of a JSON schema, such as titles, that other providers are sent.
    schema = getattr(tool, "args_schema", None)
    return {**definition, "parameters": schema} if isinstance(schema, dict) else definition
