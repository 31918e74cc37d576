"""The conversion of hooks to LangChain middleware, for sync and async runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, override

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.agents.middleware.types import TracePolicy, omit_payload

from ..boundaries.model_call import current_model_call, guard_model_call
from ..boundaries.model_interceptor import get_model_interceptor
from ..boundaries.tool_execution import call_tool_in_scope, enforce_tool_call
from ..boundaries.tool_interceptor import get_tool_interceptor
from ..compat.patches import patch_chat_model, patch_decision_model, patch_tool
from ..core.concurrency import resolve, run_sync
from ..core.errors import ConfigError
from ..runtime.agent_run import AgentRun
from ..runtime.hook_registry import RegisteredHook, build_state_schema
from .hook import Handler, Hook

type Middleware = AgentMiddleware[Any, Any, Any]


def build_middleware(hook: Hook) -> Middleware:
    """Return middleware with methods only at the hook points that `hook` needs.

    LangChain looks for them on the class, and adds a node to the graph for each.
    """
    points = {*hook.handlers, "wrap_model_call", *["wrap_tool_call"] * hook.can_block_calls}
    methods = {name: vars(CompositeMiddleware)[name] for p in points for name in (p, f"a{p}")}
    return type(hook.name, (HookMiddleware,), methods)([hook])  # type: ignore[no-any-return]


def get_hooks(middleware: Sequence[Any]) -> list[Hook]:
    """Return the hooks inside `middleware`. Raises `ConfigError` for any that is not ours."""
    if not all(isinstance(one, HookMiddleware) for one in middleware):
        raise ConfigError("ctx= takes an AicebergContext, or a list of aiceberg_hooks' own hooks")
    return [hook for one in middleware for hook in one.hooks]


def get_tool_handlers(hooks: Sequence[Hook]) -> list[Handler]:
    """Return the tool wrappers of `hooks`, between the two that all hooks share."""
    return [enforce_tool_call, *_get_handlers(hooks, "wrap_tool_call"), call_tool_in_scope]


async def call_handlers(
    run: AgentRun, handlers: Sequence[Handler], innermost: Any, request: Any
) -> Any:
    """Nest `handlers`, the first one outermost, around LangChain's handler `innermost`."""
    if not handlers:
        return await resolve(innermost(request))
    return await handlers[0](run, request, partial(call_handlers, run, handlers[1:], innermost))


class HookMiddleware(AgentMiddleware[Any, Any, Any]):
    """The base of middleware that carries hooks, and registers them with the agent."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self.hooks = hooks
        registered = [RegisteredHook(h.name, h.ctx.state, h.subscriptions) for h in hooks]
        self.state_schema = build_state_schema(self.name, registered, type(self).state_schema)
        patch_chat_model(get_model_interceptor)
        patch_decision_model(get_model_interceptor)
        patch_tool(get_tool_interceptor)

    async def _run_node(self, point: str, state: Any) -> Any:
        handlers = _get_handlers(self.hooks, point)
        return await handlers[0](_get_run(state)) if handlers else None

    async def _wrap_model_call(self, request: Any, handler: Any) -> Any:
        run, handlers = _get_run(request.state), _get_handlers(self.hooks, "wrap_model_call")
        if current_model_call.get() is not run:
            handlers.insert(0, guard_model_call)
        return await call_handlers(run, handlers, handler, request)

    async def _wrap_tool_call(self, request: Any, handler: Any) -> Any:
        handlers = get_tool_handlers(self.hooks)
        return await call_handlers(_get_run(request.state), handlers, handler, request)


class CompositeMiddleware(HookMiddleware):
    """Middleware that runs its hooks' handlers at every hook point."""

    @hook_config(can_jump_to=["end"])
    @override
    def before_agent(self, state: Any, runtime: Any) -> Any:
        return run_sync(self._run_node("before_agent", state))

    @hook_config(can_jump_to=["end"])
    @override
    async def abefore_agent(self, state: Any, runtime: Any) -> Any:
        return await self._run_node("before_agent", state)

    @hook_config(can_jump_to=["end"])
    @override
    def before_model(self, state: Any, runtime: Any) -> Any:
        return run_sync(self._run_node("before_model", state))

    @hook_config(can_jump_to=["end"])
    @override
    async def abefore_model(self, state: Any, runtime: Any) -> Any:
        return await self._run_node("before_model", state)

    @override
    def after_model(self, state: Any, runtime: Any) -> Any:
        return run_sync(self._run_node("after_model", state))

    @override
    async def aafter_model(self, state: Any, runtime: Any) -> Any:
        return await self._run_node("after_model", state)

    @override
    def after_agent(self, state: Any, runtime: Any) -> Any:
        return run_sync(self._run_node("after_agent", state))

    @override
    async def aafter_agent(self, state: Any, runtime: Any) -> Any:
        return await self._run_node("after_agent", state)

    @override
    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return run_sync(self._wrap_model_call(request, handler))

    @override
    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        return run_sync(self._wrap_tool_call(request, handler))

    # Not `async def`: LangChain puts two thread hops around such a wrapper, even with tracing off.
    @override
    def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return self._wrap_model_call(request, handler)

    @override
    def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        return self._wrap_tool_call(request, handler)


def _get_handlers(hooks: Sequence[Hook], point: str) -> list[Handler]:
    return [hook.handlers[point] for hook in hooks if point in hook.handlers]


def _get_run(state: Any) -> AgentRun:
    if (run := AgentRun.get_current(state)) is None:
        raise ConfigError("a hook works only in the middleware= list of an agent")
    return run
