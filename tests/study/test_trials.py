import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

T = xr.DataArray(np.linspace(0, 1, 11), dims="t")
X = xr.DataArray(np.arange(32) * np.pi / 16, dims="x")
SIZES = xr.DataArray([9.0, 1.0, 7.0, 2.0], dims="run")
ENSEMBLE = xr.Dataset(
    {"u": SIZES * np.exp(-T) * np.sin(X), "f": SIZES * (1 + T) * (2 + np.cos(X)) / 9}
).assign_coords(t=T, x=X)


@pytest.mark.parametrize(
    "metric", ["conv_x", "conv_t", "stiffness", "solve_cost", "coef_sensitivity", "mass_drift"]
)
def test_members_without_a_first_frame_are_passed_over(metric):
    holed = ENSEMBLE.copy(deep=True)
    holed["u"][[0, 2], 0] = np.nan
    options = {"truth": "u_t = f*u_xx", "metrics": metric, "by": ()}
    found, rest = (
        xe.evaluate("u_t = 0.9*f*u_xx - 0.1*u", data, **options)
        for data in (holed, ENSEMBLE.isel(run=[1, 3]))
    )
    assert found.status.tolist() == rest.status.tolist() and found.status[0] == "ok"
    np.testing.assert_allclose(found.value, rest.value, rtol=1e-4, atol=1e-7)


def test_with_no_first_frame_at_all_the_row_says_so():
    table = xe.evaluate("u_t = u_xx", ENSEMBLE.u.where(T > 0), metrics="stiffness")
    assert table.status[0] == "undefined" and "wholly missing" in table.note[0]
