"""Whether `fit`'s intervals cover the truth, and how often it prefers the larger of two models.

The data is synthetic, from closed forms. Each trial fits a model with and without a decay term.
Run alone, it takes the number of trials for each case and kind of noise, and prints each cell.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from harness import Figure

import xpdeval as xe

MODELS = {"smaller": "u_t = D*u_xx - c*u_x", "larger": "u_t = D*u_xx - c*u_x - k*u"}
TRUTH = {"D": 0.2, "c": 1.0}
NOISES = ("white", "correlated", "multiplicative")
#: The points, the number of frames, and the options.
CASES: dict[str, tuple[np.ndarray, int, dict[str, Any]]] = {
    "raw start": (np.arange(24) * np.pi / 12, 21, {"bc": "periodic"}),
    "denoised start": (np.arange(64) * np.pi / 32, 16, {"bc": "periodic"}),
    "known start": (
        np.arange(24) * np.pi / 12,
        21,
        {"bc": "periodic", "start": "2 + sin(x) + 0.5*cos(2*x)"},
    ),
    "driven walls": (np.linspace(0, 4, 15), 21, {"bc": "data"}),
}
LEVEL, CORRELATION = 0.04, 0.6


def measured(case: str, noise: str, decay: float, rng: np.random.Generator) -> xr.DataArray:
    x, frames, _ = CASES[case]
    t = np.linspace(0, 3, frames)[:, None]
    waves = np.exp(-0.2 * t) * np.sin(x - t) + 0.5 * np.exp(-0.8 * t) * np.cos(2 * (x - t))
    u = np.exp(-decay * t) * (2 + waves)
    errors = rng.standard_normal(u.shape)
    if noise == "correlated":
        lags = (np.abs(np.subtract.outer(range(n), range(n))) for n in u.shape)
        in_time, in_space = (np.linalg.cholesky(CORRELATION**lag) for lag in lags)
        errors = in_time @ errors @ in_space.T
    sizes = LEVEL * (u / 2 if noise == "multiplicative" else 1)
    return xr.DataArray(u + sizes * errors, {"t": t[:, 0], "x": x})


def trial(case: str, noise: str, decay: float, rng: np.random.Generator) -> dict[str, Any]:
    fit = xe.fit(MODELS, measured(case, noise, decay, rng), **CASES[case][2])
    table = fit.constants.set_index(["candidate", "constant"])
    own = table.loc["larger" if decay else "smaller"]
    truth = pd.Series(TRUTH | {"k": decay})[own.index]
    best = fit.comparison.iloc[0]
    return {
        "case": case,
        "noise": noise,
        "decays": bool(decay),
        "k": table.value["larger", "k"],
        "covered": ((own.low <= truth) & (truth <= own.high)).mean(),
        "squared_z": (((own.value - truth) / own.uncertainty) ** 2).mean(),
        "larger": best.candidate == "larger" and not best.tied,
    }


def trials(count: int, seed: int = 0) -> pd.DataFrame:
    """Half have no decay. The others have eight times the scatter of its estimates in those."""
    rng, rows = np.random.default_rng(seed), []
    for case, noise in itertools.product(CASES, NOISES):
        # Runs between driven walls cost four times as much.
        half = count // (4 if case == "driven walls" else 2)
        without = [trial(case, noise, 0.0, rng) for _ in range(half)]
        decay = 8 * float(np.sqrt(np.mean([row["k"] ** 2 for row in without])))
        rows += without + [trial(case, noise, decay, rng) for _ in range(half)]
    return pd.DataFrame(rows)


def figures_of(table: pd.DataFrame) -> Iterator[Figure]:
    for noise, own in (("all", table), *table.groupby("noise", sort=False)):
        work = f"95% intervals of `fit` that cover the truth: {noise} noise"
        yield Figure(work, f"{len(own)} trials", 100 * own.covered.mean(), "%", "90 to 99")
    for decays, own in table.groupby("decays"):
        work = f"the larger model is declared better, and {'is' if decays else 'is not'} true"
        target = "at least 80" if decays else "at most 8"
        yield Figure(work, f"{len(own)} trials", 100 * own.larger.mean(), "%", target)


def run() -> Iterator[Figure]:
    return figures_of(trials(40))


if __name__ == "__main__":
    found = trials(*map(int, sys.argv[1:] or ["40"]))
    print(found.groupby(["case", "noise"])[["covered", "squared_z"]].mean().round(2))
    print(*figures_of(found), sep="\n")
