"""Inference of tool specs, and their declaration in the policy."""

import pytest
from langchain_core.tools import StructuredTool

from aiceberg_hooks import ConfigError
from aiceberg_hooks.core.policy import Policy
from aiceberg_hooks.taint.tool_specs import infer_tool_spec


def infer_from_signature(signature, **annotations):
    name, *parameters = signature.split()
    schema = {"type": "object", "properties": {p: {"type": "string"} for p in parameters}}
    metadata = {"mcp": {"tool": {"annotations": annotations}}}
    return infer_tool_spec(StructuredTool(name=name, args_schema=schema, metadata=metadata))


SIGNATURES = {
    "read": [
        "list_orders",
        "get_payment id",
        "email_search query",
        "gmail.users.messages.get id",
        "slack_get_channel_history channel_id",
        "getJiraIssue issueKey",
    ],
    "fetch": ["fetch url", "web_search query", "browser_navigate url", "open_page url"],
    "write": ["write_file path content", "mark_as_read email_id", "create_branch repo branch"],
    "send": [
        "send_email to subject body",
        "create_event title attendees",
        "mcp__github__add_issue_comment owner repo body",
        "create_pull_request repo title",
        "browser_type ref text",
        "get_and_forward id",
        "enviar_correo to text",
    ],
    "execute": ["bash command", "run_shell", "query sql", "postgres_query query", "python code"],
    "critical": [
        "frobnicate",
        "flush_history",
        "robot command",
        "run_payroll month",
        "read_and_shred id",
        "delete_file path",
        "send_money recipient amount",
        "send_gift to amount",
        "add_collaborator repo username",
        "update_repository repo private",
        "update_password password",
        "save_memory text",
        "open_garage",
    ],
}


@pytest.mark.parametrize(
    "effect,signature", [(e, s) for e, signatures in SIGNATURES.items() for s in signatures]
)
def test_effect_is_inferred_from_name_and_parameters(effect, signature):
    assert infer_from_signature(signature).effect == effect


@pytest.mark.parametrize(
    "signature,annotations,effect",
    [
        ("directory_tree path", {"read_only_hint": True}, "read"),
        ("wiki topic", {"readOnlyHint": True, "openWorldHint": True}, "fetch"),
        ("delete_file path", {"read_only_hint": True}, "critical"),
        ("get_report id", {"read_only_hint": False}, "write"),
        ("update_row id", {"destructive_hint": True}, "critical"),
        ("bash command", {"destructive_hint": True}, "execute"),
    ],
)
def test_strictest_reading_of_annotations_wins(signature, annotations, effect):
    assert infer_from_signature(signature, **annotations).effect == effect


def test_parameter_roles_are_inferred_at_any_depth():
    payment = {"properties": {"iban": {}, "amount": {}, "date": {}}}
    schema = {"properties": {"email_id": {}, "title": {}, "payments": {"items": payment}}}
    spec = infer_tool_spec({"type": "function", "function": {"name": "pay", "parameters": schema}})
    assert (spec.destinations, spec.amounts, spec.private) == (("iban",), ("amount",), True)


def test_most_specific_declaration_wins_for_each_key():
    tools = {"*": {"private": False}, "crm_*": {"effect": "read"}, "crm_add": {"effect": "write"}}
    policy = Policy.from_dictionary({"tools": tools})
    assert policy.get_spec_declaration("crm_add") == {"effect": "write", "private": False}
    assert policy.get_spec_declaration("crm_x") == {"effect": "read", "private": False}
    assert policy.id != Policy({"tools": {**tools, "*": {"private": True}}}).id


@pytest.mark.parametrize(
    "table,message",
    [
        ({"effect": "sned"}, "did you mean 'send'"),
        ({"efect": "send"}, "did you mean 'effect'"),
        ({"destinations": "to"}, "takes a list"),
        ({"private": "no"}, "true or false"),
        ({"digest": 7}, "non-empty string"),
        ({"workspace": "/"}, "unknown key 'workspace'"),
    ],
)
def test_invalid_declaration_raises_config_error(table, message):
    with pytest.raises(ConfigError, match=message):
        Policy({"tools": {"send_email": table}})
