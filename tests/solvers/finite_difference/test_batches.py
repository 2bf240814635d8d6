"""Members that advance together, exact steps, and the honesty of scores between walls."""

import numpy as np
import pytest
import xarray as xr
from scipy.linalg import expm

import xpdeval as xe
from tests.solvers.manufactured import PI, engine_for, errors, line, sampled
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.window import Window
from xpdeval.solvers.finite_difference.rates import Instant
from xpdeval.solvers.phi import phi_of_matrices, phi_of_numbers

TIMES = np.linspace(0, 1, 11)


@pytest.fixture
def calls(monkeypatch):
    """Grows by one whenever any rates are evaluated, for however many members."""
    made, derivative = [], Instant.derivative
    monkeypatch.setattr(Instant, "derivative", lambda *a: made.append(1) or derivative(*a))
    return made


@pytest.mark.parametrize("law", ["u_t = 0.1*u_xx - u*u_x", "u_t = ((1 + u^2)*u_x)_x", "u_t = -u_x"])
def test_twenty_members_take_the_calls_of_one_and_give_their_own_solutions(law, calls):
    grid = Grid((line(0, PI, 65),))
    starts = np.linspace(0.5, 1, 20)[:, None] * np.sin(grid.axes[0].points) ** 9

    def solved(start):
        calls.clear()
        engine = engine_for(law, grid, "dirichlet", {"u": start}, 1.0, xe.Solver(rtol=1e-4))
        return engine.advance(TIMES).values["u"], len(calls)

    (together, many), (alone, few) = solved(starts), solved(starts[-1:])
    assert many < 1.5 * few
    np.testing.assert_allclose(together[-1], alone[0], atol=1e-4)
    np.testing.assert_allclose(together[0], solved(starts[:1])[0][0], atol=1e-4)


@pytest.mark.parametrize(
    ("law", "solution", "dims"),
    [
        ("u_t = 100*u_xx + 99*u", "exp(-t)*sin(x + 1)", "x"),
        ("u_t = 0.5*u_xx - u_x", "exp(-t/2)*sin(x - t)", "x"),
        ("u_tt = 0.5*u_xx - 5*u", "cos(x + sqrt(5.5)*t)", "x"),
        ("u_t = 0.1j*u_xx", "exp(I*(x - t/10))", "x"),
        ("u_t = u_xx + 2*u_yy", "exp(-3*t)*sin(x + 1)*cos(y)", "xy"),
        ("u_tt = u_xx + u_yy - 0.2*u_t", "exp(-t/10)*cos(sqrt(1.99)*t)*sin(x + 1)*cos(y)", "xy"),
        ("u_t = u_xx + u_yy + u_zz", "exp(-3*t)*sin(x + 1)*cos(y)*cos(z - 1)", "xyz"),
    ],
)
def test_a_linear_law_between_driven_walls_is_never_evaluated(law, solution, dims, calls):
    axes = [line(0, 2, 21, dim) for dim in dims]
    assert errors(law, solution, axes, "data", frames=21)[0] < 1e-6
    assert not calls


def test_exact_steps_between_uneven_frames():
    grid = Grid((line(0, 2, 33),))
    times = np.cumsum(np.r_[0, np.random.default_rng(0).uniform(0.01, 0.05, 60)])
    data = Window(times, {"u": sampled("exp(-x)*cos(2*t - x)", grid, times)})
    engine = engine_for("u_t = u_xx", grid, "data", {"u": data.values["u"][:, 0]}, times[-1])
    assert abs(engine.advance(times, data).values["u"] - data.values["u"]).max() < 1e-7


def test_the_phi_functions_are_blocks_of_a_matrix_exponential():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((2, 2, 12)) * np.geomspace(1e-3, 10, 12)
    z[..., 0] = [[0, 1], [0, 0]]
    triples = np.pad(z, ((0, 1), (0, 1), (0, 0)))
    for table in (phi_of_matrices(z, 4), phi_of_matrices(triples, 4)[:, :2, :2]):
        for mode in range(12):
            augmented = np.kron(np.eye(5, k=1), np.eye(2))
            augmented[:2, :2] = z[..., mode]
            exact = expm(augmented)[:2].reshape(2, 5, 2).swapaxes(0, 1)
            np.testing.assert_allclose(table[..., mode], exact, atol=1e-11 * abs(exact).max())
    numbers = phi_of_matrices(triples * np.eye(3)[:, :, None], 4)[:, 0, 0]
    np.testing.assert_allclose(phi_of_numbers(z[0, 0], 4), numbers, rtol=1e-10)


def test_fine_detail_that_enters_a_thinned_plane_through_its_wall_is_not_lost():
    x, t = np.linspace(0, 1, 129), np.linspace(0, 0.01, 21)
    wall = xe.Dirichlet("100*t*sin(30*pi*y)")
    bc = {"x": (wall, "dirichlet"), "y": "dirichlet"}
    start = xr.DataArray(0.1 * np.outer(np.sin(PI * x), np.sin(PI * x)), {"x": x, "y": x})
    law = "u_t = u_xx + u_yy"
    data = xe.simulate(law, start, t, bc=bc, solver=xe.Solver(refine=1))
    assert data.pdeval.nmse(law, bc="data").value.item() < 1e-6


def test_a_blow_up_that_the_mesh_makes_is_not_charged_to_the_equation():
    """By the maximum principle it cannot grow, but no mesh resolves its layer at the wall."""
    x = np.linspace(0, 1, 100)
    start, solver = xr.DataArray(np.sin(PI * x), {"x": x}), xe.Solver(rtol=1e-3)
    with pytest.warns(RuntimeWarning, match="The run is unresolved"):
        xe.simulate("u_t = 0.9*u*u_xx + u_x^2", start, TIMES, bc="dirichlet", solver=solver)


def test_default_scores_between_walls_lie_within_their_uncertainty_of_tight_ones():
    x, t = np.linspace(0, 2, 81), np.linspace(0, 1, 41)
    phases = np.array([0.0, 2.0])[:, None, None]
    waves = 1.5 + np.exp(-t[:, None] / 2) * np.sin(2 * x - t[:, None] + phases)
    data = xr.DataArray(waves, {"t": t, "x": x}, ("member", "t", "x"))
    laws = [
        "u_t = 0.12*u_xx - 0.5*u_x",
        "u_t = 0.1*u_xx - 0.3*u*u_x",
        "u_t = 0.1*(u*u_x)_x",
        "u_t = 0.1*u_xx + u*(1 - u/2)",
        "u_t = -0.001*u_xxxx - 0.5*u_x",
        "u_t = 0.1*(1 + x)*u_xx + sin(t)",
    ]
    usual, tight = (
        xe.evaluate(laws, data, metrics=["nmse", "mae", "segment_nmse"], bc="data", solver=solver)
        for solver in (None, xe.Solver(rtol=1e-8))
    )
    assert (usual.status == "ok").all()
    assert (abs(usual.value - tight.value) < 2 * usual.uncertainty + 1e-12).mean() > 0.9
    assert (abs(usual.value / tight.value - 1) < 0.01).all()
