"""The attributes of a check's span."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from aiceberg_hooks import input_gate, tool_monitor
from aiceberg_hooks.audit import telemetry
from aiceberg_hooks.testing import tool_call

from support.harness import AgentHarness


@pytest.fixture
def exporter(monkeypatch):
    """Replaces the tracer, because the global provider can be set only once."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_tracer", provider.get_tracer("test"))
    return exporter


@pytest.mark.parametrize("is_failing", [False, True])
def test_only_a_failed_check_has_an_error_type(server, ctx, exporter, is_failing):
    if is_failing:
        server.fail("garbage")
    AgentHarness([input_gate(ctx)], ["ok"]).send_message("hi")
    span = exporter.get_finished_spans()[0]
    assert span.attributes.get("error.type") == (
        "aiceberg_hooks.Unavailable" if is_failing else None
    )
    assert span.status.is_ok != is_failing


def test_spans_name_the_conversation_and_the_tool(ctx, exporter):
    agent = AgentHarness([input_gate(ctx), tool_monitor(ctx)], [tool_call("send", to="a"), "ok"])
    agent.send_message("hi")
    spans = [span.attributes for span in exporter.get_finished_spans()]
    thread_id = agent.config["configurable"]["thread_id"]
    assert {span["gen_ai.conversation.id"] for span in spans} == {thread_id}
    assert {(span["aiceberg.boundary"], span.get("gen_ai.tool.name")) for span in spans} == {
        ("user_agt", None),
        ("agt_tool", "send"),
    }
