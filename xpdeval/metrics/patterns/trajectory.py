"""A feature of the run that follows the data, or of a predicted field, against the data's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe
from xpdeval.metrics.patterns.features import NO_PATTERN, Feature, Order, Side
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel
from xpdeval.study.case import Case
from xpdeval.study.ratios import share
from xpdeval.study.result import Result
from xpdeval.study.statistics import Block, Comparison, Pair, Statistic
from xpdeval.study.study import Candidate, Study

# Frames are weighted by cosines of up to this many half waves along the record.
_WAVES = 16
# The waves that show sampling error. A steady record has as much in each; a transient's fall off so
# steeply that the slow ones have over this many times more than the quick, and are discounted.
_SLOW, _QUICK, _TRANSIENT = slice(1, 5), slice(12, 16), 5.0
_TILE_POINTS = 2**16


def _counted(
    feature: Feature, frames: np.ndarray, valid: np.ndarray | None, grid: Grid, variable: str
) -> dict[str, np.ndarray]:
    has_data = np.ones(frames.shape[:2]) if valid is None else valid.any(grid.array_axes) * 1.0
    return {"feature": feature.of(frames, valid, grid, variable), "frames": np.asarray(has_data)}


@dataclass(frozen=True)
class _Predicted(Comparison):
    feature: Feature

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        # A complex prediction of a real field has the same shells, so the two stay comparable.
        return _counted(self.feature, pair.prediction, pair.valid, pair.grid, pair.variable)


@dataclass(frozen=True)
class _Observed(Statistic):
    """(member, slot, bin), with the count of frames as the last bin.

    A slot is a frame if `span` is None, and else a term of the cosine series over those frames.
    """

    feature: Feature
    variable: str
    span: tuple[int, int] | None

    def update(self, state: Any, block: Block) -> Any:
        values = block.window.values[self.variable][:, block.own]
        scored = np.broadcast_to(block.scored, values.shape)
        step = max(1, _TILE_POINTS // values[:, 0].size)
        pieces = []
        for first in range(0, values.shape[1], step):
            frames = values[:, first : first + step]
            valid = np.isfinite(frames)
            if not block.scored.all():
                valid &= scored[:, first : first + step]
            if valid.all():
                sums = _counted(self.feature, frames, None, block.grid, self.variable)
            else:
                frames = np.where(valid, frames, 0)
                sums = _counted(self.feature, frames, valid, block.grid, self.variable)
            piece = np.concatenate([sums["feature"], sums["frames"][..., None]], axis=-1)
            if self.span is not None:
                index = block.first + first + np.arange(piece.shape[1]) - self.span[0]
                place = (index + 0.5) / (self.span[1] - self.span[0])
                piece = np.cos(np.pi * np.arange(_WAVES + 1)[:, None] * place) @ piece
            pieces.append(piece)
        pieces = [*(state or ()), *pieces]
        return pieces if self.span is None else [sum(pieces)]

    def finish(self, state: Any) -> np.ndarray:
        return np.concatenate(state, axis=1)

    def combine(self, pieces: Sequence[Any]) -> np.ndarray:
        return np.concatenate(pieces)


def _span(study: Study) -> tuple[int, int]:
    """From the first frame that is scored to the one after the last."""
    scored = study.data.training.scored(slice(None), slice(None), len(study.data.field.space))
    others = tuple(axis for axis in range(scored.ndim) if axis != 1)
    frames = np.flatnonzero(np.broadcast_to(scored.any(others), study.data.field.times.shape))
    return (int(frames[0]), int(frames[-1]) + 1) if len(frames) else (0, 1)


def _observed(study: Study, feature: Feature, variable: str) -> _Observed:
    span = None if "t" in study.by else study.cached("scored span", partial(_span, study))
    return _Observed(_knowing(feature, study.data.noise), variable, span)


def _knowing(feature: Feature, noise: dict[str, float]) -> Feature:
    """Order is not additive, so its noise must be taken out frame by frame."""
    if isinstance(feature, Order) and any(noise.values()):
        return replace(feature, noise=tuple(noise.items()))
    return feature


def _own_noise(study: Study, candidate: Candidate) -> dict[str, NoiseModel]:
    """A predicted field may hold noise itself, as a second measurement does."""
    if candidate.prediction is None or not any(study.data.noise.values()):
        return {}

    def estimate(prediction: Field) -> dict[str, NoiseModel]:
        if study.data.probe.missing:
            data = prediction.data.copy()
            for name in prediction.variables:
                data[name] = data[name].variable.where(
                    np.isfinite(study.data.field.data[name].variable)
                )
            prediction = replace(prediction, data=data)
        probe = Probe(prediction)
        return probe.noise_models if probe.noisy else {}

    return study.cached(("noise of", candidate), partial(estimate, candidate.prediction))


def _predicted(study: Study, feature: Feature, candidate: Candidate) -> _Predicted:
    levels = {name: noise.level for name, noise in _own_noise(study, candidate).items()}
    return _Predicted(_knowing(feature, levels))


def requests(study: Study, feature: Feature, candidates: Iterable[Candidate]) -> list[Any]:
    wanted: list[Any] = []
    for candidate in candidates:
        wanted.append(_predicted(study, feature, candidate))
        wanted += [_observed(study, feature, variable) for variable in candidate.variables]
    return wanted


def compare(case: Case, feature: Feature) -> Result:
    """The case must have one field in scope."""
    study, (variable,) = case.study, case.variables
    predicted, observed = (
        _predicted(study, feature, case.candidate),
        _observed(study, feature, variable),
    )
    count = case.sum(predicted, "frames")
    means = share(case.sum(predicted, "feature").values, count.values[..., None])
    ours = Side(means, _own_noise(study, case.candidate).get(variable, NO_NOISE))
    slots = case.total(observed)
    slots = slots[:, :, None] if observed.span is None else slots[:, None]
    slots = study.cells.reduce(slots, extra=("wave", "bin")).values
    noise = study.data.noise_models[variable]

    def side(sums: np.ndarray) -> Side:
        return Side(share(sums[..., :-1], sums[..., -1:]), noise)

    def labelled(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, dims=count.dims)

    def floor_of_record(frames: int) -> np.ndarray:
        whole, waves = slots[..., :1, :], slots[..., 1:frames, :]
        one, other = (side(np.maximum(whole + sign * waves, 0)) for sign in (1, -1))
        return _floor(feature.distance(one, other, study.data.grid, variable))

    theirs = side(slots[..., 0, :])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        value = feature.distance(ours, theirs, study.data.grid, variable)
        if case.view != "main":
            return Result(labelled(value))
        floor = None
        if observed.span is not None:
            frames = observed.span[1] - observed.span[0]
            floor = labelled(study.cached(("floor of", observed), partial(floor_of_record, frames)))
        notes = np.empty(count.shape, object)
        for cell in np.ndindex(count.shape):
            own, seen = (replace(whole, mean=whole.mean[cell]) for whole in (ours, theirs))
            notes[cell] = feature.words(own, seen, study.data.grid)
    if not any(notes.flat):
        return Result(labelled(value), expected=floor)
    status = np.where(notes == NO_PATTERN, "undefined", "ok").astype(object)
    return Result(labelled(value), None, floor, labelled(status), labelled(notes))


def _floor(gaps: np.ndarray) -> np.ndarray:
    """What an independent record would score, from the gaps (..., wave) within this one.

    Means over the frames with the weights 1 + cos and 1 - cos differ by as much as the plain means
    of two records do, if the record forgets its past within a half wave.
    """

    def mean(waves: slice) -> np.ndarray:
        return np.nansum(gaps[..., waves], -1) / np.isfinite(gaps[..., waves]).sum(-1)

    slow, quick = mean(_SLOW), mean(_QUICK)
    return slow * np.fmin(_TRANSIENT * quick / slow, 1) ** 3
