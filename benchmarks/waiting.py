"""What a user waits for with no option given: junk, a long record, `generalize` and a report."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from harness import Figure, best_times
from yardstick import YARDSTICK, untuned_etd1

import xpdeval as xe

KS, KDV = "u_t = -u*u_x - u_xx - u_xxxx", "u_t = -6*u*u_x - u_xxx"
GROWING, STEEPENING = "u_t = abs(u*x)", "u_t = -0.346709*cos(tanh(u_x))*cos(u)*u_x"


def periodic(first: float, length: float, points: int) -> xr.DataArray:
    x = first + length * np.arange(points) / points
    return xr.DataArray(x, coords={"x": x})


def burgers() -> xr.DataArray:
    start = np.exp(-((periodic(-8, 16, 256) + 2) ** 2))
    return xe.simulate("u_t = -u*u_x + 0.1*u_xx", start, np.linspace(0, 10, 101), bc="periodic")


def chaos() -> xr.DataArray:
    x = periodic(0, 32 * np.pi, 1024)
    start = np.cos(x / 16) * (1 + np.sin(x / 16))
    return xe.simulate(KS, start, np.linspace(0, 100, 251), bc="periodic")


def solitons() -> xr.DataArray:
    x = periodic(-30, 60, 512)
    start = sum(c / 2 / np.cosh(c**0.5 / 2 * (x - at)) ** 2 for c, at in ((1, -12), (0.5, 0)))
    return xe.simulate(KDV, start, np.linspace(0, 20, 201), bc="periodic")


def rod() -> xr.DataArray:
    """Five noisy sensors, in the damped wave from an end that is heated and cooled in turn."""
    t, x = 2.0 * np.arange(1570), np.array([5.02, 10, 14.95, 20.08, 25.09])
    frequency = 2 * np.pi / 600
    depth = np.sqrt(frequency / 2 / 0.569) * x
    u = 30 + 10 * np.exp(-depth) * np.sin(frequency * t[:, None] - depth)
    noise = 0.05 * np.random.default_rng(0).standard_normal(u.shape)
    return xr.DataArray(u + noise, coords={"t": t, "x": x})


def run() -> Iterator[Figure]:
    hump, sensors, flame, waves = burgers(), rod(), chaos(), solitons()
    rivals = {"law": KDV, "rival": KDV.replace("6", "5.4")}
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "report.html"
        for work, job, limit in (
            (f"Evaluating `{GROWING}`", lambda: xe.evaluate(GROWING, hump), 10),
            (f"Evaluating `{STEEPENING}`", lambda: xe.evaluate(STEEPENING, hump), 10),
            (
                "`rmse` of the heat equation on 1,570 frames of five sensors",
                lambda: sensors.pdeval.rmse("u_t = 0.569*u_xx"),
                10,
            ),
            ("`generalize` of KS, on 251 frames of 1,024", lambda: xe.generalize(KS, flame), 30),
            ("A report on KdV and one rival", lambda: xe.report(rivals, waves, page), 60),
        ):
            times = best_times(plain=untuned_etd1, job=job, repeats=2)
            ratio = times["job"] / times["plain"]
            yield Figure(work, YARDSTICK, ratio, "times the time", f"at most {limit}")
