"""IP addresses."""

import ipaddress
from collections.abc import Iterator

from ...core.verdicts import Span
from ..patterns import Pattern, is_standalone_number

_OCTET = rb"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"


def _validate_v4(data: bytes, start: int, end: int) -> Iterator[Span]:
    if is_standalone_number(data, start, end):
        yield start, end


def _validate_v6(data: bytes, start: int, end: int) -> Iterator[Span]:
    try:
        ipaddress.IPv6Address(data[start:end].decode())
    except ValueError:
        return
    yield start, end


V4_PATTERN = Pattern("pii.ip", rb"\b(%b\.){3}%b\b" % (_OCTET, _OCTET), _validate_v4, "report")
V6_PATTERN = Pattern(
    "pii.ip", rb"(?i)\b[0-9a-f]{4}(::?[0-9a-f]{1,4}){2,7}\b", _validate_v6, "report"
)
