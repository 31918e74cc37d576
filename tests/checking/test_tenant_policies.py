"""`policy=` as a function of the run's context."""

from pathlib import Path
from types import MappingProxyType

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from aiceberg_hooks import AicebergContext, ConfigError, Verdict, guard_checkpointer
from aiceberg_hooks.checking import policy_source
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import REFUSAL, AgentHarness, build_default_hooks, wait_until
from support.sub_agents import wrap_agent_as_tool

POLICIES = {"acme": {"phrases": ["globex"]}, "globex": None}


def select_policy(tenant):
    return POLICIES[tenant]


def ask(ctx, text, tenant):
    run = AgentHarness(build_default_hooks(ctx), lambda _: "ok")
    return run.send_message(text, context=tenant).text


@pytest.mark.parametrize("wrap", [lambda policy: policy, lambda p: p and MappingProxyType(p)])
def test_each_tenant_has_its_own_policy(wrap):
    ctx = AicebergContext(policy=lambda tenant: wrap(POLICIES[tenant]))
    answers = [ask(ctx, "Is Globex cheaper?", tenant) for tenant in ("globex", "acme", "globex")]
    assert answers == ["ok", REFUSAL, "ok"]


def test_history_that_passed_under_one_policy_is_checked_under_another(make_agent):
    run = make_agent(build_default_hooks(AicebergContext(policy=select_policy)), lambda _: "ok")
    run.invoke("Globex is cheaper.", context="globex")
    run.invoke("And now?", context="acme")
    assert ["Globex" in repr(prompt) for prompt in run.model.prompts] == [True, False]


def test_an_approved_call_is_checked_again_if_it_resumes_under_another_policy(make_agent):
    ctx = AicebergContext(policy=select_policy)
    ctx.rule("agt_tool")(lambda _: Verdict.flag())
    run = make_agent(
        build_default_hooks(ctx, on_flag="review"), [tool_call("send", to="globex"), "ok"]
    )
    run.invoke("hi", context="globex")
    run.resume("approve", context="acme")
    assert run.executed_calls == []


def test_a_sub_agent_and_a_check_in_a_tool_use_the_runs_policy(make_agent):
    ctx = AicebergContext(policy=select_policy)
    child = create_agent(ScriptedModel(["Globex"]), middleware=build_default_hooks(ctx))
    calls = [tool_call("delegate", task="a"), tool_call("lookup", query="a")]
    results = {"a": lambda: ctx.check("Globex").outcome}
    run = make_agent(
        build_default_hooks(ctx), [calls, "ok"], [wrap_agent_as_tool(child)], results=results
    )
    messages = run.invoke("hi", context="acme")["messages"]
    assert [message.text for message in messages[2:4]] == [REFUSAL, "blocked"]
    assert ctx.check("Globex").outcome == "passed"


@pytest.mark.parametrize(
    "function, tenant, cause",
    [
        (select_policy, "unknown", "select_policy failed: KeyError"),
        (select_policy, None, "select_policy failed: KeyError"),
        (lambda _: {"phrase": ["a"]}, "a", "unknown key 'phrase'"),
        (lambda _: 5, "a", "takes the path of a TOML file"),
        (lambda _: "missing.toml", "a", "missing.toml: it cannot be read"),
    ],
)
def test_a_function_that_fails_blocks_the_run(make_agent, function, tenant, cause):
    run = make_agent(build_default_hooks(AicebergContext(policy=function)), ["ok"])
    with pytest.raises(ConfigError, match=f"the policy= function .*{cause}"):
        run.invoke("hi", context=tenant)
    assert run.model.prompts == []


def test_an_async_function_is_refused():
    async def load_policy(tenant):
        return {}

    with pytest.raises(ConfigError, match="must not be async"):
        AicebergContext(policy=load_policy)


def test_a_tenants_file_is_reloaded():
    Path("acme.toml").write_text('phrases = ["falcon"]')
    with AicebergContext(policy=lambda tenant: f"{tenant}.toml") as ctx:
        assert ask(ctx, "osprey", "acme") == "ok"
        Path("acme.toml").write_text('phrases = ["osprey"]')
        wait_until(lambda: ask(ctx, "osprey", "acme") == REFUSAL)


def test_compiled_policies_are_bounded_and_an_evicted_one_still_applies(monkeypatch):
    monkeypatch.setattr(policy_source, "_MAX_CACHED_POLICIES", 3)
    ctx = AicebergContext(policy=lambda tenant: {"phrases": [f"code{tenant}"]})
    assert {ask(ctx, f"code{tenant}", tenant) for tenant in "abcdefa"} == {REFUSAL}
    assert len(ctx.state.policies._compiled) == 3


def test_a_guarded_checkpointer_redacts_by_the_tenants_policy():
    policy = {"patterns": {"staff": r"S-\d+"}, "signals": {"staff": "redact"}}
    ctx = AicebergContext(policy=lambda tenant: policy if tenant == "acme" else None)
    for tenant, is_stored in (("acme", False), ("globex", True)):
        saver = InMemorySaver()
        run = AgentHarness([], ["ok"], checkpointer=guard_checkpointer(saver, ctx))
        run.invoke("I am S-123.", context=tenant)
        assert ("S-123" in repr((saver.storage, saver.blobs, saver.writes))) is is_stored
