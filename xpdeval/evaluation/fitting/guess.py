"""Where to start: the weak form, the data's scales, and whether runs must be restarted."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xpdeval.equation import EquationError, Sum
from xpdeval.evaluation.fitting.dimensions import Dimensions
from xpdeval.evaluation.fitting.forward import NUDGE, FailedRun, Forward, Trial
from xpdeval.evaluation.fitting.model import Model, Values
from xpdeval.evaluation.fitting.problem import Point, Problem
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.solvers.settings import Solver
from xpdeval.study.horizon import THRESHOLD
from xpdeval.study.residuals.gathering import moments_of
from xpdeval.study.residuals.tables import combination, weak_table
from xpdeval.study.result import Undefined
from xpdeval.study.study import Candidate, Study

# Shares of the record's length in time and in space over which the field may change.
_TIMES, _LENGTHS = (1.0, 0.1), (0.05, 0.2, 0.0125)
_RANDOM_STARTS, _MOST_POLISHED, _SCOUTING_STEPS = 12, 3, 5
# Evaluations for a trial point: at first, and then as a multiple of what the best one took.
_FIRST_BUDGET, _BUDGET_GROWTH = 3000, 8
# Restarts are this share of the predictability horizon apart, on a record of enough frames.
_SHARE_OF_HORIZON, _FEWEST_FRAMES = 0.15, 12
# Shares of the variance left unexplained. A run that is not close may be chaotic. No other start
# is tried after a fair fit. With constants inside functions there are many valleys to rule out.
_EXACT, _CLOSE, _FAIR = 1e-4, 0.01, 0.1


def data_scales(record: Recording, time: float = 1.0, length: float = 0.05) -> dict[str, float]:
    data = record.data
    sizes = {name: size for name, size in record.sizes.items() if size > 0}
    for name, values in data.start.items():
        if name not in sizes and np.any(values):
            sizes[name] = float(np.abs(values).max())
    usual = next(iter(sizes.values()), 1.0)
    scales = {name: sizes.get(name, usual) for name in data.field.variables}
    scales |= {axis.name: length * axis.length for axis in data.grid.axes}
    return scales | {"t": time * float(np.ptp(data.field.times))}


def stated_values(model: Model, guess: Values, fixed: Values) -> dict[str, float]:
    return {name: number[-1] for name, number in model.numbers.items()} | {**guess, **fixed}


def weak_estimate(problem: Problem, start: Values, held: set[str]) -> dict[str, float] | None:
    """The constants, but for those `held`, whose coefficients make the weak residual least."""
    from scipy.optimize import least_squares

    model, records = problem.model, [forward.record for forward in problem.forwards]
    free = [name for name in model.places["law"] if name not in held]
    equation = model.equation(start)
    if not free or records[0].data.lacks(equation.variables):
        return None
    tables = []
    for record in records:
        # A copy, so that the tables are not kept with the fit.
        data = replace(record.data)
        study = Study((Candidate(model.name, equation, equation),), None, data, data.options)
        with contextlib.suppress(Undefined):
            table = weak_table(study, draws=0)
            rows = moments_of(study, table).triangle.reshape(-1, len(table.terms))
            tables += [(table, rows)] if np.isfinite(rows).all() and rows.any() else []
    sizes = np.array([abs(start[name]) or 1.0 for name in free])

    def values(scaled: np.ndarray) -> dict[str, float]:
        return {**start, **dict(zip(free, (scaled * sizes).tolist(), strict=True))}

    def residuals(scaled: np.ndarray) -> np.ndarray:
        parts = []
        for (table, rows), law in itertools.product(tables, model.equation(values(scaled)).laws):
            known = Sum(tuple(pair for pair in law.rhs.terms if pair[0] in table.columns))
            sides = (combination(table, side) for side in (Sum.of(law.lhs), known))
            left, right = (rows[:, columns] @ weights for columns, weights in sides)
            parts.append((left - right) / (np.linalg.norm(left) or 1.0))
        return np.concatenate(parts).astype(complex).view(float)

    if not tables:
        return None
    try:
        first = np.array([start[name] for name in free]) / sizes
        return values(least_squares(residuals, first, x_scale="jac", max_nfev=30).x)
    except EquationError:
        return None


def _starts(problem: Problem, dimensions: Dimensions) -> Iterator[dict[str, float]]:
    """The likeliest first."""
    constraints, record = problem.unknowns.constraints, problem.forwards[0].record
    stated = stated_values(problem.model, constraints.guess, constraints.fixed)
    whole = dict.fromkeys(dimensions.exponents, 1.0)
    natural = [
        dimensions.sizes(data_scales(record, time, length), stated) | whole | stated
        for time, length in itertools.product(_TIMES, _LENGTHS)
    ]
    if stated.keys() >= set(problem.unknowns.names):
        yield natural[0]
    if weak := weak_estimate(problem, natural[0], {*constraints.fixed, *dimensions.inner}):
        yield weak
    yield from natural
    # Signs are not known, nor which valley a constant inside a function lies in.
    rng = np.random.default_rng(record.data.options.seed)
    for _ in range(_RANDOM_STARTS if dimensions.inner or not weak else 0):
        drawn = {
            name: rng.choice([0.5, 1.0, 2.0, 3.0])
            if name in whole
            else size * np.exp(rng.normal()) * rng.choice([1, -1], p=[0.75, 0.25])
            for name, size in natural[rng.integers(len(natural))].items()
        }
        drawn |= stated
        yield (weak and weak_estimate(problem, drawn, {*stated, *dimensions.inner})) or drawn


def _inside(problem: Problem, values: Values) -> np.ndarray:
    vector, (low, high) = problem.unknowns.vector(values), problem.unknowns.bounds
    margin = 0.05 * np.minimum(high - low, problem.typical)
    return np.where(vector < low, low + margin, np.where(vector > high, high - margin, vector))


def _restart_period(forward: Forward, vector: np.ndarray, solver: Solver) -> int:
    """Frames between restarts; 0 unless runs from two close starts part before the record ends."""
    record, times = forward.record, forward.record.window.times
    equation = forward.model.equation(forward.values(vector, forward.groups[0][1]))
    linear = all(law.rhs.degree in (0, 1) for law in equation.laws)
    if linear or len(times) < _FEWEST_FRAMES or not record.sources.keys() >= {*equation.variables}:
        return 0
    try:
        runs = forward.solution([Trial(vector), Trial(vector, NUDGE)], solver, times)
    except FailedRun:
        return 0
    space = tuple(range(3, runs[0].ndim))
    spread = np.var(runs[0], axis=(2, *space))[..., None]
    distance = np.mean((runs[1] - runs[0]) ** 2, axis=space)
    apart = (distance > THRESHOLD**2 * spread).any(axis=(0, 1))
    return max(2, round(_SHARE_OF_HORIZON * apart.argmax())) if apart.any() else 0


def searched(problem: Problem, dimensions: Dimensions) -> tuple[Problem, Point]:
    """The best solution from several starts, and the problem as it had to be restarted."""
    trials: list[tuple[float, np.ndarray, np.ndarray]] = []
    seen, work, whole = list[np.ndarray](), 0, problem
    for vector in (_inside(problem, values) for values in _starts(problem, dimensions)):
        if any(np.allclose(vector, other, rtol=1e-2, atol=0) for other in seen):
            continue
        cheap = problem.within(_FIRST_BUDGET + _BUDGET_GROWTH * work) if seen else problem
        seen.append(vector)
        predicted = cheap.attempt(vector)
        if len(seen) <= 2 and problem is whole and _CLOSE < problem.unexplained(predicted) < np.inf:
            periods = [_restart_period(f, vector, cheap.solver) for f in problem.forwards]
            if any(periods):
                cheap = problem = problem.restarted(periods)
                trials, predicted = [], problem.attempt(vector)
        if np.isfinite(left := problem.unexplained(predicted)):
            work = cheap.evaluations if all(left < trial[0] for trial in trials) else work
            trials.append((left, vector, predicted))
            if left < (_EXACT if dimensions.inner else _FAIR):
                break
    if not trials:
        problem = problem.within(np.inf)
        trials, work = [(0.0, seen[0], problem.run([Trial(seen[0])])[0])], problem.evaluations
    problem = problem.within(_FIRST_BUDGET + _BUDGET_GROWTH * work)
    first, *others = (trial[1:] for trial in sorted(trials, key=lambda trial: trial[0]))
    best = problem.polished(*first)
    for other in others[: _MOST_POLISHED - 1]:
        if problem.unexplained(best.predicted) < (_EXACT if dimensions.inner else _FAIR):
            break
        point = problem.descended(*other, steps=_SCOUTING_STEPS * (1 + bool(dimensions.inner)))
        ratio = problem.cost(point.predicted) / problem.cost(best.predicted)
        if ratio < 0.99:
            best = problem.polished(point.vector, point.predicted)
        elif ratio < 1.05:  # It is in the same valley.
            break
    return problem, best
