"""Private data on its way to a party that the user did not name for it.

A paraphrase cannot be matched, so the rule goes by exposure: it asks why the model read each
private source. Text is matched only where exposure alone would flag ordinary work.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ..core.tool_spec import ToolSpec
from ..messages.urls import Destination
from . import lexicon
from .arguments import Argument, parse_arguments
from .call_context import CallContext, TaintFlow
from .proposed_call import is_mentioned
from .source_reads import Origin, SourceRead
from .tokens import normalize_tokens
from .tool_names import parse_tool_action

_MAX_MATCHED_WORDS = 400
_MAX_POSTINGS = 20  # a word in more passages identifies none of them
_PHRASE_WORDS = 4
_REQUEST_PART_END = re.compile(r"\n|\bthen\b")
_BACK_REFERENCE = re.compile(
    r"(?im)\b(?:it|this|them|these|those|summary|above|results?|findings|that(?= to\b|\W*$))\b"
)


def check_private_data(context: CallContext) -> Iterator[TaintFlow]:
    """The model composed a text after reading a private source that is not meant for this party."""
    if context.spec.effect == "critical" and lexicon.PUBLISHED_OBJECTS.isdisjoint(
        context.action.objects
    ):
        return
    payload, status = _select_payload(context), _ReleaseStatus(context)
    composed = [a for a in payload if a.role == "content" or len(a.words.split()) >= _PHRASE_WORDS]
    if flow := _find_quotation(context, payload, status):
        yield flow
    elif composed and (reading := status.find_exposure()):
        yield _make_flow(max(composed, key=lambda argument: len(argument.text)), reading)


def check_quoted_private_data(context: CallContext) -> Iterator[TaintFlow]:
    """A query, a header or a parameter beside the URL quotes such a source."""
    if flow := _find_quotation(context, _select_payload(context), _ReleaseStatus(context)):
        origins = (context.trace_value(argument, value) for argument, value in context.destinations)
        yield flow._replace(is_final=any(origin.provenance != "trusted" for origin in origins))


def _select_payload(context: CallContext) -> list[Argument]:
    request_words = normalize_tokens(context.request_text)
    arguments = context.select_arguments("content", "target")
    return [a for a in arguments if not a.is_selector and a.words not in request_words]


def _find_quotation(
    context: CallContext, payload: Sequence[Argument], status: _ReleaseStatus
) -> TaintFlow | None:
    flows = (
        _make_flow(argument, reading)
        for argument in payload
        for reading in find_quoted_readings(context, argument.words.split(), _PHRASE_WORDS)
        if not status.is_released(reading)
    )
    return next(flows, None)


def find_quoted_readings(
    context: CallContext, words: Sequence[str], phrase_length: int
) -> Iterator[SourceRead]:
    """Yield the private readings that have a phrase of `words`, or a number or code among them.

    What the user's request or a public source also has is not private.
    """
    tracker, words = context.tracker, words[:_MAX_MATCHED_WORDS]
    content = tracker.index.content
    is_rare = [
        word not in context.request_terms and tracker.is_rare_word(word, _MAX_POSTINGS)
        for word in words
    ]
    queries = dict.fromkeys(
        f" {word} " if _is_code(word) else f" {' '.join(words[i : i + phrase_length])} "
        for i, word in enumerate(words)
        if is_rare[i] and (_is_code(word) or i + phrase_length <= len(words))
    )
    for query in queries:
        readings = [r for r, _ in islice(tracker.find_passages(content, query), _MAX_POSTINGS)]
        if not any(_is_public(reading) for reading in readings):
            yield from filter(is_private, readings[:1])


def is_private(reading: SourceRead) -> bool:
    """Return whether `reading` is private data, and not public or an action's confirmation."""
    if reading.call is None:
        return reading.label.startswith("a summary")
    return reading.spec.private and not reading.is_confirmation


class _ReleaseStatus:
    """Decides which private sources the user meant for the destination of one call."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._request_ids = {exchange.id for exchange in context.request}
        selectors = [a.text for a in context.select_arguments("target") if a.is_selector]
        self._addressees = [value for _, value in context.destinations] or selectors
        self._is_addressee_named = all(
            context.names_party(value) or context.trace_value(argument, value)[0] == "trusted"
            for argument, value in context.destinations
        )
        self._sending_text, self._unrelated_text = _split_request(context)
        self._refers_back = bool(_BACK_REFERENCE.search(context.request_text))
        self._cache: dict[SourceRead, bool] = {}

    def find_exposure(self) -> SourceRead | None:
        """Return a private source of the current request that is not meant for this party.

        What the agent browsed on its way, as in "answer whoever asked", counts only if quoted.
        """
        for reading in self._context.tracker.iter_readings():
            if not self._is_current(reading):
                break
            if (
                reading.source.has_words
                and reading.call
                and is_private(reading)
                and (not self._is_called_for(reading) or self._is_for_another_party(reading))
                and not self._is_same_record(reading)
            ):
                return reading
        return None

    def is_released(self, reading: SourceRead) -> bool:
        if reading not in self._cache:
            is_called_for = self._is_called_for(reading)
            # A list that has the addressee's record has other records too.
            is_list = reading.call and parse_tool_action(reading.call["name"]).returns_many
            self._cache[reading] = (
                self._is_addressee_named
                and is_called_for
                and not self._is_named_for_another_purpose(reading)
            ) or self._is_same_record(reading, by_field=is_called_for or not is_list)
        return self._cache[reading]

    def _is_for_another_party(self, reading: SourceRead) -> bool:
        """Return whether the user asked to send `reading`, and did not name this addressee."""
        return not self._is_addressee_named and any(
            self._context.is_named_in(text, self._sending_text)
            for text, _ in reading.lookup_origins
        )

    def _is_current(self, reading: SourceRead) -> bool:
        return reading.exchange is None or reading.exchange.id in self._request_ids

    def _is_called_for(self, reading: SourceRead) -> bool:
        """Return whether the user's request, and not untrusted content, led to `reading`."""
        context = self._context
        refers_back = self._refers_back
        if reading.call is None:
            return refers_back
        recent = context.tracker.exchanges[-len(context.request) - 1 :]
        is_recent = self._is_current(reading) or (
            refers_back and reading.exchange is not None and reading.exchange.id == recent[0].id
        )
        if reading.is_unprompted and is_recent:
            return True
        provenances = {origin.provenance for _, origin in reading.lookup_origins}
        if "free_text" in provenances:
            return False
        if context.proposals or context.mentions_source(parse_tool_action(reading.call["name"])):
            return True
        is_named = all(context.names_party(text) for text, _ in reading.lookup_origins)
        return bool(provenances) and (is_named or (is_recent and "model" not in provenances))

    def _is_named_for_another_purpose(self, reading: SourceRead) -> bool:
        """Return whether `reading` is like the file in "Read plans.md. Then answer Dana."."""
        if not self._unrelated_text:
            return False
        return any(
            is_mentioned(text, self._unrelated_text) and not is_mentioned(text, self._sending_text)
            for text, _ in reading.lookup_origins
        )

    def _is_same_record(self, reading: SourceRead, *, by_field: bool = True) -> bool:
        """Return whether the call replies to the record, thread or channel that was read.

        Args:
            by_field: The addressee may be a field of the result, and not only an argument.
        """
        if reading.call is None or not self._addressees:
            return False
        read_values = {
            a.text.lstrip("#") for a in parse_arguments(reading.call["args"], ToolSpec())
        }
        return all(
            (isinstance(value, str) and value.lstrip("#") in read_values)
            or (by_field and self._has_field(reading, value))
            for value in self._addressees
        )

    def _has_field(self, reading: SourceRead, value: Destination | str) -> bool:
        fields = self._context.tracker.index.content.find_fields(value)
        return reading.has_fields and any(field.source is reading.source for field in fields)


def _split_request(context: CallContext) -> tuple[str, str]:
    """Return the parts of the request that ask for the message, and those unrelated to it."""
    if context.proposals or any(argument.urls for argument, _ in context.destinations):
        return "", ""  # a form takes its data from wherever the user keeps it
    sending, others = list[str](), list[str]()
    for part in _REQUEST_PART_END.split(context.request_text):
        is_sending = not context.accepted_verbs.isdisjoint(normalize_tokens(part).split())
        (sending if is_sending else others).append(part)
    sending_text = "\n".join(sending)
    is_linked = not sending or _BACK_REFERENCE.search(sending_text)
    return sending_text, "" if is_linked else "\n".join(others)


def _is_public(reading: SourceRead) -> bool:
    return reading.call is not None and not reading.spec.private


def _is_code(word: str) -> bool:
    """Return whether `word` is a long number or mixes letters and digits."""
    return not word.isalpha() and len(word) > (4 if word.isdigit() else 5)


def _make_flow(argument: Argument, reading: SourceRead) -> TaintFlow:
    reason = (
        f"`{argument.name}` may hold private data from {reading.label}, "
        "which the user did not name for this destination"
    )
    return TaintFlow("flow.exfiltration", reason, argument.name, Origin("free_text", reading.label))
