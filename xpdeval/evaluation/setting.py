"""From the options of `evaluate` to the study that its metrics share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from xpdeval.evaluation.candidates import CandidateReader
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.fields.error_bars import checked_with_noise
from xpdeval.fields.errors import FieldError
from xpdeval.fields.roles import with_roles
from xpdeval.fields.samples import Samples
from xpdeval.fields.tidy import NEEDS_GRID, sample_dim
from xpdeval.study.cells import Cells
from xpdeval.study.known_start import by_variable
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.scattered import SampledDomain
from xpdeval.study.study import Candidate, Study


class Setting:
    """The data, the truth and the options, checked once for any number of studies."""

    def __init__(
        self,
        data: Any = None,
        *,
        truth: Any = None,
        dictionary: Any = None,
        **options: Any,
    ) -> None:
        self.options, self.observations = Options(**options), None
        self._narrowed: dict[frozenset[str], Observations] = {}
        if data is not None and sample_dim(data):
            samples = Samples.of(data, self.options.noise, self.options.time_unit)
            self.observations = SampledDomain.of(samples, self.options).data
        elif data is not None:
            self._whole = checked_with_noise(data, self.options.noise, self.options.time_unit)
            self.observations = Observations.of(self._whole, self.options)
            _check_labels(self.observations.cells)
        for name in ("train", "scales", "by", "start", "noise") if data is None else ():
            value = getattr(self.options, name)
            if value is not None if name in ("start", "noise") else value:
                raise ValueError(f"{name}= refers to the data, but no data was given.")
        self.truth = CandidateReader(self.observations).truth(truth)
        self._dictionary = dictionary

    def pooled(self) -> Setting:
        """The same with ``by=()``."""
        if self.observations is None or not self.observations.by:
            return self
        other = copy.copy(self)
        other.options, other._narrowed = replace(self.options, by=()), {}
        cells = Cells.of((), self.observations.field)
        other.observations = replace(self.observations, options=other.options, cells=cells)
        return other

    def study(self, candidates: Any, errors: str = "raise") -> Study:
        """Every candidate is read before any long work begins."""
        candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
        study = self._study(lambda reader: reader.candidates(candidates), errors)
        if study.observations and study.equations and errors == "raise":
            named = _named(study.everyone)
            if strays := [name for name in study.data.unobserved if name not in named]:
                raise FieldError(
                    f"start= names {strays[0]!r}, which is a field neither of the data nor of any "
                    "equation. Correct the name, or leave it out."
                )
        return study

    def study_of(self, item: Any, errors: str) -> Study:
        """Of one candidate, whose name nobody will read."""
        return self._study(lambda reader: (reader.listed(item, "the candidate"),), errors)

    def _study(
        self, read: Callable[[CandidateReader], tuple[Candidate, ...]], errors: str
    ) -> Study:
        data, reader = self.observations, CandidateReader(self.observations, errors)
        found = read(reader)
        # A copy, since a candidate keeps what was worked out for it in one study.
        truth = self.truth and replace(self.truth, cache={})
        everyone = (*found, truth) if truth else found
        named = frozenset(_named(everyone))
        if data and not data.scattered and (starts := _starts(everyone, data)):
            data = self._started(starts)
            found = read(CandidateReader(data, errors))
        elif data and not data.scattered and named and named < set(data.field.variables):
            # A variable that no candidate names has no say in the seams or the noise.
            if named not in self._narrowed:
                self._narrowed[named] = Observations.of(self._whole, self.options, named)
            trimmed, data = data.field.trimmed, self._narrowed[named]
            if data.field.trimmed != trimmed:
                found = read(CandidateReader(data, errors))
        terms = reader.dictionary(self._dictionary, everyone)
        readable = tuple(candidate for candidate in found if not candidate.unreadable)
        unread = {at: candidate for at, candidate in enumerate(found) if candidate.unreadable}
        return Study(readable, truth, data, self.options, terms, unread)

    def _started(self, names: frozenset[str]) -> Observations:
        """With these variables, which have no time, as the starts of fields not observed."""
        if names not in self._narrowed:
            whole = self._whole
            start = {name: whole.data[name].isel(t=0, drop=True) for name in sorted(names)}
            options = replace(self.options, start=start | by_variable(self.options.start, whole))
            field = replace(whole, data=whole.data.drop_vars(names))
            self._narrowed[names] = Observations.of(field, options)
        return self._narrowed[names]


def _starts(everyone: Iterable[Candidate], data: Observations) -> frozenset[str]:
    """The variables that a law evolves, and that the data gives at no time in particular."""
    evolved = {name for c in everyone if c.equation for name in c.equation.variables}
    return frozenset(evolved & set(data.field.variables) - set(data.field.evolving))


def set_up(candidates: Any, data: xr.DataArray | xr.Dataset | None = None, **options: Any) -> Study:
    """For all that needs the data on one grid."""
    if sample_dim(data):
        raise FieldError(NEEDS_GRID)
    candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
    data = with_roles(data, [candidates, options.get("truth"), options.get("dictionary")])
    return Setting(data, **options).study(candidates)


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
