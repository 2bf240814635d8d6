"""Difference-based estimation of the white noise, or else the rounding, in a field.

A difference filter of unit norm passes white noise unchanged and damps whatever is smooth, so each
gives an upper bound on the noise. A bound that no longer falls as the order rises is the noise;
one that keeps falling is coarsely sampled signal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.numerics.noise.differences import (
    differenced,
    differenced_across_gaps,
    differenced_in_time,
    thinned,
)

_ORDERS = (1, 2, 4, 8, 16)
# Values that are filtered along one axis, and that are sorted: quartiles are then good to 2%.
_VALUES_FILTERED, _VALUES_RANKED = 2**14, 2**13
# Quartiles of |z| for a standard normal z.
_NORMAL_QUARTILES = np.array([0.31864, 0.67449, 1.15035])


@dataclass(frozen=True)
class _NoiseBound:
    """One filter's output, as the standard deviations of normal noise that would explain it."""

    lower: float
    median: float
    upper: float
    rms: float
    count: int

    @property
    def normal(self) -> bool:
        return self.upper < (1.35 + 4 / math.sqrt(self.count)) * self.lower


def noise_level(runs: np.ndarray, times: np.ndarray, points: Sequence[np.ndarray]) -> float:
    """The standard deviation of the white noise in `runs`, and at least that of their rounding.

    `runs` is (run, frame, *space), with consecutive frames at `times` (run, frame).
    """
    if np.iscomplexobj(runs):
        return math.hypot(*(noise_level(part, times, points) for part in (runs.real, runs.imag)))
    ladders = [ladder for ladder in _ladders(runs, times, points) if ladder]
    return max(_plateau(ladders) if ladders else 0.0, _rounding(runs), quantisation(runs))


def rough_noise(lines: np.ndarray, order: int) -> float:
    """A quick estimate, from the median difference of one order along the last axis."""
    sizes = np.abs(np.diff(lines, order))
    sizes = sizes[np.isfinite(sizes)]
    gain = _NORMAL_QUARTILES[1] * math.sqrt(math.comb(2 * order, order))
    return float(np.median(sizes) / gain) if sizes.size else 0.0


def _ladders(
    runs: np.ndarray, times: np.ndarray, points: Sequence[np.ndarray]
) -> Iterator[list[_NoiseBound]]:
    """Bounds of rising order: along each space axis, along time, and along time and space."""
    some_runs = slice(None, None, 2 if len(runs) > 4 else 1)

    def in_time(values: np.ndarray, order: int) -> np.ndarray:
        return differenced_in_time(values, order, times[some_runs])

    def bounds(outputs: Iterator[np.ndarray]) -> list[_NoiseBound]:
        return [bound for output in outputs if (bound := _bound(output))]

    def whole(
        values: np.ndarray, axis: int, order: int, places: np.ndarray, plain: np.ndarray
    ) -> np.ndarray:
        """Gaps would leave only the low orders, which cannot tell noise from signal."""
        if 2 * np.isfinite(plain).sum() >= plain.size * np.isfinite(values).mean():
            return plain
        return differenced_across_gaps(
            thinned(values, [0, axis], _VALUES_RANKED), axis, order, places
        )

    for axis, x in enumerate(points, start=2):
        lines = thinned(runs, [axis], _VALUES_FILTERED)
        orders = (p for p in _ORDERS if 2 * p <= len(x))
        yield bounds(whole(lines, axis, p, x, differenced(lines, axis, p, x)) for p in orders)
    time_orders = [p for p in _ORDERS if p < runs.shape[1] and p <= 8]
    series = thinned(runs[some_runs], [0, 1], _VALUES_FILTERED)
    clocks = np.expand_dims(times[some_runs], tuple(range(1, runs.ndim - 1)))
    yield bounds(whole(series, 1, p, clocks, in_time(series, p)) for p in time_orders)
    sheets, x = thinned(runs[some_runs], [0, 1, 2]), points[0]
    yield bounds(differenced(in_time(sheets, p), 2, p, x) for p in time_orders if 2 * p <= len(x))


def _bound(output: np.ndarray) -> _NoiseBound | None:
    sizes = np.abs(output.ravel()[:: (output.size // (2 * _VALUES_RANKED)) | 1])
    sizes = sizes[np.isfinite(sizes)]
    if sizes.size < 12:
        return None
    ranked = np.sort(sizes[:: (sizes.size // _VALUES_RANKED) | 1])
    lower, median, upper = ranked[np.arange(1, 4) * ranked.size // 4] / _NORMAL_QUARTILES
    return _NoiseBound(lower, median, upper, math.sqrt(sizes @ sizes / sizes.size), ranked.size)


def _plateau(ladders: list[list[_NoiseBound]]) -> float:
    """The level at which the lowest bounds settle, or 0 if they do not."""
    bounds = [bound for ladder in ladders for bound in ladder]
    lowest = min(bounds, key=lambda bound: bound.upper)
    ladder = next(ladder for ladder in ladders if lowest in ladder)
    scatter = 3 / math.sqrt(lowest.count)
    settled = [bound for bound in ladder if bound.upper <= (1.4 + scatter) * lowest.upper]
    level = [bound for bound in bounds if bound.upper <= (1.05 + scatter) * lowest.upper]
    if lowest.upper == 0:
        return 0.0
    if lowest.normal and (len(settled) >= 2 or len(ladder) == 1):
        # The mean square is the better estimate unless a front inflates it.
        return float(np.median([b.rms if b.rms < 1.1 * b.median else b.median for b in level]))
    # Noise whose size varies from place to place is not normal, but every filter agrees on it.
    agreeing = [bound for bound in bounds if bound.upper <= 1.4 * lowest.upper]
    if len(settled) >= 3 and 2 * len(agreeing) >= len(bounds):
        return min(bound.rms for bound in agreeing)
    return 0.0


def _rounding(runs: np.ndarray) -> float:
    """The error of the coarsest storage that the values fit: decimals, float32 or float64."""
    values = thinned(runs, [], 2**11).ravel()
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0
    spread = values.std()
    # A field of a few levels, such as a step, is exact rather than rounded.
    if len(np.unique(values)) > 16:
        for decimals in range(13):
            scaled = values * 10.0**decimals
            if np.abs(scaled).max() > 1e10:
                break
            if spread * 10.0**decimals > 3 and np.abs(scaled - np.rint(scaled)).max() < 1e-4:
                return 10.0**-decimals / math.sqrt(12)
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        if np.array_equal(single, values):
            return math.sqrt(np.mean(np.spacing(single).astype(float) ** 2) / 12)
    return math.sqrt(np.mean(np.spacing(values) ** 2) / 12)


def quantisation(runs: np.ndarray) -> float:
    """The error of values that lie on evenly spaced levels, as a camera's or a converter's do."""
    lines = thinned(runs, [2], 2**13)
    levels, counts = np.unique(lines[np.isfinite(lines)], return_counts=True)
    if len(levels) <= 16 or lines.shape[2] <= 4:
        return 0.0
    gaps = np.diff(levels)
    step = gaps.min()
    if step < 2.0**-17 * np.ptp(levels) or np.abs(gaps / step - np.rint(gaps / step)).max() > 0.05:
        return 0.0
    # The commonest level is often an empty background, which is exact.
    active = 1 - counts.max() / counts.sum()
    # A ramp or a parabola on an even grid has such levels too, but no stairs.
    stairs = np.mean(np.abs(np.diff(lines, 4, axis=2)) > step / 2)
    return float(step * math.sqrt(active / 12)) if stairs > active / 3 else 0.0
