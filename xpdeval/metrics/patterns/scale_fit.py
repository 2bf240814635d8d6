"""Fitting the scales that set a candidate's ensemble beside the observed frames.

The time and the length are searched by coordinate descent. The amplitude is fitted frame by frame,
since each image has its own contrast.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.metrics.patterns.ensemble import Ensemble, Sampling, run_ensemble
from xpdeval.metrics.patterns.frame_statistics import FrameStatistics
from xpdeval.metrics.patterns.observed import Snapshot, Snapshots
from xpdeval.numerics.stability.growth import growth_rates, onset
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.result import Undefined

# In times of linear growth: where a run is kept if its clock is fitted, and its earliest end.
_LADDER, _EARLIEST_END = np.r_[0, np.geomspace(0.25, 64, 26)], 2.0
_MOST_TIMES, _FRAMES_FITTED = 64, 12
# The weight of the morphology beside the spectrum, which a background changes and it allows for.
MORPHOLOGY_WEIGHT = 3.0
# Steps in the logarithm of the length, and how many are tried each way.
_LENGTH_SEARCH = ((0.1, 8), (0.03, 2), (0.01, 2), (0.003, 2))


@dataclass(frozen=True, eq=False)
class ScaleFit:
    """`length` and `time` are the fitted scales, 1 where none is fitted.

    `relative` names the fields whose contrast is fitted, and `centred` those whose brightness is.
    `images` hold grey levels.
    """

    ensemble: Ensemble
    observed: Mapping[str, list[Snapshot]]
    elapsed: np.ndarray
    relative: frozenset[str]
    centred: frozenset[str]
    images: frozenset[str]
    length: float = 1.0
    time: float = 1.0

    def step(self, frame: int) -> int:
        """The index of the ensemble's time that is nearest to this frame's."""
        return int(np.abs(self.ensemble.times - self.elapsed[frame] / self.time).argmin())

    @property
    def formed(self) -> bool:
        """Whether the runs hold a pattern by the last frame that shows one."""
        last = max(s.frame for snapshots in self.observed.values() for s in snapshots)
        return bool(self.ensemble.times[self.step(last)] > self.ensemble.formed)

    def simulated(self, name: str, frame: int, part: fs.Part = "power") -> list[FrameStatistics]:
        part = "power" if part == "quantiles" else part
        return self.ensemble.statistics(name, self.step(frame), part, name in self.images)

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
        """Ours with the contrast, the brightness and the imaging of theirs, where they are free."""
        if part == "morphology" and ours.morphology.ndim > 1:
            return replace(ours, morphology=ours.morphology[nearest_imaging(ours, theirs)])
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

    def pairs(
        self, part: fs.Part = "power", *, every: bool = False
    ) -> Iterable[tuple[str, list[FrameStatistics], FrameStatistics]]:
        """The members and the data, for the frames that enter the fit, or for `every` one."""
        for name, snapshots in self.observed.items():
            for snapshot in snapshots[:: every or math.ceil(len(snapshots) / _FRAMES_FITTED) or 1]:
                yield name, self.simulated(name, snapshot.frame, part), snapshot.whole

    def gaps(self, part: fs.Part) -> list[float]:
        """Frame by frame; infinite after a blow-up. Grey levels have no histogram to match."""
        gap = {"power": fs.spectrum_gap, "quantiles": fs.quantile_gap}.get(part, fs.morphology_gap)
        return [
            gap(*self.seen(name, members, theirs, part)) if members else math.inf
            for name, members, theirs in self.pairs(part)
            if part != "quantiles" or name not in self.images
        ]

    def misfit(self, *, shapes: bool = True) -> float:
        """The morphology, which the length does not change, counts with `shapes`, once formed."""
        gaps = [*self.gaps("power"), *self.gaps("quantiles")]
        if shapes and self.formed and len(self.ensemble.grid.axes) > 1:
            gaps += [MORPHOLOGY_WEIGHT * gap for gap in self.gaps("morphology")]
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
            tried = (replace(self, length=best.length * factor) for factor in factors)
            best = min(tried, key=lambda fit: fit.misfit(shapes=False))
        return best


def nearest_imaging(ours: FrameStatistics, theirs: FrameStatistics) -> int:
    """The place in a run's table of morphologies that is most like the frame."""
    return int(np.nan_to_num(fs.morphology_gap(ours, theirs), nan=np.inf).argmin())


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
        image = name in data.images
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
    stalled = (failure := ensemble.failure) and failure.status == "unresolved" and not rate
    if failure and stalled and onset(laws, dims, dict.fromkeys(means, 0.0)):
        level = ", ".join(f"{name} = {mean:.3g}" for name, mean in means.items())
        free = ", ".join(f"{name!r}: 'fit'" for name in means)
        note = (
            f"the runs stall at the data's mean, {level}, and a pattern grows about 0 but not "
            f"there: if the values are grey levels, add {{{free}}} to scales="
        )
        ensemble = replace(ensemble, failure=replace(failure, note=note))
    fits = [
        ScaleFit(ensemble, observed, elapsed, frozenset(relative), frozenset(centred), data.images)
    ]
    if "t" in data.fitted:
        # A clock slow enough to hide a blow-up is no fit.
        blew_up = ensemble.failure and ensemble.failure.status == "diverged"
        ends = times[-1:] if blew_up else times[_LADDER >= _EARLIEST_END]
        fits = [replace(fits[0], time=elapsed[-1] / end) for end in ends]
        # Before it forms, every law's pattern is filtered noise.
        fits = [fit for fit in fits if fit.formed] or fits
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
