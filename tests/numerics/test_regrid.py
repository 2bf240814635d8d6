import numpy as np
import pytest

from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.regrid import refined, regrid


@pytest.mark.parametrize("factor", [0.5, 1, 1.5, 4])
@pytest.mark.parametrize("centred", [False, True])
def test_a_smooth_field_is_carried_to_the_same_box(factor, centred):
    def field(grid):
        return np.exp(3j * grid.coordinates["x"]) * np.cos(grid.coordinates["y"])

    x, y = 1 + np.arange(32) * np.pi / 16, np.linspace(0, 2, 33)
    grid = Grid((Axis("x", x, periodic=True), Axis("y", y, periodic=False, cell_centred=centred)))
    other = refined(grid, factor)
    assert other.shape[0] == 32 * factor
    np.testing.assert_allclose(
        [a.bounds for a in other.axes], [a.bounds for a in grid.axes], atol=1e-14
    )
    np.testing.assert_allclose(regrid(field(grid), grid, other), field(other), atol=1e-7)
