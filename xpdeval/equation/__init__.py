"""Equations: grammar, dialects, canonical form and symbolic calculus."""

from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.errors import EquationError
from xpdeval.equation.terms import Call, Coordinate, Factor, Fractional, Group, Jet, Law, Sum, Term

__all__ = [
    "Call",
    "Coordinate",
    "EquationError",
    "Factor",
    "Fractional",
    "Group",
    "Jet",
    "Law",
    "Sum",
    "Term",
    "differentiate",
    "partial",
]
