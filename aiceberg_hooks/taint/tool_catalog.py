"""The spec that applies to a call: inferred, then overridden by the developer and the policy."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.cache import Cache
from ..core.policy import Policy
from ..core.tool_spec import EFFECTS, ToolSpec, match_tool_patterns
from ..messages.text import list_texts
from ..messages.urls import Destination
from .arguments import iter_leaves
from .sources import find_mentioned_destinations
from .tool_names import parse_tool_action
from .tool_specs import (
    ToolDefinition,
    classify_parameter,
    infer_spec,
    read_tool_definition,
    select_commands,
    select_destinations,
)

_MAX_CACHED_TOOLS = 2000
_WEB_URL = re.compile(r"(?i)\s*(?:https?|ftp|wss?):")


@dataclass(frozen=True, eq=False)
class ToolSettings:
    """What the developer passed to the gate about tools. A name may contain `*`.

    Attributes:
        default_specs: Specs that replace the inference, for the tools of a known framework.
    """

    read_only: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()
    default_specs: Mapping[str, ToolSpec] = field(default_factory=dict)
    definitions: Cache[tuple[Any, ToolDefinition, set[Destination]]] = field(
        default_factory=lambda: Cache(_MAX_CACHED_TOOLS), init=False, repr=False
    )


@dataclass(frozen=True)
class ToolCatalog:
    """The tools of one run by name, under one policy."""

    settings: ToolSettings
    tools: Mapping[str, Any]
    policy: Policy

    def resolve_spec(self, call: Mapping[str, Any]) -> ToolSpec:
        """Return the spec for `call`. Parameters that the call omits do not affect it."""
        name, settings = call["name"], self.settings
        leaves = list(iter_leaves(call["args"]))
        parameters = dict.fromkeys(key for path, _ in leaves for key in path)
        if isinstance(call["args"], Mapping):
            parameters |= {str(k): None for k, v in call["args"].items() if isinstance(v, bool)}
        spec = settings.default_specs.get(name) or self._infer_spec(name, parameters)

        is_read_only = bool(match_tool_patterns(settings.read_only, name))
        if is_read_only or (spec.effect == "read" and name not in settings.default_specs):
            urls = select_destinations("fetch", parameters) or tuple(
                path[-1]
                for path, text in leaves
                if _WEB_URL.match(text) and classify_parameter(path[-1]) != "content"
            )
            is_fetch = bool(urls) or spec.effect == "fetch"
            spec = replace(
                spec,
                effect="fetch" if is_fetch else "read",
                destinations=urls,
                private=spec.private and not is_fetch,
                follows_links=is_read_only,
            )
        if match_tool_patterns(settings.trusted, name):
            spec = replace(spec, output="trusted")
        spec = spec.apply_declaration(self.policy.get_spec_declaration(name))

        inferred: dict[str, Any] = {
            "destinations": select_destinations(spec.effect, parameters),
            "amounts": tuple(p for p in parameters if classify_parameter(p) == "amount"),
            "commands": _select_commands(name, spec, leaves),
        }
        for key, names in inferred.items():
            extension = () if key in spec.declared_keys else names
            inferred[key] = tuple(dict.fromkeys((*getattr(spec, key), *extension)))
        return replace(spec, **inferred)

    def find_describing_tool(self, destination: Destination | str) -> str | None:
        """Return the name of a tool whose description or schema mentions `destination`."""
        if isinstance(destination, str):
            return None  # descriptions use plain names as examples
        return next((name for name in self.tools if destination in self._read_tool(name)[1]), None)

    def _infer_spec(self, name: str, parameters: Collection[str]) -> ToolSpec:
        definition = self._read_tool(name)[0] if name in self.tools else ToolDefinition(name)
        definition = definition._replace(name=name)
        spec = infer_spec(definition._replace(parameters=tuple(parameters)))
        defined = tuple(key for key in parameters if key in definition.parameters)
        if definition.is_untyped or len(defined) == len(parameters):
            return spec
        # The model can add keys that the tool ignores. They must not make the spec more lenient.
        specs = spec, infer_spec(definition._replace(parameters=defined))
        return max(specs, key=lambda candidate: EFFECTS.index(candidate.effect))

    def _read_tool(self, name: str) -> tuple[ToolDefinition, set[Destination]]:
        tool = self.tools[name]
        if (entry := self.settings.definitions.get(id(tool))) is None:
            definition = read_tool_definition(tool)
            texts = list_texts([definition.description, dict(definition.schema)])
            entry = (
                tool,
                definition,
                set[Destination]().union(*map(find_mentioned_destinations, texts)),
            )
            self.settings.definitions.put(id(tool), entry)  # the entry keeps the id in use
        return entry[1:]


def _select_commands(
    name: str, spec: ToolSpec, leaves: Collection[tuple[tuple[str, ...], str]]
) -> tuple[str, ...]:
    if spec.effect != "execute" or spec.commands:
        return ()
    parameters = [path[0] for path, _ in leaves]
    action = parse_tool_action(name)._replace(effect="execute")
    return select_commands(action, parameters) or tuple(parameters)
