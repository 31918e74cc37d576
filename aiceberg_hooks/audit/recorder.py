"""Dispatch of each decision to the log, OpenTelemetry, the audit log and the user's callback."""

import logging
import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from ..core.events import MAX_CHARS
from ..core.text_edits import Edit, apply_edits, build_redactions, shift_findings
from ..core.verdicts import Finding
from ..detectors import builtin
from . import telemetry
from .audit_log import AuditLog
from .decision import Decision
from .log import log_decision, log_event

MAX_RECORDED_FINDINGS = 50
"""The maximum length of `Decision.findings`."""


class AuditRecord(NamedTuple):
    """A decision, with the data that only the audit log and the spans need."""

    decision: Decision
    ended: float
    """When the verdict arrived, in seconds since the epoch."""
    text: str | None = None
    """The checked text, before redaction."""
    all_findings: Iterable[Finding] = ()
    """Every finding in `text`, since `decision.findings` is truncated."""


class Recorder:
    """Writes a context's decisions to all outputs.

    Args:
        path: The audit log's path, or None for no audit log.
        with_text: Whether the audit log stores each text, with sensitive values redacted.
        on_decision: A callback for each decision. Its exceptions are logged, not raised.

    Attributes:
        may_block: Whether `write` does blocking work, and so must not run on an event loop.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        with_text: bool,
        on_decision: Callable[[Decision], object] | None,
    ) -> None:
        self._audit_log = None if path is None else AuditLog(path)
        self._with_text, self._on_decision = with_text, on_decision
        self.may_block = bool(self._audit_log or on_decision)

    def write(self, records: Iterable[AuditRecord]) -> None:
        """Write `records` in order. A failure of the audit log or the callback is only logged."""
        for record in records:
            log_decision(record.decision)
            telemetry.record_check(record.decision, record.ended)
            if self._audit_log:
                self._append_record(self._audit_log, record)
            if self._on_decision:
                try:
                    self._on_decision(record.decision)
                except Exception as error:
                    log_event(logging.ERROR, "aiceberg.callback_failed", error=repr(error))

    def _append_record(self, audit_log: AuditLog, record: AuditRecord) -> None:
        time = datetime.fromtimestamp(record.ended, UTC).isoformat(timespec="microseconds")
        fields = {"event": record.decision.name, "time": time, **record.decision.as_dict()}
        if message := record.decision.message:
            fields["message"] = apply_edits(message, _build_audit_redactions(message, ()))
        if self._with_text and record.text is not None and len(record.text) <= MAX_CHARS:
            edits = _build_audit_redactions(record.text, record.all_findings)
            fields["text"] = apply_edits(record.text, edits)
            if findings := shift_findings(record.decision.findings, edits):
                fields["marks"] = [[finding.start, finding.end] for finding in findings]
        try:
            audit_log.append_record(fields)
        except OSError as error:
            log_event(logging.ERROR, "aiceberg.audit_failed", path=audit_log.path, error=str(error))


def _build_audit_redactions(text: str, findings: Iterable[Finding]) -> list[Edit]:
    """Redact the sensitive values among `findings`, and those that the built-in detectors find."""
    return build_redactions(
        finding._replace(action="redact")
        for finding in (*findings, *builtin.find_sensitive_values(text))
        if finding.action in ("redact", "mask") or finding.signal.startswith(("secret", "pii"))
        if not (finding.signal == "pii.ip" and finding.action == "report")
    )
