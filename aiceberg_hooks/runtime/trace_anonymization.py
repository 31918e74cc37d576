"""Removing secrets and personal data from the payloads that a tracer sends."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..core.cache import Cache, compute_digest
from ..core.events import ROLES
from ..core.policy import PolicyTarget
from ..core.text_edits import Edit, apply_edits, build_redactions
from ..core.verdicts import ACTIONS, Finding
from ..messages.app_data import get_fields
from ..messages.files import decode_text_file, is_base64, is_encoded_file
from ..messages.search import LiteralMatcher, replace_surrogates
from ..messages.text import apply_verdict, extract_text
from ..messages.traversal import Traversal, limit_recursion
from .context_state import ContextState
from .private_values import PrivateValueFinder, make_redaction_verdict

_TARGET = PolicyTarget("system")  # no tool's exceptions apply
_CHECKPOINT_STATE_KEYS = {"v", "run_id", "calls", "session"}
_FILE_KEYS = ("base64", "data", "blob", "file_data")
_MIME_TYPE_KEYS = ("mime_type", "mimeType", "media_type")
_MIN_COPY_CHARS = 6  # a shorter value occurs elsewhere by coincidence
_MAX_CACHED_DIGESTS = 50_000


class TraceAnonymizer:
    """Anonymizes payloads. Each repeats the history, so clean messages and strings are cached."""

    def __init__(self, state: ContextState) -> None:
        self._state = state
        self._clean_digests: Cache[bool] = Cache(_MAX_CACHED_DIGESTS)

    def anonymize(self, data: Any) -> Any:
        """Return `data` as plain data, with each private value replaced by `[REDACTED:signal]`."""
        redactor = _PayloadRedactor(PrivateValueFinder(self._state), self._clean_digests)
        return redactor.remove_copies(redactor.redact_data(data))


class _RedactedMessage:
    """A message that has been redacted. Other traversals see no text in it."""

    def __init__(self, value: Any, serialized: str | None = None) -> None:
        self.value, self.serialized = value, serialized


class _PayloadRedactor:
    """Redacts one payload, and remembers its values so that their copies can be removed."""

    def __init__(self, finder: PrivateValueFinder, clean_digests: Cache[bool]) -> None:
        self._finder, self._clean_digests = finder, clean_digests
        self._replacements: dict[str, str] = {}

    def redact_data(self, data: Any, *, is_message: bool = False) -> Any:
        def redact_if_message(value: Any) -> Any:
            is_dumped_message = type(value) is dict and "content" in value and "type" in value
            return self._redact_message(value) if is_dumped_message and not is_message else None

        data = _PlainDataConverter(self._redact_string, redact_if_message).convert_value(data)
        # Some values are recognized only by their key, as in `{"password": ...}`.
        text = extract_text(data)
        if not (findings := self._finder.find_values(text, _TARGET, ())):
            return data
        self._record_edits(text, findings)
        verdict = make_redaction_verdict(text, findings)
        return apply_verdict(data, verdict) or {"text": verdict.text}

    def remove_copies(self, data: Any) -> Any:
        """Replace each value found so far wherever else it occurs, and unwrap the messages."""
        matcher = LiteralMatcher(self._replacements)
        json_matcher = LiteralMatcher(json.dumps(value)[1:-1] for value in self._replacements)

        def replace_copies(text: str) -> str:
            edits = (
                (start, end, self._replacements[replace_surrogates(text[start:end])])
                for start, end in matcher.find_spans(text)
            )
            return apply_edits(text, edits)

        def unwrap_message(message: Any) -> Any:
            if not isinstance(message, _RedactedMessage):
                return None
            if message.serialized and not json_matcher.find_spans(message.serialized):
                return message.value
            return converter.convert_value(message.value)

        converter = _PlainDataConverter(replace_copies, unwrap_message)
        return converter.convert_value(data)

    def _redact_message(self, message: dict[Any, Any]) -> _RedactedMessage | None:
        try:
            serialized = json.dumps(message)
        except TypeError, ValueError, RecursionError:
            return None
        key = compute_digest("message", self._finder.policy.id, serialized)
        if not self._clean_digests.get(key):
            if (redacted := self.redact_data(message, is_message=True)) != message:
                return _RedactedMessage(redacted)
            self._clean_digests.put(key, True)
        return _RedactedMessage(message, serialized)

    def _redact_string(self, text: str) -> str:
        key = compute_digest("string", self._finder.policy.id, text)
        if not text.strip() or self._clean_digests.get(key):
            return text
        if not (findings := self._finder.find_values(text, _TARGET, ROLES)):
            self._clean_digests.put(key, True)
        return apply_edits(text, self._record_edits(text, findings))

    def _record_edits(self, text: str, findings: list[Finding]) -> list[Edit]:
        edits = build_redactions(findings, ACTIONS)
        for start, end, replacement in edits:
            if end - start >= _MIN_COPY_CHARS:
                self._replacements[replace_surrogates(text[start:end])] = replacement
        return edits


class _PlainDataConverter(Traversal):
    """Converts objects to dictionaries, lists and scalars.

    Args:
        transform_text: Rewrites each string, and the content of each text file.
        intercept: Returns the result for a container that it handles, and otherwise None.
    """

    def __init__(
        self, transform_text: Callable[[str], str], intercept: Callable[[Any], Any]
    ) -> None:
        super().__init__(lambda text, _: transform_text(text), strict=False)
        self._intercept = intercept

    @limit_recursion
    def convert_value(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, str):
            is_file = is_encoded_file(value)
            return self._convert_file(value, "") if is_file else self.visit_text(value, "")
        if (result := self._intercept(value)) is not None:
            return result
        if isinstance(value, list | tuple | set | frozenset):
            return [self.convert_value(item) for item in value]
        if (fields := get_fields(value)) is None:
            return self.visit_text(str(value), "")
        if fields.keys() >= _CHECKPOINT_STATE_KEYS:  # it has the placeholders' key, and digests
            return {}
        mime_type = next(filter(None, map(fields.get, _MIME_TYPE_KEYS)), None)
        converted = {}
        for index, (key, item) in enumerate(fields.items(), 1):
            new_key = self.convert_value(key if isinstance(key, str | int) else str(key))
            converted[f"{new_key} {index}" if new_key in converted else new_key] = (
                self._convert_file(item, str(mime_type))
                if mime_type and key in _FILE_KEYS and is_base64(item)
                else self.convert_value(item)
            )
        return converted

    def _convert_file(self, data: str, mime_type: str) -> str | bytes:
        with suppress(ValueError):
            if (file := decode_text_file(data, mime_type)) is None:
                return data
            text = self.visit_text(file.text, "")
            return data if text is file.text else file.encode_text(text)
        return self.visit_text(data, "")
