"""Data and options as people really have them: a right number, or the reason for none."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter1d

import xpdeval as xe

HEAT, SLOW = "u_t = 0.1*u_xx", "u_t = 0.05*u_xx"
T, X = np.linspace(0, 2, 21), np.arange(64) * np.pi / 32
SLOW_NMSE = np.sum((np.exp(-0.05 * T) - np.exp(-0.1 * T)) ** 2) / np.sum(np.exp(-0.2 * T))


@pytest.fixture
def heat():
    return xr.DataArray(np.exp(-0.1 * T[:, None]) * np.sin(X + 1), coords={"t": T, "x": X})


def noise(like, level, seed=0):
    return like.copy(data=level * np.random.default_rng(seed).standard_normal(like.shape))


@pytest.mark.parametrize("chunks", [None, {"run": 1, "t": 9}])
def test_a_member_with_no_start_leaves_the_others_their_rows(heat, chunks):
    data = xr.concat([heat.where(heat.t > 0), heat, heat * np.nan], "run")
    table = xe.evaluate(SLOW, data.chunk(chunks) if chunks else data, metrics="nmse")
    assert table.status.tolist() == ["unresolved", "ok", "undefined"]
    assert table.value[1] == pytest.approx(SLOW_NMSE)
    assert table.expected[1] < 1e-12
    assert np.isnan(table.value[0])
    assert "starting frame" in table.note[0]


def test_an_empty_member_adds_nothing_to_a_pooled_score(heat):
    data = xr.concat([heat * np.nan, heat], "run").isel(x=slice(20))
    table = xe.evaluate(HEAT, data, metrics="nmse", by=())
    assert table.status.item() == "ok"
    assert table.value.item() < 1e-10


def test_one_frame_is_no_evidence_for_an_equation(heat):
    frame = heat.isel(t=[0])
    table = xe.evaluate(["u_t = 5*u", 1.1 * frame], frame, metrics=["nmse", "valid_time"])
    assert table.status[:2].tolist() == ["undefined", "undefined"]
    assert table.value[2] == pytest.approx(0.01)


@pytest.mark.parametrize("repeated", [False, True])
def test_a_variable_that_nobody_names_has_no_say(heat, repeated):
    if repeated:
        heat = xr.concat([heat, heat.isel(x=[0]).assign_coords(x=[2 * np.pi])], "x")
    data = xr.Dataset({"u": heat, "other": heat.x + noise(heat, 0.1)})
    table = xe.evaluate([SLOW, 1.1 * data[["u"]]], data, metrics="nmse")
    assert table.label.tolist() == ["nmse", "nmse"]
    assert table.note.tolist() == ["", ""]
    assert table.value.tolist() == pytest.approx([SLOW_NMSE, 0.01])


@pytest.mark.parametrize("labels", [["a", "a"], [1.0, np.nan], ["", "b"]])
def test_members_that_cannot_be_told_apart_are_refused_unless_pooled(heat, labels):
    data = xr.concat([heat, heat], "run").assign_coords(run=labels)
    with pytest.raises(xe.FieldError, match="repeat or are missing"):
        xe.evaluate(SLOW, data, metrics="nmse")
    assert xe.evaluate(SLOW, data, metrics="nmse", by=()).value.item() == pytest.approx(SLOW_NMSE)


def test_a_field_may_not_share_the_name_of_the_pooled_rows(heat):
    with pytest.raises(xe.FieldError, match="'all'"):
        xe.evaluate("all_t = v; v_t = all", xr.Dataset({"all": heat, "v": heat}))


def test_a_tuple_is_not_guessed_to_be_a_range_or_two_frames(heat):
    with pytest.raises(ValueError, match=r"slice\(start, stop\)"):
        xe.evaluate(SLOW, heat, train={"t": (0, 1)})


def test_a_period_that_the_data_contradicts_is_noted(heat):
    crop = xe.evaluate(HEAT, heat.isel(x=slice(40)), bc="periodic", metrics="nmse")
    assert "seam is not smooth" in crop.note.item()
    assert xe.evaluate(HEAT, heat, bc="periodic", metrics="nmse").note.item() == ""


def test_coarsely_printed_coordinates_do_not_count_against_the_law(heat):
    table = xe.evaluate(HEAT, heat.assign_coords(x=X.round(2)), metrics="nmse")
    assert table.label.item() == "nmse"
    assert table.value.item() < 1e-8


def test_a_grid_whose_step_changes_stays_uneven():
    x = np.r_[0:1:0.1, 1:2:0.11].round(2)
    data = xr.DataArray(np.exp(-0.1 * T[:, None]) * np.sin(x), coords={"t": T, "x": x})
    assert xe.evaluate(HEAT, data, metrics="nmse").value.item() < 1e-12


def test_a_law_for_a_field_that_the_data_lacks_names_the_fix(heat):
    with pytest.raises(xe.EquationError, match="as temp_t, or rename"):
        xe.evaluate(HEAT, heat.to_dataset(name="temp"))


def test_noise_in_a_given_field_is_part_of_the_floor(heat):
    wave = np.sin(heat.x - heat.t).transpose()
    data = xr.Dataset({"u": wave + noise(wave, 0.007), "v": noise(wave, 0.007, 1) - wave})
    table = xe.evaluate("u_t = v_x", data, metrics=["nmse", "segment_nmse"])
    assert (table.value > 5e-4).all()  # Five times the noise in u.
    assert (table.value / table.expected).between(0.4, 2.5).all()
    chunked = xe.evaluate("u_t = v_x", data.chunk(t=5), metrics="nmse")
    assert chunked.expected[0] == pytest.approx(table.expected[0], rel=1e-3)


def test_walls_that_dead_lines_hide_are_not_trusted():
    t, x = T[:4], np.linspace(0, 1, 12)
    data = xr.DataArray(np.exp(-0.2 * t), coords={"t": t})
    data = data * xr.DataArray(np.outer(np.sin(x + 0.3), np.cos(x)), coords={"x": x, "y": x})
    cornerless = data.where((data.x > 0.4) | (data.y > 0.4))
    assert xe.evaluate("u_t = 0.1*∇²u", cornerless, metrics="nmse", bc="data").value.item() < 1e-8
    striped = data.where(~data.y.isin(x[[3, 7]]))
    table = xe.evaluate("u_t = 0.1*∇²u", striped, metrics="nmse", bc="data")
    assert table.status.item() == "unresolved"
    assert "crop the data" in table.note.item()
    holed = data.where((abs(data.x - 0.5) > 0.1) | (abs(data.y - 0.5) > 0.1))
    assert xe.evaluate("u_t = 0.1*∇²u", holed, metrics="nmse", bc="data").status.item() == "ok"


@pytest.mark.parametrize("unit", ["ns", "us"])
def test_dates_with_a_zone_count_the_time_that_passed(heat, unit):
    # The clocks go forward on the way.
    dates = pd.date_range("2024-03-31 01:00", periods=21, freq="6min", tz="Europe/Paris", unit=unit)
    data = heat.assign_coords(t=dates)
    table = xe.evaluate([SLOW, 1.1 * data], data, metrics="nmse", time_unit="h")
    assert table.value.tolist() == pytest.approx([SLOW_NMSE, 0.01])
    train = {"t": slice(None, "2024-03-31 03:30")}
    curve = xe.evaluate(SLOW, data, metrics="nmse", time_unit="h", train=train, by="t")
    assert (curve.status == "ok").sum() == 5
    solved = xe.simulate(HEAT, heat.isel(t=0, drop=True), data.t, time_unit="h")
    np.testing.assert_allclose(solved.values, heat.values, atol=1e-8)


@pytest.mark.parametrize("stop", ["2024-01-02", "2024-01-02 12", "2024-01-02 12:00"])
def test_train_takes_dates_as_sel_does(heat, stop):
    data = heat.assign_coords(t=pd.date_range("2024-01-01", periods=21, freq="250min"))
    train = {"t": slice("2024-01-01", stop)}
    curve = xe.evaluate(SLOW, data, metrics="nmse", time_unit="D", train=train, by="t")
    assert curve.t[curve.status != "ok"].tolist() == data.sel(train).indexes["t"].tolist()


def test_what_a_solver_assumed_is_noted_even_if_all_went_well(heat):
    row = heat[:6, ::4].pdeval.nmse("riemann_liouville(u, 0.5) = 0.1*u_xx").iloc[0]
    assert row.status == "ok"
    assert "initial value of the fractional integral" in row.note


def test_blurred_noise_has_its_floor_in_the_long_waves():
    t, x = np.linspace(0, 1, 81), np.arange(256) * np.pi / 128
    clean = xr.DataArray(np.exp(-0.1 * t[:, None]) * np.sin(x), coords={"t": t, "x": x})
    blurred = gaussian_filter1d(noise(clean, 0.04), 1.2, mode="wrap")
    bands = [xe.metric("fmse", band=band) for band in ("mid", "high")]
    table = xe.evaluate(clean, clean + blurred, metrics=bands)
    np.testing.assert_allclose(table.expected, table.value, rtol=0.3)


def test_a_series_names_its_candidates():
    table = xe.evaluate(pd.Series({"a": HEAT, "b": SLOW}), metrics="n_terms")
    assert table.candidate.tolist() == ["a", "b"]
    with pytest.raises(xe.EquationError, match="wrap it"):
        xe.evaluate(pd.Series({"u": 0.0, "u_xx": 0.1}))


@pytest.mark.parametrize(
    ("shape", "shift", "level", "bc", "noted"),
    [
        (np.sin, 0, 0, "dirichlet", False),
        (np.cos, 0, 0.05, "neumann", False),
        (np.sin, 0, 0, "neumann", True),
        (np.cos, 0, 0.01, "dirichlet", True),
        (np.cos, 0.5, 0, "neumann", True),
    ],
)
def test_a_wall_that_the_data_breaks_is_noted(shape, shift, level, bc, noted):
    x = (np.arange(24) + shift) * np.pi / (23 + 2 * shift)
    data = xr.DataArray(np.exp(-0.1 * T[:4, None]) * shape(x), coords={"t": T[:4], "x": x})
    table = xe.evaluate(HEAT, data + noise(data, level), bc=bc, metrics="nmse")
    assert ("does not meet" in table.note.item()) == noted
