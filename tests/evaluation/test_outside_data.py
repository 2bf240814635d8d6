"""Data from closed forms and from plain finite differences, not from our solvers."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.solvers.solve import Integration

X = np.arange(32) * np.pi / 16
COARSE = "coarse solver"


def field(values, t, x=X):
    return xr.DataArray(values, dims=("t", "x"), coords={"t": t, "x": x})


def answers(table):
    return xe.verdict(table).query("question == 'Q1'").set_index("candidate")


@pytest.mark.parametrize("mean", [0.0, 293.15, 1e6])
def test_a_mean_changes_no_verdict_or_rank(mean):
    t = np.linspace(0, 6, 31)
    u = field(mean + np.sin(X - t[:, None]), t)
    laws = {"slow": "u_t = -0.7*u_x", "near": "u_t = -0.97*u_x", "true": "u_t = -u_x"}
    table = xe.evaluate(laws, u, metrics=["nmse", "segment_nmse"])
    table = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    assert list(answers(table).verdict) == ["fail", "warn", "pass"]
    assert xe.rank(table).set_index("candidate")["rank"].to_dict() == {
        "true": 1,
        "near": 2,
        "slow": 3,
    }
    # The variance of a sine is a half.
    factor = f"{1 + 2 * mean**2:.3g} times smaller"
    assert table.note.fillna("").str.contains(factor, regex=False).all() == bool(mean)


def waves(frequency, t):
    return field(sum(np.sin(k * X - frequency(k) * t[:, None]) / k for k in (1, 2, 3, 5)), t)


def test_centred_differences_in_the_data_are_not_charged_in_silence():
    step = X[1]
    u = waves(lambda k: np.sin(k * step) / step, np.linspace(0, 8, 81))
    laws = {"true": "u_t = -u_x", "wrong": "u_t = -0.5*u_x"}
    table = xe.evaluate(laws, u, metrics=["nmse", "weak_residual"])
    assert list(table.note.str.contains(COARSE)) == [True, True, False, False]
    assert table.value[0] > 0.1
    assert list(answers(table).verdict) == ["warn", "fail"]
    assert COARSE in answers(table).evidence["true"]


def test_euler_steps_in_thinned_data_are_recognised():
    x = np.arange(160) * 0.25
    frames = [np.exp(-((x - 20) ** 2) / 4) / 10]
    for _ in range(200):
        u = frames[-1]
        frames.append(u + 0.025 * ((np.roll(u, 1) - 2 * u + np.roll(u, -1)) * 16 + u - u**2))
    u = field(np.array(frames), np.arange(201) * 0.025, x)[::4, ::2]
    table = xe.evaluate(["u_t = u_xx + u - u^2", "u_t = u_xx + 0.9*u - u^2"], u, metrics="nmse")
    assert list(table.note.str.contains(COARSE)) == [True, False]


def test_a_wrong_coefficient_on_exact_data_is_not_excused():
    # Centred differences would slow this wave by 6%.
    t = np.linspace(0, 8, 81)
    u = field(np.sin(3 * (X - t[:, None])), t)
    table = xe.evaluate("u_t = -1.05*u_x", u, metrics="nmse")
    assert COARSE not in table.note[0]
    assert list(answers(table).verdict) == ["fail"]


def test_a_string_between_noisy_edges_is_solved_once_in_few_steps(monkeypatch):
    runs, advance = set(), Integration.advance
    monkeypatch.setattr(Integration, "advance", lambda run, *a: runs.add(run) or advance(run, *a))
    x, t = np.linspace(0, np.pi, 66), np.linspace(0, 5, 51)
    clean = sum(np.sin(n * x) * np.cos(n * t[:, None] + n) / n**2 for n in (1, 2, 3))
    noise = 0.01 * clean.std() * np.random.default_rng(0).standard_normal(clean.shape)
    table = xe.evaluate("u_tt = u_xx", field(clean + noise, t, x), metrics="nmse")
    # The run with its companion, and the batch of its perturbed starts.
    assert len(runs) == 2
    assert all(run.evaluations < 10 * len(t) for run in runs)
    assert table.value[0] < 1e-3


def test_chaos_that_magnifies_the_datas_own_error_is_named():
    law = "u_t = -u*u_x - u_xx - u_xxxx"
    x = np.arange(96) * 50 / 96
    start = xr.DataArray(np.cos(x * np.pi / 25) + np.sin(7 * x * np.pi / 25 + 1), {"x": x})
    coarse = xe.Solver(scheme="etdrk4", dt=0.5)
    data = xe.simulate(law, start, np.arange(220.0), solver=coarse)[100:]
    table = data.pdeval.nmse({"true": law, "still": "u_t = 0"})
    assert (table.value > 0.1).all() and (table.status == "ok").all()
    assert table.note.str.contains("builds up").tolist() == [True, False]
    curve = data.pdeval.nmse(law, by="t")
    noted = curve.note.str.contains("builds up")
    assert curve.value[noted].min() > 0.05 and not noted[:12].any()
