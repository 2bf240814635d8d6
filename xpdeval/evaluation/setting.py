"""From the options of `evaluate` to the study that its metrics share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import xarray as xr

from xpdeval.evaluation.candidates import CandidateReader
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import check_field
from xpdeval.study.cells import Cells
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.study import Candidate, Study


def set_up(
    candidates: Any,
    data: xr.DataArray | xr.Dataset | None = None,
    *,
    truth: Any = None,
    dictionary: Any = None,
    **given: Any,
) -> Study:
    """Check every option and read every candidate, before any long work begins."""
    options, observations = Options(**given), None
    if data is not None:
        whole = check_field(data, time_unit=options.time_unit)
        observations = Observations.of(whole, options)
        _check_labels(observations.cells)
    for name in ("train", "scales", "by") if data is None else ():
        if getattr(options, name):
            raise ValueError(f"{name}= refers to the data, but no data was given.")
    reader = CandidateReader.of(observations)
    candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
    found, true_candidate = reader.candidates(candidates), reader.truth(truth)
    everyone = (*found, *([true_candidate] if true_candidate else []))
    if observations and (named := _named(everyone)) < set(whole.variables):
        # A variable that no candidate names has no say in the seams, the noise or the coherence.
        trimmed = observations.field.trimmed
        observations = Observations.of(whole, options, named)
        if observations.field.trimmed != trimmed:
            found = CandidateReader.of(observations).candidates(candidates)
    terms = reader.dictionary(dictionary, everyone)
    return Study(found, true_candidate, observations, options, terms)


def _named(everyone: Iterable[Candidate]) -> set[str]:
    names = set()
    for candidate in everyone:
        if len(candidate.variables) > 1 and "all" in candidate.variables:
            raise FieldError("A field is called 'all', as a system's pooled rows are. Rename it.")
        names |= {*candidate.variables, *(candidate.equation.given if candidate.equation else ())}
    return names


def _check_labels(cells: Cells) -> None:
    for dim, name in zip(cells.dims, cells.columns, strict=True):
        labels = pd.Series(cells.values(dim))
        if labels.isna().any() or labels.duplicated().any() or labels.astype(object).eq("").any():
            raise FieldError(
                f"The labels of {name!r} repeat or are missing, so its rows could not be told "
                f'apart. Number them with .drop_vars("{name}"), or pool them with by=().'
            )
        if name in COLUMNS:
            raise FieldError(
                f"The dim {name!r} has the name of one of the table's columns. Rename it with "
                f'.rename({{"{name}": ...}}), or make it the fields of a Dataset with '
                f'.to_dataset("{name}").'
            )
