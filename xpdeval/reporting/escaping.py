"""Any name as text that Markdown or a spreadsheet prints, and does not obey."""

from __future__ import annotations

import os
import re
from pathlib import Path

import pandas as pd

from xpdeval._files import written
from xpdeval._text import one_line

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


def for_markdown(text: str) -> str:
    r"""
    >>> print(for_markdown("<b>a|b</b> u_xx _1"))
    &lt;b&gt;a\|b&lt;/b&gt; u_xx \_1
    """
    entities = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is never emphasis.
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", entities)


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
    written(csv_text(table, "\t" if Path(path).suffix.lower() == ".tsv" else ","), path)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
