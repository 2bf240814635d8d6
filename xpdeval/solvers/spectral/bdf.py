"""Backward differentiation formulas, for stiffness that no constant coefficient can stand in for.

The implicit equations are solved without a Jacobian, in any number of dims: the linear part, with
frozen coefficients, preconditions an iteration that Anderson's method accelerates (Walker and Ni,
SIAM J. Numer. Anal. 49, 2011).
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from xpdeval.numerics.stencils import stencil_weights
from xpdeval.solvers.spectral.integrator import (
    Conversion,
    Integrator,
    interpolation,
    mixed,
    nodes_of,
    on_ladder,
    squared_norms,
)
from xpdeval.solvers.spectral.problem import SpectralSystem

_HIGHEST_ORDER = 5
_MOST_ITERATIONS = 40
# The iteration's error must stay well below the step's, or it would pass for it.
_CONVERGED = 0.05
# These formulas go on from the very value whose error is estimated, so they must aim lower.
_CAUTION = 1.5
_AIM = 0.3
_GREATEST_CONTRAST = 100.0


class BDF(Integrator):
    cost = 1.5

    def __init__(
        self, problem: SpectralSystem, state: np.ndarray, time: float, first: float, longest: float
    ):
        super().__init__(problem, state, time)
        self._first, self._longest = first, longest
        self._inverse: tuple[float, np.ndarray] | None = None
        # How many times the last correction an iteration's error may be.
        self._contrast = 1.0
        self.restart()

    def restart(self) -> None:
        self._set(self._first, 1)
        # A step back along the tangent gives the first predictor its second point.
        earlier = self.state - self.step * self.problem.rates(self.state, self.time)
        self._states = np.stack([earlier, self.state])
        self._steps: tuple[float, ...] = (self.step,)

    def attempt(self, target: float, limit: float) -> tuple[np.ndarray, np.ndarray | None]:
        h, room, order = self.step, limit - self.time, self.order
        if room < 2 * h:
            h = room if room < 1.001 * h else room / 2
        self._tried, self._end = h, limit if h == room else self.time + h
        steps, past = (*self._steps[-order:], h), self._states[-order - 1 :]
        guess, slope = mixed(_extrapolation(steps), past), _slope(steps[1:])
        state, residual = self._solve(guess, slope[-1], mixed(slope[:-1], past[1:]))
        self._state = state
        return state, _CAUTION / (order + 1) * (state - guess) + residual / (3 * _CONVERGED)

    def accept(self, state: np.ndarray, error: float) -> None:
        self._held += 1
        if self._held > self.order:
            self._choose(error)
        self._states = np.concatenate([self._states[-_HIGHEST_ORDER:], state[None]])
        self._steps = (*self._steps[1 - _HIGHEST_ORDER :], self._tried)
        self.state, self.time = state, self._end

    def reject(self, error: float) -> None:
        if math.isfinite(error):
            self._choose(error)
        self._set(min(self.step, (0.6 if math.isfinite(error) else 0.1) * self._tried), self.order)

    def at(self, times: list[float]) -> np.ndarray:
        nodes = nodes_of(self._steps[-self.order - 1 :])
        return mixed(interpolation(nodes, np.array(times) - self.time), self._states[-len(nodes) :])

    def change(self, problem: SpectralSystem, convert: Conversion) -> None:
        self._states, self._inverse = convert(self._states), None
        self.problem, self.state = problem, self._states[-1]

    def _set(self, step: float, order: int) -> None:
        self.step, self.order, self._held = on_ladder(min(step, self._longest)), order, 0

    def _choose(self, error: float) -> None:
        """Go to the neighbouring order that promises the longest step, and to that step."""
        gains = {}
        for q in range(max(1, self.order - 1), min(self.order + 1, len(self._steps)) + 1):
            if q != self.order:
                steps = (*self._steps[-q:], self._tried)
                miss = self._state - mixed(_extrapolation(steps), self._states[-q - 1 :])
                size = _CAUTION / (q + 1) * math.sqrt((squared_norms(miss) * self.weights).max())
            gains[q] = (_AIM / max(error if q == self.order else size, 1e-10)) ** (1 / (q + 1))
        order = max(gains, key=gains.__getitem__)
        self._set(self._tried * min(max(gains[order], 0.2), 8 / (order + 1) + 1), order)

    def _solve(
        self, state: np.ndarray, lead: float, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The state at which ``lead * state + known`` equals the rates, and what that misses by."""
        inverse, scale = self._preconditioner(lead), np.sqrt(self.weights)[..., None]
        shape = (_MOST_ITERATIONS, *state.view(float).shape)
        changes, moves = np.empty(shape), np.empty(shape)
        before, self._contrast = None, max(1.0, 0.9 * self._contrast)
        for count in range(_MOST_ITERATIONS):
            self.evaluations += 1
            defect = self.problem.rates(state, self._end) - lead * state - known
            correction = np.einsum("vwk,wrk->vrk", inverse, defect, order="C")
            state = state + correction
            residual = correction.view(float) * scale
            if not np.vecdot(residual, residual).max() * self._contrast**2 > _CONVERGED**2:
                break
            now = residual, state.view(float).copy()
            if before is not None:
                change, move = now[0] - before[0], now[1] - before[1]
                overlaps = np.einsum("mvrk,vrk->mr", changes[: count - 1], change)
                change -= np.einsum("mr,mvrk->vrk", overlaps, changes[: count - 1])
                move -= np.einsum("mr,mvrk->vrk", overlaps, moves[: count - 1])
                length = np.sqrt(np.vecdot(change, change).sum(axis=0))[:, None]
                # A row that has converged has nothing more to learn from.
                length[length < 1e-3 * _CONVERGED / self._contrast] = np.inf
                changes[count - 1], moves[count - 1] = change / length, move / length
                cutoff = squared_norms(moves[count - 1] * scale).sum(axis=0).max()
                self._contrast = min(max(self._contrast, math.sqrt(cutoff)), _GREATEST_CONTRAST)
                shares = np.einsum("mvrk,vrk->mr", changes[:count], residual)
                state -= np.einsum("mr,mvrk->vrk", shares, moves[:count], order="C").view(complex)
            before = now
        return state, correction

    def _preconditioner(self, lead: float) -> np.ndarray:
        if self._inverse is None or not 0.9 < lead / self._inverse[0] < 1.1:
            matrices = -self.problem.matrices
            diagonal = np.einsum("vvk->vk", matrices)
            if self.problem.shift is not None:
                diagonal -= self.problem.shift[:, 0]
            # Growing modes would make it singular at some step.
            diagonal.real = lead + np.maximum(diagonal.real, 0)
            inverse = 1 / matrices if len(matrices) == 1 else np.linalg.inv(matrices.T).T
            self._inverse = lead, inverse
        return self._inverse[1]


@lru_cache(maxsize=1024)
def _extrapolation(steps: tuple[float, ...]) -> np.ndarray:
    return stencil_weights(nodes_of(steps)[:-1], 0)


@lru_cache(maxsize=1024)
def _slope(steps: tuple[float, ...]) -> np.ndarray:
    return stencil_weights(nodes_of(steps), 1)
