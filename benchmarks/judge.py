"""How often `rank` finds the true law among look-alikes, on synthetic data and with no truth given.

python benchmarks/judge.py [seed ...] prints every trial. The rules of `rank` were tuned on seeds
below 100, so the published figure uses others.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from harness import Figure

import xpdeval as xe

SEEDS = (101, 102, 103)
NOISE = (0.0, 0.01, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class System:
    """`strays` are plausible terms that the law lacks, and `start` is (mean, amplitude, modes)."""

    law: str
    strays: tuple[str, ...]
    length: float
    points: tuple[int, ...]
    duration: float
    frames: int
    start: tuple[float, float, int] = (0.0, 1.0, 3)
    bc: str = "periodic"


SYSTEMS = {
    "Burgers": System("u_t = -u*u_x + 0.1*u_xx", ("u", "u^2*u_x", "u_x", "u^3"), 8, (256,), 4, 101),
    "Kuramoto-Sivashinsky": System(
        "u_t = -u*u_x - u_xx - u_xxxx", ("u", "u_xxx", "u^2*u_x", "u_x^2"), 22, (128,), 60, 241
    ),
    "Korteweg-de Vries": System(
        "u_t = -u*u_x - 0.05*u_xxx",
        ("u_x", "u^2*u_x", "u", "u_x^2"),
        8,
        (128,),
        4,
        161,
        (0, 0.6, 3),
    ),
    "advection-diffusion": System(
        "u_t = -0.8*u_x + 0.03*u_xx", ("u", "u*u_x", "u_xxx", "u^3"), 8, (128,), 6, 101, (0, 1, 6)
    ),
    "Allen-Cahn": System(
        "u_t = u - u^3 + 0.05*u_xx",
        ("u^2", "u_x", "u*u_x", "u^5"),
        12,
        (256,),
        4,
        101,
        (0, 0.4, 10),
    ),
    "Fisher-KPP, walls": System(
        "u_t = u - u^2 + 0.05*u_xx",
        ("u^3", "u_x", "u*u_x", "u_x^2"),
        6,
        (129,),
        3,
        101,
        (0.4, 0.13, 10),
        "neumann",
    ),
    "FitzHugh-Nagumo, system": System(
        "u_t = u - u^3 - v + 0.05*u_xx; v_t = 0.5*u - 0.3*v + 0.1*v_xx",
        ("u*v", "u_x", "u^2", "v_x"),
        10,
        (128,),
        8,
        121,
        (0, 0.6, 7),
    ),
    "Burgers, 2-D": System(
        "u_t = -u*u_x + 0.15*u_xx + 0.1*u_yy",
        ("u", "u*u_y", "u_x", "u^3"),
        6,
        (48, 48),
        2,
        41,
        (0, 0.6, 3),
    ),
}


def solve(system: System, random: np.random.Generator) -> xr.Dataset:
    """The true law from a random smooth start."""
    mean, amplitude, modes = system.start
    periodic = system.bc == "periodic"
    axes = [np.linspace(0, system.length, n, endpoint=not periodic) for n in system.points]
    coords = dict(zip("xy", axes, strict=False))
    start = {}
    for name in xe.Equation(system.law).variables:
        values = np.zeros(system.points)
        for _ in range(4 * modes):
            numbers = random.integers(-modes, modes + 1, len(axes))
            angle = (
                sum(n * x for n, x in zip(numbers, np.ix_(*axes), strict=True))
                * np.pi
                / system.length
            )
            wave = np.cos(2 * angle + random.uniform(0, 7)) if periodic else np.cos(angle)
            values += random.normal() * wave
        start[name] = (tuple(coords), mean + amplitude * (values - values.mean()) / values.std())
    times = np.linspace(0, system.duration, system.frames)
    return xe.simulate(system.law, xr.Dataset(start, coords), times, bc=system.bc)


def text(rows: Sequence, data: xr.Dataset) -> str:
    """The equation of (variable, term, coefficient) rows."""
    sides = {name: " + ".join(f"({c!r})*{t}" for v, t, c in rows if v == name) for name in data}
    return "; ".join(f"{name}_t = {side or 0}" for name, side in sides.items())


def look_alikes(system: System, data: xr.Dataset, random: np.random.Generator) -> dict[str, str]:
    """The law, and one copy each with a term missing, spurious or swapped, or 10% high or low."""
    rows = xe.Equation(system.law).coefficients.values.tolist()

    def size(term: str) -> float:
        rest = "".join(f"; {name}_t = 0" for name in data if name != "u")
        with_term, without = (data.pdeval.residual(f"u_t = {rhs}{rest}") for rhs in (term, "0"))
        return float(((with_term - without).u ** 2).mean() ** 0.5)

    def altered(change: float | None, stray: str | None = None) -> str:
        index = random.integers(len(rows))
        variable, term, coefficient = rows[index]
        others = rows[:index] + rows[index + 1 :]
        if stray is None:
            scaled = [] if change is None else [(variable, term, coefficient * change)]
            return text([*others, *scaled], data)
        # A stray term is as strong as the one it replaces, or a twentieth of it if it is added.
        weight = coefficient * size(term) / size(stray)
        kept = others if change is None else rows
        return text([*kept, (variable, stray, weight * (change or 1))], data)

    candidates = {
        "true": system.law,
        "missing": altered(None),
        "spurious": altered(0.05, str(random.choice(system.strays))),
        "swapped": altered(None, str(random.choice(system.strays))),
        "high": altered(1.1),
        "low": altered(0.9),
    }
    # Shuffled, so that a tie cannot be won by coming first.
    return {name: candidates[name] for name in random.permutation(list(candidates))}


def refitted(system: System, candidates: dict[str, str], data: xr.Dataset) -> dict[str, str]:
    """Each set of terms, and the law with all its strays, with coefficients fitted to `data`."""
    forms = {name: law for name, law in candidates.items() if name not in ("high", "low")}
    own = xe.Equation(system.law).coefficients.values.tolist()
    padded = text([*own, *(("u", stray, 1.0) for stray in system.strays)], data)
    fits = data.pdeval.coef_refit({"padded": padded, **forms}, bc=system.bc)
    fits["term"] = fits.label.str.extract(r"term=([^,\]]+)")
    return {
        name: text(rows[["variable", "term", "value"]].values.tolist(), data)
        for name, rows in fits.groupby("candidate", sort=False)
    }


def noisy_trials(name: str, seed: int) -> Iterator[tuple[float, xr.Dataset, dict[str, str]]]:
    """At each level of noise, the data and the candidates."""
    system = SYSTEMS[name]
    random = np.random.default_rng([seed, list(SYSTEMS).index(name)])
    clean = solve(system, random)
    for level in NOISE:
        candidates = look_alikes(system, clean, random)
        noisy = clean.map(lambda u, s=level: u + s * float(u.std()) * random.normal(size=u.shape))
        yield level, noisy, candidates


def lowest(table: pd.DataFrame, metric: str) -> str:
    rows = table[table.metric == metric].drop_duplicates("candidate", keep="last")
    return rows.sort_values("value", kind="stable").candidate.iloc[0]


def winners(data: xr.Dataset, candidates: dict[str, str], bc: str) -> dict[str, str]:
    """Whom each judge puts first."""
    table = data.pdeval.evaluate(candidates, bc=bc)
    ranking = xe.rank(table)
    return {
        "rank": ranking.candidate[0],
        "alone": "tie" if ranking["rank"][1] == 1 else ranking.candidate[0],
        "nmse": lowest(table, "nmse"),
        "bic": lowest(data.pdeval.bic(candidates, residual="strong", bc=bc), "bic"),
    }


def trials(name: str, seed: int) -> list[dict]:
    warnings.simplefilter("ignore")
    system, found = SYSTEMS[name], []
    for level, data, stated in noisy_trials(name, seed):
        for kind, candidates in {
            "stated": stated,
            "refitted": refitted(system, stated, data),
        }.items():
            trial = {"system": name, "seed": seed, "noise": level, "coefficients": kind}
            found.append(trial | winners(data, candidates, system.bc))
    return found


def all_trials(seeds: Sequence[int]) -> pd.DataFrame:
    jobs = [(name, seed) for seed in seeds for name in SYSTEMS]
    with ProcessPoolExecutor() as pool:
        return pd.DataFrame(
            [row for rows in pool.map(trials, *zip(*jobs, strict=True)) for row in rows]
        )


def run() -> Iterator[Figure]:
    judges = {
        "rank": ("`rank` puts the true law first", "at least 95%"),
        "alone": ("`rank` puts it first with no tie", ""),
        "nmse": ("`nmse` alone puts it first", ""),
        "bic": ("the pointwise `bic` alone puts it first", ""),
    }
    for kind, found in all_trials(SEEDS).groupby("coefficients", sort=False):
        for column, (work, target) in judges.items():
            share = 100 * (found[column] == "true").mean()
            yield Figure(f"{work}, {kind} coefficients", f"{len(found)} trials", share, "%", target)


if __name__ == "__main__":
    print(all_trials([int(seed) for seed in sys.argv[1:]] or SEEDS).to_string())
