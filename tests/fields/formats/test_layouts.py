"""Files laid out as each benchmark's own generator or specification lays them out."""

import h5py
import numpy as np
import pytest

from xpdeval import FieldError, open_field

# As many frames as points, so that only the layout can tell the axes apart.
T, X, Y = np.arange(4) * 0.01, (np.arange(4) + 0.5) / 4, (np.arange(4) + 0.5) / 2
U = X + 1000 * T[:, None]
U2 = U[..., None] + 100 * Y


def test_pdebench_tensor(tmp_path):
    with h5py.File(tmp_path / "1D_Burgers.hdf5", "w") as file:
        file["tensor"] = np.float32([U, 2 * U, 3 * U])
        file["x-coordinate"], file["t-coordinate"] = np.float32(X), np.float32(np.arange(5) * 0.01)
        file.attrs["Nu"] = 0.1
    u = open_field(tmp_path / "1D_Burgers.hdf5")
    assert (u.dims, u.x.attrs, u.Nu) == (("member", "t", "x"), {"cell_centred": 1}, 0.1)
    assert f"Nu/pi = {0.1 / np.pi:.6g}" in u.history
    assert u.chunks
    np.testing.assert_allclose(u[1], 2 * (u.x + 1000 * u.t).T, rtol=1e-6)


def test_pdebench_flow(tmp_path):
    with h5py.File(tmp_path / "2D_CFD.hdf5", "w") as file:
        for name in ("density", "pressure", "Vx", "Vy"):
            file[name] = [U2]
        file["x-coordinate"], file["y-coordinate"], file["t-coordinate"] = X, Y, np.r_[T, 0.04]
    data = open_field(tmp_path / "2D_CFD.hdf5")
    assert set(data) == {"density", "pressure", "Vx", "Vy"}
    np.testing.assert_array_equal(data.Vx[0], U2)
    assert open_field(tmp_path / "2D_CFD.hdf5", variable="density").name == "density"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (U[..., None], U),
        (U2[..., None], U2),
        (np.stack([U2, -U2], axis=-1).swapaxes(1, 2), U2),
    ],
    ids=["diffusion-sorption", "shallow water", "diffusion-reaction"],
)
def test_pdebench_groups(tmp_path, stored, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for seed in (0, 1, 7):
            file[f"{seed:04}/data"] = stored + seed
            for dim, points in zip("txy"[: stored.ndim - 1], (T, X, Y), strict=False):
                file[f"{seed:04}/grid/{dim}"] = points
    u = open_field(tmp_path / "a.h5", variable="u")
    np.testing.assert_array_equal(u.sel(member=7), expected + 7)
    np.testing.assert_array_equal(
        open_field(tmp_path / "a.h5", group="0000", variable="u"), expected
    )
    assert u.x.attrs["cell_centred"] == 1


def test_the_well(tmp_path):
    def add(file, name, values, *, samples=True, times=True, dims=(True, True)):
        file[name] = values
        file[name].attrs.update(sample_varying=samples, time_varying=times, dim_varying=dims)

    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.attrs.update(grid_type="cartesian", n_spatial_dims=2, Reynolds=5e4)
        file["dimensions/time"], file["dimensions/x"], file["dimensions/y"] = [T, T], X, Y
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        add(file, "t0_fields/tracer", [U2, -U2])
        add(file, "t0_fields/depth", U2[0], samples=False, times=False)
        add(file, "t0_fields/profile", [U, U], dims=(True, False))
        add(file, "t0_fields/layers", [U2[:, :1], U2[:, :1]], dims=(False, True))
        add(file, "t1_fields/velocity", [U2[..., None] * [1, 2]] * 2)
        add(file, "t2_fields/D", [U2[..., None, None] * [[1, 2], [3, 4]]] * 2)
    data = open_field(tmp_path / "a.hdf5")
    assert data.tracer.dims == ("member", "t", "x", "y")
    assert (data.depth.dims, data.profile.dims[1:]) == (("x", "y"), ("t", "x"))
    assert data.layers.dims == ("member", "t", "y")
    np.testing.assert_array_equal(data.velocityY[1], 2 * U2)
    np.testing.assert_array_equal(data.DYX[0], 3 * U2)
    with h5py.File(tmp_path / "a.hdf5", "r+") as file:
        file.attrs["grid_type"] = "spherical"
    with pytest.raises(FieldError, match="spherical"):
        open_field(tmp_path / "a.hdf5")


def test_mdbench(tmp_path):
    system = np.stack([U2, -U2], axis=-1).transpose(1, 2, 0, 3)
    np.savez(tmp_path / "rd.npz", u=system, du=0 * system, t=T, x=X, y=Y)
    np.testing.assert_array_equal(open_field(tmp_path / "rd.npz").u1, -U2)
    assert list(open_field(tmp_path / "rd.npz", names="u,v")) == ["u", "v"]
    np.savez(tmp_path / "kdv.npz", u=U.T[..., None], du=U.T[..., None], t=T, x=X)
    np.testing.assert_array_equal(open_field(tmp_path / "kdv.npz"), U)


def test_storage_written_by_py_pde(tmp_path):
    pde = pytest.importorskip("pde")
    grid = pde.CartesianGrid([[0, 1], [0, 2]], [4, 4])

    def store(name, field):
        storage = pde.FileStorage(tmp_path / name, max_length=9)
        storage.start_writing(field)
        for time in T:
            storage.append(field + 1000 * time, time)
        storage.end_writing()
        storage.close()
        return open_field(tmp_path / name)

    x, y = np.moveaxis(grid.cell_coords, -1, 0)
    scalar = pde.ScalarField(grid, x + 100 * y, label="c")
    u = store("scalar.h5", scalar)
    assert (u.name, u.y.attrs) == ("c", {"cell_centred": 1, "periodic_points": 0})
    np.testing.assert_allclose(u, U2)
    np.testing.assert_allclose(u.y, Y)
    data = store("both.h5", pde.FieldCollection([scalar, pde.VectorField(grid, [x, y], label="w")]))
    assert list(data) == ["c", "wX", "wY"]
    np.testing.assert_allclose(data.wY[0], y)
    with pytest.raises(FieldError, match="PolarSymGrid"):
        store("polar.h5", pde.ScalarField(pde.PolarSymGrid(1, 4)))
