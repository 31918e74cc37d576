"""A run paused or killed in one process and resumed in another, on a real PostgreSQL server."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import psycopg
import pytest

from support.harness import wait_until
from support.paths import IMPORT_PATHS, SUPPORT_DIRECTORY

DATABASE_URL = os.environ.get("TEST_POSTGRES_URL")
pytestmark = pytest.mark.skipif(
    not DATABASE_URL, reason="set TEST_POSTGRES_URL; .ci/run starts a server"
)


def build_service_env(server):
    return {
        "AICEBERG_API_URL": server.url,
        "AICEBERG_API_KEY": server.api_key,
        "AICEBERG_PROFILE_ID": "p",
    }


def start_script(script_name, step, thread_id, settings):
    env = {"PYTHONPATH": os.pathsep.join(IMPORT_PATHS), "LANGGRAPH_STRICT_MSGPACK": "true"}
    return subprocess.Popen(
        [sys.executable, SUPPORT_DIRECTORY / script_name, step, thread_id, DATABASE_URL],
        env={**os.environ, **settings, **env},
        stdout=subprocess.PIPE,
        text=True,
    )


def read_stdout(process):
    stdout, _ = process.communicate()
    assert process.returncode == 0
    return stdout


def test_a_process_killed_during_a_check_does_not_run_its_tool_again(server):
    thread_id, service_env, server.delay = uuid.uuid4().hex, build_service_env(server), 0.3
    with start_script("postgres_payer.py", "start", thread_id, service_env) as first:
        wait_until(lambda: "receipt" in repr(server.requests), 60)
        first.kill()
    server.delay = 0
    assert (
        read_stdout(start_script("postgres_payer.py", "resume", thread_id, service_env))
        == "receipt 7\n"
    )
    assert Path("payments").read_text() == "paid\n"


def test_another_process_resumes_a_review_with_event_correlation_intact(server):
    for settings in ({}, build_service_env(server)):
        thread_id = uuid.uuid4().hex
        Path("trail.jsonl").unlink(missing_ok=True)
        for step in ("start", "resume"):
            stdout = read_stdout(start_script("postgres_agent.py", step, thread_id, settings))
        assert stdout == "Done.\n"
        with psycopg.connect(DATABASE_URL) as database:
            rows = database.execute(
                "select value, ttl_minutes from store where prefix = %s", [thread_id]
            )
            assert rows.fetchall() == [({"note": "tea"}, 60)]

        checks = [
            r
            for line in Path("trail.jsonl").read_text().splitlines()
            if "outcome" in (r := json.loads(line))
        ]
        assert len({record["session_id"] for record in checks}) == 1
        for type_, count in (("user_agt", 1), ("agt_tool", 2)):
            inputs = [r["id"] for r in checks if (r["type"], r["side"]) == (type_, "input")]
            outputs = [r["input_id"] for r in checks if (r["type"], r["side"]) == (type_, "output")]
            assert len(inputs) == count and sorted(inputs) == sorted(outputs)

    assert server.open_events == []
    assert [(e.input, e.output) for e in server.events if e.type == "user_agt"] == [("hi", "Done.")]
    assert len([event for event in server.events if event.type == "agt_tool"]) == 2
