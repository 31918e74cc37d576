"""Where a value that `guard_retriever` masked is restored, and where it is not."""

import pytest
from langchain_core.documents import Document
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from aiceberg_hooks import AicebergContext, guard_model, guard_retriever
from aiceberg_hooks.testing import ScriptedModel

from support.harness import find_last_placeholder

EMAIL = "returns@acme.example"
THREAD = {"configurable": {"thread_id": "1"}}


def build_guards(ctx, replies=find_last_placeholder):
    """Return a retriever that finds `EMAIL` for "policy", and a model that repeats it."""
    search = RunnableLambda(lambda query: [Document(f"Write to {EMAIL}.")] * (query == "policy"))
    model = ScriptedModel(replies)
    return guard_retriever(search, ctx), guard_model(model, ctx), model


def build_chain(retriever, model):
    retrieve = {"documents": retriever | str, "query": RunnablePassthrough()}
    return retrieve | (RunnableLambda(str) | model).with_config(run_name="answer")


def test_a_later_step_of_the_same_chain_restores_the_value():
    retriever, guarded, model = build_guards(AicebergContext())
    assert build_chain(retriever, guarded).invoke("policy").text == EMAIL
    assert EMAIL not in repr(model.prompts)


@pytest.mark.parametrize("config", [None, {"configurable": {"thread_id": "2"}}])
def test_another_caller_who_repeats_the_placeholder_does_not_get_the_value(config):
    retriever, guarded, model = build_guards(AicebergContext())
    chain = build_chain(retriever, guarded)
    chain.invoke("policy")
    placeholders = (find_last_placeholder(model.prompts[0]), retriever.invoke("policy")[0])
    for text in map(str, placeholders):
        assert EMAIL not in chain.invoke(text, config).text + guarded.invoke(text, config).text


def test_separate_calls_with_one_thread_id_restore_the_value():
    retriever, guarded, _ = build_guards(AicebergContext())
    (document,) = retriever.invoke("policy", THREAD)
    assert guarded.invoke(document.page_content, THREAD).text == EMAIL


@pytest.mark.parametrize("is_subgraph", [False, True])
def test_a_placeholder_in_state_is_restored_after_a_restart(is_subgraph):
    saver = InMemorySaver()

    def build_graph(reply):
        retriever, guarded, _ = build_guards(AicebergContext(), reply)

        def retrieve(state):
            documents = retriever.invoke(state["messages"][-1].text)
            return {"messages": [SystemMessage(d.page_content) for d in documents]}

        graph = StateGraph(MessagesState).add_node(retrieve).add_edge(START, "retrieve")
        graph.add_node("model", lambda state: {"messages": [guarded.invoke(state["messages"])]})
        graph.add_edge("retrieve", "model")
        if is_subgraph:
            graph = StateGraph(MessagesState).add_node("a", graph.compile()).add_edge(START, "a")
        return graph.compile(checkpointer=saver)

    build_graph("ok").invoke({"messages": ["policy"]}, THREAD)
    result = build_graph(find_last_placeholder).invoke({"messages": ["again"]}, THREAD)
    assert result["messages"][-1].text == EMAIL
