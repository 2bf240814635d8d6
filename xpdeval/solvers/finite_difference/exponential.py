"""Exponential time differencing for u' = Lu + walls(t) + N(u, t).

L is diagonal in the basis of `Modes`. It is integrated exactly, and so are the walls, as
polynomials in time over each step. N is stepped by ETDRK4. With no L that is the classical
Runge-Kutta method, and with no N there is no error at all.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from xpdeval.solvers.finite_difference.jacobian import Tally
from xpdeval.solvers.finite_difference.modes import Modes, without
from xpdeval.solvers.finite_difference.rates import ODESystem
from xpdeval.solvers.forcing import WIDTH
from xpdeval.solvers.phi import KrogstadWeights

# The estimate is of a lower order than the step, so a share of it moves the companion far enough.
_COMPANION_GAIN = 0.3
# What the quadratic through a step's rates misses, as a share of their third divided difference.
_QUADRATURE = 0.05


class ModalETD:
    """Its steps end on every output time and on every frame of the forcing."""

    tolerance_share, dense = 0.1, False

    def __init__(
        self, system: ODESystem, modes: Modes, t: float, y: np.ndarray, tally: Tally
    ) -> None:
        self.system, self.modes, self.t, self.y, self._tally = system, modes, t, y, tally
        self.nonlinear = nonlinear = without(system.rates, modes.taken)
        rates = system.rates
        self.linear = not any(each.terms for each in nonlinear.values()) and not (
            rates.inflows or rates.conservative or rates.transport or rates.problem.masses
        )
        slots = [slot for each in rates.layout.slots.values() for slot in each if not slot.weak]
        self._nodes = 1 if all(slot.steady for slot in slots) else WIDTH
        self._stated = any(slot.values and not slot.steady for slot in slots)
        #: Whether any step is exact, so that `leap` may be used.
        self.exact = self.linear and not self._stated
        self._state = modes.to_modes(y)
        self._rate = self._nonlinear(t, y)
        self._before: tuple[float, np.ndarray] | None = None

    def leap(self, times: np.ndarray) -> np.ndarray:
        """The states at these times, by one exact step to each."""
        steps = np.diff(times, prepend=self.t)
        # Steps that differ only by the rounding of the times share their weights.
        _, first, which = np.unique(np.round(steps / steps.max(), 11), True, True)
        phi = self.modes.phi(steps[first], self._nodes)
        phi = phi if len(first) == 1 else phi[:, which]
        gains, _ = self._from_walls(times - steps, steps, phi)
        states = np.empty((len(times), *self._state.shape[1:]), self.modes.dtype)
        states[:] = gains
        for index, state in enumerate(states):
            state += self.modes.apply(phi[0, index % phi.shape[1]], self._state[0])
            self._state = state[None]
        self._tally.evaluations += len(times)
        y = self.modes.to_nodes(states)
        self.t, self.y = float(times[-1]), y[-1:]
        return y

    def attempt(self, h: float, scale: np.ndarray) -> np.ndarray:
        """The error of a step, in units of `scale`. The modes are of unit length."""
        modes, apply, t, u, rate = self.modes, self.modes.apply, self.t, self._state, self._rate
        phi = modes.phi(np.array([h / 2, h]), max(3, self._nodes))
        weights = KrogstadWeights.of(phi[:, 0], phi[:, 1], h)

        def change(state: np.ndarray, share: float) -> np.ndarray:
            return self._nonlinear(t + share * h, modes.to_nodes(state)) - rate

        ends, error = self._from_walls(np.array([t, t]), np.array([h / 2, h]), phi)
        ends = ends + apply(phi[0], u)
        new, self._middle = ends[1:], rate
        if not self.linear:
            guesses = ends[:1] + apply(weights.half_first, rate), new + apply(weights.first, rate)
            new, mid, c = weights.stages(apply, change, *guesses)
        y = modes.to_nodes(new)
        self._tried = t + h, new, y, self._nonlinear(t + h, y)
        if not self.linear:
            end = self._tried[3] - rate
            error = error + apply(weights.last, end - c)
            if self._before is not None:
                # Both of those rates are for one time, so they cannot see a forcing's error.
                lag, earlier = (t - self._before[0]) / h, self._before[1] - rate
                cubic = 2 * end / (1 + lag) - 4 * mid / (0.5 + lag)
                cubic -= earlier / (lag * (0.5 + lag) * (1 + lag))
                error += apply(weights.middle, _QUADRATURE * cubic)
            self._middle = rate + mid
        self._error = error + np.zeros_like(new)
        return self._error / scale

    def accept(self) -> None:
        self._before = (self.t + self._tried[0]) / 2, self._middle
        self.t, self._state, self.y, self._rate = self._tried
        self._state[:, :, 1:] += _COMPANION_GAIN * self._error[:, :, 1:]

    def at(self, times: np.ndarray) -> np.ndarray:
        return self.y.repeat(len(times), axis=0)

    def _nonlinear(self, t: float, y: np.ndarray) -> np.ndarray:
        self._tally.evaluations += 1
        return (
            y
            if self.linear
            else self.modes.to_modes(self.system.at(t, y).derivative(self.nonlinear))
        )

    def _from_walls(
        self, begins: np.ndarray, steps: np.ndarray, phi: np.ndarray
    ) -> tuple[np.ndarray | float, np.ndarray | float]:
        """What the walls add over each step, and how far the last of those may be off."""
        nodes, weights = _sampling(self._nodes)
        times = begins[:, None] + steps[:, None] * nodes
        weights = weights if self._stated else weights[:-1]
        rates = self.modes.from_walls(self.system, times, weights, self.y.shape[1])
        if rates is None:
            return 0.0, 0.0
        gains = self.modes.apply(phi[1 : self._nodes + 1], rates[: self._nodes]).sum(axis=0)
        error = steps[-1] * self.modes.apply(phi[1, -1], rates[-1, -1:]) if self._stated else 0.0
        return gains * steps[:, None, None, None], error


@cache
def _sampling(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev's nodes, and weights for each derivative at 0 and then for the last coefficient."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    nodes = (1 - np.cos(angles)) / 2
    factorials = [[math.factorial(n)] for n in range(count)]
    derivatives = factorials * np.linalg.inv(np.vander(nodes, increasing=True))
    return nodes, np.vstack([derivatives, 2 / count * np.cos((count - 1) * angles)])
