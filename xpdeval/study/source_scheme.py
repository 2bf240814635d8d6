"""Whether a misfit is the error of the finite differences that made the data.

Much published data comes from three-point stencils and Euler steps, and so solves its law plus
a truncation error, which no care in solving the law itself can take out of a score.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import Jet, Law, Term
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.pointwise import evaluate_term
from xpdeval.numerics.window import Window
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations

# The stencils must explain all but this share of the residual. Noise alone leaves over half.
_LEFT_OVER = 0.2
_BESIDE_REFIT = 0.5
# Explanations that leave less than this share are equally good.
_RESOLUTION = 1e-3
_SWEEPS = 12
# A residual under this share of the time derivative needs no explaining.
_NEGLIGIBLE = 1e-5
_SMOOTHINGS = 4
_MARGIN = _SMOOTHINGS + 1
_MOST_FRAMES, _MOST_VALUES, _MOST_POINTS = 8, 2**14, 2048
_LARGEST_GRID = 2**21


@memoized
def scheme_share(case: Case) -> float:
    """The share of the residual that second-order differences and Euler steps explain, or 0."""
    data, equation = case.data, case.equation
    usable = all(axis.uniform and axis.size > 3 * _MARGIN for axis in data.grid.axes)
    if data.options.paper or data.no_trajectory or not usable or data.grid.size > _LARGEST_GRID:
        return 0.0
    if not all(isinstance(law.lhs, Jet) and not is_nonlocal(law.rhs) for law in equation.laws):
        return 0.0
    sample = _sample(data)
    with np.errstate(all="ignore"):
        before, *left = np.sum([sample.sums(law) for law in equation.laws], axis=0)
        after = min(left)
        if not (before > _NEGLIGIBLE and after < _LEFT_OVER * before):
            return 0.0
        # On a narrow band of waves, a wrong coefficient looks much like a truncation error.
        refitted = sum(map(sample.refitted, equation.laws))
        if not max(after, _RESOLUTION * before) < _BESIDE_REFIT * refitted:
            return 0.0
    return min(1 - after / before, 0.99)


@memoized
def _sample(data: Observations) -> _Sample:
    return _Sample(data)


class _Sample:
    """Terms on a few frames from the middle of the record, with their truncation errors."""

    def __init__(self, data: Observations) -> None:
        runs, self._grid = data.probe.runs, data.grid
        run, count = len(runs.times) // 2, runs.times.shape[1]
        wanted = min(max(_MOST_VALUES // self._grid.size, 1), _MOST_FRAMES)
        frames = np.unique(np.linspace(0, count - 1, wanted + 2)[1:-1].round().astype(int))
        window = Window(runs.times[run], {k: v[run : run + 1] for k, v in runs.values.items()})
        self._step = float(np.diff(window.times).min())
        self._exact = Derivatives(self._grid, window, frames)
        inner = (slice(None) if a.periodic else slice(_MARGIN, -_MARGIN) for a in self._grid.axes)
        size = len(frames) * self._grid.size
        points = np.arange(size).reshape(-1, *self._grid.shape)[:, *inner].ravel()
        self._points = points[np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int)]
        self._shape = (1, len(frames), *self._grid.shape)
        self._columns: dict[Term, np.ndarray] = {}

    def sums(self, law: Law) -> np.ndarray:
        """The relative residual, and what each way to difference the law leaves of it."""
        rate = self._jet(law.lhs)
        rows = rate - sum(value * self._column(term) for term, value in law.rhs.terms)
        first_order = law.time_order == 1
        euler = self._step / 2 * self._jet(Jet(law.variable, (("t", 2),)))[:1] * first_order
        rows = np.concatenate([rows, np.nan_to_num(euler)])
        known = np.isfinite(rows.sum(axis=0))
        if not known.all():
            rows, rate = rows[:, known], rate[:, known]
        gram = ((rows.conj() @ rows.T).real / np.vdot(rate[0], rate[0]).real).tolist()
        return np.array([gram[0][0], _least(gram, 1, 3), _least(gram, 2, 3)])

    def refitted(self, law: Law) -> float:
        """The relative residual that the best coefficients for these terms leave."""
        rows = np.array([self._jet(law.lhs)[0], *(self._column(t)[0] for t, _ in law.rhs.terms)])
        rows = rows[:, np.isfinite(rows).all(axis=0)]
        rows = np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        rate, terms = rows[0], rows[1:].T
        return float(np.linalg.norm(rate - terms @ np.linalg.lstsq(terms, rate)[0]) ** 2)

    def _jet(self, jet: Any) -> np.ndarray:
        return self._column(Term.of(jet))

    def _column(self, term: Term) -> np.ndarray:
        """Its values, and its errors if each factor is differenced and if it is as one flux."""
        if term not in self._columns:
            exact = np.broadcast_to(evaluate_term(term, self._exact), self._shape)
            by_factor = evaluate_term(term, self._differenced) - exact
            jets = (f for f, power in term.factors if isinstance(f, Jet) for _ in range(int(power)))
            rows = np.stack([exact, by_factor, self._truncation(exact, jets)])
            for axis in self._grid.array_axes * _SMOOTHINGS:
                rows = rows + _second_difference(rows, axis) / 4
            self._columns[term] = rows.reshape(3, -1)[:, self._points]
        return self._columns[term]

    def _differenced(self, leaf: Any) -> np.ndarray:
        values = self._exact(leaf)
        return values + self._truncation(values, [leaf]) if isinstance(leaf, Jet) else values

    def _truncation(self, values: np.ndarray, jets: Iterable[Jet]) -> np.ndarray:
        """The leading error of the narrowest centred stencil for all these derivatives."""
        orders = sum((Counter(dict(jet.orders)) for jet in jets), Counter[str]())
        error = np.zeros_like(values)
        for name, axis in zip(self._grid.names, self._grid.array_axes, strict=True):
            if order := orders[name]:
                error += (order + 3 * (order % 2)) / 24 * _second_difference(values, axis)
        return error


def _least(gram: list[list[float]], space: int, time: int) -> float:
    """The least square of row 0 plus a share, from 0 to 1, of each of the other two.

    Data that was thinned in space or in time has only a share of the error of its own steps.
    """
    a, b, both = gram[space][space], gram[time][time], gram[space][time]
    p, q, x, y = gram[0][space], gram[0][time], 0.0, 0.0
    for _ in range(_SWEEPS):
        x = min(max(-(p + both * y) / a, 0.0), 1.0) if a else 0.0
        y = min(max(-(q + both * x) / b, 0.0), 1.0) if b else 0.0
    return gram[0][0] + x * (2 * p + a * x) + y * (2 * q + b * y) + 2 * both * x * y


def _second_difference(values: np.ndarray, axis: int) -> np.ndarray:
    return np.roll(values, 1, axis) - 2 * values + np.roll(values, -1, axis)
