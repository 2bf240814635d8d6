"""Any name as text that LaTeX, Markdown or a spreadsheet prints, and does not obey."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path

import pandas as pd

from xpdeval._files import replacing
from xpdeval._text import one_line
from xpdeval.equation.names import GREEK

Destination = str | os.PathLike[str] | None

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
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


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


def for_markdown(text: str) -> str:
    r"""
    >>> print(for_markdown("<b>a|b</b> u_xx _1"))
    &lt;b&gt;a\|b&lt;/b&gt; u_xx \_1
    """
    entities = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is never emphasis.
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", entities)


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe; numbers stay numbers.

    >>> csv_text(pd.DataFrame({"candidate": ["=1+1"], "value": [-2.5]})).splitlines()
    ['candidate,value', "'=1+1,-2.5"]
    """
    inert = table.rename(columns=_inert)
    for position, dtype in enumerate(inert.dtypes):
        if dtype.kind == "O":
            inert.isetitem(position, inert.iloc[:, position].astype(object).map(_inert))
    # With these line ends a lone carriage return in a cell is quoted too, and cannot start a row.
    return str(inert.to_csv(index=False, sep=separator, lineterminator="\r\n"))


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `csv_text` as UTF-8, whole or not at all; a .tsv file is separated by tabs."""
    written(csv_text(table, "\t" if Path(path).suffix.lower() == ".tsv" else ","), path)


def written(text: str, path: Destination) -> str | None:
    """The text, if there is no path to write it to."""
    if path is None:
        return text
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace", newline="")
    return None


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
