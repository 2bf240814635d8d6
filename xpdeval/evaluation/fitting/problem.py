"""One model's least-squares problem over all records, and its solution from a starting point."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpdeval.evaluation.fitting.forward import FailedRun, Forward, Trial
from xpdeval.evaluation.fitting.model import Model
from xpdeval.evaluation.fitting.unknowns import Unknowns
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.settings import Solver

#: The weight ρ'(z) and the curvature ψ'(z) of each of SciPy's losses, at z = (residual / scale)².
LOSSES: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "linear": lambda z: (np.ones_like(z), np.ones_like(z)),
    "soft_l1": lambda z: ((1 + z) ** -0.5, (1 + z) ** -1.5),
    "huber": lambda z: (np.maximum(z, 1) ** -0.5, 1.0 * (z <= 1)),
    "cauchy": lambda z: (1 / (1 + z), (1 - z) / (1 + z) ** 2),
    "arctan": lambda z: (1 / (1 + z**2), (1 - 3 * z**2) / (1 + z**2) ** 2),
}
# Steps for derivatives, as shares of a constant: within one batch, and between separate runs.
_SHARED_STEP, _SEPARATE_STEP = 1e-5, 1e-2
#: Columns of unit length that are dependent to within this cannot be told apart.
DEPENDENT = 1e-4
# The search ends when the next step is this share of a white-noise standard error.
_CONVERGED = 0.05
# Or when it would remove this share of the misfit beyond the noise, which widens the intervals.
_SHARE_OF_MISFIT = 1e-4
# A robust loss sets in at this many standard deviations, which keeps about 95% efficiency.
_OUTLYING = 2.0
#: Called before each batch of runs, to show progress.
ON_RUN: ContextVar[Callable[[], None] | None] = ContextVar("on_run", default=None)


@dataclass(frozen=True, eq=False)
class Point:
    """Constants, the values that they predict, and the derivatives (value, entry) of those."""

    vector: np.ndarray
    predicted: np.ndarray
    jacobian: np.ndarray
    converged: bool = True


class _Converged(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Problem:
    """`typical` has a likely size for each entry, which stands in where its value is near 0."""

    forwards: tuple[Forward, ...]
    solver: Solver
    typical: np.ndarray
    loss: str = "linear"

    @property
    def model(self) -> Model:
        return self.forwards[0].model

    @property
    def unknowns(self) -> Unknowns:
        return self.forwards[0].unknowns

    @property
    def evaluations(self) -> int:
        return max(forward.evaluations for forward in self.forwards)

    def joined(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(forward.measured, name) for forward in self.forwards])

    @cached_property
    def observed(self) -> np.ndarray:
        return self.joined("observed")

    @cached_property
    def weights(self) -> np.ndarray:
        """0 outside the training part."""
        return self.joined("weights") * self.joined("training")

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @cached_property
    def noise_energy(self) -> float:
        """The `cost` of the noise alone."""
        return float(np.sum((self.joined("noise") * self.weights) ** 2))

    def unexplained(self, predicted: np.ndarray) -> float:
        """The share of the data's variance that is left, beyond twice what the noise explains."""
        spread = np.var((self.observed * self.weights)[self.weights > 0]) or 1.0
        return float((self.cost(predicted) - 2 * self.noise_energy) / (self.count * spread))

    def restarted(self, periods: Sequence[int]) -> Problem:
        pairs = zip(self.forwards, periods, strict=True)
        return replace(self, forwards=tuple(replace(f, period=period) for f, period in pairs))

    def within(self, evaluations: float) -> Problem:
        """With runs that give up after so much work, unless the user says how to solve."""
        if self.forwards[0].record.data.solver.stated:
            return self
        most = int(min(evaluations, self.forwards[0].record.data.solver.max_evaluations))
        return replace(self, solver=replace(self.solver, max_evaluations=most))

    def run(self, trials: Sequence[Trial]) -> np.ndarray:
        if tick := ON_RUN.get():
            tick()
        return np.hstack([forward.predicted(trials, self.solver) for forward in self.forwards])

    def attempt(self, vector: np.ndarray) -> np.ndarray:
        """The predicted values, or NaN for a bad point."""
        try:
            return self.run([Trial(vector)])[0]
        except FailedRun:
            return np.full(len(self.observed), np.nan)

    def residuals(self, predicted: np.ndarray) -> np.ndarray:
        return (self.observed - predicted) * self.weights

    def cost(self, predicted: np.ndarray) -> float:
        """For choosing among starting points. Under a robust loss, outliers have little say."""
        sizes = np.abs(self.residuals(predicted))
        total = np.sum(sizes**2) if self.loss == "linear" else np.sum(sizes) ** 2 / self.count
        return float(total) if np.isfinite(total) else np.inf

    def outlying(self, predicted: np.ndarray) -> float:
        """The residual at which a robust loss sets in, from the median absolute one."""
        sizes = np.abs(self.residuals(predicted))[self.weights > 0]
        return max(_OUTLYING * 1.4826 * float(np.median(sizes)), 1e-12)

    def robustness(self, predicted: np.ndarray) -> tuple[np.ndarray, float]:
        """Each value's weight under the loss, and the loss's mean curvature."""
        residuals = (self.observed - predicted) * self.joined("weights")
        weights, curvature = LOSSES[self.loss]((residuals / self.outlying(predicted)) ** 2)
        return weights, max(float(curvature[self.weights > 0].mean()), 0.1)

    def sizes(self, vector: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(vector), 1e-2 * self.typical)

    def derivatives(
        self,
        vector: np.ndarray,
        base: np.ndarray,
        run: Callable[[Sequence[Trial]], np.ndarray] | None = None,
    ) -> np.ndarray:
        """(*base.shape, entry), of what `run` gives: by default the measured values."""
        run, (low, high) = run or self.run, self.unknowns.bounds
        sizes, found = np.minimum(self.sizes(vector), high - low), {}
        steps = np.diag(np.where(vector + _SHARED_STEP * sizes > high, -sizes, sizes))
        walls = self.model.places["bc"]
        shared = [at for at, name in enumerate(self.unknowns.names) if name not in walls]
        with contextlib.suppress(FailedRun, Unsolvable):
            moved = [Trial(vector + _SHARED_STEP * steps[at]) for at in shared]
            first, *others = run([Trial(vector), *moved]) if shared else [base]
            # The given fields may have hidden a form, as of a flux, that the solver relies on.
            if np.nanstd(first - base) <= 0.03 * np.nanstd(base):
                for at, other in zip(shared, others, strict=True):
                    found[at] = (other - first) / (_SHARED_STEP * steps[at, at])
        for at in (at for at in range(len(vector)) if at not in found):
            ends = [(vector[at], base)]
            for sign in (1, -1):
                moved_to = np.clip(vector + sign * _SEPARATE_STEP * steps[at], low, high)
                with contextlib.suppress(FailedRun):
                    ends.append((moved_to[at], run([Trial(moved_to)])[0]))
            (left, before), (right, after) = ends[-2:] if len(ends) > 1 else ends * 2
            found[at] = (after - before) / ((right - left) or 1.0)
        columns = [found[at] for at in range(len(vector))]
        return np.stack(columns, -1) if columns else np.zeros((*base.shape, 0))

    def decomposed(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An orthonormal basis of the weighted Jacobian's columns, the matrix that takes its
        coordinates to constants, and the directions that change nothing, as rows."""
        design = point.jacobian * self.weights[:, None]
        lengths = np.linalg.norm(design, axis=0)
        rounding = 1e-9 * np.linalg.norm(self.observed * self.weights)
        lengths[lengths * self.sizes(point.vector) <= rounding] = np.inf
        left, strengths, right = np.linalg.svd(design / lengths, full_matrices=False)
        seen = strengths > DEPENDENT
        return left[:, seen], right[seen].T / strengths[seen] / lengths[:, None], right[~seen]

    def polished(self, vector: np.ndarray, predicted: np.ndarray) -> Point:
        """The nearest least-squares solution. A robust loss is given its scale anew as it falls."""
        point = self.descended(vector, predicted)
        for _ in range(4 * (self.loss != "linear")):
            if self.outlying(point.predicted) > 0.8 * self.outlying(predicted):
                break
            predicted, point = point.predicted, self.descended(point.vector, point.predicted)
        return point

    def descended(self, vector: np.ndarray, predicted: np.ndarray, steps: int = 40) -> Point:
        from scipy.optimize import least_squares

        if not len(vector):
            return Point(vector, predicted, self.derivatives(vector, predicted))
        sizes, fitted = self.sizes(vector), self.weights > 0
        # SciPy's first trust region is as large as the point, so that must not be 0.
        origin = np.where(np.abs(vector) < sizes, vector - self.typical, 0.0)
        sizes = np.where(origin, self.typical, sizes)
        scale, last, points = self.outlying(predicted), [vector, predicted], list[Point]()

        def residuals(scaled: np.ndarray) -> np.ndarray:
            if not np.allclose(scaled, (last[0] - origin) / sizes, rtol=1e-9, atol=1e-9):
                last[:] = origin + scaled * sizes, self.attempt(origin + scaled * sizes)
            return self.residuals(last[1])[fitted] / scale

        def jacobian(scaled: np.ndarray) -> np.ndarray:
            now = residuals(scaled)
            points.append(Point(last[0], last[1], self.derivatives(last[0], last[1])))
            basis = self.decomposed(points[-1])[0][fitted]
            pull = now * LOSSES[self.loss](now**2)[0]
            misfit = np.sum(pull**2) - self.noise_energy / scale**2
            enough = max(_CONVERGED**2 * np.mean(pull**2), _SHARE_OF_MISFIT * misfit)
            if np.sum((pull @ basis) ** 2) <= enough:
                raise _Converged
            design = (points[-1].jacobian * self.weights[:, None])[fitted]
            return -basis @ (basis.T @ design) * sizes / scale

        try:
            found = least_squares(
                residuals,
                (vector - origin) / sizes,
                jacobian,
                (self.unknowns.bounds - origin) / sizes,
                loss=self.loss,
                ftol=min(1e-4, 0.1 / self.count),
                xtol=min(1e-3, 0.1 * self.solver.rtol),
                gtol=None,
                max_nfev=steps,
            )
        except _Converged:
            return points[-1]
        return replace(points[-1], converged=found.status > 0)
