"""Converts findings to text edits: redactions, and removals that keep the format valid."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from .fields import Field, parse_fields
from .injection_spans import InjectionSpanFinder, StepBudget
from .regex_windows import iter_matches
from .verdicts import Action, Finding, Span

type Edit = tuple[int, int, str]
"""Start offset, end offset and replacement text."""

REDACTED = "[REDACTED:"
REMOVAL_MARKER = (
    "(a passage was withheld by a safety check)"  # needs no quoting in JSON, YAML or CSV
)
INVISIBLE_SIGNAL = "injection.invisible"  # redacted without a marker: the visible text is unchanged

_EDIT_MARKER = re.compile(rf"{re.escape(REDACTED)}[\w.-]+\]|(?i:{re.escape(REMOVAL_MARKER[1:-1])})")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8}|\n *|.)|''", re.DOTALL)


def build_edits(text: str, findings: Sequence[Finding]) -> list[Edit]:
    """Return the sorted, disjoint edits for the `redact` and `cut` findings in `text`."""
    edits = _quote_number_edits(text, build_redactions(findings))
    if edits and not edits[0][2] and not apply_edits(text, edits).strip():
        edits = [(0, len(text), f"{REDACTED}{INVISIBLE_SIGNAL}]")]  # providers reject empty content
    if removals := [finding for finding in findings if finding.action == "cut"]:
        edits = _merge_edits(
            [*((*span, REMOVAL_MARKER) for span in _find_removal_spans(text, removals)), *edits]
        )
    return edits


def build_redactions(
    findings: Iterable[Finding], actions: tuple[Action, ...] = ("redact",)
) -> list[Edit]:
    """Return a `[REDACTED:signal]` edit for each finding whose action is in `actions`."""
    return _merge_edits(
        (f.start, f.end, "" if f.signal == INVISIBLE_SIGNAL else f"{REDACTED}{f.signal}]")
        for f in findings
        if f.action in actions
    )


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` with `edits` applied. They must be sorted and disjoint."""
    parts: list[str] = []
    offset = 0
    for start, end, replacement in edits:
        parts += (text[offset:start], replacement)
        offset = end
    return "".join((*parts, text[offset:]))


def find_edit_markers(text: str) -> list[str]:
    """Return the redaction and removal markers in `text`."""
    return [match[0] for match in iter_matches(_EDIT_MARKER, text)]


def shift_findings(findings: Iterable[Finding], edits: Sequence[Edit]) -> tuple[Finding, ...]:
    """Return `findings` with their offsets mapped to the text that results from `edits`."""
    starts = [start for start, _, _ in edits]
    shifts = list(accumulate(len(replacement) - (end - start) for start, end, replacement in edits))

    def shift_offset(offset: int, is_end: bool) -> int:
        index = bisect_right(starts, offset - is_end) - 1
        if index < 0:
            return offset
        _, end, replacement = edits[index]
        is_inside = offset < end and not is_end
        return max(offset, end) + shifts[index] - (len(replacement) if is_inside else 0)

    return tuple(
        f._replace(start=shift_offset(f.start, False), end=shift_offset(f.end, True))
        for f in findings
    )


def invert_edits(text: str, edits: Iterable[Edit]) -> list[Edit]:
    """Return the edits that restore `text` from the result of `edits`."""
    inverse, shift = [], 0
    for start, end, replacement in edits:
        inverse.append((start + shift, start + shift + len(replacement), text[start:end]))
        shift += len(replacement) - (end - start)
    return inverse


def _quote_number_edits(text: str, edits: list[Edit]) -> list[Edit]:
    """Quote each marker that replaces a number in JSON, so that the JSON stays valid."""
    if not any(text[start:end].isdigit() for start, end, _ in edits):
        return edits
    bare_fields = {f[:2] for f in parse_fields(text) or () if not (f.quote or f.is_yaml)}
    return [(*edit[:2], f'"{edit[2]}"') if edit[:2] in bare_fields else edit for edit in edits]


def _merge_edits(edits: Iterable[Edit]) -> list[Edit]:
    """Sort `edits`, and merge those that overlap."""
    merged: list[Edit] = []
    for start, end, replacement in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2] or replacement)
        else:
            merged.append((start, end, replacement))
    return merged


def _find_removal_spans(text: str, removals: list[Finding]) -> Iterator[Span]:
    fields = parse_fields(text) or []
    ends = [field.end for field in fields]
    budget = StepBudget.for_text(text)
    span_finders: dict[Field, InjectionSpanFinder] = {}
    expanded_end = 0  # an exact span may end at a trigger phrase, which must still be expanded
    removed_end = 0
    for finding in sorted(removals, key=lambda finding: finding.start):
        covered_end = expanded_end if finding.is_trigger_phrase else removed_end
        if finding.end <= covered_end:
            continue
        first_index = bisect_right(ends, max(finding.start, covered_end))
        for field in _find_overlapping_fields(text, finding, fields, first_index):
            start, end = max(finding.start, field.start), min(finding.end, field.end)
            if finding.is_trigger_phrase and start < end:
                if field not in span_finders:
                    is_folded = field.is_yaml and field.quote != "|"
                    span_finders[field] = InjectionSpanFinder(
                        text[field.start : field.end], budget, is_folded=is_folded
                    )
                base = field.start
                span = span_finders[field].expand_span(start - base, end - base, finding.signal)
                start, end = base + span[0], base + span[1]
                expanded_end = end
            if field.quote:
                min_start = max(field.start, min(removed_end, field.end))
                start, end = _align_to_escapes(text, field, min_start, start, end)
            removed_end = max(removed_end, end)
            yield start, end


def _find_overlapping_fields(
    text: str, finding: Finding, fields: list[Field], first_index: int
) -> list[Field]:
    """Return the fields that `finding` overlaps. Prose that parses as YAML is one field."""
    overlapping = []
    for field in (fields[index] for index in range(first_index, len(fields))):
        if field.start >= finding.end:
            break
        if field.is_yaml and not field.quote and text.startswith(":", field.end):
            return [Field(0, len(text))]
        if field.quote or field.is_yaml:
            overlapping.append(field)
    return overlapping or [Field(0, len(text))]


def _align_to_escapes(text: str, field: Field, min_start: int, start: int, end: int) -> Span:
    """Widen the span so that it splits no escape sequence. `min_start` is outside of any."""
    for escape in _ESCAPE.finditer(text, min_start, min(end + 10, field.end)):
        if escape.start() < start < escape.end():
            start = escape.start()
        if escape.start() < end < escape.end():
            end = escape.end()
    return start, end
