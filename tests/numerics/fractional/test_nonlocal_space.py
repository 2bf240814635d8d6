import math

import numpy as np
import pytest

from xpdeval.equation.terms import Fractional, Jet
from xpdeval.numerics.fractional.space import fractional_in_space
from xpdeval.numerics.grid import Axis, Grid

U = Jet("u")


@pytest.mark.parametrize("kind", ["caputo", "riemann_liouville"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("order", [0.3, 1.7])
@pytest.mark.parametrize("cells", [False, True])
def test_one_sided_derivatives_of_the_exponential(kind, side, order, cells):
    axis = Axis("x", np.linspace(1, 2, 41), False, cells)
    s = axis.points - axis.bounds[0] if side == "left" else axis.bounds[1] - axis.points
    found = fractional_in_space(np.exp(s), Grid((axis,)), Fractional(kind, U, order, "x", side))
    powers = range(math.ceil(order) if kind == "caputo" else 0, 25)
    exact = sum(s[s > 0] ** (n - order) / math.gamma(n + 1 - order) for n in powers)
    assert found[s > 0] == pytest.approx(exact, rel=1e-6, abs=1e-7)
    assert (np.isnan(found[s == 0]) == (kind != "caputo")).all()


def test_periodic_symbols():
    x = np.arange(32) * 2 * np.pi / 32
    grid = Grid((Axis("x", x, True),))
    riesz = fractional_in_space(np.sin(3 * x), grid, Fractional("riesz", U, 1.5))
    right = fractional_in_space(np.sin(3 * x), grid, Fractional("caputo", U, 0.5, "x", "right"))
    assert riesz == pytest.approx(-(3**1.5) * np.sin(3 * x))
    assert right == pytest.approx(3**0.5 * np.sin(3 * x - np.pi / 4))


def test_riesz_between_walls_ignores_a_harmonic_part():
    grid = Grid(
        (Axis("x", np.linspace(0, np.pi, 41), False), Axis("y", np.linspace(0, np.pi, 51), False))
    )
    x, y = grid.coordinates.values()
    mode = np.sin(x) * np.sin(2 * y)
    found = fractional_in_space((mode + x * y)[None], grid, Fractional("riesz", U, 1.2))[0]
    assert abs(found + 5**0.6 * mode)[1:-1, 1:-1].max() < 1e-5
