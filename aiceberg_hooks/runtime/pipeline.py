"""The pipeline of the hooks' checks: `CheckRequest`, then `PendingCheck`, then `Verdict`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..checking.pending_check import PendingCheck
from ..core.concurrency import offload_if_large, run_sync
from ..core.verdicts import Verdict
from .agent_run import AgentRun
from .check_requests import get_check
from .content_item import CheckRequest, ContentItem
from .enforcement import Decisions, ItemChecks, enforce_verdicts, supersedes_text
from .subscriptions import DeferredVerdicts, LocalEvaluator

_CHARS_PER_VALUE = 20  # registering a value costs about as much as scanning this many characters


async def run_checks(run: AgentRun, items: Sequence[ContentItem], *, wait: bool = True) -> None:
    """Check `items` concurrently, write the audit records, and store the outcome in each item.

    Args:
        wait: If False, only start the checks. A later call for the same content finds them.
    """
    wait = wait and not run.scheduler.is_monitor_mode
    unanswered = {i: i.requests for i in items if i.requests and i.text and not i.text.isspace()}
    while unanswered:  # an edit to the text makes some requests unanswered again
        checks = await _start_checks(run, unanswered, is_awaited=wait)
        if not wait:
            return
        await run.scheduler.wait(
            [c for by_request in checks.values() for c in by_request.values() if c]
        )
        decisions: Decisions = []
        for item, item_checks in checks.items():
            unanswered[item] = [
                *unanswered[item][len(item_checks) :],
                *await enforce_verdicts(run, item, item_checks, decisions),
            ]
            await _register_sensitive_values(run, item)
        await run.scheduler.record(decisions)
        unanswered = {
            i: requests for i, requests in unanswered.items() if requests and not i.refusal
        }


async def _start_checks(
    run: AgentRun, requests: Mapping[ContentItem, list[CheckRequest]], *, is_awaited: bool
) -> dict[ContentItem, ItemChecks]:
    """Start the engine's checks as one batch, and run the local evaluators meanwhile."""
    checks: dict[ContentItem, ItemChecks] = {item: {} for item in requests}
    local: dict[LocalEvaluator, dict[PendingCheck, ContentItem]] = defaultdict(dict)
    batch: dict[PendingCheck, None] = {}
    char_count = 0
    for item, item_requests in requests.items():
        for request in item_requests:
            check = checks[item][request] = await get_check(run, item, request)
            if check is None:
                continue
            if request.subscription.evaluate:
                local[request.subscription.evaluate][check] = item
            elif not check.is_started:
                batch[check] = None
                char_count += len(check.event.text)
                if run.scheduler.can_run_inline(check.evaluator, char_count):
                    run.scheduler.start([check])
            if supersedes_text(run, item, request, check):
                break  # the remaining requests must not send text that is blocked or edited
    run.scheduler.start([check for check in batch if not check.is_started])
    for evaluate, local_checks in local.items():
        await _evaluate_locally(run, evaluate, local_checks)
        batch |= dict.fromkeys(local_checks)
    for check in () if is_awaited else batch:
        run.scheduler.record_when_done(check)
    return checks


async def _evaluate_locally(
    run: AgentRun, evaluate: LocalEvaluator, checks: Mapping[PendingCheck, ContentItem]
) -> None:
    result = await evaluate(run, list(checks.values()))
    if callable(result) and run.scheduler.is_monitor_mode:
        run.scheduler.start_job(list(checks), lambda: run_sync(_set_verdicts(checks, result)))
    else:
        await _set_verdicts(checks, result)


async def _set_verdicts(
    checks: Iterable[PendingCheck], result: Sequence[Verdict] | DeferredVerdicts
) -> None:
    verdicts = await result() if callable(result) else result
    for check, verdict in zip(checks, verdicts, strict=True):
        text = check.event.text
        # A finding with no span is about the whole text.
        findings = tuple(f if f.end else f._replace(end=len(text)) for f in verdict.findings)
        decide, verdict = check.evaluator.policy.decide, replace(verdict, findings=findings)
        check.set_verdict(await offload_if_large(len(text), decide, text, check.target, verdict))


async def _register_sensitive_values(run: AgentRun, item: ContentItem) -> None:
    values = item.sensitive_values = tuple(dict.fromkeys(item.sensitive_values))
    reaches_model = item.on_edit != "ignore" and item.role != "tool_description"
    if values and reaches_model and run.subscriptions.masks_values:
        register = run.turn.pseudonymizer.register_values
        await offload_if_large(_CHARS_PER_VALUE * len(values), register, values)
