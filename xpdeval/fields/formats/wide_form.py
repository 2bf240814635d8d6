"""Wide tables: one axis runs down a column, and the other along the header."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.names import axis_of, find, listed, split_unit, unit_of
from xpdeval.tables.columns import Column, is_value
from xpdeval.tables.numbers import decimal_mark

_PREFIXED = re.compile(
    r"(?:([^@]+?)\s*@\s*|(\w+)\s*\(\s*)?([^\W\d_]+)(?:\s*[=:]\s*|[ _])([-+.\d][^()]*)\)?"
)
# COMSOL writes the parameters of a run after its time.
_SWEPT = re.compile(r"([^@]+@ t=[^=]+)[,;] ?(\w+=.*)")
_TIME_UNIT = re.compile(r"[mµμn]?s|sec|min|h|hrs?|hours?|d|days?")


class _Position(NamedTuple):
    axis: str | None
    value: Any
    quantity: str = ""


def lengthened(
    columns: list[Column], labels: list[Any], hints: Hints, across: str | None
) -> tuple[list[Column], Hints]:
    """The same table in long form, which it may be already.

    `across` is the axis along the header, where that is known beforehand.
    """
    swept = [_SWEPT.fullmatch(str(label)[:200]) for label in labels]
    if len(sweep := {match[2] for match in swept if match}) > 1:
        raise FieldError(
            f"it holds a parameter sweep ({listed(sorted(sweep), 3)}). Export one run."
        )
    positions = [_position(m[1] if m else label) for m, label in zip(swept, labels, strict=True)]
    spread = [i for i, position in enumerate(positions) if position]
    if len(spread) < 2:
        spread = _unlabelled_spread(columns, hints)
    if len(spread) < 2:
        return columns, hints
    fixed = [column for i, column in enumerate(columns) if i not in spread]
    quantities: dict[str, list[int]] = {}
    for i in spread:
        quantities.setdefault(position.quantity if (position := positions[i]) else "", []).append(i)
    # "TC1 (x=0)" and "TC2 (x=1)" are two sensors of one quantity.
    if len({p[:2] for p in positions if p}) == len(quantities) == len(spread):
        quantities = {"": spread}
    spread = next(iter(quantities.values()))
    stated, *others = ([p[:2] for i in own if (p := positions[i])] for own in quantities.values())
    if any(other != stated for other in others):
        raise FieldError(f"{listed(quantities)} are not headed by the same points. Export one.")
    across = across or next((axis for axis, _ in stated if axis), None)
    cells = np.array([cell for _, cell in stated], dtype=object)
    line = np.full(len(stated), columns[0].lines[0] - 1)
    header = replace(columns[0], header="headers", cells=cells, lines=line, unit="")
    key, down, across = _orientation(fixed, header, hints, across)
    for column in columns[columns.index(key) + 1 :]:
        if column not in fixed or not column.is_numeric:
            continue
        if not column.header or len(column.filled) > len(column.cells) / 2:
            raise FieldError(
                f"the column headed {column.header!r} is not at a value of {across}, as its "
                "neighbours are. Correct its header, or delete it."
            )
    points, unit = hints.points(across, len(spread)), ""
    if points is None:
        points, unit = header.times(hints.date_format) if across == "t" else header.numbers()
    lines = np.repeat(key.lines, len(spread))
    kept = [replace(c, header=down) if c is key else c for c in fixed if c is key or c.header]
    long = [replace(c, cells=np.repeat(c.cells, len(spread)), lines=lines) for c in kept]
    long.append(Column(across, np.tile(points, len(key.lines)), lines, unit))
    # Headers that name no quantity leave that to the user.
    names = [quantity or next(iter(hints.variable), "u") for quantity in quantities]
    for name, own in zip(names, quantities.values(), strict=True):
        # The decimal mark that one column of a quantity proves is that of all.
        decimal = key.decimal or decimal_mark(cell for i in own for cell in columns[i].cells)
        read = {i: replace(columns[i], decimal=decimal).numbers() for i in own}
        units = {unit for i, (_, unit) in read.items() if unit != unit_of(columns[i].header)}
        units |= {unit_of(position.quantity) for i in own if (position := positions[i])}
        if len(units - {""}) > 1:
            raise FieldError(f"its columns are in {listed(sorted(units - {''}))}. Use one unit.")
        values = [numbers for numbers, _ in read.values()]
        long.append(Column(name, np.column_stack(values).ravel(), lines, unit_of(name)))
    chosen = tuple(hints.fields(names) or names)
    cleared: dict[str, Any] = {down: None, across: None, f"d{across}": None}
    date_format = hints.date_format if down == "t" else None
    return long, replace(hints, variable=chosen, date_format=date_format, **cleared)


def _position(label: Any) -> _Position | None:
    """What a header such as 0.5, "Day 3", "x=0.5" or "T (K) @ t=2" says."""
    if is_value(label):
        return _Position(None, label)
    match = _PREFIXED.fullmatch(str(label)[:200])
    if match and (axis := axis_of(match[3])) and is_value(match[4].strip()):
        value = f"{match[4].strip()} {unit_of(match[3])}".strip()
        return _Position(axis, value, match[1] or match[2] or "")
    return None


def _unlabelled_spread(columns: list[Column], hints: Hints) -> list[int]:
    """Columns such as "probe A" and "probe B" are points too, if the user says where they are."""
    headers = [column.header for column in columns]
    named = [find(name, headers, hint="ensemble") for name in hints.ensemble]
    named += hints.named_axes(headers).values()
    present = [axis_of(header) for header in headers]
    if not any(hints.gives_points(axis) and axis not in present for axis in "tx"):
        return []
    if hints.gives_points("t") and "y" in present:
        return []
    others = (i for i, header in enumerate(headers) if header not in ("", *named))
    return [i for i in others if columns[i].is_numeric and not present[i]]


def _orientation(
    fixed: list[Column], header: Column, hints: Hints, across: str | None
) -> tuple[Column, str, str]:
    """The column that holds an axis, that axis, and the one along the header."""
    if not fixed:
        raise FieldError("its header is all numbers, and no column is left for the other axis.")
    headers = [column.header for column in fixed]
    # A corner cell such as "t\x" names the rows, then the columns.
    corners = [re.split(r"\s*[\\/]\s*", name) for name in headers]
    axes = [
        axis_of(parts[0]) if len(parts) == 2 and axis_of(parts[1]) else axis_of(name)
        for name, parts in zip(headers, corners, strict=True)
    ]
    for axis, name in hints.named_axes(headers).items():
        axes[headers.index(name)] = axis
    if hints.dims:
        if len(hints.dims) != 2 or not set(hints.dims) <= set("txyz"):
            raise FieldError('dims= must name the axes of its rows and columns, as in "t,x".')
        down, across = hints.dims
        return fixed[axes.index(down) if down in axes else 0], down, across
    if across is None and header.cells.size:
        unit = split_unit(f"x {str(header.cells[-1]).lstrip('0123456789.,+- ')}")[1]
        across = "t" if _TIME_UNIT.fullmatch(unit) else None
    found = {axis: column for axis, column in zip(axes, fixed, strict=True) if axis}
    if across is None and "t" in found and "x" in found:
        across = "y" if "y" not in found else "z"
        raise FieldError(f'its header holds numbers. If they are {across}, write "{across}=0.5".')
    across = across or ("x" if "t" in found else "t" if found else None)
    if across is None:
        raise FieldError(
            "it is a wide table that does not say which way time runs. Pass "
            'dims="t,x" if each row is a time, or dims="x,t" if each row is a position.'
        )
    down = "x" if across == "t" else "t"
    return found.get(down, fixed[0]), down, across
