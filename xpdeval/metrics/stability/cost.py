"""How hard an equation is to solve: its stiffness, and the work and the time of one run."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import replace

import numpy as np

from xpdeval.equation.terms import Leaf
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.stability.linearised import fourier_jacobian
from xpdeval.numerics.system import first_order_system
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.solve import solve
from xpdeval.study import trials
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

# How finely the symbol is sampled, along each direction of k and over x.
_WAVENUMBERS, _MOST_POINTS = 12, 512
_REPEAT_BELOW = 0.5  # Seconds.


@register_metric(question="Q4", better="lower", per_field=False, needs=("data", "equation"))
def stiffness(case: Case) -> Result:
    r"""The fastest rate in the equation, in units of the data's span of time.

    .. math:: T \max_{x,\, |k| \le \pi/\Delta x} \rho\big(J(x, k)\big)

    J is the symbol of the equation linearised about the data's start, and ρ its spectral radius.
    An explicit method on the data's grid needs about half this many steps; the heat equation gives
    D T (π/Δx)². It grows with the resolution, so compare candidates on one grid only.
    """
    study, grid, (first, last) = case.study, case.data.grid, trials.data_span(case.study)
    system = first_order_system(case.equation.laws)
    start, data = trials.data_start(study, case.equation), trials.first_frames(study)
    frozen = {name: values[:, None].repeat(len(data.times), 1) for name, values in start.items()}
    lookup = Derivatives(grid, Window(data.times, {**data.values, **frozen}), slice(1))
    is_complex = trials.fields_are_complex(case.equation, start)
    # Wave vectors along the axes and diagonals. A wave and its opposite have the same rates.
    signs = np.array(list(itertools.product((-1, 0, 1), repeat=len(grid.axes))))
    corners = signs[len(signs) // 2 + 1 :] * [np.pi / axis.step for axis in grid.axes]
    shares = np.r_[0, np.geomspace(2 / max(grid.shape), 1, _WAVENUMBERS)]
    waves = np.multiply.outer(shares, corners).reshape(-1, len(grid.axes))
    points = np.unique(np.linspace(0, grid.size - 1, _MOST_POINTS).astype(int))

    def sampled(leaf: Leaf) -> np.ndarray:
        return np.broadcast_to(lookup(leaf), (1, 1, *grid.shape)).ravel()[points]

    jacobian = fourier_jacobian(system, sampled, waves, grid.names, is_complex=is_complex)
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
    evaluations, _, stopped = _timed(case, 0)
    return stopped or Result(evaluations, 0.0)


@register_metric(question="Q4", better="lower", per_field=False, needs=("data", "equation"))
def solve_time(case: Case) -> Result:
    r"""The seconds that the run of `solve_cost` takes on this machine.

    .. math:: \min_{\text{repeats}} (t_{\text{end}} - t_{\text{begin}})

    A short run is repeated, and its `uncertainty` is the gap between the two best times. Unlike
    `solve_cost` it counts the resolution that the equation needs, but it varies with the load.
    """
    _, seconds, stopped = _timed(case, 0)
    if stopped or seconds > _REPEAT_BELOW:
        return stopped or Result(seconds, math.nan)
    best, second, _ = sorted(_timed(case, repeat)[1] for repeat in range(3))
    return Result(best, second - best)


@memoized
def _timed(case: Case, _repeat: int) -> tuple[int, float, Result | None]:
    """Evaluations and seconds; and the row of a run that stopped, which must not pass for cheap."""
    study, equation, span = case.study, case.equation, trials.data_span(case.study)
    solver, forcing = study.accuracy.tightest, trials.DataForcing(study)
    solver = replace(solver, scheme="auto", dt=None) if solver.dt else solver
    ivp = IVP(
        equation, case.data.grid, case.data.boundary, trials.data_start(study, equation), span
    )
    began = time.perf_counter()
    run = solve(ivp, solver, record=forcing, stopwatch=study.stopwatch(equation))
    run.advance(np.array(span[1:]))
    seconds, failure = time.perf_counter() - began, run.failure
    stopped = Result(math.inf, math.nan, None, failure.status, failure.note) if failure else None
    return run.evaluations, seconds, stopped
