"""The service's documented request rules, and the events that the fake server records."""

import json
from dataclasses import dataclass
from typing import Any

from ..core.events import EVENT_TYPES

MAX_TEXT_CHARS = 50_000
_FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("profile_id", "use_case_id", "event_type", "input", "output"), str),
    **dict.fromkeys(("event_id", "session_id", "log_group"), str),
    **dict.fromkeys(("forward_to_llm", "session_start", "session_end"), bool),
    **dict.fromkeys(("instructions", "background", "initiator"), object),
    "metadata": dict,
}


@dataclass
class RecordedEvent:
    """An event that the fake server has accepted."""

    id: str
    type: str
    input: str
    output: str | None
    session_id: str | None
    metadata: dict[str, Any]

    @property
    def is_open(self) -> bool:
        """Whether the event still requires an output. A check of the history never does."""
        return self.output is None and (self.type != "agt_mem" or _is_tool_call(self.input))


def find_violation(body: Any, input_event: RecordedEvent | None) -> str | None:
    """Return the first rule that `body` violates. `input_event` is the event that it closes."""
    if not isinstance(body, dict):
        return "the body must be a JSON object"
    for name, value in body.items():
        if not isinstance(value, _FIELD_TYPES.get(name, ())):
            return f"{name} is unknown or has the wrong type"
    type_, is_closing = body.get("event_type"), "event_id" in body
    rules = {
        "send exactly one of profile_id and use_case_id": ("profile_id" in body)
        != ("use_case_id" in body),
        "unknown event_type": type_ in (*EVENT_TYPES, "user_llm"),
        "forward_to_llm must be false": body.get("forward_to_llm") is False,
        "unknown log_group": body.get("log_group") in (None, "monitoring", "sandbox"),
        "send an input, or an output with an event_id": bool(
            body.get("output") if is_closing else body.get("input")
        ),
        "an agt_tool input must be JSON with tool_name, tool_args and tool_call_id": is_closing
        or type_ != "agt_tool"
        or _is_tool_call(body.get("input", "")),
        "only a user_agt input starts a conversation": not body.get("session_start")
        or (type_ == "user_agt" and not is_closing),
        "a text is too long": all(
            len(body.get(side, "")) <= MAX_TEXT_CHARS for side in ("input", "output")
        ),
        "the event is already closed": input_event is None or input_event.output is None,
        "an output must repeat its event's type": input_event is None or input_event.type == type_,
    }
    return next((rule for rule, is_satisfied in rules.items() if not is_satisfied), None)


def _is_tool_call(text: str) -> bool:
    try:
        call = json.loads(text)
        return isinstance(call["tool_args"], dict) and {"tool_name", "tool_call_id"} <= call.keys()
    except ValueError, TypeError, KeyError:
        return False
