"""Five error metrics on two fields in memory, and the cost of importing."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import scores
import xarray as xr
import xskillscore as xs
from harness import Figure, best_times

import xpdeval as xe

METRICS = ["mse", "mae", "rmse", "nmse", "correlation"]
WITHIN = ["t", "x"]


def fields() -> tuple[xr.DataArray, xr.DataArray]:
    t, x = np.arange(1001) * 0.05, np.arange(1024) * 2 * np.pi / 1024
    phases = np.arange(32.0)[:, None, None]
    coords = {"member": np.arange(32), "t": t, "x": x}
    reference = xr.DataArray(np.sin(x - t[:, None] + phases), coords=coords)
    return reference.copy(data=np.sin(x - 1.01 * t[:, None] + phases)), reference


def with_xskillscore(prediction: xr.DataArray, reference: xr.DataArray) -> list:
    mse = xs.mse(prediction, reference, WITHIN)
    others = [score(prediction, reference, WITHIN) for score in (xs.mae, xs.rmse, xs.pearson_r)]
    return [mse, *others[:2], mse / (reference**2).mean(WITHIN), others[2]]


def with_scores(prediction: xr.DataArray, reference: xr.DataArray) -> list:
    kit = scores.continuous
    mse, mae, rmse, correlation = (
        score(prediction, reference, reduce_dims=WITHIN)
        for score in (kit.mse, kit.mae, kit.rmse, kit.correlation.pearsonr)
    )
    return [mse, mae, rmse, mse / (reference**2).mean(WITHIN), correlation]


def import_seconds(module: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
    return time.perf_counter() - started


def run() -> Iterator[Figure]:
    prediction, reference = fields()
    ours = xe.evaluate(prediction, reference, metrics=METRICS).value
    for peer in (with_xskillscore, with_scores):
        np.testing.assert_allclose(ours, np.ravel(peer(prediction, reference)), rtol=1e-9)
    seconds = best_times(
        ours=lambda: xe.evaluate(prediction, reference, metrics=METRICS),
        xskillscore=lambda: with_xskillscore(prediction, reference),
        scores=lambda: with_scores(prediction, reference),
        read=lambda: (prediction.values.sum(), reference.values.sum()),
    )
    work = "five errors on two fields of 32×1001×1024"
    for peer in ("xskillscore", "scores"):
        yield Figure(work, peer, seconds[peer] / seconds["ours"], "times faster", "15")
    yield Figure(work, "one read", seconds["ours"] / seconds["read"], "times the time", "at most 5")
    imports = np.min([[import_seconds(m) for m in ("xpdeval", "xarray")] for _ in range(7)], axis=0)
    ratio = imports[0] / imports[1]
    yield Figure("`import xpdeval`", "`import xarray`", ratio, "times the time", "at most 1.3")
