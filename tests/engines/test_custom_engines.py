"""Custom engines that users pass to `AicebergContext`."""

import asyncio
import re

import pytest

from aiceberg_hooks import AicebergContext, EmbeddedEngine, Finding, Verdict

from support.harness import (
    CARD,
    REFUSAL,
    AgentHarness,
    build_default_hooks,
    get_block_info,
    is_unavailable_message,
)
from support.name_detectors import NAME_DETECTORS


class WrappingEngine:
    def __init__(self):
        self.inner = EmbeddedEngine()

    def check(self, event):
        return self.inner.check(event)


class AsyncWrappingEngine(WrappingEngine):
    async def check(self, event):
        await asyncio.sleep(0)
        return self.inner.check(event)


@pytest.mark.parametrize("engine", [WrappingEngine, AsyncWrappingEngine])
def test_an_engine_that_wraps_the_embedded_one_keeps_masking(make_agent, engine):
    ctx = AicebergContext(engine(), detectors=[NAME_DETECTORS["sync"]])
    run = make_agent(build_default_hooks(ctx), [lambda m: m[0].text, "ok"])
    assert (
        run.send_message(f"Bo: ana@example.org {CARD}").text
        == "Bo: ana@example.org [REDACTED:pii.card]"
    )
    run.send_message("again")
    assert "ana@" not in run.model_input and "Bo:" not in run.model_input


@pytest.mark.parametrize("delay", [0, 0.05], ids=["not yet begun", "under way"])
def test_an_async_engines_last_check_outlives_the_runs_loop(delay):
    checked = []

    class SlowEngine:
        async def check(self, event):
            await asyncio.sleep(0.1)
            checked.append((event.type, event.text))
            return Verdict()

    async def main():
        await run.agent.ainvoke({"messages": ["hello"]}, run.config)
        await asyncio.sleep(delay)

    ctx = AicebergContext(SlowEngine())
    run = AgentHarness(build_default_hooks(ctx), ["bye"], use_async=True)
    asyncio.run(main())
    assert ctx.flush()
    assert checked.count(("agt_mem", "bye")) == 1


@pytest.mark.parametrize("producer", ["engine", "rule"])
@pytest.mark.parametrize(
    "action,expected_marker", [("mask", "[CODE_"), ("redact", "[REDACTED:code]"), ("block", None)]
)
def test_a_findings_action_applies_from_an_engine_or_a_rule(
    make_agent, producer, action, expected_marker
):
    def check(event):
        spans = [match.span() for match in re.finditer("kiwi", event.text)]
        return Verdict(findings=tuple(Finding("code", *span, action) for span in spans))

    ctx = AicebergContext(
        type("Own", (), {"check": staticmethod(check)})() if producer == "engine" else None
    )
    if producer == "rule":
        ctx.rule(check)
    run = make_agent(build_default_hooks(ctx), ["ok", "ok"])
    assert run.send_message("a kiwi b").text == ("ok" if expected_marker else REFUSAL)
    run.send_message("again")
    assert (
        "kiwi" not in run.model_input
        and (expected_marker or "withheld") in run.model.prompts[-1][0].text
    )


def test_a_custom_engine_gets_older_messages_individually(make_agent):
    texts = []
    engine = type("Own", (), {"check": lambda _, event: texts.append(event.text) or Verdict()})()
    make_agent(build_default_hooks(AicebergContext(engine)), ["ok"]).send_message(
        [("user", "a"), ("ai", "b"), ("user", "c"), ("ai", "d"), "e"]
    )
    assert {"a", "b", "c", "d"} <= set(texts)


def test_the_engine_cannot_be_replaced():
    with pytest.raises(AttributeError, match="new AicebergContext"):
        AicebergContext().engine = WrappingEngine()


def test_any_object_with_check_is_an_engine(make_agent):
    class Engine:
        def check(self, event):
            return {"crash": None, "odd": Verdict.block()}.get(event.text, Verdict())

    run = make_agent(build_default_hooks(AicebergContext(Engine())), ["ok"], checkpointer=None)
    assert run.send_message("hi").text == "ok"
    assert get_block_info(run.send_message("odd"))["outcome"] == "blocked"
    assert is_unavailable_message(run.send_message("crash"))
