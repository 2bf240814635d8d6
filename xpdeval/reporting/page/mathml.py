"""Equations as MathML, which browsers set with no script and no font to fetch."""

from __future__ import annotations

import html
from collections.abc import Iterator

import sympy
from sympy.printing.mathml import MathMLPresentationPrinter
from sympy.printing.precedence import PRECEDENCE

from xpdeval.equation.names import SPACE
from xpdeval.equation.symbolic import to_sympy
from xpdeval.equation.terms import ONE, Law, Sum

_THIN_SPACE = '<mspace width="0.17em"></mspace>'


def mathml_terms(law: Law) -> Iterator[str]:
    """The left-hand side, then each term with its sign, so that a long law can wrap."""
    yield _printed(Sum.of(law.lhs)) + '<mo form="infix">=</mo>'
    for index, (term, value) in enumerate(law.rhs.terms or [(ONE, 0.0)]):
        sign, size = ("−", -value) if (value.real or value.imag) < 0 else ("+" * bool(index), value)
        parts = [Sum.of(part) for part in (size, term) if part not in (1, ONE)] or [Sum.of(1.0)]
        operator = sign and f'<mo form="{"infix" if index else "prefix"}">{sign}</mo>'
        yield operator + _THIN_SPACE.join(map(_printed, parts))


def _printed(part: Sum) -> str:
    """With subscripts for derivatives, and five digits. SymPy's printer does not escape names."""
    expression = to_sympy(part, dims=SPACE)
    shown = {n: sympy.Float(f"{float(n):.5g}") for n in expression.atoms(sympy.Float)}
    for jet in part.jets:
        name = "_".join([html.escape(jet.field, quote=False), *jet.subscript])
        shown[to_sympy(Sum.of(jet), dims=SPACE)] = sympy.Symbol(name)
    # Chrome does not draw the element that SymPy uses for an overline.
    expression = expression.xreplace(shown).replace(sympy.conjugate, sympy.Function("conj"))
    printer = MathMLPresentationPrinter({"mul_symbol_mathml_numbers": "×"})
    text = printer.parenthesize(expression, PRECEDENCE["Add"]).toxml().replace(">-", ">−")
    return text.replace("<mo>&InvisibleTimes;</mo>", _THIN_SPACE).replace("<mo> </mo>", "")
