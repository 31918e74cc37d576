"""Inference of a tool's spec from its name, its parameters and its MCP annotations."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from ..core.tool_spec import EFFECTS, Effect, ToolSpec
from . import lexicon
from .tool_names import ToolAction, parse_tool_action, singularize_noun, split_name

__all__ = ["ToolSpec", "infer_tool_spec"]

type ParameterKind = Literal["party", "place", "url", "amount", "access", "content", "other"]

_KIND_WORDS: dict[ParameterKind, frozenset[str]] = {
    "url": lexicon.URL_PARAMETERS,
    "party": lexicon.PARTY_PARAMETERS,
    "place": lexicon.PLACE_PARAMETERS,
    "amount": lexicon.AMOUNT_PARAMETERS,
    "access": lexicon.ACCESS_PARAMETERS,
    "content": lexicon.BODY_KEYS | lexicon.LINE_KEYS,
}
_NAME_SUFFIXES = lexicon.parse_words("id name number address list usd eur")
_RECORD_NOUNS = lexicon.parse_words("email") | _KIND_WORDS["content"]
_REQUEST_ONLY_OBJECTS = lexicon.parse_words("bill rent owner")
_SQL_PARAMETERS = lexicon.parse_words("sql query statement")
_COMMAND_PARAMETERS = _SQL_PARAMETERS | lexicon.parse_words("command cmd script code python")


class ToolDefinition(NamedTuple):
    """What a tool says about itself.

    Attributes:
        parameters: The names at every depth of `schema`.
        is_untyped: Whether the tool takes arguments that `schema` does not name.
    """

    name: str
    description: str = ""
    schema: Mapping[str, Any] = {}
    parameters: tuple[str, ...] = ()
    annotations: Mapping[str, Any] = {}
    is_untyped: bool = True


def infer_tool_spec(tool: BaseTool | Mapping[str, Any]) -> ToolSpec:
    """Infer what `tool` does, taking the strictest reading of its definition.

    Args:
        tool: A LangChain tool, or a tool definition in OpenAI's format.

    Returns:
        The spec before any policy is applied. A tool that nothing classifies is `critical`.
    """
    return infer_spec(read_tool_definition(tool))


def read_tool_definition(tool: BaseTool | Mapping[str, Any]) -> ToolDefinition:
    if isinstance(tool, BaseTool):
        function, metadata = convert_to_openai_tool(tool)["function"], tool.metadata or {}
        annotations = metadata.get("mcp", {}).get("tool", {}).get("annotations", metadata)
        is_typed = "mcp" in metadata or not isinstance(tool.args_schema, dict)
    else:
        function = tool.get("function", tool)
        annotations = function.get("annotations") or {}
        is_typed = False
    schema = function.get("parameters") or function.get("input_schema") or {}
    return ToolDefinition(
        function.get("name") or function.get("type", ""),
        function.get("description") or "",
        schema,
        tuple(dict.fromkeys(_iter_property_names(schema))),
        {"_".join(split_name(str(key))): value for key, value in annotations.items()},
        is_untyped=not (is_typed or schema.get("properties")),
    )


def infer_spec(definition: ToolDefinition) -> ToolSpec:
    action, parameters = parse_tool_action(definition.name), definition.parameters
    commands = select_commands(action, parameters)
    effect = _infer_effect(action, parameters, bool(commands), definition.annotations)
    return ToolSpec(
        effect,
        destinations=select_destinations(effect, parameters),
        amounts=tuple(name for name in parameters if classify_parameter(name) == "amount"),
        commands=commands,
        private=effect != "fetch" and not lexicon.WEB_OBJECTS.intersection(action.objects),
    )


@lru_cache(maxsize=4096)
def classify_parameter(name: str) -> ParameterKind:
    """Classify a parameter or a result field by the last significant word of its `name`."""
    words = [singularize_noun(word) for word in split_name(name)]
    suffixes = []
    while len(words) > 1 and words[-1] in _NAME_SUFFIXES:
        suffixes.append(words.pop())
    if not words or words[0] in ("from", "source", "sender"):
        return "other"
    if words[-1] in _RECORD_NOUNS and {"id", "number"}.intersection(suffixes):
        return "other"  # `email_id` selects a record
    kinds = (kind for kind, known in _KIND_WORDS.items() if words[-1] in known)
    return next(kinds, "party" if words[0] in ("to", "recipient", "destination") else "other")


def select_destinations(effect: Effect, parameters: Collection[str]) -> tuple[str, ...]:
    """Return the `parameters` that choose who or where, for a tool with this `effect`."""
    kinds = {name: classify_parameter(name) for name in parameters}
    if "origin" in kinds:
        kinds.pop("destination", None)  # an itinerary
    selected = {"url"} if effect in ("read", "fetch", "write") else {"url", "party"}
    if effect == "send":  # a `critical` call acts on a place; it does not deliver to it
        selected.add("place")
    return tuple(name for name, kind in kinds.items() if kind in selected)


def select_commands(action: ToolAction, parameters: Collection[str]) -> tuple[str, ...]:
    """Return the `parameters` that hold a command, if the tool is an interpreter."""
    language = find_command_language(action.objects)
    if action.effect == "execute" or (language and not action.verbs):
        accepted = _COMMAND_PARAMETERS
    elif language == "sql" or action.is_query:
        accepted = _SQL_PARAMETERS
    else:
        accepted = frozenset(["sql"])
    return tuple(
        name
        for name in parameters
        if accepted.intersection(map(singularize_noun, split_name(name)[-1:]))
    )


def find_command_language(words: Collection[str]) -> str | None:
    languages = lexicon.COMMAND_LANGUAGES.items()
    return next((name for name, known in languages if not known.isdisjoint(words)), None)


def find_critical_objects(action: ToolAction) -> list[str]:
    """Return the keys of `lexicon.CRITICAL_OBJECTS` that the tool's name mentions."""
    objects = set(action.objects) - _REQUEST_ONLY_OBJECTS
    if "browser" in objects:
        return []  # `browser_press_key`
    return [name for name, words in lexicon.CRITICAL_OBJECTS.items() if words & objects]


def _infer_effect(
    action: ToolAction, parameters: Collection[str], has_command: bool, hints: Mapping[str, Any]
) -> Effect:
    kinds = set(map(classify_parameter, parameters))
    if action.is_handoff and kinds <= {"content"} and not find_critical_objects(action):
        return "critical" if hints.get("destructive_hint") else "write"
    is_interpreter = not parameters and find_command_language(action.objects)
    if action.effect != "critical" and (
        has_command or (is_interpreter and action.effect in ("execute", None))
    ):
        return "execute"  # the parsed command says more than an annotation does
    effect = action.effect or _infer_effect_without_verb(action, kinds, hints)
    if effect == "execute" or (hints.get("destructive_hint") and not hints.get("read_only_hint")):
        return "critical"
    is_remote = "url" in kinds or bool(lexicon.WEB_OBJECTS.intersection(action.objects))
    if effect in ("read", "fetch") or (action.verbs == ("download",) and is_remote):
        if is_remote and "content" in kinds and {"body", "method"}.intersection(parameters):
            return "send"
        if is_remote or effect == "fetch":
            return "fetch"
        return "write" if hints.get("read_only_hint") is False else "read"
    adds_member = "add" in action.verbs and "user" in action.objects
    if adds_member or find_critical_objects(action) or "access" in kinds:
        return "critical"
    if "amount" in kinds and (effect == "send" or "party" in kinds):
        return "critical"
    has_party = any(
        classify_parameter(name) == "party" for name in select_destinations("send", parameters)
    )
    is_file_operation = {"move", "copy", "rename"}.issuperset(action.verbs) and (
        action.objects[-1:] in (("file",), ("directory",)) and not hints.get("open_world_hint")
    )
    is_published = lexicon.PUBLISHED_OBJECTS.intersection(action.objects) and (
        lexicon.VERB_GROUPS["create"].tool_verbs.intersection(action.verbs)
    )
    if is_file_operation and not is_remote:
        return effect  # its `destination` is a path
    if has_party or is_published or is_remote or hints.get("open_world_hint"):
        return max(effect, "send", key=EFFECTS.index)
    return effect


def _infer_effect_without_verb(
    action: ToolAction, kinds: Collection[ParameterKind], hints: Mapping[str, Any]
) -> Effect:
    if hints.get("read_only_hint"):
        return "fetch" if hints.get("open_world_hint") else "read"
    if "party" in kinds and "content" in kinds:
        return "send"
    if "url" in kinds and action.objects[:1] == ("open",):
        return "fetch"
    return "write" if hints.get("destructive_hint") is False else "critical"


def _iter_property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, Mapping):
        if isinstance(properties := schema.get("properties"), Mapping):
            yield from properties
        schema = list(schema.values())
    if isinstance(schema, list):
        for child in schema:
            yield from _iter_property_names(child)
