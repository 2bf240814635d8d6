"""Stated units are converted or refused, and no value is dropped on the word of a sample."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import FieldError
from xpdeval.fields.field import check_field
from xpdeval.fields.units import conversion

X, T = np.arange(16) * np.pi / 8, np.linspace(0, 1, 11)


def heat(t="s", x="mm", u="mM"):
    coords = {"t": ("t", T, {"units": t}), "x": ("x", X, {"units": x})}
    values = 2 + np.exp(-0.1 * T[:, None]) * np.sin(X)
    return xr.DataArray(values, coords, ("t", "x"), name="u", attrs={"units": u})


def restated(u, /, **changes):
    for name, (factor, unit) in changes.items():
        if name == "u":
            u = (u * factor).assign_attrs(units=unit)
        else:
            u = u.assign_coords({name: (name, u[name].values * factor, {"units": unit})})
    return u


def plate(unit="um"):
    values = np.exp(-0.5 * T)[:, None, None] * np.sin(X)[:, None] * np.cos(2 * X)
    coords = {"t": T, "x": ("x", X, {"units": "mm"}), "y": ("y", 1e3 * X, {"units": unit})}
    return xr.DataArray(values, coords, ("t", "x", "y"))


def score(candidate, data, metric="nmse", **options):
    return xe.evaluate(candidate, data, metrics=[metric], **options).value.item()


@pytest.mark.parametrize(
    ("stated", "wanted", "axis", "expected"),
    [
        ("degC", "K", None, (1, 273.15)),
        ("1e-3", "%", None, (0.1, 0)),
        ("cm s-1", "m/s", None, (0.01, 0)),
        ("1/min", "1/h", None, (60, 0)),
        ("degrees_north", "degrees_east", "y", (1, 0)),
        ("Microns", "MM", "x", (1e-3, 0)),
        ("Frames", "frame", "t", (1, 0)),
        ("D", "10min", "t", (144, 0)),
        ("years since 1850", "D", "t", (365.25, 0)),
        ("0 days 01:00:00", "s", "t", (3600, 0)),
        ("years since 1850", "years since 1900", "t", None),
        ("months since 2000", "D", "t", None),
        ("px", "mm", "x", None),
        ("mM", "mm", None, None),
        ("dB", "1", None, None),
    ],
)
def test_conversions(stated, wanted, axis, expected):
    assert conversion(stated, wanted, axis) == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("stated", "unit", "factor"),
    [
        ("us", "2.5 us", 0.4),
        ("ps", "ns", 1e-3),
        ("s", datetime.timedelta(minutes=1), 1 / 60),
        ("s", np.timedelta64(10, "m"), 1 / 600),
        ("Myr", "kyr", 1e3),
    ],
)
def test_times_are_converted_exactly(tmp_path, stated, unit, factor):
    heat(t=stated).to_netcdf(tmp_path / "u.nc")
    np.testing.assert_allclose(xe.open_field(tmp_path / "u.nc", time_unit=unit).t, T * factor)


def test_space_axes_are_scored_in_one_unit():
    u, law = plate(), "u_t = 0.1*(u_xx + u_yy)"
    assert score(law, u) < 1e-12
    assert score({"same": u}, u) == 0
    assert score(law, u, scales={"x": 1, "y": 1e3}) < 1e-12
    wrong = u + (u.y <= 2000)
    assert score({"p": wrong}, u, train={"y": slice(0, 2000)}) == 0
    assert score({"p": wrong}, u, train={"y": slice(0, 1000)}) > 0.1
    run = xe.simulate(law, u.isel(t=0), t=T)
    assert run.y.units == "um"
    xr.testing.assert_allclose(run, u, atol=1e-6)


def test_space_axes_that_conflict_are_refused_but_described():
    with pytest.raises(FieldError, match="x is in 'mm' and y in 'pixel'"):
        score("u_t = u_xx", plate("pixel"))
    assert "cannot be converted to mm" in plate("pixel").pdeval.describe().note.tolist()


def test_a_prediction_is_converted_to_the_references_units():
    other = restated(heat(), t=(1e3, "ms"), x=(1e-3, "m"), u=(1e3, "uM"))
    assert score({"p": other}, heat()) < 1e-28
    with pytest.raises(FieldError, match="'kg' here and in 'mM'"):
        score({"p": heat(u="kg")}, heat())


@pytest.mark.parametrize("states", [False, True])
def test_a_folder_takes_the_first_files_units(tmp_path, states):
    other = restated(heat(), t=(1 / 60, "min"), x=(1e3, "um"), u=(1e3, "uM"))
    parts = [heat()[0], other[1], other[2]] if states else [heat()[:2], other[1:3]]
    for index, part in enumerate(parts):
        part.to_netcdf(tmp_path / f"{index}.nc")
    u = xe.open_field(tmp_path)
    xr.testing.assert_allclose(u, heat()[:3])
    assert (u.t.units, u.x.units, u.units) == ("s", "mm", "mM")


def test_a_folder_whose_units_conflict_is_refused(tmp_path):
    heat()[:3].to_netcdf(tmp_path / "a.nc")
    heat(u="K")[3:].to_netcdf(tmp_path / "b.nc")
    with pytest.raises(FieldError, match=r"u is in 'K' in b\.nc and in 'mM' in a\.nc"):
        xe.open_field(tmp_path)


@pytest.mark.parametrize(("unit", "factor"), [("D", ""), ("10min", "multiply it by 0.00694444")])
def test_dimensions_reads_time_units_and_cf_factors(unit, factor):
    dated = heat(x="m", u="1e-3").assign_coords(t=pd.date_range("2020", periods=len(T)))
    metric = xe.metric("dimensions", coefficients={"u_xx": "m^2/day"})
    for data, options in ((dated, {"time_unit": unit}), (heat(unit, "m", "1e-3"), {})):
        row = xe.evaluate("u_t = u_xx", data, metrics=[metric], **options).iloc[0]
        assert row.value == 1
        assert factor in row.note


@pytest.mark.parametrize("chunks", [None, {"t": 2}])
def test_an_imaginary_part_is_judged_on_every_frame_and_member(chunks):
    def kind(u):
        return check_field(u.chunk(chunks) if chunks else u).data.u.dtype.kind

    u = heat()
    assert kind(u + 1j * (u.t == T[3])) == "c"
    assert kind(xr.concat([u + 0j, 1e-9j * u], "run")) == "c"
    assert kind(u + 1e-5j * np.sin(u.x)) == "c"
    assert kind(u + 1e-5j * np.cos(8 * u.x)) == "f"
    assert kind(u + 1e-2j * np.cos(8 * u.x)) == "c"


def test_a_last_point_is_dropped_only_if_it_repeats_in_every_frame():
    closed = xr.concat([heat(), heat()[:, :1].assign_coords(x=[2 * np.pi])], "x")
    assert score({"p": closed}, heat()) == 0
    closed[3, -1] += 1
    with pytest.raises(FieldError, match="grids differ"):
        score({"p": closed}, heat())


def test_a_prediction_may_lack_its_inputs():
    later = {"p": heat()[4:] + 0.1}
    assert score(later, heat(), "mse", train={"t": slice(0, T[3])}) == pytest.approx(0.01)
    for train in (None, {"t": slice(0, T[2])}, {"t": slice(0, T[3]), "x": slice(0, 1)}):
        with pytest.raises(FieldError, match="name them with train="):
            score(later, heat(), train=train)


def test_a_field_may_be_called_y():
    assert score("y_t = 0.1*y_xx", heat().rename("y")) < 1e-12


def test_a_staggered_field_is_named():
    data = xr.Dataset({"u": heat(), "v": heat().rename(x="xf")})
    with pytest.raises(ValueError, match=r"v lies on \(t, xf\)"):
        score("u_t = v_x; v_t = u_x", data)
    with pytest.raises(FieldError, match=r"v lies on \(.*xf\)"):
        xe.simulate("u_t = v_x; v_t = u_x", data.isel(t=0), t=T)
    assert score("u_t = 0.1*u_xx", data) < 1e-12


def test_a_given_field_is_converted_to_the_starts_units():
    ramp = heat().copy(data=np.outer(T, np.ones_like(X)))
    given = {"f": restated(ramp, t=(1e3, "ms"), x=(1e3, "um"))}
    run = xe.simulate("u_t = f", heat()[0], t=T, given=given)
    np.testing.assert_allclose(run[-1] - run[0], 0.5, rtol=1e-5)


def test_an_observation_is_converted_to_the_datas_units():
    other = restated(heat(), t=(1e3, "ms"), x=(1e3, "um"), u=(1e3, "uM"))
    table = xe.generalize("u_t = 0.1*u_xx", heat(), reference=other, metrics=["nmse"])
    assert table.value.item() < 1e-12


def test_a_reference_model_gets_and_gives_each_axis_in_its_own_unit():
    law = "u_t = 0.1*(u_xx + u_yy)"

    def model(start, t):
        return xe.simulate(law, start, t=t)

    for source in ({"reference": model}, {"truth": law}):
        table = xe.generalize(law, plate(), ics=["sinusoidal"], metrics=["nmse"], **source)
        assert table.value.to_numpy().max() < 1e-10
