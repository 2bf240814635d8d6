"""Minkowski functionals of a pattern's level sets: holes, bumps, stripes or filtered noise.

A frame is band-passed about its own wavelength, and cut at the levels below which given shares of
its area lie. Only the order of its values enters, so any increasing brightness curve gives the same
numbers. Each functional is scaled so that a Gaussian field gives nearly the same curve whatever
its spectrum: exp(-ν²/2) for the boundary, and -ν exp(-ν²/2) in 2-D for the Euler characteristic,
at the level of ν standard deviations.
"""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.spectra.radial import evened

#: The shares of the area that lie below each level.
SHARES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
#: The length of a morphology: the Euler characteristic at each level, then the boundary.
LENGTH = 2 * len(SHARES)
_POINTS_PER_WAVELENGTH = 8
# The band's standard deviation in ln k. Second harmonics, where bright edges show, keep a fifth.
_BAND = 0.4
# In wavelengths: the width over which the contrast is evened out.
_NEIGHBOURHOOD = 3
# The points, beside an edge or a mask, that the filter spoils.
_MARGIN = 3
# Frames of one spectrum and of this many points in all fix the mean morphology of their noise.
_NOISE_POINTS, _MOST_COPIES = 2**19, 16


class Relief(NamedTuple):
    """A band-passed frame of unit variance, and where it is valid."""

    values: np.ndarray
    valid: np.ndarray


def relief(frame: np.ndarray, grid: Grid, wavenumber: float) -> Relief | None:
    """The frame's normal scores near this wavenumber. None if it holds too few wavelengths."""
    from scipy import fft, ndimage

    lengths = np.array([axis.size * axis.step for axis in grid.axes])
    sizes = np.rint(_POINTS_PER_WAVELENGTH * np.nan_to_num(wavenumber) * lengths / math.tau)
    if sizes.min() < 2 * _POINTS_PER_WAVELENGTH:
        return None
    for axis, position in zip(grid.axes, grid.array_axes, strict=True):
        frame = frame if axis.uniform else evened(frame, axis, position)
    known, shape = np.isfinite(frame), tuple(map(int, sizes))
    scores, valid = _normal_scores(frame, known), np.ones(shape, bool)
    if not known.all():
        # A gap takes the brightness around it, or its rim would be a feature.
        width = np.ceil(2 * _POINTS_PER_WAVELENGTH * np.divide(frame.shape, shape)).astype(int)
        near = ndimage.uniform_filter(known.astype(np.float32), width)
        scores = np.where(known, scores, ndimage.uniform_filter(scores, width) / near.clip(1e-3))
        valid = ndimage.zoom(known, np.divide(shape, frame.shape), order=0, mode="nearest")
    kept = tuple(slice(min(pair)) for pair in zip(shape, frame.shape, strict=True))
    modes = fft.dctn(scores)[kept]
    waves = np.ix_(*(np.pi * np.arange(n) / at for n, at in zip(modes.shape, lengths, strict=True)))
    relative = np.asarray(sum(k**2 for k in waves) / wavenumber**2, np.float32).clip(1e-12)
    values = fft.idctn(modes * np.exp(-0.125 * (np.log(relative) / _BAND) ** 2), s=shape)
    valid = ndimage.minimum_filter(valid, 2 * _MARGIN + 1, mode="constant")
    spread = values[valid].std() if valid.sum() > _POINTS_PER_WAVELENGTH**frame.ndim else 0.0
    return Relief(values / spread, valid) if spread > 0 else None


def _normal_scores(frame: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The Gaussian values of the same ranks; 0 where none is known."""
    from scipy.special import ndtri

    _, which, counts = np.unique(frame[known], return_inverse=True, return_counts=True)
    scores = np.zeros(frame.shape, np.float32)
    scores[known] = ndtri((counts.cumsum() - counts / 2) / counts.sum())[which]
    return scores


def morphology(frame: Relief | None, tiles: int = 1) -> np.ndarray:
    """The functionals; with several `tiles` along each axis, a row for each that is well filled."""
    if frame is None:
        return np.full(LENGTH, np.nan)
    from scipy.ndimage import uniform_filter

    # Contrast varies over a micrograph, with the shading and the beam's fluence.
    energy = uniform_filter(frame.values**2, _NEIGHBOURHOOD * _POINTS_PER_WAVELENGTH + 1)
    values, dims = frame.values / np.sqrt(energy.clip(1e-6)), frame.values.ndim
    corners = [
        tuple(slice(at, at - 1 or None) for at in corner)
        for corner in itertools.product((0, 1), repeat=dims)
    ]
    whole = np.logical_and.reduce([frame.valid[corner] for corner in corners])
    places = np.ix_(*(np.arange(n) * tiles // n for n in whole.shape))
    kinds = 2 ** len(corners)
    offsets = kinds * np.asarray(sum(place * tiles**n for n, place in enumerate(places)))[whole]
    counts, ordered = [], np.sort(values[frame.valid])
    for level in ordered[(SHARES * len(ordered)).astype(int)]:
        below = (values < level).view(np.uint8)
        cells: Any = sum(below[corner] * np.uint8(1 << bit) for bit, corner in enumerate(corners))
        counts.append(np.bincount(offsets + cells[whole], minlength=kinds * tiles**dims))
    by_tile = np.reshape(counts, (len(SHARES), -1, kinds)).swapaxes(0, 1)
    filled = by_tile[:, 0].sum(axis=1)
    by_tile = (by_tile / filled.clip(1)[:, None, None])[filled > filled.max() / 2]
    euler, crossings = (by_tile @ table for table in _cell_tables(dims))
    # Rice's formula gives the gradient of a Gaussian field with as many crossings.
    unit = crossings.sum(axis=1, keepdims=True).clip(1e-9) / _gaussian_crossings()
    euler *= math.tau ** ((dims + 1) / 2) / (math.pi * unit) ** dims
    found = np.hstack([euler, crossings / unit])
    return found[0] if tiles == 1 else found


@cache
def _gaussian_crossings() -> float:
    from scipy.special import ndtri

    return float(np.exp(-(ndtri(SHARES) ** 2) / 2).sum())


@cache
def _cell_tables(dims: int) -> tuple[np.ndarray, np.ndarray]:
    """By a cell's dark corners: its Euler characteristic, and the share of its edges crossed.

    The first is the mean over both ways to join diagonal neighbours, so it favours neither side.
    """
    kinds = np.arange(2**2**dims)
    dark = (kinds[:, None] >> np.arange(2**dims) & 1).reshape(-1, *[2] * dims).astype(bool)
    euler, axes = np.zeros(len(kinds)), range(1, dims + 1)
    for size in range(dims + 1):
        for along in itertools.combinations(axes, size):
            faces = 1.0 * dark.all(axis=along) - (-1) ** dims * (~dark).all(axis=along)
            euler += (-1) ** size * faces.reshape(len(kinds), -1).mean(axis=1) / 2
    crossed = [np.diff(dark, axis=axis).reshape(len(kinds), -1).mean(axis=1) for axis in axes]
    return euler, np.mean(crossed, axis=0)


def negated(found: np.ndarray, dims: int) -> np.ndarray:
    """The morphology of the frame's negative."""
    euler, boundary = np.split(found, 2, axis=-1)
    return np.concatenate([(-1) ** (dims - 1) * euler[..., ::-1], boundary[..., ::-1]], axis=-1)


def polarity(found: np.ndarray, dims: int) -> np.ndarray:
    """The excess of bright regions over dark ones: 0.35 for a lattice of bumps, -0.35 of holes."""
    excess = (negated(found, dims) - found)[..., : len(SHARES)] / 2
    return excess[..., (SHARES > 0.2) & (SHARES <= 0.5)].mean(axis=-1)


def filtered_noise(frame: Relief | None) -> np.ndarray:
    """The mean morphology of Gaussian noise with the frame's spectrum, directions included."""
    from scipy import fft

    if frame is None:
        return morphology(None)
    shape, rng = frame.values.shape, np.random.default_rng(0)
    amplitudes, copies = np.abs(fft.rfftn(frame.values * frame.valid)), []
    for _ in range(min(math.ceil(_NOISE_POINTS / frame.values.size), _MOST_COPIES)):
        phases = np.exp(1j * np.angle(fft.rfftn(rng.standard_normal(shape, np.float32))))
        copies.append(morphology(frame._replace(values=fft.irfftn(amplitudes * phases, shape))))
    mean = np.mean(copies, axis=0)
    return (mean + negated(mean, len(shape))) / 2
