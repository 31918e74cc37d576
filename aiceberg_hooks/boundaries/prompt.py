"""Checks and masking of the messages that a model is about to read."""

from collections.abc import Iterable, Mapping, Sequence

from langchain_core.messages import BaseMessage

from ..compat.middleware import QUOTED_MESSAGE
from ..core.concurrency import offload_if_large
from ..core.events import Role
from ..messages.replacements import BLOCKED_MESSAGE, Refusal, is_unavailable
from ..messages.roles import find_last_ai_index, get_role
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import (
    CheckRequest,
    ContentItem,
    find_open_check,
    select_refusal,
    select_unchecked,
)
from ..runtime.pipeline import run_checks
from ..runtime.retrieved_values import has_retrieved_values, unmask_retrieved_values
from ..runtime.routing import route_prompt, route_unchecked_result
from ..runtime.subscriptions import Boundary
from .history import drop_stale_response_ids
from .message_checks import (
    MessageCheck,
    find_failed_check,
    get_items,
    prepare_message_checks,
    resolve_message,
)
from .middleware_additions import OriginalTexts, prepare_changed_message

_QUOTED_ROLES: dict[str, Role] = {"ai": "assistant", "tool": "tool", "system": "system"}
# The cost of masking, in units of the cost of one character.
_MESSAGE_COST, _VALUE_COST = 100, 20


async def check_prompt(
    run: AgentRun,
    messages: Sequence[BaseMessage],
    original_texts: OriginalTexts,
    other_items: Iterable[ContentItem] = (),
) -> list[BaseMessage] | Refusal:
    """Check a whole prompt, and open the event that the reply will close."""

    def route(message: BaseMessage, is_new: bool) -> list[CheckRequest]:
        return route_unchecked_result(run, message) + route_prompt(run, is_new)

    first_new_index = find_last_ai_index(messages) + 1
    if refusal := find_failed_check(messages[first_new_index:]):
        return refusal
    if messages and get_role(messages[0]) == "system":
        first_new_index = max(first_new_index, 1)
    checks = prepare_message_checks(run, messages, route, first_new_index)
    for index, texts in original_texts.items():
        is_new = index >= first_new_index
        checks[index] = prepare_changed_message(run, messages[index], texts, is_new=is_new)
    checked = await run_message_checks(run, messages, checks, other_items)
    run.prompt_check = find_open_check(get_items(checks.values()), Boundary.PROMPT)
    return checked


def prepare_uncached_checks(
    run: AgentRun, messages: Sequence[BaseMessage]
) -> dict[int, MessageCheck]:
    """Return a check for each of `messages` that has not passed before. None opens an event."""
    return prepare_message_checks(run, messages, lambda *_: route_prompt(run), len(messages))


async def run_message_checks(
    run: AgentRun,
    messages: Sequence[BaseMessage],
    checks: Mapping[int, MessageCheck],
    other_items: Iterable[ContentItem] = (),
) -> list[BaseMessage] | Refusal:
    """Return `messages` as a model may read them, or a refusal. State is not changed.

    Args:
        checks: The checks to make, by the index of their message.
        other_items: Checked in the same round trip. Only a failed check of one is a refusal.
    """
    other_items, checked = list(other_items), list(messages)
    await run_checks(run, [*get_items(checks.values()), *other_items])
    refusal = select_refusal(select_unchecked(other_items))
    for index, check in checks.items():
        is_system_prompt = index == 0 and get_role(check.message) == "system"
        for item in () if is_system_prompt else check.items:
            is_addition = item.role == "context" and isinstance(item.value, list)
            if is_addition and item.refusal and not is_unavailable(item.block_info):
                # The user did not write it, so the run continues without it.
                item.value, item.refusal = [text and BLOCKED_MESSAGE for text in item.value], None
        checked[index], message_refusal = resolve_message(run, check)
        refusal = refusal or (check.refusal if is_system_prompt else message_refusal)
    return refusal or (drop_stale_response_ids(messages, checked) if checks else checked)


async def check_summarization_prompt(
    run: AgentRun, messages: Sequence[BaseMessage]
) -> list[BaseMessage] | Refusal:
    """Check a prompt that quotes the history. A blocked quote is replaced, and blocks no other."""
    *earlier, last = messages
    quotes = [
        ContentItem(match[3], _QUOTED_ROLES.get(match[2], "user"), route_prompt(run))
        for match in QUOTED_MESSAGE.finditer(last.text)
    ]
    template = ContentItem(QUOTED_MESSAGE.sub("", last.text), "system", route_prompt(run))
    checks = prepare_uncached_checks(run, earlier)
    checked = await run_message_checks(run, earlier, checks, [*quotes, template])
    if isinstance(checked, Refusal):
        return checked
    texts = iter(BLOCKED_MESSAGE if quote.refusal else quote.value for quote in quotes)
    content = QUOTED_MESSAGE.sub(lambda match: match[1] + next(texts), last.text)
    return template.refusal or [*checked, last.model_copy(update={"content": content})]


async def mask_prompt(run: AgentRun, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return `messages` with a placeholder for each sensitive value that the checks found."""
    pseudonymizer = run.turn.pseudonymizer
    if not (pseudonymizer or has_retrieved_values(run.turn)):
        return list(messages)

    def mask_messages() -> list[BaseMessage]:
        unmasked = unmask_retrieved_values(run.turn, messages)
        return pseudonymizer.mask_messages(unmasked) if pseudonymizer else unmasked

    cost = sum(_MESSAGE_COST + len(str(message.content)) for message in messages)
    return await offload_if_large(cost + _VALUE_COST * len(pseudonymizer), mask_messages)
