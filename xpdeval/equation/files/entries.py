"""What each kind of file yields: an equation's source with its name and its place in the file."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xpdeval.equation.errors import EquationError

OPTIONS = ("fields", "dims", "params", "format", "threshold")
# The headings of columns and the keys of records, most telling first.
NAME_KEYS = ("name", "candidate", "model", "id", "label", "title")
EQUATION_KEYS = ("equation", "pde", "expression", "formula", "eq", "text", "rhs", "printed")


@dataclass(frozen=True)
class Entry:
    source: Any
    name: str | None = None
    place: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)


def decoded(data: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252, any line ending."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data[1:200:2].count(0) > len(data[:200]) / 3:
        encodings = ["utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding).rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if "\x00" not in text:
            # Text pasted from a terminal or a chat brings colour codes or a code fence with it.
            return re.sub(r"(?m)\x1b\[[0-9;]*m|^```\w*$", "", re.sub(r"\r\r?\n|\r", "\n", text))
    raise EquationError("This is not a text file. Save the equations as text, CSV, JSON or TOML.")
