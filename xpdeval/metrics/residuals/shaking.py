"""Artificial noise of the data's size, to see what noise does to a term."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xpdeval.metrics.statistics import Block
from xpdeval.numerics.engine import Window

_SHIFTS = 2**20


def noise_like(block: Block, levels: Mapping[str, float], seed: int, draw: int) -> Window:
    """Random signs times each field's level, which depend on the point and not on the block.

    Signs and not normal values, so that a square is exactly the variance.
    """
    size, length = block.grid.size, len(block.window.times)
    frames = sliding_window_view(_signs(size, seed), size)
    members = np.arange(block.members.start, block.members.stop, dtype=np.uint64)[:, None]
    numbers = np.arange(length, dtype=np.uint64) + np.uint64(block.first - block.own.start)
    values = {}
    for index, (name, data) in enumerate(block.window.values.items()):
        keys = _mixed(_mixed(members + np.uint64(draw << 40 | index << 32)) + numbers)
        signs = frames[keys % _SHIFTS]
        if np.iscomplexobj(data):
            signs = (signs + 1j * frames[_mixed(keys) % _SHIFTS]) / math.sqrt(2)
        values[name] = (signs * float(levels.get(name, 0.0))).reshape(data.shape)
    return Window(block.window.times, values)


def shifted(window: Window, change: Window, factor: float = 1.0) -> Window:
    values = {name: array + factor * change.values[name] for name, array in window.values.items()}
    return Window(window.times, values)


@lru_cache(maxsize=2)
def _signs(size: int, seed: int) -> np.ndarray:
    count = size + _SHIFTS
    bits = np.random.default_rng([seed, 3]).integers(0, 256, count // 8 + 1, np.uint8)
    return np.unpackbits(bits)[:count].view(np.int8) * np.int8(2) - np.int8(1)


def _mixed(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 hash (Steele, Lea and Flood 2014)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> 31)
