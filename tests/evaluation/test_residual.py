import numpy as np
import pytest
import xarray as xr

from xpdeval.evaluation.residual import residual


@pytest.fixture
def decay():
    t, x = np.linspace(0, 1, 41), np.linspace(0, 2 * np.pi, 33)
    values = np.array([1.0, 2.0])[:, None, None] * np.exp(-t)[:, None] * np.sin(x)
    return xr.DataArray(values, {"run": [3, 4], "time": t, "x": x}, name="heat")


def test_the_residual_is_labelled_as_the_data_is(decay):
    found = residual("u_t = 0.7*u_xx", decay)
    xr.testing.assert_allclose(found, -0.3 * decay, atol=1e-6)


@pytest.mark.parametrize("law", ["u_tt = t*u_xx + 1j*u", "caputo(u, 0.5) = u_xx"])
@pytest.mark.parametrize("frames", [1, 13, 41])
def test_chunked_data_gives_the_same_lazily(decay, law, frames):
    lazy = residual(law, decay.chunk(run=1, time=frames, x=20))
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), residual(law, decay), atol=1e-9)


def test_a_system_gives_a_field_per_law(decay):
    data = xr.Dataset({"u": decay, "v": -decay, "f": 2 * decay})
    found = residual("u_t = v; v_t = f", data)
    xr.testing.assert_allclose(found, xr.Dataset({"u": 0 * decay, "v": -decay}), atol=1e-6)


def test_a_fractional_derivative_between_walls():
    t, x = np.linspace(0, 1, 11), np.linspace(0, 1, 41)
    data = xr.DataArray(t[:, None] + x**2, {"t": t, "x": x})
    found = residual("u_t = caputo(u, 0.5, x)", data, bc="neumann")
    np.testing.assert_allclose(found[3], 1 - 8 / 3 * x**1.5 / np.sqrt(np.pi), atol=1e-8)
