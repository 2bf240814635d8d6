"""Reading `bcs=`, and bending starts to fit the walls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xpdeval._text import listed
from xpdeval.equation import Equation
from xpdeval.evaluation.scenarios.scenario import Starts
from xpdeval.evaluation.scenarios.starts import named
from xpdeval.numerics.conditions import Boundary, Dirichlet
from xpdeval.numerics.grid import Grid
from xpdeval.simulation.boundary import resolve_boundary
from xpdeval.study.study import Study

_SIDES = ("low", "high", "left", "right")
_NEARLY_ZERO = 0.01  # Of the start's spread.
_TAPER = 0.1  # Of the axis.
_OVERSHOOT = 0.5  # Of the start's range.


def default_walls(own: Starts, evolved: Iterable[str]) -> dict[str, Any]:
    """No flux, and fixed values that differ, so that the walls matter wherever the start lies.

    The high wall holds the start's value nearest to zero, and the low wall one halfway from there
    to its farthest.
    """
    held = {}
    for name in evolved:
        values = own.values[name].real
        nearest = float(np.clip(0.0, values.min(), values.max()))
        nearest *= abs(nearest) > _NEARLY_ZERO * values.std()
        halfway = (nearest + values.flat[np.abs(values).argmax()]) / 2
        held[name] = (Dirichlet(float(f"{halfway:.4g}")), Dirichlet(float(f"{nearest:.4g}")))
    return {"dirichlet": held, "neumann": "neumann"}


def read_walls(bcs: Any, study: Study) -> dict[str, tuple[Any, Boundary]]:
    """Each named condition as it was given, and as it was understood."""
    field, found = study.data.field, {}
    keys = set(bcs) if isinstance(bcs, Mapping) else set()
    if keys and any(keys <= set(parts) for parts in (field.space, field.variables, _SIDES)):
        raise ValueError(
            f"The keys of bcs= name scenarios, but {listed(list(map(repr, bcs)))} would be parts "
            "of one condition. Give it a name: bcs={'name': {...}}."
        )
    for name, bc in named(bcs, "bc", list).items():  # A tuple is a pair of walls.
        try:
            boundary = resolve_boundary(bc, field.space, field.variables, study.data.probe)
        except ValueError as error:
            error.args = (f"In bcs={{{name!r}: ...}}: {error}",)
            raise
        if boundary.from_data:
            raise ValueError(
                f"In bcs={{{name!r}: ...}}: walls that follow the data are no new scenario. Name "
                "a condition, such as 'neumann' or Dirichlet(1)."
            )
        found[name] = bc, boundary
    return found


def fitted(starts: Starts, boundary: Boundary, study: Study) -> Starts:
    """The starts, changed near the walls to meet `boundary`."""
    values, grid = dict(starts.values), starts.source.grid(boundary.periodic)
    for dim in grid.names:
        if boundary.periodic[dim] and not study.data.boundary.periodic[dim]:
            values = {name: _joined_up(array, grid, dim) for name, array in values.items()}
    if boundary.conditions:
        from xpdeval.numerics.initial.compatibility import compatible_start

        equation = study.truth or max(study.equations, key=highest_order)
        bent = compatible_start(values, grid, boundary, equation, float(study.data.field.times[0]))
        values = {
            name: _in_range(name, values[name], bent[name], grid, boundary) for name in values
        }
    return replace(starts, values=values)


def highest_order(equation: Equation) -> int:
    return max((jet.space_order for law in equation.laws for jet in law.rhs.jets), default=0)


def _in_range(
    name: str, start: np.ndarray, bent: np.ndarray, grid: Grid, boundary: Boundary
) -> np.ndarray:
    """The bent start or, where bending overshoots, the start eased towards its walls' values.

    The slope of a rough edge is mostly noise, and undoing it can make a density negative.
    """
    if np.iscomplexobj(bent) or bent is start:
        return bent
    eased = start
    for axis, position in zip(grid.axes, grid.array_axes, strict=True):
        for side, wall in enumerate(boundary.conditions.get((name, axis.name), ())):
            edge = (bent if isinstance(wall, Dirichlet) else eased).take([-side], axis=position)
            if isinstance(wall, Dirichlet) and not isinstance(wall.value, str):
                edge = np.asarray(wall.value)
            distance = (grid.coordinates[axis.name] - axis.bounds[side]) / axis.length
            eased = _towards(edge, eased, distance)
    space: dict[str, Any] = {"axis": grid.array_axes, "keepdims": True}
    both = np.stack([start, eased])
    low, high = both.min(**space).min(axis=0), both.max(**space).max(axis=0)
    slack = _OVERSHOOT * (high - low)
    floor = np.where(low >= 0, np.maximum(low - slack, -1e-9 * high), low - slack)
    return np.where(((bent < floor) | (bent > high + slack)).any(**space), eased, bent)


def _joined_up(values: np.ndarray, grid: Grid, dim: str) -> np.ndarray:
    """Both ends of an axis eased towards the mean of the two, so that they meet smoothly."""
    axis, position = grid.along(dim)
    middle = values.take([0, -1], axis=position).mean(axis=position, keepdims=True)
    distance = np.sin(np.pi * (grid.coordinates[dim] - axis.bounds[0]) / axis.length) / np.pi
    return _towards(middle, values, distance)


def _towards(level: np.ndarray, values: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Equal to `level`, and flat, where `distance` (a share of the axis) is zero."""
    return level - (values - level) * np.expm1(-((distance / _TAPER) ** 4))
