import pickle

import numpy as np
import pytest
import sympy
import xarray as xr

import xpdeval as xe
from tests.solvers.manufactured import PI, engine_for, errors, line, sampled, walls
from xpdeval.numerics.grid import Grid
from xpdeval.solvers.settings import Solver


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


def test_simulate_warns_that_a_start_was_taken_for_an_impulse():
    x = np.linspace(0, np.pi, 17)
    start, solver = xr.DataArray(np.sin(x), {"x": x}), xe.Solver(rtol=1e-2)
    with pytest.warns(RuntimeWarning, match="fractional integral"):
        xe.simulate(
            "riemann_liouville(u, 0.5) = u_xx", start, [0, 1], bc="dirichlet", solver=solver
        )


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
