"""`verdict` and `rank` read codes, never English; tables saved without the codes keep theirs."""

import functools
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import xpdeval as xe

# Written by the release that had no `caveats` column, from `TABLES`. Never regenerate them.
FORMAT_1 = Path(__file__).with_name("format-1")
LAW = "u_t = -u_x + 0.1*u_xx"
LAWS = {"law": LAW, "off": "u_t = -0.8*u_x + 0.1*u_xx", "still": "u_t = 0"}
GRID = xr.Dataset(coords={"t": np.linspace(0, 3, 41), "x": np.arange(64) * np.pi / 32})
T, X = xr.broadcast(GRID.t, GRID.x)
WAVES = np.exp(-0.1 * T) * np.sin(X - T) + 0.5 * np.exp(-0.4 * T) * np.cos(2 * (X - T))
NOISE = np.random.default_rng(0).standard_normal(WAVES.shape)


def by_finite_differences():
    x = np.arange(24) * np.pi / 12
    frames = [np.sin(x) + np.sin(4 * x)]
    for _ in range(40):
        u = frames[-1]
        frames.append(u + 0.2 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)))
    return xr.DataArray(frames, {"t": 0.2 * x[1] ** 2 * np.arange(41), "x": x})


def smoothed_noise():
    noise = gaussian_filter(NOISE, (3, 3), mode="wrap")
    return WAVES + 0.1 * noise / noise.std()


def spots():
    frames = gaussian_filter(np.random.default_rng(1).standard_normal((4, 64)), (0, 2), mode="wrap")
    return xr.DataArray(frames, {"t": np.arange(4.0), "x": GRID.x}, attrs={"coherent": 0})


NOISY = WAVES + 0.05 * NOISE
TABLES = {
    "held_out": lambda: xe.evaluate(LAWS, NOISY, train={"t": slice(0, 1)}),
    "large_mean": lambda: xe.evaluate(LAWS, WAVES + 300),
    "copies_noise": lambda: xe.evaluate(LAWS | {"copy": NOISY}, NOISY),
    "source_scheme": lambda: xe.evaluate({"heat": "u_t = u_xx"}, by_finite_differences()),
    "hidden_noise": lambda: xe.evaluate(LAWS, smoothed_noise()),
    "no_trajectory": lambda: xe.evaluate(LAWS, spots(), metrics=["nmse", "n_terms"]),
    "not_convergent": lambda: xe.evaluate(
        {"law": LAW, "backward": "u_t = -u_xx"}, WAVES, metrics=["conv_x", "nmse"]
    ),
    "order_differs": lambda: xe.evaluate(
        {"near": "u_t = -riesz(u, 1.52)"}, truth="u_t = -riesz(u, 1.5)", metrics=["tpr", "coef_l2"]
    ),
}


@functools.cache
def table_of(name):
    return TABLES[name]()


def decisions(table):
    return {
        "verdict": xe.verdict(table)[["candidate", "question", "verdict"]].to_numpy().tolist(),
        "rank": xe.rank(table)[["candidate", "rank", "pareto"]].to_numpy().tolist(),
    }


@pytest.mark.parametrize("name", TABLES)
def test_blanking_the_notes_changes_no_verdict_or_rank(name):
    table = table_of(name)
    assert list(table.columns[-2:]) == ["caveats", "note"]
    blank = table.assign(note="")
    assert decisions(blank) == decisions(table)
    assert decisions(pd.read_csv(io.StringIO(blank.to_csv(index=False)))) == decisions(table)


@pytest.mark.parametrize("name", ["large_mean", "copies_noise"])
def test_the_caveats_are_what_decides(name):
    table = table_of(name)
    assert table.caveats.str.contains(name).any()
    assert decisions(table.assign(caveats="")) != decisions(table)


@pytest.mark.parametrize("keep_default_na", [True, False])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_format_1_keeps_its_verdicts(name, keep_default_na):
    old = pd.read_csv(FORMAT_1 / f"{name}.csv", keep_default_na=keep_default_na)
    assert "caveats" not in old
    assert decisions(old) == json.loads((FORMAT_1 / "decisions.json").read_text())[name]


@pytest.mark.parametrize("through_csv", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_old_rows_keep_their_verdicts_beside_new_ones(name, through_csv):
    new = xe.evaluate({"new": "u_t = u + u^2 + u^3 + u_x + u_xx + u*u_x"}, metrics="n_terms")
    both = pd.concat([pd.read_csv(FORMAT_1 / f"{name}.csv"), new])
    if through_csv:
        both = pd.read_csv(io.StringIO(both.to_csv(index=False)), keep_default_na=False)
    was = json.loads((FORMAT_1 / "decisions.json").read_text())[name]["verdict"]
    assert decisions(both)["verdict"][: len(was)] == was
