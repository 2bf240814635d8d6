"""Reading many candidates, beside SymPy's parser on the same text."""

from __future__ import annotations

import random
from collections.abc import Iterator

import sympy
from harness import Figure, best_times

import xpdeval as xe

LIBRARY = [
    factor + derivative
    for factor in ("", "u*", "u**2*", "u**3*", "sin(u)*", "x*")
    for derivative in ("u", "u_x", "u_xx", "u_xxx", "u_xxxx", "u_x**2")
]


def run() -> Iterator[Figure]:
    rng = random.Random(0)
    mappings = [{term: rng.gauss(0, 1) for term in rng.sample(LIBRARY, 30)} for _ in range(100)]
    texts = [" + ".join(f"{c!r}*{term}" for term, c in terms.items()) for terms in mappings]
    times = best_times(
        text=lambda: [xe.Equation(text) for text in texts],
        mappings=lambda: [xe.Equation(terms) for terms in mappings],
        peer=lambda: [sympy.parse_expr(text) for text in texts],
        repeats=2,
    )
    for kind in ("text", "mappings"):
        work = f"read 100 equations of 30 terms from {kind}"
        yield Figure(work, "sympy.parse_expr", times[kind] / times["peer"], "x its time")
