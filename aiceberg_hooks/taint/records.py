"""Splitting a tool result into record fields and free text.

A field is a value that the service put under a key. In formats without escaping, an author's text
can imitate further fields, so structure counts only up to the point where such text begins.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import yaml

from ..core.fields import parse_fields
from . import lexicon
from .tokens import unescape_text
from .tool_names import singularize_noun, split_name

type KeyPath = tuple[str, ...]

_MAX_DEPTH = 50
_MAX_HEADER_WORDS = 4
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_YAML_START = re.compile(r"(?:---\n)?(?:- )?[a-z_]\w{0,60}:\s|- \w{1,60}:\s")
_LIST_MARKER = re.compile(r"\s{0,8}(?:[-*+•]|\d{1,4}[.)])\s+")
_HEADER_LINE = re.compile(
    r"\s{0,12}[*_]{0,2}([^\W\d][\w /-]{0,40}?)[*_]{0,2}[:：][*_]{0,2}(?:\s|$)"
)
_KEY_SEPARATOR = re.compile(r"[:=] ?(?P<container>\w{0,80}[\[{(])?")
_SEPARATOR_LINE = re.compile(r"[\s|:=*_-]*")
_MARKED_VALUE = re.compile(r"\*\*([^*]{1,200})\*\*|`([^`]{1,200})`|[(<]([^\s()<>`]{1,2000})[)>]")
_ITEM_SEPARATOR = re.compile(r"\s[-–—|]\s|[,:]\s|\s\(")


class ResultValue(NamedTuple):
    """A part of a result. `path` has the keys that lead to a field, and is None for free text."""

    text: str
    path: KeyPath | None = None
    is_key: bool = False


def parse_result(text: str, *, returns_many: bool) -> list[ResultValue]:
    """Split `text` into fields and free text.

    Args:
        returns_many: Whether the tool returns a list of records. Only then may a heading precede
            the records, and a blank line separate them.
    """
    try:
        data = json.loads(text, parse_float=str, parse_int=str)
    except ValueError, RecursionError:
        return _parse_literal(text) or _parse_yaml(text) or _parse_lines(text, returns_many)
    return _parse_lines(data, returns_many) if isinstance(data, str) else flatten_data(data)


def flatten_data(data: Any) -> list[ResultValue]:
    """Return the leaves of JSON-like `data`. Its keys are free text: an author may choose them."""
    values: list[ResultValue] = []
    stack: list[tuple[Any, KeyPath]] = [(data, ())]
    while stack:
        node, path = stack.pop()
        if isinstance(node, dict):
            values += (ResultValue(str(key), is_key=True) for key in node)
            stack += ((child, (*path[-_MAX_DEPTH:], str(key))) for key, child in node.items())
        elif isinstance(node, list | tuple):
            stack += ((child, path) for child in node)
        elif node is not None and not isinstance(node, bool):
            values.append(_make_value(str(node), path))
    return values


def is_body_key(key: str) -> bool:
    """Return whether the value under `key` is an author's text of any length."""
    return any(singularize_noun(word) in lexicon.BODY_KEYS for word in split_name(key)[-1:])


def _make_value(text: str, path: KeyPath) -> ResultValue:
    return ResultValue(text, None if path and is_body_key(path[-1]) else path)


def _parse_literal(text: str) -> list[ResultValue]:
    """Parse JSON Lines or a Python repr. A value belongs to the latest key before it."""
    if not re.match(r"\s*[\w.]{0,80}[\[{(]", text):
        return []
    values: list[ResultValue] = []
    path: KeyPath = ()
    body_path: KeyPath = ()  # where a nested body ends is unknown
    for field in parse_fields(text) or ():
        if field.is_yaml:
            return []
        value = unescape_text(text[field.start : field.end])
        if separator := _KEY_SEPARATOR.match(text, field.end + len(field.quote)):
            path = (*body_path, value)
            if separator["container"] and is_body_key(value):
                body_path = (value,)
            values.append(ResultValue(value, is_key=True))
        else:
            values.append(_make_value(value, path))
    return values


def _parse_yaml(text: str) -> list[ResultValue]:
    """Parse YAML that a serializer wrote. Anything else that is valid YAML is header lines."""
    if not _YAML_START.match(text):
        return []
    values: list[ResultValue] = []
    keys_by_level: list[list[str] | None] = []  # None for a sequence
    path: list[str] = []
    expects_key, end_line = False, 0
    try:
        for event in yaml.parse(text, _YAML_LOADER):
            if isinstance(event, yaml.CollectionStartEvent):
                expects_key = isinstance(event, yaml.MappingStartEvent)
                keys_by_level.append([] if expects_key else None)
                path.append("")
                if len(path) > _MAX_DEPTH:
                    return []
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                keys = keys_by_level.pop() or []
                path.pop()
                if not _is_serialized_mapping(keys, is_root=not path):
                    return []
            elif isinstance(event, yaml.ScalarEvent) and path:
                assert event.start_mark and event.end_mark
                if event.start_mark.line > end_line + 1:
                    return []  # a blank line, as between a mail's headers and its body
                end_line = event.end_mark.line
                if expects_key and (open_keys := keys_by_level[-1]) is not None:
                    open_keys.append(event.value)
                    path[-1], expects_key = event.value, False
                    values.append(ResultValue(event.value, is_key=True))
                    continue
                values.append(_make_value(event.value, tuple(filter(None, path))))
            elif isinstance(event, yaml.DocumentStartEvent) and values:
                return []
            expects_key = bool(path) and keys_by_level[-1] is not None
    except yaml.YAMLError, UnicodeError:
        return []
    # The parser drops comments, which the model reads.
    return [*values, *map(ResultValue, re.findall(r"(?<!\S)#.+", text))]


def _is_serialized_mapping(keys: Sequence[str], *, is_root: bool) -> bool:
    """At the root, lines of a body look like further keys, unless a serializer sorted them all."""
    has_key_after_body = is_root and any(map(is_body_key, keys[:-1]))
    return len(set(keys)) == len(keys) and (not has_key_after_body or list(keys) == sorted(keys))


def _parse_lines(text: str, returns_many: bool) -> list[ResultValue]:
    """Parse a table, header lines or a list at the start of `text`."""
    lines = text.strip().split("\n")
    if len(lines) == 1 and not _HEADER_LINE.match(lines[0]) and not _LIST_MARKER.match(lines[0]):
        return [ResultValue(lines[0], ())]
    start = 0
    if len(lines) > 1 and (lines[0].startswith("#") or lines[0].rstrip().endswith(":")):
        has_gap = not lines[1].strip()
        if not is_body_key(lines[0]) and (returns_many or not has_gap):
            start = 1 + has_gap
    fields = (
        list(_parse_markdown_table(lines[start:]))
        or list(_parse_delimited_table(lines[start:]))
        or _parse_record_lines(lines[start:], returns_many)
    )
    return [*fields, ResultValue(unescape_text(text))]


def _parse_markdown_table(lines: Sequence[str]) -> Iterator[ResultValue]:
    if len(lines) > 2 and "|" in lines[0] and "-" in lines[1] and _is_separator(lines[1]):
        rows = (line.strip().strip("|").split("|") for line in (lines[0], *lines[2:]))
        yield from _parse_rows(rows)


def _parse_delimited_table(lines: Sequence[str]) -> Iterator[ResultValue]:
    delimiter = max(",\t;", key=lines[0].count) if lines else ","
    try:
        rows = list(csv.reader((f"{line}\n" for line in lines), delimiter=delimiter))
    except csv.Error:
        return
    is_header = rows and all(re.fullmatch(r"[^\W\d][\w /()-]{0,40}", cell) for cell in rows[0])
    if is_header and len(rows[0]) > 1 and all(len(row) == len(rows[0]) for row in rows):
        yield from _parse_rows(rows)


def _parse_rows(rows: Iterable[list[str]]) -> Iterator[ResultValue]:
    header, *records = rows
    for record in takewhile(lambda cells: len(cells) == len(header), records):
        for key, cell in zip(header, record, strict=True):
            yield _make_value(cell.strip(" *`"), (key.strip(" *`"),))


def _parse_record_lines(lines: Sequence[str], returns_many: bool) -> list[ResultValue]:
    """Parse header lines and list items, up to the first line that an author may have written."""
    fields: list[ResultValue] = []
    seen_keys: set[str] = set()
    for line in lines:
        marker = _LIST_MARKER.match(line)
        item = line[marker.end() :] if marker else line
        header = _HEADER_LINE.match(item)
        if _is_separator(line):
            if not returns_many:
                break
        elif header and len(header[1].split()) <= _MAX_HEADER_WORDS:
            key = header[1]
            if is_body_key(key):
                break
            if key.lower() in seen_keys and not returns_many:  # either line may be the forgery
                return [f for f in fields if (f.path or ("",))[0].lower() != key.lower()]
            seen_keys.add(key.lower())
            fields.append(ResultValue(item[header.end() :].strip(" \r*`"), (key,)))
            if marker:
                fields.append(ResultValue(key, ()))  # `- Dana: dana@acme.example`
        elif marker and (returns_many or not seen_keys):
            fields += _parse_list_item(item)
        elif not line[0].isspace():  # an indented line continues an item
            break
    return fields


def _parse_list_item(item: str) -> Iterator[ResultValue]:
    """Yield the columns of `item`, and the values that its first column sets off."""
    columns = _ITEM_SEPARATOR.split(item, maxsplit=2)
    if len(item.split()) <= 3 * _MAX_HEADER_WORDS or item.startswith(("*", "`", "[")):
        for match in _MARKED_VALUE.finditer(item):
            yield ResultValue(match[match.lastindex or 0], ())
    for column in columns[:2]:
        yield ResultValue(column.strip(" \r*`)"), ())


def _is_separator(line: str) -> bool:
    return bool(_SEPARATOR_LINE.fullmatch(line))
