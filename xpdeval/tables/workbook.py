"""The cells of an .xlsx workbook."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xpdeval._extras import require
from xpdeval.tables import TableError
from xpdeval.tables.rows import Rows

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, SyntaxError)


@dataclass(frozen=True)
class _Uncomputed:
    cell: str


def sheets(path: Path, most_bytes: float = float("inf")) -> dict[str, Rows]:
    """The rows of each sheet, unless the workbook unpacks to more than `most_bytes`."""
    load = require("openpyxl", extra="excel").load_workbook
    try:
        with warnings.catch_warnings(), path.open("rb") as file, zipfile.ZipFile(file) as archive:
            # They are about styles and extensions, which say nothing of the values.
            warnings.simplefilter("ignore")
            if sum(member.file_size for member in archive.infolist()) <= most_bytes:
                # A program that cannot calculate asks Excel to, and stores a zero or nothing.
                pending = re.search(rb'fullCalcOnLoad="(1|true)', archive.read("xl/workbook.xml"))
                typed, shown = (load(file, read_only=True, data_only=b) for b in (False, True))
                unset = (None, 0) if pending else (None,)
                return {s.title: _rows(s, shown[s.title], unset) for s in typed.worksheets}
    except _DAMAGE as error:
        raise TableError(f"it is not a whole xlsx workbook ({error}).") from error
    raise TableError(f"it unpacks to more than {most_bytes / 1e6:.0f} MB.")


def _rows(typed: Any, shown: Any, unset: tuple[Any, ...]) -> Rows:
    # Some programs state a wrong size for their sheets, which would cut the table short.
    typed.reset_dimensions()
    shown.reset_dimensions()
    cells = results = list(typed.rows)
    if any(cell.data_type == "f" for row in cells for cell in row):
        results = list(shown.rows)
    rows = {}
    for number, pair in enumerate(zip(cells, results, strict=True), start=1):
        row = [
            _Uncomputed(cell.coordinate)
            if cell.data_type == "f" and result.data_type == "n" and result.value in unset
            else _value(result)
            for cell, result in zip(*pair, strict=True)
        ]
        if any(cell != "" for cell in row):
            rows[number] = row
    width = max(map(len, rows.values()), default=0)
    return {number: (*row, *[""] * (width - len(row))) for number, row in rows.items()}


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.datetime) and not re.search("(?i)[dy]", cell.number_format):
        # A time that passes 24 hours comes as a day just after the epoch.
        days = require("openpyxl.utils.datetime", extra="excel").to_excel
        span = datetime.timedelta(days(value, cell.parent.parent.epoch))
        return span if value.year < 1910 else value
    return "" if value is None else value.strip() if isinstance(value, str) else value


def require_computed(rows: Any) -> None:
    for cell in (cell for row in rows for cell in row if isinstance(cell, _Uncomputed)):
        raise TableError(
            f"cell {cell.cell} holds a formula that was never calculated. Open the workbook in a "
            "spreadsheet program and save it, or write values in place of formulas."
        )
