"""How well `uncertainty` covers a surrogate's error, on synthetic runs of Burgers' equation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from harness import Figure

import xpdeval as xe

TRUTH = "u_t = -u*u_x + 0.2*u_xx"
CANDIDATES = {
    "true": TRUTH,
    "close": "u_t = -0.97*u*u_x + 0.2*u_xx",
    "viscous": "u_t = -u*u_x + 0.3*u_xx",
    "slow": "u_t = -0.5*u*u_x + 0.2*u_xx",
}
X = np.arange(64) * np.pi / 32


def starts(count: int, seed: int, modes: Sequence[int] = (1, 2, 3)) -> xr.DataArray:
    random, k = np.random.default_rng(seed), np.array(modes)[:, None]
    sizes = random.uniform(0.3, 1, (count, len(k), 1)) / k
    waves = sizes * np.sin(k * X + random.uniform(0, 2 * np.pi, sizes.shape))
    return xr.DataArray(waves.sum(axis=1), {"x": X}, ("run", "x"))


def run() -> Iterator[Figure]:
    data = xe.simulate(TRUTH, starts(35, 0)[:30], np.linspace(0, 2, 11))
    ics = {f"x{size}": size * starts(20, 10 + n) for n, size in enumerate((0.5, 1, 1.3, 1.6))}
    ics |= {"gap": starts(20, 20, (1, 4)), "finer": starts(20, 21, (1, 2, 3, 4, 5))}
    options = {"ics": ics, "metrics": "nmse"}
    learned = xe.generalize(CANDIDATES, data, reference=xe.Surrogate.fit(data), **options)
    exact = xe.generalize(CANDIDATES, data, truth=TRUTH, **options)
    ok = learned.status == "ok"
    off = (abs(learned.value - exact.value) / learned.uncertainty)[ok]
    yield Figure("surrogate rows that are flagged", f"{len(ok)} rows", 100 * (~ok).mean(), "%")
    beside = "the true equation's, in the rest"
    yield Figure("surrogate scores within two uncertainties", beside, 100 * (off < 2).mean(), "%")
    yield Figure("the furthest surrogate score", beside, off.max(), "uncertainties")
