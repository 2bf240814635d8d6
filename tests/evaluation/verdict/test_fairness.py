"""What one candidate, field or draw must not do to the verdict on another."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples
from xpdeval.fields.field import check_field
from xpdeval.fields.probe import Probe

LAW = "u_t = -u_x + 0.1*u_xx"
GRID = xr.Dataset(coords={"t": np.linspace(0, 3, 41), "x": np.arange(64) * np.pi / 32})
T, X = xr.broadcast(GRID.t, GRID.x)
WAVES = np.exp(-0.1 * T) * np.sin(X - T) + 0.5 * np.exp(-0.4 * T) * np.cos(2 * (X - T))
NOISY = WAVES + 0.01 * np.random.default_rng(0).standard_normal(WAVES.shape)


@pytest.mark.parametrize("data", [WAVES, NOISY], ids=["clean", "noisy"])
@pytest.mark.parametrize("until", [-1, 1])
def test_a_field_that_is_mostly_missing_costs_only_those_that_use_it(data, until):
    metrics = ["residual_nmse", "weak_residual", "bic"]
    both = xr.Dataset({"u": data, "f": np.cos(X).where(until > X)})
    rival = "u_t = -0.9*u_x + 0.1*u_xx"
    alone = xe.evaluate({"plain": rival}, data, metrics=metrics)
    table = xe.evaluate({"plain": rival, "forced": f"{LAW} + f"}, both, metrics=metrics)
    plain, forced = (table[table.candidate == name] for name in ("plain", "forced"))
    assert plain.label.tolist() == alone.label.tolist()
    np.testing.assert_allclose(plain.value, alone.value, rtol=1e-6)
    assert forced.note[forced.status != "ok"].str.contains("missing").all()
    assert "f is missing at most" in forced.note[forced.metric == "bic"].item()


def test_part_of_a_system_is_not_simpler_than_the_whole():
    data = xr.Dataset({"u": np.sin(X) * np.cos(T), "v": np.cos(X) * np.sin(T)})
    candidates = {"part": "u_t = v_x", "whole": "u_t = v_x; v_t = u_x"}
    table = xe.evaluate(candidates, data, metrics=["weak_residual", "n_terms"])
    ranking = xe.rank(table)
    assert ranking.candidate.tolist() == ["whole", "part"]
    assert "accounts for more fields" in ranking.reason[1]
    assert set(xe.verdict(table).query("question == 'Q3'").verdict) == {"pass"}


def test_the_mild_starts_of_a_family_do_not_hide_a_fault():
    table = xe.generalize(
        f"{LAW} - 0.002*u^3", WAVES, truth=LAW, ics={"scaled": "amplitude"}, metrics="nmse"
    )
    assert table.value.mean() < 1e-3 < table.value.max()
    answer = xe.verdict(table).set_index("question").loc["Q4"]
    assert answer.verdict == "warn"
    assert f"{table.value.max():.3g}" in answer.evidence


def test_a_truth_a_tenth_off_in_scale_is_doubted_when_a_candidate_fits():
    stated = "u_t = -1.1*u_x + 0.1*u_xx"
    table = xe.evaluate([LAW, stated], NOISY, truth=stated, metrics=["weak_residual", "tpr"])
    with pytest.warns(UserWarning, match="a wrong scale"):
        xe.verdict(table)


@pytest.mark.parametrize("names", [("NA", "B"), ("1.1", "1.10")])
def test_names_that_read_csv_spoils_are_not_merged(names):
    candidates = dict(zip(names, [LAW, "u_t = -u_x"], strict=True))
    table = xe.evaluate(candidates, WAVES, metrics=["weak_residual", "n_terms"])
    text = table.to_csv(index=False)
    with pytest.raises(ValueError, match="keep_default_na"):
        xe.rank(pd.read_csv(io.StringIO(text)))
    back = pd.read_csv(io.StringIO(text), dtype={"candidate": str}, keep_default_na=False)
    assert xe.rank(back).candidate.tolist() == list(names)


@pytest.mark.parametrize("bits", [8, 12])
def test_the_floor_of_quantised_data_is_its_rounding(bits):
    x = xr.DataArray(points := np.linspace(-12, 12, 192, endpoint=False), coords={"x": points})
    exact = np.exp(-((x - GRID.t) ** 2) / (1 + 0.4 * GRID.t)) / np.sqrt(1 + 0.4 * GRID.t)
    stored = np.round(exact * (2**bits - 1)) / (2**bits - 1)
    row = xe.evaluate(LAW, stored, metrics="nmse").iloc[0]
    rounding = float(((stored - exact) ** 2).sum() / (exact**2).sum())
    assert row.expected == pytest.approx(rounding, rel=0.3)
    assert row.value < 2 * row.expected


def test_an_exact_ramp_is_not_taken_for_quantised():
    ramp = X - T * float(GRID.x[1] / GRID.t[1])
    assert Probe(check_field(ramp)).noise["u"] < 1e-12


def test_a_mask_does_not_hide_that_noisy_data_is_positive():
    bump = (NOISY - WAVES + np.exp(4 * np.cos(X - T) - 4) ** 2).where(abs(X - 1) > 0.3)
    assert bump.min() < 0
    assert bump.pdeval.properties().set_index("property").value["positivity"] == 1


def test_a_misfit_shows_in_the_residual_when_no_run_can_be_trusted():
    table = xe.evaluate("u_t = -0.2*u_x", WAVES, metrics=["nmse", "weak_residual"])
    table.loc[table.metric == "nmse", "status"] = "unresolved"
    assert xe.verdict(table).set_index("question").verdict["Q1"] == "fail"
    table.loc[table.metric == "weak_residual", "value"] = 0.0
    assert xe.verdict(table).set_index("question").verdict["Q1"] == "untested"


def test_rank_warns_of_candidates_that_were_scored_on_different_cells():
    pooled = xe.evaluate({"good": LAW}, WAVES, metrics="nmse")
    curve = xe.evaluate({"bad": "u_t = -u"}, WAVES, metrics="nmse", by="t")
    with pytest.warns(UserWarning, match="good and bad have no trusted score in common"):
        xe.rank(pd.concat([pooled, curve]))


def test_noise_gives_a_wave_no_drift():
    wave = np.sin(X) * np.cos(T) + 0.3 * np.sin(3 * X) * np.sin(3 * T)
    noise = np.random.default_rng(0).normal(scale=0.03, size=(24, *wave.shape))
    draws = wave + xr.DataArray(noise, dims=("draw", *wave.dims))
    table = xe.evaluate("u_tt = u_xx", draws, metrics="nmse")
    excess = table.value - 1.1 * table.expected - 2 * table.uncertainty
    assert (excess > 1e-3).sum() <= 1
    drifting = xe.evaluate("u_tt = u_xx", draws + 0.3 * T, metrics="nmse")
    assert drifting.value.mean() < 0.02


def test_a_refit_on_too_few_points_says_so():
    table = xe.evaluate(LAW, NOISY[:5, :48:4], metrics="coef_refit", bc="neumann")
    assert table.note.str.contains("too few to tell 2 terms apart").all()


@pytest.mark.parametrize(
    ("order", "extra", "wanted"),
    [(1.3, [], "warn"), (1.3, ["order_error"], "warn"), (1.49, ["order_error"], "pass")],
)
def test_a_fractional_order_is_part_of_the_law(order, extra, wanted):
    table = xe.evaluate(
        f"u_t = riesz(u, {order})", truth="u_t = riesz(u, 1.5)", metrics=["tpr", "coef_l2", *extra]
    )
    assert xe.verdict(table).set_index("question").verdict["Q5"] == wanted


def test_a_field_that_copies_the_noise_is_not_rewarded():
    copied = WAVES + 0.7 * (NOISY - WAVES)
    table = xe.evaluate({"copied": copied, "clean": WAVES, "law": LAW}, NOISY)
    answers = xe.verdict(table).query("question == 'Q1'")
    assert answers.verdict.tolist() == ["warn", "pass", "pass"]
    assert "only 9% of the noise's variance" in answers.evidence.iloc[0]
    last = xe.rank(table).iloc[-1]
    assert last.candidate == "copied" and "copied the data's noise" in last.reason


def test_a_predicted_field_casts_no_doubt_on_a_chaotic_truth():
    clean = examples.running_example(64, 126)
    noisy = clean + 0.05 * np.random.default_rng(0).standard_normal(clean.shape)
    table = xe.evaluate({"clean": clean}, noisy, truth=examples.TRUTH)
    law = xe.evaluate({"law": examples.TRUTH}, truth=examples.TRUTH, metrics="tpr")
    errors = table[table.metric == "nmse"].iloc[0]
    assert errors.expected > max(0.03, 4 * errors.value)
    assert xe.verdict(pd.concat([table, law])).verdict[0] == "pass"


def test_chaos_alone_does_not_fail_a_law_on_new_starts():
    data, truth = examples.running_example(64, 126), examples.TRUTH
    candidates = {"near": f"{truth} - 0.01*u_xx", "cubic": f"{truth} - 0.002*u^3"}
    table = xe.generalize(candidates, data, truth=truth, ics=["amplitude"], horizons=[100])
    assert (table[table.metric == "nmse"].groupby("candidate").value.max() > 0.1).all()
    assert xe.verdict(table).query("question == 'Q4'").verdict.tolist() == ["warn", "fail"]
    alone = xe.verdict(table[table.metric == "nmse"]).query("question == 'Q4'")
    assert alone.evidence.str.contains("chaos").all()
