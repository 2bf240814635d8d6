"""A feature of the run that follows the data, or of a predicted field, against the data's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe
from xpdeval.metrics.patterns.features import NO_PATTERN, Feature, Order, Side
from xpdeval.metrics.ratios import share
from xpdeval.metrics.result import Result
from xpdeval.metrics.statistics import Block, Comparison, Pair, Statistic
from xpdeval.numerics.grid import Grid

if TYPE_CHECKING:
    from xpdeval.metrics.case import Case
    from xpdeval.metrics.study import Candidate, Study

# Ways to deal eight stretches of time into two halves. Each is blind to a linear trend, so that
# a slow change is not taken for sampling error.
_HALVES = np.array([[1, 0, 0, 1, 1, 0, 0, 1], [1, 0, 1, 0, 0, 1, 0, 1], [1, 0, 0, 1, 0, 1, 1, 0]])
_STRETCHES = _HALVES.shape[1]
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

    A slot is a frame if `span` is None, and else one of the stretches of those frames.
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
                stretch = (2 * index + 1) * _STRETCHES // (2 * (self.span[1] - self.span[0]))
                piece = (stretch == np.arange(_STRETCHES)[:, None]).astype(float) @ piece
            pieces.append(piece)
        pieces = [*(state or ()), *pieces]
        return pieces if self.span is None else [sum(pieces)]

    def finish(self, state: Any) -> np.ndarray:
        return np.concatenate(state, axis=1)

    def combine(self, pieces: Sequence[Any]) -> np.ndarray:
        return np.concatenate(pieces)


def _observed(study: Study, feature: Feature, variable: str) -> _Observed:
    def span() -> tuple[int, int]:
        scored = study.training.scored(slice(None), slice(None), len(study.field.space))
        others = tuple(axis for axis in range(scored.ndim) if axis != 1)
        frames = np.flatnonzero(np.broadcast_to(scored.any(others), study.field.times.shape))
        return (int(frames[0]), int(frames[-1]) + 1) if len(frames) else (0, 1)

    stretches = None if "t" in study.by else study.cached("scored span", span)
    return _Observed(_knowing(feature, study.noise), variable, stretches)


def _knowing(feature: Feature, noise: dict[str, float]) -> Feature:
    """Order is not additive, so its noise must be taken out frame by frame."""
    if isinstance(feature, Order) and any(noise.values()):
        return replace(feature, noise=tuple(noise.items()))
    return feature


def _own_noise(study: Study, candidate: Candidate) -> dict[str, float]:
    """A predicted field may hold noise itself, as a second measurement does."""
    if candidate.prediction is None or not any(study.noise.values()):
        return {}

    def estimate(prediction: Field) -> dict[str, float]:
        if study.probe.missing:
            data = prediction.data.copy()
            for name in prediction.variables:
                data[name] = data[name].variable.where(np.isfinite(study.field.data[name].variable))
            prediction = replace(prediction, data=data)
        probe = Probe(prediction)
        return probe.noise if probe.noisy else {}

    return study.cached(("noise of", candidate), partial(estimate, candidate.prediction))


def requests(study: Study, feature: Feature, candidates: Iterable[Candidate]) -> list[Any]:
    wanted: list[Any] = []
    for candidate in candidates:
        wanted.append(_Predicted(_knowing(feature, _own_noise(study, candidate))))
        wanted += [_observed(study, feature, variable) for variable in candidate.variables]
    return wanted


def compare(case: Case, feature: Feature) -> Result:
    """The case must have one field in scope."""
    study, (variable,) = case.study, case.variables
    own_noise = _own_noise(study, case.candidate)
    noise = own_noise.get(variable, 0.0), study.noise[variable]
    predicted = _Predicted(_knowing(feature, own_noise))
    count = case.sum(predicted, "frames")
    ours = share(case.sum(predicted, "feature").values, count.values[..., None])
    slots = case.total(_observed(study, feature, variable))
    slots = slots[:, :, None] if "t" in study.by else slots[:, None]
    slots = study.cells.reduce(slots, extra=("stretch", "bin")).values

    def side(sums: np.ndarray) -> Side:
        return Side(share(sums[..., :-1], sums[..., -1:]), noise[1])

    def labelled(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, dims=count.dims)

    theirs = side(slots.sum(axis=-2))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        value = feature.distance(Side(ours, noise[0]), theirs, study.grid, variable)
        if case.view != "main":
            return Result(labelled(value))
        floor = None
        if "t" not in study.by:
            halves = side(_HALVES @ slots), side((1 - _HALVES) @ slots)
            gaps = feature.distance(*halves, study.grid, variable)
            # Two records as long as the whole would differ by 1/√2 of what its halves do.
            floor = labelled(np.sqrt(np.nansum(gaps**2, -1) / np.isfinite(gaps).sum(-1) / 2))
        notes = np.empty(count.shape, object)
        for cell in np.ndindex(count.shape):
            notes[cell] = feature.words(ours[cell], theirs.mean[cell], noise, study.grid)
    if not any(notes.flat):
        return Result(labelled(value), expected=floor)
    status = np.where(notes == NO_PATTERN, "undefined", "ok").astype(object)
    return Result(labelled(value), None, floor, labelled(status), labelled(notes))
