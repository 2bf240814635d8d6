"""A search that finds no counterexample is no proof: these have one where searches do not look."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe


@pytest.mark.parametrize(
    "equation",
    [
        "u_t = 1e-30*u + u_xx",
        "u_t = -u - 2e-15*(1 + 1e-6)*u_xx - 1e-30*u_xxxx",
        "u_t = -(7 + ∂_xx)^2 (3 + ∂_yy)^2 u + 1e-6*u",
        "u_t = u_xx + 2*v_xx + 1e-9*v_xx; v_t = v_xx",
    ],
)
def test_a_narrow_or_distant_band_of_growth_is_never_passed(row, equation):
    assert row(equation, "dissipates_l2").value != 1


@pytest.mark.parametrize(
    "equation",
    [
        "u_t = -(0.1 + ∂_xx)^2 u - u^3",
        "u_t = -(1/3 + ∂_xx + ∂_yy)^2 u",
        "u_t = -(1 + ∂_xx + ∂_yy + ∂_zz)^2 u",
        "u_t = u_xx + u_yy + u_zz + u_xy + u_yz",
        "u_t = u_xx + 2*v_xx; v_t = v_xx",
        "u_t = u_xx + v_x - u; v_t = v_xx - u_x - v",
        "u_t = (1 + 2j)*(u_xx + u_yy) + 1j*u_x - u",
        "u_t = riesz(u, 1.5) - riesz(u, 0.5) - u",
        "u_t = rl(u, 1.5, x) + riesz(u, 0.7) + u_yy",
        "u_t = -1.25*u + u^2 - u^3 - 2*u_xx - u_xxxx",
        "u_t = u_xx + u_yy - (u^2*u_xy)_xy",
        "u_t = -(u_x^2*u_xy)_xy - u*u_xy^2",
    ],
)
def test_rates_that_touch_zero_or_mix_signs_are_proved(row, equation):
    assert row(equation, "dissipates_l2").value == 1


@pytest.mark.parametrize(
    ("forcing", "holds"),
    [
        ("sin(x - t)*exp(-t) + cos(2*x)", True),
        ("sin(x)^2 - 0.5", True),
        ("sin(x)^3", True),
        ("(x - pi)*t", True),
        ("sin(x) + 1e-9", False),
        ("1/(x - pi)", False),
        ("x*t*(t - 0.37)*(t - 1.9)*(t - 11.3)", False),
    ],
)
def test_a_forcing_conserves_mass_only_if_it_is_proved_to_cancel(row, forcing, holds):
    x = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    data = xr.DataArray(np.sin(x) * np.ones((4, 1)), coords={"t": np.arange(4.0), "x": x})
    assert bool(row(f"u_t = u_xx + {forcing}", "conserves_mass", data).value == 1) is holds


@pytest.mark.filterwarnings("error")
def test_a_forcing_that_is_infinite_at_the_start_warns_of_nothing():
    x = np.linspace(1, 2, 16)
    data = xr.DataArray(np.outer([1, 2, 3], x), coords={"t": [1.0, 2.0, 3.0], "x": x})
    table = xe.evaluate("u_t = (x/t)**0.5 + x", data, metrics="conserves_mass", bc="periodic")
    assert table.value.item() != 1
