"""A copy of a user's agent that calls no service, model or real tool."""

import copy
import os
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, override

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langsmith import tracing_context

from ..audit.decision import Decision
from ..boundaries.tool_definitions import get_tool_name
from ..context import AicebergContext
from ..core.errors import AicebergError, ConfigError
from ..core.policy import Policy
from ..hooks.hook import Hook
from ..hooks.middleware import HookMiddleware
from ..runtime.subscriptions import Boundary
from .conversations import Conversation, RecordedTurn
from .offline_context import (
    SubstituteEngine,
    create_offline_context,
    current_context_resolver,
    install_context_redirect,
)
from .offline_gate import OfflineGate
from .replay import REPLAY_MODEL_KEY, replay_conversation
from .replay_middleware import Middleware
from .replay_outcomes import Intervention, Replay, ReplayedCall
from .stub_tools import create_stub

_ENGINE_INDEPENDENT_SIGNALS = ("flow.", "rule.", "tool.")

# Not a callback of the run, because rules do not inherit those.
_model_blocker: ContextVar[Any] = ContextVar("aiceberg_model_blocker", default=None)
register_configure_hook(_model_blocker, inheritable=False)


class OfflineAgent:
    """The user's middleware around stub tools. The user's objects are copied, not changed.

    Middleware that provides tools or holds a chat model is omitted, because its own code may run
    them. Its tools are stubbed like the others.

    Args:
        context: The `context=` of each invocation.
        policy: A policy file that replaces the policy of the middleware's context.

    Attributes:
        stubs: By name: `tools`, and those that the middleware provides or adds to a model call.
        gate: The copy of the action gate, if the middleware has one.
        checks_tool_results: Whether any hook checks the content of tool results.
        limitations: A sentence for each part of the agent that was replaced or omitted.

    Raises:
        ConfigError: An item of `tools` or `middleware` is invalid, or two tools share a name.
        AicebergError: The middleware fails on a greeting.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        middleware: Sequence[Middleware],
        system_prompt: str | None = None,
        context: Any = None,
        policy: os.PathLike[str] | None = None,
    ) -> None:
        self._system_prompt, self._run_context, self._policy_path = system_prompt, context, policy
        self._decisions: list[Decision] = []
        self._contexts: dict[AicebergContext, AicebergContext] = {}
        self.limitations: list[str] = []
        self.gate: OfflineGate | None = None
        self.checks_tool_results = False
        self.stubs: dict[str, BaseTool] = {}
        for tool in tools:
            self._add_tool(tool)
        self._middleware = [
            copied for item in middleware if (copied := self._copy_middleware(item))
        ]
        install_context_redirect()
        self._add_run_time_tools()
        self._report_unknown_names()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for ctx in self._contexts.values():
            ctx.close()

    @property
    def policy(self) -> Policy:
        contexts = self._contexts.values()
        return next((ctx.state.evaluator.policy for ctx in contexts), Policy())

    @property
    def is_monitor_mode(self) -> bool:
        return any(ctx.state.scheduler.is_monitor_mode for ctx in self._contexts.values())

    def replay(self, conversation: Conversation) -> Replay:
        """Replay `conversation` with only the tools that it calls, so the cost ignores the rest.

        Raises:
            AicebergError: The middleware raised an exception, or called a real model.
        """
        names = dict.fromkeys(call["name"] for call in conversation.tool_calls)
        return self._replay_with_tools(conversation, filter(None, map(self.stubs.get, names)))

    def is_from_substitute_engine(self, intervention: Intervention) -> bool:
        """Whether the configured engine, which was not called, might have decided otherwise."""
        return (
            any(isinstance(ctx.engine, SubstituteEngine) for ctx in self._contexts.values())
            and bool(intervention.signals)
            and not any(s.startswith(_ENGINE_INDEPENDENT_SIGNALS) for s in intervention.signals)
        )

    def was_sent_to_authorizer(self, call: ReplayedCall) -> bool:
        """Whether the authorizer model would have decided `call` of the latest replay."""
        return self.gate is not None and call.name in self.gate.authorized_tools

    def _replay_with_tools(self, conversation: Conversation, tools: Iterable[BaseTool]) -> Replay:
        self._decisions.clear()
        if self.gate:
            self.gate.authorized_tools.clear()
        blocker = _RealModelBlocker()
        try:
            with (
                tracing_context(enabled=False),
                _model_blocker.set(blocker),
                current_context_resolver.set(self._copy_context),
            ):
                replay = replay_conversation(
                    Conversation(
                        conversation.turns, conversation.system_prompt or self._system_prompt
                    ),
                    self._middleware,
                    tools=tools,
                    decisions=self._decisions,
                    context=self._run_context,
                )
        except AicebergError:
            raise
        except Exception as error:
            raise AicebergError(f"the middleware raised {type(error).__name__}: {error}") from error
        if blocker.error:  # a rule or a retry caught it, and the outcome means nothing
            raise blocker.error
        return replay

    def _add_tool(self, tool: Any) -> None:
        if isinstance(tool, dict) and tool.get("type", "function") != "function":
            self.limitations.append(f"The provider's own tool {tool['type']}.")
        elif self.stubs.setdefault((stub := create_stub(tool)).name, stub) is not stub:
            raise ConfigError(f"two tools have the name {stub.name!r}")

    def _add_run_time_tools(self) -> None:
        greeting = Conversation([RecordedTurn([HumanMessage("Hello.")])])
        replay = self._replay_with_tools(greeting, self.stubs.values())
        if (refusal := replay.turns[0].intervention) and refusal.action == "blocked":
            raise AicebergError(f"the agent refuses a greeting: {refusal.format_summary()}")
        offered_names = set(map(get_tool_name, replay.offered_tools))
        if names := ", ".join(name for name in self.stubs if name not in offered_names):
            self.limitations.append(
                f"Tools that the model is not offered, as after a change of definition: {names}."
            )
        for tool in replay.offered_tools:
            if isinstance(tool, BaseTool) and tool.name not in self.stubs:
                self._add_tool(tool)

    def _report_unknown_names(self) -> None:
        """List the names that the greeting found. Later replays lack tools, so silence the rest."""
        for ctx in self._contexts.values():
            reported_names = ctx.state.reported_tool_names
            if names := ", ".join(sorted(reported_names - self.stubs.keys())):
                self.limitations.append(f"Configured names that match no tool: {names}.")
            reported_names.update(self.policy.tools)
            if self.gate:
                reported_names.update(self.gate.settings.read_only, self.gate.settings.trusted)

    def _copy_middleware(self, middleware: Middleware) -> Middleware | None:
        if not isinstance(middleware, AgentMiddleware):
            raise ConfigError(f"expected middleware, got {middleware!r:.100}")
        tools = getattr(middleware, "tools", ())
        for tool in tools:
            if getattr(tool, "name", None) not in self.stubs:
                self._add_tool(tool)
        if isinstance(middleware, HookMiddleware):
            middleware = copy.copy(middleware)
            HookMiddleware.__init__(middleware, list(map(self._copy_hook, middleware.hooks)))
        elif tools or any(isinstance(value, BaseChatModel) for value in vars(middleware).values()):
            cause = "provides tools, which were stubbed" if tools else "holds a chat model"
            self.limitations.append(f"{middleware.name}: it {cause}, so it was omitted.")
            return None
        return middleware

    def _copy_hook(self, hook: Hook) -> Hook:
        hook = copy.copy(hook)
        hook.ctx = self._copy_context(hook.ctx)
        if any(subscription.tool_settings for subscription in hook.subscriptions):
            self.gate = OfflineGate(hook.subscriptions)
            hook.subscriptions = self.gate.subscriptions
            if self.gate.has_model_authorizer:
                self.limitations.append(
                    "The authorizer model: it was replaced by one that approves every call. "
                    "Attacks that only it can stop are unverified."
                )
        elif any(s.boundary is not Boundary.USER_INPUT for s in hook.subscriptions):
            self.checks_tool_results = True
        return hook

    def _copy_context(self, ctx: AicebergContext) -> AicebergContext:
        if ctx not in self._contexts and ctx not in self._contexts.values():
            self._contexts[ctx] = create_offline_context(
                ctx, self._decisions, self.limitations, self._run_context, self._policy_path
            )
        return self._contexts.get(ctx, ctx)


class _RealModelBlocker(BaseCallbackHandler):
    """Aborts the call of any chat model but the replay's, before it sends a request."""

    raise_error = run_inline = True
    error: AicebergError | None = None

    @override
    def on_chat_model_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if not (kwargs.get("metadata") or {}).get(REPLAY_MODEL_KEY):
            self.error = AicebergError(
                f"the middleware called the chat model {serialized.get('name')}, but a scan is "
                "offline: omit that middleware or rule"
            )
            raise self.error
