"""The vector that is fitted: a model's free constants, one entry for each label of `each=`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpdeval._text import first_few, listed
from xpdeval.equation.names import spelled_out
from xpdeval.evaluation.fitting.model import Model
from xpdeval.evaluation.fitting.records import Recording


@dataclass(frozen=True)
class ConstantOptions:
    """`guess=`, `bounds=`, `fixed=` and `each=`, checked, by constant."""

    guess: Mapping[str, float]
    bounds: Mapping[str, tuple[float, float]]
    fixed: Mapping[str, float]
    each: Mapping[str, str]

    @classmethod
    def of(cls, known: Sequence[str], **options: Any) -> ConstantOptions:
        given = {option: _by_constant(option, value, known) for option, value in options.items()}
        guess, fixed = (
            {name: _number(value, f"{option}[{name!r}]") for name, value in given[option].items()}
            for option in ("guess", "fixed")
        )
        bounds = {name: _range(name, pair) for name, pair in given["bounds"].items()}
        for name, (low, high) in bounds.items():
            for what, values in (("guess", guess), ("fixed value", fixed)):
                if name in values and not low <= values[name] <= high:
                    raise ValueError(
                        f"The bounds of {name}, {low:g} to {high:g}, exclude its {what}, "
                        f"{values[name]:g}. Change one of them."
                    )
        for name, dim in given["each"].items():
            if name in fixed:
                raise ValueError(f"{name} is in both fixed= and each=. Leave it out of one.")
            if not isinstance(dim, str):
                raise TypeError(f"each[{name!r}] is the name of one dim, not {dim!r}.")
        return cls(guess, bounds, fixed, given["each"])


def _by_constant(option: str, given: Any, known: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{option}= takes a dict by constant, not {given!r}.")
    found = {n if n in known else spelled_out(str(n)): v for n, v in (given or {}).items()}
    if strays := [repr(name) for name in found if name not in known]:
        raise ValueError(
            f"{option}= names {listed(strays)}, which no model has. "
            f"The constants are: {', '.join(known) or 'none'}."
        )
    return found


def _number(value: Any, role: str, *, finite: bool = True) -> float:
    value = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(value, numbers.Real) or math.isnan(value) or (finite and math.isinf(value)):
        raise ValueError(f"{role} must be a finite number, not {value!r}.")
    return float(value)


def _range(name: str, pair: Any) -> tuple[float, float]:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise ValueError(f"bounds[{name!r}] is (low, high), with None for no limit; not {pair!r}.")
    low, high = (
        far if end is None else _number(end, f"A bound of {name}", finite=False)
        for end, far in zip(pair, (-math.inf, math.inf), strict=True)
    )
    if not low < high:
        raise ValueError(
            f"The low bound of {name}, {low:g}, is not below its high one, {high:g}. "
            "To hold a constant, use fixed=."
        )
    return low, high


@dataclass(frozen=True, eq=False)
class Unknowns:
    """`names` has each entry's constant, and `labels` the labels of those that vary along a dim."""

    names: tuple[str, ...]
    labels: Mapping[str, pd.Index]
    constraints: ConstantOptions

    @classmethod
    def of(
        cls, model: Model, records: Sequence[Recording], constraints: ConstantOptions
    ) -> Unknowns:
        free = [name for name in model.constants if name not in constraints.fixed]
        labels = {}
        for name in (name for name in free if name in constraints.each):
            dim = constraints.each[name]
            along = [_labels(record, name, dim, model) for record in records]
            labels[name] = pd.Index(np.concatenate(along), name=dim).unique()
        names = (n for name in free for n in [name] * len(labels.get(name, [name])))
        return cls(tuple(names), labels, constraints)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def bounds(self) -> np.ndarray:
        """As (2, entry)."""
        pairs = [self.constraints.bounds.get(name, (-np.inf, np.inf)) for name in self.names]
        return np.reshape(pairs, (-1, 2)).T

    def vector(self, values: Mapping[str, float]) -> np.ndarray:
        return np.array([values[name] for name in self.names], float)

    def label(self, entry: int) -> dict[str, Any]:
        """The entry's label by its dim, if it has one."""
        labels = self.labels.get(name := self.names[entry])
        return {} if labels is None else {str(labels.name): labels[entry - self.names.index(name)]}

    def within(self, labels: Mapping[str, Any]) -> list[int]:
        """The entries that hold for members with these labels."""
        for name, own in self.labels.items():
            if own.name in labels and labels[own.name] not in own:
                raise ValueError(
                    f"{name} was not fitted for {own.name} = {labels[own.name]}, only for "
                    f"{first_few(own)}."
                )
        return [
            entry
            for entry in range(len(self))
            if all(labels.get(dim, own) == own for dim, own in self.label(entry).items())
        ]

    def title(self, entry: int) -> str:
        labels = (f"[{dim}={label}]" for dim, label in self.label(entry).items())
        return self.names[entry] + "".join(labels)

    def entries(self, record: Recording) -> dict[str, np.ndarray]:
        """Each constant's entry, as an array that broadcasts to (member, *space)."""
        found, rank = {}, 1 + len(record.data.grid.axes)
        for name in dict.fromkeys(self.names):
            at, shape = np.zeros(1, int), [1] * rank
            if (labels := self.labels.get(name)) is not None:
                axis, own = _along(record, str(labels.name))
                at, shape[axis] = labels.get_indexer(own), -1
            found[name] = self.names.index(name) + at.reshape(shape)
        return found


def _along(record: Recording, dim: str) -> tuple[int, Any]:
    """The axis in (member, *space) along which a dim runs, and its labels; None if it is none."""
    field = record.data.field
    for axis, own in enumerate(field.space, 1):
        if dim in (own, field.labels[own].name):
            return axis, field.points(own) / field.labels[own].scale
    return 0, record.labels(dim)


def _labels(record: Recording, name: str, dim: str, model: Model) -> np.ndarray:
    axis, labels = _along(record, dim)
    if labels is None:
        field = record.data.field
        dims = [*["run"] * (record.position is not None), *field.ensemble, *field.space]
        raise ValueError(f"each= has {name} vary along {dim!r}. Choose from: {', '.join(dims)}.")
    if axis and any(name in model.places[place] for place in ("law", "bc", "start")):
        raise ValueError(
            f"Only a constant of observe= can differ from sensor to sensor, and {name} is not one "
            f"of those alone. Write how it depends on {dim} in the model, as in {name}0 + "
            f"{name}1*{dim}."
        )
    return np.asarray(labels)
