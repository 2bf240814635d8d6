import numpy as np
import pytest

from tests.solvers.manufactured import engine_for, line
from xpdeval.numerics.grid import Grid
from xpdeval.solvers.settings import Solver

TIMES = np.linspace(0, 3, 4)


def barenblatt(grid, power):
    """The solution of u_t = Δ(u^power) from a point source, one unit of time later."""
    dims, squared = len(grid.axes), sum(x**2 for x in grid.coordinates.values())
    decay, t = dims / (dims * (power - 1) + 2), (1 + TIMES).reshape(-1, *[1] * dims)
    bowl = decay * (power - 1) / (2 * power * dims) * squared * t ** (-2 * decay / dims)
    return t**-decay * np.maximum(1 - bowl, 0) ** (1 / (power - 1))


@pytest.mark.parametrize(
    ("power", "size", "dims"), [(1.5, 121, "x"), (2, 121, "x"), (3, 121, "x"), (3, 31, "xy")]
)
def test_a_porous_medium_front_moves_and_the_companion_shows_the_error(power, size, dims):
    grid = Grid(tuple(line(-7, 7, size, dim) for dim in dims))
    exact, solver = barenblatt(grid, power), Solver(rtol=1e-4, refine=2)
    engine = engine_for(f"u_t = Δ(u^{power})", grid, "neumann", {"u": exact[:1]}, 3.0, solver)
    run = engine.advance(TIMES)
    error, estimate = (np.std(run.values["u"] - other) for other in (exact, run.companion["u"]))
    # A front that is out by one of the data's cells: its points place it no better.
    assert error < np.std(np.diff(exact, axis=1)) / 2
    assert engine.outcomes[0].status == "ok" and error / 3 < estimate


def test_noise_below_zero_does_not_diffuse_backwards():
    grid, noise = Grid((line(-7, 7, 121),)), 0.005
    exact = barenblatt(grid, 2)
    start = {"u": exact[:1] + noise * np.random.default_rng(0).standard_normal((1, 121))}
    engine = engine_for("u_t = Δ(u^2)", grid, "neumann", start, 3.0, Solver(rtol=1e-3, refine=1))
    assert np.std(engine.advance(TIMES).values["u"][0, 1:] - exact[1:]) < noise


def test_a_front_that_would_stand_still_is_unresolved():
    grid = Grid((line(-7, 7, 61),))
    start, solver = {"u": barenblatt(grid, 3)[:1]}, Solver(rtol=1e-3, refine=1)
    engine = engine_for("u_t = -(u^3*u_xxx)_x", grid, "neumann", start, 3.0, solver)
    assert engine.outcomes[0].status == "unresolved" and "front" in engine.outcomes[0].note


def test_a_diffusivity_may_depend_on_more_than_the_field():
    """With s = t + t²/2 for its time, this is the plain porous-medium equation."""
    grid, times = Grid((line(-7, 7, 121),)), np.sqrt(1 + 2 * TIMES) - 1
    exact, solver = barenblatt(grid, 3), Solver(rtol=1e-4, refine=2)
    law = "u_t = (3*(1 + t)*u^2*u_x)_x"
    run = engine_for(law, grid, "neumann", {"u": exact[:1]}, times[-1], solver).advance(times)
    assert np.std(run.values["u"] - exact) < np.std(np.diff(exact, axis=1)) / 2
