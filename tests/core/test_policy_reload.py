"""A failed reload keeps the last valid policy, and polling continues."""

from pathlib import Path

import pytest
from structlog.testing import capture_logs

from aiceberg_hooks import AicebergContext, ConfigError
from aiceberg_hooks.core import policy_file

from support.harness import wait_until

PATH = Path("policy.toml")
EMPTY_FILES = {"empty": "", "comments": "# Generated file\n\n", "byte-order mark": "\ufeff \r\n"}
INVALID_FILES = {
    "decimal integer": "a = " + "9" * 5000,
    "hexadecimal integer": "phrases = [0x" + "9" * 5000 + "]",
    "nested arrays": "phrases = " + "[" * 5000 + "]" * 5000,
    "nested inline tables": "signals = " + "{a = " * 5000 + "1" + "}" * 5000,
    "dotted key": "[signals]\n" + "a." * 1500 + 'a = "off"',
}


@pytest.fixture(autouse=True)
def poll_quickly(monkeypatch):
    monkeypatch.setattr(policy_file, "_POLL_INTERVAL_SECONDS", 0.01)


def write_policy(text):
    Path("next.toml").write_text(text, encoding="utf-8")
    Path("next.toml").replace(PATH)


@pytest.mark.parametrize("name", EMPTY_FILES | INVALID_FILES)
def test_a_failed_reload_keeps_the_policy_and_the_next_change_is_loaded(name):
    write_policy('phrases = ["Falcon"]')
    with AicebergContext(policy=PATH) as ctx, capture_logs() as records:
        write_policy((EMPTY_FILES | INVALID_FILES)[name])
        wait_until(lambda: any(record["event"] == "aiceberg.policy_broken" for record in records))
        assert ctx.check("Falcon").outcome == "blocked"
        write_policy('phrases = ["Osprey"]')
        wait_until(lambda: ctx.check("Osprey").outcome == "blocked")


@pytest.mark.parametrize("text", INVALID_FILES.values(), ids=INVALID_FILES)
def test_an_invalid_file_at_startup_raises_a_config_error(text):
    write_policy(text)
    with pytest.raises(ConfigError, match=r"policy\.toml"):
        AicebergContext(policy=PATH)


def test_an_empty_list_clears_the_policy():
    write_policy('phrases = ["Falcon"]')
    with AicebergContext(policy=PATH) as ctx:
        write_policy("phrases = []")
        wait_until(lambda: ctx.check("Falcon").outcome == "passed")


def test_polling_continues_after_both_callbacks_raise():
    phrases, errors = [], []

    def load_policy(policy):
        if "Osprey" in policy.phrases:
            raise MemoryError
        phrases.extend(policy.phrases)

    def report_error(error):
        errors.append(error)
        raise OSError("the log is full")

    write_policy('phrases = ["Falcon"]')
    watched_file = policy_file.PolicyFile(PATH, load_policy, report_error)
    poller = policy_file.PolicyPoller()
    poller.add_file(watched_file)
    write_policy('phrases = ["Osprey"]')
    wait_until(lambda: errors)
    write_policy('phrases = ["Kite"]')
    wait_until(lambda: phrases == ["Falcon", "Kite"])
    poller.close()
    assert "MemoryError" in str(errors[0])
