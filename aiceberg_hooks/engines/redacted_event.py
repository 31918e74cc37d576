"""Redaction of an event before an external engine receives it, and the inverse offset mapping."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from ..core.events import Event
from ..core.text_edits import (
    Edit,
    apply_edits,
    build_edits,
    build_redactions,
    invert_edits,
    shift_findings,
)
from ..core.verdicts import Finding, Verdict


class RedactedEvent:
    """A copy of `event` without the spans of those `findings` whose action is `redact` or `mask`.

    Attributes:
        event: The redacted event, which may leave the process.
    """

    def __init__(self, event: Event, findings: Iterable[Finding]) -> None:
        self._original_text = event.text
        self._edits: list[Edit] = build_redactions(findings, ("redact", "mask"))
        self.event = event
        if self._edits:
            replacements = {event.text[start:end]: marker for start, end, marker in self._edits}
            is_tool_call = event.side == "input" and event.tool_call_id
            arguments = _replace_values(event.tool_args, replacements) if is_tool_call else {}
            text = apply_edits(event.text, self._edits)
            self.event = replace(event, text=text, tool_args=arguments, calls_run=())

    def map_to_original(self, verdict: Verdict) -> Verdict:
        """Convert `verdict`, whose offsets refer to the redacted text, to the original text."""
        if not (self._edits and verdict.findings):
            return verdict
        findings = shift_findings(verdict.findings, invert_edits(self._original_text, self._edits))
        text = verdict.text
        if text == _apply_findings(self.event.text, verdict.findings):
            text = _apply_findings(self._original_text, findings)
        return replace(verdict, findings=findings, text=text)


def merge_verdicts(text: str, first: Verdict, second: Verdict) -> Verdict:
    """Merge two verdicts on `text` into one that has the redactions and removals of both."""
    merged = first.merge(second)
    if first.text is None or second.text is None:
        return merged
    if second.text != _apply_findings(text, second.findings):
        return merged  # `second.text` is a custom rewrite of the text that `first` had redacted
    return replace(merged, text=_apply_findings(text, merged.findings))


def _apply_findings(text: str, findings: tuple[Finding, ...]) -> str:
    return apply_edits(text, build_edits(text, findings))


def _replace_values(data: Any, replacements: Mapping[str, str]) -> Any:
    """Replace each key of `replacements` in the keys and scalars of `data`, in linear time."""
    markers = {_encode_text(value): marker for value, marker in replacements.items() if value}
    matcher = BytesAhoCorasick([*markers], MatchKind.LeftmostLongest, Implementation.ContiguousNFA)

    def redact_item(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {redact_item(key): redact_item(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [redact_item(element) for element in item]
        encoded, parts, offset = _encode_text(str(item)), [], 0
        for _, start, end in matcher.find_matches_as_indexes(encoded):
            parts += [encoded[offset:start], _encode_text(markers[encoded[start:end]])]
            offset = end
        return (
            b"".join([*parts, encoded[offset:]]).decode(errors="surrogatepass") if parts else item
        )

    return redact_item(data)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
