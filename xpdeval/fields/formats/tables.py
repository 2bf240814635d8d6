"""Finding the header and the columns of a text table, a spreadsheet or a DataFrame."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._decoding import decoded
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import from_arrays
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.long_form import from_long
from xpdeval.fields.formats.names import axis_of, find, listed, split_unit, squeezed, unit_of
from xpdeval.fields.formats.wide_form import lengthened
from xpdeval.fields.tidy import noted
from xpdeval.tables import TableError
from xpdeval.tables.columns import Column, is_value
from xpdeval.tables.numbers import decimal_mark
from xpdeval.tables.rows import Row, Rows, text_table
from xpdeval.tables.workbook import require_computed, sheets

_SEARCHED_ROWS = 500
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def read_text_table(path: Path, hints: Hints) -> xr.Dataset:
    given = [_SEPARATOR_NAMES.get(hints.separator, hints.separator)] if hints.separator else []
    if given and len(given[0]) != 1:
        raise FieldError(f'separator={given[0]!r} must be one character, "tab" or "space".')
    try:
        table = text_table(decoded(path.read_bytes(), hints.encoding), *given)
    except UnicodeError as error:
        raise FieldError(f"{error}. If it is a table, pass encoding=.") from None
    data = _from_rows(table.rows, hints, point_likely=table.separator != ";")
    if comsol := re.search(r"(?m)^Length unit[:,;]\s*(\w+)", table.comments):
        for dim in {*"xyz"} & {*data.dims}:
            data[dim].attrs.setdefault("units", comsol[1])
    return data


def read_workbook(path: Path, hints: Hints) -> xr.Dataset:
    book, found, refusals = sheets(path), {}, []
    names = list(book)
    if isinstance(hints.sheet, int) and 0 <= hints.sheet < len(names):
        names = [names[hints.sheet]]
    elif hints.sheet is not None:
        names = [find(str(hints.sheet), names, hint="sheet")]
    for name in filter(book.get, names):
        try:
            found[name] = _from_rows(book[name], hints)
        except (FieldError, TableError) as error:
            refusals.append((len(book[name]), f"sheet {name!r}: {error}"))
    if len(found) > 1:
        raise FieldError(f"the sheets {listed(found)} each hold a field. Choose with sheet=.")
    if not found:
        raise FieldError(max(refusals)[1] if refusals else "its sheets are empty.")
    ((name, data),) = found.items()
    return noted(data, f"read the sheet {name!r}") if refusals else data


def read_frame(frame: pd.DataFrame, hints: Hints) -> xr.Dataset:
    if frame.empty:
        raise FieldError("it has no rows of data.")
    if frame.columns.nlevels > 1:
        levels = [i for i, name in enumerate(frame.columns.names) if name is not None]
        if not levels:
            raise FieldError("its columns have several unnamed levels. Name them, or flatten them.")
        stacked = frame.stack(levels, future_stack=True)
        return read_frame(stacked.to_frame("u") if stacked.ndim == 1 else stacked, hints)
    series = [(label, frame.iloc[:, i]) for i, label in enumerate(frame.columns)]
    counted = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    if counted and isinstance(frame.columns, pd.RangeIndex):
        return from_arrays({"u": frame.to_numpy()}, hints)
    has_axis = any(axis_of(str(label)) or label in _hinted(hints) for label in frame.columns)
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.dtype.kind in "mM":
            name = "t"
        if name not in frame.columns and (name is not None or not has_axis):
            series.insert(level, ("" if name is None else name, values.to_series()))
    columns = [_column(str(label).strip(), values, hints.decimal) for label, values in series]
    across = axis_of(str(frame.columns.name))
    return _from_columns(columns, [label for label, _ in series], hints, across)


def _column(header: str, series: pd.Series, decimal: str | None) -> Column:
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    cells = series.to_numpy()
    if not isinstance(series.dtype, np.dtype) or cells.dtype.kind == "O":
        filled = series.astype(object).where(series.notna(), "")
        cells = np.array([c.strip() if isinstance(c, str) else c for c in filled], object)
    return Column(header, cells, np.arange(len(series)), unit_of(header), decimal)


def _from_rows(rows: Rows, hints: Hints, *, point_likely: bool = True) -> xr.Dataset:
    numbers, cells = list(rows), list(rows.values())
    top = _header_index(cells[:_SEARCHED_ROWS], hints)
    if top is None:
        first = next(i for i, row in enumerate(cells) if _is_data(row))
        labels: Row = ("",) * len(cells[first])
    else:
        first, labels = top + 1, cells[top]
    require_computed(cells[first if top is None else top :])
    units: Row = ("",) * len(labels)
    below = cells[first] if top is not None and first < len(cells) else ()
    if below and not any(cell != "1" and is_value(cell) for cell in below):
        units, first = below + units, first + 1
    lines, body = np.array(numbers[first:]), cells[first:]
    if not body:
        raise FieldError("it has a header but no rows of data.")
    if top is not None and _has_unheaded_row_numbers(body, labels):
        labels, units = ("", *labels), ("", *units)
    grid = _rectangle(body, lines, labels)
    decimal = hints.decimal or decimal_mark(itertools.chain(labels, grid.flat))
    if decimal == "." and not point_likely and not hints.decimal:
        # Where semicolons are used, 12.000 may be twelve thousand whatever other columns show.
        decimal = None
    used = [i for i in range(grid.shape[1]) if labels[i] != "" or (grid[:, i] != "").any()]
    columns = []
    for i in used:
        header = str(labels[i]).strip()
        unit = str(units[i]).strip("()[]").strip(":-–") or unit_of(header)
        columns.append(Column(header, grid[:, i], lines, unit, decimal, point_likely))
    if top is not None:
        return _from_columns(columns, [labels[i] for i in used], hints, None)
    if not hints.dims:
        raise FieldError(
            'it has no header. Add one such as "t,x,u"; or, if it is a bare matrix, pass '
            'dims="t,x" (or "x,t") with dt= and dx=.'
        )
    return from_arrays({"u": np.column_stack([column.numbers()[0] for column in columns])}, hints)


def _from_columns(
    columns: list[Column], labels: list[Any], hints: Hints, across: str | None
) -> xr.Dataset:
    names = [split_unit(column.header)[0].lower() for column in columns]
    hinted = [split_unit(name)[0].lower() for name in _hinted(hints)]
    if ("r", "z") in itertools.pairwise(names) and "x" not in names and "r" not in hinted:
        raise FieldError(
            "its points are at (r, z), and only Cartesian grids are supported. Pass x= to take r "
            "as a Cartesian axis, and write the terms in 1/x yourself."
        )
    return from_long(*lengthened(columns, labels, hints, across))


def _hinted(hints: Hints) -> list[str]:
    return [name for axis in AXES if (name := hints.name_of(axis))] + list(hints.variable)


def _is_data(row: Row) -> bool:
    return sum(map(is_value, row[:100])) >= 2


def _header_index(rows: list[Row], hints: Hints) -> int | None:
    """Which row names the columns, below any title and details of the export."""
    data = [_is_data(row) for row in rows]
    if not any(data):
        if len(rows) == 1 and any(axis_of(str(cell)) for cell in rows[0]):
            return 0
        raise FieldError("it holds no table of numbers." if rows else "it is empty.")
    starts = [i for i in range(len(rows)) if all(data[i : i + 3])]
    first = starts[0] if starts else data.index(True)
    hinted = {squeezed(name) for name in _hinted(hints)}

    def axes_named(row: Row) -> int:
        names = [cell for cell in row if isinstance(cell, str) and cell]
        return sum(bool(axis_of(name)) or squeezed(name) in hinted for name in names)

    def width(row: Row) -> int:
        return sum(cell != "" for cell in row)

    usual = Counter(map(width, itertools.compress(rows, data))).most_common(1)[0][0]
    above = [i for i in range(first) if width(rows[i]) >= max(2, 0.6 * usual)]
    best = max(reversed(above), key=lambda i: min(2, axes_named(rows[i])), default=None)
    below = rows[min(first + 1, len(rows) - 1)]
    pairs = [pair for pair in zip(rows[first], below, strict=False) if pair != ("", "")]
    # The header of a wide table is numbers too, but for the cell above the other axis.
    corner = tuple(cell for cell, under in pairs if is_value(under) and not is_value(cell))
    if not corner:
        return best
    if best is None:
        leftmost = pairs[0][0]
        return first if axes_named(corner) or not is_value(leftmost) else None
    is_title = not axes_named(rows[best]) and width(rows[best]) < usual
    return first if axes_named(corner) or is_title else best


def _has_unheaded_row_numbers(body: list[Row], labels: Row) -> bool:
    """R's write.table numbers the rows, and leaves that column out of the header."""
    if any(len(row) != len(labels) + 1 or not str(row[0]).isdigit() for row in body):
        return False
    return len({row[0] for row in body}) == len(body) and any(row[-1] != "" for row in body)


def _rectangle(body: list[Row], lines: np.ndarray, labels: Row) -> np.ndarray:
    named = max((i + 1 for i, label in enumerate(labels) if label != ""), default=len(labels))
    width = len(labels)
    for index, row in enumerate(body):
        if len(row) == width:
            continue
        if len(row) < named or any(cell != "" for cell in row[width:]):
            cause = "Quote cells that hold the separator, or pass separator="
            if len(row) < named:
                cause = "The file may be truncated" if row is body[-1] else "Complete or delete it"
            raise FieldError(f"row {lines[index]} has {len(row)} cells, not {named}. {cause}.")
        body[index] = (row + ("",) * width)[:width]
    return np.array(body, dtype=object)
