"""With `mode="listen"`, checks are reported in the background and never enforced."""

import subprocess
import sys
import threading

from structlog.testing import capture_logs

from aiceberg_hooks import AicebergContext, Verdict
from aiceberg_hooks.checking import scheduler
from aiceberg_hooks.testing import tool_call

from support.harness import CARD, FLAGGED_TOKEN, AgentHarness, build_default_hooks, join_chunk_text
from support.paths import IMPORT_PATHS
from support.round_trips import THREE_CALLS


def test_listen_mode_changes_nothing_and_waits_for_nothing(make_agent):
    class BlockedEngine:
        gate, events = threading.Event(), []

        def check(self, event):
            self.gate.wait(60)
            self.events.append(event)
            return Verdict.block()

    ctx = AicebergContext(BlockedEngine(), mode="listen")
    run = make_agent(
        build_default_hooks(ctx, on_flag="review"),
        [tool_call("lookup", query=FLAGGED_TOKEN), f"a {FLAGGED_TOKEN} b"],
    )
    items = run.stream(CARD)
    assert BlockedEngine.events == [] and run.executed_calls == [FLAGGED_TOKEN]
    assert (
        join_chunk_text(items) == f"a {FLAGGED_TOKEN} b"
        and len([i for i in items if i[0] == "messages"]) > 3
    )
    BlockedEngine.gate.set()
    assert ctx.flush() and {event.type for event in BlockedEngine.events} == {
        "user_agt",
        "agt_llm",
        "agt_tool",
        "agt_mem",
    }


def test_listen_mode_reports_and_links_what_enforce_mode_does(server, make_agent):
    def collect_events(mode):
        server.events.clear()
        make_agent(build_default_hooks(server.context(mode=mode)), THREE_CALLS).send_message("hi")
        assert server.open_events == []
        return sorted((e.type, e.input.split("call_")[0], e.output or "") for e in server.events)

    server.delay = 0.05
    assert collect_events("listen") == collect_events("enforce")


def test_listen_mode_logs_rule_verdicts_and_does_not_change_personal_data(make_agent):
    ctx = AicebergContext(mode="listen")
    ctx.rule("user_agt")(lambda _: Verdict.block())
    run = make_agent(build_default_hooks(ctx), ["ok"])
    with capture_logs() as records:
        assert run.send_message(f"ana@example.org {CARD}").text == "ok"
        ctx.flush()
    assert run.model.prompts[0][0].text == f"ana@example.org {CARD}"
    assert ("blocked", "observed") in {(r["outcome"], r["action"]) for r in records}


def test_a_full_queue_drops_counts_and_logs(server, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_MONITOR_QUEUE", 2)
    server.fail("hang")
    ctx = server.context(mode="listen")
    with capture_logs() as records:
        assert (
            AgentHarness(build_default_hooks(ctx), THREE_CALLS).send_message("hi").text == "Done."
        )
        assert not ctx.flush(timeout=0.05)
    assert ctx.dropped > 0 and ctx.state.scheduler.thread_pool.pending == 2
    assert {"aiceberg.dropped", "aiceberg.unsent"} <= {record["event"] for record in records}


def test_listen_mode_is_flushed_at_exit(server):
    server.delay = 0.3
    settings = {"api_url": server.url, "api_key": server.api_key}
    code = f"""
import sys; sys.path[:0] = {IMPORT_PATHS}
from support.harness import *
from aiceberg_hooks import AicebergContext
def main():
    ctx = AicebergContext(mode="listen", profile_id="p", **{settings})
    AgentHarness(build_default_hooks(ctx), ["ok"]).send_message("hi")
main()
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert process.stdout == process.stderr == ""
    assert ("user_agt", "hi", "ok") in {(e.type, e.input, e.output) for e in server.events}
