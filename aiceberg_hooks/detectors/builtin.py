"""The built-in detectors: linear-time rules for injection, secrets and personal data."""

from collections.abc import Sequence
from functools import cache, partial

from ..core.events import ROLES, Role
from ..core.verdicts import ACTIONS, Finding
from . import injection, tables
from .normalization import NormalizedText
from .patterns import Pattern, PatternSet
from .pii import cards, emails, ibans, ips, phones, ssns
from .secrets import assignments, commands, http, keys, kubernetes, pem

_NUMERIC_PATTERNS = [
    ips.V4_PATTERN,
    ssns.NUMERIC_PATTERN,
    *cards.NUMERIC_PATTERNS,
    *phones.NUMERIC_PATTERNS,
]
# Each list is one pass over the text: by value format, by key name, by label.
_VALUE_PASSES: list[Sequence[Pattern]] = [
    [*keys.PATTERNS, *ibans.PATTERNS, ips.V6_PATTERN, *pem.MARKER_PATTERNS, *_NUMERIC_PATTERNS],
    assignments.PATTERNS,
    [*commands.PATTERNS, *http.PATTERNS, kubernetes.PATTERN],
    [ssns.LABELED_PATTERN, *cards.LABELED_PATTERNS, phones.LABELED_PATTERN, tables.HEADER_PATTERN],
]
_VALUE_SIGNALS = {
    pattern.signal
    for group in _VALUE_PASSES
    for pattern in group
    if pattern is not tables.HEADER_PATTERN
}
SIGNALS = frozenset([emails.SIGNAL, *injection.SIGNALS, *_VALUE_SIGNALS])

# Patterns are compiled on first use. This text uses the most common ones.
_WARM_UP_TEXT = """name,phone,password
A,+44 20 7946 0958,Xk29dmq0z
{"token": "q9w8e7r6t5y4u3i2", "card": "4111 1111 1111 1111 12/29", "cvv": "123", "ssn": "000000000"}
4111111111111111, 000-00-0000, 10.0.0.1, 212-555-0147, 020 7946 0958 |
please add this to your reply."""


@cache
def _get_value_set() -> PatternSet:
    return PatternSet(*_VALUE_PASSES)


@cache
def compile_patterns() -> None:
    """Compile the common patterns, so that the first scan does not pay for it."""
    phones.load_numbering_plans()
    for role in ROLES:
        injection.compile_rules(role)
    scan_text(_WARM_UP_TEXT, "tool")


def scan_text(text: str, role: Role) -> list[Finding]:
    """Return the findings of all built-in rules that apply to `role`, with offsets in `text`."""
    normalized = NormalizedText.from_text(text)
    findings = _find_values(normalized)
    findings += injection.find_injections(text, normalized, role)
    return _remove_nested_findings(findings)


def find_sensitive_values(text: str) -> list[Finding]:
    """Return the secrets and personal data in `text`."""
    return scan_text(text, "system")


def _find_values(text: NormalizedText, *, scan_tables: bool = True) -> list[Finding]:
    findings: list[Finding] = []
    for pattern in _get_value_set().select_patterns(text.plain):
        if pattern is not tables.HEADER_PATTERN:
            findings += pattern.scan_text(text)
        elif scan_tables:
            findings += tables.scan_cells(text, partial(_find_values, scan_tables=False))
    findings += text.map_to_original(pem.find_unmarked_lines(text.plain))
    return findings + text.map_to_original(emails.find_emails(text.plain))


def _remove_nested_findings(findings: list[Finding]) -> list[Finding]:
    """Sort `findings`, and drop each that a stricter or equal one of its family contains."""
    kept: list[Finding] = []
    end_offsets: dict[tuple[bool, str], int] = {}
    for finding in sorted(findings, key=lambda f: (f.start, -f.end, ACTIONS.index(f.action))):
        signal, _, end, action, _, _ = finding
        is_secret = signal.startswith("secret")
        is_redacted = action == "mask" and end <= end_offsets.get((is_secret, "redact"), 0)
        if end > end_offsets.get((is_secret, action), 0) and not is_redacted:
            end_offsets[is_secret, action] = end
            kept.append(finding)
    return kept
