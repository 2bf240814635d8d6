"""What every benchmark reports, and how it times."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass

#: The environment variable that names the folder for the corpus benchmark.
CORPUS_VARIABLE = "XPDEVAL_CORPUS"


@dataclass(frozen=True)
class Figure:
    """One measurement of `work`, relative to `beside` in the same run."""

    work: str
    beside: str
    value: float
    unit: str
    target: str = ""


def best_times(*, repeats: int = 3, **jobs: Callable[[], object]) -> dict[str, float]:
    """Each job's least CPU time in seconds, after one call that warms caches and compilers.

    The jobs take turns, so that a busy spell on the machine slows them alike.
    """
    for job in jobs.values():
        job()
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(repeats):
        for name, job in jobs.items():
            gc.collect()
            started = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - started)
    return best
