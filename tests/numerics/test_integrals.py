"""Means, integrals and convolutions against closed forms."""

import numpy as np
import pytest
from scipy.special import erf

from xpdeval.equation import parse_sum
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.window import Window

RING = Axis("x", np.linspace(-np.pi, np.pi, 48, endpoint=False), periodic=True)
WALLED = Axis("x", np.linspace(-1, 1, 41), periodic=False)
CENTRED = Axis("x", np.linspace(-0.975, 0.975, 40), periodic=False, cell_centred=True)
UNEVEN = Axis("x", np.sinh(np.linspace(-1, 1, 41)) / np.sinh(1), periodic=False)


def value(text, *axes, **fields):
    grid = Grid(axes)
    frames = {name: np.broadcast_to(v, (1, 1, *grid.shape)) for name, v in fields.items()}
    lookup = Derivatives(grid, Window(np.zeros(1), frames))
    return evaluate_sum(parse_sum(text, fields, grid.names), lookup)[0, 0]


def blurred(x):
    """The integral of exp(-4 (x - y)^2) exp(y) over -1 < y < 1."""
    ends = erf(2 * (1 - x) - 0.25) + erf(2 * (1 + x) + 0.25)
    return np.sqrt(np.pi) / 4 * np.exp(x + 1 / 16) * ends


@pytest.mark.parametrize("axis", [WALLED, CENTRED, UNEVEN])
def test_between_walls(axis):
    x = axis.points
    assert np.allclose(value("integral(u^2)", axis, u=np.exp(x)), np.sinh(2), 1e-9, 0)
    assert np.allclose(value("convolve(exp(-4*x^2), u)", axis, u=np.exp(x)), blurred(x), 1e-9, 0)
    # The derivative differs from the convolution of u_x by what the walls cut off.
    slope = blurred(x) - np.exp(1 - 4 * (x - 1) ** 2) + np.exp(-1 - 4 * (x + 1) ** 2)
    assert np.allclose(value("convolve(exp(-4*x^2), u)_x", axis, u=np.exp(x)), slope, 0, 1e-8)
    kinked = 2 - np.exp(-1 - x) - np.exp(x - 1)
    assert np.allclose(value("convolve(exp(-abs(x)), u)", axis, u=1.0), kinked, 0, 2e-5)


@pytest.mark.parametrize(
    ("kernel", "gain", "error"),
    [
        ("exp(-4*x^2)", np.sqrt(np.pi) / 2 * np.exp(-0.25), 1e-12),
        ("exp(-abs(x))", 2 * (1 - np.exp(-np.pi)) / 5, 1e-9),
        ("Heaviside(1 - abs(x))", np.sin(2), 1e-4),
    ],
)
def test_a_wave_is_multiplied_by_the_kernels_transform(kernel, gain, error):
    wave = np.sin(2 * RING.points)
    assert np.allclose(value(f"convolve({kernel}, u)", RING, u=wave), gain * wave, 0, error)


def test_a_lopsided_field_serves_as_its_text_does():
    for axis in (RING, Axis("x", np.linspace(-3, 3, 97), periodic=False)):
        x = axis.points
        fields = {"u": np.sin(x), "K": np.exp(-4 * (x - 0.3) ** 2)}
        text = value("convolve(exp(-4*(x - 0.3)^2), u)", axis, **fields)
        assert np.allclose(value("convolve(K, u)", axis, **fields), text, 0, 1e-7)


def test_a_box_with_walls_and_periods():
    y, z = (Axis(name, RING.points[::6], periodic=True) for name in "yz")
    x, across, _ = np.ix_(WALLED.points, y.points, z.points)
    found = value("convolve(exp(-4*x^2)*sin(y), u)", WALLED, y, z, u=np.exp(x) * np.cos(across))
    assert np.allclose(found, 2 * np.pi**2 * blurred(x) * np.sin(across), 0, 1e-5)


def test_gaps_are_bridged_and_an_obstacle_is_left_out():
    u = 1 + np.sin(RING.points)
    u[[3, 17, 30]] = np.nan
    assert np.allclose(value("mean(u)", RING, u=u), 1, 0, 1e-6)
    u = np.where(abs(RING.points - 1) < 0.5, np.nan, 1 + np.sin(RING.points))
    assert np.allclose(value("mean(u)", RING, u=u), np.nanmean(u))
