"""Swift-Hohenberg's quadratic coefficient, fitted with no guess to synthetic micrographs.

    python benchmarks/pattern_fits.py [TRIALS_OF_EACH_KIND] [FIRST_SEED]

The series are those of `patterns.py`. Holes were made with g = -1, and bumps with g = 1.
"""

from __future__ import annotations

import sys
import time

from patterns import series

import xpdeval as xe

MODEL = "u_t = -0.85*u - 2*∇²u - ∇⁴u + g*u^2 - u^3"
TRUTH = {"holes": -1.0, "bumps": 1.0}


def main(trials: str = "3", first: str = "0") -> None:
    signs = covered = 0
    for seed in range(int(first), int(first) + int(trials)):
        for kind, truth in TRUTH.items():
            frames, began = series(kind, seed), time.process_time()
            fit = xe.fit(MODEL, frames, scales="fit", seed=seed)
            g, cost = fit.constants.iloc[0], time.process_time() - began
            signs += g.value * truth > 0
            covered += g.low <= truth <= g.high
            found = f"g = {g.value:+.2f} ({g.low:+.2f} to {g.high:+.2f})"
            print(f"{kind} seed {seed}  {found}  {cost:.0f} s of CPU  {g.note}", flush=True)
    print(
        f"Of {2 * int(trials)} trials, {signs} have the right sign and {covered} cover the truth."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
