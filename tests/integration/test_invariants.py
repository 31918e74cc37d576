"""The five invariants of docs/hooks.md, over random conversations, faults and clients."""

import json
import random
from collections import Counter

import pytest

from aiceberg_hooks import AicebergMiddleware, action_gate
from aiceberg_hooks.testing import tool_call

from support.graphs import GraphHarness
from support.harness import FLAGGED_TOKEN, AgentHarness, assert_valid_history, build_default_hooks

FAULT_TOKEN = "uncheckable"  # the service fails on any request that contains it


@pytest.mark.parametrize("seed", range(180))
def test_the_invariants_hold(server, seed):
    rng = random.Random(seed)
    ctx = server.context(timeout=5, stream=rng.choice(["hold", "hold", "windows"]))
    serial = iter(range(10_000))
    results = {}

    def generate_text(kind):
        (token,) = rng.choices(["fine", FLAGGED_TOKEN, FAULT_TOKEN], [7, 1, 1])
        return f"{kind}{next(serial)} {token}"

    def reply(messages):
        if messages[-1].text == "calm" or rng.random() < 0.45:
            return "calm" if messages[-1].text == "calm" else generate_text("answer")
        queries = [generate_text("query") for _ in range(rng.randint(1, 3))]
        results.update({query: generate_text("result") for query in queries})
        return [
            rng.choice(["", generate_text("aside")]),
            *(tool_call("lookup", query=q) for q in queries),
        ]

    options = {"results": results, "use_async": rng.random() < 0.5}
    (setup,) = rng.choices(["five", "six", "bundle", "by hand"], [3, 1, 2, 3])
    if setup == "by hand":
        run = GraphHarness(ctx, reply, **options)
    else:
        hooks = [AicebergMiddleware(ctx)] if setup == "bundle" else build_default_hooks(ctx)
        gate = [action_gate(ctx, read_only=["lookup"])] * (setup == "six")
        run = AgentHarness([*hooks, *gate], reply, **options)
    server.fail("garbage", when=lambda body: FAULT_TOKEN in json.dumps(body))
    for _ in range(rng.randint(1, 4)):
        user_messages = [generate_text("said") for _ in range(rng.randint(1, 2))]
        client_api = rng.choice(["invoke", "events", "messages", "updates", "values", "tools"])
        initial_call_count = len(run.model.prompts)
        output = (
            {"invoke": run.invoke, "events": run.stream_events}[client_api](user_messages)
            if client_api in ("invoke", "events")
            else run.stream(user_messages, [client_api])
        )

        # 1. Blocked text is absent. LangGraph echoes the caller's input in `values` and events.
        output_text = repr(output)
        for echo in user_messages if client_api in ("values", "events") else ():
            output_text = output_text.replace(echo, "")
        assert FLAGGED_TOKEN not in output_text + run.model_input + repr(run.state) + repr(
            run.executed_calls
        )
        # 2. Each tool call has exactly one result.
        assert_valid_history(run.messages)
        assert run.messages[-1].type == "ai"
        # 5. Unchecked text reaches no model, tool or token stream.
        assert FAULT_TOKEN not in repr(run.model.prompts[initial_call_count:]) + repr(
            run.executed_calls
        )
        assert client_api not in ("messages", "tools") or FAULT_TOKEN not in output_text

        if FAULT_TOKEN in repr(run.state):  # no later turn can pass until the service recovers
            break

    server.recover()
    assert run.send_message("calm").text == "calm"
    for prompt in run.model.prompts:
        assert_valid_history(prompt)
    # 3. No tool runs twice or with altered arguments.
    assert (
        set(run.executed_calls) <= set(results)
        and max(Counter(run.executed_calls).values(), default=1) == 1
    )
    for query in run.executed_calls:
        assert FLAGGED_TOKEN in results[query] or results[query] in repr(run.model.prompts[-1])
    # 4. Each output event is correlated with its own input.
    # Only an event whose own closing request failed may stay open.
    failed_event_ids = {
        body.get("event_id") for body in server.requests if FAULT_TOKEN in json.dumps(body)
    }
    assert [event for event in server.open_events if event.id not in failed_event_ids] == []
    for event in server.events:
        if event.type == "agt_tool" and (event.output or "").startswith("result"):
            query = json.loads(event.input)["tool_args"].get("query")
            assert query is None or event.output == results[query]
        if event.type == "user_agt" and (event.output or "").startswith("answer"):
            assert event.input.startswith(("said", "("))
