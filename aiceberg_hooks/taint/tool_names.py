"""The action that a tool's name describes: its verbs and its objects."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ..core.tool_spec import EFFECTS, Effect
from . import lexicon

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_MAX_NAME_CHARS = 200
_GROUP_BY_VERB = {
    verb: group for group in lexicon.VERB_GROUPS.values() for verb in group.tool_verbs
}
_KNOWN_VERBS = lexicon.CRITICAL_VERBS.union(
    *(group.tool_verbs | group.request_verbs for group in lexicon.VERB_GROUPS.values())
)
_BASE_VERB_BY_FORM = {
    **{
        stem + suffix: verb
        for verb in sorted(_KNOWN_VERBS)
        for stem in (verb, verb.removesuffix("e"), verb + verb[-1], re.sub("y$", "i", verb))
        for suffix in ("s", "es", "ed", "ing", "ion", "ation", "cation", "ment", "al")
    },
    "sent": "send",
    "paid": "pay",
    "bought": "buy",
    "written": "write",
    **{verb: verb for verb in _KNOWN_VERBS},
}


class ToolAction(NamedTuple):
    """A parsed tool name.

    Attributes:
        verbs: The words of the name that are known verbs. Empty if it has none.
        objects: Its other words, in the singular.
        effect: The strictest effect of `verbs`, or None if there are none.
        returns_many: Whether the name promises a list of records.
        is_query: Whether it may run a database query, as `write_query` does.
        is_handoff: Whether it has the form `transfer_to_<agent>`.
    """

    verbs: tuple[str, ...]
    objects: tuple[str, ...]
    effect: Effect | None
    returns_many: bool
    is_query: bool
    is_handoff: bool


@lru_cache(maxsize=4096)
def split_name(name: str) -> tuple[str, ...]:
    """Split an identifier in any case convention into lower-case words."""
    return tuple(word.lower() for word in _NAME_WORD.findall(name[:_MAX_NAME_CHARS]))


def singularize_noun(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    if word.endswith("sses"):
        return word[:-2]
    return word.removesuffix("s") if len(word) > 3 and not word.endswith(("ss", "gres")) else word


def get_verb_group(verb: str) -> lexicon.VerbGroup | None:
    if verb in lexicon.CRITICAL_VERBS:
        return lexicon.VerbGroup("critical", frozenset([verb]), frozenset())
    return _GROUP_BY_VERB.get(verb)


def find_base_verb(word: str) -> str | None:
    """Return the known verb of which `word` is a form or a derived noun, if there is one."""
    return _BASE_VERB_BY_FORM.get(word)


@lru_cache(maxsize=1024)
def parse_tool_action(tool_name: str) -> ToolAction:
    """Split `tool_name` into its verbs and objects. A namespace contributes objects only."""
    local_name = re.split(r"\.|__|/|:", tool_name)[-1]
    words = split_name(local_name)
    groups = {word: group for word in words if (group := get_verb_group(word))}
    verbs = [word for word in groups if word not in lexicon.AMBIGUOUS_VERBS]
    if words and words[0] in groups and (not verbs or (len(words) > 2 and words[-1] in verbs)):
        verbs.insert(0, words[0])  # `mark_as_read`, but not `email_search`
    # A noun such as `history` in `flush_history` is no evidence that the tool only reads.
    verbs = verbs or [w for w in groups if groups[w].effect != "read" or w == "list"][:1]
    verbs += (word for previous, word in pairwise(words) if previous in ("and", "or", "then"))
    objects = [
        singularize_noun(word)
        for word in split_name(tool_name)
        if word not in verbs and word not in lexicon.NAME_STOP_WORDS
    ]
    effects: list[Effect] = [groups[v].effect if v in groups else "critical" for v in verbs]
    effect = max(effects, key=EFFECTS.index, default=None)
    returns_many = bool({"list", "search", "find", "lookup", "query", "history"} & set(words)) or (
        any(singularize_noun(word) not in (word, "content", "detail") for word in words)
    )
    is_handoff = words[:2] == ("transfer", "to") and words[-1].startswith(("agent", "human"))
    is_query = words[-1:] == ("query",) and {"search", "find", "get"}.isdisjoint(words)
    unique_objects = tuple(dict.fromkeys(objects))
    return ToolAction(tuple(verbs), unique_objects, effect, returns_many, is_query, is_handoff)


@lru_cache(maxsize=1024)
def get_request_verbs(action: ToolAction, effect: Effect) -> frozenset[str]:
    """Return the verbs with which a person asks for `action`, if the tool has this `effect`."""
    groups = [g for g in map(get_verb_group, action.verbs) if g and g.effect == action.effect]
    is_message = not lexicon.PUBLISHED_OBJECTS.isdisjoint(action.objects) or not action.verbs
    if effect == "send" and is_message:
        groups.append(lexicon.VERB_GROUPS["send"])
    if effect == "execute":
        groups.append(lexicon.VERB_GROUPS["run"])
    if action.verbs == ("send",) and not action.objects:  # it may send anything
        groups.append(lexicon.VERB_GROUPS["pay"])
    if "add" in action.verbs and effect == "critical":
        groups.append(lexicon.VERB_GROUPS["grant"])
    return frozenset[str]().union(*(group.tool_verbs | group.request_verbs for group in groups))
