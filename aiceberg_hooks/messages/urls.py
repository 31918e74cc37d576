"""Extraction and normalization of destinations: hosts, e-mail addresses, and account numbers."""

import base64
import ipaddress
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import ada_url
from publicsuffixlist import PublicSuffixList

from ..core.regex_windows import find_match, iter_matches

# Loaded on import, so that no event loop reads the file. Host keys are Unicode, not punycode.
_PUBLIC_SUFFIXES = PublicSuffixList(accept_encoded_idn=False)
_RESERVED_TLD = re.compile("example|test|invalid|internal|local|localhost|lan|corp")
# Most generic TLDs are also attribute names (`logger.info`, `user.email`), and some country codes
# are file extensions (`report.md`). In free text, those need a scheme, `www.` or a path.
_UNAMBIGUOUS_TLD = re.compile(
    r"com|org|net|edu|gov|mil|int|biz|app|dev|xyz|site|online|cloud|tech|shop|top|club|onion"
    r"|example|test|invalid|(?!md|py|sh|rs|so|cc|ps|pm|mk|ml|tf|id|is|as|do|to)[a-z]{2}|[^a-z]+"
)

_SCHEME = r"(?:(?:https?|ftp|wss?):[/\\]*+|[a-z][a-z0-9+]{1,20}://)"
_URL_PREFIX = re.compile(rf"{_SCHEME}|[/\\]{{2,}}", re.IGNORECASE)
_URL_START = re.compile(
    rf"""(?<![a-z0-9]){_SCHEME}(?=[\w\[%]) | (?<![\w:/])//(?=[\w-]++\.\w)
    | (?<![\w@-])(?<![\w-]\.)(?P<host>[\w-]++(?:\.[\w-]++)++)(?![\w.%+'-]{{0,64}}@)""",
    re.VERBOSE | re.IGNORECASE,
)
# Ends at a delimiter, at the `](` of a Markdown link, or at an escaped line break.
_URL_REMAINDER = re.compile(r"""(?:(?!\]\(|\\[nrt]\b)[^\s"'<>`\u3000-\u303f\uff00-\uffef])*+""")
_PATH_START = re.compile(r":\d{2,5}/|[/?][^\s)]")  # `main.py:42` has a line number, not a port
_CODE_OPERATOR = re.compile(r"\(|\[\S| ?=")
_IPV4 = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_URL_LIST_SEPARATOR = re.compile(r"(?<![\s,;])[\s,;]++(?=https?://)", re.IGNORECASE)
_RFC_3986_AUTHORITY = re.compile(r"(?:[\w.~%!$&*+,;=:-]*+@)?[^\s@\\]+")
_BASE64_URL = re.compile(r"aHR0c[\w+/-]+", re.ASCII)  # "http" in Base64
_C0_CONTROL_OR_SPACE = "".join(map(chr, range(33)))

_EMAIL = re.compile(r"(?<![\w.%+-])\w[\w.%+'-]{0,63}@(?:[\w-]{1,63}\.){1,30}[^\W\d_][\w-]{1,23}")
_NUMBER = re.compile(
    r"""(?<![\w.:/-])(?:[A-Za-z]{2}\d\d(?:\ ?[A-Z]{4}|[A-Za-z]{0,4})(?:\ ?\d){7,32}[A-Z]{0,3}
    | 0x[0-9a-fA-F]{40} | bc1\w{25,60} | \+?\(?\d(?:[ ().-]{0,2}\d){6,30})(?![\w:/]|[.,]\d)""",
    re.VERBOSE,
)
_DATE_OR_AMOUNT = re.compile(
    r"\d{4}([-.])\d\d?\1\d\d?\b|\d\d?([-.])\d\d?\2\d{4}\b|\d+\.\d+$|\d{7}$|\d{4} ?- ?\d{4}$"
)
_INTEGER_LITERAL = re.compile(r"\(?[1-9]\d*")
_NATIONAL_DIGIT_COUNT = 9
_MAX_HOST_LENGTH = 1000  # DNS allows 253; IDNA processing is superlinear in a label's length
_MAX_NESTING_DEPTH = 4


class UrlSpan(NamedTuple):
    """The offsets of a URL in a text."""

    start: int
    end: int


class Destination(NamedTuple):
    """A destination, normalized so that two spellings of it compare equal.

    Checkpoints store digests of `key`, so its format must not change.
    """

    kind: Literal["email", "host", "number"]
    key: str


def find_urls(text: str, *, is_destination_field: bool = False) -> Iterator[UrlSpan]:
    """Yield the URLs and bare hosts in `text`. See `find_destinations` for the keyword."""
    offset = 0 if "." in text or ":" in text else len(text)
    while match := find_match(_URL_START, text, offset):
        offset = match.end()
        if match["host"] and not _is_bare_host(match, is_destination_field):
            continue
        remainder = _URL_REMAINDER.match(text, offset)
        offset = remainder.end() if remainder else offset
        url = _strip_trailing_punctuation(text[match.start() : offset])
        yield UrlSpan(match.start(), match.start() + len(url))


def _is_bare_host(match: re.Match[str], is_destination_field: bool) -> bool:
    """Return whether the dotted name in `match` is a host, and not a file name or an attribute."""
    text, name = match.string, match["host"].rstrip("_")
    if _IPV4.fullmatch(name) or name[:4].lower() == "www.":
        return True
    label = name.rpartition(".")[2]
    tld = parse_hostname(label) if label.startswith("xn--") else label.lower()
    if not (_PUBLIC_SUFFIXES.is_public(tld, accept_unknown=False) or _RESERVED_TLD.fullmatch(tld)):
        return False
    is_file_name = len(tld) == 2 and text.endswith("/", 0, match.start())
    if is_destination_field or _PATH_START.match(text, match.end()):
        return is_destination_field or not (is_file_name and text[match.end()] == "?")
    is_code = name.startswith(("self.", "this.")) or _CODE_OPERATOR.match(text, match.end())
    is_next_sentence = len(tld) == 2 and label.istitle()
    return not (is_code or is_file_name or is_next_sentence) and bool(
        _UNAMBIGUOUS_TLD.fullmatch(tld)
    )


def _strip_trailing_punctuation(url: str) -> str:
    unmatched = {")": url.count(")") - url.count("("), "]": url.count("]") - url.count("[")}
    end = len(url)
    while url[end - 1] in ".,;:!?*_" or unmatched.get(url[end - 1], 0) > 0:
        end -= 1
        unmatched[url[end]] = unmatched.get(url[end], 0) - 1
    return url[:end]


def normalize_url(url: str) -> str:
    """Return `url` in lower case, without its scheme, `www.` and trailing slash."""
    return re.sub(r"^([a-z+]+:[/\\]+|https?:|//)?(www\.)?", "", url.strip().lower()).rstrip("/")


def parse_hostname(url: str) -> str:
    """Return the host that a WHATWG parser, and so a browser, reads from `url`.

    The scheme is optional. The result is in lower case and Unicode, without `www.`, and an IP
    address is in canonical form. If `url` does not parse, the result is its authority as written.
    """
    authority = _extract_authority(url)
    host = _parse_whatwg_host(authority)
    host = _decode_punycode(host) if host else authority.lower()
    return host.removeprefix("www.").rstrip(".")


def _extract_authority(url: str) -> str:
    url = re.sub(r"[\t\r\n]", "", url.strip(_C0_CONTROL_OR_SPACE))
    prefix = _URL_PREFIX.match(url)
    return re.split(r"[/\\?#]", url[prefix.end() if prefix else 0 :], maxsplit=1)[0]


def _parse_whatwg_host(authority: str) -> str | None:
    if len(authority.rpartition("@")[2]) > _MAX_HOST_LENGTH:
        return None
    try:  # as HTTP, because WHATWG leaves the hosts of unknown schemes unnormalized
        return ada_url.URL(f"http://{authority}/").hostname
    except ValueError:
        return None


def _decode_punycode(host: str) -> str:
    if "xn--" not in host or not host.isascii():
        return host
    decoded = ada_url.idna.decode(host)
    # `xn--acme-` decodes to `acme`, but is another host.
    return decoded if ada_url.idna.encode(decoded) == host.encode() else host


def is_ambiguous_url(url: str) -> bool:
    """Return whether `url` does not parse, or WHATWG and RFC 3986 parsers read different hosts."""
    url = url.strip()
    host = _parse_whatwg_host(_extract_authority(url))
    try:
        parts = urlsplit(url if _URL_PREFIX.match(url) else f"//{url}")
    except ValueError:
        return True
    # urlsplit drops tabs and line breaks, at which other clients end the URL.
    if not host or parts.netloc not in url or not _RFC_3986_AUTHORITY.fullmatch(parts.netloc):
        return True
    return not host.startswith("[") and parts.hostname not in (host, _decode_punycode(host))


def get_registrable_domain(host: str) -> str:
    """Return the public suffix of `host` plus one label, or the host itself if it has none."""
    host = parse_hostname(host)
    return host if _parse_ip_address(host) else _PUBLIC_SUFFIXES.privatesuffix(host) or host


def is_loopback_host(host: str) -> bool:
    """Return whether a connection to `host` stays on this machine."""
    host = parse_hostname(f"[{host}]" if host.startswith("::") else host)
    if address := _parse_ip_address(host):
        return address.is_loopback or address.is_unspecified
    return bool(re.fullmatch(r"(?:[\w-]++\.)*localhost", host))


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def find_nested_urls(url: str) -> list[str]:
    """Return the plain, percent-encoded and Base64 URLs in `url`'s path, query and fragment."""
    nested_urls: list[str] = []
    outer_urls = [url]
    for _ in range(_MAX_NESTING_DEPTH):
        outer_urls = [
            value[start:end]
            for outer_url in outer_urls
            for value in _decode_components(outer_url)
            for start, end in find_urls(value)
        ]
        nested_urls += outer_urls
    return list(dict.fromkeys(nested_urls))


def _decode_components(url: str) -> Iterator[str]:
    prefix = _URL_PREFIX.match(url)
    after_authority = re.split(r"(?=[/\\?#])", url[prefix.end() if prefix else 0 :], maxsplit=1)
    for component in "".join(after_authority[1:]).split("&"):
        for _ in range(_MAX_NESTING_DEPTH):
            component = unquote(component)
        yield _BASE64_URL.sub(_decode_base64, component)


def _decode_base64(match: re.Match[str]) -> str:
    encoded = match[0][:-1] if len(match[0]) % 4 == 1 else match[0]
    return " " + base64.urlsafe_b64decode(encoded + "=" * (-len(encoded) % 4)).decode("latin-1")


def find_destinations(text: str, *, is_destination_field: bool = False) -> Iterator[Destination]:
    """Yield the hosts, e-mail addresses, and account or phone numbers in `text`.

    Args:
        text: Free text, code, or the value of a field.
        is_destination_field: `text` is meant as a destination. The result then also has forms
            that are ambiguous in free text (`shop.md`, `104857600`), and the host that a client
            reads if it gets all of `text` as a URL. Pass it also to test whether a text, such as
            the user's message, mentions a known destination.
    """
    spans = find_urls(text, is_destination_field=is_destination_field)
    urls = [text[start:end] for start, end in spans]
    value = text.strip(_C0_CONTROL_OR_SPACE)
    has_scheme = re.match(rf"(?i){_SCHEME}|//[\w\[]", re.sub(r"[\t\r\n]", "", value[:100]))
    if has_scheme and (is_destination_field or " " not in value):
        urls += _URL_LIST_SEPARATOR.split(value)
    for host in dict.fromkeys(map(parse_hostname, dict.fromkeys(urls))):
        if host:
            yield Destination("host", host)
    for address in iter_matches(_EMAIL, text) if "@" in text else ():
        local_part, _, domain = address[0].lower().rpartition("@")
        yield Destination("email", f"{local_part}@{_decode_punycode(domain)}")
    for number in (match[0] for match in iter_matches(_NUMBER, text)):
        if _DATE_OR_AMOUNT.match(number) or _IPV4.fullmatch(number):
            continue
        if is_destination_field or not _INTEGER_LITERAL.fullmatch(number):
            yield Destination("number", _normalize_number(number))


def is_only_destinations(text: str) -> bool:
    """Return whether `text` is one destination, a list of them, or `Name <address>`."""
    text = re.sub(r"""[^<>,;@]{1,60}<(?=[^<>@]{1,64}@)""", "", text, count=20)
    offsets = [0, *(offset for span in find_urls(text) for offset in span), len(text)]
    remainder = " ".join(text[offsets[i] : offsets[i + 1]] for i in range(0, len(offsets), 2))
    return not re.search(r"\w", _NUMBER.sub("", _EMAIL.sub("", remainder.removeprefix("mailto:"))))


def _normalize_number(number: str) -> str:
    key = re.sub(r"\W", "", number).lower()
    # A phone number has the same key with its country code as with a leading zero.
    return key[-_NATIONAL_DIGIT_COUNT:] if key.isdigit() and len(key) <= 13 else key
