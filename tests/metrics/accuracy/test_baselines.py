"""`skill` and `chi2` against closed forms."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.study import registry

T, X = np.linspace(0, 2, 41), np.arange(64) * np.pi / 32
DECAY = xr.DataArray(300 + np.exp(-T[:, None]) * np.sin(X), {"t": T, "x": X})


def test_skill_is_the_share_of_the_change_that_is_predicted():
    table = DECAY.pdeval.skill(["u_t = u_xx", "u_t = 0", "u_t = 0.5*u_xx"])
    half = 1 - np.sum((np.exp(-T / 2) - np.exp(-T)) ** 2) / np.sum((1 - np.exp(-T)) ** 2)
    np.testing.assert_allclose(table.value, [1, 0, half], atol=1e-6)


def test_skill_is_undefined_where_nothing_changes():
    assert (0 * DECAY + DECAY[0]).pdeval.skill("u_t = u_xx").status.item() == "undefined"


def test_chi2_is_one_for_the_true_law_and_counts_a_misfit_in_units_of_the_noise():
    noisy = DECAY + 0.02 * np.random.default_rng(0).standard_normal(DECAY.shape)
    true, still = noisy.pdeval.chi2(["u_t = u_xx", "u_t = 0"]).itertuples()
    assert true.value == pytest.approx(1, abs=0.1)
    assert still.value == pytest.approx(1 + np.mean((1 - np.exp(-T)) ** 2) / 2 / 0.02**2, rel=0.1)
    assert DECAY.pdeval.chi2("u_t = u_xx").status.item() == "undefined"


def test_a_users_metric_of_a_newer_name_takes_precedence(monkeypatch):
    monkeypatch.setattr(registry, "DEFINITIONS", dict(registry.DEFINITIONS))
    xe.register_metric(question="Q3", better="lower", name="skill")(lambda equation: 7)
    assert DECAY.pdeval.skill("u_t = 0").value.item() == 7
