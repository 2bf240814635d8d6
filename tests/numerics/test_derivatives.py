import numpy as np
import pytest

from xpdeval.equation.terms import Coordinate, Jet
from xpdeval.numerics.derivatives import Derivatives, differencing_error, space_derivative
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.window import Window

RING = Axis("x", np.arange(48) * 2 * np.pi / 48, periodic=True)
STRETCHED = Axis("y", np.linspace(0.5, 1.2, 40) ** 2, periodic=False)


def time_derivative(values, times, order, coarsening=0):
    lookup = Derivatives(Grid((RING,)), Window(times, {"u": values}), coarsening=coarsening)
    return lookup(Jet("u", (("t", order),)))


@pytest.mark.parametrize("phase", [1.0, 1j])
def test_mixed_derivatives_on_a_channel_with_uneven_points_and_times(phase):
    grid = Grid((RING, STRETCHED))
    x, y = grid.coordinates.values()
    times = np.linspace(1, 1.3, 14) ** 2
    decay = phase * np.exp(-times)[None, :, None, None]
    lookup = Derivatives(grid, Window(times, {"u": decay * np.sin(2 * x) * np.cos(y)}))
    found = lookup(Jet("u", (("t", 1), ("x", 3), ("y", 1))))
    np.testing.assert_allclose(found, -8 * decay * np.cos(2 * x) * np.sin(y), atol=2e-5)
    assert lookup(Coordinate("t")).shape == (14, 1, 1)


def test_a_missing_point_spoils_only_its_neighbours():
    values = np.tile(np.sin(RING.points), (2, 1))
    values[0, 0] = np.nan
    found = space_derivative(values, Grid((RING,)), {"x": 2})
    assert 1 <= np.isnan(found).sum() <= 9
    assert np.nanmax(abs(found + np.sin(RING.points))) < 1e-6


def test_a_time_derivative_needs_only_four_frames_each_side():
    times = np.cumsum(np.random.default_rng(0).uniform(0.5, 1, 30))
    values = np.random.default_rng(1).normal(size=(2, 30, 3))
    whole = time_derivative(values, times, 2)
    np.testing.assert_allclose(time_derivative(values[:, :5], times[:5], 2)[:, 0], whole[:, 0])
    np.testing.assert_allclose(time_derivative(values[:, 6:15], times[6:15], 2)[:, 4], whole[:, 10])


def test_too_few_frames_give_nan():
    assert np.isnan(time_derivative(np.ones((1, 2, 3)), np.arange(2.0), 2)).all()


@pytest.mark.parametrize("step", [0.05, 0.2, 0.6])
def test_the_error_estimate_is_of_the_size_of_the_error(step):
    times = np.arange(20) * step
    angle = times[None, :, None] + RING.points
    levels = [time_derivative(np.sin(angle), times, 1, coarsening=c) for c in range(3)]
    ratio = np.linalg.norm(differencing_error(levels)) / np.linalg.norm(levels[0] - np.cos(angle))
    assert 1 <= ratio < 3
