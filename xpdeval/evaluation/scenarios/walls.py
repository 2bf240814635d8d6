"""Reading `bcs=`, and bending starts to fit the walls."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.evaluation.scenarios.scenario import Starts
from xpdeval.evaluation.scenarios.starts import named
from xpdeval.metrics.study import Study
from xpdeval.numerics.conditions import Boundary, Condition, Dirichlet, FromData, Neumann
from xpdeval.numerics.grid import Grid
from xpdeval.simulation.boundary import resolve_boundary

# An edge that moves by less than this share of the field's spread, noise aside, is held fixed.
_STEADY = 0.01
_TAPER = 0.1  # Of the axis.


def default_walls(own: Starts, evolved: Iterable[str]) -> dict[str, Any]:
    """No flux, and fixed values that differ, so that the walls matter wherever the start lies.

    The high wall holds the start's value nearest to zero, and the low wall one halfway from there
    to its farthest.
    """
    held = {}
    for name in evolved:
        values = own.values[name].real
        nearest = float(np.clip(0.0, values.min(), values.max()))
        nearest *= abs(nearest) > _STEADY * values.std()
        halfway = (nearest + values.flat[np.abs(values).argmax()]) / 2
        held[name] = (Dirichlet(float(f"{halfway:.4g}")), Dirichlet(float(f"{nearest:.4g}")))
    return {"dirichlet": held, "neumann": "neumann"}


def read_walls(bcs: Any, study: Study) -> dict[str, tuple[Any, Boundary]]:
    """Each named condition as it was given, and as it was understood."""
    field, found = study.field, {}
    for name, bc in named(bcs, "bc").items():
        try:
            boundary = resolve_boundary(bc, field.space, field.variables, study.probe)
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


def stated_walls(study: Study) -> Boundary:
    """The data's boundary, with a guess at any wall that would have to follow the data."""
    boundary = study.boundary
    if not boundary.from_data:
        return boundary
    conditions = {
        key: (_guessed(study, *key, pair[0], 0), _guessed(study, *key, pair[1], -1))
        for key, pair in boundary.conditions.items()
    }
    guessed = replace(boundary, conditions=conditions)
    return replace(guessed, note=f"the data's walls were taken to be {guessed}; pass bc=")


def fitted(starts: Starts, boundary: Boundary, study: Study) -> Starts:
    """The starts, changed near the walls to meet `boundary`."""
    values, grid = dict(starts.values), starts.source.grid(boundary.periodic)
    for dim in grid.names:
        if boundary.periodic[dim] and not study.boundary.periodic[dim]:
            values = {name: _joined_up(array, grid, dim) for name, array in values.items()}
    if boundary.conditions:
        from xpdeval.numerics.wall_starts import compatible_start

        equation = study.truth or max(study.equations, key=_order)
        values = compatible_start(values, grid, boundary, equation, float(study.field.times[0]))
    return replace(starts, values=values)


def _order(equation: Equation) -> int:
    return max((jet.space_order for law in equation.laws for jet in law.rhs.jets), default=0)


def _guessed(study: Study, variable: str, dim: str, wall: Condition, end: int) -> Condition:
    if not isinstance(wall, FromData):
        return wall
    probe = study.probe
    edge = probe.runs.values[variable].take(end, axis=2 + study.field.space.index(dim))
    edge = edge[np.isfinite(edge)]
    slack = _STEADY * probe.std[variable] + 1.2 * probe.noise[variable]
    if edge.size and edge.std() <= slack:
        level = edge.mean().item()
        return Dirichlet(0.0 if abs(level) <= slack / 10 else level)
    return Neumann()


def _joined_up(values: np.ndarray, grid: Grid, dim: str) -> np.ndarray:
    """Both ends of an axis eased towards the mean of the two, so that they meet smoothly."""
    index = grid.names.index(dim)
    axis, position = grid.axes[index], grid.array_axes[index]
    middle = values.take([0, -1], axis=position).mean(axis=position, keepdims=True)
    inside = np.sin(np.pi * (grid.coordinates[dim] - axis.bounds[0]) / axis.length) / np.pi
    return middle + (values - middle) * -np.expm1(-((inside / _TAPER) ** 4))
