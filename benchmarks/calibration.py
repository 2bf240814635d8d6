"""How often the verdict is right with no option given, on synthetic data that we did not solve.

python benchmarks/calibration.py [first [last]] prints the trials of those numbers that go wrong.
Linear laws are solved in closed form, and the others by SciPy's DOP853 on a Fourier grid. Fixed and
no-flux walls are half a period of an odd or an even solution, and a crop is 60% of a period.
"""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from harness import Figure
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq

import xpdeval as xe

# The rules were tuned on the trials before these.
TRIALS = range(104, 416)
POINTS, FRAMES = 192, 41
X = np.arange(POINTS) * 2 * np.pi / POINTS
K = np.fft.rfftfreq(POINTS, 1 / POINTS)
#: A term is the orders of its factors, and a law its terms, the main one first.
Terms = dict[tuple[int, ...], float]


@dataclass(frozen=True)
class Problem:
    terms: Terms
    duration: float
    boundaries: tuple[str, ...]
    mean: float = 0.0
    amplitude: float = 1.0


PROBLEMS = {
    "advection-diffusion": Problem({(1,): -1.0, (2,): 0.08}, 2.0, ("periodic", "crop")),
    "heat with loss": Problem({(2,): 0.2, (0,): -0.1}, 2.0, ("periodic", "fixed", "no-flux")),
    "Burgers": Problem({(0, 1): -1.0, (2,): 0.2}, 1.5, ("periodic", "fixed", "crop")),
    "Allen-Cahn": Problem(
        {(0,): 1.0, (0, 0, 0): -1.0, (2,): 0.1}, 2.0, ("fixed", "no-flux", "crop"), amplitude=0.5
    ),
    "Fisher-KPP": Problem(
        {(0,): 1.0, (0, 0): -1.0, (2,): 0.1}, 2.5, ("periodic", "no-flux"), 0.25, 0.12
    ),
}
CASES = [(name, walls) for name, problem in PROBLEMS.items() for walls in problem.boundaries]
NOISES = ("white", "correlated", "multiplicative")
LEVELS = (0.0, 0.02, 0.05, 0.1, 0.2)
SAMPLINGS = ("whole", "gaps", "few frames", "few points")


def text(terms: Terms) -> str:
    parts = (
        f"{c:+.6g}*" + "*".join("u_" + "x" * n if n else "u" for n in orders)
        for orders, c in terms.items()
    )
    return "u_t = " + (" ".join(parts) or "0")


def start(problem: Problem, walls: str, variant: int) -> np.ndarray:
    rng, modes = np.random.default_rng(variant), np.arange(1, 4)[:, None]
    phases = {"fixed": 0.0, "no-flux": np.pi / 2}.get(walls, rng.uniform(0, 2 * np.pi, (3, 1)))
    sizes = rng.choice([-1, 1], (3, 1)) * rng.uniform(0.7, 1, (3, 1)) / modes**0.7
    return problem.mean + problem.amplitude * (sizes * np.sin(modes * X + phases)).sum(0) / 1.2


def solve(terms: Terms, first: np.ndarray, times: np.ndarray) -> np.ndarray:
    symbol = sum(
        (c * (1j * K) ** orders[0] for orders, c in terms.items() if len(orders) == 1), 0 * K
    )
    if all(len(orders) == 1 for orders in terms):
        return np.fft.irfft(np.exp(times[:, None] * symbol) * np.fft.rfft(first))

    def rate(_: float, u: np.ndarray) -> np.ndarray:
        jets = np.fft.irfft((1j * K) ** np.arange(3)[:, None] * np.fft.rfft(u))
        return sum(c * jets[list(orders)].prod(axis=0) for orders, c in terms.items())

    return solve_ivp(rate, times[[0, -1]], first, "DOP853", times, rtol=1e-8, atol=1e-10).y.T


@functools.cache
def record(name: str, walls: str, variant: int) -> tuple[xr.DataArray, dict[str, str]]:
    """The clean data, and the candidates."""
    problem = PROBLEMS[name]
    times, first = np.linspace(0, problem.duration, FRAMES), start(problem, walls, variant)
    seen = slice({"periodic": POINTS, "crop": 121}.get(walls, POINTS // 2 + 1))
    values = solve(problem.terms, first, times)[:, seen]
    (main, coefficient), *others = problem.terms.items()

    def scaled(factor: float) -> Terms:
        return {main: factor * coefficient, **dict(others)}

    def miss(factor: float) -> float:
        """Beyond 30% of the data's standard deviation."""
        return (
            np.sqrt(np.mean((solve(scaled(factor), first, times)[:, seen] - values) ** 2))
            / values.std()
            - 0.3
        )

    far = brentq(miss, 1.0, 4.0 if miss(0.0) < 0 else 0.0, xtol=0.01)
    candidates = {
        "nothing": text({}),
        "term dropped": text(dict(others)),
        "coefficient off": text(scaled(0.7 if variant else 1.3)),
        "true": text(problem.terms),
        "solution off": text(scaled(far)),
    }
    return xr.DataArray(values, {"t": times, "x": X[seen]}), candidates


def observed(
    clean: xr.DataArray, noise: str, level: float, sampling: str, seed: int
) -> xr.DataArray:
    rng, whole = np.random.default_rng([seed, 1]), clean.sizes["x"] == POINTS
    step = (12 if whole else 8) if sampling == "few points" else 2
    u = clean.isel(
        x=slice(None, None, step), t=slice(None, None, 5 if sampling == "few frames" else 1)
    )
    z = rng.standard_normal(u.shape)
    if noise == "correlated":
        z = gaussian_filter(z, (0.8, 0) if sampling == "few points" else (0, 1.0), mode="wrap")
    z = z * u.values if noise == "multiplicative" else z
    u = u + level * float(u.std()) * z / z.std()
    return u.where(rng.random(u.shape) > 0.05) if sampling == "gaps" else u


def trial(number: int) -> dict[str, object]:
    rng = np.random.default_rng(number)
    (name, walls), sampling = CASES[number % len(CASES)], SAMPLINGS[number // len(CASES) % 4]
    noise, level = str(rng.choice(NOISES)), float(rng.choice(LEVELS))
    clean, candidates = record(name, walls, int(rng.integers(2)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        table = xe.evaluate(candidates, observed(clean, noise, level, sampling, number))
        grades = xe.verdict(table).query("question == 'Q1'").set_index("candidate").verdict
        ranking = xe.rank(table[table.candidate != "solution off"])
    first = ranking.candidate[ranking["rank"] == 1].tolist()
    setting = {"law": name, "walls": walls, "noise": noise, "level": level, "sampling": sampling}
    found = {"grade": grades["true"], "first": first == ["true"], "far": grades["solution off"]}
    return {"trial": number, **setting, **found}


def trials(numbers: range) -> pd.DataFrame:
    with ProcessPoolExecutor() as pool:
        # Each worker keeps the records of its own cases.
        order = sorted(numbers, key=lambda number: number % len(CASES))
        return pd.DataFrame(pool.map(trial, order, chunksize=max(len(order) // len(CASES), 1)))


def figures(table: pd.DataFrame) -> Iterator[Figure]:
    for work, hits, target in (
        ("The true law fails Q1", table.grade == "fail", "at most 1"),
        ("The true law passes Q1", table.grade == "pass", "at least 90"),
        ("The true law stands first alone", table["first"], "at least 95"),
        ("A law whose solution is 30% off passes Q1", table.far == "pass", "0"),
    ):
        yield Figure(work, f"{len(table)} trials", 100 * hits.mean(), "%", target)


def run() -> Iterator[Figure]:
    return figures(trials(TRIALS))


if __name__ == "__main__":
    found = trials(range(*map(int, sys.argv[1:])) if sys.argv[1:] else TRIALS)
    print(found.query("grade != 'pass' or not first or far == 'pass'").to_string(index=False))
    print(*(f"{figure.work}: {figure.value:.1f}%" for figure in figures(found)), sep="\n")
