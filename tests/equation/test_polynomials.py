from fractions import Fraction

import pytest
import sympy

from xpdeval.equation.polynomials import proved_nonnegative

x, y, z = sympy.symbols("x y z")
TINY = sympy.Rational(1, 10**30)


def proved(expression):
    terms = sympy.Poly(expression, x, y, z).terms()
    return proved_nonnegative({tuple(map(Fraction, n)): Fraction(c.p, c.q) for n, c in terms})


@pytest.mark.parametrize(
    "touching",
    [
        (x - 2) ** 2 * (x - 3) ** 2,
        (x**2 - 2) ** 2 * (1 + x),
        (x - 10**12) ** 2,
        (x**2 + y**2 - 5) ** 2,
        x**4 * y**2 + x**2 * y**4 - 3 * x**2 * y**2 + 1,  # Motzkin's, which is no sum of squares
        (x - 2 * y) ** 2 + (y - 3 * z) ** 2 + (z - 2) ** 2,
    ],
)
def test_a_polynomial_that_touches_zero_is_told_from_one_that_crosses(touching):
    assert proved(touching) and proved(touching + TINY)
    assert not proved(touching - TINY)


def test_only_positive_values_count():
    assert proved((x + 1) * (x - 1) ** 2) and not proved((x - 2) * (x - 3))
