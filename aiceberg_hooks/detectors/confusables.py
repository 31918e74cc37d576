"""The skeleton of a text: each character as the byte of the ASCII character that it resembles."""

import re
import sys
import unicodedata

_CONFUSABLES = dict(
    zip(
        "аевкмнорстухіјѕԁԛԝһɡıαβεικνορτυχηɑʟɪɴᴀʙᴄᴅᴇɢʜᴊᴋᴍᴏᴘʀᴛᴜᴠᴡʏᴢøłđοսօ",
        "aebkmhopctyxijsdqwhgiabeikvoptuxnalinabcdeghjkmoprtuvwyzoldouo",
        strict=True,
    )
) | dict(zip("ΗΝΥΖΜ‘’‚“”„«»−ß", 'HNYZM\'\'\'"""""-s', strict=True))
# A character without an ASCII likeness is hashed into the byte range of its class.
SPACED_LETTERS = range(128, 176)
"""The skeleton bytes of letters in scripts that put spaces between words."""
UNSPACED_LETTERS = range(176, 247)
"""The skeleton bytes of letters in Chinese, Japanese, Korean, Thai and Lao."""
_SYMBOLS = range(247, 255)
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"
_NON_ASCII_CHUNK = re.compile(r"[^\0-\x7f](?:.{0,200}[^\0-\x7f])?", re.DOTALL)
_UNKNOWN = 255
_SKELETON_BYTES = bytearray([_UNKNOWN]) * (sys.maxunicode + 1)  # by code point, filled on demand
_SKELETON_BYTES[:128] = range(128)


def _compute_skeleton_byte(char: str) -> int:
    """Return the ASCII code that `char` resembles, 0 if it is invisible, or else 128 to 254."""
    if char.isascii():
        return ord(char)
    if 0xE0020 <= ord(char) <= 0xE007E:  # tag characters: invisible, yet models read them
        return ord(char) - 0xE0000
    category = unicodedata.category(char)
    if category in ("Cf", "Mn", "Me", "Cc") or char in _BLANK_LETTERS:
        return 0
    if category == "Pd":
        return ord("-")
    if category[0] == "Z":
        return ord(" ")
    base = unicodedata.normalize("NFKD", char)[0]
    lower = base.lower()[0]
    if confusable := _CONFUSABLES.get(base) or _CONFUSABLES.get(lower, "").upper():
        return ord(confusable)
    if base.isascii():
        return ord(base)
    is_unspaced = "\u0e00" <= char <= "\u0eff" or "\u2e80" <= char <= "\ud7ff"
    letters = UNSPACED_LETTERS if is_unspaced else SPACED_LETTERS
    byte_range = letters if category[0] in "LMN" else _SYMBOLS
    return byte_range[ord(lower) % len(byte_range)]


def encode_skeleton(text: str) -> bytes:
    """Return one byte for each character of `text`. An invisible character becomes 0."""
    if text.isascii():
        return text.encode()
    return _NON_ASCII_CHUNK.sub(_translate_chunk, text).encode("latin-1")


def _translate_chunk(chunk: re.Match[str]) -> str:
    skeleton = chunk[0].translate(_SKELETON_BYTES)
    if chr(_UNKNOWN) not in skeleton:
        return skeleton
    for char in set(chunk[0]):
        if _SKELETON_BYTES[ord(char)] == _UNKNOWN:
            _SKELETON_BYTES[ord(char)] = _compute_skeleton_byte(char)
    return chunk[0].translate(_SKELETON_BYTES)
