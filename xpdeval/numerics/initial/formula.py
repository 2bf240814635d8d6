"""An initial condition that is written as text in the coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from xpdeval.equation import EquationError, parse_sum
from xpdeval.equation.terms import Coordinate, Integral
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.integrals import integral_values
from xpdeval.numerics.pointwise import evaluate_sum


def formula_values(
    text: str, grid: Grid, t0: float, params: Mapping[str, float] | None = None
) -> np.ndarray:
    """The text on the grid. `L` is the length along x, as `Lx`, `Ly` and `Lz` are along each axis.

    It is read by the grammar of equations, and never run.
    """
    lengths = {"L": grid.axes[0].length} | {f"L{axis.name}": axis.length for axis in grid.axes}
    expression = parse_sum(text, (), grid.names, params={**lengths, **(params or {})})
    if expression.jets:
        raise EquationError(
            f"{text!r} may hold only the coordinates ({', '.join(grid.names)}), not a field."
        )
    at = {**grid.coordinates, "t": np.float64(t0)}

    def lookup(leaf: Coordinate | Integral) -> Any:
        return integral_values(leaf, lookup, grid) if isinstance(leaf, Integral) else at[leaf.name]

    with np.errstate(all="ignore"):
        values = evaluate_sum(expression, lookup)
    return values + np.zeros(grid.shape)
