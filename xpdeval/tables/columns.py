"""A column of cells as numbers or times. What can be read two ways is refused."""

from __future__ import annotations

import datetime
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from xpdeval.tables import TableError
from xpdeval.tables.numbers import decimal_mark, is_quantity, plain, quantities

_MISSING = {"", "nan", "na", "n/a", "#n/a", "n.a.", "null", "none", "missing", "-", "--", "–", "—"}
_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:\b|T).*|\d+:\d\d.*|.*\b[A-Z][a-z]{2,8}\b.*\d{4}.*"
)
_COMPLEX = re.compile(r"\(?([-+\d.,eE]*\d\.?)[ij]\)?")


def is_value(cell: Any) -> bool:
    """Whether a cell looks like a number or a time, and so not like a name."""
    if not isinstance(cell, str):
        return True
    return len(cell) < 80 and (is_quantity(cell) or bool(_DATE.fullmatch(cell)))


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
    advice: str = 'Pass decimal="." or decimal=","'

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
        if self._plain_numbers is not None:
            return True
        read = self._readings.dropna(subset=[".", ","], how="all")
        counts = np.bincount(self._distinct[0])
        # Wells called 1A, 1B and 1C are labels, not quantities in three units.
        alike = (read.unit == "").any() or read.unit.nunique() == 1
        return alike and counts[read.index].sum() > counts[self._readings.index].sum() / 2

    @cached_property
    def _plain_numbers(self) -> np.ndarray | None:
        if self.cells.dtype.kind != "O":
            return self.cells if self.cells.dtype.kind in "biufc" else None
        if (self.decimal or ("." if self.point_likely else decimal_mark(self.cells))) != ".":
            return None
        # Python reads 1_2 as twelve.
        if "_" in "".join(cell for cell in self.cells if isinstance(cell, str)):
            return None
        try:
            return np.where(self.cells == "", np.nan, self.cells).astype(float)
        except (TypeError, ValueError):
            return None

    @cached_property
    def _readings(self) -> pd.DataFrame:
        """For each distinct cell that is not missing, its value under either mark, and its unit."""
        cells = pd.Series(self._distinct[1], dtype=object)
        cells = cells[[not _is_missing(cell) for cell in cells]]
        exact = np.array([_exact(cell) for cell in cells])
        texts = [str(cell) for cell in cells.where(np.isnan(exact), "")]
        (point, unit), (comma, other) = (quantities(texts, mark) for mark in ".,")
        read = {".": point, ",": comma}
        read = {mark: np.where(np.isnan(exact), values, exact) for mark, values in read.items()}
        return pd.DataFrame(read | {"unit": np.where(unit == "", other, unit)}, cells.index)

    def numbers(self) -> tuple[np.ndarray, str]:
        """The values, NaN where missing, and their unit."""
        values, unit = self._plain_numbers, self.unit
        if values is None:
            values, unit = self._parsed()
        if np.isinf(values).any():
            self.refuse(np.isinf(values).argmax(), "is not finite. Empty the cell if it is missing")
        return values, unit

    def _parsed(self) -> tuple[np.ndarray, str]:
        (codes, distinct), read = self._distinct, self._readings
        decimal = self.decimal or decimal_mark(distinct)
        values = read[decimal] if decimal else read["."].fillna(read[","])
        doubtful = values.notna() & read[","].notna() & (values != read[","]) & (not decimal)
        if self.point_likely:
            doubtful &= np.array(["," in str(cell) for cell in distinct[read.index]], bool)
        usual = read.unit.reindex(codes).mode().get(0, "")
        for faulty, cause in (
            (values.isna(), "is not a number. Correct it, or empty the cell"),
            (doubtful, f"is either a decimal or a number of thousands. {self.advice}"),
            (read.unit != usual, "is not in the unit of the other cells. Use one"),
        ):
            if faulty.any():
                self.refuse((codes == faulty.idxmax()).argmax(), cause)
        return values.reindex(codes).to_numpy(), usual or self.unit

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
        elif date_format is None and (order := re.match(r"\d\d?([-/.])\d\d?\1\d\d", first)):
            # To pandas the order is only a wish, so a date that it turned round is not read.
            leading = pd.to_numeric(texts.str.extract(r"^(\d+)")[0])
            parts = ["day"] + ["month"] * (order[1] != ".")
            both = {part: _dates(texts, "mixed", dayfirst=part == "day") for part in parts}
            readings = [d.where(getattr(d.dt, part) == leading) for part, d in both.items()]
        else:
            worded = re.search(r"[A-Za-z]{3}.*\d{4}|^\d{4}[/.]", first)
            readings = [_dates(texts, date_format or ("mixed" if worded else "ISO8601"))]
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
        raise TableError(f"row {self.lines[row]}, column {self.header!r}: {cell!r} {cause}.")


def _is_missing(cell: Any) -> bool:
    return cell.lower() in _MISSING if isinstance(cell, str) else bool(pd.isna(cell))


def _is_calendar(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_DATE.fullmatch(cell[:80])) and not is_quantity(cell[:80])
    return isinstance(cell, datetime.date | datetime.time | datetime.timedelta)


def _exact(cell: Any) -> Any:
    """The value of a cell that no decimal mark bears on: a number, or the text of a complex one."""
    if isinstance(cell, str) and (imaginary := _COMPLEX.fullmatch(plain(cell).replace(" ", ""))):
        with suppress(ValueError):
            return complex(imaginary[1].replace(",", ".") + "j")
    return cell if isinstance(cell, int | float | complex | np.number) else np.nan


def _dates(texts: pd.Series, layout: str, *, dayfirst: bool = False) -> pd.Series:
    try:
        dates = pd.to_datetime(texts, format=layout, dayfirst=dayfirst, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise TableError(f"date_format={layout!r} cannot be used ({error}).") from None
    return dates.dt.tz_localize(None)
