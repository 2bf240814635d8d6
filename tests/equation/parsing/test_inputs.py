import numpy as np
import pandas as pd
import pytest
import sympy

from xpdeval import Equation, EquationError
from xpdeval.equation import Sum, differentiate, parse_sum
from xpdeval.equation.symbolic import sympy_text, to_sympy
from xpdeval.numerics.pointwise import evaluate_sum

BURGERS = Equation("u_t = -u*u_x + 0.1*u_xx")
NAMES = ["1", "u_x", "u_xx", "u", "uu_x", "u^2u_xx"]
VALUES = np.array([0, 0, 0.1, 0, -1, 0])


@pytest.mark.parametrize(
    "source",
    [
        {"u*u_x": -1, "u_xx": 0.1},
        {"(u^2)_x": -0.5, "u_xx": np.float64(0.1), "f0(u)": 0},
        {"uu_1": -1, "u_11": 0.1},
        {"x0x0_1": -1, "x0_11": 0.1},
        {"u": {"u*u_x": -1, "u_xx": 0.1}},
        {"u": "0.1*d2_dx2(u) - u*d_dx(u)"},
        pd.Series({"u*u_x": -1, "u_xx": 0.1}),
        (NAMES, VALUES),
        (NAMES, VALUES[:, None]),
        (np.array(NAMES), VALUES[None]),
        (NAMES, [VALUES[:, None]]),
    ],
)
def test_mappings_and_names_with_coefficients(source):
    assert Equation(source) == BURGERS


def test_a_field_called_b_is_not_the_constant_term():
    assert Equation({"a": {"b": 2}, "b": {"a": -1}}) == Equation("a_t = 2*b; b_t = -a")


def test_a_row_of_coefficients_for_each_field():
    source = (["v", "u_xx", "1"], [[1, 0, 0], [0, 2, 3]])
    assert Equation(source, fields=["u", "v"]) == Equation("u_t = v; v_t = 2*u_xx + 3")
    with pytest.raises(EquationError, match="fields="):
        Equation(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (VALUES, "without term names"),
        ([VALUES[:, None]], "without term names"),
        ((NAMES, VALUES[:-1]), "6 names but 5 coefficients"),
        ({"u": float("nan")}, "not a finite number"),
        ({"u": None}, "not a number"),
        ({"u) + (u_x": 2}, "not a whole term"),
        (None, "NoneType"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(EquationError, match=message):
        Equation(source)


def test_sympy_objects_and_their_printouts():
    x, t, nu = sympy.symbols("x t nu")
    u, v = (sympy.Function(name)(x, t) for name in "uv")
    right = -sympy.Derivative(u**2 / 2, x) + nu * u.diff(x, 2) + sympy.sin(x) * u**3 / (1 + u**2)
    equality = sympy.Eq(u.diff(t), right)
    expected = Equation("-u*u_x + 0.1*u_xx + sin(x)*u^3/(1 + u^2)")
    for source in (equality, right, str(equality), sympy.latex(equality)):
        assert Equation(source, params={"nu": 0.1}) == expected
    system = [sympy.Eq(u.diff(t, 2), sympy.I * v), sympy.Eq(v.diff(t), sympy.E * u.diff(x))]
    assert Equation(system) == Equation(str(system)) == Equation("u_tt = 1j*v; v_t = exp(1)*u_x")
    assert Equation(sympy.Symbol("u_xx") * 0.1234567890123456).laws[0].rhs.terms[0][1] == (
        0.1234567890123456
    )


@pytest.mark.parametrize(
    "text", ["u_t = -u*u_x + sqrt(1 + u^2)*|x|", "caputo(u, 0.5) = riesz(u, 1.5); v_tt = 2j*u_xy"]
)
def test_to_sympy_and_back(text):
    equation = Equation(text)
    assert Equation(equation.to_sympy()) == equation
    rhs = equation.laws[0].rhs
    assert parse_sum(sympy_text(to_sympy(rhs), ())) == rhs


@pytest.mark.parametrize(
    "text",
    [
        "u^3*u_x/(1 + u^2) + x*sqrt(u)",
        "sin(x*u)*cos(u) + tan(u) + exp(-u_x)*log(u)",
        "sinh(u)*cosh(u) + tanh(u) + asin(u)*acos(u) + atan(u) + erf(u)",
    ],
)
def test_derivatives_and_values_agree_with_sympy(text):
    x, t = sympy.symbols("x t")
    field = sympy.sin(x) / 4 + sympy.Rational(1, 2)
    expression = parse_sum(text)
    exact = to_sympy(expression, dims=["x"]).subs(sympy.Function("u")(x, t), field).doit()

    def lookup(leaf):
        is_coordinate = not Sum.of(leaf).jets
        return np.array(
            0.3 if is_coordinate else float(field.diff(x, leaf.order("x")).subs(x, 0.3))
        )

    second = differentiate(differentiate(expression, "x"), "x")
    assert evaluate_sum(second, lookup) == pytest.approx(float(exact.diff(x, 2).subs(x, 0.3)))


def test_the_derivative_of_a_complex_modulus():
    expected = "1j*(2*|u|^2*u_x + u^2*conj(u_x))"
    assert Equation("u_t = 1j*(|u|^2*u)_x") == Equation(expected)


def advected(shape):
    """Synthetic data: waves under u_t = 0.1*u_xx - u_x (+ 0.3*u_yy + 0.5*u_y in 2-D)."""
    axes = [np.linspace(0, 2 * np.pi, n, endpoint=False) for n in shape]
    times = np.linspace(0, 1, 30)
    x, *rest, t = np.meshgrid(*axes, times, indexing="ij")
    y, across = (rest[0], 1) if rest else (0, 0)
    u = sum(
        np.exp(-(0.1 * k**2 + 0.3 * m**2 * across) * t)
        * np.sin(k * (x - t) + across * m * (y + 0.5 * t) + k + m)
        for k, m in ((1, 0), (2, 1), (1, -2), (0, 1), (3, 0), (1, 1))
    )
    return axes, times, u[..., None]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize("shape", [(96,), (48, 40)])
def test_fitted_pysindy_models(shape, weak, capsys):
    ps = pytest.importorskip("pysindy")
    axes, times, u = advected(shape)
    options = {
        "function_library": ps.PolynomialLibrary(1, include_bias=False),
        "derivative_order": 2,
    }
    if weak:
        np.random.seed(0)  # noqa: NPY002 - pysindy draws its domains from the global state.
        grid = np.stack(np.meshgrid(*axes, times, indexing="ij"), axis=-1)
        library = ps.WeakPDELibrary(spatiotemporal_grid=grid, K=60, **options)
    else:
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1) if shape[1:] else axes[0]
        library = ps.PDELibrary(spatial_grid=grid, **options)
    model = ps.SINDy(feature_library=library, optimizer=ps.STLSQ(threshold=0.05, alpha=1e-8))
    with pytest.raises(EquationError, match="not been fitted"):
        Equation(model)
    model.fit(u, t=times[1], **({} if weak else {"feature_names": ["u"]}))

    truth = "0.1*u_xx - u_x" + " + 0.3*u_yy + 0.5*u_y" * len(shape[1:])
    found = Equation(model).laws[0].rhs.coefficients
    assert found == pytest.approx(parse_sum(truth).coefficients, rel=0.06)
    assert sorted(found.values()) == sorted(c for c in model.coefficients()[0] if c)
    model.print()
    printed = Equation(capsys.readouterr().out).laws[0].rhs.coefficients
    assert printed == pytest.approx(found, abs=5e-4)

    model.optimizer.coef_[0, 0] = 1e-6
    assert len(Equation(model).laws[0].rhs.terms) == len(found) + 1


@pytest.mark.filterwarnings("ignore")
def test_every_pysindy_feature_of_a_system_means_what_pysindy_computes():
    ps = pytest.importorskip("pysindy")
    axes = [np.linspace(0, 1, 7), np.linspace(0, 2, 6)]
    x, y, t = np.meshgrid(*axes, np.linspace(0, 1, 4), indexing="ij")
    # Differences are exact on these, and their derivatives are known.
    fields = {
        "a": {"": x * x * y + t, "x": 2 * x * y, "y": x * x, "xx": 2 * y, "xy": 2 * x, "yy": 0 * x},
        "b": {"": x * y * y - t, "x": y * y, "y": 2 * x * y, "xx": 0 * x, "xy": 2 * y, "yy": 2 * x},
    }
    data = np.stack([fields["a"][""], fields["b"][""]], axis=-1)
    library = ps.PDELibrary(
        function_library=ps.PolynomialLibrary(2, include_bias=False) + ps.FourierLibrary(),
        derivative_order=2,
        spatial_grid=np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1),
        include_bias=True,
    )
    model = ps.SINDy(feature_library=library).fit(data, t=1 / 3, feature_names=["a", "b"])
    model.optimizer.coef_ = np.random.default_rng(0).normal(size=model.coefficients().shape)
    equation = Equation(model)
    assert equation.variables == ("a", "b")
    for law, expected in zip(equation.laws, np.moveaxis(model.predict(data), -1, 0), strict=True):
        ours = evaluate_sum(law.rhs, lambda jet: fields[jet.field][jet.subscript])
        np.testing.assert_allclose(ours, np.asarray(expected), atol=1e-8)
