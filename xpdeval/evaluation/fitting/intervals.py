"""Intervals for the constants: a sandwich covariance, checked by the profile where it is wide."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpdeval._text import first_few, number
from xpdeval.evaluation.fitting.errors import ErrorModel
from xpdeval.evaluation.fitting.model import Model
from xpdeval.evaluation.fitting.problem import DEPENDENT, Point, Problem
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.evaluation.fitting.unknowns import Unknowns
from xpdeval.solvers.settings import Solver

# An interval whose half is this share of the value is checked by the profile.
_WIDE = 0.25
# A constant is poorly fixed if its uncertainty is this share of it, or if the ends of its interval
# differ by this factor or in sign.
_LOOSE_SHARE, _LOOSE_FACTOR = 0.5, 10.0
# The solver's error may move a constant by this share of its standard error.
_SOLVER_SHARE = 0.5


def quantile(freedom: np.ndarray | float) -> np.ndarray:
    """Student's t for a two-sided 95% interval."""
    from scipy.special import stdtrit

    return np.asarray(stdtrit(freedom, 0.975))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A solution with its errors. `shift` is how far the solver's own error may have moved it."""

    problem: Problem
    point: Point
    errors: ErrorModel
    shift: np.ndarray

    @classmethod
    def settled(cls, problem: Problem, point: Point) -> Estimate:
        """Solved again, more tightly, while the solver's error matters beside the interval."""
        estimate = cls(problem, point, ErrorModel.of(problem, point), np.zeros(len(point.vector)))
        for solver in _tighter(problem):
            old = estimate.problem
            finer = replace(old, solver=solver).within(2000 + 10 * old.evaluations)
            predicted = finer.attempt(estimate.point.vector)
            if not np.isfinite(predicted).all():
                break
            basis, inverse, _ = estimate.parts
            change = (predicted - estimate.point.predicted) * old.weights
            shift, statistical = inverse @ (change @ basis), np.sqrt(np.diag(estimate.sandwich[0]))
            slight = np.sum(change**2) <= 0.01 * old.cost(predicted)
            if slight and np.all(np.abs(shift) <= _SOLVER_SHARE * statistical):
                return replace(estimate, shift=shift)
            finer = finer.within(2000 + 4 * finer.evaluations)
            point = finer.polished(estimate.point.vector, predicted)
            estimate = cls(finer, point, ErrorModel.of(finer, point), shift)
        return estimate

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def unknowns(self) -> Unknowns:
        return self.problem.unknowns

    @property
    def record(self) -> Recording:
        return self.problem.forwards[0].record

    @property
    def vector(self) -> np.ndarray:
        return self.point.vector

    @property
    def names(self) -> tuple[str, ...]:
        return self.unknowns.names

    def correlations(self) -> np.ndarray:
        """Constants that trade off exactly are correlated as they are along that direction."""
        loose, idle = np.diag(self.partners), self.parts[2]
        matrix = np.where(loose | loose[:, None], idle.T @ idle, self.covariance)
        sizes = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
        return np.where(loose == loose[:, None], matrix / np.outer(sizes, sizes), 0.0)

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.problem.decomposed(self.point)

    @cached_property
    def sandwich(self) -> tuple[np.ndarray, np.ndarray]:
        """The constants' covariance, in the directions that the data sees, and their freedom."""
        basis, inverse, _ = self.parts
        sizes = np.linalg.norm(inverse, axis=1)
        covariance, freedom = self.errors.covariance(
            basis @ (inverse.T / np.where(sizes, sizes, 1))
        )
        return covariance * np.outer(sizes, sizes), freedom

    @cached_property
    def covariance(self) -> np.ndarray:
        offsets = np.stack([self.shift, self.errors.bias])
        return self.sandwich[0] + offsets.T @ offsets

    @cached_property
    def partners(self) -> np.ndarray:
        """(entry, entry): True where the two can change together with no effect on the fit."""
        idle = self.parts[2]
        return np.abs(idle.T @ idle) > 10 * DEPENDENT

    @cached_property
    def uncertainty(self) -> np.ndarray:
        return np.where(np.diag(self.partners), np.inf, np.sqrt(np.diag(self.covariance)))

    def profile(self, entry: int, value: float, runs: int = 5) -> float:
        """The rise in χ² with one constant held at this value and the others refitted.

        It is scaled to the sandwich variance, so that it is (distance / uncertainty)² close by.
        """
        problem, point, (_, inverse, _) = self.problem, self.point, self.parts
        white, others = inverse @ inverse[entry], np.arange(len(point.vector)) != entry
        roots = np.sqrt(problem.robustness(point.predicted)[0])
        design = (point.jacobian * (problem.weights * roots)[:, None])[:, others]
        lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        unit = self.covariance[entry, entry] / white[entry] if white[entry] else np.inf
        least = np.sum((problem.residuals(point.predicted) * roots) ** 2)
        unit = unit if np.isfinite(self.uncertainty[entry]) else least / problem.count
        vector = point.vector + white / (white[entry] or 1.0) * (value - point.vector[entry])
        best = np.inf
        for _ in range(runs):
            vector = np.where(others, np.clip(vector, *problem.unknowns.bounds), value)
            residuals = problem.residuals(problem.attempt(vector)) * roots
            if not (cost := np.sum(residuals**2)) < best:
                if np.isfinite(best) or np.array_equal(vector[others], point.vector[others]):
                    break
                vector = point.vector.copy()
                continue
            step = np.linalg.lstsq(design / lengths, residuals, rcond=DEPENDENT)[0] / lengths
            best, gain = cost, np.sum((design @ step) ** 2)
            if gain <= 0.5 / runs * max(unit, cost - least):
                best -= gain
                break
            vector[others] += step
        return float(max(best - least, 0.0) / max(unit, 1e-300))

    @cached_property
    def intervals(self) -> np.ndarray:
        """(entry, 2), at 95%."""
        vector, bounds = self.point.vector, self.problem.unknowns.bounds.T
        factors = quantile(self.sandwich[1])
        halves = factors * self.uncertainty
        ends = np.clip(vector[:, None] + np.outer(halves, [-1, 1]), bounds[:, :1], bounds[:, 1:])
        recorded = set(self.problem.model.places["observe"]) - set(self.problem.model.places["law"])
        for entry, name in enumerate(self.problem.unknowns.names):
            wide = _WIDE * abs(vector[entry]) < halves[entry] < np.inf and name not in recorded
            for side in (0, 1) if wide else ():
                ends[entry, side] = self._end(
                    entry, ends[entry, side], bounds[entry, side], factors[entry]
                )
        return ends

    def _end(self, entry: int, end: float, bound: float, factor: float) -> float:
        """Where the root of the profile reaches `factor`, by the secant method from `end`."""
        value = self.point.vector[entry]
        way, limit = np.sign(end - value), abs(bound - value)
        inner, outer, distance = (0.0, 0.0), (math.inf, math.inf), abs(end - value)
        for _ in range(4 if distance else 0):
            root = math.sqrt(self.profile(entry, value + way * distance, 2)) / factor
            if abs(root - 1) < 0.2:
                return float(value + way * min(distance / root, limit))
            if root < 1 and distance >= limit:
                return bound
            if math.isinf(root) and 0 < -way * value < distance:
                # Past 0 there is no solution, as for a diffusivity, so 0 is a bound.
                bound, limit = 0.0, 0.98 * abs(value)
                distance = limit
                continue
            inner, outer = ((distance, root), outer) if root < 1 else (inner, (distance, root))
            if math.isinf(outer[0]):
                distance = min(distance * min(1.2 / max(root, 1e-9) ** 2, 5.0), limit)
            else:
                share = (1 - inner[1]) / (outer[1] - inner[1]) if outer[1] < math.inf else 0.5
                distance = inner[0] + share * (outer[0] - inner[0])
        return bound if math.isinf(outer[0]) and distance else float(value + way * distance)

    def doubt(self, entry: int) -> str:
        """Why the data does not fix this constant; empty if it does."""
        unknowns, (low, high) = self.problem.unknowns, self.intervals[entry]
        value, name = self.point.vector[entry], unknowns.names[entry]
        if self.partners[entry, entry]:
            linked = np.flatnonzero(self.partners[entry]).tolist()
            others = [unknowns.title(at) for at in linked if at != entry]
            if not others:
                return "it has no effect on the fitted values"
            return f"the data fixes only a combination with {first_few(others)}: use fixed="
        if not self.point.converged:
            return "the search did not converge: pass guess= or bounds="
        if np.abs(unknowns.bounds[:, entry] - value).min() <= 0.02 * self.uncertainty[entry]:
            return "it lies on its bound, so the bound sets it and not the data"
        if name not in self.problem.model.places["law"]:
            # An offset or a position may well be 0, so it is judged by its effect on the values.
            effect = np.abs(self.point.jacobian[:, entry]).max() * (high - low) / 2
            if effect < _LOOSE_SHARE * np.std(self.problem.observed):
                return ""
        return looseness(value, self.uncertainty[entry], low, high)


def looseness(value: float, uncertainty: float, low: float, high: float) -> str:
    """Why this interval is too wide to fix its constant; empty if it is not."""
    if low <= 0 <= high:
        return "poorly fixed: the data cannot tell it from 0"
    if max(low / high, high / low) < _LOOSE_FACTOR and uncertainty < _LOOSE_SHARE * abs(value):
        return ""
    return f"poorly fixed: values from {number(low, 2)} to {number(high, 2)} fit about as well"


def _tighter(problem: Problem) -> list[Solver]:
    accuracy = problem.forwards[0].record.data.accuracy
    if accuracy.asked.stated:
        return []
    loosest, tightest = accuracy.loosest, accuracy.tightest
    most = min(tightest.max_refine or math.inf, 2 * (loosest.max_refine or 1))
    return [
        replace(tightest, rtol=math.sqrt(loosest.rtol * tightest.rtol), max_refine=most),
        tightest,
    ]
