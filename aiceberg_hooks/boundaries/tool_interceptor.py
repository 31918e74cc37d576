"""The last check before any tool that runs inside a guarded tool call.

It covers arguments that middleware listed after our hooks has changed, and the agent's tools when
another tool calls them, as a code interpreter does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt

from ..compat.graph_invocation import GraphInvocation
from ..compat.patches import Interceptor, get_model_arguments
from ..compat.tool_node import HandledToolError, is_argument_error
from ..core.concurrency import resolve
from ..core.errors import Withheld
from ..core.events import generate_id
from ..messages.replacements import get_block_info
from ..messages.visitor import MessageContent
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, ToolCall
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_tool_result
from ..runtime.turn import ToolScope, get_tool_scope
from .digest_pins import verify_digest
from .execution_record import record_execution
from .tool_call import get_blocked_result


class NestedCallWithheld(Withheld, HandledToolError):
    """A call that a tool made to another tool was blocked, or its result was.

    Unless the calling tool catches it, it becomes an error message for the model.
    """


def get_tool_interceptor() -> Interceptor | None:
    """Return an interceptor if the caller is in a guarded tool call, and not in a sub-agent."""
    if (scope := get_tool_scope()) is None:
        return None
    graph = GraphInvocation.get_current()
    is_same_graph = (graph.storage if graph else None) is scope.graph_storage
    return partial(_intercept_tool, scope) if is_same_graph else None


async def _intercept_tool(
    scope: ToolScope,
    tool: BaseTool,
    run_tool: Callable[..., Any],
    tool_input: Any,
    options: dict[str, Any],
) -> Any:
    call = {"name": tool.name, "args": get_model_arguments(tool, tool_input)}
    run_original = partial(run_tool, tool_input, **options)
    if options.get("tool_call_id") and not scope.is_tool_running:
        return await _run_own_tool(scope, {**call, "id": scope.call["id"]}, tool, run_original)
    # A tool often wraps another of the same name, and may use tools that the agent does not have.
    if tool.name in scope.run.tools and tool.name != scope.call["name"]:
        return await _run_nested_tool(scope, {**call, "id": generate_id()}, run_original)
    return await resolve(run_original())


async def _run_own_tool(
    scope: ToolScope, call: ToolCall, tool: BaseTool, run_tool: Callable[[], Any]
) -> Any:
    """Run the scope's own tool, after another check if `call` is not the one that was checked."""
    checked = scope.call["name"], get_model_arguments(tool, scope.call["args"])
    is_checked = (call["name"], call["args"]) == checked and verify_digest(
        scope.run, tool.name, tool
    )
    if not is_checked and (blocked := await get_blocked_result(scope.run, call, tool)):
        return blocked
    scope.call, scope.is_tool_running, scope.has_tool_started = call, True, True
    try:
        return await _run_and_record(scope.run, call, run_tool)
    finally:
        scope.is_tool_running = False  # retry middleware may run it again


async def _run_nested_tool(scope: ToolScope, call: ToolCall, run_tool: Callable[[], Any]) -> Any:
    """Check a tool's call of another, and its result. A flag blocks, since it cannot pause."""
    run = scope.run
    try:
        if blocked := await get_blocked_result(run, call):
            raise _make_error(scope, blocked)
        if run.scheduler.rules:
            run.turn.tool_call_history.add_call(call)
        result = await _run_and_record(run, call, run_tool)
        requests = route_tool_result(run, call["name"], closes=run.get_call_check(call))
        is_message = isinstance(result, ToolMessage)
        item = ContentItem(MessageContent(result) if is_message else result, "tool", requests, call)
        await run_checks(run, [item])
        if item.block_info:
            raise _make_error(scope, run.make_blocked_result(call, item.block_info, ran=True))
    finally:
        run.checkpoint.calls.pop(call["id"], None)
    catalog = run.provenance.catalog if run.subscriptions.tracks_provenance else None
    if not (catalog and catalog.resolve_spec(call).output == "trusted"):
        run.turn.retrieved_documents.append(item.text)  # the caller's next call may be based on it
    return item.value.message if is_message else item.value


async def _run_and_record(run: AgentRun, call: ToolCall, run_tool: Callable[[], Any]) -> Any:
    try:
        result = await resolve(run_tool())
    except Exception as error:
        if not isinstance(error, GraphInterrupt):  # which only pauses the tool
            record_execution(run, call, error, ran=not is_argument_error(error))
        raise
    record_execution(run, call, result, ran=True)
    return result


def _make_error(scope: ToolScope, blocked: ToolMessage) -> Withheld:
    message = f"In a call of {blocked.name}: {blocked.text}"
    scope.blocks[message] = get_block_info(blocked)
    return NestedCallWithheld(message, scope.blocks[message])
