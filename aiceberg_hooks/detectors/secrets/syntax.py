r"""Where a value ends: at its closing quote, at a delimiter, or with its indented block.

Normalization decodes `\"` and `%20` to delimiters. Such a character ends a value only if it is
encoded no deeper than the syntax around the value, so these functions consult its source.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...core.verdicts import Span
from ..normalization import NormalizedText
from ..patterns import get_preceding

PREVIEW_LENGTH = 100
"""The length of the part of a value that is classified. It bounds the cost of a candidate."""

_GUTTER = rb"(?: {0,8}\d{1,8}\t|[+>])?"  # a line number or a diff marker that a tool has added
_MAX_QUOTED_LENGTH = 20_000
_MAX_LENGTH = 100_000
_OPENING_QUOTE = re.compile(rb"""[bfrLN@]?("{3}|'{3}|""(?=[^\s"',;.)\]}])|["'`])""")
_QUOTE = re.compile(rb"""["']""")
_AFTER_STRING = re.compile(
    rb"""[)\]}]{0,20}+(?:[,;.]?(?:\s|$|</)|[,;]["'{\[\w]|["'`]{1,4}(?:[,;<)}\]\s]|$)|[/?]?>)"""
)
# Whitespace, a closing tag, or the end of a string that the assignment is nested in.
_DELIMITER = (
    rb"\s|</[\w:.-]{1,40}>|\]\]>"
    rb"""|["'](?:[)\]}]{0,20}+,(?:["'{\[\s]|[\d.]+[,\]}])|:[\s"\d{\[]|/?>)"""
)
_END = re.compile(_DELIMITER)
_PARAMETER_END = re.compile(_DELIMITER + rb"|[&;,][\w.$-]{1,40}=")
_PARAMETER_NAME = re.compile(rb"[?&;,] ?[\w$.-]*+$")
_WHITESPACE = re.compile(rb"\s")
_MORE_SYNTAX = re.compile(rb"""[;&]\w{2,40}=|</\w{1,40}>|["'][)\]}]{0,20}+,?$""")
_TRAILING_PUNCTUATION = b"\"',;.)]}`"
_LINE_START = re.compile(rb"\n?%b([ \t]*+)(?:export |- )?[\w.-]*+" % _GUTTER)
_LINE = re.compile(rb"\r?\n(%b[ \t]{0,200}+)([^\r\n]*+)" % _GUTTER)
_SHORT_ESCAPE = re.compile(r"\\+.", re.DOTALL)
_PERCENT_LAYERS = re.compile(r"%(?:25)*(?=..)|\+")


class Value(NamedTuple):
    """A candidate for a credential."""

    preview: bytes  # the normalized start of the value
    span: Span  # offsets in the original text
    end: int  # the index after the value
    is_quoted: bool = False


def find_delimiter(
    text: NormalizedText, prefix: Span, regex: re.Pattern[bytes], max_length: int
) -> int:
    """Return the index of the first match of `regex` after `prefix` that is syntax, not data."""
    limit = min(prefix[1] + max_length, len(text.plain))
    for match in regex.finditer(text.plain, prefix[1], limit):
        if not _is_escaped_data(text, prefix, match.start()):
            return match.start()
    return limit


def _is_escaped_data(text: NormalizedText, prefix: Span, index: int) -> bool:
    source = text.get_source(index, index + 1)
    if layers := _PERCENT_LAYERS.match(source):
        prefix_source = text.get_source(max(prefix[0], prefix[1] - 100), prefix[1])
        return layers[0].replace("+", "%") not in prefix_source.replace("+", "%")
    if _SHORT_ESCAPE.fullmatch(source) and (line_start := _find_line_start(text.plain, prefix)):
        return len(source) > len(_get_line_break(text, line_start))
    return False


def _find_line_start(data: bytes, prefix: Span) -> re.Match[bytes] | None:
    """Return the text from the line break to `prefix`, if it is only a margin and a name."""
    start = max(data.rfind(b"\n", max(prefix[0] - 100, 0), prefix[0] + 1), 0)
    end = max(prefix[0], start + 1)  # `prefix` may include the line break
    return _LINE_START.fullmatch(data, start, end) if end - start <= 100 else None


def _get_line_break(text: NormalizedText, line_start: re.Match[bytes]) -> str:
    index = line_start.start()
    return text.get_source(index, index + 1) if line_start[0].startswith(b"\n") else "\n"


def read_value(text: NormalizedText, prefix: Span, *, is_preview: bool = False) -> Value:
    """Return the quoted or unquoted value after `prefix`.

    With `is_preview`, an unquoted value is truncated to `PREVIEW_LENGTH`.
    """
    start, max_length = prefix[1], PREVIEW_LENGTH if is_preview else _MAX_LENGTH
    opener = _OPENING_QUOTE.match(text.plain, start)
    if opener and (value := _read_quoted(text, opener)):
        return value
    if (end := _find_line_end(text, prefix, max_length)) is None:
        start = opener.end() if opener else start  # the string is truncated, or code follows it
        end = _find_unquoted_end(text, (prefix[0], start), max_length)
        if opener and (quote := text.plain.find(opener[1], start, end)) >= 0:
            end = quote
    value = build_value(text, start, end)
    preview = value.preview.rstrip(_TRAILING_PUNCTUATION).replace(b" ", b"%")  # spaces were escaped
    return value._replace(preview=preview, is_quoted=start > prefix[1])


def build_value(text: NormalizedText, start: int, end: int) -> Value:
    """Return the value between the indexes `start` and `end`."""
    preview = text.plain[start : min(end, start + PREVIEW_LENGTH)]
    return Value(preview, text.map_span(start, end), end)


def _read_quoted(text: NormalizedText, opener: re.Match[bytes]) -> Value | None:
    quote, start = opener[1], opener.end()
    quote_source = text.get_source(start - 1, start)
    if (end := _find_closing_quote(text, start, quote, quote_source)) is None:
        return None
    # Everything between the quotes is the value, also what normalization removed.
    span = text.map_span(*opener.span())[1], text.map_span(end, end + 1)[1] - len(quote_source)
    source = text.original[slice(*span)]
    if "\n" in source and len(quote) < 3:
        return None
    preview = text.plain[start : min(end, start + PREVIEW_LENGTH)].strip(b"\r\n")
    if " " not in source and "%" not in quote_source and _PERCENT_LAYERS.search(source):
        preview = preview.replace(b" ", b"%")  # the "%20" or "+" is data
    return Value(preview, span, end + len(quote), is_quoted=True)


def _find_closing_quote(
    text: NormalizedText, start: int, quote: bytes, quote_source: str
) -> int | None:
    """Return the index of the `quote` that closes the string whose content begins at `start`.

    The search passes only doubled and more deeply encoded quotes, so all searches take linear time.
    """
    data, index = text.plain, start
    while (index := data.find(quote, index, start + _MAX_QUOTED_LENGTH)) >= 0:
        source = text.get_source(index, index + 1)
        # Escaped backslashes at the end of the value are decoded as part of the closing quote.
        backslashes = source.removesuffix(quote_source)
        if not backslashes.strip("\\") and len(backslashes) % (2 * len(quote_source)) == 0:
            after = _AFTER_STRING.match(data, index + len(quote))
            if after and (index - start > 3 or after[0] != b">"):
                return index
        if len(source) > len(quote_source):
            index += 1
        elif index > start and data.startswith(quote * 2, index):  # as in SQL, YAML and CSV
            index += 2 * len(quote)
        else:
            break
    return None


def _find_line_end(text: NormalizedText, prefix: Span, max_length: int) -> int | None:
    """Return the end of the value if it fills a line of a configuration file.

    Nothing encloses such a line, so punctuation at either end is part of the value.
    """
    data, start = text.plain, prefix[1]
    line_start = _find_line_start(data, prefix)
    if not line_start or _get_line_break(text, line_start) != "\n":
        return None
    is_setting = data.endswith((b"=", b"= "), *prefix) and not line_start[1]
    if not (is_setting or data.endswith(b": ", *prefix)):
        return None
    end = find_delimiter(text, prefix, _WHITESPACE, max_length)
    if data[end : end + 1] not in b"\r\n" or _MORE_SYNTAX.search(data, start, end):
        return None
    is_statement = data.endswith(b" ", *prefix) and data.endswith((b",", b";"), start, end)
    return end - is_statement


def _find_unquoted_end(text: NormalizedText, prefix: Span, max_length: int) -> int:
    is_parameter = _PARAMETER_NAME.search(get_preceding(text.plain, prefix[0] + 1, 60))
    end = find_delimiter(text, prefix, _PARAMETER_END if is_parameter else _END, max_length)
    return prefix[1] + len(text.plain[prefix[1] : end].rstrip(_TRAILING_PUNCTUATION))


def get_column(data: bytes, index: int) -> int:
    """Return the column of `index` in its line, or 0 if the line is longer than a key can be."""
    line_start = data.rfind(b"\n", max(index - 200, 0), index) + 1
    return index - line_start if line_start else 0


def iter_block_lines(text: NormalizedText, index: int) -> Iterator[Span]:
    """Yield the content of each line after `index` that is indented at least as the first one."""
    data, indentation = text.plain, 0
    line_break = text.get_source(index, min(index + 1, len(data)))
    while line := _LINE.match(data, index):
        start, index = line.span(2)
        if not line[2]:
            continue
        if len(line[1]) < (indentation := indentation or max(len(line[1]), 1)):
            return
        if len(line_break) > 1 and (quote := _find_string_end(text, start, index, line_break)):
            yield start, quote
            return
        yield start, index


def _find_string_end(text: NormalizedText, start: int, end: int, line_break: str) -> int | None:
    """Return the index of the quote that closes the string with the escaped `line_break`."""
    open_quotes: set[bytes] = set()
    for match in _QUOTE.finditer(text.plain, start, end):
        is_outer = len(text.get_source(*match.span())) < len(line_break)
        if (
            is_outer
            and match[0] not in open_quotes
            and _AFTER_STRING.match(text.plain, match.end())
        ):
            return match.start()
        open_quotes ^= {match[0]} if is_outer else set()
    return None
