"""Layered media, against the slowest mode of two layers in closed form."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import brentq

import xpdeval as xe

K = "(1 - 0.9*Heaviside(x - 0.5))"
TEXT, GIVEN = f"u_t = ({K}*u_x)_x", "u_t = (k*u_x)_x"


def layers(points, at=0.5, capacity=1.0, wave=False):
    """k is 1 and then 0.1, the heat capacity 1 and then `capacity`; u is 0 at both walls."""
    x, t, slow = np.linspace(0, 1, points), np.linspace(0, 0.5, 26), (capacity / 0.1) ** 0.5

    def flux_jump(w):
        a, b = w * at, w * slow * (1 - at)
        return np.cos(a) * np.sin(b) + 0.1 * slow * np.sin(a) * np.cos(b)

    w = brentq(flux_jump, 0.1, np.pi / slow / (1 - at))
    right = np.sin(w * slow * (1 - x)) / np.sin(w * slow * (1 - at))
    mode = np.where(x < at, np.sin(w * x) / np.sin(w * at), right)
    u = np.outer(np.cos(w * t) if wave else np.exp(-w * w * t), mode)
    return xr.Dataset(
        {"u": (("t", "x"), u), "k": ("x", np.where(x < at, 1, 0.1))}, {"t": t, "x": x}
    )


def score(law, data, metric="nmse", bc="dirichlet"):
    return xe.evaluate(law, data, metrics=[metric], bc=bc).iloc[0]


@pytest.mark.parametrize("law", [TEXT, GIVEN])
def test_the_error_falls_as_the_data_is_refined(law):
    coarse, fine = (score(law, layers(points)) for points in (32, 128))
    assert coarse.status == fine.status == "ok"
    assert 10 * fine.value < coarse.value < 1e-5


def test_a_given_step_may_lie_anywhere_in_its_cell():
    row = score(GIVEN, layers(65))
    assert row.status == "ok"
    assert row.value < min(1e-3, 2 * row.uncertainty)


def test_layers_of_different_heat_capacity():
    law = f"(1 + Heaviside(x - 0.4))*u_t = ({K.replace('0.5', '0.4')}*u_x)_x"
    assert score(law, layers(64, 0.4, 2.0).u).value < 1e-5


def test_a_wave_through_layers():
    row = score(TEXT.replace("u_t", "u_tt"), layers(48, wave=True).u)
    assert row.status == "ok"
    assert row.value < 1e-4


@pytest.mark.parametrize("k", [K, "k"])
@pytest.mark.parametrize("points", [64, 65])
def test_residuals_tell_a_flux_from_its_layers_alone(k, points):
    data = layers(points)
    assert score(f"u_t = ({k}*u_x)_x", data, "weak_residual").value < 1e-4
    # The same diffusivity in each layer, and another flux between them.
    rival = "(1 + 4*Heaviside(x - 0.5))*u_t = ((1 - 0.5*Heaviside(x - 0.5))*u_x)_x"
    assert score(rival, data, "weak_residual").value > 0.1
    residual = data.pdeval.residual(f"u_t = ({k}*u_x)_x", bc="dirichlet").u
    assert (residual**2).mean() < 1e-3 * (data.u.differentiate("t") ** 2).mean()


@pytest.mark.parametrize("law", [TEXT, GIVEN])
def test_the_true_law_wins_on_noisy_data(law):
    data = layers(64)
    data["u"] += 0.05 * data.u.std().item() * np.random.default_rng(0).standard_normal((26, 64))
    table = xe.evaluate({"uniform": "u_t = 0.3126*u_xx", "true": law}, data, bc="dirichlet")
    assert xe.rank(table).candidate.tolist() == ["true", "uniform"]


@pytest.mark.parametrize("bc", ["neumann", "periodic"])
def test_mass_is_conserved(bc):
    x = np.linspace(0, 1, 64, endpoint=bc == "neumann")
    start = xr.DataArray(1 + np.cos(2 * np.pi * x), {"x": x})
    run = xe.simulate(TEXT, start, [0, 8], bc=bc)
    assert abs((run.integrate("x") if bc == "neumann" else run.mean("x")) - 1).max() < 1e-4
    assert abs(run[-1] - 1).max() < 1e-3


@pytest.mark.parametrize(("k", "across"), [(K, "y"), ("k", "y"), (K, "yz")])
def test_planes_and_boxes(k, across):
    data = layers(32).isel(t=slice(14))
    data["u"] = data.u.expand_dims(
        {dim: np.arange(6.0) for dim in across}, range(2, 2 + len(across))
    )
    bc = {"x": "dirichlet", **dict.fromkeys(across, "periodic")}
    solver = xe.Solver(refine=1, rtol=1e-3)
    row = xe.evaluate(f"u_t = ∇·({k}*∇u)", data, metrics=["nmse"], bc=bc, solver=solver).iloc[0]
    assert row.status == "ok"
    assert row.value < 1e-4


def test_a_smooth_given_coefficient_keeps_its_high_order():
    x, t = np.linspace(1, 2, 48), np.linspace(0, 0.1, 11)
    rate = 0.25 + (np.pi / np.log(2)) ** 2
    u = np.outer(np.exp(-rate * t), np.sin(np.pi * np.log2(x)) / x**0.5)
    data = xr.Dataset({"u": (("t", "x"), u), "k": ("x", x**2)}, {"t": t, "x": x})
    assert score(GIVEN, data).value < 1e-9


@pytest.mark.parametrize("metric", ["nmse", "weak_residual"])
@pytest.mark.parametrize(
    "law", [f"u_t = ({K}*u)_xx", "u_t = u_xx - (k*u)_x", "u_t = ((2 + sign(x - t))*u_x)_x"]
)
def test_a_step_outside_a_flux_is_never_dropped(law, metric):
    row = score(law, layers(32), metric)
    assert row.status == "undefined"
    assert "derivative of a step" in row.note


def test_the_text_reads_back():
    assert xe.Equation(str(xe.Equation(TEXT))) == xe.Equation(TEXT)
    assert xe.Equation(xe.Equation(TEXT).to_sympy()) == xe.Equation(TEXT)
    assert xe.Equation(TEXT) != xe.Equation(f"u_t = {K}*u_xx")
    kinked = xe.Equation("u_t = ((x - 2)*Heaviside(x - 2)*u_x)_x + (abs(x)^3)_xx")
    assert "Dirac" not in str(kinked)


def test_properties():
    def holds(law, metric):
        return xe.evaluate(law, metrics=[metric]).value.item()

    assert holds(TEXT, "conserves_mass") == holds(TEXT, "dissipates_l2") == 1
    assert holds(f"u_t = {K}*u_xx", "conserves_mass") == 0
    assert score(TEXT, layers(32), "well_posed").value == 1
    assert score(TEXT.replace("0.9", "1.5"), layers(32), "well_posed").value == 0


def test_fit_finds_each_conductivity():
    law = "u_t = ((a + (b - a)*Heaviside(x - 0.5))*u_x)_x"
    found = xe.fit(law, layers(32).u, bc="dirichlet").constants.set_index("constant").value
    assert found[["a", "b"]].tolist() == pytest.approx([1, 0.1], rel=0.02)


def test_fit_finds_the_interface():
    law = TEXT.replace("0.5", "s")
    found = xe.fit(law, layers(32, 0.4).u, bc="dirichlet", guess={"s": 0.45}).constants
    assert found.value.item() == pytest.approx(0.4, abs=1e-3)
