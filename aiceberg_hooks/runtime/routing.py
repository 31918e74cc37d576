"""Which subscriptions check each kind of content.

The first hook to see some content requests the checks of every hook that will see it, so the
content costs one round trip and is blocked before it can stream.
"""

from typing import Any

from langchain_core.messages import BaseMessage

from ..core.events import Side
from ..messages.replacements import get_block_info, is_unavailable
from ..messages.roles import find_last_ai_index
from ..messages.text import extract_text
from ..messages.visitor import MessageContent
from .agent_run import AgentRun
from .content_item import CheckRequest
from .subscriptions import Boundary


def make_requests(
    run: AgentRun, boundary: Boundary, side: Side = "input", **options: Any
) -> list[CheckRequest]:
    """Return a request for each subscription that asks the engine about `boundary`."""
    return [
        CheckRequest(s, s.type, side, **options) for s in run.subscriptions.by_boundary[boundary]
    ]


def route_user_input(run: AgentRun, is_new: bool) -> list[CheckRequest]:
    """Return the requests for a user's message, from the caller to the model."""
    requests = make_requests(run, Boundary.USER_INPUT, is_new=is_new, opens=is_new)
    return requests + route_history(run, is_new)


def route_history(run: AgentRun, is_new: bool) -> list[CheckRequest]:
    """Return the requests for a message, from state to the model."""
    requests = make_requests(run, Boundary.HISTORY, is_new=is_new)
    for subscription in run.subscriptions.by_boundary[Boundary.HISTORY] if is_new else ():
        if subscription.recent_count and (text := _get_recent_text(run, subscription.recent_count)):
            requests.append(CheckRequest(subscription, subscription.type, role="user", prefix=text))
    return requests + route_prompt(run, is_new)


def route_prompt(run: AgentRun, is_new: bool = False) -> list[CheckRequest]:
    """Return the requests for something that only the model reads."""
    return make_requests(run, Boundary.PROMPT, is_new=is_new, opens=is_new)


def route_reply(
    run: AgentRun, *, closes_prompt: bool = False, closes_turn: bool = False
) -> list[CheckRequest]:
    """Return the requests for text that the model wrote, from the model to the user."""
    link = {"closes" if closes_prompt else "parent": run.prompt_check}
    return make_requests(run, Boundary.REPLY, "output", **link) + route_answer(run, closes_turn)


def route_answer(run: AgentRun, closes_turn: bool) -> list[CheckRequest]:
    """Return the requests for something that the user receives."""
    link = {"closes" if closes_turn else "parent": run.checkpoint.user_check}
    return make_requests(run, Boundary.ANSWER, "output", **link)


def route_rendered_text(run: AgentRun) -> list[CheckRequest]:
    """Return the additional requests for an answer that a client renders as Markdown or HTML."""
    subscriptions = run.subscriptions.local_by_boundary[Boundary.ANSWER]
    return [CheckRequest(s, s.type, "output") for s in subscriptions]


def route_tool_call(run: AgentRun, tool_name: str) -> list[CheckRequest]:
    """Return the requests for a tool call that is about to run."""
    local = run.subscriptions.local_by_boundary[Boundary.TOOL_CALL]
    requests = _make_tool_requests(run, Boundary.TOOL_CALL, tool_name, opens=True)
    return requests + [CheckRequest(s, s.type, includes_call=True) for s in local]


def route_proposed_call(run: AgentRun, tool_name: str, closes_prompt: bool) -> list[CheckRequest]:
    """Return the requests for a tool call in a reply, from the model to the tool."""
    link = {"closes" if closes_prompt else "parent": run.prompt_check}
    requests = make_requests(run, Boundary.REPLY, "output", includes_call=True, **link)
    if not (requests or run.subscriptions.is_checked(Boundary.TOOL_CALL)):
        requests = route_answer(run, closes_turn=False)  # the arguments stream to the user
    return route_tool_call(run, tool_name) + requests


def route_tool_result(run: AgentRun, tool_name: str | None, **options: Any) -> list[CheckRequest]:
    """Return the requests for a tool's result.

    If no hook checks results, the hook on answers does, because results stream to the user too.
    """
    return _make_tool_requests(
        run, Boundary.TOOL_RESULT, tool_name, side="output", **options
    ) or make_requests(run, Boundary.ANSWER, "output", parent=run.checkpoint.user_check, **options)


def route_unchecked_result(run: AgentRun, message: BaseMessage) -> list[CheckRequest]:
    """Return the requests to repeat if `message` is a tool result whose check failed."""
    if message.type == "tool" and is_unavailable(get_block_info(message)):
        return route_tool_result(run, message.name, is_new=False)
    return []


def _make_tool_requests(
    run: AgentRun, boundary: Boundary, tool_name: str | None, **options: Any
) -> list[CheckRequest]:
    requests = make_requests(run, boundary, includes_call=True, **options)
    for request in requests:
        request.type = request.subscription.type_by_tool.get(tool_name or "", request.type)
        request.role = "memory" if request.type == "agt_mem" else None
    return requests


def _get_recent_text(run: AgentRun, count: int) -> str:
    recent = run.messages[: find_last_ai_index(run.messages) + 1][-count:]
    # A flagged message would flag every message that is checked together with it.
    flagged_ids = run.flagged_message_ids.union(run.checkpoint.blocked_messages)
    messages = run.update.apply([message for message in recent if message.id not in flagged_ids])
    return "".join(f"{text}\n" for m in messages if (text := extract_text(MessageContent(m))))
