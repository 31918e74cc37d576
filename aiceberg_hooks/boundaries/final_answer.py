"""The check at the end of a run, for an answer that no model or tool wrapper has checked."""

from langchain_core.messages import RemoveMessage

from ..checking.scheduler import CloseReason
from ..messages.replacements import Refusal, is_unavailable, make_replacement
from ..messages.roles import compute_fingerprint, find_last_ai_index
from ..messages.text import extract_text
from ..messages.tool_calls import get_tool_calls
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, select_refusal
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_answer
from ..runtime.subscriptions import Boundary
from .message_checks import find_failed_check, get_items, prepare_message_checks


async def check_final_answer(run: AgentRun) -> Refusal | None:
    """Check the last reply, or the results of the tools that return directly."""
    results = run.messages[find_last_ai_index(run.messages) + 1 :]
    if refusal := find_failed_check(results):
        return refusal
    answer = [m for m in results or run.messages[-1:] if m.type in ("ai", "tool")]
    unchecked = [
        message
        for message in answer
        if not run.has_passed(Boundary.ANSWER, compute_fingerprint(message))
        and extract_text(message) not in run.turn.generated_texts
    ]
    requests = route_answer(run, closes_turn=True)
    checks = prepare_message_checks(run, unchecked, lambda *_: requests, 0).values()
    await run_checks(run, items := get_items(checks))
    refusal, structured = select_refusal(items), run.state.get("structured_response")
    if structured is not None and not refusal and any(item.is_edited for item in items):
        await run_checks(run, [copy := ContentItem(structured, "assistant", requests)])
        run.update.writes["structured_response"], refusal = copy.value, copy.refusal

    for check in checks:
        message = replacement = check.message
        if not refusal:
            replacement = check.build_message()
        elif message.type == "ai" and not get_tool_calls(message):
            replacement = RemoveMessage(message.id or "")
        elif not is_unavailable(refusal.block_info):
            replacement = make_replacement(message, refusal.block_info, run.tools)
        if replacement is not message:
            run.update.messages[message.id] = replacement
    if not refusal:
        if (user_check := run.checkpoint.user_check) and user_check.is_open:
            text = extract_text(run.update.apply(answer))
            run.scheduler.close_event(user_check, text or CloseReason.NO_OUTPUT)
        run.turn.close_events()
    return refusal
