"""A candidate's laws as regressions on the sampled record, alone or beside a dictionary."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xpdeval.equation.leaves import has_memory, remembers
from xpdeval.equation.terms import TIME, Jet, Law, Sum, Term
from xpdeval.study.case import Case
from xpdeval.study.caveats import Code
from xpdeval.study.inputs import Input
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.balances import term_by_term
from xpdeval.study.residuals.dictionary import default_terms, simplest
from xpdeval.study.residuals.layers import in_one_medium
from xpdeval.study.residuals.record import RecordSample, record_sample
from xpdeval.study.residuals.residual import WeakResiduals, residual_of
from xpdeval.study.residuals.subsets import Subsets
from xpdeval.study.result import Undefined, Unresolved
from xpdeval.study.study import Study


@dataclass(frozen=True)
class _DictionaryLimits:
    #: Terms times values, enough for 128 by 128 points; and its factor for a metric that is named.
    work: int = 5 * 2**23
    by_name: int = 8
    #: A dictionary that is cut below `fewest` terms is no test, and `most` bounds the search.
    fewest: int = 12
    most: int = 400
    #: Beyond this, a law's weights on the unit columns overflow when they are squared.
    largest_weight: float = 1e80


_LIMITS = _DictionaryLimits()
#: As for `weak_residual`: the misfit up to which a law passes, and that past which it fails.
PASSING, FAILING = 1e-3, 0.1


@dataclass(frozen=True)
class Diagnosis(Input):
    """The laws in scope. A metric that was `named` may take longer than one in a suite."""

    case: Case
    named: bool
    needs = ("data", "equation")

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        return WeakResiduals.statistics(study, {})

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Self:
        if case.data.no_trajectory:
            raise Undefined(case.data.no_trajectory, Code.NO_TRAJECTORY)
        term_by_term(case.equation)
        in_one_medium(case.data, case.equation.laws)
        case.usage.data = True
        return cls(case, params["named"])

    @property
    def laws(self) -> list[Law]:
        return [law for law in self.case.equation.laws if law.variable in self.case.variables]

    def aliasing(self, law: Law) -> float:
        """The share of `weak_residual`'s floor that is not noise, which the sample cannot show."""
        fit = residual_of(self.case.study, WeakResiduals.of(self.case, {}).table, law)
        return float(fit.error.sum() / (fit.energy.sum() or 1.0))

    def with_dictionary(self, law: Law, *, larger: int = 1) -> tuple[Subsets, str]:
        """The law's regression on all terms, and a note if the dictionary had to be cut."""
        data, aliasing = self.case.data, self.aliasing(law)
        whole = self.case.study.dictionary or _default_dictionary(data, law)
        whole = tuple(term for term in whole if _can_take(data, law, term))
        work = _LIMITS.work * (_LIMITS.by_name if self.named else 1)
        sample = record_sample(data, larger=larger)
        if len(whole) * sample.size > work:
            sample = record_sample(data)
        terms = simplest(whole, min(work // sample.size, _LIMITS.most))
        advice = "evaluate a crop, or pass a short dictionary="
        advice = advice if self.named else f"ask for this metric by name, {advice}"
        if len(terms) < min(len(whole), _LIMITS.fewest):
            raise Unresolved(f"the data is too large for a dictionary of terms: {advice}")
        cut = f"only the simplest {len(terms)} of {len(whole)} terms were tried: {advice}"
        return regression(data, law, terms, sample, aliasing), cut * (len(terms) < len(whole))


def regression(
    data: Observations,
    law: Law,
    others: Sequence[Term] = (),
    sample: RecordSample | None = None,
    aliasing: float = 0.0,
) -> Subsets:
    """Of the law's left-hand side on its own terms and these `others`."""
    if not isinstance(law.lhs, Jet) or has_memory([law]):
        raise Undefined("a law with memory cannot be judged on parts of the record")
    if why := data.lacks({law.variable, *(jet.field for jet in law.rhs.jets)}):
        raise Undefined(why)
    if short := [jet for jet in (law.lhs, *law.rhs.jets) if not _has_points_for(data, jet)]:
        raise Undefined(f"the data has too few points for {short[0]}")
    own = list(law.rhs.coefficients)
    columns = (sample or record_sample(data)).columns([Term.of(law.lhs), *others], own)
    model = data.noise_models[law.variable]
    found = Subsets(columns, model.unevenness, model.doubt, aliasing)
    for term, at in zip(own, found.subset(own), strict=True):
        if not found.finite[at]:
            raise Undefined(f"{term} is not finite on this data, or cannot be taken from it")
    rounding = 1e-14 * data.probe.rms[law.variable] / data.shortest_step**law.time_order
    if not abs(columns.values[0, :, 0]).max() > rounding:
        raise Undefined("the data does not change in time, so there is nothing to normalise by")
    with np.errstate(all="ignore"):
        if not abs(found.stated(law.rhs).weights).max() < _LIMITS.largest_weight:
            raise Undefined("a coefficient is so large that the residual overflows")
    return found


def rounded(expression: Sum) -> Sum:
    """To the three digits that a note shows."""
    pairs = (
        (term, value, 2 - int(np.floor(np.log10(abs(value))))) for term, value in expression.terms
    )
    return Sum.collect((t, complex(round(v.real, n), round(v.imag, n))) for t, v, n in pairs)


def _default_dictionary(data: Observations, law: Law) -> tuple[Term, ...]:
    present = data.probe.presence
    # A field that is mostly missing would take its points from all terms.
    fields = tuple(n for n in data.field.variables if present[n] >= present[law.variable] / 2)
    lower = (Jet(law.variable, ((TIME, n),)) for n in range(1, int(law.time_order)))
    return *default_terms(fields, data.field.space, data.is_complex), *map(Term.of, lower)


def _can_take(data: Observations, law: Law, term: Term) -> bool:
    return not any(map(remembers, term.walk())) and all(
        jet.field in data.field.variables
        and jet.field not in data.unobserved
        and jet.order(TIME) < law.time_order
        and _has_points_for(data, jet)
        for jet in term.jets
    )


def _has_points_for(data: Observations, jet: Jet) -> bool:
    sizes = {TIME: len(data.field.times)} | {axis.name: axis.size for axis in data.grid.axes}
    return all(order < sizes.get(dim, 0) for dim, order in jet.orders)
