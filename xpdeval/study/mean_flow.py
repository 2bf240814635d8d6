"""Whether the data's mean flow is held by a pressure gradient that no periodic run has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xpdeval.equation.constraints import eliminated
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import Coordinate, Jet, Law, Sum
from xpdeval.fields.probe import Runs
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.pointwise import evaluate_sum

# The mean is held if it moves by less than this share of what the force would give it.
_HELD = 0.1
_ROUNDING = 1e-6


def held_mean_flow(laws: Sequence[Law], runs: Runs, grid: Grid) -> str:
    """The reason why a run would charge that gradient to the laws; empty if there is none."""
    free = eliminated(tuple(laws))
    columns = free.projection.columns if free.projection else ()
    pushed = {name for column in columns for name, operator in column if operator.terms}

    def lookup(leaf: object) -> np.ndarray:
        if isinstance(leaf, Jet):
            return runs.values[leaf.field]
        assert isinstance(leaf, Coordinate)
        times = runs.times.reshape(runs.times.shape + (1,) * len(grid.names))
        return times if leaf.name == "t" else grid.coordinates[leaf.name]

    def mean(values: np.ndarray) -> np.ma.MaskedArray:
        return np.ma.masked_invalid(values).reshape(*runs.times.shape, -1).mean(axis=-1)

    for law in (law for law in free.laws if law.variable in pushed and not is_nonlocal(law.rhs)):
        # Advection and viscosity are divergences, which have no mean.
        force = Sum(tuple(p for p in law.rhs.terms if not any(jet.orders for jet in p[0].jets)))
        needed = {law.variable, *(jet.field for jet in force.jets)}
        if not force.terms or not needed <= runs.values.keys() or runs.times.shape[1] < 2:
            continue
        flow = runs.values[law.variable]
        with np.errstate(all="ignore"):
            rate = mean(np.broadcast_to(evaluate_sum(force, lookup), flow.shape))
        wanted = ((rate[:, 1:] + rate[:, :-1]) / 2 * np.diff(runs.times)).cumsum(axis=1)
        moved = mean(flow)[:, 1:] - mean(flow)[:, :1]
        speed = max(mean(abs(runs.values[n])).max() for n in pushed & runs.values.keys())
        if abs(moved).max() + _ROUNDING * speed < _HELD * abs(wanted).max():
            return (
                f"the mean of {force} would speed up {law.variable}, whose mean is steady in the "
                "data, as if a mean pressure gradient held it. A run's pressure is periodic: read "
                "weak_residual, or take the mean out of that force, as in b - mean(b)"
            )
    return ""
