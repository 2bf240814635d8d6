"""What tools print, PySR's operators, and derivatives of complex fields."""

import pickle
import random

import numpy as np
import pytest
import sympy as sp
import xarray as xr
from scipy import special
from scipy.integrate import solve_ivp

from xpdeval import Equation, evaluate, simulate
from xpdeval.equation import EquationError, Jet, as_equation, parse_sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stability.linearised import linearise

x, t, s = sp.symbols("x t s")
u, v = (sp.Function(name)(x, t) for name in "uv")
D = sp.Derivative
COLUMNS = {"params": {"x0": "u", "x1": "u_x", "x2": "u_xx"}}


@pytest.mark.parametrize(
    ("text", "options", "meaning"),
    [
        ("u^{1}_{t} = 0.25u^{0}_{} + 0.1u^{1}_{xx}", {}, "0.25 + 0.1*u_xx"),
        ("u^{1,0}_{t} = u^{0,1}_{xx}\nu^{0,1}_{t} = -u^{1,0}_{xx}", {}, "u_t=v_xx; v_t=-u_xx"),
        ("u^{1,0}_{t} = 2u^{1,2}_{}", {}, "u_t = 2*u*v^2; given v"),
        ("u^{1}_{t} = 0.5cos(2u^{2})_{x} - sin(1u^{1})_{}", {}, "-sin(2*u)*u_x - sin(u)"),
        ("(u)' = 0.1 u_11 + 0.2 1u_11 + 0.5 1 u + 2.0 1 1 + 1.0 u 1", {}, "0.3*u_xx + 1.5*u + 2"),
        ("y = (x₂ * 0.1) - (x₀ * x₁)", COLUMNS, "0.1*u_xx - u*u_x"),
        ("y = (x2 * 0.1) - (x0 * x1)", COLUMNS, "0.1*u_xx - u*u_x"),
        ("y = u_xx * 0.1", {"format": "pysr"}, "0.1*u_xx"),
        ("0.1 * Diff2_3(u1,x3) + 0.5 * Diff_3(u1,x1)", {}, "0.5*u_x + 0.1*u_zz"),
        ("0.1 * Diff2_2(u1,x2) + 0.5 * Diff3(u1,x1)", {}, "0.5*u_xxx + 0.1*u_yy"),
        (
            r"\frac{\partial ^2u}{\partial x_0^2} = 5.0\cdot 10^{-1} \left(\frac{\partial u}"
            r"{\partial x_1}\right)^{2.0} + -2.0u \cdot sin^{1.0}(1.5 x_{1.0}) + 0.0",
            {},
            "u_tt = 0.5*u_x^2 - 2*u*sin(1.5*x)",
        ),
        ({"u": "∇²u**2 + ∇²(u)³"}, {"format": "py-pde", "dims": "x"}, "u_xx^2 + u_xx^3"),
        ("gamma_t = gamma_xx", {}, "`gamma`_t = `gamma`_xx"),
        ("gamma(1 - u)", {"params": {"gamma": 2}}, "2 - 2*u"),
        ("gamma(4)*u", {}, "6*u"),
    ],
)
def test_printed_form(text, options, meaning):
    assert Equation(text, **options) == Equation(meaning)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((f"u_xx + {root}", "not a real") for root in ("sqrt(-2)", "(-2)^0.5", "pow(-8, 1/3)")),
        *((f"u_t = {name}(1 - u)", "no value") for name in ("γ", r"\gamma", "gamma ")),
        ("u*gamma(-1)", "not a finite"),
        ("u*digamma(0)", "not a finite"),
        ({"u": "∇²u**2"}, "py-pde"),
        (sp.latex(sp.Eq(D(u, t), D(u * D(v, x), x))), "SymPy's LaTeX is the same"),
    ],
)
def test_refusal(text, cause):
    with pytest.raises(EquationError, match=cause):
        Equation(text)


def through_latex(rhs):
    law = sp.Eq(D(u, t), rhs)
    assert Equation(sp.latex(law), fields="u v") == Equation(law, fields="u v"), sp.latex(law)


@pytest.mark.parametrize("inner", [u * v, x * u, u**2 * D(u, x), u * D(u, x), u * (1 - u)])
def test_sympy_latex_of_a_product_under_a_derivative(inner):
    through_latex(D(inner, x) + u ** sp.Rational(3, 2))


def test_sympy_latex_of_random_laws_is_read_or_called_ambiguous():
    rng = random.Random(0)
    functions = [sp.sin, sp.exp, sp.asinh, sp.atanh, sp.gamma, sp.Abs, sp.sqrt]

    def draw(depth):
        if not depth:
            return rng.choice([u, v, u, v, x, 2 * u, D(u, x), D(v, x), D(u, x, 2)])
        a, b = draw(depth - 1), draw(rng.randrange(depth))
        plain = rng.choice(functions)(rng.choice([u, v]))
        return rng.choice([a * b, a - b / 2, a**2, a / v, a * plain, D(a, x), D(a * b, x)])

    refusals = []
    for _ in range(200):
        try:
            through_latex(draw(rng.randint(1, 3)))
        except EquationError as error:
            refusals.append(str(error))
    assert [text for text in refusals if "LaTeX is the same" not in text] == []
    assert len(refusals) < 50


@pytest.mark.parametrize("point", [0.3, -0.6, 0.4 + 0.7j, -2.5 - 0.2j])
@pytest.mark.parametrize("name", ["asinh", "atanh", "gamma", "digamma"])
def test_function_and_derivatives_against_sympy(name, point):
    equation = Equation(f"u_t = ({name}(u))_xx")
    for form in (str(equation), equation.latex(), equation.to_sympy()):
        assert Equation(form) == equation
    jets = {"u": point, "u_x": 1.0, "u_xx": 0.0}
    found = evaluate_sum(equation.laws[0].rhs, lambda jet: np.array([jets[str(jet)]]))
    exact = complex(getattr(sp, name)(s).diff(s, 2).subs(s, point).evalf())
    np.testing.assert_allclose(found, exact, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("asinh(u) - atanh(u)", lambda a: np.arcsinh(a) - np.arctanh(a)),
        ("-gamma(u + 1)", lambda a: -special.gamma(a + 1)),
        ("greater(u, 0) - cond(u, 2*u)", lambda a: (a > 0) * (1 - 2 * a)),
    ],
)
def test_laws_with_pysr_operators_are_solved(text, rate):
    grid = np.arange(32) * np.pi / 16
    start = xr.DataArray(0.5 + 0.1 * np.sin(grid), coords={"x": grid})
    found = simulate(text, start, t=[0, 0.2], bc="periodic").isel(t=-1)
    exact = solve_ivp(lambda _, a: rate(a), (0, 0.2), start.values, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(found, exact.y[:, -1], rtol=1e-5)


def test_pysr_operators_are_zero_at_a_tie_and_wrap():
    a = np.array([-1.5, 0.0, 0.5, 2.25])
    for text, exported, exact in [
        ("greater(u, 0.5)", sp.Piecewise((1.0, u > 0.5), (0.0, True)), a > 0.5),
        ("cond(u, u + 3)", sp.Piecewise((u + 3, u > 0), (0.0, True)), (a > 0) * (a + 3)),
        ("atanh_clip(u)", sp.atanh(sp.Mod(u + 1, 2) - 1), np.arctanh((a + 1) % 2 - 1)),
    ]:
        assert Equation(exported) == Equation(text)
        np.testing.assert_allclose(evaluate_sum(parse_sum(text), lambda _: a), exact, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("abs(u)^2*u", lambda z: abs(z) ** 2 * z),
        ("abs(u + 1)", lambda z: abs(z + 1)),
        ("sign(u)", lambda z: z / abs(z)),
        ("sign(abs(u) - 9)*u", lambda z: -z),
        ("re(u)*im(u)*conj(u)", lambda z: z.real * z.imag * z.conjugate()),
    ],
)
@pytest.mark.parametrize("form", ["u_t = ({})_x", "u_t = ∇({})"])
def test_derivative_of_a_complex_field(form, text, function):
    z, slope, h = 0.6 - 0.9j, 0.3 + 1.1j, 1e-5
    stated = pickle.loads(pickle.dumps(Equation(form.format(text))))
    law = as_equation(stated, ["w"], ["x"], True, complex_fields=True).laws[0]
    found = evaluate_sum(law.rhs, lambda jet: np.array(z if jet == Jet("w") else slope))
    exact = (function(z + h * slope) - function(z - h * slope)) / (2 * h)
    np.testing.assert_allclose(found, exact, rtol=1e-8)


@pytest.mark.parametrize("form", [str, Equation])
def test_abs_follows_complex_data(form):
    grid, times = np.arange(64) * np.pi / 32, np.linspace(0, 2, 41)
    wave = xr.DataArray(np.exp(1j * (grid - times[:, None])), coords={"t": times, "x": grid})
    law = form("u_t = -(abs(u)^2*u)_x")
    assert evaluate([law], wave, metrics=["residual_nmse"])["value"].item() < 1e-6
    found = simulate(law, wave.isel(t=0), t=times[:3], bc="periodic")
    np.testing.assert_allclose(found, wave[:3], atol=1e-5)


def test_the_sign_of_a_complex_field_turns_with_its_phase():
    entries = linearise(Equation("sign(u)").laws, lambda _: np.array(2 + 0j), is_complex=True)
    assert [entry.coefficient for entry in entries] == [0.5]
