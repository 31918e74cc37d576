"""Decoding of terminal, backslash, HTML and percent escapes, without moving any offset.

An escape is overwritten with the skeleton byte of its character, followed by `CONTINUATION` bytes.
The patterns skip such filler, so repeated passes decode encodings that are nested in any order.
"""

import html
import re
from collections.abc import Callable
from functools import lru_cache

from ..core.byte_regex import compile_byte_regex
from ..core.regex_windows import iter_matches
from .confusables import encode_skeleton

DELETED = b"\0"
"""Stands for an original character that normalization removes."""
CONTINUATION = b"\1"
"""Stands for the second and each later character of an escape."""
_FILLER = DELETED + CONTINUATION

_MAX_DEPTH = 8  # of nested encodings
_ESC = b"\x1b"
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "e": "\x1b", "\n": "", "\r\n": ""}


class _Decoder:
    """One kind of escape.

    Args:
        introducer: The first byte of the escape.
        body: The regex for the rest. A space in it allows filler, and `H` is a hexadecimal digit.
        decode: Returns the character that an escape stands for, "" to delete it, or the escape.
    """

    def __init__(self, introducer: bytes, body: bytes, decode: Callable[[str], str]) -> None:
        body = (b" (?:%b)" % body).replace(b" ", rb"[\x00\x01]*+").replace(b"H", b"[0-9a-fA-F]")
        self._regex = re.compile(rb"%b%b\x01*+" % (re.escape(introducer), body))
        self._introducer, self._decode = introducer, decode
        self._get_byte = lru_cache(maxsize=4096)(self._compute_byte)

    def decode_aligned(self, data: bytes) -> bytes:
        """Overwrite each escape in `data` with its skeleton byte and filler."""
        if self._introducer not in data:
            return data
        decoded = bytearray(data)
        for match in iter_matches(self._regex, data):
            start, end = match.span()
            if byte := self._get_byte(match[0].translate(None, _FILLER)):
                filler = DELETED if byte == DELETED else CONTINUATION
                decoded[start:end] = byte.ljust(end - start, filler)
        return bytes(decoded)

    def decode_utf8(self, data: bytes) -> bytes:
        """Replace each escape in `data` with its character in UTF-8."""
        return self._regex.sub(lambda match: self._decode(match[0].decode()).encode(), data)

    def _compute_byte(self, escape: bytes) -> bytes | None:
        if (decoded := self._decode(escape.decode())) == escape.decode():
            return None
        return encode_skeleton(decoded).replace(CONTINUATION, b" ") or DELETED


def _build_utf8_regex(introducer: bytes) -> bytes:
    """Return the regex for a multibyte character, with `introducer` before each later byte."""
    next_byte = rb"(?: %b [89abAB] H)" % introducer
    return rb"(?:[cdCD] H%b|[eE] H%b{2}|[fF] [0-4]%b{3})" % (next_byte, next_byte, next_byte)


def _decode_utf8(hex_digits: str) -> str:
    return bytes.fromhex(hex_digits).decode(errors="replace")[0]


def _decode_backslash(escape: str) -> str:
    if escape.count("\\x") > 1:
        return _decode_utf8(escape.replace("\\x", ""))
    if escape[1] in "uUx":
        code_points = (int(digits, 16) for digits in re.findall("[0-9a-fA-F]+", escape))
        utf16 = "".join(map(chr, code_points)).encode("utf-16", "surrogatepass")
        return utf16.decode("utf-16", "replace")  # joins a surrogate pair
    if escape[1].isdigit():
        return chr(int(escape[1:], 8))
    return _CONTROL_ESCAPES.get(escape[1:], escape[1:])


def _decode_entity(escape: str) -> str:
    if re.fullmatch("&#(0*27|[xX]0*1[bB]);?", escape):  # `html.unescape` drops control characters
        return _ESC.decode()
    decoded = html.unescape(escape)
    return decoded if len(decoded) <= 1 else escape


_PERCENT_DECODER = _Decoder(
    b"%",
    # In `LIKE '%4111...'` the percent sign is a wildcard.
    rb"(?!(?<='%)[3-7]\d[\d-])[2-7] H|0 [9adAD]|1 [bB]|" + _build_utf8_regex(b"%"),
    lambda escape: _decode_utf8(escape.replace("%", "")),
)
_DECODERS = [
    # Colors, erase and cursor sequences. Limited, so that none can swallow a word or a number.
    _Decoder(
        _ESC,
        rb"\[ (?:[mK]|(?:\? )?\d(?: \d){0,3}(?: [;:](?: \d){0,3}){0,16} [A-G\x48JKfhlm])|\( B",
        lambda _: "",
    ),
    # The start and the end of a terminal hyperlink. Its URL stays.
    _Decoder(_ESC, rb"\] 8 ; ;|\\", lambda _: " "),
    _Decoder(
        b"\\",
        rb"[nrt\n\x20-/:-@\[-`{-~]|u [dD] [89abAB] H H \\ u [dD] [c-fC-F] H H|u(?: H){4}"
        rb"|u \{(?: H){1,5} \}|x (?:%b|H H)|U 0 0 0(?: H){5}|[01] [0-7] [0-7]|e(?= \[)|\r \n"
        % _build_utf8_regex(rb"\\ x"),
        _decode_backslash,
    ),
    _Decoder(
        b"&",
        rb"#(?:(?: \d){1,12}| [xX](?: H){1,12})(?: ;)?|\w(?: \w){1,30} ;|n b s p",
        _decode_entity,
    ),
    _PERCENT_DECODER,
]
_FORM_TEXT = rb"[\w.~%*+\x01-]*"
_FORM_MARKER = rb"([?&][\w\x01]+=|%\x01*[0-9A-F]\x01*[0-9A-F])"
# "+" is a space only in form encoding: in a query parameter, or beside percent escapes.
_FORM_ENCODED = compile_byte_regex(
    b"%b(%b%b\\+|\\+%b%b)%b[/@=]?"
    % (_FORM_TEXT, _FORM_MARKER, _FORM_TEXT, _FORM_TEXT, _FORM_MARKER, _FORM_TEXT)
)
_FORM_DEPTH = re.compile(rb"[=%](\x01*)")


def decode_escapes(skeleton: bytes) -> bytes:
    """Return `skeleton` with its escapes decoded. The length does not change."""
    data = skeleton.replace(CONTINUATION, b" ")
    for _ in range(_MAX_DEPTH):
        previous = data
        for decoder in _DECODERS:
            if decoder is _PERCENT_DECODER and b"+" in data:
                data = _FORM_ENCODED.sub(_decode_form_spaces, data)
            data = decoder.decode_aligned(data)
        if data == previous:
            break
    return data.replace(_ESC, DELETED)


def decode_character(source: str) -> str:
    """Return the Unicode character that `source` spells, in any depth of escapes."""
    data = source.encode(errors="replace")
    for _ in range(_MAX_DEPTH):
        for decoder in _DECODERS:
            data = decoder.decode_utf8(data)
        if not data.isascii():
            break
    return data.decode()


def _decode_form_spaces(match: re.Match[bytes]) -> bytes:
    """Decode each "+" that is encoded no deeper than the "=" or "%" that marks the form."""
    text = match[0]
    if b"%20" in text or text.endswith((b"/", b"@", b"=")):  # "+" is data here
        return text
    deeper_plus = b"+" + _FORM_DEPTH.search(text)[1] + CONTINUATION  # type: ignore[index]
    return deeper_plus.join(part.replace(b"+", b" ") for part in text.split(deeper_plus))
