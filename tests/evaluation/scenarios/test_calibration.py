import copy
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

pytest.importorskip("neuralop")

TRUTH = "u_t = -u*u_x + 0.2*u_xx"
CANDIDATES = {
    "close": "u_t = -0.97*u*u_x + 0.2*u_xx",
    "viscous": "u_t = -u*u_x + 0.23*u_xx",
    "slow": "u_t = -0.5*u*u_x + 0.2*u_xx",
}
X = np.arange(64) * np.pi / 32


def starts(count, seed):
    rng, k = np.random.default_rng(seed), np.arange(1, 4)[:, None]
    size, phase = rng.uniform(0.3, 1, (count, 3, 1)) / k, rng.uniform(0, 2 * np.pi, (count, 3, 1))
    return xr.DataArray((size * np.sin(k * X + phase)).sum(axis=1), {"x": X}, ("run", "x"))


@pytest.fixture(scope="module")
def data():
    return xe.simulate(TRUTH, starts(30, 0), np.linspace(0, 2, 11))


@pytest.fixture(scope="module")
def surrogate(data):
    return xe.Surrogate.fit(data, steps=400, modes=10, width=12, layers=2)


def test_an_fno_ranks_candidates_on_new_starts_as_the_true_equation_does(data, surrogate):
    options = {"ics": {"new": starts(5, 1)}, "metrics": "nmse"}
    learned = xe.generalize(CANDIDATES, data, reference=surrogate, **options)
    true = xe.generalize(CANDIDATES, data, truth=TRUTH, **options)
    ranks = [table.groupby("run").value.rank() for table in (learned, true)]
    assert ranks[0].equals(ranks[1]) and set(learned.status) == {"ok"}
    assert (abs(learned.value - true.value) < 3 * learned.uncertainty).all()
    assert (learned.uncertainty >= learned.expected).all()
    assert 0.2 < learned.expected[0] / surrogate.error.mean() < 5


def test_the_uncertainty_grows_on_starts_that_are_harder_than_those_held_out(data, surrogate):
    ics = {"usual": starts(5, 2), "larger": 1.25 * starts(5, 2)}
    table = xe.generalize(TRUTH, data, reference=surrogate, ics=ics, metrics="nmse", by=())
    usual, larger = table.itertuples()
    assert larger.uncertainty > usual.uncertainty
    # The true law's whole score is the surrogate's error.
    assert (table.value < table.expected + 2 * table.uncertainty).all()


def test_a_network_that_blows_up_vouches_for_nothing(data, surrogate):
    check = copy.copy(surrogate._check)
    check.architecture = replace(check.architecture, increment=1e30)
    options = {"ics": {"new": starts(2, 1)}, "metrics": "nmse"}
    table = xe.generalize(TRUTH, data, reference=replace(surrogate, _check=check), **options)
    assert set(table.status) == {"unresolved"} and "two networks blows up" in table.note[0]


def test_what_the_surrogate_cannot_vouch_for_is_flagged(data, surrogate):
    table = xe.generalize(TRUTH, data[0], reference=surrogate, metrics=["nmse", "blow_up"])
    assert set(table.scenario) == {"ic", "horizon"}
    assert set(table.status[table.metric == "blow_up"]) == {"ok"}
    errors = table[table.metric == "nmse"].set_index(["case", "draw"])
    assert "far from" in errors.note["amplitude", "x4"] and "mean" in errors.note["mean", "+25%"]
    assert "lead time of 2" in errors.note["T=4", "all"]
    trusted = errors[errors.status == "ok"]
    assert len(trusted) and trusted.value.max() < 0.02 < errors.value.max()
