"""Making a field of bare arrays, by finding its axes from their names and lengths."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.long_form import from_long
from xpdeval.fields.formats.names import axis_of, identifier, leaf, listed, names_for
from xpdeval.fields.formats.stored import Array, as_variable, stated, variable_of
from xpdeval.fields.tidy import noted
from xpdeval.tables.columns import Column

Arrays = Mapping[str, xr.Variable]
# The name in `dims=` of an axis that runs over the fields of a system.
FIELD_DIM = "field"
APART = "Open each field with variable= and its own x=, and bring them together with .interp()."


@dataclass(frozen=True, eq=False)
class _AxisArray:
    """An axis's points, or only its step. A mesh also tells which axis of its shape it is."""

    source: str | None = None
    points: np.ndarray | None = None
    step: float | None = None
    mesh: tuple[tuple[int, ...], int] | None = None
    attrs: dict[str, str] = field(default_factory=dict)

    def fits(self, shape: tuple[int, ...], position: int) -> bool:
        if self.mesh:
            own, axis = self.mesh
            if starts := [i for i in range(len(shape)) if shape[i : i + len(own)] == own]:
                return position - axis in starts
        return self.points is None or len(self.points) == shape[position]

    def of_size(self, size: int) -> np.ndarray:
        return np.arange(size) * (self.step or 1.0) if self.points is None else self.points


def from_arrays(named: Mapping[str, Array], hints: Hints) -> xr.Dataset:
    """The fields among these arrays. Where several readings fit, the error asks for a hint."""
    arrays = {n: variable_of(a) for n, a in named.items() if a.dtype.kind in "biufcMm" and a.size}
    if not arrays:
        raise FieldError("it holds no array of numbers.")
    chosen = hints.fields(arrays)
    others = {name: array for name, array in arrays.items() if name not in chosen}
    axes = {axis: found for axis in AXES if (found := _coordinate(axis, others, hints))}
    sources = [found.source for found in axes.values()]
    spare = {name: array for name, array in others.items() if name not in sources}
    if (points := _from_points(arrays, chosen or list(spare), axes, hints)) is not None:
        return points
    chosen = chosen or _fields(spare, axes, hints)
    main = max(chosen, key=lambda name: len(_shape(arrays[name])))
    dims = _layout(main, arrays, axes, hints)
    sizes = dict(zip(dims, _shape(arrays[main], len(dims)), strict=True))
    _require_one_grid(main, arrays, axes, hints)
    names = {identifier(leaf(name)): name for name in chosen}
    if len(names) < len(chosen):
        raise FieldError(f"it holds {listed(chosen)}. Choose with group= or variable=.")
    data = xr.Dataset(
        {own: _variable(name, arrays[name], sizes) for own, name in names.items()},
        {d: (d, c.of_size(sizes[d]), c.attrs) for d, c in axes.items() if d in sizes},
    )
    if "t" in axes and "t" not in sizes:
        data = data.assign_coords(t=((), axes["t"].of_size(1)[0], axes["t"].attrs))
    unused = [n for n, a in spare.items() if n not in chosen and len(_shape(a)) > 1]
    if unused and not hints.variable:
        data = noted(data, f"left out the arrays {listed(unused)}")
    return split_fields(data, hints.names) if FIELD_DIM in sizes else data


def _from_points(
    arrays: Arrays, fields: Sequence[str], axes: Mapping[str, _AxisArray], hints: Hints
) -> xr.Dataset | None:
    """A list of points, as a PINN is given: a vector for each axis, or a column of one matrix."""
    columns = {a: c.points for a, c in axes.items() if c.points is not None and len(c.points) > 1}
    vectors = {identifier(leaf(n)): arrays[n] for n in fields if len(_shape(arrays[n])) == 1}
    matrices = [name for name in arrays if len(_shape(arrays[name])) > 1]
    if not axes and len(matrices) == 1:
        count, *width = arrays[matrices[0]].shape
        if width in ([2], [3], [4]) and count in (a.size for a in vectors.values()):
            if [len(hints.dims)] != width:
                raise FieldError(f'name the columns of {listed(matrices)}, as in dims="x,t".')
            columns = dict(zip(hints.dims, arrays[matrices[0]].values.T, strict=True))
    counts = {len(points) for points in columns.values()}
    vectors = {name: array for name, array in vectors.items() if {array.size} == counts}
    is_grid = matrices and all(pd.Index(points).is_unique for points in columns.values())
    if len(columns) < 2 or not vectors or is_grid:
        return None
    columns |= {name: array.values.ravel() for name, array in vectors.items()}
    table = [Column(name, cells, np.arange(len(cells))) for name, cells in columns.items()]
    data = from_long(table, Hints(variable=tuple(vectors)))
    for name in filter(data.__contains__, (*axes, *vectors)):
        data[name].attrs = (axes.get(name) or vectors[name]).attrs
    return data


def _require_one_grid(
    main: str, arrays: Arrays, axes: Mapping[str, _AxisArray], hints: Hints
) -> None:
    """Bare arrays cannot say which field lies at the centres of a staggered grid."""
    if sum(a.shape == arrays[main].shape and not axis_of(n) for n, a in arrays.items()) < 2:
        return
    for (axis, own), (name, array) in itertools.product(axes.items(), arrays.items()):
        points = own.of_size(0)
        if getattr(hints, axis) is not None or len(points) < 2 or points.dtype.kind not in "iuf":
            continue
        other = _as_coordinate(name, array) if len(points) in array.shape else None
        if other is None or len(shifted := other.of_size(0)) != len(points):
            continue
        half = abs(np.gradient(points)) / 2
        if shifted.dtype.kind == "f" and np.allclose(abs(shifted - points), half, 0.4, 0):
            raise FieldError(
                f"{listed([name])} lies half a step from {listed([own.source])}, as on a "
                f"staggered grid, and nothing says which field lies on which. {APART}"
            )


def split_fields(data: xr.Dataset, names: Sequence[str] = ()) -> xr.Dataset:
    """One variable per entry of the field dim, called `names` or else u, v, w."""
    count = data.sizes[FIELD_DIM]
    if len(data.data_vars) > 1:
        raise FieldError(f"choose one of {listed(data.data_vars)} with variable=.")
    names = field_names(count, names)
    (array,) = data.data_vars.values()
    fields = {name: array.isel({FIELD_DIM: i}, drop=True) for i, name in enumerate(names)}
    return xr.Dataset(fields, attrs=data.attrs)


def field_names(count: int, given: Sequence[str] = ()) -> Sequence[str]:
    if given and len(set(given)) != count:
        raise FieldError(f"names= must give {count} different names, one per field.")
    return given or (tuple("uvw"[:count]) if count <= 3 else [f"u{i}" for i in range(count)])


def _shape(array: xr.Variable, rank: int | None = None) -> tuple[int, ...]:
    """Without axes of length 1, with which MATLAB pads, unless they make up the wanted rank."""
    return array.shape if array.ndim == rank else tuple(n for n in array.shape if n > 1)


def _coordinate(axis: str, arrays: Arrays, hints: Hints) -> _AxisArray | None:
    if hints.gives_points(axis):
        return _AxisArray(points=hints.values_of(axis), step=getattr(hints, f"d{axis}"))
    taken = hints.named_axes(arrays)
    if name := taken.get(axis):
        if found := _as_coordinate(name, arrays[name]):
            return found
        raise FieldError(f"{listed([name])}, given as {axis}, varies along more than one axis.")
    named = [name for name in arrays if axis_of(name) == axis and name not in taken.values()]
    usable = {name: found for name in named if (found := _as_coordinate(name, arrays[name]))}
    # A lone number beside a vector, as T is beside t, is the end of the axis.
    usable = {n: c for n, c in usable.items() if _shape(arrays[n])} or usable
    best = [usable[name] for name in names_for(axis, usable)]
    if any(not np.array_equal(other.of_size(0), best[0].of_size(0)) for other in best):
        raise FieldError(
            f"{listed(c.source for c in best)} could each be {axis}. "
            f"Choose with {axis}=, or with group= if they belong to different runs."
        )
    if best and _shape(arrays[str(best[0].source)]):
        meshes = (c.mesh for c in usable.values() if c.mesh)
        return replace(best[0], mesh=next(meshes, None))
    for name, array in arrays.items():
        if leaf(name) == f"d{axis}" and not _shape(array):
            return _AxisArray(name, step=float(array.values.real.item()), attrs=array.attrs)
    return best[0] if best and axis == "t" else None


def _as_coordinate(name: str, array: xr.Variable) -> _AxisArray | None:
    attrs = stated(name, array)
    if len(_shape(array)) < 2:
        return _AxisArray(name, array.values.ravel().real, attrs=attrs)
    # The lines through one corner rule out most fields, before the whole array is compared.
    long = [dim for dim, size in array.sizes.items() if size > 1]
    lines = [array.isel({d: 0 for d in array.dims if d != dim}).compute() for dim in long]
    varying = [i for i, line in enumerate(lines) if (line != line[0]).any()]
    if len(varying) != 1 or (as_variable(array, array.dims) != lines[varying[0]]).any():
        return None
    return _AxisArray(name, lines[varying[0]].values, None, (_shape(array), varying[0]), attrs)


def _fields(arrays: Arrays, axes: Mapping[str, _AxisArray], hints: Hints) -> list[str]:
    """The arrays that could lie on all of the axes."""
    lengths = [len(c.points) for c in axes.values() if c.points is not None and len(c.points) > 1]
    shapes = {
        name: _shape(array)
        for name, array in arrays.items()
        if _shape(array) and not (axis_of(name) and _as_coordinate(name, array))
    }
    if not shapes:
        raise FieldError("it holds coordinates but no field. If one is the field, pass variable=.")
    rank = max(map(len, shapes.values()))
    fitting = {
        name: shape
        for name, shape in shapes.items()
        if all(shape.count(n) >= lengths.count(n) for n in lengths)
        and len(shape) >= min(rank, len(hints.dims) or max(2, len(axes)))
    } or {name: shape for name, shape in shapes.items() if len(shape) == rank}
    if len(set(fitting.values())) > 1:
        found = listed(f"{name} {shape}" for name, shape in fitting.items())
        raise FieldError(f"the field could be any of {found}. Choose with variable=.")
    return list(fitting)


def _layout(
    name: str, arrays: Arrays, axes: Mapping[str, _AxisArray], hints: Hints
) -> tuple[str, ...]:
    """The name of each axis of the array `name`."""
    shape = _shape(arrays[name], len(hints.dims) or None)
    subject = f"{name.lstrip('/')!r} has shape {shape}"
    if hints.dims:
        if len(hints.dims) != len(shape):
            raise FieldError(f"{subject}, but dims= names {len(hints.dims)} axes.")
        for dim, size in zip(hints.dims, shape, strict=True):
            if dim in AXES and dim not in axes:
                raise FieldError(_unknown_axis(dim, subject, arrays, (size,)))
            if dim in AXES and (count := len(axes[dim].of_size(size))) != size:
                raise FieldError(f"{subject}: dims= gives {size} points in {dim}, not {count}.")
        return hints.dims
    spanning = {a: c for a, c in axes.items() if c.points is None or len(c.points) > 1}
    if not spanning.keys() - {"t"}:
        raise FieldError(_unknown_axis("x", subject, arrays, shape))
    if "t" not in axes and len(shape) > len(spanning):
        raise FieldError(_unknown_axis("t", subject, arrays, shape))
    readings = [
        dict(zip(positions, spanning, strict=True))
        for positions in itertools.permutations(range(len(shape)), len(spanning))
        if all(c.fits(shape, p) for c, p in zip(spanning.values(), positions, strict=True))
        and (arrays[name].dims[0] != "t" or positions[0] == 0)
    ]
    if not readings:
        lengths = listed(f"{a}: {len(c.points)}" for a, c in axes.items() if c.points is not None)
        raise FieldError(
            f"{subject}, which does not fit the lengths of the axes ({lengths}). "
            "Name the right arrays with t=, x= and variable=."
        )
    layouts = [_with_members(reading, len(shape)) for reading in readings]
    if len(layouts) > 1:
        options = " or ".join(f'dims="{",".join(layout)}"' for layout in layouts[:6])
        raise FieldError(f"{subject}, so the order of its axes is ambiguous. Pass {options}.")
    if min(readings[0]) != len(shape) - len(spanning):
        raise FieldError(
            f'{subject}, with an axis that no coordinate fits. Pass dims="{",".join(layouts[0])}" '
            f'if it counts runs; write "{FIELD_DIM}" for it if it counts fields, or y (with dy=).'
        )
    return layouts[0]


def _with_members(reading: Mapping[int, str], rank: int) -> tuple[str, ...]:
    members = (f"member{n}" if n > 1 else "member" for n in itertools.count(1))
    return tuple(reading.get(position) or next(members) for position in range(rank))


def _unknown_axis(axis: str, subject: str, arrays: Arrays, sizes: Sequence[int]) -> str:
    vectors = [n for n, a in arrays.items() if len(_shape(a)) == 1 and a.size in sizes]
    vectors = [name for name in vectors if not axis_of(name)]
    choice = f"the name of an array ({listed(vectors)}) or " if vectors else ""
    return (
        f"{subject}, but nothing says where its points lie in {axis}. Pass {axis}= with {choice}"
        f'the values, or the spacing d{axis}=; dims="t,x" gives the order of the axes.'
    )


def _variable(name: str, array: xr.Variable, sizes: Mapping[str, int]) -> xr.Variable:
    """An array on all of the dims or, as a given coefficient may be, on some of them."""
    shape = array.shape if array.shape == tuple(sizes.values()) else _shape(array)
    subsets = itertools.combinations(sizes, len(shape))
    fits = [d for d in subsets if tuple(map(sizes.get, d)) == shape]
    if len(fits) != 1:
        raise FieldError(f"{name!r} has shape {shape}, which does not lie on {sizes} one way.")
    if shape == array.shape:
        return as_variable(array, fits[0])
    own = iter(fits[0])
    padded = [next(own) if size > 1 else f"_{i}" for i, size in enumerate(array.shape)]
    return as_variable(array, padded).squeeze()
