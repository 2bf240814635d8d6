"""What the data says of each term, and a criterion that charges for uncertain ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.terms import Law, Sum, Term
from xpdeval.metrics.residuals.criteria import Likelihood
from xpdeval.study.memo import memoized
from xpdeval.study.ratios import share
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.balances import term_by_term
from xpdeval.study.residuals.gathering import moments_of
from xpdeval.study.residuals.layers import in_one_medium
from xpdeval.study.residuals.regression import Regression, regress
from xpdeval.study.residuals.residual import LawResidual, Residuals, residual_of, response_of
from xpdeval.study.residuals.tables import all_laws, combination, weak_table
from xpdeval.study.residuals.term_table import TermTable
from xpdeval.study.result import Result, Undefined
from xpdeval.study.study import Study

# A standard error from this many draws of noise is good to about 11%.
_DRAWS = 40
_AMBIGUOUS = "on this data the term is zero, or a combination of the others"
_NOISY = "on this data the term is mostly noise"
_SWAMPED = (
    "the misfit that no coefficients remove is too large beside what this term explains: a term is "
    "missing, or the data has errors that are not noise, such as offsets between sensors"
)
# With a misfit of this share of what a term explains, errors in the term may shrink it as much.
_MOST_MISFIT = 0.25


class RefittedTerms(Residuals):
    """The weak residuals, with enough draws of noise for standard errors."""

    @classmethod
    def table_of(cls, study: Study, params: Mapping[str, Any], equation: Equation) -> TermTable:
        return weak_table(study, draws=_DRAWS, equation=equation)

    def terms(self) -> Iterator[tuple[LawResidual, Term, complex, Regression, dict[str, object]]]:
        """Each term with its coefficient, its regression over the cells, and its tags."""
        if not {law.law.rhs for law in self.laws} <= {law.rhs for law in self.case.equation.laws}:
            term_by_term(self.case.equation)  # A determined field was eliminated from the terms.
        in_one_medium(self.case.data, self.case.equation.laws)
        if not any(law.law.rhs.terms for law in self.laws):
            raise Undefined("the equation has no terms")
        for law in self.laws:
            if (count := law.count.max()) < len(law.law.rhs.terms):
                raise Undefined(
                    f"the data has room for {count:g} test function(s), too few to tell "
                    f"{len(law.law.rhs.terms)} terms apart: it needs more points or frames"
                )
            found = refitted(self.case.study, self.table, law)
            for index, (term, value) in enumerate(law.law.rhs.terms):
                tags = {"of": law.law.variable} if len(self.laws) > 1 else {}
                yield law, term, value, found.term(index), {**tags, "term": str(term)}

    def row(self, found: Regression, value: Any, error: Any, **parts: Any) -> Result:
        ambiguous = np.isnan(found.errors)
        swamped = parts.get("swamped", False) & ~ambiguous
        choices = [ambiguous & np.isfinite(found.coefficients), found.noisy > 0, swamped]
        return Result(
            self.labelled(np.where(ambiguous, np.nan, value)),
            self.labelled(error),
            parts.get("expected"),
            self.labelled(np.select(choices, ["undefined", *["unresolved"] * 2], "ok"), "ok"),
            self.labelled(
                np.select(choices, [_AMBIGUOUS, _NOISY, _SWAMPED], parts.get("note", "")), ""
            ),
            parts["tags"],
        )


@register_metric(question="Q3", also=("Q1",), better="higher")
def term_importance(fit: RefittedTerms, *, refit: bool = True) -> Iterator[Result]:
    r"""How much `weak_residual` rises without a term: a row per term.

    .. math:: (\mathrm{RSS}_{\text{without}} - \mathrm{RSS}) / \sum \langle\phi, u_t\rangle^2

    Both sums are taken after refitting the coefficients, so a term that the others can stand in
    for scores near 0: within two `uncertainty` of 0, the data gives no reason to keep it. With
    ``refit=False`` the stated coefficients are kept, and a negative value marks a term that harms.
    """
    for law, term, _, found, tags in fit.terms():
        if refit:
            size, weight = (
                abs(found.coefficients),
                share(share(np.ones_like(law.energy), found.inverse), law.energy),
            )
            spread = found.errors * (2 * size + found.errors) * weight
            yield fit.row(found, size**2 * weight, spread, tags=tags)
            continue
        rest = tuple(pair for pair in law.law.rhs.terms if pair[0] != term)
        shorter = dataclasses.replace(law.law, rhs=dataclasses.replace(law.law.rhs, terms=rest))
        without = residual_of(fit.case.study, fit.table, shorter)
        rise = share(without.squared - law.squared, law.energy)
        spread = share(np.hypot(without.spread, law.spread), law.energy)
        yield Result(fit.labelled(rise), fit.labelled(spread), tags=tags)


@register_metric(question="Q3", also=("Q1",), better="neither")
def coef_refit(fit: RefittedTerms) -> Iterator[Result]:
    r"""The coefficient that the data supports for each term, with its standard error.

    .. math:: \arg\min_c \sum_j \langle\phi_j, u_t - \textstyle\sum_i c_i \theta_i\rangle^2

    A row per term, in the equation's own units; `uncertainty` is the standard error, and `expected`
    the true coefficient if there is a truth. The note says how far off the stated one is. The fit
    is in weak form and corrected for noise in the terms. A misfit that noise does not explain, as
    from a missing term or offsets between sensors, does not average out, and enters the error in
    full. Where it exceeds a quarter of what the term explains, the row is `unresolved`. A complex
    coefficient has rows for both its parts.
    """
    study = fit.case.study
    is_complex = fit.case.equation.is_complex or study.data.is_complex
    stated = {law.variable: law.rhs.coefficients for law in fit.case.laws}
    true = {law.lhs: law.rhs.coefficients for law in fit.case.true_laws}
    for law, term, in_data_units, found, tags in fit.terms():
        own = stated[law.law.variable].get(term, in_data_units)
        unit = abs(own / in_data_units)
        swamped = found.bias > _MOST_MISFIT * abs(found.coefficients) ** 2
        value, error = found.coefficients * unit, found.full_errors * unit
        known = true[law.law.lhs].get(term, 0.0) if law.law.lhs in true else complex(np.nan, np.nan)
        parts = {"re": np.real, "im": np.imag} if is_complex else {"": np.real}
        error = error / np.sqrt(len(parts))
        for name, part in parts.items():
            away = share(abs(part(value - own)), error)
            note = np.char.mod(f"stated {part(own):.6g}, %.1f standard errors away", away)
            labels = {**tags, "part": name} if name else tags
            expected = float(part(known)) if study.truth else np.nan
            yield fit.row(
                found,
                part(value),
                error,
                expected=expected,
                note=note,
                tags=labels,
                swamped=swamped,
            )


@register_metric(question="Q3", also=("Q1",), better="lower")
def ubic(fit: Residuals, *, residual: str = "auto", weight: float = 1.0) -> Result:
    r"""`bic` with a penalty on uncertain coefficients (Thanasutives et al. 2024).

    .. math:: \mathrm{BIC} + \lambda \ln(n)\, \mathrm{CV} / \min \mathrm{CV},
        \quad \mathrm{CV} = \lVert\sigma\rVert_1 / \lVert\mu\rVert_1

    μ and σ are the posterior means and deviations of the coefficients under a flat prior. The least
    CV is that among the candidates, so a value depends on its rivals. The authors raise λ, here
    `weight`, while the choice that it gives keeps its fit; it is not tuned here. CV adds up
    coefficients, so it depends on the data's units. `residual` is as for `bic`.
    """
    study, table = fit.case.study, fit.table
    penalties = {}
    for law in fit.laws:
        least = _least_variation(study, table, law.law.variable)
        own = _variation(study, table, law) if law.law.rhs.terms else least
        with np.errstate(invalid="ignore"):
            penalties[law.law.variable] = np.where(own == least, 1.0, share(own, least))

    evidence = Likelihood(fit.case, fit)

    def criterion(law: Law, deviance: Any, n: Any) -> Any:
        return evidence.bic(law, deviance, n) + weight * np.log(n) * penalties[law.variable]

    return evidence.judged(criterion)


def refitted(study: Study, table: TermTable, law: LawResidual) -> Regression:
    """The regression in every cell: arrays are (*cells, term), and NaN in an empty cell."""
    terms = tuple(term for term, _ in law.law.rhs.terms)
    return _regression(study, table, response_of(study, table, law.law), terms)


@memoized
def _regression(study: Study, table: TermTable, response: Sum, terms: Sequence[Term]) -> Regression:
    moments, columns = moments_of(study, table), np.array([table.columns[t] for t in terms], int)
    used = np.append(columns, combination(table, response)[0])
    filled = (moments.count > 0) & ~moments.broken[..., used].any(axis=-1)
    kinds = (table.dtype, float, float, float)
    arrays: list[np.ndarray] = [np.full((*filled.shape, len(terms)), np.nan, k) for k in kinds]
    arrays += list(np.full((3, *filled.shape), np.nan))
    for cell in map(tuple, np.argwhere(filled) if terms else ()):
        found = regress(table, moments[cell], response, columns)
        for array, part in zip(arrays, vars(found).values(), strict=True):
            array[cell] = part
    return Regression(*arrays)


def _variation(study: Study, table: TermTable, law: LawResidual) -> np.ndarray:
    found = refitted(study, table, law)
    # A fit closer than the floor is chance, and no sign of a surer coefficient.
    variance = np.maximum(found.squared, law.error) / law.size
    deviations = np.sqrt(variance[..., None] * found.inverse).sum(axis=-1)
    variation = share(deviations, abs(found.coefficients).sum(axis=-1))
    return np.where(np.isnan(found.errors).any(axis=-1), np.inf, variation)


@memoized
def _least_variation(study: Study, table: TermTable, variable: str) -> np.ndarray:
    rivals = {law for c in study.candidates if c.equation for law in c.equation.laws}
    least = np.full(moments_of(study, table).count.shape, np.inf)
    for law in all_laws(study):
        if law.variable == variable and law.rhs.terms and law in rivals:
            try:
                least = np.fmin(least, _variation(study, table, residual_of(study, table, law)))
            except Undefined:
                continue
    return least
