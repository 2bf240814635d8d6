"""A table as a file that is safe to open in a spreadsheet."""

from __future__ import annotations

import os
import re
from pathlib import Path

import pandas as pd

from xpdeval._files import replacing

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe; numbers stay numbers.

    >>> csv_text(pd.DataFrame({"candidate": ["=1+1"], "value": [-2.5]})).splitlines()
    ['candidate,value', "'=1+1,-2.5"]
    """
    inert = table.rename(columns=_inert)
    for position, dtype in enumerate(inert.dtypes):
        if dtype.kind == "O":
            inert.isetitem(position, inert.iloc[:, position].astype(object).map(_inert))
    # With these line ends a lone carriage return in a cell is quoted too, and cannot start a row.
    return str(inert.to_csv(index=False, sep=separator, lineterminator="\r\n"))


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `csv_text` as UTF-8, whole or not at all; a .tsv file is separated by tabs."""
    text = csv_text(table, "\t" if Path(path).suffix.lower() == ".tsv" else ",")
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
