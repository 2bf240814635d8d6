"""Walls of first-order equations, which may impose a value only where the flow enters.

The entering characteristics are pulled towards the wall's value at the rate of a wave crossing
the wall's cell. A damping of high order removes the sawtooth waves that centred differences would
otherwise reflect back and forth for ever.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from xpdeval.equation.terms import Jet, Sum
from xpdeval.numerics.mesh import difference_matrix
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import stencil_weights
from xpdeval.solvers.finite_difference.closure import Line
from xpdeval.solvers.finite_difference.layout import Layout
from xpdeval.solvers.finite_difference.operators import KroneckerProduct
from xpdeval.solvers.finite_difference.shocks import wave_speed

_DAMPING = 2.0


class Pull(NamedTuple):
    """The rate of `on` gains `strength * misfit` at `rows`; `misfit` moves as `operator(by)`."""

    on: str
    by: str
    rows: np.ndarray | slice
    strength: Any
    misfit: np.ndarray
    operator: KroneckerProduct


class _Sampled(Protocol):
    """What is read of an `Instant`."""

    t: np.ndarray
    system: Any

    def slots(self, name: str) -> np.ndarray: ...
    def leaf(self, name: str, leaf: Any) -> Any: ...


class Inflow:
    """The terms that the walls of one axis add to the rates of first-order `fields`."""

    def __init__(self, layout: Layout, position: int, fields: list[str]) -> None:
        self.layout, self.fields, self.position = layout, fields, position
        axis, shape = layout.mesh.axes[position], layout.shapes[fields[0]]
        self.jets = [Jet(field, ((axis.name, 1),)) for field in fields]
        self.damping = {} if layout.plan.shocks else {f: self._across(f, _damping) for f in fields}
        self.constraints = {field: self._across(field, _constraints) for field in fields}
        free, unknowns = layout.free[fields[0]], np.arange(layout.count(fields[0])).reshape(shape)
        self.on_walls: Any = (..., *free[:position], slice(None), *free[position + 1 :])
        self.rows = np.concatenate([unknowns.take(node, position).ravel() for node in (0, -1)])
        half = len(self.rows) // 2
        self.outward = np.repeat([-1.0, 1.0], half)
        self.slots = {
            f: sorted((s for s in layout.slots[f] if s.position == position), key=lambda s: s.side)
            for f in fields
        }
        self.crossing = np.array([_crossing_rates(ls[position]) for ls in layout.lines[fields[0]]])
        self.crossing = (1 / axis.weights[[0, -1]] if layout.plan.shocks else self.crossing).repeat(
            half, -1
        )

    def _across(self, field: str, matrix: Any) -> KroneckerProduct:
        def factor(line: Line, at: int) -> sparse.csr_array:
            return matrix(line) if at == self.position else line.to_nodes

        return self.layout.product(field, field, factor)

    def terms(self, state: _Sampled) -> Iterator[Pull]:
        problem, rows, fields = state.system.rates.problem, self.rows, self.fields
        slopes = [[problem.slopes.get((f, jet), Sum()) for jet in self.jets] for f in fields]
        if self.damping:
            lookup = partial(state.leaf, fields[0])
            speed = wave_speed([[evaluate_sum(s, lookup).real for s in row] for row in slopes])
            speed = np.fmax.reduce(np.atleast_1d(speed), axis=-1, keepdims=True)
            for field, damping in self.damping.items():
                yield Pull(field, field, slice(None), speed, damping(state.slots(field)), damping)
        misfits = {field: self._misfit(field, state) for field in fields}

        def at_walls(leaf: Any) -> Any:
            values = state.leaf(fields[0], leaf)
            values = values[..., rows] if values.shape[-1] > 1 else values
            # Midway to the wall's value, so that a shock can enter a medium at rest.
            own = isinstance(leaf, Jet) and not leaf.orders and leaf.field in misfits
            return values - misfits[leaf.field] / 2 if own else values

        speeds = np.empty((*misfits[fields[0]].shape, len(fields), len(fields)))
        for i, row in enumerate(slopes):
            for j, slope in enumerate(row):
                speeds[..., i, j] = self.outward * evaluate_sum(slope, at_walls).real
        entering = _positive_part(speeds)
        for j, other in enumerate(fields):
            for i, field in enumerate(fields):
                strength = -self.crossing * entering[..., i, j]
                yield Pull(field, other, rows, strength, misfits[other], self.constraints[other])

    def _misfit(self, field: str, state: _Sampled) -> np.ndarray:
        """How far the wall's nodes are from the values that would meet its constraint."""
        misfit = self.constraints[field](state.slots(field))[..., self.rows]
        half, lines = len(self.rows) // 2, self.layout.lines[field]
        for slot in self.slots[field]:
            target = self.layout.wall_value(slot, state.t, 0, state.system.forcing)[self.on_walls]
            target = target.reshape(*target.shape[:3], -1)
            if slot.constraint.weights != ((0, 1.0),):
                target = target / [[ls[self.position].own_weights[slot.side]] for ls in lines]
            misfit[..., slot.side * half : (slot.side + 1) * half] -= target
        return misfit


def _damping(line: Line) -> sparse.csr_array:
    axis, differences = line.axis, difference_matrix(line.axis, line.accuracy)
    widest = np.lib.stride_tricks.sliding_window_view(np.pad(axis.weights, 2), 5).max(axis=1)
    return sparse.csr_array(sparse.diags_array(-_DAMPING / widest) @ (differences.T @ differences))


def _constraints(line: Line) -> sparse.csr_array:
    """Each wall's constraint in its own node's row, scaled so that this node has the weight 1."""
    matrix = sparse.lil_array((line.axis.size, line.axis.size))
    for side, (constraint,) in enumerate(line.walls.sides):
        matrix[[-side]] = line.row(side, constraint) / line.own_weights[side]
    return matrix.tocsr()


def _crossing_rates(line: Line) -> list[float]:
    points, width = line.axis.points, line.accuracy + 1
    ends = points[:width] - points[0], points[::-1][:width] - points[-1]
    return [abs(stencil_weights(offsets, 1)[0]) for offsets in ends]


def _positive_part(matrices: np.ndarray) -> np.ndarray:
    if matrices.shape[-1] == 1:
        return np.fmax(matrices, 0.0)
    speeds, waves = np.linalg.eig(np.nan_to_num(matrices, posinf=0.0, neginf=0.0))
    inverse = np.linalg.inv(waves + 1e-14 * np.eye(waves.shape[-1]))
    return ((waves * np.maximum(speeds.real, 0.0)[..., None, :]) @ inverse).real
