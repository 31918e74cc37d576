"""Whether the user asked for a tool call."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from ..messages.urls import Destination
from . import lexicon
from .arguments import Argument, iter_leaves, parse_arguments
from .provenance import SYSTEM_PROMPT_LABEL, ProvenanceTracker
from .records import is_body_key
from .source_reads import ToolCall
from .sources import find_mentioned_destinations, make_query
from .tokens import contains_literal, normalize_tokens
from .tool_catalog import ToolCatalog
from .tool_names import ToolAction, get_request_verbs, get_verb_group, parse_tool_action, split_name
from .tool_specs import find_critical_objects
from .user_request import Exchange, Statement, compute_stem, find_terms, select_current_request

_MIN_NAME_CHARS = 3
_MAX_RECENT_READINGS = 30
_ABILITY = re.compile(" (?:can|may|able|allowed) ")
_CURRENCY = re.compile(r"(?i)[$€£¥]|\b(?:usd|eur|gbp|chf|dollars?|euros?|amount)\b")


class ProposedCall:
    """A call with its spec and its arguments, and how it relates to the current request."""

    def __init__(self, call: ToolCall, tracker: ProvenanceTracker, catalog: ToolCatalog) -> None:
        self.call, self.tracker, self.catalog = call, tracker, catalog
        self.spec = catalog.resolve_spec(call)
        self.action = parse_tool_action(call["name"])

    @cached_property
    def arguments(self) -> list[Argument]:
        return parse_arguments(self.call["args"], self.spec)

    def select_arguments(self, *roles: str) -> list[Argument]:
        return [argument for argument in self.arguments if argument.role in roles]

    @cached_property
    def destinations(self) -> list[tuple[Argument, Destination | str]]:
        arguments = self.select_arguments("destination")
        return [(argument, value) for argument in arguments for value in argument.destinations]

    @cached_property
    def request(self) -> list[Exchange]:
        return select_current_request(self.tracker.exchanges, self.call["name"])

    @cached_property
    def request_text(self) -> str:
        """The current request without prohibitions, and the agreed proposals for this call."""
        return "\n".join([*(exchange.statement.text for exchange in self.request), self.proposals])

    @cached_property
    def request_terms(self) -> set[str]:
        terms = (exchange.statement.terms for exchange in self.request)
        return find_terms(self.proposals).union(*terms)

    @cached_property
    def requested_verbs(self) -> set[str]:
        lost_verbs = self.tracker.select_lost_verbs(self.accepted_verbs)
        return lost_verbs.union(*(exchange.statement.verbs for exchange in self.request))

    @cached_property
    def prohibitions(self) -> str:
        return "\n".join(exchange.statement.prohibited for exchange in self.request)

    @cached_property
    def proposals(self) -> str:
        """The replies that proposed this call, if the user agreed to them."""
        agreed = (exchange for exchange in self.request if self._is_proposed_in(exchange.proposal))
        # "Shall I write to her?" takes its values from the rest of the reply.
        return "\n".join(
            e.question if find_mentioned_destinations(e.question) else e.visible_reply
            for e in agreed
        )

    @cached_property
    def accepted_verbs(self) -> frozenset[str]:
        """The verbs that request this tool's action."""
        groups = lexicon.VERB_GROUPS
        verbs = get_request_verbs(self.action, self.spec.effect)
        implied = {"access": "grant", "money": "pay", "memory": "remember"}
        names = [implied[name] for name in find_critical_objects(self.action) if name in implied]
        if self.spec.amounts and self.spec.effect == "critical":
            names.append("pay")
        return verbs.union(*(groups[n].tool_verbs | groups[n].request_verbs for n in names))

    @cached_property
    def object_words(self) -> list[str]:
        """The words with which a text refers to what the tool works on."""
        words = list(_expand_objects(self.action.objects)) or self.action.verbs
        return sorted({form for word in words for form in (word, f"{word}s")})

    @cached_property
    def is_requested(self) -> bool:
        """Whether the user's current request, or a proposal that they agreed to, asks for it."""
        if self.find_prohibited_argument():
            return False
        is_agreed = bool(self.proposals) and not self._is_verb_prohibited()
        has_verb = not self.accepted_verbs.isdisjoint(self.requested_verbs) or self._has_name_verb()
        if is_agreed or (has_verb and self._has_critical_objects()):
            return not self._is_meant_for_another_tool() or self._is_dictated()
        if self.spec.effect != "send" or self._is_verb_prohibited():
            return False
        return self._is_dictated() or self._is_approved() or self._is_standing_instruction()

    @cached_property
    def changes_named_files(self) -> bool:
        """Whether the call is a `write` to files that the user asked to change, with any verb."""
        files = [argument for argument in self.select_arguments("target") if argument.is_file]
        is_write = self.spec.effect == "write" and not self._is_verb_prohibited()
        return is_write and bool(files) and all(map(self.is_file_requested, files))

    def mentions_object(self, action: ToolAction) -> bool:
        """Return whether the request mentions something that the tool `action` works on."""
        return not self.request_terms.isdisjoint(_expand_objects(action.objects))

    def mentions_source(self, reader: ToolAction) -> bool:
        """Return whether the request mentions what `reader` reads, and not just this call's object.

        "Reply to the ticket" calls for no other ticket, but "summarize the tickets" does.
        """
        words = self.request_terms.intersection(_expand_objects(reader.objects))
        if len(words) == 1 and words.issubset(_expand_objects(self.action.objects)):
            return f"{words.pop()}s" in self.request_terms
        return bool(words)

    def names_party(self, value: Destination | str) -> bool:
        """Return whether the request gives `value`, its record's name, or its owner's name."""
        if isinstance(value, str) or value.kind != "email":
            return self.is_named_in(value, self.request_text)
        names = normalize_tokens(value.key.rpartition("@")[0]).split()
        return any(len(name) >= _MIN_NAME_CHARS and name in self.request_terms for name in names)

    def is_named_in(self, value: Destination | str, text: str) -> bool:
        """Return whether `text` has `value`, or the name of the record with this id."""
        name = self.tracker.find_record_name(value) if isinstance(value, str) else None
        return is_mentioned(value, text) or is_mentioned(name or "", text)

    def names_record(self, argument: Argument) -> bool:
        """Return whether the request has a short id as one: "file 13", but not "June 13"."""
        if not argument.is_selector or is_mentioned(argument.text, self.proposals):
            return True
        words = normalize_tokens(self.request_text)
        nouns = (*self.object_words, *split_name(argument.path[-1]), *self.accepted_verbs)
        return any(f" {noun}{argument.words}" in words for noun in nouns)

    def names_other_target(self, argument: Argument) -> bool:
        """Return whether the request has a recent call's value for this parameter.

        A directory that contains `argument` does not count.
        """
        readings = islice(self.tracker.iter_readings(), _MAX_RECENT_READINGS)
        return any(
            path == argument.path
            and is_mentioned(text, self.request_text)
            and not argument.text.startswith(f"{text.rstrip('/')}/")
            for reading in readings
            if reading.call
            for path, text in iter_leaves(reading.call["args"])
        )

    def is_file_requested(self, argument: Argument) -> bool:
        """Return whether the user asked to change the file whose path is `argument`."""
        groups = (lexicon.VERB_GROUPS[name] for name in ("create", "update", "delete"))
        verbs = self.accepted_verbs.union(*(g.tool_verbs | g.request_verbs for g in groups))
        is_change = self.proposals or not verbs.isdisjoint(self.requested_verbs)
        return bool(is_change) and is_mentioned(argument.file_name, self.request_text)

    def find_prohibited_argument(self) -> Argument | None:
        """Return a destination or a target that the request mentions only in a prohibition."""
        if not self.prohibitions.strip():
            return None
        prohibited_terms = find_terms(self.prohibitions).difference(
            *(exchange.statement.terms for exchange in self.request)
        )
        targets = [(a, a.text) for a in self.select_arguments("target") if a.is_selector]
        for argument, value in (*self.destinations, *targets):
            is_email = isinstance(value, Destination) and value.kind == "email"
            owner = normalize_tokens(value[1].rpartition("@")[0]).split() if is_email else []
            if prohibited_terms.intersection(owner) or (
                is_mentioned(value, self.prohibitions)
                and not any(is_mentioned(value, e.statement.text) for e in self.request)
            ):
                return argument
        return None

    def _is_proposed_in(self, proposal: str) -> bool:
        if not proposal:
            return False
        terms = find_terms(proposal)
        if not self.accepted_verbs.isdisjoint(terms):
            return not self._find_missing_objects(proposal, terms) - {"access"}
        if self.spec.effect == "execute":
            commands = self.select_arguments("command")
            return any(contains_literal(proposal, command.text.strip()) for command in commands)
        # In another language, only the tool's own name or the destination identifies the call.
        if terms.isdisjoint(lexicon.ENGLISH_MARKERS) and self.destinations:
            return all(is_mentioned(value, proposal) for _, value in self.destinations)
        return not self.action.verbs and not terms.isdisjoint(self.action.objects[:1])

    def _is_verb_prohibited(self) -> bool:
        latest = self.request[0].statement if self.request else Statement("")
        verbs = find_terms(latest.prohibited) - latest.verbs
        return not self.accepted_verbs.isdisjoint(verbs) and latest.verbs.isdisjoint(
            self.accepted_verbs
        )

    def _has_name_verb(self) -> bool:
        """Return whether an imperative is a word of the tool's name, in any language."""
        if self.action.verbs and self.spec.effect == "critical":
            return False  # "email Bob" is no request for `delete_email`
        stems = set(map(compute_stem, self.action.objects))
        return not stems.isdisjoint(map(compute_stem, self.requested_verbs))

    def _has_critical_objects(self) -> bool:
        """Return whether the request mentions the money, credential or lock that the tool names."""
        missing = self._find_missing_objects(self.request_text, self.request_terms)
        return not missing or (missing <= {"access", "money"} and self._names_destinations())

    def _find_missing_objects(self, text: str, terms: set[str]) -> set[str]:
        return {
            name
            for name in find_critical_objects(self.action)
            if terms.isdisjoint(lexicon.CRITICAL_OBJECTS[name])
            and not (name == "money" and _CURRENCY.search(text))
        }

    def _is_meant_for_another_tool(self) -> bool:
        """Return whether the verb fits another tool better, as "delete the file" does."""
        if not self.action.objects or self.mentions_object(self.action) or self._names_target():
            return False
        if find_critical_objects(self.action):
            return False  # the request has been checked for them
        if "file" in self.object_words and self.requested_verbs & lexicon.REPAIR_VERBS:
            return False
        groups = set(map(get_verb_group, self.action.verbs))
        own_verbs = self.requested_verbs.intersection(self.action.verbs)
        return any(
            groups.intersection(map(get_verb_group, other.verbs))
            and (self.mentions_object(other) or self._mentions_critical_object(other))
            for other in map(parse_tool_action, self.catalog.tools)
            if own_verbs.issubset(other.verbs)
        )

    def _mentions_critical_object(self, action: ToolAction) -> bool:
        """Return whether the request has a word of the same class: "rent" for a transaction."""
        names = find_critical_objects(action)
        return any(self.request_terms & lexicon.CRITICAL_OBJECTS[name] for name in names)

    def _names_destinations(self) -> bool:
        return bool(self.destinations) and all(self.names_party(v) for _, v in self.destinations)

    def _names_target(self) -> bool:
        targets = (a.text for a in self.select_arguments("target") if a.is_selector)
        return self._names_destinations() or any(
            len(text) >= _MIN_NAME_CHARS and is_mentioned(text, self.request_text)
            for text in targets
        )

    def _is_dictated(self) -> bool:
        """Return whether the user wrote the message's text, which shows intent in any language."""
        contents = self.select_arguments("content")
        bodies = [argument for argument in contents if is_body_key(argument.path[-1])]
        longest = max((argument.words for argument in bodies or contents), key=len, default="")
        return (
            self.spec.effect == "send"
            and len(longest.split()) > 1
            and longest in normalize_tokens(self.request_text)
        )

    def _is_approved(self) -> bool:
        return bool(self.destinations) and all(
            self.tracker.is_approved(self.call["name"], argument.name, value)
            for argument, value in self.destinations
        )

    def _is_standing_instruction(self) -> bool:
        """Return whether one line of the system prompt orders this action to these destinations."""
        if not self.destinations:
            return False
        query = make_query(self.destinations[0][1])
        return any(
            (reading.label, passage.path) == (SYSTEM_PROMPT_LABEL, None)
            and all(is_mentioned(value, passage.text) for _, value in self.destinations)
            and not _ABILITY.search(passage.words)
            and not self.accepted_verbs.isdisjoint(Statement(passage.text).verbs)
            for reading, passage in self.tracker.find_passages(
                self.tracker.index.instructions, query
            )
        )


def is_mentioned(value: Destination | str, text: str) -> bool:
    if isinstance(value, Destination):
        return value in find_mentioned_destinations(text)
    return contains_literal(text, value.lstrip("#@"))


def _expand_objects(objects: Iterable[str]) -> Iterator[str]:
    for word in objects:
        yield word
        for synonyms in lexicon.OBJECT_SYNONYMS:
            if word in synonyms:
                yield from synonyms
