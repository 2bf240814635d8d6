import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import xpdeval as xe
from xpdeval.study.stream import plan

TRUE, WRONG = "u_t = -u*u_x + 0.1*u_xx", "u_t = -u*u_x + 0.07*u_xx"
RESIDUALS = ["residual_nmse", "weak_residual"]
KINDS = [
    *("burgers", "scattered gaps", "missing frames", "uneven times", "five frames"),
    *("front between walls", "gradient squared", "damped wave", "complex", "system"),
    *("given field", "forced in time", "2-D with a hole", "3-D", "riesz", "caputo"),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("level", [0, 0.02])
def test_the_true_law_sits_on_its_floor_and_a_wrong_one_above(kit, kind, level):
    data, true, wrong, options = kit.solution(kind)
    metrics = [*RESIDUALS, "bic"] + ["segment_nmse"] * (kind != "caputo")
    candidates = {"true": true, "wrong": wrong}
    rows = kit.pooled(xe.evaluate(candidates, kit.noisy(data, level), metrics=metrics, **options))
    for name in set(metrics) - {"bic"}:
        good, bad = rows.loc["true", name], rows.loc["wrong", name]
        assert good.value - good.expected < 3 * good.uncertainty, name
        if level:
            assert good.expected - good.value < 3 * good.uncertainty < 4 * good.expected, name
        if name == "residual_nmse" and level:
            assert good.status == "unresolved"
        elif name != "residual_nmse":
            assert (good.status, bad.status) == ("ok", "ok")
            assert bad.value - bad.expected > 1.5 * bad.uncertainty, name
            assert level or good.expected < 1e-5
    good, bad = rows.loc["true", "bic"], rows.loc["wrong", "bic"]
    assert bad.value - good.value > max(good.uncertainty, bad.uncertainty)


@pytest.mark.parametrize("system", ["burgers", "ks"])
@pytest.mark.parametrize("level", [0, 0.01, 0.1, 0.2])
def test_the_true_law_wins_on_the_public_data(kit, public, shared, system, level):
    data, terms = public[system]
    rivals = [{k: v for k, v in terms.items() if k != gone} for gone in terms]
    rivals += [{**terms, k: factor * terms[k]} for k in terms for factor in (0.8, 1.2)]
    for found in json.loads((shared / "cases/discovered.json").read_text()):
        if found["system"] == system and found["terms"].keys() != terms.keys():
            rivals.append(found["terms"])
    candidates = {str(n): xe.Equation(law or "u_t = 0") for n, law in enumerate([terms, *rivals])}
    # The rivals that shock or blow up would spend the whole default budget on proving it.
    solver = xe.Solver(rtol=1e-4, modes=256, max_evaluations=3000)
    metrics = ["weak_residual", "segment_nmse", "bic"]
    table = xe.evaluate(candidates, kit.noisy(data, level), metrics=metrics, solver=solver)
    for name, rows in table.groupby("metric"):
        assert rows.status.iloc[0] == "ok"
        assert not (rows.value.iloc[1:] <= rows.value.iloc[0]).any(), name
        assert (rows.value.notna() | (rows.status == "unresolved")).all()


@pytest.mark.parametrize(("level", "published"), [(0.01, 8e-6), (0.2, 3e-3)])
def test_the_weak_floor_on_chaotic_data(kit, public, level, published):
    data, terms = public["ks"]
    row = xe.evaluate(xe.Equation(terms), kit.noisy(data, level), metrics="weak_residual").iloc[0]
    assert row.value < 1.5 * published
    assert row.value == pytest.approx(row.expected, rel=0.25)


@pytest.mark.parametrize("every", [3, 6, 10])
def test_coarse_frames_are_not_charged_to_the_law(public, every):
    data, terms = public["ks"]
    coarse = data.isel(t=slice(None, None, every), x=slice(None, None, 4))
    table = xe.evaluate(xe.Equation(terms), coarse, metrics=[*RESIDUALS, "bic"])
    strong, weak, bic = table.itertuples()
    assert (strong.status, bic.label) == ("unresolved", "bic[residual=weak]")
    assert "differencing" in strong.note
    assert strong.expected / 3 < strong.value < 2 * strong.expected
    assert weak.value < min(2 * weak.expected, strong.value)


@pytest.mark.parametrize("kind", ["blurred", "8-bit", "multiplicative"])
def test_noise_that_is_not_white_is_not_charged_to_the_law(public, kind):
    data, rng = public["burgers"][0], np.random.default_rng(0)
    static = rng.standard_normal(data.shape)
    spoilt = {
        "blurred": data + 0.01 * gaussian_filter(static, (0, 1.5), mode="wrap"),
        "8-bit": (255 * data).round() / 255,
        "multiplicative": data * (1 + 0.05 * static),
    }[kind]
    table = xe.evaluate([TRUE, WRONG], spoilt, metrics=[*RESIDUALS, "segment_nmse"])
    excess = (table.value - table.expected) / table.uncertainty
    assert table.status[:3].tolist() == ["unresolved", "ok", "ok"]
    assert (excess[:3] < 3).all()
    assert table.value[4] > 10 * table.expected[4]
    assert excess[5] > 2


@pytest.mark.parametrize("kind", ["shot", "smoothed in both", "slow", "fixed pattern", "outliers"])
def test_floors_and_standard_errors_hold_under_real_noise(public, kind):
    data, rng = public["burgers"][0], np.random.default_rng(0)
    static = rng.standard_normal(data.shape)
    noise = {
        "shot": static * np.sqrt(abs(data.values)),
        "smoothed in both": gaussian_filter(static, (1, 1.5), mode="wrap"),
        "slow": lfilter([1], [1, -0.8], static, axis=0),
        "fixed pattern": static[:1] + 0 * static,
        "outliers": rng.standard_t(3, data.shape),
    }[kind]
    spoilt = data + 0.1 * float(data.std()) * noise / noise.std()
    metrics = ["weak_residual", "segment_nmse", "coef_refit", "nmse"]
    table = xe.evaluate(TRUE, spoilt, metrics=metrics)
    assert set(table.status) == {"ok"}
    assert (abs(table.value - [*table.expected[:2], -1, 0.1, 0]) < 3 * table.uncertainty)[:4].all()
    assert table.value[4] == pytest.approx(table.expected[4], rel=0.15)
    assert xe.verdict(table).verdict[0] == "pass"


def test_motion_too_quick_for_the_frames_is_unresolved(kit):
    t, x = kit.axes(t=np.linspace(0, 8, 41), x=kit.ring(64))
    aliased = np.sin(x - 10 * t) + 0.4 * np.cos(3 * (x - 10 * t))
    table = xe.evaluate("u_t = -10*u_x", aliased, metrics=[*RESIDUALS, "bic"])
    assert set(table.status) == {"unresolved"}
    slow = xe.evaluate("u_t = -10*u_x", np.sin(x - t), metrics=RESIDUALS)
    assert set(slow.status) == {"ok"}
    assert slow.value.tolist() == pytest.approx([81, 81], rel=1e-3)


def test_large_offsets_do_not_leak_into_derivatives(kit):
    t, x = kit.axes(t=np.linspace(0, 1, 41), x=kit.ring(64))
    data = (300 + 1e-3 * np.exp(-t) * np.sin(x)).assign_coords(t=t.values + 1.7e9)
    assert (xe.evaluate("u_t = u_xx", data, metrics=RESIDUALS).value < 1e-9).all()


@pytest.mark.parametrize("gone", ["a third of x", "the first frame"])
def test_wide_holes(kit, gone):
    data = kit.burgers()
    holed = data.where(abs(data.x - 3) > 1 if gone == "a third of x" else data.t > 0)
    weak, runs = xe.evaluate(TRUE, holed, metrics=["weak_residual", "segment_nmse"]).itertuples()
    assert weak.value < 1e-12
    assert runs.value < runs.expected + 3 * runs.uncertainty


def test_values_in_closed_form(kit):
    t, x = kit.axes(t=np.linspace(0, 1, 41), x=kit.ring(32))
    laws = ["u_t = 0.7*u_xx", "u_t = 0", "u_t = (1 + 1e-9)*u_xx"]
    table = xe.evaluate(laws, np.exp(-t) * np.sin(x), metrics=RESIDUALS)
    assert table.value[:4].tolist() == pytest.approx([0.09, 0.09, 1, 1], rel=1e-6)
    assert table.value[5] == pytest.approx(1e-18, rel=1e-3, abs=0)


def test_noise_leaves_no_bias_in_nonlinear_terms(kit):
    t, x = kit.axes(t=np.linspace(0, 4, 401), x=kit.ring(512))
    start = 1 + 0.5 * np.sin(x)
    data = kit.noisy(1 / np.sqrt(2 * t + 1 / start**2), 0.6)
    row = xe.evaluate("u_t = -u^3", data, metrics="coef_refit").iloc[0]
    # Uncorrected, the mean of u^3 gains 3 sigma^2 u, and the coefficient comes out near -0.9.
    assert row.value == pytest.approx(-1, abs=3 * row.uncertainty)
    assert row.uncertainty < 0.015


def test_the_training_part_is_left_out(kit):
    data = kit.burgers()
    spoilt = data.where(data.t > 2.05, data * (1 + 0.1 * data.t - 0.205))
    metrics = [*RESIDUALS, "segment_nmse"]
    assert (xe.evaluate(TRUE, spoilt, metrics=metrics).value > 1e-4).all()
    held_out = xe.evaluate(TRUE, spoilt, metrics=metrics, train={"t": slice(0, 2.5)})
    assert (held_out.value < 1e-10).all()


@pytest.mark.parametrize("dim", ["t", "x"])
def test_a_curve_shows_where_the_law_fails(kit, dim):
    t, x = kit.axes(t=np.linspace(0, 6, 61), x=kit.ring(64))
    data, law = np.sin(4 * (t - x)), f"u_t = -u_x + 0.5*exp(-10*({dim} - 4)^2)"
    table = xe.evaluate(law, data, metrics=RESIDUALS, by=dim)
    for _, rows in table.groupby("metric"):
        assert len(rows) == data.sizes[dim]
        assert rows[dim].iloc[rows.value.argmax()] == pytest.approx(4, abs=0.7)


@pytest.mark.parametrize(
    ("kind", "by"),
    [("burgers", ()), ("scattered gaps", ("run", "t")), ("given field", "x"), ("caputo", None)],
)
def test_blocks_and_chunks_change_nothing(kit, monkeypatch, kind, by):
    clean, _, wrong, _ = kit.solution(kind)
    data = xr.concat([kit.noisy(clean, 0.02, seed) for seed in range(2)], "run")
    metrics = [*RESIDUALS, "bic", "segment_nmse"] + ["coef_refit"] * (by == ())
    whole = xe.evaluate(wrong, data, metrics=metrics, by=by, solver=xe.Solver(rtol=1e-7))
    monkeypatch.setattr(plan, "_BLOCK_POINTS", 17 * data.sizes["x"])
    chunks = data.chunk(run=1, t=23, x=40)
    cut = xe.evaluate(wrong, chunks, metrics=metrics, by=by, solver=xe.Solver(rtol=1e-7))
    pd.testing.assert_series_equal(cut.pop("uncertainty"), whole.pop("uncertainty"), rtol=0.02)
    pd.testing.assert_frame_equal(cut, whole, rtol=1e-3, atol=1e-9)


def test_a_bad_candidate_costs_the_others_nothing(kit):
    data, metrics = kit.burgers(), [*RESIDUALS, "bic"]
    alone = xe.evaluate({"good": WRONG}, data, metrics=metrics)
    rivals = {"good": WRONG, "log": "u_t = log(u)", "huge": "u_t = exp(1e4*u)"}
    table = xe.evaluate(rivals, data, metrics=metrics)
    assert table.value[:3].tolist() == pytest.approx(alone.value.tolist(), rel=1e-9)
    assert set(table.status[3:]) == {"undefined"}
    assert "log(u)" in table.note[3]


@pytest.mark.parametrize("kind", ["hole", "hole in a given field", "complex", "hole not probed"])
def test_a_score_does_not_depend_on_its_rivals(kit, kind):
    data = kit.noisy(kit.burgers(*((1501, 192) if kind == "hole not probed" else ())), 0.01)
    holed = data.where((abs(data.x - 3) > 0.3) | (abs(data.t - 0.5) > 0.11))
    data, rival = {
        "hole": (holed, "u_t = -0.01*u_xxxx + 0.001*u_x^2*u_xx^2"),
        "hole in a given field": (xr.Dataset({"u": data, "f": holed}), "u_t = 0.1*u_xx + f"),
        "complex": (data, "u_t = 1j*u_xx"),
        "hole not probed": (holed, "u_t = -0.01*u_xxxx"),
    }[kind]
    metrics = [*RESIDUALS, "coef_refit", "term_importance"][: 1 if "probed" in kind else None]
    alone = xe.evaluate({"own": WRONG}, data, metrics=metrics)
    both = xe.evaluate({"own": WRONG, "rival": rival}, data, metrics=[*metrics, "bic"])
    pd.testing.assert_frame_equal(both[: len(alone)], alone, rtol=1e-6, atol=0)
    assert ("every candidate" in both.note[len(alone)]) == (
        kind in ("hole", "hole in a given field")
    )


def test_data_without_a_trajectory_is_undefined(kit):
    data, metrics = kit.burgers(), [*RESIDUALS, "bic", "segment_nmse", "coef_refit"]
    for unusable, why in [(data.assign_attrs(coherent=0), "incoherent"), (data[:1], "two frames")]:
        table = xe.evaluate(TRUE, unusable, metrics=metrics)
        assert set(table.status) == {"undefined"}
        assert table.note.str.contains(why).all()
    still = xe.evaluate(TRUE, data[0].drop_vars("t") + 0 * data, metrics=RESIDUALS)
    assert still.note.str.contains("does not change").all()


def test_two_frames_cannot_vouch_for_a_residual(kit):
    table = xe.evaluate(TRUE, kit.burgers()[:11:10], metrics=[*RESIDUALS, "segment_nmse"])
    assert table.status.tolist() == ["unresolved", "unresolved", "ok"]


def test_a_real_experiment_of_five_frames(shared):
    data = xe.open_field(shared / "data/scratch_assay.csv").sel(cells_per_well=20000)
    laws = {"fisher": "u_t = 1030*u_xx + 0.064*u*(1 - u/0.0017)", "still": "u_t = 0"}
    table = xe.evaluate(laws, data, metrics=["weak_residual", "segment_nmse"], bc="neumann")
    assert set(table.status) == {"ok"}
    assert (table.value[:2].values < table.value[2:].values / 5).all()
