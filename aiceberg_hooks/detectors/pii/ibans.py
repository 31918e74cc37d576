"""IBANs with the length that their country has registered and a valid checksum."""

import re
from collections import defaultdict
from collections.abc import Iterator

from stdnum import numdb
from stdnum.iso7064 import mod_97_10

from ...core.verdicts import Span
from ..patterns import Pattern, is_in_uuid


def _group_countries_by_length() -> dict[int, list[str]]:
    """Return the country codes of the IBAN registry, keyed by the length of their BBAN."""
    countries = defaultdict(list)
    for _, country, _, properties, _ in numdb.get("iban").prefixes:
        countries[sum(map(int, re.findall(r"\d+", properties["bban"])))].append(country)
    return countries


def _validate_iban(data: bytes, start: int, end: int) -> Iterator[Span]:
    iban = data[start:end].translate(None, b" -").decode()
    if mod_97_10.is_valid(iban[4:] + iban[:4]) and not is_in_uuid(data, start, end):
        yield start, end


PATTERNS = [
    Pattern(
        "pii.iban",
        rf"(?i)\b({'|'.join(countries)})\d\d([ -]?[a-z0-9]){{{length}}}\b".encode(),
        _validate_iban,
        "mask",
    )
    for length, countries in _group_countries_by_length().items()
]
