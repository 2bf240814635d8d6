import sys
import time

import numpy as np
import pytest
import xarray as xr

from xpdeval import FieldError, open_field, simulate, write_field

X = np.arange(16) * np.pi / 8
FIELD = xr.DataArray(
    np.exp(1j * np.arange(2 * 6 * 16).reshape(2, 6, 16)),
    {"run": ["a", "b"], "t": np.arange(6) / 4, "x": ("x", X, {"cell_centred": 1})},
    ("run", "t", "x"),
    name="psi",
    attrs={"units": "m"},
)


@pytest.fixture(params=["u.nc", "u.zarr"])
def path(request, tmp_path):
    if request.param.endswith("zarr"):
        pytest.importorskip("zarr")
    return tmp_path / request.param


@pytest.mark.parametrize(
    "field",
    [FIELD, FIELD.real.chunk(t=(1, 3, 2)), xr.Dataset({"a": FIELD.chunk(t=4), "b": FIELD.imag})],
)
def test_round_trip(path, field):
    write_field(field, path)
    xr.testing.assert_identical(open_field(path).compute(), field.compute())


def test_a_file_is_replaced_unless_the_field_was_read_from_it(path):
    write_field(FIELD.assign_attrs(periodic=True, solver={"dt": None}, note=None), path)
    write_field(FIELD.real, path)
    u = open_field(path)
    for made in (
        2 * u.isel(t=[0, 1]).compute(),
        u.pdeval.simulate("u_t = u_xx", bc="periodic"),
        simulate("u_t = u_xx", u.isel(t=0), [0, 1]),
    ):
        with pytest.raises(FileExistsError, match="also an input"):
            write_field(made, path)
        write_field(made, path.with_stem("other"))
    np.testing.assert_array_equal(open_field(path), FIELD.real)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
def test_a_store_with_groups_is_never_replaced(tmp_path, version):
    pytest.importorskip("zarr")
    FIELD.real.to_zarr(tmp_path / "lab.zarr", group="raw", zarr_format=version)
    with pytest.raises(FieldError, match="holds groups"):
        write_field(FIELD, tmp_path / "lab.zarr")
    np.testing.assert_array_equal(open_field(tmp_path / "lab.zarr" / "raw"), FIELD.real)


def test_a_read_only_file_is_kept(path):
    write_field(FIELD, path)
    path.chmod(0o555)
    with pytest.raises(PermissionError, match="read-only"):
        write_field(FIELD.real, path)
    path.chmod(0o755)
    np.testing.assert_array_equal(open_field(path), FIELD)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_an_interrupt_leaves_the_old_file_and_nothing_else(path, fault):
    def failing(block, block_id=None):
        if block_id[1] == 3:
            raise fault
        time.sleep(0.02)
        return block

    write_field(FIELD.real, path)
    lazy = FIELD.imag.chunk(t=1)
    with pytest.raises(fault):
        write_field(lazy.copy(data=lazy.data.map_blocks(failing, meta=np.empty((0, 0, 0)))), path)
    time.sleep(0.1)
    assert list(path.parent.iterdir()) == [path]
    np.testing.assert_array_equal(open_field(path), FIELD.real)


def test_other_things_are_not_replaced(tmp_path):
    pytest.importorskip("zarr")
    (tmp_path / "mine.zarr").mkdir()
    (tmp_path / "mine.zarr" / "thesis.tex").write_text("years")
    with pytest.raises(FieldError, match="not a Zarr store"):
        write_field(FIELD, tmp_path / "mine.zarr")
    with pytest.raises(FieldError, match=r"\.nc"):
        write_field(FIELD, tmp_path / "u.csv")


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ImportError, match=r"xpdeval\[zarr\]"):
        write_field(FIELD, tmp_path / "u.zarr")


def test_a_simulated_field_survives(path, tmp_path):
    start = xr.DataArray(np.sin(X), {"x": X}, name="u")
    times = np.linspace(0, 1, 7)
    solved = simulate("u_t = u_xx", start, times)
    solved.to_netcdf(tmp_path / "plain.nc")
    xr.testing.assert_identical(open_field(tmp_path / "plain.nc"), solved)
    write_field(simulate("u_t = u_xx", start, times, chunks={"t": 2}), path)
    np.testing.assert_allclose(open_field(path), np.exp(-times)[:, None] * np.sin(X), atol=1e-9)


def test_a_run_between_walls_does_not_inherit_the_period_of_its_start():
    start = xr.DataArray(np.cos(X), {"x": ("x", X, {"periodic_points": 16, "units": "m"})})
    assert simulate("u_t = u_xx", start, [0, 1], bc="neumann").x.attrs == {"units": "m"}
    assert start.x.attrs["periodic_points"] == 16
