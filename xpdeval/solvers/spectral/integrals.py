"""Means, integrals and convolutions in the nonlinear term, on its grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xpdeval.equation.terms import Coordinate, Integral
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.integrals import integral_values
from xpdeval.solvers.spectral.basis import Basis

# Along an axis, by the number of dims.
_QUADRATURE_POINTS = (1024, 96, 32)


def fewest_points(integrals: Sequence[Integral], rank: int) -> int:
    """An integral leaves no spectral tail to show aliasing, so only polynomials may use few."""
    integrands = [factor.integrand for factor in integrals]
    exact = all(
        term.degree is not None and not any(isinstance(f, Coordinate) for f in term.walk())
        for term in integrands
    )
    return 0 if exact else _QUADRATURE_POINTS[rank - 1]


def with_integrals(
    known: dict[Any, Any],
    integrals: Sequence[Integral],
    basis: Basis,
    points: tuple[int, ...],
    companions: int = 0,
) -> dict[Any, Any]:
    """The values `known` on the grid, and these integrals of them.

    The last rows are those of `companions`, which stand at the midpoints and take a cruder rule.
    """
    for factor in integrals:
        if companions and factor.kernel is not None and factor.jets:
            parts = (
                integral_values(factor, partial(_rows, known, own), _grid(basis, points, s), n)
                for own, s, n in ((slice(-companions), 0, 8), (slice(-companions, None), 0.5, 6))
            )
            known[factor] = np.concatenate(list(parts))
        else:
            known[factor] = integral_values(factor, known.__getitem__, _grid(basis, points, 0))
    return known


def _rows(known: Mapping[Any, Any], rows: slice, factor: Any) -> Any:
    values = known[factor]
    return values[rows] if np.ndim(values) and len(values) > 1 else values


@lru_cache(maxsize=32)
def _grid(basis: Basis, points: tuple[int, ...], shift: float) -> Grid:
    lines = zip(basis.coordinates(points).items(), basis.lengths, points, strict=True)
    return Grid(
        tuple(Axis(name, x.ravel() + shift * size / n, True) for (name, x), size, n in lines)
    )
