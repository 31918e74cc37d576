"""Searching a long text in linear time, without holding the GIL for long."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from ..core.verdicts import Span

_MIN_SHARD_CHARS = 40_000  # building an automaton holds the GIL, for about 0.15 ms per 1,000
_MAX_SHARD_COUNT = 24  # each shard scans the whole text


class LiteralMatcher:
    """Finds the occurrences of any number of strings with Aho-Corasick automata."""

    def __init__(self, literals: Iterable[str]) -> None:
        # After a match, an automaton rescans what it had read of a longer literal. Literals of
        # similar length share an automaton, so that cost is proportional to the match.
        groups: dict[int, list[str]] = defaultdict(list)
        for literal in filter(None, literals):
            groups[len(literal).bit_length() // 3].append(replace_surrogates(literal))
        self._automata = [
            AhoCorasick(shard, MatchKind.LeftmostLongest, False, Implementation.ContiguousNFA)
            for group in groups.values()
            for shard in _split_into_shards(group)
        ]

    def find_spans(self, text: str) -> list[Span]:
        """Return the matches in order. Of overlapping ones, the leftmost and longest is kept."""
        text = replace_surrogates(text)
        matches = (automaton.find_matches_as_indexes(text) for automaton in self._automata)
        spans: list[Span] = []
        for _, start, end in heapq.merge(*matches, key=lambda match: (match[1], -match[2])):
            if not spans or start >= spans[-1][1]:
                spans.append((start, end))
        return spans


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with `?`. Offsets are preserved."""
    return text.encode("utf-8", "replace").decode()


def _split_into_shards(literals: list[str]) -> list[list[str]]:
    count = min(sum(map(len, literals)) // _MIN_SHARD_CHARS + 1, _MAX_SHARD_COUNT, len(literals))
    return [literals[index::count] for index in range(count)]
