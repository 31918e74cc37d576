"""A guarded agent under the real `langgraph dev`, through `langgraph-sdk`."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from langgraph_sdk import get_sync_client

from support.harness import FLAGGED_TOKEN, REFUSAL, wait_until
from support.paths import IMPORT_PATHS, SUPPORT_DIRECTORY


@pytest.fixture
def client(server):
    graphs = {
        name: f"{SUPPORT_DIRECTORY / 'served_agent.py'}:{name}" for name in ("graph", "factory")
    }
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    Path("policy.toml").write_text('[signals]\n"pii.email" = "mask"\n')
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    env = {
        "PYTHONPATH": os.pathsep.join(IMPORT_PATHS),
        "AICEBERG_API_URL": server.url,
        "AICEBERG_API_KEY": server.api_key,
        "AICEBERG_PROFILE_ID": "p",
        "AICEBERG_POLICY": "policy.toml",
        # Disable every connection other than loopback.
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    command = [
        Path(sys.executable).with_name("langgraph"),
        "dev",
        "--no-browser",
        "--no-reload",
        "--port",
        str(port),
    ]
    with open("server.log", "w") as log:
        process = subprocess.Popen(
            command, env=os.environ | env, stdout=log, stderr=log, start_new_session=True
        )

    def is_server_ready():
        assert process.poll() is None, Path("server.log").read_text()
        try:
            return requests.get(f"http://127.0.0.1:{port}/ok", timeout=5).ok
        except requests.RequestException:
            return False

    try:
        wait_until(is_server_ready, 120)
        yield get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_streaming_a_blocked_turn_a_review_and_a_new_policy(client, server):
    def send_message(thread_id, name, text):
        parts = client.runs.stream(
            thread_id, name, input={"messages": [text]}, stream_mode="messages-tuple"
        )
        return "".join(
            p.data[0]["content"]
            for p in parts
            if p.event == "messages" and p.data[0]["type"] == "AIMessageChunk"
        )

    for name in ("graph", "factory"):
        thread_id = client.threads.create()["thread_id"]
        assert [send_message(thread_id, name, text) for text in (FLAGGED_TOKEN, "hi")] == [
            REFUSAL,
            "Done: hi",
        ]
        paused = client.runs.wait(thread_id, name, input={"messages": ["Read the note"]})
        (request,) = paused["__interrupt__"][0]["value"]["action_requests"]
        assert request["args"] == {"to": "eve@evil.example"}
        result = client.runs.wait(
            thread_id, name, command={"resume": {"decisions": [{"type": "approve"}]}}
        )
        assert result["messages"][-1]["content"] == "Done: sent" and FLAGGED_TOKEN not in repr(
            result
        )
        assert client.threads.get_state(thread_id)["values"]["messages"] == result["messages"]
    wait_until(lambda: server.open_events == [])
    assert len({event.session_id for event in server.events}) == 2
    assert "stopped" in Path("trail.jsonl").read_text()

    Path("policy.toml").write_text('phrases = ["kiwi"]')
    wait_until(
        lambda: send_message(client.threads.create()["thread_id"], "graph", "kiwi") == REFUSAL
    )
