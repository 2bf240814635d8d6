"""Long tables: a row per point, with columns for its time, its place, its labels and its values."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.names import find, identifier, listed, names_for, split_unit, squeezed
from xpdeval.fields.tidy import noted
from xpdeval.tables import TableError
from xpdeval.tables.columns import Column

_MEMBER = re.compile(r"(run|member|replicate|rep|sample|seed|trial|experiment|traj(ectory)?)(id)?")
_ROW_NUMBER = re.compile(r"|index|row|id|unnamed\d+")
_ERROR_BAR = re.compile(r"sd|std|stdev|stddev|se|sem|stderr|err|error|sigma|uncertainty")
_MOST_LABELS = 10
# With a new place in this share of its rows, a table is scattered however few times it has.
_MOST_NEW_PLACES = 0.9
# Scattered samples may meet by chance. With more repeats than this, they are of several runs.
_MOST_REPEATS = 0.25
# Below this share of filled points, rows are scattered samples and not a grid with gaps.
_LEAST_FILLED = 0.1
# Runs on different grids are padded to one, if that has no more points than this.
_MOST_PADDED = 2**27


@dataclass(frozen=True, eq=False)
class _Key:
    """A column that places its rows: row i lies at `levels[codes[i]]`."""

    column: Column
    codes: np.ndarray
    levels: np.ndarray
    unit: str = ""


def from_long(columns: Sequence[Column], hints: Hints) -> xr.Dataset:
    spare = _by_header(columns)
    chosen = [spare.pop(header) for header in dict.fromkeys(hints.fields(spare))]
    axes = _axes(spare, hints)
    named = [spare.pop(find(name, spare, hint="ensemble")) for name in hints.ensemble]
    named += [spare.pop(h) for h in list(spare) if _MEMBER.fullmatch(squeezed(h))]
    # Each scattered sample may have a name or a number of its own.
    scattered = _is_scattered(axes) and _places(axes.values()).duplicated().mean() < _MOST_REPEATS
    if scattered and not hints.ensemble:
        named = [column for column in named if len(set(column.cells)) < len(column.cells)]
    spare = {header: column for header, column in spare.items() if column.filled}
    members = [_label_key(column) for column in named]
    if scattered:
        for key in members:
            _require_members(key, len(key.codes))
    else:
        members = _members(members, spare, axes, has_values=bool(chosen))
    single = [key for key in members if len(key.levels) == 1 and not hints.ensemble]
    members = [key for key in members if key not in single]
    rest = [c for c in spare.values() if all(c is not key.column for key in members)]
    constants = [column for column in rest if _is_constant(column, members)]
    # A column that has error bars is a field, so what is no number in it must be named.
    for column in (c for c in rest if not (chosen or c.is_numeric) and _has_error_bars(c, rest)):
        column.numbers()
    chosen = chosen or _fields([c for c in rest if c not in constants]) or _fields(constants)
    if not chosen:
        raise FieldError("no column of numbers is left for the field. Name it with variable=.")
    if "t" not in axes and len(chosen) > 1 and not hints.variable:
        raise FieldError(_no_axis("t", spare))
    keys = {_name(key.column): key for key in members} | axes
    bars = [c for c in rest if c not in chosen and _is_error_bar(c, chosen) and _is_readable(c)]
    data = _on_grid([*chosen, *bars], keys).set_coords([_name(column) for column in bars])
    data = data.assign_coords({_name(key.column): key.levels[0] for key in single})
    if not hints.variable and (unused := [c.header for c in rest if c not in chosen + bars]):
        data = noted(data, f"left out the columns {listed(unused)}; variable= chooses others")
    # What pandas calls a melted table names its fields in a column.
    melted = [dim for dim in keys if squeezed(dim) in ("variable", "field", "quantity")]
    if melted and len(chosen) == 1 and keys[melted[0]].levels.dtype.kind == "U":
        values, names = data[_name(chosen[0])], keys[melted[0]].levels
        if melted[0] not in data.dims:
            own = values.drop_vars(melted[0])
            values = own.where(
                xr.DataArray(names, {melted[0]: names}) == values[melted[0]].variable
            )
        data = values.to_dataset(melted[0]).assign_attrs(data.attrs)
        data = data.rename({name: identifier(str(name)) for name in data.data_vars})
    return data


def _name(column: Column) -> str:
    return identifier(split_unit(column.header)[0])


def _by_header(columns: Sequence[Column]) -> dict[str, Column]:
    found: dict[str, Column] = {}
    for column in columns:
        counts = _ROW_NUMBER.fullmatch(squeezed(column.header)) and column.is_numeric
        counts = counts and (not column.header or len(column.filled) == len(column.cells))
        if counts and (column.numbers()[0] % 1 == 0).all():
            continue
        if not column.header and column.is_numeric:
            column.refuse(0, "stands in a column without a name. Name it or delete it")
        if column.header and found.setdefault(column.header, column) is not column:
            raise FieldError(f"two columns are called {column.header!r}. Rename one.")
    return found


def _axes(spare: dict[str, Column], hints: Hints) -> dict[str, _Key]:
    """Take the columns of the axes out of `spare`."""
    headers, named, axes = list(spare), hints.named_axes(spare), {}
    for axis in AXES:
        free = [header for header in spare if header not in named.values()]
        found = [named[axis]] if axis in named else names_for(axis, free)
        dates = [h for h in free if squeezed(h) == "date" and h not in found and axis == "t"]
        if len(found) > 1:
            raise FieldError(f"the columns {listed(found)} could each be {axis}. Pass {axis}=.")
        if not found:
            continue
        column = spare.pop(found[0])
        values, unit = column.times(hints.date_format) if axis == "t" else column.numbers()
        if dates and values.dtype.kind == "m":
            values = spare.pop(dates[0]).times(hints.date_format)[0] + values
        column.require(~pd.isna(values))
        if values.dtype.kind == "m":
            _require_one_day(column, values)
        codes, levels = _levels(values)
        points = hints.points(axis, len(levels))
        axes[axis] = _Key(column, codes, levels if points is None else points, unit)
    if not axes.keys() - {"t"}:
        raise FieldError(_no_axis("x", headers))
    if "t" not in axes and _places(axes.values()).has_duplicates:
        raise FieldError(_no_axis("t", headers))
    return axes


def _require_one_day(column: Column, values: np.ndarray) -> None:
    """Times of day that run on past midnight would be sorted before the start."""
    hours = pd.unique(values) / np.timedelta64(1, "h")
    steps = np.diff(hours)
    if (steps < 0).sum() == 1 and hours.max() < 24 and 24 + steps.min() < hours[0] - hours[-1]:
        row = (values == pd.unique(values)[steps.argmin() + 1]).argmax()
        column.refuse(row, "seems to be past midnight. Add a column of dates, or sort the rows")


def _no_axis(axis: str, headers: Iterable[str]) -> str:
    return (
        f"none of the columns ({listed(headers)}) is known as {axis}. Name one with {axis}=; or, "
        f"if the columns are themselves points along {axis}, pass d{axis}= or their values."
    )


def _levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct values, where values that differ by rounding alone count as one."""
    levels, codes = np.unique(values, return_inverse=True)
    if levels.dtype.kind != "f" or len(levels) < 2:
        return codes, levels
    span = levels[-1] - levels[0]
    tolerance = np.minimum(1e-6 * np.abs(levels[1:]), 1e-7 * span) + 1e-14 * span
    new = np.r_[True, np.diff(levels) > tolerance]
    return (np.cumsum(new) - 1)[codes], levels[new]


def _label_key(column: Column) -> _Key:
    levels, codes = np.unique(column.labels(), return_inverse=True)
    return _Key(column, codes, levels, column.unit)


def _places(keys: Iterable[_Key]) -> pd.MultiIndex:
    """Where these keys put each row."""
    return pd.MultiIndex.from_arrays([key.codes for key in keys])


def _members(
    named: list[_Key], spare: Mapping[str, Column], axes: Mapping[str, _Key], *, has_values: bool
) -> list[_Key]:
    """The fewest columns of labels that give each row a place of its own."""
    fixed = [*named, *axes.values()]
    points = len(_places(key for axis, key in axes.items() if axis != "t").unique())
    for key in named:
        _require_members(key, points)
    if _places(fixed).is_unique:
        return named
    # A label has so few values that each could cover a good part of the grid.
    rows = len(fixed[0].codes)
    columns = [c for c in spare.values() if 1 < len(c.filled) <= 2 * rows / points]
    columns = [c for c in columns if not c.is_numeric or len(c.filled) <= rows / 4]
    keys, faults = [], []
    for column in sorted(columns, key=lambda column: column.is_numeric)[:_MOST_LABELS]:
        try:
            keys.append(_label_key(column))
        except TableError as error:
            faults.append(error)
    numeric = sum(column.is_numeric for column in spare.values())
    for count in range(1, len(keys) + 1):
        for labels in itertools.combinations(keys, count):
            leaves_values = has_values or sum(key.column.is_numeric for key in labels) < numeric
            if leaves_values and _places([*fixed, *labels]).is_unique:
                for key in labels:
                    _require_members(key, points)
                return [*named, *labels]
    if faults:
        raise faults[0]
    if (places := _places([*fixed, *keys])).is_unique:
        places = _places(fixed)
    row = places.duplicated().argmax()
    first, second, *_ = fixed[0].column.lines[places.isin([places[row]])]
    place = ", ".join(f"{axis} = {key.levels[key.codes[row]]}" for axis, key in axes.items())
    raise FieldError(
        f"the point {place} is duplicated, in rows {first} and {second}. Delete one, "
        "or add a column that tells the runs apart and name it with ensemble=."
    )


def _require_members(key: _Key, points: int) -> None:
    """A label on one row alone is a slip of the pen, a total, or a remark on a duplicate."""
    counts = np.bincount(key.codes)
    if counts.min() == 1 and points > 2:
        row = (key.codes == counts.argmin()).argmax()
        key.column.refuse(
            row, "labels no other row: is it mistyped, a total, or duplicated? Fix it"
        )


def _is_constant(column: Column, members: Sequence[_Key]) -> bool:
    """Whether it is the same throughout each member, as a parameter of the run is."""
    runs = [key.codes for key in members] or np.zeros(len(column.cells))
    return bool(pd.Series(column.cells).groupby(runs).nunique(dropna=False).max() == 1)


def _fields(columns: Sequence[Column]) -> list[Column]:
    """The columns of numbers but for error bars, as density_sd is beside density."""
    numeric = [column for column in columns if column.is_numeric]
    return [column for column in numeric if not _is_error_bar(column, numeric)]


def _has_error_bars(column: Column, others: Sequence[Column]) -> bool:
    named = (c for c in others if squeezed(_name(column)) in squeezed(_name(c)))
    return any(_is_error_bar(other, [column]) for other in named)


def _is_error_bar(column: Column, fields: Sequence[Column]) -> bool:
    own, others = squeezed(_name(column)), (squeezed(_name(c)) for c in fields if c is not column)
    bases = (name.removeprefix("mean").removesuffix("mean") for name in others)
    rests = (cut(base) for base in bases for cut in (own.removeprefix, own.removesuffix))
    return column.is_numeric and any(map(_ERROR_BAR.fullmatch, rests))


def _is_readable(column: Column) -> bool:
    """A slip in a column of error bars must not keep the field from being opened."""
    try:
        column.numbers()
    except TableError:
        return False
    return True


def _on_grid(columns: Sequence[Column], keys: Mapping[str, _Key]) -> xr.Dataset:
    shape = tuple(len(key.levels) for key in keys.values())
    rows, size = len(columns[0].cells), math.prod(shape)
    if _is_scattered(keys):
        return _as_samples(columns, keys)
    counts = ", ".join(f"{n} in {dim}" for dim, n in zip(keys, shape, strict=True))
    if rows < _LEAST_FILLED * size and ("t" not in keys or size > _MOST_PADDED):
        raise FieldError(
            f"its {rows} rows do not lie on a grid: their distinct values number {counts}. "
            "Round or interpolate them onto one; if an axis is really a field, pass variable=."
        )
    data = xr.Dataset(coords={d: (d, k.levels, _units(k.unit)) for d, k in keys.items()})
    for column in columns:
        values, unit = column.numbers()
        if _name(column) in data.variables:
            raise FieldError(f"two columns are called {_name(column)!r}. Rename one.")
        grid = np.full(shape, np.nan, dtype=np.result_type(values.dtype, np.float32))
        grid[tuple(key.codes for key in keys.values())] = values
        data[_name(column)] = (tuple(keys), grid, _units(unit))
    if rows < size:
        return noted(data, f"{size - rows} of {size} points have no row, and are missing")
    return data


def _is_scattered(keys: Mapping[str, _Key]) -> bool:
    """Whether the runs' own grids would be almost empty, or hardly a place is visited twice."""
    if "t" not in keys:
        return False
    codes = pd.DataFrame({dim: key.codes for dim, key in keys.items()})
    labels, space = (
        [dim for dim in keys if (dim in AXES) == own and dim != "t"] for own in (False, True)
    )
    counts = codes.groupby(labels or np.zeros(len(codes))).nunique()[["t", *space]].astype(float)
    moving = counts[space].max(axis=1).sum() > _MOST_NEW_PLACES * len(codes) and counts.t.min() > 1
    return bool(moving or len(codes) < _LEAST_FILLED * counts.prod(axis=1).sum())


def _as_samples(columns: Sequence[Column], keys: Mapping[str, _Key]) -> xr.Dataset:
    data = xr.Dataset()
    for dim, key in keys.items():
        attrs = _units(key.unit) | ({} if dim in AXES else {"ensemble": 1})
        data.coords[dim] = ("sample", key.levels[key.codes], attrs)
    for column in columns:
        values, unit = column.numbers()
        if _name(column) in data.variables:
            raise FieldError(f"two columns are called {_name(column)!r}. Rename one.")
        data[_name(column)] = ("sample", values, _units(unit))
    return data


def _units(unit: str) -> dict[str, str]:
    return {"units": unit} if unit else {}
