"""Draws have the model's size and correlation, however the data is chunked."""

import numpy as np
import pytest

from xpdeval.numerics.noise.model import NoiseModel

VALUES = np.broadcast_to(np.linspace(0, 1, 128), (3, 200, 128))
SHAPED = NoiseModel(0.1, time=(0.4,), space=((0.5,),), lasting=0.2)


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_draw_has_the_size_and_correlation_of_its_model(dtype, signs):
    noise = SHAPED.draw(VALUES.astype(dtype), (0, 1), members=range(3), signs=signs) / SHAPED.level
    assert noise.dtype == dtype
    assert np.mean(abs(noise) ** 2) == pytest.approx(1, abs=0.05)
    for axis in (0, 1):
        found = np.mean(noise * np.roll(noise, 1, axis + 1).conj())
        assert found == pytest.approx(SHAPED.correlation(axis)[1], abs=0.05)


def test_a_draw_grows_with_the_value():
    noise = NoiseModel(0.1, growth=((0, 1), (0, 2))).draw(VALUES, (0, 1), signs=True)
    np.testing.assert_allclose(noise**2, 0.02 * VALUES)


def test_a_draw_does_not_depend_on_chunking():
    whole = SHAPED.draw(VALUES, (0, 1), members=range(3))
    part = SHAPED.draw(VALUES[1:, 120:140], (0, 1), 120, range(1, 3))
    np.testing.assert_allclose(part, whole[1:, 120:140], atol=1e-14)


def test_keys_members_and_the_users_own_generator_are_independent():
    model = NoiseModel(1.0)
    draws = [model.draw(VALUES, key) for key in [(0, 1), (1, 1), (0, 2), (0, 1, 1)]]
    draws += [model.draw(VALUES, (0, 1), members=[1]), np.random.default_rng(0).normal(size=25600)]
    np.testing.assert_allclose(np.corrcoef([d.ravel() for d in draws]), np.eye(6), atol=0.03)
