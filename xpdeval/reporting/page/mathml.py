"""Equations as MathML, which browsers set with no script and no font to fetch."""

from __future__ import annotations

from collections.abc import Iterator

from xpdeval.equation import Equation
from xpdeval.equation.names import GREEK
from xpdeval.equation.terms import Call, Coordinate, Factor, Group, Jet, Sum, Term
from xpdeval.reporting.page.markup import Markup, joined, tag

_LETTERS = {name: letter for letter, name in reversed(GREEK.items())}
_DIGITS = 5
_THIN = tag("mspace", width="0.17em")


def equation_markup(equation: Equation) -> Markup:
    """A line for each law. Each term is a `math` of its own, so that a long law can wrap."""
    lines = []
    for law in equation.laws:
        pieces = [joined(_factor(law.lhs), tag("mo", "=", form="infix")), *_terms(law.rhs)]
        maths = [[tag("math", piece), Markup("<wbr>")] for piece in pieces]
        lines.append(tag("div.law", maths, role="math", aria_label=f"{law.lhs} = {law.rhs}"))
    return joined(lines)


def _terms(expression: Sum) -> Iterator[Markup]:
    if not expression.terms:
        yield tag("mn", "0")
    for index, (term, value) in enumerate(expression.terms):
        lone = value.real if not value.imag else value.imag if not value.real else 0
        size = -value if lone < 0 else value
        sign = tag("mo", "−" if lone < 0 else "+", form="infix" if index else "prefix")
        parts = [_number(size)] * (size != 1 or not term.factors) + _factors(term)
        yield joined(sign if index or lone < 0 else None, Markup(_THIN.join(parts)))


def _factors(term: Term) -> list[Markup]:
    return [
        _factor(factor) if power == 1 else tag("msup", _factor(factor), _number(power))
        for factor, power in term.factors
    ]


def _factor(factor: Factor) -> Markup:
    if isinstance(factor, Jet):
        name = tag("mi", _LETTERS.get(factor.field, factor.field))
        below = tag("mrow", [tag("mi", letter) for letter in factor.subscript])
        return tag("msub", name, below) if factor.orders else name
    if isinstance(factor, Coordinate):
        return tag("mi", factor.name)
    if isinstance(factor, Group):
        return _fenced(joined(_terms(factor.body)))
    if isinstance(factor, Call):
        inner = joined(_terms(factor.argument))
        if factor.function == "abs":
            return _fenced(inner, "||")
        return tag("mrow", tag("mi", factor.function), _fenced(inner))
    arguments = [_factor(factor.operand), _number(factor.order)]
    arguments += [tag("mi", factor.dim)] * (factor.dim not in (None, "t"))
    arguments += [tag("mi", "right")] * (factor.side == "right")
    return tag("mrow", tag("mi", factor.kind), _fenced(Markup(tag("mo", ",").join(arguments))))


def _fenced(inner: Markup, fences: str = "()") -> Markup:
    left, right = (tag("mo", fence, stretchy="false", lspace=0, rspace=0) for fence in fences)
    return tag("mrow", left, tag("mrow", inner), right)


def _number(value: complex) -> Markup:
    if value.imag:
        imaginary = [None if abs(value.imag) == 1 else _number(abs(value.imag)), tag("mi", "i")]
        if not value.real and value.imag > 0:
            return tag("mrow", imaginary)
        sign = tag("mo", "−" if value.imag < 0 else "+")
        return _fenced(joined(_number(value.real), sign, imaginary))
    mantissa, _, exponent = f"{value.real:.{_DIGITS}g}".partition("e")
    number = tag("mn", mantissa.replace("-", "−"))
    if not exponent:
        return number
    power = tag("msup", tag("mn", 10), _number(int(exponent)))
    return tag("mrow", number, tag("mo", "×", lspace="0.1em", rspace="0.1em"), power)
