"""Checks of the conversation in state, including the caller's new input."""

from collections.abc import Mapping, Sequence

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from ..checking.scheduler import CloseReason
from ..messages.provider_copies import drop_response_id
from ..messages.replacements import Refusal, get_block_info, is_unavailable, make_replacement
from ..messages.roles import find_last_ai_index, get_role, mark_author
from ..messages.tool_output import ToolOutput
from ..runtime import routing
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import CheckRequest, ContentItem, find_open_check
from ..runtime.pending_reviews import abandon_pending_reviews
from ..runtime.pipeline import run_checks
from ..runtime.provenance_tracking import update_provenance
from ..runtime.subscriptions import Boundary
from .message_checks import (
    MessageCheck,
    cache_if_clean,
    find_failed_check,
    get_items,
    prepare_message_checks,
    resolve_message,
)


async def check_user_input(run: AgentRun, messages: Sequence[BaseMessage]) -> Refusal | None:
    """Check what the caller sent, and open the event that the answer will close."""
    first_new_index = find_last_ai_index(messages) + 1
    if first_new_index == len(messages):  # a reused id put the new text at an earlier index
        first_new_index = max((i for i, m in enumerate(messages) if m.type == "human"), default=0)
    refusal = await _check_messages(run, messages, first_new_index, is_from_caller=True)
    user_check = run.checkpoint.user_check
    if user_check and not (refusal or run.subscriptions.is_checked(Boundary.ANSWER)):
        run.scheduler.close_event(user_check, CloseReason.NOT_REPORTED)
    return refusal


async def check_history(run: AgentRun) -> Refusal | None:
    """Check the messages in state, and queue the changes to them in `run.update`."""
    if run.checked_history == run.messages:
        return None
    first_new_index = find_last_ai_index(run.messages) + 1
    return find_failed_check(run.messages[first_new_index:]) or await _check_messages(
        run, _mark_middleware_messages(run), first_new_index, is_from_caller=False
    )


def get_model_view(run: AgentRun, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return `messages` with the queued edits, and a replacement for each blocked one."""
    blocked = run.checkpoint.blocked_messages
    view = [
        make_replacement(m, blocked[m.id], run.tools) if m.id in blocked else m
        for m in run.update.apply(messages)
    ]
    return drop_stale_response_ids(messages, view)


def drop_stale_response_ids(
    original: Sequence[BaseMessage], edited: list[BaseMessage]
) -> list[BaseMessage]:
    """Stop a provider from using its stored history, from the first edited message on."""
    pairs = enumerate(zip(original, edited, strict=True))
    index = next((i for i, (old, new) in pairs if old is not new), len(edited))
    return [*edited[:index], *map(drop_response_id, edited[index:])]


async def _check_messages(
    run: AgentRun, messages: Sequence[BaseMessage], first_new_index: int, *, is_from_caller: bool
) -> Refusal | None:
    def route(message: BaseMessage, is_new: bool) -> list[CheckRequest]:
        if is_from_caller and get_role(message) == "user":
            return routing.route_user_input(run, is_new)
        return routing.route_unchecked_result(run, message) + routing.route_history(run, is_new)

    await abandon_pending_reviews(run.turn, run.messages)
    refusals = []
    if any(subscription.recent_count for subscription in run.subscriptions.all):
        # Older messages are sent along with new ones, so they must be checked first.
        older = prepare_message_checks(run, messages[:first_new_index], route, first_new_index)
        await run_checks(run, get_items(older.values()))
        refusals += [_queue_changes(run, check) for check in older.values()]
    checks = list(prepare_message_checks(run, messages, route, first_new_index).values())
    deferred = _prepare_deferred_writes(run)
    # New messages first, because the first event of a session must be the user's message.
    new_first = sorted(checks, key=lambda check: not check.is_new)
    await run_checks(run, [*get_items(new_first), *deferred.values()])
    has_checked_input = is_from_caller or not run.subscriptions.is_checked(Boundary.USER_INPUT)
    for check in checks:
        refusals.append(_queue_changes(run, check))
        if has_checked_input or check.items[0].role != "user":
            cache_if_clean(run, check)
    _release_deferred_writes(run, deferred)
    if is_from_caller:
        run.checkpoint.user_check = find_open_check(get_items(checks), Boundary.USER_INPUT)
    run.prompt_check = find_open_check(get_items(checks), Boundary.PROMPT)
    await update_provenance(run)
    refusal = min(filter(None, refusals), key=lambda r: is_unavailable(r.block_info), default=None)
    if refusal is None:
        run.checked_history = run.update.apply(messages)
    return refusal


def _mark_middleware_messages(run: AgentRun) -> Sequence[BaseMessage]:
    """Give the role `context` to user and system messages that middleware wrote to state."""
    messages, checked = run.messages, run.checked_history or run.input_messages
    added = messages[len(checked) :] if messages[: len(checked)] == checked else messages
    if not any(get_role(message) in ("user", "system") for message in added):
        return messages
    known = {(m.id, str(m.content)) for m in (*run.input_messages, *checked) if m.type != "tool"}
    for message in added:
        marked = mark_author(message, "context")
        is_unknown = marked is not message and (message.id, str(message.content)) not in known
        if is_unknown and not get_block_info(message):
            run.update.messages[message.id] = marked
    return run.update.apply(messages)


def _queue_changes(run: AgentRun, check: MessageCheck) -> Refusal | None:
    """Replace a blocked new message in state. An older one stays, and is kept out of prompts."""
    message, refusal = resolve_message(run, check)
    if any(verdict and verdict.outcome == "flagged" for verdict in check.get_verdicts()):
        run.flagged_message_ids.add(check.message.id)
    if check.refusal and not (refusal or (check.is_new and check.answered_call)):
        run.checkpoint.blocked_messages[check.message.id] = check.refusal.block_info
    elif message is not check.message:
        run.update.messages[message.id] = message
        if not check.is_new:
            _drop_later_response_ids(run, message)
    return refusal


def _drop_later_response_ids(run: AgentRun, edited: BaseMessage) -> None:
    messages = run.messages
    index = next((i for i, m in enumerate(messages) if m.id == edited.id), len(messages))
    for message in messages[index:]:
        updated = drop_response_id(run.update.messages.get(message.id, message))
        if updated is not message:
            run.update.messages[message.id] = updated


def _prepare_deferred_writes(run: AgentRun) -> dict[str, ContentItem]:
    """Return an item for each state write of a tool whose check failed earlier."""
    return {
        key: ContentItem(
            ToolOutput(Command(update=deferred["writes"]), run.state).extract_write_text(),
            "tool",
            routing.route_tool_result(run, deferred["tool"], is_new=False),
            {"name": deferred["tool"], "id": key, "args": {}},
            on_edit="ignore",
        )
        for key, deferred in run.checkpoint.deferred_writes.items()
    }


def _release_deferred_writes(run: AgentRun, items: Mapping[str, ContentItem]) -> None:
    deferred = run.checkpoint.deferred_writes
    for key, item in items.items():
        has_conflict = deferred[key]["writes"].keys() & run.update.writes.keys()
        if not (is_unavailable(item.block_info) or has_conflict):
            writes = deferred.pop(key)["writes"]
            run.update.writes |= {} if item.refusal else writes
