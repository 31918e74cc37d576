"""The bytes that a guarded checkpointer stores in a real PostgreSQL server."""

import asyncio
import os
import uuid

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from aiceberg_hooks import AicebergContext, guard_checkpointer, guard_deep_agent
from aiceberg_hooks.testing import ScriptedModel

from support.harness import CARD, AgentHarness, build_default_hooks

DATABASE_URL = os.environ.get("TEST_POSTGRES_URL")
pytestmark = pytest.mark.skipif(
    not DATABASE_URL, reason="set TEST_POSTGRES_URL; .ci/run starts a server"
)
KEY, EMAIL = "AKIA" + "Q3EGRYW5TZK7H2MD", "ana@acme.example"


def read_stored_bytes(thread_id):
    with psycopg.connect(DATABASE_URL) as database:
        return b"".join(
            value if isinstance(value, bytes) else repr(value).encode()
            for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
            for row in database.execute(f"select * from {table} where thread_id = %s", [thread_id])
            for value in row
        )


@pytest.mark.parametrize("kind", ["unguarded", "guarded", "deep agent"])
def test_postgres_holds_no_redacted_value(use_async, kind):
    ctx, model = AicebergContext(), ScriptedModel(lambda _: "ok")
    config = {"configurable": {"thread_id": uuid.uuid4().hex}}
    user_input = {"messages": [f"I am {EMAIL}, with {KEY} and {CARD}."]}

    def build_agent(saver):
        if kind == "deep agent":
            return guard_deep_agent(ctx, model=model, checkpointer=saver)
        saver = guard_checkpointer(saver, ctx) if kind == "guarded" else saver
        return AgentHarness(build_default_hooks(ctx), model, checkpointer=saver).agent

    async def run_async():
        async with AsyncPostgresSaver.from_conn_string(DATABASE_URL) as saver:
            return [await build_agent(saver).ainvoke(user_input, config) for _ in range(2)]

    with PostgresSaver.from_conn_string(DATABASE_URL) as saver:
        guard_checkpointer(saver, ctx).setup()
        if use_async:
            results = asyncio.run(run_async())
        else:
            results = [build_agent(saver).invoke(user_input, config) for _ in range(2)]
    stored = read_stored_bytes(config["configurable"]["thread_id"])
    assert len(results[-1]["messages"]) == 4 and EMAIL.encode() in stored
    assert [value.encode() in stored for value in (KEY, CARD)] == [kind == "unguarded"] * 2
