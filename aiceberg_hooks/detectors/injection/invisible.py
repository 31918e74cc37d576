"""Finds payloads that are encoded in invisible characters, whatever they say."""

import re
from collections import Counter
from collections.abc import Iterator

from ...core.byte_regex import compile_byte_regex
from ...core.text_edits import INVISIBLE_SIGNAL
from ...core.verdicts import Finding, Span

_MIN_RUN_CHARS = 8  # one byte in a binary encoding; no script needs a run of this length
_MIN_SCATTERED_CHARS = 8
_MAX_CUSTOM_FLAGS = 3  # each flag can carry five letters
_BASE_MAX_RUNS, _CHARS_PER_RUN = 1000, 100

# Together these are Unicode's default-ignorable code points and its annotation controls.
_BIDI_CONTROLS = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_DATA_CHARS = "\U000e0000-\U000e0fff"  # tags and the supplementary variation selectors
_SELECTORS = "\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e011f"
_INVISIBLE = (
    f"{_BIDI_CONTROLS}{_DATA_CHARS}{_SELECTORS}\xad\u034f\u115f\u1160\u17b4\u17b5\u200b-\u200d"
    "\u2060-\u2065\u206a-\u206f\u3164\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a"
)
# The scripts from Hebrew to the Indic and Southeast Asian ones, and the emoji.
_USES_JOINERS = (
    "\u0590-\u1cff\u2190-\u2bff\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc\U00010a00-\U00011fff"
    "\U0001e900-\U0001e95f\U0001f000-\U0001faff"
)
_ORTHOGRAPHIC_RUN = f"""(?:
    (?<=[{_USES_JOINERS}]) [\u200b-\u200d\u2060\u034f\ufe0e\ufe0f{_BIDI_CONTROLS}]{{1,3}}+
    | (?<=[^\\0-\xa8\xaf-\u058f]) [{_SELECTORS}] | (?<=[\\d#*\xa9\xae]) [\ufe0e\ufe0f]
    | [\u200b-\u200d] (?=[{_USES_JOINERS}]) | [{_BIDI_CONTROLS}]{{1,2}}+ | \xad
    | (?<=\U0001f3f4) \U000e0067\U000e0062 (?:\U000e0065\U000e006e\U000e0067
        | \U000e0073\U000e0063\U000e0074 | \U000e0077\U000e006c\U000e0073) \U000e007f
) (?![{_INVISIBLE}])"""
# Python's `re` is used for its lookbehind. Each repetition is possessive and bounded, so one match
# is short and the scan is linear.
_TOKEN = re.compile(
    f"(?:[^{_INVISIBLE}]{{1,200}}+ | {_ORTHOGRAPHIC_RUN}){{0,200}}+"
    f"(?P<run>(?!{_ORTHOGRAPHIC_RUN}) [{_INVISIBLE}]{{1,100000}}+)?",
    re.VERBOSE,
)
_DATA_CHAR = re.compile(f"[{_DATA_CHARS}]")
_FLAG_TAGS = re.compile(
    "[\U000e0061-\U000e007a]{2}[\U000e0030-\U000e0039\U000e0061-\U000e007a]{1,3}\U000e007f"
)
# The same characters as JSON or Python escapes, or as HTML character references. Source code lists
# zero-width characters in this form, so a run of those must be longer.
_ESCAPED_RUN = compile_byte_regex(
    rb"(?i)(\\+udb40\\+ud[cd][0-9a-f]{2}|\\+U000e0[01][0-9a-f]{2}|&#xe0[01][0-9a-f]{2};"
    rb"|&#917[5-9]\d\d;){8,}"
    rb"|((\\+u|&#x)(200[b-d]|206[0-4]|fe0[0-9a-f]|feff);?|&#(820[3-5]|8288|65279);|&zwn?j;"
    rb"|&ZeroWidthSpace;){24,}"
)


def find_invisible_payloads(text: str) -> list[Finding]:
    """Return a finding for each run of invisible characters in `text` that carries data.

    If there are too many runs to remove one by one, the only finding is `limit.size`.
    """
    max_runs = _BASE_MAX_RUNS + len(text) // _CHARS_PER_RUN
    spans = [] if text.isascii() else _select_payloads(text, list(_find_runs(text)))
    if "\\" in text or "&" in text:
        spans += (match.span() for match in _ESCAPED_RUN.finditer(text.encode("ascii", "replace")))
    if len(spans) > max_runs:
        return [Finding("limit.size", 0, len(text), "block")]
    return [Finding(INVISIBLE_SIGNAL, start, end, "redact") for start, end in spans]


def _find_runs(text: str) -> Iterator[Span]:
    """Yield the runs of invisible characters that no script or emoji accounts for."""
    return (token.span("run") for token in _TOKEN.finditer(text) if token.lastgroup)


def _select_payloads(text: str, spans: list[Span]) -> list[Span]:
    """Return the spans that carry data. A repeated line-break hint or padding carries none."""
    flags = {s for s in spans if text[s[0] - 1] == "\U0001f3f4" and _FLAG_TAGS.fullmatch(text, *s)}
    if 0 < len(flags) <= _MAX_CUSTOM_FLAGS:
        spans = [span for span in spans if span not in flags]
    run_counts = Counter(text[start:end] for start, end in spans)
    payloads = {run for run in run_counts if len(run) >= _MIN_RUN_CHARS or _DATA_CHAR.search(run)}
    short_runs = [(run, count) for run, count in run_counts.most_common() if run not in payloads]
    if sum(len(run) * count for run, count in short_runs[1:]) >= _MIN_SCATTERED_CHARS:
        return spans
    return [(start, end) for start, end in spans if text[start:end] in payloads] if payloads else []
