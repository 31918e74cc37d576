"""A placeholder is a keyed digest, and is found at any offset of a long text."""

import hmac
from types import SimpleNamespace

from aiceberg_hooks.checking.pending_check import SensitiveValue
from aiceberg_hooks.messages.masking import Pseudonymizer

PHONE = "+44 20 7946 0958"


def build_pseudonymizer(key):
    pseudonymizer = Pseudonymizer(key)
    pseudonymizer.register_values([SensitiveValue("pii.phone", PHONE, True)])
    return pseudonymizer


def test_the_digest_is_an_hmac_under_the_key():
    for key in ("first key", "second key"):
        digest = hmac.new(key.encode(), PHONE.encode(), "sha256").hexdigest()
        assert build_pseudonymizer(key).mask_text(PHONE) == f"[PHONE_{digest[:12]}]"


def test_a_placeholder_across_a_search_window_is_restored():
    pseudonymizer = build_pseudonymizer("key")
    conversation = SimpleNamespace(may_receive=bool, appears_in_sources=bool)
    for offset in range(16_360, 16_390):
        text = " " * offset + PHONE
        assert pseudonymizer.restore_values(pseudonymizer.mask_text(text), conversation) == text
