"""A hand-built graph that `GraphHarness` runs like an agent."""

from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from aiceberg_hooks import guard_model, guard_tools

from support.harness import AgentHarness


def build_plain_graph(
    ctx, model, tools, hooks=None, *, gated=True, is_model_guarded=True, **options
):
    guarded = (guard_model(model, ctx) if is_model_guarded else model).bind_tools(tools)

    def check_input(state, runtime):
        run = ctx.run(state, runtime)
        messages = state["messages"]
        newest = messages[
            max((i for i, m in enumerate(messages) if m.type == "ai"), default=-1) + 1 :
        ]
        blocked = [v for m in newest if (v := run.check(m, "user_agt")).stops()]
        return run.refuse(*blocked) if blocked else None

    graph = StateGraph(MessagesState)
    graph.add_node(
        "model", (lambda state: state["messages"]) | guarded | (lambda reply: {"messages": [reply]})
    )
    graph.add_node("tools", guard_tools(tools, hooks or ctx))
    graph.add_node("gate", check_input if gated else lambda _: None).add_edge(START, "gate")
    graph.add_conditional_edges(
        "gate", lambda s: END if s["messages"][-1].type == "ai" else "model"
    )
    graph.add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**options)


class GraphHarness(AgentHarness):
    def __init__(self, ctx, replies, tools=(), *, hooks=None, gated=True, **options):
        self._build = lambda model, tools, middleware, **rest: build_plain_graph(
            ctx, model, tools, hooks, gated=gated, **rest
        )
        super().__init__([], replies, tools, **options)
