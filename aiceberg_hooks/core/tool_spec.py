"""A tool's spec, and the keys of a policy's `[tools.NAME]` table that declare it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from .errors import ConfigError, require_choice, require_names, suggest_match

type Effect = Literal["read", "fetch", "write", "send", "execute", "critical"]  # strictest last

EFFECTS: tuple[Effect, ...] = get_args(Effect.__value__)
_NAME_LIST_KEYS = ("destinations", "amounts", "commands", "trusted_fields")
SPEC_KEYS = ("effect", *_NAME_LIST_KEYS, "output", "private", "digest")


@dataclass(frozen=True)
class ToolSpec:
    """What a tool does, and what its arguments and results are.

    Attributes:
        effect: Selects the rule that the action gate applies to a call.
        destinations: Parameters that choose who or where.
        amounts: Parameters that hold a sum of money.
        commands: Parameters that hold a shell command, SQL or code.
        trusted_fields: Result fields that the service sets, and not the content's author.
        output: `"trusted"` if the whole result counts as the developer's words.
        private: Whether the results are private data.
        digest: The digest of the tool's definition, if the policy pins it.
        workspace: Internal. The directory in which a coding agent's tool may work freely.
        follows_links: Internal. Whether a `fetch` may open any URL that the agent has read.
        declared_keys: Internal. The keys that were declared, which inference must not extend.
    """

    effect: Effect = "critical"
    destinations: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    trusted_fields: tuple[str, ...] = ()
    output: Literal["untrusted", "trusted"] = "untrusted"
    private: bool = True
    digest: str | None = None
    workspace: str | None = field(default=None, repr=False)
    follows_links: bool = field(default=False, repr=False)
    declared_keys: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    def apply_declaration(self, declaration: Mapping[str, Any]) -> ToolSpec:
        """Return a copy in which the keys of `declaration` replace the present values."""
        values = dict(declaration)
        if "effect" in values and "private" not in self.declared_keys:
            values.setdefault("private", values["effect"] != "fetch")
        return replace(self, **values, declared_keys=self.declared_keys.union(declaration))


def parse_spec_declaration(tool_name: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the table `[tools.<tool_name>]`, and return its keys other than `signals`.

    Raises:
        ConfigError: A key is unknown, or its value has the wrong type.
    """
    declaration = {key: value for key, value in table.items() if key != "signals"}
    for key, value in declaration.items():
        setting = f"the policy's tools.{tool_name}.{key}"
        if key not in SPEC_KEYS:
            advice = suggest_match(key, (*SPEC_KEYS, "signals"), 0.7)
            advice = advice or f": use [tools.{tool_name}.signals]"
            raise ConfigError(f"the policy has an unknown key {key!r}{advice}")
        if key in _NAME_LIST_KEYS:
            declaration[key] = tuple(sorted(require_names(setting, value)))
        elif key == "effect":
            require_choice(setting, value, EFFECTS)
        elif key == "output":
            require_choice(setting, value, ("untrusted", "trusted"))
        elif key == "private" and not isinstance(value, bool):
            raise ConfigError(f"{setting} must be true or false; got {value!r}")
        elif key == "digest" and not (isinstance(value, str) and value):
            raise ConfigError(f"{setting} must be a non-empty string; got {value!r}")
    return declaration


def match_tool_patterns(patterns: Iterable[str], tool_name: str) -> list[str]:
    """Return the `patterns` that match `tool_name`, most specific first. `*` matches any text."""
    matches = [
        pattern
        for pattern in patterns
        if pattern == tool_name
        or ("*" in pattern and fnmatchcase(tool_name, re.sub(r"[?\[]", r"[\g<0>]", pattern)))
    ]
    return sorted(matches, key=lambda pattern: ("*" in pattern, -len(pattern), pattern))


def merge_declarations(
    declarations: Mapping[str, Mapping[str, Any]], tool_name: str
) -> dict[str, Any]:
    """Merge the `declarations` that match `tool_name`. For each key, the most specific wins."""
    merged: dict[str, Any] = {}
    for pattern in match_tool_patterns(declarations, tool_name):
        merged = {**declarations[pattern], **merged}
    return merged
