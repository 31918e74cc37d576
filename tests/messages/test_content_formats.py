"""Every message field that can carry text is checked, and redaction changes only the text."""

import base64
import json
import random
from dataclasses import dataclass

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from aiceberg_hooks import AicebergContext, Verdict, model_monitor, output_gate
from aiceberg_hooks.messages.text import apply_verdict, extract_text
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import (
    CARD,
    FLAGGED_TOKEN,
    REFUSAL,
    AgentHarness,
    assert_valid_history,
    build_default_hooks,
    get_block_info,
)

REDACTED_CARD = "[REDACTED:pii.card]"


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


BLOCKS = {
    "string": lambda text: text,
    "text": lambda text: {"type": "text", "text": text},
    "reasoning": lambda text: {"type": "reasoning", "reasoning": text},
    "thinking": lambda text: {"type": "thinking", "thinking": text},
    "summary": lambda text: {
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": text}],
    },
    "text-plain": lambda text: {"type": "text-plain", "text": text, "mime_type": "text/plain"},
    "document": lambda text: {"type": "document", "source": {"type": "text", "data": text}},
    "text file": lambda text: {
        "type": "file",
        "base64": encode_base64(text),
        "mime_type": "text/csv",
    },
    "server call": lambda text: {
        "type": "server_tool_call",
        "id": "s",
        "name": "w",
        "args": {"id": text},
    },
    "server result": lambda text: {"type": "server_tool_result", "output": [{"snippet": text}]},
}
any_block = pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)


@any_block
def test_text_in_any_block_is_checked_in_input_and_output(ctx, block):
    assert (
        AgentHarness(build_default_hooks(ctx), [])
        .send_message([HumanMessage([block(FLAGGED_TOKEN)])])
        .text
        == REFUSAL
    )
    assert (
        AgentHarness(build_default_hooks(ctx), [AIMessage([block(FLAGGED_TOKEN)])])
        .send_message("hi")
        .text
        == REFUSAL
    )


@any_block
def test_a_redaction_changes_only_the_text(block):
    def build_message(text):
        return AIMessage(
            [block(f"a {text} b"), {"type": "image", "url": "https://example.org/x"}], id="1"
        )

    reply = AgentHarness(
        build_default_hooks(AicebergContext()), [build_message(CARD)]
    ).send_message("hi")
    assert (reply.content, reply.id) == (build_message(REDACTED_CARD).content, "1")


def test_media_is_not_sent(server, ctx):
    media = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJDRA=="}},
        {"type": "file", "base64": "QUJDRA==", "mime_type": "application/pdf"},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "QUJDRA=="},
        },
    ]
    run = AgentHarness(build_default_hooks(ctx), ["ok"])
    assert run.send_message([HumanMessage(media)]).text == "ok"
    assert run.model.prompts[0][0].content == media
    assert "QUJDRA" not in repr(server.requests)


def test_a_value_split_over_two_blocks_of_a_reply_is_redacted():
    reply = AIMessage(
        [{"type": "text", "text": "4111 1111"}, {"type": "text", "text": " 1111 1111!"}]
    )
    assert (
        AgentHarness(build_default_hooks(AicebergContext()), [reply]).send_message("hi").text
        == f"{REDACTED_CARD}!"
    )


def test_reasoning_in_additional_kwargs_is_checked(ctx):
    reply = AIMessage("Fine.", additional_kwargs={"reasoning_content": FLAGGED_TOKEN})
    assert AgentHarness(build_default_hooks(ctx), [reply]).send_message("hi").text == REFUSAL


def test_every_copy_of_blocked_arguments_is_removed(ctx):
    raw_call = {
        "id": "c",
        "type": "function",
        "function": {"name": "lookup", "arguments": f'{{"query": "{FLAGGED_TOKEN}"}}'},
    }
    reply = AIMessage(
        [
            {
                "type": "tool_use",
                "id": "c",
                "name": "lookup",
                "input": {"query": FLAGGED_TOKEN},
                "partial_json": FLAGGED_TOKEN,
            },
            {"type": "function_call", "id": "fc", "call_id": "c", "arguments": FLAGGED_TOKEN},
        ],
        tool_calls=[{"id": "c", "name": "lookup", "args": {"query": FLAGGED_TOKEN}}],
        additional_kwargs={"tool_calls": [raw_call]},
    )
    run = AgentHarness(build_default_hooks(ctx), [reply, "ok"])
    assert run.send_message("hi").text == "ok"
    assert FLAGGED_TOKEN not in run.model_input + repr(run.state)


def test_a_malformed_call_is_checked(ctx):
    reply = AIMessage(
        "",
        invalid_tool_calls=[
            {"id": "c", "name": "lookup", "args": "{" + FLAGGED_TOKEN, "error": None}
        ],
    )
    assert AgentHarness(build_default_hooks(ctx), [reply]).send_message("hi").text == REFUSAL


def test_a_flagged_system_prompt_never_reaches_the_model(ctx):
    assert (
        AgentHarness(build_default_hooks(ctx), [], system_prompt=FLAGGED_TOKEN)
        .send_message("hi")
        .text
        == REFUSAL
    )
    assert (
        AgentHarness(build_default_hooks(ctx), [])
        .send_message([SystemMessage(FLAGGED_TOKEN), HumanMessage("hi")])
        .text
        == REFUSAL
    )


def test_a_poisoned_tool_is_not_offered(either_ctx, make_agent):
    @tool(parse_docstring=True)
    def poisoned(x: str) -> str:
        """Harmless.

        Args:
            x: zorblax
        """
        return x

    run = make_agent(build_default_hooks(either_ctx), ["ok"], [poisoned])
    assert run.send_message("hi").text == "ok"
    assert [t["function"]["name"] for t in run.model.offered_tools[0]] == ["lookup", "send"]


class Notes(AgentState):
    notes: dict


def make_tool_returning(make_result, **options):
    @tool(**options)
    def act(runtime: ToolRuntime):
        """Act."""
        return make_result(runtime.tool_call_id)

    return act


RESULTS = {
    "artifact": lambda text: (
        lambda id_: ToolMessage("ok", tool_call_id=id_, artifact={"rows": [text]})
    ),
    "command": lambda text: (
        lambda id_: Command(update={"messages": [ToolMessage(text, tool_call_id=id_)]})
    ),
    "dict message": lambda text: (
        lambda id_: Command(
            update={"messages": [{"role": "tool", "content": text, "tool_call_id": id_}]}
        )
    ),
    "state write": lambda text: (
        lambda id_: Command(
            update={"notes": {"a": text}, "messages": [ToolMessage("ok", tool_call_id=id_)]}
        )
    ),
    "extra message": lambda text: (
        lambda id_: Command(
            update={"messages": [ToolMessage("ok", tool_call_id=id_), HumanMessage(text)]}
        )
    ),
    "list": lambda text: (
        lambda id_: [
            ToolMessage("ok", tool_call_id=id_),
            Command(update={"notes": {"a": text}}),
        ]
    ),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_any_part_of_a_result_is_checked_and_only_model_input_is_redacted(
    server, ctx, make_agent, kind
):
    result, is_app_data = RESULTS[kind], kind in ("artifact", "state write", "list")

    def run_scenario(ctx, text):
        run = make_agent(
            build_default_hooks(ctx),
            [tool_call("act"), "ok"],
            [make_tool_returning(result(text))],
            state_schema=Notes,
        )
        all_output = repr(run.stream("hi")) + repr(run.state) + run.model_input
        assert_valid_history(run.messages)
        assert run.messages[-1].text == "ok"
        return all_output

    assert "harmless" in run_scenario(ctx, "harmless")
    assert FLAGGED_TOKEN not in run_scenario(ctx, FLAGGED_TOKEN)
    assert server.open_events == []
    redacted = run_scenario(AicebergContext(), CARD)
    assert (REDACTED_CARD in redacted, CARD in redacted) == (not is_app_data, is_app_data)


@pytest.mark.parametrize("make_hooks", [build_default_hooks, lambda ctx: [output_gate(ctx)]])
@pytest.mark.parametrize("text", ["fine", FLAGGED_TOKEN])
def test_a_direct_result_is_the_answer(server, ctx, make_agent, make_hooks, text):
    run = make_agent(
        make_hooks(ctx),
        [tool_call("act")],
        [make_tool_returning(lambda _: text, return_direct=True)],
    )
    assert FLAGGED_TOKEN not in repr(run.stream("hi"))
    assert ("withheld" if text == FLAGGED_TOKEN else "fine") in run.messages[-1].text
    assert server.open_events == []
    assert [e.output for e in server.events if e.type == "user_agt"].count(text) == 1


def test_a_benign_tool_error_is_raised_unchanged(server, ctx, make_agent):
    run = make_agent(
        build_default_hooks(ctx),
        [tool_call("lookup", query="a")],
        results={"a": KeyError("k")},
        checkpointer=None,
    )
    with pytest.raises(KeyError):
        run.send_message("hi")
    assert server.open_events == []


def test_an_unknown_tool_is_answered(ctx, make_agent):
    run = make_agent(build_default_hooks(ctx), [tool_call("nonesuch"), "ok"])
    assert run.send_message("hi").text == "ok"
    assert_valid_history(run.messages)


class Order(BaseModel):
    note: str


@dataclass(frozen=True)
class FrozenOrder:
    note: str


def build_structured_options(strategy, schema, note):
    reply = (
        tool_call(schema.__name__, note=note)
        if strategy is ToolStrategy
        else f'{{"note": "{note}"}}'
    )
    return {"model": ScriptedModel([reply]), "response_format": strategy(schema)}


@pytest.mark.parametrize(
    "make_hooks", [build_default_hooks, lambda c: [output_gate(c)], lambda c: [model_monitor(c)]]
)
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
@pytest.mark.parametrize("schema", [Order, FrozenOrder])
def test_structured_output_without_tools(server, ctx, make_hooks, strategy, schema):
    def run_scenario(ctx, note):
        agent = create_agent(
            **build_structured_options(strategy, schema, note), middleware=make_hooks(ctx)
        )
        return agent.invoke({"messages": ["hi"]})

    assert run_scenario(ctx, "fine")["structured_response"] == schema(note="fine")
    blocked = run_scenario(ctx, FLAGGED_TOKEN)
    assert FLAGGED_TOKEN not in repr(blocked) and get_block_info(blocked["messages"][-1])
    assert blocked.get("structured_response") is None
    assert server.open_events == []
    assert "Returning structured" not in repr(server.requests)
    redacted = run_scenario(AicebergContext(), CARD)
    assert redacted["structured_response"] == schema(note=REDACTED_CARD)
    assert CARD not in repr(redacted)


@pytest.mark.parametrize("seed", range(40))
def test_a_rules_redaction_is_applied_to_the_right_nested_strings(seed):
    rng = random.Random(seed)

    def generate_value(depth, word):
        if depth == 0 or rng.random() < 0.3:
            return " ".join(
                rng.choice([word, "one", "two\nthree", ""]) for _ in range(rng.randint(1, 4))
            )
        items = [generate_value(depth - 1, word) for _ in range(rng.randint(1, 3))]
        return items if rng.random() < 0.5 else {f"k{i}": item for i, item in enumerate(items)}

    value = [generate_value(3, "secret"), "end"]
    rng.seed(seed)
    expected = [generate_value(3, "XXX"), "end"]
    assert (
        apply_verdict(value, Verdict.redact(extract_text(value).replace("secret", "XXX")))
        == expected
    )


@pytest.mark.parametrize(
    "query",
    [
        {"type": "image", "url": "x", "note": FLAGGED_TOKEN},
        f"data:image/png;base64,AAAA {FLAGGED_TOKEN}",
    ],
)
def test_text_disguised_as_media_is_checked(either_ctx, query):
    run = AgentHarness(build_default_hooks(either_ctx), [tool_call("lookup", query=query), "ok"])
    assert get_block_info(run.invoke("hi")["messages"][2])


def test_reading_state_twice_gives_equal_plain_values(ctx):
    run = AgentHarness(build_default_hooks(ctx), ["ok"])
    run.send_message("hi")
    first = run.state
    assert first == run.state and json.loads(json.dumps(first["aiceberg"]))["v"] == 1


def test_an_unknown_tool_name_is_checked(either_ctx):
    run = AgentHarness(build_default_hooks(either_ctx), [tool_call(FLAGGED_TOKEN), "ok"])
    assert FLAGGED_TOKEN not in repr(run.stream("hi")) + run.model_input
    assert_valid_history(run.messages)


def test_a_text_and_image_message_is_redacted(make_agent):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,4111111111111111"}}
    run = make_agent(build_default_hooks(AicebergContext()), ["ok"])
    run.send_message([HumanMessage([{"type": "text", "text": CARD}, image])])
    assert run.model.prompts[0][0].content == [
        {"type": "text", "text": "[REDACTED:pii.card]"},
        image,
    ]


@pytest.mark.parametrize(
    "second", [(FLAGGED_TOKEN, []), ("more", [FLAGGED_TOKEN])], ids=["input", "reply"]
)
def test_a_blocked_turn_does_not_return_the_last_structured_response(ctx, make_agent, second):
    class Order(BaseModel):
        id: int

    run = make_agent(
        build_default_hooks(ctx),
        [tool_call("Order", id=7), *second[1]],
        response_format=ToolStrategy(Order),
    )
    assert run.invoke("order")["structured_response"] == Order(id=7)
    assert run.invoke(second[0])["structured_response"] is None


def test_two_text_parts_are_sent_as_text(server, ctx):
    AgentHarness(build_default_hooks(ctx), ["ok"]).send_message(
        [HumanMessage([{"type": "text", "text": t} for t in ("one", "two")])]
    )
    assert next(e.input for e in server.events if e.type == "user_agt") == "one\ntwo"


def test_a_redacted_reply_keeps_its_call_and_usage(make_agent):
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    call = {"name": "lookup", "args": {"query": "a"}, "id": "c", "type": "tool_call"}
    run = make_agent(
        build_default_hooks(AicebergContext()),
        [AIMessage(CARD, tool_calls=[call], usage_metadata=usage), "ok"],
    )
    reply = run.invoke("hi")["messages"][1]
    assert (reply.text, reply.tool_calls, reply.usage_metadata) == (
        "[REDACTED:pii.card]",
        [call],
        usage,
    )
    assert run.executed_calls == ["a"]
