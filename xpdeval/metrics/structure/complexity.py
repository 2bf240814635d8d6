"""How simple is the candidate?"""

from __future__ import annotations

import math
from functools import lru_cache

from xpdeval._text import first_few
from xpdeval.equation import Factor, Fractional, Jet, Sum, Term
from xpdeval.equation.tree import expression_tree
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result

_NEEDS = ("equation",)


@register_metric(question="Q3", better="lower", suites=("default",), needs=_NEEDS)
def n_terms(case: Case) -> float:
    r"""The number of terms on the right, after expansion.

    .. math:: |\{i : \hat\alpha_i \ne 0\}|

    0 or more. No term is left out for being small, unless `Equation` was given a `threshold`.
    """
    return sum(len(law.rhs.terms) for law in case.laws)


@register_metric(question="Q3", better="lower", suites=("paper",), needs=_NEEDS)
def sparsity(case: Case, dictionary: tuple[Term, ...]) -> Result:
    r"""The share of the dictionary's terms that the candidate uses.

    .. math:: |\{i : \hat\alpha_i \ne 0\}| / |\Theta|

    Up to 1, and infinite for a candidate with no terms; the paper's (27). A larger dictionary
    flatters every candidate. Terms from outside it are added to it, and the note lists them.
    """
    library = case.study.cached("dictionary terms", lambda: frozenset(dictionary))
    used = [term for law in case.laws for term, _ in law.rhs.terms]
    if not used:
        return Result(math.inf, note="the candidate has no terms")
    outside = [term for term in used if term not in library]
    note = f"added to the dictionary: {first_few(outside)}" if outside else ""
    return Result(len(used) / (len(library) * len(case.laws) + len(outside)), note=note)


@register_metric(question="Q3", better="lower", suites=("paper",), needs=_NEEDS)
def tree_size(case: Case) -> float:
    r"""The number of nodes in the expression tree of the expanded right-hand side.

    .. math:: |\mathrm{nodes}(T)|

    1 or more; the paper's (28). The tree is SymPy's: one sum of products, in which a coefficient of
    exactly 1 has no node. A derivative is one node whatever its order: see `weighted_complexity`.
    """
    return sum(expression_tree(law.rhs).size for law in case.laws)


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
) -> float:
    r"""The size of the expression tree, with a charge for each order of derivative.

    .. math:: |\mathrm{nodes}(T)| + w_o \sum_{\mathrm{derivatives}} \mathrm{order}
       + w_n\, n_{\mathrm{fractional}}

    1 or more. Every term has a node for its coefficient, so refitting never changes the value. A
    fractional derivative reaches across all of space or of the past, and is charged
    `nonlocal_weight` more. The left side is charged for what it has beyond u_t.
    """

    def charge(order: float, fractional: int) -> float:
        return order_weight * order + nonlocal_weight * fractional

    total = 0.0
    for law in case.laws:
        total += len(law.rhs.terms) != 1  # The node of the sum, or of a lone zero.
        for size, order, fractional in (_term_cost(term) for term, _ in law.rhs.terms):
            total += size + charge(order, fractional)
        total += charge(max(law.time_order - 1, 0), isinstance(law.lhs, Fractional))
    return total


@lru_cache(maxsize=4096)
def _term_cost(term: Term) -> tuple[int, float, int]:
    """A term's nodes, its summed orders of derivative, and its number of fractional ones."""
    factors = list(term.walk())
    size = expression_tree(Sum.of(term), unit_coefficients=True).size
    return size, sum(map(_order, factors)), sum(isinstance(f, Fractional) for f in factors)


def _order(factor: Factor) -> float:
    if isinstance(factor, Fractional):
        return factor.order + factor.operand.total_order
    return factor.total_order if isinstance(factor, Jet) else 0
