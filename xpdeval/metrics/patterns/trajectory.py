"""Time-averaged statistics of a run that follows the data, or of a predicted field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpdeval.fields.probe import Probe
from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel, Stream
from xpdeval.numerics.spectra.morphology import LENGTH, morphology, relief
from xpdeval.numerics.spectra.orientation import FOLDS, orientational_order
from xpdeval.numerics.spectra.radial import Shells, ring_wavenumber, shells_of
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.ratios import share
from xpdeval.study.statistics import Block, Comparison, Pair, Statistic
from xpdeval.study.study import Candidate, Study

# Half waves along the record, of the cosines that show its sampling error. A steady record has as
# much in each. A transient's slow ones have over `_TRANSIENT` times more, and are discounted.
_SLOW, _QUICK, _TRANSIENT = range(2, 6), range(13, 17), 5.0
_WAVES = np.array([0, *_SLOW, *_QUICK])


@dataclass(frozen=True)
class _FrameSums(Comparison):
    """`settings` gives each field's histogram limits, or the noise to take from its order."""

    part: fs.Part
    settings: tuple[tuple[str, Any], ...]
    #: The share of the variance of each field's noise that the prediction is still to be given.
    lacking: tuple[tuple[str, float], ...] = ()

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        lacking = dict(self.lacking).get(pair.variable, 0.0)
        frames = _with_noise(pair, lacking) if lacking > 0 and pair.noise else pair.prediction
        return {"sums": self.of(frames, pair.valid, pair.grid, pair.variable)}

    def of(self, frames: np.ndarray, valid: np.ndarray | None, grid: Grid, name: str) -> np.ndarray:
        """(member, frame, bin). The last bin is 1, and all are 0 if the frame has no statistic."""
        shape, setting = frames.shape[:2], dict(self.settings).get(name, 0.0)
        shells = shells_of(grid, not np.iscomplexobj(frames))
        counted: Any = np.ones(shape, bool) if valid is None else valid.any(grid.array_axes)
        if self.part == "power":
            found = shells.power(frames, valid)
        elif self.part == "quantiles":
            weights = grid.weights if valid is None else grid.weights * valid
            weights = weights / np.maximum(weights.sum(grid.array_axes, keepdims=True), 1e-300)
            rows = fs.heights(frames).reshape(-1, grid.size)
            found = fs.histograms(rows, weights.reshape(-1, grid.size), setting).reshape(*shape, -1)
        else:
            measure = orientational_order if self.part == "order" else _morphology
            found = np.zeros((*shape, len(FOLDS) if self.part == "order" else LENGTH))
            for at in np.ndindex(shape):
                known = None if valid is None else valid[at]
                found[at] = measure(frames[at], known, shells, setting)
            counted, found = np.isfinite(found).all(axis=-1), np.nan_to_num(found)
        return np.concatenate([found, counted[..., None]], axis=-1)


def _with_noise(pair: Pair, lacking: float) -> np.ndarray:
    """The prediction with the data's noise, which cannot be taken out of the data's level sets."""
    draws = []
    # Keyed by time, so that chunks do not matter.
    for index, key in enumerate(pair.times.astype(float).view(np.uint64).tolist()):
        draws.append(pair.noise.draw(pair.prediction[:, [index]], (0, Stream.FLOOR, key)))
    heights, valid = fs.heights(pair.prediction), True if pair.valid is None else pair.valid
    top = heights.max(pair.grid.array_axes, keepdims=True, where=valid, initial=-np.inf)
    # A flat frame stays flat: it has no shape.
    varies = ((heights < top) & valid).any(pair.grid.array_axes, keepdims=True)
    return pair.prediction + math.sqrt(lacking) * varies * np.concatenate(draws, axis=1)


def _morphology(
    frame: np.ndarray, valid: np.ndarray | None, shells: Shells, noise: float
) -> np.ndarray:
    ring = ring_wavenumber(shells, shells.power(frame, valid), noise**2 * shells.white)
    heights = fs.heights(frame if valid is None else np.where(valid, frame, np.nan))
    return morphology(relief(heights, shells.grid, ring))


@dataclass(frozen=True)
class _DataSums(Statistic):
    """(member, slot, bin). A slot is a frame if `span` is None, else one of `_WAVES` over it."""

    sums: _FrameSums
    variable: str
    span: tuple[int, int] | None

    def update(self, state: Any, block: Block) -> list[np.ndarray]:
        frames = block.window.values[self.variable][:, block.own]
        valid = np.isfinite(frames) & block.scored
        frames, valid = (frames, None) if valid.all() else (np.where(valid, frames, 0), valid)
        piece = self.sums.of(frames, valid, block.grid, self.variable)
        if self.span is None:
            return [*(state or ()), piece]
        place = (block.first + np.arange(piece.shape[1]) + 0.5 - self.span[0]) / np.ptp(self.span)
        return [sum(state or (), np.cos(np.pi * np.outer(_WAVES, place)) @ piece)]

    def combine(self, pieces: Sequence[Any]) -> np.ndarray:
        return np.concatenate([np.concatenate(piece, axis=1) for piece in pieces])


def _frame_sums(data: Observations, part: fs.Part, noise: dict[str, NoiseModel]) -> _FrameSums:
    # Shapes do not add, so their noise must be taken out frame by frame. The quietest member's
    # is, or a louder one's would erase its pattern.
    levels = tuple((name, m.levels.min()) for name, m in noise.items() if m and part != "power")
    return _FrameSums(part, tuple(_limits(data).items()) if part == "quantiles" else levels)


@memoized
def _limits(data: Observations) -> dict[str, tuple[float, float]]:
    """Of each field's histogram, which a few outliers do not stretch."""
    limits = {}
    for name, values in data.probe.runs.values.items():
        known = fs.heights(values[np.isfinite(values)])
        low, high = np.quantile(known, [1e-3, 1 - 1e-3]) if known.size else (0.0, 0.0)
        limits[name] = fs.histogram_limits(low, high, data.probe.std[name])
    return limits


@memoized
def observed(data: Observations, part: fs.Part, variable: str) -> _DataSums:
    scored = data.training.scored(slice(None), slice(None), len(data.field.space))
    by_frame = scored.any(axis=(0, *data.grid.array_axes))
    frames = np.flatnonzero(np.broadcast_to(by_frame, data.field.times.shape))
    span = (int(frames[0]), int(frames[-1]) + 1) if len(frames) else (0, 1)
    sums = _frame_sums(data, part, data.noise_models)
    return _DataSums(sums, variable, None if "t" in data.by else span)


def predicted(study: Study, part: fs.Part, candidate: Candidate) -> _FrameSums:
    own = _own_noise(study, candidate)
    wanted = study.data.noise_models.items() if part == "morphology" else ()
    lacking = tuple((n, 1 - (own.get(n, NO_NOISE).level / m.level) ** 2) for n, m in wanted if m)
    return replace(_frame_sums(study.data, part, own), lacking=lacking)


@memoized
def _own_noise(study: Study, candidate: Candidate) -> dict[str, NoiseModel]:
    """A predicted field may hold noise itself, as a second measurement does."""
    data, prediction = study.data, candidate.prediction
    if prediction is None or not any(data.noise.values()):
        return {}
    masked = prediction.data.copy()
    for name in prediction.variables if data.probe.missing else ():
        masked[name] = masked[name].variable.where(np.isfinite(data.field.data[name].variable))
    probe = Probe(replace(prediction, data=masked))
    return probe.noise_models if probe.noisy else {}


@np.errstate(all="ignore")
def scores(case: Case, distance: fs.Distance) -> list[fs.PatternScore]:
    """One for each cell. The case must have one field in scope."""
    data, (variable,), part = case.data, case.variables, distance.part
    own = case.sum(predicted(case.study, part, case.candidate), "sums").values
    own_noise = _own_noise(case.study, case.candidate).get(variable, NO_NOISE)
    noise, shells = data.noise_models[variable], shells_of(data.grid, True)
    slots = case.total(observed(data, part, variable))
    slots = slots[:, :, None] if "t" in data.by else slots[:, None]
    slots = data.cells.reduce(slots, extra=("wave", "bin")).values

    counts = np.ones((data.field.n_members, len(data.field.times) if "t" in data.by else 1))

    def mean(sums: np.ndarray, noise: NoiseModel) -> fs.FrameStatistics:
        found: dict[str, Any] = {part: share(sums[..., :-1], sums[..., -1:])}
        each = np.broadcast_to(noise.levels[:, None] ** 2, counts.shape)
        variance = (data.cells.reduce(each) / data.cells.reduce(counts)).values
        variance = variance.reshape(variance.shape + (1,) * (sums.ndim - variance.ndim))
        noise_power = variance * shells.noise(noise)
        return fs.FrameStatistics(shells.wavenumbers, noise, noise_power, **found)

    def gap(a: fs.FrameStatistics, b: fs.FrameStatistics) -> np.ndarray:
        if part != "quantiles":
            return distance.gap(a, b)
        # These are histograms, which unlike quantiles add over frames.
        return fs.histogram_gap(a.quantiles, b.quantiles, a.noise, b.noise, _limits(data)[variable])

    ours, theirs = mean(own, own_noise), mean(slots[..., 0, :], noise)
    values = np.asarray(gap(ours, theirs))
    floors = np.full(values.shape, np.nan)
    if case.view == "main" and (span := observed(data, part, variable).span):
        # Means with the weights 1 + cos and 1 - cos differ by as much as the plain means of two
        # records do, if the record forgets its past within a half wave.
        halves = (np.maximum(slots[..., :1, :] + s * slots[..., 1:, :], 0) for s in (1, -1))
        gaps = np.where(_WAVES[1:] < np.ptp(span), gap(*(mean(h, noise) for h in halves)), np.nan)
        slow, quick = (np.nansum(g, -1) / np.isfinite(g).sum(-1) for g in np.split(gaps, 2, -1))
        floors = slow * np.fmin(_TRANSIENT * quick / slow, 1) ** 3
    flat = (slots[..., 0, -1] > 0) & ((own[..., -1] == 0) | ours.is_flat_beside(theirs))

    def score(cell: tuple[int, ...]) -> fs.PatternScore:
        if distance.words and flat[cell]:
            return fs.PatternScore(np.nan, np.nan, floors[cell], "undefined", fs.NO_PATTERN)
        note = distance.words(ours, theirs, cell) if distance.words else ""
        return fs.PatternScore(values[cell], floor=floors[cell], note=note)

    return [score(cell) for cell in np.ndindex(values.shape)]
