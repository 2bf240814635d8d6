import numpy as np
import pytest

import xpdeval as xe
from xpdeval import examples

TRUE = "u_t = -u*u_x + 0.1*u_xx"
PAPER = {
    "residual_nmse": ([2.97933e-4, 0.0507138], {"rel": 3e-6}),
    "reward1": ([0.904306, 0.816582], {"abs": 1e-6}),
    "reward2": ([0.0305885, 1.81692e-4], {"rel": 3e-6}),
    "aic": ([-10676556.96, -5410916.59], {"abs": 0.05}),
    "bic": ([-10676521.44, -5410857.38], {"abs": 0.05}),
    "mdl_feynman": ([35234.68, 42738.09], {"abs": 0.01}),
    "mdl_symlang": ([-5338269.34, -2705450.82], {"abs": 0.03}),
}


def test_the_papers_values():
    data, options = (
        examples.running_example(paper=True),
        {"truth": examples.TRUTH, "protocol": "paper"},
    )
    table = xe.evaluate(examples.CANDIDATES, data, metrics=list(PAPER), **options)
    assert set(table.status) == {"ok"}
    for name, (values, within) in PAPER.items():
        assert table.value[table.metric == name].tolist() == pytest.approx(values, **within)


def test_the_papers_residual_needs_the_truth(kit):
    with pytest.raises(ValueError, match="pass truth="):
        xe.evaluate(TRUE, kit.burgers(), metrics="bic", protocol="paper")


def test_criteria_follow_from_the_residual_field(kit):
    data, law = kit.burgers(), "u_t = -0.9*u*u_x + 0.1*u_xx"
    n = data.size
    fit = n * np.log(float((data.pdeval.residual(law) ** 2).mean()))
    table = xe.evaluate(law, data, metrics=["aic", "aicc", "bic"])
    assert table.label[2] == "bic[residual=strong]"
    expected = [fit + 4, fit + 4 + 12 / (n - 3), fit + 2 * np.log(n)]
    assert table.value.tolist() == pytest.approx(expected, abs=1e-5)


def test_criteria_on_the_field_follow_from_its_error(kit):
    data, n = kit.burgers(), kit.burgers().size
    metrics = ["mse", "nmse", xe.metric("bic", on="u"), xe.metric("reward2", form="neurosymbo")]
    mse, nmse, bic, reward = xe.evaluate("u_t = -0.9*u*u_x + 0.1*u_xx", data, metrics=metrics).value
    assert bic == pytest.approx(n * np.log(mse) + 2 * np.log(n))
    assert reward == pytest.approx(0.98 / (1 + nmse))


def test_auto_turns_to_the_weak_form_under_noise(kit):
    metrics = ["bic", xe.metric("aic", residual="strong"), "reward1"]
    auto, strong, reward = xe.evaluate(
        TRUE, kit.noisy(kit.burgers(), 0.02), metrics=metrics
    ).itertuples()
    assert (auto.label, auto.status) == ("bic[residual=weak]", "ok")
    assert "effective sample size" in auto.note
    assert (strong.label, strong.status) == ("aic[residual=strong]", "unresolved")
    assert reward.value == pytest.approx(1 - 0.2 * np.log10(2), abs=0.01)


@pytest.mark.parametrize("level", [0, 0.05])
def test_a_fitted_needless_term_does_not_beat_the_true_law(kit, level):
    won = 0
    for seed in range(10 if level else 1):
        data = kit.noisy(kit.burgers(), level, seed)
        fitted = xe.evaluate(f"{TRUE} + u + u^2*u_x", data, metrics="coef_refit")
        terms = fitted.label.str.removeprefix("coef_refit[term=").str.removesuffix("]")
        rival = xe.Equation(dict(zip(terms, fitted.value, strict=True)))
        table = xe.evaluate([TRUE, rival], data, metrics="bic")
        won += table.value[0] - table.value[1] > table.uncertainty.max()
    assert won <= (1 if level else 0)


def test_rivals_of_different_order_in_time_are_ranked_alike_in_any_unit(kit):
    t, x = kit.axes(t=np.linspace(0, 3, 61), x=kit.ring(32))
    gaps = []
    for unit in (1.0, 1e3):
        data = np.sin(x - t).assign_coords(t=t.values * unit)
        laws = [f"u_t = {-0.9 / unit}*u_x", f"u_tt = {0.8 / unit**2}*u_xx"]
        gaps.append(np.diff(xe.evaluate(laws, data, metrics="bic").value)[0])
    assert gaps == pytest.approx([data.size * np.log(4)] * 2, rel=1e-3)


@pytest.mark.parametrize("params", [{"residual": "integral"}, {"on": "v"}])
def test_an_unknown_choice_is_refused(kit, params):
    with pytest.raises(ValueError, match="Choose from"):
        xe.evaluate(TRUE, kit.burgers(), metrics=xe.metric("bic", **params))
