"""The expression tree of an expanded sum, with derivatives as leaves, and its measures."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from xpdeval.equation.names import number_text
from xpdeval.equation.terms import Call, Factor, Fractional, Group, Integral, Jet, Power, Sum, Term

CONSTANT = "const"


@dataclass(frozen=True)
class Node:
    """An operation (+, *, ^, a function) or a leaf. Every coefficient has the label `CONSTANT`."""

    label: str
    children: tuple[Node, ...] = ()
    size: int = field(init=False, compare=False)
    #: The number of nodes on the longest path from the root to a leaf.
    depth: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        self.__dict__["size"] = 1 + sum(child.size for child in self.children)
        self.__dict__["depth"] = 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def branching(self) -> tuple[int, ...]:
        """The number of children of each sum and each product."""
        own = (len(self.children),) * (self.label in ("+", "*"))
        return (*own, *(count for child in self.children for count in child.branching))


def expression_tree(expression: Sum, *, unit_coefficients: bool = False) -> Node:
    """The tree as SymPy would hold it: a coefficient of 1 has no node unless `unit_coefficients`.

    >>> from xpdeval.equation import parse_sum
    >>> tree = expression_tree(parse_sum("-0.9*u*u_x + 0.1*u_xx"))
    >>> tree.size, tree.depth, tree.branching
    (8, 3, (2, 3, 2))
    """
    terms = tuple(
        _term_tree(term, unit_coefficients or value != 1 or not term.factors, unit_coefficients)
        for term, value in expression.terms
    )
    return _joined("+", terms) if terms else Node(CONSTANT)


def _joined(label: str, children: tuple[Node, ...]) -> Node:
    return children[0] if len(children) == 1 else Node(label, children)


@lru_cache(maxsize=4096)
def _term_tree(term: Term, coefficient: bool, unit_coefficients: bool) -> Node:
    factors = tuple(
        _factor_tree(factor, power, unit_coefficients) for factor, power in term.factors
    )
    return _joined("*", (Node(CONSTANT),) * coefficient + factors)


def _factor_tree(factor: Factor, power: Power, unit_coefficients: bool) -> Node:
    if isinstance(factor, Call):
        argument = expression_tree(factor.argument, unit_coefficients=unit_coefficients)
        node = Node(factor.function, (argument,))
    elif isinstance(factor, Group):
        node = expression_tree(factor.body, unit_coefficients=unit_coefficients)
    elif isinstance(factor, Integral):
        parts = (_term_tree(term, not term.factors, unit_coefficients) for term in factor.parts)
        node = Node(str(Jet(factor.function, factor.orders)), tuple(parts))
    elif isinstance(factor, Fractional):
        label = " ".join(filter(None, (factor.kind, factor.dim, factor.side)))
        node = Node(label, (Node(str(factor.operand)), Node(CONSTANT)))
    else:
        node = Node(str(factor))
    return node if power == 1 else Node("^", (node, Node(number_text(power))))
