"""Whether the law that made a synthetic series of micrographs ranks first, alone.

    python benchmarks/patterns.py [TRIALS_OF_EACH_KIND] [FIRST_SEED]

Each series has its own magnification, dose, edge brightening, debris and shot noise. The five laws
are judged on the unprepared frames, with their scales fitted.
"""

from __future__ import annotations

import sys
import tempfile

import numpy as np

import xpdeval as xe
from xpdeval.simulation.synthetic import PATTERNS

KINDS = ("holes", "bumps", "stripes", "cells")
LAWS = {kind: PATTERNS[kind] for kind in KINDS} | {"linear": "u_t = -0.85*u - 2*∇²u - ∇⁴u"}


def series(kind: str, seed: int):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    with tempfile.TemporaryDirectory() as folder:
        xe.synthetic_sem(
            folder,
            kind,
            pulses=(2, 3, 5),
            time_per_pulse=rng.uniform(15, 40),
            wavelength=rng.uniform(9, 18) * 2e-8,
            edges=rng.uniform(0.2, 0.7),
            debris=int(rng.integers(2, 7)),
            electrons=rng.uniform(30, 200),
            seed=seed,
        )
        return xe.open_field(folder).load()


def main(trials: str = "5", first: str = "0") -> None:
    right = 0
    for seed in range(int(first), int(first) + int(trials)):
        for kind in KINDS:
            table = series(kind, seed).pdeval.evaluate(LAWS, scales="fit", seed=seed)
            order = xe.rank(table)
            best = list(order.candidate[order["rank"] == 1])
            grade = xe.verdict(table).query("candidate == @kind and question == 'Q1'").verdict
            right += best == [kind]
            print(f"{kind:8} seed {seed}  Q1 {grade.item():9} first: {best}", flush=True)
    print(f"The true law is first alone in {right} of {int(trials) * len(KINDS)} trials.")


if __name__ == "__main__":
    main(*sys.argv[1:])
