"""Reading and rewriting messages never crashes, and its cost is linear in the input's size."""

import base64
import random
import sys
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command, Send

from aiceberg_hooks import AicebergContext, Verdict
from aiceberg_hooks.checking.pending_check import SensitiveValue
from aiceberg_hooks.core.text_edits import apply_edits
from aiceberg_hooks.messages.diff import diff_texts
from aiceberg_hooks.messages.masking import Pseudonymizer
from aiceberg_hooks.messages.parts import MessageParts
from aiceberg_hooks.messages.provider_copies import remove_copies
from aiceberg_hooks.messages.replacements import make_replacement
from aiceberg_hooks.messages.roles import compute_fingerprint
from aiceberg_hooks.messages.search import LiteralMatcher
from aiceberg_hooks.messages.text import apply_verdict, extract_text, map_text
from aiceberg_hooks.messages.tool_output import ToolOutput
from aiceberg_hooks.messages.visitor import MessageContent
from aiceberg_hooks.testing import tool_call

from support.harness import CARD, AgentHarness, build_default_hooks

CONVERSATION = SimpleNamespace(may_receive=lambda _: False, appears_in_sources=lambda _: False)


def build_pseudonymizer(addresses):
    pseudonymizer = Pseudonymizer("key")
    pseudonymizer.register_values(SensitiveValue("pii.email", value, True) for value in addresses)
    return pseudonymizer


def list_addresses(count):
    return [f"user{index}@acme.example" for index in range(count)]


def list_spellings(count):
    letters = "abcdefghijklmnopq"
    return [
        "".join(c.upper() if index >> bit & 1 else c for bit, c in enumerate(letters))
        + "@a.example"
        for index in range(count)
    ]


def restore_placeholders_in_urls(count):
    pseudonymizer = build_pseudonymizer(addresses := list_addresses(count))
    text = pseudonymizer.mask_text(" ".join(f"https://a.example/?q={a}" for a in addresses))
    assert pseudonymizer.restore_values(text, CONVERSATION) == text


def restore_truncated_placeholders(count):
    pseudonymizer = build_pseudonymizer(addresses := list_addresses(count))
    text = " ".join(f"[{pseudonymizer.get_placeholder(a)[:-1]}] [EMAIL]" for a in addresses)
    assert pseudonymizer.restore_values(text, CONVERSATION).split()[::2] == addresses


def mask_a_new_spelling_in_each_block(count):
    pseudonymizer = build_pseudonymizer([*list_addresses(count), *list_spellings(1)])
    assert "@" not in repr(pseudonymizer.mask_messages([HumanMessage(list_spellings(count))]))


def restore_many_spellings(count):
    spellings = list_spellings(count)
    pseudonymizer = build_pseudonymizer(spellings)
    text = pseudonymizer.mask_text("".join(f"{i}: {s}\n" for i, s in enumerate(spellings)))
    restored = pseudonymizer.restore_values(text.replace(":", "="), CONVERSATION)
    assert restored.count("@") == count


def remove_many_copies(count):
    addresses = list_addresses(count)
    message = AIMessage([{"type": "text", "text": address} for address in addresses])
    assert "@" not in repr(remove_copies(message, dict.fromkeys(addresses, "x")))


def rewrite_repetitive_records(count):
    records = [{"name": "a a a", "note": f"secret\nline {index % 7}"} for index in range(count)]
    verdict = Verdict.redact(extract_text(records).replace("secret\n", "[x]: "))
    expected = [{**record, "note": f"[x]: line {i % 7}"} for i, record in enumerate(records)]
    assert apply_verdict(records, verdict) == expected


def diff_unrelated_texts(count):
    rng = random.Random(0)
    old, new = (" ".join(rng.choices("abcdefg\n", k=count * 4)) for _ in range(2))
    assert apply_edits(old, diff_texts(old, new)) == new


def split_many_authored_blocks(count):
    own_texts = [f"block {index}." for index in range(count)]
    parts = MessageParts(HumanMessage([f"added {text}" for text in own_texts]), own_texts)
    assert parts.parts[0].value == own_texts


def rebuild_many_server_results(count):
    message = AIMessage(["a", {"type": "web_search_tool_result", "content": "a"}] * count)
    parts = MessageParts(message)
    assert extract_text(
        parts.rebuild([map_text(p.value, str.upper) for p in parts.parts])
    ).isupper()


def read_many_sends(count):
    sends = [Send("node", {"query": f"query {index}"}) for index in range(count)]
    output = ToolOutput(Command(goto=sends), {"query": list_addresses(count)})
    assert len(output.extract_write_text().splitlines()) == count


WORKLOADS = [
    restore_placeholders_in_urls,
    restore_truncated_placeholders,
    mask_a_new_spelling_in_each_block,
    restore_many_spellings,
    remove_many_copies,
    rewrite_repetitive_records,
    diff_unrelated_texts,
    split_many_authored_blocks,
    rebuild_many_server_results,
    read_many_sends,
]


def count_executed_lines(workload, size):
    line_count = 0

    def trace_line(_frame, _event, _argument):
        nonlocal line_count
        line_count += 1
        return trace_line

    previous_tracer = sys.gettrace()
    sys.settrace(trace_line)
    try:
        workload(size)
    finally:
        sys.settrace(previous_tracer)
    return line_count


@pytest.mark.parametrize("workload", WORKLOADS)
def test_executed_lines_grow_linearly(workload):
    workload(2)  # compiles patterns
    assert count_executed_lines(workload, 600) < 5 * count_executed_lines(workload, 150)


def build_nested_value(depth, leaf, copy_count=1):
    for index in range(depth):
        leaf = [leaf] * copy_count if index % 2 else {"value": leaf}
    return leaf


def build_cycle(leaf):
    node = {"value": leaf, "children": []}
    node["children"] += [node, node]
    return node


IRREGULAR_VALUES = {
    "deep": lambda leaf: build_nested_value(5000, leaf),
    "cyclic": build_cycle,
    "shared": lambda leaf: build_nested_value(90, leaf, copy_count=40),
    "deep and shared": lambda leaf: build_nested_value(500, leaf, copy_count=2),
}


@pytest.mark.parametrize("build_value", IRREGULAR_VALUES.values(), ids=IRREGULAR_VALUES)
def test_text_in_an_irregular_value_is_read_and_no_copy_survives_a_rewrite(build_value):
    value = build_value("the secret")
    message = AIMessage([{"type": "other", "data": value}], additional_kwargs={"extra": value})
    for container in (value, MessageContent(message)):
        text = extract_text(container)
        assert "the secret" in text
        assert map_text(container, str) is container
        rewritten = apply_verdict(container, Verdict.redact(text.replace("secret", "value")))
        assert rewritten is None or "secret" not in extract_text(rewritten)
    text = extract_text(remove_copies(message, {"secret": ""}))
    assert "secret" not in text


def test_a_repeated_row_is_rewritten_in_every_position():
    rows = [{"name": "ana"}] * 100
    assert map_text(rows, str.upper) == [{"NAME": "ANA"}] * 100


@pytest.mark.parametrize("leaf,call_count", [("benign", 1), ("AKIA" + "Q3EGRYW5TZK7H2MD", 0)])
def test_deeply_nested_arguments_are_checked(leaf, call_count):
    calls = []

    def save(record: dict) -> str:
        """Save a record."""
        calls.append(record)
        return "saved"

    replies = [tool_call("save", record={"data": build_nested_value(600, leaf)}), "ok"]
    run = AgentHarness(build_default_hooks(AicebergContext()), replies, [save], checkpointer=None)
    assert run.send_message("Save it.").text == "ok"
    assert len(calls) == call_count


def test_a_redaction_in_a_deeply_nested_block_blocks_the_message():
    message = HumanMessage([{"type": "other", "data": build_nested_value(600, CARD)}])
    run = AgentHarness(build_default_hooks(AicebergContext()), ["ok"], checkpointer=None)
    assert run.send_message([message]).response_metadata["aiceberg"]["outcome"] == "blocked"


KEYS = (
    *("type", "text", "id", "call_id", "value", "data", "base64", "blob", "uri", "mime_type"),
    *("source", "args", "input", "token", "logprob", "signature", "extras", "parsed", "format"),
)
LEAVES = (
    *("text", "non_standard", "tool_use", "image", "media", "base64", "reasoning", "x_result"),
    *("text/plain; charset=utf-16", "text/x; charset=zlib", "data:text/plain;base64,QQ", "call"),
    *("", "\ud800 secret", "a secret", base64.b64encode(b"\xff\xfea secret").decode()),
    *(None, True, 1.5, 10**5000, b"\xff"),
)


def generate_block(rng, depth):
    def generate_value():
        kind = rng.choice(["leaf", "leaf", "block", "list"]) if depth else "leaf"
        if kind == "list":
            return [generate_block(rng, depth - 1) for _ in range(rng.randint(0, 2))]
        return rng.choice(LEAVES) if kind == "leaf" else generate_block(rng, depth - 1)

    return {key: generate_value() for key in ("type", *rng.sample(KEYS, rng.randint(0, 4)))}


def check_random_message(rng):
    content = [generate_block(rng, 3) for _ in range(rng.randint(1, 3))]
    call = {"id": "call", "name": "lookup", "args": {"query": "a secret"}, "type": "tool_call"}
    fields = {"content": content, "additional_kwargs": generate_block(rng, 2)}
    message = rng.choice([AIMessage("", tool_calls=[call]), ToolMessage("", tool_call_id="call")])
    message = message.model_copy(update=fields)
    assert compute_fingerprint(message)
    assert map_text(message, str) is message
    assert "secret" not in extract_text(make_replacement(message, {}, ()))
    parts = MessageParts(message)
    values = [
        apply_verdict(part.value, Verdict.redact(extract_text(part.value).replace("secret", "x")))
        for part in parts.parts
    ]
    if not any(value is None for value in values):
        assert "secret" not in extract_text(parts.rebuild(values))


@pytest.mark.parametrize("seed", range(4))
def test_malformed_blocks_are_read_and_rewritten(seed):
    rng = random.Random(seed)
    for _ in range(150):
        check_random_message(rng)


def test_the_literal_matcher_finds_the_longest_literals_across_shards():
    rng = random.Random(0)
    literals = [f"<{rng.randbytes(rng.choice([1, 5, 40, 300])).hex()}>" for _ in range(1500)]
    literals += [
        first + second for first, second in zip(literals[:50], literals[50:], strict=False)
    ]
    text = " é\ud800 ".join(literals)
    assert [text[start:end] for start, end in LiteralMatcher(literals).find_spans(text)] == literals
