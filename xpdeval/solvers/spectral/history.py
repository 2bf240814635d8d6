"""The last few arrays of a run, and the polynomials through them."""

from __future__ import annotations

import numpy as np

from xpdeval.numerics.stencils import divided_difference


class History:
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
        return History, (self.last(), self._depth)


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
