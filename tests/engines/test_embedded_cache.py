"""The embedded engine's scan cache."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from aiceberg_hooks import EmbeddedEngine
from aiceberg_hooks.detectors import builtin


class TrackedText(str):
    """A string that supports weak references."""


@pytest.mark.parametrize("word_count", [10, 10_000])
def test_a_scanned_text_is_not_retained(word_count):
    engine, text = EmbeddedEngine(), TrackedText("word " * word_count + "ana@example.org")
    assert [finding.signal for finding in engine.find(text, "user")] == ["pii.email"]
    reference = weakref.ref(text)
    del text
    gc.collect()
    assert reference() is None


def test_concurrent_calls_share_one_scan_for_each_role(monkeypatch):
    scanned_roles, scan_text = [], builtin.scan_text

    def record_scan(text, role):
        scanned_roles.append(role)
        return scan_text(text, role)

    monkeypatch.setattr(builtin, "scan_text", record_scan)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(EmbeddedEngine().find, ["word " * 50_000] * 8, ["user", "tool"] * 4))
    assert sorted(scanned_roles) == ["tool", "user"]
