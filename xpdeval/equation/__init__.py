"""Equations: grammar, dialects, canonical form and symbolic calculus."""

from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.equation import Equation, as_equation
from xpdeval.equation.errors import EquationError
from xpdeval.equation.files import read_equations
from xpdeval.equation.parsing.reader import parse_sum, parse_term
from xpdeval.equation.terms import Call, Coordinate, Factor, Fractional, Group, Jet, Law, Sum, Term

__all__ = [
    "Call",
    "Coordinate",
    "Equation",
    "EquationError",
    "Factor",
    "Fractional",
    "Group",
    "Jet",
    "Law",
    "Sum",
    "Term",
    "as_equation",
    "differentiate",
    "parse_sum",
    "parse_term",
    "partial",
    "read_equations",
]
