"""Splitting a message into parts by author, and rebuilding it from rewritten parts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from ..core.events import Role
from .roles import get_role
from .search import LiteralMatcher
from .text import map_text
from .tool_calls import get_tool_calls, replace_tool_calls
from .visitor import MessageContent, is_server_result


class Part(NamedTuple):
    """A part of a message that gets its own verdict."""

    value: Any
    role: Role
    call: Mapping[str, Any] | None = None  # set if the part is a tool call


def get_call_content(call: Mapping[str, Any]) -> list[Any]:
    """Return the name and arguments of `call`, and its parse error if it is invalid."""
    return [call["name"], call["args"], call.get("error")]


class MessageParts:
    """The parts of a message: its author's content, content from others, then each tool call.

    Args:
        message: The message to split.
        own_texts: The texts that its author wrote, if middleware may have added to them.
    """

    def __init__(self, message: BaseMessage, own_texts: Sequence[str] | None = None) -> None:
        self._message, self._own_texts = message, own_texts
        self._server_result_indexes: list[int] = []
        role = get_role(message)
        if own_texts is not None:
            authored, added = self._split_by_author()
            self.parts = [Part(authored, role), Part(added, "context")]
            return
        self.parts = [Part(MessageContent(message), role)]
        if isinstance(message.content, list) and role == "assistant":
            self._split_server_results(message.content)
        self.parts += (
            Part(get_call_content(call), "assistant", call) for call in get_tool_calls(message)
        )

    def rebuild(self, values: Sequence[Any]) -> BaseMessage:
        """Return the message with `values` as the values of `parts`, in the same order."""
        if all(value is part.value for value, part in zip(values, self.parts, strict=True)):
            return self._message
        if self._own_texts is not None:
            return self._join_by_author(iter(values[0]), iter(values[1]))
        message: BaseMessage = values[0].message
        result_count = len(self._server_result_indexes)
        if result_count:
            results = dict(zip(self._server_result_indexes, values[1:], strict=False))
            other_blocks = iter(message.content)
            content = [
                results[index].message.content[0] if index in results else next(other_blocks)
                for index in range(len(self._message.content))
            ]
            message = message.model_copy(update={"content": content})
        calls = [
            {**call, "args": args, **({"error": error} if error else {})}
            for call, (_, args, error) in zip(
                get_tool_calls(message), values[1 + result_count :], strict=True
            )
        ]
        return replace_tool_calls(message, calls)

    def _split_server_results(self, blocks: list[Any]) -> None:
        """Give each result of a provider's server-side tool its own part, with the role `tool`."""
        indexes = [index for index, block in enumerate(blocks) if is_server_result(block)]
        if not indexes:
            return
        self._server_result_indexes = indexes
        other_blocks = [block for block in blocks if not is_server_result(block)]
        authored = self._message.model_copy(update={"content": other_blocks})
        self.parts = [Part(MessageContent(authored), "assistant")]
        self.parts += (
            Part(MessageContent(BaseMessage([blocks[index]], type="tool")), "tool")
            for index in indexes
        )

    def _split_by_author(self) -> tuple[list[str], list[str]]:
        """Return the longest of `own_texts` in each text, and the prefix and suffix around it."""
        authored: list[str] = []
        added: list[str] = []
        matcher = LiteralMatcher(self._own_texts or ())

        def collect_text(text: str) -> str:
            spans = matcher.find_spans(text)
            start, end = max(spans, key=lambda span: span[1] - span[0], default=(len(text),) * 2)
            authored.append(text[start:end])
            added.extend((text[:start], text[end:]))
            return text

        map_text(MessageContent(self._message), collect_text)
        return authored, added

    def _join_by_author(self, authored: Iterator[str], added: Iterator[str]) -> BaseMessage:
        return map_text(
            MessageContent(self._message), lambda _: next(added) + next(authored) + next(added)
        ).message
