"""Lists as they are typed, and as messages show them."""

from __future__ import annotations

from collections.abc import Iterable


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
