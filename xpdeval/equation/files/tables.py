"""Equations in a table: a row for each equation, a row for each term, or a column for each term."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from xpdeval.equation.errors import EquationError
from xpdeval.equation.files.records import EQUATION_KEYS, NAME_KEYS, FileEntry
from xpdeval.tables.columns import Column, is_value
from xpdeval.tables.numbers import decimal_mark, plain
from xpdeval.tables.rows import Rows, text_table
from xpdeval.tables.workbook import require_computed

_TERM_KEYS = ("term", "feature")
_COEFFICIENT_KEYS = ("coefficient", "coef", "coeff", "value", "weight")
_REMARK_KEYS = ("remark", "note", "comment", "description")
_VARIABLE_KEYS = ("variable", "lhs", "field")
# "#" may still head a column, and "#1" name a candidate.
_COMMENT = r"\s*#+\s*(?=[^\d\s#,;|])"
_POINTS = "Save the table with decimal points and no thousands separators"
_EMPTY = ("", "-", "–", "—")
# A cell in the rule under a Markdown header, and one in a row of units.
_RULE = re.compile(r"[-–—:]*")
_UNITS = re.compile(rf"{_RULE.pattern}|[(\[](?:(?:[^\W\d]|%|1/)[^_]*|[-–—1])[)\]]")


class Row(NamedTuple):
    number: int
    cells: tuple[str, ...]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))


def csv_entries(text: str) -> Iterator[FileEntry]:
    # Under a lone heading, commas and semicolons belong to the equations.
    lone = re.search(rf'(?im)^"?({"|".join(EQUATION_KEYS)})s?"?\n+.*=', text[:2000])
    return table_entries(text_table(text, "\t" if lone else "\t;,|", _COMMENT).rows)


def _clean(cell: str) -> str:
    """A spreadsheet guards text that starts with a sign by an apostrophe, or as ="..."."""
    cell = re.sub(r"""\A\s*(?:="(.*)"|'(.*)'|'(.*))\s*\Z""", r"\1\2\3", cell, flags=re.DOTALL)
    return re.sub("[\ufeff\u200b]", "", cell).strip()


def frame_entries(frame: Any) -> Iterator[FileEntry]:
    """A DataFrame's index is one more column, unless it just counts the rows."""
    if frame.attrs.get("lhs") and list(frame) == ["variable", "term", "coefficient"]:
        return iter([FileEntry(frame)])
    if frame.index.name or frame.index.dtype.kind not in "iu":
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return table_entries(dict(enumerate(map(tuple, [frame.columns, *cells]), 1)))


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


def table_entries(table: Rows) -> Iterator[FileEntry]:
    require_computed(table.values())
    rows = [Row(number, tuple(_clean(str(c)) for c in cells)) for number, cells in table.items()]
    rows = [row for row in rows if row.width and not re.match(_COMMENT, row.cells[0])]
    if not rows:
        return iter(())
    start = _header_index(rows)
    if start is None:
        widest = max(row.width for row in rows)
        rows = list(dropwhile(lambda row: row.width < max(widest - 1, min(widest, 2)), rows))
        if any("=" in cell for cell in rows[0].cells):
            last = max(k for k, cell in enumerate(rows[0].cells) if "=" in cell)
            titles = ("name",) * (last > 0) + ("",) * (last - 1) + ("equation",)
            rows = [Row(0, titles), *rows]
    header, *body = rows[start or 0 :]
    body = [row for row in body if row.cells != header.cells]
    term = _column(header, _TERM_KEYS)
    whole = _column(header, EQUATION_KEYS) if term is None else None
    # An equation may stand in brackets, as a unit does.
    if body and all(map((_UNITS if whole is None else _RULE).fullmatch, body[0].cells)):
        del body[0]
    last = max(k for k, cell in enumerate(header.cells) if cell)
    for row in body:
        if any(row.cells[last + 1 :]):
            raise EquationError(
                f"Row {row.number} has more cells than the header. "
                "Put quotes around a cell that holds the separator."
            )
    return (
        _by_coefficient(header, body, term) if whole is None else _by_equation(header, body, whole)
    )


def _named(header: Row, body: list[Row], keys: Sequence[str] = NAME_KEYS) -> list[tuple[str, Row]]:
    """Each row's candidate; a blank, as under a merged cell, continues the one above."""
    column = _column(header, keys)
    if column is None and not header.cells[0]:
        column = 0
    named: list[tuple[str, Row]] = []
    spellings: dict[str, str] = {}
    in_parts = _column(header, (*_TERM_KEYS, *_VARIABLE_KEYS)) is not None
    for row in body:
        name = unicodedata.normalize("NFC", row.cell(column)) or (named[-1][0] if named else "")
        spelling = plain(name).casefold().rstrip(". ")
        if spelling == "total":
            raise EquationError(f"Row {row.number} seems to be a total. Delete it, or rename it.")
        if in_parts and (first := spellings.setdefault(spelling, name)) != name:
            raise EquationError(
                f"Row {row.number}: {name!r} may or may not be the candidate {first!r}. "
                "Spell them alike, or tell them further apart."
            )
        named.append((name, row))
    return named


def _by_equation(header: Row, body: list[Row], column: int) -> Iterator[FileEntry]:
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
        yield FileEntry(
            source, key if isinstance(key, str) else None, f"row {rows[0].number}", options
        )


def _by_coefficient(header: Row, body: list[Row], term: int | None) -> Iterator[FileEntry]:
    """A cell for each coefficient. Its row or its heading names its term, and its candidate."""
    keys = NAME_KEYS if term is None else (*NAME_KEYS, "equation")
    name, variable = _column(header, keys), _column(header, _VARIABLE_KEYS)
    lone = None if term is None else _column(header, _COEFFICIENT_KEYS)
    if lone is None:
        others = (name if term is None else term, variable, _column(header, _REMARK_KEYS))
        columns = [k for k, title in enumerate(header.cells) if title and k not in others]
    else:
        columns = [lone]
    if term is None and not any(is_value(row.cell(k)) for row in body for k in columns):
        raise EquationError(
            f"The columns are {', '.join(map(repr, header.cells[:8]))}. A table needs one called "
            "equation; or term and coefficient; or a column of numbers for each term."
        )
    numbers = _coefficients(header, body, columns)
    by_heading, anonymous = term is not None and lone is None, term is not None and name is None
    candidates: dict[str | int, dict[str, dict[str, Any]]] = {}
    for key, row in [("", row) for row in body] if anonymous else _named(header, body, keys):
        if not by_heading and not any(map(row.cell, columns)):
            raise EquationError(f"Row {row.number} has no coefficient. Write 0, or delete it.")
        for k in columns:
            owner = header.cells[k] if by_heading else key or (row.number if term is None else 0)
            law = candidates.setdefault(owner, {}).setdefault(row.cell(variable), {})
            if not (label := header.cells[k] if term is None else row.cell(term)):
                raise EquationError(f"Row {row.number} lacks its term.")
            if label in law:
                raise EquationError(
                    f"Row {row.number} repeats the term {label}. Tell candidates apart in a "
                    "column called name, and fields in one called variable."
                )
            law[label] = numbers[k][row.number]
    return (FileEntry(laws, k if isinstance(k, str) else None) for k, laws in candidates.items())


def _coefficients(header: Row, body: list[Row], columns: list[int]) -> dict[int, dict[int, Any]]:
    """By column and row number. A blank is zero, and accountants bracket a negative number."""
    lines = np.array([row.number for row in body])
    cells = np.array([[row.cell(k) for row in body] for k in columns], object)
    cells[np.isin(cells, _EMPTY)] = "0"
    cells.flat[:] = [re.sub(r"\A\(([\d.,]+)\)\Z", r"-\1", cell) for cell in cells.flat]
    decimal, found = decimal_mark(cells.flat), {}
    for k, own in zip(columns, cells, strict=True):
        column = Column(header.cells[k], own, lines, decimal=decimal, advice=_POINTS)
        values, unit = column.numbers()
        if unit or np.isnan(values).any():
            column.refuse(np.isnan(values).argmax(), "is not a number")
        found[k] = dict(zip(lines.tolist(), values.tolist(), strict=True))
    return found
