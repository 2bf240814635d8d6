"""What each discovery tool prints, translated into the one grammar.

A dialect is recognised by marks that no other notation has; otherwise `format=` names it.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable

from xpdeval.equation.errors import EquationError
from xpdeval.equation.names import TIME
from xpdeval.equation.parsing.notation import (
    from_latex,
    from_leibniz,
    from_plain_typing,
    from_unicode,
    tidy_scripts,
)
from xpdeval.equation.parsing.scope import NUMBER, Context
from xpdeval.equation.parsing.source import MASKS, SourceText
from xpdeval.equation.parsing.sympy_latex import with_operands_bracketed


def _pysindy(source: SourceText, known: Context) -> SourceText:
    """(u)' = 0.1 u_11 + -1.0 uu_1, where a digit counts a space axis."""
    source.refuse(
        r"\(\w+\)\[k\+1\]", "This is a map in discrete time, not a differential equation."
    )
    if source.has(r"\)'\s*+="):
        source.refuse(
            r"(?<=\w)_[1-3]*+t[t1-3]*+\b",
            "A time derivative stands on the right of a first-order equation.",
            "With implicit_terms=True, pysindy 2.1 labels space derivatives t too, so these names "
            "cannot be trusted. Refit without it, or write the equation out.",
        )
    source = source.sub(r"\((\w++)\)'(?=\s*+=)", r"\1_t")
    # A library's constant feature is named 1, and products of libraries keep it: 0.3 1 u_11.
    source = source.sub(r"(?<=[\w)]) ++1(?![\d.^]|[eE][-+]?\d| *+\*\*)", " ")
    if source.has(r"x\d") and known.names.isdisjoint(re.findall(r"x\d+", source.text)):
        laws = len(re.findall(r"x\d+_t\s*+=", source.text))
        if laws and known.fields and laws < len(known.fields):
            source.refuse(
                r"x\d+",
                f"pysindy's default names do not say which of {', '.join(known.fields)} this is.",
                "Fit with feature_names=[...], or pass fields= with just the fitted ones.",
            )
        source = source.sub(r"x(\d{1,3})", lambda m: f" {known.field(int(m[1]))}")

    def derivative(match: re.Match[str]) -> str:
        stem, digits = match[1], match[2]
        # A field may itself be called u_1, whose derivative is then u_1_1.
        if any(match[0].endswith(name) for name in own if "_" in name):
            return match[0]
        return f"{stem}_" + "".join(known.axis(int(d) - 1, match[0]) for d in digits)

    own = {*known.names, *re.findall(r"\b(\w+)_t\s*+=", source.text)}
    return source.sub(r"(?<![A-Za-z_])([A-Za-z`][\w`]{0,80})_([1-9]++)\b", derivative)


def _epde(source: SourceText, known: Context) -> SourceText:
    """du/dx1{power: 1.0}, where axis 0 is time; a system is set in a brace of / | \\."""

    def axis(index: float, written: str) -> str:
        return TIME if index == 0 else known.axis(int(index) - 1, written)

    def token(match: re.Match[str]) -> str:
        name = match[1]
        given = dict(re.findall(rf"(\w+):\s*(-?{NUMBER})", match[2]))
        if "power" not in given or set(given) - {"power", "dim", "freq", "value"}:
            raise EquationError(f"The EPDE token {name} has parameters that are not understood.")
        dim = axis(float(given["dim"]), name) if "dim" in given else None
        if found := re.fullmatch(r"d(?:\^(\d\d?))?(\w+)/dx(\d)(?:\^(\d\d?))?", name):
            if found[1] != found[4]:
                raise EquationError("This derivative's orders above and below differ.")
            base = f"{found[2]}_{axis(int(found[3]), name) * int(found[1] or 1)}"
        elif name in ("sin", "cos") and dim and "freq" in given:
            base = f"{name}({given['freq']}*{dim})"
        elif name == "const" and "value" in given:
            base = f"({given['value']})"
        elif dim and "freq" not in given and re.fullmatch(r"[txyz](_?\d)?", name):
            base = dim
        elif len(given) > 1 or not name.isidentifier():
            raise EquationError(f"The EPDE token {name} is a custom one.\nWrite that factor out.")
        else:
            base = name
        return base if float(given["power"]) == 1 else f"{base}^({given['power']})"

    source.refuse(r"dim: (?![0-9](?:\.0*+)?[,}])", "An EPDE axis is a small whole number.")
    source = source.sub(r"(?m)^[ \t]*+\{['(].*$|^[ \t]*+[/|\\] ", "")
    if source.has(r"\\frac"):  # Its latex_form.
        source = source.sub(
            r"(?<![A-Za-z])x_(?:(\d)|\{(\d)(?:\.0)?\})", lambda m: axis(int(m[1] or m[2]), m[0])
        )
    else:
        source = source.sub(r"(?<![\w^/])([A-Za-z][\w^/]*+)\{([^{}]*+)\}", token)
    if not source.has(r"(?:_|\\partial )t+\b"):
        raise source.error(
            0,
            len(source.text),
            "There is no time derivative, so this is not an evolution equation.",
            "In EPDE's output axis 0 is time. Old versions count from 1: lower each index by one.",
        )
    return source


def _discover(source: SourceText, known: Context) -> SourceText:
    """diff2(u1,x1) and mul_t(...): fields and axes count from 1."""
    source = source.sub(r"\b([A-Za-z]+\d?)_t(?=\()", r"\1")
    # A last _2 or _3 counts the data's dims, and does not change the derivative.
    source = source.sub(r"\b[Dd]iff(\d?)(?:_[23])?(?:_t)?(?=\()", r"diff\1")
    source = source.sub(
        r"\bu(\d)\b", lambda m: m[0] if m[0] in known.names else known.field(int(m[1]) - 1)
    )
    return source.sub(r"\bx(\d)\b", lambda m: known.axis(int(m[1]) - 1, m[0]))


def _sga(source: SourceText, known: Context) -> SourceText:
    """(u d^2 x) is u_xx, and ( ^3 u) is u^3."""
    source = source.sub(r" d(\^2)? ([txyz])\)", lambda m: ")_" + m[2] * (2 if m[1] else 1))
    return source.sub(r"\( ?\^([23]) ", lambda m: " square(" if m[1] == "2" else " cube(")


def _wsindy(source: SourceText, known: Context) -> SourceText:
    """u^{1,2}_{x} is (u*v^2)_x: a power for each field, then the derivative of the product."""

    def product(match: re.Match[str]) -> str:
        powers = [(k, int(p)) for k, p in enumerate(match["powers"].split(",")) if int(p)]
        if match["frequency"] and [p for _, p in powers] == [int(match["frequency"])]:
            powers = [(powers[0][0], 1)]  # The tag of cos(2*u) is cos(2u^{2}).
        factors = (f"`{known.field(k).strip('`')}`^{p}" for k, p in powers or [(0, 0)])
        return f"{match['frequency'] or ''}({'*'.join(factors)})"

    frequency = r"(?:(?:(?<=sin\()|(?<=cos\())(?P<frequency>\d{1,9}))?"
    return source.sub(rf"{frequency}u\^\{{(?P<powers>\d{{1,9}}(?:,\s*\d{{1,9}})*)\}}", product)


def _pysr(source: SourceText, known: Context) -> SourceText:
    """y = (x₂ * 0.1), where y is the target and x₂ the column x2."""
    source = source.sub(r"\A\s*+y\s*+=", "")
    return source.sub(
        r"\bx_\{(\d++)\}", lambda m: f"x{m[1]}" if f"x{m[1]}" in known.names else m[0]
    )


def _py_pde(source: SourceText, known: Context) -> SourceText:
    """Its shorthands are replaced as text, so ∇²u**2 is laplace(u)**2."""
    square = r"(?:\^\{2\}|\*\*2)"
    source = source.sub(rf"\|\s*+∇\s*+(\w++)\s*+\|{square}(?![\d.])", r" gradient_squared(\1)")
    source = source.sub(rf"∇{square}\s*+(\w++)(?!\()", r" laplace(\1)")
    return source.sub(rf"∇{square}\s*+\(", " laplace(")


def _pde_read(source: SourceText, known: Context) -> SourceText:
    """(D_x^2 U), as PDE-READ and PDE-LEARN print it."""
    return source if "U" in known.names else source.sub(r"\bU\b", lambda _: known.field(0))


def _term_list(source: SourceText, known: Context) -> SourceText:
    """A line of "term: coefficient" for each term, where b is the constant."""

    def line(match: re.Match[str]) -> str:
        term = match[1].strip()
        constant = term in ("b", "bias", "const") and term not in known.names
        return f" + ({match[2].strip().rstrip(',')})*({1 if constant else term})"

    source.refuse(r"(?m)^[^:\n]*+(?<=\S)$", "Each line of a term list is 'term: coefficient'.")
    return source.sub(r"(?m)^([^:\n]++):([^:\n]++)$", line).sub(r"\n", " ")


def _sympy(source: SourceText, known: Context) -> SourceText:
    source = source.sub(r"\A\s*+[\[(](?=Eq\()|(?<=\))\]\s*+\Z", "")
    return source if "E" in known.names else source.sub(r"(?<![\w.])E\b", "exp(1)")


# Each format's translation, and the marks that it is recognised by.
_DIALECTS: dict[str, tuple[Callable[[SourceText, Context], SourceText], str]] = {
    "epde": (_epde, r"\{power: |\A(?!(?s:.)*(?:_\{?|\\partial )t)(?s:.)*\\partial x_0[}^]"),
    "pysindy": (
        _pysindy,
        r"\(\w++\)(?:'|\[k\+1\])\s*+=|\A(?![^=*]*+[=*]).*?\d\.\d++ [\w^ ()]{1,80}_[123]+\b",
    ),
    "term-list": (_term_list, r"\A\s*+[^=:\n\\{]++:[^=:\n]++(?:\n|\Z)"),
    "wsindy": (_wsindy, r"u\^\{(?:1|\d++(?:,\d++)++)\}_\{t+\}\s*+="),
    "discover": (
        _discover,
        # PySR's pow(x0, x1) has a comma before a numbered x too, but no numbered field.
        r"(?s)\A(?=.*?,\s*+x\d\)(?<!\(x\d,x\d\)))(?=.*?\bu\d\b)"
        rf"|\A\s*+-?{NUMBER} \* (?:\w++\()*+u1\b[^=]*+\Z",
    ),
    "sga-pde": (_sga, r"(?s)\A(?!.*\\).*?(?:[\w)] d(?:\^2)? [txyz]\)|\( ?\^[23] )"),
    "pde-read": (_pde_read, r"\bD_[txyz](?:\^\d++)? U\b"),
    "pde-learn": (_pde_read, ""),
    "sympy": (_sympy, r"\b(?:Eq|Derivative)\("),
    "pysr": (_pysr, r"x_\{\d++\}|\A\s*+y\s*+=.*\bx\d"),
    "py-pde": (_py_pde, ""),
    **dict.fromkeys(("plain", "unicode", "latex", "pde-find", "deepymod"), (lambda s, _: s, "")),
}


def _recognised(source: SourceText) -> str:
    return next(
        (name for name, (_, marks) in _DIALECTS.items() if marks and source.has(marks)), "plain"
    )


def _named(format: str) -> str:
    name = str(format).lower().replace("_", "-")
    name = {"sindy": "pysindy", "sga": "sga-pde", "tex": "latex", "pypde": "py-pde"}.get(name, name)
    if name not in _DIALECTS:
        near = difflib.get_close_matches(name, _DIALECTS, n=1)
        hint = f"Did you mean {near[0]!r}? " if near else ""
        raise EquationError(f"Unknown format {format!r}. {hint}Formats: {', '.join(_DIALECTS)}.")
    return name


_GAP = r"(?:[\s&~]|\\[,;: ]|\\q?quad){0,40}+"
_COORDINATES = r"(?:[txyz]|\([txyz, ]{1,12}+\))"
_BELOW = r"(?:[<>≤≥]|\\[lg]eq?(?![a-z]))"
_RANGE = (
    rf"(?:{_COORDINATES} ?(?:∈|\\in(?![a-z]))|\\(?:text|mbox)\{{ ?(?:in|on) ?\}})[^=\n$]{{1,60}}?"
    rf"|(?:[-\w.\\]{{1,9}} ?{_BELOW} ?)?[txyz] ?{_BELOW} ?[-\w.\\]{{1,9}}?"
)


def _without_trimmings(source: SourceText) -> SourceText:
    """What a paper sets after an equation: the ranges of its coordinates, and its number."""
    source = source.sub(rf"(?<=[^\d\s])\s?[.,]{_GAP}\(\d++(?:\.\d++)?[a-z]?\)\s*+\Z", "")
    if source.has(r"[<>≤≥∈]|\\(?:in|[lg]eq?|text|mbox)\b"):
        start = r"(?:,|\\q?quad)"
        near_the_end = r"(?=(?s:.){0,150}+\Z)"
        end = r"(?=[\s.,]*+(?:\$++|\\\]|\\end\{\w++\*?\})?\s*+\Z)"
        ranges = rf"(?:{start}{_GAP}(?:{_RANGE})\s*+){{1,4}}"
        source = source.sub(rf"(?={start}){near_the_end}{ranges}{end}", "")
    return source


# A polynomial law as `str` prints it has no dialect's marks, and nothing for a rule to rewrite.
_OPERAND = rf"(?:{NUMBER}|[A-Za-z]++(?:_[txyz]++)?+)"
_POLYNOMIAL = re.compile(
    rf"(?:[A-Za-z]++_t++ ?= ?)?(?:- ?)?{_OPERAND}(?:(?: ?[-+] ?-?| \* |\*\*?|\^){_OPERAND})*+"
)


def translate(
    text: str,
    format: str | None,
    known: Context,
    in_letters: Callable[[SourceText], SourceText] | None = None,
) -> SourceText:
    """The text in the grammar's own notation. `in_letters` brings its axes to x, y and z."""
    source = SourceText(text, text)
    if format is None and in_letters is None and _POLYNOMIAL.fullmatch(text):
        return source
    source.refuse(f"[{MASKS}]", "This character has no meaning in an equation.")
    source = source.masked().sub(r"\r\n?", "\n")
    source = in_letters(source) if in_letters else source
    source.refuse(
        r"\b(?:tensor|array)\(\[|\A\s*+\[[-+\d\s.,eE\[\]]++\Z",
        "These are coefficients without term names.",
        "Pass (names, coefficients), with the names in the library's order.",
    )
    source = from_unicode(_without_trimmings(source))
    name = _recognised(source) if format is None else _named(format)
    source = _DIALECTS[name][0](source, known)
    source = source.masked()  # A dialect may write a field's name that needs quoting.
    if name == "latex" or source.has(r"[\\$]"):
        source = from_latex(with_operands_bracketed(source))
    source = source.sub(r"\b(?:np|numpy|math|sp|sympy|torch|jnp)\.(?=[A-Za-z])", "")
    source.refuse(
        r"(?m)(?<=[\w)}])[ \t]{1,40}+\(\d++(?:\.\d++)?[a-z]?\)[ \t]*+$",
        "This is either a factor or the equation's number in a paper.",
        "Remove it, or put * before it.",
    )
    return from_leibniz(tidy_scripts(from_plain_typing(source)), known.names)
