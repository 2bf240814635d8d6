import numpy as np
import pytest
from scipy.integrate import solve_ivp

from xpdeval.examples import LENGTH, running_example, start


def test_the_example_agrees_with_an_independent_solver():
    u = running_example(64, 6, duration=5.0)
    k = 2 * np.pi * np.fft.rfftfreq(64, LENGTH / 64)

    def rate(_, v):
        return np.fft.irfft((k**2 - k**4) * np.fft.rfft(v) - 0.5j * k * np.fft.rfft(v**2))

    peer = solve_ivp(rate, (0, 5), start(u.x.values), "LSODA", u.t.values, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(u, peer.y.T, atol=1e-7)


def test_a_coarse_grid_samples_the_same_solution():
    fine, coarse = running_example(240, 11, duration=5.0), running_example(24, 3, duration=5.0)
    np.testing.assert_allclose(coarse, fine[::5, ::10], atol=1e-12)


def test_the_papers_reference_is_far_from_converged():
    paper, converged = running_example(paper=True), running_example()
    assert float(abs(paper - converged).sum() / abs(converged).sum()) == pytest.approx(
        0.33, abs=0.01
    )
