"""Setting each observed frame beside the candidate's ensemble, in the data's units.

The units that the user did not give are fitted: the time and the length by search, and the
amplitude frame by frame, since each image has its own contrast.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.metrics.patterns.ensemble import Ensemble, Recipe, run_ensemble
from xpdeval.metrics.patterns.features import FLAT
from xpdeval.metrics.patterns.likeness import histogram_gap, spectrum_gap
from xpdeval.metrics.patterns.portraits import Portrait, Sitting, Sittings, averaged
from xpdeval.numerics.stability.growth import Onset, growth_rates, onset
from xpdeval.study.case import Case
from xpdeval.study.result import Undefined
from xpdeval.study.study import Study

# The times at which a run is kept when its clock is to be fitted, in times of linear growth.
_LADDER = np.concatenate([[0], np.geomspace(0.25, 64, 26)])
_LAST_FRAME_FROM = 2.0
_FRAMES_FITTED = 12
# Steps in the logarithm of the length, and how many are tried each way.
_LENGTH_SEARCH = ((0.1, 8), (0.03, 2), (0.01, 2), (0.003, 2))
_MOST_TIMES = 64


@dataclass(frozen=True)
class Sampling:
    """The user's choice of ensemble: how many runs, from how rough a start, in how wide a box."""

    members: int
    roughness: float
    wavelengths: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.members, int) or not 2 <= self.members <= 256:
            raise ValueError(f"members must be a whole number from 2 to 256, not {self.members!r}.")
        if not 0 < self.roughness < math.inf:
            raise ValueError(f"roughness must be a positive number, not {self.roughness!r}.")
        if self.wavelengths is not None and self.wavelengths not in range(2, 1025):
            raise ValueError(f"wavelengths must be from 2 to 1024, not {self.wavelengths!r}.")


@dataclass(frozen=True, eq=False)
class Match:
    """`steps` gives each frame's index among the ensemble's times.

    `length` and `time` are the fitted scales, 1 where none is fitted. `relative` names the fields
    whose contrast is fitted, and `centred` those whose brightness is free.
    """

    ensemble: Ensemble
    steps: np.ndarray
    relative: frozenset[str]
    centred: frozenset[str]
    length: float = 1.0
    time: float = 1.0

    def simulated(self, variable: str, sitting: Sitting, *, order: bool = False) -> list[Portrait]:
        """Each member's portrait for this frame, as the ensemble has it; none after a blow-up."""
        step = self.steps[sitting.frame]
        sound = self.ensemble.sound(step)
        return self.ensemble.portraits(variable, step, order=order) if sound else []

    def seen(
        self, variable: str, members: list[Portrait], theirs: Portrait, *, spectral: bool = False
    ) -> tuple[Portrait, Portrait]:
        """The mean of these members in the data's units, and the data's frame.

        With `spectral`, both lose the waves that are too long for the data's frame to show.
        """
        ours = averaged(members).stretched(self.length)
        if spectral:
            ours, theirs = ours.above(theirs.cutoff), theirs.above(theirs.cutoff)
        return self.contrasted(variable, ours, theirs, spectral=spectral), theirs

    def contrasted(
        self, variable: str, ours: Portrait, theirs: Portrait, *, spectral: bool
    ) -> Portrait:
        """Ours with the contrast of theirs, if that is free."""
        flat = not ours.variance > 1e-24 * np.mean(ours.quantiles**2) + 1e-200
        if variable in self.relative and not flat and theirs.variance > 0:
            gain = theirs.variance / ours.variance if spectral else theirs.contrast / ours.contrast
            ours = ours.amplified(math.sqrt(gain))
        return ours


def is_flat(ours: Portrait, theirs: Portrait) -> bool:
    return not ours.variance > FLAT**2 * theirs.variance


def sittings(study: Study, variable: str, *, order: bool = False) -> Sittings:
    return Sittings(variable, bool(study.data.noise[variable]), order)


def fits_length(study: Study) -> bool:
    return bool(study.data.fitted & set(study.data.field.space))


def match(case: Case, sampling: Sampling) -> Match:
    study = case.study
    observed = {name: case.total(sittings(study, name)) for name in case.candidate.variables}
    key = ("match", case.equation, sampling)
    return study.cached(key, lambda: _match(case, sampling, observed))


def _match(case: Case, sampling: Sampling, observed: Mapping[str, list[Sitting]]) -> Match:
    study, equation = case.study, case.equation
    if not any(observed.values()):
        raise Undefined("no frame shows anything above its noise")
    if fits_length(study) and not study.data.fitted >= set(study.data.field.space):
        raise Undefined("one length is fitted for all axes: give every axis a scale, or none")
    relative, centred = _free_levels(study)
    state = _uniform_state(case, sampling, centred)
    means = {name: mean for name, mean, _ in state}
    growth = onset(equation.laws, study.data.field.space, means)
    wavenumber = _box_wavenumber(study, growth, observed)
    elapsed = study.data.field.times - min(0.0, study.data.field.times[0])
    if "t" in study.data.fitted:
        rate = growth.rate if growth else None
        if rate is None:
            rate = abs(
                growth_rates(equation.laws, study.data.field.space, means, np.array([wavenumber]))[
                    0
                ]
            )
        if not rate > 0 or elapsed[-1] == 0:
            raise Undefined("there is no rate of growth to fit a time by: give scales={'t': ...}")
        times = _LADDER / rate
    else:
        kept = np.linspace(0, len(elapsed) - 1, min(len(elapsed), _MOST_TIMES)).round().astype(int)
        times = elapsed[kept]
    ensemble = run_ensemble(
        Recipe(
            equation,
            study.data.field.space,
            tuple(axis.periodic for axis in study.data.grid.axes),
            2 * math.pi / wavenumber,
            growth.rate if growth else 0.0,
            state,
            tuple(times),
            sampling.members,
            sampling.wavelengths,
            study.solver,
            study.options.seed,
        ),
        study.stopwatch(equation),
    )

    def matched(scale: float) -> Match:
        steps = np.searchsorted((times[1:] + times[:-1]) / 2, elapsed / scale)
        found = Match(ensemble, steps, relative, centred, time=scale)
        return replace(found, length=_length(found, observed)) if fits_length(study) else found

    if "t" not in study.data.fitted:
        return _refined(matched(1.0), observed) if fits_length(study) else matched(1.0)
    ends = times[_LADDER >= _LAST_FRAME_FROM]
    if ensemble.failure and ensemble.failure.status == "diverged":
        ends = ends[-1:]  # A clock slow enough to hide a blow-up is no fit.
    best = min((matched(elapsed[-1] / end) for end in ends), key=lambda m: _misfit(m, observed))
    if not fits_length(study):
        return best
    length = _refined(best, observed).length
    trials = (replace(matched(elapsed[-1] / end), length=length) for end in ends)
    return _refined(min(trials, key=lambda m: _misfit(m, observed)), observed)


def _refined(found: Match, observed: Mapping[str, list[Sitting]]) -> Match:
    """The length that fits the whole spectrum: a broad one has no sharp wavelength."""
    for step, reach in _LENGTH_SEARCH:
        factors = (math.exp(n * step) for n in sorted(range(-reach, reach + 1), key=abs))
        trials = [replace(found, length=found.length * factor) for factor in factors]
        found = min(trials, key=lambda trial: _misfit(trial, observed))
    return found


def _free_levels(study: Study) -> tuple[frozenset[str], frozenset[str]]:
    """Grey levels are no amplitude unless a scale says so, and never have a zero."""
    relative, centred = set(), set()
    for name in study.data.field.variables:
        attrs = {**study.data.field.data.attrs, **study.data.field.data[name].attrs}
        image = "info_bar_rows" in attrs
        if (
            name in study.data.fitted
            or attrs.get("normalized")
            or (image and name not in study.data.scales)
        ):
            relative.add(name)
        if image or name in relative:
            centred.add(name)
    return frozenset(relative), frozenset(centred)


def _uniform_state(
    case: Case, sampling: Sampling, centred: frozenset[str]
) -> tuple[tuple[str, complex, float], ...]:
    """Runs start at the first frame's mean, if the data's level means anything, and else at 0."""
    study, state = case.study, []
    for name in case.candidate.variables:
        first = study.data.probe.runs.values[name][0, 0]
        known = first[np.isfinite(first)]
        mean = 0.0 if name in centred or not known.size else known.mean().item()
        if case.equation.is_complex or np.iscomplexobj(first):
            mean = complex(mean)
        state.append((name, mean, sampling.roughness * study.data.scales.get(name, 1.0)))
    return tuple(state)


def _box_wavenumber(
    study: Study, growth: Onset | None, observed: Mapping[str, list[Sitting]]
) -> float:
    """The box suits the equation's own pattern where it has one, and else the data's."""
    if growth:
        return growth.wavenumber
    if fits_length(study):
        raise Undefined(
            "no pattern grows from the uniform state, so there is no length to fit: "
            "give scales={'x': ...}"
        )
    return float(np.median([s.whole.wavenumber for found in observed.values() for s in found]))


def _pairs(
    found: Match, observed: Mapping[str, list[Sitting]]
) -> list[tuple[str, list[Portrait], Portrait]]:
    return [
        (name, found.simulated(name, sitting), sitting.whole)
        for name, all_frames in observed.items()
        for sitting in all_frames[:: -(-len(all_frames) // _FRAMES_FITTED) or 1]
    ]


def _length(found: Match, observed: Mapping[str, list[Sitting]]) -> float:
    pairs = [(averaged(ours), theirs) for _, ours, theirs in _pairs(found, observed) if ours]
    length = None
    # Which of the run's waves the data's frame could show depends on the length itself.
    for _ in range(3):
        ratios = [
            ours.above(theirs.cutoff * length if length else ours.cutoff).wavenumber
            / theirs.above(theirs.cutoff).wavenumber
            for ours, theirs in pairs
        ]
        ratios = [ratio for ratio in ratios if math.isfinite(ratio)]
        length = float(np.exp(np.median(np.log(ratios)))) if ratios else 1.0
    return length or 1.0


def _misfit(found: Match, observed: Mapping[str, list[Sitting]]) -> float:
    total = 0.0
    for name, members, theirs in _pairs(found, observed):
        if not members:
            return math.inf
        spectrum = spectrum_gap(*found.seen(name, members, theirs, spectral=True))
        histogram = histogram_gap(*found.seen(name, members, theirs), centred=name in found.centred)
        total += float(np.nansum(np.square([spectrum, histogram])))
    return total
