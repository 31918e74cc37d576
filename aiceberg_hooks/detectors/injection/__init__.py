"""Rule-based detection of prompt injection: trigger phrases, hidden HTML and invisible payloads."""

from bisect import bisect_right
from collections.abc import Iterator

from ...core.events import Role
from ...core.text_edits import INVISIBLE_SIGNAL
from ...core.verdicts import Finding
from ..normalization import DELETED, NormalizedText
from . import hidden_html, invisible, rules
from .rules import compile_rules

__all__ = ["SIGNALS", "compile_rules", "find_injections"]

SIGNALS = frozenset([*rules.SIGNALS, hidden_html.SIGNAL, INVISIBLE_SIGNAL])


def find_injections(text: str, normalized: NormalizedText, role: Role) -> Iterator[Finding]:
    """Yield the injection findings in `text`, whose normalized form is `normalized`."""
    triggers = list(rules.scan_rules(normalized, role))
    if payloads := invisible.find_invisible_payloads(text):
        # A payload inside a trigger phrase would hide the phrase until the payload is removed.
        visible = bytearray(normalized.aligned)
        for payload in payloads:
            visible[payload.start : payload.end] = DELETED * (payload.end - payload.start)
        if visible != normalized.aligned:
            triggers += rules.scan_rules(NormalizedText(bytes(visible)), role)
        trigger_spans = {(trigger.start, trigger.end) for trigger in triggers}
        yield from (p for p in payloads if (p.start, p.end) not in trigger_spans)
    yield from triggers

    if role in rules.UNTRUSTED_ROLES:
        triggers.sort(key=lambda trigger: trigger.end)
        for finding in hidden_html.find_hidden_instructions(text):
            # A finding that contained a trigger phrase would replace it, and so its expansion.
            index = bisect_right(triggers, finding.start, key=lambda trigger: trigger.end)
            if index == len(triggers) or triggers[index].start >= finding.end:
                yield finding
            elif triggers[index].start > finding.start:
                yield finding._replace(end=triggers[index].start + 1)
