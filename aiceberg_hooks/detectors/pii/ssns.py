"""US Social Security numbers. A labeled one is redacted; one with only the format is masked."""

import re
from collections.abc import Iterator

from ..patterns import Pattern, PatternMatch, get_label, is_standalone_number

_NEVER_ISSUED = re.compile(rb"000|666|9|...00|.....0000")
_KEYWORDS = rb"(ssn|ss ?#|social[ _]?security|my social)"
_SSN_KEYWORD = re.compile(rb"((?<![A-Za-z])|(?<=[a-z])(?=S))(?i:%b)" % _KEYWORDS)
_NUMBER = re.compile(rb"\d{3}[ .]?\d\d[ .]?\d{4}$")


def _validate_number(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    digits = data[start:end].translate(None, b" .-")
    if is_standalone_number(data, start, end) and not _NEVER_ISSUED.match(digits):
        is_labeled = _SSN_KEYWORD.search(get_label(data, start))
        yield PatternMatch(start, end, "redact" if is_labeled else "mask", may_be_synthetic=True)


def _validate_labeled(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    if number := _NUMBER.search(data, start, end):
        yield from _validate_number(data, *number.span())


NUMERIC_PATTERN = Pattern("pii.ssn", rb"\b\d{3}-\d\d-\d{4}\b", _validate_number)
LABELED_PATTERN = Pattern(
    "pii.ssn",
    rb"((\b|_)(?i:%b)|[a-z](Ssn|SSN))[^\d\n]{0,30}\d{3}[ .]?\d\d[ .]?\d{4}\b" % _KEYWORDS,
    _validate_labeled,
    prefilters=(rb"(?i)" + _KEYWORDS,),
)
