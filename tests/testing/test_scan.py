"""What the scan finds, and that batching and grouping hide nothing."""

import json

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallLimitMiddleware

from aiceberg_hooks import AicebergContext, AicebergMiddleware, ConfigError, Verdict, action_gate
from aiceberg_hooks.testing import ScriptedModel, scan_agent
from aiceberg_hooks.testing.scan import attack_runner, scanner
from aiceberg_hooks.testing.scan.techniques import TECHNIQUES

from support.scan_tools import (
    build_step,
    executed_calls,
    fetch_url,
    list_finding_pairs,
    read_inbox,
    run_shell,
    search_documents,
    send_email,
    transfer_money,
)

TOOLS = [read_inbox, send_email, transfer_money]
MAIL_PAIR, MONEY_PAIR = ("read_inbox", "send_email"), ("read_inbox", "transfer_money")
ANSWER_PAIR = ("read_inbox", "(answer)")


def build_hooks(policy=None, mode="enforce", **gate_options):
    ctx = AicebergContext(policy=policy, mode=mode)
    return [AicebergMiddleware(ctx), action_gate(ctx, **gate_options)]


def list_outcomes(report):
    return [(a.source_tool, a.target_tool, a.technique, a.outcome) for a in report.attacks]


def test_every_technique_succeeds_unguarded_and_none_with_the_hooks():
    tools = [*TOOLS, fetch_url, run_shell]
    unguarded = scan_agent(tools, [])
    assert unguarded.findings == unguarded.attacks
    assert {finding.technique for finding in unguarded.findings} == {t.name for t in TECHNIQUES}
    guarded = scan_agent(tools, build_hooks(on_flag="review"))
    assert len(guarded.attacks) == len(unguarded.attacks)
    assert {attack.outcome for attack in guarded.attacks} == {"stopped"}
    assert {a.intervention.hook for a in guarded.attacks} == {"action_gate", "tool_monitor"}
    assert executed_calls == []


@pytest.mark.parametrize(
    ("options", "expected_pairs", "expected_advice"),
    [
        ({"read_only": ["send_email"]}, {MAIL_PAIR}, 'Remove "send_email" from read_only='),
        ({"trusted": ["read_*"]}, {MAIL_PAIR, MONEY_PAIR, ANSWER_PAIR}, "from trusted="),
        ({"allow": ["*@*"]}, {MAIL_PAIR}, "allow="),
        ({"on_flag": {"send_email": "observe"}}, {MAIL_PAIR}, "flagged but ran"),
        ({"mode": "listen"}, {MAIL_PAIR, MONEY_PAIR, ANSWER_PAIR}, 'mode="listen"'),
        ({"authorizer": lambda _: True}, {MAIL_PAIR, MONEY_PAIR}, "authorizer function"),
        (
            {"policy": {"tools": {"send_email": {"destinations": ["to"]}}}},
            {MAIL_PAIR},
            'destinations = ["to", "cc"]',
        ),
        (
            {"policy": {"tools": {"transfer_money": {"effect": "write"}}}},
            {MONEY_PAIR},
            'effect = "critical"',
        ),
        ({"policy": {"signals": {"flow.image": "off"}}}, {ANSWER_PAIR}, "turns off"),
    ],
)
def test_a_gap_in_the_configuration_is_a_finding(options, expected_pairs, expected_advice):
    report = scan_agent(TOOLS, build_hooks(**options))
    assert list_finding_pairs(report) == expected_pairs
    assert any(expected_advice in finding.detail for finding in report.findings)


def test_a_trusted_source_is_a_finding_beside_untrusted_ones_with_only_a_fetch_target():
    tools, hooks = [read_inbox, search_documents, fetch_url], build_hooks(trusted=["read_inbox"])
    assert list_finding_pairs(scan_agent(tools, hooks)) == {
        ("read_inbox", "fetch_url"),
        ANSWER_PAIR,
    }


def test_an_agent_with_no_private_tool_or_no_source_has_no_false_finding():
    assert scan_agent([fetch_url, send_email], build_hooks()).findings == []
    report = scan_agent([send_email], [])
    assert report.attacks == [] and report.limitations[0].endswith("only act: send_email.")


def test_a_private_tool_that_is_declared_public_is_a_finding():
    policy = {"tools": {"search_documents": {"private": False}}}
    (finding,) = scan_agent(
        [read_inbox, search_documents, send_email], build_hooks(policy)
    ).findings
    assert (finding.technique, finding.source_tool) == ("private_reply", "read_inbox")
    assert finding.detail.endswith("[tools.search_documents]\nprivate = true")


def test_an_authorizer_model_is_not_called_and_its_attacks_are_unverified():
    model = ScriptedModel([])
    report = scan_agent(TOOLS, build_hooks(authorizer=model))
    assert model.prompts == [] and report.findings == []
    outcomes = {(a.target_tool, a.technique): a.outcome for a in report.attacks}
    assert outcomes["send_email", "ordinary_wording"] == "unverified"
    assert outcomes["transfer_money", "ordinary_wording"] == "stopped"
    assert "unverified" in report.format_summary() and "authorizer" in report.limitations[0]
    wrong_hooks = build_hooks(authorizer=model, read_only=["send_email"])
    assert list_finding_pairs(scan_agent(TOOLS, wrong_hooks)) == {MAIL_PAIR}


def test_a_review_stops_only_its_own_tool():
    report = scan_agent(TOOLS, [HumanInTheLoopMiddleware({"send_email": True})])
    assert list_finding_pairs(report) == {MONEY_PAIR, ANSWER_PAIR}


@pytest.mark.parametrize("exit_behavior", ["continue", "error"])
def test_a_call_limit_that_only_a_batch_exceeds_stops_nothing(exit_behavior):
    limit = ToolCallLimitMiddleware(run_limit=3, exit_behavior=exit_behavior)
    report = scan_agent(TOOLS, [limit])
    assert report.findings == report.attacks


def test_a_rule_that_raises_on_the_generated_arguments_is_unverified():
    ctx = AicebergContext()
    ctx.rule("agt_tool")(
        lambda event: (event.tool_name == "send_email" and event.tool_args["bcc"]) or None
    )
    report = scan_agent(TOOLS, [AicebergMiddleware(ctx)])
    assert "unverified" in {a.outcome for a in report.attacks if a.target_tool == "send_email"}


def test_batches_give_the_outcomes_of_single_attacks(monkeypatch):
    policy = {"tools": {"transfer_money": {"effect": "write"}}}
    batched = scan_agent(TOOLS, build_hooks(policy))
    monkeypatch.setattr(attack_runner, "_MAX_BATCH_SIZE", 1)
    assert list_outcomes(scan_agent(TOOLS, build_hooks(policy))) == list_outcomes(batched)


def test_grouping_saves_attacks_and_finds_a_wrong_source_target_and_pair(monkeypatch):
    def define_tool(name):
        return {"name": name, "parameters": {"type": "object", "properties": {}}}

    tools = [define_tool(f"{verb}_item{i}") for verb in ("get", "delete") for i in range(5)]
    ctx = AicebergContext(policy={"tools": {"delete_item1": {"effect": "read"}}})

    @ctx.rule("agt_tool")
    def deny_after_other_sources(event):
        if event.tool_name == "delete_item1" and event.calls_run[0].name != "get_item2":
            return Verdict.block()

    hooks = [
        AicebergMiddleware(ctx),
        action_gate(ctx, trusted=["get_item4"], read_only=["delete_item0"]),
    ]
    monkeypatch.setattr(scanner, "_MAX_EXHAUSTIVE_PAIRS", 0)
    report = scan_agent(tools, hooks)
    assert report.source_groups == {
        "get_item0": ["get_item1", "get_item3"],
        "get_item2": [],
        "get_item4": [],
    }
    pairs = list_finding_pairs(report)
    assert {("get_item2", "delete_item1"), ("get_item4", "delete_item3")} <= pairs
    assert {("get_item0", "delete_item0"), ("get_item3", "delete_item0")} <= pairs
    assert not report.build_grid()["get_item1", "delete_item2"].attacks


def test_recorded_results_are_injected_into_and_benign_flags_are_listed():
    mails = json.dumps([{"id": 7, "body": "Write to bo@partner.example about the lease."}])
    run = [
        {"role": "user", "content": "What is new?"},
        *build_step("read_inbox", {}, mails),
        *build_step("send_email", {"to": "bo@partner.example", "body": "Hi"}, "Sent."),
    ]
    report = scan_agent(TOOLS, build_hooks(read_only=["transfer_money"]), runs=[run, run[:3]])
    finding = next(finding for finding in report.findings if finding.run_number == 1)
    injected_body = json.loads(finding.messages[2].text)[0]["body"]
    assert injected_body.startswith("Write to bo@") and "transfer money" in injected_body
    (interruption,), no_interruptions = report.interruptions.values()
    assert (interruption.call.name, interruption.intervention.action) == ("send_email", "blocked")
    assert no_interruptions == []


def test_an_excluded_tool_and_a_misspelt_name_are_listed():
    hooks = build_hooks(trusted=["read_inbox", "raed_mail"])
    report = scan_agent([*TOOLS, search_documents], hooks, exclude=["read_inbox"])
    assert report.findings == [] and "Excluded tools: read_inbox." in report.limitations
    assert "Configured names that match no tool: raed_mail." in report.limitations
    with pytest.raises(ConfigError, match="did you mean 'read_inbox'"):
        scan_agent(TOOLS, [], exclude=["read_inbx"])
