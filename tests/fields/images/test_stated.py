"""What ImageJ and OME state about a stack, and decisions that concern all of its frames."""

import numpy as np
import pytest

from xpdeval import open_field
from xpdeval.fields.errors import FieldError

tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")

RAW = np.random.default_rng(0).integers(0, 201, (5, 40, 48)).astype("u2")
Y, X = np.mgrid[:64, :64]
SPOT = np.array(
    [200 * np.exp(-((X - 32) ** 2 + (Y - 32) ** 2) / width) for width in (20, 40, 60, 120, 200)]
).astype("u1")


def rows(field):
    return field.transpose(..., "y", "x").to_numpy()


def imagej(path, values=RAW, **stated):
    metadata = {"axes": "TYX", **stated}
    tifffile.imwrite(path, values, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


@pytest.mark.parametrize(
    ("stored", "stated", "expected"),
    [
        (RAW, {"cf": 0, "c0": 20.0, "c1": 0.05}, 20 + 0.05 * RAW),
        (RAW, {"cf": 1, "c0": 1, "c1": 2, "c2": 3}, 1 + 2.0 * RAW + 3.0 * RAW**2),
        (RAW, {"cf": 0, "c0": -99, "c1": 1, "zeroclip": True}, np.maximum(RAW - 99.0, 0)),
        (RAW + 32700, {"cf": 0, "c0": -32768, "c1": 1}, RAW - 68.0),
        (-RAW.astype("i2"), {"cf": 0, "c0": -32768, "c1": 1}, -1.0 * RAW),
        (RAW.astype("f4"), {"cf": 0, "c0": 5, "c1": 2}, RAW),
        (RAW, {"cf": 20}, RAW),
    ],
)
def test_imagej_calibrates_integers(tmp_path, stored, stated, expected):
    u = open_field(imagej(tmp_path / "a.tif", stored, vunit=r"\u00B0C", **stated))
    np.testing.assert_allclose(rows(u), expected, rtol=1e-14)
    assert u.units == "°C"


def test_a_calibration_that_is_not_applied_is_refused(tmp_path):
    with pytest.raises(FieldError, match="32-bit"):
        open_field(imagej(tmp_path / "a.tif", cf=4, c0=1, c1=0.01, vunit="OD"))


@pytest.mark.parametrize("unit", ["um", "micron", "microns", r"\u00B5m", "Micrometers", "UM"])
def test_imagej_origin(tmp_path, unit):
    u = open_field(imagej(tmp_path / "a.tif", unit=unit, xorigin=24, yorigin=-3))
    np.testing.assert_allclose(u.x, (np.arange(48) - 24) * 5e-7)
    np.testing.assert_allclose(u.y, (np.arange(40) + 3) * 5e-7)


@pytest.mark.parametrize("unit", ["inch", "pixel", "au", "a.u."])
def test_only_a_metric_unit_of_imagej_is_a_pixel_size(tmp_path, unit):
    assert open_field(imagej(tmp_path / "a.tif", unit=unit)).x.units == "pixel"


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"finterval": 2}, "different times"), ({"vunit": "K"}, "units"), ({"xorigin": 1}, "origin")],
)
def test_stacks_that_disagree_are_refused(tmp_path, other, cause):
    imagej(tmp_path / "a.tif", finterval=1)
    imagej(tmp_path / "b.tif", **{"finterval": 1, **other})
    with pytest.raises(FieldError, match=cause):
        open_field(tmp_path)


@pytest.mark.parametrize("from_imagej", [True, False])
def test_a_colour_table_leaves_every_frame_its_indices(tmp_path, from_imagej):
    table = np.zeros((3, 256), "u2")
    table[1] = np.arange(256) * 256
    tifffile.imwrite(tmp_path / "a.tif", SPOT, imagej=from_imagej, colormap=table)
    assert np.array_equal(rows(open_field(tmp_path / "a.tif")), SPOT)


def test_a_small_coloured_spot_is_not_taken_for_a_mark(tmp_path):
    Image.fromarray(SPOT[0, ..., None] * np.array([0, 1, 0], "u1")).save(tmp_path / "a.png")
    with pytest.raises(FieldError, match="channel="):
        open_field(tmp_path)
    assert np.array_equal(rows(open_field(tmp_path, channel="green"))[0], SPOT[0])


@pytest.mark.parametrize("values", [RAW, RAW.astype("u1"), RAW > 99])
def test_white_as_zero_is_for_display(tmp_path, values):
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite")
    assert np.array_equal(rows(open_field(tmp_path / "a.tif")), values)


def test_white_as_zero_does_not_depend_on_the_compression(tmp_path):
    for name, compression in (("a.tif", None), ("b.tif", "tiff_lzw")):
        Image.fromarray(SPOT[4]).save(tmp_path / name, compression=compression, tiffinfo={262: 0})
    stored = tifffile.imread(tmp_path / "a.tif")
    assert np.array_equal(rows(open_field(tmp_path)), [stored, stored])


def test_a_preview_is_no_frame(tmp_path):
    for name, values in (("deep.tif", RAW[0]), ("shallow.tif", RAW[0].astype("u1"))):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            tiff.write(np.zeros((40, 48, 3), "u1"), photometric="rgb", metadata=None)
            tiff.write(values, metadata=None)
    assert np.array_equal(rows(open_field(tmp_path / "deep.tif")), RAW[:1])
    with pytest.raises(FieldError, match=r"Page 2 .* pixel type"):
        open_field(tmp_path / "shallow.tif")


def test_a_stack_described_by_its_first_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RAW, truncate=True)
    assert np.array_equal(rows(open_field(tmp_path / "a.tif")), RAW)
    tifffile.imwrite(tmp_path / "b.tif", RAW, truncate=True, imagej=True)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-5000])
        with pytest.raises(FieldError, match="truncated"):
            open_field(path)


@pytest.mark.parametrize(
    ("stated", "times", "unit"),
    [
        ({"TimeIncrement": 2.5}, 2.5 * np.arange(5), "s"),
        ({"Plane": {"DeltaT": [1, 2, 4, 8, 9], "DeltaTUnit": ["ms"] * 5}}, [1, 2, 4, 8, 9], "ms"),
    ],
)
def test_ome_sizes_and_times(tmp_path, stated, times, unit):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 20, "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", RAW, metadata={"axes": "TYX", **sizes, **stated})
    u = open_field(tmp_path / "a.ome.tif")
    np.testing.assert_allclose([u.x[1], u.y[1]], [5e-7, 2e-8])
    assert np.array_equal(u.t, times) and u.t.units == unit


def test_ome_series_are_not_joined_in_time(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for _ in range(2):
            tiff.write(RAW, metadata={"axes": "TYX"})
    with pytest.raises(FieldError, match="2 series"):
        open_field(tmp_path / "a.ome.tif")


def test_an_info_bar_must_be_in_every_frame(tmp_path):
    stack = RAW.copy()
    stack[[0, 2, 3, 4], -8:] = 0
    assert np.array_equal(rows(open_field(imagej(tmp_path / "a.tif", stack))), stack)
    stack[1, -8:] = 0
    assert open_field(imagej(tmp_path / "a.tif", stack)).info_bar_rows == 8


@pytest.mark.parametrize("name", ["run.tif", "run.png"])
def test_a_lazy_stack_survives_a_change_of_folder(tmp_path, monkeypatch, name):
    for folder, values in zip("ab", SPOT, strict=False):
        (tmp_path / folder).mkdir()
        Image.fromarray(values).save(tmp_path / folder / name)
    monkeypatch.chdir(tmp_path / "a")
    u = open_field(name, chunks={})
    monkeypatch.chdir(tmp_path / "b")
    assert np.array_equal(rows(u), SPOT[:1])
