"""Peak memory of writing a lazy solution to netCDF, as the job grows tenfold."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Figure

POINTS, FRAMES, MEMBERS = 2048, 1024, 4


def run() -> Iterator[Figure]:
    usual = _peak(MEMBERS, FRAMES)
    for grown, size in (("horizon", (MEMBERS, 10 * FRAMES)), ("members", (10 * MEMBERS, FRAMES))):
        work = f"Peak memory of streaming a simulation with ten times the {grown}"
        yield Figure(work, "67 MB of output", _peak(*size) / usual, "times", "at most 1.3")


def _peak(members: int, frames: int) -> int:
    return int(subprocess.check_output([sys.executable, __file__, str(members), str(frames)]))


def _write(members: int, frames: int) -> None:
    import dask
    import numpy as np
    import xarray as xr

    import xpdeval as xe
    from xpdeval import examples

    x = np.arange(POINTS) * examples.LENGTH / POINTS
    heights = xr.DataArray(np.linspace(0.5, 1.5, members), dims="member")
    starts = (heights * xr.DataArray(examples.start(x), {"x": x})).rename("u")
    times, chunks = 0.01 * np.arange(frames), {"member": 2, "t": 128}
    with tempfile.TemporaryDirectory() as folder, dask.config.set(num_workers=2):
        solution = xe.simulate(examples.TRUTH, starts, times, chunks=chunks)
        xe.write_field(solution, Path(folder) / "u.nc")


if __name__ == "__main__":
    _write(*map(int, sys.argv[1:]))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
