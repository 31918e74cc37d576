"""What the verdicts on a content item do to it: block it, edit it, or mark it for review."""

from collections.abc import Mapping
from dataclasses import replace

from ..audit.decision import DecisionAction
from ..checking.pending_check import PendingCheck, has_removals
from ..core.concurrency import offload_if_large
from ..core.verdicts import Verdict
from ..messages.replacements import UNAVAILABLE_MESSAGE, Refusal, make_block_info
from ..messages.text import apply_verdict, extract_text
from .agent_run import AgentRun
from .check_requests import reuse_check
from .content_item import CheckRequest, ContentItem

type ItemChecks = dict[CheckRequest, PendingCheck | None]
"""The check for each request. None stands for a cached pass."""
type Decisions = list[tuple[PendingCheck, DecisionAction]]

_CANNOT_EDIT = "it contains text that must be removed, and it cannot be changed"


async def enforce_verdicts(
    run: AgentRun, item: ContentItem, checks: ItemChecks, decisions: Decisions
) -> list[CheckRequest]:
    """Apply the verdicts of `checks` to `item`, and append the actions taken to `decisions`.

    Returns:
        The requests that must be made again, because the item's text has changed.
    """
    unclean: dict[CheckRequest, PendingCheck] = {}
    for request, check in checks.items():
        if check:
            run.turn.handle_finished_check(check)
            item.sensitive_values += check.sensitive_values
            if check.known_verdict.clean and not check.known_verdict.error:
                decisions.append((check, "allowed"))
            else:
                unclean[request] = check

    blocking_request = next((r for r, c in unclean.items() if _is_blocked(run, item, r, c)), None)
    editing_request = next((r for r, c in unclean.items() if _needs_edit(run, item, c)), None)
    repeated: list[CheckRequest] = []
    if blocking_request:
        item.refusal = make_refusal(blocking_request, unclean[blocking_request].known_verdict)
    else:
        blocking_request = _block_if_unchecked(run, item, unclean)
        if editing_request and await _apply_edit(
            item, editing_request, unclean[editing_request].known_verdict
        ):
            repeated = _reuse_checks(run, item, checks, unclean[editing_request].known_verdict)
        elif editing_request:
            blocking_request = editing_request

    for request, check in unclean.items():
        verdict = check.known_verdict
        if request is blocking_request:
            decisions.append((check, "stopped"))
        elif blocking_request:
            check.claim_record()  # one block has one record, however many hooks agree
        elif verdict.outcome == "flagged" and get_on_flag(run, item, request) == "review":
            item.review = _merge_flags(item.review, verdict)
            decisions.append((check, "review"))
        elif request is editing_request:
            decisions.append((check, "cut" if has_removals(verdict) else "redacted"))
        else:
            is_duplicate_edit = editing_request and verdict.outcome == "modified"
            decisions.append((check, "allowed" if is_duplicate_edit else "observed"))
    return repeated


def supersedes_text(
    run: AgentRun, item: ContentItem, request: CheckRequest, check: PendingCheck
) -> bool:
    """Return whether `check` is already known to block or edit `item`."""
    if run.scheduler.is_monitor_mode or check.known_verdict.clean:
        return False
    return _is_blocked(run, item, request, check) or _needs_edit(run, item, check)


def get_on_flag(run: AgentRun, item: ContentItem, request: CheckRequest) -> str:
    """Return what a flag does to `item`. Only a tool call can be reviewed."""
    on_flag = run.subscriptions.get_on_flag(request.subscription, item.tool_name)
    return "block" if on_flag == "review" and item.role != "assistant" else on_flag


def make_refusal(request: CheckRequest, verdict: Verdict) -> Refusal:
    block_info, subscription = make_block_info(verdict, request.type), request.subscription
    advice = {"advice": subscription.advice} if subscription.advice else {}
    return Refusal(subscription.refusal, {**block_info, **advice})


def _is_blocked(
    run: AgentRun, item: ContentItem, request: CheckRequest, check: PendingCheck
) -> bool:
    is_stopped = check.known_verdict.stops(get_on_flag(run, item, request))
    return is_stopped and item.text not in run.turn.generated_texts


def _needs_edit(run: AgentRun, item: ContentItem, check: PendingCheck) -> bool:
    verdict = check.known_verdict
    if verdict.text in (None, item.text) or check.event.text != item.text:
        return False  # no edit, or one of a text that has been replaced or has a prefix
    if has_removals(verdict):
        return item.text not in run.turn.generated_texts
    return item.on_edit != "ignore"


def _block_if_unchecked(
    run: AgentRun, item: ContentItem, checks: Mapping[CheckRequest, PendingCheck]
) -> CheckRequest | None:
    """Refuse `item` if a check failed and the context fails closed. Returns that request."""
    for request, check in checks.items():
        if check.known_verdict.error and (run.context_state.fails_closed or check.config_error):
            verdict = replace(check.known_verdict, outcome="unavailable", reason=None)
            item.refusal = make_refusal(request, verdict)._replace(text=UNAVAILABLE_MESSAGE)
            return request
    return None


async def _apply_edit(item: ContentItem, request: CheckRequest, verdict: Verdict) -> bool:
    """Edit `item` as `verdict` says. If it cannot be edited, refuse it and return False."""
    value = None
    if item.on_edit == "apply" or (item.on_edit == "redact_only" and not has_removals(verdict)):
        value = await offload_if_large(len(item.text), apply_verdict, item.value, verdict)
    if value is None:
        signals = ", ".join(verdict.causes or verdict.signals)
        reason = f"{verdict.reason or _CANNOT_EDIT} ({signals})"
        item.refusal = make_refusal(request, replace(verdict, outcome="blocked", reason=reason))
        return False
    item.value, item.text, item.is_edited = value, extract_text(value), True
    return True


def _reuse_checks(
    run: AgentRun, item: ContentItem, checks: ItemChecks, applied: Verdict
) -> list[CheckRequest]:
    """Keep each check that needs no edit but the `applied` one. Returns the others' requests."""
    repeated = []
    for request, check in checks.items():
        if check and check.known_verdict.text not in (None, applied.text):
            repeated.append(request)
        elif check:
            reuse_check(run, item, request, check)
    return repeated


def _merge_flags(earlier: Verdict | None, verdict: Verdict) -> Verdict:
    if earlier is None:
        return verdict
    reasons = dict.fromkeys(filter(None, (earlier.reason, verdict.reason)))
    return replace(earlier.merge(verdict), reason="; ".join(reasons) or None)
