"""What a Fit prints and draws is what its tables hold."""

import shlex

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import xpdeval as xe
from xpdeval.cli import main

NAME = "<b>$heat$</b>_%"
KNOWN = {"bc": "dirichlet", "start": "sin(x)", "noise": 0.01}


def cooling(frames, points):
    t = xr.DataArray(np.linspace(0, 2, frames), dims="t", attrs={"units": "s"})
    x = xr.DataArray(np.linspace(0, np.pi, points), dims="x", attrs={"units": "mm"})
    u = (np.exp(-0.5 * t) * np.sin(x)).assign_coords(t=t, x=x).drop_attrs(deep=False)
    return u + 0.01 * np.random.default_rng(0).standard_normal(u.shape)


@pytest.fixture(scope="module")
def fit():
    models = {"source": "u_t = -s*sin(x)", NAME: "u_t = D*u_xx + g"}
    return xe.fit(models, cooling(5, 17), fixed={"g": 0}, **KNOWN)


def test_it_answers_first_and_rounds_to_the_uncertainty(fit):
    text, row = str(fit), fit.constants.set_index("constant").loc["D"]
    assert text.startswith(f"The data prefers {NAME} to source.")
    assert 1e-3 < row.uncertainty < 1e-2
    assert f"{row.value:.4f} ± {row.uncertainty:.4f}" in text
    assert all(part in text for part in ("u_t = D*u_xx + g", "mm^2/s", "fixed"))
    tie = fit.summary.__class__(fit.constants, fit.comparison.assign(tied=True), fit.forms, {})
    assert tie.answer.startswith("The data cannot tell")


def test_names_stay_text(fit):
    assert "<b>" not in fit._repr_html_()
    assert r"\$heat\$" in fit.to_latex()
    assert "mm$^{2}$/s" in fit.to_latex()


def test_the_curves_are_the_closed_form(fit):
    ax = xe.plot.fit(fit, at=[1.0], ax=Figure()).axes[0]
    x, curve = ax.lines[-1].get_data()
    assert curve == pytest.approx(np.exp(-0.5) * np.sin(x), abs=0.01)
    assert ax.get_xlabel() == "x (mm)"
    misses = xe.plot.fit_residuals(fit, ax=Figure()).axes[0].lines[1:]
    assert np.std([line.get_ydata() for line in misses]) == pytest.approx(0.01, rel=0.3)
    with pytest.raises(ValueError, match="member= takes"):
        xe.plot.fit(fit, member=3)


def test_the_profile_crosses_its_limit_at_the_ends_of_the_interval(fit):
    curve, limit = xe.plot.profiles(fit, "D", ax=Figure()).axes[0].lines
    ends = fit.constants.set_index("constant").loc["D", ["low", "high"]].astype(float)
    assert np.interp(ends, *curve.get_data()) == pytest.approx(limit.get_ydata()[0], rel=0.15)


def test_few_sensors_get_a_trace_each():
    fit = xe.fit("u_t = -k*u", cooling(20, 7).isel(x=slice(1, -1)), bc="neumann")
    ax = xe.plot.fit(fit, ax=Figure()).axes[0]
    assert ax.get_xlabel() == "t (s)"
    assert sum(text.get_text().startswith("x = ") for text in ax.get_legend().texts) == 5


def test_the_page(fit, tmp_path):
    page = xe.report(fit, None, tmp_path / "fit.html", metrics="nmse", generalize=False)
    text = page.read_text("utf-8")
    assert all(part in text for part in ("mm^2/s", 'alt="Profiles"', "xe.fit(", 'id="verdict"'))
    assert "<b>" not in text


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cooling(5, 17).rename("u").to_dataframe().to_csv("u.csv")
    line = "fit u.csv -e 'heat=u_t = D*u_xx - k*u' --bc dirichlet --start 'sin(x)' --fixed k=0"
    assert main(shlex.split(f"{line} --bounds D=0: -o c.csv --comparison m.csv")) == 0
    assert "heat: u_t = D*u_xx - k*u" in capsys.readouterr().out
    assert pd.read_csv("c.csv").value.item() == pytest.approx(0.5, rel=0.02)
    assert pd.read_csv("m.csv").n_constants.item() == 1
    for wrong in ("--guess D=2 --bounds D=0:1", "--bounds D=1", "-o u.csv", "--report r.txt"):
        assert main(shlex.split(f"{line} {wrong}")) == 2
