"""The paper's whole study of the running example, beside one plain run of it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from harness import Figure, best_times
from yardstick import FRAMES, POINTS, STEP

import xpdeval as xe
from xpdeval import examples

PLAIN = "one lean NumPy ETD1 run of the example"
OPTIONS = {"truth": examples.TRUTH, "dictionary": examples.DICTIONARY, "protocol": "paper"}
STARTS = {
    "IC2": "sin(2*pi*x/L) + 0.3*sin(6*pi*x/L + 0.5)",
    "IC3": "cos(6*pi*x/L) + 0.2*cos(10*pi*x/L + 0.7)",
}


def plain_etd1() -> np.ndarray:
    """The true law as a script would solve it: real FFTs, u*u_x as a product, every frame kept."""
    k = 2 * np.pi / examples.LENGTH * np.arange(POINTS // 2 + 1)
    linear = k**2 - k**4
    decay = np.exp(STEP * linear)
    weight = np.divide(np.expm1(STEP * linear), linear, np.full_like(k, STEP), where=linear != 0)
    slope = 1j * k
    u = np.empty((FRAMES, POINTS))
    u[0] = examples.start(np.arange(POINTS) * examples.LENGTH / POINTS)
    spectrum = np.fft.rfft(u[0])
    for frame in range(1, FRAMES):
        advection = u[frame - 1] * np.fft.irfft(slope * spectrum)
        spectrum = decay * spectrum - weight * np.fft.rfft(advection)
        u[frame] = np.fft.irfft(spectrum)
    return u


def quick_suite(data: xr.DataArray, names: list[str]) -> pd.DataFrame:
    return xe.evaluate(examples.CANDIDATES, data, metrics=names, **OPTIONS)


def whole_study(data: xr.DataArray) -> list[pd.DataFrame]:
    return [
        xe.evaluate(examples.CANDIDATES, data, metrics=["paper", "conv_x", "conv_t"], **OPTIONS),
        xe.generalize(examples.CANDIDATES, data, ics=STARTS, metrics="nmae", **OPTIONS),
        xe.generalize(
            examples.CANDIDATES, data, horizons=[100, 200, 300], metrics="rollout", **OPTIONS
        ),
    ]


def run() -> Iterator[Figure]:
    data = examples.running_example(POINTS, FRAMES, paper=True)
    np.testing.assert_allclose(plain_etd1(), data, atol=1e-8)
    catalogue = xe.catalog()
    suite = catalogue.metric[catalogue.suites.str.contains("paper")]
    names = [name for name in suite if name != "coef_sensitivity"]
    times = best_times(
        plain=plain_etd1, quick=lambda: quick_suite(data, names), whole=lambda: whole_study(data)
    )
    for job, work, limit in (
        ("quick", "The paper suite less coef_sensitivity, for A and B", 5),
        ("whole", "The paper suite, Table 7, conv_x and conv_t, for A and B", 50),
    ):
        yield Figure(work, PLAIN, times[job] / times["plain"], "times the time", f"at most {limit}")
