"""Scoring a candidate, error estimate included, beside exponax only solving it.

exponax runs ETDRK4 in float64, compiled and vectorised. Errors are measured against a converged
solution. Each problem is timed with default settings beside exponax at one step a frame, and then
at `rtol=1e-6` beside exponax with the fewest steps a frame that meet it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import exponax
import jax
import numpy as np
import xarray as xr
from harness import Figure, best_times

import xpdeval as xe
from xpdeval import examples

jax.config.update("jax_enable_x64", True)

MEMBERS = 32
CONVERGED = xe.Solver(rtol=1e-9)
# As exponax has it, with no u_xxyy.
KS_2D = "u_t = -0.5*(u_x^2 + u_y^2) - u_xx - u_yy - u_xxxx - u_yyyy"


def run() -> Iterator[Figure]:
    yield from _ring(1024, "at least 4")
    yield from _ring(96, "at least 1")
    yield from _square()
    yield from _turbulence()


def _ring(points: int, target: str) -> Iterator[Figure]:
    x = np.arange(points) * examples.LENGTH / points
    shifts = np.random.default_rng(0).random((2, MEMBERS, 1))
    first, second = 2 * np.pi * (x / examples.LENGTH * [[[1]], [[2]]] + shifts)
    starts = xr.DataArray(np.cos(first) + 0.5 * np.cos(second), {"x": x}, ("member", "x"))
    data = xe.simulate(examples.TRUTH, starts, np.linspace(0, 50, 1001))

    def stepper(dt: float) -> exponax.BaseStepper:
        return exponax.stepper.KuramotoSivashinskyConservative(
            1,
            examples.LENGTH,
            points,
            dt,
            convection_scale=0.99,
            second_order_scale=0.98,
            fourth_order_scale=0.985,
            order=4,
        )

    work = f"nmse of A on {MEMBERS} starts, {points} points"
    yield from _compared(work, examples.CANDIDATES["A"], data, stepper, target)


def _square(points: int = 256, length: float = 60.0) -> Iterator[Figure]:
    """From a developed state, on a box that 256 points just resolve."""
    x = np.arange(points) * length / points
    noise = xr.DataArray(np.random.default_rng(0).normal(size=(points, points)), {"x": x, "y": x})
    start = xe.simulate(KS_2D, noise, [0, 30], solver=xe.Solver(rtol=1e-2))[-1]
    start = xe.simulate(KS_2D, start - start.mean(), [0, 0.5])[-1]
    data = xe.simulate(KS_2D, start.expand_dims("member"), np.linspace(0, 5, 101))

    def stepper(dt: float) -> exponax.BaseStepper:
        return exponax.stepper.KuramotoSivashinsky(2, length, points, dt, order=4)

    yield from _compared("nmse of 2-D KS on 256²", KS_2D, data, stepper, "at least 1")


def _turbulence(points: int = 256, viscosity: float = 4e-3) -> Iterator[Figure]:
    """Decaying 2-D turbulence of unit speed, from a developed state."""
    law = f"w_t = psi_y*w_x - psi_x*w_y + {viscosity}*∇²w; ∇²psi = w"
    x, k = np.arange(points) * 2 * np.pi / points, np.fft.fftfreq(points, 1 / points)
    squared = k[:, None] ** 2 + k**2
    noise = np.fft.fft2(np.random.default_rng(0).normal(size=(points, points)))
    w = np.fft.ifft2(noise * squared * np.exp(-squared / 16)).real
    start = xr.DataArray(4 * w / w.std(), {"x": x, "y": x})
    start = xe.simulate(law, start, [0, 1], solver=xe.Solver(rtol=1e-4))[-1]
    data = xe.simulate(law, start.expand_dims("member"), np.linspace(0, 1, 21))

    def stepper(dt: float) -> exponax.BaseStepper:
        return exponax.stepper.NavierStokesVorticity(
            2, 2 * np.pi, points, dt, diffusivity=viscosity, vorticity_convection_scale=-1, order=4
        )

    # exponax is unstable with fewer steps, and its two-thirds rule stops it gaining with more.
    work, equal = "nmse of 2-D Navier-Stokes on 256²", (xe.Solver(rtol=0.03), 4)
    yield from _compared(work, law, data, stepper, "at least 1", equal)


def _compared(
    work: str,
    equation: str,
    data: xr.DataArray,
    stepper: Callable[[float], exponax.BaseStepper],
    target: str,
    equal: tuple[xe.Solver, int] | None = None,
) -> Iterator[Figure]:
    start, space = data.isel(t=0), data.dims[2:]
    exact = xe.simulate(equation, start, data.t, solver=CONVERGED)
    first = jax.numpy.asarray(start.values[:, None])

    def error(values: np.ndarray) -> float:
        # exponax leaves out the drift of the mean in two dims.
        miss = exact.copy(data=values - exact.values)
        return float(np.sqrt(miss.var(space).mean() / exact.var(space).mean()))

    def own_error(solver: xe.Solver) -> float:
        return error(xe.simulate(equation, start, data.t, solver=solver).values)

    def peer(substeps: int) -> Callable[[], np.ndarray]:
        step = stepper(float(data.t[1]) / substeps)
        frame = exponax.RepeatedStepper(step, substeps) if substeps > 1 else step
        solve = jax.jit(jax.vmap(exponax.rollout(frame, data.t.size - 1, include_init=True)))
        return lambda: np.asarray(solve(first))[:, :, 0]

    def figure(solver: xe.Solver, substeps: int, solve: Callable[[], np.ndarray]) -> Figure:
        def score(solver: xe.Solver = solver) -> np.ndarray:
            return data.pdeval.nmse(equation, solver=solver).value.to_numpy()

        times = best_times(ours=score, peer=solve)
        if solver.stated:
            ours = f"rtol {solver.rtol:g} (error {own_error(solver):.0e})"
        else:
            ours = f"default settings (scores within {abs(score() - score(CONVERGED)).max():.0e})"
        return Figure(
            f"{work}, {ours}",
            f"exponax only solving, {substeps} steps a frame (error {error(solve()):.0e})",
            times["peer"] / times["ours"],
            "times faster",
            "" if solver.stated and not equal else target,
        )

    if equal:
        yield figure(*equal, peer(equal[1]))
        return
    yield figure(xe.Solver(), 1, peer(1))
    tight, peers = xe.Solver(rtol=1e-6), ((n, peer(n)) for n in (1, 2, 3, 4, 5, 6, 8, 12))
    yield figure(tight, *next(pair for pair in peers if error(pair[1]()) <= tight.rtol))
