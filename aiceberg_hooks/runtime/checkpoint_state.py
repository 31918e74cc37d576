"""What a conversation keeps across pauses and turns, and its stored format."""

import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..checking.pending_check import PendingCheck
from ..core.cache import compute_digest
from ..core.errors import AicebergError
from ..core.events import generate_id
from ..messages.replacements import BlockInfo

FORMAT_VERSION = 1
_SESSION_IDLE_TIMEOUT = 23 * 3600  # the service closes a session after 24 hours

# The stored key of each attribute that holds plain data.
_CALL_KEYS = {
    "digest": "digest",
    "block_info": "stop",
    "review_signals": "review",
    "decision": "decision",
    "reason": "reason",
    "tool_name": "tool",
    "policy_id": "policy",
    "provenance": "arguments",
}
_STATE_KEYS = {
    "conversation": "conversation",
    "retrieved_values": "masked",
    "session": "session",
    "executed_tool_names": "tools_run",
    "blocked_messages": "hidden",
    "deferred_writes": "held",
    "executed_calls": "calls_run",
    "provenance": "origins",
}


@dataclass
class CallRecord:
    """The decision about one tool call.

    Attributes:
        digest: Of the name and arguments that the decision is about.
        check: The open event that the call's result will close.
        block_info: Set if the call must not run.
        review_signals: Set if a reviewer must decide.
        decision: The reviewer's decision.
        reason: Why it was flagged, for the reviewer.
        policy_id: Of the policy that it was checked under.
        provenance: The action gate's data about each flagged argument, for the reviewer.
        is_restored: It was read from a checkpoint, and the rules have not seen it since.
    """

    digest: str
    check: PendingCheck | None = None
    block_info: BlockInfo | None = None
    review_signals: list[str] | None = None
    decision: str | None = None
    reason: str | None = None
    tool_name: str | None = None
    policy_id: str | None = None
    provenance: list[dict[str, Any]] | None = None
    is_restored: bool = False

    @property
    def awaits_review(self) -> bool:
        return self.review_signals is not None and not self.decision

    def is_about(self, call: Mapping[str, Any]) -> bool:
        """Return whether `call` has the name and arguments that this decision was made for."""
        return self.digest == compute_call_digest(call)

    def make_flag_info(self) -> dict[str, Any]:
        """Return the `BlockInfo` for this call if its review does not approve it."""
        return {
            "outcome": "flagged",
            "event_type": self.check.event.type if self.check else "agt_tool",
            "event_id": self.check and self.check.event_id,
            "signals": self.review_signals or [],
        }


def compute_call_digest(call: Mapping[str, Any]) -> str:
    return compute_digest(repr((call["name"], call["args"]))).hex()


@dataclass
class CheckpointState:
    """The hooks' state in a checkpoint.

    Attributes:
        conversation: Its random `id`, and the random `key` of its placeholders.
        retrieved_values: The signal and value behind each placeholder that a retriever returned.
        session: The engine's session: its `id`, when it was `used` and whether it has `started`.
        step_id: The id of the reply that made `calls`.
        deferred_writes: Tools' state writes whose check failed, to be checked again.
        executed_calls: The name and arguments of each call that ran, by id, for the rules.
        provenance: The digests that `ProvenanceTracker` keeps.
        run_id: Identifies the turn. It and the attributes below are reset by a new turn.
        user_check: The open event that the answer will close.
        calls: The decision about each call of the latest reply, by id.
        executed_tool_names: The names of the tools that ran in this turn, for the rules.
        blocked_messages: Older messages that stay in state but out of prompts, by id.
    """

    conversation: dict[str, str] = field(default_factory=dict)
    retrieved_values: dict[str, list[str]] = field(default_factory=dict)
    session: dict[str, Any] = field(default_factory=dict)
    step_id: str | None = None
    deferred_writes: dict[str, Any] = field(default_factory=dict)
    executed_calls: dict[str, list[Any]] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    run_id: str = field(default_factory=generate_id)
    user_check: PendingCheck | None = None
    calls: dict[str, CallRecord] = field(default_factory=dict)
    executed_tool_names: dict[str, str] = field(default_factory=dict)
    blocked_messages: dict[Any, BlockInfo] = field(default_factory=dict)

    def start_turn(self) -> None:
        self.run_id, self.user_check = generate_id(), None
        self.calls, self.executed_tool_names, self.blocked_messages = {}, {}, {}

    def start_step(self, reply_id: str | None) -> None:
        """Discard the decisions about calls, unless they belong to the reply `reply_id`."""
        if self.step_id != reply_id:
            self.step_id, self.calls = reply_id, {}

    def discard_decided_calls(self, call_ids: Iterable[str]) -> None:
        """Forget the reviewed ones of `call_ids`, so that a decision is not used twice."""
        for call_id in call_ids:
            if (record := self.calls.get(call_id)) and record.decision:
                del self.calls[call_id]

    def get_flagged_calls(self) -> dict[str, CallRecord]:
        """Return the calls that await a reviewer's decision, by id."""
        return {call_id: record for call_id, record in self.calls.items() if record.awaits_review}

    def get_resumable_checks(self) -> list[PendingCheck]:
        """Return the open events that a resume would close."""
        checks = (self.user_check, *(record.check for record in self.calls.values()))
        return [check for check in checks if check and check.is_open]

    def serialize(self) -> dict[str, Any]:
        return {
            "v": FORMAT_VERSION,
            "run_id": self.run_id,
            "user": _serialize_check(self.user_check),
            "step": self.step_id,
            "calls": {
                call_id: {key: getattr(record, name) for name, key in _CALL_KEYS.items()}
                | {"check": _serialize_check(record.check)}
                for call_id, record in self.calls.items()
            },
            **{key: dict(getattr(self, name)) for name, key in _STATE_KEYS.items()},
        }

    @classmethod
    def deserialize(
        cls, stored: Mapping[str, Any], restore_check: Callable[[Mapping[str, Any]], PendingCheck]
    ) -> CheckpointState:
        """Read `stored`, using `restore_check` for each open event.

        Raises:
            AicebergError: A later release wrote it.
        """
        if (version := stored["v"]) > FORMAT_VERSION:
            raise AicebergError(f"this thread has link format {version}: upgrade aiceberg-hooks")
        state = cls(run_id=stored["run_id"], step_id=stored["step"])
        state.user_check = stored["user"] and restore_check(stored["user"])
        for name, key in _STATE_KEYS.items():
            setattr(state, name, dict(stored.get(key, ())))
        for call_id, call in stored["calls"].items():
            fields = {name: call.get(key) for name, key in _CALL_KEYS.items()}
            check = call["check"] and restore_check(call["check"])
            state.calls[call_id] = CallRecord(**fields, check=check, is_restored=True)
        return state


def _serialize_check(check: PendingCheck | None) -> dict[str, Any] | None:
    if check is None or not check.is_open:
        return None
    return {"id": check.event.link.id, "event_id": check.event_id, "type": check.event.type}


def refresh_session(session: dict[str, Any] | None) -> dict[str, Any]:
    """Return `session` marked as used now, or a new session if it may have expired."""
    now = int(time.time())
    if not session or now - session["used"] > _SESSION_IDLE_TIMEOUT:
        return {"id": str(uuid.uuid4()), "used": now, "started": False}
    session["used"] = now
    return session
