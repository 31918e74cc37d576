"""A search in windows finds what one search finds."""

import random
import re

import pytest

from aiceberg_hooks.core.regex_windows import WINDOW_SIZE, iter_matches


@pytest.mark.parametrize("pattern", [r"ab+", r"(?<!a)b+(?!c)", r"c$", r"\ba\w*"])
def test_matches_equal_those_of_finditer(pattern):
    rng, regex = random.Random(0), re.compile(pattern)
    lengths = (1, 2, 1023, 1024, WINDOW_SIZE - 1, WINDOW_SIZE + 1023, 2 * WINDOW_SIZE)
    for _ in range(20):
        text = "".join(rng.choice("abc ") * rng.choice(lengths) for _ in range(8))
        text = text.replace("b" * 50 + "c", "b" * 50 + " ")  # keeps the reference linear
        expected = [match.span() for match in regex.finditer(text)]
        assert [match.span() for match in iter_matches(regex, text)] == expected
