"""The names of the placeholders for masked values, and the variants that models write back."""

import hmac
import re
from collections.abc import Iterable

_DIGEST_LENGTH = 12  # hexadecimal digits
_MAX_LABEL_CHARS = 64
_BUILT_IN_LABELS = ("EMAIL", "PHONE", "IBAN", "CARD", "SSN", "SECRET")


def make_placeholder_name(signal: str, value: str, key: str) -> str:
    """Return `LABEL_digest`, without brackets. The digest is an HMAC of `value` under `key`."""
    normalized = value.lower() if signal == "pii.email" else value
    key_bytes, value_bytes = (text.encode("utf-8", "surrogatepass") for text in (key, normalized))
    digest = hmac.new(key_bytes, value_bytes, "sha256").hexdigest()
    return f"{_make_label(signal)}_{digest[:_DIGEST_LENGTH]}"


def compile_placeholder_pattern(labels: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern for placeholders: with or without brackets, escaped, or truncated."""
    label = "|".join(sorted({*labels, *_BUILT_IN_LABELS}, key=len, reverse=True))
    return re.compile(
        rf"""(?P<open>\\?\[|%5B|<|\{{)?
        (?(open)|(?<![A-Z0-9]))(?P<label>{label})
        (?:(?:\\?_|%5F)
           (?P<digits>(?(open)[0-9a-f]{{1,{_DIGEST_LENGTH}}}|[0-9a-f]{{{_DIGEST_LENGTH}}}))
           (?![0-9a-f]))?
        (?(open)(?P<close>\\?\]|%5D|>|\}})|(?(digits)|(?!)))""",
        re.VERBOSE | re.IGNORECASE,
    )


def _make_label(signal: str) -> str:
    kind = "secret" if signal.startswith("secret") else signal.rpartition(".")[2]
    return re.sub(r"[^A-Z0-9]", "", kind.upper())[:_MAX_LABEL_CHARS] or "VALUE"
