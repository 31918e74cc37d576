"""Replacing sensitive values with placeholders in a prompt, and restoring them in the reply."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Protocol
from urllib.parse import quote

from langchain_core.messages import BaseMessage

from ..checking.pending_check import SensitiveValue
from ..core.regex_windows import iter_matches
from ..core.text_edits import Edit, apply_edits, invert_edits
from .placeholders import compile_placeholder_pattern, make_placeholder_name
from .roles import Fingerprint, compute_fingerprint
from .search import LiteralMatcher
from .text import extract_text, map_text
from .urls import find_urls

type _Context = tuple[str, str]
"""The text before a span, reversed, and the text after it."""

_TOKEN_CONTINUATION = re.compile(r"(?<![\\%])(?<!%\w)(?:[A-Za-z]{2}|\d\d)|\d\.\d")
_MAX_AMBIGUOUS_CHARS = 24  # a longer value is not part of another token by coincidence
_CONTEXT_CHARS = 30
_MAX_CONTEXT_COMPARISONS = 20_000  # after that, only an identical context selects a spelling
_BUILT_IN_PATTERN = compile_placeholder_pattern(())


class Conversation(Protocol):
    """The provenance queries that `Pseudonymizer.restore_values` makes."""

    def may_receive(self, link: str) -> bool:
        """Return whether the URL `link` may contain the sensitive values restored into it."""

    def appears_in_sources(self, text: str) -> bool:
        """Return whether `text` appeared verbatim in the conversation."""


class Pseudonymizer:
    """Maps one conversation's sensitive values to placeholders and back.

    The mapping is rebuilt from the conversation's findings, so it is never stored.

    Args:
        key: The secret key of the placeholders' digests. Whoever has it can test guesses at a
            value.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._values: dict[str, SensitiveValue] = {}
        self._name_by_value: dict[str, str] = {}
        self._spellings_by_name: dict[str, list[str]] = defaultdict(list)
        self._contexts_by_name: dict[str, dict[_Context, str]] = defaultdict(dict)
        self._names_by_prefix: dict[int, dict[str, list[str]]] = {}  # for each prefix length
        self._folded_values: dict[str, None] = {}
        self._matcher: tuple[int, LiteralMatcher] | None = None  # with its literal count
        self._unchanged_messages: set[Fingerprint] = set()
        self._labels: set[str] = set()
        self._pattern = _BUILT_IN_PATTERN

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def register_values(self, values: Iterable[SensitiveValue]) -> None:
        """Assign a placeholder to each of `values` that has none."""
        for sensitive in values:
            registered = self._values.get(sensitive.value)
            if registered is None:
                name = make_placeholder_name(sensitive.signal, sensitive.value, self._key)
                self._name_by_value[sensitive.value] = name
                self._spellings_by_name[name].append(sensitive.value)
                self._folded_values[_fold_case(sensitive.value)] = None
                self._names_by_prefix = {}
                if (label := name.rpartition("_")[0]) not in self._labels:
                    self._labels.add(label)
                    self._pattern = compile_placeholder_pattern(self._labels)
            if registered is None or (registered.is_whole and not sensitive.is_whole):
                self._values[sensitive.value], self._unchanged_messages = sensitive, set()

    def get_placeholder(self, value: str) -> str:
        """Return the placeholder of a registered `value`, without brackets."""
        return self._name_by_value[value]

    def mask_messages(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Replace every occurrence of a registered value in `messages` with its placeholder."""
        return [self._mask_message(message) for message in messages]

    def mask_text(self, text: str) -> str:
        """Replace every occurrence of a registered value in `text` with its placeholder."""
        edits = self._build_mask_edits(text)
        masked = apply_edits(text, edits)
        for start, end, value in invert_edits(text, edits):
            if len(self._spellings_by_name.get(name := masked[start + 1 : end - 1], ())) > 1:
                self._contexts_by_name[name].setdefault(_get_context(masked, start, end), value)
        return masked

    def restore_values[T](self, value: T, conversation: Conversation) -> T:
        """Replace the placeholders in `value`, except in URLs that `conversation` rejects."""
        if not self:
            return value
        restoration = _Restoration(conversation)
        return map_text(value, lambda text: self._restore_text(text, restoration))

    def find_unrestored_placeholders(self, text: str) -> list[str]:
        """Return the placeholders that remain in `text` after `restore_values`."""
        return [
            match[0]
            for match in iter_matches(self._pattern, text)
            if (match["digits"] and match["label"].isupper() and match["open"] not in ("<", "{"))
            or self._find_candidate_names(match)
        ]

    def _mask_message(self, message: BaseMessage) -> BaseMessage:
        # Without this cache, each model call would scan the whole history again.
        unchanged, fingerprint = self._unchanged_messages, compute_fingerprint(message)
        if fingerprint in unchanged:
            return message
        if not self._build_mask_edits(extract_text(message)):
            unchanged.add(fingerprint)
            return message
        return map_text(message, self.mask_text)

    def _build_mask_edits(self, text: str) -> list[Edit]:
        if self._matcher is None or self._matcher[0] != len(self._folded_values):
            literals = list(self._folded_values)
            self._matcher = len(literals), LiteralMatcher(literals)
        edits = []
        for start, end in self._matcher[1].find_spans(_fold_case(text)):
            value = text[start:end]
            if value not in self._values and "@" in value:  # the same address in another case
                self.register_values([SensitiveValue("pii.email", value, True)])
            sensitive = self._values.get(value)
            if sensitive and not (sensitive.is_whole and _is_inside_token(text, start, end)):
                edits.append((start, end, f"[{self._name_by_value[value]}]"))
        return edits

    def _find_candidate_names(self, match: re.Match[str]) -> list[str]:
        """Return the names that `match` can refer to. A model may truncate or omit the digits."""
        prefix = f"{match['label'].upper()}_{(match['digits'] or '').lower()}"
        if prefix in self._spellings_by_name:
            return [prefix]
        if not match["digits"] and not (
            match["label"].isupper() and match["open"].endswith(("[", "B"))
        ):
            return []
        indexes = self._names_by_prefix
        if len(prefix) not in indexes:
            index = defaultdict(list)
            for name in list(self._spellings_by_name):
                index[name[: len(prefix)]].append(name)
            indexes[len(prefix)] = index
        return indexes[len(prefix)].get(prefix, [])

    def _restore_text(self, text: str, restoration: _Restoration) -> str:
        edits = [
            (*match.span(), self._format_value(match, names[0], restoration))
            for match in iter_matches(self._pattern, text)
            if len(names := self._find_candidate_names(match)) == 1
            if match["digits"] or not restoration.appears_in_sources(match[0])
        ]
        if not edits:
            return text
        restored = apply_edits(text, edits)
        undo_edits = invert_edits(text, edits)
        starts = [start for start, _, _ in undo_edits]
        rejected_edits = []
        for url in find_urls(restored):
            url_edits = undo_edits[bisect_left(starts, url.start) : bisect_left(starts, url.end)]
            if url_edits:
                url_text = restored[url.start : max(url.end, url_edits[-1][1])]
                if not restoration.may_receive(url_text):
                    rejected_edits += url_edits
        return apply_edits(restored, rejected_edits)

    def _format_value(self, match: re.Match[str], name: str, restoration: _Restoration) -> str:
        """Return the value of `name`, with the encoding and the markup brackets of `match`."""
        value = self._spellings_by_name[name][0]
        if spellings := self._contexts_by_name.get(name):
            context = _get_context(match.string, *match.span())
            value = restoration.select_spelling(spellings, context) or value
        if (match["open"] or "").startswith("%"):
            return value if "%" in value else quote(value, safe="")
        is_link_text = match["open"] == "[" and match.string.startswith("(", match.end())
        if is_link_text or match["open"] in ("<", "{"):
            return f"{match['open']}{value}{match['close']}"
        return value


class _Restoration:
    """The state of one `restore_values` call, which bounds its cost for many placeholders."""

    def __init__(self, conversation: Conversation) -> None:
        self.may_receive = cache(conversation.may_receive)
        self.appears_in_sources = cache(conversation.appears_in_sources)
        self._remaining_comparisons = _MAX_CONTEXT_COMPARISONS

    def select_spelling(self, spellings: dict[_Context, str], context: _Context) -> str | None:
        """Return the spelling of an address whose context in the prompt best matches `context`."""

        def count_common_chars(other: _Context) -> int:
            pairs = zip(context, other, strict=True)
            return sum(len(os.path.commonprefix(pair)) for pair in pairs)  # noqa: RUF071

        if context in spellings or len(spellings) > self._remaining_comparisons:
            return spellings.get(context)
        self._remaining_comparisons -= len(spellings)
        return spellings[max(spellings, key=count_common_chars)]


def _fold_case(text: str) -> str:
    """Return `text` in lower case. Offsets are preserved."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _get_context(text: str, start: int, end: int) -> _Context:
    return text[max(start - _CONTEXT_CHARS, 0) : start][::-1], text[end : end + _CONTEXT_CHARS]


def _is_inside_token(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is a substring of a longer word or number."""
    if end - start > _MAX_AMBIGUOUS_CHARS:
        return False
    continues_before = start and (
        _TOKEN_CONTINUATION.match(text, start - 1, start + 1)
        or _TOKEN_CONTINUATION.fullmatch(text, max(start - 2, 0), start + 1)
    )
    continues_after = re.match(r"[A-Za-z]{2}|\d\.?\d", text[end - 1 : end + 2])
    return bool(continues_before or continues_after)
