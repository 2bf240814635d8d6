"""The run that `evaluate` scores, handed to the user."""

from __future__ import annotations

import warnings
from functools import reduce
from typing import Any

import xarray as xr

from xpdeval._files import read_from, sources_of
from xpdeval.evaluation.fitted import fit_among, parts_of
from xpdeval.evaluation.setting import set_up
from xpdeval.numerics.system import Unsolvable
from xpdeval.study.stream.plan import Subject
from xpdeval.study.trajectory import trajectories


def simulate_like(
    equation: Any, data: xr.DataArray | xr.Dataset, **options: Any
) -> xr.DataArray | xr.Dataset:
    """Solve `equation` from the data's start, on its grid and times, as `evaluate` would."""
    if fit_among(equation):
        parts = parts_of(equation, data, options)
        name, *others = parts[0].candidates
        if others or any(name not in part.candidates for part in parts):
            raise ValueError(f"simulate solves one model. Choose it: fit.select({name!r}).")
        runs: Any = [simulate_like(p.candidates[name], p.data, **p.options) for p in parts]
        whole: xr.DataArray | xr.Dataset = runs[0]
        if not runs[1:]:
            return whole
        # Each run has its own law, so their `equation` attributes conflict.
        whole = reduce(lambda a, b: a.combine_first(b), runs).drop_attrs(deep=False)
        order = {dim: data[dim] for label in parts[0].labels for dim in data[label].dims}
        kept = {key: value for key, value in runs[0].attrs.items() if key != "equation"}
        return whole.sel(order).assign_attrs(kept)
    study = set_up([equation], data, by=(), **options)
    solved = study.candidates[0].equation
    if solved is None:
        raise TypeError("simulate takes an equation, not a field.")
    run, subject = None, Subject(solved.variables, solved, solver=study.accuracy.tightest)
    if not study.data.field.chunked:
        run = study.solved_whole(subject)
        if run.failure:
            raise Unsolvable(run.failure)
        for note in list(dict.fromkeys(o.note for o in run.outcomes if o.status != "ok"))[:3]:
            warnings.warn(note, RuntimeWarning, stacklevel=3)
    fields = trajectories(study, subject, run)["main"]
    if region := study.data.boundary.region:
        fields = fields.where(xr.DataArray(~region.mask, dims=study.data.field.space))
    fields = fields.assign_attrs(equation=str(solved), bc=str(study.data.boundary))
    return read_from(study.data.field.restore(fields), sources_of(data))
