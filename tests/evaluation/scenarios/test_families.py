import numpy as np
import pytest

from xpdeval.evaluation.scenarios.families import draw_family
from xpdeval.numerics.grid import Axis, Grid

X = np.arange(64) / 16
LINE = Grid((Axis("x", X, periodic=True),))
BOX = Grid((Axis("x", X, periodic=True), Axis("y", np.linspace(1, 2, 20), periodic=False)))
RANDOM = ["gaussian", "sinusoidal", "fourier"]


def draw(name, start, grid=LINE, draws=3, seed=0):
    return draw_family(name, {"u": start}, {"u": start}, grid, draws=draws, seed=seed)[1]["u"]


@pytest.mark.parametrize("name", RANDOM)
def test_random_starts_span_the_data_range_and_are_smooth_across_the_seam(name):
    starts = draw(name, np.linspace(2, 5, BOX.size).reshape(BOX.shape), BOX)
    np.testing.assert_allclose(starts.min(axis=(1, 2)), 2)
    np.testing.assert_allclose(starts.max(axis=(1, 2)), 5)
    assert np.abs(np.fft.rfft(starts, axis=1))[:, -4:].max() < 1e-6


@pytest.mark.parametrize("name", RANDOM)
def test_draws_are_seeded_and_more_of_them_keep_the_first(name):
    starts = draw(name, np.sin(X))
    np.testing.assert_array_equal(draw(name, np.sin(X), draws=5)[:3], starts)
    assert not np.allclose(starts[0], starts[1])
    assert not np.allclose(starts, draw(name, np.sin(X), seed=1))


def test_amplitudes_scale_a_wave_and_keep_a_density_positive():
    wave = np.sin(np.pi * X / 2)
    np.testing.assert_allclose(draw("amplitude", wave), np.outer([0.5, 2, 4], wave))
    assert draw("amplitude", 1.1 + wave).min() == pytest.approx(0.1)


def test_means_move_both_ways_unless_that_would_change_the_sign():
    wave = np.sin(np.pi * X / 2)
    np.testing.assert_allclose(draw("mean", wave).mean(axis=1), [-0.5, 0.5])
    np.testing.assert_allclose(draw("mean", 1 + wave).mean(axis=1), [1.5, 2])
