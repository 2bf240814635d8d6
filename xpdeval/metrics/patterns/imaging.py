"""What an instrument may do to a pattern, which is not the law's doing.

A frame is the pattern, plus its squared slope where edges are bright, plus Gaussian background:
noise, and roughness of the same wavelength. A run's morphology is tabulated over both strengths.
"""

from __future__ import annotations

import math

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.spectra.morphology import LENGTH, morphology, relief

# The standard deviation of the edges' brightness, over that of the pattern.
_EDGES = np.array([0.0, 0.35, 0.7])
# The standard deviation of white pixel noise, over that of the pattern. The faintest breaks up
# the level crests of stripes, where it decides the ranks, so it is added before they are taken.
_PIXEL_NOISE = np.array([0.0, 0.05, 0.2, 0.6])
# The share of white noise's variance that lies in the band, at eight points a wavelength.
_IN_BAND = 0.08
# The background's share of the variance in the pattern's band: pixel noise, then roughness.
_ROUGHNESS = np.array([0.15, 0.35, 0.55, 0.75])
_BACKGROUNDS = np.r_[_IN_BAND * _PIXEL_NOISE**2, _ROUGHNESS]
# Steps of linear interpolation between the entries of either table.
_FINER = 4


def imaged_morphologies(
    frames: np.ndarray, grid: Grid, wavenumber: float, *, edges: bool
) -> np.ndarray:
    """(member, imaging, functional) from (member, *space)."""
    strengths, rng = _EDGES if edges else _EDGES[:1], np.random.default_rng(0)
    found = np.full((len(frames), len(strengths), len(_BACKGROUNDS), LENGTH), np.nan)
    for member, frame in enumerate(frames):
        slope = np.square(np.gradient(frame)).sum(axis=0)
        background = relief(white := rng.standard_normal(frame.shape), grid, wavenumber)
        for row, strength in enumerate(strengths):
            image = frame + strength * frame.std() / (slope.std() or 1.0) * slope
            if not (background and (pattern := relief(image, grid, wavenumber))):
                continue
            noisy = (image + level * frame.std() * white for level in _PIXEL_NOISE[1:])
            columns = [morphology(pattern)]
            columns += [morphology(relief(one, grid, wavenumber)) for one in noisy]
            for share in _ROUGHNESS:
                own, added = math.sqrt(1 - share) * pattern.values, background.values * share**0.5
                # A background and its negative cancel each other's chance excess of holes.
                each = [morphology(pattern._replace(values=own + s * added)) for s in (1, -1)]
                columns.append(np.mean(each, axis=0))
            found[member, row] = columns
    weights = _interpolation(len(strengths)), _interpolation(len(_BACKGROUNDS))
    return np.einsum("ae,bs,mesf->mabf", *weights, found).reshape(len(frames), -1, LENGTH)


def imaging_of(index: int) -> tuple[float, float]:
    """The strength of the edges and the background's share, at this place in the table."""
    edges, backgrounds = (_interpolation(len(table)) @ table for table in (_EDGES, _BACKGROUNDS))
    row, column = divmod(index, len(backgrounds))
    return float(edges[row]), float(backgrounds[column])


def _interpolation(size: int) -> np.ndarray:
    places = np.linspace(0, size - 1, _FINER * (size - 1) + 1)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(size)), 0)
