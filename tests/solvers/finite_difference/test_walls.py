import json
import pickle

import numpy as np
import pytest

from tests.solvers.manufactured import (
    PI,
    engine_for,
    errors,
    forced,
    formula,
    line,
    sampled,
    walls,
)
from xpdeval.numerics.conditions import Dirichlet, FromData, Neumann, Robin
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.settings import Solver

# The largest error, over the largest value, must be within what the default solver is asked for.
RTOL = Solver().rtol


def exact_case(shared, name):
    case = next(
        c for c in json.loads((shared / "cases/exact.json").read_text()) if c["name"] == name
    )
    low, high = (float(formula(end)) for end in case["domain"]["x"])
    bc = {
        "dirichlet": lambda: tuple(Dirichlet(case["bc"][side]["u"]) for side in ("left", "right")),
        "neumann": lambda: tuple(
            Neumann(f"{sign}({case['bc'][side]['u_x']})")
            for sign, side in (("-", "left"), ("", "right"))
        ),
        "robin": lambda: Robin(1, 1),
        "clamped": lambda: "clamped",
        "periodic": lambda: "periodic",
    }[case["bc"]["type"]]()
    return case["equation"], case["solution"], low, high, bc, float(formula(case["domain"]["t"][1]))


@pytest.mark.parametrize(("size", "kind"), [(33, "nodes"), (40, "cells"), (48, "stretched")])
@pytest.mark.parametrize(
    "name",
    [
        "fisher_front",
        "forced_heat_neumann",
        "heat_robin",
        "fourth_order_clamped",
        "variable_coefficient",
        "damped_wave",
    ],
)
def test_closed_forms_between_walls(shared, name, size, kind):
    text, solution, low, high, bc, end = exact_case(shared, name)
    assert errors(text, solution, [line(low, high, size, kind=kind)], bc, end)[0] < RTOL


@pytest.mark.parametrize("name", ["riesz_diffusion", "caputo_diffusion", "nonlinear_diffusion"])
def test_closed_forms_on_a_period(shared, name):
    text, solution, low, high, bc, end = exact_case(shared, name)
    assert (
        errors(text, solution, [line(low, high, 32, kind="periodic")], bc, end, frames=41)[0] < RTOL
    )


WAVY = "2 + sin(2*x - t)*exp(-t/4) + x/3"


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("u_t = u*u_xx + u_x**2", "R N"),
        ("u_t = -u*u_x - u_xx - u_xxxx + 0.1*u_x*u_xxxx", "clamped hinged"),
        ("u_t = -0.05*u_xxxx + 3*u**2*u_xx + 6*u*u_x**2 - u_xx", "sliding sliding"),
        ("u_t = -u*u_x - 0.1*u_xxx", "clamped clamped"),
        ("u_t = 0.1*u_xxx", "clamped D"),
        ("u_t = -u*u_x + 0.5*u_xxt", "D N"),
        ("u_tt = u_xx - sin(u)", "N R"),
        ("u_tt = u_xx + 0.1*u_xxt + 0.2*u_xxtt", "D D"),
        ("u_tt = -0.01*u_xxxx", "clamped hinged"),
        ("u_t = -u*u_x", "D D"),
        ("u_t = (1 + x)*u_x", "D N"),
        ("u_t = cos(3*t)*u_x", "D D"),
        ("u_t = -u_x + 0.001*u_xx", "D N"),
    ],
)
def test_manufactured_solutions(text, kinds):
    assert errors(forced(text, WAVY), WAVY, [line(0, 2, 33)], walls(WAVY, kinds), 2.0)[0] < RTOL


@pytest.mark.parametrize("kind", ["jittered", "cells"])
def test_uneven_and_cell_centred_points(kind):
    text = forced("u_t = u_xx - u*u_x", WAVY)
    assert errors(text, WAVY, [line(0, 2, 30, kind=kind)], walls(WAVY, "D R"))[0] < RTOL


def test_complex_soliton():
    solution = "exp(I*(x/2 + 3*t/8))/cosh(x - t/2)"
    text = "u_t = 0.5j*u_xx + 1j*abs(u)^2*u"
    assert errors(text, solution, [line(-3, 3, 129)], walls(solution, "D N"), 2.0)[0] < RTOL


def test_system_with_walls_per_field():
    solution = {"u": "exp(-t)*sin(x)", "v": "exp(-2*t)*cos(x)"}
    text = "u_t = u_xx; v_t = v_xx - exp(-t)*u_x"
    bc = {"u": "dirichlet", "v": "neumann"}
    assert errors(text, solution, [line(0, PI, 30)], bc)[0] < RTOL


def test_first_order_system_reflects():
    solution = {"u": "sin(x)*cos(2*t)", "v": "2*cos(x)*sin(2*t)"}
    bc = {"u": "dirichlet", "v": "neumann"}
    assert errors("u_t = v_x; v_t = 4*u_x", solution, [line(0, PI, 30)], bc, 10.0)[0] < RTOL


def test_outflow_wall_is_left_alone():
    pulse = "exp(-20*(x - 1 - t)**2)"
    assert errors("u_t = -u_x", pulse, [line(0, 2, 81)], "dirichlet", 3.0)[0] < RTOL


PLANE = "1 + sin(x + 2*y - t)*exp(-t) + x*y/4"


@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("u_t = u_xx + u_yy + u - u**3", "N D", "R N"),
        ("u_t = u*u_xx + u_yy + 0.5*u_xy + 1.5*u_xx", "D D", "N D"),
        ("u_t = -u_x + (x - 0.5)*u_y", "D D", "D D"),
        ("u_t = -0.01*u_xxxx - 0.02*u_xxyy - 0.01*u_yyyy", "clamped clamped", "hinged clamped"),
    ],
)
def test_two_dimensions(text, x, y):
    bc = {"x": walls(PLANE, x), "y": walls(PLANE, y, "y")}
    axes = [line(0, 1, 17), line(0, 1.5, 20, "y", "cells")]
    assert errors(forced(text, PLANE), PLANE, axes, bc, 0.3)[0] < RTOL


def test_three_dimensions_with_a_periodic_axis():
    axes = [line(0, PI, 17), line(0, 2 * PI, 24, "y", "periodic"), line(0, PI, 18, "z", "cells")]
    bc = {"x": "dirichlet", "y": "periodic", "z": "neumann"}
    solution = "exp(-3*t)*sin(x)*cos(y)*cos(z)"
    assert errors("u_t = u_xx + u_yy + u_zz", solution, axes, bc, 0.3)[0] < RTOL


def test_stiff_plane_is_solved_implicitly():
    axes = [line(0, PI, 41), line(0, PI, 41, "y")]
    grid = Grid(tuple(axes))
    start = {"u": sampled("sin(x)*sin(y)", grid, [0.0])[:, 0]}
    engine = engine_for("u_t = 50*u_xx + 50*u_yy + 99*u", grid, "dirichlet", start, 2.0)
    last = engine.advance(np.array([2.0])).values["u"]
    assert abs(last - np.exp(-2) * start["u"]).max() < RTOL
    assert engine.evaluations < 2000


def test_cahn_hilliard_from_noise_stays_bounded():
    grid = Grid(tuple(line(0, 16, 20, dim, "cells") for dim in "xy"))
    start = {"u": 0.05 * np.random.default_rng(0).standard_normal((1, 20, 20))}
    law, solver = "u_t = Δ(u^3 - u - Δu)", Solver(rtol=1e-3, refine=1)
    engine = engine_for(law, grid, "neumann", start, 1.0, solver, companion=False)
    assert abs(engine.advance(np.ones(1)).values["u"]).max() < 0.1


def test_schrodinger_in_a_box():
    axes, solution = [line(0, PI, 20, dim) for dim in "xy"], "exp(-2*I*t)*sin(x)*sin(y)"
    assert errors("u_t = 1j*u_xx + 1j*u_yy", solution, axes, "dirichlet", 0.2)[0] < RTOL


def test_units_do_not_matter():
    solution = "1e-14*exp(-1e9*t)*sin(1e7*x)"
    assert (
        errors("u_t = 1e-5*u_xx", solution, [line(0, PI * 1e-7, 40)], "dirichlet", 1e-9)[0] < RTOL
    )


def test_order_of_accuracy():
    text, bc = forced("u_t = u_xx - u*u_x", "sin(5*x - t)"), walls("sin(5*x - t)", "D N")
    found = [
        errors(text, "sin(5*x - t)", [line(0, 2, 161)], bc, 0.2, Solver(rtol=1e-11, modes=n))[0]
        for n in (41, 81)
    ]
    assert np.log2(found[0] / found[1]) > 7


def test_fixed_steps_converge():
    arguments = ("u_t = u_xx", "exp(-4*t)*sin(2*x)", [line(0, PI, 65)], "dirichlet", 1.0)
    found = [errors(*arguments, Solver(dt=dt), frames=3)[0] for dt in (0.25, 0.125)]
    assert 4.5 < np.log2(found[0] / found[1]) < 5.5


def test_coarse_data_is_refined_and_the_companion_bounds_the_error():
    solution = "x*t*sin(12*x)"
    arguments = (forced("u_t = u_xx", solution), solution, [line(0, 2, 17)], walls(solution, "D D"))
    assert errors(*arguments)[0] < RTOL
    error, estimate = errors(*arguments, solver=Solver(refine=2))
    assert RTOL < error < estimate < 100 * error


def test_start_that_does_not_fit_the_walls():
    grid, times = Grid((line(0, PI, 41),)), np.array([0, 0.01, 0.1, 1.0])
    engine = engine_for("u_t = u_xx", grid, "dirichlet", {"u": np.ones((1, 41))}, 1.0)
    u = engine.advance(times).values["u"][0]
    k = np.arange(1, 400, 2)
    series = 4 / PI * np.exp(-np.outer(times, k**2)) / k @ np.sin(np.outer(k, grid.axes[0].points))
    assert (u[0] == 1).all()
    assert abs(u - series)[1:].max() < RTOL


def test_given_field():
    given = {"c": "1 + sin(x + t)/2"}
    text = forced("u_t = (1 + sin(x + t)/2)*u_xx + cos(x + t)/2*u_x", WAVY)
    text = text.replace("(1 + sin(x + t)/2)*u_xx + cos(x + t)/2*u_x", "c*u_xx + c_x*u_x", 1)
    assert (
        errors(text, WAVY, [line(0, 2, 33)], walls(WAVY, "D N"), frames=15, given=given)[0] < RTOL
    )


@pytest.mark.parametrize(
    "text",
    ["u_t = 0.1*u_xx", "u_t = -u*u_x", "u_t = -0.1*u_xxx", "u_t = -0.1*u_xxxx", "u_tt = u_xx"],
)
@pytest.mark.parametrize("kind", ["nodes", "cells"])
def test_walls_from_the_data(text, kind):
    assert (
        errors(forced(text, WAVY), WAVY, [line(0, 2, 41, kind=kind)], "data", frames=15)[0] < RTOL
    )


def test_walls_from_the_data_in_a_plane():
    axes = [line(0, 1, 17), line(0, 1.5, 24, "y")]
    assert (
        errors(forced("u_t = 0.2*u_xx + 0.2*u_yy", PLANE), PLANE, axes, "data", frames=15)[0] < RTOL
    )


def test_edges_that_the_frames_miss_are_not_chased():
    grid, times = Grid((line(0, 4, 50),)), np.linspace(0, 1, 11)
    data = Window(times, {"u": sampled("cos(3*(x - 10*t))", grid, times)})
    engine = engine_for("u_t = -10*u_x", grid, "data", {"u": data.values["u"][:, 0]}, 1.0)
    run = engine.advance(times, data)
    assert engine.evaluations < 20_000
    assert abs(run.values["u"] - run.companion["u"]).max() > 0.01


def test_few_frames_show_in_the_companion():
    solution = "exp(-x)*cos(2*t - x)"
    error, estimate = errors("u_t = u_xx", solution, [line(0, 2, 33)], "data", 3.0, frames=5)
    assert 1e-4 < error < 0.1
    assert error / 3 < estimate < 10 * error


@pytest.mark.parametrize(("noise", "term"), [(0, "-u_xxxx"), (0.01, "-u_xxxx"), (0.01, "u_xx")])
def test_noisy_and_missing_edges(noise, term):
    grid, times, rng = Grid((line(0, 2, 81),)), np.linspace(0, 2, 41), np.random.default_rng(1)
    exact = sampled(WAVY, grid, times)
    data = exact + noise * rng.standard_normal(exact.shape)
    data[rng.random(data.shape) < 0.1] = np.nan
    data[:, 17] = np.nan
    text = forced(f"u_t = {term}/10", WAVY)
    engine = engine_for(text, grid, FromData(noise), {"u": exact[:, 0]}, 2.0)
    run = engine.advance(times, Window(times, {"u": data}))
    error, estimate = (np.std(run.values["u"] - other) for other in (exact, run.companion["u"]))
    assert error / 3 < estimate < 5 * error if noise else error < RTOL
    # By the maximum principle, diffusion is never further out than its walls are.
    assert term != "u_xx" or error < noise


def test_cuts_and_pickling_change_nothing():
    grid, times = Grid((line(0, 2, 33),)), np.linspace(0, 2, 31)
    data = Window(times, {"u": sampled(WAVY, grid, times)})
    arguments = ("u_t = 0.1*u_xx - 0.5*u*u_x", grid, "data", {"u": data.values["u"][:, 0]}, 2.0)
    whole = engine_for(*arguments).advance(times, data).values["u"]
    engine, pieces = engine_for(*arguments), []
    for first in range(0, 31, 7):
        engine = pickle.loads(pickle.dumps(engine))
        window = data.frames(slice(max(0, first - 4), first + 11))
        pieces.append(engine.advance(times[first : first + 7], window).values["u"])
    assert abs(np.concatenate(pieces, axis=1) - whole).max() < 2 * RTOL * abs(whole).max()


def test_each_member_blows_up_at_its_own_time():
    grid, times = Grid((line(0, 1, 20),)), np.linspace(0, 1.5, 6)
    start = {"u": np.outer([1.0, 0.1, 2.0], np.ones(20))}
    engine = engine_for("u_t = u_xx + u^2", grid, "neumann", start, 1.5)
    u = engine.advance(times).values["u"]
    assert [outcome.status for outcome in engine.outcomes] == ["diverged", "ok", "diverged"]
    assert [engine.outcomes[n].time for n in (0, 2)] == pytest.approx([1.0, 0.5], rel=1e-4)
    assert np.isnan(u[:, :, 0]).sum(axis=1).tolist() == [2, 0, 4]
    assert u[1, :, 3] == pytest.approx(1 / (10 - times), rel=RTOL)


@pytest.mark.parametrize(("brake", "status"), [("", "diverged"), ("- 1e-6*u^3", "ok")])
def test_a_blow_up_is_timed_unless_a_term_is_gaining_on_it(brake, status):
    grid, start = Grid((line(0, 1, 20),)), {"u": np.ones((1, 20))}
    engine = engine_for(f"u_t = u_xx + u^2 {brake}", grid, "neumann", start, 1.01)
    last = engine.advance(np.array([1.01])).values["u"]
    assert engine.outcomes[0].status == status
    if brake:
        np.testing.assert_allclose(last, 1e6, rtol=RTOL)
    else:
        assert engine.outcomes[0].time == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "solver", "status"),
    [
        ("u_t = -0.05*u_xx", Solver(rtol=1e-3, refine=1), "diverged"),
        ("u_t = -u*u_x - 0.001*tanh(u_x)", Solver(), "unresolved"),
        ("u_t = u_xx + log(u - 5)", Solver(), "unresolved"),
        ("u_tt = 1e4*(2 + x)*u_xx", Solver(max_evaluations=500), "unresolved"),
    ],
)
def test_trouble_gets_a_status(text, solver, status):
    grid = Grid((line(0, 2 * PI, 65),))
    start = {"u": np.sin(grid.axes[0].points)[None], "u_t": np.zeros((1, 65))}
    engine = engine_for(text, grid, "dirichlet", start, 2.0, solver)
    engine.advance(np.linspace(0, 2, 11))
    assert engine.outcomes[0].status == status


def test_a_shock_keeps_the_accuracy_of_the_frames_before_it():
    grid, times = Grid((line(0, 2 * PI, 65),)), np.linspace(0, 1.6, 9)
    x = grid.axes[0].points
    engine = engine_for("u_t = -u*u_x", grid, "dirichlet", {"u": np.sin(x)[None]}, 1.6)
    u = engine.advance(times).values["u"][0]
    assert abs(u - np.sin(x - u * times[:, None]))[times < 0.9].max() < RTOL
    assert engine.outcomes[0].status == "ok" and np.abs(u).max() < 1 + 1e-3


def test_growth_that_levels_off_is_no_blow_up_and_stays_accurate():
    solution = "1/(1 + 999*exp(-20*t))"
    assert errors("u_t = u_xx + 20*u*(1 - u)", solution, [line(0, 1, 20)], "neumann")[0] < RTOL


def test_a_brief_pulse_in_an_extra_condition_is_not_stepped_over():
    grid, times = Grid((line(0, 1, 21),)), np.array([0.0, 1.0])
    wall = Dirichlet(0, extra={1: "exp(-(40*(t - 0.7))^2)"})
    engine = engine_for("u_t = -1e-3*u_xxxx", grid, wall, {"u": np.zeros((1, 21))}, 1.0)
    assert abs(engine.advance(times).values["u"]).max() > 1e-4


def test_a_field_without_walls_is_refused():
    grid, start = Grid((line(0, 1, 20),)), dict.fromkeys("uv", np.ones((1, 20)))
    with pytest.raises(Unsolvable, match="no walls for the field v"):
        engine_for("u_t = v_xx; v_t = u_xx", grid, {"u": "neumann"}, start, 1.0).advance(np.ones(1))


def test_agrees_with_py_pde():
    pde = pytest.importorskip("pde")

    def first(x):
        return 1 + np.cos(PI * x / 6) * (1 + x**2)

    def peer(cells):
        grid = pde.CartesianGrid([(0, 3)], cells)
        conditions = grid.get_boundary_conditions({"x-": {"derivative": 0}, "x+": {"value": 1}})

        class Fisher(pde.PDEBase):
            def evolution_rate(self, state, t=0):
                return 0.3 * state.laplace(conditions, backend="scipy") + state - state**2

        options = {"method": "LSODA", "rtol": 1e-9, "atol": 1e-10, "lband": 1, "uband": 1}
        start = pde.ScalarField(grid, first(*grid.axes_coords))
        return Fisher().solve(start, 1.0, solver="scipy", tracker=None, backend="numpy", **options)

    # The peer is of second order, so Richardson's extrapolation takes out its own error.
    theirs = (9 * peer(600).data[1::3] - peer(200).data) / 8
    grid = Grid((line(0, 3, 200, kind="cells"),))
    text, bc = "u_t = 0.3*u_xx + u - u^2", ("neumann", Dirichlet(1))
    start = {"u": first(grid.axes[0].points)[None]}
    ours = engine_for(text, grid, bc, start, 1.0).advance(np.ones(1)).values["u"][0, 0]
    assert abs(ours - theirs).max() < RTOL * abs(theirs).max()
