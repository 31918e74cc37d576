"""Human review of flagged tool calls."""

from collections.abc import Sequence

from ..core.concurrency import run_in_thread
from ..core.errors import ConfigError
from ..core.policy import PolicyTarget
from ..messages.replacements import scrub_call
from ..messages.roles import find_last_ai_index
from ..messages.tool_calls import get_tool_calls, replace_tool_calls
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ToolCall
from ..runtime.pending_reviews import add_pending_review, record_review, remove_pending_review
from ..runtime.private_values import PrivateValueFinder
from .node_update import NodeUpdate, build_node_update
from .review_request import ReviewDecision, request_decisions
from .tool_call import check_calls, trust_call_arguments


async def review_flagged_calls(run: AgentRun) -> NodeUpdate:
    """Pause for a review of the latest reply's flagged calls, and write any edits to state."""
    if run.reply:
        results = run.messages[find_last_ai_index(run.messages) :]
        answered_ids = {vars(message).get("tool_call_id") for message in results}
        calls = get_tool_calls(run.reply)
        if edited := await review_calls(run, [c for c in calls if c["id"] not in answered_ids]):
            reply = replace_tool_calls(run.reply, [edited.get(c["id"], c) for c in calls])
            run.update.messages[reply.id] = reply
    return await build_node_update(run)


async def review_calls(run: AgentRun, calls: Sequence[ToolCall]) -> dict[str, ToolCall]:
    """Raise one interrupt for those of `calls` that await review, and apply the decisions.

    The verdicts come from the checkpoint, so a resume does not call the engine.

    Returns:
        The calls that the reviewer edited, by id.

    Raises:
        ConfigError: The graph has no checkpointer.
        AicebergError: The resume value is malformed or ambiguous. The run stays paused.
    """
    records = run.checkpoint.get_flagged_calls()
    await check_calls(  # `update_state` can change a call while the run is paused
        run, [c for c in calls if c["id"] in records and not records[c["id"]].is_about(c)]
    )
    records = run.checkpoint.get_flagged_calls()
    if not (flagged := [(call, records[call["id"]]) for call in calls if call["id"] in records]):
        return {}
    if not run.turn.can_resume:
        raise ConfigError('on_flag="review" pauses the run, so the agent needs a checkpointer')

    records = {call["id"]: record for call, record in flagged}
    decisions = request_decisions(flagged, await add_pending_review(run.turn, records))
    await remove_pending_review(run.turn, records)
    edited: dict[str, ToolCall] = {}
    for (call, record), decision in zip(flagged, decisions, strict=True):
        record.decision, record.tool_name = decision["type"], call["name"]
        message = await _redact_message(run, decision)
        reviewer = str(decision["reviewer"]) if decision.get("reviewer") else None
        await record_review(run.turn, call["id"], record, reviewer=reviewer, message=message)
        if decision["type"] in ("reject", "respond"):
            record.block_info = record.make_flag_info() | ({"reason": message} if message else {})
        elif decision["type"] == "approve":
            trust_call_arguments(run, call)
        else:
            action = decision["edited_action"]
            call = {**call, "name": action["name"], "args": action["args"]}
            trust_call_arguments(run, call)
            (record,) = await check_calls(run, [call], "edit")
            edited[call["id"]] = scrub_call(call, {call["name"]}) if record.block_info else call
    return edited


async def _redact_message(run: AgentRun, decision: ReviewDecision) -> str | None:
    """Return the reviewer's message without secrets, since it is stored and shown to the model."""
    if not decision.get("message"):
        return None
    finder = PrivateValueFinder(run.context_state, run.turn.evaluator)
    return await run_in_thread(finder.redact_value, str(decision["message"]), PolicyTarget("user"))
