import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe

LAWS = {"true": "u_t = -u_x + 0.1*u_xx", "slow": "u_t = -0.4*u_x + 0.1*u_xx"}


def wave(times, points, size=1.0):
    t, x = (
        xr.DataArray(times, dims="t"),
        xr.DataArray(np.arange(points) * 2 * np.pi / points, dims="x"),
    )
    u = np.exp(-0.1 * t) * np.sin(x - t) + 0.5 * np.exp(-0.4 * t) * np.cos(2 * (x - t))
    return (size * u).assign_coords(t=t, x=x).rename("u")


RUNS = {
    "long": wave(np.arange(41) / 20, 32),
    "short": wave(np.arange(20) / 20, 32, 3.0),
    "other": wave(0.5 + np.arange(15) / 10, 24),
}
METRICS = ["nmse", "weak_residual"]


@pytest.mark.parametrize("form", ["dict", "padded", "lazy", "folder", "table"])
def test_each_run_scores_as_it_would_alone(form, tmp_path):
    data = xr.concat(RUNS.values(), pd.Index(RUNS, name="run"), join="outer")
    if form == "folder":
        for name, run in RUNS.items():
            xe.write_field(run, tmp_path / f"{name}.nc")
        data = xe.open_field(tmp_path)
    elif form == "table":
        data = xe.open_field(data.to_dataframe().dropna().reset_index())
    data = RUNS if form == "dict" else data.chunk(run=1) if form == "lazy" else data
    table = xe.evaluate(LAWS["slow"], data, metrics=METRICS)
    for name, run in RUNS.items():
        alone = xe.evaluate(LAWS["slow"], run, metrics=METRICS)
        assert table.value[table.run == name].tolist() == pytest.approx(alone.value.tolist())
    assert (table.status == "ok").all()


def test_pooled_errors_are_ratios_of_the_pooled_sums():
    runs = list(RUNS.values())
    errors = np.concatenate([(u.pdeval.simulate(LAWS["slow"]) - u).values.ravel() for u in runs])
    values = np.concatenate([u.values.ravel() for u in runs])
    wanted = {
        "nmse": np.sum(errors**2) / np.sum(values**2),
        "nmae": np.abs(errors).sum() / np.abs(values).sum(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "max_error": np.abs(errors).max(),
        "n_terms": 2,
    }
    table = xe.evaluate(LAWS["slow"], runs, metrics=list(wanted), by=())
    assert "run" not in table
    assert table.value.tolist() == pytest.approx(list(wanted.values()), rel=1e-3)
    assert xe.Evaluator(runs, metrics="nmse").loss(LAWS["slow"]) == pytest.approx(table.value[0])


@pytest.mark.parametrize("by", [None, ()])
def test_verdict_and_rank(by):
    table = xe.evaluate(LAWS, [RUNS["long"], RUNS["other"]], by=by)
    assert xe.rank(table).candidate.tolist() == ["true", "slow"]
    grades = xe.verdict(table).set_index(["candidate", "question"]).verdict
    assert (grades["true", "Q1"], grades["slow", "Q1"]) == ("pass", "fail")


def test_options_go_to_the_run_that_they_name():
    held = xe.evaluate(LAWS["true"], RUNS, metrics="nmse", train={"run": "long"})
    assert held.run.tolist() == ["short", "other"] and (held.caveats == "held_out").all()
    late = xe.evaluate(LAWS["true"], RUNS, metrics="nmse", train={"t": slice(0, 1)})
    assert late.run.tolist() == ["long", "other"]
    starts = [run.isel(t=0) * (name != "short") for name, run in RUNS.items()]
    started = xe.evaluate(LAWS["true"], RUNS, metrics="nmse", start=starts)
    assert started.value.tolist() == pytest.approx([0, 1, 0], abs=1e-9)


def test_bad_runs_are_named():
    with pytest.raises(xe.FieldError, match="run 1 is a ndarray"):
        xe.evaluate(LAWS, [RUNS["long"], np.zeros((3, 3))])
    with pytest.raises(xe.FieldError, match=r"In run b: .* no time dim"):
        xe.evaluate(LAWS, {"a": RUNS["long"], "b": RUNS["long"].isel(t=0, drop=True)})
