"""A candidate's residual, with the floor under it and how far it can be trusted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.equation.terms import Jet, Law, Sum
from xpdeval.numerics.derivatives import noise_concentration
from xpdeval.study.case import Case
from xpdeval.study.caveats import Code
from xpdeval.study.inputs import Input
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.ratios import share
from xpdeval.study.residuals.balances import Balance, tested_laws
from xpdeval.study.residuals.gathering import moments_of, requests_for
from xpdeval.study.residuals.tables import (
    NEGLIGIBLE,
    combination,
    quadratic,
    strong_table,
    table_for,
    weak_table,
)
from xpdeval.study.residuals.term_table import TermTable
from xpdeval.study.result import Missing, Result, Undefined
from xpdeval.study.study import Study

# Even clean data came from a solver or an instrument: no term is trusted beyond this share.
_ACCURACY = 1e-6
_LARGEST_COEFFICIENT = 1e80
# A residual this many times the rate seen, and more by this share of the field's spread a frame.
_OUTRUN, _HIDDEN = 1.2, 0.05
# Stairs put about this much more into a time derivative than into its last correction.
_STAIRS_GAIN = 4.0
# A weak residual is meant to sit on its floor, which only spoils it when it is this high.
_HIGHEST_FLOOR = {"strong": NEGLIGIBLE, "weak": 0.1}


@dataclass(frozen=True, eq=False)
class LawResidual:
    """Sums of squares over the rows of each cell, of which there are `count`, worth `size`.

    `energy` is the left-hand side's and `variation` that about its mean. `noise` and `error` are
    what the data's noise and its sampling alone put into the residual's, `squared`.
    """

    law: Law
    count: np.ndarray
    size: np.ndarray
    squared: np.ndarray
    energy: np.ndarray
    variation: np.ndarray
    noise: np.ndarray
    error: np.ndarray
    #: How far `noise` may be from what this data's own noise put in.
    scatter: np.ndarray

    @cached_property
    def floor(self) -> np.ndarray:
        return self.noise + self.error

    @cached_property
    def misfit(self) -> np.ndarray:
        """The part of the residual that is surely the equation's own."""
        return np.maximum(self.squared - self.floor - 2 * self.scatter, 0)

    @cached_property
    def spread(self) -> np.ndarray:
        """The uncertainty of `squared`, as measured against the floor."""
        random = np.hypot(self.scatter, 2 * np.sqrt(self.misfit * self.noise / self.size))
        return random + self.error + 2 * np.sqrt(self.misfit * self.error)

    @cached_property
    def margin(self) -> np.ndarray:
        """How much `size * log(squared)` may differ between two laws that are equally right.

        Both see the same noise, so this is far less than its scatter from one draw to the next.
        """
        squared = np.maximum(self.squared, self.floor + np.finfo(float).tiny)
        random = 2 * np.sqrt(self.size * (self.noise / squared) * (self.misfit / squared))
        # Smaller coefficients let less noise through, which passes for a better fit.
        shrinkage = self.size * self.noise / squared * np.fmin(share(self.noise, self.energy), 1)
        systematic = 2 * self.size * np.log1p(np.sqrt(self.error / squared))
        return np.hypot(random, 2.0 * (self.noise > 0)) + shrinkage / 2 + systematic


@dataclass(frozen=True, eq=False)
class Residuals(Input):
    """The residuals of the laws in scope, in the form that the `residual` parameter names."""

    case: Case
    table: TermTable

    needs = ("data", "equation")

    @classmethod
    def table_of(cls, study: Study, params: Mapping[str, Any], equation: Equation) -> TermTable:
        return table_for(study, params["residual"])

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        if study.data.no_trajectory:
            return ()
        try:
            tables = dict.fromkeys(cls.table_of(study, params, e) for e in study.equations)
        except Undefined:
            return ()
        return [request for table in tables for request in requests_for(study, table)]

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        if len(case.data.field.times) < 2:
            raise Undefined("a residual needs at least two frames")
        if case.data.no_trajectory:
            raise Undefined(case.data.no_trajectory, Code.NO_TRAJECTORY)
        if why := case.data.lacks(case.candidate.variables):
            raise Undefined(why)
        tested_laws(case.data, case.equation, "weak")
        return cls(case, cls.table_of(case.study, params, case.equation))

    @cached_property
    def laws(self) -> list[LawResidual]:
        self.case.usage.data = True
        tested = tested_laws(self.case.data, self.case.equation, self.table.form)
        laws = (law for law in tested if law.variable in self.case.variables)
        return [residual_of(self.case.study, self.table, law) for law in laws]

    def total(self, name: str) -> np.ndarray:
        """One of the sums of a `LawResidual`, over the laws in scope."""
        return reduce(np.add, (getattr(law, name) for law in self.laws))

    def stands_still(self, fit: LawResidual) -> bool:
        """Whether the left-hand side is no more than the rounding of a constant."""
        study = self.case.study
        size, step = study.data.probe.rms[fit.law.variable], study.data.shortest_step
        rounding = 1e-14 * size / step**fit.law.time_order
        return bool(fit.energy.sum() <= fit.count.sum() * rounding**2)

    def result(
        self,
        value: np.ndarray,
        uncertainty: np.ndarray,
        at_floor: np.ndarray | None = None,
        *,
        note: str = "",
        tags: Mapping[str, object] | None = None,
    ) -> Result:
        """The rows for a function of the residual, which scores `at_floor` for a perfect law."""
        status, notes = "ok", note
        floor, form = self.total("floor"), self.table.form
        drowned = floor > np.maximum(
            self.total("squared") / 3, _HIGHEST_FLOOR[form] * self.total("energy")
        )
        if drowned.any():
            noisy = np.sum(self.total("noise")[drowned]) > np.sum(self.total("error")[drowned])
            why = f"the residual is mostly {'noise' if noisy else 'differencing error'}"
            why += ": see weak_residual" if form == "strong" else ", even in weak form"
            status = self.labelled(np.where(drowned, "unresolved", "ok"), "ok")
            notes = self.labelled(np.where(drowned, why, note), note)
        return Result(
            self.labelled(np.where(self.total("count") > 0, value, np.nan)),
            self.labelled(uncertainty),
            status=status,
            note=notes,
            tags=tags or {},
            floor=None if at_floor is None else self.labelled(at_floor),
        )

    def labelled(self, cells: np.ndarray, fill: Any = np.nan) -> Any:
        return labelled(self.case.study, self.table.on_points(cells, fill))


class StrongResiduals(Residuals):
    @classmethod
    def table_of(cls, study: Study, params: Mapping[str, Any], equation: Equation) -> TermTable:
        return strong_table(study, equation)


class WeakResiduals(Residuals):
    @classmethod
    def table_of(cls, study: Study, params: Mapping[str, Any], equation: Equation) -> TermTable:
        width = params.get("width", 1.0)
        if isinstance(width, str) or not 0 < width < np.inf:
            raise ValueError(f"width must be a positive number, not {width!r}.")
        return weak_table(study, width, equation=equation)


@memoized
def residual_of(study: Study, table: TermTable, law: Law) -> LawResidual:
    moments, response = moments_of(study, table), response_of(study, table, law)
    if not moments.count.any():
        what = "test function" if table.form == "weak" else "derivative"
        raise Undefined(f"no {what} fits between the missing values and the training part")
    if len(study.data.field.times) <= law.time_order // 1:
        raise Undefined(
            f"{law.lhs} needs more than the data's {len(study.data.field.times)} frame(s)"
        )
    walled = (axis for axis in study.data.grid.axes if not axis.periodic)
    sizes = {"t": len(study.data.field.times)} | {axis.name: axis.size for axis in walled}
    for jet in law.rhs.jets:
        if any(order >= sizes.get(dim, order + 1) for dim, order in jet.orders):
            raise Undefined(f"the data has too few points for {jet}")
    columns, values = combination(table, response, less=law.rhs)
    broken = np.asarray(moments.broken[..., columns].any(axis=-1))
    if broken[moments.count > 0].all():
        term = table.terms[
            columns[moments.broken[..., columns].reshape(-1, len(columns)).any(0)][0]
        ]
        if lacking := sorted(table.sparse & {jet.field for jet in term.jets}):
            raise Undefined(
                f"{lacking[0]} is missing at most of the points on which the others are scored: "
                "read weak_residual, or evaluate apart the equations that use it"
            )
        raise Undefined(f"{term} is not finite on this data, or cannot be taken from it")
    if abs(values).max(initial=0) > _LARGEST_COEFFICIENT:
        raise Undefined("a coefficient is so large that the residual overflows")
    count = np.where(broken, 0, moments.count)
    size = np.maximum(count * table.independence, 1.0)
    scaled = moments.triangle[..., columns] * values
    energies = quadratic(moments.grams, columns, values)
    noise = error = np.zeros(count.shape)
    if table.draws:
        noise = energies[..., : table.draws].mean(axis=-1)
    if energies.shape[-1]:
        error = table.sampling_error(energies[..., table.draws :], noise, size)
        if study.data.probe.noise_models[law.variable].quantised:
            # Stairs average out about half as well as white noise does.
            error = _STAIRS_GAIN * error if table.form == "strong" else error + noise
        error = error + inaccuracy(table, columns, scaled)
    energy, variation = energies_of(study, table, response)
    squared = (abs(scaled.sum(axis=-1)) ** 2).sum(axis=-1)
    coarse = energies.shape[-1] and not study.data.probe.time_resolved
    if coarse and (squared > _OUTRUN**2 * energy).any():
        error = np.where(
            _outruns_frames(study, law, squared - noise, energy, count), squared, error
        )
    model = table.noise_models[law.variable]
    uneven = model.unevenness
    if table.form == "strong":
        uneven *= max(
            _concentration(study.data, j)
            for j in (Jet(law.variable), *law.rhs.jets, *response.jets)
        )
    scatter = noise * np.sqrt(2 * (1 + 1 / max(table.draws, 1)) * uneven / size + model.doubt**2)
    return LawResidual(law, count, size, squared, energy, variation, noise, error, scatter)


def inaccuracy(table: TermTable, columns: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """The squared error that even clean data leaves in the terms along the last axis of `scaled`.

    Those that differ only in powers of the fields count as one, as in (u - c)*u_x, since an offset
    makes each of them large and leaves their sum as it was.
    """
    sums = scaled @ table.by_derivatives[columns]
    return _ACCURACY**2 * (abs(sums) ** 2).sum(axis=(-2, -1))


@memoized
def _concentration(data: Observations, jet: Jet) -> float:
    return noise_concentration(jet, data.grid, data.field.times)


def _outruns_frames(
    study: Study, law: Law, misfit: np.ndarray, energy: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Where the law moves much more than coarse frames show, as it would if they were aliased."""
    beyond = np.sqrt(np.maximum(misfit, 0)) - _OUTRUN * np.sqrt(energy)
    times = study.data.field.times
    step = (times[-1] - times[0]) / (len(times) - 1)
    spread = study.data.probe.std[law.variable]
    return beyond * step**law.time_order > _HIDDEN * spread * np.sqrt(count)


def response_of(study: Study, table: TermTable, law: Law) -> Sum:
    """What the right-hand side should equal: under the paper's protocol, the truth's."""
    if not study.options.paper or table.form == "weak" or isinstance(law, Balance):
        return law.response
    if study.truth is None:
        raise Missing('under protocol="paper", u_t comes from the true equation: pass truth=')
    for true_law in study.truth.laws:
        if true_law.lhs == law.lhs:
            return true_law.rhs
    raise Undefined(f"the true equation gives no {law.lhs}, which the paper's protocol needs")


def labelled(study: Study, cells: np.ndarray) -> Any:
    """An array with an axis per dim of the data, as a scalar or else over the `by` dims."""
    if not study.by:
        return cells.item()
    kept = {
        d: size for d, size in zip(study.data.field.dims, cells.shape, strict=True) if d in study.by
    }
    return xr.DataArray(cells.reshape(tuple(kept.values())), dims=tuple(kept))


@memoized
def energies_of(study: Study, table: TermTable, response: Sum) -> tuple[np.ndarray, np.ndarray]:
    """The sum of squares in each cell, and that about the mean."""
    moments = moments_of(study, table)
    columns, values = combination(table, response)
    energy = (abs(moments.triangle[..., columns] @ values) ** 2).sum(axis=-1)
    mean_part = abs(moments.sums[..., columns] @ values) ** 2 / np.maximum(moments.count, 1)
    return energy, energy - mean_part
