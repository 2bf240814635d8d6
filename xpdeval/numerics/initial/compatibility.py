"""Compatibility: changing an initial condition so that it meets the boundary conditions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.conditions import Boundary, Condition, FromData, constraints, parse_value
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.mesh import is_smooth
from xpdeval.numerics.origin import regular_walls
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import stencil_weights

# A correction fades like a Gaussian of this width, as a share of the axis.
_REACH = 0.1
_STENCIL_WIDTH = 9


def compatible_start(
    values: Mapping[str, np.ndarray],
    grid: Grid,
    boundary: Boundary,
    equation: Equation | None = None,
    t0: float = 0.0,
) -> dict[str, np.ndarray]:
    """The fields, of shape (..., *space), changed smoothly near each wall to meet its conditions.

    With an `equation` of third order or above, its extra conditions are met too. A field that
    already fits, or that has no conditions, stays as it is.
    """
    result = dict(values)
    jets = [jet for law in equation.laws for jet in law.rhs.jets] if equation else []
    for (name, dim), pair in boundary.conditions.items():
        if name in result and dim in grid.names:
            order = max([2, *(jet.order(dim) for jet in jets if jet.field == name)])
            rates = [law.rhs for law in equation.laws if law.variable == name] if equation else []
            walls = regular_walls(rates, name, grid.along(dim)[0], pair)
            result[name] = _fitted(result[name], grid, dim, walls, order, t0)
    return result


def _fitted(
    values: np.ndarray,
    grid: Grid,
    dim: str,
    pair: tuple[Condition, Condition],
    order: int,
    t0: float,
) -> np.ndarray:
    axis, array_axis = grid.along(dim)
    points, reach = axis.exact_points, max(_REACH * axis.length, 2 * axis.step)
    # A wide stencil would read a steep slope into noise, and the correction would be as steep.
    width = _STENCIL_WIDTH if is_smooth(values, axis, array_axis) else order
    rows, shapes, targets = [], [], []
    for side, condition in enumerate(pair):
        if isinstance(condition, FromData):
            continue
        wall = axis.bounds[side]
        outward = points - wall if side else wall - points
        near = slice(-width, None) if side else slice(width)
        at: dict[str, Any] = {**grid.coordinates, dim: np.float64(wall), "t": np.float64(t0)}
        each = constraints(condition, math.ceil(order / 2), order)
        for constraint in each:
            row = np.zeros(axis.size)
            for n, weight in constraint.weights:
                row[near] += weight * stencil_weights(outward[near], n)
            scale = sum(abs(weight) / reach**n for n, weight in constraint.weights)
            rows.append(row / scale)
            value = parse_value(constraint.value or 0.0, grid.names)
            target = evaluate_sum(value, lambda leaf: at[leaf.name]) / scale  # noqa: B023
            targets.append(np.broadcast_to(target, values.shape).take(0, array_axis))
        powers = sorted({n for constraint in each for n, _ in constraint.weights})
        shapes += [(outward / reach) ** n * np.exp(-((outward / reach) ** 2)) for n in powers]
    if not rows:
        return values
    lines = np.moveaxis(values, array_axis, -1)
    misfits = np.stack(targets, axis=-1) - lines @ np.transpose(rows)
    corrections = np.linalg.pinv(np.array(shapes) @ np.transpose(rows)) @ np.array(shapes)
    return np.moveaxis(lines + misfits @ corrections, -1, array_axis)
