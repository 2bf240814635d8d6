"""The terms of a dictionary whose addition the data supports."""

from __future__ import annotations

from collections.abc import Iterator

from xpdeval.equation.terms import Law, Sum
from xpdeval.metrics.diagnosis.fits import FAILING, PASSING, Diagnosis, rounded
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.dictionary import intricacy
from xpdeval.study.residuals.subsets import NEGLIGIBLE_MISFIT, SubsetFit, Subsets
from xpdeval.study.result import Result, Unresolved
from xpdeval.study.truncation import truncation

_MOST_ADDED = 4
# It is in no default suite, and a faint term needs all the data that it can get.
_LARGER_SAMPLE = 16
# Some term always takes a little off a misfit that the dictionary cannot express.
_MOST_LEFT = 0.5
# Of the noise's floor: smoothing leaves about so much bias in a term such as u_x^2.
_BIAS = 0.5
# In variances of one independent value: what a term must gain on a simpler one, per intricacy.
_PRIOR = 2.0


@register_metric(question="Q3", also=("Q1",), better="lower", per_field=False)
def missing_term(diagnosis: Diagnosis) -> Iterator[Result]:
    r"""The share of the misfit that a term which the candidate lacks would remove: a row per term.

    .. math:: (\mathrm{RSS}_{\text{without}} - \mathrm{RSS}_{\text{with}})
        / (\mathrm{RSS} - \text{floor})

    From 0 to 1, largest first; the note gives the term's coefficient. All sums are weak residuals
    after a refit, so a coefficient that is merely off asks for no term. The terms are the fewest
    from the dictionary, up to four, that no longer list improves on by more than chance. Each is
    credited with what it removes beyond those before it. There is one row of 0 if there is none.
    """
    rows = [row for law in diagnosis.laws for row in _rows(diagnosis, law)]
    yield from sorted((row for row in rows if row.tags), key=lambda r: -r.value) or rows[:1]


def _rows(diagnosis: Diagnosis, law: Law) -> Iterator[Result]:
    table, cut = diagnosis.with_dictionary(law, larger=_LARGER_SAMPLE)
    own = table.fit(table.subset(list(law.rhs.coefficients)))
    best, tied = _completed(table, own)
    scheme = truncation(diagnosis.case, (law.variable,)) if best is not own else None
    caveats = (Caveat(Code.SOURCE_SCHEME, scheme.share),) if scheme else ()
    if best is own or (scheme and not scheme.ambiguous):
        if own.floor > max(FAILING, own.squared / 3):
            raise Unresolved("noise or coarse sampling would hide a missing term")
        unexplained = not scheme and table.misfit(own) > PASSING
        note = "no term of the dictionary explains its misfit" if unexplained else "none is missing"
        yield Result(0.0, note="; ".join(filter(None, [note, cut])), caveats=caveats)
        return
    completed, before = rounded(table.rhs(best)), own
    whole = own.excess - min(best.excess, 0.0)
    while rest := [at for at in best.subset if at not in before.subset]:
        after = min((table.fit([*before.subset, at]) for at in rest), key=lambda fit: fit.excess)
        term = table.terms[after.subset[-1]]
        added = Sum.of(term) * completed.coefficients.get(term, 0.0)
        others = {at for fit in tied if after.subset[-1] not in fit.subset for at in fit.subset}
        names = [str(table.terms[at]) for at in sorted(others - set(best.subset))][:3]
        doubt = f"the data cannot tell it from {' or '.join(names)}" if names else ""
        note = f"add {added}, which refitted gives {law.lhs} = {completed}"
        share = min(max((before.excess - after.excess) / whole, 0.0), 1.0)
        tags = {"of": law.variable} if len(diagnosis.laws) > 1 else {}
        yield Result(
            share,
            min((own.noise * (2 / table.size) ** 0.5 + table.sampling(best)) / whole, 1.0),
            floor=0.0,
            note="; ".join(filter(None, [note, doubt, cut])),
            tags={**tags, "term": str(term)},
            caveats=caveats,
        )
        before = after


def _completed(table: Subsets, own: SubsetFit) -> tuple[SubsetFit, list[SubsetFit]]:
    """The best fit with added terms, or else `own`; and those of its size that are as good."""
    best, tied = own, []
    room = min(len(own.subset) + _MOST_ADDED, table.values.shape[1] // 2)
    for fits in table.search([own.subset], room):
        least = NEGLIGIBLE_MISFIT + _BIAS * best.noise
        gains = [f for f in fits if f.excess < _MOST_LEFT * best.excess]
        gains = [fit for fit in gains if table.beats(fit, best, least)]
        if not gains:
            continue
        variance = min(fit.squared for fit in gains) / table.size

        def cost(fit: SubsetFit, variance: float = variance) -> float:
            prior = sum(intricacy(table.terms[at]) for at in fit.subset)
            return max(fit.excess, 0) + max(_PRIOR * variance, 1e-12) * prior

        best = min(gains, key=cost)
        tied = [fit for fit in gains if not table.beats(best, fit)]
    return best, tied
