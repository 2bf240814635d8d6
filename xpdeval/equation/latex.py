"""Equations as LaTeX, for Jupyter and for papers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xpdeval.equation.names import GREEK_NAMES, TIME, number_text
from xpdeval.equation.terms import Call, Coordinate, Factor, Group, Jet, Law, Number, Sum, Term

_COMMANDS = {f: f"\\{f}" for f in ("sin", "cos", "tan", "exp", "log", "sinh", "cosh", "tanh")}
_COMMANDS["gamma"] = r"\Gamma"


def name_latex(name: str) -> str:
    if name in GREEK_NAMES:
        return f"\\{name} "
    if re.fullmatch("[A-Za-z]", name):
        return name
    # A name is the user's text: nothing in it may act as a command or as markup.
    return r"\mathrm{" + re.sub(r"[^\w]", "?", name).replace("_", r"\_") + "}"


def _number(value: Number, digits: int | None) -> str:
    if isinstance(value, complex):
        imaginary = f"{_number(abs(value.imag), digits)} i"
        if value.real == 0:
            return "-" * (value.imag < 0) + imaginary
        sign = "-" if value.imag < 0 else "+"
        return rf"\left({_number(value.real, digits)} {sign} {imaginary}\right)"
    text = number_text(value) if digits is None else f"{value:.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else text


def _factor(factor: Factor, digits: int | None) -> str:
    if isinstance(factor, Jet):
        name = name_latex(factor.field).strip()
        return f"{name}_{{{factor.subscript}}}" if factor.orders else name
    if isinstance(factor, Coordinate):
        return factor.name
    if isinstance(factor, Group):
        return rf"\left({sum_latex(factor.body, digits)}\right)"
    if isinstance(factor, Call):
        name, inner = factor.function, sum_latex(factor.argument, digits)
        if name == "abs":
            return rf"\left|{inner}\right|"
        if name == "conj":
            return rf"\overline{{{inner}}}"
        command = _COMMANDS.get(name, rf"\operatorname{{{name}}}")
        return rf"{command}\left({inner}\right)"
    arguments = [_factor(factor.operand, digits), _number(factor.order, digits)]
    arguments += [factor.dim] if factor.dim and factor.dim != TIME else []
    arguments += [r"\mathrm{right}"] if factor.side == "right" else []
    name = factor.kind.replace("_", r"\_")
    return rf"\operatorname{{{name}}}\left({', '.join(arguments)}\right)"


def term_latex(term: Term, digits: int | None = None) -> str:
    powers = (
        _factor(factor, digits) + ("" if power == 1 else f"^{{{_number(power, digits)}}}")
        for factor, power in term.factors
    )
    return r"\,".join(powers) or "1"


def sum_latex(expression: Sum, digits: int | None = None) -> str:
    return expression.printed(lambda c: _number(c, digits), lambda t: term_latex(t, digits), r"\,")


def laws_latex(laws: Sequence[Law], digits: int | None = None) -> str:
    return _aligned([f"{_factor(law.lhs, digits)} = {sum_latex(law.rhs, digits)}" for law in laws])


def unexpanded_latex(text: str) -> str:
    """An equation that still holds ∇, set as it was written."""
    symbols = {"∇": r"\nabla ", "Δ": r"\Delta ", "·": r"\cdot ", "∂": r"\partial ", "*": r"\,"}

    def piece(match: re.Match[str]) -> str:
        if match["exponent"]:
            return f"^{{{unexpanded_latex(match['exponent'])}}}"
        if match["name"]:
            stem = match["name"].strip("`")
            return name_latex(stem) + (f"_{{{match['along']}}}" if match["along"] else "")
        if match["number"]:
            return _number(float(match["number"]), None)
        return f"_{{{match['lone']}}}" if match["lone"] else symbols[match[0]]

    pattern = (
        r"\^(?P<exponent>[\d.]+|\([^()]*\))|(?P<number>[\d.]+e[-+]?\d+)|_(?P<lone>[txyz]+)|[∇Δ·∂*]"
        r"|(?P<name>`[^`]+`|[A-Za-z][A-Za-z0-9_]*?)(?:_(?P<along>[txyz]+))?(?![A-Za-z0-9_])"
    )
    text = re.sub(r"; (?:given|fields) .*", "", text)
    return _aligned(re.sub(pattern, piece, text).split("; "))


def _aligned(lines: Sequence[str]) -> str:
    if len(lines) == 1:
        return lines[0]
    body = r" \\ ".join(line.replace(" = ", " &= ", 1) for line in lines)
    return rf"\begin{{aligned}} {body} \end{{aligned}}"
