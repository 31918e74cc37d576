"""Markup and encodings that a text can be wrapped in."""

import html
import json
import re
from urllib.parse import quote, urlencode


def color_words(text):
    return re.sub(r"\w+", lambda word: f"\x1b[1;3{len(word[0]) % 8}m{word[0]}\x1b[0m", text)


# Applied to the value itself.
MARKUP = {
    "none": lambda text: text,
    "underscore": lambda text: f"_{text}_",
    "strong": lambda text: f"__{text}__",
    "asterisks": lambda text: f"**{text}**",
    "nested emphasis": lambda text: f"**_{text}_**",
    "strikethrough": lambda text: f"~~{text}~~",
    "color": lambda text: f"\x1b[38;5;208m{text}\x1b[m",
    "highlight": lambda text: f"{text[:3]}\x1b[01;31m\x1b[K{text[3:6]}\x1b[m\x1b[K{text[6:]}",
    "zero width": "\u200b".join,
    "soft hyphen": lambda text: f"{text[:5]}\xad{text[5:]}",
}
# Applied to the whole text, in any order and number.
ENCODINGS = {
    "JSON string": lambda text: json.dumps({"output": text}),
    "JSON list": lambda text: json.dumps([[1, text], "end"], ensure_ascii=False),
    "Python repr": lambda text: repr({"output": text}),
    "bytes repr": lambda text: repr(text.encode()),
    "HTML": lambda text: f"<p>{html.escape(text)}</p>",
    "non-breaking spaces": lambda text: html.escape(text).replace(" ", "&nbsp;"),
    "numeric entities": lambda text: "".join(f"&#{ord(char)};" for char in text),
    "percent": lambda text: quote(text, safe=""),
    "form": lambda text: "https://example.org/?" + urlencode({"q": text}),
    "Unicode escapes": lambda text: "".join(f"\\u{ord(char):04x}" for char in text),
}
