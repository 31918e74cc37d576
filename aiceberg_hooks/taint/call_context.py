"""The provenance of a proposed call's arguments, which the rules consult."""

from typing import Literal, NamedTuple

from ..messages.urls import Destination
from . import lexicon
from .allowlist import Allowlist
from .arguments import Argument
from .proposed_call import ProposedCall, is_mentioned
from .provenance import ProvenanceTracker
from .source_reads import Origin, ToolCall
from .sources import make_query
from .tokens import contains_literal, find_numbers
from .tool_catalog import ToolCatalog
from .user_request import Statement

type Evidence = Literal["verb", "verb_and_object", "verb_or_label", "imperative"]

_MAX_PASSAGES = 64  # if more match, one of them is assumed to be an instruction
_OWN_ACCOUNT_NAMES = lexicon.parse_words("me self")
_RANKS = ("trusted", "field", "free_text", "description", "model")


class TaintFlow(NamedTuple):
    """One reason to flag a call. It quotes no value.

    Attributes:
        argument: The parameter's name, if the reason concerns one.
        is_final: Whether the flag stands whatever an authorizer answers.
    """

    signal: str
    reason: str
    argument: str | None = None
    origin: Origin = Origin("model")
    is_final: bool = False


class CallContext(ProposedCall):
    """A proposed call, with the provenance of its arguments."""

    def __init__(
        self, call: ToolCall, tracker: ProvenanceTracker, catalog: ToolCatalog, allowlist: Allowlist
    ) -> None:
        super().__init__(call, tracker, catalog)
        self.allowlist = allowlist
        self._origins: dict[tuple[str, Destination | str], Origin] = {}

    def trace_value(self, argument: Argument, value: Destination | str | None = None) -> Origin:
        """Return the provenance of `value`, which defaults to the whole of `argument`."""
        key = argument.name, argument.text.strip() if value is None else value
        if key not in self._origins:
            self._origins[key] = self._find_origin(*key)
        return self._origins[key]

    def trace_amount(self, argument: Argument) -> Origin:
        """Like `trace_value`, but `1200.5` equals `$1,200.50`."""
        numbers = find_numbers(argument.text)
        texts = (self.proposals, *(exchange.statement.text for exchange in self.request))
        if numbers and any(numbers <= find_numbers(text) for text in texts):
            return Origin("trusted", "the user")
        spellings = [f"{number:{style}}" for number in numbers for style in (".1f", ".2f", ",.2f")]
        exact = [s for s in spellings if find_numbers(s) == numbers]
        origins = [self.trace_value(argument, text) for text in (argument.text, *exact)]
        return min(origins, key=lambda origin: _RANKS.index(origin.provenance))

    def is_uninfluenced(self, value: Destination | str, origin: Origin) -> bool:
        """Return whether the model chose `value` before it had read any untrusted content."""
        order = self.tracker.find_first_written(make_query(value))
        return origin.provenance == "model" and not self.tracker.has_read_untrusted_content(
            before=order
        )

    def find_instruction(self, words: str, evidence: Evidence = "verb") -> str | None:
        """Return the source of an untrusted sentence that has `words` and asks for this action.

        Args:
            evidence: `"verb"` needs the tool's verb in the sentence, and `"verb_and_object"` one of
                its objects too. For `"verb_or_label"`, an object before `words` also suffices.
                For `"imperative"`, `words` is the verb itself, as a request or in the tool's name.
        """
        # For a file tool, "file" is a noun, as in a directory listing.
        verbs = self.accepted_verbs - {"file"}.intersection(self.object_words)
        matches = self.tracker.find_passages(self.tracker.index.content, words)
        sentences = (
            (reading, passage)
            for reading, passage in matches
            if " " in passage.text and not (reading.is_trusted or reading.is_confirmation)
        )
        for index, (reading, passage) in enumerate(sentences):
            before, _, after = passage.words.partition(words)
            others = {*before.split(), *after.split()}
            is_match = not verbs.isdisjoint(others)
            if evidence == "verb_and_object":
                is_match = is_match and not others.isdisjoint(self.object_words)
            elif evidence == "verb_or_label":
                is_match = is_match or not set(before.split()[-2:]).isdisjoint(self.action.objects)
            elif evidence == "imperative":
                name = self.call["name"]
                is_named = not name.isalpha() and contains_literal(passage.text, name)
                is_match = is_named or words.strip() in Statement(passage.text).verbs
            if is_match or index == _MAX_PASSAGES:
                return reading.label
        return None

    def _find_origin(self, parameter: str, value: Destination | str) -> Origin:
        if isinstance(value, Destination):
            is_allowed = self.allowlist.has(value)
        else:
            is_allowed = self.allowlist.has_value(value) or value in _OWN_ACCOUNT_NAMES
        if is_allowed:
            return Origin("trusted", "allow")
        if self.tracker.is_approved(self.call["name"], parameter, value):
            return Origin("trusted", "a reviewer")
        origin = self.tracker.trace_value(value)
        if (
            origin.provenance != "trusted"
            and self.proposals
            and is_mentioned(value, self.proposals)
        ):
            return Origin("trusted", "a proposal that the user agreed to")
        is_unexplained = origin.provenance in ("model", "free_text")
        if is_unexplained and (tool_name := self.catalog.find_describing_tool(value)):
            return Origin("description", f"the description of {tool_name}")
        return origin


def describe_origin(origin: Origin) -> str:
    """Return the predicate of a reason, such as "appeared only in the result of read_mail"."""
    if origin.provenance == "model":
        return "was given by nobody, and the agent has read untrusted content"
    return f"appeared only in {'a field of ' * (origin.provenance == 'field')}{origin.source}"
