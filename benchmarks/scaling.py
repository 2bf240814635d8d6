"""How the time grows with the job, and shrinks with workers."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import dask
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


def ensemble() -> xr.DataArray:
    times = np.arange(1001) * 0.05
    return xe.simulate(LAW, starts(128, 256), times, chunks={"member": 8, "t": 500})


def score_chunk(first: int) -> None:
    data = xe.simulate(LAW, starts(128, 256)[first : first + 8], np.arange(1001) * 0.05)
    data.pdeval.nmse(near_laws(3))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def on_a_cluster(workers: int) -> float:
    # The scheduler shares the machine, so the workers' sampling profiler would take from them.
    dask.config.set({"distributed.worker.profile.enabled": False})
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    data = ensemble()
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
        return min(seconds(lambda: data.pdeval.nmse(near_laws(3))) for _ in range(3))


def in_plain_processes(workers: int) -> float:
    """The same chunks with no scheduler, which shows what the machine's cores can give."""
    with ProcessPoolExecutor(workers) as pool:
        firsts = range(0, 128, 8)
        return min(seconds(lambda: list(pool.map(score_chunk, firsts))) for _ in range(2))


def run() -> Iterator[Figure]:
    jobs = {name: job(**USUAL | {name: 10 * size}) for name, size in USUAL.items()}
    times = best_times(repeats=2, usual=job(**USUAL), **jobs)
    for name, size in USUAL.items():
        work, ratio = f"the default suite on {10 * size} {name}", times[name] / times["usual"]
        yield Figure(work, f"{size} {name}", ratio, "times the time", "about 10 at most")
    gain = on_a_cluster(1) / on_a_cluster(2)
    yield Figure("a Dask ensemble on two workers", "one worker", gain, "times faster", "1.7")
    gain = in_plain_processes(1) / in_plain_processes(2)
    yield Figure("the same chunks in two plain processes", "one process", gain, "times faster")
