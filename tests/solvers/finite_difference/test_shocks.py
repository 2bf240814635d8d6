"""Conservation laws past their shocks, against closed forms."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import brentq

import xpdeval as xe
from xpdeval.numerics.system import first_order_system
from xpdeval.solvers.finite_difference.shocks import conservation_law

pytestmark = pytest.mark.filterwarnings("ignore:In this run, shocks")

BURGERS = "u_t = -u*u_x"


def sine_wave(t, x):
    """The entropy solution from 0.5 + sin(x), by the formula of Lax and Oleinik."""
    feet = x - np.linspace(-0.6, 1.6, 20001)[:, None] * t
    best = (0.5 * feet - np.cos(feet) + (x - feet) ** 2 / (2 * t)).argmin(axis=0)
    return (x - feet[best, np.arange(len(x))]) / t


def field(function, t, x):
    return xr.DataArray(function(t[:, None], x) + 0.0, {"t": t, "x": x})


def mean_error(found, exact):
    return float(np.abs(found - exact).mean())


@pytest.fixture(scope="module")
def breaking():
    x, t = np.arange(128) * np.pi / 64, np.linspace(0, 3, 31)
    return xr.DataArray([0.5 + np.sin(x), *(sine_wave(s, x) for s in t[1:])], {"t": t, "x": x})


def test_a_wave_that_breaks_on_a_period(breaking):
    with pytest.warns(RuntimeWarning, match="shocks and kinks are captured"):
        found = xe.simulate(BURGERS, breaking[0], breaking.t)
    assert mean_error(found, breaking) < 1e-3


def test_the_true_law_gets_a_score_and_a_wrong_one_its_own(breaking):
    table = breaking.pdeval.nmse({"true": BURGERS, "slow": "u_t = -0.7*u*u_x"}, bc="periodic")
    x, times = breaking.x.values, breaking.t.values[1:]
    slow = [breaking[0], *(sine_wave(0.7 * t, x) for t in times)]
    exact = np.array([0, float(((np.array(slow) - breaking) ** 2).sum() / (breaking**2).sum())])
    assert (table.status == "ok").all() and table.value[0] < 1e-3
    assert (abs(table.value - exact) < 2 * table.uncertainty).all()


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        # The speed of a shock is the jump in the flux over the jump in the field.
        (BURGERS, lambda t, x: x < t / 2),
        ("u_t = -u^2*u_x", lambda t, x: x < t / 3),
        ("u_t = -exp(u)*u_x", lambda t, x: x < t * (np.e - 1)),
        ("u_t = -u*u_x + 1e-7*u_xx", lambda t, x: x < t / 2),
        # A jump the other way opens into a fan, also where it stands still.
        (BURGERS, lambda t, x: np.clip(x / (t + 1e-12), -1, 1)),
    ],
)
def test_riemann_problems_between_walls(law, exact):
    data = field(exact, np.linspace(0, 1, 5), np.linspace(-2, 2, 200))
    assert mean_error(xe.simulate(law, data[0], data.t, bc="neumann"), data) < 3e-3


def test_a_shock_enters_a_medium_at_rest():
    data = field(lambda t, x: x < t / 2, np.linspace(0, 1, 5), np.linspace(0, 1, 100))
    found = xe.simulate(BURGERS, data[0], data.t, bc=(xe.Dirichlet(1), "neumann"))
    assert mean_error(found[1:], data[1:]) < 5e-3


def test_a_dam_break_has_stokers_plateau():
    x = np.linspace(-2, 2, 200)
    start = xr.Dataset({"h": ("x", np.where(x < 0, 2.0, 1.0)), "q": ("x", 0 * x)}, {"x": x})
    found = xe.simulate("h_t = -q_x; q_t = -(q^2/h + h^2/2)_x", start, [0, 1], bc="neumann")
    depth = brentq(lambda h: 2 * (2**0.5 - h**0.5) - (h - 1) * ((h + 1) / (2 * h)) ** 0.5, 1, 2)
    np.testing.assert_allclose(found.h[-1].sel(x=slice(-0.5, 1)), depth, rtol=1e-3)
    assert float(found.h[-1].mean()) == pytest.approx(1.5, abs=2e-3)


def test_a_shock_across_a_plane():
    t, x = np.linspace(0, 0.5, 3), np.linspace(-1, 1, 40)
    exact = x[:, None] + x < t[:, None, None] + 0.02
    data = xr.DataArray(exact + 0.0, {"t": t, "x": x, "y": x})
    law, solver = "u_t = -u*u_x - u*u_y", xe.Solver(refine=2)
    inner = {"x": slice(-0.4, 0.4), "y": slice(-0.4, 0.4)}
    found = xe.simulate(law, data[0], t, bc="neumann", solver=solver)
    assert mean_error(found.sel(inner), data.sel(inner)) < 0.02


@pytest.mark.parametrize(
    ("law", "conservative"),
    [
        ("u_t = -sin(u)*u_x + u*(1 - u)", True),
        ("u_t = -(u*v)_x; v_t = -u_x", True),
        ("u_t = -u*v_x; v_t = -u_x", False),
        ("u_t = -u_x^2", False),
        ("u_t = -u_x", False),
        ("u_t = -u*u_x - u_xxx", False),
    ],
)
def test_only_laws_with_a_flux_have_their_shocks_captured(law, conservative):
    system = first_order_system(xe.Equation(law).laws)
    assert (conservation_law(system) is not None) == conservative
