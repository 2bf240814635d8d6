"""Scoring a whole Pareto front: 1,000 candidates over 30 terms, beside 10 of them."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Figure, best_times

import xpdeval as xe
from xpdeval import examples

POWERS = ("1", "u", "u^2", "u^3", "u^4", "u^5")
DERIVATIVES = ("1", "u_x", "u_xx", "u_xxx", "u_xxxx")
TERMS = [f"{power}*{derivative}" for power in POWERS for derivative in DERIVATIVES]
METRICS = [
    *("residual_nmse", "weak_residual", "aic", "bic", "reward1", "mdl_symlang"),
    *("tpr", "precision", "recall", "coef_l2"),
]


def front(count: int) -> dict[str, str]:
    """Equations of three to eight terms, as text. Any ten in a row use all the terms."""
    rng, equations = np.random.default_rng(0), {}
    for number in range(count):
        chosen = {*range(number % 10, len(TERMS), 10), *rng.choice(len(TERMS), rng.integers(6))}
        terms = (f"{rng.normal():+.4f}*{TERMS[index]}" for index in sorted(chosen))
        equations[f"c{number}"] = "u_t = " + " ".join(terms)
    return equations


def run() -> Iterator[Figure]:
    clean = examples.running_example()
    noisy = clean + 0.05 * np.random.default_rng(0).standard_normal(clean.shape)
    few, many = front(10), front(1000)
    for kind, data in (("clean", clean), ("noisy", noisy)):

        def score(candidates: dict[str, str], data: object = data) -> None:
            xe.evaluate(candidates, data, truth=examples.TRUTH, metrics=METRICS)

        times = best_times(few=lambda: score(few), many=lambda: score(many), repeats=2)
        yield Figure(
            f"Residual, criteria and recovery metrics for 1,000 candidates over 30 terms, {kind}",
            "the same for 10 candidates",
            times["many"] / times["few"],
            "times the time",
            "at most 10",
        )
    tables = [
        xe.evaluate(front(count), noisy, metrics=["weak_residual", "bic", "n_terms"])
        for count in (200, 2000)
    ]
    for judge, target in ((xe.verdict, "at most 10"), (xe.rank, "")):
        times = best_times(few=partial(judge, tables[0]), many=partial(judge, tables[1]))
        work, ratio = f"`{judge.__name__}` of 2,000 candidates", times["many"] / times["few"]
        yield Figure(work, "the same for 200 candidates", ratio, "times the time", target)
