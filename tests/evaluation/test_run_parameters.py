"""A parameter that labels the runs, against decaying sines."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

T, X, NU = np.linspace(0, 2, 21), np.arange(32) * np.pi / 16, np.array([0.05, 0.1, 0.2])
U = xr.DataArray(np.exp(-NU[:, None, None] * T[:, None]) * np.sin(X), {"nu": NU, "t": T, "x": X})
LAW = "u_t = nu*u_xx"


@pytest.mark.parametrize(
    "data",
    [U, U.to_dataset(name="u"), U.sel(nu=0.1), U.swap_dims(nu="run"), U.rename(nu="ν")],
    ids=["dim", "dataset", "scalar", "along a dim", "Greek"],
)
def test_a_coordinate_serves_as_a_variable(data):
    table = xe.evaluate(LAW, data, metrics=["nmse", "weak_residual"])
    assert (table.value < 1e-10).all()
    assert set(table.candidate) == {"u_t = nu*u_xx; given nu"}


def test_the_dim_keeps_its_name_and_labels():
    table = xe.evaluate([LAW, "u_t = 0.1*u_xx"], U, metrics="nmse")
    assert table.nu.tolist() == [*NU, *NU]
    assert (table.value < 1e-10).tolist() == [True, True, True, False, True, False]
    solved = xe.simulate(LAW, U.isel(t=0), T)
    xr.testing.assert_allclose(solved, U, atol=1e-6)
    assert not solved.nu.attrs


def test_fit_takes_it_unless_it_is_declared_a_constant():
    found = xe.fit("u_t = a*nu*u_xx", U)
    assert found.constants.value.item() == pytest.approx(1, rel=1e-4)
    assert (xe.evaluate(found, U, metrics="nmse").value < 1e-8).all()
    each = xe.fit(LAW, U[:2, :6], each={"nu": "nu"})
    np.testing.assert_allclose(each.constants.value, NU[:2], rtol=1e-4)


def test_proofs_take_it_as_constant_only_if_it_is():
    def proved(nu):
        data = xr.Dataset({"u": U.rename(nu="run"), "nu": nu})
        table = xe.evaluate(LAW, data, metrics=["conserves_mass", "dissipates_l2"], by=())
        return table.value.tolist()

    assert proved(("run", NU)) == [1, 1]
    assert proved(("run", NU - 0.1)) == [1, 0]
    assert np.isnan(proved(("x", 2 + np.sin(X)))[0])


def test_generalize_keeps_it():
    options = {"truth": LAW, "ics": {"two": "sin(2*x)"}, "metrics": "nmse"}
    assert (xe.generalize(LAW, U, **options).value < 1e-8).all()
