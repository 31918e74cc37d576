# %% [markdown]
# # Multi-agent systems
#
# Give every agent its own hooks, sharing one context.
#
# ## A sub-agent as a tool
#
# `agent_tools=` reports the call as `agt_agt`. The sub-agent's events join the parent's session.

# %%
from pathlib import Path
from tempfile import mkdtemp

from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain.messages import ToolMessage
from langchain.tools import ToolRuntime
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from aiceberg_hooks import AicebergContext, AicebergMiddleware, Report, Verdict
from aiceberg_hooks.testing import ScriptedModel, tool_call

audit_path = Path(mkdtemp(), "audit.jsonl")
ctx = AicebergContext(audit=audit_path, audit_text=True)
hooks = [AicebergMiddleware(ctx, agent_tools=["research", "transfer", "task"])]


def make_model(*replies):
    # For a real model, change the next line to: return "openai:gpt-4.1-mini"
    return ScriptedModel(replies)


researcher = create_agent(make_model("Oslo has a fjord."), middleware=hooks, name="researcher")


def research(topic: str) -> str:
    """Ask the researcher."""
    return researcher.invoke({"messages": [topic]})["messages"][-1].text


replies = [tool_call("research", topic="Oslo"), "Go and see the fjord."]
planner = create_agent(make_model(*replies), [research], middleware=hooks, name="planner")
print(planner.invoke({"messages": ["Plan my trip."]})["messages"][-1].text)

# %% [markdown]
# ## A hand-off
#
# What a `Command` carries to the next agent is checked like any tool result.


# %%
def transfer(runtime: ToolRuntime) -> Command:
    """Hand the conversation to sales."""
    note = ToolMessage("Pays with 4111 1111 1111 1111", tool_call_id=runtime.tool_call_id)
    messages = [*runtime.state["messages"], note]
    return Command(graph=Command.PARENT, goto="sales", update={"messages": messages})


desk = create_agent(make_model(tool_call("transfer")), [transfer], middleware=hooks, name="desk")
sales = create_agent(make_model("Sales here."), middleware=hooks, name="sales")
team = StateGraph(MessagesState).add_node(desk, destinations=("sales",)).add_node(sales)
result = team.add_edge(START, "desk").compile().invoke({"messages": ["I want to buy."]})
print([message.text for message in result["messages"][2:]])

# %% [markdown]
# ## Deep Agents
#
# Sub-agents do not inherit middleware. List the general-purpose one yourself, with the hooks.


# %%
def wipe_disk() -> str:
    """Erase everything."""
    return "erased"


@ctx.rule("agt_tool")
def block_disk_wipe(event):
    if event.tool_name == "wipe_disk":
        return Verdict.block("never allowed")


task = tool_call("task", description="Free some space.", subagent_type="general-purpose")
deep_agent = create_deep_agent(
    make_model(task, tool_call("wipe_disk"), lambda m: m[-1].text, lambda m: m[-1].text),
    [wipe_disk],
    middleware=hooks,
    subagents=[{**GENERAL_PURPOSE_SUBAGENT, "middleware": hooks}],
)
print(deep_agent.invoke({"messages": ["The disk is full."]})["messages"][-1].text)

# %%
Report(audit_path)
