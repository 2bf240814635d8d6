"""What we make of the first frame is never charged to the equation."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.numerics.grid import Axis
from xpdeval.numerics.mesh import resample

DEPTHS = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0])


def nmse(law, data, **options):
    return xe.evaluate(law, data, metrics="nmse", **options).iloc[0]


@pytest.fixture(scope="module")
def gaussian():
    """Solves u_t = 0.1*u_xx - 0.5*u*log(u), as exp(a - b*x^2) with b = 1/(1.8*e^(t/2) - 0.8)."""
    t, x = np.linspace(0, 1, 11)[:, None], np.linspace(-8, 8, 128, endpoint=False)
    growth = np.exp(t / 2)
    a, b = -np.log(1.8 * growth - 0.8) / (4.5 * growth), 1 / (1.8 * growth - 0.8)
    return xr.DataArray(np.exp(a - b * x**2), {"t": t[:, 0], "x": x})


def test_a_logarithm_is_solved_on_tails_near_zero(gaussian):
    row = nmse("u_t = 0.1*u_xx - 0.5*u*log(u)", gaussian)
    assert row.status == "ok" and row.value < 1e-7


@pytest.mark.parametrize("term", ["- 1 + u^1.5", "+ 0.1*sqrt(u)*u_x"])
def test_leaving_the_domain_from_its_edge_is_not_a_blow_up(gaussian, term):
    assert nmse(f"u_t = 0.1*u_xx {term}", gaussian).status == "unresolved"


def test_a_law_that_has_no_value_on_the_data_still_diverges(gaussian):
    assert nmse("u_t = 0.1*u_xx - u*log(u)", gaussian - 0.5).status == "diverged"


def test_a_profile_through_uneven_sensors_keeps_their_range():
    values = np.array([5.0, 3.1, 2.0, 0.3, 0.1, 0.02, 0.0])
    found = resample(values, Axis("x", DEPTHS, False), np.linspace(0.02, 1, 99), 0)
    assert (np.diff(found) <= 0).all() and found.min() >= -1e-15


def test_the_doubt_between_uneven_sensors_is_in_the_uncertainty():
    t, depth = np.arange(0, 12.1, 0.5), np.sqrt(0.003 / 0.25)
    wave = np.exp(-DEPTHS / depth) * np.sin(0.25 * t[:, None] - DEPTHS / depth)
    row = nmse("u_t = 0.0015*u_xx", xr.DataArray(wave, {"t": t, "x": DEPTHS}))
    assert row.status == "ok" and row.value < 2e-4
    assert row.value < 3 * row.uncertainty


@pytest.mark.parametrize("points", [48, 30], ids=["periodic", "crop"])
def test_an_offset_moves_no_score(points):
    t, x = np.linspace(0, 2, 31)[:, None], np.arange(48) * np.pi / 24
    decay = np.exp(-0.3 * t)
    u = 0.6 * decay * np.sin(x) / (1.3 + decay * np.cos(x))  # Cole and Hopf's solution
    u += 0.01 * np.random.default_rng(0).standard_normal(u.shape)
    u = xr.DataArray(u, {"t": t[:, 0], "x": x})[:, :points]
    plain, moved = (
        xe.evaluate(f"u_t = -0.8*(u - {c})*u_x + 0.3*u_xx", u + c, metrics=["mse", "weak_residual"])
        for c in (0, 1e4)
    )
    for column in ("value", "uncertainty", "expected"):
        np.testing.assert_allclose(moved[column], plain[column], rtol=0.05)
