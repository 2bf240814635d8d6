"""A column of cells as numbers or times. What can be read two ways is refused."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from xpdeval.fields.errors import FieldError

_MISSING = {"", "nan", "na", "n/a", "#n/a", "n.a.", "null", "none", "missing", "-", "--", "–", "—"}
_QUANTITY = re.compile(
    r"([-+]?(?:\d[\d.,]*(?:[ '’]\d{3}[\d.,]*)*|[.,]\d+)(?:[eEdD][-+]?\d+)?)"
    r"\s*((?!\S*\d\d)(?:/?[^\W\d_]|[%°])\S{0,20})?"
)
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}\b.*|\d+:\d\d.*|.*\b[A-Z][a-z]{2,8}\b.*\d{4}.*")
_MISREAD = re.compile(r"_|\([^jJ]*\)")
_CLOCKS = (" %H:%M:%S.%f", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")


def _plain(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def is_value(cell: Any) -> bool:
    """Whether a cell looks like a number or a time, and so not like a name."""
    if not isinstance(cell, str):
        return True
    return len(cell) < 80 and bool(_QUANTITY.fullmatch(_plain(cell)) or _DATE.fullmatch(cell))


def _number(digits: str, decimal: str) -> float | None:
    digits = re.sub("[ '’]", "", digits).lower().replace("d", "e")
    if _GROUPED[decimal].fullmatch(digits):
        digits = digits.replace("," if decimal == "." else ".", "")
    elif decimal == "," and "." in digits:
        return None
    try:
        return float(digits.replace(decimal, "."))
    except ValueError:
        return None


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The decimal mark that these cells prove, if they prove one and not both."""
    proven: set[str] = set()
    for cell in cells:
        if isinstance(cell, str) and (match := _QUANTITY.fullmatch(_plain(cell)[:80])):
            marks = [mark for mark in ".," if _number(match[1], mark) is not None]
            proven.update(marks if len(marks) == 1 else ())
    return proven.pop() if len(proven) == 1 else None


@dataclass(frozen=True, eq=False)
class Column:
    """`lines` says where each cell is. `decimal` is the table's mark, if that is known.

    With `point_likely`, 1.234 is read as a decimal unless something proves otherwise.
    """

    header: str
    cells: np.ndarray
    lines: np.ndarray
    unit: str = ""
    decimal: str | None = None
    point_likely: bool = True

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return pd.factorize(self.cells, use_na_sentinel=False)

    @cached_property
    def filled(self) -> list[Any]:
        """The distinct cells that are not missing."""
        if (numbers := self._plain_numbers) is not None:
            return list(pd.unique(numbers[~np.isnan(numbers)]))
        return [cell for cell in self._distinct[1] if not _is_missing(cell)]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of it is numbers, so that any other cell is a mistake and not a label."""
        if self.cells.dtype.kind != "O":
            return self.cells.dtype.kind in "biufc"
        sample = [c for c in self.cells[:: 1 + len(self.cells) // 500] if not _is_missing(c)]
        sample = sample or self.filled[:500]
        if self._plain_numbers is not None:
            return True
        numbers = [cell for cell in sample if self._quantity(cell)]
        units = {self._quantity(cell)[1] for cell in numbers}  # type: ignore[index]
        # Wells called 1A, 1B and 1C are labels, not quantities in three units.
        return len(numbers) > len(sample) / 2 and ("" in units or len(units) == 1)

    @staticmethod
    def _quantity(cell: Any) -> tuple[Any, str] | None:
        if not isinstance(cell, str):
            return (cell, "") if isinstance(cell, int | float | complex | np.number) else None
        match = _QUANTITY.fullmatch(_plain(cell)[:80])
        if match is None or all(_number(match[1], mark) is None for mark in ".,"):
            return None
        return match[1], match[2] or ""

    @cached_property
    def _plain_numbers(self) -> np.ndarray | None:
        if self.cells.dtype.kind in "biufc":
            return self.cells
        if self.cells.dtype.kind != "O" or self.decimal == ",":
            return None
        if not (self.point_likely or self.decimal or decimal_mark(self.cells[:200]) == "."):
            return None
        for dtype in (float, complex):
            try:
                values = np.where(self.cells == "", np.nan, self.cells).astype(dtype)
            except (TypeError, ValueError):
                continue
            # Python reads 1_2 as twelve, and an accountant's negative (1.5) as positive.
            cells = self.cells if dtype is complex else self.cells[:50]
            return None if any(_MISREAD.search(str(cell)) for cell in cells) else values
        return None

    def numbers(self) -> tuple[np.ndarray, str]:
        """The values, NaN where missing, and their unit."""
        values, unit = self._plain_numbers, self.unit
        if values is None:
            values, unit = self._parsed()
        if np.isinf(values).any():
            self.refuse(np.isinf(values).argmax(), "is not finite. Empty the cell if it is missing")
        return values, unit

    def _parsed(self) -> tuple[np.ndarray, str]:
        codes, distinct = self._distinct
        decimal = self.decimal or decimal_mark(distinct)
        values = np.full(len(distinct), np.nan)
        units: dict[str, int] = {}
        for code, cell in enumerate(distinct):
            if _is_missing(cell):
                continue
            quantity = self._quantity(cell)
            readings = set() if quantity is None else self._readings(quantity[0], decimal)
            if len(readings) != 1 or quantity is None:
                cause = 'can be read two ways. Pass decimal="." or decimal=","'
                self.refuse(
                    (codes == code).argmax(),
                    cause if readings else "is not a number. Correct it, or empty the cell",
                )
            values[code] = readings.pop()
            units.setdefault(quantity[1], code)
        if len(units) > 1:
            odd = min(units.values(), key=lambda code: (codes == code).sum())
            self.refuse((codes == odd).argmax(), "is not in the unit of the other cells. Use one")
        return values[codes], next(iter(units), "") or self.unit

    def _readings(self, digits: Any, decimal: str | None) -> set[float]:
        if not isinstance(digits, str):
            return {digits}
        marks = decimal or ("." if self.point_likely and "," not in digits else ".,")
        return {value for mark in marks if (value := _number(digits, mark)) is not None}

    def times(self, date_format: str | None = None) -> tuple[np.ndarray, str]:
        """Numbers, dates or durations."""
        if self.cells.dtype.kind in "mM":
            return self.cells, ""
        if date_format is None and not any(_is_calendar(cell) for cell in self.filled[:1]):
            return self._numbered_dates() if self.header.lower() == "date" else self.numbers()
        codes, distinct = self._distinct
        texts = pd.Series([None if _is_missing(cell) else str(cell) for cell in distinct])
        first = str(self.filled[0])
        if date_format is None and re.fullmatch(r"(-?\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?", first):
            readings = [pd.to_timedelta(texts, errors="coerce")]
        else:
            formats = [date_format] if date_format else _date_formats(first)
            readings = [_dates(texts, layout) for layout in formats]
        fewest = min(reading.isna().sum() for reading in readings)
        best = [reading for reading in readings if reading.isna().sum() == fewest]
        unread = (best[0].isna() & texts.notna()).to_numpy()[codes]
        advice = 'Pass date_format=, such as "%d/%m/%Y" or "%H:%M"'
        if unread.any():
            self.refuse(unread.argmax(), f"is not a time in a known form. {advice}")
        for other in best[1:]:
            if not other.equals(best[0]):
                row = (other != best[0]).to_numpy()[codes].argmax()
                self.refuse(row, f"can be read with the day or the month first. {advice}")
        return best[0].to_numpy()[codes], ""

    def _numbered_dates(self) -> tuple[np.ndarray, str]:
        """Dates written as 20240312, or as the days since 1900 that spreadsheets count."""
        values, unit = self.numbers()
        if ((values > 20_000) & (values < 80_000)).all():
            dates = pd.to_datetime(values, unit="D", origin="1899-12-30")
            return dates.round("ms").to_numpy(), ""
        if ((values > 1e7) & (values < 3e7)).all():
            return replace(self, cells=values.astype(int)).times("%Y%m%d")
        return values, unit

    def labels(self) -> np.ndarray:
        """The cells as names of members: whole numbers, numbers, or text."""
        if not self.is_numeric:
            codes, distinct = self._distinct
            texts = np.array([unicodedata.normalize("NFC", str(c)) for c in distinct])[codes]
            self.require((texts != "") & ~pd.isna(self.cells))
            return texts
        values = self.numbers()[0]
        self.require(~np.isnan(values))
        return values.astype(int) if (values % 1 == 0).all() and values.max() < 2**53 else values

    def require(self, present: np.ndarray) -> None:
        if not present.all():
            self.refuse(present.argmin(), "leaves the row without its place. Fill it or delete it")

    def refuse(self, row: Any, cause: str) -> NoReturn:
        cell = str(self.cells[row])[:40]
        raise FieldError(f"row {self.lines[row]}, column {self.header!r}: {cell!r} {cause}.")


def _is_missing(cell: Any) -> bool:
    return cell.lower() in _MISSING if isinstance(cell, str) else bool(pd.isna(cell))


def _is_calendar(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_DATE.fullmatch(cell[:80])) and Column._quantity(cell) is None
    return isinstance(cell, datetime.date | datetime.time | datetime.timedelta)


def _date_formats(example: str) -> list[str]:
    match = re.match(r"(\d{1,4})([-/.])\d{1,2}\2(\d{2,4})", example)
    if match is None:
        return ["mixed" if re.search(r"[A-Za-z]{3}.*\d{4}", example) else "ISO8601"]
    if len(match[1]) == 4:
        return ["ISO8601"]
    year = "%Y" if len(match[3]) == 4 else "%y"
    orders = [("%d", "%m", year)] + [("%m", "%d", year)] * (match[2] != ".")
    return [match[2].join(order) + "*" for order in orders]


def _dates(texts: pd.Series, layout: str) -> pd.Series:
    """A layout that ends in * may be followed by any time of day."""
    layouts = [layout[:-1] + clock for clock in _CLOCKS] if layout.endswith("*") else [layout]
    dates = pd.Series(pd.NaT, index=texts.index, dtype="datetime64[us]")
    for each in layouts:
        try:
            parsed = pd.to_datetime(texts, format=each, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise FieldError(f"date_format={layout!r} cannot be used ({error}).") from None
        dates = dates.fillna(parsed.dt.tz_localize(None))
    return dates
