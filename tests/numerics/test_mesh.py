import numpy as np

from xpdeval.numerics.grid import Axis
from xpdeval.numerics.mesh import resample

X, FINE = np.linspace(0, np.pi, 24), np.linspace(0, np.pi, 101)
AXIS = Axis("x", X, False)


def test_a_trace_of_noise_does_not_flatten_the_peaks():
    trace = 5e-4 * (-1) ** np.arange(24)
    found = resample(np.sin(2 * X) + trace, AXIS, FINE, 0)
    assert abs(found - np.sin(2 * FINE))[20:-20].max() < 2 * trace.max()


def test_a_step_does_not_overshoot():
    found = resample(1.0 * (X > 1), AXIS, FINE, 0)
    assert found.min() > -1e-12 and found.max() < 1 + 1e-12
