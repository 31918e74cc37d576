"""Selection of audit records by time, thread, tool and metadata."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from ..core.errors import ConfigError
from .audit_log import Record, parse_time

type TimeLimit = datetime | date | str


class RecordFilter:
    """The filter arguments of `Report`. A record must match all that are not None.

    Attributes:
        descriptions: One phrase for each active filter.
    """

    def __init__(
        self,
        since: TimeLimit | None,
        until: TimeLimit | None,
        thread: object,
        tool: str | None,
        metadata: Mapping[str, Any] | None,
    ) -> None:
        self._start = None if since is None else _parse_limit("since", since, timedelta())
        self._end = None if until is None else _parse_limit("until", until, timedelta(days=1))
        if self._start and self._end and self._start >= self._end:
            raise ConfigError(f"since ({since}) must be earlier than until ({until})")
        fields = {"thread_id": thread, "tool": tool}
        self._fields = {name: str(value) for name, value in fields.items() if value is not None}
        self._metadata = dict(metadata or {})
        limits = {"from": self._start, "before": self._end}
        self.descriptions = [
            *(f"{name} {limit:%Y-%m-%d %H:%M:%S} UTC" for name, limit in limits.items() if limit),
            *(f"{name.removesuffix('_id')} {value}" for name, value in self._fields.items()),
            *(f"{name} {value}" for name, value in self._metadata.items()),
        ]

    def matches_record(self, record: Record) -> bool:
        """Return whether `record` passes every filter."""
        ended_at, metadata = parse_time(record["time"]), record.get("metadata", {})
        return (
            not (self._start and ended_at < self._start)
            and not (self._end and ended_at >= self._end)
            and all(
                name in record and str(record[name]) == value
                for name, value in self._fields.items()
            )
            and all(
                name in metadata and str(value) in (str(metadata[name]), json.dumps(metadata[name]))
                for name, value in self._metadata.items()
            )
        )


def _parse_limit(name: str, limit: TimeLimit, date_offset: timedelta) -> datetime:
    """Convert `limit` to UTC. A date without a time means its midnight plus `date_offset`."""
    text = str(limit).strip()
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text), time(), UTC) + date_offset
    with suppress(ValueError, OverflowError):
        return parse_time(text)
    raise ConfigError(
        f"{name} must be an ISO 8601 date or time, such as 2027-01-31 or 2027-01-31T14:00+01:00; "
        f"got {text!r}"
    )
