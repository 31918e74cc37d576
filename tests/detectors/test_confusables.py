"""`encode_skeleton` gives the same bytes as a per-character mapping."""

import random
import sys

import pytest

from aiceberg_hooks.detectors import confusables


def encode_per_character(text):
    return bytes(map(confusables._compute_skeleton_byte, text))


def test_every_unicode_code_point_is_encoded_correctly():
    text = "".join(map(chr, range(sys.maxunicode + 1)))
    assert confusables.encode_skeleton(text) == encode_per_character(text)


@pytest.mark.parametrize("seed", range(20))
def test_randomly_mixed_scripts_are_encoded_correctly(seed):
    rng, text = random.Random(seed), ""
    blocks = [0, 0, 0x80, 0x380, 0x400, 0x600, 0xE00, 0x1E80, 0x2000, 0xD800, 0xFF80, 0xE0000]
    for _ in range(100):
        block = rng.choice([*blocks, rng.randrange(sys.maxunicode - 128)])
        length = rng.choice([1, 1, 2, 12, 13, 300])
        text += "".join(chr(block + rng.randrange(128)) for _ in range(length))
        text += rng.choice(["", "", "?", "?\n?"])
    assert confusables.encode_skeleton(text) == encode_per_character(text)
