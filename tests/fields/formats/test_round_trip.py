"""Random fields, written by each format's own library, come back from `open_field` unchanged."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.io import savemat

from xpdeval import open_field


@st.composite
def fields(draw):
    """With lengths that differ, since bare arrays are matched to their axes by length."""
    shape = tuple(draw(st.lists(st.integers(2, 6), min_size=2, max_size=3, unique=True)))
    dims = ("t", "x", "y")[: len(shape)]
    dtype = draw(st.sampled_from(["f4", "f8", "c16"]))
    numbers = st.sampled_from([0.0, np.nan]) | st.integers(-(10**6), 10**6).map(lambda n: n / 64)
    values = draw(arrays(dtype, shape, elements=numbers, fill=st.nothing()))
    values.flat[0] = 1
    if dtype == "c16":
        # One value anywhere is enough to make a field complex.
        values.flat[draw(st.integers(0, values.size - 1))] = 2 - 3000j
    length = draw(st.sampled_from(["m", "mm", "µm"]))
    units = {"t": draw(st.sampled_from(["s", "h"])), "x": length, "y": length}
    coords = {
        dim: (dim, (draw(st.integers(-2, 2)) + np.arange(size)) / 4, {"units": units[dim]})
        for dim, size in zip(dims, shape, strict=True)
    }
    u = xr.DataArray(values, coords, dims, name="u", attrs={"units": "K"})
    u.encoding["block"] = tuple(draw(st.integers(1, size)) for size in shape)
    return u


def parts(u):
    return [(a.name, a, a.encoding.get("block", a.shape)) for a in (u, *u.coords.values())]


def netcdf(path, u):
    with netCDF4.Dataset(path, "w", auto_complex=True) as file:
        for dim, size in u.sizes.items():
            file.createDimension(dim, size)
        for name, a, block in parts(u):
            variable = file.createVariable(name, a.dtype, a.dims, chunksizes=block)
            variable[:] = a.values if a.dtype.kind == "c" else np.ma.masked_invalid(a.values)
            variable.setncatts(a.attrs)


def zarr_store(path, u):
    version = 2 if "2" in path.name else 3
    group = pytest.importorskip("zarr").open_group(path, mode="w", zarr_format=version)
    for name, a, block in parts(u):
        options = {"attributes": a.attrs}
        if version == 2:
            options = {"attributes": {**a.attrs, "_ARRAY_DIMENSIONS": a.dims}}
        elif "bare" not in path.name:
            options["dimension_names"] = a.dims
        group.create_array(name, data=a.values, chunks=block, **options)


def hdf5(path, u):
    with h5py.File(path, "w") as file:
        for name, a, block in parts(u):
            file.create_dataset(name, data=a.values, chunks=block).attrs.update(a.attrs)


def mat73(path, u):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, a, _ in parts(u):
            values = np.ascontiguousarray(np.atleast_2d(a.values).T)
            if values.dtype.kind == "c":
                values = values.view([("real", "f8"), ("imag", "f8")])
            file.create_dataset(name, data=values, chunks=True).attrs["MATLAB_class"] = b"double"
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def npy_files(path, u):
    path.mkdir()
    for name, a, _ in parts(u):
        np.save(path / name, a.values)


def table(u):
    headers = {name: f"{name} ({a.units})" for name, a, _ in parts(u)}
    return u.to_dataframe().reset_index().rename(columns=headers)


def workbook(path, u):
    book, rows = pytest.importorskip("openpyxl").Workbook(), table(u)
    book.active.append(list(rows))
    for row in rows.to_dict("split")["data"]:
        book.active.append([None if v != v else str(v) if type(v) is complex else v for v in row])
    book.save(path)


WITH_UNITS = {
    "a.nc": netcdf,
    "v2.zarr": zarr_store,
    "v3.zarr": zarr_store,
    "bare.zarr": zarr_store,
    "a.h5": hdf5,
    "a.csv": lambda path, u: table(u.astype(np.result_type(u, "f8"))).to_csv(path, index=False),
    "a.xlsx": workbook,
}
WRITERS = WITH_UNITS | {
    "v5.mat": lambda path, u: savemat(path, {name: a.values for name, a, _ in parts(u)}),
    "v73.mat": mat73,
    "a.npz": lambda path, u: np.savez(path, **{name: a.values for name, a, _ in parts(u)}),
    "npy": npy_files,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(u=fields())
def test_a_field_comes_back_unchanged(tmp_path_factory, name, u):
    path = tmp_path_factory.mktemp("field") / name
    WRITERS[name](path, u)
    found = open_field(path)
    xr.testing.assert_equal(found, u)
    if name in WITH_UNITS:
        assert found.units == u.units
        assert [found[dim].units for dim in u.dims] == [u[dim].units for dim in u.dims]
