"""The state of one turn of a conversation, for the duration of one graph invocation."""

import os
import threading
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from secrets import token_hex
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from ..checking.evaluator import Evaluator
from ..checking.pending_check import PendingCheck
from ..checking.policy_source import CompiledPolicy
from ..checking.scheduler import CloseReason
from ..compat.graph_invocation import GraphInvocation, get_run_context, has_stale_config
from ..compat.run_config import (
    get_agent_name,
    get_checkpointer,
    get_configurable,
    get_graph_namespace,
)
from ..core.cache import compute_digest
from ..core.errors import ConfigError
from ..core.events import Event, EventCorrelation, EventType
from ..core.metadata import resolve_metadata
from ..core.policy import PolicyTarget
from ..core.verdicts import Verdict
from ..messages.masking import Pseudonymizer
from ..messages.replacements import BlockInfo
from ..messages.roles import compute_fingerprint, find_last_ai_index
from ..messages.tool_calls import get_tool_calls
from ..taint.provenance import ProvenanceTracker
from .checkpoint_state import CheckpointState, refresh_session
from .context_state import ContextState
from .provenance_tracking import cache_provenance
from .tool_call_history import ToolCallHistory

if TYPE_CHECKING:
    from .agent_run import AgentRun


@dataclass(eq=False)
class ToolScope:
    """A running tool call. Sub-agents, stores and retrievers in it find their parent turn here.

    Attributes:
        call: The call as it was last checked.
        check: The call's open event.
        graph_storage: Identifies the graph invocation that made the call.
        has_tool_started: The tool itself was called, and not replaced by middleware.
        is_tool_running: The tool itself is running, so any other tool that runs is nested.
        blocks: What the guards inside the tool blocked, by the message of the error they raised.
        is_indirect: The result relays a memory or another model, so its fields are not trusted.
        is_active: The tool has not returned.
    """

    run: AgentRun
    call: Mapping[str, Any]
    check: PendingCheck | None
    graph_storage: object
    has_tool_started: bool = False
    is_tool_running: bool = False
    blocks: dict[str, BlockInfo] = field(default_factory=dict)
    is_indirect: bool = False
    is_active: bool = True

    @property
    def turn(self) -> TurnState:
        return self.run.turn

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the current scope in the block. A task that outlives the block loses it."""
        with _tool_scope.set(self):
            try:
                yield
            finally:
                self.is_active = False


_tool_scope: ContextVar[ToolScope | None] = ContextVar("aiceberg_tool", default=None)


def get_tool_scope() -> ToolScope | None:
    """Return the scope of the guarded tool that the caller runs in."""
    scope = _tool_scope.get()
    return scope if scope and scope.is_active else None


class TurnState:
    """The session, open events and masked values that all hooks and guards of a graph share.

    A pause discards this object, and the resume builds another from the stored `checkpoint`.

    Args:
        messages: The conversation so far.
        stored: The serialized `CheckpointState`, if the thread has one.
        is_new: The user sent new input. Otherwise this resumes the stored turn.
        parent: The turn of the agent that the caller runs in, if it is not in a tool.
        is_stored: The caller will save `serialize()` if the graph has a checkpointer.

    Attributes:
        checks: The checks of this turn, so that one hook finds those that another started.
        generated_texts: The texts of our own refusals and replacements, which no check blocks.
        resumed_call_ids: The calls that an earlier invocation may have started.
        retrieved_documents: Texts that the provenance tracker has yet to index.
        config_error: An invalid setting, to be raised where no retry middleware catches it.
        replaced_state: The stored state of an unfinished step that this turn's input replaced.
        pending_reviews: The thread's undecided reviews, once they have been read.
    """

    def __init__(
        self,
        context_state: ContextState,
        messages: Sequence[BaseMessage] = (),
        stored: Mapping[str, Any] | None = None,
        *,
        is_new: bool = True,
        parent: TurnState | None = None,
        is_stored: bool = False,
    ) -> None:
        self.context_state, self._scheduler = context_state, context_state.scheduler
        self.thread_id, self._agent_name, self.context = _read_config()
        self.metadata = resolve_metadata(context_state.metadata, self.context)
        self.can_resume = is_stored and bool(get_checkpointer())

        scope = get_tool_scope()
        self.tool_scope = scope if scope and scope.turn.context_state is context_state else None
        self.parent: TurnState | None = self.tool_scope.turn if self.tool_scope else parent
        if self.tool_scope:
            self.tool_scope.is_indirect = True
        self._policy: CompiledPolicy = (
            self.parent._policy
            if self.parent and (self.context is None or self.context is self.parent.context)
            else context_state.policies.select_policy(self.context)
        )

        self.messages: Sequence[BaseMessage] = ()
        self.checks: dict[Hashable, PendingCheck] = {}
        self.generated_texts: set[str] = set()
        self.retrieved_documents: list[str] = []
        self.provenance_tracker: ProvenanceTracker | None = None
        self.config_error: ConfigError | None = None
        self._open_checks: set[PendingCheck] = set()
        self._session_sent: threading.Event | None = None
        self._pid, self._has_ended = os.getpid(), False

        self.pending_reviews: dict[str, Any] | None = None
        self.replaced_state: Mapping[str, Any] | None = None

        step = messages[max(find_last_ai_index(messages), 0) :]
        call_ids = {call["id"] for message in step[:1] for call in get_tool_calls(message)}
        answered_ids = {vars(message).get("tool_call_id") for message in step}
        self.resumed_call_ids: set[str] = set() if is_new else call_ids
        self.checkpoint = CheckpointState()
        if stored:
            self._restore_checkpoint(stored, answered_ids, is_new)
        if is_new and self.can_resume and call_ids - answered_ids:
            self.replaced_state = stored or {}
        self._join_conversation(messages)
        parent = self.parent
        self.pseudonymizer: Pseudonymizer = (
            parent.pseudonymizer if parent else Pseudonymizer(self.checkpoint.conversation["key"])
        )
        self.tool_call_history: ToolCallHistory = ToolCallHistory(
            self.checkpoint, parent.tool_call_history if parent else None
        )

    @property
    def evaluator(self) -> Evaluator:
        return self._policy.evaluator

    @property
    def rule_scope(self) -> str:
        """The scope of cached rule verdicts: one conversation, with one context."""
        rules = self._scheduler.rules
        return f"{self._caller_digest}/{len(rules)}" if rules else ""

    @cached_property
    def _caller_digest(self) -> str:
        caller = repr((self.context, self.metadata))
        return compute_digest(self.checkpoint.conversation["id"], caller).hex()

    @property
    def root(self) -> TurnState:
        """The turn of the outermost agent."""
        return self.parent.root if self.parent else self

    def attach(self, graph: GraphInvocation) -> None:
        """End this turn when `graph` ends, or when the context closes."""
        self._scheduler.active_turns.add(self)
        graph.add_end_callback(self._end)

    def create_event(
        self, text: str, type_: EventType, *, opens: bool = False, **fields: Any
    ) -> Event:
        link = EventCorrelation(
            run_id=self.checkpoint.run_id,
            session_id=self.checkpoint.session.get("id"),
            thread_id=self.thread_id,
            agent=self._agent_name,
            opens=opens,
            session_sent=self._session_sent,
        )
        if self.tool_scope and (parent := self.tool_scope.check):
            link.parent_id, link.parent_event_id = parent.event.link.id, parent.event_id
        return Event(text, type_, context=self.context, link=link, metadata=self.metadata, **fields)

    def start_session(self, event: Event) -> None:
        """If the session is new, mark `event` as the one that the engine must receive first."""
        if not self.checkpoint.session["started"]:
            event.link.session_start = self.checkpoint.session["started"] = True
            event.link.session_sent = self._session_sent = threading.Event()

    def handle_finished_check(self, check: PendingCheck) -> None:
        """Keep a `ConfigError` of `check`, or the id of a session that the engine renewed."""
        session, renewed_id = self.checkpoint.session, check.known_verdict.session_id
        if check.config_error:
            self.config_error = check.config_error
        elif renewed_id and check.event.link.session_id == session["id"]:
            session["id"] = renewed_id

    def raise_config_error(self) -> None:
        """Raise the `ConfigError` that a check met, if any. Call it outside tool retries."""
        error, self.config_error = self.config_error, None
        if error:
            raise error

    def track_open_event(self, check: PendingCheck) -> None:
        """Ensure that the input event of `check` is closed by the end of the turn."""
        self._open_checks.add(check)
        if self._has_ended:  # the caller is a thread that outlived a cancelled run
            self.close_events(CloseReason.ENDED_EARLY)

    def close_events(
        self, text: str = CloseReason.NO_OUTPUT, *, keep: Iterable[PendingCheck] = ()
    ) -> None:
        for check in self._open_checks.difference(keep):
            self._open_checks.discard(check)
            self._scheduler.close_event(check, text)

    def abandon(self) -> None:
        """Close all open events, unless this is the copy of the turn in a forked child."""
        if os.getpid() == self._pid:
            self._end(may_resume=False)

    def serialize(self) -> dict[str, Any]:
        """Return the `CheckpointState` in its stored format."""
        open_events = self.context_state.open_events
        for check in self.checkpoint.get_resumable_checks():
            if not open_events.get(check.event.link.id):
                open_events.put(check.event.link.id, check.copy_without_text())
        return self.checkpoint.serialize()

    def deserialize(self, stored: Mapping[str, Any]) -> CheckpointState:
        """Return the state in `stored`. All copies of an open event share one right to close it."""

        def restore_check(saved: Mapping[str, Any]) -> PendingCheck:
            link = EventCorrelation(saved["id"], stored["run_id"], stored["session"]["id"])
            link.thread_id, link.agent, link.opens = self.thread_id, self._agent_name, True
            event = Event("", saved["type"], link=link, metadata=self.metadata)
            check = PendingCheck(event, PolicyTarget(event.role), self.evaluator)
            check.set_verdict(Verdict(event_id=saved["event_id"]))
            return self.context_state.open_events.setdefault(link.id, check).copy_without_text(
                self.context
            )

        return CheckpointState.deserialize(stored, restore_check)

    def _end(self, may_resume: bool) -> None:
        self._has_ended = True
        self._scheduler.active_turns.discard(self)
        keep = self.checkpoint.get_resumable_checks() if may_resume and self.can_resume else ()
        self.close_events(CloseReason.ENDED_EARLY, keep=keep)
        cache_provenance(self)

    def _restore_checkpoint(
        self, stored: Mapping[str, Any], answered_ids: Container[Any], is_new: bool
    ) -> None:
        self.checkpoint = checkpoint = self.deserialize(stored)
        for call_id, record in checkpoint.calls.items():
            # On a resume, an unanswered call may belong to a tool that finished before the pause.
            if record.check and (is_new or call_id in answered_ids):
                self._open_checks.add(record.check)
        if checkpoint.user_check:
            self._open_checks.add(checkpoint.user_check)
        if is_new:
            self.close_events(CloseReason.NEW_TURN)
            checkpoint.start_turn()

    def _join_conversation(self, messages: Sequence[BaseMessage]) -> None:
        """Take the conversation and session from the parent, the checkpoint or the cache."""
        state, cache = self.checkpoint, self.context_state.conversations
        if self.parent:
            state.conversation = self.parent.checkpoint.conversation
            state.session = self.parent.checkpoint.session
            return
        conversation_key, session_key = self._get_cache_keys(messages)
        new_conversation = {"id": token_hex(12), "key": token_hex(16)}
        state.conversation = state.conversation or cache.get(conversation_key) or new_conversation
        state.session = refresh_session(state.session or cache.get(session_key))
        for key, value in ((conversation_key, state.conversation), (session_key, state.session)):
            if key:
                cache.put(key, value)

    def _get_cache_keys(self, messages: Sequence[BaseMessage]) -> tuple[Hashable, Hashable]:
        """Return the keys of the conversation and its session, if no checkpoint carries them.

        Tenants reuse thread ids, so a thread id alone does not identify a conversation.
        """
        if not self.thread_id or (self.can_resume and not get_graph_namespace()):
            return None, None
        saver = get_checkpointer()
        caller = compute_digest(self.thread_id, repr((id(saver), self.context, self.metadata)))
        firsts = ((caller, compute_digest(m.id, *compute_fingerprint(m))) for m in messages if m.id)
        history = next(firsts, None)
        return history, (history and ("session", history)) if saver else caller


def _read_config() -> tuple[str | None, str | None, Any]:
    """Return the thread id, the agent's name and the `context=` of the calling run."""
    if has_stale_config():
        return None, None, None
    thread_id = get_configurable().get("thread_id")
    return None if thread_id is None else str(thread_id), get_agent_name(), get_run_context()
