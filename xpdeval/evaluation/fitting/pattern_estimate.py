"""The method of simulated moments: constants and scales whose patterns match the frames'."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpdeval._text import listed, number
from xpdeval.equation import Equation
from xpdeval.evaluation.fitting.comparison import COLUMNS
from xpdeval.evaluation.fitting.forward import FailedRun
from xpdeval.evaluation.fitting.guess import stated_values
from xpdeval.evaluation.fitting.intervals import looseness
from xpdeval.evaluation.fitting.model import Model, Values
from xpdeval.evaluation.fitting.pattern_runs import PatternTrial, pattern_trial
from xpdeval.evaluation.fitting.pattern_search import THRESHOLD, Trials, Vector, rises, search
from xpdeval.evaluation.fitting.problem import DEPENDENT, ON_RUN
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.evaluation.fitting.unknowns import Unknowns
from xpdeval.fields.units import units_of
from xpdeval.study.observations import Observations

_NORMAL, _STEP = math.sqrt(THRESHOLD), 1e-7


def free_scales(data: Observations) -> dict[str, str]:
    """By its name among the constants, the axis or field of each scale that the fit leaves free."""
    field = data.field
    free = data.fitted | data.images.difference(data.scales)
    return {f"scale of {n}": n for n in (field.space[0], "t", *field.variables) if n in free}


@dataclass(frozen=True, eq=False)
class PatternEstimate:
    """Every trial that the search made. `idle` has, as rows over the `names`, the changes of
    constants and scales that leave the law as it is."""

    model: Model
    unknowns: Unknowns
    record: Recording
    trials: Trials
    converged: bool
    idle: np.ndarray

    @classmethod
    def of(cls, model: Model, unknowns: Unknowns, record: Recording) -> PatternEstimate:
        given, names = unknowns.constraints, unknowns.names
        stated, scales = stated_values(model, given.guess, given.fixed), free_scales(record.data)
        start = np.clip([stated.get(name) or 1.0 for name in names], *unknowns.bounds)
        # A start of 0 has no size, so the middle of the bounds stands in for it.
        start = np.where(start, start, unknowns.bounds.clip(-2, 2).mean(axis=0)).tolist()

        def values(at: Sequence[float]) -> dict[str, float]:
            return {**given.fixed, **dict(zip(names, at, strict=True))}

        def run(at: Vector) -> PatternTrial:
            if tick := ON_RUN.get():
                tick()
            return pattern_trial(model.equation(values(at)), record.data)

        slopes = _slopes(model, values(start), names, [*scales.values()])
        kept = (np.c_[slopes[:, :n], slopes[:, len(names) :]] for n in range(len(names) + 1))
        ranks = [np.linalg.matrix_rank(part, DEPENDENT) if part.size else 0 for part in kept]
        trials, converged = search(run, tuple(start), unknowns.bounds, list(np.diff(ranks) == 0))
        if all(math.isinf(trial.cost) for trial in trials.values()):
            raise FailedRun(trials[tuple(start)].flaw)
        idle = np.linalg.svd(slopes)[2][ranks[-1] :]
        return cls(model, unknowns, record, trials, converged, idle)

    @cached_property
    def vector(self) -> np.ndarray:
        return np.array(min(self.trials, key=lambda at: self.trials[at].cost))

    @property
    def best(self) -> PatternTrial:
        return self.trials[tuple(self.vector)]

    @property
    def statistics(self) -> pd.DataFrame:
        return self.best.statistics.copy()

    @cached_property
    def scales(self) -> dict[str, str]:
        return free_scales(self.record.data)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.unknowns.names, *self.scales)

    def _unit(self, scale: str) -> float:
        """A length is stated in its axis's own unit, as `scales=` takes it."""
        field = self.record.data.field
        return float(field.labels[scale].scale) if scale in field.space else 1.0

    def values(self, at: Vector) -> list[float]:
        """Of the `names`, in one trial."""
        found = self.trials[at].scales
        return [*at, *(found.get(n, math.nan) / self._unit(n) for n in self.scales.values())]

    def scales_option(self) -> dict[str, Any] | None:
        """`scales=` with the fitted length and time. The contrast stays free, frame by frame."""
        data = self.record.data
        found: dict[str, Any] = dict.fromkeys(data.fitted & set(data.field.variables), "fit")
        known = {**data.scales, **{name: self.best.scales[name] for name in self.best.slices}}
        return found | {n: float(value / self._unit(n)) for n, value in known.items()} or None

    def rescaled(self, law: Equation) -> Equation:
        """With the fitted length and time."""
        found = {name: self.best.scales[name] for name in self.best.slices}
        first, *others = space = self.model.space
        return law.rescaled(found | {dim: found[first] for dim in others if first in found}, space)

    def profile(self, entry: int) -> pd.Series:
        """By value, the least rise in χ² among the trials; NaN where the solver gave up."""
        if entry < len(self.unknowns):
            rise = [
                r if self.trials[at].decided else math.nan for at, r in rises(self.trials).items()
            ]
            return pd.Series(rise, [at[entry] for at in self.trials]).groupby(level=0).min()
        if (scale := self.scales[self.names[entry]]) not in self.best.slices:
            return pd.Series([], dtype=float)
        grid = self.best.slices[scale][0]
        curves = (trial.slices[scale] for trial in self.trials.values() if trial.slices)
        costs = np.fmin.reduce([np.interp(grid, at, own, np.inf, np.inf) for at, own in curves])
        rise = (costs - self.best.cost).clip(0) / self.best.variance
        return pd.Series(rise, grid / self._unit(scale))

    def interval(self, entry: int) -> list[float]:
        """Where the root of the profile crosses the threshold, beyond the last value below it."""
        profile, constant = self.profile(entry), entry < len(self.unknowns)
        ends = list(self.unknowns.bounds[:, entry]) if constant else [0.0, math.inf]
        values, roots = profile.index.to_numpy(), np.sqrt(profile.to_numpy())
        inside = np.flatnonzero(roots <= _NORMAL)
        for side, step in ((0, -1), (-1, 1)) if inside.size and not self.partners(entry) else ():
            pair = [inside[side], inside[side] + step]
            if 0 <= pair[1] < len(roots) and not np.isnan(roots[pair[1]]):
                crossing = np.interp(_NORMAL, roots[pair], values[pair])
                ends[side] = crossing if roots[pair[1]] < math.inf else values[pair[1]]
        return ends

    def partners(self, entry: int) -> list[str]:
        """The names that can change with this one and leave the law as it is, itself among them."""
        linked = np.abs(self.idle.T @ self.idle[:, entry]) > 10 * DEPENDENT
        return [name for name, own in zip(self.names, linked, strict=True) if own]

    def doubt(self, entry: int) -> str:
        """Why the frames do not fix this constant or scale; empty if they do."""
        name, value = self.names[entry], self.values(tuple(self.vector))[entry]
        if self.best.flaw:
            return self.best.flaw
        if others := [other for other in self.partners(entry) if other != name]:
            return f"the frames fix only a combination with {listed(others)}: use fixed="
        if self.scales.get(name) in self.record.data.field.variables:
            return "each frame has a contrast of its own, and this is their median"
        if self.partners(entry):
            return "it has no effect on the law"
        if not self.converged:
            return "the search did not converge: pass guess= or bounds="
        limits = [0, math.inf] if name in self.scales else self.unknowns.bounds[:, entry]
        (low, high), why = self.interval(entry), ""
        if value in limits:
            return "it lies on its bound, so the bound sets it and not the data"
        if self.scales.get(name) == "t" and not low:
            why = ", since finished patterns do not show how long ago they formed"
        if (low == limits[0]) != (high == limits[1]):
            side = f"below {number(high, 2)}" if low == limits[0] else f"above {number(low, 2)}"
            return f"bounded on one side only: the frames put it {side}{why}"
        if low == limits[0]:
            return f"every value that was tried fits about as well{why}"
        return looseness(value, (high - low) / (2 * _NORMAL), low, high)

    def rows(self) -> list[tuple[Any, ...]]:
        """Those of `Fit.constants`."""
        rows, field = [], self.record.data.field
        for entry, value in enumerate(self.values(tuple(self.vector))):
            name, (low, high), doubt = self.names[entry], self.interval(entry), self.doubt(entry)
            axis = self.scales.get(name, "")
            units = units_of(field.data[axis]) if axis and self._unit(axis) == 1 else ""
            numbers = value, (high - low) / (2 * _NORMAL), low, high
            status = "unresolved" if doubt else "ok"
            rows.append((self.model.name, name, *numbers, units, status, doubt))
        return rows

    def correlations(self) -> np.ndarray:
        """Among the trials in the 95% region; for exact trades, along their direction."""
        inside = [self.values(at) for at, rise in rises(self.trials).items() if rise <= THRESHOLD]
        signs = np.sign(self.values(tuple(self.vector)))
        exact = pd.DataFrame(np.r_[self.idle, -self.idle] * signs).corr().to_numpy()
        loose = np.array([bool(self.partners(entry)) for entry in range(len(self.names))])
        return np.where(loose & loose[:, None], exact, pd.DataFrame(inside).corr(min_periods=3))

    def held_out(self) -> np.ndarray:
        """Each frame's cost in the trial that suits the other frames best."""
        costs = np.array([trial.costs for trial in self.trials.values() if trial.cost < math.inf])
        chosen = (costs.sum(axis=1, keepdims=True) - costs).argmin(axis=0)
        return costs[chosen, range(len(chosen))] if len(chosen) > 1 else self.best.costs


def _slopes(
    model: Model, values: Values, names: Sequence[str], scales: Sequence[str]
) -> np.ndarray:
    """(coefficient, constant or scale): the relative change of the one with that of the other."""
    law = model.equation(values)
    moved = [model.equation({**values, name: values[name] * (1 + _STEP)}) for name in names]
    for scale in scales:
        axes = model.space if scale in model.space else [scale]
        moved.append(law.rescaled(dict.fromkeys(axes, 1 + _STEP), model.space))
    terms = [
        {(own.variable, str(term)): c for own in each.laws for term, c in own.rhs.terms}
        for each in (law, *moved)
    ]
    table = pd.DataFrame(terms).fillna(0).to_numpy(complex).T
    slopes = (table[:, 1:] - table[:, :1]) / np.abs(table).max(axis=1, keepdims=True) / _STEP
    slopes = np.r_[slopes.real, slopes.imag]
    return np.asarray(slopes / np.linalg.norm(slopes, axis=0).clip(DEPENDENT))


def compared_patterns(estimates: Mapping[str, PatternEstimate]) -> pd.DataFrame:
    """A row for each model, the best first. One that is no better than noise beats none that is."""
    costs = {name: estimate.held_out() for name, estimate in estimates.items()}
    order = sorted(costs, key=lambda name: (bool(estimates[name].best.flaw), costs[name].mean()))
    rows: list[list[Any]] = []
    first = estimates[order[0]].best
    for name in order:
        gaps, own = costs[name] - costs[order[0]], estimates[name].best
        error = max(gaps.std(ddof=int(len(gaps) > 1)), first.variance) / math.sqrt(len(gaps))
        tied = bool(gaps.mean() <= _NORMAL * error or first.flaw)
        chi2 = own.costs.mean() / own.floor if own.floor else math.nan
        scores = len(estimates[name].names), chi2, math.nan, costs[name].mean()
        rows.append([name, *scores, gaps.mean(), error * bool(rows), tied])
    rows[0][-1] = any(row[-1] for row in rows[1:])
    return pd.DataFrame(rows, columns=COLUMNS)
