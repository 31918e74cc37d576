"""`Hook`, with which a hook's module declares its subscriptions and its handlers."""

from collections.abc import Callable, Coroutine
from typing import Any, Literal

from ..context import AicebergContext
from ..core.errors import ConfigError, require_choice
from ..core.events import EventType
from ..runtime.subscriptions import Boundary, Subscription

type OnFlag = Literal["block", "observe"]
type OnCallFlag = Literal["block", "observe", "review"]
type Handler = Callable[..., Coroutine[Any, Any, Any]]
"""A node's handler takes the run. A wrapper's takes the run, the request and the next handler."""

# A hook that sees a tool call at one of these boundaries can block it.
_CALL_BOUNDARIES = (Boundary.REPLY, Boundary.ANSWER, Boundary.TOOL_CALL)


class Hook:
    """A hook's subscriptions, and its handlers at LangChain's hook points.

    The decorators have LangChain's names. Each handler is an `async def` that serves sync and
    async runs alike: see `core.concurrency`.

    Args:
        refusal: The text for the user when the hook ends a run. By default the context's.

    Raises:
        ConfigError: `ctx` is not an `AicebergContext`.
    """

    def __init__(self, name: str, ctx: AicebergContext, refusal: str | None = None) -> None:
        if not isinstance(ctx, AicebergContext):
            raise ConfigError(f"{name}() takes an AicebergContext as its first argument")
        self.name, self.ctx, self._refusal = name, ctx, refusal or ctx.state.refusal
        self.subscriptions: list[Subscription] = []
        self.handlers: dict[str, Handler] = {}

    @property
    def can_block_calls(self) -> bool:
        return any(s.boundary in _CALL_BOUNDARIES for s in self.subscriptions)

    def subscribe(self, boundary: Boundary, type_: EventType, on_flag: str, **options: Any) -> None:
        """Check the content at `boundary` as events of `type_`. `Subscription` has the options."""
        can_review = boundary is Boundary.TOOL_CALL
        choices = ("block", "observe", "review") if can_review else ("block", "observe")
        for choice in (on_flag, *options.get("on_flag_by_tool", {}).values()):
            require_choice(f"{self.name}'s on_flag", choice, choices)
        subscription = Subscription(self.name, boundary, type_, on_flag, self._refusal, **options)
        self.subscriptions.append(subscription)

    def before_agent(self, handler: Handler) -> None:
        self.handlers["before_agent"] = handler

    def before_model(self, handler: Handler) -> None:
        self.handlers["before_model"] = handler

    def after_model(self, handler: Handler) -> None:
        self.handlers["after_model"] = handler

    def after_agent(self, handler: Handler) -> None:
        self.handlers["after_agent"] = handler

    def wrap_model_call(self, handler: Handler) -> None:
        self.handlers["wrap_model_call"] = handler

    def wrap_tool_call(self, handler: Handler) -> None:
        self.handlers["wrap_tool_call"] = handler
