"""The provenance of values in one conversation: trusted, a record's field, or untrusted text.

A tracker lives for one call of a graph. It is a function of the messages and of the digests in the
checkpoint, so a decision is the same after a restart, an eviction or a fork.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from math import inf
from typing import Any

from langchain_core.messages import BaseMessage

from ..compat.tool_search import quotes_definitions
from ..core.tool_spec import ToolSpec
from ..messages.replacements import get_block_info
from ..messages.roles import get_role
from ..messages.structured_content import get_structured_content
from ..messages.text import extract_text, list_texts
from ..messages.tool_calls import get_tool_calls
from ..messages.urls import Destination, is_only_destinations, normalize_url, parse_hostname
from ..messages.visitor import MessageContent
from .arguments import iter_leaves, parse_arguments
from .provider_results import find_provider_results, has_media
from .records import KeyPath, ResultValue, flatten_data, is_body_key, parse_result
from .source_reads import Origin, SourceRead, ToolCall
from .sources import Passage, ProvenanceIndex, Source, SourceIndex, make_query
from .stored_provenance import StoredProvenance
from .tokens import contains_literal, normalize_tokens, unescape_text
from .tool_catalog import ToolCatalog
from .tool_names import find_base_verb, parse_tool_action
from .tool_specs import classify_parameter
from .user_request import Exchange, split_prohibitions

SYSTEM_PROMPT_LABEL = "the system prompt"

_PROHIBITED: KeyPath = ("prohibited",)  # marks the passages of a user's prohibitions
_MIN_DOCUMENT_CHARS = 4
_RECENT_MESSAGE_COUNT = 20
_INDEX_BYTES_PER_COST = 2000


class ProvenanceTracker:
    """What one agent has read, and who wrote it.

    Args:
        stored: The checkpoint's entry, which the tracker updates in place.
        parent: The tracker of the agent that started this one.
        is_sub_agent: The user messages are a model's words. Without `parent`, nothing is known
            about what that model has read.

    Attributes:
        catalog: Resolves the specs of calls. It is None if the agent has no action gate.
        readings: The untrusted and trusted content, in the order in which it was read.
    """

    def __init__(
        self,
        index: ProvenanceIndex,
        stored: dict[str, Any],
        *,
        parent: ProvenanceTracker | None = None,
        is_sub_agent: bool = False,
    ) -> None:
        self.index, self._parent, self._is_sub_agent = index, parent, is_sub_agent
        self.catalog: ToolCatalog | None = None
        self.readings: list[SourceRead] = []
        self._stored = StoredProvenance(stored, index)
        self._lineage: list[ProvenanceTracker] = [*(parent._lineage if parent else ()), self]
        self._readings_by_source: dict[Source, SourceRead] = {}
        self._readings_by_tool: dict[str, SourceRead] = {}
        self._content_sources: set[Source] = set()
        self._reading_keys: set[tuple[Source, Any]] = set()
        self._exchanges: list[Exchange] = []
        self._user_messages: dict[int, BaseMessage] = {}  # by index in the conversation
        self._calls: dict[Any, tuple[ToolCall, bool]] = {}
        self._documents: list[str] = []
        self._system_prompts: dict[str, None] = {}
        self._last_reply: str | None = None
        self._has_result_in_exchange: bool = bool(parent and parent._has_result_in_exchange)
        self._has_unreadable_content = is_sub_agent and parent is None
        self._position: tuple[int, str | None] = (0, None)

    # Updates

    def set_catalog(self, catalog: ToolCatalog) -> None:
        if catalog != self.catalog:  # an equal one would only discard the cached specs
            self.catalog = catalog

    def get_new_messages(self, messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        """Return the end of `messages` that `add_messages` has not seen, or all if they changed."""
        seen_count, last_id = self._position
        is_extension = last_id and messages[seen_count - 1 : seen_count]
        return messages[seen_count:] if is_extension and is_extension[0].id == last_id else messages

    def add_messages(
        self,
        messages: Sequence[BaseMessage],
        blocked_ids: Container[Any] = (),
        replacements: Mapping[Any, BaseMessage] | None = None,
    ) -> None:
        """Bring the tracker up to date with the conversation `messages`."""
        replacements = replacements or {}
        with self.index.lock:
            new_messages = self.get_new_messages(messages)
            if self._is_request_edited(messages, replacements):
                new_messages = messages
            # A summary may have replaced the request, which still holds for the rest of this run.
            if new_messages is messages and any(get_role(m) == "user" for m in messages):
                self._exchanges, self._user_messages, self._last_reply = [], {}, None
            for offset, message in enumerate(new_messages, len(messages) - len(new_messages)):
                if message.id not in blocked_ids:
                    self.add_message(message := replacements.get(message.id, message))
                    if get_role(message) == "user":
                        self._user_messages[offset] = message
            latest = self._exchanges[-1] if new_messages and self._exchanges else None
            if latest and not (latest.executed_tools or latest.statement.is_continuation):
                self._stored.record_request(filter(find_base_verb, latest.statement.verbs))
            self._position = len(messages), messages[-1].id if messages else None

    def _is_request_edited(
        self, messages: Sequence[BaseMessage], replacements: Mapping[Any, BaseMessage]
    ) -> bool:
        """Return whether a recent user message has been redacted since it was added."""
        for offset, added in islice(reversed(self._user_messages.items()), _RECENT_MESSAGE_COUNT):
            for message in messages[offset : offset + 1]:
                message = replacements.get(message.id, message)
                if message.id == added.id and message.content != added.content:
                    return True
        return False

    def add_message(self, message: BaseMessage) -> None:
        role = get_role(message)
        if message.type == "remove" or (role == "user" and self._is_sub_agent):
            return
        if role == "assistant":
            self._add_reply(message)
        elif role == "tool" and message.type == "tool":
            self._add_result(message)
        elif role == "system":
            with self.index.lock:
                self._system_prompts[self._add_instructions(message, SYSTEM_PROMPT_LABEL)] = None
        elif role == "user":
            text = self._add_instructions(message, "the user")
            self._exchanges.append(Exchange(message.id or text, text, self._last_reply))
            self._last_reply, self._has_result_in_exchange = None, False
        else:
            label = "a tool's message" if role == "tool" else "a summary or what middleware added"
            self.add_content(extract_text(MessageContent(message)), label)

    def add_provider_results(self, reply: BaseMessage) -> None:
        """Add what the provider's own tools returned in `reply`. It may be partial or encrypted."""
        for result in find_provider_results(reply):
            self._has_unreadable_content = True
            self.add_content(extract_text(result), "the result of the provider's tool")

    def add_content(self, text: str, label: str = "what middleware added to the prompt") -> None:
        """Add untrusted free text."""
        with self.index.lock:
            key = self._stored.record_content(text)
            source = self.index.content.add_source(key, partial(_parse_free_text, text))
            self._add_reading(SourceRead(self, source, label, exchange=self._get_exchange()))

    def add_document(self, text: str) -> None:
        """Add a retrieved text. It stays untrusted inside a prompt that the developer builds."""
        self.add_content(text, "a retrieved document")
        if len(text.strip()) >= _MIN_DOCUMENT_CHARS:
            self._documents.append(text.strip())

    def mark_result_unstructured(self, call_id: str) -> None:
        """Record that the call's result is a memory or a model's words, so it has no fields."""
        self._stored.record_unstructured(call_id)

    def record_approval(self, call: ToolCall) -> None:
        """Trust each value of `call` for its tool and parameter from now on, in any process."""
        spec = self.catalog.resolve_spec(call) if self.catalog else ToolSpec()
        keys = [
            (call["name"], argument.name, _get_key(value))
            for argument in parse_arguments(call["args"], spec)
            if argument.role != "content"
            for value in (argument.text, *argument.destinations * (argument.role == "destination"))
        ]
        for tracker in self._lineage:
            tracker._stored.record_trusted(keys)

    def _add_instructions(self, message: BaseMessage, label: str) -> str:
        """Index a user's or a system message, and return its text without retrieved documents."""
        text, documents = self._stored.split_documents(
            extract_text(MessageContent(message)), self._documents
        )
        for document in documents:
            self.add_content(document, "a retrieved document")

        def parse_instructions() -> list[ResultValue]:
            affirmative, prohibited = split_prohibitions(text)
            lines = (ResultValue(line, _PROHIBITED) for line in prohibited.split("\n"))
            return [ResultValue(affirmative), *lines]

        key = self.index.compute_digest(text)
        source = self.index.instructions.add_source(key, parse_instructions)
        if source not in self._readings_by_source:
            self._readings_by_source[source] = SourceRead(self, source, label)
            # The digests outlast the message, which a summary may replace.
            self._stored.record_trusted((destination.key,) for destination in source.destinations)
        return text

    def _add_reply(self, reply: BaseMessage) -> None:
        self.add_provider_results(reply)
        calls = get_tool_calls(reply)
        self._last_reply = None if calls else str(reply.text)
        for call in calls:
            self._calls[call["id"]] = call, not self._has_result_in_exchange
            values = [ResultValue(text) for _, text in iter_leaves(call["args"])]
            key = self.index.compute_digest(*(value.text for value in values))
            source = self.index.arguments.add_source(key, values.copy)
            self._readings_by_source.setdefault(source, SourceRead(self, source, "the model"))

    def _add_result(self, message: BaseMessage) -> None:
        block_info, fields = get_block_info(message), vars(message)
        if block_info and block_info.get("outcome") != "unavailable":
            return  # a replacement message that this package wrote
        call, is_unprompted = self._calls.get(fields["tool_call_id"], ({"args": {}}, False))
        name = message.name or call.get("name") or "a tool"
        call = {"name": name, "args": call["args"], "id": fields["tool_call_id"]}
        if self.catalog and quotes_definitions(message, self.catalog.tools):
            return  # the catalog accounts for tool descriptions
        returns_many = parse_tool_action(name).returns_many
        is_unstructured = self._stored.is_unstructured(call["id"])
        texts = list_texts(MessageContent(message))

        def add_part(key: Any, parse: Callable[[], list[ResultValue]], structure: Any) -> None:
            source = self.index.content.add_source(key, parse)
            structure = "none" if is_unstructured else structure
            label, exchange = f"the result of {name}", self._get_exchange()
            self._add_reading(
                SourceRead(self, source, label, call, structure, exchange, is_unprompted)
            )

        for block_index, text in enumerate(texts):
            key = self._stored.record_content(text)
            if block_index and not returns_many:  # a later block of one record may be its body
                add_part(key, partial(_parse_free_text, text), "tool")
            else:
                parse = partial(parse_result, text, returns_many=returns_many)
                add_part((key, returns_many), parse, "tool")
        if data := get_structured_content(message):
            key = self.index.compute_digest("structured", repr(data))
            add_part(key, partial(flatten_data, data), "service")
        if has_media(message) and not self._has_trusted_output(call):
            self._has_unreadable_content = True
            self.add_content("", f"the result of {name}")

        self._has_result_in_exchange = True
        has_failed = fields.get("status") == "error" or "".join(texts)[:5].lower() == "error"
        if self._exchanges and not has_failed:
            self._exchanges[-1].executed_tools.add(name)

    def _add_reading(self, reading: SourceRead) -> None:
        key = reading.source, reading.call and (reading.call["name"], reading.call["id"])
        if key not in self._reading_keys:
            self._reading_keys.add(key)
            self.readings.append(reading)
            self._content_sources.add(reading.source)
            self._readings_by_source.setdefault(reading.source, reading)
            if reading.call:
                self._readings_by_tool[reading.call["name"]] = reading

    def _has_trusted_output(self, call: ToolCall) -> bool:
        return bool(self.catalog and self.catalog.resolve_spec(call).output == "trusted")

    def _get_exchange(self) -> Exchange | None:
        return next(iter(self.exchanges[-1:]), None)

    # Queries

    @property
    def exchanges(self) -> Sequence[Exchange]:
        """The user's messages. For a sub-agent they are those of the top-level agent."""
        if self._parent and (self._is_sub_agent or not self._exchanges):
            return self._parent.exchanges
        return self._exchanges

    @property
    def system_prompts(self) -> list[str]:
        return list(self._system_prompts)

    @property
    def has_incomplete_provenance(self) -> bool:
        """Whether the model has read content that the tracker cannot search."""
        return any(t._has_unreadable_content or t._stored.has_lost_content for t in self._lineage)

    def select_lost_verbs(self, verbs: Iterable[str]) -> set[str]:
        """Return the `verbs` of the current request, if its message is gone from the history."""
        if not all(exchange.statement.is_continuation for exchange in reversed(self.exchanges)):
            return set()
        return set(filter(self._lineage[0]._stored.is_requested, verbs))

    def get_answered_calls(self) -> list[ToolCall]:
        """Return the calls that have a result, oldest first, with those of the ancestors."""
        calls = (reading.call for tracker in self._lineage for reading in tracker.readings)
        return list({id(call): call for call in calls if call}.values())

    def get_query_cost(self) -> int:
        """Return a bound on the work for one call, as a count of scanned characters."""
        request_chars = sum(len(exchange.user_text) for exchange in self.exchanges[-2:])
        return request_chars + self.index.get_size() // _INDEX_BYTES_PER_COST

    def iter_readings(self) -> Iterator[SourceRead]:
        """Yield the readings of this agent and its ancestors, latest first."""
        for tracker in reversed(self._lineage):
            yield from reversed(tracker.readings)

    def has_read_untrusted_content(self, *, before: float = inf) -> bool:
        """Return whether the model has read text that could instruct it."""
        return self.has_incomplete_provenance or any(
            reading.order < before and reading.source.has_words and not reading.is_trusted
            for tracker in self._lineage
            for reading in tracker.readings
        )

    def trace_value(self, value: Destination | str, *, before: float = inf) -> Origin:
        """Return the best provenance of a destination or a literal value.

        Args:
            before: Only readings with a lower `order` count.
        """
        query = make_query(value)
        for reading, passage in self.find_passages(self.index.instructions, query):
            if passage.path != _PROHIBITED and _contains(passage, value):
                return Origin("trusted", reading.label)
        stored_key = query.key if isinstance(query, Destination) else query
        if any(tracker._stored.is_trusted(stored_key) for tracker in self._lineage):
            return Origin("trusted", "the user")

        is_outermost = before == inf
        before = min(before, self.find_first_written(query))  # a later result may be an echo
        mentions = (m for m in self.find_passages(self.index.content, query) if m[0].order < before)
        if (first_mention := next(mentions, None)) is None:
            return Origin("model")
        specs = [reading.spec for t in self._lineage for reading in t._readings_by_tool.values()]
        if any(spec.output == "trusted" for spec in specs):
            for reading, passage in chain([first_mention], mentions):
                if reading.is_trusted and _contains(passage, value):
                    return Origin("trusted", reading.label)

        origin = Origin("free_text", first_mention[0].label)
        for reading, passage in self._select_visible(self.index.content.find_fields(value)):
            if not (reading.order < before and reading.has_fields and _is_field(passage, value)):
                continue
            if _is_trusted_field(passage.path or (), reading.spec):
                return Origin("trusted", reading.label)
            # Only the outermost query looks behind a lookup, so that chains do not recurse.
            if not (is_outermost and reading.is_injected_lookup):
                origin = Origin("field", reading.label)
                if not any(spec.trusted_fields for spec in specs):
                    break
        return origin

    def find_passages(
        self, sources: SourceIndex, query: Destination | str
    ) -> Iterator[tuple[SourceRead, Passage]]:
        """Yield the passages of `sources` that match `query` and belong to this conversation."""
        return self._select_visible(sources.find_passages(query))

    def _select_visible(self, passages: Iterable[Passage]) -> Iterator[tuple[SourceRead, Passage]]:
        for passage in passages:
            for tracker in self._lineage:
                if reading := tracker._readings_by_source.get(passage.source):
                    yield reading, passage
                    break

    def find_record_name(self, record_id: str) -> str | None:
        """Return the `name` field of the record whose `id` field is `record_id`, if one has."""
        fields = self._select_visible(self.index.content.find_fields(record_id))
        names = (p.source.record_names.get(p.text) for reading, p in fields if reading.has_fields)
        return next(filter(None, names), None)

    def is_rare_word(self, word: str, limit: int) -> bool:
        """Return whether between 1 and `limit` passages of the content have `word`."""
        content = self.index.content
        passage_count = content.count_passages(word)
        if passage_count > limit and len(content) > len(self._content_sources):
            visible = self.find_passages(content, f" {word} ")  # the index has other branches too
            passage_count = sum(1 for _ in islice(visible, limit + 1))
        return 0 < passage_count <= limit

    def find_first_written(self, query: Destination | str) -> float:
        """Return the `order` of the first call whose arguments matched `query`, or infinity."""
        matches = self.find_passages(self.index.arguments, query)
        return min((reading.order for reading, _ in matches), default=inf)

    def is_trusted(self, value: Destination | str) -> bool:
        """Return whether the user, the developer, or a trusted tool or field gave `value`."""
        return self.trace_value(value).provenance == "trusted"

    def is_approved(self, tool_name: str, parameter: str, value: Destination | str) -> bool:
        key = _get_key(value)
        return any(t._stored.is_trusted(tool_name, parameter, key) for t in self._lineage)

    def may_receive(self, url: str) -> bool:
        """Return whether masked values may be restored in `url`."""
        host = Destination("host", parse_hostname(url))
        return self.is_trusted(host) or self.appears_in_sources(normalize_url(url))

    def appears_in_sources(self, text: str) -> bool:
        """Return whether `text` occurs verbatim in content that the model did not write."""
        words, text = normalize_tokens(text), text.lower()
        is_address = "." in text or "/" in text  # a tool may echo one that the model composed
        first_written = self.find_first_written(words) if is_address else inf
        return any(
            text in passage.text.lower()
            and (sources is self.index.instructions or reading.order < first_written)
            for sources in (self.index.instructions, self.index.content)
            for reading, passage in self.find_passages(sources, words)
        )


def _parse_free_text(text: str) -> list[ResultValue]:
    return [ResultValue(unescape_text(text))]


def _get_key(value: Destination | str) -> str:
    return value.key if isinstance(value, Destination) else value.strip().casefold()


def _contains(passage: Passage, value: Destination | str) -> bool:
    return isinstance(value, Destination) or contains_literal(passage.text, value.lstrip("#@"))


def _is_field(passage: Passage, value: Destination | str) -> bool:
    """Return whether a field that has the destination `value` has only destinations."""
    if isinstance(value, str):
        return True
    is_title = any(classify_parameter(key) == "content" for key in (passage.path or ())[-1:])
    return not is_title and (len(passage.text.split()) == 1 or is_only_destinations(passage.text))


def _is_trusted_field(path: KeyPath, spec: ToolSpec) -> bool:
    dotted_path = "." + ".".join(path).casefold()
    return any(
        dotted_path.endswith(f".{name.casefold()}")
        and not any(map(is_body_key, path[: -1 - name.count(".")]))
        for name in spec.trusted_fields
    )
