import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples

T = xr.DataArray(np.linspace(0, 2, 21), dims="t")
RING = xr.DataArray(np.arange(64) * 2 * np.pi / 64, dims="x")
WAVE = (np.exp(-0.2 * T) * np.sin(RING)).assign_coords(t=T, x=RING)
BURGERS = "u_t = -u*u_x + 0.2*u_xx"


def rows(equation, data, metric, **options):
    return xe.evaluate(equation, data, metrics=metric, **options).set_index("label")


def changes(table):
    return table.value[~table.index.str.contains("of=")].to_numpy()


def test_the_running_example_converges_though_the_papers_step_is_not_converged():
    data = examples.running_example(paper=True)
    table = rows(examples.CANDIDATES["A"], data, ["conv_x", "conv_t"], protocol="paper")
    assert table.value[["conv_x[of=converges]", "conv_t[of=converges]"]].tolist() == [1, 1]
    assert table.value["conv_x[points=1024]"] < 1e-4 < table.value["conv_t[dt=0.025]"]
    assert table.value["conv_t[of=order]"] == pytest.approx(1, abs=0.15)
    assert table.better["conv_x[of=converges]"] == "higher"


@pytest.mark.parametrize(("scheme", "order"), [("etd1", 1), ("etdrk2", 2), ("etdrk4", 4)])
def test_conv_t_observes_the_order_of_the_scheme(scheme, order):
    table = rows(BURGERS, WAVE, "conv_t", solver=xe.Solver(scheme, rtol=1e-10))
    assert table.value["conv_t[of=order]"] == pytest.approx(order, abs=0.25)
    assert (np.diff(changes(table)) < 0).all()


def test_a_change_is_the_difference_between_two_runs():
    table = rows(BURGERS, WAVE, xe.metric("conv_t", horizon=2.0), solver=xe.Solver("etd1", 0.05))
    coarse, fine = (
        xe.simulate(BURGERS, WAVE[0], np.linspace(0, 2, 5), solver=xe.Solver("etd1", dt))[1:]
        for dt in (0.05, 0.025)
    )
    expected = np.sqrt(((fine - coarse) ** 2).mean()) / fine.std()
    assert table.value["conv_t[horizon=2,dt=0.025]"] == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(
    "equation",
    [BURGERS, "u_t = -u*u_x + 0.02*u_xx", "u_t = -u_x", "u_t = -u*u_x - 0.1*u_xxx", "u_t = 0"],
)
def test_well_posed_equations_converge(equation):
    table = rows(equation, WAVE, ["conv_x", "conv_t"])
    assert table.value[["conv_x[of=converges]", "conv_t[of=converges]"]].tolist() == [1, 1]


@pytest.mark.parametrize(
    "equation", ["u_t = -0.01*u_xx", "u_t = u_xx + 1e-9*u_xxxx", "u_tt = -u_xx", "u_t = u*u_xx"]
)
def test_ill_posed_equations_fail(equation):
    assert rows(equation, WAVE, "conv_x").value["conv_x[of=converges]"] == 0


def test_the_perturbation_shows_ill_posedness_that_one_smooth_wave_hides():
    table = rows("u_t = -0.01*u_xx", WAVE, "conv_x")
    assert "ill-posed" in table.note["conv_x[of=converges]"]
    assert changes(table)[-1] > 1e-2 > changes(table)[0]


def test_a_shock_converges_slowly_if_a_flux_defines_it_and_else_not_at_all():
    captured = rows("u_t = -u*u_x", WAVE[:, ::4], "conv_x").value
    assert captured["conv_x[of=converges]"] == 1 and captured["conv_x[of=order]"] < 2
    assert (
        rows("u_t = -u*u_x - 0.001*tanh(u_x)", WAVE[:, ::4], "conv_x").value["conv_x[of=converges]"]
        == 0
    )


@pytest.mark.parametrize("bc", ["dirichlet", "auto"])
def test_walls(bc):
    rod = xr.DataArray(np.linspace(0, np.pi, 33), dims="x")
    data = (np.exp(-0.2 * T) * np.sin(rod)).assign_coords(t=T, x=rod)
    table = rows("u_t = 0.2*u_xx - 0.1*u^3", data, ["conv_x", "conv_t"], bc=bc)
    assert table.value[table.index.str.contains("of=converges")].tolist() == [1, 1]
    assert table.note.str.contains("pass bc=").all() == (bc == "auto")


def test_the_noise_at_the_edges_of_an_experiment_is_not_charged_to_the_equation(shared):
    data = xe.open_field(shared / "data" / "scratch_assay.csv")
    table = rows("u_t = 600*u_xx + 0.05*u*(1 - u/0.0017)", data, "conv_x", by=())
    assert table.value["conv_x[of=converges]"] == 1


def test_two_dims():
    data = WAVE[:, ::2] * np.cos(RING[::2]).assign_coords(x=RING[::2]).rename(x="y")
    table = rows("u_t = 0.1*u_xx + 0.1*u_yy - u^3", data, "conv_x")
    assert table.value["conv_x[of=converges]"] == 1 and "conv_x[points=32x32]" in table.index
    assert rows("u_t = 0.1*u_xx - 0.1*u_yy", data, "conv_x").value["conv_x[of=converges]"] == 0


def test_a_solver_that_gives_up_is_not_held_against_the_equation():
    rod = WAVE.isel(x=slice(33))
    options = {"bc": "dirichlet", "solver": xe.Solver(max_evaluations=5)}
    table = rows("u_t = -0.1*u_xxx", rod, "conv_x", **options)
    assert table.status["conv_x[of=converges]"] == "unresolved"
    assert "budget" in table.note["conv_x[of=converges]"]


def test_a_step_too_small_for_the_budget_is_still_halved_once(monkeypatch):
    monkeypatch.setattr("xpdeval.metrics.stability.convergence._EVALUATIONS", 1)
    table = rows(BURGERS, WAVE, "conv_t", solver=xe.Solver("etd1", 0.05))
    assert len(changes(table)) == 1 and table.status["conv_t[of=converges]"] == "unresolved"


def test_a_positive_start_gets_the_same_perturbation_on_every_grid():
    x = 60 * np.arange(512) / 512 - 30
    x = xr.DataArray(x, coords={"x": x})
    soliton = (0.5 / np.cosh((x + 10 - T.assign_coords(t=T)) / 2) ** 2).transpose("t", "x")
    table = rows("u_t = -6*u*u_x - u_xxx", soliton, "conv_x")
    assert table.value["conv_x[points=512]"] < 1e-5


def test_our_interpolation_does_not_make_a_porous_medium_ill_posed():
    x = np.linspace(-1, 1, 38)
    start = xr.DataArray(np.where(abs(x) < 0.3, 0.002, 1.0), {"x": x})
    law = "u_t = 0.05*(u*u_x)_x"
    data = xe.simulate(law, start, np.linspace(0, 1, 5), bc="neumann")
    assert rows(law, data, "conv_x", bc="neumann").value["conv_x[of=converges]"] == 1
