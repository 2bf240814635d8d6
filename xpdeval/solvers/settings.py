"""How to solve."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Integral, Real
from typing import Literal, get_args

Scheme = Literal["auto", "etd1", "etdrk2", "etdrk4"]

_TIGHTEST_TOLERANCE = 1e-13
_FEWEST_POINTS = 4
# One array on a mesh of this many points takes a gigabyte, and a run holds dozens.
_MOST_POINTS = 2**26


class _Unstated(float):
    """A default that can be told from the same number typed by the user."""


@dataclass(frozen=True)
class Solver:
    """How to solve an equation. The default chooses its own step and resolution.

    Scores are solved as accurately as they and the data warrant, unless `scheme`, `dt`, `rtol`,
    `modes` or `refine` is given. The other options are only limits.

    Parameters
    ----------
    scheme
        The exponential integrator for periodic grids: ``"etd1"``, ``"etdrk2"`` or ``"etdrk4"``.
        ``"auto"`` is the most efficient at hand.
    dt
        A fixed time step, shortened where that is needed to land on an output time. Without it
        the step adapts to meet `rtol`.
    rtol
        The error to aim for, relative to the size of the solution.
    modes
        Solve on exactly this many points (Fourier modes) along each axis.
    refine
        Solve on exactly this many times the data's points along each axis: 1 is the data's own
        grid. With neither `modes` nor `refine`, the resolution adapts to meet `rtol`.
    max_evaluations
        The work budget: how often the right-hand side may be evaluated for one member, beyond a
        few times for each output frame. Past it the run is ``unresolved``.
    max_refine
        Adapt the resolution up to this many times the data's points along each axis, and leave
        the error that remains to the uncertainty.
    max_seconds
        A limit on the time spent solving one candidate. Past it its runs are ``unresolved``.

    Examples
    --------
    >>> Solver(scheme="etd1", dt=0.05)
    Solver(scheme='etd1', dt=0.05)
    """

    scheme: Scheme = "auto"
    dt: float | None = None
    rtol: float = _Unstated(1e-6)
    _: KW_ONLY
    modes: int | None = None
    refine: float | None = None
    max_evaluations: int = 200_000
    max_refine: float | None = None
    max_seconds: float | None = None
    #: Whether it says how accurately to solve, and so is obeyed.
    stated: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        if self.scheme not in get_args(Scheme):
            choices = ", ".join(map(repr, get_args(Scheme)))
            raise ValueError(f"There is no scheme {self.scheme!r}. Choose one of {choices}.")
        for name in ("dt", "refine", "max_refine", "max_seconds"):
            if getattr(self, name) is not None:
                _check_positive(name, getattr(self, name))
        _check_positive("max_evaluations", self.max_evaluations)
        _check_positive("rtol", self.rtol)
        if not _TIGHTEST_TOLERANCE <= self.rtol < 1:
            raise ValueError(
                f"rtol must be at least {_TIGHTEST_TOLERANCE:g} and below 1, not {self.rtol!r}."
            )
        if self.modes is not None and not (
            isinstance(self.modes, Integral) and self.modes >= _FEWEST_POINTS
        ):
            raise ValueError(
                f"modes must be a whole number, {_FEWEST_POINTS} or more, not {self.modes!r}."
            )
        if self.modes is not None and self.refine is not None:
            raise ValueError("modes and refine both fix the resolution. Pass only one of them.")
        self.check_size((1,))
        stated = self.scheme != "auto" or self.dt is not None or self.fixed_resolution
        object.__setattr__(self, "stated", stated or not isinstance(self.rtol, _Unstated))

    @property
    def fixed_resolution(self) -> bool:
        return self.modes is not None or self.refine is not None

    def points(self, data_points: int) -> int | None:
        """How many points to solve on where the data has `data_points`; None if that adapts."""
        if self.refine is not None:
            return max(_FEWEST_POINTS, round(self.refine * data_points))
        return self.modes

    def check_size(self, shape: tuple[int, ...]) -> None:
        """Refuse a fixed resolution that could not be held, for data of this shape."""
        points = math.prod(self.points(size) or 1 for size in shape)
        if points > _MOST_POINTS:
            name = "modes" if self.refine is None else "refine"
            raise ValueError(
                f"Solver({name}={getattr(self, name)!r}) asks for a mesh of {points:.3g} points, "
                f"and the limit is {_MOST_POINTS:.3g}. Lower {name}, or leave it out."
            )

    @property
    def given(self) -> dict[str, object]:
        """The options that differ from the defaults, by name."""
        pairs = ((each, getattr(self, each.name)) for each in fields(self) if each.init)
        return {
            each.name: value
            for each, value in pairs
            if not isinstance(value, _Unstated) and (each.name == "rtol" or value != each.default)
        }

    def __repr__(self) -> str:
        return f"Solver({', '.join(f'{name}={value!r}' for name, value in self.given.items())})"


def _check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
