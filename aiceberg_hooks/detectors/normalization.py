"""The normalized text that all detectors read, with exact offsets into the original."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from ..core.regex_windows import WINDOW_SIZE, iter_matches
from ..core.verdicts import Finding, Span
from .confusables import encode_skeleton
from .escapes import CONTINUATION, DELETED, decode_character, decode_escapes

__all__ = ["DELETED", "NormalizedText"]

_CONTINUATION_RUN = re.compile(rb"\x01*")
_FOLD_TABLE = bytes.maketrans(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZ013457@$\r\t", b"abcdefghijklmnopqrstuvwxyzoieastas  "
)
# Runs of Markdown's delimiters. An underscore within a word or a key is none.
_EMPHASIS_RUNS = {
    b"*": re.compile(rb"\*(?<!\*\*)\*{0,2}+(?!\*)"),
    b"~": re.compile(rb"~~(?<!~~~)(?!~)"),
    b"_": re.compile(rb"_(?:(?<![\w-]_)_{0,2}+(?!_)|(?<!__)_{0,2}+(?!\w|-\w))"),
}
_MAX_EMPHASIS_LENGTH = 2000


class NormalizedText:
    """A text without confusables, invisible characters, escapes and Markdown emphasis.

    Attributes:
        aligned: One byte for each original character; a removed character is filler.
        plain: `aligned` without the filler. It keeps case and digits. An *index* refers to it,
            and an *offset* to the original text.
        original: The text that was normalized.
    """

    def __init__(self, aligned: bytes, original: str | None = None) -> None:
        self.aligned = aligned
        self.plain = aligned.replace(DELETED, b"").replace(CONTINUATION, b"")
        self.original = aligned.decode("latin-1") if original is None else original

    @classmethod
    def from_text(cls, text: str) -> NormalizedText:
        """Normalize `text`."""
        decoded = cls(decode_escapes(encode_skeleton(text)), text)
        aligned = bytearray(decoded.aligned)
        for delimiter in _find_emphasis_delimiters(decoded.plain):
            start, end = decoded.map_span(*delimiter)
            aligned[start:end] = DELETED * (end - start)
        return decoded if aligned == decoded.aligned else cls(bytes(aligned), text)

    @cached_property
    def folded(self) -> bytes:
        """`plain` in lower case, with leetspeak decoded."""
        return self.plain.translate(_FOLD_TABLE)

    @cached_property
    def _filler_indexes(self) -> Sequence[int]:
        """For each filler byte, the index of the next byte of `plain`."""
        indexes, index = array("I"), 0
        for start in range(0, len(self.aligned), WINDOW_SIZE):
            window = self.aligned[start : start + WINDOW_SIZE].replace(CONTINUATION, DELETED)
            first, *others = map(len, window.split(DELETED))
            indexes.extend(accumulate(others, initial=index + first))
            index = indexes.pop()
        return indexes

    def map_span(self, start: int, end: int) -> Span:
        """Return the offsets of the indexes from `start` to `end`. The span splits no escape."""
        if not (filler_indexes := self._filler_indexes):
            return start, end
        start_offset = start + bisect_right(filler_indexes, start)
        if end <= start:
            return start_offset, start_offset
        end_offset = end + bisect_right(filler_indexes, end - 1)
        return start_offset, _CONTINUATION_RUN.match(self.aligned, end_offset).end()  # type: ignore[union-attr]

    def map_to_original(self, findings: Iterable[Finding]) -> list[Finding]:
        """Convert the spans of `findings` from indexes to offsets."""
        spans = ((finding, self.map_span(finding.start, finding.end)) for finding in findings)
        return [finding._replace(start=start, end=end) for finding, (start, end) in spans]

    def get_source(self, start: int, end: int) -> str:
        """Return the original spelling of `plain[start:end]`."""
        return self.original[slice(*self.map_span(start, end))]

    def get_character(self, index: int) -> str:
        """Return the Unicode character that the skeleton byte at `index` stands for."""
        source = self.get_source(index, index + 1)
        return decode_character(source) if len(source) > 1 else source


def _find_emphasis_delimiters(data: bytes) -> Iterator[Span]:
    """Yield the delimiters in `data` that pair up, as in `_text_` and `**text**`."""
    for delimiter, regex in _EMPHASIS_RUNS.items():
        openers: list[Span] = []
        for run in iter_matches(regex, data) if delimiter in data else ():
            start, end = run.span()
            left, right = data[start - 1 : start], data[end : end + 1]
            is_intraword = left.isalnum() and right.isalnum()
            if is_intraword and end - start == 1:  # a product
                continue
            can_close = left.strip() and (is_intraword or not right.isalnum())
            if can_close and openers and _is_emphasized(data, openers[-1][1], start):
                while openers and start < end:  # `**a *b***` closes two at once
                    opener_start, opener_end = openers.pop()
                    length = min(opener_end - opener_start, end - start)
                    yield from ((opener_start, opener_start + length), (end - length, end))
                    if opener_start + length < opener_end:
                        openers.append((opener_start + length, opener_end))
                    end -= length
            elif right.strip(b" \t\r\n:;,./)]}") and (is_intraword or not left.isalnum()):
                openers.append((start, end))


def _is_emphasized(data: bytes, start: int, end: int) -> bool:
    """Return whether the span lies in one paragraph and does not cross the end of a string."""
    return (
        end - start <= _MAX_EMPHASIS_LENGTH
        and data.find(b"\n\n", start, end) < 0
        and data.count(b'"', start, end) % 2 == 0
    )
