"""Grouping of audit records into a timeline for each run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .audit_log import Record
from .excerpts import iter_excerpt_segments
from .report_database import get_text_key

_MAX_NESTING_DEPTH = 50


@dataclass
class TimelineRow:
    """An input record with the output that closes it, or a single record."""

    records: list[Record]
    children: list[Timeline] = field(default_factory=list)  # the sub-agents that this call started


@dataclass
class Timeline:
    """The records of one run."""

    rows: list[TimelineRow] = field(default_factory=list)

    @property
    def first_record(self) -> Record:
        return self.rows[0].records[0]

    def iter_records(self) -> Iterator[Record]:
        """Yield the records of this run and of its sub-agents."""
        for row in self.rows:
            yield from row.records
            for child in row.children:
                yield from child.iter_records()

    def count_texts(self, action: str) -> int:
        """Count the distinct texts with this `action`, including those of sub-agents."""
        return len({r["text_key"] for r in self.iter_records() if r.get("action") == action})


def build_timelines(records: Iterable[Record]) -> list[Timeline]:
    """Group `records` by `run_key`, and nest each sub-agent's run under the call that started it.

    Each record's `text` is replaced by `excerpt`, a list of `(segment, is_highlighted)`.
    """
    timelines: dict[str, Timeline] = {}
    rows: dict[str | None, tuple[TimelineRow, int]] = {}  # first record's id -> row, nesting depth
    depths: dict[str, int] = {}
    roots: list[Timeline] = []
    for record in records:
        if "ran" in record:
            continue
        record["text_key"] = hash(get_text_key(record))
        if "text" in record:
            segments = iter_excerpt_segments(record.pop("text"), record.get("marks", []))
            record["excerpt"] = list(segments)
        if paired := rows.get(record.get("parent_id" if "decision" in record else "input_id")):
            paired[0].records.append(record)
            continue
        if (run_key := record["run_key"]) not in timelines:
            timelines[run_key] = Timeline()
            parent, depth = rows.get(record.get("parent_id"), (None, _MAX_NESTING_DEPTH))
            is_nested = depth < _MAX_NESTING_DEPTH
            depths[run_key] = depth + 1 if is_nested else 0
            (parent.children if parent and is_nested else roots).append(timelines[run_key])
        timelines[run_key].rows.append(row := TimelineRow([record]))
        rows[record["id"]] = row, depths[run_key]
    return roots
