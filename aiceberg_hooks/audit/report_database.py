"""An audit log indexed in a temporary SQLite file, so that memory does not grow with its size."""

import json
import os
import sqlite3
import weakref
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..core.errors import AicebergError
from .action_log import iter_entries
from .action_rows import ActionRow, build_row, format_cell
from .audit_log import Record, iter_records, parse_time
from .record_filter import RecordFilter

_MAX_METADATA_COLUMNS = 20
_SCHEMA = """
CREATE TABLE records (
    run_key, started_at, is_match, type, outcome, action, duration_ms, text_key, signals, record
);
CREATE TABLE flagged_calls (tool_call_key, run_key, session_key, metadata_key);
CREATE INDEX flagged_calls_by_id ON flagged_calls (tool_call_key);
CREATE TABLE action_rows (started_at, decision, row);
"""
# Only the runs with a matching record are kept, so that no total can include the others.
_APPLY_FILTER = """
CREATE TABLE runs AS
    SELECT run_key, min(started_at) AS started_at, count(*) AS record_count,
        max(action IN ('stopped', 'cut')) IS 1 AS has_incident
    FROM records GROUP BY run_key HAVING max(is_match);
DELETE FROM records WHERE run_key NOT IN (SELECT run_key FROM runs);
CREATE INDEX records_by_run ON records (run_key, started_at);
CREATE INDEX checks_by_duration ON records (type, duration_ms, outcome) WHERE outcome NOT NULL;
CREATE INDEX action_rows_by_time ON action_rows (started_at);
"""


class ReportDatabase:
    """The runs in the audit log at `path` that have a record matching `record_filter`.

    Attributes:
        corrupt_line_count: The number of truncated or corrupt lines.
        metadata_names: The first metadata names that occur in the action log.
    """

    def __init__(self, path: str | os.PathLike[str], record_filter: RecordFilter) -> None:
        # An empty name is a private file that is deleted on close. Web frameworks iterate a
        # response on several threads.
        self._connection = sqlite3.connect("", check_same_thread=False, cached_statements=0)
        weakref.finalize(self, self._connection.close)
        self._filter = record_filter
        self.corrupt_line_count = 0
        self.metadata_names: list[str] = []
        try:
            self._connection.executescript(f"PRAGMA journal_mode = OFF; {_SCHEMA}")
            for record in iter_records(path):
                if record:
                    self._insert_record(record)
                else:
                    self.corrupt_line_count += 1
            if self.corrupt_line_count and not self._connection.total_changes:
                raise AicebergError(f"{path} is not an audit trail: no line is a UTF-8 JSON record")
            self._connection.executescript(_APPLY_FILTER)
            self._insert_action_rows()
        except sqlite3.OperationalError as error:
            raise AicebergError(f"cannot index {path} in a temporary file: {error}") from None

    def _query(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def _insert_record(self, record: Record) -> None:
        duration_ms = float(record.get("duration_ms", 0))
        record["started_at"] = parse_time(record["time"]).timestamp() - duration_ms / 1000
        self._query(
            "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            self._resolve_run_key(record),
            record["started_at"],
            self._filter.matches_record(record),
            *(
                record.get(name) and format_cell(record[name])
                for name in ("type", "outcome", "action")
            ),
            duration_ms,
            get_text_key(record),
            json.dumps([format_cell(signal) for signal in record["signals"]]),
            json.dumps(record),
        )

    def _resolve_run_key(self, record: Record) -> str:
        """Return the key of the run of `record`. A review belongs to the run of its tool call."""
        run_key = ascii(record.get("run_id") or record["id"])
        if record.get("action") != "review" and "decision" not in record:
            return run_key
        keys = (
            ascii((record.get("thread_id"), record.get("tool_call_id") or run_key)),
            run_key,
            ascii(record.get("session_id")),
            ascii(record.get("metadata")),
        )
        if "decision" not in record:
            self._query("INSERT INTO flagged_calls VALUES (?, ?, ?, ?)", *keys)
            return run_key
        # An abandoned review is recorded by the next run, and tenants can share a thread id.
        match = self._query(
            "SELECT run_key FROM flagged_calls WHERE tool_call_key = ? ORDER BY run_key = ? DESC,"
            " session_key = ? DESC, metadata_key = ? DESC, rowid DESC LIMIT 1",
            *keys,
        ).fetchone()
        return str(match[0]) if match else run_key

    def _insert_action_rows(self) -> None:
        rows = self._query(
            "SELECT run_key, record FROM records ORDER BY run_key, started_at, rowid"
        )
        for _, run_rows in groupby(rows, itemgetter(0)):
            records = (json.loads(record) for _, record in run_rows)
            for entry in iter_entries(records):
                if not self._filter.matches_record(entry.first_record | {"tool": entry.tool}):
                    continue
                row = build_row(entry)
                names = dict.fromkeys((*self.metadata_names, *row.metadata))
                self.metadata_names = list(names)[:_MAX_METADATA_COLUMNS]
                self._query(
                    "INSERT INTO action_rows VALUES (?, ?, ?)",
                    entry.first_record["started_at"],
                    row.decision,
                    json.dumps(row),
                )

    def iter_action_rows(self, skipped_count: int = 0) -> Iterator[ActionRow]:
        """Yield the action log in order of time, without its first `skipped_count` rows."""
        sql = "SELECT row FROM action_rows ORDER BY started_at, rowid LIMIT -1 OFFSET ?"
        for (row,) in self._query(sql, skipped_count):
            yield ActionRow(*json.loads(row))

    def count_decisions(self) -> dict[str, int]:
        """Count the tool calls for each decision, most frequent first."""
        return dict(
            self._query("SELECT decision, count(*) FROM action_rows GROUP BY 1 ORDER BY 2 DESC")
        )

    def count_runs(self, min_records: int = 0) -> int:
        """Count the runs, including those of sub-agents, with at least `min_records` records."""
        sql = "SELECT count(*) FROM runs WHERE record_count >= ?"
        return int(self._query(sql, min_records).fetchone()[0])

    def count_outcomes(self, event_type: str) -> dict[str, int]:
        """Count the checks of `event_type` for each outcome."""
        sql = "SELECT outcome, count(*) FROM records WHERE type = ? AND outcome NOT NULL GROUP BY 1"
        return dict(self._query(sql, event_type))

    def count_texts(self) -> dict[str, int]:
        """Count the distinct texts for each action."""
        return dict(self._query("SELECT action, count(DISTINCT text_key) FROM records GROUP BY 1"))

    def count_signals(self, max_signals: int) -> dict[str, int]:
        """Count the distinct texts for each of the `max_signals` most frequent signals."""
        sql = (
            "SELECT value, count(DISTINCT text_key) FROM records, json_each(signals)"
            " WHERE outcome NOT NULL GROUP BY 1 ORDER BY 2 DESC LIMIT ?"
        )
        return dict(self._query(sql, max_signals))

    def get_duration(self, event_type: str, rank: int) -> float:
        """Return the duration in milliseconds at index `rank` among the checks of `event_type`."""
        sql = (
            "SELECT duration_ms FROM records WHERE type = ? AND outcome NOT NULL"
            " ORDER BY 1 LIMIT 1 OFFSET ?"
        )
        return float(self._query(sql, event_type, rank).fetchone()[0])

    def iter_run_records(self, max_runs: int, max_records: int) -> Iterator[Record]:
        """Yield the first `max_records` records of each of `max_runs` runs, oldest run first.

        Runs with a blocked or cut text are selected first, then the latest.
        """
        run_keys = self._query(
            "SELECT run_key FROM (SELECT * FROM runs ORDER BY has_incident DESC, started_at DESC"
            " LIMIT ?) ORDER BY started_at",
            max_runs,
        )
        for (run_key,) in run_keys.fetchall():
            sql = "SELECT record FROM records WHERE run_key = ? ORDER BY started_at, rowid LIMIT ?"
            for (record,) in self._query(sql, run_key, max_records):
                yield json.loads(record) | {"run_key": run_key}


def get_text_key(record: Record) -> str:
    """Return a key that the checks of one text in one run share. Old records have no `text_id`."""
    fallback = (record.get("run_id") or record["id"], record.get("role"), record.get("text"))
    return ascii(record.get("text_id") or (fallback, record["signals"], record.get("tool")))
