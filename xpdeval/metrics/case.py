"""One candidate as a metric sees it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import xarray as xr

from xpdeval.equation.terms import Law
from xpdeval.metrics.result import Missing, Result, Undefined
from xpdeval.metrics.statistics import TRACK, Comparison, Statistic
from xpdeval.metrics.stream.ledger import Entry, View, fold
from xpdeval.metrics.stream.run import Run

if TYPE_CHECKING:
    from xpdeval.metrics.study import Candidate, Study

Value = TypeVar("Value")

NO_EQUATION = "needs an equation, and this candidate is a predicted field"


@dataclass(eq=False)
class Usage:
    """What a metric has read, which decides the statuses and notes that its rows are owed."""

    data: bool = False
    run: bool = False
    pointwise: bool = False


@dataclass(frozen=True, eq=False)
class Case:
    """A candidate, the fields in scope, and which of its runs is being read.

    A simulated metric is called on the "main" view for its value, on the "companion" view for its
    uncertainty, and on the "floor" view for what noise and chaos alone would score. `cell`
    narrows whole fields to one cell of the `by` dims.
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

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Computed once per candidate, whatever the fields in scope and the view."""
        if key not in self.candidate.cache:
            self.candidate.cache[key] = compute()
        return self.candidate.cache[key]

    def total(self, statistic: Statistic) -> Any:
        self.usage.data = True
        return self.study.total(statistic)

    def run(self, comparison: Comparison = TRACK) -> Run:
        """The record of this candidate against the data. Reading it makes the row simulated."""
        self.usage.data = self.usage.run = True
        self.usage.pointwise |= comparison.pointwise
        run = self.study.run(self.candidate, comparison)
        if self.view == "floor":
            run = self.study.pacer
        if run is None:
            raise Undefined(self.study.no_trajectory)
        if run.failure:
            raise Undefined(f"cannot be solved: {run.failure}")
        if any(Entry(self.view, name, comparison) not in run.sums for name in self.variables):
            raise Undefined(f"there is no {self.view} run")
        return run

    def sum(self, comparison: Comparison, name: str) -> xr.DataArray:
        """One of a comparison's sums, over the fields in scope and the dims not in `by`."""
        run = self.run(comparison)
        combine = fold(comparison, name)
        array = reduce(
            combine, (run.array(Entry(self.view, v, comparison), name) for v in self.variables)
        )
        extra = self.study.plan.kept if comparison.per_point else comparison.dims
        return self.study.cells.reduce(
            array, combine, extra=extra[: array.ndim - 2], keep_time=comparison.per_frame
        )

    def sums(self, comparison: Comparison) -> xr.Dataset:
        names = self.run(comparison).sums[Entry(self.view, self.variables[0], comparison)]
        return xr.Dataset({name: self.sum(comparison, name) for name in names})

    def prediction(self) -> xr.Dataset:
        """The whole predicted field: lazy if the data is."""
        from xpdeval.metrics.stream.trajectory import trajectories

        run = self.run()
        self.usage.pointwise = True
        if self.view == "floor":
            raise Undefined("whole fields have no floor")
        if self.candidate.prediction is not None:
            return self.candidate.prediction.data
        subject = self.study.subject(self.candidate)
        views = self.cached("trajectories", lambda: trajectories(self.study, subject, run))
        return views[self.view]

    def scored(self, data: xr.Dataset) -> xr.DataArray:
        """The fields in scope within this cell; NaN where the data is missing or trained on."""
        self.usage.data = True
        study, names = self.study, list(self.variables)
        data = data[names].where(np.isfinite(study.field.data[names]))
        if study.training:
            scored = study.training.scored(slice(None), slice(None), len(study.field.space))
            flags = study.label(scored, "member", "t", *study.field.space)
            data = data.where(flags.squeeze([d for d in flags.dims if flags.sizes[d] == 1]))
        data = data.isel(self.cell)
        return data[names[0]] if len(names) == 1 else data.to_dataarray("variable")

    def peer(self, other: Case) -> Case:
        """Another candidate, in the same scope and view."""
        return replace(self, candidate=other.candidate, usage=Usage())

    def measure(self, name: str, **params: Any) -> list[Result]:
        """Another metric's results for this case."""
        from xpdeval.metrics.selection import metric

        return self.call(metric(name, **params))

    def call(self, metric: Any) -> list[Result]:
        definition = metric.definition
        if advice := self.lacking(definition.needs):
            raise Missing(advice)
        inputs = [kind.of(self, metric.all_params) for kind in definition.inputs]
        returned = definition.function(*inputs, **metric.params)
        if isinstance(returned, Result):
            return [returned]
        if isinstance(returned, Iterator | list):
            results = list(returned)
            if all(isinstance(result, Result) for result in results):
                return results
        elif _is_a_value(returned):
            return [Result(returned)]
        raise ValueError(f"{definition.name} must return one real number, not {returned!r:.80}.")

    def lacking(self, needs: Iterable[str]) -> str:
        """What to pass, if one of `needs` is absent."""
        for need in needs:
            if need == "data" and self.study.field is None:
                return "needs data: pass data="
            if need == "equation" and self.equation is None:
                return NO_EQUATION
            if need == "truth" and self.study.truth is None:
                return "needs the true equation: pass truth="
            if need == "dictionary" and self.study.dictionary is None:
                return "needs the library of terms that the method chose from: pass dictionary="
        return ""


def _is_a_value(returned: Any) -> bool:
    """A real number, or a DataArray of them for the cells."""
    if isinstance(returned, xr.DataArray):
        return returned.dtype.kind != "c"
    if hasattr(returned, "dtype"):
        return returned.size == 1 and returned.dtype.kind in "biuf"
    return hasattr(returned, "__float__")
