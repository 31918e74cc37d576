"""Checks of a model's response: its text, its structured output and each of its tool calls."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..checking.pending_check import has_removals
from ..compat.middleware import STRUCTURED_RESPONSE_PREFIX, get_reply_attribute
from ..compat.tool_search import unwrap_dispatch, wrap_dispatch
from ..core.concurrency import offload_if_large
from ..core.events import generate_id
from ..messages.provider_copies import remove_copies
from ..messages.replacements import (
    Refusal,
    get_block_info,
    is_scrubbed,
    is_unavailable,
    scrub_call,
)
from ..messages.roles import compute_fingerprint
from ..messages.text import list_texts
from ..messages.tool_calls import get_tool_calls, replace_tool_calls
from ..runtime import routing
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, select_refusal
from ..runtime.pipeline import run_checks
from ..runtime.provenance_tracking import track_provider_results
from ..runtime.subscriptions import Boundary
from ..runtime.unknown_tools import report_unknown_tools
from .call_ids import rename_duplicate_calls
from .message_checks import MessageCheck
from .tool_call import (
    block_checked_call,
    make_precheck_verdict,
    prepare_call_check,
    store_call_decision,
)

type Response = ModelResponse[Any]

LATEST_RESPONSE = (Boundary.REPLY, "latest")
"""The key in `AgentRun.passed` of the response that has passed in the current model call."""


def make_refusal_response(run: AgentRun, refusal: Refusal) -> Response:
    return ModelResponse([run.make_refusal_message(refusal)])


def get_reply(response: Response) -> AIMessage | None:
    return next((m for m in reversed(response.result) if isinstance(m, AIMessage)), None)


def is_refusal(run: AgentRun, message: BaseMessage) -> bool:
    is_generated = get_block_info(message) and message.text in run.turn.generated_texts
    return bool(is_generated) and not get_tool_calls(message)


async def check_response(run: AgentRun, response: Response) -> Response:
    """Return `response` with placeholders restored and blocked calls scrubbed, or a refusal."""
    original = get_reply(response)
    if original is None or is_refusal(run, original):
        return response
    if run.passed.get(LATEST_RESPONSE) == _compute_response_key(run, response.result):
        return response  # an inner hook has checked it
    restored = rename_duplicate_calls(run.turn.pseudonymizer.restore_values(original, run))
    reply = _unwrap_dispatches(run, restored)
    if reply.id is None:
        reply = reply.model_copy(update={"id": generate_id()})
    if run.is_agent or reply.tool_calls:
        run.checkpoint.start_step(reply.id)
    run.step_id = reply.id

    report_unknown_tools(run)
    await track_provider_results(run, reply)
    check, calls = await _prepare_reply_check(run, reply, response)
    await run_checks(run, check.items)
    # A blocked call gets an error as its result. Any other block ends the run.
    if refusal := select_refusal(
        item for item in check.items if item not in calls or is_unavailable(item.block_info)
    ):
        return make_refusal_response(run, refusal)

    structured = run.turn.pseudonymizer.restore_values(response.structured_response, run)
    messages = [message for message in response.result if message is not original]
    # Tool messages and the structured output are copies of the reply, and need the same edits.
    if any(item.is_edited for item in check.items) or any(m.type != "tool" for m in messages):
        others = [None if _repeats_structured_output(m) else m for m in messages]
        copies = ContentItem([structured, others], "assistant", routing.route_reply(run))
        await run_checks(run, [copies])
        if copies.refusal:
            return make_refusal_response(run, copies.refusal)
        structured, others = copies.value
        update = {"content": f"{STRUCTURED_RESPONSE_PREFIX}{structured}"}
        pairs = zip(others, messages, strict=True)
        messages = [new or old.model_copy(update=update) for new, old in pairs]

    checked_reply = _wrap_dispatches(await _store_decisions(run, check, calls), restored, reply)
    messages.insert(next(i for i, m in enumerate(response.result) if m is original), checked_reply)
    run.mark_passed(Boundary.ANSWER, *map(compute_fingerprint, messages))
    run.passed[LATEST_RESPONSE] = _compute_response_key(run, messages)
    if not run.scheduler.can_run_inline(run.turn.evaluator):
        # The reply is history from now on, and starting that check now saves a round trip.
        requests = routing.make_requests(run, Boundary.HISTORY, is_new=False)
        await run_checks(run, MessageCheck(checked_reply, requests).items, wait=False)
    return ModelResponse(messages, structured)


async def check_model_error(run: AgentRun, error: Exception) -> Response:
    """Raise `error` again with the reply that it quotes checked, or return a refusal."""
    if (attribute := get_reply_attribute(error)) is None:
        raise error
    reply = run.turn.pseudonymizer.restore_values(getattr(error, attribute), run)
    text = run.turn.pseudonymizer.restore_values(str(error), run)
    items = [ContentItem(value, "assistant", routing.route_reply(run)) for value in (text, reply)]
    await run_checks(run, items)
    if refusal := select_refusal(items):
        return make_refusal_response(run, refusal)
    error.args = (items[0].value,)
    setattr(error, attribute, items[1].value)
    if items[0].is_edited:  # its causes quote the same text
        error.__cause__ = error.__context__ = None
        vars(error).update(
            {"source": ValueError(items[0].value)} if "source" in vars(error) else {}
        )
    raise error


def _compute_response_key(run: AgentRun, messages: Sequence[BaseMessage]) -> list[Any]:
    unwrapped = (_unwrap_dispatches(run, m) if isinstance(m, AIMessage) else m for m in messages)
    return [(m.id if m.type == "ai" else None, compute_fingerprint(m)) for m in unwrapped]


def _unwrap_dispatches(run: AgentRun, reply: AIMessage) -> Any:
    """Return `reply` with the calls that tool search will make of its `call_tool` calls."""
    return replace_tool_calls(reply, [unwrap_dispatch(c, run.tools) for c in get_tool_calls(reply)])


def _wrap_dispatches(checked: BaseMessage, wrapped: AIMessage, unwrapped: AIMessage) -> BaseMessage:
    """Return `checked` with the calls wrapped again that differ between the other two."""
    calls = zip(*map(get_tool_calls, (checked, wrapped, unwrapped)), strict=True)
    return replace_tool_calls(checked, [c if w == u else wrap_dispatch(c) for c, w, u in calls])


def _repeats_structured_output(message: BaseMessage) -> bool:
    return message.type == "tool" and message.text.startswith(STRUCTURED_RESPONSE_PREFIX)


async def _prepare_reply_check(
    run: AgentRun, reply: AIMessage, response: Response
) -> tuple[MessageCheck, list[ContentItem]]:
    """Return the check of `reply`, and those of its items that are calls about to run.

    The first item with text closes the open events. The others become their children.
    """
    # A call that already has a result is structured output.
    answered_ids = {m.tool_call_id for m in response.result if isinstance(m, ToolMessage)}
    to_run = [call for call in reply.tool_calls if call["id"] not in answered_ids]
    will_retry = len(response.result) > 1 and response.structured_response is None
    is_final = not to_run and not will_retry

    check = MessageCheck(reply, [], is_new=True)
    content, *others = check.items
    content.requests = routing.route_rendered_text(run) + routing.route_reply(
        run, closes_prompt=True, closes_turn=is_final and not reply.tool_calls
    )
    is_first, calls = not content.text.strip(), list[ContentItem]()
    for index, item in enumerate(others):
        if item.call is None:  # the result of a provider's own tool
            item.requests = routing.route_tool_result(run, None) or routing.route_reply(run)
            continue
        if not any(item.call is call for call in to_run):
            item.call, closes_turn = None, is_final and not index
            item.requests = routing.route_reply(
                run, closes_prompt=is_first, closes_turn=closes_turn
            )
        elif not is_scrubbed(item.call):
            item.requests = routing.route_proposed_call(run, item.call["name"], is_first)
            calls.append(await prepare_call_check(run, item, calls))
        is_first = False
    return check, calls


async def _store_decisions(
    run: AgentRun, check: MessageCheck, calls: Sequence[ContentItem]
) -> BaseMessage:
    """Store the decision about each call. Returns the reply without blocked calls' arguments."""
    message = check.build_message()
    follows_injection = any(item.role == "tool" and _had_removal(item) for item in check.items)
    blocked: dict[str, Any] = {}
    for item in calls:
        record = store_call_decision(run, item)
        if follows_injection and not record.block_info:
            verdict = make_precheck_verdict("injection.followed", item)
            await block_checked_call(run, item, record, verdict)
        if record.block_info and item.call:
            blocked[item.call["id"]] = list(item.call["args"].values())
    if not blocked:
        return message
    char_count = sum(len(item.text) for item in calls)
    return await offload_if_large(char_count, _scrub_calls, run, message, blocked)


def _scrub_calls(run: AgentRun, message: BaseMessage, blocked: dict[str, Any]) -> BaseMessage:
    """Return `message` without the arguments in `blocked`, which maps call ids to their values."""
    removed = dict.fromkeys(list_texts(list(blocked.values())), "")
    cleaned = remove_copies(message.model_copy(update={"content": ""}), removed)
    return replace_tool_calls(
        cleaned.model_copy(update={"content": message.content}),
        [scrub_call(c, run.tools) if c["id"] in blocked else c for c in get_tool_calls(message)],
    )


def _had_removal(item: ContentItem) -> bool:
    return item.is_edited and any(has_removals(c.known_verdict) for c in item.checks.values())
