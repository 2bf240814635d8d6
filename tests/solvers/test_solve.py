"""Statuses, companions and the handling of an engine."""

import copy
import json
import pickle

import numpy as np
import pytest
import xarray as xr
from scipy.io import loadmat

import xpdeval as xe
from xpdeval import Solver, examples
from xpdeval.equation import as_equation
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.solve import solve

X = np.arange(64) * 2 * np.pi / 64
SINE = np.sin(X)
TIMES = np.linspace(0, 2, 21)
BURGERS = "u_t = -u*u_x + 0.1*u_xx"


def started(text, *members, solver=None, points=X, horizon=2.0, companion=True, **options):
    equation, grid = as_equation(text, ("u", "f"), ("x",)), Grid((Axis("x", points, True),))
    boundary, start = Boundary.all_periodic(("x",)), {"u": np.array(members)}
    ivp = IVP(equation, grid, boundary, start, (0.0, horizon), **options)
    return solve(ivp, solver or Solver(), companion=companion)


def ran(text, *members, times=TIMES, **options):
    engine = started(text, *members, horizon=times[-1], **options)
    return engine.advance(times).values["u"], engine.outcomes


def test_each_member_blows_up_at_its_own_time_and_alone():
    heights = np.array([0.25, 4.0, 0.8, -1.0])
    values, outcomes = ran("u_t = u^2 + u_xx", *(heights[:, None] + 0 * X))
    assert [outcome.status for outcome in outcomes] == ["ok", "diverged", "diverged", "ok"]
    assert [outcomes[1].time, outcomes[2].time] == pytest.approx([0.25, 1.25], rel=1e-5)
    assert "t = 1.25" in outcomes[2].note
    growth = 1 - heights[:, None] * TIMES
    exact = np.where(growth > 0, heights[:, None] / growth, np.nan)
    np.testing.assert_allclose(values[..., 0], exact, rtol=1e-6)


@pytest.mark.parametrize(("text", "time"), [("u_t = u^2", 1.0), ("u_t = exp(u)", np.exp(-1))])
def test_blow_up_at_a_point_is_not_mistaken_for_a_shock(text, time):
    _, (outcome,) = ran(text, SINE)
    assert (outcome.status, outcome.time) == ("diverged", pytest.approx(time, rel=1e-3))


@pytest.mark.parametrize(
    ("text", "time"), [("u_t = u^3 - u_x", 0.5), ("u_t = u^2 - 0.5*u - u_x", 2 * np.log(2))]
)
def test_a_certain_blow_up_is_timed_without_being_followed_to_the_end(text, time):
    engine = started(text, SINE)
    times = np.array([0, 0.9 * time, 0.998 * time, 2])
    values = engine.advance(times).values["u"][0]
    assert engine.outcomes[0].status == "diverged"
    assert engine.outcomes[0].time == pytest.approx(time, rel=2e-5)
    assert np.isfinite(values).all(axis=1).tolist() == [True, True, True, False]
    assert engine.evaluations < 450


@pytest.mark.parametrize(
    ("text", "level"),
    [("u_t = u^2 - 1e-6*u^3", 1e6), ("u_t = u^2*(1 - tanh(u/1e5)*2)", 54930.6144)],
)
def test_growth_that_stops_late_is_no_blow_up(text, level):
    values, (outcome,) = ran(text, 1 + 0 * X, times=np.array([0, 1.01]))
    assert outcome.status == "ok"
    np.testing.assert_allclose(values[0, -1], level, rtol=1e-6)


def test_a_shock_in_the_slope_is_unresolved_and_then_near_the_viscosity_solution():
    values, (outcome,) = ran("u_t = u_x^2", SINE, times=np.array([0, 1.5]))
    assert (outcome.status, outcome.time) == ("unresolved", pytest.approx(0.5, abs=0.02))
    feet = np.linspace(-8, 14, 4001)[:, None]
    hopf_lax = (np.sin(feet) - (X - feet) ** 2 / 6).max(axis=0)
    np.testing.assert_allclose(values[0, -1], hopf_lax, atol=0.05)


def test_exponential_growth_is_no_blow_up():
    values, (outcome,) = ran("u_t = 30*u + 1e-60*u^2", SINE)
    assert outcome.status == "ok"
    np.testing.assert_allclose(values[0, -1] / np.exp(60), SINE, atol=1e-6)


def test_a_shock_is_captured_and_leaves_other_members_exact():
    values, (shocked, smooth) = ran("u_t = -u*u_x", SINE, 0.3 * SINE)
    assert (shocked.status, shocked.reason) == ("ok", "shock")
    assert np.abs(values[0]).max() < 1 + 1e-3
    assert (smooth.status, smooth.reason) == ("ok", "")
    np.testing.assert_allclose(values[1, -1], 0.3 * np.sin(X - 2 * values[1, -1]), atol=1e-7)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("u_t = -u_xx", "diverged"),
        ("u_t = -u_xx - u*u_x", "diverged"),
        ("u_t = -1e-4*u_xx - 0.1*u*u_x", "unresolved"),
        ("u_t = u*u_xx - 1", "diverged"),
    ],
)
def test_ill_posed_equations_say_so(text, status):
    _, (outcome,) = ran(text, 1.5 + SINE)
    assert outcome.status == status
    assert outcome.ill_posed and "ill-posed" in outcome.note


def test_one_ill_posed_member_leaves_the_others_alone():
    values, outcomes = ran("u_t = u*u_xx", SINE - 2, SINE + 2)
    assert [outcome.status for outcome in outcomes] == ["diverged", "ok"]
    np.testing.assert_allclose(values[1], ran("u_t = u*u_xx", SINE + 2)[0][0], atol=1e-7)


@pytest.mark.parametrize(
    ("text", "solver"),
    [
        ("u_t = -u*u_x + sin(1e6*t)", Solver(max_evaluations=2000)),
        (BURGERS, Solver("etd1", dt=1e-12, max_evaluations=2000)),
    ],
)
def test_the_work_budget_ends_a_run(text, solver):
    engine = started(text, SINE, solver=solver)
    engine.advance(TIMES)
    assert engine.outcomes[0].status == "unresolved"
    assert "budget" in engine.outcomes[0].note
    assert engine.evaluations < 20_000


@pytest.mark.parametrize(("term", "solvable"), [("1/u", False), ("sin(u)/u", True)])
def test_a_denominator_that_changes_sign_ends_a_run_soon_unless_it_cancels(term, solvable):
    engine = started(f"u_t = -u_x + 0.1*u_xx + {term}", SINE + 0.5 * np.cos(2 * X))
    engine.advance(TIMES)
    assert (engine.outcomes[0].status == "ok") == solvable
    assert engine.evaluations < 4000


def test_an_unstable_fixed_step_is_not_charged_to_the_equation():
    _, (outcome,) = ran(BURGERS, 5 * SINE, times=np.arange(30.0), solver=Solver("etd1", dt=1))
    assert outcome.status == "unresolved"
    assert "adaptive step" in outcome.note


def test_fixed_steps_are_the_same_whether_or_not_each_is_a_frame():
    """Modes are added on the way."""
    times, solver = np.linspace(0, 2, 201), Solver("etd1", dt=0.01)
    every, some = (started(BURGERS, SINE, solver=solver, companion=False) for _ in range(2))
    dense, sparse = every.advance(times).values["u"], some.advance(times[::20]).values["u"]
    np.testing.assert_allclose(dense[:, ::20], sparse, atol=1e-7)
    assert every.evaluations == pytest.approx(some.evaluations, abs=3)


def test_too_few_fixed_modes_are_unresolved():
    values, (outcome,) = ran("u_t = -u*u_x + 0.02*u_xx", SINE, solver=Solver(modes=16))
    assert outcome.status == "unresolved"
    assert np.abs(np.fft.rfft(values[0, -1])[9:]).max() < 1e-12


def test_at_the_cap_on_modes_a_run_goes_on_and_its_companion_shows_the_error():
    text = "u_t = -u*u_x + 0.02*u_xx"
    engine = started(text, SINE, solver=Solver(max_refine=2))
    frames, exact = engine.advance(TIMES), ran(text, SINE)[0]
    assert engine.outcomes[0].status == "ok"
    assert engine.engine._batches[0].problem.basis.cutoff == (64,)
    error, shown = (np.linalg.norm(frames.values["u"] - u) for u in (exact, frames.companion["u"]))
    assert 1e-4 < error < shown < 30 * error


@pytest.mark.parametrize(("viscosity", "reason"), [(0.001, "resolution"), (0, "shock")])
def test_a_run_that_is_lost_at_the_cap_is_unresolved(viscosity, reason):
    solver = Solver("etdrk4", max_refine=2)
    _, (outcome,) = ran(f"u_t = -u*u_x + {viscosity}*u_xx", SINE, solver=solver)
    assert (outcome.status, outcome.reason) == ("unresolved", reason)
    assert outcome.time == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("source", "jump"), [("x", None), ("sign(x - 2)", 2.0)])
def test_a_source_that_jumps_drives_a_zero_start_as_its_series_says(source, jump):
    solver = Solver(rtol=1e-3, max_refine=2)
    frames = started(f"u_t = u_xx + {source}", 0 * X, 0 * X, solver=solver).advance(TIMES)
    k = np.arange(1, 4000)[:, None]
    mean, waves = np.pi, 1j / k
    if jump:
        mean, waves = 1 - jump / np.pi, (np.exp(-1j * k * jump) - 1) / (1j * np.pi * k)
    exact = 2 * mean + 2 * (waves * -np.expm1(-2 * k**2) / k**2 * np.exp(1j * k * X)).real.sum(0)
    run, other = frames.values["u"][0, -1], frames.companion["u"][0, -1]
    assert np.linalg.norm(run - exact) < 2 * np.linalg.norm(run - other)
    # The quadrature is of first order at a jump, and of second if that lies on the seam.
    assert np.abs(run - exact).max() < (2 * np.pi / 128) ** (1 if jump else 2)


def test_stiff_dispersion_sheds_modes_to_stay_cheap():
    text, start = "u_t = -u*u_x + 0.02*u*u_xxx", 0.3 * SINE + 1e-4 * np.sign(SINE)
    engine = started(text, start, solver=Solver(rtol=1e-3, max_refine=2), horizon=2.0)
    engine.advance(TIMES)
    assert engine.outcomes[0].status == "ok"
    assert engine.evaluations < 1000


def test_a_start_that_is_complex_by_rounding_is_solved_as_real():
    engine = started(BURGERS, SINE + 1e-12j * np.cos(X))
    values = engine.advance(TIMES).values["u"]
    assert np.iscomplexobj(values)
    assert not values[:, 1:].imag.any()
    np.testing.assert_allclose(values, ran(BURGERS, SINE)[0], atol=1e-8)
    assert ran(BURGERS, SINE + 1e-3j * np.cos(X))[0][:, -1].imag.max() > 1e-4


def test_a_status_covers_only_the_frames_returned():
    engine = started("u_t = u^2", 1 + 0 * X)
    engine.advance(TIMES[:10])
    assert engine.outcomes[0].status == "ok"
    assert np.isnan(engine.advance(TIMES[11:]).values["u"]).all()
    assert engine.outcomes[0].status == "diverged"


@pytest.mark.parametrize(
    "solver", [Solver(), Solver("etdrk2", dt=0.02), Solver("etdrk4")], ids=repr
)
@pytest.mark.parametrize("text", [BURGERS, "u_t = (u^2)_xx + f"])
def test_cuts_copies_and_pickles_change_nothing(text, solver):
    drive = Window(TIMES, {"f": np.sin(X - TIMES[:, None])[None]})
    whole = started(text, 1.5 + SINE, solver=solver, forcing=drive).advance(TIMES).values["u"]
    engine, parts = started(text, 1.5 + SINE, solver=solver, forcing=drive), []
    for first, last in ((0, 1), (0, 4), (3, 12), (12, 21)):
        copy.deepcopy(engine).advance(TIMES[first:])
        engine = pickle.loads(pickle.dumps(engine))
        near = drive.frames(slice(max(0, first - 4), last + 4))
        parts.append((engine.advance(TIMES[first:last], near).values["u"], whole[:, first:last]))
    for part, expected in parts:
        np.testing.assert_allclose(part, expected, atol=1e-6)


def test_the_companion_begins_at_its_own_start():
    frames = started(BURGERS, SINE, perturbed={"u": 1.1 * SINE[None]}).advance(TIMES)
    np.testing.assert_allclose(frames.companion["u"], ran(BURGERS, 1.1 * SINE)[0], atol=1e-5)
    np.testing.assert_allclose(frames.values["u"], ran(BURGERS, SINE)[0], atol=1e-7)


def test_oversampled_data_costs_no_more_than_its_live_modes():
    counts = []
    for count in (96, 8192):
        points = np.arange(count) * examples.LENGTH / count
        engine = started(examples.TRUTH, examples.start(points), points=points, horizon=20.0)
        engine.advance(np.linspace(0, 20, 11))
        counts.append((engine.evaluations, engine.engine._batches[0].problem.basis.size))
    assert counts[0] == counts[1]
    assert counts[0][1] < 48


def test_discovered_equations_all_end_with_a_true_status(shared):
    files = {"burgers": ("burgers", "usol", "t"), "ks": ("kuramoto_sivishinky", "uu", "tt")}
    for case in json.loads((shared / "cases" / "discovered.json").read_text()):
        file, field, clock = files[case["system"]]
        stored = loadmat(shared / "data" / f"{file}.mat")
        values, (outcome,) = ran(
            xe.Equation(case["terms"]) if case["terms"] else "u_t = 0",
            stored[field][:, 0].real,
            points=stored["x"].ravel(),
            times=stored[clock].ravel()[::10],
            companion=False,
        )
        assert outcome.status == "ok", case["printed"]
        assert np.isfinite(values).all()


SWEEP = [
    BURGERS,
    "u_t = -u*u_x - 0.05*u_xxx",
    "u_t = -u*u_x - 0.2*u_xx - 0.02*u_xxxx",
    "u_t = -u*u_x - 0.2*u_xx - 0.02*u_xxxx + 0.002*u_x*u_xxxx",
    "u_t = 0.02*u_xx + u - u^3",
    "u_t = 0.2*(2 + u)*u_xx",
    "u_t = u_xxt - u*u_x",
    "u_t = 0.1*u_xx + sin(u + x - t)",
]


def test_the_true_error_of_a_score_lies_within_three_uncertainties():
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 4, 1, 1))
    waves = np.sin(X - TIMES[:, None] + phases[0]) + 0.3 * np.cos(2 * X + phases[1])
    data = xr.DataArray(waves, {"t": TIMES, "x": X}, ("member", "t", "x"))

    def scores(solver):
        metrics = ["nmse", "mae", "correlation"]
        return xe.evaluate(SWEEP, data, metrics=metrics, solver=solver, bc="periodic")

    exact = scores(Solver(rtol=1e-10))
    for solver in (Solver(), Solver(rtol=1e-3), Solver("etdrk2", dt=0.01), Solver(modes=40)):
        table = scores(solver)
        trusted = table.status == "ok"
        errors = (table.value - exact.value).abs()
        assert trusted.mean() > 0.8
        assert (errors <= 3 * table.uncertainty + 1e-11)[trusted].mean() >= 0.95, solver
        # An uncertainty that is merely huge would pass that, and be of no use.
        assert (table.uncertainty / errors)[trusted].median() < 100, solver
