"""Names and numbers as they are shown to a reader."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+")


def one_line(text: object) -> str:
    """With a space for line breaks and control characters, which no label or cell can hold."""
    return _INVISIBLE.sub(" ", str(text))


def number(value: float, digits: int = 3) -> str:
    """
    >>> [number(v) for v in (0.017396, 3.0, -176188.3, 9.04e-17, math.inf)]
    ['0.0174', '3', '-176188', '9.04e-17', 'inf']
    """
    if math.isfinite(value) and 10**digits <= abs(value) + 0.5 < 1e6:
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{value + 0.0:.{digits}g}")


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
