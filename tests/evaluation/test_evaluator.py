"""Scoring batch after batch against data that is prepared once."""

import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.study import study
from xpdeval.study.residuals import gathering

LAW = "u_t = -u_x + 0.1*u_xx"
RIVALS = [LAW, "u_t = -0.8*u_x", "u_t = u*u_x + u_x^2 - 0.3*u", "u_t = 0", "u_t = sin(u) + u_xx"]
JUNK = ["u_t = (u", "", "u_t = nu*u_xx", "u_t = u_yy", None, "Sure! The PDE is", "u_t = 1/0"]
GRID = xr.Dataset(coords={"t": np.linspace(0, 3, 41), "x": np.arange(64) * np.pi / 32})
T, X = xr.broadcast(GRID.t, GRID.x)
WAVES = np.exp(-0.1 * T) * np.sin(X - T) + 0.5 * np.exp(-0.4 * T) * np.cos(2 * (X - T))
NOISY = WAVES + 0.02 * np.random.default_rng(0).standard_normal(WAVES.shape)
DATA = {
    "clean": WAVES,
    "noisy": NOISY,
    "walled": NOISY.isel(x=slice(50)),
    "holed": NOISY.where(abs(X - 3) > 0.4),
    "ensemble": xr.concat([NOISY, -2 * NOISY.roll(x=9)], "run"),
    "chunked": NOISY.chunk(t=10),
}


@pytest.fixture
def passes(monkeypatch):
    """The statistics that each pass over the data gathers."""
    made, run_pass = [], study.run_pass
    monkeypatch.setattr(study, "run_pass", lambda f, p: made.append(p.statistics) or run_pass(f, p))
    return made


@pytest.mark.parametrize("name", DATA)
def test_the_loss_is_the_pooled_value_whatever_was_scored_before(name):
    evaluator = xe.Evaluator(DATA[name], metrics="weak_residual")
    table = xe.evaluate(RIVALS, DATA[name], metrics="weak_residual", by=())
    assert set(table.status) == {"ok"}
    for order in (slice(None), slice(None, None, -1)):
        losses = evaluator.loss(RIVALS[order])
        np.testing.assert_allclose(losses, table.value[order], rtol=1e-6, atol=1e-16)


def test_the_loss_of_a_scaled_law_is_the_closed_form():
    loss = xe.Evaluator(WAVES, metrics="weak_residual").loss("u_t = -0.7*u_x + 0.07*u_xx")
    assert isinstance(loss, float)
    assert loss == pytest.approx(0.3**2, rel=1e-6)


@pytest.mark.parametrize("name", ["noisy", "holed", "ensemble"])
def test_a_later_batch_gives_the_table_of_evaluate(name):
    evaluator = xe.Evaluator(DATA[name], truth=LAW)
    evaluator.evaluate(RIVALS[2:])
    table = evaluator.evaluate(RIVALS[:3])
    pd.testing.assert_frame_equal(table, xe.evaluate(RIVALS[:3], DATA[name], truth=LAW), rtol=1e-6)


def test_a_new_term_costs_one_column_and_known_terms_no_pass(passes):
    evaluator = xe.Evaluator(NOISY, metrics="weak_residual")
    evaluator.loss([LAW, "u_t = u + u_x", "u_t = 3*u - u_xx", "u_t = 2*u_x + u_xx + u"])
    assert [[str(term) for term in request.terms] for (request,) in passes[1:]] == [["u"]]


def test_data_too_large_for_columns_scores_the_same(monkeypatch):
    kept = xe.evaluate(RIVALS, DATA["holed"], metrics="weak_residual")
    monkeypatch.setattr(gathering, "_ONE_TABLE", 0)
    reduced = xe.evaluate(RIVALS, DATA["holed"], metrics="weak_residual")
    pd.testing.assert_frame_equal(reduced, kept, rtol=1e-9)


def test_a_long_search_forgets_old_columns_and_stays_right(monkeypatch):
    monkeypatch.setattr(gathering, "_KEPT", 20_000)
    evaluator = xe.Evaluator(NOISY, metrics="weak_residual")
    first = evaluator.loss(LAW)
    evaluator.loss([f"u_t = sin({k}*u)" for k in range(1, 25)])
    assert gathering._recent(evaluator._settings[()].observations).currsize <= 20_000
    assert evaluator.loss(LAW) == pytest.approx(first, rel=1e-12)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("metric", ["weak_residual", "bic", "segment_nmse", "nmse"])
def test_a_bad_candidate_costs_infinity(metric, refit):
    evaluator = xe.Evaluator(NOISY, metrics=metric)
    losses = evaluator.loss([LAW, *JUNK, "u_t = log(u)"], refit=refit)
    assert np.isfinite(losses[0])
    assert (losses[1:] == math.inf).all()


def test_a_blow_up_costs_infinity_and_a_reward_is_turned_round():
    assert xe.Evaluator(WAVES, metrics="nmse").loss("u_t = 5*u^3") == math.inf
    value = xe.evaluate(RIVALS[1], WAVES, metrics="correlation").value.item()
    assert xe.Evaluator(WAVES, metrics="correlation").loss(RIVALS[1]) == pytest.approx(-value)


def test_one_form_of_residual_serves_every_candidate():
    evaluator = xe.Evaluator(WAVES, metrics="bic")
    table = xe.evaluate(
        [LAW, "u_t = u_xxxxxxxx"], WAVES, metrics=xe.metric("bic", residual="strong")
    )
    assert evaluator.loss(LAW) == pytest.approx(table.value[0])


@pytest.mark.parametrize("scales", [None, {"x": 2.0, "t": 0.5}])
@pytest.mark.parametrize("metric", ["weak_residual", "residual_nmse", "nmse"])
def test_a_refit_finds_the_true_coefficients(metric, scales):
    evaluator = xe.Evaluator(WAVES, metrics=metric, scales=scales)
    x, t = (scales or {"x": 1, "t": 1}).values()
    found = evaluator.refit("u_t = u_x + 7*u_xx").coefficients.coefficient
    np.testing.assert_allclose(found, [-t / x, 0.1 * t / x**2], rtol=1e-4)
    assert evaluator.loss("u_t = u_x + 7*u_xx", refit=True) < 1e-7


def test_a_whole_run_is_refused_as_a_loss_under_chaos():
    x = np.arange(64) * 22 / 64
    start = xr.DataArray(np.cos(x * np.pi / 11) * (1 + np.sin(x * np.pi / 11 + 1)), {"x": x})
    law = "u_t = -u*u_x - u_xx - u_xxxx"
    u = xe.simulate(law, start, np.arange(0, 250, 0.5))
    u = u + 0.05 * np.random.default_rng(0).standard_normal(u.shape)
    with pytest.raises(ValueError, match="segment_nmse"):
        xe.Evaluator(u, metrics="nmse").loss("u_t = 0")
    true, junk = xe.Evaluator(u, metrics="segment_nmse").loss([law, "u_t = 0"])
    assert true < 0.1 * junk


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ("default", "one metric"),
        ("conserves_mass", "neither"),
        ("term_importance", "several rows"),
        ("tpr", "truth="),
    ],
)
def test_what_cannot_be_a_loss_is_refused(metrics, cause):
    with pytest.raises(ValueError, match=cause):
        xe.Evaluator(WAVES, metrics=metrics).loss("u_t = u_x")


def test_pools_give_the_same_losses():
    evaluator = xe.Evaluator(NOISY, metrics="weak_residual")
    candidates = [*RIVALS, xe.Equation(LAW), "u_t = ("]
    wanted = evaluator.loss(candidates)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_allclose(list(pool.map(evaluator.loss, candidates)), wanted)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(evaluator.loss, candidates)), wanted)


def test_a_worker_prepares_the_data_once(passes):
    message = pickle.dumps(xe.Evaluator(NOISY, metrics="weak_residual"))
    assert pickle.loads(message).loss(LAW) == pickle.loads(message).loss(LAW)
    assert len(passes) == 1


def test_unreadable_candidates_get_rows_and_rank_last():
    candidates = {"bad": "u_t = nu*u_xx", "law": LAW, "field": NOISY[:, :7], "still": "u_t = 0"}
    with pytest.raises(xe.EquationError, match="In 'bad'"):
        xe.evaluate(candidates, NOISY)
    table = NOISY.pdeval.evaluate(candidates, errors="rows")
    assert list(table.candidate.unique()) == list(candidates)
    bad = table[(table.candidate == "bad") & (table.status != "skipped")]
    assert set(bad.status) == {"undefined"}
    assert bad.value.isna().all()
    assert bad.note.str.contains("'nu' has no value").all()
    assert set(bad.caveats) == {"unreadable"}
    good = table[table.candidate.isin(["law", "still"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(good, xe.evaluate({"law": LAW, "still": "u_t = 0"}, NOISY))
    assert xe.rank(table).candidate.tolist()[:2] == ["law", "still"]
    assert set(xe.verdict(table).query("candidate == 'bad'").verdict) == {"untested"}


@pytest.mark.parametrize("data", [None, DATA["ensemble"]], ids=["no data", "ensemble"])
def test_a_batch_may_be_unreadable_throughout(data):
    table = xe.evaluate(["u_t = (", "u_t = (", ""], data, errors="rows")
    assert list(table.candidate.unique()) == ["u_t = (", "u_t = ( (2)", "(empty)"]
    assert set(table.status) == {"undefined", "skipped"}
    assert len(xe.rank(table)) == 3


def test_a_truth_that_cannot_be_read_still_raises():
    with pytest.raises(xe.EquationError, match="truth"):
        xe.evaluate(LAW, WAVES, truth="u_t = (", errors="rows")
    with pytest.raises(ValueError, match='"raise" or "rows"'):
        xe.evaluate(LAW, WAVES, errors="ignore")
