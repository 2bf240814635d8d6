"""Scores for frames that are no trajectory: each against the candidate's ensemble."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xpdeval.metrics.patterns.features import NO_PATTERN
from xpdeval.metrics.patterns.matching import Match, Sampling, fits_length, is_flat, match, sittings
from xpdeval.metrics.patterns.portraits import Portrait, Sitting, averaged
from xpdeval.study.case import Case
from xpdeval.study.result import Result

#: From best to worst.
STATUSES = ("ok", "undefined", "unresolved", "diverged")
_FAR_APART = 5.0
_BEYOND_BOX = 0.1


@dataclass(frozen=True)
class Gauge:
    """`gap` takes our portrait, the data's, and whether the data's brightness is arbitrary."""

    gap: Callable[[Portrait, Portrait, bool], float]
    words: Callable[[Portrait, Portrait], str] | None = None
    needs_pattern: bool = False
    needs_order: bool = False
    spectral: bool = False


@dataclass(frozen=True, eq=False)
class _Score:
    """One frame's. `left_out` holds its value without each member in turn."""

    value: float
    left_out: np.ndarray
    floor: float = math.nan
    status: str = "ok"
    note: str = ""


def compare(case: Case, gauge: Gauge, sampling: Sampling) -> Result:
    """The mean over the frames of each cell. The case must have one field in scope."""
    study, (variable,) = case.study, case.variables
    found = match(case, sampling)
    scaled = fits_length(study) or study.data.field.space[0] in study.data.scales
    dims = (*study.data.field.ensemble, "t")
    kept = [dim for dim in dims if dim in study.by]
    shape = tuple(study.data.field.data.sizes[dim] for dim in kept)
    cells: dict[tuple[int, ...], list[_Score]] = {}
    for sitting in case.total(sittings(study, variable, order=gauge.needs_order)):
        place = (*np.unravel_index(sitting.member, study.data.field.ensemble_shape), sitting.frame)
        cell = tuple(int(index) for dim, index in zip(dims, place, strict=True) if dim in kept)
        cells.setdefault(cell, []).append(_score(found, variable, sitting, gauge, scaled))
    setting = f"against {sampling.members} runs from noise; {scale_words(case, found)}"
    rows = [_pooled(cells.get(cell, []), setting) for cell in np.ndindex(shape)]
    value, uncertainty, floor, status, note = (
        xr.DataArray(np.array(column, kind).reshape(shape), dims=kept)
        for column, kind in zip(zip(*rows, strict=True), (float,) * 3 + (object,) * 2, strict=True)
    )
    return Result(value, uncertainty, floor, status, note)


def _score(found: Match, variable: str, sitting: Sitting, gauge: Gauge, scaled: bool) -> _Score:
    ensemble, step = found.ensemble, found.steps[sitting.frame]
    members = found.simulated(variable, sitting, order=gauge.needs_order)
    unknown = np.full(len(ensemble.frames[variable]), np.nan)
    failure = ensemble.failure
    status: str
    if not members:
        status, note = (failure.status, failure.note) if failure else ("diverged", "not finite")
        return _Score(
            math.inf if status == "diverged" else math.nan, unknown, status=status, note=note
        )

    def seen(some: list[Portrait]) -> tuple[Portrait, Portrait]:
        return found.seen(variable, some, sitting.whole, spectral=gauge.spectral)

    ours, theirs = seen(members)
    own = averaged(members).stretched(found.length)
    # A run that has died away is left with its longest wave, whatever the units.
    apart = _far_apart(own, sitting.whole) if ensemble.grows else ""
    # Without a scale, so wide a gap is more likely one of units than a fault of the equation.
    doubted = "unresolved" if apart and not scaled else ""
    if gauge.needs_pattern and is_flat(ours, theirs):
        return _Score(math.nan, unknown, status=doubted or "undefined", note=apart or NO_PATTERN)
    centred = variable in found.centred
    others = (members[:index] + members[index + 1 :] for index in range(len(members)))
    left_out = [gauge.gap(*seen(rest), centred) for rest in others]
    floor = _floor(found, variable, members, sitting, gauge)
    status, note = "ok", gauge.words(ours, theirs) if gauge.words else ""
    if failure and ensemble.times[step] >= failure.time:
        status, note = "unresolved", failure.note
    elif not is_flat(ours, theirs) and ensemble.too_sharp(variable, step):
        status, note = "unresolved", "the pattern has detail too fine for the ensemble's grid"
    elif apart:
        status, note = doubted or "ok", apart
    elif theirs.power[theirs.wavenumbers < ours.resolution].sum() > _BEYOND_BOX * theirs.variance:
        note = "the data has waves longer than the ensemble's box: level it, or raise wavelengths="
    return _Score(gauge.gap(ours, theirs, centred), np.array(left_out), floor, status, note)


def _far_apart(ours: Portrait, theirs: Portrait) -> str:
    ratio = theirs.above(theirs.cutoff).wavenumber / ours.above(ours.cutoff).wavenumber
    if not (ratio > _FAR_APART or ratio < 1 / _FAR_APART):
        return ""
    return f"its wavelength is {ratio:.3g} times the data's: check scales=, or level the frames"


def _floor(
    found: Match, variable: str, members: list[Portrait], sitting: Sitting, gauge: Gauge
) -> float:
    """What the true law would score: the frame's own sampling error, and the ensemble's."""
    centred, whole = variable in found.centred, sitting.whole
    alone = [found.seen(variable, [one], whole, spectral=gauge.spectral)[0] for one in members]
    # Seen as the frame is, since a coarser spectrum scatters less.
    pairs = itertools.pairwise(replace(one, resolution=whole.resolution) for one in alone)
    one_run = _typical(gauge.gap(*pair, centred) for pair in pairs) / math.sqrt(2)
    # Halves differ by twice the whole frame's error. They hold its noise, but miss large domains.
    halves = ([half.above(whole.cutoff) for half in pair] for pair in sitting.halves)
    matched = ((found.contrasted(variable, a, b, spectral=gauge.spectral), b) for a, b in halves)
    from_halves = _typical(gauge.gap(*pair, centred) for pair in matched) / 2
    volume = min((whole.resolution / alone[0].resolution) ** len(found.ensemble.grid.axes), 100)
    frame = np.fmax(from_halves, one_run * math.sqrt(volume))
    return math.hypot(frame, np.nan_to_num(one_run) / math.sqrt(len(members)))


def _typical(gaps: Iterable[float]) -> float:
    known = [gap for gap in gaps if math.isfinite(gap)]
    return sum(known) / len(known) if known else math.nan


def _pooled(scores: list[_Score], setting: str) -> tuple[float, float, float, str, str]:
    if not scores:
        return math.nan, math.nan, math.nan, "undefined", "nothing shows above the noise here"
    worst = max(reversed(scores), key=lambda score: STATUSES.index(score.status))
    note = f"{worst.note}; {setting}" if worst.note else setting
    if worst.status == "diverged":
        return math.inf, math.nan, math.nan, worst.status, note
    # The jackknife over members, which all frames share.
    left_out = np.mean([score.left_out for score in scores], axis=0)
    uncertainty = math.sqrt(len(left_out) - 1) * float(left_out.std())
    floors = [score.floor for score in scores if math.isfinite(score.floor)]
    floor = float(np.mean(floors)) if floors else math.nan
    if floors:
        uncertainty = math.hypot(uncertainty, floor / math.sqrt(len(floors)))
    return float(np.mean([score.value for score in scores])), uncertainty, floor, worst.status, note


def fitted_scales(case: Case, found: Match) -> dict[str, float]:
    """The equation's units in the data's, for those that were fitted."""
    study = case.study
    scales = {study.data.field.space[0]: found.length} if fits_length(study) else {}
    if "t" in study.data.fitted:
        scales["t"] = found.time
    for name in (name for name in case.candidate.variables if name in found.relative):
        gains = [
            math.sqrt(found.seen(name, members, s.whole)[0].variance / ours)
            for s in case.total(sittings(study, name))
            if (members := found.simulated(name, s))
            and (ours := float(np.mean([member.variance for member in members]))) > 0
        ]
        scales[name] = (
            float(np.median(gains)) * study.data.scales.get(name, 1.0) if gains else math.nan
        )
    return scales


def scale_words(case: Case, found: Match) -> str:
    given = case.data.scales
    fitted = case.study.cached(("fitted scales", found), lambda: fitted_scales(case, found))
    words = [f"{name} = {scale:.4g}" for name, scale in given.items() if name not in fitted]
    words += [f"{name} = {s:.4g} (fitted)" for name, s in fitted.items() if math.isfinite(s)]
    return f"scales {', '.join(words)}" if words else "no scales= given: in the data's own units"
