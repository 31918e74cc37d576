"""OpenTelemetry spans and metrics. They are no-ops until the application sets a provider."""

from opentelemetry import metrics, trace

from .decision import Decision

_SCOPE_NAME = "aiceberg_hooks"
_ERROR_TYPE = "aiceberg_hooks.Unavailable"  # of low cardinality; the span's status has the cause
_tracer, _meter = trace.get_tracer(_SCOPE_NAME), metrics.get_meter(_SCOPE_NAME)
_check_counter = _meter.create_counter(
    "aiceberg.checks", "{check}", "Checks, by outcome and action."
)
_signal_counter = _meter.create_counter(
    "aiceberg.signals", "{check}", "Checks in which a signal fired."
)
_duration_histogram = _meter.create_histogram(
    "aiceberg.check.duration",
    "s",
    "The time from request to verdict.",
    explicit_bucket_boundaries_advisory=[0.0001, 0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10],
)


def record_check(decision: Decision, ended_at: float) -> None:
    """Update the metrics, and add a child of the current span that ends at `ended_at`."""
    if not (decision.outcome and decision.action):
        return
    seconds = (decision.duration_ms or 0) / 1000
    attributes: dict[str, str] = {
        "aiceberg.boundary": decision.type,
        "aiceberg.side": decision.side,
        "aiceberg.outcome": decision.outcome,
        "aiceberg.action": decision.action,
    }
    if decision.error:
        attributes["error.type"] = _ERROR_TYPE
    _check_counter.add(1, attributes)
    _duration_histogram.record(seconds, attributes)
    for signal in decision.signals:
        _signal_counter.add(1, attributes | {"aiceberg.signal": signal})

    span = _tracer.start_span("aiceberg.check", None, start_time=int((ended_at - seconds) * 1e9))
    if not span.is_recording():
        return
    span.set_attributes({**attributes, "aiceberg.signals": decision.signals})
    for name in ("hook", "role", "tool", "id", "run_id", "policy"):
        if value := getattr(decision, name):
            span.set_attribute(f"aiceberg.{name}", value)
    if decision.tool:
        span.set_attribute("gen_ai.tool.name", decision.tool)
    if decision.tool_call_id:
        span.set_attribute("gen_ai.tool.call.id", decision.tool_call_id)
    if conversation_id := decision.thread_id or decision.session_id:
        span.set_attribute("gen_ai.conversation.id", conversation_id)
    if decision.error:
        span.set_status(trace.StatusCode.ERROR, decision.error)
    span.end(int(ended_at * 1e9))
