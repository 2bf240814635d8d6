"""Complex fields as pairs of real ones, so that one real calculus serves every equation."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xpdeval.equation.algebra import call, power, under_integral
from xpdeval.equation.budget import Undecided
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.terms import (
    Call,
    Factor,
    Fractional,
    Group,
    Integral,
    Jet,
    Law,
    Power,
    Sum,
    inside,
)
from xpdeval.equation.variational import net, product


def part_names(field: str) -> tuple[str, str]:
    return f"re({field})", f"im({field})"


def complex_fields(laws: Sequence[Law], known: Collection[str] = ()) -> frozenset[str]:
    """The fields that cannot stay real: those `known`, and those that their laws make complex."""
    found = set(known)
    for law in laws:
        for factor in law.rhs.walk():
            if isinstance(factor, Call) and factor.function in ("conj", "re", "im"):
                inner = factor.argument.lone_factor
                found |= {inner.field} if isinstance(inner, Jet) else set()
    while more := {law.variable for law in laws if _may_be_complex(law.rhs, found)} - found:
        found |= more
    return frozenset(found)


def _may_be_complex(expression: Sum, fields: Collection[str]) -> bool:
    def of_factor(factor: Factor) -> bool:
        if (body := inside(factor)) is not None:
            real = isinstance(factor, Call) and factor.function in ("abs", "re", "im")
            return not real and _may_be_complex(body, fields)
        if isinstance(factor, Integral):
            return any(_may_be_complex(Sum.of(part), fields) for part in factor.parts)
        return isinstance(factor, Jet | Fractional) and jet_of(factor).field in fields

    return any(c.imag or any(of_factor(f) for f, _ in t.factors) for t, c in expression.terms)


def real_parts(expression: Sum, fields: Collection[str]) -> tuple[Sum, Sum]:
    """The real and imaginary parts, in the fields `re(u)` and `im(u)` for each complex u."""
    pieces = []
    for term, value in expression.terms:
        piece = Sum.of(value)
        for factor, exponent in term.factors:
            piece = product(piece, _raised(factor, exponent, fields))
        pieces.append(piece)
    return _split(net(pieces))


def _split(expression: Sum) -> tuple[Sum, Sum]:
    terms = expression.terms
    return Sum.collect((t, c.real) for t, c in terms), Sum.collect((t, c.imag) for t, c in terms)


def _raised(factor: Factor, exponent: Power, fields: Collection[str]) -> Sum:
    if isinstance(factor, Call) and factor.function == "abs":
        real, imaginary = real_parts(factor.argument, fields)
        if imaginary.terms or exponent % 2 == 0:
            return _power(product(real, real) + product(imaginary, imaginary), exponent / 2)
        return power(call("abs", real), exponent)
    real, imaginary = _parts(factor, fields)
    if not imaginary.terms:
        return _power(real, exponent)
    if not isinstance(exponent, int):
        raise Undecided(f"a fractional power of the complex {factor} has no single value")
    if exponent > 0:
        return _power(real + imaginary * 1j, exponent)
    square = product(real, real) + product(imaginary, imaginary)
    return product(_power(real - imaginary * 1j, -exponent), power(square, exponent))


def _power(base: Sum, exponent: Power) -> Sum:
    """As `power`, but an expansion is charged to the work budget."""
    if exponent < 2 or exponent != int(exponent) or len(base.terms) < 2:
        return power(base, exponent)
    return product(_power(base, exponent - 1), base)


def _parts(factor: Factor, fields: Collection[str]) -> tuple[Sum, Sum]:
    if isinstance(factor, Jet | Fractional) and (field := jet_of(factor).field) in fields:
        real_name, imaginary_name = part_names(field)
        return Sum.of(with_field(factor, real_name)), Sum.of(with_field(factor, imaginary_name))
    if isinstance(factor, Integral):
        whole = under_integral(factor, lambda part: net(real_parts(part, fields), (1.0, 1j)))
        return _split(whole)
    if isinstance(factor, Group):
        return real_parts(factor.body, fields)
    if not isinstance(factor, Call):
        return Sum.of(factor), Sum()
    a, b = real_parts(factor.argument, fields)
    match factor.function:
        case "conj":
            return a, -b
        case "re":
            return a, Sum()
        case "im":
            return b, Sum()
        case name if not b.terms:
            return call(name, a), Sum()
        case "exp":
            return call("exp", a) * call("cos", b), call("exp", a) * call("sin", b)
        case "sin":
            return call("sin", a) * call("cosh", b), call("cos", a) * call("sinh", b)
        case "cos":
            return call("cos", a) * call("cosh", b), -call("sin", a) * call("sinh", b)
    raise Undecided(f"{factor} cannot be split into real and imaginary parts")
