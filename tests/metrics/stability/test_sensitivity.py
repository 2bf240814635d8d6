import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples
from xpdeval.evaluation.setting import set_up
from xpdeval.metrics.stability.sensitivity import sensitivities

T = xr.DataArray(np.linspace(0, 2, 81), dims="t")
X = xr.DataArray(np.arange(32) * 2 * np.pi / 32, dims="x")
WALLED = xr.DataArray(np.linspace(0, np.pi, 41), dims="x")


def labelled(values, x=X):
    return values.assign_coords(t=T, x=x).transpose("t", ...)


def weights(truth, data, **options):
    """The sum of (du/dα)² over frames and points, by variable and term."""
    study = set_up([truth], data, truth=truth, **options)
    found = sensitivities(study)
    step = study.data.grid.axes[0].step
    return {(s.variable, str(s.term)): s.energy[0].sum() / step for s in found}


@pytest.fixture(scope="module")
def paper():
    return {
        "data": examples.running_example(paper=True),
        "truth": examples.TRUTH,
        "protocol": "paper",
    }


def test_the_paper_weights(paper):
    found = weights(**paper, dictionary=examples.DICTIONARY)
    published = [4.8535e9, 1.8419e8, 1.4401e8, 1.7500e8, 3.9267e5]
    assert [found["u", term] for term in examples.DICTIONARY] == pytest.approx(published, rel=1e-4)


def test_the_paper_values_share_the_terms_of_all_candidates(paper):
    both = xe.evaluate(examples.CANDIDATES, **paper, metrics="coef_sensitivity")
    assert both.value[0] == pytest.approx(2.154e-5, abs=5e-9)
    assert both.value[1] == pytest.approx(0.00142, abs=5e-6)
    alone = xe.evaluate(examples.CANDIDATES["A"], **paper, metrics="coef_sensitivity")
    assert alone.value[0] == pytest.approx(2.293e-4, abs=5e-8)


@pytest.mark.parametrize(
    ("law", "term", "start", "bc"),
    [
        ("u_t = -u*u_x + 0.3*u_xx", "u*u_x", np.sin(X), "periodic"),
        ("u_t = -u*u_x + 0.3*u_xx", "u_xxx", np.sin(X), "periodic"),
        ("u_t = 0.3*u_xx + sin(u)", "u_xx", 1 + np.sin(WALLED), xe.Dirichlet(1)),
        ("u_t = 0.3*u_xx + u - u^2", "u^2", 2 + np.cos(WALLED), "neumann"),
        ("u_t = 0.5j*u_xx + 1j*abs(u)^2*u", "u", 0.5 + 0.2j * np.cos(X), "periodic"),
        ("u_t = riesz(u, 1.5) - u^3", "u^3", np.sin(X), "periodic"),
    ],
)
def test_sensitivities_agree_with_finite_differences(law, term, start, bc):
    x = X if bc == "periodic" else WALLED
    start, solver = start.assign_coords(x=x), xe.Solver(rtol=1e-8)
    below, data, above = (
        xe.simulate(f"{law} + ({change})*{term}", start, T.values, bc=bc, solver=solver)
        for change in (-1e-3, 0, 1e-3)
    )
    squared = abs((above - below) / 2e-3) ** 2
    expected = squared.sum() if bc == "periodic" else squared.integrate("x").sum() / x[1]
    found = weights(law, data, bc=bc, dictionary=[term])
    assert found["u", term] == pytest.approx(float(expected), rel=1e-3)


def test_a_wave_equation_against_its_closed_form():
    # u = cos(ct) sin x, so du/d(c²) = -t sin(t) sin(x) / 2 at c = 1.
    data = np.cos(T) * np.sin(X)
    expected = ((T * np.sin(T) * np.sin(X) / 2) ** 2).sum().item()
    assert weights("u_tt = u_xx", labelled(data))["u", "u_xx"] == pytest.approx(expected, rel=1e-5)


def test_each_field_of_a_system_is_weighted_by_its_own_terms():
    data = labelled(xr.Dataset({"u": np.exp(-T) * np.sin(X), "v": np.exp(-4 * T) * np.sin(2 * X)}))
    table = xe.evaluate(
        "u_t = 1.1*u_xx; v_t = 1.3*v_xx",
        data,
        truth="u_t = u_xx; v_t = v_xx",
        metrics="coef_sensitivity",
    )
    of_u, of_v = ((T * data.u) ** 2).sum().item(), ((4 * T * data.v) ** 2).sum().item()
    pooled = (0.01 * of_u + 0.09 * of_v) / (of_u + of_v)
    assert dict(zip(table.variable, table.value, strict=True)) == pytest.approx(
        {"u": 0.01, "v": 0.09, "all": pooled}, rel=1e-5
    )


HEAT = labelled(np.exp(-T) * np.sin(X))


def lyapunov_weighted(data=HEAT, scales=None, **params):
    chosen = xe.metric("coef_lyapunov", **params)
    table = xe.evaluate("u_t = 1.1*u_xx", data, truth="u_t = u_xx", metrics=chosen, scales=scales)
    return table.iloc[0]


def test_coef_lyapunov_against_its_closed_form():
    # The squared norm of du/dD is π t² exp(-2t).
    assert lyapunov_weighted(exponent=2.0).value == pytest.approx(0.01 * np.pi * 8 / 3, rel=1e-3)
    undamped = 0.01 * np.pi * (1 - 13 * np.exp(-4)) / 4
    assert lyapunov_weighted().value == pytest.approx(undamped, rel=1e-3)


def test_sensitivities_are_to_the_stated_coefficients_whatever_the_units():
    stretched = HEAT.assign_coords(x=3 * HEAT.x)
    row = lyapunov_weighted(stretched, {"x": 3}, exponent=2.0)
    assert row.value == pytest.approx(3 * 0.01 * np.pi * 8 / 3, rel=1e-3)


def test_coef_lyapunov_does_not_overflow():
    row = lyapunov_weighted(exponent=1000.0)
    assert np.isfinite(row.value) and row.status == "unresolved" and "log=True" in row.note
    last_frame = 0.01 * np.pi * 4 * np.exp(-4) * 0.0125
    exact = 2000 / np.log(10) + np.log10(last_frame)
    assert lyapunov_weighted(exponent=1000.0, log=True).value == pytest.approx(exact, abs=1e-4)


def test_a_member_with_no_start_is_left_out_of_the_weights():
    data = labelled(np.exp(-0.1 * T) * np.sin(X))
    both = xr.concat([data.where(data.t > 0), data], "run")
    options = {"candidates": "u_t = 0.2*u_xx + 0.1*u_x", "truth": "u_t = 0.1*u_xx"}
    alone, together = (u.pdeval.coef_sensitivity(**options).iloc[-1] for u in (data, both))
    assert together.status == "ok"
    assert together.value == pytest.approx(alone.value)


def test_a_field_that_stands_still_has_no_weights():
    data = xr.Dataset({"u": np.exp(-0.1 * T) * np.sin(X), "v": 0 * T + np.cos(X)})
    truth = "u_t = 0.1*u_xx; v_t = 0"
    table = labelled(data).pdeval.coef_sensitivity("u_t = 0.2*u_xx; v_t = 0", truth=truth)
    assert table.status.tolist() == ["ok", "undefined", "ok"]
    assert table.value[0] == pytest.approx(0.1**2)


def test_a_singular_term_costs_only_its_own_candidate():
    candidates = {
        "fine": "u_t = 1.1*u_xx",
        "singular": "u_t = u_xx + log(u)",
        "wave": "u_tt = u_xx",
    }
    table = xe.evaluate(candidates, HEAT, truth="u_t = u_xx", metrics="coef_sensitivity")
    assert table.status.tolist() == ["ok", "unresolved", "undefined"]
    assert table.value[0] == pytest.approx(0.01) and "log(u)" in table.note[0]
