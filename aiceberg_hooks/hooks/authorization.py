"""Calling the action gate's authorizer: a chat model or a function."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ContextThreadPoolExecutor

from ..audit.log import log_event
from ..boundaries.model_interceptor import bypass_interceptor
from ..checking.user_code import call_from_run
from ..compat.run_config import get_config, use_config
from ..compat.streaming import is_stream_handler
from ..core.concurrency import call_sync_or_async, get_async_loop, run_sync
from ..core.errors import ConfigError
from ..runtime.stream_buffer import StreamHandler
from ..taint.authorizer import (
    AuthorizationDecisions,
    AuthorizationRequest,
    CallDecision,
    render_prompt,
    validate_decisions,
)

type AuthorizerFunction = Callable[[AuthorizationRequest], bool | Awaitable[bool]]
type Authorizer = BaseChatModel | str | AuthorizerFunction
type Authorize = Callable[[Sequence[AuthorizationRequest]], Awaitable[list[CallDecision]]]

_MAX_REASON_CHARS = 300


def build_authorize(authorizer: Authorizer) -> Authorize:
    """Return a function that decides the requests of one step. A failure declines them.

    Raises:
        ConfigError: `authorizer` is neither a chat model, a model's name nor a function.
    """
    if isinstance(authorizer, str):
        authorizer = init_chat_model(authorizer)
    if hasattr(authorizer, "with_structured_output"):
        return _ModelAuthorizer(authorizer).authorize  # type: ignore[arg-type]
    if callable(authorizer):
        return _FunctionAuthorizer(authorizer).authorize
    raise ConfigError(
        f"authorizer= takes a chat model, its name or a function; got {type(authorizer).__name__}"
    )


class _ModelAuthorizer:
    """Makes one request for all the calls of a step."""

    def __init__(self, model: BaseChatModel) -> None:
        self._model = model.with_structured_output(AuthorizationDecisions).with_config(
            run_name="aiceberg_authorizer"
        )

    async def authorize(self, requests: Sequence[AuthorizationRequest]) -> list[CallDecision]:
        model, prompt = self._model, render_prompt(requests)
        try:
            with use_config(_get_config_without_streams()), bypass_interceptor():
                answer = await call_sync_or_async(model.invoke, model.ainvoke, prompt)
            decisions = validate_decisions(answer, len(requests))
        except Exception as error:
            return [_make_failure(error)] * len(requests)
        return [_make_decision(decision.approved, decision.reason) for decision in decisions]


class _FunctionAuthorizer:
    """Calls the function for each call of a step, concurrently."""

    def __init__(self, function: AuthorizerFunction) -> None:
        self._function = function

    async def authorize(self, requests: Sequence[AuthorizationRequest]) -> list[CallDecision]:
        if len(requests) == 1:
            return [await self._decide(requests[0])]
        if get_async_loop():
            return await asyncio.gather(*map(self._decide, requests))
        with ContextThreadPoolExecutor() as executor:
            return list(executor.map(lambda request: run_sync(self._decide(request)), requests))

    async def _decide(self, request: AuthorizationRequest) -> CallDecision:
        try:
            answer = await call_from_run(self._function, request)
        except Exception as error:
            return _make_failure(error)
        if not isinstance(answer, bool):
            return _make_failure(TypeError(f"expected a bool; got {type(answer).__name__}"))
        return _make_decision(answer)


def _get_config_without_streams() -> RunnableConfig:
    """Return the run's config without the handlers that feed streams. Other callbacks stay."""
    config = get_config()
    if not isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
        return config
    filtered = callbacks.copy()
    for handler in (*callbacks.handlers, *callbacks.inheritable_handlers):
        if is_stream_handler(handler) or isinstance(handler, StreamHandler):
            filtered.remove_handler(handler)
    return {**config, "callbacks": filtered}


def _make_decision(is_approved: bool, explanation: str = "") -> CallDecision:
    reason = f"the authorizer {'approved' if is_approved else 'declined'} it"
    explanation = " ".join(explanation[:_MAX_REASON_CHARS].split()).rstrip(".")
    return CallDecision(
        index=0, approved=is_approved, reason=f"{reason}: {explanation}" if explanation else reason
    )


def _make_failure(error: Exception) -> CallDecision:
    # Only the type: the error's message may quote the conversation.
    reason = f"the authorizer failed with {type(error).__name__}"
    log_event(logging.WARNING, "aiceberg.authorizer_failed", error=type(error).__name__)
    return CallDecision(index=0, approved=False, reason=reason)
