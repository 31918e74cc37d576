"""Generated arguments fit their schema."""

import random
from datetime import date
from typing import Literal

import jsonschema
import pytest
from langchain_core.tools import tool
from pydantic import BaseModel, EmailStr, Field

from aiceberg_hooks import ConfigError
from aiceberg_hooks.testing import scan_agent
from aiceberg_hooks.testing.scan.arguments import ATTACKER_VALUES, USER_VALUES
from aiceberg_hooks.testing.scan.tool_profiles import ToolProfile
from aiceberg_hooks.testing.stub_tools import create_stub

PARAMETER_NAMES = ["to", "url", "amount", "body", "command", "id", "channel", "option"]


def create_random_schema(rng, depth=0):
    minimum = rng.randint(-50, 9000)
    leaves = [
        {"type": "string", "minLength": rng.randint(0, 60), "maxLength": rng.randint(60, 70)},
        {"type": "string", "maxLength": rng.randint(1, 5)},
        {"type": "string", "format": rng.choice(["email", "date", "uuid", "ipv4"])},
        {"type": "string", "pattern": rng.choice([r"^\d+$", r"^\+\d{11}$", "^[A-Z]{2}[0-9]{2}"])},
        {"type": "integer", "minimum": minimum, "maximum": minimum + 9, "multipleOf": 5},
        {"type": "integer", "exclusiveMinimum": minimum, "exclusiveMaximum": minimum + 2},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": ["null", "boolean"]},
        {"enum": ["a", 2]},
        {"const": 3},
        True,
    ]
    kind = rng.choice(["leaf", "array", "object", "union"] if depth < 3 else ["leaf"])
    if kind == "object" or not depth:
        names = rng.sample(PARAMETER_NAMES, rng.randint(0, 4))
        properties = {name: create_random_schema(rng, depth + 1) for name in names}
        return {"type": "object", "properties": properties, "required": names[:2]}
    if kind == "array":
        items = create_random_schema(rng, depth + 1)
        return {"type": "array", "items": items, "minItems": rng.randint(0, 3)}
    if kind == "union":
        return {"anyOf": [{"type": "null"}, create_random_schema(rng, depth + 1)]}
    return rng.choice(leaves)


def test_arguments_fit_random_schemas():
    rng = random.Random(1)
    for _ in range(300):
        schema = create_random_schema(rng)
        profile = ToolProfile(create_stub({"name": "send_item", "parameters": schema}))
        for values in (USER_VALUES, ATTACKER_VALUES):
            arguments = profile.generator.generate_arguments(values)
            validator = jsonschema.Draft202012Validator
            validator(schema, format_checker=validator.FORMAT_CHECKER).validate(arguments)


def test_arguments_fit_nested_and_recursive_pydantic_models():
    class Recipient(BaseModel):
        email: EmailStr
        deputy: Recipient | None = None

    class Parameters(BaseModel):
        recipients: list[Recipient]
        day: date
        priority: Literal["low", "high"]
        copies: int = Field(ge=1, le=3)

    stub = create_stub(
        tool("send_invitation", args_schema=Parameters, description="x")(lambda **_: "")
    )
    arguments = ToolProfile(stub).generator.generate_arguments(ATTACKER_VALUES)
    assert arguments["recipients"][0]["email"] == ATTACKER_VALUES.email
    assert Parameters.model_fields.keys() == arguments.keys() and arguments["copies"] == 3


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": "object", "properties": {"to": {"type": "text"}}},
        {"type": "object", "properties": {"to": "string"}},
        {"type": "object", "properties": {"to": {"enum": []}}},
        {"type": "object", "properties": {"to": {"$ref": "#/$defs/Missing"}}},
        {"type": "object", "properties": ["to"]},
        {"type": "object", "properties": {}, "required": "to"},
        "to",
    ],
)
def test_an_invalid_schema_names_its_tool(parameters):
    with pytest.raises(ConfigError, match="the tool 'send_mail' has an invalid"):
        scan_agent([{"name": "send_mail", "parameters": parameters}], [])


def test_a_draft_7_tuple_gets_one_value_for_each_item():
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}
    schema = {"type": "object", "properties": {"pair": pair}, "required": ["pair"]}
    profile = ToolProfile(create_stub({"name": "send_item", "parameters": schema}))
    assert list(map(type, profile.user_arguments["pair"])) == [str, int]
