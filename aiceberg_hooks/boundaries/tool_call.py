"""The decision whether a tool call may run: in the model's reply, and again before it runs."""

from collections.abc import Sequence

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage

from ..checking.scheduler import CloseReason
from ..compat.middleware import get_approval_edit, is_approval_edit
from ..core.concurrency import offload_if_large
from ..core.text_edits import find_edit_markers
from ..core.verdicts import Finding, Verdict
from ..messages.parts import get_call_content
from ..messages.replacements import is_scrubbed
from ..messages.tool_calls import get_tool_calls
from ..runtime.agent_run import AgentRun
from ..runtime.check_requests import create_check
from ..runtime.checkpoint_state import CallRecord, compute_call_digest
from ..runtime.content_item import ContentItem, ToolCall
from ..runtime.enforcement import get_on_flag, make_refusal
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_tool_call
from ..runtime.subscriptions import Boundary
from .digest_pins import verify_digest

_REJECTED = "A person rejected this call, and the tool was not run.{reason} Do not try again."
_PRECHECK_REASONS = {
    "placeholder.redacted": "its arguments contain the marker of a redacted value or a withheld "
    "passage, and running it could overwrite the real one. "
    "A call that leaves that part alone can run",
    "placeholder.unknown": "its arguments hold a placeholder that stands for no known value, or "
    "for one that may not be sent to that address",
    "injection.followed": "it was written after reading a page with a prompt injection",
    "tool.blocked": "the tool's definition did not pass its check",
}


async def prepare_call_check(
    run: AgentRun, item: ContentItem, earlier_calls: Sequence[ContentItem]
) -> ContentItem:
    """Mark `item` as a call that is about to run, which is blocked instead of being edited."""
    item.on_edit, item.earlier_calls = "block", tuple(earlier_calls)
    if not verify_digest(run, item.tool_name) or item.tool_name in run.blocked_tool_names:
        item.precheck_verdict = make_precheck_verdict("tool.blocked", item)
    elif signal := await offload_if_large(len(item.text), _find_placeholder_signal, run, item.text):
        item.precheck_verdict = make_precheck_verdict(signal, item)
    return item


def _find_placeholder_signal(run: AgentRun, text: str) -> str | None:
    if find_edit_markers(text):
        return "placeholder.redacted"
    unrestored = run.turn.pseudonymizer.find_unrestored_placeholders(text)
    return None if all(map(run.appears_in_sources, unrestored)) else "placeholder.unknown"


def make_precheck_verdict(signal: str, item: ContentItem) -> Verdict:
    finding = Finding(signal, 0, len(item.text), "block")
    return Verdict("blocked", findings=(finding,), reason=_PRECHECK_REASONS[signal])


def store_call_decision(
    run: AgentRun, item: ContentItem, decision: str | None = None
) -> CallRecord:
    """Store the decision about a checked call, for the tool's step or for a resume."""
    assert item.call is not None
    digest, check = compute_call_digest(item.call), item.get_check(Boundary.TOOL_CALL)
    record = CallRecord(digest, check, item.block_info, decision=decision)
    record.policy_id = run.policy.id
    if item.review and not item.refusal:
        record.tool_name = item.tool_name  # not of a blocked call, whose name may be the cause
        record.review_signals, record.reason = item.review.signals, item.review.reason
        local_data = (c.known_verdict.raw or {} for s, c in item.checks.items() if s.evaluate)
        record.provenance = [entry for data in local_data for entry in data.get("arguments", ())]
    run.checkpoint.calls[item.call["id"]] = record
    return record


async def block_checked_call(
    run: AgentRun, item: ContentItem, record: CallRecord, verdict: Verdict
) -> None:
    """Block a call whose checks have passed, and write an audit record for `verdict`."""
    record.block_info = make_refusal(item.requests[0], verdict).block_info
    check = create_check(run, item, item.requests[0])
    check.set_verdict(verdict)
    await run.scheduler.record([(check, "stopped")])


async def check_calls(
    run: AgentRun, calls: Sequence[ToolCall], decision: str | None = None
) -> list[CallRecord]:
    """Check and record calls that no hook saw in the reply, or that have changed since.

    Args:
        decision: A reviewer's decision that already applies to these calls.
    """
    items: list[ContentItem] = []
    earlier_calls = _get_earlier_calls(run, calls[0]) if calls else []
    for call in calls:
        if previous_check := run.get_call_check(call):
            run.scheduler.close_event(previous_check, CloseReason.CALL_CHANGED)
        item = _make_item(run, call)
        items.append(await prepare_call_check(run, item, [*earlier_calls, *items]))
    await run_checks(run, items)
    return [store_call_decision(run, item, decision) for item in items]


def get_effective_call(run: AgentRun, request: ToolCallRequest) -> ToolCall:
    """Return the call as it will run, with the edit that approval middleware applies later."""
    call = dict(request.tool_call)
    edit = get_approval_edit(run.state, request.tool_call["id"] or "")
    return call | dict(edit) if edit and run.reply and call in get_tool_calls(run.reply) else call


async def get_blocked_result(
    run: AgentRun, call: ToolCall, tool: object = None
) -> ToolMessage | None:
    """Return the tool message for a `call` that must not run, or None if it may run."""
    record = run.checkpoint.calls.get(call["id"])
    if not (record and record.block_info):
        if is_scrubbed(call):
            return run.make_blocked_result(call, {"outcome": "blocked", "signals": []}, ran=False)
        record = await _refresh_record(run, call, record)
    if not (record and record.block_info):
        # The definition can change while an allowed call is paused.
        if verify_digest(run, call["name"], tool):
            return None
        changed = {"outcome": "blocked", "signals": ["tool.blocked"]}
        return run.make_blocked_result(call, changed, ran=False)
    block_info, message = record.block_info, record.block_info.get("reason")
    if record.decision == "respond":
        result = run.make_blocked_result(call, block_info, ran=False, text=message)
        return result.model_copy(update={"status": "success"})
    rejection = _REJECTED.format(reason=f" Their reason: {message}" if message else "")
    text = rejection if record.decision == "reject" else None
    return run.make_blocked_result(call, block_info, ran=False, text=text)


def trust_call_arguments(run: AgentRun, call: ToolCall) -> None:
    """Trust, for this tool, the arguments of a call that a reviewer approved or wrote."""
    if run.subscriptions.tracks_provenance:
        run.provenance.record_approval(call)


async def _refresh_record(
    run: AgentRun, call: ToolCall, record: CallRecord | None
) -> CallRecord | None:
    """Return the decision about `call` as it is now, checking it again where `record` is stale."""
    if not route_tool_call(run, call["name"]):
        return None
    has_event = run.subscriptions.is_checked(Boundary.TOOL_CALL)
    if not (record and record.is_about(call)):
        if is_approval_edit(run.state, call):
            trust_call_arguments(run, call)
        (record,) = await check_calls(run, [call])
    elif (has_event and not (record.check and record.check.is_open)) or (  # as in a retry
        record.policy_id not in (None, run.policy.id)
    ):
        (record,) = await check_calls(run, [call], record.decision)
    elif record.is_restored and record.check:
        run.turn.track_open_event(record.check)
        await _reapply_rules(run, call, record)
    if record.awaits_review and not record.block_info:  # flagged after the step's review
        record.block_info = record.make_flag_info()
    return record


def _make_item(run: AgentRun, call: ToolCall) -> ContentItem:
    return ContentItem(
        get_call_content(call), "assistant", route_tool_call(run, call["name"]), call
    )


def _get_earlier_calls(run: AgentRun, call: ToolCall) -> list[ContentItem]:
    """Return the calls that precede `call` in its reply and are not blocked, for the rules."""
    items = []
    for other in get_tool_calls(run.reply) if run.reply and run.scheduler.rules else ():
        if other["id"] == call["id"]:
            break
        if (record := run.checkpoint.calls.get(other["id"])) and not record.block_info:
            items.append(_make_item(run, other))
    return items


async def _reapply_rules(run: AgentRun, call: ToolCall, record: CallRecord) -> None:
    """After a pause the engine's verdict still holds, but a rule's may depend on the time."""
    record.is_restored = False
    if run.scheduler.is_monitor_mode or not run.scheduler.rules:
        return
    item = await prepare_call_check(run, _make_item(run, call), _get_earlier_calls(run, call))
    request = item.requests[0]
    verdict = await run.scheduler.apply_rules(create_check(run, item, request))
    on_flag = get_on_flag(run, item, request)
    is_flag_accepted = on_flag == "observe" or (on_flag == "review" and record.decision)
    if verdict.text is not None or verdict.stops("observe" if is_flag_accepted else "block"):
        await block_checked_call(run, item, record, verdict)
