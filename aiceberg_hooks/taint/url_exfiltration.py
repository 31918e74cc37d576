"""Detects images and links that would send data to a third party when an answer is rendered."""

import re
from collections.abc import Callable
from functools import cache
from urllib.parse import unquote

from ..core.text_edits import apply_edits, build_redactions
from ..core.verdicts import PASSED, Action, Finding, Verdict
from ..messages.urls import (
    Destination,
    find_nested_urls,
    get_registrable_domain,
    is_ambiguous_url,
    is_loopback_host,
    normalize_url,
    parse_hostname,
)
from .allowlist import Allowlist
from .markup import UrlReference, find_markup_start, find_url_references
from .provenance import ProvenanceTracker

# A query, parameters in a path or fragment, or user information.
_PARAMETERS = re.compile(r"\?.|=|^[^/]*@")
_WORD = re.compile(r"[^\W_]{3,}")
_ENCODED_WORD = re.compile(r".{24}|\d{9}|(?=.{12}).*\d[a-z]+\d")
_MIN_COPIED_WORD_COUNT = 3  # in a path, this many words from the conversation are data
_MAX_PATH_WORD_COUNT = 30


def make_url_detector(
    allowlist: Allowlist, on_flag: str
) -> Callable[[ProvenanceTracker, str, bool], Verdict]:
    """Return a detector that redacts such URLs, or flags them if `on_flag` is `"observe"`.

    In a text that untrusted content may have influenced, it keeps a URL that appeared verbatim in
    the conversation. It reports any other image, and any other link that carries data.
    """
    action: Action = "flag" if on_flag == "observe" else "redact"

    def detect_exfiltration_urls(
        tracker: ProvenanceTracker, text: str, is_tainted: bool
    ) -> Verdict:
        if not (references := find_url_references(text)):
            return PASSED
        classifier = _UrlClassifier(tracker, allowlist, is_tainted)

        def build_findings(references: list[UrlReference]) -> list[Finding]:
            return [
                Finding("flow.image" if is_loaded else "flow.link", start, end, action)
                for start, end, url, is_loaded in references
                if classifier.can_exfiltrate(url, is_loaded=is_loaded)
            ]

        if not (findings := build_findings(references)):
            return PASSED
        # A redaction can change how the remaining text renders, for example by ending a code span.
        redacted_text = apply_edits(text, build_redactions(findings, (action,)))
        if remaining := build_findings(find_url_references(redacted_text)):
            findings = [remaining[0]._replace(start=find_markup_start(text), end=len(text))]
        reason = "the URL appears in no source, and can carry data out of the conversation"
        return Verdict(findings=tuple(dict.fromkeys(findings)), reason=reason)

    return detect_exfiltration_urls


class _UrlClassifier:
    """Classifies the URLs of one answer. Each text is looked up in the sources once."""

    def __init__(self, tracker: ProvenanceTracker, allowlist: Allowlist, is_tainted: bool) -> None:
        self._allowlist = allowlist
        self._is_tainted = is_tainted
        self._appears_in_sources = cache(tracker.appears_in_sources)
        self._is_trusted = cache(tracker.is_trusted)

    def can_exfiltrate(self, url: str, *, is_loaded: bool) -> bool:
        if not (self._is_tainted or self._is_suggested_host(parse_hostname(url))):
            return False
        normalized_url = normalize_url(url).removeprefix("mailto:")
        spellings = (normalized_url, unquote(normalized_url), normalized_url.replace("&", "&amp;"))
        if any(map(self._appears_in_sources, spellings)):
            return False
        if url[:7].lower() == "mailto:" and "?" not in url:
            local_part, _, domain = normalized_url.rpartition("@")
            url = f"//{domain}/{local_part}"
        return is_loaded or is_ambiguous_url(url) or self._carries_data(url)

    def _carries_data(self, url: str) -> bool:
        host, normalized_url = parse_hostname(url), unquote(normalize_url(url))
        domain = get_registrable_domain(host)
        if any(not self._is_trusted_host(parse_hostname(u)) for u in find_nested_urls(url)):
            return True
        if is_loopback_host(host):
            return False
        if _PARAMETERS.search(normalized_url):
            return True
        if self._allowlist.has(Destination("host", host)):
            return False  # no third party reads the paths that are requested from this host
        if self._is_suggested_host(host):
            return True  # anything that the model added may be data
        subdomain = "" if self._appears_in_sources(host) else host.removesuffix(domain)
        words = _WORD.findall(f"{subdomain} {self._get_added_path(normalized_url)}")
        return (
            len(words) > _MAX_PATH_WORD_COUNT
            or any(map(_ENCODED_WORD.match, words))
            or sum(map(self._appears_in_sources, set(words))) >= _MIN_COPIED_WORD_COUNT
        )

    def _is_suggested_host(self, host: str) -> bool:
        """Return whether only untrusted content named the site of `host`."""
        domain = get_registrable_domain(host)
        return self._appears_in_sources(domain) and not self._is_trusted_host(host)

    def _is_trusted_host(self, host: str) -> bool:
        return self._allowlist.has(Destination("host", host)) or any(
            self._is_trusted(Destination("host", name))
            for name in (host, get_registrable_domain(host))
        )

    def _get_added_path(self, normalized_url: str) -> str:
        """Return the path segments that follow the longest prefix that appeared in a source."""
        segments = normalized_url.split("/", _MAX_PATH_WORD_COUNT)
        known_count = 1
        while known_count < len(segments) and self._appears_in_sources(
            "/".join(segments[: known_count + 1])
        ):
            known_count += 1
        return "/".join(segments[known_count:])
