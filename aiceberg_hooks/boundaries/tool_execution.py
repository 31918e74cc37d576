"""Execution of a tool: only if it is allowed, with its stream buffered, and at most once."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from ..checking.scheduler import CloseReason
from ..compat.graph_invocation import GraphInvocation
from ..compat.patches import is_patched_tool
from ..compat.run_config import get_configurable
from ..compat.tool_search import is_search_tool
from ..core.concurrency import resolve
from ..messages.replacements import get_block_info, is_unavailable, make_tool_error
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ToolCall
from ..runtime.stream_buffer import StreamBuffer
from ..runtime.subscriptions import Boundary
from ..runtime.turn import ToolScope, get_tool_scope
from .execution_record import record_execution
from .result_notes import delete_result, read_result, save_result
from .tool_call import get_blocked_result, get_effective_call
from .tool_definitions import hide_blocked_tools
from .tool_errors import check_tool_error, check_tool_interrupt
from .tool_result import check_tool_result, is_checked_result

type CallTool = Callable[[ToolCallRequest], Awaitable[Any]]

_TURN_KEY = "__aiceberg_in_tool_of"  # is in a tool's config, and not in that of middleware


async def enforce_tool_call(run: AgentRun, request: ToolCallRequest, call_tool: CallTool) -> Any:
    """Run the tool unless its call is blocked. Every hook that can block a call does this."""
    if blocked := await get_blocked_result(run, get_effective_call(run, request), request.tool):
        return blocked
    if is_search_tool(request.tool):
        await hide_blocked_tools(run, request.runtime.tools)
    return await call_tool(request)


async def call_tool_in_scope(run: AgentRun, request: ToolCallRequest, call_tool: CallTool) -> Any:
    """Run the tool in a `ToolScope`, where sub-agents, stores and retrievers find this turn."""
    call, outer_scope = get_effective_call(run, request), get_tool_scope()
    if outer_scope and outer_scope.turn is run.turn:  # an outer hook has opened it
        outer_scope.call = call
        return await call_tool(request)
    if run.scheduler.rules:
        run.turn.tool_call_history.add_call(call)
    graph, config = GraphInvocation.get_current(), request.runtime.config
    scope = ToolScope(run, call, run.get_call_check(call), graph.storage if graph else None)
    config["configurable"] = {**config.get("configurable", {}), _TURN_KEY: run.turn}
    with scope.activate():
        result = await call_tool(request)
    if not scope.has_tool_started and is_patched_tool(request.tool):
        record_execution(run, call, result, ran=False)  # middleware answered in its place
    relays_content = any(call["name"] in s.type_by_tool for s in run.subscriptions.all)
    if run.subscriptions.tracks_provenance and (scope.is_indirect or relays_content):
        run.provenance.mark_result_unstructured(call["id"] or "")
    if scope.blocks and isinstance(result, ToolMessage) and result.text in scope.blocks:
        return make_tool_error(call, result.text, scope.blocks[result.text], run.reply)
    return result


def is_inside_tool(run: AgentRun) -> bool:
    """Return whether the caller is one of the tools of `run`, as opposed to its middleware."""
    return get_configurable().get(_TURN_KEY) is run.turn


async def call_tool_buffered(run: AgentRun, request: ToolCallRequest, call_tool: CallTool) -> Any:
    """Run the tool with its stream buffered, check its result or error, and then stream that."""
    call, buffer = get_effective_call(run, request), StreamBuffer(run)
    run.passed.pop((Boundary.TOOL_RESULT, call["id"]), None)
    run_manager = await buffer.emit_tool_start(call, request.tool)
    try:
        with buffer.detach_handlers(tool_config=request.runtime.config):
            result = await _call_tool_once(run, call, request, call_tool)
    except Exception as error:
        if run_manager:
            await resolve(run_manager.on_tool_error(error, tool_call_id=call["id"]))
        raise

    streamed = result
    if isinstance(result, ToolMessage) and is_unavailable(block_info := get_block_info(result)):
        buffer.exclude_message(result.id)  # it is unchecked, and only state may hold it
        streamed = run.make_blocked_result(call, block_info, ran=True)
    if run_manager:
        await resolve(run_manager.on_tool_end(streamed))
    return result


async def _call_tool_once(
    run: AgentRun, call: ToolCall, request: ToolCallRequest, call_tool: CallTool
) -> Any:
    """Return the checked result, which an interrupted attempt may have stored."""
    is_resumed = run.turn.can_resume and call["id"] in run.turn.resumed_call_ids
    result = await read_result(call, run.step_id) if is_resumed else None
    if is_saved := result is not None:
        if (check := run.get_call_check(call)) and check not in run.opened_checks:
            check.claim_close()  # the interrupted check of the result has closed it
    else:
        try:
            result = await call_tool(request)
        except ParentCommand:
            run.turn.close_events(CloseReason.HANDED_OFF)
            raise
        except Exception as error:
            result = error
        # Outside `except`, so that a replacement does not have the error as its `__context__`.
        if isinstance(result, GraphInterrupt):
            return await check_tool_interrupt(run, call, result)
        if isinstance(result, GraphBubbleUp):
            raise result
        if isinstance(result, Exception):
            return await check_tool_error(run, call, result)
        if is_checked_result(run, call, result):
            return result
        is_saved = await save_result(run, call, result)
    result = await check_tool_result(run, call, result, request.tool)
    if is_saved:
        await delete_result(call, run.step_id)
    return result
