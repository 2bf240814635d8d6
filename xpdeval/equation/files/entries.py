"""What each kind of file yields: an equation's source with its name and its place in the file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
