import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

from xpdeval import FieldError, open_field, write_field

T, X, Y = np.arange(5) * 0.1, np.arange(8) * 0.25 - 1, np.arange(6) * 0.5
U = X + 10 * T[:, None]
U2 = U[..., None] + 100 * Y
FIELD = xr.DataArray(U, {"t": T, "x": X}, name="u")


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array


def save_mat73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            array = np.ascontiguousarray(np.atleast_2d(array).T)
            if array.dtype.kind == "c":
                array = array.view([("real", "f8"), ("imag", "f8")])
            file[name] = array
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_zarr(path, arrays):
    group = pytest.importorskip("zarr").open_group(path, mode="w")
    for name, array in arrays.items():
        group.create_array(name, shape=np.shape(array), dtype=np.asarray(array).dtype)[...] = array


SAVERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.mat": savemat,
    "v73.mat": save_mat73,
    "a.h5": save_hdf5,
    "a.zarr": save_zarr,
}


@pytest.fixture(params=SAVERS)
def saved(request, tmp_path):
    def save(**arrays):
        SAVERS[request.param](tmp_path / request.param, arrays)
        return tmp_path / request.param

    return save


@pytest.mark.parametrize(
    "arrays",
    [
        {"usol": U.T + 1e-9j, "x": X[None], "t": T[:, None], "nu": 0.1, "u0": U[0]},
        {"uu": U, "xx": X.astype("f4"), "tt": T, "T": 0.4},
        {"u": U[:, ::-1], "x_grid": X[::-1], "dt": 0.1},
        {"u": U, "X": X + 0 * U, "T": T[:, None] + 0 * U},
        {"T": U, "x": X, "time": T},
    ],
)
def test_axes_are_found_by_name_and_length(saved, arrays):
    xr.testing.assert_allclose(open_field(saved(**arrays)), FIELD, atol=1e-12)


def test_equal_lengths_are_refused_until_dims_is_given(saved):
    path = saved(u=U[:, :5].T, x=X[:5], t=T)
    with pytest.raises(FieldError, match='dims="t,x" or dims="x,t"'):
        open_field(path)
    xr.testing.assert_allclose(open_field(path, dims="x,t"), FIELD[:, :5])


def test_meshes_settle_equal_lengths(saved):
    t, x = np.meshgrid(T, X[:5])
    xr.testing.assert_allclose(open_field(saved(u=x + 10 * t, x=x, t=t)), FIELD[:, :5])


def test_unknown_names_are_refused_until_named(saved):
    path = saved(a=T, b=X, c=U)
    with pytest.raises(FieldError, match=r"Pass x= with the name of an array \(a, b\)"):
        open_field(path)
    xr.testing.assert_allclose(open_field(path, t="a", x="b", variable="c"), FIELD)


def test_systems_ensembles_and_complex_fields(saved):
    data = open_field(saved(u=np.stack([U2, -U2]), v=np.stack([U2, U2]) * 1j, x=X, y=Y, t=T))
    assert data.u.dims == ("member", "t", "x", "y")
    np.testing.assert_array_equal(data.u[1], -U2)
    np.testing.assert_array_equal(data.v[0], 1j * U2)


def test_a_trailing_axis_is_not_taken_for_members(saved):
    path = saved(u=np.stack([U, -U], axis=-1), x=X, t=T)
    with pytest.raises(FieldError, match="no coordinate fits"):
        open_field(path)
    np.testing.assert_array_equal(open_field(path, dims="t,x,field", names="a,b").b, -U)


def test_a_static_field_is_read_on_request(saved):
    data = open_field(saved(u=U, depth=X**2, x=X, t=T), variable="u,depth")
    assert data.depth.dims == ("x",)


def test_truncated_files_name_the_file_and_the_cause(saved):
    path = saved(u=np.random.default_rng(0).random((5, 8)), x=X, t=T)
    damaged = next((path / "u" / "c").rglob("0/0")) if path.is_dir() else path
    damaged.write_bytes(damaged.read_bytes()[: damaged.stat().st_size * 2 // 3])
    with pytest.raises(FieldError, match=rf"{path.name}.*truncated"):
        open_field(path).compute()


@pytest.mark.parametrize("suffix", [".nc", ".mat", ".npz", ".npy", ".h5", ".xlsx", ".csv"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"just some words\n", "not a valid|no table"),
        (pickle.dumps(U), "pickle"),
        (b"<!DOCTYPE html><html>404", "web page"),
        (bytes(range(256)) * 4, "not a valid|binary|damaged"),
    ],
)
def test_wrong_files_name_the_file_and_the_cause(tmp_path, suffix, content, cause):
    (tmp_path / f"bad{suffix}").write_bytes(content)
    with pytest.raises(FieldError, match=rf"bad\{suffix}: .*({cause})"):
        open_field(tmp_path / f"bad{suffix}")


def test_nothing_is_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    objects = np.array([Touch()], dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", u=objects, x=X, t=T)
    np.savez(tmp_path / "b.npz", u=U, x=X, t=T, settings=objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(FieldError, match="pickled"):
            open_field(tmp_path / name)
    xr.testing.assert_allclose(open_field(tmp_path / "b.npz"), FIELD)
    assert not (tmp_path / "touched").exists()


def test_npy_needs_hints_and_is_lazy(tmp_path):
    np.save(tmp_path / "u.npy", np.asfortranarray(U.T))
    with pytest.raises(FieldError, match="dx="):
        open_field(tmp_path / "u.npy")
    with pytest.raises(FieldError, match="ambiguous"):
        open_field(tmp_path / "u.npy", dt=0.1, dx=0.25)
    u = open_field(tmp_path / "u.npy", dt=0.1, x=X)
    assert u.chunks
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(u))[3, ::-2], FIELD[3, ::-2])
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "t.npy", T)
    xr.testing.assert_allclose(open_field(tmp_path / "u.npy", t="t.npy", x="x.npy"), FIELD)
    xr.testing.assert_allclose(open_field(tmp_path), FIELD)
    (tmp_path / "u.npy").write_bytes((tmp_path / "u.npy").read_bytes()[:-8])
    with pytest.raises(FieldError, match="truncated"):
        open_field(tmp_path / "u.npy", dt=0.1, x=X)


def test_large_arrays_are_chunked_in_whole_frames(tmp_path):
    with h5py.File(tmp_path / "big.h5", "w") as file:
        file.create_dataset("u", (40, 3000, 4096), "f8", chunks=(1, 100, 4096))
    u = open_field(tmp_path / "big.h5", dims="run,t,x", dt=1, dx=1)
    assert u.data.chunksize == (1, 1000, 4096)


def test_groups_and_structs(tmp_path):
    runs = {"a": {"u": U, "x": X, "t": T}, "b": {"u": -U, "x": X, "t": T}}
    savemat(tmp_path / "s.mat", runs)
    save_hdf5(tmp_path / "s.h5", {f"{r}/{n}": a for r in runs for n, a in runs[r].items()})
    for name in ("s.mat", "s.h5"):
        with pytest.raises(FieldError, match="group="):
            open_field(tmp_path / name)
        xr.testing.assert_allclose(open_field(tmp_path / name, group="b"), -FIELD)


def test_mistakes_in_the_call(tmp_path):
    FIELD.to_netcdf(tmp_path / "u.nc")
    for hints, cause in [
        ({"variabel": "u"}, "Did you mean variable="),
        ({"variable": "w"}, "no single one of: u"),
        ({"dx": -1}, "positive"),
        ({"t": [0, 1]}, "has 2 values"),
    ]:
        with pytest.raises(FieldError, match=cause):
            open_field(tmp_path / "u.nc", **hints)
    with pytest.raises(FieldError, match="no such file"):
        open_field(tmp_path / "absent.nc")


@pytest.mark.parametrize("layout", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_netcdf_round_trip_and_truncation(tmp_path, layout):
    u = FIELD.interp(x=np.linspace(-1, 0.75, 300)).assign_attrs(units="K").rename(None)
    u.to_netcdf(tmp_path / "u.nc", format=layout, engine="netcdf4")
    xr.testing.assert_identical(open_field(tmp_path / "u.nc"), u)
    (tmp_path / "cut.nc").write_bytes((tmp_path / "u.nc").read_bytes()[:-2000])
    with pytest.raises(FieldError, match=r"cut\.nc.*truncated"):
        open_field(tmp_path / "cut.nc")


def test_netcdf_with_other_names(tmp_path):
    FIELD.T.rename(t="step", x="s").to_netcdf(tmp_path / "u.nc")
    with pytest.raises(FieldError, match="Pass x="):
        open_field(tmp_path / "u.nc")
    with pytest.raises(FieldError, match="Pass t="):
        open_field(tmp_path / "u.nc", x="s")
    xr.testing.assert_identical(open_field(tmp_path / "u.nc", t="step", x="s"), FIELD)
    loose = xr.Dataset({"u": (("n", "m"), U), "time": ("n", T), "x": ("m", X), "crs": 0})
    loose.to_netcdf(tmp_path / "v.nc")
    xr.testing.assert_allclose(open_field(tmp_path / "v.nc").drop_vars("crs"), FIELD)


@pytest.mark.parametrize("origin", [pd.Timestamp("2024-02-28"), pd.Timedelta(0)])
def test_stored_dates_and_durations_are_counted_in_the_given_unit(tmp_path, origin):
    u = FIELD.assign_coords(t=origin + pd.to_timedelta(np.arange(5) * 6, "min"))
    u.to_netcdf(tmp_path / "u.nc")
    np.testing.assert_array_equal(open_field(tmp_path / "u.nc").t, u.t)
    np.testing.assert_allclose(open_field(tmp_path / "u.nc", time_unit="h").t, T)


def test_a_large_netcdf_file_is_lazy(tmp_path, monkeypatch):
    monkeypatch.setattr("xpdeval.fields.formats.labelled.CHUNK_BYTES", 1)
    FIELD.T.to_netcdf(tmp_path / "u.nc")
    u = pickle.loads(pickle.dumps(open_field(tmp_path / "u.nc")))
    assert u.chunks
    xr.testing.assert_identical(u.compute(), FIELD)


def test_files_are_joined_in_time(tmp_path):
    for number, frames in ((9, slice(3)), (10, slice(2, None))):
        write_field(FIELD[frames], tmp_path / f"part{number}.nc")
    (tmp_path / "notes.txt").write_text("a restarted run")
    xr.testing.assert_identical(open_field(tmp_path), FIELD)
    write_field(FIELD[1:3], tmp_path / "part11.nc")
    with pytest.raises(FieldError, match="overlap"):
        open_field(tmp_path / "part*.nc")


def test_files_are_joined_as_members_or_variables(tmp_path):
    for name, field in {"run10": -FIELD, "run9": FIELD, "v": FIELD.rename("v")}.items():
        write_field(field, tmp_path / f"{name}.nc")
    runs = open_field(tmp_path / "run*.nc")
    assert runs.file.values.tolist() == ["run9", "run10"]
    np.testing.assert_array_equal(runs, [U, -U])
    assert list(open_field([tmp_path / "run9.nc", tmp_path / "v.nc"])) == ["u", "v"]
    write_field(FIELD[:, 1:], tmp_path / "run11.nc")
    padded = open_field(tmp_path / "run*.nc").sel(run="run11")
    np.testing.assert_array_equal(padded.dropna("x"), U[:, 1:])


def test_a_file_per_frame(tmp_path):
    for step, frame in zip((0, 5, 10, 15, 100), U, strict=True):
        pd.DataFrame({"x": X, "u": frame}).to_csv(tmp_path / f"run2_step{step}.csv", index=False)
        np.save(tmp_path / f"u{step}.npy", frame)
    assert open_field(tmp_path / "*.csv").t.values.tolist() == [0, 5, 10, 15, 100]
    xr.testing.assert_allclose(open_field(tmp_path / "*.csv", dt=0.1), FIELD)
    xr.testing.assert_allclose(open_field(tmp_path / "*.npy", t=T, x=X), FIELD)
    with pytest.raises(FieldError, match="several formats"):
        open_field(tmp_path)


def test_images_go_to_their_reader(tmp_path):
    image = pytest.importorskip("PIL.Image")
    for number in (9, 10):
        pixels = np.random.default_rng(number).integers(0, 255, (6, 8), dtype="u1")
        image.fromarray(pixels).save(tmp_path / f"pulse_{number}.png")
    (tmp_path / "notes.txt").write_text("two frames")
    assert dict(open_field(tmp_path, pixel_size=1e-6).sizes) == {"t": 2, "x": 8, "y": 6}


def test_the_public_mat_files(shared):
    burgers = open_field(shared / "data" / "burgers.mat")
    assert (burgers.shape, burgers.dtype) == ((101, 256), float)
    np.testing.assert_allclose(burgers[0], np.exp(-((burgers.x + 2) ** 2)), atol=1e-9)
    ks = open_field(shared / "data" / "kuramoto_sivishinky.mat")
    assert ks.shape == (251, 1024)
    assert (float(ks.x[-1]), float(ks.t[1])) == pytest.approx((32 * np.pi, 0.4))


def test_cells_and_arrays_of_structs_in_both_versions(tmp_path):
    cell, runs = np.empty(2, object), np.zeros(2, [("u", object)])
    for i, sign in enumerate((1, -1)):
        cell[i] = runs["u"][i] = sign * U
    savemat(tmp_path / "v5.mat", {"x": X, "t": T, "c": cell, "s": runs})
    save_mat73(tmp_path / "v73.mat", {"x": X, "t": T, "#refs#/a": U, "#refs#/b": -U, "w": U})
    with h5py.File(tmp_path / "v73.mat", "r+") as file:
        for name in ("c", "s/u"):
            file.create_dataset(name, (2, 1), h5py.ref_dtype)
            file[name][0, 0], file[name][1, 0] = file["#refs#/a"].ref, file["#refs#/b"].ref
        for name, kind in {"c": "cell", "s": "struct", "w": "datetime"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    for path in (tmp_path / "v5.mat", tmp_path / "v73.mat"):
        np.testing.assert_array_equal(open_field(path, variable="c2"), -U)
        xr.testing.assert_allclose(open_field(path, group="s2"), -FIELD)
        with pytest.raises(FieldError, match="no single one"):
            open_field(path, variable="w")


def test_a_mesh_of_space_alone_settles_only_what_it_can(tmp_path):
    x, y = np.meshgrid(X[:5], Y[:5])
    savemat(tmp_path / "a.mat", {"u": (x + 100 * y)[..., None] + 10 * T, "X": x, "Y": y, "t": T})
    with pytest.raises(FieldError, match="ambiguous"):
        open_field(tmp_path / "a.mat")
    u = (x + 100 * y)[..., None] + 10 * T[:4]
    savemat(tmp_path / "a.mat", {"u": u, "X": x, "Y": y, "t": T[:4]})
    np.testing.assert_allclose(open_field(tmp_path / "a.mat"), U2[:4, :5, :5])


@pytest.mark.parametrize(
    ("stated", "hours"), [("weeks", 168), ("Years", 8766), ("µs", 1 / 3.6e9), ("hrs", 1), ("1", 1)]
)
def test_a_stated_unit_of_time_is_converted(tmp_path, stated, hours):
    FIELD.assign_coords(t=("t", T, {"units": stated})).to_netcdf(tmp_path / "u.nc")
    np.testing.assert_allclose(open_field(tmp_path / "u.nc", time_unit="h").t, T * hours)


@pytest.mark.parametrize("stated", ["pulses", "months"])
def test_a_unit_that_is_no_duration_is_not_relabelled(tmp_path, stated):
    FIELD.assign_coords(t=("t", T, {"units": stated})).to_netcdf(tmp_path / "u.nc")
    with pytest.raises(FieldError, match=f"'{stated}', which cannot be converted"):
        open_field(tmp_path / "u.nc", time_unit="h")
