"""The error of short runs restarted from the data, which neither noise nor chaos swamps."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.leaves import has_memory
from xpdeval.numerics.noise.denoising import FEWEST_POINTS
from xpdeval.numerics.system import NeedsPeriodicBox
from xpdeval.solvers.accuracy import Assessment
from xpdeval.solvers.settings import Solver
from xpdeval.study.case import Case
from xpdeval.study.caveats import Code, sensitivity
from xpdeval.study.driven_walls import TOO_COARSE, blamed_on_walls, wall_variance
from xpdeval.study.inputs import Input
from xpdeval.study.memo import memoized
from xpdeval.study.ratios import share
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.basis import data_scales, scored_stretches
from xpdeval.study.residuals.residual import labelled
from xpdeval.study.restarts import SUMS, Restarts, RestartSegment, RestartSums
from xpdeval.study.result import Result, Undefined
from xpdeval.study.stream.plan import Subject
from xpdeval.study.study import Study
from xpdeval.study.trials import wall_tags

# A segment's length, in units of the time over which the data varies.
_LENGTH = 3.0
# The share of the data's variance by which equally good runs may part within a segment.
_PARTED = 0.25
_START_DOUBT = 0.25


@dataclass(frozen=True, eq=False)
class Restarted(Input):
    case: Case
    restarts: Restarts

    needs = ("data", "equation")

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Restarts]:
        restarts = _restarts(study, params["frames"])
        return (restarts,) if restarts.subjects and restarts.segments else ()

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Restarted:
        restarts = _restarts(case.study, params["frames"])
        if case.data.no_trajectory:
            raise Undefined(case.data.no_trajectory, Code.NO_TRAJECTORY)
        if not restarts.segments:
            raise Undefined("needs at least two frames")
        if why := case.data.lacks(case.equation.variables):
            raise Undefined(why)
        if why := case.data.cannot_run(case.equation):
            raise NeedsPeriodicBox(why)
        if has_memory(case.equation.laws):
            raise Undefined("a fractional derivative in time needs the past, which a restart loses")
        return cls(case, restarts)

    @cached_property
    def record(self) -> RestartSums:
        self.case.usage.data = True
        record = _settled(self.case.study, self.restarts)[self.case.equation]
        if record.failure:
            raise Undefined(f"cannot be solved: {record.failure}")
        return record

    @cached_property
    def sums(self) -> dict[str, np.ndarray]:
        """Per cell: the `SUMS`, and the like for the data's noise, stairs, walls and variation."""
        return _sums(self.case.study, self.record, self.case.variables)

    @cached_property
    def blame(self) -> tuple[np.ndarray, np.ndarray]:
        sums = self.sums
        excess = sums["squared"] - sums["noise"]
        return blamed_on_walls(sums["walls"], sums["apart"], excess, sums["variation"])

    def statuses(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's status and note."""
        study, sums, notes = self.case.study, self.sums, self.record.notes
        parted = ~(sums["apart"] <= _PARTED * np.maximum(sums["variation"], sums["squared"]))
        choices = [sums["diverged"] > 0, (sums["unresolved"] > 0) | parted, self.blame[1]]
        lead = self.restarts.segments[0]
        usual = f"restarted every {lead.end - lead.start} frames"
        if any(study.data.noise.values()) and study.data.grid.size >= FEWEST_POINTS:
            usual += ", from denoised frames"
        if any(study.data.probe.noise_models[name].quantised for name in self.case.variables):
            usual += "; the data is rounded to levels, so its floor is rough"
        unsure = notes.get("unresolved", "the start's error outgrows a segment: pass fewer frames")
        return (
            np.select(choices, ["diverged", "unresolved", "unresolved"], "ok"),
            np.select(choices, [notes.get("diverged", "a run blew up"), unsure, TOO_COARSE], usual),
        )


@register_metric(question="Q1", also=("Q4",), better="lower", suites=("default",))
def segment_nmse(runs: Restarted, *, frames: int | None = None) -> Result:
    r"""Squared error of short runs restarted from the data, relative to the data's energy.

    .. math:: \sum_s \sum_{t_s < t \le t_{s+1}} (\hat u_s - u)^2 / \sum u^2

    0 is perfect. Each run starts from a frame of the data, denoised if it is noisy, and is scored
    on the next `frames` frames; no run is scored on its own start. By default a segment lasts three
    times as long as the data takes to vary, and at most a third of the record. Chaos has no time to
    act, so this ranks equations where `nmse` saturates.

    Noise in the data adds its variance for every equation: compare with `expected`, not with 0.
    It says nothing of long-run behaviour.
    """
    study, sums = runs.case.study, runs.sums
    squared, energy = sums["squared"], sums["energy"]
    # Rounding is in the frames and in the starts alike, unless this equation shows less.
    stairs = np.fmin(sums["stairs"], np.maximum(squared - sums["noise"], 0))
    floor = sums["noise"] + sums["apart"] + stairs
    floor = floor + study.accuracy.tightest.rtol**2 * sums["variation"]

    spread = _spread(runs)
    status, note = runs.statuses()
    diverged = status == "diverged"
    return Result(
        labelled(study, np.where(diverged, np.inf, share(squared, energy))),
        labelled(study, np.where(diverged, np.nan, share(spread, energy))),
        status=labelled(study, status),
        note=labelled(study, note),
        tags=wall_tags(study),
        caveats=sensitivity(sums["apart"], sums["variation"]),
        floor=labelled(
            study, np.where(diverged, share(sums["noise"], energy), share(floor, energy))
        ),
    )


def _spread(runs: Restarted) -> np.ndarray:
    """How far the squared error may lie from its floor through no fault of the equation."""
    study, sums = runs.case.study, runs.sums
    squared, noise, apart = sums["squared"], sums["noise"], sums["apart"]
    models = [study.data.probe.noise_models[name] for name in runs.case.variables]
    variance = noise / np.maximum(sums["count"], 1) * max(t.redundancy for t in models)
    level_doubt = max(
        min(t.scatter(t.samples), t.doubt) if t.white else t.doubt / 2 for t in models
    )
    with np.errstate(invalid="ignore"):
        misfit = np.maximum(squared - noise, 0)
        of_noise = np.sqrt(2 * variance * (noise + 2 * misfit)) + level_doubt * noise
        of_start = sums["cross"] + apart
        if any(study.data.noise.values()):
            # A noisy start's error is part of the floor, which leaves the doubt about its size.
            of_start = abs(sums["other"] - squared - apart) + _START_DOUBT * apart
        spread = of_noise + of_start + np.fmin(sums["stairs"], misfit) / 2
        return np.maximum(spread, runs.blame[0] * misfit)


def _sums(study: Study, record: RestartSums, variables: tuple[str, ...]) -> dict[str, np.ndarray]:
    field, probe = study.data.field, study.data.probe
    array = record.sums[0][[record.variables.index(name) for name in variables]]
    array = array.reshape(*array.shape[:2], *field.ensemble_shape, *array.shape[3:])
    pooled = tuple(2 + axis for axis, dim in enumerate(field.ensemble) if dim not in study.by)
    members = (*field.ensemble_shape, *[1] * (1 + len(field.space)))
    variances = [np.resize(probe.noise_models[name].levels ** 2, members) for name in variables]
    noise = (array[:, 0] * np.array(variances)).sum(axis=0)
    array = array.sum(axis=pooled, keepdims=True)
    sums = dict(zip(SUMS, array.sum(axis=0), strict=True))
    sums["noise"] = np.sum(noise, axis=tuple(axis - 2 for axis in pooled), keepdims=True)
    stairs = {
        name: probe.noise_models[name].quantised * probe.noise[name] / math.sqrt(2)
        for name in variables
    }
    walls = {name: math.sqrt(wall_variance(study.data, name)) for name in variables}
    sizes = {"stairs": stairs, "walls": walls, "variation": probe.std}
    for key, levels in sizes.items():
        sums[key] = np.tensordot([levels[name] ** 2 for name in variables], array[:, 0], 1)
    return sums


@memoized
def _restarts(study: Study, frames: int | None) -> Restarts:
    if frames is not None and (not isinstance(frames, int | np.integer) or frames < 1):
        raise ValueError(f"frames must be a whole number of at least 1, not {frames!r}.")
    equations = [e for e in study.equations if not (study.data.no_trajectory or has_memory(e.laws))]
    equations = [
        e for e in equations if not (study.data.lacks(e.variables) or study.data.cannot_run(e))
    ]
    solver = study.accuracy.loosest
    subjects = {
        e: Subject(e.variables, e, solver=solver, stopwatch=study.stopwatch(e)) for e in equations
    }
    return Restarts(subjects, _segments(study, frames), study.plan)


@memoized
def _settled(study: Study, restarts: Restarts) -> dict[Equation, RestartSums]:
    """Each equation's restarts, solved as accurately as their score warrants."""

    def assess(record: RestartSums) -> Assessment | None:
        # A short run is too short for its tolerance to have caused a blow-up.
        if record.failure or "diverged" in record.notes:
            return None
        fields = [_sums(study, record, (name,)) for name in record.variables]
        names = ("squared", "other", "apart", "energy", "variation", "noise")
        sums = {name: np.array([each[name] for each in fields]) for name in names}
        return Assessment(**sums, effort=record.effort, parted=False)

    def again(solvers: dict[Equation, Solver]) -> dict[Equation, RestartSums]:
        some = {e: dataclasses.replace(restarts.subjects[e], solver=s) for e, s in solvers.items()}
        return study.total(dataclasses.replace(restarts, subjects=some))

    standing = study.accuracy.settle(study.total(restarts), assess, again)
    return {equation: record for equation, (record, _) in standing.items()}


def usual_frames(study: Study, steps: int, fewest: int = 3) -> int:
    """The length of the segments in a stretch of so many steps, if there are at least `fewest`."""
    wanted = max(min(_LENGTH * data_scales(study.data)[0], steps / fewest), 1)
    return math.ceil(steps / round(steps / wanted))


def _segments(study: Study, frames: int | None) -> tuple[RestartSegment, ...]:
    """Of one length, so that they can run together; the last overlaps the one before it."""
    stretches = [stretch for stretch in scored_stretches(study.data) if len(stretch) > 1]
    stretches = stretches or [range(len(study.data.field.times))]
    longest = max(map(len, stretches)) - 1
    if not longest:
        return ()
    frames = frames or usual_frames(study, longest)
    segments = []
    for stretch in stretches:
        for start in stretch[:-1:frames]:
            end = min(start + frames, stretch[-1])
            segments.append(RestartSegment(max(end - frames, stretch[0]), start + 1, end))
    return tuple(segments)
