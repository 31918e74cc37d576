"""Phone numbers: international, in a national format, or after a label."""

import re
from collections.abc import Iterator
from functools import lru_cache

import phonenumbers

from ...core.verdicts import Span
from ..patterns import Pattern, get_preceding, is_standalone_number

_EXTENSION = rb"( ?(x|ext\.? ?)\d{1,5})?\b"
_DIGITS = rb"\(?\d((\) ?|[ .-]\(?)?\d){6,14}" + _EXTENSION
_LABEL = (
    rb"(?i)((\b|_)((tele|cell|mobile)?phone(number)?s?|tel(efono?)?|mobile?|cell|fax|whatsapp|desk)"
    rb"([ _](number|no|is|at|on))*( ?=)?"
    rb"|\b(call(ed|ing)?|ring|text|reach(ed)?|contact|answering|messages?|sms)"
    rb"( (me|us|him|her|them|back))* (at|on|to)( my \w+)?"
    rb"|\b(call|dial|text (me|us)|call (me|us))|\bmy number is)"
    rb"[\s\"':.#]{1,5}"
)
_TRAILING_NUMBER = re.compile(_DIGITS + b"$")
_DATE_OR_DECIMAL = re.compile(
    rb"(19|20)\d\d[.-]\d\d[.-]\d\d\b|\d\d[.-]\d\d[.-](19|20)\d\d\b|\+?\d+\.\d+$|(\d{1,3}\.){3}\d{1,3}$"
)
# Every number in this format is possible, so it need not be parsed.
_NORTH_AMERICAN_FORMAT = re.compile(r"\+1[ .-]?(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_TRUNK_ZERO_REGIONS = ("GB", "FR", "DE", "AU")


@lru_cache(maxsize=256)
def _is_phone_number(text: str, region: str | None, *, require_assigned: bool) -> bool:
    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return False
    if require_assigned:
        return phonenumbers.is_valid_number(number)
    result = phonenumbers.is_possible_number_with_reason(number)
    return result == phonenumbers.ValidationResult.IS_POSSIBLE


def load_numbering_plans() -> None:
    """Load the metadata for national numbers, which `phonenumbers` would import during a scan."""
    _is_phone_number("200 200 0000", "US", require_assigned=True)
    for region in _TRUNK_ZERO_REGIONS:
        _is_phone_number("0200 000 0000", region, require_assigned=True)


def _is_plausible(data: bytes, start: int, end: int) -> bool:
    return is_standalone_number(data, start, end) and not _DATE_OR_DECIMAL.match(data, start, end)


def _validate_international(data: bytes, start: int, end: int) -> Iterator[Span]:
    if get_preceding(data, start, 1).isalnum():
        return
    while end - start > 8:  # the match may include the start of the next number
        text = data[start:end].decode()
        is_number = _NORTH_AMERICAN_FORMAT.fullmatch(text) or _is_phone_number(
            text, None, require_assigned=text[1:].isdigit()
        )
        if is_number and _is_plausible(data, start, end):
            yield start, end
            return
        end = data.rfind(b" ", start, end)


def _validate_north_american(data: bytes, start: int, end: int) -> Iterator[Span]:
    if _is_plausible(data, start, end):
        yield start, end


def _validate_national(data: bytes, start: int, end: int) -> Iterator[Span]:
    text = data[start:end].decode()
    regions = _TRUNK_ZERO_REGIONS if text[0] in "(0" else ("US",)
    if (
        _is_plausible(data, start, end)
        and not get_preceding(data, start, 2).strip().isdigit()
        and any(_is_phone_number(text, region, require_assigned=True) for region in regions)
    ):
        yield start, end


def _validate_labeled(data: bytes, start: int, end: int) -> Iterator[Span]:
    number = _TRAILING_NUMBER.search(data, start, end)
    if number and not _DATE_OR_DECIMAL.match(number[0]):
        yield number.span()


NUMERIC_PATTERNS = [
    Pattern(
        "pii.phone",
        rb"\+[1-9]\d{0,2}([ .-]?\(0\))?[ .-]?" + _DIGITS,
        _validate_international,
        "mask",
    ),
    Pattern(
        "pii.phone",
        rb"(\b(00)?1[ .-])?(\([2-9]\d\d\) ?\d{3}[ .-]|\b[2-9]\d\d(-\d{3}-|\.\d{3}\.))\d{4}"
        + _EXTENSION,
        _validate_north_american,
        "mask",
    ),
    Pattern(
        "pii.phone",
        rb"(\(0[1-9]\d{0,3}\)|\b0[1-9]\d{0,3})"
        rb"( \d{3,4} \d{3,4}| \d{6,8}|( \d\d){3,4}|(\.\d\d){4})\b"
        rb"|\b[2-9]\d\d [2-9]\d\d \d{4}\b",
        _validate_national,
        "mask",
    ),
]
LABELED_PATTERN = Pattern("pii.phone", _LABEL + _DIGITS, _validate_labeled, "mask")
