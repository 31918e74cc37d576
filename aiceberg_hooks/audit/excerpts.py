"""Excerpts of a long text: the spans of its findings, with their context."""

from collections.abc import Iterator, Sequence

_MAX_UNABRIDGED_CHARS = 600
_CONTEXT_CHARS = 120
_MAX_HIGHLIGHT_CHARS = 300
_MAX_HIGHLIGHTS = 6


def iter_excerpt_segments(text: str, marks: Sequence[Sequence[int]]) -> Iterator[tuple[str, bool]]:
    """Yield `(segment, is_highlighted)` for `text`. `marks` holds spans in order of priority."""
    # A span that covers the whole text, such as a rule's, is not highlighted.
    spans = sorted(
        [(start, end) for start, end in marks if 0 < end - start < len(text)][:_MAX_HIGHLIGHTS]
    )
    if not spans:
        yield _abridge_text(text, _MAX_UNABRIDGED_CHARS, 0), False
        return
    context_chars = _MAX_UNABRIDGED_CHARS if len(text) <= _MAX_UNABRIDGED_CHARS else _CONTEXT_CHARS
    offset = 0
    for start, end in spans:
        if end > offset:
            head_chars = context_chars if offset else 0
            yield _abridge_text(text[offset:start], head_chars, context_chars), False
            yield _abridge_text(text[max(start, offset) : end], _MAX_HIGHLIGHT_CHARS, 0), True
            offset = end
    yield _abridge_text(text[offset:], context_chars, 0), False


def _abridge_text(text: str, head_chars: int, tail_chars: int) -> str:
    if len(text) <= head_chars + tail_chars:
        return text
    return f"{text[:head_chars]} … {text[len(text) - tail_chars :]}"
