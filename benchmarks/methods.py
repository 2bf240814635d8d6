"""What `benchmark` costs on the built-in problems, and whether it orders methods of known quality.

python benchmarks/methods.py [cost] [order] [copies]
"""

from __future__ import annotations

import sys
import time
import zlib
from dataclasses import replace

import numpy as np
from harness import best_times
from yardstick import untuned_etd1

import xpdeval as xe
from xpdeval.equation import Sum
from xpdeval.evaluation.benchmarking import catalogue


def true_law(problem: str) -> xe.Equation:
    known = catalogue.load(problem)
    dims = [dim for dim in "xyz" if dim in known.data.dims]
    fields = list(getattr(known.data, "data_vars", "u"))
    return xe.Equation(known.truth, fields=fields, dims=dims)


def perturbed(share: float, salt: int = 0):
    """Every coefficient is off by `share`, with signs that follow from the data and the seed."""
    laws = {name: true_law(name) for name in catalogue.NAMES}

    def method(u, problem, seed):
        first = next(iter(u.values())) if hasattr(u, "data_vars") else u
        rng = np.random.default_rng([seed, salt, zlib.crc32(first.values.tobytes())])

        def moved(rhs: Sum) -> Sum:
            return Sum.collect((t, c * (1 + share * rng.uniform(-1.7, 1.7))) for t, c in rhs.terms)

        return xe.Equation.from_laws(replace(w, rhs=moved(w.rhs)) for w in laws[problem].laws)

    return method


def without_main_term():
    """The term whose loss raises the weak residual most."""
    laws = {}
    for name in catalogue.NAMES:
        whole, known = true_law(name).laws, catalogue.load(name)
        fewer = [
            xe.Equation.from_laws(
                replace(w, rhs=w.rhs - Sum((pair,))) if w is law else w for w in whole
            )
            for law in whole
            for pair in law.rhs.terms
        ]
        losses = xe.Evaluator(known.data, metrics="weak_residual", bc=known.bc).loss(fewer)
        laws[name] = fewer[int(np.argmax(losses))]
    return lambda u, problem: laws[problem]


def cost() -> None:
    unit, method = best_times(plain=untuned_etd1)["plain"], perturbed(0.05)
    begun = time.process_time()
    table = xe.benchmark({"5% off": method}, noise_levels=[0, 0.01, 0.1], seeds=5, isolate=False)
    trials = table.drop_duplicates(["problem", "noise", "seed"])
    spent = time.process_time() - begun - trials.seconds.sum()
    print(f"{len(trials)} trials, each with another equation: {spent / unit:.0f} yardsticks")


def order() -> None:
    methods = {"1%": perturbed(0.01), "10%": perturbed(0.1), "dropped": without_main_term()}
    table = xe.benchmark(methods | {"crash": lambda u: 1 / 0}, noise_levels=0.01, seeds=2)
    print(xe.rank(table).to_string())


def copies(studies: int = 400) -> None:
    twins, apart = {"A": perturbed(0.05, 1), "B": perturbed(0.05, 2)}, 0
    for study in range(studies):
        seeds = range(6 * study, 6 * study + 6)
        options = {"noise_levels": [0.01, 0.1], "seeds": seeds, "isolate": False}
        table = xe.benchmark(twins, "burgers", metrics="coef_l2", **options)
        apart += xe.summarize(table).query("statistic == 'p_value'").value.min() < 0.05
    print(f"Two copies of a method are told apart in {apart} of {studies} studies.")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("cost", "order", "copies"):
        {"cost": cost, "order": order, "copies": copies}[part]()
