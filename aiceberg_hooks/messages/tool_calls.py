"""Reading and replacing a message's tool calls, with the provider's copies of them."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

RAW_CALL_KEYS = ("tool_calls", "function_call")
"""The keys of `additional_kwargs` that hold the calls in the provider's format."""

_CALL_BLOCK_TYPES = (
    "tool_use",
    "tool_call",
    "invalid_tool_call",
    "function_call",
    "custom_tool_call",
)


def get_tool_calls(message: BaseMessage) -> list[Any]:
    """Return the valid tool calls of `message`, followed by the invalid ones."""
    fields = vars(message)
    return [*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())]


def replace_tool_calls(message: BaseMessage, calls: Sequence[Any]) -> BaseMessage:
    """Replace `get_tool_calls(message)` with `calls`, in the provider's copies too."""
    changed_calls = {
        new["id"]: new
        for old, new in zip(get_tool_calls(message), calls, strict=True)
        if new != old
    }
    if not changed_calls or not isinstance(message, AIMessage):
        return message
    content = message.content
    if isinstance(content, list):
        content = [
            _update_call_block(block, changed_calls.get(get_copied_call_id(block)))
            for block in content
        ]
    valid_count = len(message.tool_calls)
    return message.model_copy(
        update={
            "content": content,
            "tool_calls": list(calls[:valid_count]),
            "invalid_tool_calls": list(calls[valid_count:]),
            "additional_kwargs": {
                key: value
                for key, value in message.additional_kwargs.items()
                if key not in RAW_CALL_KEYS
            },
        }
    )


def get_copied_call_id(block: Any) -> str | None:
    """Return the id of the tool call that the content `block` duplicates, or None."""
    block = unwrap_block(block)
    call_id = block.get("call_id") or block.get("id")
    return call_id if block.get("type") in _CALL_BLOCK_TYPES and isinstance(call_id, str) else None


def unwrap_block(block: Any) -> dict[str, Any]:
    """Return `block`, or the value of a `non_standard` block. Empty if that is no dictionary."""
    if isinstance(block, dict) and block.get("type") == "non_standard":
        block = block.get("value")
    return block if isinstance(block, dict) else {}


def _update_call_block(block: Any, call: Any) -> Any:
    if call is None:
        return block
    if block.get("type") == "non_standard":
        return {**block, "value": _update_call_block(block["value"], call)}
    args = call["args"]
    encoded = args if isinstance(args, str) else json.dumps(args, ensure_ascii=False, default=str)
    fields = {"name": call["name"], "arguments": encoded, "partial_json": encoded, "args": args}
    fields["error"], fields["input"] = call.get("error"), args
    if isinstance(block.get("input"), str):  # a custom tool call, which LangChain wraps in `__arg1`
        fields["input"] = args.get("__arg1", encoded) if isinstance(args, dict) else encoded
    return {key: fields.get(key, value) for key, value in block.items()}
