"""Node timeouts, message channels and the repair of invalid tool calls."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from deepagents.graph import _messages_delta_reducer
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from aiceberg_hooks import AicebergContext, guard_model, guard_tools, model_monitor
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import AWS_KEY, AgentHarness, assert_valid_history, build_default_hooks

THREAD = {"configurable": {"thread_id": "1"}}


@tool
def look(query: str) -> str:
    """Look something up."""
    return "found"


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_node_with_a_timeout_runs(is_guarded):
    ctx, model = AicebergContext(), ScriptedModel([tool_call("look", query="a")])
    model_monitor(ctx)  # applies the patches
    model = guard_model(model, ctx) if is_guarded else model

    async def call_model(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(call_model, timeout=60).add_edge(START, "call_model")
    graph.add_node("tools", guard_tools([look], ctx), timeout=60).add_edge("call_model", "tools")
    result = asyncio.run(graph.compile().ainvoke({"messages": ["hi"]}))
    assert result["messages"][-1].text == "found"


@pytest.mark.parametrize("is_in_tool", [False, True])
def test_a_buffered_model_still_reports_the_tokens_that_reset_an_idle_timeout(is_in_tool):
    tokens = []

    class ProgressHandler(BaseCallbackHandler):  # LangGraph's idle timeout is such a handler
        def on_llm_new_token(self, token, **kwargs):
            tokens.append(token)

    words = ScriptedModel(["one two three"])
    model = ScriptedModel([tool_call("lookup", query="a"), ""]) if is_in_tool else words
    results = {"a": lambda: words.invoke("hi").text}
    run = AgentHarness(build_default_hooks(AicebergContext()), model, results=results)
    run.config["callbacks"] = [ProgressHandler()]
    run.stream("hi", ["messages"])
    assert "".join(tokens) == "one two three"


def run_blocked_call(reducer):
    model = ScriptedModel([tool_call("look", query=AWS_KEY)])
    graph = StateGraph(TypedDict("State", {"messages": Annotated[list, reducer]}))
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", guard_tools([look], AicebergContext()))
    graph = graph.add_edge(START, "model").add_edge("model", "tools")
    result = graph.compile(checkpointer=InMemorySaver()).invoke(
        {"messages": [HumanMessage("hi")]}, THREAD
    )
    assert_valid_history(result["messages"])
    return result["messages"]


@pytest.mark.parametrize(
    "reducer",
    [
        lambda old, new: add_messages(old, new),
        DeltaChannel(_messages_delta_reducer),
        TranscriptChannel(list),
    ],
    ids=["wrapped", "delta", "transcript"],
)
def test_blocked_arguments_are_scrubbed_in_any_channel_that_merges_by_id(reducer):
    assert AWS_KEY not in repr(run_blocked_call(reducer))


def test_a_channel_that_appends_gets_no_second_copy_of_the_reply():
    def append_messages(old, new):
        return operator.add(old, new)

    assert len(run_blocked_call(append_messages)) == 3


def test_an_edit_replaces_its_message_when_the_agent_repairs_an_invalid_call():
    invalid = AIMessage(
        "", invalid_tool_calls=[{"name": "f", "args": "{", "id": "1", "error": "x"}]
    )
    hooks = [model_monitor(AicebergContext())]
    agent = create_agent(
        ScriptedModel([invalid, "ok"]), middleware=hooks, checkpointer=InMemorySaver()
    )
    agent.invoke({"messages": ["hi"]}, THREAD)
    messages = agent.invoke({"messages": [f"My key is {AWS_KEY}"]}, THREAD)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "human", "ai"]
    assert AWS_KEY not in repr(messages)
