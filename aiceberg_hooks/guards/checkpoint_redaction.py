"""Finding the messages in the values that a checkpointer stores, and redacting copies of them."""

import operator
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.constants import START
from langgraph.types import Send

from ..compat.checkpoint_writes import ERROR_CHANNEL, RESUME_CHANNEL, is_transcript_write
from ..core.cache import Cache, compute_digest
from ..core.policy import PolicyTarget
from ..messages.app_data import get_fields, replace_fields
from ..messages.parts import MessageParts, Part
from ..messages.roles import compute_fingerprint
from ..messages.structured_content import get_structured_content, replace_structured_content
from ..messages.text import apply_verdict, extract_text
from ..messages.traversal import Traversal, limit_recursion
from ..messages.visitor import MessageContent
from ..runtime.private_values import PrivateValueFinder, make_redaction_verdict

type ValueKind = Literal["data", "state", "resume", "messages"]
"""Where a string, a tuple or a dictionary counts as a message: in `data` nowhere; in a `state`
under its key `messages`; in a `resume` value under that key at any depth; in `messages` itself."""

_KIND_BY_CHANNEL: dict[str, ValueKind] = {
    "messages": "messages",
    START: "state",
    RESUME_CHANNEL: "resume",
}


class MaskedValues:
    """The digests of one thread's masked values, which a reply may contain once restored."""

    def __init__(self) -> None:
        self.digests: set[bytes] = set()

    def __contains__(self, value: object) -> bool:
        return compute_digest(str(value)) in self.digests


class ChannelRedactor(Traversal):
    """Redacts the values of one write to a thread. Unchanged objects keep their identity.

    Args:
        scope: Identifies the thread and the policy in the keys of `clean_messages`.
        clean_messages: The digests of the masked values in each message that needs no redaction.

    Attributes:
        finding_count: The values to redact so far, including those that a pending call keeps.
    """

    def __init__(
        self,
        finder: PrivateValueFinder,
        scope: str,
        clean_messages: Cache[tuple[bytes, ...]],
        masked_values: MaskedValues,
    ) -> None:
        super().__init__(lambda text, _: text, strict=False)
        self._finder, self.scope = finder, scope
        self._clean_messages, self._masked_values = clean_messages, masked_values
        self.finding_count = 0

    def redact_channel(self, channel: str, value: Any) -> Any:
        """Return `value`, which is written to `channel`, with its messages redacted."""
        if channel == ERROR_CHANNEL:  # stored as its repr, which may quote a message
            text = self._redact_text(original := repr(value))
            return value if text is original else text
        return self.redact_value(value, _KIND_BY_CHANNEL.get(channel, "data"))

    @limit_recursion
    def redact_value(self, value: Any, kind: ValueKind) -> Any:
        """Return `value` with its messages redacted."""
        if isinstance(value, BaseMessage):
            return self._redact_items([value], kind)[0]
        if is_transcript_write(value):
            return self._redact_transcript(value)
        if (
            kind == "messages"
            and not isinstance(value, list)
            and (message := _parse_message(value))
        ):
            return self._redact_raw_message(value, message)
        if isinstance(value, list | tuple | deque):
            items = self._redact_items(value, "data" if kind == "state" else kind)
            if all(map(operator.is_, value, items, strict=True)):
                return value
            return getattr(type(value), "_make", type(value))(items)
        fields, changes = get_fields(value) or {}, {}
        for name, item in fields.items():
            if (new := self.redact_value(item, _get_field_kind(value, name, kind))) is not item:
                changes[name] = new
        return replace_fields(value, changes) if changes else value

    def _redact_items(self, items: Sequence[Any], kind: ValueKind) -> list[Any]:
        """Redact a sequence, in which the tool calls that are still pending stay as they are."""
        messages = [
            item
            if isinstance(item, BaseMessage)
            else _parse_message(item)
            if kind == "messages"
            else None
            for item in items
        ]
        pending_ids = _find_pending_call_ids(messages)
        return [
            self._redact_raw_message(item, message, pending_ids)
            if message
            else self.redact_value(item, kind)
            for item, message in zip(items, messages, strict=True)
        ]

    def _redact_raw_message(
        self, raw: Any, message: BaseMessage, pending_ids: set[str] | None = None
    ) -> Any:
        """Redact `message`, and return it in the format of `raw` if that can express it."""
        pending_ids = _find_pending_call_ids([message]) if pending_ids is None else pending_ids
        if (redacted := self._redact_message(message, pending_ids)) is message:
            return raw
        if isinstance(raw, str):
            return redacted.content
        if isinstance(raw, list | tuple):
            return type(raw)((raw[0], redacted.content))
        new_raw = raw | {"content": redacted.content} if isinstance(raw, dict) else None
        return new_raw if _parse_message(new_raw) == redacted else redacted

    def _redact_message(self, message: BaseMessage, pending_ids: set[str]) -> BaseMessage:
        # A hash keeps no text alive, and costs far less than serializing the message.
        data = get_structured_content(message)
        key = hash((self.scope, message.id, compute_fingerprint(message), repr(data)))
        if (digests := self._clean_messages.get(key)) is not None:
            self._masked_values.digests.update(digests)
            return message
        previous_count, masked_digests = self.finding_count, list[bytes]()
        result_tool = message.name if message.type == "tool" else None
        if data and (new := self._redact_part(Part(data, "tool"), result_tool, [])) is not data:
            message = replace_structured_content(message, new)  # it repeats the result's text
        parts, values = MessageParts(message), []
        for part in parts.parts:
            tool = part.call["name"] if part.call else result_tool
            value = self._redact_part(part, tool, masked_digests)
            values.append(part.value if part.call and part.call["id"] in pending_ids else value)
        self._masked_values.digests.update(masked_digests)
        if self.finding_count == previous_count:
            self._clean_messages.put(key, tuple(masked_digests))
        if not any(value is None for value in values):
            return parts.rebuild(values)
        # Signed reasoning or deeply nested data cannot be edited, so only the text is stored.
        content = self._redact_text(extract_text(MessageContent(message)))
        update = {"content": content, "additional_kwargs": {}, "response_metadata": {}}
        return self._redact_message(message.model_copy(update=update), pending_ids)

    def _redact_part(self, part: Part, tool: str | None, masked_digests: list[bytes]) -> Any:
        """Return the redacted value of `part`, or None if it cannot be edited."""
        text = extract_text(part.value)
        masked = self._masked_values if part.role == "assistant" else ()
        target, redactions = PolicyTarget(part.role, tool, bool(part.call), masked), []
        for finding in self._finder.find_values(text, target, [part.role]) if text.strip() else ():
            if finding.action == "mask":
                masked_digests.append(compute_digest(text[finding.start : finding.end]))
            else:
                redactions.append(finding)
        if not redactions:
            return part.value
        self.finding_count += len(redactions)
        verdict = make_redaction_verdict(text, redactions)
        if (value := apply_verdict(part.value, verdict)) is None and part.call:
            return [tool, {"args": verdict.text}, None]
        return value

    def _redact_text(self, text: str) -> str:
        redacted: str = self._redact_part(Part(text, "user"), None, [])
        return redacted

    def _redact_transcript(self, write: Any) -> Any:
        values = self._redact_items([entry.value for entry in write.entries], "messages")
        entries = [
            entry
            if value is entry.value
            else entry._replace(
                value=value, search_text=entry.search_text and self._redact_text(entry.search_text)
            )
            for entry, value in zip(write.entries, values, strict=True)
        ]
        return write._replace(entries=entries)


def _parse_message(value: Any) -> BaseMessage | None:
    """Return the message that a string, a pair or a dictionary stands for, or None."""
    if isinstance(value, str | list | tuple | dict):
        with suppress(Exception):  # the converter raises many types
            return convert_to_messages([value])[0]
    return None


def _find_pending_call_ids(messages: Sequence[BaseMessage | None]) -> set[str]:
    """Return the ids of the calls in the last reply that have no result, and so may still run."""
    answered_ids: set[str | None] = set()
    for message in filter(None, reversed(messages)):
        if calls := vars(message).get("tool_calls"):
            return {call["id"] for call in calls} - answered_ids
        if message.type == "ai":
            break
        answered_ids.add(vars(message).get("tool_call_id"))
    return set()


def _get_field_kind(container: Any, name: Any, kind: ValueKind) -> ValueKind:
    if isinstance(container, Send):
        return "state"
    if name == "messages" and kind != "data":
        return "messages"
    if name == "message" and kind == "resume" and "type" in (get_fields(container) or ()):
        return "messages"  # a reviewer's decision, whose message becomes the tool's result
    return "data" if kind == "state" else kind
