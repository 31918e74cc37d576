"""Conversion of events to request fields, and of responses to verdicts."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...core.errors import Unavailable
from ...core.events import Event, generate_id
from ...core.verdicts import Outcome, Verdict

_MAX_PART_CHARS = 49_000  # the vendor's sample client truncates at 50,000
_MAX_BATCH_CHARS = 45_000
_OVERLAP_CHARS = 1_000
_PLACEHOLDER_TEXT = "(nothing to check on this side)"
_OUTCOMES_BY_EVENT_RESULT: dict[str, Outcome] = {
    "passed": "passed",
    "flagged": "flagged",
    "modified": "modified",
    "blocked": "blocked",
    "block": "blocked",
    "rejected": "blocked",
}
_OUTCOMES_BY_SIDE_RESULT: dict[str, Outcome] = {
    **_OUTCOMES_BY_EVENT_RESULT,
    "none": "passed",
    "modify": "modified",
}


def serialize_texts(event: Event, input_event_id: str | None) -> dict[str, str]:
    """Return the `input` and `output` fields: both, unless a later request closes `event`."""
    if event.side == "output" and input_event_id:
        return {"event_id": input_event_id, "output": event.text}
    if event.side == "output":
        empty_input = replace(event, text=_PLACEHOLDER_TEXT, tool_args={})
        return {"input": _serialize_input(empty_input), "output": event.text}
    is_history = event.type == "agt_mem" and not _is_tool_call(event)
    output_field = {} if event.link.opens or is_history else {"output": _PLACEHOLDER_TEXT}
    return {"input": _serialize_input(event), **output_field}


def _is_tool_call(event: Event) -> bool:
    return event.type == "agt_tool" or (
        event.type in ("agt_mem", "agt_agt") and event.tool_call_id is not None
    )


def _serialize_input(event: Event) -> str:
    if not _is_tool_call(event):
        return event.text
    call = {
        "tool_name": event.tool_name or "unknown",
        "tool_args": event.tool_args,
        "tool_call_id": event.tool_call_id or event.link.id,
    }
    return json.dumps(call, ensure_ascii=False, default=str)


def build_child_event(event: Event, parent_event_id: str | None) -> Event:
    """Return a copy of `event` that has it as parent and is complete in one request."""
    link = replace(
        event.link,
        id=generate_id(),
        session_start=False,
        opens=False,
        input_id=None,
        input_event_id=None,
        parent_id=event.link.input_id or event.link.id,
        parent_event_id=event.link.input_event_id or parent_event_id,
    )
    return replace(event, link=link)


def split_event(event: Event) -> list[Event]:
    """Split `event` into overlapping parts, each short enough for one request."""
    serialized = _serialize_input(event) if event.side == "input" else event.text
    if len(serialized) <= _MAX_PART_CHARS:
        return [event]
    # A tool call's parts are JSON-encoded, which expands a character to at most six.
    part_chars = _MAX_PART_CHARS
    if serialized is not event.text:
        part_chars = _MAX_PART_CHARS // (6 if "\\u" in serialized else 2)
    offsets = range(0, max(len(event.text) - _OVERLAP_CHARS, 1), part_chars - _OVERLAP_CHARS)
    texts = (event.text[start : start + part_chars] for start in offsets)
    first, *rest = (replace(event, text=text, tool_args={"part": text}) for text in texts)
    return [first, *(build_child_event(part, None) for part in rest)]


def group_events(events: Sequence[Event]) -> Iterator[list[int]]:
    """Yield groups of indexes into `events`. The events of a group can share one request."""
    groups: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    char_counts: dict[tuple[str, str, str], int] = defaultdict(int)
    for index, event in enumerate(events):
        key = event.type, event.side, event.role
        if groups[key] and char_counts[key] + len(event.text) > _MAX_BATCH_CHARS:
            yield groups.pop(key)
            del char_counts[key]
        groups[key].append(index)
        char_counts[key] += len(event.text) + 2
    yield from groups.values()


def join_events(events: Sequence[Event]) -> Event:
    """Return one event with the concatenated texts of `events`."""
    text = "\n\n".join(event.text for event in events)
    link = replace(events[0].link, id=generate_id())
    return replace(events[0], text=text, tool_name=None, tool_args={}, tool_call_id=None, link=link)


def parse_response(response: Any, event: Event, session_id: str | None) -> tuple[Verdict, bool]:
    """Return the verdict in `response`, and whether the service requires a redaction.

    Raises:
        Unavailable: `response` has no known `event_result`, or an unknown signal result.
    """
    fields = response if isinstance(response, dict) else {}
    event_outcome = _OUTCOMES_BY_EVENT_RESULT.get(str(fields.get("event_result")).lower())
    side_result = fields.get(f"{event.side}_signal_result") or "none"
    side_outcome = _OUTCOMES_BY_SIDE_RESULT.get(str(side_result).lower())
    if event_outcome is None or side_outcome is None:
        raise Unavailable("the service's response contains no known verdict")
    event_id = str(fields["event_id"]) if fields.get("event_id") else None
    verdict = Verdict(event_outcome, event_id=event_id, session_id=session_id, raw=fields)
    return verdict.merge(Verdict(side_outcome)), "modified" in (event_outcome, side_outcome)
