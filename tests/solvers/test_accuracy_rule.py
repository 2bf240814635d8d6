"""Runs are as accurate as their scores warrant, and say how accurate that is."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import Solver, examples
from xpdeval.solvers.accuracy import Accuracy, Assessment
from xpdeval.solvers.outcome import Effort
from xpdeval.solvers.spectral.batch import SpectralBatch
from xpdeval.solvers.spectral.engine import SpectralEngine

X = np.arange(64) * 2 * np.pi / 64
TIMES = np.linspace(0, 2, 21)
BURGERS, WRONG = "u_t = -u*u_x + 0.1*u_xx", "u_t = -0.8*u*u_x + 0.1*u_xx"
THIN = "u_t = -u*u_x + 0.02*u_xx"
TIGHT = Solver(rtol=1e-9)


def solution(law):
    phases = np.random.default_rng(0).uniform(0, 6, (2, 2, 1))
    waves = np.sin(X + phases[0]) + 0.3 * np.cos(2 * X + phases[1])
    return xe.simulate(law, xr.DataArray(waves, {"x": X}, ("member", "x")), TIMES, solver=TIGHT)


def noisy(data, level):
    return data + level * np.random.default_rng(1).normal(size=data.shape)


def scored(laws, data, metrics=("nmse",), **options):
    return xe.evaluate(laws, data, metrics=list(metrics), bc="periodic", **options)


@pytest.fixture(scope="module")
def smooth():
    return solution(BURGERS)


@pytest.fixture(scope="module")
def sharp():
    """It needs several times the points on which it is stored."""
    return solution(THIN)


@pytest.fixture
def solvers(monkeypatch):
    """The solver of each run on Fourier modes."""
    seen, begin = [], SpectralEngine.__init__

    def recorded(self, ivp, solver, *args, **options):
        seen.append(solver)
        begin(self, ivp, solver, *args, **options)

    monkeypatch.setattr(SpectralEngine, "__init__", recorded)
    return seen


def test_a_wrong_law_is_solved_once_and_loosely(smooth, solvers):
    table = scored(WRONG, smooth)
    assert [(solver.rtol, solver.max_refine) for solver in solvers] == [(1e-3, 2)]
    assert (table.uncertainty < 0.01 * table.value).all()


def test_the_true_law_is_tightened_until_its_error_is_negligible(sharp, solvers):
    table = scored(THIN, sharp)
    assert solvers[0].rtol == 1e-3 > solvers[-1].rtol
    assert (table.value < 1e-9).all()
    assert (table.uncertainty < 1e-8).all()


def test_noise_makes_more_digits_pointless(sharp, solvers):
    scored(THIN, noisy(sharp, 0.1))
    # The run, and the batch of its perturbed starts.
    assert [solver.rtol for solver in solvers] == [1e-2, 1e-2]


def test_rivals_change_nothing(sharp):
    columns = ["value", "uncertainty", "status"]
    together = scored({"a": THIN, "b": WRONG}, sharp)
    for name, law in (("a", THIN), ("b", WRONG)):
        rows = together[together.candidate == name]
        assert rows[columns].values.tolist() == scored(law, sharp)[columns].values.tolist()


def assessed(error, *reasons, needed=500):
    """A run of the true law whose own squared error is this share of the data's."""
    sums = np.array([error, 2 * error, error, 1, 1, 0])[:, None]
    return Assessment(*sums, Effort(500, needed, frozenset(reasons)))


def settled(*runs):
    """The position of the run that stands, and how many were made."""
    later = iter(range(1, len(runs)))
    standing = Accuracy(Solver()).settle({"": 0}, runs.__getitem__, lambda _: {"": next(later)})
    return standing[""][0], next(later, len(runs))


@pytest.mark.parametrize("reason", ["budget", "resolution", "time"])
def test_a_finer_run_that_gives_out_leaves_the_coarser_standing(reason):
    assert settled(assessed(1e-4), assessed(1e-9, reason), assessed(0)) == (0, 2)


def test_tightening_ends_at_first_order_and_goes_on_at_a_high_one():
    assert settled(*(assessed(1e-3 / 4**n) for n in range(4))) == (1, 2)
    assert settled(*(assessed(1e-3 / 1e3**n) for n in range(4))) == (2, 3)


def test_a_run_that_ran_out_goes_on_only_if_it_followed_the_data_and_can_finish():
    near = assessed(1e-9, "budget", needed=50_000)
    far = replace(near, squared=np.array([0.5]), other=np.array([0.5]))
    hopeless = assessed(1e-9, "budget", needed=1e7)
    assert [settled(run, assessed(0))[0] for run in (near, far, hopeless)] == [1, 0, 0]


@pytest.mark.parametrize(("error", "runs"), [(1e-5, 3), (1e-2, 2)])
def test_a_distant_companion_does_not_earn_a_sharp_run_a_third_try(error, runs):
    sharp = assessed(error, "resolution")
    assert settled(sharp, sharp, assessed(0))[1] == runs


@pytest.mark.parametrize(
    "solver", [Solver(rtol=1e-6), Solver(rtol=0.01), Solver("etdrk4"), Solver(modes=96)], ids=repr
)
def test_a_stated_solver_is_obeyed(sharp, solvers, solver):
    scored(THIN, sharp, solver=solver)
    assert solvers == [solver]


def test_a_solver_that_sets_only_limits_keeps_the_rule(sharp, solvers):
    scored(THIN, sharp, solver=Solver(max_evaluations=50_000, max_refine=3, max_seconds=1e3))
    assert solvers[0].rtol == 1e-3 > solvers[-1].rtol
    assert all(s.max_evaluations <= 50_000 and s.max_refine <= 3 for s in solvers)


def test_running_out_of_time_leaves_rows_unresolved(smooth):
    table = scored(BURGERS, smooth, ("nmse", "segment_nmse"), solver=Solver(max_seconds=1e-9))
    assert set(table.status) == {"unresolved"}
    assert table.note.str.contains("max_seconds").all()


def test_a_mesh_that_could_not_be_held_is_refused():
    with pytest.raises(ValueError, match="Lower modes"):
        Solver(modes=10**9)


def test_an_error_in_an_engine_is_raised(smooth, monkeypatch):
    def broken(*_):
        raise ValueError("ours")

    monkeypatch.setattr(SpectralBatch, "run", broken)
    with pytest.raises(ValueError, match="ours"):
        scored(BURGERS, smooth)


SWEEP = [
    BURGERS,
    WRONG,
    THIN,
    "u_t = -u*u_x - 0.2*u_xx - 0.02*u_xxxx",
    "u_t = 0.001*u_xx + 3*u - 3*u^3",
    "u_t = 0.1*u_xx + 0.3*u_x^2",
    "u_t = u_xxt - u*u_x",
]


@pytest.mark.parametrize("noise", [0, 0.02])
def test_default_scores_lie_within_their_uncertainty_of_tight_ones(sharp, noise):
    data, metrics = noisy(sharp, noise), ("nmse", "mae")
    table, exact = (scored(SWEEP, data, metrics, solver=solver) for solver in (None, TIGHT))
    assert set(table.status) == set(exact.status) == {"ok"}
    errors = (table.value - exact.value).abs()
    assert (errors <= 1.5 * table.uncertainty).all()
    assert (errors <= table.uncertainty).mean() > 0.9
    allowed = np.maximum(0.01 * exact.value, max(0.1 * noise**2, 1e-9))
    assert (errors <= allowed)[table.metric == "nmse"].all()


def test_the_running_example_keeps_its_converged_scores():
    table = scored(examples.CANDIDATES, examples.running_example())
    assert set(table.status) == {"ok"}
    assert ((table.value - [0.0173967, 0.589277]).abs() <= table.uncertainty).all()


def test_changes_in_different_frames_do_not_cancel_in_the_uncertainty(smooth):
    pooled, frames = (scored(WRONG, smooth, ("mse",), by=by) for by in ((), "t"))
    assert pooled.uncertainty.item() == pytest.approx(frames.uncertainty.mean())


def test_restarts_lie_within_their_uncertainty_of_tight_ones():
    data = solution(SWEEP[3])
    table, exact = (scored(SWEEP, data, ("segment_nmse",), solver=s) for s in (None, TIGHT))
    assert set(table.status) == set(exact.status) == {"ok"}
    assert ((table.value - exact.value).abs() <= 1.5 * table.uncertainty).all()
