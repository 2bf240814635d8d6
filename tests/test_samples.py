import runpy
from pathlib import Path

import xarray as xr

from xpdeval import open_field

DATA = Path(__file__).parents[1] / "data"


def test_the_samples_are_what_their_script_writes(tmp_path):
    runpy.run_path(str(DATA / "generate.py"))["generate"](tmp_path)
    for name in ("ks.nc", "diffusion.csv"):
        xr.testing.assert_allclose(open_field(tmp_path / name), open_field(DATA / name), atol=1e-8)
    for path in tmp_path.rglob("*.txt"):
        assert path.read_text() == (DATA / path.relative_to(tmp_path)).read_text()
