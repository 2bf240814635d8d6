import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe

TRUE = "u_t = -u_x + 0.1*u_xx"
LAWS = {"true": TRUE, "slow": "u_t = -0.5*u_x + 0.1*u_xx"}
RING = np.arange(64) * np.pi / 32


def exact(t, x):
    return np.exp(-0.1 * t) * np.sin(x - t)


def table(n=1500, first=(), noise=0.0, field=exact, length=2 * np.pi, seed=0):
    rng = np.random.default_rng(seed)
    t = np.r_[np.zeros(len(first)), rng.uniform(0, 2, n)]
    x = np.r_[first, rng.uniform(0, length, n)]
    return pd.DataFrame({"t": t, "x": x, "u": field(t, x) + noise * rng.standard_normal(len(t))})


@pytest.mark.parametrize(
    ("first", "start"),
    [
        (RING, None),
        (np.random.default_rng(1).uniform(0, 2 * np.pi, 60), None),
        ((), "sin(x)"),
        ((), xr.DataArray(np.sin(RING), {"x": RING})),
    ],
)
def test_errors_are_those_of_the_closed_form_at_the_samples(first, start):
    rows = table(first=first)
    found = xe.evaluate(LAWS, xe.open_field(rows), metrics=["nmse", "max_error"], start=start)
    errors = np.exp(-0.1 * rows.t) * np.sin(rows.x - 0.5 * rows.t) - rows.u
    wanted = [0, 0, (errors**2).sum() / (rows.u**2).sum(), errors.abs().max()]
    assert found.value.tolist() == pytest.approx(wanted, abs=1e-5)
    assert (found.status == "ok").all()


@pytest.mark.parametrize("first", [RING, np.random.default_rng(1).uniform(0, 2 * np.pi, 80)])
def test_noise_sets_the_floor_and_the_default_suite_is_judged(first):
    rows = table(first=first, noise=0.05)
    found = xe.evaluate(LAWS, xe.open_field(rows), metrics=["default", "chi2"])
    own = found[found.candidate == "true"].set_index("metric")
    assert own.expected["nmse"] == pytest.approx(0.05**2 / (rows.u**2).mean(), rel=0.25)
    assert abs(own.value["nmse"] - own.expected["nmse"]) < 3 * own.uncertainty["nmse"]
    assert own.value["chi2"] == pytest.approx(1, abs=0.25)
    assert own.status["weak_residual"] == "undefined" and "grid" in own.note["weak_residual"]
    assert xe.rank(found).candidate.tolist() == ["true", "slow"]
    grades = xe.verdict(found).set_index(["candidate", "question"]).verdict
    assert (grades["true", "Q1"], grades["slow", "Q1"]) == ("pass", "fail")


def test_a_table_with_names_units_error_bars_and_runs():
    rows = pd.concat([table(300, noise=0.1, seed=s).assign(run=f"r{s}", u_sd=0.1) for s in (0, 1)])
    rows = rows.rename(columns={"t": "time (s)"}).assign(sample=np.arange(600))
    data = xe.open_field(rows.reset_index(drop=True))
    assert data.dims == ("sample",) and data.t.attrs["units"] == "s"
    found = xe.evaluate(TRUE, data, metrics="chi2", start="sin(x)", noise="u_sd")
    assert found.run.tolist() == ["r0", "r1"]
    assert found.value.tolist() == pytest.approx([1, 1], abs=0.2)


def test_samples_are_saved_and_slips_in_their_table_are_named(tmp_path):
    rows = table(40).assign(run=["a", "b"] * 20, u_sd=0.1)
    xe.write_field(data := xe.open_field(rows), tmp_path / "samples.nc")
    xr.testing.assert_equal(xe.open_field(tmp_path / "samples.nc"), data)
    with pytest.raises(xe.FieldError, match="labels no other row"):
        xe.open_field(rows.assign(run=[*rows.run[:-1], "Total"]))
    with pytest.raises(xe.FieldError, match="column 'u'"):
        xe.open_field(rows.assign(u=[f"({value:.3f})" for value in rows.u.abs()]))


def test_what_the_samples_cannot_give_is_asked_for():
    with pytest.raises(xe.FieldError, match="start="):
        xe.evaluate(TRUE, xe.open_field(table()))
    rod = table(field=lambda t, x: np.exp(-t) * np.cos(x), length=np.pi)
    with pytest.raises(xe.FieldError, match="bc="):
        xe.evaluate("u_t = u_xx", xe.open_field(rod), start="cos(x)")
    found = xe.evaluate(
        "u_t = u_xx", xe.open_field(rod), start="cos(x)", bc="neumann", metrics="nmse"
    )
    assert found.value.item() < 1e-9


def test_walls_that_look_like_a_period_are_not_charged_to_the_law():
    bump = xr.DataArray(np.exp(-8 * (RING - 2.2) ** 2), {"x": RING})
    run = xe.simulate("u_t = u_xx", bump, np.linspace(0, 2, 201), bc="neumann")
    rng = np.random.default_rng(0)
    data = run.isel({d: xr.DataArray(rng.integers(run.sizes[d], size=500), dims="i") for d in "tx"})
    row = xe.evaluate("u_t = u_xx", data, start=bump, metrics="nmse").iloc[0]
    assert row.status == "unresolved" and "bc='neumann'" in row.note


def test_a_system_in_the_plane_takes_memory_by_the_sample():
    t, x, y = np.random.default_rng(0).uniform(0, [[1], [2 * np.pi], [2 * np.pi]], (3, 20000))
    data = xe.open_field(pd.DataFrame({"t": t, "x": x, "y": y, "u": np.cos(t) * np.sin(x + y)}))
    tracemalloc.start()
    start = {"u": "sin(x + y)", "v": 0}
    found = xe.evaluate("u_t = v_x; v_t = u_x", data, start=start, noise=0, metrics="nmse")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.status.tolist() == ["ok", "undefined", "ok"] and found.value[0] < 1e-12
    assert peak < 20000 * 64**2 * 8 / 4


def test_a_blow_up_is_the_worst():
    found = xe.evaluate("u_t = 5*u^2", xe.open_field(table(200)), start="sin(x)", metrics="nmse")
    assert (found.status.item(), found.value.item()) == ("diverged", np.inf)
