"""Conservation laws past their shocks: a limited, conservative scheme of second order.

Values are reconstructed by limited slopes (van Leer's MUSCL) and joined by Rusanov's flux. A flux
difference is the integral of the wave speeds between two states, so no flux need be known in closed
form. The companion has the minmod limiter, which smears a shock more.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations
from typing import Any

import numpy as np

from xpdeval.equation.calculus import partial
from xpdeval.equation.leaves import integrals_in
from xpdeval.equation.terms import Coordinate, Jet, Sum
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.system import System

# By copy: a slope is at most this many times the difference on either side.
_STEEPEST = np.array([2.0, 1.0])
_MOST_GAUSS_POINTS = 3


@dataclass(frozen=True, eq=False)
class ConservationLaw:
    """Rates as `speeds[dim][i][j]` times the derivative of field j, plus their `remainders`."""

    fields: tuple[str, ...]
    speeds: Mapping[str, Sequence[Sequence[Sum]]]
    remainders: Mapping[str, Sum]
    gauss_points: int

    @property
    def inviscid(self) -> bool:
        return not any(
            jet.space_order
            for rest in self.remainders.values()
            for jet in rest.jets
            if jet.field in self.fields
        )


def conservation_law(system: System) -> ConservationLaw | None:
    """None unless its waves steepen, it has a flux, and all else is a source or plain diffusion."""
    fields = system.fields
    unknowns = {jet for rate in system.rates for jet in rate.jets if jet.field in fields}
    plain = [Jet(field) for field in fields]
    if system.variables != fields or [mass.lone_factor for mass in system.masses] != plain:
        return None
    dims = sorted({dim for jet in unknowns if jet.space_order == 1 for dim, _ in jet.orders})
    speeds = {
        dim: [[partial(rate, jet.differentiated(dim)) for jet in plain] for rate in system.rates]
        for dim in dims
    }
    entries = [entry for matrix in speeds.values() for row in matrix for entry in row]
    read = {jet for entry in entries for jet in entry.jets}
    if not read or not read <= set(plain) or integrals_in(*entries):
        return None
    remainders = dict(zip(fields, system.rates, strict=True))
    for dim, matrix in speeds.items():
        for field, row in zip(fields, matrix, strict=True):
            pairs = list(zip(row, plain, strict=True))
            if any(partial(a, v) != partial(b, u) for (a, u), (b, v) in combinations(pairs, 2)):
                return None
            for entry, jet in pairs:
                remainders[field] -= entry * Sum.of(jet.differentiated(dim))
    for rest in remainders.values():
        for term, _ in rest.terms:
            orders = {jet.space_order for jet in term.jets if jet.field in fields} - {0}
            if orders and not (orders == {2} and Sum.of(term).lone_factor in unknowns):
                return None
    degrees = [
        2 * _MOST_GAUSS_POINTS if t.degree is None else t.degree
        for e in entries
        for t, _ in e.terms
    ]
    return ConservationLaw(
        fields, speeds, remainders, min(max(degrees) // 2 + 1, _MOST_GAUSS_POINTS)
    )


def wave_speed(matrix: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """About the largest eigenvalue, by a measure that no scaling of the fields changes."""
    if len(matrix) == 1:
        return np.abs(matrix[0][0])
    each = range(len(matrix))
    rows = (sum(np.sqrt(np.abs(matrix[i][j] * matrix[j][i])) for j in each) for i in each)
    return np.asarray(reduce(np.maximum, rows))


def convection(
    law: ConservationLaw, nodal: Mapping[str, np.ndarray], mesh: Grid, t: np.ndarray
) -> tuple[dict[str, np.ndarray], float]:
    """The part of each field's rate that its fluxes give, and how many cells a wave crosses in
    unit time."""
    crossings = 0.0
    rates: dict[str, Any] = dict.fromkeys(law.fields, 0.0)
    rank, (shares, weights) = len(mesh.axes), _gauss(law.gauss_points)
    for dim, speeds in law.speeds.items():
        axis, position = mesh.along(dim)
        known: dict[Any, Any] = {Coordinate("t"): t.reshape(-1, 1, 1, *[1] * rank)}
        for name, points in mesh.coordinates.items():
            points = points.swapaxes(position, -1)
            known[Coordinate(name)] = points.repeat(2, axis=-1) if name == dim else points
        # Along each line, the changes across a cell and across the face after it take turns.
        changes = []
        for field in law.fields:
            begin, change = _reconstructed(nodal[field].swapaxes(position, -1), axis.periodic, rank)
            known[Jet(field)] = begin + shares.reshape(-1, *[1] * change.ndim) * change
            changes.append(change)
        shape = (len(shares), *changes[0].shape)
        matrix = [
            [np.broadcast_to(evaluate_sum(s, known.__getitem__), shape) for s in row]
            for row in speeds
        ]
        fastest = wave_speed(matrix).max(axis=0)
        cells = fastest[..., ::2]
        fastest = np.maximum(np.maximum(cells, _next(cells)), fastest[..., 1::2])
        crossings += float(np.fmax.reduce(fastest, axis=None, initial=0.0)) / (
            axis.weights.min() * (2 - axis.periodic)
        )
        for field, row, own in zip(law.fields, matrix, changes, strict=True):
            means = (e[0] if len(weights) == 1 else np.tensordot(weights, e, 1) for e in row)
            flux = reduce(np.add, map(np.multiply, means, changes))
            smoothing, jump = fastest * own[..., 1::2], flux[..., 1::2]
            rate = flux[..., ::2] + (jump + smoothing + _previous(jump - smoothing)) / 2
            rates[field] = rates[field] + (rate / axis.weights).swapaxes(position, -1)
    return rates, crossings


def _reconstructed(values: np.ndarray, periodic: bool, rank: int) -> tuple[np.ndarray, np.ndarray]:
    ahead = _next(values) - values
    if not periodic:
        ahead[..., -1] = 0.0
    behind = _previous(ahead)
    steepest = _STEEPEST[: values.shape[-1 - rank]].reshape(-1, *[1] * rank)
    high = steepest * np.maximum(np.minimum(ahead, behind), 0.0)
    low = steepest * np.minimum(np.maximum(ahead, behind), 0.0)
    half = np.minimum(np.maximum((ahead + behind) / 2, low), high) / 2
    begin, change = np.empty((2, *values.shape[:-1], 2 * values.shape[-1]))
    begin[..., ::2], begin[..., 1::2] = values - half, values + half
    change[..., ::2], change[..., 1::2] = 2 * half, ahead - half - _next(half)
    return begin, change


def _next(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[..., 1:], values[..., :1]], axis=-1)


def _previous(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[..., -1:], values[..., :-1]], axis=-1)


@cache
def _gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2
