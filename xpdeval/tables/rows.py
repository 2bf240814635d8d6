"""The cells of a text table, however it was saved."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from xpdeval.tables import TableError

# The cells of each row that is not blank, by its number in the file. An empty cell is "".
Row = tuple[Any, ...]
Rows = dict[int, Row]

_HEADER_LINES = 500
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 20_000
# A name with its unit, or with its time as COMSOL writes it, is one heading despite its spaces.
_UNIT = r" ++[(\[](?![-+]?[\d.]{2}|\d[-+])(?:[^()\[\]]|\([^()]*\)){1,40}[)\]]"
_AT_TIME = r" ++@ (?:\S+[,;] )*\S+"
_SPACED_HEADING = re.compile(rf"(?<!\S)[^\W\d]\S{{0,80}}(?:{_UNIT}(?:{_AT_TIME})?|{_AT_TIME})")
_COMMENT = r"\s*(#(?![A-Z/0]+[!?]|N/A)|%)+\s*"


@dataclass(frozen=True)
class TextTable:
    rows: Rows
    separator: str
    comments: str


def text_table(text: str, separators: str = "\t;|, ", comment: str = _COMMENT) -> TextTable:
    r"""The text split by the one of `separators` that fits it, or that Excel's first line declares.

    >>> text_table("# A note\na;b\n\n1,5;2\n")
    TextTable(rows={2: ('a', 'b'), 4: ('1,5', '2')}, separator=';', comments='A note\n')
    """
    if stated := re.match(r'"?sep=(.)"?(?=\n)', text, re.IGNORECASE):
        separators, text = stated[1] if separators[1:] else separators, text[stated.end() :]
    lines = io.StringIO(text).readlines()
    comments = _blank_comments(lines, re.compile(comment))
    separator = _sniffed(lines, separators) if separators[1:] else separators
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
        lines[:_HEADER_LINES] = map(_with_quoted_headings, lines[:_HEADER_LINES])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        stripped = ((reader.line_num, tuple(map(str.strip, row))) for row in reader)
        return TextTable({n: row for n, row in stripped if any(row)}, separator, comments)
    except csv.Error as error:
        raise TableError(f"row {reader.line_num} is not valid CSV ({error}).") from None


def _sniffed(lines: list[str], separators: str) -> str:
    from clevercsv import Detector

    # The last lines are clear of any title, and spaces that align columns are no empty cells.
    last = [re.sub(" +", " ", line.strip(" \n")) for line in lines if line.strip()][-2000:]
    count = min(_SNIFFED_LINES, 3 + _SNIFFED_CHARACTERS // max(map(len, last), default=1))
    dialect = Detector().detect("\n".join(last[-count:]), delimiters=separators)
    return (dialect and dialect.delimiter) or ","


def _with_quoted_headings(line: str) -> str:
    return line if '"' in line else _SPACED_HEADING.sub(r'"\g<0>"', line)


def _blank_comments(lines: list[str], comment: re.Pattern[str]) -> str:
    """Take out the comments, but for the header that numpy.savetxt writes as one."""
    comments: dict[int, str] = {}
    started = False
    for index, line in enumerate(lines):
        if mark := comment.match(line):
            comments[index], lines[index] = line[mark.end() :], "\n"
        elif not started and line.strip():
            started = True
            if comments and re.match(r"\s*[-+.]?\d", line):
                last, header = comments.popitem()
                lines[last] = header
    return "".join(comments.values())
