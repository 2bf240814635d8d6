"""How the time grows with the job, and shrinks with workers."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr
from distributed import Client, LocalCluster
from harness import Figure, best_times

import xpdeval as xe

LAW = "u_t = -u*u_x - u_xx - u_xxxx"
USUAL = {"frames": 200, "points": 256, "members": 2, "candidates": 2}


def starts(members: int, points: int) -> xr.DataArray:
    angle = np.arange(points) * 2 * np.pi / points
    values = np.cos(angle) + 0.5 * np.cos(2 * angle + np.linspace(0.3, 3, members)[:, None])
    return xr.DataArray(values, dims=("member", "x"), coords={"x": angle * 22 / (2 * np.pi)})


def near_laws(count: int) -> list[str]:
    return [f"u_t = -{c:.4f}*u*u_x - u_xx - u_xxxx" for c in np.linspace(0.9, 0.99, count)]


def job(frames: int, points: int, members: int, candidates: int) -> Callable[[], object]:
    data = xe.simulate(LAW, starts(members, points), np.arange(frames) * 0.05)
    return lambda: xe.evaluate(near_laws(candidates), data)


def seconds_on_a_cluster(workers: int) -> float:
    data = xe.simulate(
        LAW, starts(128, 256), np.arange(1001) * 0.05, chunks={"member": 8, "t": 500}
    )
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
        best = float("inf")
        for _ in range(3):
            started = time.perf_counter()
            data.pdeval.nmse(near_laws(3))
            best = min(best, time.perf_counter() - started)
    return best


def run() -> Iterator[Figure]:
    jobs = {name: job(**USUAL | {name: 10 * size}) for name, size in USUAL.items()}
    seconds = best_times(repeats=2, usual=job(**USUAL), **jobs)
    for name, size in USUAL.items():
        work, ratio = f"the default suite on {10 * size} {name}", seconds[name] / seconds["usual"]
        yield Figure(work, f"{size} {name}", ratio, "times the time", "about 10 at most")
    gain = seconds_on_a_cluster(1) / seconds_on_a_cluster(2)
    yield Figure("a Dask ensemble on two workers", "one worker", gain, "times faster", "1.7")
