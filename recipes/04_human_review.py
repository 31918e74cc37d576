# %% [markdown]
# # Human review
#
# With `"review"`, a flagged call pauses the run until a person approves, edits or rejects it. The
# request and the decisions have the format of LangChain's `HumanInTheLoopMiddleware`.

# %%
from pathlib import Path
from tempfile import mkdtemp

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from aiceberg_hooks import AicebergContext, Report, Verdict, guard_checkpointer, tool_monitor
from aiceberg_hooks.testing import ScriptedModel, tool_call


def refund(amount: int) -> str:
    """Refund an amount in euros."""
    return f"Refunded {amount}."


audit_path = Path(mkdtemp(), "audit.jsonl")
ctx = AicebergContext(audit=audit_path, audit_text=True)


@ctx.rule("agt_tool")
def flag_large_refunds(event):
    if event.tool_name == "refund" and event.tool_args["amount"] > 100:
        return Verdict.flag("over the limit")


calls = [tool_call("refund", amount=amount) for amount in (20, 150, 400, 9000)]
# For a real model, change the next line to: model = "openai:gpt-4.1-mini"
model = ScriptedModel([calls, "Three of the four are refunded."])

agent = create_agent(
    model,
    [refund],
    middleware=[tool_monitor(ctx, on_flag={"refund": "review"})],
    checkpointer=guard_checkpointer(InMemorySaver(), ctx),  # required for interrupts
)
config = {"configurable": {"thread_id": "refunds"}}
paused = agent.invoke({"messages": ["Refund 20, 150, 400 and 9000 euros."]}, config)
for request in paused["__interrupt__"][0].value["action_requests"]:
    print(request["args"], request["description"].splitlines()[0])

# %% [markdown]
# Resume with one decision for each request, in order, under the id of the interrupt.

# %%
decisions = [
    {"type": "approve"},
    {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 40}}},
    {"type": "reject", "message": "Far too much."},
]
resume = Command(resume={paused["__interrupt__"][0].id: {"decisions": decisions}})
for message in agent.invoke(resume, config)["messages"][2:]:
    print("-", " ".join(message.text.split()))

# %%
Report(audit_path)
