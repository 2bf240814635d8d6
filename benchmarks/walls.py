"""Runs between walls: beside their periodic twins, and beside py-pde at equal accuracy.

The Brusselator runs on a square with no-flux walls. The reference is a cosine expansion stepped by
SciPy, which shares nothing with either solver. py-pde gets a grid that only just matches our
error, and its compiled stepper is built outside the timing. It steps by Runge-Kutta near the limit
of stability; with Euler's method the error in time would dominate, and cost far more to remove.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import xarray as xr
from harness import Figure, best_times
from scipy import fft
from scipy.integrate import solve_ivp

import xpdeval as xe

LENGTH, END = 20.0, 5.0
PEER_CELLS = 260
RATES = {"u": "1*laplace(u) + 1 - 4*u + u**2*v", "v": "0.1*laplace(v) + 3*u - u**2*v"}
LAW = "u_t = u_xx + u_yy + 1 - 4*u + u^2*v; v_t = 0.1*v_xx + 0.1*v_yy + 3*u - u^2*v"

Error = Callable[[np.ndarray], float]


def centres(size: int) -> np.ndarray:
    return (np.arange(size) + 0.5) * LENGTH / size


def start(size: int) -> np.ndarray:
    x, y = np.ix_(*[np.pi * centres(size) / LENGTH] * 2)
    u = 1 + 0.3 * np.cos(2 * x) * np.cos(y) + 0.2 * np.cos(3 * y)
    return np.stack([u, 3 + 0.4 * np.cos(x) * np.cos(2 * y)])


def reference(size: int = 64) -> Error:
    """A function that gives the relative error of a last frame on any number of cells."""
    k = np.pi * np.arange(size) / LENGTH
    decay = np.multiply.outer([1.0, 0.1], k[:, None] ** 2 + k**2)

    def rates(_: float, flat: np.ndarray) -> np.ndarray:
        u, v = state = flat.reshape(2, size, size)
        diffusion = fft.idctn(-decay * fft.dctn(state, axes=(1, 2)), axes=(1, 2))
        return (diffusion + np.stack([1 - 4 * u + u * u * v, 3 * u - u * u * v])).ravel()

    run = solve_ivp(rates, (0, END), start(size).ravel(), t_eval=[END], rtol=1e-9, atol=1e-9)
    modes = fft.dctn(run.y.reshape(2, size, size), axes=(1, 2)) / (2 * size) ** 2

    def error(last: np.ndarray) -> float:
        basis = np.cos(np.outer(centres(last.shape[-1]), k)) * np.where(k > 0, 2, 1)
        exact = basis @ modes @ basis.T
        return float(np.linalg.norm(last - exact) / np.linalg.norm(exact))

    return error


def ours(size: int, rtol: float) -> Callable[[], np.ndarray]:
    coords = {dim: (dim, centres(size), {"cell_centred": 1}) for dim in "xy"}
    u0 = xr.Dataset({n: (("x", "y"), v) for n, v in zip("uv", start(size), strict=True)}, coords)

    def solve() -> np.ndarray:
        run = xe.simulate(LAW, u0, [0.0, END], bc="neumann", solver=xe.Solver(rtol=rtol))
        return np.stack([run.u[-1], run.v[-1]])

    return solve


def peer(size: int) -> Callable[[], np.ndarray]:
    import pde

    grid = pde.CartesianGrid([(0, LENGTH)] * 2, size)
    first = pde.FieldCollection([pde.ScalarField(grid, values) for values in start(size)])
    law = pde.PDE(RATES, bc={"derivative": 0})
    steps = np.ceil(END / (1.3 * (LENGTH / size) ** 2 / 4))
    solver = pde.solvers.base.SolverBase.from_name("runge-kutta", pde=law, backend="numba")
    stepper = solver.make_stepper(first, dt=END / steps)

    def solve() -> np.ndarray:
        state = first.copy()
        stepper(state, 0.0, END)
        return state.data

    return solve


def ripples(points: int, dims: str, *, periodic: bool) -> xr.DataArray:
    """A noisy solution of the heat equation, on a whole period or on a crop of one."""
    x = np.linspace(0, 2 * np.pi if periodic else 2, points, endpoint=False)
    t = xr.DataArray(np.linspace(0, 1, 11), dims="t")
    u = np.exp(-0.1 * len(dims) * t.assign_coords(t=t))
    for dim in dims:
        u = u * xr.DataArray(np.sin(x + 0.3), {dim: x})
    return u + 0.003 * np.random.default_rng(0).standard_normal(u.shape)


def run() -> Iterator[Figure]:
    for points, dims in ((256, "xy"), (48, "xyz")):
        laws = ["u_t = 0.1*∇²u", "u_t = 0.13*∇²u"]
        crop, whole = (ripples(points, dims, periodic=flag) for flag in (False, True))
        times = best_times(
            crop=partial(xe.evaluate, laws, crop),
            whole=partial(xe.evaluate, laws, whole),
            repeats=2,
        )
        work = f"Two heat equations on a noisy crop of {points}^{len(dims)} points"
        yield Figure(
            work, "a whole period", times["crop"] / times["whole"], "times the time", "at most 5"
        )
    error, mine, theirs = reference(), ours(64, 1e-3), peer(PEER_CELLS)
    accuracy = error(mine())
    assert accuracy < 1.1 * error(theirs()), "py-pde would do with fewer cells"
    times = best_times(ours=mine, peer=theirs, repeats=2)
    work = f"2-D Brusselator with walls to a relative error of {accuracy:.0e}, estimate included"
    yield Figure(work, "py-pde", times["peer"] / times["ours"], "times faster", "3")
