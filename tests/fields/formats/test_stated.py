"""What array files state beside their values: gaps, packing, units, grids and parameters."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from scipy.io import savemat

from xpdeval import FieldError, evaluate, open_field
from xpdeval.fields.preparation.frames import probed
from xpdeval.simulation.boundary import resolve_boundary

T, X = np.arange(5) * 0.25, np.arange(8) * 0.5
U = X - 2 * T[:, None]
FIELD = xr.DataArray(U, {"t": T, "x": X}, name="u")


def save_hdf5(path, arrays, **attrs):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array).attrs.update(attrs.get(name, {}))


def save_netcdf(path, values, kind="f4", times=T, units="s", **attrs):
    with netCDF4.Dataset(path, "w") as file:
        for dim, size, points in (("t", len(T), times), ("x", len(X), X)):
            file.createDimension(dim, size)
            file.createVariable(dim, "f8", (dim,))[: len(points)] = points
        file["t"].units = units
        file.createVariable("u", kind, ("t", "x")).setncatts(attrs)
        file["u"][: len(values)] = values


SAVERS = {"a.npz": lambda path, a: np.savez(path, **a), "a.mat": savemat, "a.h5": save_hdf5}


@pytest.fixture(params=SAVERS)
def saved(request, tmp_path):
    def save(**arrays):
        SAVERS[request.param](tmp_path / request.param, arrays)
        return tmp_path / request.param

    return save


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("xpdeval.fields.formats.labelled.CHUNK_BYTES", 1)


@pytest.mark.parametrize(
    ("values", "kind", "attrs"),
    [
        (np.ma.masked_equal(U, 1), "f4", {}),
        (np.ma.masked_equal(U, 1), "i2", {"scale_factor": 0.01}),
        (np.ma.masked_equal(U, 1), "i4", {}),
        (U[:3], "f8", {}),
        (U[:3], "f8", {"missing_value": 1.0}),
        (U, "f4", {"valid_range": np.float32([-1, 2])}),
        (U, "i2", {"valid_max": np.int16(200), "scale_factor": 0.01, "add_offset": 1.0}),
    ],
)
def test_netcdf_has_the_gaps_that_its_library_sees(tmp_path, any_size, values, kind, attrs):
    save_netcdf(tmp_path / "a.nc", values, kind, **attrs)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        expected = file["u"][:].astype(float).filled(np.nan)
    assert np.isnan(expected).any()
    for hints in ({}, {"dims": "t,x"}):
        np.testing.assert_array_equal(open_field(tmp_path / "a.nc", **hints), expected)


def test_frames_that_a_run_never_reached_are_left_out(tmp_path):
    save_netcdf(tmp_path / "a.nc", U[:3], times=T[:3])
    xr.testing.assert_equal(open_field(tmp_path / "a.nc"), FIELD[:3])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("fill", [0, -99])
def test_zarr_keeps_the_gaps_that_xarray_packed(tmp_path, version, fill):
    pytest.importorskip("zarr")
    u = FIELD.where(FIELD != 1)
    packing = {"dtype": "i2", "scale_factor": 0.25, "add_offset": -9.0, "_FillValue": fill}
    u.to_dataset().assign(v=u).to_zarr(
        tmp_path / "a.zarr", zarr_format=version, consolidated=version == 2, encoding={"u": packing}
    )
    for array in open_field(tmp_path / "a.zarr").values():
        xr.testing.assert_equal(array, u)


def test_hdf5_is_unpacked_and_keeps_its_units(tmp_path):
    arrays = {"u": np.int16(np.where(U == 1, -9999, 4 * U)), "x": X, "t": 3600 * T}
    packing = {"scale_factor": 0.25, "_FillValue": np.int16(-9999)}
    save_hdf5(tmp_path / "a.h5", arrays, u=packing, t={"units": np.bytes_("s")})
    xr.testing.assert_allclose(open_field(tmp_path / "a.h5", time_unit="h"), FIELD.where(U != 1))


def test_units_survive_dims_and_may_be_in_a_name(tmp_path):
    save_netcdf(tmp_path / "a.nc", U, times=3600 * T)
    np.savez(tmp_path / "a.npz", u=U, x=X, time_s=3600 * T)
    for name in ("a.nc", "a.npz"):
        xr.testing.assert_allclose(open_field(tmp_path / name, dims="t,x", time_unit="h"), FIELD)


@pytest.mark.parametrize("since", ["years since 2000-01-01", "months since 2000", "s since start"])
def test_times_that_make_no_dates_stay_numbers(tmp_path, since):
    save_netcdf(tmp_path / "a.nc", U, units=since)
    u = open_field(tmp_path / "a.nc")
    xr.testing.assert_equal(u, FIELD)
    assert u.t.units == since.split()[0]


@pytest.mark.parametrize("name", ["a.nc", "a.zarr", "a.h5"])
def test_a_wrong_group_or_a_moved_file_is_not_damage(tmp_path, monkeypatch, any_size, name):
    monkeypatch.chdir(tmp_path)
    save_netcdf("a.nc", U)
    save_hdf5("a.h5", {"u": U, "x": X, "t": T})
    FIELD.to_zarr("a.zarr", consolidated=False)
    with pytest.raises(FieldError, match="group") as refusal:
        open_field(name, group="absent")
    assert "damaged" not in str(refusal.value)
    u = open_field(name)
    monkeypatch.chdir(tmp_path.parent)
    xr.testing.assert_equal(u.compute(), FIELD)


def test_dedalus(tmp_path):
    z = np.arange(8.0) ** 2
    b = U[..., None] + z
    with h5py.File(tmp_path / "a.h5", "w") as file:
        scales = {
            "sim_time": T,
            "wall_time": 9 + T,
            "x_hash_0a": X,
            "z_hash_1b": z,
            "constant": [0],
        }
        for name, points in scales.items():
            file.create_dataset(f"scales/{name}", data=points).make_scale(name.split("_hash")[0])
        for name, values, axes in (
            ("b", b, ["x_hash_0a", "z_hash_1b"]),
            ("u", np.stack([b, -b], 1), [None, "x_hash_0a", "z_hash_1b"]),
            ("mean", b.mean(1, keepdims=True), ["constant", "z_hash_1b"]),
        ):
            task = file.create_dataset(f"tasks/{name}", data=values)
            task.dims[0].label = "t"
            for i, scale in [(0, "sim_time"), (0, "wall_time"), *enumerate(axes, 1)]:
                if scale:
                    task.dims[i].attach_scale(file["scales"][scale])
    for hints in ({}, {"group": "tasks"}):
        data = open_field(tmp_path / "a.h5", **hints)
        expected = xr.DataArray(b, {"t": T, "x": X, "z": z})
        xr.testing.assert_equal(data.b, expected)
        xr.testing.assert_equal(data.uZ, -expected)
        xr.testing.assert_equal(data["mean"], expected.mean("x"))


def test_a_staggered_field_is_not_put_on_the_wrong_points(saved):
    path = saved(u=U, v=-U, x=X, xf=X + 0.25, t=T)
    with pytest.raises(FieldError, match="xf lies half a step from x"):
        open_field(path)
    np.testing.assert_array_equal(open_field(path, variable="v", x="xf").x, X + 0.25)


def test_a_staggered_field_is_not_dropped_in_silence(tmp_path):
    v = FIELD.assign_coords(x=X + 0.25)
    xr.Dataset({"u": FIELD, "v": v.rename(x="xf")}).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(FieldError, match=r"v .*xf.* other points"):
        open_field(tmp_path / "a.nc", variable="u,v")
    assert "left out v" in open_field(tmp_path / "a.nc").history
    xr.testing.assert_equal(open_field(tmp_path / "a.nc", variable="v", x="xf"), v)


def test_a_mesh_is_a_mesh_throughout(saved):
    bent = X + 0 * U
    bent[2, 3] += 0.2
    with pytest.raises(FieldError, match="varies along more than one axis"):
        open_field(saved(u=U, mesh=bent, t=T), x="mesh")


def test_flattened_points(saved):
    order = np.random.default_rng(0).permutation(U.size)[:, None]
    x, t, u = (a.ravel()[order] for a in (*np.meshgrid(X, T), U))
    xr.testing.assert_equal(open_field(saved(x_star=x, t_star=t, u=u, nu=0.1)), FIELD)
    xr.testing.assert_equal(open_field(saved(x=x, t=t, u=1j * u, v=u)).u, 1j * FIELD)
    path = saved(X_star=np.hstack([x, t]), u_star=u)
    with pytest.raises(FieldError, match='dims="x,t"'):
        open_field(path)
    xr.testing.assert_equal(open_field(path, dims="x,t"), FIELD)
    assert open_field(saved(x=x + order / 999, t=t + order / 999, u=u)).dims == ("sample",)


@pytest.mark.parametrize("size", [8, 5])
def test_matlab_frames_in_a_cell_or_in_structs(tmp_path, size):
    cell, structs = np.empty(5, object), np.zeros(5, [(name, object) for name in "utx"])
    for i, frame in enumerate(U[:, :size]):
        cell[i], structs[i] = frame, (frame, T[i], X[:size])
    for contents in ({"u": cell, "x": X[:size], "t": T}, {"snapshots": structs}):
        savemat(tmp_path / "a.mat", contents)
        xr.testing.assert_equal(open_field(tmp_path / "a.mat"), FIELD[:, :size])


def test_matlab_73_frames_in_a_cell(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["x"], file["t"] = X[:, None], T[:, None]
        cell = file.create_dataset("u", (5, 1), h5py.ref_dtype)
        cell.attrs["MATLAB_class"] = b"cell"
        for i, frame in enumerate(U):
            cell[i, 0] = file.create_dataset(f"#refs#/{9 - i}", data=frame[None]).ref
    with open(tmp_path / "a.mat", "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    xr.testing.assert_equal(open_field(tmp_path / "a.mat"), FIELD)


@pytest.mark.parametrize("kind", ["PERIODIC", "WALL"])
def test_the_well_states_boundaries_and_parameters(tmp_path, kind):
    t, x = np.linspace(0, 1, 21), np.arange(32) * np.pi / 16
    p = np.exp(-0.1 * t[:, None]) * np.sin(x)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["dimensions/time"], file["dimensions/x"] = t, x
        file["dimensions"].attrs["spatial_dims"] = ["x"]
        file.create_dataset("t0_fields/p", data=[p, 2 * p]).attrs.update(
            sample_varying=True, time_varying=True
        )
        file.create_dataset("scalars/nu", data=[0.1, 0.2]).attrs["sample_varying"] = True
        file.create_group("boundary_conditions/a").attrs.update(associated_dims="x", bc_type=kind)
    found = open_field(tmp_path / "a.h5")
    assert (found.nu.dims, found.nu.values.tolist()) == (("member",), [0.1, 0.2])
    assert f"boundary in x: {kind.lower()}" in found.history
    for field, periodic in ((found, kind == "PERIODIC"), (found[..., :20], False)):
        assert (
            resolve_boundary("auto", ("x",), ["u"], probed(field, None)).periodic["x"] == periodic
        )
    assert evaluate("u_t = 0.1*u_xx", found, metrics=["nmse"]).value.max() < 1e-6


@pytest.mark.parametrize("components", [(2, 2), (4,)])
def test_a_tensor_of_the_well_without_its_constant_axis(tmp_path, components):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["dimensions/time"], file["dimensions/x"], file["dimensions/y"] = T, X, X[:3]
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        file.create_dataset("t0_fields/p", data=np.ones((5, 8, 3))).attrs["time_varying"] = True
        file["t2_fields/S"] = np.multiply.outer(U, np.arange(4).reshape(components))
        file["t2_fields/S"].attrs.update(time_varying=True, dim_varying=[True, False])
    xr.testing.assert_equal(open_field(tmp_path / "a.h5").SYX, 2 * FIELD)


@pytest.mark.parametrize(
    ("labels", "names"), [(["v", None], "vu"), (["X", "Y"], "XY"), (["x", "y"], "uy")]
)
def test_py_pde_fields_keep_their_labels(tmp_path, labels, names):
    pde = pytest.importorskip("pde")
    state = pde.FieldCollection(
        [pde.ScalarField(pde.UnitGrid([8]), k) for k in (1, 2)], labels=labels
    )
    storage = pde.FileStorage(tmp_path / "a.h5")
    storage.start_writing(state)
    for time in T:
        storage.append(state, time)
    storage.end_writing()
    storage.close()
    data = open_field(tmp_path / "a.h5")
    assert [float(data[name].mean()) for name in names] == [1, 2]
