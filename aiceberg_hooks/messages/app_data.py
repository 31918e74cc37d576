"""Extracting the new text from application data: state writes and tool artifacts.

The data can be any object, of any depth or size, with cycles. It is never rewritten.
"""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Send
from pydantic import BaseModel

from .files import is_encoded_file

_NON_TEXT_TYPES = {float, bool, bytes, type(None)}
_CARD_NUMBER_RANGE = range(10**11, 10**19)  # no detector matches an integer outside this range


def extract_new_text(value: Any, previous: Any = None) -> str:
    """Join the distinct texts in `value`, without the lines that `previous` also contains."""
    texts = dict.fromkeys(iter_texts(value))
    if previous is None or not texts:
        return "\n".join(texts)
    old_texts = set(iter_texts(previous))
    changed_texts = [text for text in texts if text not in old_texts]
    old_lines = {line for text in old_texts.difference(texts) for line in text.splitlines()}
    lines = (line for text in changed_texts for line in text.splitlines())
    return "\n".join(line for line in lines if line not in old_lines)


def iter_texts(root: Any, visited: dict[int, Any] | None = None) -> Iterator[str]:
    """Yield the texts in `root`, skipping the containers in `visited` and adding the others."""
    visited = {} if visited is None else visited  # the references keep ids from being reused
    stack = [root]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            if value and not is_encoded_file(value):
                yield value
        elif type(value) is int:
            if value in _CARD_NUMBER_RANGE:
                yield str(value)
        elif type(value) not in _NON_TEXT_TYPES and id(value) not in visited:
            visited[id(value)] = value
            children = _list_children(value)
            if not _NON_TEXT_TYPES.issuperset(map(type, children)):  # skips an embedding vector
                stack += reversed(children)


def _list_children(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return [key_or_value for item in value.items() for key_or_value in item]
    if isinstance(value, BaseMessage):
        return [value.content, vars(value).get("tool_calls")]
    return list((get_fields(value) or {}).values())


def get_fields(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, a Pydantic model, a dataclass or a `Send`, or else None."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Send):
        return {"node": value.node, "arg": value.arg}
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def replace_fields[T](value: T, changes: Mapping[Any, Any]) -> T:
    """Return a shallow copy of `value` with `changes` to its `get_fields`, without validation."""
    if isinstance(value, Mapping):
        return {**value, **changes}  # type: ignore[return-value]
    new_value = copy.copy(value)
    for name, item in changes.items():
        object.__setattr__(new_value, name, item)
    return new_value
