"""Private keys: JWK, and PEM as a list of lines or with line numbers, diff markers or quotes."""

import base64
import re
import string
from collections.abc import Iterable, Iterator

from ...core.verdicts import Finding, Span
from ..patterns import Pattern, PatternMatch, get_preceding

_BEGIN = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
_END = rb"-----END [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
# The END marker is optional, so a truncated key, as in a stream, matches from its first line.
_PLAIN_KEY = (
    _BEGIN + rb"(\s+[\w-]+: [^\n]{0,80}){0,3}"
    rb"(\s*[A-Za-z0-9+/=]{16,})+((\s+[A-Za-z0-9+/=]+)*\s*-----END [A-Z ]*-----)?"
)
_BASE64_RUN = re.compile(rb"[A-Za-z0-9/][A-Za-z0-9+/]{2,}=*")
_LINE_SUFFIX = re.compile(rb"""[\s"',;+\\|$)}\]]*(<br ?/?>)?""")
# A line ends at a line break, or with its string in a list or a concatenation.
_LINE = re.compile(rb"""(?!\Z)((?:[^\n"']++|["'](?! ?[,+] ?["']))*+)(?:\n|["'] ?[,+] ?["'])?""")
_LINE_LENGTHS = (64, 65, 70, 71)  # PEM's and OpenSSH's, with and without a diff's "+"
_JWK_MEMBER = rb"""["'](d[pq]?|p|qi?|k)["']: ?["']"""  # the private members of a JSON Web Key
_BASE64URL = (string.ascii_letters + string.digits + "-_").encode()
_MAX_JWK_LENGTH = 4000
_MAX_KEY_LENGTH = 16_000
_MAX_SHORT_LINES = 4  # a key's last line, its checksum, or the headers of an encrypted one


def _find_body_spans(lines: Iterable[tuple[int, bytes]]) -> list[Span]:
    """Return the span of the base64 that ends each of `lines`, up to the end of the key."""
    spans: list[Span] = []
    short_spans: list[Span] = []
    short_line_count = 0
    for start, line in lines:
        if not line:
            continue
        if b"-----" in line:
            return spans + short_spans if spans else []
        runs = [
            run for run in _BASE64_RUN.finditer(line) if _LINE_SUFFIX.fullmatch(line, run.end())
        ]
        span = runs and (start + runs[-1].start(), start + runs[-1].end())
        if span and span[1] - span[0] >= 40:
            spans, short_spans, short_line_count = [*spans, *short_spans, span], [], 0
        elif (short_line_count := short_line_count + 1) > _MAX_SHORT_LINES:
            break
        elif span and not runs[-1][0].isdigit():
            short_spans.append(span)
    return spans


def _split_lines(data: bytes, start: int, end: int) -> list[tuple[int, bytes]]:
    return [(line.start(1), line[1]) for line in _LINE.finditer(data, start, end)]


def _find_body_after_marker(data: bytes, start: int, end: int) -> list[Span]:
    body_end = data.find(b"-----", end, end + _MAX_KEY_LENGTH) + 5
    body_end = body_end if body_end > end else end + _MAX_KEY_LENGTH
    return _find_body_spans(_split_lines(data, end, body_end)[1:])


def _find_body_before_marker(data: bytes, start: int, end: int) -> list[Span]:
    min_start = max(start - _MAX_KEY_LENGTH, 0)
    body_start = max(data.rfind(b"-----", min_start, start), min_start)
    return _find_body_spans(reversed(_split_lines(data, body_start, start + 1)[:-1]))


def _validate_unmarked_line(data: bytes, start: int, end: int) -> Iterator[Span | PatternMatch]:
    """Mask a base64 line of PEM length that has no BEGIN or END marker near it."""
    run = data[start:end]
    if run.startswith(b"LS0tLS1CRUdJTi"):  # "-----BEGIN", base64-encoded
        if b"PRIVATE" in base64.b64decode(run[:60]):
            yield start, end
    elif len(run) in _LINE_LENGTHS and not (run.islower() or run.isupper() or run.isdigit()):
        left, right = get_preceding(data, start, 8000), data[end : end + 8000]
        after_begin = left.rpartition(b"-----BEGIN")[2] if b"-----BEGIN" in left else b"-----END"
        next_marker = right.partition(b"-----")[2][:40]
        is_public = b"-----END" not in after_begin or next_marker.startswith(b"END")
        ends_line = _LINE_SUFFIX.fullmatch(right.partition(b"\n")[0][:20])
        if ends_line and not (is_public or left.endswith(b"sha384-") or _is_low_entropy(run)):
            yield PatternMatch(start, end, "mask")


def _validate_jwk_member(data: bytes, start: int, end: int) -> Iterator[Span]:
    if b"kty" in data[max(start - _MAX_JWK_LENGTH, 0) : end + _MAX_JWK_LENGTH]:
        yield start + len(data[start:end].rstrip(_BASE64URL)), end


def _is_low_entropy(run: bytes) -> bool:
    return len(set(run)) < 20 or len(re.findall(rb"[a-z]{4,}", run)) > 6


MARKER_PATTERNS = [
    Pattern("secret.private_key", _PLAIN_KEY, prefilters=(_BEGIN,)),
    Pattern("secret.private_key", _BEGIN, _find_body_after_marker),
    Pattern("secret.private_key", _END, _find_body_before_marker),
    Pattern(
        "secret.private_key",
        _JWK_MEMBER + rb"[\w-]{40,}",
        _validate_jwk_member,
        prefilters=(_JWK_MEMBER,),
    ),
]
_UNMARKED_LINE = Pattern("secret.private_key", rb"[A-Za-z0-9+/]{64,}=*", _validate_unmarked_line)
_BASE64_AS_A = bytes.maketrans((string.ascii_letters + string.digits + "+/").encode(), b"A" * 64)


def find_unmarked_lines(data: bytes) -> Iterable[Finding]:
    """Return the key lines without markers. RE2 is slow on `{64,}`, so `bytes` prefilters."""
    return _UNMARKED_LINE.scan_data(data) if b"A" * 64 in data.translate(_BASE64_AS_A) else ()
