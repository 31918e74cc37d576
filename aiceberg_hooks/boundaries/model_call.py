"""The agent's call of its model, as the hooks that wrap it see it."""

import operator
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage
from langgraph.types import Command

from ..checking.scheduler import CloseReason
from ..messages.replacements import Refusal
from ..messages.roles import compute_fingerprint
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import select_refusal, select_unchecked
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_prompt
from ..runtime.stream_buffer import StreamBuffer
from ..runtime.subscriptions import Boundary
from .history import check_history, get_model_view
from .message_checks import MessageCheck, get_items
from .middleware_additions import (
    find_changed_messages,
    get_original_prompt,
    prepare_changed_message,
    track_additions,
)
from .model_response import (
    LATEST_RESPONSE,
    Response,
    check_model_error,
    check_response,
    get_reply,
    is_refusal,
    make_refusal_response,
)
from .prompt import check_prompt, mask_prompt, run_message_checks
from .stream_handlers import ModelCallAborted, create_stream_handler
from .tool_definitions import DefinitionItems, prepare_definition_checks, select_offered_tools

type Request = ModelRequest[Any]
type CallModel = Callable[[Request], Awaitable[Response]]

current_model_call: ContextVar[AgentRun | None] = ContextVar("aiceberg_model_call", default=None)
"""The run whose outermost hook is wrapping a model call."""


async def guard_model_call(run: AgentRun, request: Request, call_model: CallModel) -> Any:
    """Do what all hooks need around a model call. Only the outermost hook calls this.

    Returns:
        The model's response or a refusal, with the hooks' pending changes to state.
    """
    run.passed.pop(LATEST_RESPONSE, None)
    token = current_model_call.set(run)
    try:
        prepared = await _prepare_request(run, request)
        if isinstance(prepared, Refusal):
            response = make_refusal_response(run, prepared)
        else:
            response = await call_model(prepared)
    except ModelCallAborted as aborted:
        response = make_refusal_response(run, aborted.refusal)
    except Exception:
        if run.prompt_check:
            run.scheduler.close_event(run.prompt_check, CloseReason.MODEL_FAILED)
        raise
    finally:
        current_model_call.reset(token)

    reply = get_reply(response)
    run.checkpoint.step_id = reply.id if reply else None
    run.turn.close_events(keep=run.checkpoint.get_resumable_checks())
    update = run.take_update()
    if reply and is_refusal(run, reply):
        await StreamBuffer(run).emit_message(reply)
    # A second write to `messages` would change the shape of `updates` streams. But the agent
    # repairs an invalid call by replacing all messages, and then only a second write merges by id.
    if "messages" in update and not any(vars(m).get("invalid_tool_calls") for m in run.messages):
        messages = [*update.pop("messages"), *response.result]
        response = ModelResponse(messages, response.structured_response)
    return ExtendedModelResponse(response, Command(update=update)) if update else response


async def check_request(run: AgentRun, request: Request) -> Request | Refusal:
    """Return `request` as the model may read it: checked, and with sensitive values masked."""
    system: list[BaseMessage] = [request.system_message] if request.system_message else []
    messages, definitions = [*system, *request.messages], _prepare_tools(run, request)
    if request.messages == run.checked_history and run.prompt_check and run.prompt_check.is_open:
        checks = _prepare_system_prompt(run, request)
        checked = await run_message_checks(run, messages, checks, definitions.values())
    else:
        original_texts = find_changed_messages(messages, get_original_prompt(run))
        checked = await check_prompt(run, messages, original_texts, definitions.values())
    if isinstance(checked, Refusal):
        return checked
    track_additions(run, checked)
    sent = checked if run.scheduler.is_monitor_mode else await mask_prompt(run, checked)
    run.sent_prompt = sent
    if not all(map(operator.is_, sent, messages, strict=True)):
        changes: Any = {
            "messages": sent[len(system) :],
            "system_message": sent[0] if system else None,
        }
        request = request.override(**changes)
    return _offer_tools(run, request, definitions)


async def call_model_checked(run: AgentRun, request: Request, call_model: CallModel) -> Response:
    """Call the model, and check its response or the reply that its error quotes."""
    try:
        response = await call_model(request)
    except Exception as error:
        return await check_model_error(run, error)
    return await check_response(run, response)


async def call_model_buffered(run: AgentRun, request: Request, call_model: CallModel) -> Response:
    """Call the model with its stream buffered, check the response, and then stream it."""
    if not (buffer := StreamBuffer(run)):
        return await call_model_checked(run, request, call_model)
    handler = create_stream_handler(run, buffer)

    async def call_model_unless_aborted(request: Request) -> Response:
        try:
            response = await call_model(request)
        except ModelCallAborted:
            if not handler.refusal:  # an outer hook raised it
                raise
        # The handler decides, because other middleware may have caught the exception.
        return make_refusal_response(run, handler.refusal) if handler.refusal else response

    with buffer.detach_handlers(handler):
        response = await call_model_checked(run, request, call_model_unless_aborted)
    if reply := get_reply(response):
        await handler.finish(reply)
    return response


async def _prepare_request(run: AgentRun, request: Request) -> Request | Refusal:
    """Check the history and the tool definitions before other middleware's models see them."""
    definitions = _prepare_tools(run, request)
    if definitions:  # started now, to share a round trip with the history
        system_items = get_items(_prepare_system_prompt(run, request).values())
        await run_checks(run, [*system_items, *definitions.values()], wait=False)
    if refusal := await check_history(run):
        return refusal
    if run.update.messages or run.checkpoint.blocked_messages:
        request = request.override(messages=get_model_view(run, request.messages))  # type: ignore[arg-type]
    await run_checks(run, list(definitions.values()))
    refusal = select_refusal(select_unchecked(definitions.values()))
    return refusal or _offer_tools(run, request, definitions)


def _prepare_system_prompt(run: AgentRun, request: Request) -> dict[int, MessageCheck]:
    """Return the check of the system prompt under its index, unless it has passed in this run."""
    message = request.system_message
    if message is None or run.has_passed(Boundary.PROMPT, compute_fingerprint(message)):
        return {}
    if changed := find_changed_messages([message], [*filter(None, [run.system_prompt])]):
        return {0: prepare_changed_message(run, message, changed[0])}
    return {0: MessageCheck(message, route_prompt(run))}


def _prepare_tools(run: AgentRun, request: Request) -> DefinitionItems:
    run.tools |= {tool.name: tool for tool in request.tools if not isinstance(tool, dict)}
    return prepare_definition_checks(run, request.tools)


def _offer_tools(run: AgentRun, request: Request, definitions: DefinitionItems) -> Request:
    tools = select_offered_tools(run, request.tools, definitions)
    return request if tools is request.tools else request.override(tools=list(tools))
