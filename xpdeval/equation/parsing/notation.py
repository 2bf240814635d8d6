"""Typeset mathematics (Unicode, LaTeX, Leibniz's fractions) rewritten in the grammar's notation."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container

from xpdeval.equation.errors import MAX_ORDER, EquationError, too_high
from xpdeval.equation.names import GREEK, GREEK_NAMES
from xpdeval.equation.parsing.source import MASKS, SourceText

_SYMBOLS = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("·⋅∙•×∗", "*"),
    **dict.fromkeys("÷⁄∕", "/"),
    **dict.fromkeys("∣‖∥", "|"),
    **dict.fromkeys("∆△", "Δ"),
    **dict.fromkeys("\ufeff\u200b\u200c\u200d\u2060\u2061\u0302", ""),
    **dict.fromkeys("\u2028\u2029\x85", "\n"),
    **dict.fromkeys("’′", "'"),
    "\u2062": " ",
    "√": " sqrt ",
    "∫": r"\int ",
    **dict.fromkeys("⟨\u3008", r"\langle "),
    **dict.fromkeys("⟩\u3009", r"\rangle "),
    "≈": "=",
    "û": "u",
    "ᵧ": "y",
    "▽": "∇",
    "ˆ": "^",
}
_EXPONENT = "[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ᵅᵝ]+(?:[˙·][⁰¹²³⁴-⁹]+)?"
_SUBSCRIPTS = "₀-₉ₜₓᵧ"

_FUNCTIONS = (
    *("sin", "cos", "tan", "sec", "csc", "cot", "sinh", "cosh", "tanh", "coth", "sech"),
    *("arcsin", "arccos", "arctan", "exp", "log", "ln", "sqrt", "max", "min"),
)
_COMMANDS = {
    **dict.fromkeys(("cdot", "times", "ast"), "*"),
    **dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), " frac"),
    **dict.fromkeys(("vert", "lvert", "rvert", "Vert", "lVert", "rVert", "mid"), "|"),
    **dict.fromkeys(("Delta", "triangle", "bigtriangleup"), "Δ"),
    "partial": "∂",
    "nabla": "∇",
    "div": "/",
    "grad": "∇",
    "laplacian": "Δ",
    "approx": "=",
    "simeq": "=",
    **dict.fromkeys(("overline", "bar"), " overline"),
    "langle": " domain_mean(",
    "rangle": ")",
    "Re": " re",
    "Im": " im",
    "imath": " i ",
    **{name: f" {name}" for name in (*GREEK_NAMES, *_FUNCTIONS)},
    **{f"var{name}": f" {name}" for name in ("epsilon", "phi", "theta", "rho", "kappa", "sigma")},
}
_STYLES = r"math(?:bf|rm|it|sf|tt|normal)|bm|boldsymbol|text(?:rm|bf|it)?|operatorname|(?:wide)?hat"
_LAYOUT = (
    r"\\(?:begin|end)\{[a-zA-Z]+\*?\}(?:\{[lcr]+\})?|\\(?:label|tag)\{[^{}]*+\}|\\eqno[^\n]*"
    r"|\\left\\\{(?=\s*+\\begin)|\\(?:left|right)\.|\\[\[\]()]|[$&~]|\\[,;:! ]"
    r"|\\(?:q?quad|displaystyle|textstyle|nonumber|notag|rm|left|right|[bB]igg?[lrm]?)(?![a-zA-Z])"
)
_NO_CURL = "A curl has no meaning here, where every field is a scalar.", "Write its components out."


def balanced(opening: str, closing: str, depth: int = 6) -> str:
    """A pattern for a bracket and all inside it."""
    pattern = rf"\{opening}[^{opening}{closing}]{{0,400}}+\{closing}"
    for _ in range(depth):
        pattern = rf"\{opening}(?:[^{opening}{closing}]|{pattern}){{0,400}}+\{closing}"
    return pattern


def from_unicode(source: SourceText) -> SourceText:
    if source.text.isascii():
        return source

    def plain(text: str) -> str:
        folded = "".join(_SYMBOLS.get(c) or unicodedata.normalize("NFKC", c) for c in text)
        return "".join(_SYMBOLS.get(c, c) for c in folded)

    source.refuse(r"\d[¼-¾⅐-⅞]", "This is either a sum or a product.", "Write it as a decimal.")
    source.refuse(
        r"(?<=\d)\s{0,9}+[×·⋅]\s{0,9}+10[−–-]\d",
        "This is either a power of ten that lost its superscript, or a difference.",
        "Write 2e-3 for the number, or put spaces around the minus sign.",
    )
    source.refuse(r"∇\s*+×", *_NO_CURL)
    source = source.sub(_EXPONENT, lambda m: f"^{{{plain(m[0]).replace('*', '.')}}}")
    source = source.sub(f"[{_SUBSCRIPTS}]+", lambda m: f"_{{{plain(m[0])}}}")
    source = source.sub("[¼-¾⅐-⅞]", lambda m: f"({plain(m[0])})")
    source = source.sub(rf"[^\x00-\x7f{MASKS}]", lambda m: plain(m[0]))
    # A Greek letter is a whole name, though what follows may be its subscript, as in φ_t or φxx.
    return source.sub(
        rf"([{''.join(GREEK)}])(?=(?![txyz]+\b)([A-Za-z])|)",
        lambda m: f" {GREEK[m[1]]}{' ' if m[2] else ''}",
    )


def from_latex(source: SourceText) -> SourceText:
    source = source.sub(r"(?<!\\)%[^\n]*", "")
    # Wikipedia's formulas are copied in these braces.
    source = source.sub(r"(?s)\A\s*+\{\\(?:display|text)style\b(.*)\}[\s.,]*+\Z", r"\1")
    source = source.sub(r"\{\s*+\\rm\s++(\w++)\s*+\}", r"\\mathrm{\1}")
    source = source.sub(r"(?<!\s)\s++(?=[_^])", "")
    source = source.sub(r"\\\\(?:\[[\w.]+\])?", "\n").sub(_LAYOUT, " ")
    source = source.sub(r"\\([{}|_])", r"\1")
    source.refuse(
        r"\\rangle\s*+_",
        "This subscript either says what is averaged over, or is a derivative.",
        "Leave it out for the mean over the whole domain.",
    )
    source.refuse(r"\\nabla\s*+\\times", *_NO_CURL)
    if source.has(r"\\(?:nabla|grad)"):
        source = source.sub(r"\\div(?![a-zA-Z])", "∇*")
    source = _with_plain_fractions(source)
    source = source.sub(r"\\([a-zA-Z]+)", lambda m: _COMMANDS.get(m[1], m[0]))
    for _ in range(3):
        source = source.sub(rf"\\(?:{_STYLES})(?:\s*+\{{\s*+([^{{}}]*+)\}}|\s++(\w))", _styled)
        source = source.sub(r"\\(d?)dot\s*+(?:\{\s*+(\w+)\s*+\}|(\w))", _dotted)
    source = _with_plain_integrals(source)
    source.refuse(r"\\[a-zA-Z]*", "This LaTeX command is not one that an equation can hold.")
    source = source.sub(rf"sqrt\[(\d+)\]\s*+({balanced('{', '}')})", r"(\2^(1/\1))")
    source = source.sub(r"\{\s*+([A-Za-z]\w*+)\s*+\}(?=_)", r" \1")
    # LaTeX sets a power and a subscript on the same letter: u^2_x is u_x^2.
    script = r"(\{[^{}]*+\}|[txyz]+|\d+)"
    return source.sub(rf"(?<=[A-Za-z])\^{script}_{script}", r"_\2^\1")


def _with_plain_integrals(source: SourceText) -> SourceText:
    r"""\int u dx dy as domain_integral(u, x, y). Over Ω, or with dV, it names no axes."""

    def integral(match: re.Match[str]) -> str:
        axes = [] if match["domain"] else re.findall("[xyz]", match["measure"])
        return f" domain_integral({', '.join([match['body'], *axes])})"

    piece = rf"(?:[^\\=;(){{}}]|{balanced('(', ')')}|{balanced('{', '}')})"
    pattern = (
        r"(?:\\i{1,3}nt(?![a-zA-Z])\s*+){1,3}+(?:\\limits)?"
        r"(?P<domain>_\s*+(?:Omega|\{\s*+Omega\s*+\}))?+(?!\s*+[_^])"
        rf"(?P<body>{piece}{{1,400}}?)(?<![\w/])"
        r"(?P<measure>(?:d\s*+[xyz]\s*){1,3}|d\s*+(?:[AV]|Omega))(?!\w)"
    )
    for _ in range(3):  # Once for each integral inside another.
        source = source.sub(pattern, integral) if source.has(r"\\i+nt") else source
    source.refuse(
        r"\\i{1,3}nt(?![a-zA-Z])",
        "An integral is over the whole domain: it has no limits, and it ends in its dx.",
        "Write integral(u), or convolve(K, u) for a kernel K of the displacement.",
    )
    return source


def _with_plain_fractions(source: SourceText) -> SourceText:
    r"""{a \over b}, \frac12 and the physics package's \pdv[2]{u}{x}, each as \frac{a}{b}."""
    group = balanced("{", "}")
    if source.has(r"\\over\b"):
        side = rf"((?:[^{{}}]|{group}){{0,400}}?)"
        source = source.sub(rf"\{{{side}\\over\b{side}\}}", r"{\\frac{\1}{\2}}")

    def derivative(match: re.Match[str]) -> str:
        along = "".join(re.findall("[txyz]", match[3]))
        return rf" (∂_{along * int(match[1] or 1)}({match[2]}))"

    source = source.sub(rf"\\p?dv(?:\[(\d)\])?({group})((?:\{{[txyz]\}}){{1,2}})", derivative)
    part = rf"\s*+({group}|\w)"
    return source.sub(rf"\\[dt]?frac(?![a-zA-Z]|\s*+{group}\s*+\{{){part}{part}", r"\\frac{\1}{\2}")


def _styled(match: re.Match[str]) -> str:
    """A styled name stays apart from its neighbours, yet keeps the subscript that follows it."""
    after = match.string[match.end() : match.end() + 1]
    before = match.string[match.start() - 1 : match.start()]
    name = (match[1] or match[2] or "").strip()
    return f"{'' if before == '_' else ' '}{name}{' ' if after.isalnum() else ''}"


def _dotted(match: re.Match[str]) -> str:
    return f" {match[2] or match[3]}_t{'t' if match[1] else ''} "


def from_plain_typing(source: SourceText) -> SourceText:
    """MATLAB's .* and d2u/dx2 in the grammar's notation; numbers with two readings are refused."""
    source.refuse(
        r"(?<=[\d.])[ \t]{0,9}+x[ \t]{0,9}+10[ \t]{0,9}+(?:\^|\*\*)",
        "This x is either a times sign or the coordinate.",
        "Write 2e-3 for a number, or 2*x*10^-3 for the coordinate.",
    )
    source.refuse(
        r"(?<![\w.^])\d{1,20}+\.\d{1,20}+\([1-9]\d?\)",
        "This is either a product or a value with its uncertainty.",
        "Put * before the bracket, or leave it out.",
    )
    source = source.sub(r"(?<=[A-Za-z) ])\.(?=[*/^])", "")
    return source.sub(
        r"(?<![A-Za-z_])([d∂])([2-9])([A-Za-z]{1,60}+)[ \t]?/[ \t]?\1([txyz])\2\b",
        r"\1^\2 \3/\1\4^\2",
    )


def tidy_scripts(source: SourceText) -> SourceText:
    """u_{xx} and u_{2x} as u_xx, u^* as conj(u), and ∂^2_x as ∂_x^2."""
    source.refuse(
        r"(?<=[A-Za-z}])\^\{\(\d\)\}",
        "This is either a derivative or a power.",
        "Write u_{xx} for the first, and u^2 for the second.",
    )
    if source.has(r"_\{|_\d+[xyzt]"):
        source = source.sub(r"_\{([\w\s,]{0,40}+)\}", lambda m: _subscript(m[1]))
        source = source.sub(r"(?<=[A-Za-z)])_(\d\d?)([txyz])\b", lambda m: "_" + m[2] * int(m[1]))
    if source.has(r"\^\{?\s*+\*"):
        source = source.sub(r"\b([A-Za-z]\w*+)\s*+\^(?:\*|\{\s*+\*\s*+\})", r" conj(\1)")
    if source.has("[∂∇Δ]"):
        source = _tidy_operators(source)
    return source


def _tidy_operators(source: SourceText) -> SourceText:
    source.refuse(
        r"[∇Δ](?:\^\{?\d\}?)?_[txyz]+",
        "This subscript names either all of space or one axis.",
        "Leave it out for the first, and write ∂_x for the second.",
    )
    source.refuse(
        r"∂\s*+\^\s*+[{(]?\s*+(?:\d*+\.\d|[A-Za-z]++\s*+[})]?\s*+[A-Za-z])",
        "A derivative of fractional order has several definitions.",
        "Write caputo(u, a), riemann_liouville(u, a), caputo(u, a, x) or riesz(u, a).",
    )

    def ordered(match: re.Match[str]) -> str:
        """In ∂^2_{xx}, the power counts the letters; in ∂^2_x it repeats the one."""
        along, power = match["along"], match["power"]
        counts = len(along) > 1 and power.strip("^{ }") == str(len(along))
        return f"∂_{along} " if counts else f"∂_{along}{power} "

    power = r"(?P<power>\^(?:\d++|\{[^{}]*+\}))"
    source = source.sub(rf"∂\s*+{power}\s*+_(?P<along>[txyz]+)", ordered)
    return source.sub(rf"∂_(?P<along>[txyz]{{2,}}+)\s*+{power}", ordered)


def _subscript(text: str) -> str:
    letters = re.sub(r"[\s,]", "", text)
    return f"_{letters} " if letters else " "


_ORDER = r"(?:\s*+(?:\^|\*\*)\s*+(?:\d++|\{\s*+\d++\s*+\}))?+"
_STEP = rf"[∂d]\s*+[txyz](?![a-ce-zA-Z0-9_]){_ORDER}"
_BELOW = rf"(?:{_STEP}\s*+){{0,11}}{_STEP}"
_ARGUMENTS = r"(?:\{?\s*+\([txyz,\s]++\)\s*+\}?)?+"
_OPERAND = rf"(?:[A-Za-z{MASKS}]\w{{0,60}}+|{balanced('(', ')')})\s*+{_ORDER}{_ARGUMENTS}"
_MARK = rf"(?P<mark>∂|d)(?P<order>{_ORDER})\s*+"
_LEIBNIZ = (
    rf"frac\s*+\{{\s*+{_MARK}(?P<body>(?:[^{{}}]|{balanced('{', '}')}){{0,400}}+)\}}"
    rf"\s*+\{{\s*+(?P<below>{_BELOW})\s*+\}}",
    rf"\(\s*+{_MARK}(?P<body>{_OPERAND})?\s*+\)\s*+/\s*+\(\s*+(?P<below>{_BELOW})\s*+\)",
    rf"{_MARK}(?P<body>{_OPERAND})?\s*+/\s*+(?P<open>\(\s*+)?(?P<below>{_BELOW})(?(open)\s*+\))",
)


def from_leibniz(source: SourceText, names: Container[str]) -> SourceText:
    """∂²u/∂x² and its kin as (∂_xx(u)). A "dx" among the user's `names` is left alone."""
    if not source.has(r"[/{(]\s*+[∂d]\s*+[txyz]"):
        return source

    def derivative(match: re.Match[str]) -> str:
        if match["below"] in names:
            return match[0]
        order = int(re.sub(r"\D", "", match["order"])[:9] or 1)
        steps = re.findall(r"([txyz])[\s^*{]*(\d{0,9})", match["below"])
        below = sum(int(count or 1) for _, count in steps)
        if max(order, below) > MAX_ORDER:
            raise too_high()
        if order != below:
            raise EquationError(f"This derivative has order {order} above and {below} below.")
        operator = "∂_" + "".join(dim * int(count or 1) for dim, count in steps)
        body = (match["body"] or "").strip()
        return f" ({operator}({body}))" if body else f" {operator} "

    for _ in range(4):  # Once for each derivative inside another's numerator.
        before = source.text
        for pattern in _LEIBNIZ:
            source = source.sub(pattern, derivative)
        if source.text == before:
            break
    return source
