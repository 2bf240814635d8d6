"""Whether standard errors and floors mean what they say, over many draws of noise."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from harness import Figure

import xpdeval as xe
from xpdeval import examples

DRAWS = 300


def run() -> Iterator[Figure]:
    clean = examples.running_example(128, 126)
    static = np.random.default_rng(0).standard_normal((DRAWS, *clean.shape))
    data = clean + 0.05 * float(clean.std()) * xr.DataArray(static, dims=("draw", "t", "x"))
    refits = xe.evaluate(examples.TRUTH, data, truth=examples.TRUTH, metrics="coef_refit")
    floors = xe.evaluate(examples.TRUTH, data, metrics=["weak_residual", "segment_nmse"])
    for table in (refits, floors):
        within = abs(table.value - table.expected) < 2 * table.uncertainty
        for name, share in within.groupby(table.metric).mean().items():
            yield Figure(
                f"{name} of the true law within two uncertainties of `expected`, at 5% noise",
                f"{DRAWS} draws of noise on the running example",
                100 * share,
                "%",
                "about 95",
            )
