"""Payment card numbers, with their security codes and expiry dates.

A number with a valid check digit is redacted if a keyword labels it or its digits are grouped as on
a card. Otherwise it may be an order number, and is masked.
"""

import re
from collections.abc import Iterator

from stdnum import luhn

from ..patterns import (
    Pattern,
    PatternMatch,
    get_label,
    get_preceding,
    is_in_uuid,
    is_standalone_number,
)

# Issuer ranges change, so only the major industry identifier and the length are checked.
_ISSUER_RANGE = re.compile(rb"([2-6]\d|8[12]|97)\d{14,17}|4\d{12}|3\d{13,14}|(1\d|21)\d{13}")
# Payment providers publish numbers for tests, and most repeat a few digits throughout.
_TEST_NUMBER = re.compile(
    rb"\d{0,4}(\d{1,3})\1{3,}\d{0,4}|4000\d{12}|5\d{3}(.)\2{5}\d{6}|378282246310005|371449635398431"
    rb"|4012888888881881|5200828282828210|6011000990139424|30569309025904|3530111333300000"
    rb"|3566002020360505|2223003122003222|378734493671000|38520000023237"
)
_KEYWORDS = rb"(cards?(number|num|no)?|(credit|debit)card|cc|ccn|pan|visa|mastercard|amex|maestro)"
_CARD_KEYWORD = re.compile(
    rb"((?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:%b|\w*karte\w*|cart[ea]|cartao|tarjeta|cv[vc])(?![a-z])"
    % _KEYWORDS
)
_NON_CARD_LABEL = re.compile(
    rb"((?i:(?<![a-z])(id|ts|time(stamp)?|order|tracking|invoice|serial|seed|nonce|ref\w*|code)"
    rb"|_at)|[a-z](Id|At)|\b[A-Z]{2,5}|#|(?i:\b(number|no\.)))[\"'\s:=#-]*(is )?$"
)
_OTHER_NUMBER_PREFIX = re.compile(rb"\b[A-Za-z]{2}\d\d( \w{4})* $|\+$")  # an IBAN, a phone number
_SENTENCE_END = re.compile(rb"""[\n"'|\t;.]|,\S""")
_EXTRA_GROUP = re.compile(rb"[ -]\d{4}\b")
_EXPIRY = rb"(?:0?[1-9]|1[0-2]) ?[/-] ?(?:20)?[2-4]\d\b"
_ANY_EXPIRY = re.compile(_EXPIRY)
_EXPIRY_NEARBY = re.compile(
    rb"[\s,;|]{1,3}(%b)(?:[\s,;|]{1,3}(\d{3,4})\b(?![.,:/-]\d))?"
    rb"|(?is:.{0,80}?\b(?:exp|valid|good thru)\w*[^\d\n]{0,15})(%b)" % (_EXPIRY, _EXPIRY)
)
_GROUP_WINDOW = re.compile(
    rb"\b(?=(\d{4}\D+\d{5,6}\D+\d{4,6}|\d{4}(?:\D+\d{4}){2,3})\b(\D\d{1,3}\b)?)"
)


def _is_luhn_valid(digits: bytes) -> bool:
    return luhn.is_valid(digits.decode())


def _classify_number(data: bytes, start: int, end: int) -> PatternMatch | None:
    digits = data[start:end].translate(None, b" .-")
    if not (12 <= len(digits) <= 19 and _is_luhn_valid(digits)) or len(set(digits)) == 1:
        return None
    if _OTHER_NUMBER_PREFIX.search(get_preceding(data, start)):
        return None
    label, is_test_number = get_label(data, start), bool(_TEST_NUMBER.fullmatch(digits))
    if _CARD_KEYWORD.search(label) or _CARD_KEYWORD.search(_get_sentence_tail(data, end)):
        return PatternMatch(start, end, "redact", is_test_number)
    if not _ISSUER_RANGE.fullmatch(digits):
        return None
    in_longer_run = _EXTRA_GROUP.match(data, end) or _EXTRA_GROUP.search(b" " + label[-5:])
    has_card_format = end - start > len(digits) and not in_longer_run
    is_certain = (has_card_format or is_test_number) and not _NON_CARD_LABEL.search(label)
    return PatternMatch(start, end, "redact" if is_certain else "mask", is_test_number)


def _get_sentence_tail(data: bytes, offset: int) -> bytes:
    return _SENTENCE_END.split(data[offset : offset + 30], maxsplit=1)[0]


def _validate_contiguous(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    if is_standalone_number(data, start, end) and (card := _classify_number(data, start, end)):
        yield card


def _validate_grouped(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    """Yield the cards in a run of digit groups, which may also hold a year or a code."""
    if not is_standalone_number(data, start, start):  # the first group ends a date or a price
        start = data.find(b" ", start, end) + 1 or end
    if not is_standalone_number(data, end, end):
        end = max(data.rfind(b" ", start, end), start)
    for window in _GROUP_WINDOW.finditer(data, start, end):
        card_start = window.start()
        for card_end in (window.end(1), window.end(2)) if card_start >= start else ():
            if card_end > 0 and (card := _classify_number(data, card_start, card_end)):
                yield card
                start = card_end
                break


def _validate_labeled(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    """Accept any digit grouping after a keyword. Without one, table cells would match."""
    groups, digits = list(re.finditer(rb"\d+", data[start:end])), b""
    for group in groups:
        digits += group[0]
        if (
            group is not groups[0]
            and len(digits) > 13
            and _ISSUER_RANGE.fullmatch(digits)
            and _is_luhn_valid(digits)
        ):
            span = start + groups[0].start(), start + group.end()
            if not is_in_uuid(data, *span):
                yield PatternMatch(*span, "redact", bool(_TEST_NUMBER.fullmatch(digits)))
            return


def _validate_expiry(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    """Yield the expiry date and the security code that follow a valid card number."""
    if not _ANY_EXPIRY.search(data[end - 3 : end + 110]):
        return
    cards = (*_validate_contiguous(data, start, end), *_validate_grouped(data, start, end))
    if cards and (expiry := _EXPIRY_NEARBY.match(data, cards[-1].end)):
        spans = (expiry.span(group) for group in (1, 2, 3) if expiry[group])
        yield from (PatternMatch(*span, cards[-1].action, True) for span in spans)


def _validate_security_code(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    has_card_context = b"cv" in data[start:end].lower() or _CARD_KEYWORD.search(
        get_preceding(data, start, 200)
    )
    if has_card_context:
        yield PatternMatch(start + len(data[start:end].rstrip(b"0123456789")), end, "redact", True)


_CONTIGUOUS = rb"\b([02-9]\d{11,18}|1\d{14})\b"  # other numbers that start with 1 are timestamps
_GROUPED = rb"\b\d{4}(  ?|[.-])\d{4,6}((  ?|[.-])\d{4,6})+([ -]\d{1,3})?\b"

NUMERIC_PATTERNS = [
    Pattern("pii.card", _CONTIGUOUS, _validate_contiguous),
    Pattern("pii.card", _GROUPED, _validate_grouped),
    Pattern("pii.card.expiry", rb"%b|%b" % (_GROUPED, _CONTIGUOUS), _validate_expiry),
]
LABELED_PATTERNS = [
    Pattern(
        "pii.card",
        rb"(?i)\b%b\b\D{1,20}[2-6]([\s./_-]{0,3}\d){13,18}\b" % _KEYWORDS,
        _validate_labeled,
        prefilters=(rb"\d([\s./_-]*\d){13}",),
    ),
    Pattern(
        "pii.card.code",
        rb"""(?i)(\b|_)(cv[vc]2?|security[ _]?code)( (code|number))?"""
        rb"""( is)?[\s"':=#]{1,5}\d{3,4}\b""",
        _validate_security_code,
    ),
]
