"""The messages that replace blocked content: refusals, replacement messages and tool errors."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..core.events import EventType, generate_id
from ..core.verdicts import Verdict
from .tool_calls import get_tool_calls, replace_tool_calls, unwrap_block

type BlockInfo = Mapping[str, Any]
"""The value of `response_metadata["aiceberg"]`: outcome, event type, event id and signals."""

UNAVAILABLE_MESSAGE = (
    "I can't continue right now because a safety check is unavailable. Please try again soon."
)
BLOCKED_MESSAGE = "[This message was withheld by a safety check.]"
BLOCKED_ARGS = {"withheld": "by a safety check"}
_CUSTOM_TOOL_OUTPUT = "custom_tool_call_output"


class Refusal(NamedTuple):
    """The reason for a block, and the text that the user gets if the block ends the run."""

    text: str
    block_info: BlockInfo

    def to_message(self) -> AIMessage:
        return AIMessage(
            self.text, id=generate_id(), response_metadata={"aiceberg": dict(self.block_info)}
        )


def make_block_info(verdict: Verdict, type_: EventType | None) -> BlockInfo:
    """Describe `verdict`, which blocked an event of type `type_`, without the event's text."""
    block_info = {
        "outcome": verdict.outcome,
        "event_type": type_,
        "event_id": verdict.event_id,
        "signals": verdict.signals,
    }
    return block_info | {"reason": verdict.reason} if verdict.reason else block_info


def get_block_info(message: BaseMessage) -> BlockInfo:
    """Return the block info of `message`, which is empty unless it replaces blocked content."""
    block_info = message.response_metadata.get("aiceberg")
    return block_info if block_info and isinstance(block_info, Mapping) else {}


def is_unavailable(block_info: BlockInfo | None) -> bool:
    """Return whether the cause of the block is a check that could not be completed."""
    return block_info is not None and block_info.get("outcome") == "unavailable"


def make_replacement(
    message: BaseMessage, block_info: BlockInfo, tool_names: Container[str]
) -> BaseMessage:
    """Build the replacement for a blocked `message`. It keeps the message and tool call ids."""
    # OpenAI accepts the output of a custom tool call only as a block of that type.
    is_custom = any(block.get("type") == _CUSTOM_TOOL_OUTPUT for block in _list_blocks(message))
    fields: dict[str, Any] = {
        "content": _make_content(BLOCKED_MESSAGE, is_custom),
        "additional_kwargs": {},
        "response_metadata": {"aiceberg": dict(block_info)},
    }
    if isinstance(message, ToolMessage):
        fields["artifact"] = None
    calls = [scrub_call(call, tool_names) for call in get_tool_calls(message)]
    return replace_tool_calls(message.model_copy(update=fields), calls)


def scrub_call(call: Mapping[str, Any], tool_names: Container[str]) -> dict[str, Any]:
    """Remove the arguments of a blocked `call`, and its name unless that is in `tool_names`."""
    name = call["name"] if call["name"] in tool_names else "withheld"
    args = "{}" if isinstance(call["args"], str) else dict(BLOCKED_ARGS)
    return {**call, "name": name, "args": args, **({"error": None} if "error" in call else {})}


def is_scrubbed(call: Mapping[str, Any]) -> bool:
    """Return whether `scrub_call` has replaced the arguments of `call`."""
    return bool(call["args"] == BLOCKED_ARGS)


def make_tool_error(
    call: Mapping[str, Any], text: str, block_info: BlockInfo | None, reply: BaseMessage | None
) -> ToolMessage:
    """Build the error message that answers `call`, which is one of the tool calls of `reply`."""
    is_custom = any(
        (block.get("type"), block.get("call_id")) == ("custom_tool_call", call["id"])
        for block in (_list_blocks(reply) if reply else [])
    )
    return ToolMessage(
        _make_content(text, is_custom),
        tool_call_id=call["id"],
        name=call.get("name"),
        status="error",
        response_metadata={"aiceberg": dict(block_info)} if block_info else {},
    )


def describe_blocked_call(block_info: BlockInfo, *, ran: bool) -> str:
    """Tell the model that its call was blocked or, if the tool `ran`, that the result was."""
    reason = f" Reason: {block_info['reason'].rstrip('.')}." if block_info.get("reason") else ""
    if is_unavailable(block_info):
        subject = "The tool ran, but its result" if ran else "The tool was not run: the call"
        return f"{subject} was withheld because a safety check was unavailable."
    if ran:
        summary = "The tool ran, but its result was withheld by a safety check."
    else:
        summary = "This call was withheld by a safety check, and the tool was not run."
    return f"{summary}{reason} {block_info.get('advice', 'Do not try again.')}"


def _make_content(text: str, is_custom_tool_output: bool) -> Any:
    return [{"type": _CUSTOM_TOOL_OUTPUT, "output": text}] if is_custom_tool_output else text


def _list_blocks(message: BaseMessage) -> list[dict[str, Any]]:
    return list(map(unwrap_block, message.content)) if isinstance(message.content, list) else []
