"""The report of an audit log: the action log, totals, and a timeline for each run."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, override

import jinja2

from ..core.events import EVENT_TYPES
from ..core.verdicts import OUTCOMES
from .action_rows import escape_invisible_characters, format_time
from .csv_export import iter_csv_chunks
from .record_filter import RecordFilter, TimeLimit
from .report_database import ReportDatabase
from .timelines import build_timelines

_BOUNDARY_NAMES = dict(
    zip(EVENT_TYPES, ("User", "Model", "Tools", "Memory", "Agents"), strict=True)
)
_LATENCY_QUANTILES = (0.5, 0.95, 1)
_MAX_PAGE_ACTION_ROWS = 1000
_MAX_PAGE_RUNS = 200
_MAX_PAGE_RECORDS_PER_RUN = 300
_MAX_PAGE_SIGNALS = 100


class Report:
    """The report of an audit log. A notebook displays its timelines.

    The constructor reads the whole file, so call it outside an event loop. The action log has the
    tool calls that match every filter; the totals and timelines, the runs with a matching record.

    Args:
        trail: The audit log's path.
        since: The earliest time: a `datetime`, a `date` or ISO 8601 text. UTC is the default zone.
        until: The time at which the report ends. A date includes that whole day.
        thread: A `thread_id`.
        tool: A tool's name.
        metadata: Values of the context's `metadata`, such as `{"tenant": "acme"}`.

    Attributes:
        torn_lines: The number of truncated or corrupt lines that were skipped.

    Raises:
        ConfigError: `since` or `until` is invalid.
        AicebergError: The file is not an audit log, or has a newer format version.
        OSError: The file cannot be read.
    """

    def __init__(
        self,
        trail: str | os.PathLike[str],
        *,
        since: TimeLimit | None = None,
        until: TimeLimit | None = None,
        thread: object = None,
        tool: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._filter = RecordFilter(since, until, thread, tool, metadata)
        self._database = ReportDatabase(trail, self._filter)
        self.torn_lines = self._database.corrupt_line_count

    @override
    def __repr__(self) -> str:
        call_count = sum(self._database.count_decisions().values())
        return f"Report({self._database.count_runs()} runs, {call_count} tool calls)"

    def html(self) -> str:
        """Return a self-contained HTML page, which states any limit on what it shows."""
        return self._render_html(is_full_page=True, **self._compute_summary())

    def iter_csv(self) -> Iterator[bytes]:
        """Yield the whole action log as chunks of CSV, for a file or a streaming HTTP response."""
        return iter_csv_chunks(self._database.iter_action_rows(), self._database.metadata_names)

    def _repr_html_(self) -> str:
        return self._render_html(is_full_page=False)

    def _render_html(self, **variables: Any) -> str:
        database = self._database
        run_count = database.count_runs()
        records = database.iter_run_records(_MAX_PAGE_RUNS, _MAX_PAGE_RECORDS_PER_RUN)
        long_run_count = database.count_runs(min_records=_MAX_PAGE_RECORDS_PER_RUN + 1)
        return _load_template().render(
            timelines=build_timelines(records),
            run_count=run_count,
            is_abridged=run_count > _MAX_PAGE_RUNS or long_run_count,
            max_runs=_MAX_PAGE_RUNS,
            max_records=_MAX_PAGE_RECORDS_PER_RUN,
            filter_descriptions=self._filter.descriptions,
            boundary_names=_BOUNDARY_NAMES,
            format_time=format_time,
            **variables,
        )

    def _compute_summary(self) -> dict[str, Any]:
        database = self._database
        decision_counts = database.count_decisions()
        call_count = sum(decision_counts.values())
        boundaries = []
        for type_, name in _BOUNDARY_NAMES.items():
            outcome_counts = database.count_outcomes(type_)
            if count := sum(outcome_counts.values()):
                ranks = (min(int(count * quantile), count - 1) for quantile in _LATENCY_QUANTILES)
                durations = [database.get_duration(type_, rank) for rank in ranks]
                boundaries.append((name, type_, outcome_counts, durations))
        all_counts = [outcome_counts for _, _, outcome_counts, _ in boundaries]
        skipped_count = max(call_count - _MAX_PAGE_ACTION_ROWS, 0)
        return {
            "action_rows": list(database.iter_action_rows(skipped_count)),
            "call_count": call_count,
            "decision_counts": decision_counts,
            "check_count": sum(sum(counts.values()) for counts in all_counts),
            "text_counts": database.count_texts(),
            "signal_counts": database.count_signals(_MAX_PAGE_SIGNALS),
            "boundaries": boundaries,
            "outcomes": [name for name in OUTCOMES if any(name in counts for counts in all_counts)],
            "corrupt_line_count": self.torn_lines,
        }


@cache
def _load_template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # A macro's output is a subclass of `str`, and is already escaped.
        finalize=lambda value: escape_invisible_characters(value) if type(value) is str else value,
    ).get_template("report.html")
