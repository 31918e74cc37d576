"""Parses JSON, YAML and Python literals into fields with source offsets."""

import re
from typing import NamedTuple

import yaml

_MAX_YAML_CHARS = 2_000_000
_MAX_YAML_FLOW_DEPTH = 200  # the scanner's time grows with the square of the depth
_MAX_PREFIX_CHARS = 500  # the format is detected from this prefix
_LITERAL_START = re.compile(r"""(?:[\w.]*+[\[{(]\s*)+(?:["'\d]|\w+=)""")
_LITERAL_TOKEN = re.compile(
    r"""(?: "(?P<double>[^"\n]*+)" | '(?P<single>[^'\n]*+)' | (?P<bare>[\w.+-]++)
    | (?P<stray>[^\s\[\]{}(),:=<>]) | ) [\s\[\]{}(),:=<>]*+""",
    re.VERBOSE,
)
_YAML_START = re.compile(r"(?:---\s+)?(?:-\s|[^\s:][^\n:]{0,80}:\s)")
_BLOCK_HEADER = re.compile(r"[^\n]*\n\s*")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Field(NamedTuple):
    """One key or value. Its span excludes the enclosing quotes."""

    start: int
    end: int
    quote: str = ""  # `"` or `'`; for a YAML block, `|`
    is_yaml: bool = False


def parse_fields(text: str) -> list[Field] | None:
    """Return the keys and values of `text` in order, or None if it is unstructured."""
    prefix = text.lstrip()[:_MAX_PREFIX_CHARS]
    if _LITERAL_START.match(prefix) and (fields := _parse_literal_fields(text)) is not None:
        return fields
    if len(text) <= _MAX_YAML_CHARS and _YAML_START.match(prefix):
        return _parse_yaml_fields(text)
    return None


def _parse_literal_fields(text: str) -> list[Field] | None:
    """Tokenize JSON, JSON Lines or a Python repr. Nesting is not validated."""
    fields, last_bare_end = [], -2
    for escape in ("\\\\", '\\"', "\\'", "\\\n"):
        text = text.replace(escape, "##")  # so that a string is one run, matched at C speed
    for token in _LITERAL_TOKEN.finditer(text):
        token_type = token.lastgroup
        if token_type == "bare":
            if token.start() == last_bare_end + 1 and text[last_bare_end] == " ":
                return None  # two words in a row are prose
            last_bare_end = token.end("bare")
            fields.append(Field(token.start(), last_bare_end))
        elif token_type == "stray":
            return None
        elif token_type:
            fields.append(Field(*token.span(token_type), text[token.start()]))
    return fields


def _parse_yaml_fields(text: str) -> list[Field] | None:
    fields, depth = [], 0
    try:
        for event in yaml.parse(text, _YAML_LOADER):
            if isinstance(event, yaml.ScalarEvent) and event.value:
                if not depth:
                    return None
                fields.append(_build_yaml_field(text, event))
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_YAML_FLOW_DEPTH:
                return None
    except yaml.YAMLError, UnicodeError:
        return None
    return fields


def _build_yaml_field(text: str, event: yaml.ScalarEvent) -> Field:
    assert event.start_mark and event.end_mark
    start, end = event.start_mark.index, event.end_mark.index
    if event.style in ('"', "'"):
        return Field(text.index(event.style, start) + 1, end - 1, event.style, True)
    if event.style and (header := _BLOCK_HEADER.match(text, start, end)):
        return Field(header.end(), start + len(text[start:end].rstrip()), "|", True)
    return Field(start, end, "", True)
