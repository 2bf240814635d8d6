import numpy as np
import pytest

from xpdeval.numerics.fractional.kernel import Kernel


@pytest.mark.parametrize("order", [0.02, 0.3, 0.5, 0.8, 0.98])
def test_kernel_has_the_laplace_symbol_of_the_derivative(order):
    kernel = Kernel.of(order, 1e-8, 1.0, 1e-7)
    s = np.geomspace(1, 1e4, 200)[:, None]
    found = (s / (s + kernel.rates)) @ kernel.weights
    assert found == pytest.approx(s[:, 0] ** order, rel=1e-6)
    assert len(kernel.rates) < 60
