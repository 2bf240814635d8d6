"""Rewards, information criteria and description lengths: fit traded against size."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation.terms import Law, Term
from xpdeval.equation.tree import expression_tree
from xpdeval.study.case import Case
from xpdeval.study.error_sums import SquaredErrors
from xpdeval.study.inputs import Input
from xpdeval.study.memo import memoized
from xpdeval.study.ratios import ratio, share
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.residual import LawResidual, Residuals, energies_of
from xpdeval.study.residuals.tables import all_laws, rivals_cost_points
from xpdeval.study.result import Result
from xpdeval.study.study import Study

#: A criterion for one law, from n log(RSS / n) and n.
Criterion = Callable[[Law, Any, Any], Any]

_TINY = float(np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class Likelihood(Input):
    """What a criterion weighs: the residuals, or else (`fit` is None) the errors of a run."""

    case: Case
    fit: Residuals | None

    needs = ("data", "equation")

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        return (SquaredErrors if _on_field(params) else Residuals).statistics(study, params)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Likelihood:
        return cls(case, None if _on_field(params) else Residuals.of(case, params))

    def judged(self, criterion: Criterion, slope: Any = 1.0) -> Result:
        """Added over the laws, each with a variance of its own; `slope` is in n log(RSS / n)."""
        if self.fit is None:
            return Result(sum(self._on_run(law, criterion) for law in self.case.laws))
        fit, stated = self.fit, {law.variable: law for law in self.case.laws}
        units = [_in_common_units(fit, law) for law in fit.laws]

        def total(part: str) -> Any:
            return sum(
                criterion(
                    stated[law.law.variable], _deviance(getattr(law, part) * unit, law), law.size
                )
                for law, unit in zip(fit.laws, units, strict=True)
            )

        value = total("squared")
        at_floor = total("floor") if fit.table.draws or fit.table.form == "weak" else None
        return fit.result(value, slope * fit.total("margin"), at_floor, **described(fit))

    def size(self, law: Law) -> int:
        return self.case.candidate.size(law, in_all=True)

    def bic(self, law: Law, deviance: Any, n: Any) -> Any:
        return deviance + self.size(law) * np.log(n)

    def _on_run(self, law: Law, criterion: Criterion) -> xr.DataArray:
        errors = SquaredErrors(dataclasses.replace(self.case, variables=(law.variable,)))
        count = errors.count.where(errors.count > 0)
        value = criterion(
            law, (count * np.log(np.maximum(errors.squared / count, _TINY))).values, count.values
        )
        return count.copy(data=value)


@register_metric(question="Q3", also=("Q1",), better="higher", suites=("paper",))
def reward1(fit: Residuals, *, residual: str = "auto", c0: float = 0.2) -> Result:
    r"""The residual's R², discounted by the number of terms k.

    .. math:: (1 - c_0 \log_{10} k)\,(1 - \mathrm{RSS} / \sum (u_t - \bar u_t)^2)

    At most 1, and negative for an equation that does worse than a constant rate. Equation (30) of
    Mathevon et al. An equation with no terms counts as one. `residual` is as for `bic`.
    """
    factor = 1 - c0 * math.log10(max(sum(map(fit.case.candidate.size, fit.case.laws)), 1))
    unexplained, spread, floor = (
        share(fit.total(part), fit.total("variation")) for part in ("squared", "spread", "floor")
    )
    value, at_floor = factor * (1 - unexplained), factor * (1 - floor)
    return fit.result(value, abs(factor) * spread, at_floor, **described(fit))


@register_metric(question="Q3", also=("Q1",), better="higher", suites=("paper",), worst=0.0)
def reward2(
    evidence: Likelihood,
    *,
    residual: str = "auto",
    form: str = "discover",
    xi1: float = 0.01,
    xi2: float = 1e-4,
) -> Result:
    r"""A penalty on the number of terms k and the tree's depth d, over one plus the error.

    .. math:: (1 - \xi_1 k - \xi_2 d) / (1 + \mathrm{Err})

    At most 1. Equation (31) of Mathevon et al. Err is the residual's sum of squares, so the value
    depends on the data's size and units. With ``form="neurosymbo"`` it is the `nmse` of a run
    instead, and depth is not charged. `residual` is as for `bic`.
    """
    laws, fit = evidence.case.laws, evidence.fit
    top = 1 - xi1 * sum(map(evidence.case.candidate.size, laws))
    if fit is None:
        errors = SquaredErrors(evidence.case)
        return Result(top / (1 + ratio(errors.squared, errors.reference_squared)))
    top -= xi2 * max(expression_tree(law.rhs).depth for law in laws)
    error, spread, floor = (
        fit.total(part) * fit.table.independence for part in ("squared", "spread", "floor")
    )
    uncertainty = abs(top) * (1 / (1 + np.maximum(error - spread, 0)) - 1 / (1 + error))
    return fit.result(top / (1 + error), uncertainty, top / (1 + floor), **described(fit))


@register_metric(question="Q3", also=("Q1",), better="lower", suites=("paper",))
def aic(evidence: Likelihood, *, residual: str = "auto", on: str = "u_t") -> Result:
    r"""Akaike's information criterion, for k terms.

    .. math:: n \ln(\mathrm{RSS} / n) + 2k

    Only differences between candidates on the same data mean anything. Equation (33) of Mathevon
    et al., who call it AIC^c. `residual` and `on` are as for `bic`.
    """
    return evidence.judged(lambda law, deviance, n: deviance + 2 * evidence.size(law))


@register_metric(question="Q3", also=("Q1",), better="lower")
def aicc(evidence: Likelihood, *, residual: str = "auto", on: str = "u_t") -> Result:
    r"""Akaike's criterion with the small-sample correction of Hurvich and Tsai.

    .. math:: n \ln(\mathrm{RSS} / n) + 2k + 2k(k + 1) / (n - k - 1)

    Infinite unless there are more than k + 1 samples. `residual` and `on` are as for `bic`.
    """

    def criterion(law: Law, deviance: Any, n: Any) -> Any:
        k = evidence.size(law)
        spare = np.asarray(n - k - 1, float)
        correction = np.divide(
            2 * k * (k + 1), spare, out=np.full(spare.shape, np.inf), where=spare > 0
        )
        return deviance + 2 * k + correction

    return evidence.judged(criterion)


@register_metric(question="Q3", also=("Q1",), better="lower", suites=("default", "paper"))
def bic(evidence: Likelihood, *, residual: str = "auto", on: str = "u_t") -> Result:
    r"""The Bayesian information criterion, for k terms.

    .. math:: n \ln(\mathrm{RSS} / n) + k \ln n

    Equation (34) of Mathevon et al. Only differences between candidates on the same data mean
    anything, and none smaller than `uncertainty`. A system adds up its laws. For a `Fit`,
    k is its number of fitted constants, here and in `aic`, `aicc` and `ubic`.

    `residual` is "strong" (pointwise), "weak", or "auto", which turns to the weak form when noise
    or coarse sampling matters; the label says which. In weak form n is the number of independent
    test functions. With ``on="u"``, RSS is the squared error of a run instead of a residual.
    """
    return evidence.judged(evidence.bic)


@register_metric(question="Q3", also=("Q1",), better="lower", suites=("paper",))
def mdl_feynman(
    evidence: Likelihood,
    *,
    residual: str = "auto",
    on: str = "u_t",
    rank: int = 1,
    precision: float = 1e-15,
) -> Result:
    r"""The description length of AI Feynman, in bits.

    .. math:: \log_2 N + \sqrt n \, \log_2 \max(1, \mathrm{MSE} / \epsilon)

    Equation (36) of Mathevon et al. N is `rank`, the equation's place in a list sorted by size, and
    ε is `precision`, in the MSE's units. With the default rank, size is not charged at all.
    `residual` and `on` are as for `bic`.
    """
    if rank < 1 or precision <= 0:
        raise ValueError("mdl_feynman needs a rank of at least 1 and a positive precision.")
    naming = math.log2(rank) / len(evidence.case.laws)

    def criterion(law: Law, deviance: Any, n: Any) -> Any:
        return naming + np.sqrt(n) * np.maximum(deviance / n - math.log(precision), 0) / math.log(2)

    size = evidence.fit.laws[0].size if evidence.fit else 1.0
    return evidence.judged(criterion, slope=1 / (np.sqrt(size) * math.log(2)))


@register_metric(question="Q3", also=("Q1",), better="lower", suites=("paper",))
def mdl_symlang(
    evidence: Likelihood,
    *,
    residual: str = "auto",
    on: str = "u_t",
    weight: float = 0.1,
    largest: float = 10.0,
    precision: float = 1e-6,
) -> Result:
    r"""The description length of SymLang: the data's, plus that of the expression tree.

    .. math:: \tfrac12 n \ln(\mathrm{RSS} / n)
        + \lambda \big(\sum_v \log_2 b_v + |\Theta| \log_2(c_{max} / \epsilon)\big)

    Equation (37) of Mathevon et al. b is the number of children of each sum and product, λ is
    `weight`, and constants have the range `largest` and the given `precision`. Θ is the dictionary
    or else the terms of all candidates and the truth. `residual` and `on` are as for `bic`.
    """
    if largest <= 0 or precision <= 0:
        raise ValueError("mdl_symlang needs a positive largest constant and precision.")
    study = evidence.case.study
    library = study.dictionary or _all_terms(study)
    constants = len(library) * math.log2(largest / precision)

    def criterion(law: Law, deviance: Any, n: Any) -> Any:
        branching = sum(map(math.log2, expression_tree(law.rhs).branching))
        return deviance / 2 + weight * (branching + constants)

    return evidence.judged(criterion, slope=0.5)


def described(fit: Residuals) -> dict[str, Any]:
    """The tag and the note that say which residual a row rests on."""
    form, size = fit.table.form, fit.laws[0].size.max()
    notes = [f"effective sample size {size:.0f}"] if form == "weak" else []
    if rivals_cost_points(fit.case.study, form):
        notes.append("on the points at which every candidate can be scored")
    return {"tags": {"residual": form}, "note": "; ".join(notes)}


def _on_field(params: Mapping[str, Any]) -> bool:
    for name, choices in (("on", ("u_t", "u")), ("form", ("discover", "neurosymbo"))):
        if params.get(name, choices[0]) not in choices:
            raise ValueError(
                f"{name} cannot be {params[name]!r}. Choose from: {', '.join(choices)}."
            )
    return params.get("on") == "u" or params.get("form") == "neurosymbo"


def _deviance(squared: np.ndarray, law: LawResidual) -> np.ndarray:
    squared = np.maximum(squared, np.finfo(float).eps ** 2 * law.energy)
    return law.size * np.log(np.maximum(squared / np.maximum(law.count, 1), _TINY))


def _in_common_units(fit: Residuals, law: LawResidual) -> Any:
    """Rivals for u_t and for u_tt are compared by the share of each that they leave unexplained."""
    study = fit.case.study
    lowest = _lowest_in_time(study, law.law.variable)
    if study.options.paper or lowest.response == law.law.response:
        return 1.0
    return share(energies_of(study, fit.table, lowest.response)[0], law.energy)


@memoized
def _lowest_in_time(study: Study, name: str) -> Law:
    return min((law for law in all_laws(study) if law.variable == name), key=lambda o: o.time_order)


@memoized
def _all_terms(study: Study) -> set[Term]:
    return {term for e in study.equations for law in e.laws for term, _ in law.rhs.terms}
