"""What holds at the walls of the box."""

from __future__ import annotations

import cmath
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from xpdeval.equation import parse_sum
from xpdeval.equation.leaves import integrals_in
from xpdeval.equation.terms import Sum
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.region import Region

Value = float | complex | str
Extra = str | Mapping[int, Value] | tuple[tuple[int, Value], ...] | None

_NAMED_EXTRAS = {"clamped": ((1, 0.0),), "hinged": ((2, 0.0),)}


@dataclass(frozen=True)
class Dirichlet:
    """`u = value` at a wall; the value is a number, or text in the coordinates and t.

    Equations of third order and above need more. `extra` is "clamped" (du/dn = 0), "hinged"
    (d²u/dn² = 0), or values by order of the outward derivative, such as `{1: "sin(t)"}`.
    Without it a wall is hinged under even orders and clamped under odd ones.

    >>> Dirichlet("sin(t)", extra="clamped")
    Dirichlet(value='sin(t)', extra=((1, 0.0),))
    """

    value: Value = 0.0
    _: KW_ONLY
    extra: Extra = None

    def __post_init__(self) -> None:
        _normalise(self, taken=0)


@dataclass(frozen=True)
class Neumann:
    """`du/dn = value` at a wall, with n the outward normal.

    `extra` is as for `Dirichlet`. Without it a fourth-order equation also gets d³u/dn³ = 0, and a
    third-order one d²u/dn² = 0.
    """

    value: Value = 0.0
    _: KW_ONLY
    extra: Extra = None

    def __post_init__(self) -> None:
        _normalise(self, taken=1)


@dataclass(frozen=True)
class Robin:
    """`a*u + b*du/dn = value` at a wall, with n the outward normal.

    `extra` is as for `Dirichlet`. Without it, d²u/dn² of a fourth-order equation meets the same
    condition with a value of zero.
    """

    a: float
    b: float
    value: Value = 0.0
    _: KW_ONLY
    extra: Extra = None

    def __post_init__(self) -> None:
        for weight in (self.a, self.b):
            if not isinstance(weight, numbers.Real) or not cmath.isfinite(weight):
                raise ValueError(f"Robin's a and b must be finite real numbers, not {weight!r}.")
        if self.a == 0 and self.b == 0:
            raise ValueError("Robin(0, 0, ...) sets no condition: a or b must be non-zero.")
        _normalise(self, taken=0 if self.b == 0 else 1 if self.a == 0 else None)


@dataclass(frozen=True)
class FromData:
    """A wall that follows the data's own edge, whose white noise has the deviation `noise`."""

    noise: float = 0.0


Condition = Dirichlet | Neumann | Robin | FromData


@dataclass(frozen=True)
class Boundary:
    """Which axes are periodic, and the (low, high) conditions by (variable, dim) on the others.

    `note` is empty unless the choice was in doubt. With a `region`, runs keep out of its mask.
    """

    periodic: dict[str, bool]
    conditions: dict[tuple[str, str], tuple[Condition, Condition]] = field(default_factory=dict)
    note: str = ""
    region: Region | None = None

    @classmethod
    def all_periodic(cls, dims: Iterable[str]) -> Boundary:
        return cls(dict.fromkeys(dims, True))

    @property
    def from_data(self) -> bool:
        """Whether any wall, or the rim of a mask, is driven from the data."""
        walls = (wall for pair in self.conditions.values() for wall in pair)
        return self.region is not None or any(isinstance(wall, FromData) for wall in walls)

    def __hash__(self) -> int:
        return hash((frozenset(self.periodic.items()), frozenset(self.conditions.items())))

    def __str__(self) -> str:
        parts = [f"{dim}: periodic" for dim, periodic in self.periodic.items() if periodic]
        for (variable, dim), pair in self.conditions.items():
            walls = ("data" if isinstance(wall, FromData) else _spelled(wall) for wall in pair)
            parts.append(f"{variable} on {dim}: {', '.join(dict.fromkeys(walls))}")
        return "; ".join(parts + ["round the mask: data"] * (self.region is not None))


@dataclass(frozen=True)
class Constraint:
    """`sum(weight * d^order u / dn^order) = value` at a wall; a value of None is the data's."""

    weights: tuple[tuple[int, float], ...]
    value: Value | None

    @property
    def order(self) -> int:
        return max(order for order, _ in self.weights)


def constraints(condition: Condition, count: int, equation_order: int) -> list[Constraint]:
    """The `count` constraints that a condition puts on an equation of that order in space."""
    if isinstance(condition, FromData):
        return [Constraint(((order, 1.0),), None) for order in range(count)]
    if isinstance(condition, Robin):
        pairs = ((0, condition.a), (1, condition.b))
        first = tuple((order, float(weight)) for order, weight in pairs if weight)
    else:
        first = ((int(isinstance(condition, Neumann)), 1.0),)
    chosen = [Constraint(first, condition.value)]
    assert not isinstance(condition.extra, str | Mapping)
    for order, value in condition.extra or ():
        if order < equation_order:
            chosen.append(Constraint(((order, 1.0),), value))
    if equation_order % 2:
        defaults = [Constraint(((order, 1.0),), 0.0) for order in range(1, equation_order)]
    else:
        defaults = [
            Constraint(tuple((order + shift, weight) for order, weight in first), 0.0)
            for shift in range(2, equation_order, 2)
        ]
    chosen += [new for new in defaults if all(new.order != old.order for old in chosen)]
    return chosen[:count]


def parse_value(value: Value, dims: tuple[str, ...]) -> Sum:
    """A wall's value as a sum in the coordinates."""
    if not isinstance(value, str):
        return Sum.of(value)
    expression = parse_sum(value, fields=(), dims=dims)
    if others := [*expression.jets, *integrals_in(expression)]:
        raise ValueError(
            f"The wall value {value!r} may hold only numbers and the coordinates "
            f"({', '.join(('t', *dims))}), not {min(map(str, others))}."
        )
    return expression


def _spelled(wall: Dirichlet | Neumann | Robin) -> str:
    return repr(wall).replace(", extra=None", "").replace("value=", "")


def _normalise(wall: Dirichlet | Neumann | Robin, taken: int | None) -> None:
    """Check a condition and store it in hashable form; `taken` is the order it sets itself."""
    object.__setattr__(wall, "value", _checked(wall.value))
    if wall.extra is None:
        return
    given = _NAMED_EXTRAS.get(wall.extra.lower()) if isinstance(wall.extra, str) else wall.extra
    if not isinstance(given, Mapping | tuple):
        raise ValueError(
            f"extra={wall.extra!r} is not 'clamped', 'hinged', or values by order of the outward "
            "derivative such as {1: 0.0}."
        )
    extra = dict(given)
    for order in extra:
        if not isinstance(order, int) or not 0 <= order < 12:
            raise ValueError(
                f"The keys of extra= are orders of derivative, 0 to 11, not {order!r}."
            )
        if order == taken:
            raise ValueError(
                f"{type(wall).__name__} already sets the derivative of order {order}: "
                "extra= must set another."
            )
    object.__setattr__(wall, "extra", tuple((n, _checked(extra[n])) for n in sorted(extra)))


def _checked(value: object) -> Value:
    if isinstance(value, str):
        return value
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, numbers.Complex) or not cmath.isfinite(number := complex(value)):
        raise ValueError(
            f"A wall's value is a finite number or text such as 'sin(t)', not {value!r}."
        )
    return number if number.imag else number.real


def interior_points(boundary: Boundary, grid: Grid) -> dict[str, np.ndarray]:
    """For each field with a driven wall, False at the points that drive it.

    A run is handed those values, so it earns nothing by matching them.
    """
    if boundary.region is not None:
        return dict.fromkeys(boundary.region.noise, boundary.region.inner)
    masks: dict[str, np.ndarray] = {}
    for (name, dim), walls in boundary.conditions.items():
        for end, wall in zip((0, -1), walls, strict=True):
            if isinstance(wall, FromData):
                mask = masks.setdefault(name, np.ones(grid.shape, bool))
                np.moveaxis(mask, grid.names.index(dim), 0)[end] = False
    return masks
