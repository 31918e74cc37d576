"""The audit log's file format: JSON Lines, each with the format's version in `v`."""

import json
import math
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ..core.errors import AicebergError, ConfigError
from ..core.thread_pool import call_in_thread

type Record = dict[str, Any]

FORMAT_VERSION = 1
_REQUIRED_FIELDS = {"event", "time", "type", "side", "id", "signals"}
_FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("event", "type", "side", "id", "input_id", "parent_id", "hook", "tool"), str),
    **dict.fromkeys(("outcome", "action", "reason", "decision", "text"), str),
    "signals": list,
    "metadata": dict,
}


class AuditLog:
    """An append-only file at `path`, readable only by its owner.

    Raises:
        ConfigError: `path` cannot be opened for writing.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        call_in_thread(lambda: self._create_file(path))

    def _create_file(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        try:
            os.close(self._open_file())
            if os.path.isfile(self.path) and os.stat(self.path).st_mode & 0o077:
                os.chmod(self.path, 0o600)
        except OSError as error:
            raise ConfigError(f"audit= cannot be written: {error}") from None

    def _open_file(self) -> int:
        return os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)

    def append_record(self, record: Record) -> None:
        """Write `record` with one unbuffered append, so that concurrent writers cannot interleave.

        Raises:
            OSError: The record was not written completely.
        """
        line = json.dumps({"v": FORMAT_VERSION, **record}, ensure_ascii=False, default=str) + "\n"
        data = line.encode("utf-8", "replace")
        descriptor = self._open_file()
        try:
            if os.write(descriptor, data) < len(data):
                raise OSError("the record was only partly written")
        finally:
            os.close(descriptor)


def read_audit_log(path: str | os.PathLike[str]) -> tuple[list[Record], int]:
    """Return the records in `path`, and the number of truncated or corrupt lines.

    Raises:
        AicebergError: No line is a record, or a record has a newer format version.
    """
    lines = list(iter_records(path))
    records, corrupt_line_count = list(filter(None, lines)), lines.count(None)
    if corrupt_line_count and not records:
        raise AicebergError(f"{path} is not an audit trail: no line is a UTF-8 JSON record")
    return records, corrupt_line_count


def iter_records(path: str | os.PathLike[str]) -> Iterator[Record | None]:
    """Yield each record in `path`, and None for each truncated or corrupt line."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for line in filter(str.strip, file):
            yield (record := _parse_record(line))
            # The next writer's record follows a truncated one on the same line.
            if record is None and (record := _parse_record(line[line.rfind('{"v":') :])):
                yield record


def parse_time(time: str) -> datetime:
    """Convert the ISO 8601 `time` to UTC. Without an offset, it is read as UTC."""
    parsed = datetime.fromisoformat(time)
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def _parse_record(line: str) -> Record | None:
    try:
        record: Record = json.loads(line)
        if record["v"] > FORMAT_VERSION:
            raise AicebergError(f"the audit log has format {record['v']}: upgrade aiceberg-hooks")
        parse_time(record["time"])
        is_valid = (
            record.keys() >= _REQUIRED_FIELDS
            and all(
                isinstance(value, _FIELD_TYPES.get(key, object)) for key, value in record.items()
            )
            and all(
                isinstance(name, str) for name in (*record["signals"], *record.get("causes", ()))
            )
            and all(type(start) is type(end) is int for start, end in record.get("marks", ()))
            and math.isfinite(record.get("duration_ms", 0))
        )
    except ValueError, TypeError, KeyError, OverflowError, RecursionError:
        return None
    return record if is_valid else None
