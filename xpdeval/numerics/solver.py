"""How to solve."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Literal, get_args

Scheme = Literal["auto", "etd1", "etdrk2", "etdrk4"]

_TIGHTEST_TOLERANCE = 1e-13
_FEWEST_POINTS = 4


@dataclass(frozen=True)
class Solver:
    """How to solve an equation. The default chooses its own step and resolution.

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

    Examples
    --------
    >>> Solver(scheme="etd1", dt=0.05)
    Solver(scheme='etd1', dt=0.05)
    """

    scheme: Scheme = "auto"
    dt: float | None = None
    rtol: float = 1e-6
    _: KW_ONLY
    modes: int | None = None
    refine: float | None = None
    max_evaluations: int = 200_000

    def __post_init__(self) -> None:
        if self.scheme not in get_args(Scheme):
            choices = ", ".join(map(repr, get_args(Scheme)))
            raise ValueError(f"There is no scheme {self.scheme!r}. Choose one of {choices}.")
        for name in ("dt", "refine"):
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

    @property
    def fixed_resolution(self) -> bool:
        return self.modes is not None or self.refine is not None

    def points(self, data_points: int) -> int | None:
        """How many points to solve on where the data has `data_points`; None if that adapts."""
        if self.refine is not None:
            return max(_FEWEST_POINTS, round(self.refine * data_points))
        return self.modes

    def __repr__(self) -> str:
        default = vars(Solver())
        changed = [f"{k}={v!r}" for k, v in vars(self).items() if v != default[k]]
        return f"Solver({', '.join(changed)})"


def _check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
