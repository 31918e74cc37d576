"""Identifying a message: the role of its author, and a fingerprint of its content."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from ..compat.middleware import SOURCE_KEY
from ..core.events import Role, generate_id
from .tool_calls import get_tool_calls

type Fingerprint = tuple[str, str]

_ROLE_METADATA_KEY = "aiceberg_role"
_ROLE_BY_TYPE: dict[str, Role] = {
    **dict.fromkeys(("ai", "assistant", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}


def get_role(message: BaseMessage) -> Role:
    """Return the role of the author of `message`. An unknown message type counts as `user`."""
    if SOURCE_KEY in message.additional_kwargs and message.type in ("human", "system"):
        return "context"  # a summary, or another message that middleware wrote
    if (marked_role := message.response_metadata.get(_ROLE_METADATA_KEY)) in ("context", "tool"):
        return marked_role  # type: ignore[no-any-return]
    return _ROLE_BY_TYPE.get(vars(message).get("role") or message.type, "user")


def mark_author(message: BaseMessage, role: Role) -> BaseMessage:
    """Record `role` in `message` if it would otherwise count as a user or system message."""
    if get_role(message) not in ("user", "system"):
        return message
    metadata = {**message.response_metadata, _ROLE_METADATA_KEY: role}
    return message.model_copy(update={"response_metadata": metadata})


def compute_fingerprint(message: BaseMessage) -> Fingerprint:
    """Return a key that is equal for equal content. Message ids are not: callers reuse them."""
    fields = vars(message)
    kind, content = message.type, message.content
    if kind == "tool":
        kind = f"tool {message.name}"  # a policy can differ by tool
    elif _ROLE_METADATA_KEY in message.response_metadata:
        kind = f"{kind} {get_role(message)}"
    calls = get_tool_calls(message)
    if calls or message.additional_kwargs or type(content) is not str or "role" in fields:
        structure = (content, calls, message.additional_kwargs, fields.get("role"))
        try:
            return "shaped " + kind, repr(structure)
        except RecursionError, ValueError:  # deep nesting or a huge integer: match no other message
            return "shaped " + kind, generate_id()
    return kind, content  # not copied, and `str` caches its hash


def find_last_ai_index(messages: Sequence[BaseMessage]) -> int:
    """Return the index of the last assistant message, or -1. The messages after it are new."""
    for index in reversed(range(len(messages))):
        if messages[index].type == "ai":
            return index
    return -1
