"""Reading and rewriting the text in a message, in content blocks or in plain data."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core.text_edits import Edit, apply_edits, build_edits
from ..core.verdicts import Finding, Span, Verdict
from .diff import diff_texts
from .provider_copies import remove_copies
from .traversal import ImmutableContentError
from .visitor import MessageContent, visit_texts


def extract_text(value: Any) -> str:
    """Join the texts in `value`. Findings' offsets refer to this string."""
    return _flatten_texts(value)[0]


def list_texts(value: Any) -> list[str]:
    """Return each non-empty text in `value`, in reading order."""
    text, spans = _flatten_texts(value)
    return [text[start:end] for start, end in spans]


def map_text[T](value: T, transform: Callable[[str], str]) -> T:
    """Apply `transform` to each text in `value`. Unchanged objects keep their identity."""
    return visit_texts(value, lambda text, _: transform(text))  # type: ignore[no-any-return]


def apply_verdict[T](value: T, verdict: Verdict) -> T | None:
    """Rewrite `value` so that its text is `verdict.text`. Return None if that is not possible."""
    text, spans = _flatten_texts(value)
    edits = _derive_edits(text, spans, verdict)
    leaf_edits = _split_edits(edits, spans)
    try:
        rewritten = visit_texts(
            value, lambda leaf, _: leaf and apply_edits(leaf, next(leaf_edits)), strict=True
        )
    except ImmutableContentError:
        return None
    if type(rewritten) is MessageContent and rewritten.message.type == "ai":
        replacements = {text[start:end]: replacement for start, end, replacement in edits}
        rewritten = MessageContent(remove_copies(rewritten.message, replacements))
    return rewritten  # type: ignore[no-any-return]


def _flatten_texts(value: Any) -> tuple[str, list[Span]]:
    """Return the joined text of `value`, and the span of each leaf in it."""
    parts: list[str] = []
    spans: list[Span] = []

    def collect_text(text: str, separator: str) -> str:
        if text:
            start = spans[-1][1] + len(separator) if spans else 0
            parts.extend((separator, text) if spans else (text,))
            spans.append((start, start + len(text)))
        return text

    visit_texts(value, collect_text)
    return "".join(parts), spans


def _split_edits(edits: Sequence[Edit], spans: Sequence[Span]) -> Iterator[list[Edit]]:
    """Yield the edits of each leaf. An edit across leaves puts its replacement in the first."""
    index, last_applied_index = 0, -1
    for leaf_start, leaf_end in spans:
        leaf_edits = []
        while index < len(edits) and edits[index][0] <= leaf_end:
            start, end, replacement = edits[index]
            leaf_edits.append(
                (
                    max(start - leaf_start, 0),
                    max(min(end, leaf_end) - leaf_start, 0),
                    replacement if index > last_applied_index else "",
                )
            )
            last_applied_index = index
            if end > leaf_end:
                break
            index += 1
        yield leaf_edits


def _derive_edits(text: str, spans: Sequence[Span], verdict: Verdict) -> list[Edit]:
    new_text = verdict.text or ""
    edits = build_edits(text, verdict.findings)
    if edits and apply_edits(text, edits) == new_text:
        has_cuts = any(finding.action == "cut" for finding in verdict.findings)
        if has_cuts and len(spans) > 1:
            return _build_edits_per_leaf(text, spans, verdict.findings)
        return edits
    # A rule or an engine returned a new text without findings that explain it.
    return [(0, len(text), new_text)] if len(spans) == 1 else diff_texts(text, new_text)


def _build_edits_per_leaf(
    text: str, spans: Sequence[Span], findings: Sequence[Finding]
) -> list[Edit]:
    """Build edits within each leaf: it is a separate field or document, where a cut must end."""
    leaf_ends = [end for _, end in spans]
    findings_by_leaf: dict[Span, list[Finding]] = {}
    for finding in findings:
        for index in range(bisect_left(leaf_ends, finding.start + 1), len(spans)):
            leaf_start, leaf_end = spans[index]
            if leaf_start >= finding.end:
                break
            clipped = finding._replace(
                start=max(finding.start, leaf_start) - leaf_start,
                end=min(finding.end, leaf_end) - leaf_start,
            )
            findings_by_leaf.setdefault(spans[index], []).append(clipped)
    return [
        (leaf_start + start, leaf_start + end, replacement)
        for (leaf_start, leaf_end), leaf_findings in sorted(findings_by_leaf.items())
        for start, end, replacement in build_edits(text[leaf_start:leaf_end], leaf_findings)
    ]
