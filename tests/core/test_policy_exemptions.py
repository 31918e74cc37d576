"""The `exempt` entries of a policy."""

import fnmatch
import random

import pytest

from aiceberg_hooks.core.policy import Policy, PolicyTarget
from aiceberg_hooks.core.verdicts import Finding, Verdict


def is_exempt(policy, value):
    verdict = Verdict(findings=(Finding("pii.email", 0, len(value), "mask"),))
    return not policy.decide(value, PolicyTarget("user"), verdict).findings


@pytest.mark.parametrize("seed", range(5))
def test_only_the_asterisk_is_a_wildcard(seed):
    rng, alphabet = random.Random(seed), "aab?[.\\|é\0\ud800"
    for _ in range(40):
        globs = ["".join(rng.choices(alphabet + "***", k=rng.randint(1, 4))) for _ in range(3)]
        policy = Policy({"exempt": globs})
        escaped = [glob.replace("[", "[[]").replace("?", "[?]") for glob in globs]
        for _ in range(20):
            value = "".join(rng.choices(alphabet, k=rng.randint(1, 5)))
            expected = any(fnmatch.fnmatchcase(value, glob) for glob in escaped)
            assert is_exempt(policy, value) == expected, (globs, value)


def test_thousands_of_globs_are_matched():
    policy = Policy({"exempt": [f"*@tenant{index}.example" for index in range(5000)]})
    assert is_exempt(policy, "ana@tenant4999.example")
    assert not is_exempt(policy, "ana@tenant5000.example")


def test_a_finding_above_the_size_limit_is_never_exempt():
    policy = Policy({"exempt": ["*@acme.example"]})
    assert is_exempt(policy, "a" * 19_000 + "@acme.example")
    assert not is_exempt(policy, "a" * 20_000 + "@acme.example")
