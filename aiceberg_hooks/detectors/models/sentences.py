"""Sentence segmentation that skips tables, identifiers and markup."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..normalization import NormalizedText

_MAX_SEGMENT_CHARS = 5000  # bounds each call of `re`, which is used for its lookarounds
# A line that starts in lower case continues a wrapped line, so it is not a boundary.
_BOUNDARY = re.compile(
    r"""(?P<line>\n(?![ \t]*[a-z]+[ ,.])\s*)
    | (?P<field>["'][\]}]*(?:[,:]\s*|$)(?:[\[{]*["']|(?=[\[{\d])|$) | [\[{]{1,20}+["'] | \|
        | </?[a-zA-Z][^<>]{0,200}(?<![a-z]{3}\ [a-z]{3})>(?<!\ >) | <!-- | -->)
    | (?P<stop>(?<=[.!?])["')]?\s+(?![a-z]))""",
    re.VERBOSE,
)
_HAS_WORDS = re.compile(r"[A-Za-z]{2}[,:;]?\s+\S{1,60}\s+[A-Za-z]|^\W*(Hi|Dear) ")
_NON_ASCII = "\ufffd"  # replaces a character that has no ASCII confusable
_FOUR_ASCII_WORDS = re.compile(r"(?<!\S)([A-Za-z']{2,20}[,:;]?\s+){3}[A-Za-z]{2}")
_LONG_TOKEN = re.compile(r"\S{61,}")
_LINE_MARKER, _GAP_MARKER = "¶ ", "| "


class Sentence(NamedTuple):
    """A sentence's offsets in the text, and the tagger's input for it."""

    start: int
    end: int
    text: str


def decode_ascii(normalized: NormalizedText) -> str:
    """Return the normalized text as the string that `split_sentences` takes."""
    return normalized.plain.decode("ascii", "replace")


def split_sentences(text: str) -> Iterator[Sentence]:
    """Yield each segment with words, prefixed by a marker after a newline or skipped text."""
    start, marker = 0, _LINE_MARKER
    while start < len(text):
        max_end = min(start + _MAX_SEGMENT_CHARS, len(text))
        boundary = next(filter(_is_boundary, _BOUNDARY.finditer(text, start, max_end)), None)
        end = boundary.start() if boundary else max_end
        segment = text[start:end]
        boundary_type = boundary and boundary.lastgroup
        if _HAS_WORDS.search(segment) and _may_be_english(segment):
            words = _LONG_TOKEN.sub(lambda token: token[0][:40], segment)
            sentence_start = end - len(segment.lstrip())
            yield Sentence(sentence_start, start + len(segment.rstrip()), marker + words)
            marker = ""
        elif segment.strip():
            marker = _GAP_MARKER
        if boundary_type == "field":
            marker = _GAP_MARKER
        elif boundary_type == "line":
            marker = marker or _LINE_MARKER
        start = boundary.end() if boundary else end


def _is_boundary(match: re.Match[str]) -> bool:
    """Attributes can contain prose, so a tag with words in it is not a boundary."""
    return not (match.lastgroup == "field" and _HAS_WORDS.search(match[0]))


def _may_be_english(segment: str) -> bool:
    """Return whether to score `segment`. Padding in another script must not exclude it."""
    return segment.count(_NON_ASCII) * 8 < len(segment) or bool(_FOUR_ASCII_WORDS.search(segment))
