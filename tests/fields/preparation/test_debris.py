import numpy as np
import pytest
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.fields.preparation import level, mask

pytestmark = pytest.mark.filterwarnings("error")

X, Y = np.mgrid[:240, :200].astype(float)
CENTRES = [(40, 50, 4), (170, 60, 9), (120, 150, 20)]


def pattern(kind, wavelength):
    """From 0 to 1."""
    rng, k = np.random.default_rng(0), 2 * np.pi / wavelength
    angles = np.arange(3) * np.pi / 3 if kind != "random" else rng.uniform(0, np.pi, 40)
    phases = rng.uniform(0, 7, 40) * (kind == "random")
    waves = [
        np.cos(k * (X * np.cos(a) + Y * np.sin(a)) + p)
        for a, p in zip(angles, phases, strict=False)
    ]
    total = sum(waves)
    shapes = {
        "holes": -total,
        "stripes": waves[1],
        "cells": np.tanh(6 * total),
        "peaks": np.exp(total),
    }
    values = shapes.get(kind, total)
    return (values - values.min()) / np.ptp(values)


def micrograph(values, noise=3.0):
    grey = 60 + 60 * values + 0.1 * X + np.random.default_rng(1).normal(0, noise, X.shape)
    return xr.DataArray(grey.round().clip(0, 255), coords={"x": X[:, 0], "y": Y[0]})


def discs(centres, beyond=0):
    return np.any([np.hypot(X - x, Y - y) <= r + beyond for x, y, r in centres], axis=0)


KINDS = ["bumps", "holes", "stripes", "cells", "peaks", "random"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wavelength", [5, 16, 60])
@pytest.mark.parametrize("noise", [0, 6])
def test_a_clean_pattern_is_left_alone(kind, wavelength, noise):
    u = micrograph(pattern(kind, wavelength), noise)
    for field in (u, level(u), u.copy(data=pattern(kind, wavelength))):
        assert mask(field, "debris").isnull().mean() < 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("prepare", [lambda u: u, level], ids=["raw", "levelled"])
def test_debris_and_saturated_spots_are_found(kind, prepare):
    clipped = [(200, 150, 6)]
    u = prepare(micrograph(np.where(discs(CENTRES), 2, pattern(kind, 12)) + 9 * discs(clipped)))
    for name, spots in (("debris", CENTRES + clipped), ("saturated", clipped)):
        missing = mask(u, name).isnull().to_numpy()
        assert missing[discs(spots)].all()
        assert missing[~discs(spots, 7)].mean() < 0.001


def test_frames_are_masked_alone_and_lazily():
    dirty = micrograph(np.where(discs(CENTRES), 2, pattern("holes", 12))).astype("f4")
    frames = [dirty * np.nan, dirty.where(dirty.x < 100), 100 * dirty, 0 * dirty + 7]
    u = xr.concat(frames, "t").assign_coords(t=range(4)).chunk(t=1)
    masked = mask(u, "debris")
    assert masked.chunks and masked.dtype == np.float32
    new = (masked.isnull() & u.notnull()).to_numpy()
    assert new[1][discs(CENTRES[:1])].all() and new[2][discs(CENTRES)].all() and not new[3].any()
    with pytest.raises(FieldError, match="'debris' or 'saturated'"):
        mask(u, "dust")
