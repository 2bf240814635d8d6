"""Fronts that border on zero, against Barenblatt's and Newman's closed forms."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

pytestmark = pytest.mark.filterwarnings("ignore:In this run, a front")

X = np.arange(96) * 20 / 96 - 10
T = np.linspace(1, 3, 11)
QUICK = xe.Solver(rtol=1e-4)


def barenblatt(power, times=T, drift=0.0, **space):
    """The solution of u_t = Δ(u^power) - drift*u_x from a point mass."""
    coords = {"t": times} | (space or {"x": X})
    t, x, *others = np.meshgrid(*coords.values(), indexing="ij")
    dims = 1 + len(others)
    spread = 1 / (dims * (power - 1) + 2)
    squared = ((x - drift * (t - 1)) ** 2 + sum(y**2 for y in others)) / t ** (2 * spread)
    pressure = np.maximum(1 - spread * (power - 1) / (2 * power) * squared, 0)
    return xr.DataArray(t ** (-dims * spread) * pressure ** (1 / (power - 1)), coords)


def error(found, exact):
    return float(np.linalg.norm(found - exact.values) / np.linalg.norm(exact))


@pytest.mark.parametrize(("power", "within"), [(1.5, 1e-4), (2, 1e-3), (3, 5e-3)])
def test_barenblatt_profiles_and_an_empty_far_field(power, within):
    exact = barenblatt(power)
    with pytest.warns(RuntimeWarning, match="exceeds rtol"):
        found = xe.simulate(f"u_t = (u^{power})_xx", exact[0], T)
    assert error(found, exact) < within
    assert not found.sel(x=slice(8, None)).any()


@pytest.mark.parametrize("power", [2, 3])
def test_a_wrong_law_scores_its_exact_error_within_the_uncertainty(power):
    data = barenblatt(power)
    exact = error(barenblatt(power, 1 + 0.7 * (T - 1)).values, data) ** 2
    row = data.pdeval.nmse(f"u_t = 0.7*(u^{power})_xx", solver=QUICK).iloc[0]
    assert row.status == "ok"
    assert abs(row.value - exact) < row.uncertainty < 0.3 * exact


def test_two_dims():
    exact = barenblatt(2, T[:4], x=X[::2], y=X[::3])
    found = xe.simulate("u_t = (u^2)_xx + (u^2)_yy", exact[0], exact.t, solver=QUICK)
    assert error(found, exact) < 5e-3


def test_growth_does_not_start_ahead_of_a_sharp_travelling_wave():
    x, t = np.arange(200) * 0.4 - 40, np.linspace(0, 20, 5)
    behind = (abs(x) - 20) / 2**0.5 - t[:, None] / 2
    exact = xr.DataArray(np.maximum(1 - np.exp(behind), 0), {"t": t, "x": x})
    assert error(xe.simulate("u_t = (u*u_x)_x + u*(1 - u)", exact[0], t), exact) < 3e-3


def test_a_given_velocity_in_a_lazy_ensemble_of_members_with_and_without_a_front():
    exact, law = barenblatt(2, drift=0.7), "u_t = (u^2)_xx - v*u_x"
    starts = xr.DataArray([0.0, 1.0], dims="member") + exact[0].drop_vars("t")
    options = {"given": {"v": xr.DataArray(0.7 + 0 * T, {"t": T})}, "solver": QUICK}
    found = xe.simulate(law, starts, T, chunks={"t": 4}, **options).compute()
    assert error(found[0], exact) < 3e-3
    np.testing.assert_allclose(found[1], xe.simulate(law, starts[1], T, **options), atol=1e-4)


def test_noise_about_zero_does_not_make_the_true_law_ill_posed():
    data = barenblatt(2, np.linspace(1, 3, 31))
    noisy = data + 0.02 * np.random.default_rng(0).normal(size=data.shape)
    row = noisy.pdeval.nmse("u_t = (u^2)_xx", solver=QUICK).iloc[0]
    assert row.status == "ok"
    assert row.value == pytest.approx(error(data, noisy) ** 2, rel=0.25)


@pytest.mark.parametrize(
    ("term", "solver", "status", "words"),
    [
        ("+ u^3", QUICK, "diverged", "blows up at t = 1.7"),
        ("- 0.1", QUICK, "unresolved", "below zero"),
        ("", xe.Solver(max_evaluations=100), "unresolved", "budget"),
    ],
)
def test_failures_say_why(term, solver, status, words):
    row = barenblatt(2).pdeval.nmse(f"u_t = (u^2)_xx {term}", solver=solver).iloc[0]
    assert row.status == status
    assert words in row.note
