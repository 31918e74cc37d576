"""Repetitive input neither crashes the value detectors nor makes their work superlinear.

Work is counted in function calls, not timed.
`benchmarks/detectors.py --only worst-case` times the same inputs.
"""

import random

import pytest

from aiceberg_hooks.detectors import builtin
from benchmarks.hostile_inputs import generate_shapes, repeat_shape

from support.call_counter import count_calls


def scan_values(text):
    findings = builtin.find_sensitive_values(text)
    assert all(0 <= finding.start < finding.end <= len(text) for finding in findings)


@pytest.mark.parametrize("seed", range(4))
def test_four_times_the_input_takes_at_most_five_times_the_calls(seed):
    for shape in random.Random(seed).sample(generate_shapes(300, seed), 50):
        builtin.find_sensitive_values(repeat_shape(shape, 900))  # compiles the patterns
        short, long = (
            count_calls(scan_values, repeat_shape(shape, length)) for length in (1000, 4000)
        )
        assert long <= 5 * short + 1000, shape


@pytest.mark.parametrize("prefix", ["", "pwd=", "a,password\n", "Cookie: a=", "\x1b[", "&#", "a@"])
def test_a_long_run_of_one_character_is_scanned_to_its_end(prefix):
    """A pattern that backtracks quadratically would not finish on these inputs."""
    for char in 'a1 :_"\u200b':
        text = f"{prefix}{char * 300_000}\n\nana@acme.example"
        assert builtin.find_sensitive_values(text)[-1].end == len(text)
