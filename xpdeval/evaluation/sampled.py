"""Pointwise errors of a run that is sampled where scattered data lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.evaluation.rows import Rows
from xpdeval.numerics.noise.denoising import DRAWS
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.ivp import IVP, State
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code, sensitivity
from xpdeval.study.error_sums import ErrorSums
from xpdeval.study.inputs import BY_NAME, WholeField
from xpdeval.study.memo import memoized
from xpdeval.study.metric import Metric
from xpdeval.study.ratios import share
from xpdeval.study.result import NoValue, Undefined
from xpdeval.study.scattered import SampledDomain
from xpdeval.study.study import Study

_VALUES_AT_ONCE = 2**20
# The nodes from which a run is interpolated, and its companion: the two differ by that error too.
_WIDTH, _CRUDE_WIDTH = 8, 6
# Shares of the data's variance: equally good runs have parted, and a misfit matters.
_PARTED, SLIGHT = 0.1, 1e-4
_STRETCHES = 10
_OF_SUMS = ("mse", "rmse", "mae", "nmse", "nmae", "max_error")
_NO_GRID = "needs data on a grid, and the samples are scattered: read nmse"
#: By metric, the power of the field that it divides by.
_POWERS = {"nmse": 2, "nmae": 1}


@dataclass(frozen=True, eq=False)
class SampledRun:
    """By field, (member, sample) values: the run, and then those from any draws of its start."""

    values: State
    companion: State
    failure: Outcome | None


def sampled_run(
    domain: SampledDomain, equation: Equation, start: State, solver: Solver, *, companion: bool
) -> SampledRun:
    """Only a few frames are held at a time."""
    sampler, data = domain.sampler, domain.data
    span = sampler.start, float(sampler.frames[-1])
    ivp = IVP(equation, data.grid, data.boundary, start, span)
    run, shape = solve(ivp, solver, companion=companion), (ivp.members, len(domain.samples.times))
    dtype = complex if equation.is_complex or data.is_complex else float
    names = [name for name in equation.variables if name in domain.samples.values]
    values, crude = ({name: np.zeros(shape, dtype) for name in names} for _ in range(2))
    step = max(1, _VALUES_AT_ONCE // (ivp.members * data.grid.size))
    for first in range(0, len(sampler.frames), step):
        frames = run.advance(sampler.frames[first : first + step])
        for name in names:
            sampler.add(values[name], frames.values[name], first, _WIDTH)
            if companion:
                rough = (frames.companion or frames.values)[name]
                sampler.add(crude[name], rough, first, _CRUDE_WIDTH)
    own = run.outcomes[0]
    return SampledRun(values, crude, None if own.status == "ok" else own)


@memoized
def _run(study: Study, domain: SampledDomain, equation: Equation) -> SampledRun:
    start, own = domain.start(equation), domain is study.data.scattered
    if not own:
        start = {name: values[:1] for name, values in start.items()}
    solver = domain.accuracy.tightest if own else domain.accuracy.loosest
    return sampled_run(domain, equation, start, solver, companion=own)


@dataclass(frozen=True, eq=False)
class _Selection:
    """The scored samples of the fields in scope, one field after another."""

    domain: SampledDomain
    at: Mapping[str, np.ndarray]

    def of(self, values: Mapping[str, Any]) -> np.ndarray:
        parts = (
            np.broadcast_to(values[n], (*np.shape(values[n])[:-1], len(at)))[..., at]
            for n, at in self.at.items()
        )
        return np.concatenate(list(parts), axis=-1)

    def each(self, function: Callable[[str, np.ndarray], Any]) -> np.ndarray:
        """A function of each field's name and samples."""
        return self.of({n: function(n, self.domain.samples.values[n]) for n in self.at})


def sampled_rows(metric: Metric, case: Case, variable: str) -> Rows:
    found, domain = metric.definition, case.data.scattered
    rows = Rows(case.name, variable, found.name, metric.label(), found.better, found.question)
    try:
        if missing := case.lacking((*found.needs, "equation")):
            raise missing
        if why := case.data.lacks(case.variables):
            raise Undefined(why)
        values = domain.samples.values
        scored = _Selection(
            domain, {n: domain.scored & ~np.isnan(values[n]) for n in case.variables}
        )
        _fill(rows, metric, case, scored, _formula(metric, case, scored))
    except NoValue as reason:
        rows.status, rows.note = reason.status, str(reason)
        for code in reason.codes:
            rows.add_caveat(Caveat(code))
    except Unsolvable as reason:
        rows.status, rows.note = "undefined", f"cannot be solved: {reason}"
    return rows


def _formula(metric: Metric, case: Case, scored: _Selection) -> Callable[[Any, Any], float]:
    """The metric as a function of the predicted and the observed samples."""
    found, samples = metric.definition, scored.domain.samples
    if found.built_in and found.name == "chi2":
        if clean := [name for name in scored.at if not samples.noise(name)]:
            raise Undefined(f"no noise was found in {clean[0]}: pass noise= if you know its size")
        noise = scored.each(lambda name, own: samples.noise(name).std(own))
        return lambda p, r: float(np.mean(np.abs((p - r) / noise) ** 2))
    if found.built_in and found.name == "skill":
        still = case.study.persistence(case.candidate.variables).equation
        assert still is not None
        held = scored.of(_run(case.study, scored.domain, still).values)[0]
        return lambda p, r: 1 - float(share(_energy(p - r), _energy(held - r)))
    if found.built_in and found.name == "correlation":
        ends = np.cumsum([at.sum() for at in scored.at.values()])[:-1]

        def correlation(p: np.ndarray, r: np.ndarray) -> float:
            p, r = (np.concatenate([a - a.mean() for a in np.split(v, ends)]) for v in (p, r))
            return float(share(np.vdot(p, r).real, np.sqrt(_energy(p) * _energy(r))))

        return correlation
    sums = len(found.inputs) == 1 and issubclass(found.inputs[0], ErrorSums)
    if sums and (found.name in _OF_SUMS or not found.built_in):
        return lambda p, r: float(found.function(_sums(p, r), **metric.params))
    if not found.built_in and all(issubclass(kind, WholeField) for kind in found.inputs):
        points = {a: scored.of(dict.fromkeys(scored.at, own)) for a, own in samples.points.items()}
        coords = {axis: ("sample", own) for axis, own in points.items()}

        def whole(p: np.ndarray, r: np.ndarray) -> float:
            given = (p if kind is BY_NAME["prediction"] else r for kind in found.inputs)
            arrays = (xr.DataArray(own, coords, "sample") for own in given)
            return float(found.function(*arrays, **metric.params))

        return whole
    raise Undefined(_NO_GRID, Code.SCATTERED)


def _energy(values: np.ndarray) -> np.ndarray:
    return np.sum(np.abs(values) ** 2, axis=-1)


def _sums(prediction: np.ndarray, reference: np.ndarray) -> SimpleNamespace:
    errors, sizes = np.abs(prediction - reference), np.abs(reference)
    sums = {
        "count": float(errors.size),
        "squared": _energy(errors),
        "absolute": errors.sum(),
        "largest": errors.max(),
        "reference_squared": _energy(sizes),
        "reference_absolute": sizes.sum(),
    }
    return SimpleNamespace(**{name: xr.DataArray(total) for name, total in sums.items()})


def _fill(
    rows: Rows, metric: Metric, case: Case, scored: _Selection, score: Callable[[Any, Any], float]
) -> None:
    domain, samples, study = scored.domain, scored.domain.samples, case.study
    observed, run = scored.of(samples.values), _run(study, domain, case.equation)
    if not observed.size:
        raise Undefined("no sample is left to score")
    runs = scored.of(run.values)
    rows.note = domain.note
    rows.weight = float(np.sum(np.abs(observed) ** _POWERS.get(rows.metric, 0)))
    if run.failure:
        rows.status, rows.note = run.failure.status, run.failure.note
    if not np.isfinite(runs[0]).all():
        rows.status = "unresolved" if rows.status == "unresolved" else "diverged"
        rows.value = metric.definition.worst if rows.status == "diverged" else math.nan
        return
    main, companion = runs[0], scored.of(run.companion)[0]
    rows.value = score(main, observed)
    if math.isnan(rows.value):
        raise Undefined("has no value here: what it divides by is zero")

    # How the data would differ from the run if the law were true: by its noise and its start's.
    rng = np.random.default_rng(study.options.seed)
    noise = scored.each(lambda name, own: samples.noise(name).std(own))
    unit = rng.standard_normal((DRAWS, main.size))
    moves = np.nan_to_num(runs[1:] - main) if len(runs) > 1 else np.zeros((1, main.size))
    errors = moves + noise * unit
    floor = np.mean([score(observed + error, observed) for error in errors])
    slopes = [(score(main + e, observed) - score(main - e, observed)) / 2 for e in errors]
    perfect = score(observed, observed)
    hidden = scored.each(lambda name, _: samples.hidden_noise(name))
    doubt = max(samples.noise(name).doubt for name in scored.at)
    rows.expected = float(floor)
    rows.uncertainty = math.hypot(
        float(np.sqrt(np.mean(np.square(slopes)))),
        doubt * (floor - perfect),
        score(observed + hidden * unit[0], observed) - perfect,
        score(np.where(np.isfinite(companion), companion, main), observed) - rows.value,
    )
    if hidden.any():
        rows.add_note("the samples are too sparse to measure their noise: pass noise=")

    spread = scored.each(lambda _, own: np.nanvar(own))
    apart = np.maximum(np.mean(np.abs(moves) ** 2, axis=0), np.abs(companion - main) ** 2)
    _doubt_late_samples(rows, scored.of(dict.fromkeys(scored.at, samples.times)), apart, spread)
    misfit = _energy(main - observed) - _energy(errors).mean()
    if rows.status == "ok" and misfit > max(SLIGHT * spread.sum(), 0.2 * _energy(noise)):
        _try_alternatives(rows, case, scored, score, _energy(main - observed) - misfit / 2)
    _add_caveats(rows, scored, observed, spread, noise)


def _doubt_late_samples(
    rows: Rows, times: np.ndarray, apart: np.ndarray, spread: np.ndarray
) -> None:
    """`apart` is the squared distance between equally good runs."""
    edges = np.linspace(times.min(), times.max(), _STRETCHES + 1)
    gaps, sizes = (np.histogram(times, edges, weights=w)[0] for w in (np.nan_to_num(apart), spread))
    if rows.status == "ok" and (parted := gaps > _PARTED * sizes).any():
        rows.status = "unresolved"
        rows.add_caveat(Caveat(Code.PAST_HORIZON, edges[parted.argmax()]))
    for caveat in sensitivity(apart, spread) if rows.status == "ok" else ():
        rows.add_caveat(caveat)


def _try_alternatives(
    rows: Rows, case: Case, scored: _Selection, score: Callable[[Any, Any], float], halved: float
) -> None:
    """Our guess of the domain or its walls is at fault if another takes the error to `halved`."""
    observed = scored.of(scored.domain.samples.values)
    for fix, other in scored.domain.alternatives:
        try:
            values = scored.of(_run(case.study, other, case.equation).values)[0]
        except Unsolvable:
            continue
        if _energy(values - observed) < halved:
            rows.status = "unresolved"
            rows.uncertainty = max(rows.uncertainty, abs(score(values, observed) - rows.value))
            rows.note = f"most of this comes from our guess of the domain: {fix}; {rows.note}"
            return


def _add_caveats(
    rows: Rows, scored: _Selection, observed: np.ndarray, spread: np.ndarray, noise: np.ndarray
) -> None:
    domain = scored.domain
    rows.add_caveat(Caveat(Code.SCATTERED))
    size, variation = float(_energy(observed)), float(spread.sum())
    if rows.metric in _POWERS and size / 10 > variation > max(9 * _energy(noise), 1e-26 * size):
        rows.add_caveat(Caveat(Code.LARGE_MEAN, (size / variation) ** (_POWERS[rows.metric] / 2)))
    if missing := sum(int(np.isnan(domain.samples.values[name]).sum()) for name in scored.at):
        rows.add_caveat(Caveat(Code.MISSING_VALUES, missing))
    if not domain.scored.all():
        rows.add_caveat(Caveat(Code.HELD_OUT))
