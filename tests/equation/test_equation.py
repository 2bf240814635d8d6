import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpdeval import Equation, EquationError
from xpdeval.equation import Jet, as_equation, parse_sum, parse_term

FIELDS = ["u", "v", "ux", "rho", "my field", "v_x", "φ", "I", "j", "D", "e", "sin", "c_1", "sqrt"]
NUMBERS = st.floats(-1e6, 1e6).filter(lambda c: abs(c) > 1e-12).map(lambda c: f"({c!r})")


def expressions(fields):
    names = st.sampled_from([f"`{name}`" for name in fields])
    jets = st.tuples(names, st.sampled_from(["", "_x", "_xx", "_xy", "_xxt"])).map("".join)
    fractional = st.tuples(
        st.sampled_from(["riesz({}, 1.5)", "caputo({}, 0.3, x)", "rl({}, 1.2, y, right)"]), jets
    ).map(lambda pair: pair[0].format(pair[1]))
    leaves = jets | NUMBERS | fractional | st.sampled_from(["x", "t", "2j"])
    forms = ["({}+{})", "{}*{}", "({}-{})^2", "sin({})*{}", "{}/(2+x*{})", "|{}|*conj({})"]
    forms += ["(x+{})^1.5*{}", "exp(x*{})*{}"]
    return st.recursive(
        leaves,
        lambda inner: st.builds(str.format, st.sampled_from(forms), inner, inner),
        max_leaves=7,
    )


@st.composite
def equations(draw):
    fields = draw(st.lists(st.sampled_from(FIELDS), min_size=1, max_size=3, unique=True))
    lefts = st.sampled_from(["{}_t", "{}_tt", "caputo({}, 0.7)"])
    evolving = fields[: draw(st.integers(1, len(fields)))]
    laws = [f"{draw(lefts).format(f'`{n}`')} = {draw(expressions(fields))}" for n in evolving]
    return "; ".join(laws)


@settings(max_examples=100)
@given(equations())
def test_print_and_parse_round_trip(text):
    try:
        equation = Equation(text)
    except EquationError as error:
        assert "zero" in str(error) or "finite" in str(error)
        return
    again = Equation(str(equation))
    assert again == equation and hash(again) == hash(equation)
    assert str(again) == str(equation)
    assert pickle.loads(pickle.dumps(equation)) == equation


def test_an_equation_is_an_immutable_value():
    equation = Equation("u_t = 0.1*u + 0.2*u - u*u_x")
    assert {equation: 1}[Equation({"u_x·u": -1, "u": 0.3})] == 1
    assert equation != Equation("u_t = 0.3000000001*u - u*u_x")
    assert Equation("u_tt = u_xx") != Equation("u_t = u_xx")
    with pytest.raises(AttributeError):
        equation.laws = ()


def test_parsing_needs_no_sympy_and_pickles_across_processes():
    text = "u_t = sin(u)*u_x/(1 + u^2) + riesz(u, 1.5) + x*∇²u"
    script = (
        "import pickle, sys; from xpdeval.equation import Equation\n"
        f"e = Equation({text!r}); law = e.laws[0]; terms = law.rhs.coefficients\n"
        "hash((e, law)); law.rhs.jets; assert 'sympy' not in sys.modules\n"
        "sys.stdout.buffer.write(pickle.dumps((e, law, terms)))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "7"}
    sent = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert sent.returncode == 0, sent.stderr
    (equation, law, terms), here = pickle.loads(sent.stdout), Equation(text)
    assert equation in {here} and law in set(here.laws)
    assert terms == here.laws[0].rhs.coefficients and law.rhs.jets == here.laws[0].rhs.jets


def test_coefficients_table_makes_the_equation_again():
    equation = Equation("u_tt = v - 1e-30*u_xx; v_t = 2*u")
    table = equation.coefficients
    assert table.to_numpy().tolist() == [["u", "v", 1], ["u", "u_xx", -1e-30], ["v", "u", 2]]
    assert list(table) == ["variable", "term", "coefficient"]
    assert Equation(table) == equation
    assert Equation(equation, threshold=1e-9) == Equation("u_tt = v; v_t = 2*u")


def test_nabla_waits_for_the_data():
    equation = Equation("u_t = D∇²u", params={"D": 2})
    assert equation.unexpanded and "∇" in str(equation)
    assert equation == Equation("2*laplace(u)") != Equation("2*u_xx")
    assert equation.bind(["u"], ["x"]) == Equation("2*u_xx")
    assert equation.bind(["u"], ["x", "y", "z"]) == Equation("2*u_xx + 2*u_yy + 2*u_zz")


def test_binding_to_the_data():
    assert as_equation("c_t = c*∇²c", ["u"], ["x"], lone=True) == Equation("u*u_xx")
    assert as_equation(r"\phi_t = \phi_{xx}", ["φ"], ["x"]).variables == ("φ",)
    assert as_equation("u_tt = -u_t", ["u", "u_t"], ["x"]) == Equation("u_tt = -u_t")
    transport = as_equation("w_t = -uw_x", ["u", "w"], ["x"])
    assert (transport.variables, transport.given, transport.dims) == (("w",), ("u",), ("x",))
    with pytest.raises(EquationError, match="needs the axis y"):
        Equation("u_yy").bind(["u"], ["x"])
    with pytest.raises(EquationError, match="'u' is not in the data"):
        Equation("u_xx").bind(["a", "b"], ["x"])
    with pytest.raises(EquationError, match="single one"):
        as_equation("u_t = v; v_t = u", ["u"], ["x"], lone=True)


@pytest.mark.parametrize(("text", "field"), [("S_t = -S*I", "I"), ("S_t = Sx", "Sx")])
def test_a_guess_that_the_data_contradicts_is_refused(text, field):
    with pytest.raises(EquationError, match=f"'{field}' is a field of the data"):
        Equation(text).bind(["S", field], ["x"])


def test_rescaling_by_hand():
    scales = {"x": 2, "t": 5, "u": 10}
    equation = Equation("u_t = -u*u_x + u_xx + sin(x) + riesz(u, 1.5)").rescaled(scales)
    assert equation == Equation("-0.04*u*u_x + 0.8*u_xx + 2*sin(x/2) + 2^1.5/5*riesz(u, 1.5)")
    memory = Equation("caputo(u, 0.5) = u").rescaled({"t": 4})
    assert memory == Equation("caputo(u, 0.5) = 0.5*u")
    with pytest.raises(EquationError, match="positive"):
        equation.rescaled({"x": 0})


@pytest.mark.parametrize(
    "text",
    [
        "u_t = -u*u_x + 1e-7*u_xx^2 - |u|*sin(2*x)/(1 + u^2)",
        "psi_tt = (1-2j)*conj(psi) + riesz(psi, 1.5); v_t = -2j*v",
        "caputo(u, 0.5) = rl(u, 1.5, x, right)",
        "u_t = -(1 + ∇²)²u + ∇·(u∇u)",
    ],
)
def test_latex_reads_back(text):
    equation = Equation(text)
    assert Equation(equation.latex()) == equation
    assert equation._repr_latex_().startswith("$")


def test_a_name_cannot_inject_latex():
    assert "\\input" not in Equation("`\\input{a}$<b>`_t = 1").latex()


def test_expressions_and_terms():
    assert parse_sum("sin(pi/2)*x").jets == frozenset()
    assert parse_term("u_x*u") == parse_term("uu_x")
    assert parse_term("v_xxt", ["v"]).jets == {Jet("v", (("t", 1), ("x", 2)))}
    assert [parse_term(t).degree for t in ("1", "x*u", "u*|u|^2", "|u|", "1/u")] == [
        *(0, 1, 3, None, None)
    ]
    with pytest.raises(EquationError, match="one term"):
        parse_term("u + 1")
