"""Fitting the scales that set a candidate's ensemble beside the observed frames.

The time and the length are searched by coordinate descent. The amplitude is fitted frame by frame,
since each image has its own contrast.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.metrics.patterns.ensemble import Ensemble, Sampling, run_ensemble
from xpdeval.metrics.patterns.frame_statistics import FrameStatistics
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.correlation import measure_noise
from xpdeval.numerics.noise.level import noise_level
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel
from xpdeval.numerics.stability.growth import growth_rates, onset
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.result import Undefined
from xpdeval.study.statistics import Block, Statistic

# In times of linear growth: where a run is kept if its clock is fitted, and its earliest end.
_LADDER, _EARLIEST_END = np.r_[0, np.geomspace(0.25, 64, 26)], 2.0
_MOST_TIMES, _FRAMES_FITTED = 64, 12
# Steps in the logarithm of the length, and how many are tried each way.
_LENGTH_SEARCH = ((0.1, 8), (0.03, 2), (0.01, 2), (0.003, 2))
# A frame shows nothing with fewer points, or below this share of the noise's variance.
_FEWEST_POINTS, _VISIBLE = 32, 0.1


class Snapshot(NamedTuple):
    """One observed frame: whole, and in pairs of halves that show its sampling error."""

    member: int
    frame: int
    whole: FrameStatistics
    halves: list[list[FrameStatistics]]


@dataclass(frozen=True)
class Snapshots(Statistic):
    """Every scored frame in which something shows above the noise."""

    variable: str
    noisy: bool
    order: bool

    @classmethod
    def of(cls, data: Observations, variable: str, order: bool = False) -> Snapshots:
        return cls(variable, bool(data.noise[variable]), order)

    def update(self, state: Any, block: Block) -> list[Snapshot]:
        frames = np.where(block.scored, block.window.values[self.variable][:, block.own], np.nan)
        found, grid, cuts = list(state or ()), block.grid, []
        for axis, position in zip(grid.axes, grid.array_axes, strict=True):
            if axis.uniform and (size := axis.size // 2) >= 4:
                half = replace(axis, points=axis.points[:size], periodic=False)
                halved = Grid(tuple(half if other is axis else other for other in grid.axes))
                cuts.append((halved, position, (range(size), range(-size, 0))))
        for member, index in np.ndindex(frames.shape[:2]):
            frame, noise = frames[member, index], NO_NOISE
            if self.noisy:  # Brightness and contrast, and so the noise, differ between images.
                sample = frame[None, None], np.zeros((1, 1)), [axis.points for axis in grid.axes]
                noise = measure_noise(*sample, noise_level(*sample), 0.0)
            for whole in self._measured([frame], grid, noise):
                if not whole.is_uniform and whole.variance > _VISIBLE * noise.level**2:
                    halves = [
                        self._measured([frame.take(end, position) for end in ends], halved, noise)
                        for halved, position, ends in cuts
                    ]
                    at = (block.members.start or 0) + member, block.first + index
                    found.append(Snapshot(*at, whole, [pair for pair in halves if pair]))
        return found

    def _measured(
        self, frames: list[np.ndarray], grid: Grid, noise: NoiseModel
    ) -> list[FrameStatistics]:
        if min(np.isfinite(frame).sum() for frame in frames) < min(_FEWEST_POINTS, grid.size // 2):
            return []
        return [FrameStatistics.of(frame, grid, noise, self.order) for frame in frames]

    def combine(self, pieces: Sequence[Any]) -> list[Snapshot]:
        return sorted((s for piece in pieces for s in piece), key=lambda s: (s.member, s.frame))


@dataclass(frozen=True, eq=False)
class ScaleFit:
    """`length` and `time` are the fitted scales, 1 where none is fitted.

    `relative` names the fields whose contrast is fitted, and `centred` those whose brightness is.
    """

    ensemble: Ensemble
    observed: Mapping[str, list[Snapshot]]
    elapsed: np.ndarray
    relative: frozenset[str]
    centred: frozenset[str]
    length: float = 1.0
    time: float = 1.0

    def step(self, frame: int) -> int:
        """The index of the ensemble's time that is nearest to this frame's."""
        return int(np.abs(self.ensemble.times - self.elapsed[frame] / self.time).argmin())

    def simulated(self, name: str, frame: int, order: bool = False) -> list[FrameStatistics]:
        return self.ensemble.statistics(name, self.step(frame), order)

    def seen(
        self, name: str, members: list[FrameStatistics], theirs: FrameStatistics, part: fs.Part
    ) -> tuple[FrameStatistics, FrameStatistics]:
        """The mean of these members in the data's units, and the data's frame.

        Spectra lose the waves that are too long for the data's frame to show.
        """
        ours = fs.mean_statistics(members, self.length)
        if part == "power":
            ours, theirs = ours.above(theirs.cutoff), theirs.above(theirs.cutoff)
        return self.levelled(name, ours, theirs, part), theirs

    def levelled(
        self, name: str, ours: FrameStatistics, theirs: FrameStatistics, part: fs.Part
    ) -> FrameStatistics:
        """Ours with the contrast and the brightness of theirs, where these are free."""
        gain = self.gain(name, ours, theirs, part)
        shift = theirs.quantiles.mean() - gain * ours.quantiles.mean()
        quantiles = gain * ours.quantiles + shift * (name in self.centred)
        return replace(ours, power=ours.power * gain**2, quantiles=quantiles)

    def gain(
        self, name: str, ours: FrameStatistics, theirs: FrameStatistics, part: fs.Part
    ) -> float:
        if name not in self.relative or ours.is_uniform or not theirs.variance > 0:
            return 1.0
        if part == "power":
            return math.sqrt(theirs.variance / ours.variance)
        return math.sqrt(theirs.contrast / ours.contrast)

    def pairs(self) -> Iterable[tuple[str, list[FrameStatistics], FrameStatistics]]:
        """The members and the data, for the frames that enter the fit."""
        for name, snapshots in self.observed.items():
            for snapshot in snapshots[:: math.ceil(len(snapshots) / _FRAMES_FITTED) or 1]:
                yield name, self.simulated(name, snapshot.frame), snapshot.whole

    def misfit(self) -> float:
        gaps = []
        for name, members, theirs in self.pairs():
            if not members:
                return math.inf
            gaps.append(fs.spectrum_gap(*self.seen(name, members, theirs, "power")))
            gaps.append(fs.quantile_gap(*self.seen(name, members, theirs, "quantiles")))
        return float(np.nansum(np.square(gaps)))

    def at_peak(self) -> ScaleFit:
        """With the length at which the dominant wavelengths agree."""
        pairs = [(fs.mean_statistics(ours), theirs) for _, ours, theirs in self.pairs() if ours]
        logs = np.log([wavelength_ratio(theirs, ours) for ours, theirs in pairs])
        logs = logs[np.isfinite(logs)]
        return replace(self, length=math.exp(np.median(logs)) if logs.size else 1.0)

    def refined(self) -> ScaleFit:
        """With the length that fits the whole spectrum: a broad one has no sharp wavelength."""
        best = self
        for step, reach in _LENGTH_SEARCH:
            factors = (math.exp(n * step) for n in sorted(range(-reach, reach + 1), key=abs))
            best = _best([replace(self, length=best.length * factor) for factor in factors])
        return best


def wavelength_ratio(first: FrameStatistics, second: FrameStatistics) -> float:
    return second.above(second.cutoff).wavenumber / first.above(first.cutoff).wavenumber


def fits_length(data: Observations) -> bool:
    return bool(data.fitted & set(data.field.space))


@memoized
def fit_scales(case: Case, sampling: Sampling) -> ScaleFit:
    data, laws, dims = case.data, case.equation.laws, case.data.field.space
    observed = {name: case.total(Snapshots.of(data, name)) for name in case.candidate.variables}
    if not any(observed.values()):
        raise Undefined("no frame shows anything above its noise")
    if fits_length(data) and not data.fitted >= set(dims):
        raise Undefined("one length is fitted for all axes: give every axis a scale, or none")
    relative, centred, means = set(), set(), {}
    for name in observed:
        # Grey levels are no amplitude unless a scale says so, and never have a zero.
        attrs = {**data.field.data.attrs, **data.field.data[name].attrs}
        image = "info_bar_rows" in attrs
        if name in data.fitted or attrs.get("normalized") or (image and name not in data.scales):
            relative.add(name)
        if image or name in relative:
            centred.add(name)
        # Runs start at the first frame's mean, if the data's level means anything, and else at 0.
        first = data.probe.runs.values[name][0, 0]
        known = first[np.isfinite(first)]
        mean = 0.0 if name in centred or not known.size else known.mean().item()
        means[name] = complex(mean) if case.equation.is_complex or np.iscomplexobj(first) else mean
    # The box suits the equation's own pattern where it has one, and else the data's.
    if growth := onset(laws, dims, means):
        wavenumber, rate = growth.wavenumber, growth.rate
    elif fits_length(data):
        raise Undefined(
            "no pattern grows from the uniform state, so there is no length to fit: "
            "give scales={'x': ...}"
        )
    else:
        peaks = [s.whole.wavenumber for snapshots in observed.values() for s in snapshots]
        wavenumber, rate = float(np.median(peaks)), 0.0
    elapsed = data.field.times - min(0.0, data.field.times[0])
    times = np.unique(elapsed[np.linspace(0, len(elapsed) - 1, _MOST_TIMES).round().astype(int)])
    if "t" in data.fitted:
        pace = rate or abs(growth_rates(laws, dims, means, np.array([wavenumber]))[0])
        if not pace > 0 or elapsed[-1] == 0:
            raise Undefined("there is no rate of growth to fit a time by: give scales={'t': ...}")
        times = _LADDER / pace
    ensemble = run_ensemble(case, sampling, means, wavenumber, rate, times)
    fits = [ScaleFit(ensemble, observed, elapsed, frozenset(relative), frozenset(centred))]
    if "t" in data.fitted:
        # A clock slow enough to hide a blow-up is no fit.
        blew_up = ensemble.failure and ensemble.failure.status == "diverged"
        ends = times[-1:] if blew_up else times[_LADDER >= _EARLIEST_END]
        fits = [replace(fits[0], time=elapsed[-1] / end) for end in ends]
    if not fits_length(data):
        return _best(fits)
    best = _best([fit.at_peak() for fit in fits]).refined()
    return _best([replace(f, length=best.length) for f in fits]).refined() if fits[1:] else best


def _best(fits: list[ScaleFit]) -> ScaleFit:
    return min(fits, key=ScaleFit.misfit) if fits[1:] else fits[0]


@memoized
def fitted_scales(case: Case, sampling: Sampling) -> dict[str, float]:
    """The equation's units in the data's, for those that were fitted."""
    data, fit = case.data, fit_scales(case, sampling)
    scales = {data.field.space[0]: fit.length} if fits_length(data) else {}
    if "t" in data.fitted:
        scales["t"] = fit.time
    for name in (name for name in fit.observed if name in fit.relative):
        gains = [
            fit.gain(name, ours, snapshot.whole, "quantiles")
            for snapshot in fit.observed[name]
            if (members := fit.simulated(name, snapshot.frame))
            and (ours := fs.mean_statistics(members)).variance > 0
        ]
        scales[name] = float(np.median(gains or math.nan)) * data.scales.get(name, 1.0)
    return scales
