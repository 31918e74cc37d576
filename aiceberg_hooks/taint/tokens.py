"""The normalized forms in which texts are compared. Stored digests depend on them."""

import re

_ASCII_PUNCTUATION = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W_\u2e80-\ud7ff]+")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_ESCAPE = re.compile(
    r"(?<!\\)\\++(?:(u[0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|\n\s*+\\?|([nrt])|(?=[\"'/]))"
)
_NUMBER = re.compile(r"(?<![\w.,/:])(?<!\w-)\d[\d,.]{0,30}(?<![,.])(?![\d/%]|[-:,.]\d)")


def normalize_tokens(text: str) -> str:
    """Return the words of `text` in lower case between single spaces, so `in` finds whole words."""
    if text.isascii():
        words = text.lower().encode().translate(_ASCII_PUNCTUATION).decode().split()
    else:
        words = _WORD.findall(_INVISIBLE.sub("", text).casefold())
    return f" {' '.join(words)} "


def unescape_text(text: str) -> str:
    """Return `text` without the escape sequences of JSON, YAML and Python."""

    def decode_escape(escape: re.Match[str]) -> str:
        code = (escape[1] or "")[1:] or escape[2]
        return chr(int(code, 16)) if code else "\n" if escape[3] else ""

    return _ESCAPE.sub(decode_escape, text) if "\\" in text else text


def contains_literal(text: str, value: str) -> bool:
    """Return whether `value` occurs in `text`, in any case, and not inside a longer identifier."""
    text, value = text.casefold(), value.casefold()
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        before, after = text[max(start - 2, 0) : start], text[end : end + 2]
        if not re.search(r"(?a)\w[.@-]?$", before) and not re.match(r"(?a)[.@-]?\w", after):
            return True
        start = text.find(value, end)
    return False


def find_numbers(text: str) -> set[float]:
    """Return the numbers in `text` that are no part of a date, a time or an identifier."""
    numbers = set()
    for digits in _NUMBER.findall(text):
        whole, fraction = re.fullmatch(r"(.*?)(?:[.,](\d\d?))?", digits).groups()  # type: ignore[union-attr]
        numbers.add(float(f"{re.sub('[.,]', '', whole)}.{fraction or 0}"))
    return numbers
