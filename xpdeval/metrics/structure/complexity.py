"""How simple is the candidate, and how much accuracy does its complexity buy?"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xpdeval._text import counted, first_few
from xpdeval.equation import Fractional, Jet, Law, Term
from xpdeval.equation.compact import compact_terms
from xpdeval.equation.terms import Integral
from xpdeval.equation.tree import expression_tree
from xpdeval.metrics.accuracy.errors import nmae
from xpdeval.study.case import Case, cases
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.error_sums import RelativeAbsoluteErrors
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

_NEEDS = ("equation",)


@register_metric(
    question="Q3", also=("Q1",), better="higher", suites=("paper",), needs=_NEEDS, per_field=False
)
def score(errors: RelativeAbsoluteErrors, *, baseline: str | None = None) -> Result:
    r"""The drop in log error for each node added, against a simpler candidate.

    .. math:: -\frac{\ln \mathrm{nMAE} - \ln \mathrm{nMAE}_0}{C - C_0}

    C is `tree_size`, and the subscript marks `baseline`, the name of another candidate: by default
    the next simpler one, and of several such the most accurate. Positive means that the added
    terms help. It is `undefined` for the simplest candidate. Equation 29 of the paper, after
    Cranmer et al. 2020.
    """
    case, everyone = errors.case, cases(errors.case.study)
    fields = set(case.candidate.variables)
    rivals = [c for c in everyone if c.equation is not None and set(c.variables) == fields]
    if baseline is None:
        if not (rivals := [other for other in rivals if _size(other) < _size(case)]):
            raise Undefined("there is no simpler candidate to compare with")
    elif baseline not in (names := [other.name for other in everyone]):
        listed = ", ".join(map(repr, names))
        raise ValueError(f"baseline={baseline!r} is not among the candidates: {listed}.")
    elif not (rivals := [other for other in rivals if other.name == baseline]):
        raise Undefined(f"the baseline, {baseline}, is not an equation for the same fields")
    other = case.peer(min(rivals, key=lambda c: (_misfit(c) == math.inf, -_size(c), _misfit(c))))
    if not (added := _size(case) - _size(other)):
        raise Undefined(f"it has the same size as the baseline, {other.name}")
    if _misfit(other) == math.inf:
        raise Undefined(f"the baseline, {other.name}, has no finite error")
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = -np.log(nmae(errors) / nmae(RelativeAbsoluteErrors(other))) / added
    return Result(gain, expected=math.nan, note=f"against {other.name}")


@memoized
def _size(case: Case) -> int:
    return sum(expression_tree(law.rhs).size for law in case.stated.laws)


def _misfit(case: Case) -> float:
    """Orders runs by how closely and how long they follow the data; infinite if one fails."""
    run = case.study.run(case.candidate)
    if run is None or not run.sound:
        return math.inf
    return float(np.log(np.clip([run.relative_error(n) for n in run.variables], 1e-30, 1)).mean())


def _compacted(
    laws: Sequence[Law], size: Callable[[Law], float], code: Code = Code.COMPACT
) -> tuple[Caveat, ...]:
    """The size of the laws in compact form, where that is less."""
    compact = sum(size(replace(law, rhs=compact_terms(law.rhs))) for law in laws)
    return (Caveat(code, compact),) if compact < sum(map(size, laws)) else ()


def _sized(case: Case, size: Callable[[Law], float]) -> Result:
    return Result(sum(map(size, case.laws)), caveats=_compacted(case.laws, size))


@register_metric(question="Q3", better="lower", suites=("default",), needs=_NEEDS)
def n_terms(case: Case) -> Result:
    r"""The number of terms on the right, after expansion.

    .. math:: |\{i : \hat\alpha_i \ne 0\}|

    0 or more. No term is left out for being small, unless `Equation` was given a `threshold`.
    For a model of a `Fit` it is the number of constants that were fitted in the law.
    `verdict` and `rank` use the count in compact form, which the caveat `compact` gives where it is
    less: a divergence, a power of the Laplacian and a term's copies along each axis are one each.
    """
    terms = counted(sum(len(law.rhs.terms) for law in case.laws), "term")
    note = f"fitted constants; the law expands to {terms}" if case.candidate.origin else ""
    found = _sized(case, case.candidate.size)
    truth = [law for law in case.true_laws if law.variable in case.variables]
    of_truth = _compacted(truth, lambda law: len(law.rhs.terms), Code.TRUTH_COMPACT)
    return replace(found, note=note, caveats=found.caveats + of_truth)


@register_metric(question="Q3", better="lower", suites=("paper",), needs=_NEEDS)
def sparsity(case: Case, dictionary: tuple[Term, ...]) -> Result:
    r"""The share of the dictionary's terms that the candidate uses.

    .. math:: |\{i : \hat\alpha_i \ne 0\}| / |\Theta|

    Up to 1, and infinite for a candidate with no terms; the paper's (27). A larger dictionary
    flatters every candidate. Terms from outside it are added to it, and the note lists them.
    """
    library = frozenset(dictionary)
    used = [term for law in case.laws for term, _ in law.rhs.terms]
    if not used:
        return Result(math.inf, note="the candidate has no terms")
    outside = [term for term in used if term not in library]
    note = f"added to the dictionary: {first_few(outside)}" if outside else ""
    return Result(len(used) / (len(library) * len(case.laws) + len(outside)), note=note)


@register_metric(question="Q3", better="lower", suites=("paper",), needs=_NEEDS)
def tree_size(case: Case) -> Result:
    r"""The number of nodes in the expression tree of the expanded right-hand side.

    .. math:: |\mathrm{nodes}(T)|

    1 or more; the paper's (28). The tree is SymPy's: one sum of products, in which a coefficient of
    exactly 1 has no node. A derivative is one node whatever its order: see `weighted_complexity`.
    """
    return _sized(case, lambda law: expression_tree(law.rhs).size)


@register_metric(question="Q3", better="lower", needs=_NEEDS)
def tree_depth(case: Case) -> float:
    r"""The number of nodes on the longest path down the expression tree.

    .. math:: d(T) = 1 + \max_{S \in \mathrm{children}(T)} d(S)

    1 or more: 3 for a sum of products, and more with powers and functions. See `tree_size`.
    """
    return max(expression_tree(law.rhs).depth for law in case.laws)


@register_metric(question="Q3", better="lower", suites=("default",), needs=_NEEDS)
def weighted_complexity(
    case: Case, *, order_weight: float = 1.0, nonlocal_weight: float = 4.0
) -> Result:
    r"""The size of the expression tree, with a charge for each order of derivative.

    .. math:: |\mathrm{nodes}(T)| + w_o \sum_{\mathrm{derivatives}} \mathrm{order}
       + w_n\, n_{\mathrm{fractional}}

    1 or more. Every term has a node for its coefficient, so refitting never changes the value. A
    fractional derivative or an integral reaches across all of space or of the past, and is charged
    `nonlocal_weight` more. The left side is charged for what it has beyond u_t.
    """

    def size(law: Law) -> float:
        total: float = expression_tree(law.rhs, unit_coefficients=True).size
        total += order_weight * max(law.time_order - 1, 0)
        total += nonlocal_weight * isinstance(law.lhs, Fractional)
        for factor in law.rhs.walk():
            if isinstance(factor, Fractional):
                total += (
                    order_weight * (factor.order + factor.operand.total_order) + nonlocal_weight
                )
            elif isinstance(factor, Integral):
                total += order_weight * sum(n for _, n in factor.orders) + nonlocal_weight
            elif isinstance(factor, Jet):
                total += order_weight * factor.total_order
        return total

    return _sized(case, size)
