"""Arrays that begin a cache line, so that no vector load or store straddles two."""

from __future__ import annotations

import math

import numpy as np

_CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    spare = np.empty(size + _CACHE_LINE, np.uint8)
    return spare[-spare.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
