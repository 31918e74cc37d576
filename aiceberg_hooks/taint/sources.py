"""An inverted index of the texts of one conversation.

The index records where a value occurs, and nothing about trust. It may hold texts of abandoned
branches: a `ProvenanceTracker` decides which sources exist for its checkpoint.
"""

import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from sys import getsizeof
from typing import NamedTuple

from ..core.cache import compute_digest
from ..core.events import generate_id
from ..core.regex_windows import find_match
from ..messages.urls import Destination, find_destinations
from .records import KeyPath, ResultValue
from .tokens import normalize_tokens

DIGEST_CHARS = 10

_MAX_FIELD_CHARS = 4000
_MAX_KEY_CHARS = 16
# A sentence or a paragraph. A longer one is split at a space after at most 1,200 characters.
_SENTENCE = re.compile(r"\S(?:[^.!?。\n]{1,30}+|[.!?](?!\s)|\n(?![^\S\n]*+\n)){0,40}+\S*+")
_MISSING_SPACE = re.compile(r"(?<=\.[a-z]{3})\.(?=[A-Z][a-z]+ )")  # "example.com.They said"
_MAY_HAVE_DESTINATION = re.compile(r"[@.]\w|:/|\d(?:\W{0,2}\d){6}|0x|bc1")
_PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d[\d:TZ ]{0,10}")
_STATUS_WORD = re.compile(r"[A-Za-z][a-z]{1,7}\.?")
_LETTERS = re.compile(r"[^\W\d_]{2}")
# CPython's overhead for a dictionary entry with its list, a list item, a source and an index.
_KEY_BYTES, _REFERENCE_BYTES, _SOURCE_BYTES, _EMPTY_INDEX_BYTES = 110, 10, 300, 1500


@dataclass(eq=False, slots=True)
class Source:
    """One parsed text.

    Attributes:
        has_words: False if it has only numbers, dates and their keys, or is one word such as "OK".
        destinations: Those in its free text.
        record_names: The `name` field of each of its records, by the record's `id` field.
    """

    has_words: bool
    destinations: list[Destination] = field(default_factory=list)
    record_names: dict[str, str] = field(default_factory=dict)


class Passage(NamedTuple):
    """One field, or one sentence of free text, in which case `path` is None."""

    source: Source
    text: str
    words: str
    path: KeyPath | None


class SourceIndex:
    """The passages of some sources, by word and by destination."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._sources: dict[Hashable, Source] = {}
        self._postings: dict[str | Destination, list[Passage]] = {}
        self._fields: dict[str | Destination, list[Passage]] = {}

    def add_source(self, key: Hashable, parse: Callable[[], Sequence[ResultValue]]) -> Source:
        """Return the source under `key`. If it is new, index the values that `parse` returns."""
        if (source := self._sources.get(key)) is None:
            values = dict.fromkeys(parsed := parse())
            is_status = len(values) == 1 and _STATUS_WORD.fullmatch(next(iter(values)).text)
            source = Source(not is_status and any(map(_has_words, values)))
            source.record_names.update(_find_record_names(parsed))
            for text, path, _ in _split_passages(values):
                self._add_passage(Passage(source, text, normalize_tokens(text), path))
            self._sources[key] = source
            self.byte_count += _SOURCE_BYTES + getsizeof(source.record_names)
        return source

    def find_passages(self, value: Destination | str) -> Iterator[Passage]:
        """Yield the passages that have a destination, or normalized words in sequence."""
        if isinstance(value, Destination):
            return iter(self._postings.get(value, ()))
        postings = (self._postings.get(word, ()) for word in value.split())
        return (passage for passage in min(postings, key=len, default=()) if value in passage.words)

    def find_fields(self, value: Destination | str) -> Sequence[Passage]:
        """Return the fields that have a destination, or that equal a literal value."""
        return self._fields.get(value if isinstance(value, Destination) else _fold_field(value), ())

    def __len__(self) -> int:
        return len(self._sources)

    def count_passages(self, word: str) -> int:
        return len(self._postings.get(word, ()))

    def _add_passage(self, passage: Passage) -> None:
        destinations = find_mentioned_destinations(passage.text)
        self._add_postings(self._postings, {*passage.words.split(), *destinations}, passage)
        if passage.path is None:
            passage.source.destinations += destinations
        else:
            self._add_postings(self._fields, {_fold_field(passage.text), *destinations}, passage)
        self.byte_count += sum(map(getsizeof, (passage, *passage[1:])))
        self.byte_count += _KEY_BYTES * len(destinations)

    def _add_postings(
        self,
        table: dict[str | Destination, list[Passage]],
        keys: set[str | Destination],
        passage: Passage,
    ) -> None:
        for key in keys:
            if postings := table.get(key):
                postings.append(passage)
            else:
                table[key] = [passage]
                self.byte_count += _KEY_BYTES + getsizeof(key)
        self.byte_count += _REFERENCE_BYTES * len(keys)


class ProvenanceIndex:
    """The texts of one conversation and its sub-agents, by author.

    Attributes:
        id: A random salt for the digests that checkpoints store.
        instructions: The user's messages and the system prompt.
        content: Tool results, documents, and whatever else the agent has read.
        arguments: The arguments of the model's tool calls, which a result may echo.
        lock: Held while a tracker adds sources.
    """

    def __init__(self, index_id: str | None = None) -> None:
        self.id = index_id or generate_id()
        self.instructions, self.content, self.arguments = (SourceIndex() for _ in range(3))
        self.lock = threading.RLock()

    def get_size(self) -> int:
        """Return the memory that the index occupies, in bytes."""
        parts = (self.instructions, self.content, self.arguments)
        return _EMPTY_INDEX_BYTES + sum(part.byte_count for part in parts)

    def compute_digest(self, *parts: str) -> str:
        return compute_digest(self.id, *parts).hex()[:DIGEST_CHARS]


def make_query(value: Destination | str) -> Destination | str:
    """Return the argument of `SourceIndex.find_passages` for a destination or a literal value."""
    return value if isinstance(value, Destination) else normalize_tokens(value)


def find_mentioned_destinations(text: str) -> set[Destination]:
    """Return what `text` may mean as a destination, except file names such as `plans.md`."""
    if not find_match(_MAY_HAVE_DESTINATION, text) or _PLAIN_DATE.fullmatch(text):
        return set()
    text = _MISSING_SPACE.sub(". ", text)
    destinations = set(find_destinations(text, is_destination_field=True))
    if doubtful := {d for d in destinations if d.kind == "host" and d.key[-3:-2] == "."}:
        destinations -= doubtful.difference(find_destinations(text))
    return destinations


def _fold_field(text: str) -> str:
    return text.strip().lstrip("#@").casefold()


def _find_record_names(values: Iterable[ResultValue]) -> Iterator[tuple[str, str]]:
    """Yield the `id` and `name` of each record, in the lists where every record has both."""
    columns: dict[KeyPath, dict[str, list[str]]] = {}
    for text, path, _ in values:
        if path and (key := path[-1].lower()) in ("id", "name"):
            columns.setdefault(path[:-1], {"id": [], "name": []})[key].append(text)
    for column in columns.values():
        if len(column["id"]) == len(column["name"]):
            yield from zip(column["id"], column["name"], strict=True)


def _split_passages(values: Iterable[ResultValue]) -> Iterator[ResultValue]:
    for value in values:
        if value.path is not None and len(value.text) <= _MAX_FIELD_CHARS:
            yield value
        else:
            yield from (ResultValue(match[0]) for match in _SENTENCE.finditer(value.text))


def _has_words(value: ResultValue) -> bool:
    is_plain_key = value.is_key and value.text.isidentifier() and len(value.text) <= _MAX_KEY_CHARS
    return not is_plain_key and bool(find_match(_LETTERS, value.text))
