"""How the roots λ(k) of a dispersion relation behave as the wavenumber k grows without bound.

Eigenvalues at one large k would lose a slow growth beside a fast oscillation to rounding. So the
roots are expanded in falling powers of k by Newton's polygon, until a real part appears.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.budget import Undecided

# (power of λ, power of k) to its coefficient, and the size of what was summed to make it.
Polynomial = dict[tuple[int, float], tuple[complex, float]]

_CANCELLED = 1e-11
# Roots this close are followed together, since a multiple root is only found to a few digits.
_CLUSTER = 1e-3
_DEPTH = 12


@dataclass(frozen=True, order=True)
class Growth:
    """A growth rate of `rate * k**power`; it is `leading` unless it rides on an oscillation."""

    leading: bool
    power: float
    rate: float


def accumulate(total: Polynomial, degree: int, power: float, value: complex, size: float) -> None:
    key = degree, round(power, 9)
    before, before_size = total.get(key, (0j, 0.0))
    total[key] = before + value, before_size + size


def determinant(matrix: Sequence[Sequence[Polynomial]]) -> Polynomial:
    """By minors, row after row, which suits the sparse matrices of coupled laws."""
    minors: dict[int, Polynomial] = {0: {(0, 0.0): (1 + 0j, 1.0)}}
    for row in matrix:
        larger: dict[int, Polynomial] = {}
        for used, minor in minors.items():
            for column, entry in enumerate(row):
                if not entry or used >> column & 1:
                    continue
                sign = -1 if (used >> column).bit_count() % 2 else 1
                total = larger.setdefault(used | 1 << column, {})
                for (m, p), (a, a_size) in minor.items():
                    for (n, q), (b, b_size) in entry.items():
                        accumulate(total, m + n, p + q, sign * a * b, a_size * b_size)
        minors = larger
    return _without_cancelled(next(iter(minors.values()), {}))


def unbounded_growth(relation: Polynomial, time_order: float = 1.0) -> Growth | None:
    """The growth of a root whose real part has no upper bound, if there is one.

    With a fractional `time_order` α the unknown is λ**α, which grows inside the sector
    |arg| < απ/2 (Matignon's criterion).
    """
    if time_order == 1:
        return _follow(relation, math.inf, _DEPTH)
    for power, roots in _branches(relation, math.inf):
        for root in roots:
            if abs(cmath.phase(root)) < time_order * math.pi / 2 - 1e-9:
                return Growth(True, power / time_order, (root ** (1 / time_order)).real)
    return None


def _follow(relation: Polynomial, count: float, depth: int) -> Growth | None:
    """Look at the `count` smallest roots."""
    for power, roots in _branches(relation, count):
        fastest = max(roots, key=lambda root: root.real / abs(root))
        if fastest.real > _CLUSTER * abs(fastest):
            return Growth(True, power, fastest.real)
        neutral = [root for root in roots if root.real >= -_CLUSTER * abs(root)]
        while neutral:
            if not depth:
                raise Undecided("the growth rate of a short wave could not be told from zero")
            first = neutral[0]
            cluster = [root for root in neutral if abs(root - first) <= _CLUSTER * abs(first)]
            neutral = [root for root in neutral if root not in cluster]
            frequency = sum(cluster).imag / len(cluster)
            found = _follow(_shifted(relation, 1j * frequency, power), len(cluster), depth - 1)
            if found:
                return Growth(found.leading and found.power == power, found.power, found.rate)
    return None


def _branches(relation: Polynomial, count: float) -> Iterator[tuple[float, list[complex]]]:
    """Each power q > 0 with the numbers c for which a root goes like c * k**q."""
    top: dict[int, tuple[float, complex]] = {}
    for (degree, power), (value, _) in relation.items():
        if degree <= count and (degree not in top or power > top[degree][0]):
            top[degree] = power, value
    high = max(top, default=0)
    while lower := [degree for degree in top if degree < high]:
        slopes = {d: round((top[d][0] - top[high][0]) / (high - d), 9) for d in lower}
        power = max(slopes.values())
        if power <= 0:
            return
        edge = [high, *(degree for degree in lower if slopes[degree] == power)]
        low = min(edge)
        coefficients = [top[d][1] if d in edge else 0j for d in range(high, low - 1, -1)]
        if len(coefficients) == 2:
            yield power, [-coefficients[1] / coefficients[0]]
        else:
            yield power, [complex(root) for root in np.roots(coefficients) if root]
        high = low


def _shifted(relation: Polynomial, offset: complex, power: float) -> Polynomial:
    """The relation for μ, where λ = offset * k**power + μ."""
    total: Polynomial = {}
    for (degree, p), (value, size) in relation.items():
        for taken in range(degree + 1):
            weight = math.comb(degree, taken) * offset**taken
            accumulate(total, degree - taken, p + taken * power, weight * value, abs(weight) * size)
    return _without_cancelled(total)


def _without_cancelled(polynomial: Polynomial) -> Polynomial:
    return {key: pair for key, pair in polynomial.items() if abs(pair[0]) > _CANCELLED * pair[1]}
