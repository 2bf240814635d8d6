"""Q3 and the ranking count a law as it is written in a textbook, however it was typed."""

import pandas as pd
import pytest

import xpdeval as xe
from xpdeval.equation.compact import compact_terms

SWIFT_HOHENBERG = "u_t = 0.3*u - u - 2*lap(u) - lap(lap(u)) + 0.5*u^2 - u^3"
CAHN_HILLIARD = "u_t = lap(u^3 - u - 0.01*lap(u))"


@pytest.mark.parametrize(
    ("text", "dims", "count"),
    [
        ("u_t = 3*u^2*u_xx + 6*u*u_x^2", "x", 1),
        ("u_t = (u^1.5*u_x)_x + u*(1 - u)", "x", 3),
        ("u_t = (exp(u)*u_x)_x", "x", 1),
        ("u_t = -(u^3*u_xxx)_x", "x", 1),
        ("u_t = u*u_xx + 1.3*u_x^2", "x", 2),
        ("u_t = -u*u_x - u_xx - u_xxxx", "x", 3),
        ("u_t = lap(u^2)", "xyz", 1),
        (SWIFT_HOHENBERG, "xy", 5),
        (CAHN_HILLIARD, "xy", 3),
        (CAHN_HILLIARD, "xyz", 3),
        ("u_t = div((1 - u^2)*grad(u^3 - u - lap(u)))", "xy", 5),
        ("u_t = lap(u) - div(u*grad(v)); v_t = u", "xy", 2),
        ("u_t = -u*u_x + u*u_y + u_xx + u_yy", "xy", 2),
        ("u_t = u_xx + 2*u_yy", "xy", 2),
        ("u_t = (u*u_x)_x + u*u_yy", "xy", 2),
    ],
)
def test_terms_are_counted_as_written(text, dims, count):
    law = xe.Equation(text).bind(None, tuple(dims)).laws[0]
    assert len(compact_terms(law.rhs).terms) == count


def expanded(text):
    return str(xe.Equation(text).bind(None, ("x", "y")))


def q3(table):
    return xe.verdict(table).query("question == 'Q3'").verdict.tolist()


def test_the_terms_of_an_expansion_do_not_warn():
    for law, terms in [(SWIFT_HOHENBERG, 8), (CAHN_HILLIARD, 9)]:
        table = xe.evaluate(expanded(law), metrics="n_terms")
        assert table.value.tolist() == [terms]
        assert (q3(table), q3(table.assign(caveats=""))) == (["pass"], ["warn"])


def test_the_truth_is_counted_in_the_same_form():
    law = expanded(CAHN_HILLIARD)
    laws = [law, f"{law} + 0.01*u_xx + 0.1*u*u_x^2", f"{law} + u"]
    assert q3(xe.evaluate(laws, truth=law, metrics="n_terms")) == ["pass", "pass", "warn"]


@pytest.mark.parametrize(("rival", "ranks"), [("u*u_xx", [1, 1]), ("u_xx + u", [1, 2])])
def test_an_expansion_loses_no_tie(rival, ranks):
    laws = {"porous": "u_t = u*u_xx + u_x^2", "rival": f"u_t = {rival}"}
    sizes = xe.evaluate(laws, metrics=["n_terms", "weighted_complexity", "tree_size"])
    errors = sizes[sizes.metric == "n_terms"].assign(
        metric="nmse", label="nmse", question="Q1", value=1e-4, uncertainty=1e-5, caveats=""
    )
    table = pd.concat([sizes, errors])
    assert xe.rank(table).set_index("candidate")["rank"][list(laws)].tolist() == ranks
    assert q3(table)[0] == "pass"
