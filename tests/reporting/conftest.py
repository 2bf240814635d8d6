import numpy as np
import pytest
import xarray as xr


@pytest.fixture(scope="session")
def heat():
    """The closed form of u_t = 0.5*u_xx from one wave."""
    t, x = np.linspace(0, 2, 21), np.arange(32) * np.pi / 16
    coords = {"t": ("t", t, {"units": "s"}), "x": ("x", x, {"units": "cm"})}
    values = np.outer(np.exp(-0.5 * t), np.sin(x))
    return xr.DataArray(values, coords, ("t", "x"), name="T", attrs={"units": "K"})


@pytest.fixture(scope="session")
def awkward_names():
    return [
        "<script>document.title='run'</script>",
        r"$\frac{$ 5% & #1 ~^ \input{x}",
        "_hidden_ *a* |b| [c](d) `e`",
        "=1+1",
        'Müller ν² 模型 "q"\nsecond\x00line',
    ]
