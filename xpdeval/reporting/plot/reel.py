"""One member of the data and each candidate's run, thinned to what a picture can show.

The frames are those of the scored run.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.fields.field import Field
from xpdeval.numerics.spectra.radial import shells_of
from xpdeval.reporting.plot.rulers import Ruler, quantity, ruler
from xpdeval.study.study import Candidate, Study
from xpdeval.study.trajectory import sampled_frames

_PARTS: dict[str, Callable[[Any], Any]] = {"abs": np.abs, "real": np.real, "imag": np.imag}
_MOST_POINTS = {1: 2048, 2: 512, 3: 512}
_MOST_FRAMES = {1: 1024, 2: 61, 3: 61}
_MOST_VALUES = 2**22


@dataclass(eq=False)
class Track:
    """One field of one subject. The lists have an entry for each frame that is kept.

    `squared` is the mean squared error of every frame, and `power` the sum of their spectra.
    """

    values: list[np.ndarray] = dataclasses.field(default_factory=list)
    errors: list[np.ndarray] = dataclasses.field(default_factory=list)
    modes: list[np.ndarray] = dataclasses.field(default_factory=list)
    squared: list[float] = dataclasses.field(default_factory=list)
    wavenumbers: Any = None
    power: Any = 0.0
    frames: int = 0


@dataclass(eq=False)
class Film:
    """From the `horizon` on, chaos or numerics would make even the true law miss."""

    name: str
    tracks: dict[str, Track]
    candidate: Candidate | None = None
    remark: str = ""
    horizon: float = math.inf


@dataclass(frozen=True, eq=False)
class Reel:
    """What is shown of a study. `member` counts through the flattened ensemble."""

    study: Study
    member: int = 0
    only: tuple[str, ...] = ()
    part: str = "abs"

    @classmethod
    def of(cls, study: Study, member: Any = 0, variable: Any = None, part: str = "abs") -> Reel:
        field = study.data.field
        if part not in _PARTS:
            raise ValueError(f'part must be "abs", "real" or "imag", not {part!r}.')
        names = [variable] if isinstance(variable, str) else list(variable or ())
        names = ["u" if field.lone and name == field.name else name for name in names]
        evolved = {name for candidate in study.everyone for name in candidate.variables}
        if absent := [name for name in names if name not in evolved]:
            raise ValueError(f"variable= names {absent[0]!r}; choose from {sorted(evolved)}.")
        return cls(study, _flat_index(field, member), tuple(names), part)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        evolved = {name for candidate in self.study.everyone for name in candidate.variables}
        return self.only or tuple(
            name for name in self.study.data.field.variables if name in evolved
        )

    @cached_property
    def thinning(self) -> tuple[Any, ...]:
        """The index into a frame: every nth point, and the middle plane of a volume."""
        shape = self.study.data.grid.shape
        steps = [slice(None, None, math.ceil(n / _MOST_POINTS[len(shape)])) for n in shape[:2]]
        return (*steps, *(n // 2 for n in shape[2:]))

    @cached_property
    def space(self) -> tuple[Ruler, ...]:
        field = self.study.data.field
        return tuple(
            ruler(field, d).at(s) for d, s in zip(field.space[:2], self.thinning, strict=False)
        )

    @cached_property
    def kept(self) -> np.ndarray:
        count, points = (
            len(self.study.data.field.times),
            math.prod(len(r.points) for r in self.space),
        )
        most = min(count, _MOST_FRAMES[len(self.study.data.grid.shape)], _MOST_VALUES // points)
        return np.unique(np.linspace(0, count - 1, most).round().astype(int))

    @cached_property
    def time(self) -> Ruler:
        return ruler(self.study.data.field, "t").at(self.kept)

    @cached_property
    def where(self) -> str:
        """Which member and plane are shown, if there is a choice."""
        field = self.study.data.field
        at = zip(
            field.ensemble,
            np.unravel_index(self.member, field.ensemble_shape or (1,)),
            strict=False,
        )
        words = [f"{d} = {field.data[d].values[i]}" for d, i in at if field.data.sizes[d] > 1]
        for dim, index in zip(field.space[2:], self.thinning[2:], strict=True):
            words.append((along := ruler(field, dim)).reading(along.points[index]))
        return ", ".join(words)

    def named(self, variable: str) -> tuple[str, str]:
        """What a picture of this field shows, and its unit."""
        name, unit = quantity(self.study.data.field, variable)
        if self.study.data.field.data[variable].dtype.kind == "c":
            name = {"abs": "|{}|", "real": "Re {}", "imag": "Im {}"}[self.part].format(name)
        return name, unit

    def member_of(self, field: Field) -> Field:
        at = np.unravel_index(self.member, field.ensemble_shape or (1,))
        data = field.data.isel(dict(zip(field.ensemble, at, strict=False)), drop=True)
        return replace(field, data=data, ensemble=())

    def film(self, candidate: Candidate) -> Film:
        tracks = {name: Track() for name in self.variables if name in candidate.variables}
        return Film(candidate.name, tracks, candidate)

    def shot(self, candidates: Sequence[Candidate]) -> tuple[Film, list[Film]]:
        """The data's film, and that of each candidate as `evaluate` runs it."""
        study = self.study
        data = Film("data", {name: Track() for name in self.variables})
        films = [self.film(candidate) for candidate in candidates]
        for sample in sampled_frames(study, candidates, self.member):
            for name, track in data.tracks.items():
                self._record(track, sample.indices, name, sample.data[name])
            for film, values in zip(films, sample.runs, strict=True):
                for name, track in film.tracks.items():
                    if values is not None:
                        self._record(track, sample.indices, name, values[name], sample.data[name])
        for film, candidate in zip(
            films, [] if study.data.no_trajectory else candidates, strict=False
        ):
            self._describe(film, candidate)
        return data, films

    def _describe(self, film: Film, candidate: Candidate) -> None:
        """How its run went."""
        run = self.study.run(candidate)
        assert run is not None
        if run.failure:
            film.tracks, film.remark = {}, f"cannot be solved: {run.failure}"
            return
        outcome, film.horizon = (
            run.outcomes[self.member],
            self.study.horizon(candidate)[self.member],
        )
        if outcome.status != "ok":
            film.remark = f"{outcome.status} from {self.time.reading(outcome.time)}"
        if outcome.status == "unresolved":
            film.horizon = min(film.horizon, outcome.time)

    def spread(self, variable: str) -> float:
        probe = self.study.data.probe
        return next((s for s in (probe.std[variable], probe.rms[variable]) if s > 0), 1.0)

    def shown(self, variable: str, frames: np.ndarray) -> np.ndarray:
        """Frames as pictures: thinned, and real."""
        thin = frames[(slice(None), *self.thinning)]
        complex_valued = self.study.data.field.data[variable].dtype.kind == "c"
        return np.array(_PARTS[self.part](thin) if complex_valued else thin.real, float)

    @np.errstate(all="ignore")
    def _record(
        self, track: Track, indices: np.ndarray, variable: str, values: np.ndarray, seen: Any = None
    ) -> None:
        kept = np.isin(indices, self.kept)
        track.values += list(self.shown(variable, values[kept]))
        track.wavenumbers, power = self._spectra(values)
        sound = np.isfinite(power).all(axis=1)
        track.power, track.frames = (
            track.power + power[sound].sum(axis=0),
            track.frames + sound.sum(),
        )
        if seen is None:
            return
        error, grid = values - seen, self.study.data.grid
        track.errors += list(np.abs(error[kept][(slice(None), *self.thinning)]))
        track.modes += list(self._spectra(error[kept])[1]) if kept.any() else []
        known = np.isfinite(seen)
        squared = (np.where(known, np.abs(error) ** 2, 0) * grid.weights).sum(grid.array_axes)
        track.squared += list(squared / (known * grid.weights).sum(grid.array_axes))

    def _spectra(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grid, known = self.study.data.grid, np.isfinite(frames)
        shells = shells_of(grid, not np.iscomplexobj(frames))
        power = shells.power(frames, None if known.all() else known)
        power[~known.any(grid.array_axes)] = np.nan
        return shells.wavenumbers, power


def _flat_index(field: Field, member: Any) -> int:
    if isinstance(member, numbers.Integral) and 0 <= int(member) < field.n_members:
        return int(member)
    if not isinstance(member, Mapping) or not set(member) <= set(field.ensemble):
        raise ValueError(
            f"member= takes a number from 0 to {field.n_members - 1}, or labels by ensemble dim "
            f"({', '.join(field.ensemble) or 'there is none'}), not {member!r}."
        )
    index = 0
    for dim in field.ensemble:
        labels = field.data[dim].values.tolist()
        if dim in member and member[dim] not in labels:
            raise ValueError(f"{dim} has no label {member[dim]!r}. It begins {labels[:5]}.")
        index = index * len(labels) + (labels.index(member[dim]) if dim in member else 0)
    return index
