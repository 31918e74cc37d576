"""The values in a tool call, each with the role that the tool's spec gives it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ..core.tool_spec import ToolSpec
from ..messages.urls import (
    Destination,
    find_destinations,
    find_urls,
    is_only_destinations,
    parse_hostname,
)
from . import lexicon
from .records import KeyPath
from .tokens import normalize_tokens
from .tool_names import singularize_noun, split_name
from .tool_specs import classify_parameter

type Role = Literal["destination", "amount", "command", "content", "target"]

_MAX_TARGET_WORDS = 12
_MAX_PATH_KEYS = 20
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]{4,30})?|\d\d?:\d\d(?::\d\d)?")
_DESCRIPTIVE_KEYS = lexicon.parse_words("type status role")
_ORIGIN_KEYS = lexicon.parse_words("from source sender")


@dataclass(frozen=True)
class Argument:
    """One string or number of a call.

    Attributes:
        path: The keys that lead to it, starting with the parameter's name.
        role: `"target"` is any short value without another role, such as an id or a file name.
    """

    path: KeyPath
    text: str
    role: Role

    @property
    def name(self) -> str:
        """The parameter's name. The model may have chosen it, so it is checked for display."""
        return self.path[0] if re.fullmatch(r"[A-Za-z_][\w-]{0,39}", self.path[0]) else "?"

    @cached_property
    def words(self) -> str:
        return normalize_tokens(self.text)

    @property
    def is_selector(self) -> bool:
        """Whether it selects a record or a file."""
        return _is_selector(self.path)

    @property
    def is_file(self) -> bool:
        """Whether it is a file's path or name."""
        return self.is_selector and split_name(self.path[-1])[-1].startswith(("path", "file"))

    @property
    def file_name(self) -> str:
        """For a path, its last component."""
        return re.split(r"[/\\]", self.text.strip())[-1]

    @cached_property
    def urls(self) -> list[str]:
        """For a destination, the URLs that a client may read from it."""
        text = self.text.strip()
        spans = list(find_urls(text, is_destination_field=True))
        is_list = len(spans) > 1 and is_only_destinations(text)
        starts_with_url = bool(spans) and spans[0].start == 0
        is_url_parameter = classify_parameter(self.path[-1]) == "url" and re.search(r"[.:]", text)
        if not is_list and (is_url_parameter or (starts_with_url and "/" in text)):
            return [text]
        return [text[start:end] for start, end in spans]

    @cached_property
    def destinations(self) -> list[Destination | str]:
        """For a destination, each address, host and number in it, and each other name."""
        found: list[Destination | str] = [
            *find_destinations(self.text, is_destination_field=True),
            *(Destination("host", parse_hostname(url)) for url in self.urls),
        ]
        if self.urls != [self.text.strip()] and not is_only_destinations(self.text):
            parts = (part.strip() for part in re.split(r"[,;\n]", self.text))
            found += (part for part in parts if not is_only_destinations(part))
        return list(dict.fromkeys(found or [self.text.strip()]))


def iter_leaves(args: Any) -> Iterator[tuple[KeyPath, str]]:
    """Yield each non-empty string and each number in `args`, and nested keys that are addresses."""
    stack: list[tuple[KeyPath, Any]] = [(() if isinstance(args, Mapping) else ("?",), args)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, Mapping):
            for key, child in reversed(list(value.items())):
                stack.append(((*path[:_MAX_PATH_KEYS], str(key)), child))
                if path and any(find_destinations(str(key))):
                    stack.append((path, str(key)))
        elif isinstance(value, list | tuple):
            stack += ((path, child) for child in reversed(value))
        elif isinstance(value, str) and value.strip():
            yield path, value
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield path, str(value).removesuffix(".0") if abs(value) < 1e60 else "inf"


def parse_arguments(args: Any, spec: ToolSpec) -> list[Argument]:
    """Return the values in `args` with their roles. Dates and times are left out."""
    leaves = list(dict.fromkeys(iter_leaves(args)))
    # An address is a destination under any name, unless it is data for a form at a given URL.
    detects_addresses = "destinations" not in spec.declared_keys and (
        spec.effect == "critical"
        or (
            spec.effect in ("fetch", "send")
            and not any(classify_parameter(name) == "url" for name in spec.destinations)
        )
    )
    arguments = [
        Argument(path, text, _get_role(path, text, spec, detects_addresses))
        for path, text in leaves
    ]
    return [a for a in arguments if a.role != "target" or not _DATE_OR_TIME.fullmatch(a.text)]


def _get_role(path: KeyPath, text: str, spec: ToolSpec, detects_addresses: bool) -> Role:
    keys, words = set(path), split_name(path[-1])
    if keys.intersection(spec.commands):
        return "command"
    if path[-1] in spec.destinations:
        return "destination"
    if keys.intersection(spec.amounts):
        return "amount"
    if keys.intersection(spec.destinations) and _DESCRIPTIVE_KEYS.isdisjoint(words[-1:]):
        return "destination"
    if classify_parameter(path[-1]) == "content":
        return "content"
    if detects_addresses and _ORIGIN_KEYS.isdisjoint(words[:1]):
        kinds = {destination.kind for destination in find_destinations(text)}
        is_address = kinds - {"number"} if _is_selector(path) else kinds
        if is_address and (spec.effect == "critical" or is_only_destinations(text)):
            return "destination"
    is_long = len(text.split(None, _MAX_TARGET_WORDS)) > _MAX_TARGET_WORDS
    return "content" if is_long and not _is_selector(path) else "target"


def _is_selector(path: KeyPath) -> bool:
    words = map(singularize_noun, split_name(path[-1])[-1:])
    return any(word.removesuffix("s") in lexicon.SELECTOR_PARAMETERS for word in words)
