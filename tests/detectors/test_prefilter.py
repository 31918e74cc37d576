"""The prefilter that selects which built-in rules run must never hide a rule's match."""

import random
import re
from re import _parser

import pytest

from aiceberg_hooks.core.events import ROLES
from aiceberg_hooks.detectors import builtin
from aiceberg_hooks.detectors.injection import rules
from aiceberg_hooks.detectors.patterns import PatternSet
from aiceberg_hooks.detectors.secrets import pem

PASSES = [*builtin._VALUE_PASSES, *rules._PASSES]
PREFILTERED = [
    (patterns, pattern) for patterns in PASSES for pattern in patterns if pattern.prefilters
]
BYTES = [bytes([byte]) for byte in (*b"\t\n\r", *range(32, 127))]
CLASSES = {"DIGIT": rb"\d", "SPACE": rb"\s", "WORD": rb"\w"}


def matches_byte(kind, value, byte):
    """Return whether the parsed regex node (`kind`, `value`) matches `byte`."""
    match kind.name:
        case "LITERAL":
            return byte[0] == value
        case "NOT_LITERAL":
            return byte[0] != value
        case "RANGE":
            return value[0] <= byte[0] <= value[1]
        case "CATEGORY":
            is_member = re.match(CLASSES[value.name.rpartition("_")[2]], byte)
            return bool(is_member) != ("NOT" in value.name)
        case "IN":
            return any(matches_byte(*member, byte) for member in value) != (
                value[0][0].name == "NEGATE"
            )
    return kind.name == "ANY"


def generate_text(tree, rng):
    """Generate a random text from the parsed regex `tree`. It ignores anchors, so may not match."""
    text = b""
    for kind, value in tree:
        match kind.name:
            case "LITERAL":
                text += bytes([value])
            case "BRANCH":
                text += generate_text(rng.choice(value[1]), rng)
            case "SUBPATTERN":
                text += generate_text(value[3], rng)
            case "MAX_REPEAT" | "MIN_REPEAT":
                min_count, max_count, repeated = value
                for _ in range(rng.randint(min_count, min(max_count, min_count + 2))):
                    text += generate_text(repeated, rng)
            case "IN" | "ANY" | "NOT_LITERAL":
                allowed = (b for b in rng.sample(BYTES, len(BYTES)) if matches_byte(kind, value, b))
                text += next(allowed, b"")
    return text


def generate_matches(pattern):
    rng, tree = random.Random(1), _parser.parse(pattern.regex)
    texts = [generate_text(tree, rng) for _ in range(200)]
    texts = [text for text in (*texts, *map(bytes.upper, texts)) if pattern.find_candidates(text)]
    assert len(texts) > 50
    return texts


@pytest.mark.parametrize(
    "patterns,pattern", PREFILTERED, ids=[p.signal or "table" for _, p in PREFILTERED]
)
def test_every_match_of_a_rule_passes_its_prefilter(patterns, pattern):
    pattern_set = PatternSet(patterns)
    assert [
        text
        for text in generate_matches(pattern)
        if pattern not in pattern_set.select_patterns(text)
    ] == []


@pytest.mark.parametrize("pattern", [p for patterns in rules._PASSES for p in patterns])
def test_roles_share_one_prefilter_but_select_their_own_rules(pattern):
    text = generate_matches(pattern)[0]
    selected_roles = {
        role for role in ROLES if pattern in rules.compile_rules(role).select_patterns(text)
    }
    assert selected_roles == set(pattern.roles)


def test_the_base64_prefilter_hides_no_line_of_a_key():
    matches_by_text = {
        text: list(pem._UNMARKED_LINE.scan_data(text))
        for text in generate_matches(pem._UNMARKED_LINE)
    }
    assert any(matches_by_text.values())
    assert {
        text: list(pem.find_unmarked_lines(text)) for text in matches_by_text
    } == matches_by_text
