"""The printed text of an equation, typeset as LaTeX for Jupyter and for papers."""

from __future__ import annotations

import re

from xpdeval.equation.names import GREEK_NAMES, Axes, number_text

_SYMBOLS = {"∇": r"\nabla ", "Δ": r"\Delta ", "·": r"\cdot ", "∂": r"\partial ", "*": r"\,"}
_BRACKETS = {
    "": (r"\left(", r"\right)"),
    "^": ("^{", "}"),
    "abs": (r"\left|", r"\right|"),
    "conj": (r"\overline{", "}"),
    "mean": (r"\left\langle ", r"\right\rangle"),
    "integral": (r"\left(\int_\Omega ", r"\,dV\right)"),
    "gamma": (r"\Gamma\left(", r"\right)"),
}
_COMMANDS = ("sin", "cos", "tan", "exp", "log", "sinh", "cosh", "tanh")
_TOKEN = re.compile(
    r"(?P<opening>\^|[A-Za-z]\w*+|)\(|\)|[∇Δ·∂*]|_(?P<along>[txyz]+)"
    r"|(?P<caret>\^)?(?P<number>[\d.]+(?:[eE][-+]?\d+)?)(?P<after>[j*]?)"
    r"|(?P<name>`[^`]+`|[A-Za-z]\w*?)(?=(?:_[txyz]+)*(?!\w))",
    re.ASCII,
)


def typeset(text: str, digits: int | None = None, axes: Axes = ()) -> str:
    r"""
    >>> print(typeset("u_t = 1.2345e-07*abs(u_x)^2", digits=2))
    u_{t} = 1.2 \cdot 10^{-7}\,\left|u_{x}\right|^{2}
    """
    laws = re.sub(r"; (?:given|fields) (?:`[^`]+`|[^`=])*\Z", "", text)
    closing: list[str] = []
    names = {letter: name for name, letter in axes}

    def piece(token: re.Match[str]) -> str:
        if (name := token["opening"]) is not None:
            escaped = name.replace("_", r"\_")
            command = f"\\{name}" if name in _COMMANDS else rf"\operatorname{{{escaped}}}"
            left, right = _BRACKETS.get(name, (rf"{command}\left(", r"\right)"))
            closing.append(right)
            return left
        if token["number"]:
            number = _number(float(token["number"]), digits)
            after = {"j": " i", "*": r"\,", "": ""}[token["after"]]
            if token["caret"]:
                return f"^{{{number}}}{after}"
            leading = laws.endswith((" ", "(", " -", "(-"), 0, token.start())
            return "" if leading and (number, token["after"]) == ("1", "*") else number + after
        if token["name"]:
            return _name(names.get(token["name"], token["name"].strip("`")))
        if token["along"]:
            each = (_name(names.get(letter, letter)) for letter in token["along"])
            return f"_{{{(' ' if axes else '').join(each)}}}"
        return closing.pop() if token[0] == ")" else _SYMBOLS[token[0]]

    lines = _TOKEN.sub(piece, laws).split("; ")
    body = r" \\ ".join(line.replace(" = ", " &= ", 1) for line in lines)
    return rf"\begin{{aligned}} {body} \end{{aligned}}" if lines[1:] else lines[0]


def _name(name: str) -> str:
    if name in GREEK_NAMES or re.fullmatch("[A-Za-z]", name):
        return "\\" * (name in GREEK_NAMES) + name
    # A name is the user's text: nothing in it may act as a command or as markup.
    return r"\mathrm{" + re.sub(r"[^\w]", "?", name).replace("_", r"\_") + "}"


def _number(value: float, digits: int | None) -> str:
    text = number_text(value) if digits is None else f"{value:.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else text
