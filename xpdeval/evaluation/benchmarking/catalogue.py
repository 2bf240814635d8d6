"""The built-in problems: synthetic data, made on demand and kept in the user's cache."""

from __future__ import annotations

import difflib
import hashlib
import os
from contextlib import suppress
from pathlib import Path

import pandas as pd
import platformdirs
import xarray as xr

from xpdeval._files import written
from xpdeval.evaluation.benchmarking.problem import BenchmarkProblem
from xpdeval.evaluation.benchmarking.recipes import RECIPES
from xpdeval.fields.write import write_field

VERSION = 1
NAMES = tuple(RECIPES)
_ALIASES = {"ks": "kuramoto_sivashinsky"}


def problems() -> pd.DataFrame:
    """The built-in problems of `benchmark`, a row each. Nothing is solved.

    `points` is the count along each space dim. Results are comparable within one `version`.
    docs/reference/problems.md says how the data is made.

    Examples
    --------
    >>> problems().set_index("problem").equation["burgers"]
    'u_t = -u*u_x + 0.1*u_xx'
    """
    return pd.DataFrame(
        {
            "problem": name,
            "equation": recipe.truth,
            "dims": len(recipe.dims),
            "fields": ", ".join(recipe.fields),
            "boundary": recipe.boundary,
            "points": recipe.points,
            "frames": recipe.frames,
            "length": recipe.length,
            "duration": float(recipe.duration),
            "chaotic": recipe.chaotic,
            "version": VERSION,
        }
        for name, recipe in RECIPES.items()
    )


def load(name: str) -> BenchmarkProblem:
    """A built-in problem, from the cache if it is there."""
    key = str(name).lower()
    if (key := _ALIASES.get(key, key)) not in RECIPES:
        near = difflib.get_close_matches(key, NAMES, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(NAMES)}."
        raise ValueError(f"There is no problem {name!r}. {hint}")
    recipe, cached = RECIPES[key], _runs(key).drop_encoding()
    runs = cached if len(recipe.fields) > 1 else cached.u
    # A view would hand a method the held-out runs along with the data.
    data, held_out = runs.isel(member=0).copy(), runs.isel(member=slice(1, None))
    return BenchmarkProblem(key, data, recipe.truth, recipe.boundary, held_out, str(VERSION))


def _runs(name: str) -> xr.Dataset:
    """The checksum is tested first, since HDF5 may misread a damaged file without an error."""
    root = os.environ.get("XPDEVAL_CACHE") or platformdirs.user_cache_dir("xpdeval")
    path = Path(root, "problems", f"v{VERSION}", f"{name}.nc").expanduser()
    checksum = path.with_suffix(".sha256")
    with suppress(OSError):
        if checksum.read_bytes() == _digest(path).encode():
            return xr.load_dataset(path, engine="netcdf4")
    runs = RECIPES[name].runs()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_field(runs, path)
        written(_digest(path), checksum)
    return runs


def _digest(path: Path) -> str:
    """Of the recipe too, so that a file made while one was being edited is never used."""
    return hashlib.sha256(repr(RECIPES[path.stem]).encode() + path.read_bytes()).hexdigest()
