"""Values that are identified by their column header, in CSV, Markdown or a list of rows.

Each cell under a sensitive header is scanned again as `header: "cell"`, so all other rules apply.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..core.regex_windows import iter_matches
from ..core.verdicts import Finding, Span
from .normalization import NormalizedText
from .patterns import Pattern

_SENSITIVE_NAME = (
    rb"(pass(word|wd|phrase)|pwd|secret|token|api[ _-]?key|access[ _-]?key|ssn|social[ _]?security"
    rb"|phone|mobile|\btel\b|\bcell\b|\bfax\b|card|\bcc\b|\bpan\b|cv[vc])"
)
_SENSITIVE_HEADER = re.compile(_SENSITIVE_NAME, re.IGNORECASE)
_HEADER_TEXT = rb"""([\w #()*"'/-]|o\.)*?"""
_HEADER_END = rb"(\r?\n|[\])],)"
HEADER_PATTERN = Pattern(
    "",
    rb"""(?i)%b%b[,;|\t](%b[,;|\t])*?%b%b|[,;|\t][ "'*]*(\w+ )?\w*%b[\w ]*["']?%b"""
    % (_SENSITIVE_NAME, *[_HEADER_TEXT] * 3, _HEADER_END, _SENSITIVE_NAME, _HEADER_END),
    prefilters=(rb"""(?i)%b([\w #()*"'/,;|\t-]|o\.)*%b""" % (_SENSITIVE_NAME, _HEADER_END),),
)
_MAX_HEADER_LENGTH = 2000
_MAX_ROW_LENGTH = 50_000
_DELIMITERS = (b"|", b"\t", b";", b",")
_HEADER_PADDING = b" \r\"'`*[]()"
_CELL_PADDING = b" \r\"'`"
_HEADER_CELL = re.compile(rb"[A-Za-z#][\w #.()/-]{0,40}|")
_HEADER_SUFFIX = re.compile(rb"(?i)[ _]?(number|no\.?|#|\(.*)$")
_ROW_SEPARATOR = re.compile(rb"""[\])],(?: ?["']\w{1,40}["']: ?\[)? ?[\[(]""")
# Read backwards: the header cells that end a line, after whatever encloses the table.
_HEADER_REVERSED = re.compile(
    rb"""\r?(?:(?:"[\w #.()/-]*+"|'[\w #.()/-]*+'|[\w #.()/-]*+) ?[,;|\t])++"""
    rb"""(?:"[\w #.()/-]++"|'[\w #.()/-]++'|[\w #.()/-]*+)"""
)
_DELIMITER_ROW = re.compile(rb"[\s|:+=-]*")
# Arguments and tuples in code have commas too, but are indented, or mix names with strings.
_BARE_OR_ALL_QUOTED = re.compile(
    rb"""(?: *+\d++\t)?(?:[^\s"'(=](?:[^"'(=]|(?<= )\([^()]*+\))*+(?<![,:])"""
    rb"""|[\[(]*+(?:["'][^"']++["'][,;] ?)+["'][^"']++["'])"""
)
_CELL_BY_DELIMITER = {
    delimiter: re.compile(
        rb"""(?:^|(?<=[%b])) *+("(?:[^"]|"")*+"(?= *+(?:[%b\r]|$))|[^%b]*)""" % ((delimiter,) * 3)
    )
    for delimiter in _DELIMITERS
}
_QUOTE_OR_NEWLINE = re.compile(rb"""["'\n]""")
_LIST_END = re.compile(rb"""[\])]{2}|(?<=["'])[\]}]""")
_ELEMENT_END = re.compile(rb"""</(?:p|pre|code|div)>|["'][\]}]{1,20}$""")
_CONTROL_TO_SYMBOL = bytes.maketrans(b'\r\n\t"', b"\\\\\\!")


class _Header(NamedTuple):
    """The header row of a table."""

    names: list[bytes]
    delimiter: bytes
    end: int  # the index of the line break, or of the separator in a list of rows
    opening_quote: int | None  # the index of the quote, if the table is nested in a string


def scan_cells(
    text: NormalizedText, scan: Callable[[NormalizedText], list[Finding]]
) -> Iterator[Finding]:
    """Yield what `scan` finds in the cells of `text`, each labeled with its header."""
    lines, starts, cell_spans, size = [], [], [], 0
    for name, (start, end) in _iter_sensitive_cells(text):
        label = _HEADER_SUFFIX.sub(b"", name) + b': "'
        lines.append(label + text.plain[start:end].translate(_CONTROL_TO_SYMBOL) + b'"\n')
        starts.append(size + len(label))
        cell_spans.append((start, end))
        size += len(lines[-1])
    for finding in scan(NormalizedText(b"".join(lines))) if lines else ():
        index = bisect_right(starts, finding.end - 1) - 1
        start, end = cell_spans[index]
        shift = start - starts[index]
        if index >= 0 and start <= finding.start + shift < finding.end + shift <= end:
            start, end = text.map_span(finding.start + shift, finding.end + shift)
            yield finding._replace(start=start, end=end)


def _iter_sensitive_cells(text: NormalizedText) -> Iterator[tuple[bytes, Span]]:
    """Yield the column name and the span of each cell under a sensitive header."""
    if not (candidates := HEADER_PATTERN.find_candidates(text.plain)):
        return
    as_lines, parsed_end = bytearray(text.plain), 0
    for separator in iter_matches(_ROW_SEPARATOR, text.plain):
        as_lines[slice(*separator.span())] = b"\n".ljust(len(separator[0]))
    lines = bytes(as_lines)
    for start, _ in candidates:
        end = lines.find(b"\n", start, start + _MAX_HEADER_LENGTH)
        if start < parsed_end or end < 0:
            continue
        parsed_end = end
        if header := _parse_header(text, lines, end):
            names = header.names
            columns = [index for index, name in enumerate(names) if _SENSITIVE_HEADER.search(name)]
            for cells in _iter_rows(text, lines, header) if columns else ():
                yield from ((names[column], cells[column]) for column in columns)
                parsed_end = cells[-1][1]


def _parse_header(text: NormalizedText, lines: bytes, end: int) -> _Header | None:
    """Return the header on the line that ends at the index `end`, if that line is one."""
    min_start = max(end - _MAX_HEADER_LENGTH, 0)
    start = max(lines.rfind(b"\n", min_start, end) + 1, min_start)
    opening_quote = None
    is_in_string = len(text.get_source(end, end + 1)) > 1  # the line break is an escape
    nested = _HEADER_REVERSED.match(lines[start:end][::-1])
    if nested and (is_in_string or lines[end - nested.end() - 1] in b"[(>"):
        line_start, start = start, end - len(nested[0].rstrip(b" "))
        quote = max(lines.rfind(quote, line_start, start) for quote in (b'"', b"'"))
        opening_quote = quote if is_in_string and quote >= 0 else None
    line = lines[start:end]
    delimiter = max(_DELIMITERS, key=line.count)
    is_code = delimiter in b",;" and not _BARE_OR_ALL_QUOTED.fullmatch(line.rstrip())
    if is_code or delimiter not in line:
        return None
    names = [line[a:b] for a, b in _split_cells(line, 0, len(line), delimiter, _HEADER_PADDING)]
    is_header = len(names) > 1 and all(map(_HEADER_CELL.fullmatch, names[1:]))
    return _Header(names, delimiter, end, opening_quote) if is_header else None


def _iter_rows(text: NormalizedText, lines: bytes, header: _Header) -> Iterator[list[Span]]:
    """Yield the cells of each row, until two successive rows have fewer cells than `header`."""
    data, column_count, short_row_count = text.plain, len(header.names), 0
    is_list = not data.startswith(b"\n", header.end)
    for start, end in _iter_lines(text, lines if is_list else data, header):
        if _DELIMITER_ROW.fullmatch(lines, start, end):
            continue
        if table_end := (_LIST_END if is_list else _ELEMENT_END).search(data, start, end):
            end = table_end.start()
        cells = _split_cells(
            lines if is_list else data, start, end, header.delimiter, _CELL_PADDING
        )
        if len(cells) >= column_count:
            short_row_count = 0
            yield cells[:column_count]
        elif (short_row_count := short_row_count + 1) > 1:
            return


def _iter_lines(text: NormalizedText, data: bytes, header: _Header) -> Iterator[Span]:
    """Yield the lines below `header`, up to the end of the string that holds the table."""
    line_break = text.get_source(header.end, header.end + 1)
    quote = header.opening_quote
    quote_source = "" if quote is None else text.get_source(quote, quote + 1)
    start = header.end + 1
    while start < len(data):
        end = min(start + _MAX_ROW_LENGTH, len(data))
        for match in _QUOTE_OR_NEWLINE.finditer(data, start, end):
            index = match.start()
            if match[0] == b"\n":
                if len(text.get_source(index, index + 1)) <= len(line_break):  # or else cell data
                    end = index
                    break
            elif text.get_source(index, index + 1) == quote_source:
                yield start, index
                return
        yield start, end
        start = end + 1


def _split_cells(data: bytes, start: int, end: int, delimiter: bytes, padding: bytes) -> list[Span]:
    spans = []
    for cell in _CELL_BY_DELIMITER[delimiter].finditer(data[start:end]):
        cell_start = start + cell.end(1) - len(cell[1].lstrip(padding))
        spans.append((cell_start, cell_start + len(cell[1].strip(padding))))
    return spans
