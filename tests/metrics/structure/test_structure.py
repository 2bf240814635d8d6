import math
import random

import numpy as np
import pytest
import sympy

import xpdeval as xe
from xpdeval.equation import parse_sum
from xpdeval.equation.symbolic import to_sympy

TRUTH = "u_t = -u*u_x - u_xx - u_xxxx"
A = "u_t = -0.99*u*u_x - 0.98*u_xx - 0.985*u_xxxx"
B = "u_t = -0.89*u*u_x - 0.9*u_xx - 0.85*u_xxxx + 0.0004*u - 0.0008*u_x*u_xx"
DICTIONARY = ["u", "u*u_x", "u_xx", "u_xxxx", "u_x*u_xx"]


def rows(metric, candidate, truth=TRUTH, **options):
    return xe.evaluate([candidate], truth=truth, metrics=metric, **options)


def value(metric, candidate, truth=TRUTH, **options):
    return rows(metric, candidate, truth, **options)["value"].item()


@pytest.mark.parametrize(
    ("metric", "a", "b", "tolerance"),
    [
        ("tpr", 1, 0.6, 0),
        ("precision", 1, 0.6, 0),
        ("recall", 1, 1, 0),
        ("f1", 1, 0.75, 0),
        ("coef_l2", 2.41667e-4, 0.0148669, 5e-6),
        ("coef_l1", 0.015, 0.1204, 1e-12),
        ("coef_linf", 0.02, 0.15, 1e-12),
        ("ndcg", 0.9862, 0.8855, 6e-5),
        ("tanimoto", 0.9998, 0.9834, 6e-5),
        ("sparsity", 0.6, 1, 0),
        ("n_terms", 3, 5, 0),
        ("tree_size", 11, 18, 0),
        ("tree_depth", 3, 3, 0),
        ("weighted_complexity", 11 + 7, 18 + 10, 0),
        ("equivalent", 1, 0, 0),
        ("tree_edit_distance", 0, 7, 0),
    ],
)
def test_the_running_example(metric, a, b, tolerance):
    table = xe.evaluate([A, B], truth=TRUTH, dictionary=DICTIONARY, metrics=metric)
    assert list(table["value"]) == pytest.approx([a, b], rel=tolerance, abs=0)
    assert set(table["status"]) == {"ok"} and set(table["uncertainty"]) == {0}


def test_a_row_for_each_term():
    errors = rows("coef_error", B).set_index("label")["value"]
    expected = {"u": 4e-4, "u*u_x": 0.11, "u_xx": 0.1, "u_xxxx": 0.15, "u_x*u_xx": 8e-4}
    assert errors.to_dict() == pytest.approx(
        {f"coef_error[term={t}]": e for t, e in expected.items()}
    )
    assert len(rows("coef_error", A, dictionary=DICTIONARY)) == 5
    assert list(rows("coef_rel_error", "3*u + 3*u_x", "2*u + 4*u_x")["value"]) == [0.5, 0.25]
    assert set(rows("coef_rel_error", B)["status"]) == {"undefined"}


def test_equations_with_no_terms():
    zero = "u_t = 0"
    assert [value(m, zero) for m in ("tpr", "recall", "coef_l2", "ndcg_terms")] == [0, 0, 1, 0]
    assert value("sparsity", zero, dictionary=DICTIONARY) == math.inf
    assert rows("precision", zero)["status"].item() == "undefined"
    assert rows("coef_l2", A, zero)["status"].item() == "undefined"
    assert [value(m, zero, zero) for m in ("tpr", "tanimoto", "equivalent")] == [1, 1, 1]


def test_terms_outside_the_dictionary_are_not_free():
    row = rows("sparsity", "u + u^2", dictionary=["u", "u_x", "u_xx"]).iloc[0]
    assert row["value"] == 0.5 and "u^2" in row["note"]


def test_ndcg_terms_sees_what_ndcg_cannot():
    for wrong in ("u*u_x + u_xx + u_xxxx", "-u - u^2 - u^3"):
        assert (value("ndcg", wrong), value("ndcg_terms", wrong)) == (1, 0)


def test_ndcg_terms_agrees_with_scikit_learn():
    ndcg_score = pytest.importorskip("sklearn.metrics").ndcg_score
    rng = np.random.default_rng(0)
    for _ in range(5):
        true, found = rng.normal(size=5) * [1, 1, 0, 1, 0], rng.choice([-2, -1, 1, 2, 3], 5)
        expected = ndcg_score([np.abs(true)], [np.abs(found)])
        signed = (DICTIONARY, np.abs(found) * np.where(true < 0, -1, 1))
        assert value("ndcg_terms", xe.Equation(signed), xe.Equation((DICTIONARY, true))) == (
            pytest.approx(expected)
        )


def test_tree_size_and_depth_are_sympys():
    def depth(node):
        return 1 + max(map(depth, node.args), default=0)

    rng = random.Random(0)
    terms = ["1", "u", "u^2*u_x", "sin(2*u)", "u_x/(1 + u^2)", "x*exp(u)", "u_xx^3"]
    for _ in range(15):
        text = " + ".join(
            f"{rng.choice([1, -1, 0.3])}*{t}" for t in rng.sample(terms, rng.randint(1, 4))
        )
        expression = to_sympy(parse_sum(text))
        assert value("tree_size", text) == len(list(sympy.preorder_traversal(expression))), text
        assert value("tree_depth", text) == depth(expression), text


def test_weighted_complexity_charges_for_order_and_for_reach():
    ordered = ["u", "u_x", "u_xx", "u_xxxx", "riesz(u, 1.5)"]
    assert [value("weighted_complexity", text) for text in ordered] == [3, 4, 5, 7, 10.5]
    assert value("weighted_complexity", "0.99*u_xx") == 5
    assert value("weighted_complexity", "u_tt = u_xx") == 6
    assert value("weighted_complexity", "caputo(u, 0.5) = u_xx") == 9


def test_systems_have_rows_for_each_field_and_pooled():
    truth = "u_t = v + u; v_t = u_xx"
    table = rows(["tpr", "n_terms", "coef_error"], "v_t = 2*u_xx + u; u_t = v + u", truth)
    found = table.set_index(["label", "variable"])["value"]
    assert found["tpr"].to_dict() == {"u": 1, "v": 0.5, "all": 0.75}
    assert found["n_terms", "all"] == 4
    assert found["coef_error[law=v_t,term=u]", "all"] == 1
    assert not table.duplicated(["variable", "label"]).any()


def test_a_wave_equation_shares_no_term_with_the_heat_equation():
    row = rows("tpr", "u_tt = u_xx", "u_t = u_xx").iloc[0]
    assert row["value"] == 0 and "u_tt" in row["note"]


def test_complex_coefficients():
    assert value("coef_l2", "1j*u_xx", "u_xx") == pytest.approx(2)
    assert value("tanimoto", "2j*u_xx", "1j*u_xx") == pytest.approx(2 / 3)
    assert value("ndcg_terms", "-1j*u_xx", "1j*u_xx") == 0


@pytest.mark.parametrize(
    ("candidate", "truth", "tpr", "error"),
    [
        ("riesz(u, 1.45) + u", "riesz(u, 1.5) + u", 1, 0.05),
        ("riesz(u, 0.9) + u", "riesz(u, 1.5) + u", 1 / 3, 0.6),
        ("riesz(u, 1.4) + riesz(u, 1.55)", "riesz(u, 1.5)", 0.5, 0.05),
        ("riesz(u, 1.9)", "u_xx", 1, 0.1),
        ("riesz(u, 1.9)", "u_xx + u_yy", 1, 0.1),
        ("u_xx", "riesz(u, 1.5)", 0, 0.5),
        ("u*rl(u, 1.1, x)", "u*u_x", 1, 0.1),
        ("caputo(u, 0.55) = u_xx", "caputo(u, 0.5) = u_xx", 1, 0.05),
        ("u_t = u_xx", "caputo(u, 0.9) = u_xx", 1, 0.1),
        ("u_t = u_xx", "caputo(u, 0.5) = u_xx", 0, 0.5),
        ("rl(u, 1.5, x)", "rl(u, 1.5, x, right)", 0, math.nan),
        ("u_xx", "u_xxx", 0, math.nan),
    ],
)
def test_fractional_terms_of_nearby_order(candidate, truth, tpr, error):
    assert value("tpr", candidate, truth) == pytest.approx(tpr)
    assert value("order_error", candidate, truth) == pytest.approx(error, nan_ok=True)


def test_matched_fractional_terms_compare_their_coefficients():
    pair = "0.9*riesz(u, 1.45)", "riesz(u, 1.5)"
    assert value("coef_l2", *pair) == pytest.approx(0.01)
    assert value(xe.metric("tpr", order_tolerance=0), *pair) == 0


@pytest.mark.parametrize(
    ("candidate", "truth", "same"),
    [
        ("3*(u^2)_x", "-u*u_x", 1),
        ("2*u*(1 - u/7)", "u - u^2", 1),
        ("sin(2*u)/(3 + u)", "sin(u)/(1 + u)", 1),
        ("exp(u + 1)*exp(x)", "exp(2*u - x)", 1),
        ("u^1.4*riesz(u, 1.2)", "u^1.5*riesz(u, 1.5)", 1),
        ("u_xx + 3*sin(u)*cos(u)", "0.1*u_xx + sin(2*u)", 1),
        ("1 - 1/(1 + u)", "u/(1 + u)", 1),
        ("sin(u)^2 + cos(u)^2", "1", 1),
        ("0.3 - 0.71/(2.13 + u) + u_xx", "u/(1.377 + u) + 2*u_xx", 1),
        ("(1 - u^2)/(1 + u)", "1 + u", 1),
        ("sin(u)*cos(u)", "sin(3*u)", 1),
        ("tanh(u)", "1/(1 + exp(-u)) - 0.5", 1),
        ("sqrt(u^2)", "abs(u)", 1),
        ("abs(u)^2*u", "u^3", 1),
        ("1j*(re(u)^2 + im(u)^2)*u", "1j*abs(u)^2*u", 1),
        ("1j*abs(u)^2*u", "1j*u^3", 0),
        ("1j*conj(u)", "1j*u", 0),
        ("u/(1 + u) + 1", "u/(1 + u)", 0),
        ("u/(1 + u^2)", "u/(1 + u)", 0),
        ("u_xx/(1 + u_x^2)", "u_xx", 0),
        ("u*log(u)", "u - u^2", 0),
        ("sin(u) + u", "sin(u)", 0),
        ("tanh(50*u)", "sign(u)", 0),
        ("u^3", "u^2", 0),
        ("u_xx + 1e-12*u", "u_xx", 0),
        ("sin(u) + sin(2*u)", "sin(u)", 0),
        ("sin(u)", "cos(u)", 0),
        ("sqrt(u^2)", "u", 0),
        ("u_tt = u_xx", "u_t = u_xx", 0),
    ],
)
def test_equivalent(candidate, truth, same):
    assert value("equivalent", candidate, truth) == value("equivalent", truth, candidate) == same


@pytest.mark.parametrize(
    ("candidate", "truth"),
    [
        ("cos(u + 1)", "sin(u)"),
        ("u*log(u) + u", "u*log(u)"),
        ("1/(1 + u) + 1/(3 - u)", "1/(1 + u + u^2)"),
        ("u_t = u_xx; v_t = u_t", "u_t = u_xx; v_t = u_xx"),
    ],
)
def test_forms_that_other_constants_make_one_are_never_called_different(candidate, truth):
    row = rows("equivalent", candidate, truth).iloc[-1]
    assert row["status"] == "undefined" and row["note"]


def test_tree_edit_distance_by_hand():
    assert value("tree_edit_distance", "u*u_x + u_xxx", "-u*u_x + 3*u_xx") == 1
    assert value("tree_edit_distance", "u^2*u_x + u_xx", "u*u_x + u_xx") == 2
    assert value("tree_edit_distance", "u_tt = u_xx", "u_t = u_xx") == 1
    assert value(xe.metric("tree_edit_distance", normalized=True), B) == 7 / 11
