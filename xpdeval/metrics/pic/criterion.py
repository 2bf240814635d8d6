"""The criterion of Xu, Zeng and Zhang: unstable coefficients times physical misfit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import Sum
from xpdeval.metrics.pic.network import SineNetwork, least_squares
from xpdeval.metrics.pic.sample import TOO_FEW_FRAMES, TrainingSample
from xpdeval.metrics.residuals.segments import Restarted
from xpdeval.study.case import Case
from xpdeval.study.caveats import Code
from xpdeval.study.inputs import Input
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.ratios import share
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.balances import term_by_term
from xpdeval.study.residuals.gathering import moments_of
from xpdeval.study.residuals.layers import in_one_medium
from xpdeval.study.residuals.regression import regress
from xpdeval.study.residuals.residual import WeakResiduals, labelled
from xpdeval.study.residuals.tables import combination, weak_table
from xpdeval.study.residuals.weak import WeakTable
from xpdeval.study.result import Missing, Result, Undefined
from xpdeval.study.study import Study
from xpdeval.study.trials import wall_tags

# A network that leaves this much more than the noise, as a share of the variance, is not the data.
_POOR_FIT = 0.02


@dataclass(frozen=True, eq=False)
class NamedRequest(Input):
    """A case for which the criterion was asked for by name."""

    case: Case
    needs = ("data", "equation")

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        if params["method"] != "fast" or not (weak := tuple(WeakResiduals.statistics(study, {}))):
            return ()
        return (*weak, _horizon_table(study), *Restarted.statistics(study, {"frames": None}))

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> NamedRequest:
        if not params.get("named"):
            raise Missing(
                'trains a network: ask for "pic" by name, or metric("pic", method="fast")'
            )
        return cls(case)


@register_metric(question="Q3", also=("Q1", "Q2"), better="lower", per_field=False)
def pic(
    request: NamedRequest,
    *,
    method: str = "network",
    steps: int = 4000,
    pinn_steps: int = 300,
    weight: float = 0.1,
    refit: bool = True,
    device: Any = "cpu",
) -> Iterator[Result]:
    r"""The physics-informed information criterion, and its two factors.

    .. math:: \mathrm{PIC} = L_r \times L_p

    From Xu, Zeng and Zhang (2023); equation (35) of Mathevon et al. A network, trained for `steps`
    and shared by all candidates, smooths the data. The redundancy loss is the mean coefficient of
    variation of the coefficients, refitted over ten moving horizons: a needless term's wanders. The
    physical loss is how far, as a share of the data's range, the network moves when trained for
    `pinn_steps` more under the equation, whose relative residual has the given `weight`. As in the
    authors' code the coefficients are refitted as it goes, so only the terms are judged; pass
    ``refit=False`` to hold the stated ones. It needs the `pic` extra, runs on PyTorch's `device`,
    and is skipped in suites.

    ``method="fast"`` needs no network. It refits in weak form, and its physical loss is the error,
    less the noise, of the runs of `segment_nmse` under the stated coefficients. Values of the two
    methods cannot be compared.
    """
    case, study, data, fast = request.case, request.case.study, request.case.data, method == "fast"
    if method not in ("network", "fast"):
        raise ValueError(f"method cannot be {method!r}. Choose from: network, fast.")
    if not (all(isinstance(n, Integral) and n > 0 for n in (steps, pinn_steps)) and weight > 0):
        raise ValueError(
            "steps and pinn_steps must be positive whole numbers, and weight positive."
        )
    if data.no_trajectory:
        raise Undefined(data.no_trajectory, Code.NO_TRAJECTORY)
    if any(dim not in data.field.ensemble for dim in study.by):
        raise Undefined("judges the record as a whole, so it has no value by time or place")
    term_by_term(case.equation)
    in_one_medium(case.data, case.equation.laws)
    if not any(law.rhs.terms for law in case.equation.laws):
        raise Undefined("the equation has no terms whose coefficients could vary")

    def by_network(member: int) -> tuple[float, float, str, str]:
        if member == data.field.n_members:
            return math.nan, math.nan, "ok", ""
        return _by_network(case, (member, steps, device), (pinn_steps, weight, refit))

    if fast:
        redundancy, physical, status, note = _by_solver(case)
    else:
        each = np.vectorize(by_network, [float, float, object, object])
        redundancy, physical, status, note = each(_first_members(data))
    diverged, walls = status == "diverged", wall_tags(study) if fast else {}

    def row(values: np.ndarray, spared: Any, tags: dict[str, str]) -> Result:
        said = (labelled(study, np.where(spared, *pair)) for pair in (("ok", status), ("", note)))
        return Result(labelled(study, values), math.nan, None, next(said), next(said), tags)

    yield row(
        np.where(diverged, np.inf, redundancy * np.where(diverged, 1, physical)), False, walls
    )
    # The refits owe nothing to a run, so its troubles are not theirs.
    yield row(redundancy, diverged | fast, {"loss": "redundancy"})
    yield row(np.where(diverged, np.inf, physical), False, {"loss": "physical", **walls})


@memoized
def _smoothed(data: Observations, member: int, steps: int, device: Any) -> SineNetwork:
    return SineNetwork(TrainingSample(data, member), steps, data.options.seed, device)


def _by_network(
    case: Case, smoothing: tuple[int, int, Any], training: tuple[int, float, bool]
) -> tuple[float, float, str, str]:
    """One member's two losses, their status and their note."""
    data, laws, case.usage.data = case.data, case.equation.laws, True
    if any(is_nonlocal(Sum.of(law.lhs) - law.rhs) for law in laws):
        raise Undefined('a network has no fractional derivatives or integrals: pass method="fast"')
    smooth = _smoothed(data, *smoothing)
    sample, tables = smooth.data, [smooth.table(law) for law in laws]
    if not all(np.isfinite(table).all() for table in tables):
        raise Undefined("a term is not finite on the smoothed data")
    windows = [rows for rows in _horizons(sample.inner[:, 0]) if rows.any()]
    redundancy = _variation([[least_squares(table[rows]) for rows in windows] for table in tables])
    moved = smooth.informed(laws, *training).values(sample.inner) - smooth.values(sample.inner)
    moved /= np.maximum(np.ptp(sample.values, axis=0), np.finfo(float).tiny)
    physical = np.sqrt(
        np.mean(np.hstack([moved[:, sample.channels[v]] for v in case.variables]) ** 2)
    )
    if not np.isfinite(physical):
        return redundancy, math.inf, "diverged", "training under the equation blew up"
    errors = (
        np.mean((smooth.values(sample.places) - sample.values) ** 2, axis=0) * sample.spreads**2
    )
    missed = 0.0
    for name, own in sample.channels.items():
        if variance := (sample.spreads[own] ** 2).sum():
            missed = max(missed, (errors[own].sum() - 1.1 * data.probe.noise[name] ** 2) / variance)
    if missed > _POOR_FIT:
        note = f"the network misses {missed:.0%} of the data's variance beyond its noise"
        return redundancy, physical, "unresolved", f'{note}: raise steps=, or pass method="fast"'
    notes = ["the coefficients were refitted, so only the terms are judged"] * training[2]
    notes += ["from one member of those pooled"] * (data.cells.size < data.field.n_members)
    return redundancy, physical, "ok", "; ".join(notes)


def _first_members(data: Observations) -> np.ndarray:
    """The first member of each cell that is not all training data, or else their number."""
    field = data.field
    scored = data.training.scored(slice(None), slice(None), len(field.space))
    counts = scored.reshape(len(scored), -1).any(axis=1)
    numbers = np.where(counts, np.arange(field.n_members), field.n_members)
    pooled = tuple(axis for axis, dim in enumerate(field.dims) if dim not in data.by)
    return numbers.reshape(*field.ensemble_shape, 1, *[1] * len(field.space)).min(
        pooled, keepdims=True
    )


@memoized
def _horizon_table(study: Study) -> WeakTable:
    """The weak table with its test functions in time kept apart."""
    return replace(weak_table(study), kept=(True, *weak_table(study).kept[1:]))


def _by_solver(case: Case) -> tuple[np.ndarray, ...]:
    """As `_by_network`, for all cells."""
    study, table, time = case.study, _horizon_table(case.study), len(case.data.field.ensemble)
    laws = [fit.law for fit in WeakResiduals(case, weak_table(study)).laws]
    moments = moments_of(study, table)
    if (tests := moments.count.shape[time]) < 3:
        raise Undefined(TOO_FEW_FRAMES)
    before = (slice(None),) * time
    windows = [moments[(*before, rows)].pooled(time) for rows in _horizons(np.arange(tests))]
    sides = [(Sum.of(law.lhs), combination(table, law.rhs)[0]) for law in laws if law.rhs.terms]
    redundancy = np.full(windows[0].count.shape, np.nan)
    for cell in np.ndindex(redundancy.shape):
        if len(filled := [window[cell] for window in windows if window.count[cell]]) > 1:
            fits = [[regress(table, w, *side).coefficients for w in filled] for side in sides]
            redundancy[cell] = _variation(fits)
    runs = Restarted.of(case, {"frames": None})
    # What noise alone adds is known to within its scatter, and no misfit can be seen below that.
    scatter = runs.sums["noise"] * np.sqrt(2 / np.maximum(runs.sums["count"], 1))
    misfit = np.maximum(runs.sums["squared"] - runs.sums["noise"], scatter)
    fields = (case.data.probe.runs.values[law.variable] for law in laws)
    known = (values[np.isfinite(values)] for values in fields)
    ranges = [np.ptp(v.real) ** 2 + np.ptp(v.imag) ** 2 if v.size else np.nan for v in known]
    return (
        redundancy,
        np.sqrt(share(misfit, runs.sums["count"] * np.mean(ranges))),
        *runs.statuses(),
    )


def _horizons(times: np.ndarray) -> list[np.ndarray]:
    """Ten windows, each half of the record, from its start to its end."""
    place = (times - times.min()) / np.ptp(times)
    return [np.abs(place - middle) <= 0.25 + 1e-9 for middle in np.linspace(0.25, 0.75, 10)]


def _variation(fits: list[list[np.ndarray]]) -> float:
    """The mean over terms of each coefficient's deviation over its mean, from (law, horizon)."""
    coefficients = np.concatenate(fits, axis=1)
    spreads, means = coefficients.std(axis=0), abs(coefficients.mean(axis=0))
    return float(np.divide(spreads, means, out=np.full(len(means), np.inf), where=means > 0).mean())
