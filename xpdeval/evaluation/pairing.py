"""How a score moves under each draw of the noise, in a few letters that a saved table keeps.

Rivals are scored on the same data and the same draws, so much of their uncertainty cancels in a
difference. Each letter is one part of a score's `uncertainty`, as a share of it from -1 (a) to
1 (y). The squares add up to 1. The last part is the score's own, and the others are shared.
"""

from __future__ import annotations

import re

import numpy as np

from xpdeval.study.caveats import Code

_STEPS = 12
_TOKEN = re.compile(rf"\b{Code.DRAWS}=([a-y]+)\b")


def tokens(parts: np.ndarray) -> np.ndarray:
    """For each cell's row of parts, its entry in `caveats`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = parts / np.linalg.norm(parts, axis=-1, keepdims=True)
    letters = (np.rint(np.nan_to_num(shares) * _STEPS) + ord("a") + _STEPS).astype(np.uint8)
    words = np.array([f"{Code.DRAWS}={row.tobytes().decode()}" for row in letters], object)
    return np.where(np.isfinite(shares).all(axis=-1), words, "")


def shared_parts(caveats: str) -> np.ndarray:
    """Of a row's uncertainty; none if it has no draws."""
    found = _TOKEN.search(caveats)
    letters = np.frombuffer(found[1][:-1].encode() if found else b"", np.uint8)
    return (letters.astype(float) - ord("a") - _STEPS) / _STEPS
