"""An initial-value problem: all that describes one run, and nothing of how to solve it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.terms import Coordinate
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.layers import stepped_fields
from xpdeval.numerics.window import Window, of_members

#: An array (member, *space) for each variable, and for ``"u_t"`` under a law of second order.
State = Mapping[str, np.ndarray]


class Record(Protocol):
    """Forcing that is too long to hold at once, and is read between the times in `stops`."""

    @property
    def stops(self) -> np.ndarray: ...

    def __call__(self, first: float, last: float) -> Window:
        """The frames that drive a run between two times."""


@dataclass(frozen=True, eq=False)
class IVP:
    """A batch of members that differ only in their starts and their forcing.

    `forcing` is the data around the start for given fields and for walls that follow the data.
    The companion begins at `perturbed`, and feels `forcing_noise` in the given fields, drawn from
    `seed`. Members with the same number in `teams` are of use only together, so an engine that
    gives one up may give up all.
    """

    equation: Equation
    grid: Grid
    boundary: Boundary
    start: State
    span: tuple[float, float]
    forcing: Window | None = None
    perturbed: State | None = None
    forcing_noise: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    teams: np.ndarray | None = None

    @property
    def members(self) -> int:
        return len(self.start[self.equation.variables[0]])

    @property
    def companion_start(self) -> State:
        return {**self.start, **(self.perturbed or {})}

    def first_states(self) -> dict[str, np.ndarray]:
        """The start, and the given fields at its time."""
        if self.forcing is None:
            return dict(self.start)
        frame, values = np.abs(self.forcing.times - self.span[0]).argmin(), self.forcing.values
        given = (name for name in self.equation.given if name in values)
        return {**self.start, **{name: np.nan_to_num(values[name][:, frame]) for name in given}}

    @cached_property
    def stepped(self) -> frozenset[str]:
        """The given fields that the laws differentiate, and that jump."""
        derived = {j.field for law in self.equation.laws for j in law.rhs.jets if j.space_order}
        given = derived.intersection(self.equation.given)
        return stepped_fields(
            {n: v for n, v in self.first_states().items() if n in given}, self.grid
        )

    def of(self, members: np.ndarray) -> IVP:
        return replace(
            self,
            start=of_members(self.start, members),
            perturbed=self.perturbed and of_members(self.perturbed, members),
            forcing=self.forcing and self.forcing.members(members),
            teams=None if self.teams is None else self.teams[members],
        )


def is_driven(equation: Equation, boundary: Boundary) -> bool:
    """Whether a run reads the data after its start, for given fields or for its walls."""
    return bool(equation.given) or boundary.from_data


def reads_the_clock(equation: Equation, boundary: Boundary) -> bool:
    """Whether a run depends on when it starts, other than through the data that drives it."""
    factors = (factor for law in equation.laws for factor in law.rhs.walk())
    walls = (wall for pair in boundary.conditions.values() for wall in pair)
    return Coordinate("t") in factors or any(map(_is_text, walls))


def _is_text(wall: object) -> bool:
    return isinstance(getattr(wall, "value", 0), str) or bool(getattr(wall, "extra", None))
