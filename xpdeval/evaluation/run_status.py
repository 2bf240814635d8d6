"""The statuses that a simulated value takes from its run."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpdeval.evaluation.rows import Rows
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code, sensitivity
from xpdeval.study.driven_walls import TOO_COARSE, blamed_on_walls, wall_variance
from xpdeval.study.horizon import past_horizon
from xpdeval.study.memo import memoized
from xpdeval.study.stream.accumulator import SumKey
from xpdeval.study.stream.comparing import SEPARATION
from xpdeval.study.stream.run import Run

# Squared errors over the data's variance: at first about 3% in amplitude, and in all about 30%.
_SMALL_AT_FIRST, _LARGE_IN_ALL = 1e-3, 0.1


class Trouble(enum.IntEnum):
    """What can be wrong with a frame, from least to worst."""

    NONE = 0
    PARTED = 1
    UNRESOLVED = 2
    UNSOLVED = 3
    DIVERGED = 4


def apply_run_status(rows: Rows, case: Case, worst: float) -> None:
    run = case.study.run(case.candidate)
    if run is None or run.failure:
        return
    trouble, why, horizons = _by_cell(case, run, case.variables, case.usage.pointwise)
    if trouble is not None:
        parted = trouble == Trouble.PARTED
        rows.overrule(parted | (trouble == Trouble.UNRESOLVED), "unresolved", why)
        for horizon in np.unique(horizons[parted]):
            rows.add_caveat(Caveat(Code.PAST_HORIZON, horizon), parted & (horizons == horizon))
        rows.overrule(trouble == Trouble.UNSOLVED, "unresolved", why, math.nan)
        rows.overrule(trouble == Trouble.DIVERGED, "diverged", why, worst)
    if case.data.boundary.from_data and case.equation is not None:
        _blame_walls(rows, run, case)
    if case.usage.pointwise and case.equation is not None and not case.study.options.paper:
        for caveat in _sensitivity(run, case):
            rows.add_caveat(caveat, rows.status == "ok")
        late = _builds_up(case, run, case.variables)
        if np.any(late):
            rows.add_caveat(Caveat(Code.BUILDS_UP), late & (rows.status == "ok"))
    if case.study.options.paper and case.usage.pointwise and past_horizon(run).any():
        rows.add_note("the protocol's fixed step is far from converged here: see the uncertainty")


def _sensitivity(run: Run, case: Case) -> tuple[Caveat, ...]:
    if not run.has("companion"):
        return ()
    names = case.variables
    apart = sum(run.separation(name, "mean").sum() for name in names)
    variation = sum((run.track("count", [name]) * run.fluctuation(name)).sum() for name in names)
    return sensitivity(apart, variation)


@memoized
def _builds_up(case: Case, run: Run, variables: tuple[str, ...]) -> Any:
    """The cells whose error is large, although each member's run begins close to the data.

    No horizon can allow for the error of the solver that made the data, since it is unknown.
    """
    times, cells = case.data.field.times, case.study.cells
    scored = run.track("count", variables) > 0
    shares = np.mean([run.relative_error(name) for name in variables], axis=0)
    early = scored & (times > times[0]) & (times <= times[0] + 0.1 * (times[-1] - times[0]))
    with np.errstate(invalid="ignore"):
        close = shares.sum(axis=1, where=early) < _SMALL_AT_FIRST * early.sum(axis=1)
        large = cells.reduce(scored * (shares - _LARGE_IN_ALL)) > 0
    return cells.spread(large & ~cells.reduce(scored & ~close[:, None], np.logical_or))


def _blame_walls(rows: Rows, run: Run, case: Case) -> None:
    """The companion feels only a part of the error of walls that coarse frames drive."""
    study, cells = case.study, case.study.cells

    def total(variances: Mapping[str, Any]) -> Any:
        return sum(run.track("count", [name]) * variances[name] for name in case.variables)

    walls = total({name: wall_variance(study.data, name) for name in case.variables})
    if not walls.any():
        return
    noise = total({name: study.data.noise_variance(name) for name in case.variables})
    variation = total({name: std**2 for name, std in study.data.probe.std.items()})
    gaps = (run.sums.get(SumKey("floor", name, SEPARATION)) for name in case.variables)
    apart = sum((gap["mean"] for gap in gaps if gap), np.zeros_like(walls))
    sums = walls, apart, run.track("squared", case.variables) - noise, variation
    share, drowned = blamed_on_walls(*(np.asarray(cells.spread(cells.reduce(s))) for s in sums))
    with np.errstate(invalid="ignore"):
        moved = share * np.abs(rows.value - rows.expected)
    rows.uncertainty = np.where(moved > rows.uncertainty, moved, rows.uncertainty)
    rows.overrule(drowned & (rows.status == "ok"), "unresolved", TOO_COARSE)


@memoized
def _by_cell(
    case: Case, run: Run, variables: tuple[str, ...], pointwise: bool
) -> tuple[Any, Any, Any]:
    """Each cell's worst trouble, with the note and the horizon of the first member that has it."""
    times = case.data.field.times
    failed = run.track("failed", variables) > 0
    parted = case.study.past_horizon(case.candidate) & pointwise
    trouble = np.where(parted, Trouble.PARTED, Trouble.NONE)
    for member, outcome in enumerate(run.outcomes):
        if outcome.status != "ok":
            level = Trouble.DIVERGED if outcome.status == "diverged" else Trouble.UNRESOLVED
            trouble[member, times >= outcome.time] = level
    gave_up = np.array([outcome.status == "unresolved" for outcome in run.outcomes])[:, None]
    trouble = np.where(failed, np.where(gave_up, Trouble.UNSOLVED, Trouble.DIVERGED), trouble)
    trouble *= run.track("count", variables) > 0
    if not trouble.any():
        return None, "", None

    horizons = times[parted.argmax(axis=1)]

    def explain(level: int, member: int) -> str:
        if level == Trouble.NONE:
            return ""
        if level == Trouble.PARTED:
            return str(Caveat(Code.PAST_HORIZON, horizons[member]))
        lost = f"not finite from t = {times[failed[member].argmax()]:.4g}"
        return run.outcomes[member].note or f"the prediction is missing or {lost}"

    members = len(trouble)
    ranked = trouble * members + np.arange(members)[::-1, None]
    cells = case.study.cells
    worst = np.asarray(cells.spread(cells.reduce(ranked, np.maximum)))
    notes = {
        code: explain(code // members, members - 1 - code % members) for code in np.unique(worst)
    }
    return (
        worst // members,
        np.frompyfunc(notes.get, 1, 1)(worst),
        np.asarray(horizons[members - 1 - worst % members]),
    )
