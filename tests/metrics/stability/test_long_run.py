import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

T, X = np.linspace(0, 4, 41), np.arange(16) * np.pi / 8
DATA = xr.DataArray(np.tile(np.sin(X), (41, 1)), {"t": T, "x": X})


def scores(candidate, data=DATA):
    table = xe.evaluate(candidate, data, metrics=["blow_up", "late_growth", "statistics_drift"])
    return table.value.tolist()


def test_a_travelling_wave_neither_grows_nor_drifts():
    assert scores("u_t = u_x") == pytest.approx([0, 1, 0], abs=1e-3)


def test_a_rising_mean():
    spread = np.sqrt(0.5 + T.var())
    assert scores("u_t = 1") == pytest.approx([0, 5 / 4, 1 / spread])


def test_a_blow_up_is_worst():
    assert scores("u_t = u^2") == [1, np.inf, np.inf]


def test_a_solution_that_is_zero_throughout_is_steady():
    assert scores("u_t = u_xx", 0 * DATA) == [0, 1, 0]
