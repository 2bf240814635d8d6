"""Whether standard errors and floors mean what they say, over many draws of noise."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from harness import Figure
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.signal import lfilter

import xpdeval as xe
from xpdeval import examples

DRAWS, DRAWS_OF_OTHERS, RECORDS = 300, 100, 48


def run() -> Iterator[Figure]:
    clean = examples.running_example(128, 126)
    white = np.random.default_rng(0).standard_normal((DRAWS, *clean.shape))
    some, u = white[:DRAWS_OF_OTHERS], clean.values
    noises = {
        "white": white,
        "multiplicative": some * u,
        "shot": some * np.sqrt(u - u.min()),
        "box-averaged": uniform_filter(some, (1, 1, 4), mode="wrap"),
        "autoregressive": lfilter([1], [1, -0.8], some, axis=1),
        "blurred": gaussian_filter(some, (0, 1, 1.5), mode="wrap"),
    }
    for kind, noise in noises.items():
        scaled = xr.DataArray(0.05 * u.std() * noise / noise.std(), dims=("draw", "t", "x"))
        yield from _coverage(clean + scaled, kind)
    yield from _sampling_floors()


def _coverage(data: xr.DataArray, kind: str) -> Iterator[Figure]:
    refits = xe.evaluate(examples.TRUTH, data, truth=examples.TRUTH, metrics="coef_refit")
    floors = xe.evaluate(examples.TRUTH, data, metrics=["weak_residual", "segment_nmse"])
    for table in (refits, floors):
        within = abs(table.value - table.expected) < 2 * table.uncertainty
        for name, share in within.groupby(table.metric).mean().items():
            yield Figure(
                f"{name} of the true law within two uncertainties of `expected`, 5% {kind} noise",
                f"{data.sizes['draw']} draws of noise on the running example",
                100 * share,
                "%",
                "about 95",
            )


def _sampling_floors() -> Iterator[Figure]:
    start = np.random.default_rng(0).normal(0, 0.1, (RECORDS, 128))
    start = xr.DataArray(start, {"x": np.arange(128) * 60 / 128}, ("run", "x"))
    records = xe.simulate(
        "u_t = -u*u_x - u_xx - u_xxxx",
        start - start.mean("x"),
        np.arange(0, 550.0, 2),
        solver=xe.Solver(rtol=1e-2, refine=1),
    )[:, 75:]
    metrics = ["spectrum_distance", "histogram_distance", "wavelength_error"]
    for name, rows in xe.evaluate(records.roll(run=1), records, metrics=metrics).groupby("metric"):
        yield Figure(
            f"mean {name} between independent records, over its mean `expected`",
            f"{RECORDS} Kuramoto-Sivashinsky records of length 60 and 400 time units",
            rows.value.mean() / rows.expected.mean(),
            "x",
            "about 1",
        )
