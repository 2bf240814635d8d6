import numpy as np
import pytest

from xpdeval.numerics.grid import Axis
from xpdeval.numerics.stencils import apply_along, derivative_matrix, stencil_weights


def test_published_weights():
    assert stencil_weights(np.arange(-2.0, 3), 4) == pytest.approx([1, -4, 6, -4, 1])
    assert stencil_weights(np.arange(5.0), 1) == pytest.approx([-25 / 12, 4, -3, 4 / 3, -1 / 4])


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("stretch", [0.0, 0.3])
def test_order_of_accuracy(order, periodic, stretch):
    errors = []
    for size in (48, 96):
        even = np.arange(size) * 2 * np.pi / size
        x = even + stretch * np.sin(even / 2 * size / (size - 1)) ** 4
        found = derivative_matrix(Axis("x", x, periodic), order, 4) @ np.exp(1j * x)
        errors.append(abs(found - 1j**order * np.exp(1j * x)).max())
    assert np.log2(errors[0] / errors[1]) > 3.6


def test_short_axes_get_what_they_allow():
    x = np.array([0.0, 1.0, 3.0])
    assert derivative_matrix(Axis("x", x, False), 2) @ x**2 == pytest.approx(2)
    with pytest.raises(ValueError, match="more than the 3 points along x"):
        derivative_matrix(Axis("x", x, False), 3)


def test_apply_along():
    rng = np.random.default_rng(0)
    matrix, values = rng.random((5, 3)), rng.random((2, 3, 4))
    assert apply_along(matrix, values, -2) == pytest.approx(
        np.einsum("ij,ajb->aib", matrix, values)
    )
