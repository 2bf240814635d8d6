import math

import numpy as np
import pytest
from scipy.special import erfc, gamma

from xpdeval.equation.terms import Fractional, Jet
from xpdeval.numerics.fractional.time import TimeFractional


def derivative(kind, order, times, values):
    operator = TimeFractional(Fractional(kind, Jet("u"), order, "t"), times)
    return operator.advance(None, values[None], 0, slice(None))[1][0]


@pytest.mark.parametrize("order", [0.3, 0.8, 1.5])
@pytest.mark.parametrize("times", [np.linspace(0, 1, 81), np.linspace(0, 1, 81) ** 1.3])
def test_caputo_of_an_exponential_is_its_series(order, times):
    exact = sum(times ** (k - order) / gamma(k + 1 - order) for k in range(math.ceil(order), 30))
    np.testing.assert_allclose(
        derivative("caputo", order, times + 5, np.exp(times)), exact, atol=5e-3
    )


def test_a_solution_that_starts_like_a_square_root():
    times = np.linspace(0, 1, 101)
    relaxing = np.exp(times) * erfc(np.sqrt(times))
    np.testing.assert_allclose(derivative("caputo", 0.5, times, relaxing), -relaxing, atol=3e-4)


def test_riemann_liouville_of_a_constant_is_not_zero():
    times = np.linspace(0, 1, 21)
    found = derivative("riemann_liouville", 0.4, times, np.ones(21))
    np.testing.assert_allclose(found[1:], times[1:] ** -0.4 / gamma(0.6), rtol=1e-6)


def test_blocks_give_what_the_whole_record_does():
    times = np.linspace(0, 2, 31)
    values, operator = (
        np.cos(times),
        TimeFractional(Fractional("caputo", Jet("u"), 0.6, "t"), times),
    )
    history, parts = None, []
    for first in range(0, 31, 2):
        low = max(first - 4, 0)
        own = slice(first - low, min(first + 2, 31) - low)
        history, part = operator.advance(history, values[None, low : first + 6], low, own)
        parts.append(part[0])
    np.testing.assert_allclose(np.concatenate(parts), derivative("caputo", 0.6, times, values))
