"""Total, partial and Gateaux derivatives of sums, by the chain rule on jet space."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from xpdeval.equation.algebra import call, integrated, power, total
from xpdeval.equation.errors import MAX_ORDER, EquationError
from xpdeval.equation.names import POLYGAMMAS, SPIKES, TIME
from xpdeval.equation.terms import Call, Coordinate, Factor, Group, Integral, Jet, Leaf, Sum, Term

_ZERO, _UNIT = Sum(), Sum.of(1.0)

_SLOPES: dict[str, Callable[[Sum], Sum]] = {
    "sin": lambda a: call("cos", a),
    "cos": lambda a: -call("sin", a),
    "tan": lambda a: 1 + power(call("tan", a), 2),
    "exp": lambda a: call("exp", a),
    "log": lambda a: power(a, -1),
    "sinh": lambda a: call("cosh", a),
    "cosh": lambda a: call("sinh", a),
    "tanh": lambda a: 1 - power(call("tanh", a), 2),
    "asin": lambda a: power(1 - a * a, -0.5),
    "acos": lambda a: -power(1 - a * a, -0.5),
    "atan": lambda a: power(1 + a * a, -1),
    "asinh": lambda a: power(1 + a * a, -0.5),
    "acosh": lambda a: power(a - 1, -0.5) * power(a + 1, -0.5),
    "atanh": lambda a: power(1 - a * a, -1),
    "gamma": lambda a: call("gamma", a) * call("polygamma0", a),
    **{f: functools.partial(call, f"polygamma{n + 1}") for f, n in POLYGAMMAS.items()},
    "erf": lambda a: call("exp", -(a * a)) * (2 / math.sqrt(math.pi)),
    "abs": lambda a: call("sign", a),
    "sign": lambda a: _ZERO if a.jets else call("DiracDelta", a) * 2,
    **{f: functools.partial(call, f"DiracDelta{n + 1}") for f, n in SPIKES.items()},
}


def differentiate(expression: Sum, dim: str, *, complex_fields: bool = False) -> Sum:
    """The total derivative along `dim`.

    That of abs(u) is sign(u)*u_x, and that of sign(u) is 0, unless `complex_fields` is set.
    That of sign(x) is 2*DiracDelta(x).

    >>> u = Sum.of(Jet("u"))
    >>> print(differentiate(u * u, "x"))
    2*u*u_x
    """

    def of_leaf(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate):
            return _UNIT if leaf.name == dim else _ZERO
        if isinstance(leaf, Jet):
            return Sum.of(leaf.differentiated(dim))
        if leaf.dim != dim:
            return Sum.of(replace(leaf, operand=leaf.operand.differentiated(dim)))
        if leaf.kind == "riemann_liouville" and leaf.order + 1 <= MAX_ORDER:
            return Sum.of(replace(leaf, order=leaf.order + 1)) * (-1 if leaf.side == "right" else 1)
        where = "time" if dim == TIME else dim
        raise EquationError(f"{leaf} cannot be differentiated again in {where}.")

    def of_integral(factor: Integral) -> Sum:
        if factor.kernel is None:
            return _ZERO
        return Sum.of(replace(factor, orders=Jet("", factor.orders).differentiated(dim).orders))

    in_space = None if dim == TIME else of_integral
    return variation(expression, of_leaf, complex_fields=complex_fields, of_integral=in_space)


def partial(expression: Sum, jet: Leaf) -> Sum:
    """The derivative with respect to one jet, all others held fixed.

    For a complex field it is the derivative along a real change of the jet. A fractional
    derivative or an integral counts as a variable of its own.
    """
    return variation(expression, lambda leaf: _UNIT if leaf == jet else _ZERO, of_integral=frozen)


def frozen(_: Integral) -> Sum:
    """The change of an integral under a change at one point."""
    return _ZERO


def variation(
    expression: Sum,
    change: Callable[[Leaf], Sum],
    *,
    complex_fields: bool = False,
    of_integral: Callable[[Integral], Sum] | None = None,
) -> Sum:
    """The first-order change of the sum when each of its leaves moves by `change(leaf)`.

    An integral moves with what it holds, unless `of_integral` says otherwise.
    """

    def of_sum(part: Sum) -> Sum:
        return variation(part, change, complex_fields=complex_fields, of_integral=of_integral)

    def of_parts(factor: Integral) -> Sum:
        integrand, *kernel = map(Sum.of, reversed(factor.parts))
        by_kernel = (integrated(factor, integrand, of_sum(each)) for each in kernel)
        return total([integrated(factor, of_sum(integrand), *kernel), *by_kernel])

    def of_factor(factor: Factor) -> Sum:
        if isinstance(factor, Integral):
            return (of_integral or of_parts)(factor)
        if isinstance(factor, Group):
            return of_sum(factor.body)
        if not isinstance(factor, Call):
            return change(factor)
        argument = factor.argument
        moved = of_sum(argument)
        if not moved.terms:
            return _ZERO
        if factor.function in ("conj", "re", "im"):
            return call(factor.function, moved)
        if complex_fields and factor.function in ("abs", "sign"):
            mirrored, inverse = call("conj", argument), power(call("abs", argument), -1) * 0.5
            if mirrored != argument and factor.function == "abs":
                return (mirrored * moved + argument * call("conj", moved)) * inverse
            if mirrored != argument:
                return (moved - power(Sum.of(factor), 2) * call("conj", moved)) * inverse
        return _SLOPES[factor.function](argument) * moved

    return total(
        Sum(((term * Term(((factor, -1),)), value * exponent),)) * moved
        for term, value in expression.terms
        for factor, exponent in term.factors
        if (moved := of_factor(factor)).terms
    )
