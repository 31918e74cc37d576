"""The middleware that keeps real tools and the agent's real model from running in a replay."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, override

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook

from ..core.errors import AicebergError
from .replay_outcomes import ReplayedCall
from .stub_tools import create_stub

type Middleware = AgentMiddleware[Any, Any, Any]

_current_call: ContextVar[CallState | None] = ContextVar("replayed_call", default=None)
_tool_blocker: ContextVar[Any] = ContextVar("aiceberg_tool_blocker", default=None)
register_configure_hook(_tool_blocker, inheritable=False)


@dataclass
class CallState:
    """A call under replay."""

    id: str
    """The id in the replay, which is unique."""
    outcome: ReplayedCall
    recorded_result: ToolMessage
    decision_index: int
    """The length of the decision list when the model made the call."""
    is_executed: bool = False


class StubExecutor(AgentMiddleware[Any, Any, Any]):
    """The innermost middleware. It overrides any model or tool that other middleware selects."""

    def __init__(self, model: BaseChatModel, calls: Mapping[str | None, CallState]) -> None:
        self._model, self._calls = model, calls
        self.offered_tools: list[Any] = []

    @override
    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        self.offered_tools = request.tools
        return handler(request.override(model=self._model, tools=[]))

    @override
    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await self.wrap_model_call(request, handler)

    @override
    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> ToolMessage:
        if call := self._calls.get(request.tool_call["id"]):
            call.is_executed = True
            return call.recorded_result.model_copy(deep=True)
        return ToolMessage("", tool_call_id=request.tool_call["id"])  # middleware added the call

    @override
    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> ToolMessage:
        return self.wrap_tool_call(request, handler)


class ResultRestorer(AgentMiddleware[Any, Any, Any]):
    """The outermost middleware. It reports a blocked call and restores its recorded result."""

    def __init__(
        self, calls: Mapping[str | None, CallState], on_block: Callable[[CallState, Any], None]
    ) -> None:
        self._calls, self._on_block = calls, on_block

    @override
    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        response = None
        with self._enter_call(request) as call:
            response = handler(request)
        return self._restore_result(call, response)

    @override
    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        response = None
        with self._enter_call(request) as call:
            response = await handler(request)
        return self._restore_result(call, response)

    @contextmanager
    def _enter_call(self, request: ToolCallRequest) -> Iterator[CallState | None]:
        call = self._calls.get(request.tool_call["id"])
        with _current_call.set(call), suppress(*[_RealToolError] if call else []):
            yield call

    def _restore_result(self, call: CallState | None, response: Any) -> Any:
        if call is None or (call.is_executed and response is not None):
            return response
        if not call.is_executed:
            self._on_block(call, response)
        return call.recorded_result.model_copy(deep=True)


class _RealToolError(AicebergError):
    """Middleware invoked a real tool itself."""


class _RealToolBlocker(BaseCallbackHandler):
    """Aborts a tool that middleware invokes itself, and counts the current call as executed."""

    raise_error = run_inline = True

    @override
    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        if call := _current_call.get():
            call.is_executed = True
        raise _RealToolError(f"middleware invoked the real tool {serialized.get('name')!r}")


def block_real_tools() -> AbstractContextManager[Any]:
    """Abort every LangChain tool that starts inside the `with` block."""
    return _tool_blocker.set(_RealToolBlocker())


def replace_tools_with_stubs(middleware: Middleware) -> Middleware:
    """Return `middleware`, or a copy of it with stubs in place of the tools that it provides."""
    if tools := getattr(middleware, "tools", None):
        middleware = copy.copy(middleware)
        middleware.tools = [create_stub(tool) for tool in tools]
    return middleware
