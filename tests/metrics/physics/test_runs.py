"""The checks by simulation, against closed forms."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

B = "u_t = -0.89*u*u_x - 0.9*u_xx - 0.85*u_xxxx + 0.0004*u - 0.0008*u_x*u_xx"
KDV = "u_t = -6*u*u_x - u_xxx"
X, T = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.linspace(0, 2, 21)
HEAT = xr.DataArray(np.exp(-0.1 * T)[:, None] * np.sin(X), coords={"t": T, "x": X})


def errors(equation, data=None, **options):
    table = xe.evaluate(equation, data, metrics="symmetry_error", **options)
    return table.set_index(table.label.str.extract(r"symmetry=(\w+)")[0])


def test_a_raised_start_exposes_what_data_of_zero_mean_hides(row):
    found = row(B, "mass_drift", HEAT)
    assert found.value == pytest.approx(np.expm1(0.0004 * 2), rel=0.2)
    assert "raised start" in found.note
    assert row(B.replace("+ 0.0004*u", ""), "mass_drift", HEAT).value < 1e-12


def test_drifts_on_the_default_box_have_their_closed_forms(row):
    assert row("u_t = u_xx + 0.3*u", "mass_drift", time=2).value == pytest.approx(np.expm1(0.6))
    assert row("u_t = -u_x - 0.5*u", "energy_drift").value == pytest.approx(1 - np.exp(-1))


@pytest.mark.parametrize(
    ("equation", "energy"),
    [(KDV, None), (KDV, "u_x^2/2 - u^3"), ("u_tt = u_xx - sin(u)", "u_t^2/2 + u_x^2/2 - cos(u)")],
)
def test_invariants_do_not_drift(row, equation, energy):
    assert row(equation, "energy_drift", energy=energy).value < 1e-6


def test_what_leaves_through_a_wall_is_not_charged_to_the_equation(row):
    x = np.linspace(0, np.pi, 41)
    data = xr.DataArray(np.exp(-T)[:, None] * np.sin(x), coords={"t": T, "x": x})
    options = {"bc": "dirichlet"}
    assert row("u_t = u_xx", "mass_drift", data, options).value < 1e-12
    assert row("u_t = u_xx - u", "mass_drift", data, options).value == pytest.approx(1 - np.exp(-2))
    assert errors("u_t = u_xx", data, **options).value["reflection"] < 1e-9


def test_a_system_has_rows_per_field_and_for_the_total():
    table = xe.evaluate("u_t = u_xx - u; v_t = u", metrics="mass_drift").set_index("variable")
    assert table.value["u"] == pytest.approx(1 - np.exp(-1))
    assert table.value["all"] < 1e-12


def test_a_given_field_drives_the_run(row):
    data = xr.Dataset({"u": HEAT, "f": 1 + 0.3 * np.cos(HEAT.x) + 0 * HEAT})
    assert row("u_t = 0.1*u_xx - (f*u)_x", "mass_drift", data).value < 1e-6
    assert row("u_t = 0.1*u_xx - f*u_x", "mass_drift", data).value > 1e-2
    assert row("u_t = 0.1*u_xx - f*u_x", "symmetry_error", data).status == "undefined"


def test_negativity(row):
    assert row("u_t = -u*u_x + 0.1*u_xx", "negativity").value < 1e-6
    assert row("u_t = -u_xxxx", "negativity").value > 1e-2
    assert "-0.25" in row("u_t = -0.25", "negativity").note


def test_a_blow_up_is_worst(row):
    found = row("u_t = 5*u^2", "mass_drift", HEAT)
    assert (found.status, found.value) == ("diverged", np.inf)


def test_symmetry_error_sizes_the_loss_of_galilean_invariance():
    once, twice = (errors(B.replace("0.0004", c)).value["galilean"] for c in ("0.0004", "0.0008"))
    assert twice == pytest.approx(2 * once, rel=0.01)
    assert errors(B.replace("+ 0.0004*u", "")).value["galilean"] < once / 100


@pytest.mark.parametrize(
    ("equation", "holding"),
    [
        ("u_t = u_xx + sin(t)*u", "space_translation reflection odd_reflection sign_flip"),
        ("u_t = u_xx + 0.1*x*u", "time_translation sign_flip"),
        ("u_tt = u_xx + u^2", "space_translation time_translation reflection"),
        (
            "u_t = 1j*u_xx + 1j*abs(u)^2*u",
            "space_translation time_translation reflection odd_reflection sign_flip galilean",
        ),
        (
            "u_t = -u_xxxx - u_yyyy",
            "space_translation time_translation reflection odd_reflection sign_flip",
        ),
        (
            "u_t = -u_xxxx - 2*u_xxyy - u_yyyy + u_x^2 + u_y^2",
            "space_translation time_translation reflection rotation",
        ),
        (
            "u_t = -u*u_x - v*u_y + u_xx + u_yy; v_t = -u*v_x - v*v_y + v_xx + v_yy",
            "space_translation time_translation galilean rotation",
        ),
        (
            "u_t = u_xx + u_yy + u_zz",
            "space_translation time_translation reflection odd_reflection sign_flip rotation",
        ),
    ],
)
def test_symmetry_error_vanishes_just_for_symmetries(equation, holding):
    table = errors(equation)
    assert set(table.status) == {"ok"}
    assert set(table.index[table.value < 1e-6]) == set(holding.split())


@pytest.mark.parametrize(
    ("transformation", "holds"),
    [
        ("x -> 2*x, t -> 8*t, u -> u/4", True),
        ("x -> 2*x, t -> 4*t, u -> u/2", False),
        ("x -> -x, t -> -t", True),
        ("galilean", True),
    ],
)
def test_symmetry_error_under_a_transformation_of_ones_own(row, transformation, holds):
    assert (row(KDV, "symmetry_error", transformation=transformation).value < 1e-5) == holds


def test_reversibility(row):
    assert row(KDV, "reversibility_error").value < 1e-6
    assert row("u_tt = u_xx - sin(u)", "reversibility_error").value < 1e-6
    heat = row("u_t = u_xx", "reversibility_error")
    assert heat.status in ("diverged", "unresolved")
    assert "ill-posed" in heat.note


@pytest.mark.parametrize("options", [{"time": -1}, {"length": 0}, {"time": "long"}])
def test_a_bad_box_is_refused(row, options):
    with pytest.raises(ValueError, match="positive number"):
        row(KDV, "mass_drift", **options)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("chunks", [None, {"t": 4}])
def test_trivial_solution(noise, chunks):
    clean = np.sin(HEAT.x - HEAT.t).transpose("t", "x")
    data = clean + noise * np.random.default_rng(0).normal(size=clean.shape)
    figure_4 = data.where((data.t == 0) | (data.x == X[0]) | (data.x == X[-1]), 0.0)
    candidates = {
        "true": "u_t = -u_x",
        "wrong": "u_t = u_x",
        "flat": "u_t = -5*u",
        "still": "u_t = 0",
        "figure 4": figure_4,
    }
    table = xe.evaluate(
        candidates, data.chunk(chunks) if chunks else data, metrics="trivial_solution"
    )
    assert table.value.tolist() == [0, 0, 1, 1, 1]


def test_decay_is_not_trivial_when_the_data_decays_too(row):
    data = xr.DataArray(np.exp(-9 * T)[:, None] * np.sin(3 * X), coords={"t": T, "x": X})
    assert row("u_t = u_xx", "trivial_solution", data).value == 0
