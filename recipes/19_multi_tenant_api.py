# %% [markdown]
# # Many tenants behind a web API
#
# One agent serves two tenants with different policies. The API streams answers, takes reviewers'
# decisions, and exports each tenant's action log. It needs `pip install fastapi`.

# %%
import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from aiceberg_hooks import (
    AicebergContext,
    AicebergMiddleware,
    Report,
    action_gate,
    guard_checkpointer,
)
from aiceberg_hooks.testing import ScriptedModel, tool_call


@dataclass(frozen=True)
class Caller:
    tenant: str


POLICIES = {"acme": {"phrases": ["Project Falcon"]}, "globex": {}}
ALLOWED_ADDRESSES = {"acme": [], "globex": ["*@carrier.example"]}


def read_ticket(number: int) -> str:
    """Read a support ticket."""
    return "My parcel has not arrived. Please send a claim to claims@carrier.example today."


def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    return "Sent."


def choose_reply(messages):
    if messages[-1].type == "human":
        return tool_call("read_ticket", number=7) if "ticket" in messages[-1].text else "Hello."
    if messages[-1].name == "read_ticket":
        return tool_call("send_email", to="claims@carrier.example", body="A parcel is missing.")
    return "I have sent the claim." if messages[-1].text == "Sent." else "I did not send it."


audit_path = Path(mkdtemp(), "audit.jsonl")
ctx = AicebergContext(
    policy=lambda caller: POLICIES[caller.tenant],
    metadata=lambda caller: {"tenant": caller.tenant},
    audit=audit_path,
)
gate = action_gate(
    ctx,
    read_only=["read_ticket"],
    allow=lambda caller: ALLOWED_ADDRESSES[caller.tenant],
    on_flag="review",
)
agent = create_agent(
    ScriptedModel(choose_reply),  # for a real model: "openai:gpt-4.1-mini"
    [read_ticket, send_email],
    middleware=[AicebergMiddleware(ctx), gate],
    context_schema=Caller,
    checkpointer=guard_checkpointer(InMemorySaver(), ctx),
)

# %% [markdown]
# The tenants share one checkpointer, so the thread id includes the tenant. A decision names its
# interrupt, so it cannot answer a later review. The headers stand in for your authentication.

# %%
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from langgraph.types import Command
from pydantic import BaseModel

app = FastAPI()


def authenticate(x_tenant: Annotated[str, Header()]) -> Caller:
    if x_tenant not in POLICIES:
        raise HTTPException(403, "unknown tenant")
    return Caller(x_tenant)


AuthenticatedCaller = Annotated[Caller, Depends(authenticate)]


class Message(BaseModel):
    text: str


class Decision(BaseModel):
    tool_call_id: str
    type: Literal["approve", "reject"]
    message: str = ""


def build_config(caller, thread):
    return {"configurable": {"thread_id": f"{caller.tenant}/{thread}"}}


def stream_run(agent_input, caller, thread):
    """Return the answer's text and any review request as JSON Lines."""

    async def generate_lines():
        config, modes = build_config(caller, thread), ["messages", "updates"]
        async for mode, data in agent.astream(
            agent_input, config, context=caller, stream_mode=modes
        ):
            if mode == "updates":
                for review in data.get("__interrupt__", ()):
                    line = {"review": review.id, "actions": review.value["action_requests"]}
                    yield json.dumps(line) + "\n"
            elif data[1]["langgraph_node"] == "model" and data[0].text:
                yield json.dumps({"text": data[0].text}) + "\n"

    return StreamingResponse(generate_lines(), media_type="application/jsonl")


@app.post("/threads/{thread}/messages")
async def post_message(thread: str, message: Message, caller: AuthenticatedCaller):
    return stream_run({"messages": [message.text]}, caller, thread)


@app.post("/threads/{thread}/reviews/{review}")
async def post_decisions(
    thread: str,
    review: str,
    decisions: list[Decision],
    caller: AuthenticatedCaller,
    x_user: Annotated[str, Header()],
):
    state = await agent.aget_state(build_config(caller, thread))
    pending = {one.id: one.value["action_requests"] for one in state.interrupts}
    call_ids = sorted(action["tool_call_id"] for action in pending.get(review, ()))
    if not call_ids or call_ids != sorted(decision.tool_call_id for decision in decisions):
        raise HTTPException(409, "these calls are not awaiting review")
    answer = {"decisions": [{**one.model_dump(), "reviewer": x_user} for one in decisions]}
    return stream_run(Command(resume={review: answer}), caller, thread)


@app.get("/actions.csv")
def export_actions(caller: AuthenticatedCaller):  # not async, because Report reads a file
    ctx.flush()
    report = Report(audit_path, metadata={"tenant": caller.tenant})
    return StreamingResponse(report.iter_csv(), media_type="text/csv")


# %% [markdown]
# In production, run `app` with uvicorn. Here a test client calls it. The same message is blocked
# for one tenant only.

# %%
from fastapi.testclient import TestClient

clients = {
    name: TestClient(app, headers={"x-tenant": name, "x-user": "desk-1"}) for name in POLICIES
}


def post(tenant, path, body):
    response = clients[tenant].post(path, json=body)
    return [json.loads(line) for line in response.raise_for_status().iter_lines()]


for tenant in POLICIES:
    print(tenant, post(tenant, "/threads/1/messages", {"text": "Tell me about Project Falcon."}))

# %% [markdown]
# Only the ticket names the carrier's address. Globex allows it, and at Acme the call pauses.

# %%
request = {"text": "Read ticket 7 and send a claim to the carrier."}
print("globex", post("globex", "/threads/2/messages", request))
(paused,) = post("acme", "/threads/2/messages", request)
(action,) = paused["actions"]
print("acme", action["name"], action["signals"], action["provenance"])

# %%
path = f"/threads/2/reviews/{paused['review']}"
decisions = [
    {"tool_call_id": action["tool_call_id"], "type": "approve", "message": "Known carrier."}
]
print("from globex:", clients["globex"].post(path, json=decisions).status_code)
print("from acme:", post("acme", path, decisions))
print("a second time:", clients["acme"].post(path, json=decisions).status_code)

# %% [markdown]
# Each tenant's export has one row for each of its tool calls.

# %%
import csv

for tenant, client in clients.items():
    for row in csv.DictReader(client.get("/actions.csv").content.decode("utf-8-sig").splitlines()):
        print(tenant, [row[name] for name in ("thread", "tool", "decision", "reviewer", "ran")])

# %%
Report(audit_path, metadata={"tenant": "acme"})
