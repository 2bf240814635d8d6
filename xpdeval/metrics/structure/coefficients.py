"""How near are the candidate's coefficients to the true ones?"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from xpdeval.equation.matching import ORDER_TOLERANCE, Matching, TermPair
from xpdeval.metrics.structure.recovery import matched
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

_NEEDS = ("equation", "truth")


def _against_terms(case: Case, order_tolerance: float) -> Matching:
    matching = matched(case, order_tolerance)
    if not any(pair.true for pair in matching.pairs):
        raise Undefined("the truth has no terms to measure against")
    return matching


def _norm(values: Iterable[complex]) -> float:
    return math.hypot(*map(abs, values))


@register_metric(question="Q5", better="lower", suites=("default", "paper"), needs=_NEEDS)
def coef_l2(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The squared error of the coefficients, relative to the true ones.

    .. math:: \|\alpha - \hat\alpha\|_2^2 / \|\alpha\|_2^2

    0 is perfect, and a candidate with no terms scores 1; the paper's (8). It is a square, so 1%
    on every coefficient gives 1e-4. Large coefficients dominate it, and so it depends on the units.
    """
    matching = _against_terms(case, order_tolerance)
    ratio = _norm(p.found - p.true for p in matching.pairs) / _norm(p.true for p in matching.pairs)
    return Result(ratio * ratio, note=matching.note)


@register_metric(question="Q5", better="lower", suites=("paper",), needs=_NEEDS)
def coef_l1(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The summed error of the coefficients, relative to the true ones.

    .. math:: \|\alpha - \hat\alpha\|_1 / \|\alpha\|_1

    0 is perfect, and a candidate with no terms scores 1; the paper's (9).
    """
    matching = _against_terms(case, order_tolerance)
    error = sum(abs(p.found - p.true) for p in matching.pairs)
    return Result(error / sum(abs(p.true) for p in matching.pairs), note=matching.note)


@register_metric(question="Q5", better="lower", suites=("default", "paper"), needs=_NEEDS)
def coef_linf(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The largest relative error among the true terms' coefficients.

    .. math:: \max_{i:\ \alpha_i \ne 0} |\alpha_i - \hat\alpha_i| / |\alpha_i|

    0 is perfect, and a missed term gives 1; the paper's (10). It is blind to spurious terms.
    """
    matching = _against_terms(case, order_tolerance)
    worst = max(abs(p.found - p.true) / abs(p.true) for p in matching.pairs if p.true)
    return Result(worst, note=matching.note)


def _tags(pairs: Sequence[TermPair]) -> list[dict[str, str]]:
    several = len({pair.lhs for pair in pairs}) > 1
    return [{**({"law": str(p.lhs)} if several else {}), "term": str(p.term)} for p in pairs]


@register_metric(question="Q5", better="lower", suites=("paper",), needs=_NEEDS)
def coef_error(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Iterator[Result]:
    r"""The error of each coefficient, a row for each term.

    .. math:: |\alpha_i - \hat\alpha_i|

    0 or more; the paper's (11). The terms are those of the truth, the candidate and the dictionary.
    """
    matching = matched(case, order_tolerance)
    pairs = list(matching.pairs)
    present = {(pair.lhs, pair.term) for pair in pairs}
    unused = ((law.lhs, term) for law in case.true_laws for term in case.study.dictionary or ())
    pairs += [TermPair(*key, 0.0, 0.0) for key in dict.fromkeys(unused) if key not in present]
    if not pairs:
        raise Undefined("neither equation has any term")
    for pair, tags in zip(pairs, _tags(pairs), strict=True):
        yield Result(abs(pair.found - pair.true), expected=0.0, note=matching.note, tags=tags)


@register_metric(question="Q5", better="lower", suites=("paper",), needs=_NEEDS)
def coef_rel_error(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Iterator[Result]:
    r"""The relative error of each true coefficient, if the terms are exactly the true ones.

    .. math:: |\alpha_i - \hat\alpha_i| / |\alpha_i|

    0 or more, and undefined unless `tpr` is 1; the paper's (16).
    """
    matching = _against_terms(case, order_tolerance)
    recovered = all(pair.true and pair.found for pair in matching.pairs)
    pairs = [pair for pair in matching.pairs if pair.true]
    for pair, tags in zip(pairs, _tags(pairs), strict=True):
        if recovered:
            error = abs(pair.found - pair.true) / abs(pair.true)
            yield Result(error, expected=0.0, note=matching.note, tags=tags)
        else:
            note = "the terms are not exactly the true ones (tpr is below 1); see coef_error"
            yield Result(math.nan, expected=0.0, status="undefined", note=note, tags=tags)


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _best_discounted(values: Iterable[complex]) -> float:
    return _discounted(sorted(map(abs, values), reverse=True))


@register_metric(question="Q5", also=("Q2",), better="neither", suites=("paper",), needs=_NEEDS)
def ndcg(case: Case) -> float:
    r"""The discounted sum of the coefficients' sizes, largest first, relative to the truth's.

    .. math:: \frac{\sum_i |\hat\alpha|_{(i)} / \log_2(i + 1)}
       {\sum_i |\alpha|_{(i)} / \log_2(i + 1)}

    Nearer to 1 is better, from either side; the paper's (14). It is blind to signs and to which
    term is which, so a wholly wrong equation can score 1: prefer `ndcg_terms`.
    """
    pairs = _against_terms(case, 0.0).pairs
    return _best_discounted(p.found for p in pairs) / _best_discounted(p.true for p in pairs)


@register_metric(question="Q5", better="higher", suites=("default",), needs=_NEEDS, worst=0)
def ndcg_terms(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""Whether the candidate's largest terms are the truth's largest, with the right signs.

    .. math:: \frac{\sum_i g_{(i)} / \log_2(i + 1)}{\sum_i |\alpha|_{(i)} / \log_2(i + 1)},
       \quad g_i = |\alpha_i|\,[\operatorname{Re} \bar\alpha_i \hat\alpha_i > 0]

    From 0 to 1. The candidate's terms are ranked by the size of their coefficients, ties sharing
    their ranks, and each gains the size of its true coefficient if its sign is right. Spurious
    terms cost nothing while they are the smallest: read it beside `tpr`.
    """
    matching = _against_terms(case, order_tolerance)
    found = sorted((p for p in matching.pairs if p.found), key=lambda p: -abs(p.found))
    gains: list[float] = []
    for _, group in groupby(found, key=lambda p: abs(p.found)):
        tied = [abs(p.true) * ((p.true.conjugate() * p.found).real > 0) for p in group]
        gains += [math.fsum(tied) / len(tied)] * len(tied)
    best = _best_discounted(p.true for p in matching.pairs)
    return Result(min(1.0, _discounted(gains) / best), note=matching.note)


@register_metric(question="Q5", better="higher", suites=("paper",), needs=_NEEDS, worst=-1 / 3)
def tanimoto(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The overlap of the two vectors of coefficients.

    .. math:: \frac{\alpha \cdot \hat\alpha}
       {\|\alpha\|^2 + \|\hat\alpha\|^2 - \alpha \cdot \hat\alpha}

    1 is perfect, no shared term gives 0, and opposite signs give down to -1/3; the paper's (17).
    Small spurious terms barely move it.
    """
    matching = matched(case, order_tolerance)
    scale = _norm(value for p in matching.pairs for value in (p.true, p.found))
    if not scale:
        return Result(1.0)
    overlap = sum(((p.true / scale).conjugate() * (p.found / scale)).real for p in matching.pairs)
    distance = _norm(p.found - p.true for p in matching.pairs) / scale
    return Result(overlap / (distance * distance + overlap), note=matching.note)
