"""The record of a check, of a review, or of a tool's execution."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ..core.events import Event, EventType, Role, Side
from ..core.verdicts import Finding, Outcome

type DecisionAction = Literal["allowed", "redacted", "cut", "observed", "review", "stopped"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """The decision of a hook or of a reviewer, or a tool's execution, without the checked text.

    The field names are the audit log's keys, which docs/audit.md defines.
    """

    type: EventType
    side: Side
    role: Role
    tool: str | None = None
    tool_call_id: str | None = None
    hook: str | None = None
    id: str
    text_id: str | None = None
    input_id: str | None = None
    parent_id: str | None = None
    run_id: str | None = None
    session_id: str | None = None
    thread_id: str | None = None
    agent: str | None = None
    event_id: str | None = None
    outcome: Outcome | None = None
    action: DecisionAction | None = None
    signals: list[str] = field(default_factory=list)
    causes: list[str] | None = None
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    error: str | None = None
    duration_ms: float | None = None
    messages: int | None = None
    policy: str | None = None
    metadata: Mapping[str, Any] | None = None
    decision: str | None = None
    reviewer: str | None = None
    message: str | None = None
    ran: bool | None = None

    @classmethod
    def from_event(cls, event: Event, **overrides: Any) -> Decision:
        """Build a decision with the boundary and ids of `event`, and the fields in `overrides`."""
        correlation = event.link
        event_fields: dict[str, Any] = {
            "type": event.type,
            "side": event.side,
            "role": event.role,
            "tool": event.tool_name,
            "tool_call_id": event.tool_call_id,
            "metadata": event.metadata or None,
            "id": correlation.id,
            "input_id": correlation.input_id,
            "parent_id": correlation.parent_id,
            "run_id": correlation.run_id,
            "session_id": correlation.session_id,
            "thread_id": correlation.thread_id,
            "agent": correlation.agent,
        }
        return cls(**event_fields | overrides)

    @property
    def name(self) -> str:
        """The record's event name in the application log and in the audit log."""
        if self.ran is not None:
            return "aiceberg.tool"
        return "aiceberg.review" if self.decision else "aiceberg.check"

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that are not None, as JSON-compatible data."""
        record = {
            name: value for name in _FIELD_NAMES if (value := getattr(self, name)) is not None
        }
        findings = [dict(zip(_FINDING_KEYS, item, strict=False)) for item in record.pop("findings")]
        return record | {"findings": findings} if findings else record


_FIELD_NAMES = [field.name for field in fields(Decision)]
_FINDING_KEYS = ("signal", "start", "end", "action")
