"""The noise of scattered samples, from what local polynomials leave of them."""

from __future__ import annotations

import itertools
import math

import numpy as np

from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel

_NEIGHBOURHOODS = 200
# How much a step in time counts against one in space, each as a share of its range.
_ASPECTS = (0.25, 1.0, 4.0)
# What two degrees leave is noise if its variances agree to this factor.
_AGREE = 1.25
# Shares of the values' spread: detail that may be all signal, and noise that moves no score.
_MOST, _LEAST = 0.6, 1e-4


def scattered_noise(places: np.ndarray, values: np.ndarray) -> tuple[NoiseModel, float]:
    """White noise of (sample, axis) places, time first; or none, and the most that there may be.

    Signal that a polynomial misses falls as its degree rises, where noise stays.
    """
    spread, degree = float(values.std()) if values.size else 0.0, 4 if places.shape[1] < 3 else 3
    size = math.comb(degree + places.shape[1], degree) * 3 // 2
    if len(values) < 2 * size or not spread:
        return NO_NOISE, 0.0
    places = places / np.maximum(np.ptp(places, axis=0), np.finfo(float).tiny)
    stretched = (places * np.r_[aspect, np.ones(places.shape[1] - 1)] for aspect in _ASPECTS)
    fine, coarse = min(_left_over(each, values, degree, size) for each in stretched)
    level = math.sqrt(fine)
    if level < _LEAST * spread:
        return NO_NOISE, 0.0
    if coarse > _AGREE * fine or level > _MOST * spread:
        return NO_NOISE, level
    return NoiseModel(level, samples=min(len(values), _NEIGHBOURHOODS * size) / 3), 0.0


def _left_over(places: np.ndarray, values: np.ndarray, degree: int, size: int) -> tuple[float, ...]:
    """The variance that polynomials of this degree, and of one less, leave in neighbourhoods."""
    from scipy.spatial import KDTree

    ranked = np.lexsort(places.T[::-1])
    centres = places[ranked[:: math.ceil(len(places) / _NEIGHBOURHOODS)]]
    near = KDTree(places).query(centres, size)[1]
    offsets = places[near] - places[near].mean(axis=1, keepdims=True)
    offsets /= np.maximum(np.abs(offsets).max(axis=(1, 2), keepdims=True), np.finfo(float).tiny)
    powers = np.array(list(itertools.product(range(degree + 1), repeat=places.shape[1])))
    variances = []
    for highest in (degree, degree - 1):
        design = (offsets[:, :, None] ** powers[powers.sum(axis=1) <= highest]).prod(axis=-1)
        basis, strengths, _ = np.linalg.svd(design, full_matrices=False)
        basis = basis * (seen := strengths > 1e-9 * strengths[:, :1])[:, None]
        rest = values[near] - np.einsum("nkp,njp,nj->nk", basis, basis, values[near], optimize=True)
        variances.append(float((np.abs(rest) ** 2).sum() / (size - seen.sum(axis=1)).sum()))
    return tuple(variances)
