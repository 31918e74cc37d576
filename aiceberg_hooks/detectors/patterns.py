"""Detection rules as RE2 patterns with validators, and a prefilter that selects the rules."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, override

import re2

from ..core.events import ROLES, Role
from ..core.verdicts import Action, Finding, Span
from .normalization import NormalizedText


class PatternMatch(NamedTuple):
    """A validated span whose `action` overrides the default action of its pattern."""

    start: int
    end: int
    action: Action
    may_be_synthetic: bool = False


type Validator = Callable[[bytes, int, int], Iterable[Span | PatternMatch]]
"""Takes `data` and a candidate's `start` and `end`, and returns the spans to report."""

_FIELD_SEPARATOR = re.compile(rb"""["'],|[|\t;]|,(?=\S)|\n""")
_URL_PREFIX = re.compile(rb"""://[^\s"'/?]++[/?][^\s"']*+""")
_LATER_PARAMETER = re.compile(rb"&[\w.-]++=\Z")
_UUID = re.compile(rb"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _build_options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 64 << 20
    return options


@dataclass(frozen=True, eq=False)
class Pattern:
    """One rule: a regular expression that finds candidates, and a function that validates each."""

    signal: str
    regex: bytes  # RE2 syntax, so matching takes linear time
    validator: Validator | None = None
    action: Action = "redact"
    roles: tuple[Role, ...] = ROLES  # the message roles that the rule applies to
    prefilters: tuple[bytes, ...] = ()  # cheaper expressions; every match contains one of them

    @cached_property
    def _compiled(self) -> Any:
        return re2.compile(self.regex, _build_options())

    def find_candidates(self, data: bytes) -> list[Span]:
        """Return the spans of `data` that `regex` matches, without validation."""
        return [match.span() for match in self._compiled.finditer(data)]

    def scan_data(self, data: bytes) -> Iterator[Finding]:
        """Yield a finding for each span of `data` that `validator` accepts."""
        for match in self._compiled.finditer(data):
            span = match.span()
            for result in self.validator(data, *span) if self.validator else (span,):
                if isinstance(result, PatternMatch):
                    start, end, action, is_synthetic = result
                    yield Finding(self.signal, start, end, action, may_be_synthetic=is_synthetic)
                else:
                    yield Finding(self.signal, result[0], result[1], self.action)

    def scan_text(self, text: NormalizedText) -> list[Finding]:
        """Return the findings in `text.plain`, with offsets in the original text."""
        return text.map_to_original(self.scan_data(text.plain))


@dataclass(frozen=True, eq=False)
class PrefixPattern(Pattern):
    """A rule whose `regex` matches what introduces a value, and whose `parser` reads the value."""

    parser: Callable[[NormalizedText, list[Span]], Iterable[PatternMatch]] = field(kw_only=True)
    """Takes the text and all matches of `regex`, and returns offsets in the original text."""

    @override
    def scan_text(self, text: NormalizedText) -> list[Finding]:
        matches = self.parser(text, self.find_candidates(text.plain))
        return [Finding(self.signal, *m[:3], may_be_synthetic=m.may_be_synthetic) for m in matches]


@cache  # the pattern sets of all roles share one automaton
def _compile_set(*regexes: bytes) -> Any:
    regex_set = re2.Set.SearchSet(_build_options())
    for regex in regexes:
        regex_set.Add(regex)
    regex_set.Compile()
    return regex_set


class PatternSet:
    """Selects the patterns that may match a text, with one RE2 pass for each group.

    RE2 builds a set's DFA lazily, at a cost that is quadratic in the size of the set. In a new
    process one large set therefore costs more than several small ones.

    Args:
        groups: The patterns of each pass.
        role: If given, only the patterns that apply to this role are selected.
    """

    def __init__(self, *groups: Sequence[Pattern], role: Role | None = None) -> None:
        self._passes = []
        for patterns in groups:
            by_prefilter: dict[bytes, list[Pattern]] = {}
            for pattern in patterns:
                for prefilter in pattern.prefilters or [pattern.regex]:
                    by_prefilter.setdefault(prefilter, [])  # every role compiles the same set
                    if role is None or role in pattern.roles:
                        by_prefilter[prefilter].append(pattern)
            if any(by_prefilter.values()):
                self._passes.append((_compile_set(*by_prefilter), list(by_prefilter.values())))

    def select_patterns(self, data: bytes) -> list[Pattern]:
        """Return the patterns that may match `data`. No other pattern matches it."""
        selected: list[Pattern] = []
        for regex_set, patterns in self._passes:
            indexes = sorted(regex_set.Match(data) or ())
            selected += dict.fromkeys(pattern for index in indexes for pattern in patterns[index])
        return selected


def get_preceding(data: bytes, offset: int, length: int = 40) -> bytes:
    """Return up to `length` bytes of `data` that end at `offset`."""
    return data[offset - length if offset > length else 0 : offset]


def get_label(data: bytes, offset: int) -> bytes:
    """Return the text that introduces the value at `offset`, in its field or the previous line."""
    preceding = get_preceding(data, offset + 1, 100)
    *previous_lines, line = preceding[:-1].split(b"\n")
    if previous_lines and not line.strip():
        label = next((text for text in reversed(previous_lines) if text.strip()), b"")
        return b"" if _FIELD_SEPARATOR.search(label) else label  # a table row is not a label
    return _FIELD_SEPARATOR.split(preceding)[-1][:-1]


def is_in_url(data: bytes, offset: int) -> bool:
    """Return whether `offset` is in the path or the query of an HTTP URL."""
    line = get_preceding(data, offset, 4000).rpartition(b"\n")[2]
    start = max(line.rfind(b"https://") + 5, line.rfind(b"http://") + 4)
    if not line.startswith(b"://", start) or b"http" not in line[start - 5 : start]:
        return False
    # An earlier parameter may hold spaces and quotes, once its percent escapes are decoded.
    is_later_parameter = b"?" in line[start:] and _LATER_PARAMETER.search(line[-60:])
    return bool(is_later_parameter or _URL_PREFIX.fullmatch(line, start))


def is_standalone_number(data: bytes, start: int, end: int) -> bool:
    """Return False if the digits from `start` to `end` are part of a decimal, a UUID or a code."""
    left, right = get_preceding(data, start, 2), data[end : end + 2]
    return not (
        (left[-1:] in (b".", b"-") and left[:1].isdigit())
        or (right[:1] in (b".", b"-") and right[1:].isdigit())
        or is_in_uuid(data, start, end)
    )


def is_in_uuid(data: bytes, start: int, end: int) -> bool:
    """Return whether the span from `start` to `end` is part of a UUID."""
    return b"-" in (get_preceding(data, start, 1), data[end : end + 1]) and bool(
        _UUID.search(data, max(end - 36, 0), start + 36)
    )
