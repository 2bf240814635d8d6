"""Numbers as people write them: with either decimal mark, in groups of thousands, with a unit."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

_OTHER = {".": ",", ",": "."}
# pandas takes a thousands mark anywhere, so the groups are checked here.
_DIGITS = {
    mark: rf"[-+]?(?=[.,]?\d)(?:[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+|\d*)(?:[{mark}]\d*)?"
    r"(?:[eEdD][-+]?\d+)?"
    for mark, other in _OTHER.items()
}
_UNIT = r" *((?!\S*\d\d)(?:/?[^\W\d_]|[%°])[^\s=]{0,20})?"
_QUANTITY = {mark: re.compile(f"({digits}){_UNIT}") for mark, digits in _DIGITS.items()}
_PROOF = {
    mark: re.compile(f"(?m)^(?!{_QUANTITY[other].pattern}$){_QUANTITY[mark].pattern}$")
    for mark, other in _OTHER.items()
}


def plain(text: str) -> str:
    return text if text.isascii() else re.sub("[−–]", "-", unicodedata.normalize("NFKC", text))


def is_quantity(text: str) -> bool:
    return any(form.fullmatch(plain(text)) for form in _QUANTITY.values())


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The decimal mark that these cells prove, if they prove one and not both.

    >>> decimal_mark(["1,250", "2"]), decimal_mark(["1,250", "2,5"])
    (None, ',')
    """
    text = plain("\n".join(cell for cell in cells if isinstance(cell, str)))
    proven = [mark for mark in ".," if mark in text and _PROOF[mark].search(text)]
    return proven[0] if len(proven) == 1 else None


def quantities(texts: Iterable[str], mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The values and units under this decimal mark; NaN for a text that is then no number."""
    found = [_QUANTITY[mark].fullmatch(plain(text)) for text in texts]
    digits = "\n".join(match[1] if match else "nan" for match in found)
    values = pd.read_csv(
        io.StringIO("value\n" + re.sub("[ '’]", "", digits).lower().replace("d", "e")),
        sep=";",
        dtype=float,
        decimal=mark,
        thousands=_OTHER[mark],
    )
    return values["value"].to_numpy(), np.array([(m and m[2]) or "" for m in found], object)
