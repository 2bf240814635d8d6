"""Grades and ranks belong to the equations, and not to the seed, units, order or company."""

import functools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xpdeval as xe
from xpdeval.evaluation.verdict.checks import THRESHOLDS
from xpdeval.study.stream import run_state

# Coefficients of u*u_x, u_xx and u.
LAWS = {
    "true": (-1.0, 0.2, 0.0),
    "weak": (-0.7, 0.2, 0.0),
    "linear": (0.0, 0.2, 0.0),
    "growing": (-1.0, 0.2, 0.4),
    "still": (0.0, 0.0, 0.0),
}
METRICS = ["nmse", "segment_nmse", "weak_residual", "bic", "n_terms", "tpr", "coef_l2", "coef_linf"]
POWERS = st.sampled_from([1e-7, 0.03, 1.0, 40.0, 1e5])
SIGNS = st.sampled_from([-1.0, 1.0])


@functools.cache
def burgers(points):
    """By the Cole-Hopf transform, with 5% noise. Fewer than 64 points are a crop."""
    x, t = np.arange(64) * np.pi / 32, np.linspace(0, 3, 31)[:, None]
    first, second = 0.7 * np.exp(-0.2 * t), 0.2 * np.exp(-0.8 * t)
    heat = 1 + first * np.cos(x) + second * np.sin(2 * x)
    u = -0.4 * (2 * second * np.cos(2 * x) - first * np.sin(x)) / heat
    u = u + 0.05 * u.std() * np.random.default_rng(0).standard_normal(u.shape)
    return xr.DataArray(u, {"t": t[:, 0], "x": x})[:, :points]


def judged(points, names=tuple(LAWS), seed=0, time=1.0, length=1.0, size=1.0, truth=False):
    """With t, x and u multiplied by these factors; a negative length is a mirror."""
    u = burgers(points)
    u = (size * u).assign_coords(t=time * u.t, x=length * u.x).sortby("x")
    units = np.array([length / size, length**2, 1.0]) / time
    texts = {
        name: "u_t = {:+.17g}*u*u_x {:+.17g}*u_xx {:+.17g}*u".format(*(units * law))
        for name, law in LAWS.items()
    }
    metrics = METRICS if truth else METRICS[:5]
    candidates, known = {name: texts[name] for name in names}, texts["true"] if truth else None
    return xe.evaluate(candidates, u, truth=known, metrics=metrics, seed=seed)


usual = functools.cache(judged)


def grades(table):
    return xe.verdict(table).set_index(["candidate", "question"]).verdict.to_dict()


def on_the_edge(table):
    """Candidates with a score within its uncertainty of a threshold."""
    rows = table[table.metric.isin(THRESHOLDS) & (table.uncertainty > 0)]
    excess = rows.value - 1.1 * rows.expected - 2 * rows.uncertainty
    limits = np.array([THRESHOLDS[metric] for metric in rows.metric]).T
    return set(rows.candidate[(abs(limits - excess.values) < rows.uncertainty.values).any(axis=0)])


@settings(max_examples=8)
@given(
    points=st.sampled_from([64, 50]),
    truth=st.booleans(),
    names=st.permutations(list(LAWS)),
    seed=st.integers(0, 99),
    scales=st.tuples(POWERS, POWERS, POWERS),
    signs=st.tuples(SIGNS, SIGNS),
)
def test_the_seed_units_sign_mirror_and_order_change_nothing(
    points, truth, names, seed, scales, signs
):
    before = usual(points, truth=truth)
    time, length, size = scales
    after = judged(points, tuple(names), seed, time, signs[0] * length, signs[1] * size, truth)
    spared = on_the_edge(before)
    assert len(spared) <= 1
    changed = {key for key, grade in grades(before).items() if grades(after)[key] != grade}
    assert {name for name, _ in changed} <= spared
    ranks = [dict(xe.rank(table)[["candidate", "rank"]].to_numpy()) for table in (before, after)]
    assert ranks[0] == ranks[1]


@settings(max_examples=6)
@given(points=st.sampled_from([64, 50]), names=st.sets(st.sampled_from(list(LAWS)), min_size=1))
def test_rivals_change_no_row_and_no_grade_but_q3(points, names):
    company, alone = usual(points), judged(points, tuple(n for n in LAWS if n in names))
    same = company[company.candidate.isin(names)].reset_index(drop=True)
    for column in ("value", "uncertainty", "expected"):
        np.testing.assert_allclose(alone[column], same[column], rtol=1e-6)
    assert alone.status.tolist() == same.status.tolist()
    graded = grades(company)
    assert all(graded[key] == grade for key, grade in grades(alone).items() if key[1] != "Q3")
    order = [name for name in xe.rank(company).candidate if name in names]
    assert xe.rank(alone).candidate.tolist() == order


@pytest.mark.parametrize("affordable", [True, False])
def test_the_uncertainty_hardly_follows_the_seed(monkeypatch, affordable):
    monkeypatch.setattr(run_state, "_MOST_WORK", 10**9 * affordable)
    found = [burgers(64).pdeval.nmse("u_t = 0.2*u_xx", seed=s).uncertainty.item() for s in range(8)]
    assert max(found) < 2 * min(found)


def test_the_uncertainty_is_the_scatter_over_new_noise():
    x, t = np.arange(64) * np.pi / 32, np.linspace(0, 2, 21)
    u = xr.DataArray(np.exp(-0.1 * t[:, None]) * np.sin(x - t[:, None]), {"t": t, "x": x})
    noise = xr.DataArray(
        0.05 * np.random.default_rng(0).standard_normal((60, 21, 64)), dims=("run", "t", "x")
    )
    table = (u + noise).pdeval.mse("u_t = -0.8*u_x + 0.1*u_xx", bc="periodic")
    assert table.uncertainty.mean() == pytest.approx(table.value.std(), rel=0.35)


def test_an_unstable_law_earns_no_pass_from_its_floor():
    x, t = np.arange(64) * np.pi / 32, np.linspace(0, 2, 41)
    u = xr.DataArray(np.exp(-0.1 * t[:, None]) * np.sin(x), {"t": t, "x": x})
    u = u + 0.1 * np.random.default_rng(0).standard_normal(u.shape)
    # Right for this one mode, while it makes the noise in the mean grow.
    growing = xe.evaluate("u_t = 1.9*u + 2*u_xx", u, bc="periodic", metrics="nmse")
    assert "sensitive" in growing.caveats.item() or growing.status.item() != "ok"
    assert xe.verdict(growing).verdict[0] != "pass"


def test_a_truth_that_misses_the_data_is_no_floor():
    x, t = (np.arange(64) + 0.5) / 64, np.arange(41) * 0.05
    u = xr.DataArray(np.sin(2 * np.pi * (x - 0.2 * t[:, None])), {"t": t, "x": x})
    table = xe.evaluate(["u_t = -0.4*u_x", "u_t = -5*u"], u, truth="u_t = -0.4*u_x", metrics="nmse")
    assert (table.expected < 1e-6).all()
    with pytest.warns(UserWarning, match="does not fit the data"):
        assert set(xe.verdict(table).query("question == 'Q1'").verdict) == {"fail"}


def test_rivals_are_compared_draw_by_draw():
    """Their errors differ by less than either's uncertainty, and by much more than the pair's."""
    table = xe.evaluate(
        {"a": "u_t = 0.2*u_xx", "b": "u_t = 0.2*u_xx - 0.02*u*u_x"},
        burgers(64),
        metrics=["nmse", "n_terms"],
    )
    a, b = table[table.metric == "nmse"].itertuples()
    assert 0 < a.value - b.value < 2 * np.hypot(a.uncertainty, b.uncertainty)
    assert xe.rank(table).candidate[0] == "b"
    assert xe.rank(table.assign(caveats="")).candidate[0] == "a"


def test_q5_is_the_same_in_any_unit_of_length():
    def graded(unit):
        def law(speed, diffusivity):
            return f"u_t = {-speed * unit!r}*u_x + {diffusivity * unit**2!r}*u_xx"

        table = xe.evaluate({"near": law(1.03, 0.1), "far": law(1, 0.15)}, truth=law(1, 0.1))
        return grades(table)["near", "Q5"], grades(table)["far", "Q5"], xe.rank(table).candidate[0]

    assert {graded(unit) for unit in (1e-6, 1.0, 1e4)} == {("pass", "fail", "near")}


def test_on_the_scratch_assay_no_rival_moves_a_grade_and_no_seed_a_rank(shared):
    u = xe.open_field(shared / "data" / "scratch_assay.csv").sel(cells_per_well=20000)
    growth = "0.064*u*(1 - u/0.0017)"
    laws = {"Fisher": f"u_t = 1039*u_xx + {growth}", "Porous": f"u_t = 1.7e6*(u*u_x)_x + {growth}"}
    options = {"bc": "neumann", "metrics": METRICS[:5]}
    two = xe.evaluate(laws, u, **options)
    three = xe.evaluate(laws | {"slow": f"u_t = 300*u_xx + 0.9*{growth}"}, u, **options)
    assert all(grades(three)[name, "Q1"] == grades(two)[name, "Q1"] for name in laws)
    for other in (three, xe.evaluate(laws, u, seed=2, **options)):
        assert [n for n in xe.rank(other).candidate if n in laws] == xe.rank(two).candidate.tolist()


def test_on_the_frap_scan_the_law_that_predicts_better_beats_a_simpler_one(shared):
    scan = np.loadtxt(shared / "measured" / "frap.txt")
    u = xr.DataArray(scan[:, 1:].T, {"t": 10.0 * np.arange(29), "x": scan[:, 0]})
    laws = {"nothing": "u_t = 0", "recovery": "u_t = 0.0005*u_xx - 0.003*(u - 720)"}
    assert xe.rank(xe.evaluate(laws, u)).candidate[0] == "recovery"


def test_a_law_that_magnifies_one_mode_of_its_start_passes_under_any_seed(shared):
    u = xe.open_field(shared / "corpus" / "chafee_infante.nc")
    u = u + 0.1 * float(u.std()) * np.random.default_rng(0).standard_normal(u.shape)
    tables = [xe.evaluate("u_t = u_xx - u + u^3", u, metrics=METRICS[:2], seed=s) for s in range(2)]
    assert [xe.verdict(table).verdict[0] for table in tables] == ["pass", "pass"]
