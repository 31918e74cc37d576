"""Visiting every text in a message, in content blocks or in plain data, in reading order."""

import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from .app_data import get_fields, replace_fields
from .files import decode_text_file, is_base64, is_encoded_file, is_media_type, is_text_type
from .tool_calls import RAW_CALL_KEYS, get_copied_call_id, get_tool_calls, replace_tool_calls
from .traversal import TextCallback, Traversal, limit_recursion

_MEDIA_BLOCK_TYPES = {"image", "image_url", "input_image", "audio", "input_audio", "video", "media"}
_NON_TEXT_KEYS = {
    *("type", "id", "index", "status", "phase", "cache_control", "mime_type", "media_type"),
    *("signature", "encrypted_content", "encrypted_index", "base64", "file_data", "source_type"),
    *("tool_use_id", "tool_call_id", "call_id", "file_id", "start_index", "end_index"),
}
# Every string in a reply's metadata is visited unless its key matches, so unknown keys are checked.
_PROTOCOL_KEY = re.compile(
    r"(?i)(^|_)(ids?|model|reason|fingerprint|tier|provider|object|created|usage|headers|signatures?"
    r"|role|format|version|modality|geo|region|metrics|at)(_name)?_*$|^aiceberg|ResponseMetadata"
)
_ENUM_VALUE = re.compile(r"[A-Z]+(_[A-Z]+)+|[A-Z]{2,12}")
_SERVER_RESULT_TYPE = re.compile(
    r"\w{0,64}_result|(file_search|web_search|mcp|code_interpreter)_call"
)
_MIME_TYPE_KEYS = ("mime_type", "mimeType", "media_type", "format")
_MAX_IDENTIFIER_CHARS = 100  # a longer string is neither a protocol key nor an enum value
_MAX_INTEGER_BITS = 4000  # below Python's limit for converting an integer to a string


class MessageContent(NamedTuple):
    """Wraps a message so that its content and metadata are visited, but not its tool calls."""

    message: BaseMessage


def visit_texts(value: Any, callback: TextCallback, *, strict: bool = False) -> Any:
    """Replace each text in `value` with the result of `callback`, without mutating `value`.

    Args:
        value: A message, a `MessageContent` or any data.
        callback: Called once for each text, in reading order.
        strict: Whether a change that cannot be written back exactly raises an error.

    Returns:
        The new value. Objects in which nothing changed keep their identity.

    Raises:
        ImmutableContentError: If `strict` is set and `callback` changes signed reasoning,
            or text beyond the limits of `limit_recursion`.
    """
    return _TextVisitor(callback, strict).visit_value(value, "\n")


def _reuse_if_unchanged(old: Any, new: Any) -> Any:
    """Return `old` if `new` has the identical items, so that callers can compare by identity."""
    if type(new) is dict:
        is_unchanged = list(old) == list(new) and all(
            map(operator.is_, old.values(), new.values(), strict=True)
        )
    else:
        is_unchanged = all(map(operator.is_, old, new, strict=True))
    return old if is_unchanged else new


class _TextVisitor(Traversal):
    """One traversal, with a method for each kind of container."""

    @limit_recursion
    def visit_value(self, value: Any, separator: str) -> Any:
        if isinstance(value, str):
            return value if is_encoded_file(value) else self.visit_text(value, separator)
        if value is None or isinstance(value, bool | bytes):
            return value
        if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
            return value
        if isinstance(value, int | float):
            new_text = self.visit_text(text := str(value), separator)
            return value if new_text is text else new_text
        if isinstance(value, MessageContent):
            message = self.visit_content(value.message)
            return value if message is value.message else MessageContent(message)
        if isinstance(value, Mapping):
            return self.visit_mapping(value)
        if isinstance(value, list | tuple | set | frozenset):
            return self.visit_collection(value, separator)
        if isinstance(value, BaseMessage):
            return self.visit_message(value)
        return self.visit_object(value)

    def visit_collection(self, value: Any, separator: str) -> Any:
        items = [
            self.visit_value(item, "\n" if index else separator) for index, item in enumerate(value)
        ]
        if _reuse_if_unchanged(value, items) is value:
            return value
        return getattr(type(value), "_make", type(value))(items)

    def visit_mapping(self, value: Mapping[Any, Any]) -> Any:
        is_file = "mime_type" in value or "mimeType" in value or _is_media(value)
        new_items = {}
        for key, item in value.items():
            if is_file and key in ("base64", "data", "blob") and is_base64(item):
                new_items[key] = item
            else:
                new_key = self.visit_value(key, "\n")
                new_items[new_key] = self.visit_value(item, ": ")
        return _reuse_if_unchanged(value, new_items)

    def visit_object(self, value: Any) -> Any:
        """Visit the fields of a Pydantic model, a dataclass or a `Send`. Others have no text."""
        changes = {}
        for name, item in (get_fields(value) or {}).items():
            self.visit_text(name, "\n")
            if (new_item := self.visit_value(item, ": ")) is not item:
                changes[name] = new_item
        return replace_fields(value, changes) if changes else value

    def visit_message(self, message: BaseMessage) -> BaseMessage:
        message = self.visit_content(message)
        calls = [
            call
            | {key: self.visit_value(call[key], "\n") for key in ("args", "error") if key in call}
            for call in get_tool_calls(message)
        ]
        return replace_tool_calls(message, calls)

    def visit_content(self, message: BaseMessage) -> BaseMessage:
        content = message.content
        if isinstance(content, str):
            content = self.visit_text(content, "\n")
        else:
            call_ids = {call["id"] for call in get_tool_calls(message)} - {None}
            blocks, follows_text = [], False
            for block in content:
                # Clients display a reply's consecutive text blocks without a separator.
                is_text = isinstance(block, str) or block.get("type") == "text"
                separator = "" if follows_text and is_text and message.type == "ai" else "\n"
                is_call = get_copied_call_id(block) in call_ids
                blocks.append(block if is_call else self.visit_block(block, separator))
                follows_text = is_text
            content = _reuse_if_unchanged(content, blocks)
        fields = {"content": content}
        for name in ("additional_kwargs", "response_metadata") if message.type == "ai" else ():
            fields[name] = self.visit_metadata(getattr(message, name))
        update = {
            name: value for name, value in fields.items() if value is not getattr(message, name)
        }
        return message.model_copy(update=update) if update else message

    @limit_recursion
    def visit_metadata(self, value: Any, key: Any = None) -> Any:
        """Visit the texts that a provider has added to a reply outside its content."""
        if isinstance(value, str):
            is_enum = len(value) <= _MAX_IDENTIFIER_CHARS and _ENUM_VALUE.fullmatch(value)
            is_opaque = is_enum or (key == "data" and is_base64(value))
            return value if is_opaque else self.visit_value(value, "\n")
        if key == "parsed":
            return self.visit_value(value, "\n")
        if isinstance(value, list) and not is_token_list(value):
            return _reuse_if_unchanged(value, [self.visit_metadata(item) for item in value])
        if not isinstance(value, dict) or not value:
            return value
        new_items = {
            name: item if _is_protocol_key(name) else self.visit_metadata(item, name)
            for name, item in value.items()
        }
        return self._replace_unless_signed(value, new_items)

    @limit_recursion
    def visit_block(self, block: Any, separator: str, mime_type: str = "") -> Any:
        """Visit the texts in a content block of any type, but not its protocol fields."""
        if isinstance(block, list):
            if is_token_list(block):
                return block
            return _reuse_if_unchanged(block, [self.visit_block(item, "\n") for item in block])
        if isinstance(block, str):
            if is_encoded_file(block):
                return self.visit_file(block, mime_type)
            return self.visit_text(block, separator)
        if not isinstance(block, dict):
            return block
        mime_type = _get_string(block, *_MIME_TYPE_KEYS) or mime_type
        may_be_text = block.get("type") == "media" and not is_media_type(mime_type)  # any file
        if _is_media(block) and not (may_be_text or is_text_type(mime_type)):
            return block
        is_encoded = (
            block.get("type") in ("base64", "media") or block.get("source_type") == "base64"
        )
        new_block = dict(block)
        for key in sorted(block, key=lambda key: key != "text"):
            item = block[key]
            is_blob = key == "blob" and "uri" in block  # an MCP resource
            if is_blob or key in ("base64", "file_data", "bytes") or (key == "data" and is_encoded):
                new_block[key] = self.visit_file(item, mime_type)
            elif key in ("args", "input", "json"):  # the data of a server-side tool
                new_block[key] = self.visit_value(item, "\n")
            elif key not in _NON_TEXT_KEYS and key not in _MIME_TYPE_KEYS:
                item_separator = separator if key == "text" else "\n"
                new_block[key] = self.visit_block(item, item_separator, mime_type)
        return self._replace_unless_signed(block, new_block)

    def visit_file(self, data: Any, mime_type: str) -> Any:
        """Visit the content of a text file, given as bytes or as base64. Skip other files."""
        try:
            file = decode_text_file(data, mime_type) if isinstance(data, str | bytes) else None
        except ValueError:
            return self.visit_text(data, "\n") if is_text_type(mime_type) or " " in data else data
        if file is None:
            return data
        new_text = self.visit_text(file.text, "\n")
        if file.ascii_text and self.visit_text(file.ascii_text, "\n") is not file.ascii_text:
            self.reject_change_if_strict()
        return data if new_text is file.text else file.encode_text(new_text)

    def _replace_unless_signed(self, block: dict[str, Any], new_block: dict[str, Any]) -> Any:
        if _reuse_if_unchanged(block, new_block) is block:
            return block
        if not _is_signed_reasoning(block):
            return new_block
        self.reject_change_if_strict()
        return block


def is_token_list(items: list[Any]) -> bool:
    """Return whether `items` are a reply's tokens with their log probabilities."""
    first = items[0] if items else None
    return (
        isinstance(first, dict)
        and "token" in first
        and any(isinstance(key, str) and "prob" in key for key in first)
    )


def is_server_result(block: Any) -> bool:
    """Return whether `block` holds the result of a provider's server-side tool."""
    return isinstance(block, dict) and bool(
        _SERVER_RESULT_TYPE.fullmatch(_get_string(block, "type"))
    )


def _is_protocol_key(key: object) -> bool:
    if not isinstance(key, str) or len(key) > _MAX_IDENTIFIER_CHARS:
        return False
    return key in _NON_TEXT_KEYS or key in RAW_CALL_KEYS or bool(_PROTOCOL_KEY.search(key))


def _get_string(block: Mapping[Any, Any], *keys: str) -> str:
    """Return the first non-empty string among the values of `keys`, or an empty one."""
    return next((value for value in map(block.get, keys) if value and isinstance(value, str)), "")


def _is_media(block: Mapping[Any, Any]) -> bool:
    block_type = block.get("type")
    if block_type in ("redacted_thinking", "image_generation_call"):
        return True
    payload_keys = ("url", "base64", "data", "source", "file_id", "id", "image_url", "input_audio")
    return (
        isinstance(block_type, str)
        and block_type in _MEDIA_BLOCK_TYPES
        and any(key in block for key in payload_keys)
    )


def _is_signed_reasoning(block: dict[str, Any]) -> bool:
    """Return whether `block` is signed reasoning, which a provider rejects after any change."""
    if block.get("type") == "text":
        return False
    containers = (block, block.get("extras"), block.get("reasoning_content"))
    return any(
        isinstance(container, dict)
        and (container.get("signature") or container.get("encrypted_content"))
        for container in containers
    ) and "reasoning" in _get_string(block, "type").replace("thinking", "reasoning")
