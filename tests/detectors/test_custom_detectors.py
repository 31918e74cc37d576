"""Custom detectors that users write with `detector`."""

import re
import threading
from collections import Counter

import pytest

from aiceberg_hooks import AicebergContext, ConfigError, detector
from aiceberg_hooks.testing import tool_call

from support.harness import build_default_hooks, get_block_info
from support.name_detectors import NAME_DETECTORS

LOOKUP = tool_call("lookup", query="a")


def find_first_placeholder(messages):
    return re.findall(r"\[[A-Z]+_\w+\]", "".join(message.text for message in messages))[0]


@pytest.mark.parametrize("name_detector", NAME_DETECTORS.values(), ids=NAME_DETECTORS)
@pytest.mark.parametrize("hosted", [False, True])
def test_a_detectors_finding_is_masked_and_restored(server, make_agent, name_detector, hosted):
    ctx = (server.context if hosted else AicebergContext)(detectors=[name_detector])
    replies = [
        lambda m: tool_call("send", to=find_first_placeholder(m)),
        lambda m: f"Told {find_first_placeholder(m)}.",
    ]
    run = make_agent(build_default_hooks(ctx), [*replies, "ok"])
    assert run.send_message("Tell Ingrid about the Board").text == "Told Ingrid."
    run.send_message("thanks")
    assert run.executed_calls == ["send Ingrid"] and "the Board" in run.model_input
    assert server.open_events == [] and "Ingrid" not in run.model_input + repr(server.requests)


def test_a_detector_scans_a_text_once_and_off_the_event_loop(make_agent):
    scan_counts, threads = Counter(), set()

    @detector("topic")
    def count_scans(text):
        scan_counts[text] += 1
        threads.add(threading.current_thread())

    make_agent(
        build_default_hooks(AicebergContext(detectors=[count_scans])), [LOOKUP, "ok"]
    ).send_message("hi")
    assert {"hi", "found a", "ok"} <= scan_counts.keys() and set(scan_counts.values()) == {1}
    assert threading.current_thread() not in threads


def test_a_batch_detector_gets_a_history_at_once(make_agent):
    batch_sizes = []
    batched = detector("topic", batch=True)(lambda t: batch_sizes.append(len(t)) or [None] * len(t))
    history = [(("user", "ai")[n % 2], f"message {n}") for n in range(41)]
    make_agent(build_default_hooks(AicebergContext(detectors=[batched])), ["ok"]).send_message(
        history
    )
    assert batch_sizes[0] == 41


@pytest.mark.parametrize("get_result", [lambda: 1 / 0, lambda: [(0, 99)], lambda: "yes"])
def test_a_failing_detector_gives_unavailable_and_nothing_is_sent(server, make_agent, get_result):
    ctx = server.context(detectors=[detector("topic")(lambda _: get_result())])
    assert (
        get_block_info(make_agent(build_default_hooks(ctx), []).send_message("secret"))["outcome"]
        == "unavailable"
    )
    assert server.requests == []


def test_a_detectors_signal_obeys_the_policy():
    def check_with_policy(**policy):
        return AicebergContext(detectors=[NAME_DETECTORS["sync"]], policy=policy).check(
            "Bo and Ingrid"
        )

    assert (
        check_with_policy(signals={"pii.name": "redact"}, exempt=["bo"]).text
        == "Bo and [REDACTED:pii.name]"
    )
    assert check_with_policy(signals={"pii": "block"}).outcome == "blocked"
    with pytest.raises(ConfigError, match=r"did you mean 'pii\.name'"):
        check_with_policy(signals={"pii.nmae": "off"})
