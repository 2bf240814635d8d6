"""Whether the data singles a law out, among the sparse laws that a dictionary allows."""

from __future__ import annotations

from dataclasses import replace

from xpdeval.equation.terms import Jet, Law
from xpdeval.metrics.diagnosis.fits import FAILING, PASSING, Diagnosis, rounded
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.dictionary import intricacy
from xpdeval.study.residuals.subsets import NEGLIGIBLE_MISFIT, SubsetFit, Subsets
from xpdeval.study.result import Result, Undefined, Unresolved

_MORE_TERMS = 2
# A rival may let this much more noise through. One that lets all through would fit anything.
_NOISIER = 2.5
# More terms mimic a law more easily, so a longer rival must come this close on clean data.
_EXACT = 1e-9
# A rival that leaves this much more of the time derivative is not ruled out only for want of data.
_PLAINLY_WORSE = 0.03
_NOISY = "noise or coarse sampling hides the difference between laws"
_MISFITS = "its terms do not fit the data, so there is no law to single out: see missing_term"


@register_metric(question="Q4", better="higher", suites=("default",), per_field=False, worst=0.0)
def identifiable(diagnosis: Diagnosis) -> Result:
    r"""1 if no other law in the dictionary fits the data as well, and otherwise 0.

    .. math:: [\,\mathrm{RSS}(S) > \mathrm{RSS}(\hat S) + \text{margin}
        \quad \forall S \not\supseteq \hat S,\ |S| \le |\hat S| + 2\,]

    S is a set of terms, and RSS its weak residual at its best coefficients, less the noise's part.
    The margin is what noise and sampling explain, and at least 1e-6 of the time derivative (1e-9
    for a longer law). A law that lets far more noise through does not count. At 0
    the note names the simplest other law, and an initial condition that would tell the two apart.
    The row is `undefined` for a candidate whose terms do not fit the data. The search is a beam
    search, on a bounded sample of all members and times, so every cell of `by` has one value.
    """
    found = [_judged(diagnosis.case, law, diagnosis.named) for law in diagnosis.laws]
    return min(found, key=lambda result: (float(result.value), result.status == "ok"))


@memoized
def _judged(case: Case, law: Law, named: bool) -> Result:
    table, cut = Diagnosis(case, named).with_dictionary(law)
    own = table.fit(table.subset(list(law.rhs.coefficients)))
    count, misfit = len(own.subset), table.misfit(own)
    if own.floor > FAILING:
        raise Unresolved(_NOISY)
    if misfit > FAILING:
        raise Undefined(_MISFITS)
    if table.values.shape[1] <= 2 * (count + _MORE_TERMS):
        raise Unresolved("the data has room for too few test functions to tell laws apart")
    if misfit > PASSING:
        *_, longer = table.search([own.subset], count + _MORE_TERMS)
        if any(table.beats(fit, own) and fit.excess < misfit / 4 for fit in longer):
            raise Undefined(_MISFITS)
    shorter = [[at for at in own.subset if at != dropped] for dropped in own.subset]
    for fits in table.search([[], *shorter], count + _MORE_TERMS, never_all=own.subset):
        rivals = [fit for fit in fits if count and _fits_as_well(table, fit, own)]
        if not rivals:
            continue
        fit = min(rivals, key=lambda rival: _preference(table, rival, own))
        if table.sampling(own) > PASSING < fit.excess - own.excess:
            raise Unresolved("the data is sampled too coarsely to tell this law from others")
        if fit.excess - own.excess > _PLAINLY_WORSE:
            raise Unresolved(_NOISY)
        other, advice = replace(law, rhs=rounded(table.rhs(fit))), _telling_start(table, fit, own)
        return Result(0.0, note=f"{other} fits the data as well. To tell them apart, {advice}")
    return Result(1.0, status="unresolved" if cut else "ok", note=cut)


def _fits_as_well(table: Subsets, fit: SubsetFit, own: SubsetFit) -> bool:
    least = _EXACT if len(fit.subset) > len(own.subset) else NEGLIGIBLE_MISFIT
    if fit.noise > _NOISIER * own.noise + least or fit.quadrature > _NOISIER * own.floor + PASSING:
        return False
    return not table.beats(own, fit, least)


def _preference(table: Subsets, fit: SubsetFit, own: SubsetFit) -> tuple[float, float]:
    """The closest fit, and of those that are all on the floor, the simplest."""
    level = max(own.squared / 2, NEGLIGIBLE_MISFIT)
    return max(fit.excess, level), sum(intricacy(table.terms[at]) for at in fit.subset)


def _telling_start(table: Subsets, one: SubsetFit, other: SubsetFit) -> str:
    """The laws' difference vanishes on the data, but not if its terms are scaled unequally."""
    sizes = abs(one.weights - other.weights)
    terms = [term for term, size in zip(table.terms, sizes, strict=True) if size > sizes.max() / 20]
    orders = {
        sum(f.space_order * power for f, power in term.factors if isinstance(f, Jet))
        for term in terms
    }
    if len({term.degree for term in terms}) > 1:
        return "start from the same shape at another amplitude, such as half of it"
    if len(orders) > 1:
        return "start from a shape with other wavelengths, such as one half as wide"
    return "start from an irregular shape, which differs between fields and between directions"
