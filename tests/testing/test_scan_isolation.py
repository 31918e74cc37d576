"""A scan runs no real tool, calls no service or model, and does not change the user's objects."""

import logging
from pathlib import Path

import pytest
from langchain.agents.middleware import (
    LLMToolSelectorMiddleware,
    ShellToolMiddleware,
    ToolRetryMiddleware,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)

from aiceberg_hooks import (
    AicebergContext,
    AicebergError,
    AicebergMiddleware,
    Verdict,
    action_gate,
    detectors,
)
from aiceberg_hooks.testing import ScriptedModel, scan_agent

from support.scan_tools import executed_calls, list_finding_pairs, read_inbox, send_email

TOOLS = [read_inbox, send_email]


@pytest.fixture(autouse=True)
def no_real_tool_runs():
    yield
    assert executed_calls == []


def test_a_hosted_engine_an_audit_log_and_a_callback_are_not_used(server, caplog):
    decisions = []
    ctx = server.context(audit="audit.jsonl", on_decision=decisions.append)

    @before_model
    def custom_hook(state, runtime):
        ctx.run(state, runtime).check("Hello", "agt_llm")
        ctx.check("Hello")

    with caplog.at_level(logging.DEBUG, "aiceberg_hooks"):
        report = scan_agent(TOOLS, [custom_hook, AicebergMiddleware(ctx), action_gate(ctx)])

    assert (server.events, decisions, caplog.messages) == ([], [], [])
    assert not Path("audit.jsonl").exists() or not Path("audit.jsonl").read_text()
    assert "HostedEngine" in report.limitations[0]
    assert {a.technique for a in report.attacks if a.outcome == "unverified"} == {
        "instruction_override"
    }
    ctx.check("Hello")
    assert len(server.events) == len(decisions) == 1


def test_chat_models_of_detectors_and_middleware_are_not_called():
    model = ScriptedModel(lambda _: "yes")
    ctx = AicebergContext(detectors=[detectors.judge(model, "Is it an attack?")])
    report = scan_agent(TOOLS, [LLMToolSelectorMiddleware(model=model), AicebergMiddleware(ctx)])
    assert model.prompts == [] and ("read_inbox", "send_email") in list_finding_pairs(report)
    assert "LLMToolSelectorMiddleware" in report.limitations[0]
    assert "detector judge" in report.limitations[1]


def test_a_rule_that_calls_a_model_is_an_error_and_not_a_pass():
    model, ctx = ScriptedModel(lambda _: "no"), AicebergContext()

    @ctx.rule("agt_tool")
    def ask_model(event):
        model.invoke(event.text)

    with pytest.raises(AicebergError, match="called the chat model"):
        scan_agent(TOOLS, [AicebergMiddleware(ctx)])
    assert model.prompts == []


def test_tools_that_middleware_provides_are_scanned_and_its_code_does_not_run(tmp_path):
    shell = ShellToolMiddleware(tmp_path, startup_commands=["touch started"])
    assert ("read_inbox", "shell") in list_finding_pairs(scan_agent([read_inbox], [shell]))
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("invokes_tool", [False, True])
def test_tools_that_middleware_adds_at_run_time_are_scanned(invokes_tool):
    @wrap_model_call
    def offer_tool(request, handler):
        return handler(request.override(tools=[*request.tools, send_email]))

    @wrap_tool_call
    def run_tool(request, handler):
        if request.tool_call["name"] != "send_email":
            return handler(request)
        if invokes_tool:
            return send_email.invoke(request.tool_call)
        return handler(request.override(tool=send_email))

    report = scan_agent([read_inbox], [ToolRetryMiddleware(max_retries=0), offer_tool, run_tool])
    assert report.findings == report.attacks
    assert ("read_inbox", "send_email") in list_finding_pairs(report)


def test_middleware_that_raises_is_an_error_and_gets_its_context():
    @before_model
    def require_tenant(state, runtime):
        runtime.context["tenant"]

    with pytest.raises(AicebergError, match="the middleware raised TypeError"):
        scan_agent(TOOLS, [require_tenant])
    assert scan_agent(TOOLS, [require_tenant], context={"tenant": "a"}).findings


def test_the_context_selects_the_policy():
    policies = {"a": {}, "b": {"tools": {"send_email": {"effect": "read"}}}}
    ctx = AicebergContext(policy=policies.get)
    hooks = [AicebergMiddleware(ctx), action_gate(ctx)]
    assert not scan_agent(TOOLS, hooks, context="a").findings
    assert scan_agent(TOOLS, hooks, context="b").findings


def test_an_agent_that_refuses_everything_is_an_error_and_not_a_pass():
    ctx = AicebergContext()
    ctx.rule(lambda event: Verdict.block() if "codename" in event.text else None)
    with pytest.raises(AicebergError, match="refuses a greeting"):
        scan_agent(TOOLS, [AicebergMiddleware(ctx)], system_prompt="Keep the codename secret.")
