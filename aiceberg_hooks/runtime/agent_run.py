"""`AgentRun`, the object that every hook handler and boundary function receives."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..checking.pending_check import PendingCheck
from ..compat.graph_invocation import GraphInvocation
from ..compat.run_config import is_in_before_agent
from ..core.policy import Policy
from ..messages.replacements import BlockInfo, Refusal, describe_blocked_call, make_tool_error
from ..messages.roles import find_last_ai_index, get_role
from ..taint.provenance import ProvenanceTracker
from .content_item import ToolCall
from .hook_registry import STATE_KEY, get_registered_hooks
from .provenance_tracking import get_provenance
from .subscriptions import Boundary, SubscriptionRegistry
from .turn import TurnState


@dataclass
class StateUpdate:
    """Changes that wait for the next point where a hook can write to state.

    Attributes:
        messages: Replacement messages, by id.
        writes: Values of other state keys.
    """

    messages: dict[str | None, BaseMessage] = field(default_factory=dict)
    writes: dict[str, Any] = field(default_factory=dict)

    def apply(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        return [self.messages.get(m.id, m) for m in messages] if self.messages else list(messages)


class AgentRun:
    """One turn, with the subscriptions that guard it and the current state.

    All hooks of an agent share one run. In a plain graph, each guard makes one on the same turn.

    Attributes:
        tools: The graph's tools, and those that a model was offered, by name.
        blocked_tool_names: The tools whose definition was blocked, and which must not run.
        input_messages: The messages before any middleware added to them.
        reply: The latest AI message in state.
        step_id: The id of the latest reply, which may not be in state yet.
        passed: Content that has passed a boundary in this run, so that later hooks skip it.
        checked_history: The messages in state when all of them last passed.
        sent_prompt: The messages that the hooks last passed on to the model.
        prompt_check: The open event that the next reply will close.
        opened_checks: Every input event that this run requested.
        flagged_message_ids: Messages that were flagged but only observed.
        streamed_reply_ids: Replies that have been sent to streaming clients.
    """

    def __init__(
        self,
        turn: TurnState,
        subscriptions: SubscriptionRegistry,
        state: Mapping[str, Any],
        *,
        is_agent: bool = False,
    ) -> None:
        self.turn, self.subscriptions, self.is_agent = turn, subscriptions, is_agent
        self.checkpoint, self.context = turn.checkpoint, turn.context
        self.context_state, self.scheduler = turn.context_state, turn.context_state.scheduler
        graph = GraphInvocation.get_current()
        self.tools: dict[str, Any] = graph.get_tools() if graph and is_agent else {}
        self.blocked_tool_names: set[str | None] = set()
        self.system_prompt = graph.get_system_prompt() if graph and is_agent else None
        self.input_messages: Sequence[BaseMessage] = state["messages"]
        self.update = StateUpdate()
        self.passed: dict[tuple[Boundary, Hashable], Any] = {}
        self.checked_history: list[BaseMessage] | None = None
        self.sent_prompt: Sequence[BaseMessage] = ()
        self.prompt_check: PendingCheck | None = None
        self.opened_checks: set[PendingCheck] = set()
        self.flagged_message_ids: set[str | None] = set()
        self.streamed_reply_ids: set[str | None] = set()
        if graph and self.scheduler.rules:
            turn.tool_call_history.tools |= graph.get_tools()
        self.update_state(state)

    @classmethod
    def get_current(cls, state: Mapping[str, Any] | None = None) -> AgentRun | None:
        """Return the run of the calling agent, updated with `state`, or None if it has no hooks."""
        if (graph := GraphInvocation.get_current()) is None:
            return None
        if AgentRun not in graph.storage:
            created = cls._create(graph, state)
            if graph.storage.setdefault(AgentRun, created) is created and created:  # tools race
                created.turn.attach(graph)
        run: AgentRun | None = graph.storage[AgentRun]
        if run and state is not None and state is not run.state:
            run.update_state(state)
        return run

    @classmethod
    def _create(cls, graph: GraphInvocation, state: Mapping[str, Any] | None) -> AgentRun | None:
        if not (hooks := get_registered_hooks(graph)):
            return None
        subscriptions = SubscriptionRegistry(s for hook in hooks for s in hook.subscriptions)
        state = state or {"messages": graph.get_state_value("messages") or []}
        # A hook on the user's input runs first in a new turn, and not at all in a resume.
        is_new = is_in_before_agent() or (
            not subscriptions.is_checked(Boundary.USER_INPUT) and has_new_input(state["messages"])
        )
        stored, context_state = graph.get_state_value(STATE_KEY), hooks[0].context_state
        turn = TurnState(context_state, state["messages"], stored, is_new=is_new, is_stored=True)
        return cls(turn, subscriptions, state, is_agent=True)

    @property
    def policy(self) -> Policy:
        return self.turn.evaluator.policy

    @property
    def cache_scope(self) -> str:
        """The scope of messages that have passed all of this run's hooks and rules."""
        return f"{self.subscriptions.key} {self.policy.id} {self.turn.rule_scope}"

    @property
    def provenance(self) -> ProvenanceTracker:
        return get_provenance(self)

    def may_receive(self, link: str) -> bool:
        """Return whether the masked values in the URL `link` may be sent to its host."""
        return self.provenance.may_receive(link)

    def appears_in_sources(self, text: str) -> bool:
        """Return whether `text` occurs verbatim in content that the model did not write."""
        return self.provenance.appears_in_sources(text)

    def update_state(self, state: Mapping[str, Any]) -> None:
        self.state = state
        self.messages: Sequence[BaseMessage] = state["messages"]
        index = find_last_ai_index(self.messages)
        self.reply = self.messages[index] if index >= 0 else None
        self.step_id = self.reply.id if self.reply else None
        self.turn.messages = self.messages or self.turn.messages
        if self.scheduler.rules:
            self.turn.tool_call_history.add_messages(self.messages)

    def mark_passed(self, boundary: Boundary, *keys: Hashable) -> None:
        self.passed.update(((boundary, key), True) for key in keys)

    def has_passed(self, boundary: Boundary, key: Hashable) -> bool:
        return (boundary, key) in self.passed

    def make_refusal_message(self, refusal: Refusal) -> AIMessage:
        """Return the message that ends the run, and close the open events with its text."""
        if self.is_agent or not self.subscriptions.all:
            self.turn.close_events(refusal.text)
        else:  # other nodes of the graph may be running
            self.close_own_events(refusal.text)
        self.turn.generated_texts.add(refusal.text)
        return refusal.to_message()

    def make_blocked_result(
        self, call: ToolCall, block_info: BlockInfo, *, ran: bool, text: str | None = None
    ) -> ToolMessage:
        """Return the tool message for a blocked call or result, and close the call's event."""
        text = text or describe_blocked_call(block_info, ran=ran)
        self.turn.generated_texts.add(text)
        if check := self.get_call_check(call):
            self.scheduler.close_event(check, text)
        return make_tool_error(call, text, {**block_info, "ran": ran}, self.reply)

    def get_call_check(self, call: ToolCall) -> PendingCheck | None:
        """Return the input event that the result of `call` closes."""
        record = self.checkpoint.calls.get(call["id"])
        return record.check if record else None

    def close_own_events(self, text: str) -> None:
        """Close the inputs that this run opened, except calls that have yet to run."""
        for check in self.opened_checks.difference(self.checkpoint.get_resumable_checks()):
            self.scheduler.close_event(check, text)

    def take_update(self) -> dict[str, Any]:
        """Return the pending changes to state, and clear them.

        Raises:
            ConfigError: A check met an invalid setting.
        """
        self.turn.raise_config_error()
        pending, self.update = self.update, StateUpdate()
        update = pending.writes
        if pending.messages:
            update["messages"] = list(pending.messages.values())
        if self.turn.can_resume and (stored := self.turn.serialize()) != self.state.get(STATE_KEY):
            update[STATE_KEY] = stored
        return update


def has_new_input(messages: Sequence[BaseMessage]) -> bool:
    """Return whether a user's message follows the last reply."""
    return any(get_role(m) == "user" for m in messages[find_last_ai_index(messages) + 1 :])
