"""One candidate as a metric sees it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation.terms import Law
from xpdeval.numerics.system import NeedsPeriodicBox
from xpdeval.study.caveats import SENTENCES, Code
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.result import Missing, Undefined
from xpdeval.study.statistics import TRACK, Comparison, Statistic
from xpdeval.study.stream.accumulator import SumKey, View, fold
from xpdeval.study.stream.run import Run
from xpdeval.study.study import Candidate, Study
from xpdeval.study.trajectory import trajectories


@dataclass(eq=False)
class Usage:
    """What a metric has read, which decides the statuses and notes that its rows are owed."""

    data: bool = False
    run: bool = False
    pointwise: bool = False


@dataclass(frozen=True, eq=False)
class Case:
    """A candidate, the fields in scope, and which of its runs is being read.

    A simulated metric is called on the "main" view for its value, on the "companion" view and on
    each draw for its uncertainty, and on the "floor" view for what it would score if it were true.
    `cell` narrows whole fields to one cell of the `by` dims.
    """

    candidate: Candidate
    study: Study
    variables: tuple[str, ...]
    view: View = "main"
    cell: Mapping[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def data(self) -> Observations:
        return self.study.data

    @property
    def memo(self) -> dict[Hashable, Any]:
        return self.candidate.cache

    @property
    def equation(self) -> Any:
        """The Equation in the data's units, which is the one to solve; None for a field."""
        return self.candidate.equation

    @property
    def stated(self) -> Any:
        return self.candidate.stated

    @property
    def variable(self) -> str:
        return self.variables[0] if len(self.variables) == 1 else "all"

    @property
    def laws(self) -> tuple[Law, ...]:
        """The stated laws of the fields in scope."""
        return tuple(law for law in self.stated.laws if law.variable in self.variables)

    @property
    def true_laws(self) -> tuple[Law, ...]:
        """The truth's laws for the fields in scope; when pooling, for those left out too."""
        truth = self.study.stated_truth
        whole = self.variables == self.candidate.variables
        laws = () if truth is None else truth.laws
        return tuple(law for law in laws if whole or law.variable in self.variables)

    def total(self, statistic: Statistic) -> Any:
        self.usage.data = True
        return self.study.total(statistic)

    def run(self, comparison: Comparison = TRACK) -> Run:
        """The record of this candidate against the data. Reading it makes the row simulated."""
        if why := self.data.cannot_run(self.equation):
            raise NeedsPeriodicBox(why)
        self.usage.data = self.usage.run = True
        self.usage.pointwise |= comparison.pointwise
        run = self.study.run(self.candidate, comparison)
        if self.view == "floor":
            run = self.study.floor_run(self.candidate)
        if run is None:
            raise Undefined(self.study.data.no_trajectory, Code.NO_TRAJECTORY)
        if run.failure:
            raise Undefined(f"cannot be solved: {run.failure}")
        if any(SumKey(self.view, name, comparison) not in run.sums for name in self.variables):
            raise Undefined(f"there is no {self.view} run")
        return run

    def sum(self, comparison: Comparison, name: str) -> xr.DataArray:
        """One of a comparison's sums, over the fields in scope and the dims not in `by`."""
        run = self.run(comparison)
        combine = fold(comparison, name)
        array = reduce(
            combine, (run.array(SumKey(self.view, v, comparison), name) for v in self.variables)
        )
        extra = self.study.plan.kept if comparison.per_point else comparison.dims
        return self.study.cells.reduce(
            array, combine, extra=extra[: array.ndim - 2], keep_time=comparison.per_frame
        )

    def sums(self, comparison: Comparison) -> xr.Dataset:
        names = self.run(comparison).sums[SumKey(self.view, self.variables[0], comparison)]
        return xr.Dataset({name: self.sum(comparison, name) for name in names})

    def prediction(self) -> xr.Dataset:
        """The whole predicted field: lazy if the data is."""
        run = self.run()
        self.usage.pointwise = True
        if self.view not in ("main", "companion"):
            raise Undefined("whole fields have no floor")
        if self.candidate.prediction is not None:
            return self.candidate.prediction.data
        return _trajectories(self, run)[self.view]

    def scored(self, data: xr.Dataset) -> xr.DataArray:
        """The fields in scope within this cell; NaN where the data is missing or trained on."""
        self.usage.data = True
        study, names = self.study, list(self.variables)
        data = data[names].where(np.isfinite(study.data.field.data[names]))
        if study.data.training:
            scored = study.data.training.scored(
                slice(None), slice(None), len(study.data.field.space)
            )
            flags = study.data.label(scored, "member", "t", *study.data.field.space)
            data = data.where(flags.squeeze([d for d in flags.dims if flags.sizes[d] == 1]))
        data = data.isel(self.cell)
        return data[names[0]] if len(names) == 1 else data.to_dataarray("variable")

    def peer(self, other: Case) -> Case:
        """Another candidate, in the same scope and view."""
        return replace(self, candidate=other.candidate, usage=Usage())

    def lacking(self, needs: Iterable[str]) -> Missing | None:
        """What to pass, if one of `needs` is absent."""
        for need in needs:
            if need == "data" and self.study.observations is None:
                return Missing("needs data: pass data=")
            if need == "equation" and self.equation is None:
                return Missing(SENTENCES[Code.PREDICTED_FIELD], Code.PREDICTED_FIELD)
            if need == "truth" and self.study.truth is None:
                return Missing("needs the true equation: pass truth=")
            if need == "dictionary" and self.study.dictionary is None:
                return Missing(
                    "needs the library of terms that the method chose from: pass dictionary="
                )
        return None


@memoized
def _trajectories(case: Case, run: Run) -> Mapping[View, xr.Dataset]:
    return trajectories(case.study, case.study.subject(case.candidate), run)


def cases(study: Study) -> list[Case]:
    """The candidates, pooled over their fields. The truth is not among them."""
    return [Case(candidate, study, candidate.variables) for candidate in study.candidates]
