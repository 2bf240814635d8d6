"""What differences in time and space leave of a field, and how much that resembles noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.stencils import divided_difference

# Bounds on the work, and the shortest line in which a correlation can be told from a signal.
_MOST_RUNS, _LONGEST_LINE, _MOST_FRAME_LAGS, _SHORTEST_LINE = 4, 2**13, 16, 24
# A correlation below this is taken for zero.
_FAINT_CORRELATION = 0.03
_FEWEST_DIFFERENCES = 64
# Half the lower quartile of |z|, for a standard normal z.
_LEAST_QUARTILE = 0.16


def differenced(values: np.ndarray, axis: int, order: int, points: np.ndarray) -> np.ndarray:
    """Divided differences along `axis`, scaled so that white noise keeps its variance."""
    steps = np.diff(points)
    if not order or np.ptp(steps) <= 1e-3 * steps.mean():
        return np.diff(values, order, axis) / math.sqrt(math.comb(2 * order, order))
    weights = divided_difference(sliding_window_view(points / steps.mean(), order + 1))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    windows = sliding_window_view(np.moveaxis(values, axis, -1), order + 1, axis=-1)
    return np.moveaxis(np.einsum("...ij,ij->...i", windows, weights), -1, axis)


def differenced_in_time(runs: np.ndarray, order: int, times: np.ndarray) -> np.ndarray:
    """As `differenced`, for (run, frame, ...) values at (run, frame) times."""
    if not order or np.ptp(steps := np.diff(times)) <= 1e-3 * steps.mean():
        return differenced(runs, 1, order, times[0])
    return np.stack([differenced(run, 0, order, t) for run, t in zip(runs, times, strict=True)])


def differenced_across_gaps(values: np.ndarray, axis: int, order: int, points: Any) -> np.ndarray:
    """As `differenced`, over the values that are present, in no order. `points` may be by line."""
    lines = np.moveaxis(values, axis, -1)
    present = np.isfinite(lines)
    if present.sum() <= order:
        return np.empty(0)
    places = np.broadcast_to((points - np.min(points)) / np.ptp(points), lines.shape)[present]
    numbers = np.flatnonzero(present) // lines.shape[-1]
    within = numbers[order:] == numbers[:-order]
    places, windows = (sliding_window_view(a, order + 1)[within] for a in (places, lines[present]))
    weights = divided_difference(places * lines.shape[-1])
    return np.vecdot(weights, windows) / np.linalg.norm(weights, axis=1)


def mean_square(*arrays: np.ndarray) -> float:
    """Of the values that are not missing; NaN if there are none."""
    total, count = 0.0, 0
    for array in arrays:
        present = array if np.isfinite(array.sum()) else array[np.isfinite(array)]
        total, count = total + np.vdot(present, present).real, count + present.size
    return total / count if count else math.nan


def thinned(values: np.ndarray, keep: Sequence[int], limit: int = 2**16) -> np.ndarray:
    """About `limit` of the values, with the axes in `keep` left whole."""
    while values.size > 1.5 * limit:
        others = [axis for axis in range(values.ndim) if axis not in keep]
        longest = max(others, key=lambda axis: values.shape[axis], default=None)
        if longest is None or values.shape[longest] < 2:
            break
        values = values[(slice(None),) * longest + (slice(1, None, 2),)]
    return values


@dataclass(frozen=True, eq=False)
class Sheets:
    """Lines along one space axis through consecutive frames: (run, frame, line, point).

    `sheets[p, q]` is their detail under differences of order p in time and q in space.
    """

    values: np.ndarray
    times: np.ndarray
    points: np.ndarray
    _details: dict[tuple[int, int], Detail] = field(default_factory=dict)

    @classmethod
    def of(cls, runs: np.ndarray, times: np.ndarray, axis: int, points: np.ndarray) -> Sheets:
        """From (run, frame, *space) values, with `points` along `axis`."""
        some = np.linspace(0, len(runs) - 1, min(len(runs), _MOST_RUNS)).round().astype(int)
        margin = max(len(points) - _LONGEST_LINE, 0) // 2
        kept = slice(margin, len(points) - margin)
        lines = np.moveaxis(thinned(runs, [0, 1, axis]), axis, -1)[..., kept][some]
        return cls(lines.reshape(*lines.shape[:2], -1, lines.shape[-1]), times[some], points[kept])

    def __getitem__(self, orders: tuple[int, int]) -> Detail:
        if orders not in self._details:
            in_time, in_space = orders
            if in_time >= self.values.shape[1] or (in_space and len(self.points) < _SHORTEST_LINE):
                found = np.empty((0, 0, 0, 0))
            elif in_space:
                found = differenced(self[in_time, 0].values, -1, in_space, self.points)
            else:
                found = differenced_in_time(self.values, in_time, self.times)
            self._details[orders] = Detail(found, self.values)
        return self._details[orders]


@dataclass(frozen=True, eq=False)
class Detail:
    """Differences of the sheets `whole`, scaled so that white noise keeps its variance."""

    values: np.ndarray
    whole: np.ndarray

    @cached_property
    def variance(self) -> float:
        """NaN if there is no detail, or if gaps leave too little of it."""
        if self.count < min(_FEWEST_DIFFERENCES, self.values.size / 2):
            return math.nan
        return float(mean_square(self.values)) or math.nan

    @cached_property
    def count(self) -> int:
        return int(np.isfinite(self.values).sum())

    @cached_property
    def kurtosis(self) -> float:
        """Over that of a normal law."""
        normal = 2 if np.iscomplexobj(self.values) else 3
        return mean_square(np.abs(self.values) ** 2 / self.variance) / normal

    @cached_property
    def sizes(self) -> NoiseModel:
        """The variance as a convex parabola in the field's value, if it clearly is not constant.

        That covers shot noise and noise in proportion to the field, each over a constant.
        """
        step = (self.values.size // 2**14) | 1
        energy, heights = np.abs(self.values.ravel()[::step]) ** 2, self._beneath.ravel()[::step]
        energy, heights = energy[np.isfinite(energy)], heights[np.isfinite(energy)]
        if energy.size < 256 or not energy.any() or not heights.std() > 0:
            return NoiseModel(1.0)
        energy, centre, spread = energy / energy.mean(), heights.mean(), heights.std()
        powers, fitted = np.vander((heights - centre) / spread, 3), np.ones(energy.size)
        for _ in range(3):
            weighted = powers / (fitted[:, None] + 0.1) ** 2
            normal, load = weighted.T @ powers, weighted.T @ energy
            law = np.linalg.lstsq(normal, load)[0]
            if law[0] < 0:
                law = np.append(0, np.linalg.lstsq(normal[1:, 1:], load[1:])[0])
            fitted = np.maximum(powers @ law, 0)
        unevenness = float(np.mean(fitted**2) / fitted.mean() ** 2)
        # Neighbouring differences share their points, so chance alone gives many times 1 / size.
        if not unevenness - 1 > max(0.015, 25 * energy.var() / energy.size):
            return NoiseModel(1.0)
        levels = np.linspace(heights.min() - spread, heights.max() + spread, 33)
        variances = np.maximum(np.polyval(law, (levels - centre) / spread), 0) / fitted.mean()
        growth = tuple(levels.tolist()), tuple(variances.tolist())
        return NoiseModel(1.0, growth=growth, unevenness=unevenness)

    @cached_property
    def drift(self) -> float:
        """The variance in the loudest third of the frames over the quietest's, beyond `sizes`."""
        sizes = np.broadcast_to(self.sizes.std(self._beneath), self.values.shape)
        thirds = zip(
            *(np.array_split(part.ravel(), 3) for part in (self.values, sizes)), strict=True
        )
        found = np.array([mean_square(part) / (mean_square(size) + 0.01) for part, size in thirds])
        found = found[~np.isnan(found)]
        if self.values.size < 300 or not found.any():
            return 1.0
        return float(found.max() / max(found.min(), 1e-30 * found.max()))

    @cached_property
    def pervasive(self) -> bool:
        """Whether even the quietest quarter holds some of it. A front leaves that empty."""
        return self.quantile(0.25) > _LEAST_QUARTILE * math.sqrt(self.variance)

    def quantile(self, share: float) -> float:
        return float(np.quantile(np.abs(self.values[np.isfinite(self.values)]), share))

    def forgets(self, *, if_unsure: bool = False) -> bool:
        """Whether each wave loses its phase in time, as no real wave does. Gaps may hide that."""
        modes = np.fft.fft(np.nan_to_num(self.values), self.whole.shape[-1])
        # Gaps that come and go scatter all but this share of a wave's power, as if it were noise.
        known = np.isfinite(self.values)
        whole = self.count / max(known.any(axis=1).sum() * known.shape[1], 1)
        first = min(max(modes.shape[1] // 3, 6), 24)
        for lag in range(first, min(first + 3, modes.shape[1] - 1)):
            before, after = modes[:, :-lag], modes[:, lag:]
            kept = np.abs((before.conj() * after).sum(axis=(0, 1))) ** 2
            most = math.prod(np.sqrt((np.abs(m) ** 2).sum(axis=(0, 1))) for m in (before, after))
            chance = 3 / (before.shape[0] * before.shape[1])
            allowed = 0.2 * whole + 1.5 * chance
            if (kept / np.maximum(most, 1e-300)).sum() > allowed * np.sum(most):
                return False
            if whole < min(1.5 * allowed, 0.9):
                return if_unsure
        return True

    def along_space(self) -> tuple[float, ...]:
        """The correlation at lags of 1, 2, ... points."""
        return self._dying(self._correlation(3))

    def along_time(self) -> tuple[tuple[float, ...], float]:
        """As `NoiseModel.time` and `NoiseModel.lasting`."""
        lags = self._correlation(1)[:_MOST_FRAME_LAGS]
        lasting = float(lags[-3:].mean())
        if lasting > 0.98:
            return (), 1.0
        lasting = lasting if lasting > 0.1 else 0.0
        return self._dying((lags - lasting) / (1 - lasting)), lasting

    @cached_property
    def _beneath(self) -> np.ndarray:
        """The field, or its modulus, averaged over the points of each difference."""
        values = self.whole
        while values.shape[1] > self.values.shape[1]:
            values = (values[:, 1:] + values[:, :-1]) / 2
        while values.shape[-1] > self.values.shape[-1]:
            values = (values[..., 1:] + values[..., :-1]) / 2
        return np.abs(values) if np.iscomplexobj(values) else values

    def _correlation(self, axis: int) -> np.ndarray:
        """At lags of 1, 2, ... along `axis`, over the pairs of points that are both present."""
        lines = np.moveaxis(self.values, axis, -1).reshape(-1, self.values.shape[axis])
        size, known = lines.shape[1], np.isfinite(lines)

        def products(values: np.ndarray) -> np.ndarray:
            power = (np.abs(np.fft.fft(values, 2 * size)) ** 2).sum(axis=0)
            return np.fft.ifft(power).real[: max(size // 2, min(size - 2, _MOST_FRAME_LAGS))]

        covariance = products(np.where(known, lines, 0)) / np.maximum(products(known), 1)
        return covariance[1:] / covariance[0]

    def _dying(self, lags: np.ndarray) -> tuple[float, ...]:
        """The correlations up to where they are lost in their own scatter, faded out beyond."""
        faint = max(_FAINT_CORRELATION, 4 / math.sqrt(self.count))
        lost = (n for n in range(len(lags)) if mean_square(lags[n : 2 * n + 2]) < faint**2)
        reach = next(lost, len(lags) // 2)
        fading = np.clip(2 - np.arange(1, 2 * reach + 1) / (reach + 0.5), 0, 1)[: len(lags)]
        return tuple((lags[: 2 * reach] * fading).tolist())
