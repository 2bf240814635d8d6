import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples

T = xr.DataArray(np.linspace(0, 2, 21), dims="t")
RING = xr.DataArray(np.arange(32) * 2 * np.pi / 32, dims="x")
ROD = xr.DataArray(np.linspace(0, 3, 41), dims="x")
WAVE = (np.exp(-T) * np.sin(RING)).assign_coords(t=T, x=RING)


def exponent(equation, data, **options):
    return xe.evaluate(equation, data, metrics="lyapunov", **options).iloc[0]


def test_kuramoto_sivashinsky_has_its_published_exponent():
    data = examples.running_example(128, 201)
    table = xe.evaluate(
        examples.TRUTH, data, metrics=["lyapunov", xe.metric("valid_time", unit="lyapunov")]
    )
    row = table.iloc[0]
    assert row.status == "ok" and row.value == pytest.approx(0.049, abs=0.007)
    assert 0 < row.uncertainty < 0.003
    assert table.value[1] == pytest.approx(50 * row.value)


@pytest.mark.parametrize("bc", ["dirichlet", xe.Dirichlet(2.0), "auto"])
def test_heat_between_dirichlet_walls(bc):
    rate = -0.4 * (np.pi / 3) ** 2
    data = (np.exp(rate * T) * np.sin(np.pi * ROD / 3)).assign_coords(t=T, x=ROD)
    row = exponent("u_t = 0.4*u_xx", data, bc=bc)
    assert row.status == "ok" and row.value == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize(
    ("equation", "data", "rate"),
    [
        ("u_t = u_xx + 3*u", WAVE, 3),
        ("u_t = u_xx - 500*u", WAVE, -500),
        ("u_t = -8*u_xx - u_xxxx", WAVE, 16),
        ("u_t = 0.1*u_xx + u - u^3", 2 + WAVE, -2),
        ("u_tt = u_xx - 3*u_t - 2*u", WAVE, -1),
        ("u_t = u_xx + 1j*u - 0.5*u - abs(u)^2*u", 1j * WAVE + 0.1, -0.5),
    ],
)
def test_known_rates(equation, data, rate):
    row = exponent(equation, data)
    assert row.status == "ok" and row.value == pytest.approx(rate, rel=0.03)
    assert abs(row.value - rate) < 3 * row.uncertainty + 1e-3 * abs(rate)


def test_a_string_between_walls():
    data = (np.cos(T) * np.sin(np.pi * ROD / 3)).assign_coords(t=T, x=ROD)
    row = exponent("u_tt = u_xx + 3*u", data, bc="dirichlet")
    assert row.status == "ok" and abs(row.value - np.sqrt(3 - (np.pi / 3) ** 2)) < row.uncertainty


@pytest.mark.parametrize(
    ("damping", "bc"),
    # Between free ends the mean grows like t, which is no exponential.
    [(0.0, "neumann"), (0.4, "dirichlet")],
)
def test_waves_between_walls_are_within_their_uncertainty(damping, bc):
    data = (np.cos(T) * np.sin(np.pi * ROD / 3)).assign_coords(t=T, x=ROD)
    row = exponent(f"u_tt = u_xx - {damping}*u_t", data, bc=bc)
    assert row.status == "ok" and row.uncertainty < 0.03
    assert abs(row.value + damping / 2) < 1.5 * row.uncertainty


def test_a_conserved_mass_makes_it_zero():
    row = exponent("u_t = -u*u_x + 0.2*u_xx", WAVE)
    assert row.status == "ok" and abs(row.value) < 1e-3


def test_what_has_no_exponent_says_why():
    assert exponent("u_t = u^2", 2 + WAVE).status == "diverged"
    backward = exponent("u_t = -u_xx", WAVE)
    assert backward.status != "ok" and "ill-posed" in backward.note
    memory = exponent("caputo(u, 0.5) = u_xx", WAVE)
    assert memory.status == "undefined" and "memory" in memory.note
