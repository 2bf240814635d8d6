"""Solutions in closed form, the laws and walls that they meet, and the solver's error on them."""

import re

import numpy as np
import sympy

from xpdeval.equation import as_equation
from xpdeval.numerics.conditions import Dirichlet, Neumann, Robin
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.window import Window
from xpdeval.simulation.boundary import resolve_boundary
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve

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


def engine_for(text, grid, bc, start, horizon, solver=None, fields=None, companion=True):
    fields = fields or [name for name in start if "_" not in name]
    equation = as_equation(text, fields, grid.names)
    boundary = resolve_boundary(bc, grid.names, fields, None)
    ivp = IVP(equation, grid, boundary, start, (0.0, horizon))
    return solve(ivp, solver or Solver(), companion=companion)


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
