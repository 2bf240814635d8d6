import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xpdeval import FieldError, Solver, simulate

X = np.arange(32) * 2 * np.pi / 32
SINE = xr.DataArray(np.sin(X), {"x": X}, name="height", attrs={"units": "m"})
HEAT = "u_t = u_xx"


def test_the_result_is_labelled_as_the_start_was():
    heights = xr.DataArray([[1.0, 2, 3], [4, 5, 6]], {"a": ["p", "q"], "b": [7, 8, 9]})
    start = (SINE * heights).transpose("a", "x", "b")[:, ::-1].assign_attrs(SINE.attrs)
    found = simulate(HEAT, start.rename("height").assign_coords(time=3.0), [3, 4])
    assert (found.name, found.units, found.dims) == ("height", "m", ("a", "b", "time", "x"))
    xr.testing.assert_allclose(found.sel(time=4, drop=True), start.transpose(..., "x") / np.e)


def test_a_repeated_endpoint_is_kept_and_not_counted():
    x = np.linspace(0, 2 * np.pi, 33)
    found = simulate(HEAT, xr.DataArray(np.sin(x + 1), {"x": x}), [0, 1])
    np.testing.assert_allclose(found[-1], np.sin(x + 1) / np.e, atol=1e-12)


def test_one_time_gives_the_start():
    np.testing.assert_array_equal(simulate("u_t = u^2", SINE, [0]), [SINE])


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024-03-01", periods=3, freq="12h"),
        pd.to_timedelta([0, 12, 24], unit="h"),
        [datetime.datetime(2024, 3, 1) + datetime.timedelta(hours=h) for h in (0, 12, 24)],
        [datetime.timedelta(hours=h) for h in (0, 12, 24)],
    ],
)
def test_dates_and_durations_need_a_unit(times):
    found = simulate(HEAT, SINE, times, time_unit="D")
    assert found.max("x").values == pytest.approx(np.exp([0, -0.5, -1]))
    assert list(found.indexes["t"]) == list(times)
    with pytest.raises(FieldError, match="time_unit"):
        simulate(HEAT, SINE, times)


def test_given_fields_may_lack_dims_and_have_gaps():
    clock = np.linspace(-1, 3, 41)
    control = xr.DataArray(np.where(clock == 1, np.nan, 2 * clock), {"t": clock})
    given = {"c": control, "shape": SINE[::-1] ** 2}
    found = simulate("u_t = c*shape", SINE, [0, 2], given=given)
    np.testing.assert_allclose(found[-1], SINE + 4 * SINE**2, atol=1e-7)
    steady = simulate("u_t = f", xr.Dataset({"u": SINE, "f": SINE**2}), [1, 3])
    np.testing.assert_allclose(steady.u[-1], SINE + 2 * SINE**2, atol=1e-7)


def test_each_member_follows_its_own_given_field():
    speeds = xr.DataArray([0.5, -1.0], dims="run")
    found = simulate("u_t = -v*u_x", SINE, [0, 1], given={"v": speeds})
    np.testing.assert_allclose(found[:, -1], np.sin(X - speeds.values[:, None]), atol=1e-6)


def test_walls_go_to_the_engine_for_walls():
    x = np.linspace(0, np.pi, 33)
    found = simulate(HEAT, xr.DataArray(np.cos(x), {"x": x}), [0, 1], bc="neumann")
    np.testing.assert_allclose(found[-1], np.cos(x) / np.e, atol=1e-5)


def test_a_blow_up_warns_with_its_time():
    with pytest.warns(RuntimeWarning, match=r"blows up at t = 10\.5\b"):
        found = simulate("u_t = u^2", 2 + 0 * SINE, [10, 10.25, 11])
    np.testing.assert_allclose(found[:, 0], [2, 4, np.nan], rtol=1e-6)


def test_a_shock_warns():
    with pytest.warns(RuntimeWarning, match="shocks and kinks are captured"):
        simulate("u_t = -u*u_x", SINE, [0, 2], solver=Solver(rtol=1e-3))


def test_a_result_too_large_for_memory_is_refused():
    start = SINE.expand_dims(member=100_000)
    with pytest.raises(ValueError, match="chunks="):
        simulate(HEAT, start, np.arange(1e6))


SHORT = xr.DataArray([0.0, 1.0], {"t": [0, 0.5]})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"t": 5}, "t must list"),
        ({"t": []}, "t must list"),
        ({"t": [0, 2, 1]}, "increase"),
        ({"t": [0, np.nan]}, "finite"),
        ({"u0": SINE.where(SINE.x > 1)}, "missing"),
        ({"u0": SINE.values}, "DataArray"),
        ({"u0": SINE.expand_dims(t=[5.0, 6.0])}, "none is at the first time"),
        ({"solver": "etd1"}, "takes a Solver"),
        ({"equation": "u_tt = u_xx"}, "starting rate u_t"),
        ({"equation": "u_t = u_yy"}, "axis y"),
        ({"equation": "u_t = u*u_xxt"}, "cannot be solved"),
        ({"equation": "u_t = -u_xxt + u"}, "cancel"),
        ({"equation": "u_t = f", "given": {"f": SHORT}}, "covers t = 0 to 0.5"),
        ({"equation": "u_t = f", "given": {"f": SINE[::2]}}, "interp"),
        ({"equation": "u_t = f", "given": {"f": 2.0}}, "params="),
        ({"bc": "data"}, "frames over the whole run"),
        ({"chunks": {"member": 2}}, "names 'member'"),
        ({"chunks": {"t": 0}}, "positive whole number"),
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(**{"equation": HEAT, "u0": SINE, "t": [0, 1]} | changes)
