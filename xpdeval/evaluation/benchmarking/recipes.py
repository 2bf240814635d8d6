"""How each built-in problem is made. Any change to their data needs a new `catalogue.VERSION`."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from xpdeval.simulation.simulate import simulate
from xpdeval.solvers.settings import Solver

_TAU = 2 * math.pi


@dataclass(frozen=True)
class Recipe:
    """A law on a square box, started from `mean` plus `modes` waves of joint rms `amplitude`."""

    truth: str
    duration: float
    length: float = _TAU
    points: int = 128
    frames: int = 81
    modes: int = 4
    mean: float = 0.0
    amplitude: float = 0.5
    boundary: str = "periodic"
    dims: tuple[str, ...] = ("x",)
    fields: tuple[str, ...] = ("u",)
    chaotic: bool = False
    rtol: float = 1e-9
    #: The closed law that makes the data, if the truth takes the velocity as given.
    vorticity_law: str = ""

    def runs(self) -> xr.Dataset:
        """The data as member 0, and the held-out runs after it."""
        x = np.linspace(0, self.length, self.points, endpoint=self.boundary != "periodic")
        t = np.linspace(0, self.duration, self.frames)
        members, dims = range(3 if len(self.dims) == 1 else 2), ("member", *self.dims)
        evolved = self.fields[:1] if self.vorticity_law else self.fields
        start = xr.Dataset(coords=dict.fromkeys(self.dims, x))
        for at, name in enumerate(evolved):
            start[name] = dims, [self._start(x, 1 + member + 3 * at) for member in members]
        if self.truth.startswith("u_tt"):
            start["u_t"] = 0 * start.u
        law = self.vorticity_law or self.truth
        solved = simulate(law, start, t, bc=self.boundary, solver=Solver(rtol=self.rtol))
        order = ("member", "t", *self.dims)
        values = [solved[name].transpose(*order).values for name in evolved]
        if self.vorticity_law:
            values += _velocity(values[0], self.length)
        # Built afresh, since `simulate` notes the law in the attrs.
        fields = {name: (order, each) for name, each in zip(self.fields, values, strict=True)}
        return xr.Dataset(fields, {"t": t} | dict.fromkeys(self.dims, x))

    def _start(self, x: np.ndarray, index: int) -> np.ndarray:
        """Phases come from a Weyl sequence: irregular, but with no random stream to drift."""
        angles = np.meshgrid(*[x * _TAU / self.length] * len(self.dims), indexing="ij")
        lattice = itertools.product(range(-self.modes, self.modes + 1), repeat=len(self.dims))
        waves = [k for k in lattice if k > (0,) * len(k) and math.hypot(*k) <= self.modes]
        total = np.zeros_like(angles[0])
        for n, k in enumerate(waves, 1):
            angle, phase = np.tensordot(k, angles, 1), _TAU * n * (n + index) * index * 2**0.5
            if self.boundary == "periodic":
                wave = np.cos(angle + phase)
            else:
                shape = np.sin if self.boundary == "dirichlet" else np.cos
                wave = np.cos(phase) * shape(angle / 2)
            total += wave / math.hypot(*k) ** 0.5
        return self.mean + self.amplitude * total / np.sqrt(np.mean(total**2))


def _velocity(w: np.ndarray, length: float) -> list[np.ndarray]:
    """(psi_y, -psi_x), where ∇²psi = -w."""
    k = _TAU * np.fft.fftfreq(w.shape[-1], length / w.shape[-1])
    squared = k[:, None] ** 2 + k**2
    psi = np.fft.fft2(w) / np.where(squared, squared, np.inf)
    return [np.fft.ifft2(1j * factor * psi).real for factor in (k, -k[:, None])]


_plane = partial(Recipe, dims=("x", "y"), points=48, frames=36, modes=3)
_walled = partial(Recipe, points=65, modes=6)

RECIPES = {
    "advection": Recipe("u_t = -0.8*u_x", 4, modes=5),
    "heat": _walled("u_t = 0.2*u_xx", 3, boundary="dirichlet"),
    # A tighter tolerance takes minutes between walls.
    "wave": _walled("u_tt = 0.64*u_xx", 6, boundary="dirichlet", rtol=1e-8),
    "burgers": Recipe("u_t = -u*u_x + 0.1*u_xx", 2, modes=3),
    "kdv": Recipe("u_t = -6*u*u_x - u_xxx", 3, length=30, points=192, amplitude=0.2),
    "kuramoto_sivashinsky": Recipe(
        "u_t = -u*u_x - u_xx - u_xxxx",
        40,
        length=36,
        points=192,
        frames=201,
        modes=6,
        amplitude=1.2,
        chaotic=True,
    ),
    "allen_cahn": _walled("u_t = 0.1*u_xx + u - u^3", 3, boundary="neumann"),
    "cahn_hilliard": Recipe(
        "u_t = (u^3 - u)_xx - 0.5*u_xxxx", 6, length=20, modes=5, amplitude=0.3
    ),
    "fisher": _walled("u_t = 0.1*u_xx + u - u^2", 3, mean=0.3, amplitude=0.1, boundary="neumann"),
    "porous_medium": Recipe("u_t = 0.1*(u^2)_xx", 2, modes=3, mean=1, amplitude=0.3),
    # The real and imaginary parts, since few methods take complex data.
    "schrodinger": Recipe(
        "u_t = -0.5*v_xx - u^2*v - v^3; v_t = 0.5*u_xx + u^3 + u*v^2", 2, modes=2, fields=("u", "v")
    ),
    "variable_advection": Recipe("u_t = -u_x - 0.5*sin(x)*u_x + 0.05*u_xx", 3),
    "fitzhugh_nagumo": Recipe(
        "u_t = 0.1*u_xx + u - u^3 - v; v_t = 0.05*v_xx + 0.4*u - 0.2*v", 5, fields=("u", "v")
    ),
    "advection_diffusion": _plane("u_t = -0.5*u_x + 0.3*u_y + 0.05*u_xx + 0.1*u_yy", 2),
    "reaction_diffusion": _plane(
        "u_t = 0.1*∇²u + u - u^3 - u*v^2 + u^2*v + v^3; "
        "v_t = 0.1*∇²v + v - u^3 - u*v^2 - u^2*v - v^3",
        1.5,
        modes=2,
        amplitude=0.4,
        fields=("u", "v"),
    ),
    "swift_hohenberg": _plane("u_t = -0.7*u - 2*∇²u - ∇⁴u - u^3", 4, length=16, amplitude=0.3),
    "navier_stokes": _plane(
        "w_t = -u*w_x - v*w_y + 0.05*∇²w",
        2,
        points=40,
        frames=31,
        amplitude=1,
        fields=("w", "u", "v"),
        vorticity_law="w_t = -psi_y*w_x + psi_x*w_y + 0.05*∇²w; ∇²psi = -w",
    ),
}
