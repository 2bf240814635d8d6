"""How hard an equation is to solve."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.terms import Jet, Law
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined
from xpdeval.study.trials import (
    DataForcing,
    data_span,
    data_start,
    fields_are_complex,
    first_frames,
)

_WAVENUMBERS = 12
_MOST_POINTS = 512
_REPEAT_BELOW = 0.5  # Seconds.


@register_metric(question="Q4", better="lower", per_field=False, needs=("data", "equation"))
def stiffness(case: Case) -> Result:
    r"""The fastest rate in the equation, in units of the data's span of time.

    .. math:: T \max_{x,\, |k| \le \pi/\Delta x} \rho\big(J(x, k)\big)

    J is the symbol of the equation linearised about the data's start, and ρ its spectral radius.
    An explicit method on the data's grid needs about half this many steps; the heat equation gives
    D T (π/Δx)². It grows with the resolution, so compare candidates on one grid only.
    """
    from xpdeval.numerics.derivatives import Derivatives
    from xpdeval.numerics.stability.linearised import linearise
    from xpdeval.numerics.system import Unsolvable, first_order_system

    study, grid = case.study, case.data.grid
    first, last = data_span(study)
    try:
        system = first_order_system(case.equation.laws)
    except Unsolvable as error:
        raise Undefined(f"has no rates to compare: {error}") from None
    start, data = data_start(study, case.equation), first_frames(study)
    frozen = {
        name: np.broadcast_to(v[:, None], (1, len(data.times), *grid.shape))
        for name, v in start.items()
    }
    lookup = Derivatives(grid, Window(data.times, {**data.values, **frozen}), slice(1))
    is_complex = fields_are_complex(case.equation, start)
    waves = _waves(grid)
    size = np.linalg.norm(waves, axis=1)
    directions = waves / np.where(size > 0, size, 1)[:, None]
    points = np.unique(np.linspace(0, grid.size - 1, _MOST_POINTS).astype(int))

    def symbol(sides: tuple) -> np.ndarray:
        laws = [
            Law(name, Jet(name), side) for name, side in zip(system.variables, sides, strict=True)
        ]
        unknowns = len(laws) * (1 + is_complex)
        matrix = np.zeros((len(points), len(waves), unknowns, unknowns), complex)
        for entry in linearise(laws, lookup, is_complex=is_complex):
            coefficient = np.broadcast_to(entry.coefficient, (1, 1, *grid.shape)).ravel()[points]
            wave = entry.symbol(directions, grid.names) * size**entry.space_order
            matrix[..., entry.row, entry.column] += np.outer(coefficient, wave)
        return matrix

    with np.errstate(all="ignore"):
        masses = np.einsum("...ii->...i", symbol(system.masses))
        jacobian = symbol(system.rates) / masses[..., None]
    if not np.isfinite(jacobian).all():
        raise Undefined("the equation is singular at the data's start")
    rate = float(np.abs(np.linalg.eigvals(jacobian)).max())
    return Result(rate * (last - first), note=f"fastest rate {rate:.3g}")


@register_metric(question="Q4", better="lower", per_field=False, needs=("data", "equation"))
def solve_cost(case: Case) -> Result:
    r"""How often the right-hand side is evaluated to solve over the data's span.

    .. math:: \#\{\text{evaluations of } F \text{ to reach } T \text{ within rtol}\}

    The run starts from the data's first start and chooses its own steps, even if the solver has a
    fixed `dt`. It is a count and not a time, so machines agree on it. On a periodic grid a linear
    equation with constant coefficients is solved exactly and costs almost nothing.
    """
    timed = _solve(case)
    return _result(timed, timed.evaluations, 0.0)


@register_metric(question="Q4", better="lower", per_field=False, needs=("data", "equation"))
def solve_time(case: Case) -> Result:
    r"""The seconds that the run of `solve_cost` takes on this machine.

    .. math:: \min_{\text{repeats}} (t_{\text{end}} - t_{\text{begin}})

    A short run is repeated, and its `uncertainty` is the gap between the two best times. Unlike
    `solve_cost` it counts the resolution that the equation needs, but it varies with the load.
    """
    timed = _solve(case)
    if timed.failure or timed.seconds > _REPEAT_BELOW:
        return _result(timed, timed.seconds, math.nan)
    best, second, _ = sorted([timed.seconds, _timed(case).seconds, _timed(case).seconds])
    return _result(timed, best, second - best)


@dataclass(frozen=True)
class _Solve:
    evaluations: int
    seconds: float
    failure: Outcome | None


def _solve(case: Case) -> _Solve:
    return case.cached("cost of a solve", lambda: _timed(case))


def _timed(case: Case) -> _Solve:
    study, span = case.study, data_span(case.study)
    solver = study.accuracy.tightest
    if solver.dt:
        solver = replace(solver, scheme="auto", dt=None)
    start = data_start(study, case.equation)
    began = time.perf_counter()
    ivp = IVP(case.equation, study.data.grid, study.data.boundary, start, span)
    trial = solve(ivp, solver, record=DataForcing(study), stopwatch=study.stopwatch(case.equation))
    trial.advance(np.array(span[1:]))
    return _Solve(trial.evaluations, time.perf_counter() - began, trial.failure)


def _result(timed: _Solve, value: float, uncertainty: float) -> Result:
    if timed.failure is None:
        return Result(value, uncertainty)
    # A run that stopped early must not pass for a cheap one.
    return Result(math.inf, math.nan, status=timed.failure.status, note=timed.failure.note)


def _waves(grid: Grid) -> np.ndarray:
    """Wave vectors from zero to the grid's shortest, along its axes and diagonals."""
    corners = np.array([c for c in itertools.product((0, 1, -1), repeat=len(grid.axes)) if any(c)])
    highest = np.array([np.pi / axis.step for axis in grid.axes])
    shares = np.r_[0, np.geomspace(2 / max(grid.shape), 1, _WAVENUMBERS)]
    # A wave and its opposite have the same rates.
    corners = corners[[c[np.flatnonzero(c)[0]] > 0 for c in corners]]
    return (shares[:, None, None] * corners * highest).reshape(-1, len(grid.axes))
