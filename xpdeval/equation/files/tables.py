"""Equations in a table: a row for each equation, a row for each term, or a column for each term."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xpdeval._decoding import stated_separator
from xpdeval.equation.errors import EquationError
from xpdeval.equation.files.entries import EQUATION_KEYS, NAME_KEYS, Entry
from xpdeval.equation.sources import TermLists

_TERM_KEYS = ("term", "feature")
_COEFFICIENT_KEYS = ("coefficient", "coef", "coeff", "value", "weight")
_VARIABLE_KEYS = ("variable", "lhs", "field")
_NUMBER = re.compile(r"[-+]?(?=[.,]?\d)[\d.,]++(?:[eE][-+]?\d++)?+")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_EMPTY = ("", "-", "–", "—")


@dataclass(frozen=True)
class Row:
    number: int
    cells: tuple[str, ...]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))


def csv_entries(text: str) -> Iterator[Entry]:
    """The separator is the one under which the file has a known header, or else the widest rows."""
    stated, text = stated_separator(text)
    readings = [_split(text, separator) for separator in stated or "\t;,|"]
    return table_entries(max(readings, key=_plausibility))


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return _kept([Row(reader.line_num, tuple(map(_clean, cells))) for cells in reader])
    except csv.Error as error:
        raise EquationError(f"Line {reader.line_num} is not valid CSV: {error}.") from None


def _clean(cell: str) -> str:
    """A spreadsheet guards text that starts with a sign by an apostrophe, or as ="..."."""
    cell = re.sub(r"""\A\s*(?:="(.*)"|'(.*)'|'(.*))\s*\Z""", r"\1\2\3", cell, flags=re.DOTALL)
    return re.sub("[\ufeff\u200b]", "", cell).strip()


def _kept(rows: list[Row]) -> list[Row]:
    """Without empty rows and comments; "#" may still head a column, and "#1" name a candidate."""
    return [row for row in rows if row.width and not re.match(r"#+\s*[^\d\s#]", row.cells[0])]


def _plausibility(rows: list[Row]) -> tuple[int, int]:
    start = _header_index(rows)
    if start is not None:
        header = rows[start]
        return header.width + 1, -sum(any(row.cells[len(header.cells) :]) for row in rows[start:])
    return 0, sorted(row.width for row in rows)[len(rows) // 2] if rows else 0


def frame_entries(frame: Any, *, header: bool = True) -> Iterator[Entry]:
    """A DataFrame's index is one more column, unless it just counts the rows."""
    if header and frame.attrs.get("lhs") and list(frame) == ["variable", "term", "coefficient"]:
        return iter([Entry(frame)])
    if header and (frame.index.name or frame.index.dtype.kind not in "iu"):
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    lines = [list(frame.columns), *cells] if header else cells
    rows = [Row(k, tuple(_clean(str(c)) for c in line)) for k, line in enumerate(lines, 1)]
    return table_entries(_kept(rows))


def _column(header: Row, keys: Sequence[str]) -> int | None:
    """A heading in any case, plural or not, with a unit after it or a word such as "name"."""
    titles = [re.sub(r"\s*[(\[].*|[\s_-]+(name|id)$|(?<!h)s$", "", c.lower()) for c in header.cells]
    for key in keys:
        if titles.count(key) > 1:
            exact = [k for k, cell in enumerate(header.cells) if cell.lower() == key]
            if len(exact) != 1:
                raise EquationError(f"Row {header.number} has two columns called {key}.")
            return exact[0]
        if key in titles:
            return titles.index(key)
    return None


def _header_index(rows: list[Row]) -> int | None:
    """The widest of the first rows that name a known column: a title may hold such a word too."""
    keys = (*EQUATION_KEYS, *_TERM_KEYS, *NAME_KEYS)
    found = [
        k
        for k, row in enumerate(rows[:20])
        if "=" not in "".join(row.cells) and _column(row, keys) is not None
    ]
    return max(found, key=lambda k: rows[k].width, default=None)


def table_entries(rows: list[Row]) -> Iterator[Entry]:
    if not rows:
        return iter(())
    start = _header_index(rows)
    if start is None:
        widest = max(row.width for row in rows)
        rows = rows[
            next(k for k, row in enumerate(rows) if row.width >= max(widest - 1, min(widest, 2))) :
        ]
        if any("=" in cell for cell in rows[0].cells):
            last = max(k for k, cell in enumerate(rows[0].cells) if "=" in cell)
            titles = ("name",) * (last > 0) + ("",) * (last - 1) + ("equation",)
            rows = [Row(0, titles), *rows]
    header, *body = rows[start or 0 :]
    body = [row for row in body if row.cells != header.cells]
    last = max(k for k, cell in enumerate(header.cells) if cell)
    for row in body:
        if any(row.cells[last + 1 :]):
            raise EquationError(
                f"Row {row.number} has more cells than the header. "
                "Put quotes around a cell that holds the separator."
            )
    if (term := _column(header, _TERM_KEYS)) is not None:
        return _by_term(header, body, term)
    if (equation := _column(header, EQUATION_KEYS)) is not None:
        return _by_equation(header, body, equation)
    return _by_candidate(header, body)


def _named(header: Row, body: list[Row], keys: Sequence[str] = NAME_KEYS) -> list[tuple[str, Row]]:
    """Each row's candidate; a blank, as under a merged cell, continues the one above."""
    column = _column(header, keys)
    if column is None and not header.cells[0]:
        column = 0
    named: list[tuple[str, Row]] = []
    for row in body:
        named.append((row.cell(column) or (named[-1][0] if named else ""), row))
    return named


def _by_equation(header: Row, body: list[Row], column: int) -> Iterator[Entry]:
    """Rows of one name are the laws of one system."""
    format, variable = _column(header, ("format",)), _column(header, _VARIABLE_KEYS)
    systems: dict[str | int, list[Row]] = {}
    for name, row in _named(header, body):
        if not row.cell(column):
            raise EquationError(f"Row {row.number} has no equation.")
        systems.setdefault(name or row.number, []).append(row)
    for key, rows in systems.items():
        source: Any = "; ".join(row.cell(column) for row in rows)
        if "=" not in source and all(row.cell(variable) for row in rows):
            source = {row.cell(variable): row.cell(column) for row in rows}
            if len(source) < len(rows):
                raise EquationError(f"{key} has two laws for one field.")
        options = {"format": rows[0].cell(format) or None}
        yield Entry(source, key if isinstance(key, str) else None, f"row {rows[0].number}", options)


def _by_term(header: Row, body: list[Row], term: int) -> Iterator[Entry]:
    """A row for each term, with one column of coefficients or one for each candidate."""
    coefficient, variable = _column(header, _COEFFICIENT_KEYS), _column(header, _VARIABLE_KEYS)
    columns = [k for k, title in enumerate(header.cells) if title and k not in (term, variable)]
    columns = columns if coefficient is None else [coefficient]
    numbers = _Numbers([row.cell(k) for row in body for k in columns])
    candidates: dict[str, dict[str | None, list[tuple[Any, Any]]]] = {}
    keys = (*NAME_KEYS, "equation")
    named = _named(header, body, keys) if _column(header, keys) is not None else None
    for name, row in named or [("", row) for row in body]:
        if not row.cell(term) or (coefficient is not None and not row.cell(coefficient)):
            raise EquationError(f"Row {row.number} lacks its term or its coefficient.")
        for k in columns:
            laws = candidates.setdefault(header.cells[k] if coefficient is None else name, {})
            pairs = laws.setdefault(row.cell(variable) or None, [])
            if any(row.cell(term) == seen for seen, _ in pairs):
                raise EquationError(
                    f"Row {row.number} repeats the term {row.cell(term)}. "
                    "Add a column called name for candidates, or variable for fields."
                )
            pairs.append((row.cell(term), numbers.read(row, k)))
    return (Entry(TermLists(laws), name or None) for name, laws in candidates.items())


def _by_candidate(header: Row, body: list[Row]) -> Iterator[Entry]:
    """A column for each term."""
    name, variable = _column(header, NAME_KEYS), _column(header, _VARIABLE_KEYS)
    columns = [k for k, title in enumerate(header.cells) if title and k not in (name, variable)]
    if not any(_NUMBER.fullmatch(row.cell(k).replace("−", "-")) for row in body for k in columns):
        raise EquationError(
            f"The columns are {', '.join(map(repr, header.cells[:8]))}. A table needs one called "
            "equation; or term and coefficient; or a column of numbers for each term."
        )
    numbers = _Numbers([row.cell(k) for row in body for k in columns])
    candidates: dict[str | int, dict[str | None, list[tuple[Any, Any]]]] = {}
    for key, row in _named(header, body):
        laws = candidates.setdefault(key or row.number, {})
        if (row.cell(variable) or None) in laws:
            raise EquationError(f"Row {row.number} repeats the name {key}.")
        laws[row.cell(variable) or None] = [
            (header.cells[k], numbers.read(row, k)) for k in columns
        ]
    return (Entry(TermLists(v), k if isinstance(k, str) else None) for k, v in candidates.items())


class _Numbers:
    """Coefficients with a decimal point or a decimal comma, as the whole table shows."""

    def __init__(self, cells: list[str]) -> None:
        self.point = any("." in cell and "," not in cell for cell in cells)
        self.comma = any("," in cell and not self._could_be_thousands(cell) for cell in cells)

    @staticmethod
    def _could_be_thousands(cell: str) -> bool:
        return re.fullmatch(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+", cell) is not None

    def read(self, row: Row, column: int) -> complex:
        cell = row.cell(column)
        text = re.sub(r"\s", "", cell).translate(_FULL_WIDTH).replace("−", "-").replace("–", "-")
        if cell in _EMPTY:
            return 0.0
        doubtful = not self.comma or self.point if "," in cell else self.comma
        if doubtful and self._could_be_thousands(text):
            raise EquationError(
                f"Row {row.number}: {cell} is either a decimal or a number of thousands. "
                "Save the table with decimal points and no thousands separators."
            )
        if grouped := re.fullmatch(r"[-+]?[1-9]\d{0,2}(?:([.,'])\d{3})+(?!\1)[.,]\d+", text):
            text = text.replace(grouped[1], "")
        # Accountants bracket a negative number; Python brackets a complex one.
        text = re.sub(r"\A\(([\d.,]+)\)\Z", r"-\1", text)
        try:
            return complex(re.sub(r"i(?=\)?\Z)", "j", text.replace(",", ".")))
        except ValueError:
            raise EquationError(f"Row {row.number}: {cell!r} is not a number.") from None
