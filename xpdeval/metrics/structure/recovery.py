"""Did the candidate find the true terms?"""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

from xpdeval.equation import Law, Sum
from xpdeval.equation.alignment import aligned, with_constraints
from xpdeval.equation.matching import ORDER_TOLERANCE, Matching, fractional_factors, match_terms
from xpdeval.equation.tree import Node, expression_tree
from xpdeval.metrics.physics.proved_properties import complex_data
from xpdeval.metrics.physics.symbolic.real_model import Finding, decide, weakest
from xpdeval.metrics.structure.equivalence import same_form
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

_NEEDS = ("equation", "truth")
# The edit distance takes time and memory in proportion to the product of the two trees' sizes.
_MOST_NODE_PAIRS = 250_000


def require_true_law(case: Case) -> None:
    if not case.true_laws:
        raise Undefined(f"the truth has no law for {', '.join(case.variables)}")


def matched(case: Case, order_tolerance: float) -> Matching:
    """The terms of the fields in scope beside the truth's."""
    if not order_tolerance >= 0:
        raise ValueError(f"order_tolerance cannot be negative, but it is {order_tolerance}.")
    return _matched(case, case.variables, order_tolerance)


@memoized
def _matched(case: Case, _scope: tuple[str, ...], order_tolerance: float) -> Matching:
    require_true_law(case)
    assert case.study.stated_truth is not None
    named = sorted({*case.stated.dims, *case.study.stated_truth.dims}) or ["x"]
    dims = case.data.field.space if case.study.observations else named
    return match_terms(*compared(case), dims, order_tolerance)


def compared(case: Case) -> tuple[tuple[Law, ...], tuple[Law, ...]]:
    """The laws in scope and the truth's, each with its constraints, which bear on every field."""
    require_true_law(case)
    assert case.study.stated_truth is not None
    whole = aligned(case.stated.laws, case.study.stated_truth.laws)
    laws = tuple(law for law in whole if law.variable in case.variables)
    return with_constraints(laws), with_constraints(case.true_laws)


def _tversky(matching: Matching, spurious: float, missed: float) -> Result:
    """Tversky's index, TP / (TP + a FP + b FN), with these two weights."""
    shared = len(matching.pairs) - len(matching.extra) - len(matching.missing)
    whole = shared + spurious * len(matching.extra) + missed * len(matching.missing)
    if matching.pairs and not whole:
        raise Undefined(f"the {'candidate' if spurious else 'truth'} has no terms")
    caveats = (Caveat(Code.ORDER_DIFFERS),) * any(a != b for a, b in matching.orders)
    return Result(shared / whole if whole else 1.0, note=matching.differences, caveats=caveats)


@register_metric(
    question="Q5", also=("Q3",), better="higher", suites=("default", "paper"), needs=_NEEDS, worst=0
)
def tpr(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The share of all terms, true or found, that both equations have (Jaccard's index).

    .. math:: \frac{TP}{TP + FP + FN}

    From 0 to 1; the paper's (4) and (7). Terms are compared after expansion, and a tiny
    coefficient counts as much as a large one. A fractional derivative matches one of the same kind,
    or the ordinary derivative that it tends to, whose order is within `order_tolerance`; so it is
    for every recovery metric. Laws of different order in time have no term in common.
    """
    return _tversky(matched(case, order_tolerance), 1, 1)


@register_metric(
    question="Q5", also=("Q3",), better="higher", suites=("paper",), needs=_NEEDS, worst=0
)
def precision(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The share of the candidate's terms that are true.

    .. math:: \frac{TP}{TP + FP}

    From 0 to 1; the paper's (5). It is undefined for a candidate with no terms.
    """
    return _tversky(matched(case, order_tolerance), 1, 0)


@register_metric(question="Q5", better="higher", suites=("paper",), needs=_NEEDS, worst=0)
def recall(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The share of the true terms that the candidate has.

    .. math:: \frac{TP}{TP + FN}

    From 0 to 1; the paper's (6). A candidate that keeps the whole library scores 1.
    """
    return _tversky(matched(case, order_tolerance), 0, 1)


@register_metric(question="Q5", better="higher", needs=_NEEDS, worst=0)
def f1(case: Case, *, order_tolerance: float = ORDER_TOLERANCE) -> Result:
    r"""The harmonic mean of `precision` and `recall`.

    .. math:: \frac{2\,TP}{2\,TP + FP + FN}

    From 0 to 1. It orders candidates just as `tpr` does.
    """
    return _tversky(matched(case, order_tolerance), 0.5, 0.5)


@register_metric(question="Q5", better="higher", needs=_NEEDS, worst=0)
def equivalent(case: Case) -> Result:
    r"""Whether the candidate is the true equation up to the values of its constants.

    .. math:: \exists\, c \ne 0 :\; \hat F(u; c) \equiv F(u)

    1 or 0, decided by algebra, with no model. The constants are the coefficients, whatever their
    sign and inside functions too, the fractional orders, and the exponents that are not whole. None
    may vanish or merge two terms, so a spurious term gives 0. Polynomial laws are always decided.
    Where the forms differ in their functions or fractions, 1 needs a proved identity, such as
    sin(2u) = 2 sin(u) cos(u), and 0 a proof that there is none; otherwise it is undefined.
    """
    found, true = compared(case)
    laws = {law.variable: law for law in found}
    findings = [
        decide(partial(same_form, laws.pop(truth.variable), truth, complex_data(case)))
        if truth.variable in laws
        else Finding(False, f"the candidate has no law for {truth.variable}")
        for truth in true
    ]
    findings += [Finding(False, f"the truth has no law for {name}") for name in laws]
    holds = weakest(findings).holds
    note = "; ".join(dict.fromkeys(f.note for f in findings if f.holds == holds and f.note))
    if holds is None:
        raise Undefined(note)
    return Result(float(holds), note=note)


@register_metric(question="Q5", better="lower", needs=_NEEDS)
def tree_edit_distance(case: Case, *, normalized: bool = False) -> float:
    r"""The fewest nodes to insert, delete or relabel to turn one expression tree into the other.

    .. math:: \min_{e:\ \hat T \to T} |e|

    0 or more, by the APTED algorithm of Pawlik and Augsten. Every term has one node for its
    coefficient, whatever the value, and children stand in canonical order, so the way that an
    equation was written does not matter. `normalized` divides by the size of the true tree.
    """
    laws, true_laws = compared(case)
    found, true = _laws_tree(laws), _laws_tree(true_laws)
    if found.size * true.size > _MOST_NODE_PAIRS:
        raise Undefined(f"trees of {found.size} and {true.size} nodes are too large to compare")
    size = sum(expression_tree(law.rhs, unit_coefficients=True).size for law in true_laws)
    return _edit_distance(found, true) / (size if normalized else 1)


def _laws_tree(laws: tuple[Law, ...]) -> Node:
    sides = (
        (expression_tree(Sum.of(law.lhs)), expression_tree(law.rhs, unit_coefficients=True))
        for law in sorted(laws, key=lambda law: law.variable)
    )
    return Node(";", tuple(Node("=", pair) for pair in sides))


@lru_cache(maxsize=1024)
def _edit_distance(first: Node, second: Node) -> int:
    if first == second:
        return 0
    from apted import APTED
    from apted.helpers import Tree

    def copied(node: Node) -> Any:
        return Tree(node.label, *map(copied, node.children))

    return int(APTED(copied(first), copied(second)).compute_edit_distance())


@register_metric(question="Q5", better="lower", needs=_NEEDS)
def order_error(case: Case) -> Result:
    r"""The largest error in the order of a fractional derivative.

    .. math:: \max_i |\hat\beta_i - \beta_i|

    0 or more. Each fractional derivative, in time or in space, is paired with the nearest of its
    kind in the other equation, or else with the ordinary derivative next to it: u_xx for
    riesz(u, 1.5) is an error of 0.5. It is undefined where a true one has no counterpart, and
    where neither equation has any.
    """
    orders = matched(case, math.inf).orders
    sums = [part for law in case.true_laws for part in (Sum.of(law.lhs), law.rhs)]
    paired = {true for true, _ in orders}
    for factor in (factor for part in sums for factor in fractional_factors(part)):
        if factor.order not in paired:
            raise Undefined(f"the candidate has no counterpart of {factor}")
    if not orders:
        raise Undefined("no fractional derivative has a counterpart whose order could be compared")
    true, found = max(orders, key=lambda pair: abs(pair[0] - pair[1]))
    note = f"order {found:g} for {true:g}" if found != true else ""
    return Result(abs(found - true), expected=0.0, note=note)
