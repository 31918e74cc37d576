"""Correlation of one run's audit records into one entry for each tool call.

The id of a call is not enough: models reuse ids, and old audit logs have none.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .audit_log import Record

_MAX_OPEN_CALLS = 1000  # bounds the memory for one run; a step has far fewer calls
_ACTION_SEVERITY = {"stopped": 4, "review": 3, "cut": 2, "redacted": 2, "observed": 1}
_PERMITTING_DECISIONS = ("approve", "edit")


@dataclass(eq=False)
class ActionLogEntry:
    """The records about one tool call."""

    first_record: Record
    checks: list[Record] = field(default_factory=list)
    """The checks of the call. After a review or a retry, these are the repeated checks."""
    earlier_checks: list[Record] = field(default_factory=list)
    review: Record | None = None
    result_check: Record | None = None
    """The check of the result that has the strictest action."""
    execution: Record | None = None
    is_answered: bool = False
    """Whether the model has been sent a result, so that a later call is a new one."""

    @property
    def tool(self) -> str:
        """The tool's name, after any edit by a reviewer."""
        return str((self.checks or [self.first_record])[-1]["tool"])

    @property
    def action(self) -> str | None:
        """The strictest action of `checks`, or None if the call was not checked."""
        strictest = _find_strictest_check(self.checks)
        return strictest["action"] if strictest else None

    @property
    def is_permitted(self) -> bool:
        """Whether neither a hook nor a reviewer keeps the call from running."""
        if self.review and self.review["decision"] not in _PERMITTING_DECISIONS:
            return False
        return self.action != "stopped" and (self.action != "review" or self.review is not None)

    @property
    def ran(self) -> bool | None:
        """Whether the tool ran, or None if it was permitted and nothing more is recorded."""
        if self.execution:
            return bool(self.execution["ran"])
        if self.result_check:
            return True
        return None if self.is_permitted else False

    def has_check(self, record_id: str | None) -> bool:
        """Return whether one of the call's checks has the id `record_id`."""
        return any(check["id"] == record_id for check in (*self.earlier_checks, *self.checks))


def _find_strictest_check(checks: Iterable[Record]) -> Record | None:
    """Return the first of `checks` with the strictest action, or None if there is none."""
    return max(checks, key=lambda check: _ACTION_SEVERITY.get(check["action"], 0), default=None)


def iter_entries(records: Iterable[Record]) -> Iterator[ActionLogEntry]:
    """Yield an entry for each tool call in `records`: one run's, in order of their start time."""
    correlator = _RunCorrelator()
    for record in records:
        correlator.add_record(record)
        if len(correlator.entries) > _MAX_OPEN_CALLS:
            yield correlator.entries.popleft()
    yield from correlator.entries


class _RunCorrelator:
    """Assigns each record of a run to an entry in `entries`."""

    def __init__(self) -> None:
        self.entries: deque[ActionLogEntry] = deque()
        self._has_prompt_checks = False  # without them, `is_answered` is never set

    def add_record(self, record: Record) -> None:
        if _is_prompt_check(record):
            self._has_prompt_checks = True
            if record.get("role") == "tool" and "tool" in record:
                for entry in self._find_entries(record):
                    entry.is_answered = True
        elif "tool" not in record:
            return
        elif "ran" in record:
            self._add_execution(record)
        elif "decision" in record:
            self._add_review(record)
        elif "action" in record and record["type"] != "user_agt":
            if record["side"] == "input" or record["type"] == "agt_llm":
                self._add_call_check(record)
            else:
                self._add_result_check(record)

    def _find_entries(self, record: Record) -> list[ActionLogEntry]:
        """Return the entries with the call id of `record`, or with its tool if either has no id."""
        call_id = record.get("tool_call_id")
        return [
            entry
            for entry in self.entries
            if (
                entry.first_record["tool_call_id"] == call_id
                if call_id and "tool_call_id" in entry.first_record
                else entry.tool == record["tool"]
            )
        ]

    def _create_entry(self, record: Record) -> ActionLogEntry:
        self.entries.append(entry := ActionLogEntry(record))
        return entry

    def _add_call_check(self, record: Record) -> None:
        candidates = self._find_entries(record)
        incomplete = [entry for entry in candidates if _lacks_check(entry, record)]
        entry = next((entry for entry in incomplete if not entry.is_answered), None)
        if entry is None:
            entry = next((entry for entry in candidates if self._is_recheck(entry, record)), None)
            if entry:
                entry.earlier_checks, entry.checks = entry.earlier_checks or entry.checks, []
        if entry is None and incomplete and record["action"] in ("allowed", "observed"):
            entry = incomplete[-1]  # a background check that started late
        (entry or self._create_entry(record)).checks.append(record)

    def _is_recheck(self, entry: ActionLogEntry, record: Record) -> bool:
        """Return whether `record` checks the call of `entry` again, after a review or to retry."""
        if not entry.is_permitted or entry.is_answered:
            return False
        is_same_text = any(_is_same_text(check, record) for check in entry.checks)
        if entry.ran:
            return self._has_prompt_checks and is_same_text
        if entry.review is None or entry.earlier_checks:
            return False
        return is_same_text or "tool_call_id" in record or entry.review["decision"] == "edit"

    def _add_review(self, record: Record) -> None:
        parent_id = record.get("parent_id")
        candidates = [entry for entry in self._find_entries(record) if not entry.ran]
        candidates = [entry for entry in candidates if entry.has_check(parent_id)] or candidates
        pending = [entry for entry in candidates if entry.action == "review" and not entry.review]
        # A node that is resumed twice records the same decision twice.
        repeated = [
            entry
            for entry in candidates
            if entry.review and entry.review["decision"] == record["decision"]
        ]
        entry = next(iter(pending or repeated), None) or self._create_entry(record)
        entry.review = record

    def _add_result_check(self, record: Record) -> None:
        candidates = [entry for entry in self.entries if entry.has_check(record.get("input_id"))]
        if not candidates and "tool_call_id" in record:
            candidates = self._find_entries(record)
        if permitted := [entry for entry in candidates if entry.is_permitted]:
            entry = permitted[-1]
            entry.result_check = _find_strictest_check([entry.result_check or record, record])

    def _add_execution(self, record: Record) -> None:
        candidates = [
            entry for entry in self._find_entries(record) if entry.is_permitted or not record["ran"]
        ]
        unexecuted = [entry for entry in candidates if not entry.execution]
        unexecuted = [entry for entry in unexecuted if not entry.result_check] or unexecuted
        retried = [
            entry for entry in candidates if self._has_prompt_checks and not entry.is_answered
        ]
        entry = next(reversed(unexecuted or retried), None) or self._create_entry(record)
        entry.execution = record


def _is_prompt_check(record: Record) -> bool:
    """Return whether `record` checks a message on its way to the model, not a new tool call."""
    is_history = record["type"] == "agt_mem" and record.get("role") != "memory"
    is_input_check = "action" in record and record["side"] == "input"
    return is_input_check and (is_history or record["type"] == "agt_llm")


def _is_same_text(first: Record, second: Record) -> bool:
    return first.get("text_id") == second.get("text_id")


def _lacks_check(entry: ActionLogEntry, record: Record) -> bool:
    """Return whether `record` can be a further hook's check of the call of `entry`."""
    return not (entry.review and not entry.earlier_checks) and all(
        _is_same_text(check, record)
        and (check.get("hook"), check["type"]) != (record.get("hook"), record["type"])
        for check in entry.checks
    )
