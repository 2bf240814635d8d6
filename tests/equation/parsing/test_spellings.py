import json
import re

import pytest

from xpdeval import Equation, EquationError

# A word of each refused case's stated cause, and what our message must then hold.
CAUSES = {
    "WSINDy": ["(u^2)_x", "(u_x)^2"],
    "implicit_terms": ["time derivative", "implicit_terms"],
    "f0": ["f0", "function_names"],
    "u_22": ["u_22", "second space axis"],
    "term names": ["without term names"],
    "unnamed feature": ["x0, x1, x2", "unnamed feature"],
    "nu has": ["'nu' has no value"],
    "ux is both": ["'ux' is both", "a field of the data", "u_x"],
    "unclosed": ["Unclosed parenthesis at position 15"],
    "evolution": ["no time derivative", "axis 0 is time"],
    "vector": ["vector in 2-D"],
}


def cases(shared, name):
    return json.loads((shared / "cases" / f"{name}.json").read_text(encoding="utf-8"))


def test_every_sample_spelling_is_read_or_refused_with_its_cause(shared):
    for case in cases(shared, "spellings"):
        options = case.get("options", {})
        if "means" in case:
            context = {key: options[key] for key in ("fields", "dims") if key in options}
            equation = Equation(case["text"], **options)
            assert equation == Equation(case["means"], **context), case["text"]
            assert Equation(str(equation)) == equation
            continue
        with pytest.raises(EquationError) as raised:
            Equation(case["text"], **options)
        for words in next(v for key, v in CAUSES.items() if key in case["refuse"]):
            assert words in str(raised.value)


def test_the_sample_equations_print_and_parse_back(shared):
    for case in cases(shared, "exact") + cases(shared, "physics"):
        equation = Equation(case["equation"])
        assert Equation(str(equation)) == equation


def test_pysindy_printouts_are_their_coefficients_rounded(shared):
    for case in cases(shared, "discovered"):
        exact = Equation(case["terms"]).laws[0].rhs.coefficients
        assert sorted(exact.values()) == sorted(case["terms"].values())
        printed = Equation(case["printed"]).laws[0].rhs.coefficients
        assert printed == pytest.approx(exact, abs=5e-4)


READINGS = [
    ("u_t + 6uu_x + u_xxx = 0", "u_t = -6*u*u_x - u_xxx"),
    ("ut = uux + 2πx", "u_t = u*u_x + 6.283185307179586*x"),
    ("u_t = u(1-u) + 1/2u_x", "u_t = u - u^2 + 0.5*u_x"),
    ("u_t = -u^2 + 2^-1*u_x + 2^3^2", "u_t = -1*u*u + 0.5*u_x + 512"),
    ("u_t = u/2*u_x/u", "u_t = 0.5*u_x"),
    ("u_t = -0.5*(u^2)_x + u_x_x", "u_t = -u*u_x + u_xx"),
    ("u_t = u_xx - 0.5*u_tt", "u_tt = 2*u_xx - 2*u_t"),
    ("2*u_t - u_xxt = u", "u_t = 0.5*u + 0.5*u_xxt"),
    ("(1+u^2)*u_t = u_xx", "u_t = u_xx/(1 + u^2)"),
    ("u_t = 2/(2 + 2*u)", "u_t = (1 + u)^-1"),
    ("u_t = v, v_t = u_xx.", "v_t = u_xx; u_t = v"),
    ("u_t = u_xx # heat\r\n  + u", "u_t = u_xx + u"),
    ("iu_t + u_xx + |u|²u = 0", "u_t = 1j*u_xx + 1j*u^2*conj(u)"),
    ("A_t = (1+0.5i)A_xx - A^2 A^*", "A_t = A_xx + 0.5j*A_xx - A*abs(A)^2"),
    ("∂ₜφ = ∂ₓ²φ − φ³ + ½φ", "phi_t = phi_xx - phi^3 + 0.5*phi"),
    ("du/dt = d/dx(u^2) + d^2/dx^2 u", "u_t = 2*u*u_x + u_xx"),
    ("u_t = ∂²u/∂x∂y + (∂u/∂x)^2", "u_t = u_xy + u_x^2"),
    ("u_t = np.sin(-u) + e^(-x^2)", "u_t = -sin(u) + exp(-x*x)"),
    (r"\dot{u} = \sin u \cos x + \sin^2(u)", "u_t = sin(u)*cos(x) + sin(u)^2"),
    (r"\partial_t u = \partial_x u^2 + \partial^3_x u + u_{4x}", "u_t = 2*u*u_x + u_xxx + u_xxxx"),
    (r"$u_t = -\frac12 u^2_x + 2\times10^{-3}\sqrt[4]{u}$", "u_t = -0.5*u_x^2 + 0.002*u^0.25"),
    (r"u_t = \frac{\partial}{\partial x}\left(u \frac{\partial u}{\partial x}\right)", "(u*u_x)_x"),
    (r"\begin{aligned} u_t &= u_{xx} \\ &\quad + u \end{aligned}", "u_t = u_xx + u"),
    ("u_t = -(-Δ)^0.75 u", "u_t = riesz(u, 1.5)"),
    ("caputo(u, 1) = rl(2*u, 2, x) + rl(u, 1, x, right)", "u_t = 2*u_xx - u_x"),
    ("0.100 u_11 + -1.001 uu_1", "u_t = 0.1*u_xx - 1.001*u*u_x"),
    ("(x0)' = 1.0 x0 x1\n(x1)' = 2.0 x0^2x1_12", "u_t = u*v; v_t = 2*u^2*v_xy"),
    ("(rho)' = 1.0 rhorho_1 + 0.5 1", "rho_t = rho*rho_x + 0.5"),
    ("u^{1}_{t} = 0.5cos(2u^{1})_{x} + 2u^{0}_{}", "u_t = 2 - sin(2*u)*u_x"),
    ("(D_t U) = 0.5(D_x^2 U)^2*(U) - 1.0(D_x D_y U)", "u_t = 0.5*u*u_xx^2 - u_xy"),
    ("2.0(( ^2 u) d^2 x) + -1.0(ux / x)", "u_t = 4*u_x^2 + 4*u*u_xx - u_x/x"),
    ("0.5 * diff3(u1,x2) + 2.0 * add(n4(u1),x1)", "u_t = 0.5*u_yyy + 2*u^4 + 2*x"),
    ("2.0 * Diff2(u1,x2) + 1.0 * expneg(logabs(u1))", "u_t = 2*u_yy + exp(-log(abs(u)))"),
    ("$D_t^2 U = -1.5  + 0.25(U)(U) + -0.5(D_x U)(D_x^2 U)$", "u_tt = -1.5 + u^2/4 - u_x*u_xx/2"),
    ("square(u_x) - cube(u)/2", "u_t = u_x^2 - 0.5*u^3"),
    (
        "/ 1.0 * v{power: 1.0} * x{power: 2.0, dim: 0.0} + 0.0 = du/dx0{power: 1.0}\n"
        "\\ 2.0 * sin{power: 1.0, freq: 3.0, dim: 1.0} + 0.0 = d^2v/dx0^2{power: 1.0}\n"
        "{'terms_number': {'optimizable': False, 'value': 5}}",
        "u_t = v*t^2; v_tt = 2*sin(3*x)",
    ),
]


@pytest.mark.parametrize(("text", "meaning"), READINGS)
def test_reading(text, meaning):
    assert Equation(text) == Equation(meaning)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("u_t = -(1 + ∇²)²u", "-u - 2*u_xx - 2*u_yy - u_xxxx - 2*u_xxyy - u_yyyy"),
        ("u_t = ∇·(u∇u)", "u*u_xx + u*u_yy + u_x^2 + u_y^2"),
        ("u_t = ||∇u||^2 + (∇u)^2 + ∇u·∇u", "3*u_x^2 + 3*u_y^2"),
        ("u_t = riesz(u, 2)", "u_xx + u_yy"),
        ("divergence(gradient(u)/u)", "(u_xx + u_yy)/u - (u_x^2 + u_y^2)/u^2"),
    ],
)
def test_vector_calculus_in_two_dims(text, meaning):
    assert Equation(text, dims=["x", "y"]) == Equation(meaning)
    assert Equation(str(Equation(text))).bind(["u"], ["x", "y"]) == Equation(meaning)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u_t = u/2u_x", "either (u/2)*u_x or u/(2*u_x)"),
        ("u_t = sin 2x", "either sin(2)*x or sin(2*x)"),
        ("u_t = ∇·u∇u", "either"),
        ("u_t = ∂_x(u)^2", "either"),
        ("u_t = u^2_x", "(u^2)_x in WSINDy but (u_x)^2 in LaTeX"),
        ("u_t = u_xx    (3)", "the equation's number"),
        ("u_t = 0,1*u_xx", "decimals with a point"),
        ("u_t = u_x 0.1 u_xx", "operator is missing"),
        ("u_t = u''", "in time or in space"),
        ("u_t = u*(1 - u/u_1)", "'u_1' has no value"),
        ("u_t = E*u", "'E' has no value"),
        ("u_t = xi*u", "'xi' has no value"),
        ("u_t = sinn(u)", "Did you mean sin"),
        ("D_t^0.5 u = u_xx", "caputo"),
        ("u_t = riesz(u^2, 1.5)", "not on u^2"),
        ("u_t = ∂²u/∂x", "order 2 above and 1 below"),
        ("u_t^2 = u", "not linear in u_t"),
        ("u_xt = sin(u)", "not an evolution equation"),
        ("u_t + u*u_x", "no equals sign"),
        ("-u*c_x", "which field (c, u)"),
        ("u_t = u\nu_t = u_xx", "two equations for u"),
        ("u_t + v_t = u", "u or of v"),
        ("u_t = u/0", "divides by zero"),
        ("u_t = nan*u", "not a finite number"),
        ("u_t = 1e999*u", "finite"),
        ("u_t = 1e-999*u", "range of a float"),
        ("u_t = __import__('os')", "no meaning"),
        ("(u)[k+1] = 0.9 u[k]", "discrete time"),
        (r"u_t = \sum u", "LaTeX command"),
        ("u_t = u +", "ends too soon"),
        (" # nothing", "no equation"),
    ],
)
def test_refusal(text, message):
    with pytest.raises(EquationError, match=re.escape(message)):
        Equation(text)


def test_a_forgotten_parameter_is_not_taken_for_a_product():
    with pytest.raises(EquationError, match="'Dv' has no value"):
        Equation("u_t = D*u_xx; v_t = Dv*v_xx", params={"D": 1})


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("u_t = -u*u_x + nu*u_xx", "nu"),
        ("∂u/∂t = −u·uₓ + ν·∂²u/∂x²", "ν"),
        (r"\frac{\partial u}{\partial t} = u_{xx} - \kappa\, u", r"\kappa"),
        ("u_t = v\nv_t = u_xx + gamma", "gamma"),
    ],
)
def test_an_error_underlines_the_place_in_the_original_text(text, culprit):
    with pytest.raises(EquationError) as raised:
        Equation(text)
    _, line, carets, fix = str(raised.value).split("\n")
    assert line.strip() == text.splitlines()[-1]
    assert line[carets.index("^") : len(carets)] == culprit
    assert "params=" in fix


def test_format_settles_a_power_beside_a_subscript():
    assert Equation("u_t = u^{2}_{x}", format="wsindy") == Equation("2*u*u_x")
    assert Equation("u_t = u^{2}_{x}", format="latex") == Equation("u_x^2")
    with pytest.raises(EquationError, match="Did you mean 'wsindy'"):
        Equation("u", format="wsindi")


def test_parameters_under_any_spelling():
    for key in ("nu", "ν", r"\nu"):
        assert Equation(r"u_t = \nu u_{xx}", params={key: 0.1}) == Equation("0.1*u_xx")
    anisotropic = Equation("u_t = D_x*u_xx + k₁u^n", params={"D_x": 2, "k_1": -3, "n": 2})
    assert anisotropic == Equation("2*u_xx - 3*u^2")
    assert Equation("x0*x1", params={"x0": "1 - u", "x1": "u_x"}) == Equation("u_x - u*u_x")


@pytest.mark.parametrize(
    "text", ["2 x 10^-3 u_xx", "2.5x10^3 u", "0.104(2) u_xx", "u(x-1)", "u_x(t + 0.5)"]
)
def test_what_only_looks_like_a_product_is_refused(text):
    with pytest.raises(EquationError, match="either"):
        Equation(f"u_t = {text}")


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("du/dt = 0.1 d2u/dx2 - d4u/dx4", "0.1*u_xx - u_xxxx"),
        ("u_t = -u.*u_x + (1 - u).^2 ./ 2.", "-u*u_x + 0.5*(1 - u)^2"),
        ("u_t = 2*x*10^-3 + u*(x - 1) + u(1 - x)", "0.002*x"),
    ],
)
def test_plain_typing(text, meaning):
    assert Equation(text) == Equation(meaning)
