import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xpdeval.fields.align import align
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import check_field

T, X = np.arange(7) * 0.05, -3 + np.arange(12) * np.pi / 6


def wave(t=T, x=X):
    return xr.DataArray(np.sin(x - np.asarray(t)[:, None]), {"t": t, "x": x}, name="h")


def loaded(field):
    return field.window().values["u"]


@pytest.mark.parametrize(
    "change",
    [
        lambda u: u.T,
        lambda u: u.rename(t="time"),
        lambda u: u.rename(t="Time", x="X"),
        lambda u: u.isel(x=slice(None, None, -1), t=slice(None, None, -1)),
        lambda u: u.isel(x=np.random.default_rng(0).permutation(12)),
        lambda u: u.assign_coords(t=u.t.astype("f4"), x=u.x.astype("f4")),
        lambda u: u + 1e-9j,
        lambda u: (u + 1e-9j).chunk(t=2, x=5),
        lambda u: u.expand_dims(y=[0.5]),
        lambda u: u.swap_dims(x="node"),
    ],
)
def test_every_layout_gives_the_same_field_and_aligns(change):
    field = check_field(change(wave()))
    assert field.dims == ("t", "x")
    np.testing.assert_array_equal(loaded(field), wave().values[None])
    np.testing.assert_allclose(field.times, T, atol=1e-15)
    np.testing.assert_allclose(field.points("x"), X, atol=2e-7)
    assert np.ptp(np.diff(field.points("x"))) < 1e-14
    np.testing.assert_array_equal(loaded(align(change(wave()), check_field(wave()))), loaded(field))


def test_restore_gives_back_the_users_labels():
    u = wave().rename(t="time").isel(x=np.random.default_rng(0).permutation(12))
    u = u.assign_coords(x=u.x.astype("f4").assign_attrs(units="m")).assign_attrs(units="K")
    field = check_field(u)
    xr.testing.assert_identical(field.restore(field.data.drop_attrs()), u)


def test_a_repeated_endpoint_is_dropped_and_restored():
    u = wave(x=np.linspace(0, 2 * np.pi, 13))
    field = check_field(u).without_last(["x"])
    assert field.grid({"x": True}).axes[0].length == pytest.approx(2 * np.pi)
    xr.testing.assert_allclose(field.restore(field.data), u)
    for reference in (field, check_field(u[:, :-1])):
        for prediction in (u, u[:, :-1]):
            np.testing.assert_array_equal(loaded(align(prediction, reference)), loaded(field))


@pytest.mark.parametrize("times", [[0, 10, 21, 30], [0, 0.1, 0.21, 0.3], [0, 1000, 2010, 3000]])
def test_uneven_times_are_kept(times):
    assert check_field(wave(t=times)).times.tolist() == times


def test_printed_and_far_off_coordinates_are_made_even():
    for x in (np.round(np.arange(300) / 30, 3), np.float32(5000 + np.arange(300) / 30)):
        np.testing.assert_allclose(np.diff(check_field(wave(x=x)).points("x")), 1 / 30, rtol=2e-5)


@pytest.mark.parametrize("origin", [pd.Timestamp("2024-02-28"), pd.Timedelta(0)])
def test_dates_and_durations_need_a_unit(origin):
    u = wave().assign_coords(t=origin + pd.to_timedelta(np.arange(7) * 30, "min"))
    with pytest.raises(FieldError, match="time_unit"):
        check_field(u)
    with pytest.raises(FieldError, match="not a duration"):
        check_field(u, time_unit="furlong")
    field = check_field(u, time_unit="h")
    np.testing.assert_array_equal(field.times, np.arange(7) / 2)
    np.testing.assert_array_equal(field.to_times(u.t[2:4]), [1, 1.5])
    np.testing.assert_array_equal(field.restore(field.data.isel(t=[0, 3])).t, u.t[[0, 3]])
    np.testing.assert_array_equal(loaded(align(u, field)), loaded(field))


@pytest.mark.parametrize("chunked", [False, True])
def test_windows_count_through_the_flattened_ensemble(chunked):
    values = np.arange(2 * 3 * 4 * 7 * 12).reshape(2, 3, 4, 7, 12)
    u = xr.DataArray(values, {"t": T, "x": X}, ("a", "b", "c", "t", "x"))
    field = check_field(u.chunk(b=2, t=3) if chunked else u)
    for members in (slice(None), slice(3, 22), slice(5, 6), slice(1, None, 9)):
        window = field.window(members, slice(2, 5)).values["u"]
        assert window.dtype == float
        np.testing.assert_array_equal(window, values.reshape(24, 7, 12)[members, 2:5])


def test_real_data_is_neither_read_nor_copied():
    u = wave()
    assert np.shares_memory(loaded(check_field(u.T)), u.values)
    unreadable = u.copy(data=da.zeros(u.shape).map_blocks(lambda _: 1 / 0, meta=u.values))
    assert align(unreadable, check_field(unreadable)).chunked


def test_a_field_that_turns_complex_stays_complex():
    u = wave() * np.exp(1j * wave().t)
    assert loaded(check_field(u.chunk(t=1))).dtype == complex


def test_given_fields_are_broadcast():
    data = xr.Dataset({"h": wave(), "depth": ("x", X**2), "bounds": (("t", "n"), np.ones((7, 2)))})
    field = check_field(data)
    assert (field.variables, field.evolving, field.ensemble) == (("h", "depth"), ("h",), ())
    np.testing.assert_array_equal(field.window().values["depth"][0, 3], X**2)
    assert align(wave(), field).variables == ("h",)


def test_a_start_is_one_frame():
    assert check_field(wave()[2], start=True).times.tolist() == [0.1]
    assert check_field(wave()[2].drop_vars("t"), start=True).times.tolist() == [0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (wave().values, "not ndarray"),
        (wave()[0], "no time dim"),
        (wave().rename(x="s"), "no space dim"),
        (wave().drop_vars("x"), "no coordinate"),
        (wave(t=[0, 1, 1]), "more than once"),
        (wave(t=[0, np.nan]), "missing"),
        (wave()[:0], "empty"),
        (wave().astype(str), "no numbers"),
        (wave()[:, :1], "single point"),
    ],
)
def test_refusals_name_the_cause(bad, cause):
    with pytest.raises(FieldError, match=cause):
        check_field(bad)


def test_times_that_differ_by_rounding_all_match():
    reference = check_field(wave(t=np.arange(1000) * 0.05))
    for times in (np.cumsum(np.full(1000, 0.05)) - 0.05, np.float32(reference.times)):
        assert align(wave(t=times), reference).data.sizes["t"] == 1000


@pytest.mark.parametrize(
    "other", [wave(t=T + 0.005), wave(t=T[:-1]), wave(x=X[::2]), wave(x=np.r_[X, 9.0])]
)
def test_grids_that_differ_are_refused(other):
    with pytest.raises(FieldError, match=r"\.interp\("):
        align(other, check_field(wave()))


def test_members_are_matched_by_label():
    u = wave() * xr.DataArray([1, 2, 3], {"run": ["a", "b", "c"]})
    field = check_field(u)
    np.testing.assert_array_equal(loaded(align(u.sel(run=["c", "a", "b"]), field)), loaded(field))
    np.testing.assert_array_equal(loaded(align(u.drop_vars(["t", "x"]), field)), loaded(field))
    assert loaded(align(wave(), field)).shape == (3, 7, 12)
    with pytest.raises(FieldError, match="Label them alike"):
        align(u.assign_coords(run=["a", "b", "d"]), field)
    with pytest.raises(FieldError, match="lacks"):
        align(u, check_field(wave()))


def test_large_data_is_chunked_only_while_it_is_in_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("xpdeval.fields.tidy.EAGER_BYTES", 1)
    u = xr.DataArray(np.eye(3), {"t": [0, 1, 2], "x": [0, 1, 2]})
    u.to_netcdf(tmp_path / "u.nc")
    assert not check_field(u).chunked
    with xr.open_dataarray(tmp_path / "u.nc") as stored:
        assert check_field(stored).chunked
        assert not check_field(stored.load()).chunked
