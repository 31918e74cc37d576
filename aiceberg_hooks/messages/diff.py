"""A diff in O(n log n) time. `difflib` takes quadratic time or more on repetitive text.

It extends the patience diff: each token that occurs equally often in both texts is an anchor.
"""

import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from ..core.text_edits import Edit

_TOKEN = re.compile(r"\w{1,1000}|: |\W")  # ": " separates a key from its value
_MAX_RECURSION_DEPTH = 6


def diff_texts(old_text: str, new_text: str) -> list[Edit]:
    """Return ordered edits that turn `old_text` into `new_text`. They need not be minimal."""
    return list(_diff_range(old_text, new_text, 0, _MAX_RECURSION_DEPTH))


def _diff_range(old_text: str, new_text: str, offset: int, depth: int) -> Iterator[Edit]:
    """Yield the edits for `old_text`, which starts at `offset` in the whole text."""
    old_position = new_position = 0
    anchors = _iter_anchors(old_text, new_text) if depth else ()
    for old_start, new_start, length in chain(anchors, [(len(old_text), len(new_text), 0)]):
        old_gap, new_gap = old_text[old_position:old_start], new_text[new_position:new_start]
        if old_gap != new_gap and len(old_gap) < len(old_text):
            yield from _diff_range(old_gap, new_gap, offset + old_position, depth - 1)
        elif old_gap != new_gap:
            yield offset, offset + len(old_gap), new_gap
        old_position, new_position = old_start + length, new_start + length


def _iter_anchors(old_text: str, new_text: str) -> Iterator[tuple[int, int, int]]:
    """Yield the old offset, new offset and length of each token to keep, in order."""
    old_offsets, new_offsets = _index_tokens(old_text), _index_tokens(new_text)
    balanced = {
        token: iter(new_offsets[token])
        for token, offsets in old_offsets.items()
        if len(offsets) == len(new_offsets.get(token, ()))
    }
    # Without such tokens, the occurrences of the others are paired from the start.
    partners = balanced or {token: iter(offsets) for token, offsets in new_offsets.items()}
    # Freeing a list of a million objects would hold the GIL. An array is one object.
    old_starts, new_starts, lengths = array("q"), array("q"), array("q")
    for match in _TOKEN.finditer(old_text):
        if match[0] in partners and (new_start := next(partners[match[0]], -1)) >= 0:
            old_starts.append(match.start())
            new_starts.append(new_start)
            lengths.append(len(match[0]))
    for index in _find_longest_increasing_subsequence(new_starts):
        yield old_starts[index], new_starts[index], lengths[index]


def _index_tokens(text: str) -> dict[str, array[int]]:
    offsets: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for match in _TOKEN.finditer(text):
        offsets[match[0]].append(match.start())
    return offsets


def _find_longest_increasing_subsequence(values: array[int]) -> array[int]:
    """Return the indexes of the subsequence, in order."""
    tails = array("q")  # for each length, the index of the smallest last value
    predecessors = array("q")
    for index, value in enumerate(values):
        length = bisect_left(tails, value, key=values.__getitem__)
        predecessors.append(tails[length - 1] if length else -1)
        if length == len(tails):
            tails.append(index)
        tails[length] = index
    indexes = tails[-1:]
    while indexes and predecessors[indexes[-1]] >= 0:
        indexes.append(predecessors[indexes[-1]])
    return indexes[::-1]
