import numpy as np
import pytest
from scipy.interpolate import make_interp_spline

from xpdeval import Equation
from xpdeval.numerics.conditions import Dirichlet, Neumann, Robin
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.initial.compatibility import compatible_start
from xpdeval.simulation.boundary import resolve_boundary

X = np.linspace(0, 2, 401)


def fitted(values, bc, equation=None, dims="x"):
    grid = Grid(tuple(Axis(dim, X, False) for dim in dims))
    boundary = resolve_boundary(bc, grid.names, ["u"], None)
    return compatible_start({"u": values}, grid, boundary, equation)["u"]


def slope(values):
    return make_interp_spline(X, values, k=5, axis=-1)(X, 1)


def test_meets_the_walls_and_leaves_the_middle():
    start = np.stack([np.exp(X), np.cos(X)])
    u = fitted(start, (Neumann(0.5), Robin(2, 1, "x + t")))
    assert -slope(u)[:, 0] == pytest.approx(0.5, abs=1e-4)
    assert 2 * u[:, -1] + slope(u)[:, -1] == pytest.approx(2, abs=1e-4)
    assert u[:, 200] == pytest.approx(start[:, 200])


def test_a_start_that_fits_stays():
    assert fitted(np.sin(np.pi * X), "dirichlet") == pytest.approx(np.sin(np.pi * X), abs=1e-12)


def test_extra_conditions_of_a_fourth_order_law():
    u = fitted(np.exp(X), "clamped", Equation("u_t = -u_xxxx"))
    assert u[[0, -1]] == pytest.approx(0, abs=1e-12)
    assert slope(u)[[0, -1]] == pytest.approx(0, abs=1e-4)


def test_noise_is_not_read_as_a_steep_slope():
    grid = Grid((Axis("x", np.arange(38.0), False),))
    start = 1 + 0.05 * np.random.default_rng(0).standard_normal((20, 38))
    u = compatible_start({"u": start}, grid, resolve_boundary("neumann", ("x",), ["u"], None))["u"]
    assert abs(u - start).max() < 0.4


def test_all_four_walls_of_a_plane():
    u = fitted(np.exp(X[:, None] - X), Dirichlet("x*y"), dims="xy")
    edges = np.stack([u[0], u[-1], u[:, 0], u[:, -1]])
    assert edges == pytest.approx(np.outer([0, 2, 0, 2], X), abs=1e-10)
