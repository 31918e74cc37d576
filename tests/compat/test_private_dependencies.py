"""Each private LangChain or LangGraph behaviour that `compat/` relies on, with no hook involved."""

import ast
import asyncio
import re
from contextvars import copy_context
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    ToolSearchMiddleware,
    before_agent,
    before_model,
    wrap_tool_call,
)
from langchain.agents.structured_output import MultipleStructuredOutputsError, ToolStrategy
from langchain.mcp.elicitation import ELICITATION_INTERRUPT_TYPE
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import aiceberg_hooks
from aiceberg_hooks import Withheld
from aiceberg_hooks.compat import interrupts, middleware, run_config, streaming, tool_search
from aiceberg_hooks.compat.checkpoints import was_paused_before_tools
from aiceberg_hooks.compat.graph_invocation import GraphInvocation, has_stale_config
from aiceberg_hooks.compat.patches import get_model_arguments
from aiceberg_hooks.compat.root_run import get_root_run_storage, track_root_runs
from aiceberg_hooks.compat.tool_node import HandledToolError, parse_tool_node_input
from aiceberg_hooks.core.concurrency import run_sync
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import AgentHarness

SEND = tool_call("send", to="a")


def make_probe(read_value, decorator=before_model):
    """Return middleware that calls `read_value` in a node, and the list of its results."""
    values = []
    return decorator(name="probe")(lambda state, runtime: values.append(read_value())), values


def read_in_agent(read_value, decorator=before_model, **options):
    probe, values = make_probe(read_value, decorator)
    AgentHarness([probe], ["ok"], **options).send_message("hi")
    return values[0]


def test_pregel_call_leads_to_the_loop_with_its_channels_and_nodes():
    def read_graph():
        graph = GraphInvocation.get_current()
        return graph.get_state_value("messages")[0].text, sorted(graph.get_tools())

    assert read_in_agent(read_graph) == ("hi", ["lookup", "send"])
    assert GraphInvocation.get_current() is None


def test_the_model_node_closes_over_system_message():
    prompt = read_in_agent(
        lambda: GraphInvocation.get_current().get_system_prompt(), system_prompt="Be brief."
    )
    assert prompt.text == "Be brief."


@pytest.mark.parametrize("approval, may_resume", [({}, False), ({"send": True}, True)])
def test_the_loops_exit_stack_reports_a_pause(approval, may_resume):
    endings = []
    probe, _ = make_probe(
        lambda: GraphInvocation.get_current().add_end_callback(endings.append), before_agent
    )
    AgentHarness([probe, HumanInTheLoopMiddleware(approval)], [SEND, "ok"]).invoke("hi")
    assert endings == [may_resume]


def test_the_config_has_pregel_checkpointer_and_lc_agent_name():
    saver, name = read_in_agent(
        lambda: (run_config.get_checkpointer(), run_config.get_agent_name()), name="clerk"
    )
    assert hasattr(saver, "get_tuple") and name == "clerk"


@pytest.mark.parametrize("decorator", [before_agent, before_model])
def test_a_node_is_named_after_its_hook_point(decorator):
    assert read_in_agent(run_config.is_in_before_agent, decorator) is (decorator is before_agent)


def test_the_checkpoint_namespace_of_a_sub_agent_names_the_tool_node():
    probe, values = make_probe(run_config.is_graph_inside_tool)
    inner = create_agent(ScriptedModel(["ok"]), middleware=[probe])
    results = {"a": lambda: inner.invoke({"messages": ["hi"]})["messages"][-1].text}
    AgentHarness([probe], [tool_call("lookup", query="a"), "ok"], results=results).invoke("hi")
    assert values == [False, True, False]


def test_checkpoints_record_pregel_tasks_and_interrupt():
    probe, values = make_probe(lambda: run_sync(was_paused_before_tools()), before_agent)
    approval = HumanInTheLoopMiddleware({"send": True})
    replies = [SEND, tool_call("lookup", query="a"), "ok", "ok"]
    agent = AgentHarness([probe, approval], replies)
    for text in ("pause", "run a tool", "again"):
        agent.invoke(text)
    assert values == [False, True, False]


def test_stream_handlers_have_tap_output_iter_and_seen():
    def inspect_handlers():
        handlers = run_config.get_config()["callbacks"].inheritable_handlers
        (handler,) = filter(streaming.is_stream_handler, handlers)
        streaming.exclude_from_stream(handler, "hidden")
        return {"messages": [AIMessage("a", id="hidden"), AIMessage("b", id="shown")]}

    graph = StateGraph(MessagesState).add_node("n", lambda _: inspect_handlers())
    stream = graph.add_edge(START, "n").compile().stream({"messages": []}, stream_mode="messages")
    assert [message.id for message, _ in stream] == ["shown"]


def test_a_handler_with_tap_output_iter_makes_a_model_stream():
    tokens = []

    class Handler(streaming.StreamingMixin, BaseCallbackHandler):
        def on_llm_new_token(self, token, **kwargs):
            tokens.append(token)

    ScriptedModel(["one two"]).invoke("hi", {"callbacks": [Handler()]})
    assert "".join(tokens) == "one two"


def test_a_tool_node_has_parse_input_extract_state_and_messages_key():
    state = {"history": [AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}])]}
    calls, parsed, key = parse_tool_node_input(ToolNode([], messages_key="history"), state)
    assert ([call["id"] for call in calls], parsed, key) == (["1"], state, "history")


def test_a_tool_node_converts_tool_invocation_error_to_a_message():
    class BlockedError(Withheld, HandledToolError):
        pass

    results = {"a": BlockedError("no", {})}
    agent = AgentHarness([], [tool_call("lookup", query="a"), "ok"], results=results)
    assert agent.invoke("hi")["messages"][2].text == "no"


def test_the_summarizer_sets_lc_source_and_quotes_messages_in_tags():
    metadata = []

    class Handler(BaseCallbackHandler):
        def on_chat_model_start(self, *args, **kwargs):
            metadata.append(kwargs["metadata"])

    summarizer = ScriptedModel(["summary"], callbacks=[Handler()])
    summarize = SummarizationMiddleware(summarizer, trigger=("messages", 3), keep=("messages", 1))
    agent = AgentHarness([summarize], ["ok"])
    agent.invoke([("user", "one"), ("ai", "two"), ("user", "three")])
    quotes = middleware.QUOTED_MESSAGE.findall(summarizer.prompts[0][0].text)
    assert [quote[1:] for quote in quotes] == [("human", "one"), ("ai", "two")]
    assert middleware.is_summarization(metadata[0])
    assert middleware.SOURCE_KEY in agent.messages[0].additional_kwargs


def test_approval_middleware_stores_hitl_edited_tool_calls():
    edits, action = [], {"name": "send", "args": {"to": "b"}}

    @wrap_tool_call
    def read_edit(request, handler):
        edits.append(middleware.get_approval_edit(request.state, request.tool_call["id"]))
        return handler(request)

    agent = AgentHarness([read_edit, HumanInTheLoopMiddleware({"send": True})], [SEND, "ok"])
    agent.invoke("hi")
    agent.resume({"type": "edit", "edited_action": action})
    assert edits == [action]


def test_tool_strategy_repeats_the_structured_response_after_a_prefix():
    class Answer(BaseModel):
        text: str

    agent = AgentHarness([], [tool_call("Answer", text="a")], response_format=ToolStrategy(Answer))
    assert agent.send_message("hi").text == f"{middleware.STRUCTURED_RESPONSE_PREFIX}text='a'"


def test_no_module_outside_compat_uses_a_private_name():
    package = Path(aiceberg_hooks.__file__).parent
    private = re.compile(r"__pregel|var_child_runnable_config|tap_output|hitl_edited|'lc_source")
    modules = (path for path in package.rglob("*.py") if path.parent.name != "compat")
    assert [p.name for p in modules if private.search(ast.unparse(ast.parse(p.read_text())))] == []


def test_a_node_with_a_timeout_wraps_pregel_call_in_a_closure():
    async def read_graph(state):
        return {"messages": [str(GraphInvocation.get_current() is not None)]}

    graph = StateGraph(MessagesState).add_node(read_graph, timeout=60).add_edge(START, "read_graph")
    assert asyncio.run(graph.compile().ainvoke({"messages": []}))["messages"][0].text == "True"


@pytest.mark.parametrize("approval", [{}, {"send": True}])
def test_the_loops_tasks_and_exit_stack_show_that_a_node_has_finished(approval):
    probe, contexts = make_probe(copy_context)
    AgentHarness([probe, HumanInTheLoopMiddleware(approval)], [SEND, "ok"]).invoke("hi")
    assert contexts[0].run(has_stale_config) and not has_stale_config()


def test_versions_seen_carries_a_label_to_later_checkpoints_of_its_branch():
    def swap_label():
        graph = GraphInvocation.get_current()
        label = graph.get_checkpoint_label()
        graph.set_checkpoint_label(graph.get_state_value("messages")[-1].text)
        return label

    probe, labels = make_probe(swap_label)
    agent = AgentHarness([probe], ["ok"] * 3)
    agent.invoke("one")
    fork = agent.agent.get_state(agent.config).config
    agent.invoke("two")
    agent.agent.invoke({"messages": ["three"]}, fork)
    assert labels == [None, "one", "one"]


@pytest.mark.parametrize("is_by_id", [False, True])
def test_pregel_resume_map_and_pregel_scratchpad_hold_the_resume_value(is_by_id):
    probe, values = make_probe(
        lambda: (interrupts.was_resumed_by_id(interrupt("?")), interrupts.get_resume_values())
    )
    agent = AgentHarness([probe], ["ok"])
    (pending,) = agent.invoke("hi")["__interrupt__"]
    agent.invoke(Command(resume={pending.id: ["yes"]} if is_by_id else ["yes"]))
    assert values == [(is_by_id, [["yes"]])]


@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_tool_search_marks_its_tools_with_langchain_tool_search():
    search, dispatch = ToolSearchMiddleware(loading="dispatch").tools
    assert tool_search.is_search_tool(search) and not tool_search.is_search_tool(dispatch)
    wrapped = tool_search.wrap_dispatch(SEND)
    assert wrapped["name"] == dispatch.name and wrapped["args"].keys() == dispatch.args.keys()
    assert tool_search.unwrap_dispatch(wrapped, {dispatch.name: dispatch}) == SEND


def test_a_tool_has_filter_injected_args():
    @tool
    def greet(name: str, runtime: ToolRuntime) -> str:
        """Greet."""

    assert get_model_arguments(greet, {"name": "a", "runtime": object()}) == {"name": "a"}


def test_an_elicitation_has_the_type_mcp_elicitation():
    assert middleware.is_elicitation({"type": ELICITATION_INTERRUPT_TYPE})


def test_model_errors_carry_the_reply_in_raw_message_or_ai_message():
    reply = AIMessage("no")
    errors = ModelRefusalError(raw_message=reply), MultipleStructuredOutputsError([], reply)
    assert [getattr(e, middleware.get_reply_attribute(e)) for e in errors] == [reply, reply]


def test_register_configure_hook_reaches_every_step_of_a_chain():
    track_root_runs()
    write = RunnableLambda(lambda text: get_root_run_storage().setdefault("key", text))
    chain = {"a": write | str} | RunnableLambda(lambda _: get_root_run_storage()["key"])
    assert [chain.invoke("one"), chain.invoke("two")] == ["one", "two"]
