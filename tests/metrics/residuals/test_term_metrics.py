import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

TRUE = "u_t = -u*u_x + 0.1*u_xx"


@pytest.mark.parametrize(("system", "draws", "every"), [("burgers", 100, 2), ("ks", 100, 4)])
def test_two_standard_errors_cover_the_true_coefficient(kit, public, system, draws, every):
    data, terms = public[system]
    data = data.isel(x=slice(None, None, every), t=slice(101))
    ensemble = xr.concat([kit.noisy(data, 0.05, seed) for seed in range(draws)], "draw")
    stated = xe.Equation({term: 0.5 * value for term, value in terms.items()})
    table = xe.evaluate(stated, ensemble, truth=xe.Equation(terms), metrics="coef_refit")
    scores = (table.value - table.expected) / table.uncertainty
    assert 0.9 <= (abs(scores) < 2).mean() <= 0.99
    assert scores.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", ["burgers", "damped wave", "complex", "system", "riesz", "caputo"])
def test_clean_data_gives_back_its_coefficients(kit, kind):
    data, true, wrong, options = kit.solution(kind)
    table = xe.evaluate(wrong, data, truth=true, metrics="coef_refit", **options)
    assert table.value.tolist() == pytest.approx(table.expected.tolist(), abs=1e-5)
    assert (abs(table.value - table.expected) < 3 * table.uncertainty).all()
    assert not table.duplicated(["variable", "label"]).any()


def test_coefficients_are_in_the_equations_units(kit):
    data = kit.burgers()
    metres = (7 * data).assign_coords(x=1e-6 * data.x, t=60 * data.t)
    scales = {"x": 1e-6, "t": 60, "u": 7}
    table = xe.evaluate("u_t = -2*u*u_x + u_xx", metres, metrics="coef_refit", scales=scales)
    assert table.value.tolist() == pytest.approx([-1, 0.1], rel=1e-6)
    assert "stated -2" in table.note[0]


def test_terms_that_the_data_cannot_tell_apart(kit):
    t, x = kit.axes(t=np.linspace(0, 1, 41), x=kit.ring(32))
    law, data = "u_t = u + u_x + u_xx", np.exp(-t) * np.sin(x - 2 * t)
    table = xe.evaluate(law, data, metrics="coef_refit")
    assert table.status.tolist() == ["undefined", "ok", "undefined"]
    assert table.value[1] == pytest.approx(-2)


def test_importance_is_what_a_refit_without_the_term_loses(kit):
    data = kit.burgers()
    table = xe.evaluate(f"{TRUE} + 0.01*u", data, metrics="term_importance")
    needless, advection, _ = table.value
    best = xe.evaluate("u_t = u + u_xx", data, metrics="coef_refit").value
    without = xe.Equation({"u": best[0], "u_xx": best[1]})
    assert advection == pytest.approx(xe.evaluate(without, data, metrics="weak_residual").value[0])
    assert needless < 1e-12


def test_without_a_refit_a_harmful_term_scores_below_zero(kit):
    law, data = f"{TRUE} + 0.01*u", kit.burgers()
    table = xe.evaluate(
        law, data, metrics=[xe.metric("term_importance", refit=False), "weak_residual"]
    )
    assert table.value[0] == pytest.approx(-table.value[3])


def test_ubic_against_a_direct_regression(kit):
    data = kit.burgers()
    laws = {"short": "u_t = 0.1*u_xx", "long": "u_t = -0.1*u + 0.1*u_xx"}
    rate = data.pdeval.residual("u_t = 0").values.ravel()
    columns = {t: rate - data.pdeval.residual(f"u_t = {t}").values.ravel() for t in ("u", "u_xx")}
    variations = []
    for terms in (["u_xx"], ["u", "u_xx"]):
        design = np.stack([columns[term] for term in terms], axis=1)
        means, squared, *_ = np.linalg.lstsq(design, rate)
        deviations = np.sqrt(squared / rate.size * np.diag(np.linalg.inv(design.T @ design)))
        variations.append(deviations.sum() / abs(means).sum())
    values = xe.evaluate(laws, data, metrics=["ubic", "bic"]).value.values
    penalties = np.log(rate.size) * np.array(variations) / min(variations)
    assert values[::2] - values[1::2] == pytest.approx(penalties, rel=1e-6)


def test_an_equation_with_no_terms(kit):
    table = xe.evaluate("u_t = 0", kit.burgers(), metrics=["coef_refit", "term_importance", "ubic"])
    assert table.status.tolist() == ["undefined", "undefined", "ok"]
