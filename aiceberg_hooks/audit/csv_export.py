"""The action log as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain

from .action_rows import ActionRow, format_cell

_ROWS_PER_CHUNK = 200
# A spreadsheet whose locale separates fields with ";" also starts a cell after that character.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[ "]*[-+=@－＋＝＠])')


def iter_csv_chunks(rows: Iterable[ActionRow], metadata_names: Sequence[str]) -> Iterator[bytes]:
    """Yield `rows` as UTF-8 with a byte order mark, which Excel needs to detect the encoding.

    Each of `metadata_names` gets a column. Other metadata goes in the column `metadata`.
    """
    header = [*ActionRow._fields, *(f"metadata.{name}" for name in metadata_names)]
    lines = chain([header], (_list_cells(row, metadata_names) for row in rows))
    yield codecs.BOM_UTF8
    for batch in batched(lines, _ROWS_PER_CHUNK, strict=False):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(
            [_FORMULA_START.sub("'", cell) for cell in cells] for cells in batch
        )
        yield buffer.getvalue().encode()


def _list_cells(row: ActionRow, metadata_names: Sequence[str]) -> list[str]:
    others = (
        f"{name}: {text}" for name, text in row.metadata.items() if name not in metadata_names
    )
    metadata_cells = (row.metadata.get(name, "") for name in metadata_names)
    return [*row[:-1], format_cell(", ".join(others)), *metadata_cells]
