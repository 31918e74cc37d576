"""Checks of what a tool raises: errors, and the interrupts of an MCP server."""

import traceback
from collections.abc import Iterator
from dataclasses import replace

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt

from ..compat.middleware import is_elicitation
from ..messages.replacements import BLOCKED_MESSAGE, make_tool_error
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, ToolCall, select_refusal
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_rendered_text, route_tool_result
from .tool_result import block_result, route_result


async def check_tool_error(run: AgentRun, call: ToolCall, error: Exception) -> ToolMessage:
    """Raise `error` again if its text passes, and otherwise return a tool message for it."""
    requests = route_result(run, call)
    items = [ContentItem(_format_error(one), "tool", requests, call) for one in _walk_errors(error)]
    await run_checks(run, items)
    own, *causes = items
    if own.refusal or own.is_edited:
        message = make_tool_error(call, own.value, None, run.reply)
        return block_result(run, call, own.block_info, message) if own.block_info else message
    if any(cause.refusal or cause.is_edited for cause in causes):  # a traceback would show them
        text = "\n".join(BLOCKED_MESSAGE if cause.refusal else cause.value for cause in causes)
        if isinstance(error, ExceptionGroup):
            error = ExceptionGroup(error.message, [RuntimeError(text)])
        error.__cause__, error.__context__ = RuntimeError(text), None
    raise error


async def check_tool_interrupt(
    run: AgentRun, call: ToolCall, signal: GraphInterrupt
) -> ToolMessage:
    """Raise `signal` again with its MCP elicitations checked, or return a message for a block.

    Other interrupts are the application's own data, and are not changed.
    """
    requests = route_rendered_text(run) + route_tool_result(run, call["name"])
    interrupts = list(signal.args[0])
    items = {
        index: ContentItem(one.value, "tool", requests, call)
        for index, one in enumerate(interrupts)
        if is_elicitation(one.value)
    }
    await run_checks(run, list(items.values()))
    if refusal := select_refusal(items.values()):
        return run.make_blocked_result(call, refusal.block_info, ran=True)
    for index, item in items.items():
        interrupts[index] = replace(interrupts[index], value=item.value)
    signal.args = (tuple(interrupts),)
    raise signal


def _walk_errors(error: BaseException) -> Iterator[BaseException]:
    """Yield `error`, then its causes and the members of its group."""
    queue, visited = [error], set()
    for one in queue:
        if id(one) not in visited:
            visited.add(id(one))
            yield one
            queue += filter(None, (one.__cause__, one.__context__, *getattr(one, "exceptions", ())))


def _format_error(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).rstrip()
    return text.replace(f"{type(error).__module__}.", "", 1)
