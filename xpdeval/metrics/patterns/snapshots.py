"""Scores for frames that are no trajectory: each against the candidate's ensemble."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.metrics.patterns import scale_fit
from xpdeval.metrics.patterns.ensemble import Sampling
from xpdeval.metrics.patterns.imaging import imaging_of
from xpdeval.metrics.patterns.observed import Snapshot, Snapshots
from xpdeval.metrics.patterns.scale_fit import ScaleFit
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code

_FAR_APART = 5.0  # A ratio of wavelengths.
_BEYOND_BOX = 0.1  # A share of the variance, in waves longer than the box.
_SIGNIFICANT = 2.0  # Standard errors.
_HARDLY, _MOSTLY = 0.1, 0.6  # Shares of the way from filtered noise to the frames.


def scores(case: Case, distance: fs.Distance, sampling: Sampling) -> list[fs.PatternScore]:
    """The mean over the frames of each cell. The case must have one field in scope."""
    data, (name,), fit = case.data, case.variables, scale_fit.fit_scales(case, sampling)
    scaled = scale_fit.fits_length(data) or data.field.space[0] in data.scales
    dims = (*data.field.ensemble, "t")
    sizes = (data.field.data.sizes[dim] for dim in dims if dim in data.by)
    cells: dict[tuple, list] = {cell: [] for cell in np.ndindex(*sizes)}
    for snapshot in case.total(Snapshots.of(data, name)):
        place = (*np.unravel_index(snapshot.member, data.field.ensemble_shape), snapshot.frame)
        cell = tuple(index for dim, index in zip(dims, place, strict=True) if dim in data.by)
        cells[cell].append(_score(fit, name, snapshot, distance, scaled))
    fitted = scale_fit.fitted_scales(case, sampling)
    words = [f"{key} = {scale:.4g}" for key, scale in data.scales.items() if key not in fitted]
    words += [f"{key} = {s:.4g} (fitted)" for key, s in fitted.items() if math.isfinite(s)]
    units = f"scales {', '.join(words)}" if words else "no scales= given: in the data's own units"
    setting = f"against {sampling.members} runs from noise; {units}"
    return [_pooled(frames, setting) for frames in cells.values()]


def caveats(case: Case, part: fs.Part, sampling: Sampling, floor: float) -> tuple[Caveat, ...]:
    """Whether the candidate earns anything by these rows, and whether they can blame it."""
    fit = scale_fit.fit_scales(case, sampling)
    if not all(runs for _, runs, _ in fit.pairs(every=True)):
        return ()
    if not fit.formed:
        return (Caveat(Code.NO_PATTERN),)
    if part == "morphology":
        gain, error, null = _gain_over_noise(fit)
        if gain < max(_SIGNIFICANT * error, _HARDLY * null):
            return (Caveat(Code.LIKE_NOISE, null),)
        # The true law would leave the floor.
        explained = gain / max(null - floor, gain)
        return (Caveat(Code.PARTLY_NOISE, explained),) if explained < _MOSTLY else ()
    grey = part in ("power", "quantiles") and fit.images.issuperset(case.variables)
    return (Caveat(Code.GREY_LEVELS),) if grey else ()


def _gain_over_noise(fit: ScaleFit) -> tuple[float, float, float]:
    """How much nearer the frames lie to the runs than to filtered noise; its error; the latter."""
    gains, variances, nulls, left_out = [], [], [], []
    for name, snapshots in fit.observed.items():
        for snapshot in snapshots:
            whole, runs = snapshot.whole, fit.simulated(name, snapshot.frame, "morphology")
            ours = fit.seen(name, runs, whole, "morphology")[0]
            null = replace(whole, morphology=whole.null)

            def gain(seen: fs.FrameStatistics, ours: Any = ours, null: Any = null) -> float:
                return fs.morphology_gap(null, seen) - fs.morphology_gap(ours, seen)

            if math.isfinite(gain(whole)):
                gains.append(gain(whole))
                nulls.append(fs.morphology_gap(null, whole))
                halves = ((gain(a) - gain(b)) ** 2 / 4 for a, b in snapshot.halves)
                variances.append(np.nan_to_num(_finite_mean(halves)))
                rests = (fit.seen(name, rest, whole, "morphology")[0] for rest in _rests(runs))
                left_out.append([gain(whole, rest) for rest in rests])
    if not gains:
        return math.nan, math.nan, math.nan
    error = math.hypot(_jackknife(left_out), math.sqrt(sum(variances)) / len(gains))
    return float(np.mean(gains)), error, float(np.mean(nulls))


def _rests(members: list[fs.FrameStatistics]) -> Iterator[list[fs.FrameStatistics]]:
    return (members[:index] + members[index + 1 :] for index in range(len(members)))


def _jackknife(left_out: Sequence[Sequence[float]]) -> float:
    """The error of a mean over frames, from (frame, member left out). Frames share the members."""
    return math.sqrt(len(left_out[0]) - 1) * float(np.mean(left_out, axis=0).std())


def _score(
    fit: ScaleFit, name: str, snapshot: Snapshot, distance: fs.Distance, scaled: bool
) -> tuple[fs.PatternScore, list[float]]:
    """One frame's score, and its value without each member in turn."""
    ensemble, failure, whole = fit.ensemble, fit.ensemble.failure, snapshot.whole
    members = fit.simulated(name, snapshot.frame, distance.part)
    unknown = [math.nan] * len(ensemble.frames[name])
    if not members:
        stop = (failure.status, failure.note) if failure else ("diverged", "not finite")
        return fs.PatternScore(math.nan, math.nan, math.nan, *stop), unknown
    ours, theirs = fit.seen(name, members, whole, distance.part)
    flat, apart = ours.is_flat_beside(theirs), ""
    ratio = scale_fit.wavelength_ratio(fs.mean_statistics(members, fit.length), whole)
    # A run that has died away is left with its longest wave, whatever the units.
    if ensemble.rate and (ratio > _FAR_APART or ratio < 1 / _FAR_APART):
        apart = (
            f"its wavelength is {ratio:.3g} times the data's: check scales=, or level the frames"
        )
    # Without a scale, so wide a gap is more likely one of units than a fault of the equation.
    doubted = "unresolved" if apart and not scaled else ""
    if distance.words and flat:
        status, note = doubted or "undefined", apart or fs.NO_PATTERN
        return fs.PatternScore(math.nan, status=status, note=note), unknown
    status, note = "ok", distance.words(ours, theirs, ()) if distance.words else ""
    if distance.part == "morphology":
        edges, share = imaging_of(scale_fit.nearest_imaging(fs.mean_statistics(members), whole))
        amount = "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
        note += f", with {amount} background" + f" and edges of {edges:.2g}" * bool(edges)
    if failure and ensemble.times[fit.step(snapshot.frame)] >= failure.time:
        status, note = "unresolved", failure.note
    elif not flat and ensemble.too_sharp(name, fit.step(snapshot.frame)):
        status, note = "unresolved", "the pattern has detail too fine for the ensemble's grid"
    elif apart:
        status, note = doubted or "ok", apart
    elif theirs.power[theirs.wavenumbers < ours.resolution].sum() > _BEYOND_BOX * theirs.variance:
        note = "the data has waves longer than the ensemble's box: level it, or raise wavelengths="
    left_out = [
        distance.gap(*fit.seen(name, rest, whole, distance.part)) for rest in _rests(members)
    ]
    floor = _floor(fit, name, members, snapshot, distance)
    return fs.PatternScore(distance.gap(ours, theirs), math.nan, floor, status, note), left_out


def _floor(
    fit: ScaleFit, name: str, runs: list[fs.FrameStatistics], seen: Snapshot, distance: fs.Distance
) -> float:
    """What the true law would score: the frame's own sampling error, and the ensemble's."""
    whole, (part, gap, _) = seen.whole, distance
    alone = [fit.seen(name, [one], whole, part)[0] for one in runs]
    # Seen as the frame is, since a coarser spectrum scatters less.
    pairs = itertools.pairwise(replace(one, resolution=whole.resolution) for one in alone)
    one_run = _finite_mean(itertools.starmap(gap, pairs)) / math.sqrt(2)
    # Halves differ by twice the whole frame's error. They hold its noise, but miss large domains.
    halves = ([half.above(whole.cutoff) for half in pair] for pair in seen.halves)
    from_halves = _finite_mean(gap(fit.levelled(name, a, b, part), b) for a, b in halves) / 2
    volume = min((whole.resolution / alone[0].resolution) ** len(fit.ensemble.grid.axes), 100)
    frame = np.fmax(from_halves, one_run * math.sqrt(volume))
    # Replicates differ by what no law of this dose alone could tell.
    others = [s.whole for s in fit.observed[name] if s.frame == seen.frame and s is not seen]
    ours, theirs = (other.above(whole.cutoff) for other in others), whole.above(whole.cutoff)
    apart = _finite_mean(gap(fit.levelled(name, one, theirs, part), theirs) for one in ours)
    frame = np.fmax(frame, apart / math.sqrt(2))
    return math.hypot(frame, np.nan_to_num(one_run) / math.sqrt(len(runs)))


def _finite_mean(values: Iterable[float]) -> float:
    return float(np.mean([value for value in values if math.isfinite(value)] or math.nan))


def _pooled(frames: list[tuple[fs.PatternScore, list[float]]], setting: str) -> fs.PatternScore:
    if not frames:
        why = "nothing shows above the noise here"
        return fs.PatternScore(math.nan, status="undefined", note=why)
    each, left_out = zip(*frames, strict=True)
    value, _, _, status, note = fs.mean_score(each[::-1])
    note = f"{note}; {setting}" if note else setting
    if status == "diverged":
        return fs.PatternScore(math.inf, status=status, note=note)
    uncertainty = _jackknife(left_out)
    floor = _finite_mean(score.floor for score in each)
    if count := sum(math.isfinite(score.floor) for score in each):
        uncertainty = math.hypot(uncertainty, floor / math.sqrt(count))
    return fs.PatternScore(value, uncertainty, floor, status, note)
