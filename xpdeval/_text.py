"""Lists as they are typed; names, lists and numbers as a reader is shown them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+")


def split(text: str, separator: str = ",") -> list[str]:
    """Split where the separator stands outside brackets.

    >>> split("nmse, fmse[k_max=3,band=low]")
    ['nmse', 'fmse[k_max=3,band=low]']
    """
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def first_few(items: Iterable[object], most: int = 6) -> str:
    """
    >>> first_few("abcde", 2)
    'a, b and 3 more'
    """
    words = list(map(str, items))
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if words[most:] else "")


def listed(words: Sequence[str]) -> str:
    """
    >>> listed("abc")
    'a, b and c'
    """
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def number(value: float, digits: int = 3) -> str:
    """
    >>> [number(v) for v in (0.017396, 3.0, -176188.3, 9.04e-17, math.inf)]
    ['0.0174', '3', '-176188', '9.04e-17', 'inf']
    """
    if math.isfinite(value) and 10**digits <= abs(value) + 0.5 < 1e6:
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{value + 0.0:.{digits}g}")


def one_line(text: object) -> str:
    """With a space for line breaks and control characters, which no label or cell can hold."""
    return _INVISIBLE.sub(" ", str(text))
