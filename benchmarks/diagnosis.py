"""How often the diagnosis is right, on synthetic data that we did not solve, and what it costs.

python benchmarks/diagnosis.py [first [last]] prints the trials of those seeds that go wrong. The
data is from SciPy's DOP853, or LSODA where it is stiff, on a Fourier grid.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from calibration import Terms, text
from harness import Figure, best_times
from scipy.integrate import solve_ivp

import xpdeval as xe

# The rules were tuned on the seeds before these.
SEEDS, NOISE = range(3, 8), 0.05
POINTS, FRAMES = 128, 101
#: The terms, the period, the duration, and the mean and amplitude of the start.
LAWS: dict[str, tuple[Terms, float, float, float, float]] = {
    "advection-diffusion": ({(1,): -1.0, (2,): 0.08}, 2 * np.pi, 2.0, 0.0, 1.0),
    "heat with loss": ({(2,): 0.1, (0,): -0.3}, 2 * np.pi, 2.0, 0.0, 1.0),
    "Burgers": ({(0, 1): -1.0, (2,): 0.15}, 2 * np.pi, 1.5, 0.0, 1.0),
    "Allen-Cahn": ({(0,): 1.0, (0, 0, 0): -1.0, (2,): 0.05}, 2 * np.pi, 3.0, 0.0, 0.5),
    "Fisher-KPP": ({(0,): 1.0, (0, 0): -1.0, (2,): 0.05}, 2 * np.pi, 3.0, 0.3, 0.15),
    "KdV": ({(0, 1): -6.0, (3,): -1.0}, 30.0, 6.0, 0.0, 0.25),
    "KdV-Burgers": ({(0, 1): -1.0, (2,): 0.1, (3,): -0.3}, 20.0, 6.0, 0.0, 0.8),
    "KS": ({(0, 1): -1.0, (2,): -1.0, (4,): -1.0}, 32.0, 30.0, 0.0, 1.0),
    "KPZ": ({(1, 1): 0.5, (2,): 0.1}, 2 * np.pi, 1.5, 0.0, 0.4),
}


def record(name: str, seed: int, noise: float = NOISE) -> xr.DataArray:
    terms, period, duration, mean, amplitude = LAWS[name]
    rng, modes = np.random.default_rng(seed), np.arange(1, 6)[:, None]
    x, t = np.arange(POINTS) * period / POINTS, np.linspace(0, duration, FRAMES)
    waves = np.sin(2 * np.pi * (modes * x / period + rng.random((5, 1))))
    start = (rng.uniform(0.7, 1, (5, 1)) * waves / modes**0.5).sum(axis=0)
    ik = 2j * np.pi * np.arange(POINTS // 3) / period
    symbol = sum(c * ik ** orders[0] for orders, c in terms.items() if len(orders) == 1)

    def rate(_: float, state: np.ndarray) -> np.ndarray:
        v = np.ascontiguousarray(state).view(complex)
        jets = np.fft.irfft(ik ** np.arange(2)[:, None] * v, POINTS)
        products = (c * jets[list(orders)].prod(0) for orders, c in terms.items() if orders[1:])
        return (symbol * v + np.fft.rfft(sum(products, 0 * x))[: len(ik)]).view(float)

    first = np.fft.rfft(mean + amplitude * start / 1.5)[: len(ik)].view(float)
    method = "LSODA" if (4,) in terms else "DOP853"
    states = solve_ivp(rate, (0, duration), first, method, t, rtol=1e-6, atol=1e-6).y
    u = np.fft.irfft(states.T.copy().view(complex), POINTS)
    return xr.DataArray(u + noise * u.std() * rng.standard_normal(u.shape), {"t": t, "x": x})


def trials(seeds: range) -> Iterator[dict[str, object]]:
    for seed in seeds:
        for name, (terms, *_) in LAWS.items():
            candidates = {"none": text(terms)}
            for orders in terms:
                (term,) = xe.Equation(text({orders: 1.0})).laws[0].rhs.coefficients
                candidates[str(term)] = text({o: c for o, c in terms.items() if o != orders})
            table = xe.evaluate(candidates, record(name, seed), metrics="missing_term")
            for row in table.drop_duplicates("candidate").itertuples():
                named = row.label.partition("term=")[2][:-1] or "none"
                yield {"law": name, "seed": seed, "dropped": row.candidate, "named": named}


def rates(table: pd.DataFrame) -> Iterator[Figure]:
    whole, short = table[table.dropped == "none"], table[table.dropped != "none"]
    for work, hits, target in (
        (
            "`missing_term` names a dropped term first",
            short.named == short.dropped,
            "at least 90",
        ),
        ("`missing_term` offers a term for the true law", whole.named != "none", "at most 5"),
    ):
        yield Figure(work, f"{len(hits)} trials at 5% noise", 100 * hits.mean(), "%", target)


def run() -> Iterator[Figure]:
    yield from rates(pd.DataFrame(trials(SEEDS)))
    u, law = record("KS", 0), text(LAWS["KS"][0])
    catalog = xe.catalog()
    usual = catalog.metric[catalog.suites.str.contains("default") & (catalog.question != "Q4")]
    rest = [name for name in usual if "truth" not in catalog.set_index("metric").needs[name]]
    times = best_times(
        without=lambda: xe.evaluate(law, u, metrics=rest),
        whole=lambda: xe.evaluate(law, u, metrics=[*rest, "identifiable", "holdout_error"]),
    )
    work = "The default suite with `identifiable` and `holdout_error`, one candidate"
    yield Figure(work, "without them", times["whole"] / times["without"], "x")


if __name__ == "__main__":
    found = pd.DataFrame(trials(range(*map(int, sys.argv[1:])) if sys.argv[1:] else SEEDS))
    print(found.query("named != dropped").to_string(index=False))
    print(*(f"{figure.work}: {figure.value:.1f}%" for figure in rates(found)), sep="\n")
