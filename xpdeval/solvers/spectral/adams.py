"""Exponential Adams predictor-corrector for u' = Lu + N(u, t), of variable step and order.

N is replaced by the polynomial through its last few values, and that linear equation is solved
exactly (Hochbruck and Ostermann, Acta Numerica 19, 2010, section 2.5). So a step costs two
evaluations whatever its order, and times inside a step cost none.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xpdeval.numerics.stencils import divided_difference
from xpdeval.solvers.spectral.integrator import (
    Conversion,
    Integrator,
    StepHistory,
    interpolation,
    mixed,
    nodes_of,
    on_ladder,
    squared_norms,
)
from xpdeval.solvers.spectral.problem import SpectralSystem

_HIGHEST_ORDER = 8
_KEPT = _HIGHEST_ORDER + 1
_FACTORIALS = np.array([float(math.factorial(n)) for n in range(_KEPT + 1)])
_FIRST_STEP = 2.0**-9
_AIM = 0.4
_CACHE_BYTES = 2**25
# Times within one tick of a unit are the same time, rounded differently.
_TICKS = 2.0**36
# An error between steps does not add up as those of steps do.
_INTERPOLATION_SLACK = 5.0


class _Formulas(NamedTuple):
    """In powers of the fraction of the step gone, for the past rates in order of time.

    `step` has the predictor's rows, one for the newest rate, and one for the error.
    """

    step: np.ndarray
    corrector: np.ndarray
    extrapolation: np.ndarray


class _Weights(NamedTuple):
    exp: np.ndarray
    predictor: np.ndarray
    corrector: np.ndarray
    excess: np.ndarray
    extrapolation: np.ndarray


class ExponentialAdams(Integrator):
    """Steps are simple fractions of `unit`, the frames' spacing, so that their weights recur."""

    def __init__(
        self, problem: SpectralSystem, state: np.ndarray, time: float, unit: float, longest: float
    ):
        super().__init__(problem, state, time)
        self._unit, self._longest = unit, longest / unit
        self.restart()

    def restart(self) -> None:
        self._origin, self._clock = self.time, 0.0
        self._starting, self._failures = True, 0
        self._steps: tuple[float, ...] = ()
        self._set(_FIRST_STEP, 1)
        self._store(self.state[None], self.problem.nonlinear(self.state, self.time)[None])

    def attempt(self, target: float, limit: float) -> tuple[np.ndarray, np.ndarray | None]:
        h, order = self._h, self.order
        room = (limit - self.time) / self._unit
        if room < 2 * h:
            h = room if room < 1.001 * h else room / 2
        time = limit if h == room else self._origin + (self._clock + h) * self._unit
        self._tried = steps = (*self._steps[len(self._steps) - order + 1 :], h)
        self._tried_time = time
        weights = self._cache.get(steps) or self._weigh(steps)
        linear, nonlinear, past = (
            self.problem.linear,
            self.problem.nonlinear,
            self._rates.last(order),
        )

        state = linear.combine(weights.predictor, past)
        state += linear.apply(weights.exp, self.state)
        guess = nonlinear(state, time)
        surprise = guess - mixed(weights.extrapolation, past)
        state += linear.apply(weights.corrector, surprise)
        self._rate = nonlinear(state, time)
        error = linear.apply(weights.corrector, self._rate - guess)
        state += error
        error += linear.apply(weights.excess, surprise)
        self.evaluations += 2
        return state, error

    def accept(self, state: np.ndarray, error: float) -> None:
        h = self._tried[-1]
        self._held += 1
        self._failures = 0
        if self._starting and error * 2 ** (self.order + 1) < 4 and h == self._h:
            self._set(2 * h, min(self.order + 1, _HIGHEST_ORDER // 2))
        elif self._held > self.order or error > 0.8:
            self._starting = False
            self._choose(error)
        self._steps = (*self._steps[1 - _KEPT :], h)
        self._clock += h
        self.state, self.time, self._taken = state, self._tried_time, self._tried
        self._states.add(state)
        self._rates.add(self._rate)

    def reject(self, error: float) -> None:
        self._failures += 1
        h = self._tried[-1]
        if self._failures > 2 or not math.isfinite(error):
            self._set(h / 4, max(1, self.order // 2))
        else:
            self._choose(error)
            self._set(min(self._h, 0.8 * h), self.order)

    def at(self, times: list[float]) -> np.ndarray:
        end, ticks = self.time, _TICKS / self._unit
        befores = tuple([round((end - time) * ticks) / _TICKS for time in times])
        if not befores[0]:
            return super().at(times)
        # The polynomial through the last states is far the cheaper, if they are smooth enough.
        steps = self._steps[-len(self._taken) - 1 :]
        states = mixed(_interpolation(steps, befores), self._states.last(len(steps) + 1))
        if (squared_norms(states[-1]) * self.weights).max() < _INTERPOLATION_SLACK**2:
            return states[:-1]
        return np.array([self._exactly(before) for before in befores])

    def change(self, problem: SpectralSystem, convert: Conversion) -> None:
        super().change(problem, convert)
        self._store(convert(self._states.last()), convert(self._rates.last()))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}, "_inner": {}, "_tables": {}}

    def _store(self, states: np.ndarray, rates: np.ndarray) -> None:
        self._states, self._rates = StepHistory(states, _KEPT + 1), StepHistory(rates, _KEPT)
        self._cache: dict[tuple[float, ...], _Weights] = {}
        self._inner: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}
        self._tables: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def _exactly(self, before: float) -> np.ndarray:
        """The state this long before the end of the last step, by that step's own formula."""
        steps, linear = self._taken, self.problem.linear
        weights = self._inner.get((steps, before))
        if weights is None:
            part = steps[-1] - before
            exp, integrals = self._table(part)
            powers = (part / steps[-1]) ** np.arange(len(steps) + 1)
            weights = exp, mixed(_formulas(steps).corrector * powers, integrals[: len(powers)])
            self._remember(self._inner, (steps, before), weights)
        state = linear.combine(weights[1], self._rates.last(len(steps) + 1))
        return state + linear.apply(weights[0], self._states.last(2)[0])

    def _set(self, h: float, order: int) -> None:
        self._h, self.order, self._held = on_ladder(min(h, self._longest)), order, 0
        self.step = self._h * self._unit

    def _choose(self, error: float) -> None:
        """Go to the neighbouring order that promises the longest step, and to that step."""
        h, order = self._tried[-1], self.order
        known = min(len(self._steps) + 1, order + 1, _HIGHEST_ORDER)
        orders = range(max(1, order - 1), known + 1)
        steps = (*self._steps[len(self._steps) - known + 1 :], h)
        differences = mixed(
            _surprises(steps)[orders[0] - 1 :], self._rates.with_next(known, self._rate)
        )
        response = self._table(h)[1][0]
        sizes = [
            math.sqrt((squared_norms(self.problem.linear.apply(response, d)) * self.weights).max())
            for d in differences
        ]
        scale = error / max(sizes[order - orders[0]], 1e-300)
        gain, best = max(
            ((_AIM / max(scale * size, 1e-10)) ** (1 / (q + 1)) * (1.05 if q == order else 1), q)
            for q, size in zip(orders, sizes, strict=True)
        )
        gain = min(max(gain, 0.1 if self._failures else 0.5), 2.0)
        wanted = gain * h if gain < 1 else max(gain * h, self._h)
        if on_ladder(min(wanted, self._longest)) != self._h or best != order:
            self._set(wanted, best)
        else:
            self._held = -order

    def _table(self, h: float) -> tuple[np.ndarray, np.ndarray]:
        """What a step makes of the state, and of each power of the fraction of it gone."""
        table = self._tables.get(h)
        if table is None:
            step = h * self._unit
            phi = self.problem.linear.phi(step, _KEPT)
            phi[1:] *= step * _FACTORIALS[:_KEPT].reshape(-1, 1, 1, 1)
            table = phi[0], phi[1:]
            self._remember(self._tables, h, table)
        return table

    def _weigh(self, steps: tuple[float, ...]) -> _Weights:
        exp, integrals = self._table(steps[-1])
        formulas, order = _formulas(steps), len(steps)
        stack = mixed(formulas.step, integrals[: order + 1])
        weights = _Weights(exp, stack[:order], stack[order], stack[-1], formulas.extrapolation)
        self._remember(self._cache, steps, weights)
        return weights

    @staticmethod
    def _remember(cache: dict, key: object, entry: tuple) -> None:
        if len(cache) > min(256, max(4, _CACHE_BYTES // entry[1].nbytes // 3)):
            del cache[next(iter(cache))]
        cache[key] = entry


@lru_cache(maxsize=4096)
def _interpolation(steps: tuple[float, ...], befores: tuple[float, ...]) -> np.ndarray:
    """The weights of the states at each time, then in what the oldest adds amid the last step."""
    nodes = nodes_of(steps) / steps[-1]
    oldest = divided_difference(nodes) * np.prod(-0.5 - nodes[1:])
    return np.vstack([interpolation(nodes, -np.array(befores) / steps[-1]), oldest])


def _nodes(steps: tuple[float, ...]) -> np.ndarray:
    """The times around these steps, latest first, with the last step from 0 to 1."""
    return 1 + nodes_of(steps)[::-1] / steps[-1]


def _divided_differences(nodes: np.ndarray) -> np.ndarray:
    """Row q weighs values at the first q + 1 nodes into their divided difference."""
    gaps = nodes - nodes[:, None] + np.eye(len(nodes))
    return np.tril(1 / np.cumprod(gaps, axis=0))


@lru_cache(maxsize=4096)
def _surprises(steps: tuple[float, ...]) -> np.ndarray:
    """Row q - 1 weighs the rates into how far the last is from the polynomial through q before."""
    differences = _divided_differences(_nodes(steps))[1:]
    return (differences / differences[:, :1])[:, ::-1].copy()


@lru_cache(maxsize=4096)
def _formulas(steps: tuple[float, ...]) -> _Formulas:
    past, order = _nodes(steps)[1:], len(steps)
    newton = np.eye(order + 1)
    for q, node in enumerate(past):
        newton[q + 1] = -node * newton[q]
        newton[q + 1, 1:] += newton[q, :-1]
    predictor = (_divided_differences(past).T @ newton[:order])[::-1]
    extrapolation = predictor.sum(axis=1)
    newest = newton[order] / newton[order].sum()
    corrector = np.vstack([predictor - np.outer(extrapolation, newest), newest])
    # By this much the corrector beats the one that does without the oldest rate.
    excess = newest - newton[order - 1] / newton[order - 1].sum()
    return _Formulas(np.vstack([predictor, newest, excess]), corrector, extrapolation)
