"""Any text gives an equation or an EquationError, and soon."""

import os
import pickle
import random
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpdeval import Equation, EquationError
from xpdeval.equation import as_equation
from xpdeval.equation.parsing.functions import CALLABLE

PIECES = [
    *"uvxytUeijdD019.+-*/^_=(){}[]|,;:'`\n \\$#∇Δ∂²ₓ·−ν\x00\ud800",
    *[
        "u_t = ",
        "u_x",
        "u_xx",
        "**",
        "sin",
        "sqrt(",
        "exp(",
        "1e308",
        "1e-3",
        "0.5 ",
        "_{x}",
        "^{2}",
    ],
    *["caputo(", "riesz(", "diff(", "Eq(", "max(", "right", "x0", "u1", "u_11", "(u)' = ", "/dx"],
    *[
        r"\frac",
        r"\partial ",
        r"\left(",
        r"\right)",
        "{power: 1.0}",
        "du/dx0",
        " d x)",
        "D_x ",
        "∇·",
    ],
    *["given ", "laplace(", ", x)", "(x, 2)", "dot(", "pow(", "div(", "{power: 1e999, dim: 1e999}"],
]
SEEDS = [
    "u_t = -u*u_x + 0.1*u_xx",
    "(u)' =  0.097 u_11 + -0.984 uu_1",
    r"\frac{\partial u}{\partial t} = \nabla^2 u - |u|^2 u",
    "0.5 * u{power: 2.0} * du/dx1{power: 1.0} + 0.0 = du/dx0{power: 1.0}",
    "caputo(u, 0.5) = -(-Δ)^0.7 u + ∇·(u∇u); v_tt = rl(v, 1.5, x, right)",
    "Eq(Derivative(u(x, t), t), Derivative(sin(u(x, t)), (x, 2)))",
    "0.1 * diff2(u1,x1) + -0.5 * diff(n2(u1),x1)",
]


def test_fuzz_ends_in_an_equation_or_an_equation_error():
    rng, read = random.Random(0), 0
    for _ in range(int(os.environ.get("XPDEVAL_FUZZ_RUNS", 4000))):
        text = rng.choice(["", "u_t = ", *SEEDS])
        for _ in range(rng.randint(1, 3 if len(text) > 6 else 8)):
            at = rng.randint(0, len(text)) if len(text) > 6 else len(text)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
        try:
            equation = Equation(text, dims=rng.choice([None, None, ["x", "y"]]))
        except EquationError:
            continue
        read += 1
        assert Equation(str(equation)) == equation, text
        assert equation.latex()
    assert read > 100


EXTREMES = ["0", "1", "-1", "2", "0.5", "64", "1e9", "-1e9", "1e308", "1e-308", "1e308j", "i"]
EXTREMES += ["nan", "inf", "(1e308*10)", "(1e308*10 - 1e308*10)", "(u - u)", "u", "u_x", "u_t", "x"]
FORMS = ["({} + {})", "({} - {})", "{}*{}", "{}/({})", "({})^({})", "({})_x*{}", "|{}|*{}"]
FORMS += ["(∂_x + {})^12 ({})", "(-Δ)^({}) ({})", "∇({})·∇({})", "diff({}, x, {})", "{} {}"]
FORMS += [f"{name}({{}}, {{}})" for name in ("pow", "max", "riesz", "caputo", "polygamma", "cond")]
FORMS += [f"{name}({{}})*{{}}" for name in sorted(CALLABLE) if not name.startswith("polygamma")]


def read_quickly(text):
    """The equation, or None for an EquationError. Any other exception fails the test."""
    start, equation = time.process_time(), None
    with suppress(EquationError):
        equation = as_equation(text, ["w"], ["x"], lone=True)
        assert isinstance(hash(equation), int) and "nan" not in str(equation), text
    assert time.process_time() - start < 3, text
    return equation


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text() | st.lists(st.sampled_from(PIECES + EXTREMES)).map("".join))
def test_any_text_gives_an_equation_or_an_equation_error(text):
    read_quickly(text)
    read_quickly(f"u_t = {text}")


def test_so_does_any_tree_that_a_genetic_search_may_breed():
    rng = random.Random(0)

    def tree(depth):
        form = rng.choice(FORMS[: rng.choice([18, None])])
        return form.format(tree(depth - 1), tree(depth // 2)) if depth > 1 else rng.choice(EXTREMES)

    runs = int(os.environ.get("XPDEVAL_FUZZ_RUNS", 1500))
    found = [read_quickly(f"u_t = {tree(rng.randint(2, 4))}") for _ in range(runs)]
    assert sum(equation is not None for equation in found) > runs / 10


@pytest.mark.parametrize(
    "right",
    [
        *("", "\0", "u/(u - u)", "9^9^9^9", "u^(1e308*10 - 1e308*10)", "digamma(-1e9 + 0.5)"),
        *("(" * 9999, "sin " * 1500 + "u", "(" * 20 + "∂_x" + "^12)" * 20 + " 0", "-" * 99_999),
    ],
    ids=range(10),
)
def test_junk_is_refused_quickly(right):
    assert read_quickly(f"u_t = {right}") is None


def test_a_memoised_term_means_what_it_does_when_it_is_read_afresh():
    rng = random.Random(2)
    pieces = [
        *"+-*/^() ",
        "**",
        "u",
        "2*u",
        " - 3*u_x",
        "*u^2",
        "1e-2",
        "e",
        "x",
        "sin",
        "D_x",
        "j",
    ]

    def outcome(text, dims):
        with suppress(EquationError):
            return Equation(text, params={"e": 5}, dims=dims)

    texts = ["u_t = " + "".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(1500)]
    texts += ["u^-2*u_x", "u/-2*u_x", "2*u*1e-3", "2*u^-1", "∂_x^+2*u*u", "2*i*u + (|u|)_x"]
    found = [outcome(text, "x") for text in texts]
    assert found == [outcome(text, None) for text in texts]
    assert sum(equation is not None for equation in found) > 100


def test_text_that_skips_translation_means_the_same():
    rng = random.Random(1)
    operands = [
        "u",
        "u_x",
        "2",
        "2.",
        ".5",
        "10",
        "1e-2",
        "e",
        "x",
        "y",
        "D_x",
        "d",
        "U",
        "E",
        "np",
    ]
    links = ["*", " * ", "**", "^", "+", " - ", " + -"]

    def outcome(text):
        with suppress(EquationError):
            return Equation(text)

    found = []
    for _ in range(600):
        pieces = [rng.choice(options) for options in [operands, links] * rng.randint(1, 3)]
        text = rng.choice(["", "u_t = ", "U_t=-"]) + "".join(pieces[:-1])
        found.append(outcome(text))
        assert found[-1] == outcome(text + " "), text
    assert sum(equation is not None for equation in found) > 100


@pytest.mark.parametrize(
    ("right", "limit"),
    [
        ("u+" * 100_000 + "u", "200 kB"),
        ("(" * 101 + "u" + ")" * 101, "limit of 100"),
        ("u^" * 200 + "u", "limit of 100"),
        ("(1 + u + u_x + u_xx + u_xxx)^64", "5,000 terms"),
        (
            "+".join(f"u^{i}*x^{j}*t^{k}" for i in range(18) for j in range(18) for k in range(18)),
            "5,000",
        ),
        ("(" + "sin(" * 30 + "u" + ")" * 31 + "_xxxxxxxxxxxx", "5,000 terms"),
        ("u^65", "limit of 64"),
        ("u^64*u", "limit of 64"),
        ("u_" + "x" * 13, "limit of 12"),
        ("∇^14 u", "limit of 12"),
        ("(u_xxxxxxx)_xxxxxx", "limit of 12"),
        ("∂^99999999999999u/∂x^99999999999999", "limit of 12"),
        ("u*" * 50_000 + "u", "2,000 symbols"),
    ],
    ids=range(13),
)
def test_limits_are_named(right, limit):
    with pytest.raises(EquationError, match=limit):
        Equation(f"u_t = {right}")


@pytest.mark.parametrize(
    ("right", "count"),
    [("sin(" * 100 + "u" + ")" * 100, 1), ("u^64*u_" + "x" * 12, 1), ("(1 + u + u_x)^64", 2145)],
    ids=range(3),
)
def test_equations_at_the_limits_work(right, count):
    equation = Equation(f"u_t = {right}")
    assert len(equation.laws[0].rhs.terms) == count
    assert pickle.loads(pickle.dumps(equation)) == equation
    assert equation.latex()
