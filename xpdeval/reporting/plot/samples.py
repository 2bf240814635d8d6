"""The data and the scored runs, reduced block by block to what the plots show."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import Stream
from xpdeval.numerics.spectra.radial import shells_of
from xpdeval.reporting.plot.grown import Grown
from xpdeval.reporting.plot.view import PlotView
from xpdeval.study.memo import memoized
from xpdeval.study.study import Candidate
from xpdeval.study.trajectory import sampled_frames

_NONE = np.empty((0, 0))


class FieldSample(NamedTuple):
    """One field of the data or of a run. The arrays are empty if `remark` is all there is to show.

    `values`, `errors` and `error_spectra` hold the view's kept frames. `mse` is the mean squared
    error of every frame, and `power` their mean radial power spectrum at `wavenumbers`.
    A heatmap draws `values`, with the curve `rollout` over them and `side` beside their row.
    """

    name: str
    remark: str = ""
    horizon: float = math.inf
    values: np.ndarray = _NONE
    errors: np.ndarray = _NONE
    error_spectra: np.ndarray = _NONE
    mse: np.ndarray = _NONE
    wavenumbers: np.ndarray = _NONE
    power: np.ndarray = _NONE
    rollout: np.ndarray = _NONE
    side: str = ""

    @property
    def solved(self) -> bool:
        return self.values.size > 0

    @property
    def legend(self) -> str:
        return f"{self.name} ({self.remark})" if self.remark else self.name


def sampled(view: PlotView, variable: str) -> list[FieldSample]:
    """The reference, then each candidate that is shown."""
    return [sampled_runs(view)[who][variable] for who in (None, *view.shown)]


@memoized
def sampled_runs(view: PlotView) -> dict[Candidate | None, dict[str, FieldSample]]:
    """By candidate, the truth among them, and by field. The reference's key is None."""
    study, blocks = view.study, defaultdict(list)
    truth = None if view.case else study.true_candidate
    runs = [c for c in study.everyone if c in view.shown or c is truth]
    for block in sampled_frames(study, runs, view.member):
        for who, state in zip((None, *runs), (block.data, *block.runs), strict=True):
            for name in set(view.variables).intersection(who.variables if who else block.data):
                if state:
                    data = block.data[name] if who else None
                    blocks[who, name].append(_reduced(view, name, block.indices, state[name], data))
    found: dict[Candidate | None, dict[str, FieldSample]] = {}
    for who in (None, *runs):
        found[who] = {name: _joined(view, who, name, blocks[who, name]) for name in view.variables}
        if who and who.equation and study.data.no_trajectory:
            found[who] |= _patterns(view, who, found[None])
    return found


@np.errstate(all="ignore")
def _reduced(
    view: PlotView, variable: str, frames: np.ndarray, values: np.ndarray, data: np.ndarray | None
) -> dict[str, np.ndarray]:
    """One block of frames. Errors and spectra are computed before the thinning."""
    grid, kept, seen = view.study.data.grid, np.isin(frames, view.kept), values
    if data is not None and (noise := view.noise(variable)):
        # Or every law would seem to lack the short waves that are only the data's noise.
        key = view.study.options.seed, Stream.FLOOR
        seen = values + noise.draw(values[None], key, int(frames[0]))[0]
    power = _spectra(grid, seen)
    sound = np.isfinite(power).all(axis=1)
    found = {"values": view.part_of(variable)[0](values[:, *view.thinning][kept]).astype(float)}
    found |= {"power": power[sound].sum(axis=0, keepdims=True), "count": sound}
    if data is not None:
        error, weights = values - data, np.isfinite(data) * grid.weights
        squared = np.where(weights > 0, np.abs(error) ** 2 * weights, 0)
        found["errors"] = np.abs(error[:, *view.thinning][kept])
        found["error_spectra"] = _spectra(grid, error[kept]) if kept.any() else power[:0]
        found["mse"] = squared.sum(grid.array_axes) / weights.sum(grid.array_axes)
    return found


def _spectra(grid: Grid, frames: np.ndarray) -> np.ndarray:
    known = np.isfinite(frames)
    power = shells_of(grid, np.isrealobj(frames)).power(frames, None if known.all() else known)
    return np.where(known.any(grid.array_axes)[:, None], power, np.nan)


def _joined(
    view: PlotView, candidate: Candidate | None, variable: str, blocks: list[dict[str, np.ndarray]]
) -> FieldSample:
    study, name = view.study, candidate.name if candidate else view.reference
    run = study.run(candidate) if candidate and not study.data.no_trajectory else None
    if not blocks:
        failure = run and run.failure and f"cannot be solved: {run.failure}"
        return FieldSample(name, failure or f"has no law for {variable}")
    arrays: dict[str, Any] = {key: np.concatenate([b[key] for b in blocks]) for key in blocks[0]}
    count, remark, horizon = arrays.pop("count").sum(), "", math.inf
    if candidate and run:
        outcome, horizon = run.outcomes[view.member], study.horizon(candidate)[view.member]
        if outcome.status != "ok":
            remark = f"{outcome.status} from t = {outcome.time:.4g} {view.time.unit}".strip()
            horizon = min(horizon, outcome.time)
        if outcome.status == "diverged":
            # It has no mean spectrum, and its blow-up is no horizon of the true law's.
            count, horizon = 0, horizon if horizon < outcome.time else math.inf
    arrays["power"] = arrays["power"].sum(axis=0) / count if count else _NONE
    arrays["wavenumbers"] = shells_of(study.data.grid).wavenumbers
    return FieldSample(name, remark, horizon if view.reference else math.inf, **arrays)


def _patterns(
    view: PlotView, candidate: Candidate, data: dict[str, FieldSample]
) -> dict[str, FieldSample]:
    """For frames that are no trajectory: the runs from noise that the pattern metrics score."""
    names = [name for name in view.variables if name in candidate.variables]
    grown = Grown.of(view, candidate)
    if isinstance(grown, str):
        return dict.fromkeys(names, FieldSample(candidate.name, grown))
    points, samples = [axis.points / axis.factor for axis in view.space], {}
    for name in names:
        frames = zip(view.kept, data[name].values, strict=True)
        values = np.array([grown.picture(view, name, at, points, seen) for at, seen in frames])
        spectrum: dict[str, Any] = grown.spectrum(name, view.member)
        samples[name] = FieldSample(candidate.name, grown.remark(), values=values, **spectrum)
    return samples
