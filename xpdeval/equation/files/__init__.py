"""Many equations from a file, a folder or a DataFrame."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xpdeval._decoding import decoded
from xpdeval._natural import natural_key
from xpdeval.equation.equation import Equation
from xpdeval.equation.errors import EquationError
from xpdeval.equation.files.records import (
    OPTIONS,
    FileEntry,
    json_entries,
    merged_options,
    toml_entries,
)
from xpdeval.equation.files.tables import csv_entries, frame_entries, table_entries
from xpdeval.equation.files.text import text_entries
from xpdeval.tables import TableError
from xpdeval.tables.workbook import sheets

MAX_FILE_BYTES = 20_000_000
_READERS = {
    **dict.fromkeys((".csv", ".tsv"), csv_entries),
    **dict.fromkeys((".json", ".jsonl"), json_entries),
    **dict.fromkeys((".txt", ".eq", ".eqn", ".pde", ".tex"), text_entries),
    ".toml": toml_entries,
}


def read_equations(path: Any, **options: Any) -> dict[str, Equation]:
    """The equations in a file, a folder or a DataFrame, by name.

    A file is text, CSV, TSV, xlsx, JSON or TOML. An equation with no name of its own takes the
    file's, with a number if there are several. The options are `Equation`'s, and those that the
    file gives for an equation come before them.
    """
    if unknown := sorted(set(options) - set(OPTIONS)):
        raise TypeError(f"{unknown[0]!r} is not an option. The options: {', '.join(OPTIONS)}.")
    if hasattr(path, "columns"):
        return _equations(path, "the table", "equation", options)
    path = Path(os.fspath(path)).expanduser()
    if not os.path.isdir(path):
        return _equations(path, str(path), path.stem, options)
    files = sorted(filter(_holds_equations, path.iterdir()), key=natural_key)
    if not files:
        raise EquationError(f"{path} holds no equation files ({', '.join(_READERS)}, .xlsx).")
    read = [(file, read_equations(file, **options)) for file in files]
    counts = Counter(name for _, found in read for name in found)
    return {
        f"{file.name}/{name}" if counts[name] > 1 else name: equation
        for file, found in read
        for name, equation in found.items()
    }


def _holds_equations(path: Path) -> bool:
    aside = path.name.startswith((".", "~$")) or path.stem.lower() in ("readme", "license")
    return path.is_file() and path.suffix.lower() in (*_READERS, ".xlsx") and not aside


def _file_entries(path: Path) -> Iterable[FileEntry]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise EquationError(f"The file cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise EquationError(f"The file passes the limit of {MAX_FILE_BYTES // 10**6} MB.")
    if data.startswith(b"PK\x03\x04"):
        return table_entries(next(filter(None, sheets(path, 10 * MAX_FILE_BYTES).values()), {}))
    try:
        text = decoded(data)
    except UnicodeError:
        raise EquationError(
            "This is not a text file. Save the equations as text, CSV, JSON or TOML, in UTF-8."
        ) from None
    return _READERS.get(path.suffix.lower(), text_entries)(text)


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except (EquationError, TableError) as error:
        raise EquationError(f"{place}: {error}") from None
    except RecursionError:
        raise EquationError(f"{place}: it is nested too deeply.") from None


def _equations(source: Any, where: str, stem: str, options: dict[str, Any]) -> dict[str, Equation]:
    with _placed(where):
        listed = list(_file_entries(source) if isinstance(source, Path) else frame_entries(source))
    if not listed:
        raise EquationError(f"There are no equations in {where}.")
    equations: dict[str, Equation] = {}
    for number, entry in enumerate(listed, 1):
        name = entry.name or (stem if len(listed) == 1 else f"{stem}_{number}")
        with _placed(
            ", ".join(filter(None, (where, entry.place, entry.name and repr(entry.name))))
        ):
            if name in equations:
                raise EquationError("there are two equations of this name.")
            equations[name] = Equation(entry.source, **merged_options(options, entry.options))
    return equations
