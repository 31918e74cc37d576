"""Unique ids for parallel tool calls, since each decision is stored under its call's id."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage

from ..core.cache import compute_digest
from ..messages.tool_calls import RAW_CALL_KEYS, get_copied_call_id


def make_ids_unique(calls: Sequence[Any]) -> list[Any]:
    """Return `calls`, with a new id for each that repeats an earlier one's id."""
    unique, seen_ids = [], set()
    for index, call in enumerate(calls):
        if call["id"] in seen_ids and call["id"] is not None:
            # Nine alphanumeric characters are valid for every provider.
            call = {**call, "id": compute_digest(call["id"], str(index)).hex()[:9]}
        seen_ids.add(call["id"])
        unique.append(call)
    return unique


def rename_duplicate_calls(reply: AIMessage) -> AIMessage:
    """Return `reply` with unique call ids, in the provider's copies of the calls too."""
    if (calls := make_ids_unique(reply.tool_calls)) == reply.tool_calls:
        return reply
    new_ids: dict[Any, deque[str]] = defaultdict(deque)
    for old, new in zip(reply.tool_calls, calls, strict=True):
        new_ids[old["id"]].append(new["id"])

    def rename_block(block: Any) -> Any:
        if not (ids := new_ids.get(get_copied_call_id(block))):
            return block
        if block["type"] == "non_standard":
            return {**block, "value": rename_block(block["value"])}
        return {**block, "call_id" if "call_id" in block else "id": ids.popleft()}

    content = (
        reply.content if isinstance(reply.content, str) else [*map(rename_block, reply.content)]
    )
    extras = {
        key: value for key, value in reply.additional_kwargs.items() if key not in RAW_CALL_KEYS
    }
    return reply.model_copy(
        update={"tool_calls": calls, "content": content, "additional_kwargs": extras}
    )
