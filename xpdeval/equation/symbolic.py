"""To and from SymPy. SymPy is never handed text: expressions are built and read node by node."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from xpdeval.equation.errors import MAX_NESTING, EquationError, too_deep
from xpdeval.equation.names import POLYGAMMAS, SPACE, SPIKES, TIME, number_text
from xpdeval.equation.terms import (
    Call,
    Coordinate,
    Factor,
    Fractional,
    Group,
    Integral,
    Number,
    Sum,
)

_SYMPY_NAMES = {"abs": "Abs", "conj": "conjugate"}


def _applied(function: str, argument: Any, **options: bool) -> Any:
    if function in SPIKES:
        return sympy.DiracDelta(argument, *filter(None, [SPIKES[function]]))
    if function in POLYGAMMAS:
        return sympy.polygamma(POLYGAMMAS[function], argument, **options)
    return getattr(sympy, _SYMPY_NAMES.get(function, function))(argument, **options)


def value_of(function: str, number: Number) -> complex:
    """A special function of one number. At a pole it raises ValueError, as `math` does."""
    # mpmath's recurrence for polygamma takes a step for each unit below zero.
    if not (abs(number) < 1e100 and number.real > -1000):
        raise EquationError(f"{function}({number_text(number)}) is out of range.")
    value = _applied(function, sympy.sympify(number), evaluate=False).evalf(17)
    if not value.is_finite:
        raise ValueError(f"{function} has a pole at {number}.")
    return complex(value)


def to_sympy(
    expression: Sum, *, digits: int | None = None, dims: Sequence[str] | None = None
) -> sympy.Expr:
    """The sum with a symbol for each jet or, given `dims`, with functions and their derivatives.

    With `digits`, a number is the fraction that so many of its digits spell.
    """

    def number(value: Number) -> sympy.Expr:
        if isinstance(value, complex):
            return number(value.real) + sympy.I * number(value.imag)
        if digits or (value == int(value) and abs(value) < 1e15):
            return sympy.Rational(f"{value:.{digits or 17}g}")
        return sympy.Float(value)

    def of_factor(factor: Factor) -> sympy.Expr:
        if isinstance(factor, Call):
            return _applied(factor.function, of_sum(factor.argument))
        if isinstance(factor, Group):
            return of_sum(factor.body)
        if dims is None:
            return sympy.Symbol(str(factor), real=True)
        if isinstance(factor, Coordinate):
            return sympy.Symbol(factor.name)
        if isinstance(factor, Integral):
            whole = sympy.Function(factor.function)(*map(of_sum, map(Sum.of, factor.parts)))
            along = [(sympy.Symbol(dim), n) for dim, n in factor.orders]
            return sympy.Derivative(whole, *along) if along else whole
        if isinstance(factor, Fractional):
            where = map(sympy.Symbol, (factor.dim, factor.side) if factor.dim else ())
            return sympy.Function(factor.kind)(of_factor(factor.operand), factor.order, *where)
        field = sympy.Function(factor.field)(*map(sympy.Symbol, (*dims, TIME)))
        steps = [(sympy.Symbol(dim), n) for dim, n in factor.orders]
        return sympy.Derivative(field, *steps) if steps else field

    def of_sum(part: Sum) -> sympy.Expr:
        return sympy.Add(
            *(
                sympy.Mul(number(value), *(of_factor(f) ** number(p) for f, p in term.factors))
                for term, value in part.terms
            )
        )

    return of_sum(expression)


def _of_coordinates(function: Any) -> bool:
    return all(getattr(argument, "name", None) in (TIME, *SPACE) for argument in function.args)


def sympy_text(expression: Any, params: Container[str], depth: int = 0) -> str:
    """A SymPy expression or equality in the grammar's notation, at full precision."""
    if depth > 2 * MAX_NESTING:
        raise too_deep()

    def text(part: Any) -> str:
        return sympy_text(part, params, depth + 1)

    if isinstance(expression, sympy.Equality):
        return f"{text(expression.lhs)} = {text(expression.rhs)}"
    if isinstance(expression, sympy.Symbol):
        # A symbol called I is not the imaginary unit.
        name = str(expression.name)
        return f"`{name}`" if name in ("i", "I", "e", "pi") and name not in params else name
    if isinstance(expression, AppliedUndef) and _of_coordinates(expression):
        return f"`{expression.name}`"
    if isinstance(expression, sympy.Expr) and expression.is_number and expression.is_Atom:
        if not expression.is_finite:
            raise EquationError(f"{expression} is not a finite number.")
        value = complex(expression)
        return f"({number_text(value if value.imag else value.real)})"
    if isinstance(expression, sympy.Derivative):
        steps = ", ".join(f"({text(dim)}, {count})" for dim, count in expression.variable_count)
        return f"diff({text(expression.expr)}, {steps})"
    if isinstance(expression, sympy.Add):
        return f"({' + '.join(map(text, expression.args))})"
    if isinstance(expression, sympy.Mul):
        return "*".join(map(text, expression.args))
    if isinstance(expression, sympy.Pow):
        return f"pow({text(expression.base)}, {text(expression.exp)})"
    # PySR exports greater, cond, relu, min and max as Piecewise, and atanh with a wrapped argument.
    if isinstance(expression, sympy.StrictGreaterThan | sympy.StrictLessThan):
        return f"greater({text(expression.gts)}, {text(expression.lts)})"
    if isinstance(expression, sympy.GreaterThan | sympy.LessThan):
        return f"(1 - {text(expression.negated)})"
    if isinstance(expression, sympy.Piecewise) and expression.args[-1].cond is sympy.true:
        (value, where), *others = expression.args
        return f"({text(where)}*{text(value)} + {text(~where)}*{text(sympy.Piecewise(*others))})"
    if isinstance(expression, sympy.atanh):
        wrapped = expression.args[0] + 1
        if isinstance(wrapped, sympy.Mod) and wrapped.args[1] == 2:
            return f"atanh_clip({text(wrapped.args[0] - 1)})"
    if isinstance(expression, sympy.Piecewise):
        raise EquationError("This Piecewise leaves some values open. End it with (value, True).")
    if isinstance(expression, sympy.Heaviside):
        return f"Heaviside({text(expression.args[0])})"
    if isinstance(expression, sympy.Function | sympy.Max | sympy.Min):
        return f"{type(expression).__name__}({', '.join(map(text, expression.args))})"
    raise EquationError(f"SymPy's {type(expression).__name__} cannot stand in an equation.")
