"""Checks of what a tool returns."""

import logging
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from ..audit.log import log_event
from ..checking.scheduler import CloseReason
from ..compat.tool_search import is_search_tool
from ..core.concurrency import run_in_thread
from ..core.events import generate_id
from ..core.verdicts import make_unavailable_verdict
from ..messages.replacements import (
    BlockInfo,
    get_block_info,
    is_unavailable,
    make_block_info,
)
from ..messages.roles import compute_fingerprint, mark_author
from ..messages.text import extract_text
from ..messages.tool_output import ToolOutput
from ..messages.visitor import MessageContent
from ..runtime import routing
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import CheckRequest, ContentItem, ToolCall, select_refusal
from ..runtime.pipeline import run_checks
from ..runtime.subscriptions import Boundary
from .message_checks import MessageCheck, get_items

_EDIT_NOTICE = "A person changed this call before it ran. The call above shows what was run.\n\n"


def is_checked_result(run: AgentRun, call: ToolCall, result: Any) -> bool:
    """Return whether `result` is our own replacement, or passed an inner hook and is unchanged."""
    if not isinstance(result, ToolMessage):
        return False
    if get_block_info(result) and extract_text(MessageContent(result)) in run.turn.generated_texts:
        return True
    passed = run.passed.get((Boundary.TOOL_RESULT, call["id"]))
    return bool(
        passed and passed[0] is result.artifact and passed[1] == compute_fingerprint(result)
    )


async def check_tool_result(run: AgentRun, call: ToolCall, result: Any, tool: Any) -> Any:
    """Return `result` with its edits, or the tool message that replaces it if it is blocked."""
    try:
        checked = await _check_output(run, call, result, tool)
    except Exception as error:  # if raised, it would look like the tool's error and be retried
        cause = type(error).__name__
        log_event(logging.ERROR, "aiceberg.result_unreadable", tool=call["name"], error=cause)
        block_info = make_block_info(make_unavailable_verdict("unreadable"), "agt_tool")
        return run.make_blocked_result(call, block_info, ran=True)
    if isinstance(checked, ToolMessage):
        run.passed[Boundary.TOOL_RESULT, call["id"]] = (
            checked.artifact,
            compute_fingerprint(checked),
        )
    return checked


async def _check_output(run: AgentRun, call: ToolCall, result: Any, tool: Any) -> Any:
    output, is_direct = ToolOutput(result, run.state), getattr(tool, "return_direct", False)
    checks = [_prepare_check(run, call, m, output.is_handoff, is_direct) for m in output.messages]
    items, data_items = get_items(checks), []
    if is_search_tool(tool):  # its catalog may hold definitions that no hook has seen
        requests = routing.make_requests(
            run, Boundary.PROMPT, is_new=False, role="tool_description"
        )
        items += [ContentItem(item.value, "tool", requests, on_edit="ignore") for item in items]
    if output.has_data:
        texts = await run_in_thread(
            lambda: (output.extract_artifact_text(), output.extract_write_text())
        )
        requests = route_result(run, call)
        data_items = [ContentItem(text, "tool", requests, call, on_edit="ignore") for text in texts]
    await run_checks(run, [*items, *data_items])

    messages = [check.build_message() for check in checks]
    artifact_block = data_items[0].block_info if data_items else None
    if artifact_block and not is_unavailable(artifact_block) and any(i.is_edited for i in items):
        # The artifact repeats the span that was removed from the message, so drop only it.
        update = {"artifact": None}
        messages = [m.model_copy(update=update) if m.type == "tool" else m for m in messages]
        data_items = data_items[1:]
    if refusal := select_refusal([*items, *data_items]):
        can_defer = not output.is_handoff and (run.is_agent or not output.writes)
        if not (can_defer and is_unavailable(refusal.block_info)):
            return run.make_blocked_result(call, refusal.block_info, ran=True)
        for index, writes in enumerate(output.writes):
            deferred = {"tool": call["name"], "writes": writes}
            run.checkpoint.deferred_writes[f"{call['id']}/{index}"] = deferred
        own_message = next((m for m in messages if _is_result_of(m, call)), None)
        return block_result(run, call, refusal.block_info, own_message)
    if output.is_handoff:
        run.turn.close_events(CloseReason.HANDED_OFF)
    elif is_direct:
        run.mark_passed(Boundary.ANSWER, *map(compute_fingerprint, messages))
    return output.replace_messages(messages)


def _prepare_check(
    run: AgentRun, call: ToolCall, message: BaseMessage, is_handoff: bool, is_direct: bool
) -> MessageCheck:
    requests = route_result(run, call)
    if is_direct:  # the result is the answer
        requests = [r for r in requests if r.subscription.boundary is not Boundary.ANSWER]
        requests += routing.route_rendered_text(run)
        requests += routing.route_answer(run, closes_turn=len(run.checkpoint.calls) == 1)
    elif not is_handoff and _is_result_of(message, call):
        requests += routing.route_history(run, is_new=True)
    message = _add_edit_notice(run, call, mark_author(message, "tool"))
    check = MessageCheck(message, requests, is_new=True, answered_call=call)
    check.items[0].role = "tool"  # whatever role the tool gave the message
    return check


def route_result(run: AgentRun, call: ToolCall) -> list[CheckRequest]:
    """Return the requests for the outcome of `call`, which close its event."""
    return routing.route_tool_result(run, call["name"], closes=run.get_call_check(call))


def block_result(
    run: AgentRun, call: ToolCall, block_info: BlockInfo, message: BaseMessage | None
) -> Any:
    """Replace a blocked result. Keep and mark an unchecked one, if a later turn will check it."""
    is_checked_later = run.is_agent or run.subscriptions.is_checked(Boundary.PROMPT)
    if not (is_unavailable(block_info) and message and is_checked_later):
        return run.make_blocked_result(call, block_info, ran=True)
    metadata = {**message.response_metadata, "aiceberg": {**block_info, "ran": True}}
    update = {"id": message.id or generate_id(), "response_metadata": metadata}
    return message.model_copy(update=update)


def _add_edit_notice(run: AgentRun, call: ToolCall, message: BaseMessage) -> BaseMessage:
    """Tell the model if a reviewer edited its call."""
    record = run.checkpoint.calls.get(call["id"])
    is_edited = record and record.decision == "edit" and _is_result_of(message, call)
    if not is_edited or _EDIT_NOTICE in message.text:
        return message
    old, block = message.content, {"type": "text", "text": _EDIT_NOTICE}
    content = _EDIT_NOTICE + old if isinstance(old, str) else [block, *old]
    return message.model_copy(update={"content": content})


def _is_result_of(message: BaseMessage, call: ToolCall) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call["id"]
