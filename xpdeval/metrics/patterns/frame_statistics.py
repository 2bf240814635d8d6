"""Radial spectrum, distribution of values, order and morphology of frames; their distances."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.spectra.morphology import LENGTH, filtered_noise, morphology, relief
from xpdeval.numerics.spectra.orientation import FOLDS, angular_moments, orientational_order
from xpdeval.numerics.spectra.radial import (
    BLUR,
    Shells,
    band_pass,
    blurring,
    dominant_wavenumber,
    high_pass,
    log_scale,
    ring_wavenumber,
)
from xpdeval.study.ratios import share

Part = Literal["power", "quantiles", "order", "morphology"]
NO_PATTERN = "the prediction is flat: it forms no pattern"
# With fewer quantiles than bins, the gaps between them would count as a distance.
_QUANTILES, _BINS = 512, 256
_FINEST, _WIDEST_BLUR = 0.02, 0.5  # Along ln k.
_TILES = 4  # Along each axis.
_FLAT = 1e-6  # An amplitude below this share of the data's is no pattern.
# Debris strays beyond the middle 90% of a frame's values by over this share of their range.
_DEBRIS = 0.5


@dataclass(frozen=True, eq=False)
class FrameStatistics:
    """Of a frame, or means over frames. Parts that were not asked for are NaN.

    `power` is the variance in each shell, of which `noise_power` is noise, and `quantiles` are the
    means of equally likely ranges of the values. `resolution` and `cutoff` are those of `Shells`,
    and 0 where both sides of a comparison lie on the data's grid. `ring` is the pattern's
    wavenumber, `null` the `morphology` of noise with the frame's spectrum, and `tiles` that of its
    parts. `directions` are the angular moments of its spectrum.
    """

    wavenumbers: np.ndarray
    noise: NoiseModel
    noise_power: np.ndarray
    power: np.ndarray = field(default_factory=lambda: np.full(1, np.nan))
    quantiles: np.ndarray = field(default_factory=lambda: np.full(1, np.nan))
    order: np.ndarray = field(default_factory=lambda: np.full(len(FOLDS), np.nan))
    morphology: np.ndarray = field(default_factory=lambda: np.full(LENGTH, np.nan))
    null: np.ndarray = field(default_factory=lambda: np.full(LENGTH, np.nan))
    tiles: np.ndarray = field(default_factory=lambda: np.empty((0, LENGTH)))
    directions: np.ndarray = field(default_factory=lambda: np.full(len(FOLDS), np.nan))
    resolution: float = 0.0
    cutoff: float = 0.0
    ring: float = math.nan

    @classmethod
    def of(
        cls,
        frame: np.ndarray,
        shells: Shells,
        noise: NoiseModel,
        parts: Collection[str] = (),
        *,
        image: bool = False,
        ring: float | None = None,
    ) -> FrameStatistics:
        """`parts` are those to add to the spectrum and the quantiles; "whole" adds the `null`.

        The spectrum of an `image` keeps only the band of its pattern: longer waves are shading and
        debris, and shorter ones bright edges.
        """
        known = np.isfinite(frame)
        valid = None if known.all() else known
        tamed = _without_debris(frame, known) if image else frame
        power, noise_power = shells.power(tamed, valid), noise.level**2 * shells.white
        ring = ring_wavenumber(shells, power, noise_power) if ring is None else ring
        kept = np.nan_to_num(band_pass(shells.wavenumbers, ring)) if image else 1.0
        values = np.sort(heights(tamed[known]))
        # Sums are taken about the median, or a large mean would swamp them.
        running = np.r_[0, np.cumsum(values - (median := values[len(values) // 2]))]
        edges = np.linspace(0, len(values), _QUANTILES + 1)
        quantiles = median + np.diff(np.interp(edges, np.arange(len(running)), running)) / edges[1]
        found: dict[str, Any] = {"resolution": shells.resolution, "cutoff": shells.cutoff}
        if "order" in parts:
            found["order"] = orientational_order(tamed, valid, shells, noise.level, ring)
        if "morphology" in parts:
            filtered = relief(heights(frame), shells.grid, ring)
            found["morphology"] = morphology(filtered)
            if "whole" in parts and filtered:
                found |= {"null": filtered_noise(filtered), "tiles": morphology(filtered, _TILES)}
        if "directions" in parts:
            found["directions"] = angular_moments(tamed, valid, shells, ring)
        # A large frame has far more shells than any blur tells apart.
        first = np.unique(np.rint(np.log(shells.wavenumbers) / _FINEST), return_index=True)[1]
        sums = [shells.white * shells.wavenumbers, shells.white, noise_power * kept, power * kept]
        moment, modes, noise_power, power = np.add.reduceat(sums, first, axis=1)
        return cls(moment / modes, noise, noise_power, power, quantiles, ring=ring, **found)

    @cached_property
    def variance(self) -> Any:
        """That of the signal."""
        return (self.power - self.noise_power).sum(axis=-1)

    @cached_property
    def contrast(self) -> float:
        """The signal's variance with no taper, so that it agrees with the quantiles."""
        found = float(self.quantiles.var()) - self.noise.level**2
        # The modulus of a complex field may hardly vary.
        return found if found > self.variance / 2 else self.variance

    @cached_property
    def wavenumber(self) -> Any:
        return dominant_wavenumber(self.wavenumbers, self.power - self.noise_power)

    @property
    def is_uniform(self) -> bool:
        """Whether all that varies is rounding."""
        return not self.variance > 1e-24 * np.mean(self.quantiles**2) + 1e-200

    def is_flat_beside(self, data: FrameStatistics) -> Any:
        return self.variance <= _FLAT**2 * data.variance

    def above(self, cutoff: float) -> FrameStatistics:
        """With the spectrum's long waves faded out."""
        kept = high_pass(self.wavenumbers, cutoff)
        return replace(self, power=self.power * kept, noise_power=self.noise_power * kept)


def _without_debris(frame: np.ndarray, known: np.ndarray) -> np.ndarray:
    low, high = np.quantile(frame[known], [0.05, 0.95])
    reach = _DEBRIS * (high - low)
    return frame.clip(low - reach, high + reach) if reach > 0 else frame


def mean_statistics(frames: Sequence[FrameStatistics], length: float = 1.0) -> FrameStatistics:
    """The mean over frames on one grid, stretched by `length`."""
    parts: dict[str, Any] = {}
    for name in ("power", "quantiles", "order", "morphology"):
        parts[name] = np.mean([getattr(frame, name) for frame in frames], axis=0)
    for name in ("wavenumbers", "resolution", "cutoff", "ring"):
        parts[name] = getattr(frames[0], name) / length
    return replace(frames[0], **parts)


class Distance(NamedTuple):
    """`gap` takes the prediction, then the data. One with `words` needs a pattern."""

    part: Part
    gap: Callable[[FrameStatistics, FrameStatistics], Any]
    words: Callable[[FrameStatistics, FrameStatistics, tuple[int, ...]], str] | None = None


class PatternScore(NamedTuple):
    """Of one frame, or of one cell of the `by` dims."""

    value: float
    uncertainty: float = math.nan
    floor: float = math.nan
    status: str = "ok"
    note: str = ""


def mean_score(scores: Sequence[PatternScore]) -> PatternScore:
    """With the status and the note of the first of the worst."""
    worst = min(scores, key=lambda s: ("diverged", "unresolved", "undefined", "ok").index(s.status))
    value, uncertainty, floor = np.mean([score[:3] for score in scores], axis=0)
    return worst._replace(value=value, uncertainty=uncertainty, floor=floor)


def spectrum_gap(ours: FrameStatistics, theirs: FrameStatistics) -> Any:
    """Spectra from different boxes are blurred along ln k by more than either's resolution."""
    own, seen = ([side.power, side.noise_power] for side in (ours, theirs))
    if theirs.resolution:
        if not math.isfinite(theirs.wavenumber):
            return math.nan
        blur = min(max(BLUR, 1.2 * theirs.resolution / theirs.wavenumber), _WIDEST_BLUR)
        scale = log_scale(np.concatenate([ours.wavenumbers, theirs.wavenumbers]), blur)
        own = list(np.array(own) @ blurring(ours.wavenumbers, scale, blur))
        seen = list(np.array(seen) @ blurring(theirs.wavenumbers, scale, blur))
    gaps = np.sqrt(own[0] + np.maximum(seen[1] - own[1], 0)) - np.sqrt(seen[0])
    return np.sqrt(share((gaps**2).sum(axis=-1), theirs.variance))


def quantile_gap(ours: FrameStatistics, theirs: FrameStatistics) -> Any:
    limits = histogram_limits(theirs.quantiles[0], theirs.quantiles[-1])
    own, seen = histograms(np.array([ours.quantiles, theirs.quantiles]), 1 / _QUANTILES, limits)
    return histogram_gap(own, seen, ours.noise, theirs.noise, limits)


def morphology_gap(ours: FrameStatistics, theirs: FrameStatistics) -> Any:
    return np.linalg.norm(ours.morphology - theirs.morphology, axis=-1)


def heights(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if np.iscomplexobj(values) else values


def histogram_limits(low: float, high: float, spread: float = 0.0) -> tuple[float, float]:
    """Somewhat more than the range from `low` to `high`, or if that is empty, than the `spread`."""
    margin = max(0.25 * (high - low) or np.nan_to_num(spread) or 1.0, 1e-9 * abs(high))
    return float(low - margin), float(high + margin)


def histograms(rows: np.ndarray, weights: Any, limits: tuple[float, float]) -> np.ndarray:
    """Each value is shared between its two nearest levels, so a row's mean is kept exactly.

    Values beyond the `limits` count at the ends, and two last bins hold by how far.
    """
    place = (rows - limits[0]) * ((_BINS - 1) / (limits[1] - limits[0]))
    inside = np.clip(place, 0, _BINS - 1)
    low = np.minimum(inside.astype(np.intp), _BINS - 2)
    upper, size = weights * (inside - low), len(rows) * _BINS
    low += _BINS * np.arange(len(rows))[:, None]
    counts = np.bincount(low.ravel(), (weights - upper).ravel(), size)
    counts[1:] += np.bincount(low.ravel(), upper.ravel(), size)[:-1]
    excess = weights * (place - inside)
    beyond = [np.maximum(sign * excess, 0).sum(axis=1) for sign in (-1, 1)]
    return np.column_stack([counts.reshape(-1, _BINS), *beyond])


def histogram_gap(
    ours: np.ndarray,
    theirs: np.ndarray,
    own: NoiseModel,
    wanted: NoiseModel,
    limits: tuple[float, float],
) -> np.ndarray:
    """The Wasserstein distance over the data's spread, once ours has the `wanted` noise too."""
    levels, index = np.linspace(*limits, _BINS), np.arange(_BINS)
    predicted, observed = ours[..., :_BINS], theirs[..., :_BINS]
    missing = np.maximum(wanted.std(levels) ** 2 - own.std(levels) ** 2, np.zeros(_BINS))
    blur = np.sqrt(missing) / (levels[1] - levels[0])
    if blur.any():
        kernel = np.exp(-0.5 * ((index[:, None] - index) / (blur[:, None] + 1e-9)) ** 2)
        predicted = predicted @ (kernel / kernel.sum(axis=1, keepdims=True))
    moved = np.abs(np.cumsum(predicted - observed, axis=-1)).sum(axis=-1)
    moved += np.abs(ours - theirs)[..., _BINS:].sum(axis=-1)
    variance = (observed * (index - (observed @ index)[..., None]) ** 2).sum(axis=-1)
    # Sharing between levels adds a sixth of a bin squared.
    return moved / np.sqrt(np.where(variance > 0.3, variance - 1 / 6, np.nan))
