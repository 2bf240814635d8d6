"""What the time integrators share: their interface, and the tools of multistep methods."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from xpdeval.numerics.stencils import divided_difference
from xpdeval.solvers.spectral.problem import SpectralSystem

Conversion = Callable[[np.ndarray], np.ndarray]


class Integrator(ABC):
    """A state at a time, and a way to move it on. Arrays that it hands out are never changed."""

    # What an evaluation costs with all that goes with it, beside one in an Adams step.
    cost = 1.0
    estimates_error = True

    def __init__(self, problem: SpectralSystem, state: np.ndarray, time: float):
        self.problem, self.state, self.time = problem, state, time
        self.step = math.inf
        self.evaluations = 0
        # By (variable, row), what turns a squared error into a multiple of the tolerance.
        self.weights = np.ones(state.shape[:2])

    @abstractmethod
    def attempt(self, target: float, limit: float) -> tuple[np.ndarray, np.ndarray | None]:
        """The state a step towards `target` and not past `limit`; and its error, if estimated."""

    @abstractmethod
    def accept(self, state: np.ndarray, error: float) -> None:
        """Take the attempted step, whose error was this multiple of the tolerance."""

    def reject(self, error: float) -> None:
        """Make the next attempt more careful; only for those that estimate their error."""
        raise NotImplementedError

    @abstractmethod
    def restart(self) -> None:
        """Find the step afresh."""

    def at(self, times: list[float]) -> np.ndarray:
        """The states, stacked, at the targets that the last step reached."""
        return self.state[None] if len(times) == 1 else np.array([self.state] * len(times))

    def change(self, problem: SpectralSystem, convert: Conversion) -> None:
        """Go on with other modes or rows, into which `convert` turns any stack of states."""
        self.problem, self.state = problem, convert(self.state)


def squared_norms(states: np.ndarray) -> np.ndarray:
    parts = states.view(float)
    return np.vecdot(parts, parts)


def on_ladder(step: float) -> float:
    """The step rounded down to 4, 5, 6 or 7 times a power of two, so that steps recur."""
    fraction, exponent = math.frexp(step)
    return math.ldexp(math.floor(8 * fraction), exponent - 3)


class StepHistory:
    """Keeps at least `depth` arrays side by side in memory, so that sums over them are quick."""

    def __init__(self, arrays: np.ndarray, depth: int):
        self._buffer = np.empty((2 * depth, *arrays.shape[1:]), complex)
        self._buffer[: len(arrays)] = arrays
        self._depth, self._end = depth, len(arrays)

    def last(self, count: int | None = None) -> np.ndarray:
        """A view of the latest arrays in order of time, until the next is added."""
        return self._buffer[max(0, self._end - (count or self._depth)) : self._end]

    def with_next(self, count: int, array: np.ndarray) -> np.ndarray:
        """The `last(count)` and then this one, which is not added."""
        self._buffer[self._end] = array
        return self._buffer[self._end - count : self._end + 1]

    def add(self, array: np.ndarray) -> None:
        self._buffer[self._end] = array
        self._end += 1
        if self._end == len(self._buffer):
            self._buffer[: self._depth] = self._buffer[-self._depth :]
            self._end = self._depth

    def __reduce__(self) -> tuple:
        return StepHistory, (self.last(), self._depth)


def mixed(weights: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """Sums of the arrays in a stack, with real weights."""
    sums = weights.dot(stack.reshape(len(stack), -1).view(float)).view(stack.dtype)
    return sums.reshape(weights.shape[:-1] + stack.shape[1:])


def nodes_of(steps: tuple[float, ...]) -> np.ndarray:
    """The times around these steps, in order and counted from the last."""
    return -np.cumsum((0, *steps[::-1]))[::-1]


def interpolation(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each point, the weights of values at the nodes in the polynomial through them."""
    gaps = points[:, None] - nodes
    # In the barycentric form, a point on a node needs only to be very near it.
    gaps[gaps == 0] = 1e-100 * (nodes[-1] - nodes[0])
    weights = divided_difference(nodes) / gaps
    return weights / weights.sum(axis=1, keepdims=True)
