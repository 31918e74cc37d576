"""Searching in bounded windows, because Python's `re` holds the GIL during each call."""

import re
from collections.abc import Iterator

WINDOW_SIZE = 16_384
_OVERLAP = 1024


def find_match[T: (str, bytes)](
    regex: re.Pattern[T], text: T, start: int = 0
) -> re.Match[T] | None:
    """Return `regex.search(text, start)`, searching `WINDOW_SIZE` characters at a time.

    A match is missed if `regex` must read more than `_OVERLAP` characters past a window to succeed.
    """
    while (window_end := start + WINDOW_SIZE) + _OVERLAP < len(text):
        candidate = regex.search(text, start, window_end + _OVERLAP)
        if candidate is None or candidate.start() >= window_end:
            start = window_end
        elif match := regex.match(text, candidate.start()):  # without the window's end
            return match
        else:
            start = candidate.start() + 1
    return regex.search(text, start)


def iter_matches[T: (str, bytes)](regex: re.Pattern[T], text: T) -> Iterator[re.Match[T]]:
    """Yield `regex.finditer(text)`, for a `regex` as in `find_match` with no empty match."""
    start = 0
    while len(text) - start > WINDOW_SIZE:
        if (match := find_match(regex, text, start)) is None:
            return
        yield match
        start = match.end()
    yield from regex.finditer(text, start)
