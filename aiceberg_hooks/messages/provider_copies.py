"""Removing the copies of a text that a provider keeps in other fields, or on its server."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage

from ..core.text_edits import apply_edits
from .search import LiteralMatcher, replace_surrogates
from .traversal import Traversal, limit_recursion
from .visitor import is_token_list

_MIN_COPY_CHARS = 6  # a shorter text occurs in other fields by coincidence


def remove_copies(message: BaseMessage, replacements: Mapping[str, str]) -> BaseMessage:
    """Replace each key of `replacements` with its value in the blocks and metadata of `message`."""
    remover = _CopyRemover(replacements)
    fields = ("additional_kwargs", "response_metadata")
    update = {name: remover.visit_value(getattr(message, name)) for name in fields}
    if isinstance(message.content, list):
        update["content"] = [remover.visit_value(block) for block in message.content]
    return drop_response_id(message.model_copy(update=update))


def drop_response_id(message: BaseMessage) -> BaseMessage:
    """Remove the response id with which OpenAI would continue from its own, unchanged history."""
    metadata = message.response_metadata
    if not str(metadata.get("id")).startswith("resp_"):
        return message
    metadata = {key: value for key, value in metadata.items() if key != "id"}
    return message.model_copy(update={"response_metadata": metadata})


class _CopyRemover(Traversal):
    """Replaces texts in every dictionary value and list item, whatever its key."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        super().__init__(self._replace_texts, strict=False)
        self._replacements = {
            replace_surrogates(old): new
            for old, new in replacements.items()
            if len(old) >= _MIN_COPY_CHARS
        }

    @cached_property
    def _matcher(self) -> LiteralMatcher:
        return LiteralMatcher(self._replacements)  # costly, and most messages have no copy

    @limit_recursion
    def visit_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.visit_text(value, "")
        if isinstance(value, dict):
            return {key: self.visit_value(item) for key, item in value.items()}
        if isinstance(value, list):
            items = [self.visit_value(item) for item in value]
            return [] if is_token_list(value) or self._contains_split_text(items) else items
        return value

    def _replace_texts(self, text: str, _separator: str) -> str:
        edits = (
            (start, end, self._replacements[replace_surrogates(text[start:end])])
            for start, end in self._matcher.find_spans(text)
        )
        return apply_edits(text, edits)

    def _contains_split_text(self, items: list[Any]) -> bool:
        """Return whether the concatenation of `items`, or of one field of each, has a match."""
        columns: dict[Any, list[str]] = defaultdict(list)
        for item in items:
            for key, fragment in item.items() if isinstance(item, dict) else [(None, item)]:
                if isinstance(fragment, str):
                    columns[key].append(fragment)
        return any(self._matcher.find_spans("".join(column)) for column in columns.values())
