"""Exponential Runge-Kutta schemes.

ETD1 and ETDRK2 are those of Cox and Matthews, J. Comput. Phys. 176 (2002). ETDRK4 has the
stages of Krogstad, J. Comput. Phys. 203 (2005), which are the more accurate on stiff modes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xpdeval.solvers.spectral.linear import LinearPart
from xpdeval.solvers.spectral.problem import Problem
from xpdeval.solvers.spectral.stepper import Conversion, Stepper, on_ladder

_Weights = tuple[np.ndarray, ...]
_STEPS_REMEMBERED = 16
# Frames stored in single precision are uneven by about this much of their spacing.
_SLACK = 1e-3


def _etd1_weights(linear: LinearPart, h: float) -> _Weights:
    exp, phi1 = linear.phi(h, 1)
    return exp, h * phi1


def _etd1(problem: Problem, weights: _Weights, u: np.ndarray, t: float, h: float) -> np.ndarray:
    apply = problem.linear.apply
    new = apply(weights[0], u)
    new += apply(weights[1], problem.rest(u, t))
    return new


def _etdrk2_weights(linear: LinearPart, h: float) -> _Weights:
    exp, phi1, phi2 = linear.phi(h, 2)
    return exp, h * phi1, h * phi2


def _etdrk2(problem: Problem, weights: _Weights, u: np.ndarray, t: float, h: float) -> np.ndarray:
    apply, (exp, first, second) = problem.linear.apply, weights
    rate = problem.rest(u, t)
    guess = apply(exp, u) + apply(first, rate)
    return guess + apply(second, problem.rest(guess, t + h) - rate)


def _etdrk4_weights(linear: LinearPart, h: float) -> _Weights:
    half, (exp, phi1, phi2, phi3) = linear.phi(h / 2, 2), linear.phi(h, 3)
    middle, last = 2 * h * (phi2 - 2 * phi3), h * (4 * phi3 - phi2)
    return half[0], h / 2 * half[1], h * half[2], exp, h * phi1, 2 * h * phi2, middle, last


def _etdrk4(problem: Problem, weights: _Weights, u: np.ndarray, t: float, h: float) -> np.ndarray:
    apply, rest = problem.linear.apply, problem.rest
    half_exp, half_first, half_second, exp, first, second, middle, last = weights
    rate = rest(u, t)
    halfway, euler = apply(half_exp, u) + apply(half_first, rate), apply(exp, u)
    euler += apply(first, rate)
    a = rest(halfway, t + h / 2) - rate
    b = rest(halfway + apply(half_second, a), t + h / 2) - rate
    c = rest(euler + apply(second, b), t + h) - rate
    return euler + apply(middle, a + b) + apply(last, c)


@dataclass(frozen=True)
class _Scheme:
    """Each of these evaluates the rest as many times a step as its order."""

    order: int
    weights: Callable[[LinearPart, float], _Weights]
    step: Callable[[Problem, _Weights, np.ndarray, float, float], np.ndarray]


_SCHEMES = {
    "etd1": _Scheme(1, _etd1_weights, _etd1),
    "etdrk2": _Scheme(2, _etdrk2_weights, _etdrk2),
    "etdrk4": _Scheme(4, _etdrk4_weights, _etdrk4),
}


class FixedSteps(Stepper):
    """Equal steps of at most `dt` from each target to the next."""

    cost = 0.6
    estimates_error = False

    def __init__(self, problem: Problem, state: np.ndarray, time: float, scheme: str, dt: float):
        super().__init__(problem, state, time)
        self._scheme, self._longest, self.step = _SCHEMES[scheme], dt, dt
        self._weights: dict[float, _Weights] = {}
        self._last: tuple[float, _Weights] = (math.inf, ())
        self._end = time

    def attempt(self, target: float, limit: float) -> tuple[np.ndarray, np.ndarray | None]:
        remaining = target - self.time
        count = max(1, math.ceil(remaining / self.step - _SLACK))
        h = remaining / count
        self._end = target if count == 1 else self.time + h
        return self._stepped(self.state, self.time, h), None

    def accept(self, state: np.ndarray, error: float) -> None:
        self.state, self.time = state, self._end

    def reject(self, error: float) -> None:
        raise AssertionError("A fixed step has no error to be rejected for.")

    def restart(self) -> None:
        self.step = self._longest

    def change(self, problem: Problem, convert: Conversion) -> None:
        super().change(problem, convert)
        self._weights, self._last = {}, (math.inf, ())

    def _stepped(self, state: np.ndarray, time: float, h: float) -> np.ndarray:
        # Steps that differ only by the rounding of the times share their weights.
        if abs(h - self._last[0]) > 1e-15 * (time + h):
            if len(self._weights) > _STEPS_REMEMBERED:
                self._weights.clear()
            if h not in self._weights:
                self._weights[h] = self._scheme.weights(self.problem.linear, h)
            self._last = h, self._weights[h]
        self.evaluations += self._scheme.order
        return self._scheme.step(self.problem, self._last[1], state, time, h)


class DoubledSteps(FixedSteps):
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
        return halves, (whole - halves) / 2 ** (self._scheme.order - 1)

    def accept(self, state: np.ndarray, error: float) -> None:
        super().accept(state, error)
        wanted = self._h * min(4, self._factor(error))
        if wanted > self.step or wanted < self._h:
            self.step = min(on_ladder(wanted), self._longest)

    def reject(self, error: float) -> None:
        self.step = on_ladder(self._h * (max(0.1, self._factor(error)) if error > 1 else 0.1))

    def _factor(self, error: float) -> float:
        return 0.9 * max(error, 1e-10) ** (-1 / (self._scheme.order + 1))
