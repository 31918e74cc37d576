"""Repair of tool calls that a pause or a cancelled run left without a result."""

from collections.abc import Iterable, Sequence

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from ..compat.checkpoints import was_paused_before_tools
from ..core.events import generate_id
from ..core.verdicts import make_unavailable_verdict
from ..messages.replacements import is_scrubbed, make_block_info, make_tool_error
from ..messages.tool_calls import get_tool_calls
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ToolCall
from .result_notes import delete_result, read_result

_INVALID = "The tool was not run: the call could not be used."
_NOT_RUN = "The tool was not run: the conversation moved on before the call was approved."
_MAY_HAVE_RUN = (
    "This call was interrupted, and the tool may have run. "
    "Find out whether it took effect before you call it again."
)


async def repair_dangling_tool_calls(run: AgentRun) -> Sequence[BaseMessage]:
    """Return the messages in state, with a result after each call that has none."""
    if run.scheduler.is_monitor_mode:
        return run.messages
    repaired: list[BaseMessage] = []
    dangling: dict[str, ToolCall] = {}
    reply = None
    for message in (*run.messages, None):
        if isinstance(message, ToolMessage):
            dangling.pop(message.tool_call_id, None)
        else:
            if reply and dangling:
                repaired += await _make_results(run, reply, dangling.values())
            calls = get_tool_calls(message) if message else ()
            reply, dangling = message, {call["id"]: call for call in calls if call["id"]}
        repaired += [message] if message else []
    return repaired


def queue_inserted_results(run: AgentRun, repaired: Sequence[BaseMessage]) -> None:
    """Queue `repaired` for state. The only way to insert a message is to replace all of them."""
    if len(repaired) > len(run.messages):
        messages = [RemoveMessage(REMOVE_ALL_MESSAGES), *run.update.apply(repaired)]
        run.update.messages = {message.id: message for message in messages}


async def _make_results(
    run: AgentRun, reply: BaseMessage, calls: Iterable[ToolCall]
) -> list[BaseMessage]:
    is_latest = reply.id == run.checkpoint.step_id and run.turn.can_resume
    was_paused = is_latest and await was_paused_before_tools()
    results = []
    for call in calls:
        saved = await _take_saved_result(call, reply) if is_latest and not was_paused else None
        results.append(saved or _make_abandoned_result(run, call, reply, was_paused))
    return results


async def _take_saved_result(call: ToolCall, reply: BaseMessage) -> BaseMessage | None:
    """Return the result of a tool that finished just before a cancellation, marked unchecked."""
    if (result := await read_result(call, reply.id)) is not None:
        await delete_result(call, reply.id)
    if not isinstance(result, ToolMessage):
        return None
    block_info = {**make_block_info(make_unavailable_verdict("cancelled"), "agt_tool"), "ran": True}
    update = {"id": generate_id(), "response_metadata": {"aiceberg": block_info}}
    return result.model_copy(update=update)


def _make_abandoned_result(
    run: AgentRun, call: ToolCall, reply: BaseMessage, was_paused: bool
) -> BaseMessage:
    is_invalid = call.get("type") == "invalid_tool_call" or is_scrubbed(call)
    text = _INVALID if is_invalid else _NOT_RUN if was_paused else _MAY_HAVE_RUN
    run.turn.generated_texts.add(text)
    ran = False if is_invalid or was_paused else None
    block_info = {"outcome": "abandoned", "event_type": "agt_tool", "event_id": None}
    result = make_tool_error(call, text, {**block_info, "signals": [], "ran": ran}, reply)
    result.id = generate_id()
    return result
