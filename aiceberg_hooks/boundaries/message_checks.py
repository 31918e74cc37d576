"""Checks of whole messages: new ones always, and older ones until they have passed."""

from collections.abc import Callable, Iterable, Sequence

from langchain_core.messages import BaseMessage, ToolMessage

from ..core.verdicts import Verdict
from ..messages.parts import MessageParts
from ..messages.replacements import (
    BLOCKED_MESSAGE,
    UNAVAILABLE_MESSAGE,
    Refusal,
    get_block_info,
    is_scrubbed,
    is_unavailable,
    make_replacement,
)
from ..messages.roles import compute_fingerprint
from ..messages.tool_calls import get_tool_calls
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import CheckRequest, ContentItem, ToolCall, select_refusal
from ..runtime.subscriptions import Boundary

type Router = Callable[[BaseMessage, bool], list[CheckRequest]]
"""Returns the requests for a message, given whether it is new."""


class MessageCheck:
    """One message, with a content item for each part of it that gets its own decision.

    Args:
        answered_call: The call that the message is the result of.
        original_texts: What its author wrote, if middleware may have added to it since.
    """

    def __init__(
        self,
        message: BaseMessage,
        requests: list[CheckRequest],
        *,
        is_new: bool = False,
        answered_call: ToolCall | None = None,
        original_texts: Sequence[str] | None = None,
    ) -> None:
        self.message, self.is_new, self.answered_call = message, is_new, answered_call
        self._parts = MessageParts(message, original_texts)
        self.items = [
            ContentItem(
                value, role, [] if call and is_scrubbed(call) else requests, call or answered_call
            )
            for value, role, call in self._parts.parts
        ]

    @property
    def refusal(self) -> Refusal | None:
        return select_refusal(self.items)

    def get_verdicts(self) -> list[Verdict | None]:
        return [check.verdict for item in self.items for check in item.checks.values()]

    def build_message(self) -> BaseMessage:
        """Return the message with its items' edits."""
        return self._parts.rebuild([item.value for item in self.items])


def get_items(checks: Iterable[MessageCheck]) -> list[ContentItem]:
    return [item for check in checks for item in check.items]


def prepare_message_checks(
    run: AgentRun, messages: Sequence[BaseMessage], route: Router, first_new_index: int
) -> dict[int, MessageCheck]:
    """Return a check, by index, for each new message and each older one that has not passed."""
    fingerprints = list(map(compute_fingerprint, messages[:first_new_index]))
    unseen = [key for key in fingerprints if not run.has_passed(Boundary.PROMPT, key)]
    misses, values = run.scheduler.verdict_cache.partition_cached(run.cache_scope, unseen)
    if run.subscriptions.masks_values and not run.scheduler.is_monitor_mode:
        run.turn.pseudonymizer.register_values(values)
    run.mark_passed(Boundary.PROMPT, *(key for key in unseen if key not in misses))
    old_indexes = [index for index, key in enumerate(fingerprints) if key in misses]
    checks = {}
    for index in (*old_indexes, *range(first_new_index, len(messages))):
        message, call = messages[index], _find_answered_call(messages, index)
        is_new = index >= first_new_index and message.type != "ai"
        requests = route(message, is_new)
        checks[index] = MessageCheck(message, requests, is_new=is_new, answered_call=call)
    return checks


def cache_if_clean(run: AgentRun, check: MessageCheck) -> None:
    """Cache a message that passed every hook unchanged, so that later turns skip it."""
    is_unchanged = not any(item.refusal or item.is_edited for item in check.items)
    if is_unchanged and all(verdict and verdict.clean for verdict in check.get_verdicts()):
        values = tuple(value for item in check.items for value in item.sensitive_values)
        run.scheduler.verdict_cache.add(run.cache_scope, compute_fingerprint(check.message), values)


def resolve_message(run: AgentRun, check: MessageCheck) -> tuple[BaseMessage, Refusal | None]:
    """Return what a model may read for a checked message, and a refusal if the run must end."""
    refusal = check.refusal
    if refusal is None or is_unavailable(refusal.block_info):
        message = check.build_message()
        if refusal is None:
            run.mark_passed(Boundary.PROMPT, compute_fingerprint(message))
        return message, refusal
    if check.is_new and check.answered_call:
        result = run.make_blocked_result(check.answered_call, refusal.block_info, ran=True)
        result.id = check.message.id
        return result, None
    replacement = make_replacement(check.message, refusal.block_info, run.tools)
    run.turn.generated_texts.add(BLOCKED_MESSAGE)
    run.mark_passed(Boundary.PROMPT, compute_fingerprint(replacement))
    is_from_caller = check.is_new and check.items[0].role in ("user", "system")
    return replacement, refusal if is_from_caller else None


def find_failed_check(new_messages: Sequence[BaseMessage]) -> Refusal | None:
    """Return the refusal that ends the run if a check failed during this step's tools."""
    if any(message.type == "human" for message in new_messages):
        return None
    failures = filter(is_unavailable, map(get_block_info, new_messages))
    return next((Refusal(UNAVAILABLE_MESSAGE, block_info) for block_info in failures), None)


def _find_answered_call(messages: Sequence[BaseMessage], index: int) -> ToolCall | None:
    if not isinstance(message := messages[index], ToolMessage):
        return None
    while index > 0 and messages[index].type == "tool":
        index -= 1
    calls = (call for call in get_tool_calls(messages[index]) if call["id"] == message.tool_call_id)
    return next(calls, {"name": message.name, "id": message.tool_call_id, "args": {}})
