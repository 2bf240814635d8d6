"""The implicit Runge-Kutta method Radau IIA of order 5, for whatever is stiff and not diagonal.

The simplified Newton iteration and the error estimate are those of Hairer and Wanner, Solving
Ordinary Differential Equations II, section IV.8. All three stages are evaluated at once.
"""

from __future__ import annotations

import math

import numpy as np

from xpdeval.solvers.finite_difference.assembly import Solve
from xpdeval.solvers.finite_difference.jacobian import Jacobian, Tally
from xpdeval.solvers.finite_difference.rates import ODESystem

_NODES = np.array([0.4 - math.sqrt(0.06), 0.4 + math.sqrt(0.06), 1.0])
_POWERS = np.arange(1, 4)
# From the stages' increments to the collocation polynomial, and to its slope at the nodes.
_POLYNOMIAL = np.linalg.inv(_NODES[:, None] ** _POWERS)
_SLOPES = (_POWERS * _NODES[:, None] ** (_POWERS - 1)) @ _POLYNOMIAL
_SHIFTS, _VECTORS = np.linalg.eig(_SLOPES)
_ORDER = np.argsort(np.abs(_SHIFTS.imag))  # The real one first, then the conjugate pair.
_SHIFTS, _VECTORS = _SHIFTS[_ORDER], _VECTORS[:, _ORDER]
_INVERSE = np.linalg.inv(_VECTORS)

_MOST_ITERATIONS = 7
# Newton's iteration ends at this share of the error allowed, or of the state for a fixed step.
_CONVERGED = 0.05
_SLOW_CONTRACTION = 0.1
# The estimate is of order 3, so a share of it moves the companion far enough.
_COMPANION_GAIN = 0.1
_COST_OF_A_JACOBIAN = 3.0


class Radau:
    # Frames within a step are read from its polynomial, which is less accurate than its end.
    tolerance_share, dense = 0.25, True

    def __init__(self, system: ODESystem, t: float, y: np.ndarray, tally: Tally) -> None:
        self.system, self.t, self.y = system, t, y
        self._tally = tally
        self._slope = system.at(t, y).derivative()
        self._jacobian: Jacobian | None = None
        self._fresh = False
        self._solvers: tuple[float, list[Solve]] = (0.0, [])
        self._last: tuple[float, np.ndarray, np.ndarray] | None = None
        self._contraction, self._attempts = 1.0, 0

    def attempt(self, h: float, scale: np.ndarray) -> np.ndarray:
        """The error of a step in units of `scale`; infinite for members that do not converge."""
        self._attempts += 1
        stages, failed = self._stages(h, scale)
        if failed.any() and not self._fresh:
            self._jacobian = None
            stages, failed = self._stages(h, scale)
        if failed.any():
            return np.where(failed[:, None, None], np.inf, np.zeros(self.y.shape))
        polynomial, solve = _mixed(_POLYNOMIAL, stages), self._solvers[1][0]
        error = solve(self._slope - polynomial[:1] / h)
        if (self._attempts > 1 or self._last is None) and _norms(error / scale).max() > 1:
            # A stiff transient that the step has rightly damped would pass for an error.
            error = solve(self.system.at(self.t, self.y + error).derivative() - polynomial[:1] / h)
        self._tried = h, polynomial, error
        return error / scale

    def accept(self) -> None:
        h, polynomial, error = self._last = self._tried
        self.t, self.y = self.t + h, self.y + polynomial.sum(axis=0)
        self.y[:, :, 1:] += _COMPANION_GAIN * error[:, :, 1:]
        self._slope, self._fresh, self._attempts = _mixed(_POWERS[None] / h, polynomial), False, 0
        if self._contraction > _SLOW_CONTRACTION:
            self._jacobian = None

    def at(self, times: np.ndarray) -> np.ndarray:
        """The states at times within the last step, where the error is as large as its estimate."""
        if self._last is None:
            return self.y.repeat(len(times), axis=0)
        h, polynomial, error = self._last
        shares = (1 + (times - self.t) / h)[:, None]
        states = self.y + _mixed(shares**_POWERS - 1, polynomial)
        states[:, :, 1:] += (2 * shares * (1 - shares))[..., None, None] * error[:, :, 1:]
        return states

    def _stages(self, h: float, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stages' increments, and the members for which the iteration has failed."""
        solvers, times = self._factorised(h), self.t + h * _NODES
        stages = np.zeros((3, *self.y.shape[1:]), self.y.dtype)
        if self._last is not None:
            stages = _mixed((1 + h / self._last[0] * _NODES[:, None]) ** _POWERS - 1, self._last[1])
        before, contraction = math.inf, min(2 * self._contraction**0.8, 1.0)
        for count in range(_MOST_ITERATIONS):
            self._tally.evaluations += 3
            rates = self.system.at(times, self.y + stages).derivative()
            parts = _mixed(_INVERSE[: len(solvers)], rates - _mixed(_SLOPES / h, stages))
            if len(solvers) == 2:
                # The stages of a real problem have the two complex parts as conjugates.
                real, pair = solvers[0](parts[:1].real), solvers[1](parts[1:])
                change = _mixed(_VECTORS[:, :2] * [1, 2], np.concatenate([real, pair])).real
            else:
                change = _mixed(
                    _VECTORS,
                    np.concatenate([s(p[None]) for s, p in zip(solvers, parts, strict=True)]),
                )
            stages = stages + change
            sizes = _norms(change / scale)
            size = sizes.max()
            contraction = size / before if count else contraction
            if size < 1e-3 * _CONVERGED or contraction * size < _CONVERGED * (1 - contraction):
                self._contraction = max(contraction, 1e-4) if count or contraction < 1 else 1e-2
                return stages, np.zeros(len(sizes), bool)
            left = _MOST_ITERATIONS - count
            if not np.isfinite(size) or (
                count and not contraction**left * size < _CONVERGED * (1 - contraction)
            ):
                break
            before = size
        self._contraction = 1.0
        return stages, ~(sizes < 0.1 * size) if np.isfinite(size) else ~np.isfinite(sizes)

    def _factorised(self, h: float) -> list[Solve]:
        if self._jacobian is None:
            self._tally.evaluations += _COST_OF_A_JACOBIAN
            self._jacobian = Jacobian(self.system.at(self.t, self.y), self._tally)
            self._fresh, self._solvers = True, (0.0, [])
        if abs(h - self._solvers[0]) > 1e-6 * h:
            shifts = [_SHIFTS[0].real, *_SHIFTS[1 : 2 if self.y.dtype == float else 3]]
            self._solvers = h, [self._jacobian.solver(shift / h) for shift in shifts]
        return self._solvers[1]


def _mixed(weights: np.ndarray, stack: np.ndarray) -> np.ndarray:
    return (weights @ stack.reshape(len(stack), -1)).reshape(len(weights), *stack.shape[1:])


def _norms(values: np.ndarray) -> np.ndarray:
    """The root mean square for each member."""
    return np.sqrt(np.vecdot(values, values).real.mean(axis=(0, 2)) / values.shape[-1])
