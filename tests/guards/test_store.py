"""A guarded store, called directly and inside an agent, with both engines."""

import asyncio

import pytest
from langchain.tools import ToolRuntime, tool
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from aiceberg_hooks import AicebergContext, StoreWithheld, Verdict, guard_store
from aiceberg_hooks.testing import tool_call

from support.harness import (
    CARD,
    FLAGGED_TOKEN,
    assert_valid_history,
    build_default_hooks,
    get_block_info,
)

NOTES = ("notes",)


@pytest.fixture
def call_store(use_async):
    def call_method(store, method, *args, **kwargs):
        result = getattr(store, "a" * use_async + method)(*args, **kwargs)
        return asyncio.run(result) if use_async else result

    return call_method


@tool
def remember(note: str, runtime: ToolRuntime) -> str:
    """Store a note, read backwards."""
    runtime.store.put(NOTES, "new", {"note": note[::-1]})
    return "stored"


def test_a_blocked_write_stores_nothing(either_ctx, call_store):
    inner_store = InMemoryStore()
    with pytest.raises(StoreWithheld) as error:
        call_store(
            guard_store(inner_store, either_ctx),
            "batch",
            [PutOp(NOTES, "a", {"x": "fine"}), PutOp(NOTES, "b", {"x": [FLAGGED_TOKEN]})],
        )
    assert error.value.aiceberg["event_type"] == "agt_mem"
    assert inner_store.search(NOTES) == []


def test_a_blocked_item_is_omitted_from_reads_but_stays_stored(either_ctx, call_store):
    inner_store = InMemoryStore()
    inner_store.put(NOTES, "bad", {"note": FLAGGED_TOKEN})
    store = guard_store(inner_store, either_ctx)
    call_store(store, "put", NOTES, "good", {"note": "tea"})
    assert call_store(store, "get", NOTES, "bad") is None
    assert [item.key for item in call_store(store, "search", NOTES)] == ["good"]
    assert inner_store.get(NOTES, "bad").value == {"note": FLAGGED_TOKEN}
    call_store(store, "delete", NOTES, "bad")
    assert call_store(store, "list_namespaces") == [NOTES] and len(inner_store.search(NOTES)) == 1


def test_values_are_redacted_on_write_and_on_read(call_store):
    inner_store = InMemoryStore()
    inner_store.put(NOTES, "old", {"card": CARD})
    store = guard_store(inner_store, AicebergContext())
    call_store(store, "put", NOTES, "new", {"card": CARD, "age": 7})
    assert inner_store.get(NOTES, "new").value == {"card": "[REDACTED:pii.card]", "age": 7}
    assert call_store(store, "get", NOTES, "old").value == {"card": "[REDACTED:pii.card]"}
    assert inner_store.get(NOTES, "old").value == {"card": CARD}


def test_semantic_search_and_index_options_work_as_before(either_ctx, call_store):
    index = {"dims": 2, "embed": lambda texts: [[1.0 * ("tea" in t), 1.0] for t in texts]}
    store = guard_store(InMemoryStore(index=index), either_ctx)
    for key, indexed in (("coffee", None), ("tea", None), ("more tea", False)):
        call_store(store, "put", NOTES, key, {"note": key}, index=indexed)
    found = call_store(store, "search", NOTES, query="tea")
    assert [(item.key, item.score is None) for item in found] == [
        ("tea", False),
        ("coffee", False),
        ("more tea", True),
    ]


def test_rules_run_on_every_read(either_ctx):
    store = guard_store(InMemoryStore(), either_ctx)
    closed = []
    either_ctx.rule("agt_mem")(lambda _: Verdict.block() if closed else None)
    store.put(NOTES, "a", {"note": "tea"})
    assert store.get(NOTES, "a")
    closed.append(True)
    assert store.get(NOTES, "a") is None


def test_a_check_error_on_read_raises_instead_of_returning_nothing(server, ctx):
    inner_store = InMemoryStore()
    inner_store.put(NOTES, "a", {"note": "tea"})
    server.fail("garbage")
    with pytest.raises(StoreWithheld, match="unavailable"):
        guard_store(inner_store, ctx).get(NOTES, "a")


@pytest.mark.parametrize("has_hooks", [True, False])
def test_inside_a_tool_a_blocked_write_gives_an_error_result(
    server, either_ctx, make_agent, has_hooks
):
    inner_store = InMemoryStore()
    replies = [
        tool_call("remember", note=FLAGGED_TOKEN[::-1]),
        tool_call("remember", note="aet"),
        "ok",
    ]
    run = make_agent(
        build_default_hooks(either_ctx) if has_hooks else [],
        replies,
        [remember],
        store=guard_store(inner_store, either_ctx),
    )
    assert run.send_message("hi").text == "ok"
    answer = run.messages[2]
    assert answer.status == "error" and "nothing was stored" in answer.text
    assert inner_store.get(NOTES, "new").value == {"note": "tea"}
    assert_valid_history(run.messages)
    assert server.open_events == []
    if has_hooks:
        assert get_block_info(answer)["event_type"] == "agt_mem"
        assert len({event.session_id for event in server.events}) <= 1


def test_writing_back_a_redacted_read_does_not_destroy_the_original(call_store):
    inner_store = InMemoryStore()
    inner_store.put(NOTES, "old", {"card": CARD})
    store = guard_store(inner_store, AicebergContext())
    value = call_store(store, "get", NOTES, "old").value
    with pytest.raises(StoreWithheld):
        call_store(store, "put", NOTES, "old", value | {"age": 7})
    assert inner_store.get(NOTES, "old").value == {"card": CARD}
    for _ in range(2):
        call_store(store, "put", NOTES, "new", value)
