"""The interrupt that asks a reviewer, in the format of `HumanInTheLoopMiddleware`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from ..compat.interrupts import was_resumed_by_id
from ..core.errors import AicebergError
from ..runtime.checkpoint_state import CallRecord
from ..runtime.content_item import ToolCall

type FlaggedCall = tuple[ToolCall, CallRecord]
type ReviewDecision = Mapping[str, Any]

_DECISION_TYPES = ["approve", "edit", "reject", "respond"]
# Printable according to Unicode, but drawn as nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_AMBIGUOUS = (
    "An earlier review on this thread was never decided, so a decision must say which call it "
    'answers. Resume with Command(resume={interrupt.id: {"decisions": [...]}})'
)


def request_decisions(
    flagged: Sequence[FlaggedCall], other_reviews: Sequence[Sequence[str]]
) -> list[ReviewDecision]:
    """Pause the run, and on its resume return one decision for each of the `flagged` calls.

    Args:
        other_reviews: The call ids of each other undecided review. If there is one, the resume
            must identify this review by its interrupt id, or by call ids that no other has.

    Raises:
        AicebergError: The resume value is malformed or ambiguous. The run stays paused.
    """
    request = {
        "action_requests": [_make_action_request(call, record) for call, record in flagged],
        "review_configs": [
            {"action_name": call["name"], "allowed_decisions": _DECISION_TYPES}
            for call, _ in flagged
        ],
    }
    call_ids, response = [call["id"] for call, _ in flagged], interrupt(request)
    # LangGraph replays an invalid response on every resume, so skip to a later one.
    while error := _validate_response(response, call_ids, other_reviews):
        try:
            response = interrupt(request)
        except GraphInterrupt:
            raise AicebergError(f"{error}. The run is still paused.") from None
    return _sort_decisions(response["decisions"], call_ids)


def _make_action_request(call: ToolCall, record: CallRecord) -> dict[str, Any]:
    signals = ", ".join(record.review_signals or ()) or "Aiceberg"
    lines = (
        f"Flagged by {signals}: {record.reason}" if record.reason else f"Flagged by {signals}",
        "",
        f"Tool: {call['name']}",
        f"Args: {json.dumps(call['args'], ensure_ascii=False, default=str)}",
    )
    description = "\n".join(map(_escape_invisible, lines))
    return {
        "name": call["name"],
        "args": call["args"],
        "description": description,
        "tool_call_id": call["id"],
        "signals": list(record.review_signals or ()),
        "provenance": list(record.provenance or ()),
    }


def _escape_invisible(text: str) -> str:
    """Write control, format and blank characters as escapes, so that the reviewer sees them."""
    invisible = (char for char in set(text) if not char.isprintable() or _BLANK.match(char))
    return text.translate({ord(char): json.dumps(char)[1:-1] for char in invisible})


def _sort_decisions(decisions: Sequence[Any], call_ids: Sequence[str]) -> list[ReviewDecision]:
    """Return `decisions` in the order of `call_ids` if each names its call, else as given."""
    by_id = {str(decision.get("tool_call_id")): decision for decision in decisions}
    return [by_id[i] for i in call_ids] if by_id.keys() == set(call_ids) else list(decisions)


def _validate_response(
    response: Any, call_ids: Sequence[str], other_reviews: Sequence[Sequence[str]]
) -> str | None:
    """Return what is wrong with a resume value, or None."""
    decisions = response.get("decisions") if isinstance(response, Mapping) else None
    if not isinstance(decisions, list | tuple) or len(decisions) != len(call_ids):
        return f'Resume with {{"decisions": [...]}}, holding {len(call_ids)} decision(s)'
    if error := next(filter(None, map(_validate_decision, decisions)), None):
        return error
    named_ids = [decision.get("tool_call_id") for decision in _sort_decisions(decisions, call_ids)]
    for named_id, call_id in zip(named_ids, call_ids, strict=True):
        if named_id not in (None, call_id):
            return f"A decision has tool_call_id={named_id!r}, but the pending call is {call_id!r}"
    is_identified = None not in named_ids and not any({*i} & {*call_ids} for i in other_reviews)
    if other_reviews and not (is_identified or was_resumed_by_id(response)):
        return _AMBIGUOUS
    return None


def _validate_decision(decision: Any) -> str | None:
    match decision:
        case {"type": "approve" | "reject"}:
            return None
        case {"type": "edit", "edited_action": {"name": str(), "args": dict()}}:
            return None
        case {"type": "respond", "message": str(message)} if message:
            return None
        case {"type": "respond"}:
            return 'A response needs a "message", which the model reads as the result'
        case {"type": "edit"}:
            return 'An edit needs "edited_action": {"name": ..., "args": {...}}'
    return f"A decision's type must be one of {_DECISION_TYPES}"
