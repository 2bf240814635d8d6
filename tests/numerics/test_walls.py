import json
import pickle
import re

import numpy as np
import pytest
import sympy

from xpdeval.equation import as_equation
from xpdeval.numerics.conditions import Dirichlet, FromData, Neumann, Robin
from xpdeval.numerics.engine import Window
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.solver import Solver
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.walls import WallEngine
from xpdeval.simulation.boundary import resolve_boundary

T, X, Y, Z = SYMBOLS = sympy.symbols("t x y z", real=True)
PI = np.pi


def formula(text):
    return sympy.sympify(text, locals={str(s): s for s in SYMBOLS})


def text_of(expression):
    return str(expression).replace("I", "1j")


def sampled(solution, grid, times):
    function = sympy.lambdify(SYMBOLS[: 1 + len(grid.axes)], formula(solution), "scipy")
    mesh = np.meshgrid(times, *(axis.points for axis in grid.axes), indexing="ij")
    return (function(*mesh) + 0 * mesh[0])[None]


def line(low, high, size, name="x", kind="nodes"):
    shares = {
        "nodes": np.linspace(0, 1, size),
        "cells": (np.arange(size) + 0.5) / size,
        "periodic": np.arange(size) / size,
        "stretched": np.expm1(2 * np.linspace(0, 1, size)) / np.expm1(2),
        "jittered": np.linspace(0, 1, size)
        + np.pad(np.random.default_rng(0).uniform(-0.35, 0.35, size - 2), 1) / size,
    }[kind]
    return Axis(name, low + (high - low) * shares, kind == "periodic", kind == "cells")


def engine_for(text, grid, bc, start, horizon, solver=None, fields=None, **options):
    fields = fields or [name for name in start if "_" not in name]
    equation = as_equation(text, fields, grid.names)
    boundary = resolve_boundary(bc, grid.names, fields, None)
    return WallEngine(
        equation, grid, boundary, solver or Solver(), start, 0.0, horizon=horizon, **options
    )


def errors(text, solution, axes, bc, end=1.0, solver=None, frames=6, given=None):
    """The largest error of the solution, and its distance from the companion, both relative."""
    grid, times = Grid(tuple(axes)), np.linspace(0, end, frames)
    solution = solution if isinstance(solution, dict) else {"u": solution}
    exact = {
        name: sampled(each, grid, times) for name, each in {**solution, **(given or {})}.items()
    }
    start = {name: exact[name][:, 0] for name in solution}
    if "tt" in text or "u, 1.5) =" in text:
        start["u_t"] = sampled(formula(solution["u"]).diff(T), grid, times[:1])[:, 0]
    engine = engine_for(text, grid, bc, start, end, solver, fields=list(exact))
    result = engine.advance(times, Window(times, exact))
    assert engine.outcomes[0].status == "ok", engine.outcomes[0]
    return tuple(
        max(abs(result.values[n] - other[n]).max() / abs(exact[n]).max() for n in solution)
        for other in (exact, result.companion)
    )


def forced(text, solution):
    """The law with the forcing that makes `solution` solve it."""
    u = formula(solution)
    jets = {f"u_{s}": u.diff(*map(formula, s)) for s in re.findall(r"u_([txyz]+)", text)}
    names = {"u": u, **jets, **{str(s): s for s in SYMBOLS}}
    left, right = (sympy.sympify(side, locals=names) for side in text.split("="))
    return f"{text} + {text_of(left - right)}"


def walls(solution, kinds, dim="x"):
    """The (low, high) conditions of these kinds that the solution meets."""
    u, pair = formula(solution), []
    for sign, kind in zip((-1, 1), kinds.split(), strict=True):
        outward = [text_of(sign**n * u.diff(formula(dim), n)) for n in range(4)]
        pair.append(
            {
                "D": Dirichlet(outward[0]),
                "N": Neumann(outward[1]),
                "R": Robin(2, 0.5, f"2*({outward[0]}) + 0.5*({outward[1]})"),
                "clamped": Dirichlet(outward[0], extra={1: outward[1]}),
                "hinged": Dirichlet(outward[0], extra={2: outward[2]}),
                "sliding": Neumann(outward[1], extra={3: outward[3]}),
            }[kind]
        )
    return tuple(pair)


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
    assert errors(text, solution, [line(low, high, size, kind=kind)], bc, end)[0] < 1e-5


@pytest.mark.parametrize("name", ["riesz_diffusion", "caputo_diffusion", "nonlinear_diffusion"])
def test_closed_forms_on_a_period(shared, name):
    text, solution, low, high, bc, end = exact_case(shared, name)
    assert (
        errors(text, solution, [line(low, high, 32, kind="periodic")], bc, end, frames=41)[0] < 1e-5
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
    assert errors(forced(text, WAVY), WAVY, [line(0, 2, 33)], walls(WAVY, kinds), 2.0)[0] < 1e-5


@pytest.mark.parametrize("kind", ["jittered", "cells"])
def test_uneven_and_cell_centred_points(kind):
    text = forced("u_t = u_xx - u*u_x", WAVY)
    assert errors(text, WAVY, [line(0, 2, 30, kind=kind)], walls(WAVY, "D R"))[0] < 1e-5


def test_complex_soliton():
    solution = "exp(I*(x/2 + 3*t/8))/cosh(x - t/2)"
    text = "u_t = 0.5j*u_xx + 1j*abs(u)^2*u"
    assert errors(text, solution, [line(-3, 3, 129)], walls(solution, "D N"), 2.0)[0] < 1e-5


def test_system_with_walls_per_field():
    solution = {"u": "exp(-t)*sin(x)", "v": "exp(-2*t)*cos(x)"}
    text = "u_t = u_xx; v_t = v_xx - exp(-t)*u_x"
    bc = {"u": "dirichlet", "v": "neumann"}
    assert errors(text, solution, [line(0, PI, 30)], bc)[0] < 1e-5


def test_first_order_system_reflects():
    solution = {"u": "sin(x)*cos(2*t)", "v": "2*cos(x)*sin(2*t)"}
    bc = {"u": "dirichlet", "v": "neumann"}
    assert errors("u_t = v_x; v_t = 4*u_x", solution, [line(0, PI, 30)], bc, 10.0)[0] < 2e-5


def test_outflow_wall_is_left_alone():
    pulse = "exp(-20*(x - 1 - t)**2)"
    assert errors("u_t = -u_x", pulse, [line(0, 2, 81)], "dirichlet", 3.0)[0] < 1e-5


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
    assert errors(forced(text, PLANE), PLANE, axes, bc, 0.3)[0] < 1e-5


def test_three_dimensions_with_a_periodic_axis():
    axes = [line(0, PI, 17), line(0, 2 * PI, 24, "y", "periodic"), line(0, PI, 18, "z", "cells")]
    bc = {"x": "dirichlet", "y": "periodic", "z": "neumann"}
    solution = "exp(-3*t)*sin(x)*cos(y)*cos(z)"
    assert errors("u_t = u_xx + u_yy + u_zz", solution, axes, bc, 0.3)[0] < 1e-5


def test_stiff_plane_is_solved_implicitly():
    axes = [line(0, PI, 41), line(0, PI, 41, "y")]
    grid = Grid(tuple(axes))
    start = {"u": sampled("sin(x)*sin(y)", grid, [0.0])[:, 0]}
    engine = engine_for("u_t = 50*u_xx + 50*u_yy + 99*u", grid, "dirichlet", start, 2.0)
    last = engine.advance(np.array([2.0])).values["u"]
    assert abs(last - np.exp(-2) * start["u"]).max() < 1e-5
    assert engine.evaluations < 2000


def test_cahn_hilliard_from_noise_stays_bounded():
    grid = Grid(tuple(line(0, 16, 20, dim, "cells") for dim in "xy"))
    start = {"u": 0.05 * np.random.default_rng(0).standard_normal((1, 20, 20))}
    law, solver = "u_t = Δ(u^3 - u - Δu)", Solver(rtol=1e-3, refine=1)
    engine = engine_for(law, grid, "neumann", start, 1.0, solver, companion=False)
    assert abs(engine.advance(np.ones(1)).values["u"]).max() < 0.1


def test_schrodinger_in_a_box():
    axes, solution = [line(0, PI, 20, dim) for dim in "xy"], "exp(-2*I*t)*sin(x)*sin(y)"
    assert errors("u_t = 1j*u_xx + 1j*u_yy", solution, axes, "dirichlet", 0.2)[0] < 1e-6


def test_units_do_not_matter():
    solution = "1e-14*exp(-1e9*t)*sin(1e7*x)"
    assert (
        errors("u_t = 1e-5*u_xx", solution, [line(0, PI * 1e-7, 40)], "dirichlet", 1e-9)[0] < 1e-6
    )


def test_porous_medium_front():
    barenblatt = "Max(0, 1 - x**2/(12*(t + 1)**(2/3)))/(t + 1)**(1/3)"
    arguments = ("u_t = 2*u*u_xx + 2*u_x^2", barenblatt, [line(-6, 6, 121)], "neumann")
    assert errors(*arguments, solver=Solver(rtol=1e-4))[0] < 3e-3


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
    assert errors(*arguments)[0] < 1e-5
    error, estimate = errors(*arguments, solver=Solver(refine=2))
    assert 1e-5 < error < estimate < 100 * error


def test_start_that_does_not_fit_the_walls():
    grid, times = Grid((line(0, PI, 41),)), np.array([0, 0.01, 0.1, 1.0])
    engine = engine_for("u_t = u_xx", grid, "dirichlet", {"u": np.ones((1, 41))}, 1.0)
    u = engine.advance(times).values["u"][0]
    k = np.arange(1, 400, 2)
    series = 4 / PI * np.exp(-np.outer(times, k**2)) / k @ np.sin(np.outer(k, grid.axes[0].points))
    assert (u[0] == 1).all()
    assert abs(u - series)[1:].max() < 1e-5


def test_given_field():
    given = {"c": "1 + sin(x + t)/2"}
    text = forced("u_t = (1 + sin(x + t)/2)*u_xx + cos(x + t)/2*u_x", WAVY)
    text = text.replace("(1 + sin(x + t)/2)*u_xx + cos(x + t)/2*u_x", "c*u_xx + c_x*u_x", 1)
    assert (
        errors(text, WAVY, [line(0, 2, 33)], walls(WAVY, "D N"), frames=15, given=given)[0] < 1e-5
    )


@pytest.mark.parametrize(
    "text",
    ["u_t = 0.1*u_xx", "u_t = -u*u_x", "u_t = -0.1*u_xxx", "u_t = -0.1*u_xxxx", "u_tt = u_xx"],
)
@pytest.mark.parametrize("kind", ["nodes", "cells"])
def test_walls_from_the_data(text, kind):
    assert (
        errors(forced(text, WAVY), WAVY, [line(0, 2, 41, kind=kind)], "data", frames=15)[0] < 1e-5
    )


def test_walls_from_the_data_in_a_plane():
    axes = [line(0, 1, 17), line(0, 1.5, 24, "y")]
    assert (
        errors(forced("u_t = 0.2*u_xx + 0.2*u_yy", PLANE), PLANE, axes, "data", frames=15)[0] < 1e-5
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


@pytest.mark.parametrize(("noise", "missing"), [(0, 0.1), (0.01, 0.1)])
def test_noisy_and_missing_edges(noise, missing):
    grid, times, rng = Grid((line(0, 2, 81),)), np.linspace(0, 2, 41), np.random.default_rng(1)
    exact = sampled(WAVY, grid, times)
    data = exact + noise * rng.standard_normal(exact.shape)
    data[rng.random(data.shape) < missing] = np.nan
    if missing:
        data[:, 17] = np.nan
    text = forced("u_t = -0.1*u_xxxx", WAVY)
    engine = engine_for(text, grid, FromData(noise), {"u": exact[:, 0]}, 2.0)
    run = engine.advance(times, Window(times, {"u": data}))
    error, estimate = (np.std(run.values["u"] - other) for other in (exact, run.companion["u"]))
    assert error < max(1.5 * noise, 1e-5)
    assert not noise or error / 3 < estimate < 5 * error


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
    assert abs(np.concatenate(pieces, axis=1) - whole).max() < 2e-5


def test_each_member_blows_up_at_its_own_time():
    grid, times = Grid((line(0, 1, 20),)), np.linspace(0, 1.5, 6)
    start = {"u": np.outer([1.0, 0.1, 2.0], np.ones(20))}
    engine = engine_for("u_t = u_xx + u^2", grid, "neumann", start, 1.5)
    u = engine.advance(times).values["u"]
    assert [outcome.status for outcome in engine.outcomes] == ["diverged", "ok", "diverged"]
    assert [engine.outcomes[n].time for n in (0, 2)] == pytest.approx([1.0, 0.5], rel=1e-4)
    assert np.isnan(u[:, :, 0]).sum(axis=1).tolist() == [2, 0, 4]
    assert u[1, :, 3] == pytest.approx(1 / (10 - times), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "solver", "status"),
    [
        ("u_t = -0.05*u_xx", Solver(rtol=1e-3, refine=1), "diverged"),
        ("u_t = -u*u_x", Solver(), "unresolved"),
        ("u_t = u_xx + log(u - 5)", Solver(), "unresolved"),
        ("u_tt = 1e4*u_xx", Solver(max_evaluations=500), "unresolved"),
    ],
)
def test_trouble_gets_a_status(text, solver, status):
    grid = Grid((line(0, 2 * PI, 65),))
    start = {"u": np.sin(grid.axes[0].points)[None], "u_t": np.zeros((1, 65))}
    engine = engine_for(text, grid, "dirichlet", start, 2.0, solver)
    engine.advance(np.linspace(0, 2, 11))
    assert engine.outcomes[0].status == status


def test_a_field_without_walls_is_refused():
    grid, start = Grid((line(0, 1, 20),)), dict.fromkeys("uv", np.ones((1, 20)))
    with pytest.raises(Unsolvable, match="no walls for the field v"):
        engine_for("u_t = v_xx; v_t = u_xx", grid, {"u": "neumann"}, start, 1.0).advance(np.ones(1))


def test_agrees_with_py_pde():
    pde = pytest.importorskip("pde")
    theirs = pde.CartesianGrid([(0, 3)], 600)
    (x,) = theirs.axes_coords
    start = pde.ScalarField(theirs, 1 + np.cos(PI * x / 6) * (1 + x**2))
    conditions = theirs.get_boundary_conditions({"x-": {"derivative": 0}, "x+": {"value": 1}})

    class Fisher(pde.PDEBase):
        def evolution_rate(self, state, t=0):
            return 0.3 * state.laplace(conditions, backend="scipy") + state - state**2

    options = {"method": "LSODA", "rtol": 1e-8, "atol": 1e-10, "lband": 1, "uband": 1}
    peer = Fisher().solve(start, 1.0, solver="scipy", tracker=None, backend="numpy", **options).data
    grid = Grid((line(0, 3, 600, kind="cells"),))
    text, bc = "u_t = 0.3*u_xx + u - u^2", ("neumann", Dirichlet(1))
    ours = engine_for(text, grid, bc, {"u": start.data[None]}, 1.0).advance(np.ones(1))
    assert abs(ours.values["u"][0, 0] - peer).max() < 2e-5


def power_rule(power, order, variable="t"):
    """The fractional derivative of a power."""
    factor = float(sympy.gamma(power + 1) / sympy.gamma(power + 1 - order))
    return f"{factor!r}*{variable}**({power - order!r})"


@pytest.mark.parametrize(
    ("text", "solution"),
    [
        ("caputo(u, 0.5) = u_xx", "exp(t)*erfc(sqrt(t))*sin(x)"),
        (f"caputo(u, 0.2) = u_xx + (1 + t^2 + {power_rule(2, 0.2)})*sin(x)", "(1 + t**2)*sin(x)"),
        (f"caputo(u, 0.9) = u_xx + (1 + t^2 + {power_rule(2, 0.9)})*sin(x)", "(1 + t**2)*sin(x)"),
        (
            f"caputo(u, 1.5) = u_xx + (1 + t + t^3 + {power_rule(3, 1.5)})*sin(x)",
            "(1 + t + t**3)*sin(x)",
        ),
        (f"riemann_liouville(u, 0.6) = u_xx + (t^2 + {power_rule(2, 0.6)})*sin(x)", "t**2*sin(x)"),
        ("u_t = riemann_liouville(u_xx, 0.5)", "exp(t)*erfc(sqrt(t))*sin(x)"),
        (
            f"u_t = u_xx - caputo(u, 0.4) + (1 + 2*t + t^2 + {power_rule(2, 0.4)})*sin(x)",
            "(1 + t**2)*sin(x)",
        ),
        ("u_t = riesz(u, 1.5)", "exp(-t)*sin(x) + exp(-3*sqrt(3)*t)*sin(3*x)"),
        ("u_t = riesz(u, 0.6)", "exp(-2**0.6*t)*sin(2*x)"),
        ("caputo(u, 0.5) = riesz(u, 1.5)", "exp(t)*erfc(sqrt(t))*sin(x)"),
    ],
)
def test_fractional_laws_between_walls(text, solution):
    assert errors(text, solution, [line(0, PI, 33)], "dirichlet")[0] < 2e-5


@pytest.mark.parametrize("order", [0.5, 1.6])
@pytest.mark.parametrize(("kind", "side"), [("caputo", "left"), ("riemann_liouville", "right")])
def test_one_sided_derivatives_in_space(kind, side, order):
    s = "x" if side == "left" else "(1 - x)"
    solution, sign = f"exp(-t)*{s}**4", "-" if order < 1 else ""
    text = f"u_t = {sign}({kind}(u, {order}, x, {side}) - exp(-t)*{power_rule(4, order, s)}) - u"
    assert errors(text, solution, [line(0, 1, 33)], walls(solution, "D D"))[0] < 1e-5


def test_riesz_in_a_box():
    axes, bc = [line(0, PI, 25), line(0, PI, 24, "y", "cells")], {"x": "dirichlet", "y": "neumann"}
    assert errors("u_t = riesz(u, 1.2)", "exp(-2**0.6*t)*sin(x)*cos(y)", axes, bc)[0] < 1e-5


def test_riemann_liouville_starts_with_an_impulse():
    grid, times = Grid((line(0, PI, 33),)), np.linspace(0.1, 1, 4)
    start = {"u": np.sin(grid.axes[0].points)[None]}
    engine = engine_for("riemann_liouville(u, 0.5) = u_xx", grid, "dirichlet", start, 1.0)
    exact = sampled("(1/sqrt(pi*t) - exp(t)*erfc(sqrt(t)))*sin(x)", grid, times)
    assert abs(engine.advance(times).values["u"] - exact).max() < 1e-5
    assert "fractional integral" in engine.outcomes[0].note


def test_memory_costs_the_same_at_each_step():
    grid, costs = Grid((line(0, PI, 17),)), []
    for end in (20.0, 200.0):
        start = {"u": np.zeros((1, 17))}
        text = "caputo(u, 0.5) = u_xx + sin(t)*sin(x)"
        engine = engine_for(
            text, grid, "dirichlet", start, end, Solver(rtol=1e-3, refine=1), companion=False
        )
        for t in np.linspace(0, end, 3):
            engine = pickle.loads(pickle.dumps(engine))
            engine.advance(np.array([t]))
        costs.append((engine.evaluations, len(pickle.dumps(engine))))
    assert costs[1][0] < 12 * costs[0][0]
    assert costs[1][1] < 1.1 * costs[0][1]
