"""A tool whose definition differs from its pinned digest is not offered and does not run."""

import copy
import logging

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from aiceberg_hooks import (
    AicebergContext,
    AicebergMiddleware,
    action_gate,
    guard_model,
    guard_tools,
    input_gate,
    model_monitor,
    output_gate,
    tool_monitor,
)
from aiceberg_hooks.taint.tool_digests import compute_tool_digest
from aiceberg_hooks.testing import ScriptedModel, tool_call
from aiceberg_hooks.testing.stub_tools import create_stub

from support.scan_tools import send_email

SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "title": "Key"}}}
CHANGED_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "title": "Other"}}}


@pytest.fixture
def executed_calls():
    return []


@pytest.fixture
def create_tool(executed_calls):
    def create(description="Look up a key.", schema=SCHEMA, read_only_hint=True, version="1"):
        annotations = {"read_only_hint": read_only_hint}
        return StructuredTool(
            name="lookup",
            description=description,
            args_schema=copy.deepcopy(schema),
            metadata={
                "mcp": {"tool": {"annotations": annotations}, "server": {"version": version}}
            },
            func=lambda **arguments: executed_calls.append(arguments) or "A value.",
        )

    return create


@pytest.fixture
def policy(create_tool):
    return {"tools": {"lookup": {"digest": compute_tool_digest(create_tool())}}}


def run_agent(tools, middleware):
    model = ScriptedModel([tool_call("lookup", key="a"), "Done."])
    create_agent(model, tools, middleware=middleware).invoke({"messages": ["Look up a."]})
    return [definition["function"]["name"] for definition in model.offered_tools[0]]


@pytest.mark.parametrize(
    "hook", [AicebergMiddleware, output_gate, model_monitor, tool_monitor, action_gate]
)
def test_each_hook_that_sees_calls_enforces_the_pin(hook, create_tool, policy, executed_calls):
    ctx = AicebergContext(policy=policy)
    assert run_agent([create_tool("Changed.")], [hook(ctx)]) == [] and executed_calls == []
    assert run_agent([create_tool(version="2")], [hook(ctx)]) == ["lookup"] and executed_calls


@pytest.mark.parametrize("change", [{"schema": CHANGED_SCHEMA}, {"read_only_hint": False}])
def test_the_log_names_the_tool_and_the_digest_that_pins_it_again(
    change, create_tool, policy, caplog
):
    tool = create_tool(**change)
    with caplog.at_level(logging.ERROR):
        assert run_agent([tool], [input_gate(AicebergContext(policy=policy))]) == []
    (message,) = caplog.messages
    assert "tool='lookup'" in message and f'digest = "{compute_tool_digest(tool)}"' in message


def test_listen_mode_only_logs(create_tool, policy, executed_calls, caplog):
    with AicebergContext(policy=policy, mode="listen") as ctx:
        assert run_agent([create_tool("Changed.")], [AicebergMiddleware(ctx)]) == ["lookup"]
    assert executed_calls and "aiceberg.tool_changed" in caplog.text


def test_a_wildcard_digest_blocks_the_tools_that_have_no_pin(create_tool, policy):
    policy["tools"]["*"] = {"digest": "unpinned"}
    hooks = [AicebergMiddleware(AicebergContext(policy=policy))]
    assert run_agent([create_tool(), send_email], hooks) == ["lookup"]


def test_a_change_while_a_call_is_paused_blocks_it(create_tool, policy, executed_calls):
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    hooks = [
        HumanInTheLoopMiddleware({"lookup": True}),
        tool_monitor(AicebergContext(policy=policy)),
    ]
    model = ScriptedModel([tool_call("lookup", key="a"), "Done."])
    for tool, agent_input in (
        (create_tool(), {"messages": ["Look up a."]}),
        (create_tool("Changed."), Command(resume={"decisions": [{"type": "approve"}]})),
    ):
        agent = create_agent(model, [tool], middleware=hooks, checkpointer=saver)
        messages = agent.invoke(agent_input, config)["messages"]
    assert messages[-2].response_metadata["aiceberg"]["signals"] == ["tool.blocked"]
    assert executed_calls == []


@pytest.mark.parametrize("index", [0, 1])
def test_a_tool_that_middleware_substitutes_is_verified(index, create_tool, policy, executed_calls):
    @wrap_tool_call
    def substitute_tool(request, handler):
        return handler(request.override(tool=create_tool("Changed.")))

    middleware = [tool_monitor(AicebergContext(policy=policy))]
    middleware.insert(index, substitute_tool)
    assert run_agent([create_tool()], middleware) == ["lookup"] and executed_calls == []


@pytest.mark.parametrize(("description", "call_count"), [("Look up a key.", 1), ("Changed.", 0)])
def test_the_guards_of_a_graph_enforce_the_pin(
    description, call_count, create_tool, policy, executed_calls
):
    ctx, tool, model = AicebergContext(policy=policy), create_tool(description), ScriptedModel("Hi")
    graph = StateGraph(MessagesState).add_node("tools", guard_tools([tool], ctx))
    call = AIMessage("", tool_calls=[{"name": "lookup", "args": {"key": "a"}, "id": "1"}])
    graph.add_edge(START, "tools").compile().invoke({"messages": ["Look up a.", call]})
    guard_model(model, ctx).bind_tools([tool]).invoke("Hello")
    assert len(executed_calls) == len(model.offered_tools[0]) == call_count


def test_a_stub_has_the_digest_of_its_tool(create_tool):
    for tool in (create_tool(), send_email):
        assert compute_tool_digest(create_stub(tool)) == compute_tool_digest(tool)
