"""The two factors of the criterion, by each method."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.terms import Fractional, Sum
from xpdeval.metrics.pic.network import Network, least_squares
from xpdeval.metrics.pic.observations import observe
from xpdeval.metrics.residuals.segments import Restarted
from xpdeval.study.case import Case
from xpdeval.study.ratios import share
from xpdeval.study.residuals.gathering import moments_of
from xpdeval.study.residuals.regression import regress
from xpdeval.study.residuals.residual import WeakResiduals
from xpdeval.study.residuals.tables import combination, weak_table
from xpdeval.study.residuals.weak import WeakTable
from xpdeval.study.result import Undefined
from xpdeval.study.study import Study

_HORIZONS = 10
# A network that leaves this much more than the noise, as a share of the variance, is not the data.
_POOR_FIT = 0.02


@dataclass(frozen=True, eq=False)
class Losses:
    """Arrays with an axis per dim of the data, of length 1 where it is not a `by` dim."""

    redundancy: np.ndarray
    physical: np.ndarray
    status: np.ndarray
    note: np.ndarray


@dataclass(frozen=True)
class Training:
    steps: int
    pinn_steps: int
    weight: float
    refit: bool
    device: object


def by_network(case: Case, training: Training) -> Losses:
    study, laws = case.study, case.equation.laws
    if any(isinstance(f, Fractional) for law in laws for f in (law.lhs, *law.rhs.walk())):
        raise Undefined('a network has no fractional derivatives: pass method="fast"')
    members = _first_members(study)
    caveats = {
        "the coefficients were refitted, so only the terms are judged": training.refit,
        "from one member of those pooled": members.size < study.data.field.n_members,
    }
    note = "; ".join(caveat for caveat, applies in caveats.items() if applies)
    blank = ((np.nan, float), (np.nan, float), ("ok", object), (note, object))
    found = Losses(*(np.full(members.shape, fill, kind) for fill, kind in blank))
    for cell in map(tuple, np.argwhere(members >= 0)):
        member = int(members[cell])
        smooth = study.cached(
            ("smoothing network", member, training.steps, str(training.device)),
            lambda member=member: Network.fitted(  # type: ignore[misc]
                observe(study, member),
                steps=training.steps,
                seed=study.options.seed,
                device=training.device,
            ),
        )
        data, tables = smooth.data, [smooth.table(law, smooth.data.inner) for law in laws]
        if not all(np.isfinite(table).all() for table in tables):
            raise Undefined("a term is not finite on the smoothed data")
        windows = [rows for rows in _horizons(data.inner[:, 0]) if rows.any()]
        fits = [[least_squares(table[rows]) for rows in windows] for table in tables]
        found.redundancy[cell] = _variation(np.concatenate(fits, axis=1))
        bent = smooth.bent(
            laws, steps=training.pinn_steps, weight=training.weight, refit=training.refit
        )
        channels = [c for law in laws for c in data.channels[law.variable]]
        ranges = np.maximum(np.ptp(data.values, axis=0), np.finfo(float).tiny)
        moved = ((bent.values(data.inner) - smooth.values(data.inner)) / ranges)[:, channels]
        found.physical[cell] = np.sqrt(np.mean(moved**2))
        if not np.isfinite(found.physical[cell]):
            found.physical[cell], found.status[cell] = np.inf, "diverged"
            found.note[cell] = "training under the equation blew up"
        elif (missed := _missed(study, smooth)) > _POOR_FIT:
            found.status[cell] = "unresolved"
            found.note[cell] = (
                f"the network misses {missed:.0%} of the data's variance beyond its noise: "
                'raise steps=, or pass method="fast"'
            )
    return found


def horizon_table(study: Study) -> WeakTable:
    """The weak table with its test functions in time kept apart."""
    usual = weak_table(study)
    return study.cached(
        "horizon table", lambda: dataclasses.replace(usual, kept=(True, *usual.kept[1:]))
    )


def by_solver(case: Case) -> Losses:
    study, table = case.study, horizon_table(case.study)
    laws = WeakResiduals(case, weak_table(study)).laws
    moments, time = moments_of(study, table), len(study.data.field.ensemble)
    tests = moments.count.shape[time]
    if tests < 3:
        raise Undefined("too few frames to refit the coefficients over moving horizons")
    windows = [
        moments[(slice(None),) * time + (rows,)].pooled(time)
        for rows in _horizons(np.arange(tests))
    ]
    redundancy = np.full(windows[0].count.shape, np.nan)
    for cell in np.ndindex(redundancy.shape):
        filled = [window[cell] for window in windows if window.count[cell]]
        if len(filled) > 1:
            fits = [
                [
                    regress(
                        table, window, Sum.of(fit.law.lhs), combination(table, fit.law.rhs)[0]
                    ).coefficients
                    for window in filled
                ]
                for fit in laws
                if fit.law.rhs.terms
            ]
            redundancy[cell] = _variation(np.concatenate(fits, axis=1))
    runs = Restarted.of(case, {"frames": None})
    sums = runs.sums
    # What noise alone adds is known to within its scatter, and no misfit can be seen below that.
    scatter = sums["noise"] * np.sqrt(2 / np.maximum(sums["count"], 1))
    misfit = np.maximum(sums["squared"] - sums["noise"], scatter)
    squared_range = np.mean([_range(study, fit.law.variable) ** 2 for fit in laws])
    physical = np.sqrt(share(misfit, sums["count"] * squared_range))
    status, note = runs.statuses()
    return Losses(redundancy, np.where(status == "diverged", np.inf, physical), status, note)


def _range(study: Study, name: str) -> float:
    values = study.data.probe.runs.values[name]
    present = values[np.isfinite(values)]
    return float(np.hypot(np.ptp(present.real), np.ptp(present.imag))) if present.size else np.nan


def _horizons(times: np.ndarray) -> list[np.ndarray]:
    """Ten windows, each half of the record, from its start to its end."""
    place = (times - times.min()) / np.ptp(times)
    starts = np.linspace(0, 0.5, _HORIZONS)
    return [(place >= start - 1e-9) & (place <= start + 0.5 + 1e-9) for start in starts]


def _variation(coefficients: np.ndarray) -> float:
    """The mean over terms of each coefficient's deviation over its mean, from (horizon, term)."""
    spreads, means = coefficients.std(axis=0), abs(coefficients.mean(axis=0))
    return float(np.divide(spreads, means, out=np.full(len(means), np.inf), where=means > 0).mean())


def _first_members(study: Study) -> np.ndarray:
    """The first member of each cell that is not all training data, or else -1."""
    field = study.data.field
    scored = study.data.training.scored(slice(None), slice(None), len(field.space))
    counts = np.broadcast_to(scored.reshape(len(scored), -1).any(axis=1), field.n_members)
    numbers = np.where(counts, np.arange(field.n_members), field.n_members)
    pooled = tuple(axis for axis, dim in enumerate(field.ensemble) if dim not in study.by)
    first = numbers.reshape(field.ensemble_shape).min(axis=pooled, keepdims=True)
    return np.where(first < field.n_members, first, -1).reshape(
        *first.shape, 1, *[1] * len(field.space)
    )


def _missed(study: Study, smooth: Network) -> float:
    data = smooth.data
    errors = ((smooth.values(data.places) - data.values) * data.spreads) ** 2
    excess = [
        (errors[:, own].mean(axis=0).sum() - 1.1 * study.data.probe.noise[name] ** 2) / variance
        for name, own in data.channels.items()
        if (variance := (data.spreads[list(own)] ** 2).sum())
    ]
    return max(excess, default=0.0)
