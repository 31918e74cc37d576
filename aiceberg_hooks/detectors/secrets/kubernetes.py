"""The values under `data` and `stringData` of a Kubernetes Secret, in YAML or JSON."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from ...core.verdicts import Span
from ..normalization import NormalizedText
from ..patterns import Pattern, PatternMatch, PrefixPattern
from .assignments import SIGNAL
from .syntax import Value, build_value, get_column, iter_block_lines, read_value

_KIND = rb"""\bkind["']?: *["']?"""
_SECRET_KIND = _KIND + rb"Secret(List)?\b"
# What determines the kind of a nearby `data` field. `---` separates YAML documents.
_LANDMARK = Pattern("", rb"%b|%bConfigMap|\n---" % (_SECRET_KIND, _KIND))
_DATA_FIELD = Pattern("", rb"""\b(data|stringData|string_data)["']?: *(\{|\r?\n)""")
_KEY = re.compile(rb"""["']?[\w.-]{1,253}+["']?: *+""")
_FLOW_GAP = re.compile(rb",?\s{0,200}+(?:\d{1,8}\t\s{0,200}+)?")
_BASE64_SCALAR = re.compile(rb"""(["']?)([\w+/=]++)\1(?=[\s,}])""")
_BEFORE_NEXT_KIND = re.compile(
    rb"""[\s\d"']*+\}?,?[\s\d]*+(?:["']?immutable["']?: \w++,?[\s\d]*+)?["']?"""
)
_NOT_A_SECRET = re.compile(rb"""[|>][+\d-]{0,2}$|\{\{|\$[{(]|<[\w -]+>$|\[REDACTED:|null$""")


def _parse_secrets(text: NormalizedText, _: Iterable[Span]) -> Iterator[PatternMatch]:
    data, parsed_end = text.plain, 0
    landmarks = _LANDMARK.find_candidates(data)
    for start, end in _DATA_FIELD.find_candidates(data):
        if start < parsed_end:
            continue
        is_flow = data.endswith(b"{", start, end)
        values = list(_iter_flow_values(text, end) if is_flow else _iter_values(text, start, end))
        parsed_end = values[-1].end if values else end
        if _is_in_secret(data, landmarks, start, parsed_end):
            for value in values:
                if value.preview and not _NOT_A_SECRET.match(value.preview):
                    yield PatternMatch(*value.span, "redact", True)


def _is_in_secret(data: bytes, landmarks: list[Span], start: int, end: int) -> bool:
    """Return whether the field from `start` to `end` belongs to an object of kind Secret.

    `kubectl` sorts keys, so `kind` directly follows `data`. In a manifest it usually precedes it.
    """
    index = bisect_left(landmarks, (start, start))
    previous = data[slice(*landmarks[index - 1])] if index else b"\n---"
    following = landmarks[index] if index < len(landmarks) else (0, 0)
    is_adjacent = following[0] - end < 500 and _BEFORE_NEXT_KIND.fullmatch(data, end, following[0])
    has_sorted_keys = is_adjacent and data.startswith(b"kind", following[0])
    is_following_kind = has_sorted_keys or previous == b"\n---"
    return b"Secret" in (data[slice(*following)] if is_following_kind else previous)


def _iter_flow_values(text: NormalizedText, index: int) -> Iterator[Value]:
    """Yield the values of the JSON object or YAML flow mapping whose entries start at `index`."""
    data = text.plain
    while key := _KEY.match(data, _FLOW_GAP.match(data, index).end()):  # type: ignore[union-attr]
        if scalar := _BASE64_SCALAR.match(data, key.end()):
            value = build_value(text, *scalar.span(2))._replace(end=scalar.end())
        elif not (value := read_value(text, key.span(), is_preview=True)).is_quoted:
            return
        index = value.end
        yield value


def _iter_values(text: NormalizedText, start: int, end: int) -> Iterator[Value]:
    """Yield the values of the YAML block mapping under the key from `start` to `end`."""
    data, key_column = text.plain, None
    for line_start, line_end in iter_block_lines(text, end - 1):
        column = get_column(data, line_start)
        if column <= get_column(data, start) < 100 or data.startswith(b"- ", line_start):
            return
        if column > (key_column := key_column or column):  # a line of a block scalar
            yield build_value(text, line_start, line_end)
        elif key := _KEY.match(data, line_start, line_end):
            value = read_value(text, key.span(), is_preview=True)
            yield value if value.is_quoted else build_value(text, key.end(), line_end)


PATTERN = PrefixPattern(SIGNAL, _SECRET_KIND, parser=_parse_secrets)
