"""Credentials in URLs, connection strings, `Authorization` headers and cookies."""

import re
from collections.abc import Iterable, Iterator

from ...core.verdicts import Span
from ..normalization import NormalizedText
from ..patterns import Pattern, PatternMatch, PrefixPattern
from .classification import is_example, is_generated, is_random
from .syntax import PREVIEW_LENGTH, build_value, find_delimiter

_MAX_HANDLE_LENGTH = 20_000
_MAX_AUTHORITY_LENGTH = 4000
_AUTHORITY_END = re.compile(rb"""[\s"',]|/(?![\w+/=]{0,100}@)""")  # base64 may have a "/"
_WORDS = re.compile(rb"[A-Za-z_-]+")
_PORT = re.compile(rb"\d{2,5}[/?#;]|(?:port|PORT|[:$<{][^/]*)?/")
_COOKIE_NAME = re.compile(rb"(?:; ?)?[\w.-]{1,100}=")
_COOKIE_END = re.compile(rb"""[\s;"']""")
_PARAMETER_END = re.compile(rb"""[\s;"'&<>)\]#,]""")
_GO_DSN = rb"\b\w+:[^\s:\"']+@(tcp|unix)\("


def _parse_url_passwords(text: NormalizedText, prefixes: Iterable[Span]) -> Iterator[PatternMatch]:
    """Yield the password between each of `prefixes`, which ends with a user name, and the host."""
    data = text.plain
    for start, password_start in prefixes:
        end = find_delimiter(
            text, (password_start - 1, password_start), _AUTHORITY_END, _MAX_AUTHORITY_LENGTH
        )
        if (end := data.rfind(b"@", password_start + 4, end)) >= 0:
            value = build_value(text, password_start, end)
            is_user_name = data.endswith(b"/" + value.preview, start, password_start - 1)
            if not (is_user_name or _PORT.match(value.preview) or is_example(value.preview)):
                yield PatternMatch(*value.span, "redact", True)


def _validate_go_dsn(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    start, end = data.index(b":", start) + 1, data.rindex(b"@", start, end)
    if not is_example(data[start:end][:PREVIEW_LENGTH]):
        yield PatternMatch(start, end, "redact", True)


def _validate_authorization(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    start = data.rindex(b" ", start, end) + 1
    preview = data[start:end][:PREVIEW_LENGTH]
    if (is_generated(preview) or not _WORDS.fullmatch(preview)) and not is_example(preview):
        yield PatternMatch(start, end, "redact", True)


def _mask_handle(
    text: NormalizedText, start: int, end: int, min_length: int
) -> Iterator[PatternMatch]:
    value = build_value(text, start, end)
    if end - start >= min_length and is_random(value.preview) and not is_example(value.preview):
        yield PatternMatch(*value.span, "mask", True)


def _parse_cookies(text: NormalizedText, headers: Iterable[Span]) -> Iterator[PatternMatch]:
    """Yield the random values in the list of cookies after each of `headers`."""
    end = 0
    for _, index in headers:
        while index >= end and (name := _COOKIE_NAME.match(text.plain, index)):
            index = end = find_delimiter(text, name.span(), _COOKIE_END, _MAX_HANDLE_LENGTH)
            yield from _mask_handle(text, name.end(), end, min_length=12)


def _parse_parameters(text: NormalizedText, prefixes: Iterable[Span]) -> Iterator[PatternMatch]:
    """Yield the random value of the URL parameter or cookie after each of `prefixes`."""
    end = 0
    for prefix in prefixes:
        if (start := prefix[1]) >= end:
            end = find_delimiter(text, prefix, _PARAMETER_END, _MAX_HANDLE_LENGTH)
            length = len(text.plain[start:end].rstrip(b".:!?}`"))
            yield from _mask_handle(text, start, start + length, min_length=16)


def _validate_link_token(data: bytes, start: int, end: int) -> Iterator[PatternMatch]:
    start = data.rindex(b"/", start, end) + 1
    preview = data[start:end][:PREVIEW_LENGTH]
    if is_random(preview) and not is_example(preview):
        yield PatternMatch(start, end, "mask", True)


_ACTION_PATH = rb"(?i)/[\w-]*(reset|verify|confirm|invite|magic)[\w-]*/"
PATTERNS = [
    PrefixPattern(
        "secret.url_password",
        rb"""://[^\s:/"']*:|(jdbc:oracle:\w+:|\b(sqlplus|expdp|impdp) )\w+/""",
        parser=_parse_url_passwords,
    ),
    Pattern("secret.url_password", _GO_DSN, _validate_go_dsn, prefilters=(rb"@(tcp|unix)\(",)),
    Pattern(
        "secret.authorization",
        rb"""(\bBearer|(?i:authorization["']?([:=,] *| +)["']?(basic|bearer|token)))"""
        rb" [\w.~+/-]{14,}=*",
        _validate_authorization,
    ),
    PrefixPattern(
        "secret.cookie", rb"""(?i)(cookies?["']?[:=] *|--cookie )["']?""", parser=_parse_cookies
    ),
    PrefixPattern(
        "secret.cookie",
        rb"(?i)(\b|_)(session|sessionid|jsessionid|phpsessid|sid)=",
        parser=_parse_parameters,
    ),
    PrefixPattern(
        "secret.link", rb"(?i)[?&]([\w-]*(sig|signature|hmac)|code)=", parser=_parse_parameters
    ),
    Pattern(
        "secret.link",
        _ACTION_PATH + rb"(\w{1,8}/)?[\w-]{20,}",
        _validate_link_token,
        prefilters=(_ACTION_PATH,),
    ),
]
