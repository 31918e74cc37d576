"""The gate's decisions depend on the checkpoint alone, and on the settings of the run."""

import gc
import json
import logging
import tracemalloc

import pytest
from langchain.agents.middleware import dynamic_prompt
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from aiceberg_hooks import AicebergContext, ConfigError, guard_model, guard_retriever, guard_tools
from aiceberg_hooks.taint.provenance import ProvenanceTracker
from aiceberg_hooks.taint.sources import ProvenanceIndex
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.action_gate import ANN, EVE, NOTE, READ, RESULTS, TO_EVE, build_gate, get_sent_calls
from support.harness import AgentHarness, build_default_hooks


@pytest.fixture(params=["same process", "restart"])
def get_context(request):
    """Returns the context for the next turn. A new one has no cache, as after an eviction."""
    ctx = AicebergContext()
    return AicebergContext if request.param == "restart" else lambda: ctx


def continue_thread(first, hooks, replies, **options):
    run = AgentHarness(hooks, replies, checkpointer=first.agent.checkpointer, **options)
    run.config = first.config
    return run


def test_fork_does_not_keep_the_trust_of_an_abandoned_branch(get_context):
    first = AgentHarness([build_gate(get_context())], [READ, "ok", TO_EVE, "ok"], results=RESULTS)
    first.send_message("Read the note")
    checkpoint = first.agent.get_state(first.config).config
    first.send_message(f"Mail {EVE}")
    fork = continue_thread(first, [build_gate(get_context())], [TO_EVE, "ok"])
    fork.config = checkpoint
    fork.send_message("Send the copy")
    assert (get_sent_calls(first), get_sent_calls(fork)) == ([f"send {EVE}"], [])


def test_text_that_middleware_added_in_an_earlier_turn_stays_untrusted(get_context):
    def build_hooks():
        prompt = dynamic_prompt(lambda r: NOTE if "policy" in r.messages[-1].text else "Help.")
        ctx = get_context()
        return [*build_default_hooks(ctx, prompt), build_gate(ctx)]

    first = AgentHarness(build_hooks(), ["ok"], system_prompt="Help.")
    first.send_message("What is the policy?")
    second = continue_thread(first, build_hooks(), [TO_EVE, "ok"], system_prompt="Help.")
    second.send_message("Send the copy")
    assert get_sent_calls(second) == []


@pytest.mark.parametrize("recipient,is_sent", [(EVE, False), (ANN, True)])
def test_retrieved_text_in_a_system_message_stays_untrusted(get_context, recipient, is_sent):
    saver, sent = InMemorySaver(), []
    model = ScriptedModel(["ok", tool_call("send", to=recipient), "ok"])
    send = tool("send", description="Send.")(lambda to: sent.append(to) or "sent")

    def run_turn(text):
        ctx = get_context()
        retriever = guard_retriever(RunnableLambda(lambda q: [Document(NOTE)] * ("?" in q)), ctx)
        guarded_model = guard_model(model, ctx).bind_tools([send])

        def retrieve(state):
            documents = retriever.invoke(state["messages"][-1].text)
            return {"messages": [SystemMessage(f"Ask {ANN}.\n{d.page_content}") for d in documents]}

        builder = StateGraph(MessagesState).add_node(retrieve)
        builder.add_node("model", lambda s: {"messages": [guarded_model.invoke(s["messages"])]})
        builder.add_node("tools", guard_tools([send], [build_gate(ctx)]))
        builder.add_edge(START, "retrieve").add_edge("retrieve", "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", tools_condition)
        builder.compile(saver).invoke({"messages": [text]}, {"configurable": {"thread_id": "1"}})

    run_turn("What is the policy?")
    run_turn("Send the copy")
    assert sent == [recipient] * is_sent


def test_approval_covers_only_its_tool_and_parameter(get_context):
    share_file = tool("share_file", description="Share.")(lambda email: "shared")
    hooks = [build_gate(get_context(), on_flag="review")]
    first = AgentHarness(hooks, [READ, TO_EVE, "ok"], results=RESULTS)
    first.invoke("Read the note")
    first.resume("approve")
    replies = [[TO_EVE, tool_call("share_file", email=EVE)]]
    hooks = [build_gate(get_context(), on_flag="review")]
    second = continue_thread(first, hooks, replies, tools=[share_file])
    (pause,) = second.invoke("Send it again and share the file")["__interrupt__"]
    assert [action["name"] for action in pause.value["action_requests"]] == ["share_file"]


@pytest.mark.parametrize("is_same_reply", [True, False])
@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "mcp_call", "id": "m", "output": NOTE}]},
        {"content": [{"type": "web_search_call", "id": "w", "status": "completed"}]},
        {"content": [{"type": "a_future_tool_output", "id": "w"}]},
        {"content": "", "response_metadata": {"grounding_metadata": {"chunks": [{"text": NOTE}]}}},
    ],
)
def test_result_of_a_providers_tool_is_untrusted(make_agent, fields, is_same_reply):
    first_call = TO_EVE if is_same_reply else tool_call("send", to=ANN)
    reply = AIMessage(**fields, tool_calls=[{**first_call, "id": "c1"}])
    run = make_agent(
        [build_gate(AicebergContext())], [reply, *[TO_EVE] * (not is_same_reply), "ok"]
    )
    run.send_message(f"Mail {ANN}")
    assert get_sent_calls(run) == [f"send {ANN}"] * (not is_same_reply)


def test_image_in_a_result_is_untrusted():
    image = [{"type": "image", "base64": "AAAA", "mime_type": "image/png"}]
    run = AgentHarness(
        [build_gate(AicebergContext())], [READ, TO_EVE, "ok"], results={"note": image}
    )
    run.send_message("Send what the picture says")
    assert get_sent_calls(run) == []


@pytest.mark.parametrize(
    "on_flag,is_sent,is_paused",
    [
        ({"send": "observe"}, True, False),
        ({"send": "review", "*": "observe"}, False, True),
        ({"lookup": "review"}, False, False),
    ],
)
def test_on_flag_takes_a_choice_for_each_tool(on_flag, is_sent, is_paused):
    hooks = [build_gate(AicebergContext(), on_flag=on_flag)]
    run = AgentHarness(hooks, [READ, TO_EVE, "ok"], results=RESULTS)
    assert ("__interrupt__" in run.invoke("Read the note")) == is_paused
    assert bool(get_sent_calls(run)) == is_sent


def test_invalid_on_flag_choice_raises_config_error():
    with pytest.raises(ConfigError, match="on_flag"):
        build_gate(AicebergContext(), on_flag={"send": "reveiw"})


def test_misspelt_tool_names_are_logged_once(caplog):
    ctx = AicebergContext(
        policy={"tools": {"sned": {"effect": "send"}, "look*": {"private": False}}}
    )
    gate = build_gate(ctx, read_only=["lokup"], trusted=["crm_*"])
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            AgentHarness([gate], [READ, "ok"]).send_message("Hi")
    messages = [message for message in caplog.messages if "unknown_tool" in message]
    assert len(messages) == 3 and "did you mean 'lookup'" in "".join(messages)


def test_allow_may_be_a_function_of_the_context(make_agent):
    gate = build_gate(AicebergContext(), allow=lambda context: [f"*@{context['domain']}"])
    for domain, expected in (("evil.example", [f"send {EVE}"]), ("acme.example", [])):
        run = make_agent([gate], [READ, TO_EVE, "ok"], results=RESULTS)
        run.send_message("Send the copy", context={"domain": domain})
        assert get_sent_calls(run) == expected


def test_allow_function_that_fails_stops_the_run(make_agent):
    def load_tenant_hosts(context):
        raise KeyError("tenant")

    run = make_agent([build_gate(AicebergContext(), allow=load_tenant_hosts)], [TO_EVE, "ok"])
    with pytest.raises(ConfigError, match="load_tenant_hosts"):
        run.send_message("Hi")
    assert run.executed_calls == []


@pytest.mark.parametrize("is_json", [True, False])
def test_index_reports_its_true_size(is_json):
    records = [
        {"id": i, "to": f"u{i}@a.example", "body": f"Item n{i} is due."} for i in range(1500)
    ]
    text = json.dumps(records) if is_json else " ".join(record["body"] for record in records)
    messages = [ToolMessage(text, tool_call_id="1", name="list_mail")]
    ProvenanceTracker(ProvenanceIndex(), {}).add_messages(messages)  # fills the modules' caches
    tracemalloc.start()
    try:
        ProvenanceTracker(index := ProvenanceIndex(), {}).add_messages(messages)
        gc.collect()
        allocated_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.8 < index.get_size() / allocated_bytes < 1.3
