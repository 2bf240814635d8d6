"""What the ways of stepping through time share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from xpdeval.solvers.spectral.problem import Problem

Conversion = Callable[[np.ndarray], np.ndarray]


class Stepper(ABC):
    """A state at a time, and a way to move it on. Arrays that it hands out are never changed."""

    # What an evaluation costs with all that goes with it, beside one in an Adams step.
    cost = 1.0
    estimates_error = True

    def __init__(self, problem: Problem, state: np.ndarray, time: float):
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

    @abstractmethod
    def reject(self, error: float) -> None:
        """Make the next attempt more careful."""

    @abstractmethod
    def restart(self) -> None:
        """Find the step afresh."""

    def at(self, times: list[float]) -> np.ndarray:
        """The states, stacked, at the targets that the last step reached."""
        return self.state[None] if len(times) == 1 else np.array([self.state] * len(times))

    def change(self, problem: Problem, convert: Conversion) -> None:
        """Go on with other modes or rows, into which `convert` turns any stack of states."""
        self.problem, self.state = problem, convert(self.state)


def squared_norms(states: np.ndarray) -> np.ndarray:
    parts = states.view(float)
    return np.vecdot(parts, parts)


def on_ladder(step: float) -> float:
    """The step rounded down to 4, 5, 6 or 7 times a power of two, so that steps recur."""
    fraction, exponent = math.frexp(step)
    return math.ldexp(math.floor(8 * fraction), exponent - 3)
