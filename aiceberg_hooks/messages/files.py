"""Decoding the text files that content blocks carry as bytes, base64 or data URLs."""

import base64
import codecs
import re
from typing import NamedTuple

import re2

_LATIN1 = re2.Options()
_LATIN1.encoding = re2.Options.Encoding.LATIN1

_MAX_MIME_TYPE_CHARS = 256
_TEXT_FORMATS = (
    "txt|md|markdown|csv|html|(nd|geo)?json(l|5|-seq)?|xml|ya?ml|toml|sql|graphql|rtf|(la)?tex"
    "|(java|ecma|type)script|(ba|c|z)?sh|shellscript|python|php|perl|ruby|urlencoded|mbox"
)
_TEXT_MIME_TYPE = re.compile(
    rf"(?i)\s*(text/|message/|multipart/|([^;]*[/+.-])?({_TEXT_FORMATS})\s*(;|$))"
)
_MEDIA_MIME_TYPE = re.compile(r"(?i)\s*((image|audio|video|font)/|(application/)?pdf)")
_CHARSET = re.compile(r"(?i);\s*charset\s*=\s*[\"']?([\w.:-]+)")
# Python's other codecs, such as punycode and unicode_escape, are not charsets of files.
_FILE_CODEC = re.compile(r"utf-(16|32)|iso8859|iso2022|cp\d|koi8|mac-|euc|gb|big5|shift_jis|tis-")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # it starts with the mark of UTF-16, so it comes first
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_DATA_URL = re.compile(r"data:([\w/+.-]{0,128}(?:;[^,;]{1,100}){0,4});base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*+=*+")
_BINARY_CHAR = re.compile("[\0-\x08\x0e-\x1a\ufffd]")
_ASCII_RUN = re2.compile(rb"[\t-\r -~]{16,}", _LATIN1)
_SAMPLE_BYTES = 4096
_MAX_BINARY_RATIO = 0.1  # of the characters in the sample
_DECODE_CHUNK_BYTES = 16_384  # a codec holds the GIL, and its error handler is slow


class TextFile(NamedTuple):
    """The decoded content of a file, and what is needed to encode a new content the same way."""

    text: str
    encoding: str
    base64_header: str | None  # the start of the data URL, "" for plain base64, None for bytes
    ascii_text: str = ""  # what a consumer that ignores a UTF-16 or EBCDIC encoding would read

    def encode_text(self, text: str) -> str | bytes:
        content = text.encode(self.encoding, "replace")
        if self.base64_header is None:
            return content
        return self.base64_header + base64.b64encode(content).decode()


def decode_text_file(data: str | bytes, mime_type: str) -> TextFile | None:
    """Decode `data` if `mime_type` is textual, or if it is unknown and the content is text.

    Raises:
        ValueError: If `data` is a string that is neither base64 nor a base64 data URL.
    """
    url = _DATA_URL.match(data) if isinstance(data, str) else None
    mime_type = (url[1] if url else mime_type)[:_MAX_MIME_TYPE_CHARS]
    if is_media_type(mime_type):
        return None
    header = None
    if isinstance(data, str):
        header = url[0] if url else ""
        data = _decode_base64(data[len(header) :])
    encoding = _select_encoding(data, mime_type)
    if not is_text_type(mime_type):
        sample = data[:_SAMPLE_BYTES].decode(encoding, "replace")
        if len(_BINARY_CHAR.findall(sample)) > _MAX_BINARY_RATIO * len(sample):
            return None
    size = _DECODE_CHUNK_BYTES
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    text = "".join(codecs.iterdecode(chunks, encoding, "replace"))
    if b"ascii".decode(encoding, "replace") == "ascii":
        return TextFile(text, encoding, header)
    runs = (match[0].decode() for match in _ASCII_RUN.finditer(data))
    return TextFile(text, encoding, header, "\n".join(runs))


def is_text_type(mime_type: str) -> bool:
    """Return whether `mime_type`, or a bare format such as `csv`, declares text."""
    return bool(_TEXT_MIME_TYPE.match(mime_type[:_MAX_MIME_TYPE_CHARS]))


def is_media_type(mime_type: str) -> bool:
    """Return whether `mime_type` declares an image, audio, video, a font or a PDF."""
    return bool(_MEDIA_MIME_TYPE.match(mime_type)) and not is_text_type(mime_type)


def is_encoded_file(text: str) -> bool:
    """Return whether the whole of `text` is a base64 data URL."""
    url = _DATA_URL.match(text)
    return bool(url and is_base64(text, url.end()))


def is_base64(value: object, start: int = 0) -> bool:
    """Return whether `value` is a string that has only base64 characters from offset `start`."""
    return isinstance(value, str) and bool(_BASE64.fullmatch(value, start))


def _decode_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64, with or without line breaks and padding."""
    text = text.replace("\n", "").replace("\r", "").replace("-", "+").replace("_", "/").rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _select_encoding(content: bytes, mime_type: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    charset = _CHARSET.search(mime_type)
    try:
        encoding = codecs.lookup(charset[1]).name if charset else "utf-8"
    except LookupError:
        return "utf-8"
    if encoding in ("utf-16", "utf-32"):  # without a byte order mark
        return encoding + ("-be" if content.startswith(b"\0") else "-le")
    # Servers often label UTF-8 as Latin-1, and text in a legacy charset is rarely valid UTF-8.
    is_utf8 = not content.isascii() and content.decode("utf-8", "ignore").encode() == content
    return encoding if _FILE_CODEC.match(encoding) and not is_utf8 else "utf-8"
