"""Any name as text that LaTeX or Markdown prints, and does not obey."""

from __future__ import annotations

import re
import unicodedata

from xpdeval._text import one_line
from xpdeval.equation.names import GREEK

_MATHS = {
    **{letter: rf"\{name}" for letter, name in GREEK.items()},
    **{letter: letter for letter in "<>|"},
    "Δ": r"\Delta",
    "∇": r"\nabla",
    "∂": r"\partial",
    "·": r"\cdot",
    "×": r"\times",
    "↓": r"\downarrow",
    "↑": r"\uparrow",
    "→": r"\to",
    "−": "-",
    "±": r"\pm",
    "∞": r"\infty",
    "≈": r"\approx",
    "≤": r"\leq",
    "≥": r"\geq",
    "°": r"^\circ",
    "√": r"\surd",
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
    "-": "{-}",
    "[": "{[}",
    "]": "{]}",
    "–": "--",
    "—": "---",
    "’": "'",
    "…": r"\dots{}",
    **{letter: letter for letter in "ßæÆøØœŒłŁ"},
}
# Grave, acute, circumflex, tilde, breve, dot, diaeresis, ring, double acute, caron, cedilla.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~u.\"rHvc",
        strict=True,
    )
)


def for_latex(text: str) -> str:
    r"""It compiles under pdflatex with no package. A letter that it lacks shows as its code point.

    >>> print(for_latex("5% ν_é"))
    5\% \ensuremath{\nu}\_\'{e}
    """
    return "".join(map(_latex_letter, unicodedata.normalize("NFC", one_line(text))))


def _latex_letter(letter: str) -> str:
    if letter in _LATEX or letter.isascii():
        return _LATEX.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return " " if letter.isspace() else f"{{[U+{ord(letter):04X}]}}"


def for_markdown(text: str) -> str:
    r"""
    >>> print(for_markdown("<b>a|b</b> u_xx _1"))
    &lt;b&gt;a\|b&lt;/b&gt; u_xx \_1
    """
    entities = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is never emphasis.
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", entities)
