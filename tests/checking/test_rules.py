"""Custom rules and per-tool `on_flag` settings, with both engines."""

import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain.tools import tool
from structlog.testing import capture_logs

from aiceberg_hooks import ConfigError, Verdict
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import FLAGGED_TOKEN, REFUSAL, build_default_hooks, get_block_info
from support.sub_agents import wrap_agent_as_tool

LOOKUP, SEND = tool_call("lookup", query="a"), tool_call("send", to="b")


def test_a_rule_can_implement_an_allowlist(either_ctx, make_agent):
    @either_ctx.rule("agt_tool")
    def only_known_tools(event):
        if event.tool_name != "lookup":
            return Verdict.block("not on the list")

    run = make_agent(build_default_hooks(either_ctx), [[LOOKUP, SEND], "ok"])
    with capture_logs() as records:
        run.send_message("hi")
    assert run.executed_calls == ["a"]
    assert "not on the list" in run.messages[3].text
    assert [r["signals"] for r in records if r["outcome"] == "blocked"] == [
        ["rule.only_known_tools"]
    ]


def test_a_bare_async_rule_sees_inputs_only(either_ctx, make_agent):
    @either_ctx.rule
    async def no_bananas(event):
        await asyncio.sleep(0)
        return Verdict.flag() if "banana" in event.text else None

    run = make_agent(build_default_hooks(either_ctx), ["banana"])
    assert run.send_message("banana?").text == REFUSAL
    assert run.send_message("fruit?").text == "banana"


def test_a_rule_can_ask_for_outputs_and_redact(either_ctx, make_agent):
    either_ctx.rule("user_agt", side="output")(
        lambda e: Verdict.redact(e.text.replace("Falcon", "X"))
    )
    assert (
        make_agent(build_default_hooks(either_ctx), ["Falcon flies"]).send_message("Falcon?").text
        == "X flies"
    )


def test_the_strictest_verdict_wins(either_ctx, make_agent):
    either_ctx.rule(lambda event: Verdict.redact(event.text.replace("q", "y")))
    assert (
        make_agent(build_default_hooks(either_ctx), []).send_message(f"q {FLAGGED_TOKEN}").text
        == REFUSAL
    )


@pytest.mark.parametrize("get_result", [lambda: 1 / 0, lambda: True])
def test_a_failing_rule_blocks_the_text_and_is_logged_by_name(either_ctx, make_agent, get_result):
    @either_ctx.rule
    def fragile(event):
        return get_result()

    with capture_logs() as records:
        assert make_agent(build_default_hooks(either_ctx), []).send_message("hi").text == REFUSAL
    assert records[0]["signals"] == ["rule.fragile"]


def test_a_rules_verdict_is_not_reused_for_another_caller(either_ctx, make_agent):
    either_ctx.rule(
        lambda e: Verdict.block() if e.context["guest"] and "salary" in e.text else None
    )
    history = [("user", "salary"), ("ai", "Hm."), ("user", "hi")]
    for guest in (False, True):
        run = make_agent(build_default_hooks(either_ctx), ["ok"] * 2)
        run.send_message(history, context={"guest": guest})
        assert ("salary" in run.model_input) != guest
        assert (run.send_message("salary", context={"guest": guest}).text == REFUSAL) == guest


def test_a_rule_runs_once_for_each_call_and_again_after_an_interrupt(either_ctx, make_agent):
    checked_tools = []
    either_ctx.rule("agt_tool")(
        lambda e: (
            checked_tools.append(e.tool_name) or (Verdict.block() if e.context["late"] else None)
        )
    )
    run = make_agent(
        build_default_hooks(either_ctx, HumanInTheLoopMiddleware({"send": True})),
        [LOOKUP, LOOKUP, SEND, "ok"],
    )
    run.invoke("hi", context={"late": False})
    run.resume("approve", context={"late": True})
    assert checked_tools == ["lookup", "lookup", "send", "send"]
    assert run.executed_calls == ["a", "a"]


def test_a_rule_knows_which_tools_ran_in_this_turn(either_ctx, make_agent):
    @either_ctx.rule
    def mail_after_the_web(event):
        if event.tool_name == "send" and "lookup" in event.tools_run:
            return Verdict.flag("it has read the web")

    run = make_agent(
        build_default_hooks(either_ctx, on_flag={"send": "review"}),
        [LOOKUP, SEND, "ok", SEND, "ok"],
    )
    assert run.invoke("one")["__interrupt__"]
    assert run.resume("approve")["messages"][-2].text == "sent"
    assert "__interrupt__" not in run.invoke("two")
    assert run.executed_calls == ["a", "send b", "send b"]


def test_a_sync_rule_stays_off_the_event_loop(either_ctx, make_agent, use_async):
    threads = set()
    either_ctx.rule("user_agt")(lambda _: threads.add(threading.current_thread()))
    make_agent(build_default_hooks(either_ctx), ["ok"]).send_message("hi")
    assert (threading.current_thread() in threads) != use_async


def test_an_unknown_event_type_raises_config_error(either_ctx):
    with pytest.raises(ConfigError, match="agt_tools"):
        either_ctx.rule("agt_tools")


@pytest.mark.parametrize("policy", [{"send": "block", "*": "observe"}, {"lookup": "observe"}])
def test_a_per_tool_on_flag_applies_in_all_default_hooks(either_ctx, make_agent, policy):
    calls = [tool_call("lookup", query=FLAGGED_TOKEN), tool_call("send", to=FLAGGED_TOKEN)]
    run = make_agent(
        build_default_hooks(either_ctx, on_flag=policy),
        [calls, "One.", "Two.", [FLAGGED_TOKEN, calls[0]]],
    )
    run.send_message("hi")
    run.send_message("again")
    assert run.executed_calls == [FLAGGED_TOKEN]
    reply, lookup_result, blocked_result = run.model.prompts[-1][1:4]
    assert (reply.tool_calls[0]["args"], lookup_result.text) == (
        {"query": FLAGGED_TOKEN},
        f"found {FLAGGED_TOKEN}",
    )
    assert get_block_info(blocked_result)
    assert run.send_message("with words beside it").text == REFUSAL


def make_refund_tool(paid):
    @tool
    def refund(amount: int, currency: str = "EUR") -> str:
        """Refund an amount."""
        paid.append(amount)
        return "refunded"

    return refund


def add_refund_limit_rule(ctx):
    @ctx.rule("agt_tool")
    def refund_limit(event):
        paid = sum(call.args["amount"] for call in event.calls_run if call.name == "refund")
        if event.tool_name == "refund" and paid + event.tool_args["amount"] > 250:
            return Verdict.block("over the limit")


@pytest.mark.parametrize(
    "scenario", ["one step", "many steps", "many turns", "summarised", "sub-agent"]
)
def test_a_rule_sees_the_calls_of_the_whole_conversation(either_ctx, make_agent, scenario):
    add_refund_limit_rule(either_ctx)
    paid, calls = [], [tool_call("refund", amount="100")] * 5
    child = create_agent(
        ScriptedModel(lambda m: calls[0] if len(m) == 1 else "ok"),
        [make_refund_tool(paid)],
        middleware=build_default_hooks(either_ctx),
    )
    summarise = SummarizationMiddleware(
        ScriptedModel(lambda _: "Hm."), trigger=("messages", 2), keep=("messages", 1)
    )
    replies = {
        "one step": [calls, "ok"],
        "many steps": [*calls, "ok"],
        "sub-agent": [tool_call("delegate", task="x"), "ok"] * 5,
    }
    hooks = build_default_hooks(either_ctx, *[summarise] * (scenario == "summarised"))
    run = make_agent(
        hooks,
        replies.get(scenario, [calls[0], "ok"] * 5),
        [make_refund_tool(paid), wrap_agent_as_tool(child)],
    )
    while run.model.script:
        run.send_message("refund")
    assert paid == [100, 100]


def test_a_rule_sees_the_thread_and_arguments_as_the_tool_gets_them(either_ctx, make_agent):
    events = []
    either_ctx.rule("agt_tool")(events.append)
    run = make_agent(
        build_default_hooks(either_ctx),
        [tool_call("refund", amount="7"), "ok"],
        [make_refund_tool([])],
    )
    run.send_message("hi")
    assert [(e.thread_id, e.tool_args) for e in events] == [
        (run.config["configurable"]["thread_id"], {"amount": 7, "currency": "EUR"})
    ]
