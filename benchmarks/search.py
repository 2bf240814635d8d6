"""A search loop's cost for each candidate: `Evaluator.loss` on text whose terms it has seen."""

import itertools
from collections.abc import Iterator

import numpy as np
from harness import Figure, best_times
from yardstick import YARDSTICK, untuned_etd1

import xpdeval as xe
from xpdeval import examples

TERMS = ("u", "u^2", "u^3", "u_x", "u*u_x", "u_xx", "u*u_xx", "u_x^2", "u_xxx", "u_xxxx", "sin(u)")
BATCH = 100


def mutants() -> Iterator[str]:
    """Three to six terms with new coefficients, so that no text comes twice."""
    rng = np.random.default_rng(0)
    while True:
        terms = rng.choice(TERMS, rng.integers(3, 7), replace=False)
        yield "u_t = " + " ".join(f"{rng.normal():+.5f}*{term}" for term in terms)


def run() -> Iterator[Figure]:
    clean = examples.running_example().isel(t=slice(None, None, 4))
    data = clean + 0.05 * float(clean.std()) * np.random.default_rng(0).standard_normal(clean.shape)
    evaluator, texts = xe.Evaluator(data, metrics="weak_residual"), mutants()
    evaluator.loss("u_t = " + " + ".join(TERMS))
    times = best_times(
        plain=untuned_etd1,
        loss=lambda: [evaluator.loss(text) for text in itertools.islice(texts, BATCH)],
        refit=lambda: [evaluator.loss(text, refit=True) for text in itertools.islice(texts, BATCH)],
        alone=lambda: xe.evaluate(next(texts), data, metrics="weak_residual"),
    )
    for work, cost, target in (
        ("`loss` with `weak_residual`, 251 frames at 5% noise", times["loss"] / BATCH, "0.01"),
        ("The same with `refit=True`", times["refit"] / BATCH, ""),
        ("A call of `evaluate` for each candidate", times["alone"], ""),
    ):
        yield Figure(work, YARDSTICK, cost / times["plain"], "yardsticks", target)
