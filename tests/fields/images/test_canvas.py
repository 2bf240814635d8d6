"""Frames of different sizes and magnifications, and unequal numbers of them, on one grid."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from xpdeval import open_field, write_field
from xpdeval.fields.errors import FieldError

tifffile = pytest.importorskip("tifffile")
pytestmark = pytest.mark.filterwarnings("error")


def scene(x, y):
    return np.cos(2e9 * np.pi * x / 160) * np.sin(2e9 * np.pi * y / 210 + 1)


def save(path, values, nm):
    resolution = (1000 / nm,) * 2
    options = {"imagej": True, "resolution": resolution, "metadata": {"unit": "um"}}
    tifffile.imwrite(path, values.T.astype("f4"), **options)
    return values.astype("f4")


def imaged(path, width, height, nm):
    return save(path, scene(*np.mgrid[:width, :height] * nm * 1e-9), nm)


@pytest.mark.parametrize("chunks", [None, {}])
def test_every_frame_shows_the_scene_where_the_grid_says(tmp_path, chunks):
    fine = imaged(tmp_path / "2P_a.tif", 60, 50, 10)
    imaged(tmp_path / "2P_b.tif", 41, 31, 25)
    nearly = imaged(tmp_path / "5P_a.tif", 30, 90, 10.03)
    u = open_field(tmp_path, chunks=chunks)
    assert (dict(u.sizes), u.dtype) == ({"spot": 2, "t": 2, "x": 101, "y": 90}, np.float32)
    assert u.file.values.tolist() == [["2P_a.tif", "5P_a.tif"], ["2P_b.tif", ""]]
    np.testing.assert_allclose(u.pixel_size, [[10e-9, 10.03e-9], [25e-9, np.nan]])
    assert u.count(["x", "y"]).values.tolist() == [[60 * 50, 30 * 90], [101 * 76, 0]]
    assert np.array_equal(u[0, 0, :60, :50], fine) and np.array_equal(u[0, 1, :30], nearly)
    assert abs(u[1, 0] - scene(u.x, u.y))[10:90, 10:66].max() < 0.01
    assert "interpolated 2P_b.tif by" in u.history and "1 absent" in u.history


def test_a_missing_pixel_stays_local_when_interpolated(tmp_path):
    values = imaged(tmp_path / "1.tif", 40, 40, 10).copy()
    values[20, 20] = np.nan
    save(tmp_path / "2.tif", values, 20)
    missing = np.argwhere(np.isnan(open_field(tmp_path).values[1]))
    assert (missing.min(), missing.max()) == (39, 41)


def test_stacks_keep_their_file_dim(tmp_path):
    for name, nm in (("a", 10), ("b", 20)):
        save(tmp_path / f"{name}.tif", np.random.default_rng(0).random((20, 24, 5)), nm)
    u = open_field(tmp_path)
    assert (u.file.values.tolist(), u.pixel_size.dims) == (["a", "b"], ("file", "t"))


def test_what_one_grid_cannot_hold_is_refused(tmp_path):
    imaged(tmp_path / "1.tif", 40, 40, 10)
    imaged(tmp_path / "2.tif", 40, 40, 50)
    with pytest.raises(FieldError, match=r"2\.tif has pixels of 5e-08 m and 1\.tif of 1e-08 m"):
        open_field(tmp_path)
    imaged(tmp_path / "2.tif", 40, 40, 40)
    with pytest.raises(FieldError, match=r"157×157.*max_pixels="):
        open_field(tmp_path, max_pixels=10_000)
    tifffile.imwrite(tmp_path / "2.tif", np.ones((40, 40), "u1"))
    with pytest.raises(FieldError, match=r"No pixel size .*2\.tif, but one is for 1\.tif"):
        open_field(tmp_path)


@pytest.mark.parametrize("first_absent", [False, True])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_such_a_field_is_prepared_described_and_saved(tmp_path, first_absent, suffix):
    if suffix == ".zarr":
        pytest.importorskip("zarr")
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 120)[:, None]
    for name, nm in {"2P_a": 10, "3P_a": 10, "3P_b": 18, "5P_a": 10}.items():
        pattern = 20 * gaussian_filter(rng.normal(size=(120, 100)), 2) + 20 * x
        save(tmp_path / f"{name}.tif", pattern + rng.normal(0, 0.5, pattern.shape), nm)
    u = open_field(tmp_path).isel(spot=[1, 0] if first_absent else [0, 1])
    ready = u.pdeval.level().pdeval.normalize()
    assert ready.dtype == np.float32 and (ready.isnull() == u.isnull()).all()
    for field in (u, ready):
        facts = field.pdeval.describe().set_index("property").value
        assert not facts["coherent"] and not facts["periodic"].any()
    padded = u.sel(spot=0).pdeval.describe().set_index("property").value
    assert padded["noise"] == pytest.approx(0.5, 0.1)
    write_field(ready, tmp_path / f"saved{suffix}")
    xr.testing.assert_equal(open_field(tmp_path / f"saved{suffix}"), ready)


def test_the_probe_looks_past_absent_frames(monkeypatch):
    monkeypatch.setattr("xpdeval.fields.probe._MOST_VALUES", 1)
    values = gaussian_filter(np.random.default_rng(0).normal(size=(2, 4, 300, 300)), (0, 0, 2, 2))
    values[0, 1:] = values[1, 2:] = np.nan
    coords = {"spot": [0, 1], "t": range(4), "x": range(300), "y": range(300)}
    u = xr.DataArray(values, coords).chunk(t=1)
    facts = u.pdeval.describe().set_index("property").value
    assert not facts["coherent"] and facts["std"] == pytest.approx(np.nanstd(values[1]))


def test_bars_of_different_heights_are_each_cut(tmp_path):
    rng = np.random.default_rng(0)
    for name, height, bar in (("1", 80, 10), ("2", 80, 16), ("3", 100, 7), ("4", 64, 0)):
        image = rng.integers(50, 200, (height, 90), "u1")
        image[height - bar :] = 0
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    assert open_field(tmp_path).isel(x=0).count("y").values.tolist() == [70, 64, 93, 64]


def test_real_frames_of_two_magnifications(shared):
    folder = shared / "measured/laser"
    u = open_field(folder)
    assert (u.dims, u.t.values.tolist()) == (("spot", "t", "x", "y"), [2, 3, 5])
    assert np.array_equal(u[1, 0, :1024, :884].T, tifffile.imread(folder / "2P_005.tif")[:884])
    facts = u.pdeval.describe().set_index("property").value
    assert not facts["coherent"] and not facts["periodic"].any()
