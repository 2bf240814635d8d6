"""Exponential time differencing (ETD) Runge-Kutta schemes for u' = Lu + N(u, t).

ETD1 and ETDRK2 are those of Cox and Matthews, J. Comput. Phys. 176 (2002). ETDRK4 is Krogstad's.
"""

from __future__ import annotations

import math

import numpy as np

from xpdeval.solvers.phi import KrogstadWeights
from xpdeval.solvers.spectral.integrator import Conversion, Integrator, on_ladder
from xpdeval.solvers.spectral.problem import SpectralSystem

# Each scheme evaluates the nonlinear term as many times a step as its order.
_ORDERS = {"etd1": 1, "etdrk2": 2, "etdrk4": 4}
_STEPS_REMEMBERED = 16
# Frames stored in single precision are uneven by about this much of their spacing.
_SLACK = 1e-3


class ETDRungeKutta(Integrator):
    """Equal steps of at most `dt` from each target to the next."""

    cost = 0.6
    estimates_error = False

    def __init__(
        self, problem: SpectralSystem, state: np.ndarray, time: float, scheme: str, dt: float
    ):
        super().__init__(problem, state, time)
        self._order, self._longest, self.step = _ORDERS[scheme], dt, dt
        self._weights: dict[float, KrogstadWeights] = {}
        self._end, self._last = time, math.inf

    def attempt(self, target: float, limit: float) -> tuple[np.ndarray, np.ndarray | None]:
        remaining = target - self.time
        count = max(1, math.ceil(remaining / self.step - _SLACK))
        h = remaining / count
        self._end = target if count == 1 else self.time + h
        return self._stepped(self.state, self.time, h), None

    def accept(self, state: np.ndarray, error: float) -> None:
        self.state, self.time = state, self._end

    def restart(self) -> None:
        self.step = self._longest

    def change(self, problem: SpectralSystem, convert: Conversion) -> None:
        super().change(problem, convert)
        self._weights, self._last = {}, math.inf

    def _stepped(self, u: np.ndarray, t: float, h: float) -> np.ndarray:
        linear, nonlinear = self.problem.linear, self.problem.nonlinear
        # Steps that differ only by the rounding of the times share their weights.
        self._last = self._last if abs(h - self._last) <= 1e-15 * (t + h) else h
        if self._last not in self._weights:
            if len(self._weights) > _STEPS_REMEMBERED:
                self._weights.clear()
            self._weights[h] = KrogstadWeights.of(linear.phi(h / 2, 2), linear.phi(h, 3), h)
        weights, apply, rate = self._weights[self._last], linear.apply, nonlinear(u, t)
        self.evaluations += self._order
        euler = apply(weights.exp, u) + apply(weights.first, rate)
        if self._order == 1:
            return euler
        if self._order == 2:
            return euler + apply(weights.second, nonlinear(euler, t + h) - rate)
        halfway = apply(weights.half_exp, u) + apply(weights.half_first, rate)
        return weights.stages(apply, lambda v, at: nonlinear(v, t + at * h) - rate, halfway, euler)[
            0
        ]


class StepDoubling(ETDRungeKutta):
    """Adaptive steps: each is taken whole and in two halves, which tells its error."""

    estimates_error = True

    def attempt(self, target: float, limit: float) -> tuple[np.ndarray, np.ndarray | None]:
        remaining = target - self.time
        lands = remaining <= self.step * (1 + _SLACK)
        self._h = h = remaining if lands else min(self.step, remaining / 2)
        self._end = target if lands else self.time + h
        whole = self._stepped(self.state, self.time, h)
        halves = self._stepped(self.state, self.time, h / 2)
        halves = self._stepped(halves, self.time + h / 2, h / 2)
        # Stiff modes converge more slowly than the order promises, so count on half its gain.
        return halves, (whole - halves) / 2 ** (self._order - 1)

    def accept(self, state: np.ndarray, error: float) -> None:
        super().accept(state, error)
        wanted = self._h * min(4, self._factor(error))
        if wanted > self.step or wanted < self._h:
            self.step = min(on_ladder(wanted), self._longest)

    def reject(self, error: float) -> None:
        self.step = on_ladder(self._h * (max(0.1, self._factor(error)) if error > 1 else 0.1))

    def _factor(self, error: float) -> float:
        return 0.9 * max(error, 1e-10) ** (-1 / (self._order + 1))
