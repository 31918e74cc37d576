"""The thread's list of reviews that were requested and never decided.

It is a note of the whole thread and not part of a checkpoint, because a reviewer may still be
looking at a request from an abandoned branch or sub-agent.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from ..audit.decision import Decision
from ..audit.recorder import AuditRecord
from ..checking.scheduler import CloseReason
from ..core.cache import compute_digest
from ..messages.tool_calls import get_tool_calls
from .checkpoint_notes import read_note, write_note
from .checkpoint_state import CallRecord
from .turn import TurnState

_NOTE_NAME = "reviews"


async def add_pending_review(turn: TurnState, calls: Mapping[str, CallRecord]) -> list[list[str]]:
    """Add the review of `calls`, which are keyed by id. Returns the ids of each other review."""
    reviews, review_id = await _load_reviews(turn), _get_review_id(calls)
    if reviews.get(review_id, {}).get("state", {}).get("run_id") != turn.checkpoint.run_id:
        reviews[review_id] = _make_entry(calls, turn.serialize())
        await write_note(_NOTE_NAME, dict(reviews))
    return [review["call_ids"] for key, review in list(reviews.items()) if key != review_id]


async def remove_pending_review(turn: TurnState, calls: Mapping[str, CallRecord]) -> None:
    """Remove the review of `calls`, which has been decided."""
    reviews = await _load_reviews(turn)
    reviews.pop(_get_review_id(calls), None)
    await write_note(_NOTE_NAME, dict(reviews))


async def abandon_pending_reviews(turn: TurnState, messages: Sequence[BaseMessage]) -> None:
    """If new input has replaced an unfinished step, record and close the pending reviews."""
    if (stored := turn.replaced_state) is None:
        return
    turn.replaced_state = None
    reviews = await _load_reviews(turn)
    if stored and (calls := turn.deserialize(stored).get_flagged_calls()):
        reviews.setdefault(_get_review_id(calls), _make_entry(calls, stored))  # 0.3 had no note
    abandoned = [review.pop("state") for review in reviews.values() if "state" in review]
    names = {call["id"]: call["name"] for message in messages for call in get_tool_calls(message)}
    for state in map(turn.deserialize, abandoned):
        for check in state.get_resumable_checks():
            turn.context_state.scheduler.close_event(check, CloseReason.NEW_TURN)
        for call_id, record in state.get_flagged_calls().items():
            record.decision = "abandoned"
            record.tool_name = record.tool_name or names.get(call_id)  # 0.3 stored no name
            await record_review(turn, call_id, record, run_id=state.run_id)
    if abandoned:
        await write_note(_NOTE_NAME, dict(reviews))


async def record_review(turn: TurnState, call_id: str, record: CallRecord, **fields: Any) -> None:
    """Write the audit record of the decision in `record`, with more `Decision` `fields`."""
    event = turn.create_event("", record.make_flag_info()["event_type"], role="assistant")
    event.tool_name, event.tool_call_id = record.tool_name, call_id
    event.link.parent_id = record.check.event.link.id if record.check else None
    fields |= {"decision": record.decision, "reason": record.reason}
    decision = Decision.from_event(event, signals=record.review_signals or [], **fields)
    await turn.context_state.scheduler.write_records([AuditRecord(decision, time.time())])


async def _load_reviews(turn: TurnState) -> dict[str, Any]:
    root = turn.root  # parallel sub-agents share one copy, so that none loses another's change
    if root.pending_reviews is None:
        reviews = await read_note(_NOTE_NAME) or {}
        root.pending_reviews = reviews if root.pending_reviews is None else root.pending_reviews
    return root.pending_reviews


def _get_review_id(calls: Mapping[str, CallRecord]) -> str:
    """Return an id that is equal for reviews of the same calls in the same order."""
    return compute_digest(*(record.digest for record in calls.values())).hex()


def _make_entry(calls: Mapping[str, CallRecord], stored: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("v", "run_id", "session", "user", "step", "calls")
    return {"call_ids": list(calls), "state": {key: stored[key] for key in keys}}
