"""Peak memory of an evaluation on lazy data, each size in a process of its own."""

from __future__ import annotations

import resource
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import xarray as xr
from harness import Figure

import xpdeval as xe

LAW, CANDIDATE = "u_t = -u*u_x + 0.1*u_xx", "u_t = -0.9*u*u_x + 0.1*u_xx"
POINTS = 1024


def lazy_ensemble(members: int, frames: int) -> xr.DataArray:
    """Burgers from synthetic starts, solved only as its chunks are asked for."""
    x = np.arange(POINTS) * 2 * np.pi / POINTS
    sizes = np.linspace(0.2, 0.5, members)[:, None]
    start = xr.DataArray(sizes * np.sin(x), dims=("member", "x"), coords={"x": x})
    return xe.simulate(LAW, start, np.arange(frames) * 1e-3, chunks={"member": 8, "t": 125})


def peak_gigabytes(members: int, frames: int) -> float:
    command = [sys.executable, __file__, str(members), str(frames)]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def run() -> Iterator[Figure]:
    base = peak_gigabytes(32, 1000)
    beside = "32 members, 1000 frames"
    for work, size in {"horizon": (32, 10_000), "members": (320, 1000)}.items():
        ratio = peak_gigabytes(*size) / base
        yield Figure(f"ten times the {work}", beside, ratio, "times the memory", "at most 1.3")
    large = peak_gigabytes(736, 5000)
    yield Figure("`nmse` on a lazy ensemble of 30 GB", "", large, "GB at the peak", "under 1.5")


if __name__ == "__main__":
    table = lazy_ensemble(*map(int, sys.argv[1:])).pdeval.nmse(CANDIDATE, by=())
    assert table.status.item() == "ok"
    unit = 1 if sys.platform == "darwin" else 1024
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9)
