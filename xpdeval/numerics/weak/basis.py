"""Test functions along one axis, as weights that integrate data against their derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from xpdeval.numerics.stencils import stencil_weights

#: Besides the rule itself: a cruder one, and the rule shifted to see what varies with a period of
#: two or of four samples.
Rule = Literal["main", "crude", "period2", "period4"]

_NODES = 8
_FEWEST_STEPS, _FINE_STEPS = 12, 80
_MOST_DENSE = 200


@dataclass(frozen=True, eq=False)
class AxisBasis:
    """Overlapping test functions (1 - r^2)^power of unit area, from point `first` to point `last`.

    The data is interpolated by local polynomials and integrated exactly, so points may be uneven.
    Interpolation stays within points `lowest` to `highest`. On a periodic axis indices wrap.
    """

    points: np.ndarray
    period: float | None
    power: int
    first: np.ndarray
    last: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    nodes: int = _NODES
    _known: dict[tuple, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def nearest(self) -> np.ndarray:
        """For each point, the function whose centre is closest."""
        size, centres = len(self.points), (self.first + self.last) / 2
        if self.period is None:
            return np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(size))
        turns = (np.arange(size) - centres[0]) / size
        return np.rint(turns * len(self)).astype(int) % len(self)

    @cached_property
    def covered(self) -> np.ndarray:
        """For each point, whether it lies under the function that is nearest."""
        index, nearest = np.arange(len(self.points)), self.nearest
        inside = (self.first[nearest] <= index) & (index <= self.last[nearest])
        return inside | (self.period is not None)

    def begun_before(self, point: int) -> int:
        """How many functions use a point before this one."""
        return int(np.count_nonzero(np.maximum(self.first - _NODES, self.lowest) < point))

    def ended_before(self, point: int) -> int:
        """How many functions use only points before this one."""
        return int(np.count_nonzero(np.minimum(self.last + _NODES, self.highest) < point))

    @cached_property
    def can_alias(self) -> bool:
        """Whether the shifted rules mean anything: they need even points and wide functions."""
        steps = np.diff(self.points)
        even = np.ptp(steps) <= 1e-2 * steps.mean()
        return bool(even and self._steps >= _FEWEST_STEPS)

    @property
    def is_fine(self) -> bool:
        return self._even and self._steps >= _FINE_STEPS

    @cached_property
    def reach(self) -> Any:
        """Sparse (function, point): 1 where the function uses the point."""
        return (self.weights(0) != 0).astype(float)

    def independence(self, order: int) -> float:
        """The number of independent values per function, when white noise is integrated."""
        weights = self.weights(order)
        overlaps = weights @ weights.T
        return float(overlaps.trace() ** 2 / overlaps.power(2).sum() / len(self))

    def weights(self, order: int, rule: Rule = "main") -> Any:
        """Sparse (function, point) weights that average the data's derivative of `order`."""
        if (order, rule) not in self._known:
            if rule in ("main", "crude"):
                found = self._integrate(order, rule == "crude")
            else:
                found = self._shifted(order, 1 if rule == "period2" else 2)
            self._known[order, rule] = found
        return self._known[order, rule]

    def matrix(self, order: int, rule: Rule) -> Any:
        """The weights, as a dense array where that multiplies faster."""
        weights, key = self.weights(order, rule), ("dense", order, rule)
        if len(self) <= _MOST_DENSE and key not in self._known:
            self._known[key] = weights.toarray()
        return self._known.get(key, weights)

    def _position(self, index: np.ndarray) -> np.ndarray:
        turns, index = np.divmod(index, len(self.points))
        return self.points[index] + turns * (self.period or 0.0)

    def _shifted(self, order: int, lag: int) -> Any:
        """Weights that change sign every `lag` points, on differences that no smooth field has."""
        from scipy.sparse import csr_array

        size, plain = len(self.points), self.weights(order).tocoo()
        first, lowest, highest = (
            edge[plain.row] for edge in (self.first, self.lowest, self.highest)
        )
        # Counted from each function's start, so that a periodic seam does not break the beat.
        place = (plain.col - first) % size if self.period else plain.col - first
        reach = _NODES // 2
        inside = (place > 0) & (place < self._steps)
        inside &= (first + place - reach >= lowest) & (first + place + reach <= highest)
        beating = plain.data * inside * (-1.0) ** (place // lag)
        count = 2 * reach // lag
        taps = [(-1) ** k * math.comb(count, k) / 2**count for k in range(count + 1)]
        columns = (np.arange(size)[:, None] + np.arange(-reach, reach + 1, lag)) % size
        differences = _rows(np.tile(taps, (size, 1)), columns, size)
        return csr_array((beating, (plain.row, plain.col)), shape=plain.shape) @ differences

    def _integrate(self, order: int, crude: bool) -> Any:
        # Derivatives beyond the function's smoothness stay on the interpolant.
        moved = min(order, self.power)
        for key, build in (
            (("heights", moved), lambda: self._heights(moved)),
            (
                ("interpolant", order - moved, crude),
                lambda: self._interpolant(order - moved, crude),
            ),
        ):
            if key not in self._known:
                self._known[key] = build()
        return self._known["heights", moved] @ self._known["interpolant", order - moved, crude]

    @cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every step that a function covers, with its Gauss points and their weights."""
        steps = np.arange(self.first[0], self.last[-1])
        gauss, shares = np.polynomial.legendre.leggauss(12 if self._steps < 40 else 6)
        left, right = self._position(steps)[:, None], self._position(steps + 1)[:, None]
        return steps, left + (right - left) * (gauss + 1) / 2, (right - left) / 2 * shares

    def _heights(self, order: int) -> Any:
        """Sparse (function, Gauss point): its derivative, signed as by parts."""
        steps, places, shares = self._quadrature
        width = self._steps * places.shape[1]
        columns = (self.first - steps[0])[:, None] * places.shape[1] + np.arange(width)
        start, end = (self._position(edge)[:, None] for edge in (self.first, self.last))
        half = (end - start) / 2
        shape = np.polynomial.Polynomial([1, 0, -1]) ** self.power
        heights = shape.deriv(order)((places.ravel()[columns] - start) / half - 1)
        heights *= shares.ravel()[columns] * (-1 / half) ** order / (2 * shape.integ()(1.0) * half)
        return _rows(heights, columns, places.size)

    def _interpolant(self, order: int, crude: bool) -> Any:
        """Sparse (Gauss point, point): a derivative of the local polynomial through the data."""
        steps, places, _ = self._quadrature
        count = min(self.nodes, int((self.highest - self.lowest).min()) + 1)
        count -= crude * (2 if count >= 6 else 1)
        test = np.searchsorted(self.first, steps, side="right") - 1
        first = (steps - (count - 1) // 2).clip(self.lowest[test], self.highest[test] + 1 - count)
        nodes = first[:, None] + np.arange(count)
        offsets = self._position(nodes)[:, None] - places[:, :, None]
        if self._even:
            # Steps differ only in where they lie among their nodes.
            _, example, kind = np.unique(steps - first, return_index=True, return_inverse=True)
            basis = stencil_weights(offsets[example], order)[kind]
        else:
            basis = stencil_weights(offsets, order)
        columns = np.repeat(nodes % len(self.points), places.shape[1], axis=0)
        return _rows(basis.reshape(-1, count), columns, len(self.points))

    @property
    def _steps(self) -> int:
        return int(self.last[0] - self.first[0])

    @cached_property
    def _even(self) -> bool:
        steps = np.diff(self.points)
        return bool(np.ptp(steps) <= 1e-10 * steps.mean())


def axis_basis(
    points: np.ndarray,
    spread: float,
    power: int,
    *,
    period: float | None = None,
    stretches: Sequence[range] | None = None,
    noisy: bool = False,
    fewest: int = _FEWEST_STEPS,
) -> AxisBasis:
    """Test functions whose standard deviation is about `spread` points, one that far from the next.

    Without a period they keep inside each of the `stretches` of points, by default all of them.
    Each spans at least the `fewest` steps.
    """
    # From zero, or a clock that counts from 1970 would round the places of the Gauss points.
    points = points - points[0]
    size, gaps = len(points), np.diff(points)
    # Polynomials of high degree through scattered points magnify noise.
    scattered = (np.maximum(gaps[1:] / gaps[:-1], gaps[:-1] / gaps[1:]) > 1.8).any()
    nodes = _NODES // 2 if noisy and scattered else _NODES
    if period is not None:
        steps = min(max(round(2 * spread * math.sqrt(2 * power + 3)), fewest), size)
        count = math.ceil(size / _gap(steps, power))
        first = np.rint(np.arange(count) * size / count).astype(int)
        return AxisBasis(
            points, period, power, first, first + steps, first - 2**20, first + 2**20, nodes
        )
    stretches = [range(size)] if stretches is None else stretches
    longest = max(map(len, stretches)) - 1
    if longest < _FEWEST_STEPS:
        power //= 2
    wanted = min(round(2 * spread * math.sqrt(2 * power + 3)), longest // 2)
    steps = min(max(wanted, fewest), longest)
    columns = []
    for stretch in stretches:
        slack = len(stretch) - 1 - steps
        if slack >= 0:
            shifts = np.linspace(0, slack, math.ceil(slack / _gap(steps, power)) + 1)
            first = stretch[0] + np.rint(shifts).astype(int)
            columns.append(np.broadcast_arrays(first, first + steps, stretch[0], stretch[-1]))
    first, last, lowest, highest = np.concatenate(columns, axis=1)
    return AxisBasis(points, None, power, first, last, lowest, highest, nodes)


def _rows(entries: np.ndarray, columns: np.ndarray, width: int) -> Any:
    from scipy.sparse import csr_array

    starts = np.arange(len(entries) + 1) * entries.shape[1]
    return csr_array((entries.ravel(), columns.ravel(), starts), shape=(len(entries), width))


def _gap(steps: int, power: int) -> float:
    return max(steps / 2 / math.sqrt(2 * power + 3), 2.0)
