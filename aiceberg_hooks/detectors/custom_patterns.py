"""The detector for a policy's own phrases and patterns."""

import re
import unicodedata
from typing import Any

import re2

from ..core.errors import ConfigError
from ..core.events import Role
from ..core.policy import Policy
from ..core.verdicts import Finding
from .confusables import encode_skeleton
from .normalization import NormalizedText
from .patterns import Pattern, PatternSet


class CustomPatternDetector:
    """Finds a policy's phrases in the normalized text, and its RE2 patterns in the original."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._regexes = [
            (name, _compile_regex(name, regex)) for name, regex in policy.patterns.items()
        ]
        phrases = (p for p in policy.phrases if NormalizedText.from_text(p).plain.strip())
        self._phrases = {_build_phrase_pattern(p): p for p in phrases}
        self._phrase_set = PatternSet(list(self._phrases))

    def __bool__(self) -> bool:
        return bool(self._regexes or self._phrases)

    def find(self, text: str, role: Role) -> list[Finding]:
        """Return the matches in `text` that apply to `role`."""
        findings = []
        for signal, regex in self._regexes:
            matches = regex.finditer(text.encode("utf-8", "replace").decode())
            findings += [
                Finding(signal, match.start(), match.end(), "block")
                for match in matches
                if match.end() > match.start()
            ]
        if self._phrases:
            normalized = NormalizedText.from_text(text)
            for pattern in self._phrase_set.select_patterns(normalized.folded):
                findings += normalized.map_to_original(
                    finding
                    for finding in pattern.scan_data(normalized.folded)
                    if _has_letters_of(self._phrases[pattern], normalized, finding)
                )
        if role == "system":  # a system prompt may use blocked phrases; values are still hidden
            hiding_actions = ("redact", "mask")
            return [
                f for f in findings if self._policy.action_for(f.signal, None) in hiding_actions
            ]
        return findings


def _compile_regex(signal: str, regex: Any) -> Any:
    options = re2.Options()
    options.log_errors = False
    if not isinstance(regex, str):
        raise ConfigError(f"the pattern for {signal!r} must be one string, not {regex!r}")
    try:
        return re2.compile(regex, options)
    except re2.error as error:
        raise ConfigError(f"the pattern for {signal!r} is not valid RE2: {error}") from None


def _build_phrase_pattern(phrase: str) -> Pattern:
    """Return the rule that matches `phrase` in folded text, in any case and with any spacing."""
    normalized = NormalizedText.from_text(phrase)
    regex = b""
    for word in re.finditer(rb"\S+", normalized.folded):
        regex += rb"[\s_*+-]+" if regex else b""
        for index in range(*word.span()):
            # The two cases of a non-Latin letter can resemble different ASCII letters.
            char = normalized.get_character(index)
            cases = NormalizedText(encode_skeleton(char + char.upper()[0] + char.lower()[0])).folded
            regex += b"[%b]" % b"".join(b"\\x%02x" % byte for byte in cases)
    folded = normalized.folded.strip()
    is_ascii = folded.isascii()  # other scripts inflect words, or do not separate them
    start, end = (rb"\b" if is_ascii and e.isalnum() else b"" for e in (folded[:1], folded[-1:]))
    return Pattern("phrase", start + regex + end, action="block")


def _has_letters_of(phrase: str, text: NormalizedText, match: Finding) -> bool:
    """Return False if `match` is a hash collision: non-ASCII characters share skeleton bytes."""
    letters = unicodedata.normalize("NFKD", phrase.casefold())
    return all(
        unicodedata.normalize("NFKD", text.get_character(index).casefold())[:2] in letters
        for index in range(match.start, match.end)
        if text.plain[index] > 127
    )
