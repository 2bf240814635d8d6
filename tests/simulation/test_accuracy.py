"""The periodic solver against closed forms, published values and a peer."""

import json

import numpy as np
import pytest
import sympy
import xarray as xr
from scipy.io import loadmat

from xpdeval import Solver, examples, simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TAU = 2 * np.pi
t, x, y, z = sympy.symbols("t x y z", real=True)


def ring(points, length=TAU, origin=0.0):
    return origin + np.arange(points) * length / points


def sampled(formula, **coords):
    expression = sympy.sympify(formula, locals={"t": t, "x": x, "y": y, "z": z})
    symbols = [sympy.Symbol(name, real=True) for name in coords]
    values = sympy.lambdify(symbols, expression)(*np.meshgrid(*coords.values(), indexing="ij"))
    return xr.DataArray(values, coords, tuple(coords))


def relative_error(found, exact):
    return float(np.linalg.norm(found.values - exact.values) / np.linalg.norm(exact.values))


@pytest.mark.parametrize(
    "name",
    ["burgers_cole_hopf", "nonlinear_diffusion", "nls_akhmediev", "kpz_2d", "riesz_diffusion"],
)
def test_closed_forms(shared, name):
    cases = json.loads((shared / "cases" / "exact.json").read_text())
    case = next(case for case in cases if case["name"] == name)
    ends = {dim: float(sympy.sympify(pair[1])) for dim, pair in case["domain"].items()}
    coords = {"t": np.linspace(0, ends.pop("t"), 11)} | {d: ring(64, e) for d, e in ends.items()}
    solutions = case["solution"] if isinstance(case["solution"], dict) else {"u": case["solution"]}
    exact = xr.Dataset({field: sampled(text, **coords) for field, text in solutions.items()})
    found = simulate(case["equation"], exact.isel(t=0), exact.t)
    assert max(relative_error(found[field], exact[field]) for field in solutions) < 1e-6


UNEVEN = np.array([0.5, 0.51, 0.8, 1.37, 2.0])
LINE = {"x": ring(48, origin=-1.0)}


@pytest.mark.parametrize(
    ("equation", "solution", "space"),
    [
        ("u_t = -6*u*u_x - u_xxx", "2/cosh(x - 4*t)**2", {"x": ring(256, 50, -20)}),
        ("u_t = u_xxt - u_x - u*u_x", "1/cosh((x - 4*t/3)/4)**2", {"x": ring(256, 120, -60)}),
        ("u_t = 0.5j*u_xx + 1j*abs(u)^2*u", "exp(I*x)/cosh(x - t)", {"x": ring(256, 50, -25)}),
        ("u_t = 1j*u_xx", "exp(-I*t)*cos(x) + exp(-4*I*t)*sin(2*x)", LINE),
        ("u_t = -cos(t)*u_x", "exp(sin(x - sin(t)))", LINE),
        ("u_t = u_xx + (cos(t) + 1600*sin(t))*cos(40*x)", "sin(t)*cos(40*x)", {"x": ring(128)}),
        ("u_t = u*(1 - u)", "1/(1 + (2 + sin(x))*exp(-t))", LINE),
        ("u_t = -u^2*u_t + 1", "2*sinh(asinh(3*(t + sin(x))/2)/3)", {"x": ring(96)}),
        (
            "u_t = u_xx + u_yy + u_zz + u_x^2 + u_y^2 + u_z^2",
            "log(3 + exp(-6*t)*sin(x)*cos(2*y)*sin(z) + exp(-t)*cos(z))",
            {"x": ring(12), "y": ring(10, np.pi), "z": ring(22)},
        ),
    ],
)
def test_known_solutions_at_uneven_times(equation, solution, space):
    exact = sampled(solution, t=UNEVEN, **space)
    assert relative_error(simulate(equation, exact[0], UNEVEN), exact) < 1e-6


def test_one_sided_fractional_derivatives_turn_a_wave_opposite_ways():
    rate = 1j**1.5
    for side, sign in (("", 1), (", right", -1)):
        exact = sampled(f"exp({rate.real}*t)*sin(x + {sign * rate.imag}*t)", t=UNEVEN, **LINE)
        found = simulate(f"u_t = riemann_liouville(u, 1.5, x{side})", exact[0], UNEVEN)
        assert relative_error(found, exact) < 1e-12


def manufactured(operator, solution, order=1, **space):
    """The solution, and the forcing that it needs, in many frames."""
    times = np.linspace(0, 1, 41)
    forcing = solution.diff(t, order) - operator(solution)
    return sampled(solution, t=times, **space), sampled(forcing, t=times, **space)


WAVE = 1 + 0.7 * sympy.sin(x - t) * sympy.cos(t)


@pytest.mark.parametrize(
    ("text", "operator"),
    [
        ("(u^3)_xx", lambda u: (u**3).diff(x, 2)),
        ("-(u^3*u_xxx)_x", lambda u: -(u**3 * u.diff(x, 3)).diff(x)),
        ("(u^3 - u - 0.1*u_xx)_xx", lambda u: (u**3 - u - 0.1 * u.diff(x, 2)).diff(x, 2)),
        ("-u_xxxx + 0.5*u_x*u_xxxx", lambda u: (0.5 * u.diff(x) - 1) * u.diff(x, 4)),
        ("u*u_xxx", lambda u: u * u.diff(x, 3)),
        (
            "(2 + sin(x))*u_xx - tanh(u)",
            lambda u: (2 + sympy.sin(x)) * u.diff(x, 2) - sympy.tanh(u),
        ),
    ],
)
def test_stiff_nonlinear_terms_with_a_given_forcing(text, operator):
    exact, forcing = manufactured(operator, WAVE, **LINE)
    found = simulate(f"u_t = {text} + f", exact[0], exact.t[::4], given={"f": forcing})
    assert relative_error(found, exact[::4]) < 1e-6


def test_second_order_in_time_with_the_rate_given_or_estimated():
    def operator(u):
        return u.diff(x, 2) - sympy.sin(u) + 0.1 * u.diff(x, 2, t)

    exact, forcing = manufactured(operator, WAVE, order=2, **LINE)
    rate = sampled(WAVE.diff(t), t=exact.t.values, **LINE)
    equation = "u_tt = u_xx - sin(u) + 0.1*u_xxt + f"
    for start in ({"u": exact[0].drop_vars("t"), "u_t": rate[0].drop_vars("t")}, {"u": exact}):
        found = simulate(equation, xr.Dataset(start | {"f": forcing}), exact.t)
        assert list(found) == ["u"]
        assert relative_error(found.u, exact) < 1e-6


def test_a_pulse_between_two_frames_is_not_missed():
    zero = xr.DataArray(np.zeros(16), {"x": ring(16)})
    found = simulate("u_t = exp(-100*(t - 6)^2)", zero, [0, 10])
    assert found[-1].values == pytest.approx(np.sqrt(np.pi) / 10, rel=1e-6)


@pytest.mark.parametrize(("scheme", "order"), [("etd1", 1), ("etdrk2", 2), ("etdrk4", 4)])
def test_order_of_convergence(scheme, order):
    formula = "exp(-t/10)*sin(x)/(5*(6/5 + exp(-t/10)*cos(x)))"
    exact = sampled(formula, t=np.array([0.0, 1.0]), x=ring(128))

    def error(**settings):
        found = simulate(
            "u_t = -u*u_x + 0.1*u_xx", exact[0], exact.t, solver=Solver(scheme, **settings)
        )
        return relative_error(found, exact)

    assert np.log2(error(dt=1 / 32, refine=1) / error(dt=1 / 64, refine=1)) == pytest.approx(
        order, abs=0.15
    )
    assert error(rtol=1e-3) < 1e-3


def test_coarse_data_is_refined_and_then_sampled():
    """Burgers' front is far narrower than the grid's spacing. The exact solution is Cole-Hopf's."""
    points, viscosity, shifts = ring(16), 0.02, np.linspace(-4, 4, 4001)[:, None]
    exponents = (np.cos(points - shifts) - shifts**2 / 4) / (2 * viscosity)
    kernel = np.exp(exponents - exponents.max(axis=0))
    exact = (shifts / 2 * kernel).sum(axis=0) / kernel.sum(axis=0)
    start = xr.DataArray(np.sin(points), {"x": points})
    found = simulate(f"u_t = -u*u_x + {viscosity}*u_xx", start, [0, 2])
    np.testing.assert_allclose(found[-1], exact, atol=1e-6)


def test_a_large_offset_costs_no_accuracy():
    start = sampled("sin(x)", x=ring(64))
    shifted = simulate("u_t = -(u - 30000)*u_x + 0.1*u_xx", start + 30000, [0, 2]) - 30000
    np.testing.assert_allclose(
        shifted, simulate("u_t = -u*u_x + 0.1*u_xx", start, [0, 2]), atol=1e-5
    )


def test_harmonics_of_a_short_wave_are_found_across_the_gaps():
    fine = sampled("1e-3*cos(10*x)", x=ring(640))
    coarse = sampled("1e-3*cos(x)", x=ring(64))
    short = simulate("u_t = u - u^3 + 0.001*u_xx", fine, [0, 10])
    long = simulate("u_t = u - u^3 + 0.1*u_xx", coarse, [0, 10])
    np.testing.assert_allclose(short[-1, :64], long[-1], atol=1e-6)


@pytest.mark.parametrize(
    ("solver", "paper", "expected"),
    [
        (Solver("etd1", dt=0.05), True, {"A": (0.0371371, 5e-8), "B": (0.755690, 5e-7)}),
        (Solver(), False, {"A": (0.0181991, 5e-8), "B": (0.616457, 5e-7)}),
    ],
)
def test_published_mse_of_the_running_example(solver, paper, expected):
    data = examples.running_example(paper=paper)
    for name, (value, half_digit) in expected.items():
        found = simulate(examples.CANDIDATES[name], data[0], data.t, solver=solver)
        assert float(((found - data) ** 2).mean()) == pytest.approx(value, abs=half_digit)


@pytest.mark.parametrize(
    ("file", "equation", "nmse", "within"),
    [
        ("burgers", "u_t = -u*u_x + 0.1*u_xx", 0, 1e-10),
        ("burgers", "u_t = -0.9*u*u_x + 0.1*u_xx", 0.00756856, 5e-9),
        ("kuramoto_sivishinky", examples.TRUTH, 0, 1e-8),
        ("kuramoto_sivishinky", examples.CANDIDATES["A"], 0.160002, 1e-6),
        ("kuramoto_sivishinky", "u_t = -0.9*u*u_x - u_xx - u_xxxx", 1.022854, 1e-6),
    ],
)
def test_public_data(shared, file, equation, nmse, within):
    stored = loadmat(shared / "data" / f"{file}.mat")
    values, times = (stored[name] for name in (("usol", "t") if "t" in stored else ("uu", "tt")))
    data = xr.DataArray(values.real.T, {"t": times.ravel(), "x": stored["x"].ravel()})
    found = simulate(equation, data[0], data.t)
    assert relative_error(found, data) ** 2 == pytest.approx(nmse, abs=within)


def test_a_long_run_in_two_dims_stays_real_and_bounded():
    points = ring(24, 4 * TAU)
    noise = 0.1 * np.random.default_rng(0).normal(size=(24, 24))
    start = xr.DataArray(noise, {"x": points, "y": points})
    equation = "u_t = -0.3*u - 2*u_xx - 2*u_yy - u_xxxx - 2*u_xxyy - u_yyyy - u^3"
    found = simulate(equation, start, [0, 150], solver=Solver(rtol=1e-2))
    assert float(abs(found[-1]).max()) == pytest.approx(np.sqrt(4 * 0.7 / 3), rel=0.3)


def test_two_dims_against_exponax():
    exponax, jax = pytest.importorskip("exponax"), pytest.importorskip("jax")
    start = sampled("sin(x)*cos(y) + 0.5*cos(2*x + y)", x=ring(72), y=ring(72))
    equation = "u_t = -u*u_x - u*u_y + 0.2*u_xx + 0.2*u_yy"
    with jax.enable_x64():
        stepper = exponax.stepper.Burgers(
            2, TAU, 72, 0.01, diffusivity=0.2, single_channel=True, order=4
        )
        peer = np.asarray(exponax.repeat(stepper, 100)(jax.numpy.asarray(start.values[None])))
    np.testing.assert_allclose(simulate(equation, start, [0, 1])[-1], peer[0], atol=1e-6)
