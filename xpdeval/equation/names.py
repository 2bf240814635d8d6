"""The names that the notation reserves, and how names and numbers are printed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

TIME = "t"
SPACE = ("x", "y", "z")
#: The user's name and our letter for each space axis; empty if the names are the letters.
Axes = tuple[tuple[str, str], ...]
# The derivatives of the gamma function need these. Each name holds its order.
POLYGAMMAS = {f"polygamma{n}": n for n in range(40)}
# Those of a step need these: Dirac's delta and its own derivatives.
SPIKES = {f"DiracDelta{n or ''}": n for n in range(40)}
FUNCTIONS = (
    *("sin", "cos", "tan", "exp", "log", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "erf", "abs", "sign", "conj", "re", "im"),
    *("asinh", "acosh", "atanh", "gamma", *POLYGAMMAS, *SPIKES),
)


def _greek_name(letter: str) -> str:
    words = unicodedata.name(unicodedata.normalize("NFKC", letter)).split()
    name = words[-1].lower().replace("lamda", "lambda")
    return name.capitalize() if "CAPITAL" in words else name


# Capital delta is left out: it is the Laplacian.
GREEK = {letter: _greek_name(letter) for letter in "αβγδεϵζηθϑικλμµνξπρϱστυφϕχψωΓΘΛΞΠΣΦΨΩ"}
GREEK_NAMES = frozenset(GREEK.values())

_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_READS_AS_SOMETHING_ELSE = re.compile(
    rf".*_\d*[txyz]+|[txyzdDij]|[dD]_.*|{'|'.join(FUNCTIONS)}|pi|given|fields|frac"
)


def axis_letters(names: Sequence[str]) -> dict[str, str]:
    """Our letter for each of up to three space axes: others take those that x, y and z leave.

    >>> axis_letters(["z", "r"])
    {'z': 'z', 'r': 'x'}
    """
    others = sorted(set(names) - set(SPACE), key=spelled_out)
    free = dict(zip(others, (letter for letter in SPACE if letter not in names), strict=False))
    return {name: free.get(name, name) for name in names}


def in_names(text: str, axes: Axes) -> str:
    """Printed text, with the user's names for the axes in place of our letters."""
    names = {letter: name for name, letter in axes}

    def named(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == "`" else "".join(names.get(c, c) for c in match[0])

    return re.sub(r"`[^`]*`|_[txyz]+\b|\b[xyz]\b", named, text) if axes else text


def label_field(name: str) -> str:
    """The field that holds a coordinate's values. The two cannot share a name in a Dataset, so
    this one has braces, which neither `spelled_out` nor `name_text` shows."""
    return f"{{{spelled_out(name)}}}"


def is_label(field: str) -> bool:
    return field.startswith("{") and field.endswith("}")


@lru_cache(maxsize=1024)
def name_text(name: str) -> str:
    """A field's name as it is typed: in backticks if it would read as something else."""
    name = name[1:-1] if is_label(name) else name
    plain = _PLAIN_NAME.fullmatch(name) and not _READS_AS_SOMETHING_ELSE.fullmatch(name)
    return name if plain else f"`{name}`"


@lru_cache(maxsize=1024)
def spelled_out(name: str) -> str:
    """One spelling for ν, \\nu and nu, and for k₁, k_{1} and k_1."""
    name = re.sub("[₀-₉]+", lambda m: "_" + unicodedata.normalize("NFKC", m[0]), name)
    name = re.sub(r"\\(?:var)?|[{}]", "", name)
    return "".join(GREEK.get(letter, letter) for letter in name)


def spellings(names: Sequence[str]) -> dict[str, str]:
    """Each name under itself and, for φ or k₁, under the spelled-out one."""
    return {spelled_out(name): name for name in names} | {name: name for name in names}


def number_text(value: float | complex) -> str:
    """The shortest text that reads back as exactly `value`."""
    if isinstance(value, complex):
        imaginary = f"{number_text(abs(value.imag))}j"
        if value.real == 0:
            return f"-{imaginary}" if value.imag < 0 else imaginary
        return f"({number_text(value.real)}{'-' if value.imag < 0 else '+'}{imaginary})"
    return repr(float(value)).removesuffix(".0")
