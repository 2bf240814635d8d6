"""Artificial noise of the data's size, to see what noise does to a term."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xpdeval.numerics.noise.model import Texture
from xpdeval.numerics.window import Window
from xpdeval.study.statistics import Block

_SHIFTS = 2**20


def noise_like(
    block: Block, levels: Mapping[str, float], textures: Mapping[str, Texture], seed: int, draw: int
) -> Window:
    """Random signs with each field's level and texture, which do not depend on the block.

    Signs and not normal values, so that a square of white noise is exactly the variance.
    """
    size, first = block.grid.size, block.first - block.own.start
    frames = sliding_window_view(_signs(size, seed), size)
    members = np.arange(block.members.start, block.members.stop, dtype=np.uint64)[:, None]

    def signs(index: int, numbers: np.ndarray, is_complex: bool) -> np.ndarray:
        keys = _mixed(members + np.uint64(draw << 40 | index << 32))
        keys = _mixed(keys + numbers.astype(np.uint64))
        found = frames[keys % _SHIFTS]
        if is_complex:
            found = (found + 1j * frames[_mixed(keys) % _SHIFTS]) / math.sqrt(2)
        return found.reshape(*keys.shape, *block.grid.shape)

    values = {}
    for index, (name, data) in enumerate(block.window.values.items()):
        texture, is_complex = textures[name], np.iscomplexobj(data)
        weights = texture.time_filter
        noise = signs(index, first + np.arange(data.shape[1] + len(weights) - 1), is_complex)
        if texture.time:
            noise = sliding_window_view(noise, len(weights), axis=1) @ weights
        if texture.lasting:
            still = signs(index, np.array([-1]), is_complex)
            noise = math.sqrt(1 - texture.lasting) * noise + math.sqrt(texture.lasting) * still
        values[name] = texture.blurred(noise) * (float(levels[name]) * texture.size(data))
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
