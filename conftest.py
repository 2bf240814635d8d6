"""Set-up for every test. It sits at the root so that it reaches the docstring examples too."""

import os
import sys
import tempfile
from pathlib import Path

# Tests run a process per core; threaded BLAS on top of that only fights for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """One cache for the session and not the user's. Workers and subprocesses inherit it."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="xpdeval-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["XPDEVAL_CACHE"] = cache.name


@pytest.fixture(autouse=True)
def _no_figure_is_left_open():
    """Workers take files in an order that depends on timing, so a leak would fail at random."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def shared():
    """Other people's data and case files, kept beside the checkout; tests skip without them."""
    folder = Path(__file__).resolve().parents[1] / "shared"
    if not (folder / "cases").is_dir():
        pytest.skip("the outside data is not present")
    return folder
