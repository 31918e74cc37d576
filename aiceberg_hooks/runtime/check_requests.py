"""Conversion of a check request to a pending check, reusing earlier checks and cached verdicts."""

from collections.abc import Hashable

from ..checking.pending_check import PendingCheck
from ..core.policy import PolicyTarget
from ..messages.tool_calls import get_tool_calls
from .agent_run import AgentRun
from .content_item import CheckRequest, ContentItem


async def get_check(run: AgentRun, item: ContentItem, request: CheckRequest) -> PendingCheck | None:
    """Return the check that answers `request`, or None if the text is known to pass.

    A new check has been through the user's rules, and has not been started.
    """
    key = _make_key(run, item, request)
    check = run.turn.checks.get(key)
    if (
        check is None
        or request.subscription.evaluate
        or (request.closes and request.closes.is_open)
        or (request.opens and not check.is_open)
    ):
        if (check := await _prepare_check(run, item, request)) is None:
            return None
        run.turn.checks[key] = check
    if request.opens:
        run.opened_checks.add(check)
    if not request.prefix:
        item.checks[request.subscription] = check
    return check


def reuse_check(
    run: AgentRun, item: ContentItem, request: CheckRequest, check: PendingCheck
) -> None:
    """Let `check`, which was made before `item` was edited, answer `request` for the new text."""
    run.turn.checks[_make_key(run, item, request)] = check
    if check.known_verdict.outcome in ("passed", "modified") and not request.prefix:
        run.scheduler.verdict_cache.add(check.cache_scope, (item.text,), check.sensitive_values)
        run.scheduler.verdict_cache.add(_get_rule_scope(run, check), (item.text,))


def create_check(run: AgentRun, item: ContentItem, request: CheckRequest) -> PendingCheck:
    """Return a new check of `item`."""
    call, role = item.call, request.role or item.role
    event = run.turn.create_event(
        request.prefix + item.text, request.type, side=request.side, role=role, opens=request.opens
    )
    if request.includes_call and call:
        event.tool_name, event.tool_call_id = call["name"], call["id"]
        event.tool_args = call["args"] if isinstance(call.get("args"), dict) else {}
    if run.scheduler.rules:  # only rules read the history of calls, which is costly to keep
        history = run.turn.tool_call_history
        event.tools_run = history.get_names_this_turn()
        event.calls_run = history.get_calls(
            _get_step_call_ids(run, item),
            [i.call for i in item.earlier_calls if i.call and not _is_known_blocked(run, i)],
        )
        if event.tool_name:
            event.tool_args = history.convert_arguments(event.tool_name, event.tool_args)
    is_reply = item.role == "assistant"
    masked_values = run.turn.pseudonymizer if is_reply else ()
    target = PolicyTarget(role, item.tool_name, is_reply and bool(call), masked_values)
    hook_name = request.subscription.hook
    return PendingCheck(event, target, run.turn.evaluator, hook_name, item.original_text)


def _make_key(run: AgentRun, item: ContentItem, request: CheckRequest) -> Hashable:
    """Return the key of equal requests. For new text it includes the step and the call's id."""
    occurrence = (run.step_id, item.call and item.call["id"]) if request.is_new else item.tool_name
    kind = (request.subscription.boundary, bool(request.subscription.evaluate), request.type)
    return (*kind, request.role or item.role, request.prefix, item.text, occurrence)


async def _prepare_check(
    run: AgentRun, item: ContentItem, request: CheckRequest
) -> PendingCheck | None:
    check = create_check(run, item, request)
    if request.subscription.evaluate:
        return check
    if not run.scheduler.is_monitor_mode:  # there the rules run in the background
        await _apply_rules(run, check, item, request)
    text = check.event.text
    text_key = (request.type, check.event.role, item.tool_name, text)
    if request.is_new or not check.rule_verdict.clean:
        _link_event(run, check, request)
    elif (values := run.scheduler.verdict_cache.get(check.cache_scope, (text,))) is not None:
        item.sensitive_values += values
        return None
    elif earlier_check := run.turn.checks.get(text_key):
        return earlier_check
    else:
        check.is_batchable = request.is_batchable
    run.turn.checks[text_key] = check
    return check


def _link_event(run: AgentRun, check: PendingCheck, request: CheckRequest) -> None:
    if request.closes:
        check.link_as_output(request.closes)
    elif request.parent:
        check.link_as_child(request.parent)
    if request.opens:
        run.turn.track_open_event(check)
        if request.type == "user_agt":
            run.turn.start_session(check.event)


async def _apply_rules(
    run: AgentRun, check: PendingCheck, item: ContentItem, request: CheckRequest
) -> None:
    check.rule_verdict = item.precheck_verdict
    if not run.scheduler.rules:
        return
    cache, scope = run.scheduler.verdict_cache, _get_rule_scope(run, check)
    # A stored item belongs to no conversation, so the rules see every read of it.
    if request.is_new or item.role == "memory" or cache.get(scope, (item.text,)) is None:
        check.rule_verdict = check.rule_verdict.merge(await run.scheduler.apply_rules(check))
        if check.rule_verdict.clean and not check.rule_verdict.findings:
            cache.add(scope, (item.text,))


def _get_rule_scope(run: AgentRun, check: PendingCheck) -> str:
    return f"{run.turn.rule_scope} {check.event.side} {check.cache_scope}"


def _get_step_call_ids(run: AgentRun, item: ContentItem) -> list[str]:
    """Return the ids of the calls in the same reply as `item`, some of which may have started."""
    if item.call and item.role == "assistant" and run.reply and run.reply.id == run.step_id:
        return [call["id"] for call in get_tool_calls(run.reply)]
    return []


def _is_known_blocked(run: AgentRun, item: ContentItem) -> bool:
    """Return whether a call will not run. One that awaits a verdict or a reviewer still may."""
    return bool(item.refusal) or any(
        check.known_verdict.stops(run.subscriptions.get_on_flag(subscription, item.tool_name))
        for subscription, check in item.checks.items()
    )
