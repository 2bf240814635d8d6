"""Any name or number as text that LaTeX prints, and does not obey."""

from __future__ import annotations

import re
import unicodedata

from xpdeval._text import one_line
from xpdeval.equation.names import GREEK

_SYMBOLS = "Delta nabla partial cdot times downarrow uparrow to pm infty approx leq geq surd"
_MATHS = {
    **{letter: rf"\{name}" for letter, name in GREEK.items()},
    **{letter: letter for letter in "<>|"},
    **{s: rf"\{name}" for s, name in zip("Δ∇∂·×↓↑→±∞≈≤≥√", _SYMBOLS.split(), strict=True)},
    "−": "-",
    **{raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: f"_{digit}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_LATEX = {
    **{letter: rf"\ensuremath{{{maths}}}" for letter, maths in _MATHS.items()},
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    **{letter: f"{{{letter}}}" for letter in "-[]"},
}
# What pdflatex reads as UTF-8 and can print in its default fonts.
_PRINTABLE = re.compile(r"(?![ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[ -~À-ž–—’…°]")


def for_latex(text: str) -> str:
    r"""It compiles under pdflatex with no package. A letter that it lacks shows as its code point.

    >>> print(for_latex("5% ν_é"))
    5\% \ensuremath{\nu}\_é
    """
    return "".join(map(_latex_letter, unicodedata.normalize("NFC", one_line(text))))


def _latex_letter(letter: str) -> str:
    if letter in _LATEX or _PRINTABLE.match(letter):
        return _LATEX.get(letter, letter)
    return " " if letter.isspace() else f"{{[U+{ord(letter):04X}]}}"


def latex_number(text: str) -> str:
    """In text mode, so that it can be made bold."""
    mantissa, _, exponent = text.replace("-", "$-$").replace("inf", r"$\infty$").partition("e")
    mantissa = mantissa.replace("$$", "")
    return rf"{mantissa}$\cdot$10\textsuperscript{{{exponent}}}" if exponent else mantissa
