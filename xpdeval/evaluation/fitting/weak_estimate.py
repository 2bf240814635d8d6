"""Constants from the weak form alone, which needs no run, no pressure and no boundary condition.

The residual is T v, for the table T of terms and the law's coefficients v. Gauss-Newton minimises
v'(T'T - N)v, where N is what noise adds to T'T and would shrink the constants by.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.fitting.comparison import COLUMNS
from xpdeval.evaluation.fitting.forward import FailedRun
from xpdeval.evaluation.fitting.guess import stated_values
from xpdeval.evaluation.fitting.intervals import looseness
from xpdeval.evaluation.fitting.model import Model, generic_values
from xpdeval.evaluation.fitting.problem import DEPENDENT
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.evaluation.fitting.unknowns import Unknowns
from xpdeval.study.cells import Cells
from xpdeval.study.residuals.balances import tested_laws
from xpdeval.study.residuals.gathering import moments_of
from xpdeval.study.residuals.moments import TableMoments
from xpdeval.study.residuals.tables import weak_table
from xpdeval.study.residuals.weak import WeakTable
from xpdeval.study.result import NoValue
from xpdeval.study.study import Candidate, Study

_DRAWS, _STEPS, _STEP = 24, 50, 1e-6
# Test functions narrower than `weak_residual`'s see the fine scales that fix a viscosity.
_WIDTH = 0.6
# Student's 97.5% point for a variance from that many draws.
_QUANTILE = 2.064
_NOTE = "from the weak form alone"


@dataclass(frozen=True, eq=False)
class WeakEstimate:
    """`cells` holds the table's moments for each test function in time."""

    model: Model
    unknowns: Unknowns
    record: Recording
    table: WeakTable
    cells: TableMoments
    start: np.ndarray

    @classmethod
    def of(cls, model: Model, unknowns: Unknowns, record: Recording) -> WeakEstimate:
        given, data = unknowns.constraints, record.data
        generic = generic_values(unknowns.names) | dict(given.fixed)
        law = model.equation(generic)
        by_time = replace(data, cells=Cells.of("t", data.field))
        study = Study((Candidate(model.name, law, law),), None, by_time, data.options)
        try:
            tested_laws(by_time, law, "weak")
        except NoValue as reason:
            raise FailedRun(str(reason)) from None
        table = weak_table(study, _WIDTH, draws=_DRAWS)
        moments = moments_of(study, table)
        cells = moments.reshaped((moments.count.size,))
        if not cells.count.any():
            raise FailedRun("no test function fits between the missing values")
        start = unknowns.vector(generic | stated_values(model, given.guess, given.fixed))
        return cls(model, unknowns, record, table, cells[cells.count > 0], start)

    @property
    def names(self) -> tuple[str, ...]:
        return self.unknowns.names

    def _sides(self, vector: np.ndarray) -> np.ndarray:
        """(side, law, column): the coefficients of each left-hand side and each residual."""
        values = {**self.unknowns.constraints.fixed, **dict(zip(self.names, vector, strict=True))}
        laws = tested_laws(self.record.data, self.model.equation(values), "weak")
        found: np.ndarray = np.zeros((2, len(laws), len(self.table.terms)), self.table.dtype)
        for row, law in enumerate(laws):
            # A constant before the pressure would scale both sides, and shrink them to nothing.
            unit = abs(law.response.terms[0][1])
            for side, expression in enumerate((law.response, law.response - law.rhs)):
                for term, value in expression.terms:
                    if term not in self.table.columns:
                        raise FailedRun(
                            f"the weak form fits coefficients, and one is inside {term}"
                        )
                    found[side, row, self.table.columns[term]] = value / unit
        return found

    def _slopes(self, vector: np.ndarray) -> np.ndarray:
        """(constant, law, column)."""
        steps, here = np.diag(_STEP * np.abs(np.where(vector, vector, 1))), self._sides(vector)[1]
        moved = [(self._sides(vector + step)[1] - here) / step.sum() for step in steps]
        return np.reshape(moved, (len(vector), *here.shape))

    @cached_property
    def _grams(self) -> np.ndarray:
        """(raw or of noise, cell, column, column)."""
        noise = self.cells.grams[:, : self.table.draws].sum(axis=1) / max(self.table.draws, 1)
        return np.array([self.cells.triangle.conj().mT @ self.cells.triangle, noise])

    def _solved(self, kept: Any) -> np.ndarray:
        gram, vector = np.subtract(*self._grams)[kept].sum(axis=0), self.start
        for _ in range(_STEPS):
            slopes = self._slopes(vector)
            pull = _product(slopes, gram, self._sides(vector)[1][None])[:, 0]
            step = -_inverse(_product(slopes, gram, slopes))[0] @ pull
            before, vector = vector, np.clip(vector + step, *self.unknowns.bounds)
            if np.allclose(before, vector, rtol=1e-9, atol=0):
                break
        return vector

    @cached_property
    def vector(self) -> np.ndarray:
        return self._solved(slice(None))

    def _squares(self, vector: np.ndarray) -> np.ndarray:
        """(raw or of noise, side, cell)."""
        sides = self._sides(vector)
        return np.einsum("sli,gcij,slj->gsc", sides.conj(), self._grams, sides).real

    @cached_property
    def size(self) -> float:
        """How many independent values the rows are worth."""
        every = [False] * len(self.table.basis.axes)
        return max(float(self.cells.count.sum()) * self.table.basis.independence(every), 1.0)

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance, from how each draw of noise moves the fit; which constants are loose."""
        slopes, residual = self._slopes(self.vector), self._sides(self.vector)[1][None]
        inverse, loose = _inverse(_product(slopes, np.subtract(*self._grams).sum(axis=0), slopes))
        pulls = [_product(slopes, draw, residual)[:, 0] for draw in self.cells.crosses.sum(axis=0)]
        moves = np.reshape(pulls, (-1, len(slopes))) @ inverse
        squared, noise = self._squares(self.vector)[:, 1].sum(axis=1)
        # A misfit that is not noise need not average out over the rows.
        misfit = max(squared - noise * (1 + 2 * math.sqrt(2 / self.size)), 0.0) / _QUANTILE**2
        return moves.T @ moves / max(len(moves), 1) + inverse * misfit, loose

    def correlations(self) -> np.ndarray:
        spread = np.sqrt(np.diag(self._errors[0])).clip(1e-300)
        return self._errors[0] / spread / spread[:, None]

    def profile(self, entry: int) -> pd.Series:
        """The parabola that gives the interval, on the scale of χ² with one degree of freedom."""
        shares = np.linspace(-1.5, 1.5, 13)
        reach = _QUANTILE * math.sqrt(self._errors[0][entry, entry])
        return pd.Series(3.841 * shares**2, self.vector[entry] + reach * shares)

    def rows(self) -> list[tuple[Any, ...]]:
        """Those of `Fit.constants`."""
        rows, (covariance, loose) = [], self._errors
        for entry, (name, value) in enumerate(zip(self.names, self.vector, strict=True)):
            error = math.inf if loose[entry] else math.sqrt(covariance[entry, entry])
            low, high = value - _QUANTILE * error, value + _QUANTILE * error
            doubt = looseness(value, error, low, high)
            if loose[entry]:
                doubt = "the weak form does not fix it, or only together with others: use fixed="
            elif value in self.unknowns.bounds[:, entry]:
                doubt = "it lies on its bound, so the bound sets it and not the data"
            status, note = "unresolved" if doubt else "ok", "; ".join(filter(None, [doubt, _NOTE]))
            rows.append((self.model.name, name, value, error, low, high, "", status, note))
        return rows

    @property
    def statistics(self) -> pd.DataFrame:
        """The size of the rate under each test function in time, and the part that is explained."""
        energy, squared = self._squares(self.vector)[0] / self.cells.count
        curves = {"observed": np.sqrt(energy), "predicted": np.sqrt(energy) - np.sqrt(squared)}
        place = {"variable": "all", "member": 0, "t": self.record.data.field.times[0]}
        return pd.DataFrame({**place, "statistic": "rate", "at": range(len(energy)), **curves})

    def held_out(self) -> np.ndarray:
        """Each cell's relative squared residual, at the constants of the record's other half."""
        late = np.arange(len(self.cells.count)) >= len(self.cells.count) / 2
        first, second = (
            self._squares(self._solved(h if h.any() else ~h))[0] for h in (late, ~late)
        )
        return np.where(late, second[1], first[1]) / first[0].mean()

    def criteria(self) -> tuple[float, float]:
        """`chi2` and `aicc`."""
        (energy, squared), (_, noise) = self._squares(self.vector).sum(axis=2)
        count, size = len(self.names), self.size
        penalty = 2 * count * size / (size - count - 1) if size > count + 1 else math.inf
        deviance = size * math.log(max(squared / energy, 1e-300))
        return squared / noise if self.table.noisy else math.nan, deviance + penalty


def _product(left: np.ndarray, gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ali,ij,blj->ab", left.conj(), gram, right).real


def _inverse(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the directions that the data fixes, and which entries lie outside those."""
    lengths = np.sqrt(np.abs(np.diag(normal)))
    lengths = np.where(lengths > DEPENDENT**2 * lengths.max(initial=0), lengths, np.inf)
    strengths, directions = np.linalg.eigh(normal / lengths / lengths[:, None])
    seen = strengths > DEPENDENT
    scaled = directions[:, seen] / lengths[:, None]
    return scaled / strengths[seen] @ scaled.T, np.linalg.norm(directions[:, ~seen], axis=1) > 1e-3


def compared_weakly(estimates: Mapping[str, WeakEstimate]) -> pd.DataFrame:
    """A row for each model, the best first."""
    errors = {name: estimate.held_out() for name, estimate in estimates.items()}
    order, rows = sorted(errors, key=lambda name: errors[name].mean()), list[list[Any]]()
    for name in order:
        own, best = errors[name], errors[order[0]]
        gaps = own - (best if own.shape == best.shape else best.mean())
        # Each test function in time overlaps about three others.
        error = gaps.std() / math.sqrt(max(len(gaps) / 4, 1))
        scores = len(estimates[name].names), *estimates[name].criteria(), own.mean()
        rows.append([name, *scores, gaps.mean(), error, bool(gaps.mean() <= _QUANTILE * error)])
    rows[0][-1] = any(row[-1] for row in rows[1:])
    return pd.DataFrame(rows, columns=COLUMNS)
