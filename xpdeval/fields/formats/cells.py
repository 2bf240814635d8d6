"""The cells of a text table or a spreadsheet, however it was saved."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xpdeval._decoding import decoded, stated_separator
from xpdeval._extras import require
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.names import find
from xpdeval.fields.formats.stored import decoding

# The cells of each row that is not blank, by its number in the file. An empty cell is "".
Row = tuple[Any, ...]
Rows = dict[int, Row]

_SEPARATORS = ("\t", ";", "|", ",", " ")
_HEADER_LINES = 500
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# A name with its unit, or with its time as COMSOL writes it, is one heading despite its spaces.
_UNIT = r" ++[(\[](?![-+]?[\d.]{2}|\d[-+])[^()\[\]]{1,40}[)\]]"
_AT_TIME = r" ++@ \S+"
_SPACED_HEADING = re.compile(rf"(?<!\S)[^\W\d]\S{{0,80}}(?:{_UNIT}(?:{_AT_TIME})?|{_AT_TIME})")
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%)+\s*")


def text_rows(path: Path, hints: Hints) -> tuple[Rows, str]:
    """The rows of a delimited text file, and its separator."""
    try:
        stated, text = stated_separator(decoded(path.read_bytes(), hints.encoding))
    except UnicodeError as error:
        raise FieldError(f"{error}. If it is a table, pass encoding=.") from None
    lines = io.StringIO(text).readlines()
    separator = _SEPARATOR_NAMES.get(hints.separator or "", hints.separator) or stated
    _blank_comments(lines)
    separator = separator or _separator([line for line in lines[:2000] if line.strip()])
    if len(separator) != 1:
        raise FieldError(f'separator={separator!r} must be one character, "tab" or "space".')
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
        lines[:_HEADER_LINES] = map(_with_quoted_headings, lines[:_HEADER_LINES])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with decoding("a table"):
        stripped = ((reader.line_num, tuple(map(str.strip, row))) for row in reader)
        return {number: row for number, row in stripped if any(row)}, separator


def _with_quoted_headings(line: str) -> str:
    return line if '"' in line else _SPACED_HEADING.sub(r'"\g<0>"', line)


def _blank_comments(lines: list[str]) -> None:
    """Blank comments, but for the header that numpy.savetxt writes as a comment."""
    last_comment = None
    started = False
    for index, line in enumerate(lines):
        if started and line[0].isalnum():
            continue
        if mark := _COMMENT.match(line):
            last_comment, lines[index] = (index, line[mark.end() :]), "\n"
        elif line.strip() and not started:
            started = True
            if last_comment and re.match(r"\s*[-+.]?\d", line):
                lines[last_comment[0]] = last_comment[1]


def _separator(lines: list[str]) -> str:
    """The first separator that splits most lines into the same number of cells."""
    shares = {}
    for separator in _SEPARATORS:
        with decoding("a table"):
            rows = csv.reader(
                map(str.strip, lines) if separator == " " else lines,
                delimiter=separator,
                skipinitialspace=True,
            )
            counts = Counter(len(row) for row in rows)
        shares[separator] = max((n for width, n in counts.items() if width > 1), default=0)
    return next(s for s in _SEPARATORS if shares[s] >= 0.7 * max(shares.values()))


def sheets(path: Path, hints: Hints) -> Iterator[tuple[str, Rows]]:
    """The rows of the chosen sheet of a workbook, or else of each that is in use."""
    openpyxl = require("openpyxl", extra="excel")
    with decoding("an .xlsx workbook"), warnings.catch_warnings(), path.open("rb") as stream:
        # They are about styles and extensions, which say nothing of the values.
        warnings.simplefilter("ignore")
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        names = [sheet.title for sheet in book.worksheets]
        if isinstance(hints.sheet, int) and 0 <= hints.sheet < len(names):
            names = [names[hints.sheet]]
        elif hints.sheet is not None:
            names = [find(str(hints.sheet), names, hint="sheet")]
        found = {name: _sheet_rows(book[name]) for name in names}
    return ((name, rows) for name, rows in found.items() if rows)


def _sheet_rows(sheet: Any) -> Rows:
    # Some programs state a wrong size for their sheets, which would cut the table short.
    sheet.reset_dimensions()
    rows = {}
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        row = ["" if v is None else v.strip() if isinstance(v, str) else v for v in values]
        if any(cell != "" for cell in row):
            rows[number] = row
    width = max(map(len, rows.values()), default=0)
    return {number: (*row, *[""] * (width - len(row))) for number, row in rows.items()}
