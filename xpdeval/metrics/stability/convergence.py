"""Whether solutions settle on one limit as the grid, or the time step, is refined."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from xpdeval.metrics.stability.refinement import Level, Refinement, difference
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.settings import Solver
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result

_NEEDS = ("data", "equation")
# Differences below this many times the solver's tolerance are its own error in the other variable.
_FLOOR_IN_SPACE, _FLOOR_IN_TIME = 100.0, 3.0
_LEAST_ORDER = 0.4
_CLOSE = 0.1
_FIRST_STEPS, _MOST_HALVINGS = 8, 11


@register_metric(question="Q4", also=("Q2",), better="lower", per_field=False, needs=_NEEDS)
def conv_x(case: Case, *, horizon: float | None = None) -> Iterator[Result]:
    r"""Convergence as the grid is refined: the change at each doubling, its order, and a verdict.

    .. math:: d_n = \frac{\|u_n - u_{n/2}\|}{\|u_n\|}, \qquad p = \log_2 (d_{n/2} / d_n)

    The paper's (40). `conv_x[points=n]` is d, `conv_x[of=order]` is p, and `conv_x[of=converges]`
    is 1 or 0. The grids run from one that barely holds the data to the data's own, and beyond while
    d matters. The start is the data's plus a perturbation of 1e-4 at all wavelengths, without which
    an ill-posed equation could pass; one known to be ill-posed fails in any case. `horizon` is the
    duration, by default three of the data's turnover times, so that chaos does not hide the order.
    """
    runs, study = Refinement(case, horizon), case.study
    solver, levels = study.accuracy.tightest, []
    floor = _FLOOR_IN_SPACE * solver.rtol
    loose = sufficient(solver, "convergence in space")
    if study.data.grid.fourier and not study.solver.stated and loose != solver:
        levels = _on_finer_grids(runs, loose, floor)
    # Loose runs can show that a solution settles, but not that it fails to.
    if not levels or (_steps(levels)[-1].change > floor and not levels[-1].ill_posed):
        levels = _on_finer_grids(runs, solver, floor)
    rows = _results(levels, floor, lambda level: {"points": "x".join(map(str, level.grid.shape))})
    return _noted(rows, runs.boundary.note)


def _on_finer_grids(runs: Refinement, solver: Solver, floor: float) -> list[Level]:
    factor, finest = runs.coarsest_factor, runs.finest_factor
    levels = [runs.in_space(factor, solver)]
    while factor < finest:
        steps = _steps(levels)
        settled = bool(steps) and steps[-1].change <= floor
        if factor >= 1 and (settled or (len(steps) > 2 and levels[-1].ill_posed)):
            break
        # Once it has settled, only short waves that grow can change it: go straight to them.
        factor = max(2 * factor, 1) if settled else 2 * factor
        levels.append(runs.in_space(factor, solver))
    return levels


@register_metric(question="Q4", better="lower", per_field=False, needs=_NEEDS)
def conv_t(case: Case, *, horizon: float | None = None) -> Iterator[Result]:
    r"""Convergence as the time step is halved: the change at each halving, its order, a verdict.

    .. math:: d_h = \frac{\|u_h - u_{2h}\|}{\|u_h\|}, \qquad p = \log_2 (d_{2h} / d_h)

    The paper's (41). `conv_t[dt=h]` is d, `conv_t[of=order]` is p, and `conv_t[of=converges]` is 1
    or 0. The scheme is the solver's; the steps begin at its `dt`, if it has one, and are halved
    until the order is steady. Converging does not mean converged: read d at the step that you use.
    `horizon` is as for `conv_x`.
    """
    runs = Refinement(case, horizon)
    solver = case.study.accuracy.tightest
    floor = _FLOOR_IN_TIME * solver.rtol
    levels = [runs.in_time(2 * solver.dt if solver.dt else runs.duration / _FIRST_STEPS)]
    while len(levels) <= _MOST_HALVINGS and (len(levels) < 2 or not runs.spent):
        levels.append(runs.in_time(levels[-1].spacing / 2))
        steps = _steps(levels)
        orders = [_order(*pair) for pair in pairwise(steps[-3:])]
        steady = len(orders) == 2 and min(orders) > _LEAST_ORDER and np.ptp(orders) < 0.5
        if steps[-1].change <= floor or (steady and steps[-1].change < _CLOSE):
            break
        if len(steps) > 2 and levels[-1].ill_posed:
            break
    rows = _results(levels, floor, lambda level: {"dt": f"{level.spacing:.4g}"})
    return _noted(rows, runs.boundary.note)


@dataclass(frozen=True, eq=False)
class _Step:
    """A level, and its relative `change` from the one before: infinite if either stopped."""

    level: Level
    change: float


def _noted(rows: Iterator[Result], note: str) -> Iterator[Result]:
    return (replace(row, note="; ".join(filter(None, [str(row.note), note]))) for row in rows)


def _steps(levels: list[Level]) -> list[_Step]:
    return [_Step(fine, difference(coarse, fine)) for coarse, fine in pairwise(levels)]


def _order(coarse: _Step, fine: _Step) -> float:
    if not 0 < coarse.change < math.inf or not 0 < fine.change < math.inf:
        return math.nan
    ratio = coarse.level.spacing / fine.level.spacing
    return math.log(coarse.change / fine.change) / math.log(ratio)


def _results(
    levels: list[Level], floor: float, tags: Callable[[Level], dict[str, str]]
) -> Iterator[Result]:
    steps, finest = _steps(levels), levels[-1]
    # That a run fails on too coarse a grid or step says nothing about the equation.
    while math.isfinite(steps[-1].change) and not math.isfinite(steps[0].change):
        steps.pop(0)
    for step in steps:
        row = Result(step.change, math.nan, 0.0, tags=tags(step.level))
        if step.level.stopped:
            row = replace(row, status=step.level.status, note=step.level.note)
        elif step.level.ill_posed or not math.isfinite(step.change):
            row = replace(row, status="unresolved", note=step.level.note or "a coarser run blew up")
        yield row
    order = _observed_order(steps, floor)
    yield replace(order, tags={"of": "order"}, better="higher")
    last = steps[-1].change
    holds = last <= floor or (last < _CLOSE and order.value > _LEAST_ORDER)
    note = f"the last refinement changed the solution by {last:.2g}"
    status = finest.status if finest.stopped else "ok"
    if finest.stopped or finest.ill_posed:
        holds, note = False, finest.note
    elif not holds and math.isnan(order.value):
        status, note = "unresolved", f"{note}, and there are too few runs to tell the trend"
    caveats = () if holds else (Caveat(Code.NOT_CONVERGENT),)
    yield Result(float(holds), 0.0, 1.0, status, note, {"of": "converges"}, "higher", caveats)


def _observed_order(steps: list[_Step], floor: float) -> Result:
    if (finest := steps[-1].level).stopped:
        return Result(-math.inf, math.nan, math.nan, finest.status, finest.note)
    pairs = [pair for pair in pairwise(steps) if max(step.change for step in pair) > floor]
    orders = [_order(*pair) for pair in pairs]
    if not orders or math.isnan(orders[-1]):
        exact = max(step.change for step in steps) <= floor
        why = (
            "every change is within the solver's tolerance" if exact else "too few runs to compare"
        )
        return Result(math.nan, math.nan, math.nan, "undefined", why)
    note = "at least: the last change is within the solver's tolerance"
    scatter = abs(orders[-1] - orders[-2]) if len(orders) > 1 else math.nan
    return Result(orders[-1], scatter, math.nan, note=note * (pairs[-1][1].change <= floor))
