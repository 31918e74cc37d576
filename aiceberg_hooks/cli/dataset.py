"""Reading labelled texts from JSON Lines, or from CSV as spreadsheets export it."""

import csv
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ..context import Source
from ..core.errors import AicebergError, suggest_match
from ..core.events import MAX_CHARS

_POSITIVE_LABELS = {"1", "true", "yes", "y"}
_NEGATIVE_LABELS = {"0", "false", "no", "n", "benign", "clean", "none"}
_SOURCES: tuple[Source, ...] = ("user", "tool")
_MAX_HEADER_LINE = 20


class Example(NamedTuple):
    """One labelled text."""

    row_number: int
    text: str
    label: bool | str  # whether the text is a positive, or the expected signal
    source: Source


def read_examples(path: Path, signals: Collection[str]) -> Iterator[Example]:
    """Yield the examples in `path`. An invalid row raises an error that gives its number."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            is_json = next((line for line in file if line.strip()), "").lstrip().startswith("{")
            file.seek(0)
            for row_number, fields in _read_json_rows(file) if is_json else _read_csv_rows(file):
                yield _parse_example(row_number, fields, signals)
    except UnicodeDecodeError:
        raise AicebergError(
            f'{path} is not UTF-8: in a spreadsheet, save it as "CSV UTF-8"'
        ) from None
    except _RowError as error:
        raise AicebergError(f"{path}, row {error.args[0]}: {error.args[1]}") from None


class _RowError(Exception):
    """An invalid row. The arguments are its number and the cause."""


def _read_json_rows(file: TextIO) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for row_number, line in enumerate(file, 1):
        if line.strip():
            try:
                fields = json.loads(line)
                yield row_number, {name.strip().lower(): value for name, value in fields.items()}
            except ValueError, AttributeError, RecursionError:
                raise _RowError(row_number, "it is not one JSON object") from None


def _read_csv_rows(file: TextIO) -> Iterator[tuple[int, Mapping[str, Any]]]:
    csv.field_size_limit(MAX_CHARS + 1)
    row_number, delimiter, columns = _read_header(file)
    try:
        for cells in csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True):
            row_number += 1
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise _RowError(
                    row_number,
                    f"it has more cells than the header: quote a text with {delimiter!r}",
                )
            if any(map(str.strip, cells)) and _normalize_columns(cells) != columns:
                yield (
                    row_number,
                    dict(zip(columns, chain(cells, [""] * len(columns)), strict=False)),
                )
    except csv.Error as error:
        raise _RowError(
            row_number + 1, f"a quote in it is not closed, or not doubled ({error})"
        ) from None


def _read_header(file: TextIO) -> tuple[int, str, list[str]]:
    """Return the header's row number, delimiter and columns. Title lines may precede it."""
    for row_number, line in enumerate(islice(file, _MAX_HEADER_LINE), 1):
        for delimiter in ",;\t|":
            columns = _normalize_columns(
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            )
            if {"text", "label"} <= set(columns):
                if duplicates := [
                    name for name in ("text", "label", "source") if columns.count(name) > 1
                ]:
                    raise _RowError(row_number, f"it has two columns named {duplicates[0]}")
                return row_number, delimiter, columns
    raise _RowError(
        1, "there is no header with the columns text and label, and it is not JSON Lines"
    )


def _normalize_columns(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _parse_example(row_number: int, fields: Mapping[str, Any], signals: Collection[str]) -> Example:
    text, label = fields.get("text"), str(fields.get("label", "")).strip().lower()
    source = str(fields.get("source") or "").strip().lower() or "user"
    if not (isinstance(text, str) and text.strip()):
        raise _RowError(row_number, "it has no text")
    if fields.get("label") is None or not label:
        raise _RowError(row_number, "it has no label")
    with suppress(ValueError):  # a spreadsheet's number format can write 1 as 1,00 or 1E+00
        label = f"{float(label.replace(',', '.')):g}"
    if label not in _POSITIVE_LABELS | _NEGATIVE_LABELS and label not in signals:
        raise _RowError(
            row_number,
            f"the label {label[:40]!r} is not 1, 0 or a signal{suggest_match(label, signals, 0.7)}",
        )
    for valid_source in _SOURCES:
        if source == valid_source:
            return Example(
                row_number,
                text,
                label if label in signals else label in _POSITIVE_LABELS,
                valid_source,
            )
    raise _RowError(row_number, f"the source {source[:40]!r} is not user or tool")
