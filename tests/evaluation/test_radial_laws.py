"""Laws in a radius, against Bessel functions and spreading Gaussians."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import j0, j1, jn_zeros

import xpdeval as xe
from xpdeval.cli import main

T, R = np.linspace(0, 1, 21), np.linspace(0, 1, 41)
SPHERE, DISC = "u_t = 0.1*(u_rr + 2*u_r/r)", "u_t = 0.1*(r*u_r)_r/r"


def mode(profile, k=3.0):
    return xr.DataArray(np.exp(-0.1 * k**2 * T[:, None]) * profile(k * R), {"t": T, "r": R})


def sinc(x):
    return np.sinc(x / np.pi)


def by_metric(table):
    return table.set_index("metric")


@pytest.mark.parametrize(
    ("law", "profile"), [(SPHERE, sinc), (DISC, j0), (f"{DISC} - 0.1*u/r^2", j1)]
)
def test_runs_and_residuals_are_exact_with_the_origin_in_the_data(law, profile):
    table = xe.evaluate(law, mode(profile), metrics=["nmse", "weak_residual", "residual_nmse"])
    assert (table.status == "ok").all()
    assert (table.value < 1e-9).all()


def test_the_origin_overrules_the_stated_wall():
    u = mode(j0, jn_zeros(0, 1)[0])
    solved = xe.simulate(DISC, u.isel(t=0), T, bc={"r": "dirichlet"})
    assert solved.dims == ("t", "r")
    np.testing.assert_allclose(solved, u, atol=1e-6)
    noisy = u + 0.005 * np.random.default_rng(0).normal(size=u.shape)
    row = xe.evaluate(DISC, noisy, bc="dirichlet", metrics="nmse").iloc[0]
    assert row.value < 1.5 * 0.005**2 / (u**2).mean()
    with pytest.raises(ValueError, match="cannot be periodic"):
        xe.simulate(DISC, u.isel(t=0), T)


def test_a_pole_at_each_end_of_an_angle():
    theta = np.linspace(0, np.pi, 41)
    u = xr.DataArray(np.exp(-2 * T[:, None]) * np.cos(theta), {"t": T, "theta": theta})
    table = xe.evaluate(
        "u_t = u_θθ + u_θ/tan(θ)", u, metrics=["nmse", "weak_residual"], bc="dirichlet"
    )
    assert (table.value < 1e-8).all()


def test_a_cylinder_in_r_and_z():
    z = xr.DataArray(np.arange(12) * np.pi / 6, dims="z")
    u = mode(j0).isel(r=slice(None, None, 2)) * np.cos(z.assign_coords(z=z))
    u = u * np.exp(-0.1 * u.t)
    names = ["nmse", "weak_residual", "space_translation", "rotation", "conserves_mass"]
    table = by_metric(xe.evaluate(f"{DISC} + 0.1*u_zz", u, metrics=names))
    assert (table.value[:2] < 1e-7).all()
    assert table.value[["space_translation", "conserves_mass"]].tolist() == [1, 1]
    assert table.status["rotation"] == "undefined"


@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_true_law_passes_by_default(noise):
    r, age = np.linspace(0, 3, 61), 1 + 2 * T[:, None]
    u = xr.DataArray(age**-1.5 * np.exp(-(r**2) / (0.4 * age)), {"t": 2 * T, "r": r})
    u += noise * u.std().item() * np.random.default_rng(0).normal(size=u.shape)
    table = xe.evaluate({"true": SPHERE, "flat": "u_t = 0.1*u_rr - 0.5*u"}, u)
    assert xe.rank(table).candidate.tolist() == ["true", "flat"]
    own = by_metric(table[table.candidate == "true"])
    assert own.value["nmse"] < 1e-8 + 2 * noise**2
    assert own.status["identifiable"] == own.status["holdout_error"] == "ok"
    assert own.status["space_translation"] == "undefined"
    assert own.note["conserves_mass"].startswith("flux = -0.1*r^2*u_r")


def test_a_source_is_still_blamed():
    assert xe.evaluate(f"{SPHERE} - u", metrics="conserves_mass").value.item() == 0


def test_a_rival_keeps_the_origin():
    u, flat = mode(j0), "u_t = 0.1*u_rr"
    for name in ("weak_residual", "residual_nmse"):
        alone, beside = (xe.evaluate(c, u, metrics=name).value[0] for c in (flat, [flat, DISC]))
        assert alone == pytest.approx(beside, rel=1e-9)


def test_the_missing_term_is_named_in_r():
    table = xe.evaluate(SPHERE, mode(sinc) * np.exp(-mode(sinc).t), metrics="missing_term")
    assert not any("u_x" in text for text in (*table.label, *table.note))


def test_options_take_the_name():
    u = mode(sinc)
    wall = xe.Dirichlet("exp(-0.9*t)*sin(3*r)/(3*r)")
    options = {"bc": {"r": ("neumann", wall)}, "start": u.isel(t=0), "metrics": "nmse"}
    table = xe.evaluate([SPHERE, u], u, by="r", **options)
    assert table.r.nunique() == len(R)
    assert (table.value < 1e-8).all()
    scaled = xe.evaluate("u_t = 0.025*(u_rr + 2*u_r/r)", u, scales={"r": 2}, metrics="nmse")
    assert scaled.value.item() < 1e-9
    assert xe.Evaluator(u, metrics="weak_residual").loss(SPHERE) < 1e-9


def test_a_dim_is_an_ensemble_until_it_is_differentiated_along():
    x = np.arange(16) * np.pi / 8
    u = xr.DataArray(np.exp(-T[:, None]) * np.sin(x), {"t": T, "x": x}) * mode(j0).r[1:9]
    law = xe.Equation("u_t = D_r*u_xx", params={"D_r": 1})
    assert len(xe.evaluate(law, u, metrics="weak_residual")) == 8
    assert xe.evaluate("u_t = u_xx + u_rr", u, metrics="weak_residual").value.item() < 1e-9


def test_fit_and_what_takes_a_fit():
    u = mode(sinc)
    found = xe.fit("u_t = D_r*(u_rr + 2*u_r/r)", u)
    assert found.constants.value.item() == pytest.approx(0.1, rel=1e-4)
    assert "u_rr" in str(*found.equations.values())
    assert xe.evaluate(found, u, metrics="nmse").value.item() < 1e-8
    np.testing.assert_allclose(xe.simulate(found, u, T), u, atol=1e-4)


def test_generalize():
    options = {"truth": DISC, "ics": {"bell": "exp(-9*r^2)"}, "metrics": "nmse", "bc": "neumann"}
    table = xe.generalize({"same": DISC, "other": SPHERE}, mode(j0, jn_zeros(1, 1)[0]), **options)
    worst = table.groupby("candidate").value.max()
    assert worst["same"] < 1e-8 < 1e-3 < worst["other"]


def test_plots_are_labelled_in_r():
    pytest.importorskip("matplotlib")
    figure = mode(sinc).pdeval.plot.solutions(SPHERE)
    assert "r" in {label for ax in figure.axes for label in (ax.get_xlabel(), ax.get_ylabel())}


def test_the_command_line(tmp_path, capsys):
    path = str(tmp_path / "disc.nc")
    run = [
        "--start",
        "exp(-9*r^2)",
        "--grid",
        "r=0:1:41",
        "--times",
        "0:1:0.05",
        "--bc",
        "r=neumann",
    ]
    assert not main(["simulate", "-e", DISC, *run, "-o", path])
    assert not main(["evaluate", path, "-e", DISC, "--metrics", "nmse"])
    mode(j0).rename("u").to_netcdf(path := str(tmp_path / "plain.nc"))
    assert not main(["evaluate", path, "-e", DISC, "--metrics", "nmse"])
    assert "u_rr" in capsys.readouterr().out


def test_a_law_that_lets_less_noise_through_does_not_beat_the_true_one():
    t = r = np.linspace(0, 1, 41)
    modes = ((1, 1), (2, -0.6), (3, 0.2))
    c = sum(a * np.sinc(n * r) * np.exp(-0.1 * (n * np.pi) ** 2 * t[:, None]) for n, a in modes)
    c = xr.DataArray(c + np.random.default_rng(0).normal(0, 0.005, c.shape).T, {"t": t, "r": r})
    laws = {
        "true": "u_t = 0.1*(u_rr + 2*u_r/r)",
        "no diffusion": "u_t = 0.171*u_r/r + 1.98*u^2*u_r",
    }
    assert list(xe.rank(xe.evaluate(laws, c)).query("rank == 1").candidate) == ["true"]
