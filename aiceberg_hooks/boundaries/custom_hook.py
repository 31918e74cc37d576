"""The interface for a user's own hook, which `ctx.run(state, runtime)` returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage

from ..checking.pending_check import PendingCheck
from ..compat.graph_invocation import GraphInvocation
from ..core.concurrency import run_sync
from ..core.errors import require_choice
from ..core.events import EVENT_TYPES, ROLES, EventType, Role, Side
from ..core.verdicts import PASSED, Verdict
from ..messages.parts import get_call_content
from ..messages.replacements import (
    UNAVAILABLE_MESSAGE,
    BlockInfo,
    Refusal,
    is_unavailable,
    make_block_info,
    make_replacement,
)
from ..messages.roles import find_last_ai_index
from ..messages.text import extract_text
from ..runtime.agent_run import AgentRun
from ..runtime.check_requests import create_check
from ..runtime.content_item import CheckRequest, ContentItem
from ..runtime.context_state import ContextState
from ..runtime.graph_turn import GraphTurn
from ..runtime.stream_buffer import StreamBuffer
from ..runtime.subscriptions import Boundary, Subscription, SubscriptionRegistry
from ..runtime.turn import TurnState

_DEFAULT_ROLES: dict[EventType, Role] = {"user_agt": "user", "agt_llm": "user", "agt_mem": "memory"}


class HookRun:
    """Checks text as part of the current run, and makes the same refusals as the built-in hooks."""

    def __init__(self, context_state: ContextState, state: Any, context: Any) -> None:
        self._context_state, self._context = context_state, context
        self._scheduler = context_state.scheduler
        fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
        self._state = {**fields, "messages": fields.get("messages") or []}
        self._run: AgentRun | None = None
        self._checks: dict[int, tuple[Verdict, PendingCheck]] = {}  # by the `id()` of the verdict

    def check(
        self, value: Any, type: EventType, *, role: Role | None = None, side: Side | None = None
    ) -> Verdict:
        """Check a text, a message, a tool call or plain data.

        Args:
            type: The event type.
            role: Who wrote `value`. By default the usual author for `type`.
            side: By default `"output"` for a result or a reply, and otherwise `"input"`.

        Returns:
            The verdict. A failed check is `blocked` and has an `error`, unless the context has
            `on_error="allow"`. In listen mode everything passes.

        Raises:
            ConfigError: `type`, `role` or a setting of the engine is invalid.
        """
        return run_sync(self.acheck(value, type, role=role, side=side))

    async def acheck(
        self, value: Any, type: EventType, *, role: Role | None = None, side: Side | None = None
    ) -> Verdict:
        """The async version of `check`."""
        require_choice("the event type", type, EVENT_TYPES)
        require_choice("role", role or "user", ROLES)
        graph_turn = None
        if not self._get_agent_run():
            graph_turn = await GraphTurn.get_current(self._context_state, self._state["messages"])
            self._run = AgentRun(graph_turn.turn, SubscriptionRegistry(()), self._state)
        run = self._get_run()
        check = self._create_check(run, value, type, role, side)
        if self._scheduler.is_monitor_mode:
            self._scheduler.start([check])
            self._scheduler.record_when_done(check)
            return PASSED
        verdict = await self._scheduler.evaluate_check(check)
        if graph_turn:
            await graph_turn.finish_call()
        if run.subscriptions.masks_values:
            run.turn.pseudonymizer.register_values(check.sensitive_values)
        fails_closed = self._context_state.fails_closed
        if verdict.error and fails_closed:
            verdict = replace(verdict, outcome="blocked")
        if verdict.stops() and (graph := GraphInvocation.get_current()):
            # `refuse` or `withhold` records it first, if the hook acts on the verdict.
            graph.add_end_callback(lambda _: self._scheduler.record_nowait(check, "observed"))
        else:
            await self._scheduler.record([(check, check.get_default_action(fails_closed))])
        self._checks[id(verdict)] = verdict, check
        return verdict

    def refuse(self, verdict: Verdict, *more: Verdict, words: str | None = None) -> dict[str, Any]:
        """Return the state update that ends the run with one refusal for the given verdicts.

        A new message whose text was blocked is replaced in state.

        Args:
            words: The refusal's text. By default the context's `refusal`.
        """
        run, blocks = self._get_run(), [self._record_block(one) for one in (verdict, *more)]
        block_info = min((info for info, _ in blocks), key=is_unavailable)
        text = words or self._context_state.refusal
        refusal = Refusal(UNAVAILABLE_MESSAGE if is_unavailable(block_info) else text, block_info)
        refusal_message = run.make_refusal_message(refusal)
        run_sync(StreamBuffer(run).emit_message(refusal_message))
        blocked = {text: info for info, text in blocks if not is_unavailable(info)}
        messages = self._state["messages"]
        replacements = [
            make_replacement(message, blocked[extract_text(message)], ())
            for message in messages[find_last_ai_index(messages) + 1 :]
            if message.id and extract_text(message) in blocked
        ]
        update: dict[str, Any] = {"messages": [*replacements, refusal_message], "jump_to": "end"}
        if self._state.get("structured_response") is not None:
            update["structured_response"] = None
        return update

    def withhold(
        self, call: Mapping[str, Any], verdict: Verdict, *, ran: bool = False
    ) -> ToolMessage:
        """Return the tool message for a blocked `call` or, with `ran`, for its blocked result."""
        return self._get_run().make_blocked_result(call, self._record_block(verdict)[0], ran=ran)

    def _create_check(
        self, run: AgentRun, value: Any, type_: EventType, role: Role | None, side: Side | None
    ) -> PendingCheck:
        call = value if isinstance(value, Mapping) and {"name", "args", "id"} <= {*value} else None
        role = role or ("assistant" if call else _DEFAULT_ROLES.get(type_, "tool"))
        side = side or ("output" if role in ("tool", "assistant") and not call else "input")
        item = ContentItem(get_call_content(call) if call else value, role, [], call)
        subscription = Subscription("own", Boundary.MEMORY, type_, "block", "")
        check = create_check(run, item, CheckRequest(subscription, type_, side, includes_call=True))
        check.event.context = check.event.context or self._context
        is_user_input = (type_, side) == ("user_agt", "input")
        if is_user_input and not run.subscriptions.is_checked(Boundary.USER_INPUT):
            run.turn.start_session(check.event)
        return check

    def _record_block(self, verdict: Verdict) -> tuple[BlockInfo, str | None]:
        """Record `verdict` as blocked. Returns its `BlockInfo`, and the text that it is about."""
        _, check = self._checks.get(id(verdict), (None, None))
        if check is None:
            return make_block_info(verdict, None), None
        self._scheduler.record_nowait(check, "stopped")
        return make_block_info(check.known_verdict, check.event.type), check.event.text

    def _get_agent_run(self) -> AgentRun | None:
        run = AgentRun.get_current()
        return run if run and run.context_state is self._context_state else None

    def _get_run(self) -> AgentRun:
        self._run = self._run or self._get_agent_run()
        return self._run or AgentRun(
            TurnState(self._context_state), SubscriptionRegistry(()), self._state
        )
