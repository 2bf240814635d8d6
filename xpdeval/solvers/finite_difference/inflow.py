"""Walls of first-order equations, which may impose a value only where the flow enters.

The entering characteristics are pulled towards the wall's value at the rate of a wave crossing
the wall's cell. A damping of high order removes the sawtooth waves that centred differences would
otherwise reflect back and forth for ever.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import maximum_filter1d

from xpdeval.equation.terms import Jet
from xpdeval.numerics.mesh import difference_weights
from xpdeval.numerics.stencils import stencil_weights
from xpdeval.solvers.finite_difference.layout import Layout, Source

_DAMPING = 2.0


class Pull(NamedTuple):
    """The rate of the field `on` gains `strength * (matrix @ slots[by] - target)` at `rows`."""

    on: str
    by: str
    rows: np.ndarray | slice
    strength: Any
    matrix: sparse.csr_array
    target: Any


class Inflow:
    """The terms that the walls of one axis add to the rates of first-order `fields`."""

    def __init__(self, layout: Layout, position: int, fields: list[str]) -> None:
        self.layout, self.fields = layout, fields
        axis, order = layout.mesh.axes[position], layout.plan.accuracy
        self.jets = [Jet(field, ((axis.name, 1),)) for field in fields]
        weights = difference_weights(axis, order)
        rows = np.arange(len(weights))[:, None].repeat(order + 1, axis=1)
        columns = rows + np.arange(order + 1)
        differences = sparse.csr_array((weights.ravel(), (rows.ravel(), columns.ravel())))
        damping = sparse.diags_array(-_DAMPING / maximum_filter1d(axis.weights, 5)) @ (
            differences.T @ differences
        )
        self.damping = [layout.across(field, field, position, damping) for field in fields]
        self.count, free = layout.count(fields[0]), layout.free[fields[0]]
        self.on_walls = (*free[:position], slice(None), *free[position + 1 :])
        unknowns = np.arange(self.count).reshape(layout.shapes[fields[0]])
        self.rows = [unknowns.take(node, position).ravel() for node in (0, -1)]
        self.walls = {}
        for field in fields:
            line = layout.lines[field][position]
            for slot in (slot for slot in layout.slots[field] if slot.position == position):
                row, node = line.row(slot.side, slot.constraint), -slot.side
                near = axis.points[-order - 1 :] if slot.side else axis.points[: order + 1]
                rate = abs(stencil_weights(near - near[node], 1)[node]) / row[node]
                everywhere = sparse.csr_array(np.ones((axis.size, 1))) @ sparse.csr_array(row[None])
                matrix = layout.across(field, field, position, everywhere)[self.rows[slot.side]]
                self.walls[field, slot.side] = (slot, rate, matrix)

    def terms(self, slope: Callable[[str, Jet], Any], t: float, source: Source) -> Iterator[Pull]:
        speeds = np.empty((self.count, len(self.fields), len(self.fields)))
        for i, field in enumerate(self.fields):
            for j, jet in enumerate(self.jets):
                speeds[:, i, j] = slope(field, jet).real
        speeds[~np.isfinite(speeds)] = 0.0
        if len(self.fields) == 1:
            fastest = [np.abs(speeds).max()]
        else:
            fastest = np.sqrt(np.abs(speeds * speeds.swapaxes(1, 2)).sum(axis=2).max(axis=0))
        for field, speed, damping in zip(self.fields, fastest, self.damping, strict=True):
            yield Pull(field, field, slice(None), speed, damping, 0.0)
        for side, rows in enumerate(self.rows):
            entering = _positive_part(speeds[rows] if side else -speeds[rows])
            for j, other in enumerate(self.fields if entering.any() else ()):
                slot, rate, matrix = self.walls[other, side]
                target = self.layout.wall_value(slot, t, 0, source)
                if target.size > 1:
                    target = target[self.on_walls]
                for i, field in enumerate(self.fields):
                    yield Pull(
                        field, other, rows, -rate * entering[:, i, j], matrix, target.ravel()
                    )


def _positive_part(matrices: np.ndarray) -> np.ndarray:
    if matrices.shape[-1] == 1:
        return np.maximum(matrices, 0.0)
    speeds, waves = np.linalg.eig(matrices)
    return (
        (waves * np.maximum(speeds.real, 0.0)[..., None, :])
        @ np.linalg.inv(waves + 1e-14 * np.eye(waves.shape[-1]))
    ).real
