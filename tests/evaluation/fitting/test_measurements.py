import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe

MODEL = "u_t = -c*u_x + D*u_xx"
RING = np.arange(32) * np.pi / 16


def exact(t, x):
    return np.exp(-0.1 * t) * np.sin(x - t)


def samples(first=(), noise=0.02, seed=0, n=600):
    rng = np.random.default_rng(seed)
    t = np.r_[np.zeros(len(first)), rng.uniform(0, 2, n)]
    x = np.r_[first, rng.uniform(0, 2 * np.pi, n)]
    return pd.DataFrame({"t": t, "x": x, "u": exact(t, x) + noise * rng.standard_normal(len(t))})


def run(frames, points):
    t, x = np.arange(frames) / 10, np.arange(points) * 2 * np.pi / points
    return xr.DataArray(exact(t[:, None], x), {"t": t, "x": x})


def assert_found(fit, **true):
    rows = fit.constants.set_index("constant").loc[list(true)]
    assert (rows.status == "ok").all()
    assert (abs(rows.value - list(true.values())) < 3 * rows.uncertainty + 1e-4).all()
    assert (rows.uncertainty < 0.02).all()


def test_scattered_samples_agree_with_least_squares_on_the_closed_form():
    from scipy.optimize import curve_fit

    rows = samples()
    fit = xe.fit(MODEL, xe.open_field(rows), start="sin(x)")
    best, covariance = curve_fit(
        lambda at, c, d: np.exp(-d * at[0]) * np.sin(at[1] - c * at[0]), (rows.t, rows.x), rows.u
    )
    found = fit.constants.set_index("constant").loc[["c", "D"]]
    assert found.value.tolist() == pytest.approx(best, abs=2e-4)
    assert found.uncertainty.tolist() == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.4)
    assert len(fit.residuals) == len(rows)
    assert (fit.residuals.observed - fit.residuals.predicted).std() == pytest.approx(0.02, rel=0.1)
    late = fit.predict(t=[3.0], candidate=fit.comparison.candidate[0])
    assert abs(late.u - exact(3.0, late.x)).max() < 0.02


@pytest.mark.parametrize("first", [RING, np.random.default_rng(1).uniform(0, 2 * np.pi, 60)])
def test_the_earliest_samples_give_the_start(first):
    assert_found(xe.fit(MODEL, xe.open_field(samples(first))), c=1, D=0.1)


def test_scattered_runs_seen_through_a_gain():
    rows = pd.concat([samples(seed=s, n=300).assign(run=f"r{s}") for s in (1, 2)])
    rows = rows.assign(u=rows.u * rows.run.map({"r1": 1, "r2": 2})).rename(columns={"u": "signal"})
    data = xe.open_field(rows.reset_index(drop=True))
    fit = xe.fit(MODEL, data, start="sin(x)", observe="a*u", each={"a": "run"})
    assert_found(fit, c=1, D=0.1)
    assert fit.constants.query("constant == 'a'").value.tolist() == pytest.approx([1, 2], rel=0.02)


@pytest.mark.parametrize("padded", [False, True])
def test_runs_that_share_no_grid(padded):
    runs = {"a": run(21, 32), "b": run(8, 24)}
    data = xr.concat(runs.values(), pd.Index(runs, name="run"), join="outer") if padded else runs
    fit = xe.fit(MODEL, data, train={"run": "a"})
    assert_found(fit, c=1, D=0.1)
    assert fit.residuals.groupby("run").fitted.any().to_dict() == {"a": True, "b": False}


def test_scattered_runs_can_be_held_out():
    runs = [xe.open_field(samples(seed=seed, n=200)) for seed in (1, 2)]
    fit = xe.fit(MODEL, runs, start="sin(x)", train={"run": 0})
    assert fit.residuals.groupby("run").fitted.mean().tolist() == [1, 0]


def test_a_spike_at_a_wall_moves_no_constant():
    t, x, k = np.arange(0, 1200, 8.0)[:, None], np.linspace(5, 25, 7), np.sqrt(2 * np.pi / 1000)
    values = 5 * np.exp(-k * x) * np.sin(k**2 * t - k * x)
    values += 0.02 * np.random.default_rng(0).standard_normal(values.shape)
    values[60, 0] += 30
    fit = xe.fit("u_t = D*u_xx", xr.DataArray(values, {"t": t[:, 0], "x": x}))
    assert_found(fit, D=0.5)
    assert "1 values left out" in fit.constants.note[0]


def test_a_wrong_guess_of_the_walls_is_unresolved():
    bump = xr.DataArray(np.exp(-3 * (RING - 2.2) ** 2), {"x": RING})
    field = xe.simulate("u_t = u_xx", bump, np.linspace(0, 3, 61), bc="neumann")
    rng = np.random.default_rng(0)
    at = {
        dim: xr.DataArray(rng.integers(size, size=300), dims="i")
        for dim, size in field.sizes.items()
    }
    row = xe.fit("u_t = D*u_xx", field.isel(at), start=bump).constants.iloc[0]
    assert row.status == "unresolved" and "bc='neumann'" in row.note
