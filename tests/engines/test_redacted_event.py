"""Redaction of a tool call's arguments before an external engine receives them."""

from aiceberg_hooks import Event, Finding
from aiceberg_hooks.engines.redacted_event import RedactedEvent


def test_values_are_replaced_in_nested_keys_and_scalars_and_the_longest_wins():
    arguments = {"zoë": ["é\ud800 zoë@a.example zoë", (12345, 7, None)]}
    event = Event("zoë zoë@a.example 12345", "agt_tool", tool_args=arguments, tool_call_id="1")
    findings = [
        Finding("a", 0, 3, "mask"),
        Finding("b", 4, 17, "mask"),
        Finding("c", 18, 23, "redact"),
    ]
    assert RedactedEvent(event, findings).event.tool_args == {
        "[REDACTED:a]": ["é\ud800 [REDACTED:b] [REDACTED:a]", ["[REDACTED:c]", 7, None]]
    }
