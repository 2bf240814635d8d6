"""Scores for frames that are no trajectory: each against the candidate's ensemble."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.metrics.patterns import scale_fit
from xpdeval.metrics.patterns.ensemble import Sampling
from xpdeval.metrics.patterns.scale_fit import ScaleFit, Snapshot, Snapshots
from xpdeval.study.case import Case

_FAR_APART = 5.0  # A ratio of wavelengths.
# Shares of the variance: in waves longer than the box, and in the top third of its spectrum.
_BEYOND_BOX, _TOO_SHARP = 0.1, 1e-2


def scores(case: Case, distance: fs.Distance, sampling: Sampling) -> list[fs.PatternScore]:
    """The mean over the frames of each cell. The case must have one field in scope."""
    data, (name,), fit = case.data, case.variables, scale_fit.fit_scales(case, sampling)
    scaled = scale_fit.fits_length(data) or data.field.space[0] in data.scales
    dims = (*data.field.ensemble, "t")
    sizes = (data.field.data.sizes[dim] for dim in dims if dim in data.by)
    cells: dict[tuple, list] = {cell: [] for cell in np.ndindex(*sizes)}
    for snapshot in case.total(Snapshots.of(data, name, distance.part == "order")):
        place = (*np.unravel_index(snapshot.member, data.field.ensemble_shape), snapshot.frame)
        cell = tuple(index for dim, index in zip(dims, place, strict=True) if dim in data.by)
        cells[cell].append(_score(fit, name, snapshot, distance, scaled))
    fitted = scale_fit.fitted_scales(case, sampling)
    words = [f"{key} = {scale:.4g}" for key, scale in data.scales.items() if key not in fitted]
    words += [f"{key} = {s:.4g} (fitted)" for key, s in fitted.items() if math.isfinite(s)]
    units = f"scales {', '.join(words)}" if words else "no scales= given: in the data's own units"
    setting = f"against {sampling.members} runs from noise; {units}"
    return [_pooled(frames, setting) for frames in cells.values()]


def _score(
    fit: ScaleFit, name: str, snapshot: Snapshot, distance: fs.Distance, scaled: bool
) -> tuple[fs.PatternScore, list[float]]:
    """One frame's score, and its value without each member in turn."""
    ensemble, failure, whole = fit.ensemble, fit.ensemble.failure, snapshot.whole
    members = fit.simulated(name, snapshot.frame, distance.part == "order")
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
    power, turns = members[0].power, members[0].wavenumbers * ensemble.grid.axes[0].step / math.tau
    if failure and ensemble.times[fit.step(snapshot.frame)] >= failure.time:
        status, note = "unresolved", failure.note
    elif not flat and power[turns > 1 / 3].sum() > _TOO_SHARP * power.sum():
        status, note = "unresolved", "the pattern has detail too fine for the ensemble's grid"
    elif apart:
        status, note = doubted or "ok", apart
    elif theirs.power[theirs.wavenumbers < ours.resolution].sum() > _BEYOND_BOX * theirs.variance:
        note = "the data has waves longer than the ensemble's box: level it, or raise wavelengths="
    others = (members[:index] + members[index + 1 :] for index in range(len(members)))
    left_out = [distance.gap(*fit.seen(name, rest, whole, distance.part)) for rest in others]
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
    # The jackknife over members, which all frames share, and the frames' own sampling.
    uncertainty = math.sqrt(len(left_out[0]) - 1) * np.mean(left_out, axis=0).std()
    floor = _finite_mean(score.floor for score in each)
    if count := sum(math.isfinite(score.floor) for score in each):
        uncertainty = math.hypot(uncertainty, floor / math.sqrt(count))
    return fs.PatternScore(value, uncertainty, floor, status, note)
