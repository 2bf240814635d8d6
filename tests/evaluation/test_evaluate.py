"""The table, its options and its statuses."""

import inspect
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.metrics.catalogue import definitions
from xpdeval.study import registry

HEAT, SLOW = "u_t = 0.1*u_xx", "u_t = 0.05*u_xx"


@pytest.fixture
def heat():
    t, x = np.linspace(0, 2, 21), np.arange(32) * np.pi / 16
    return xr.DataArray(np.exp(-0.1 * t[:, None]) * np.sin(x), coords={"t": t, "x": x}, name="h")


@pytest.fixture
def own_metrics(monkeypatch):
    monkeypatch.setattr(registry, "DEFINITIONS", dict(definitions()))


def slow_nmse(t):
    return np.sum((np.exp(-0.05 * t) - np.exp(-0.1 * t)) ** 2) / np.sum(np.exp(-0.2 * t))


def test_the_table_survives_csv_concat_and_pivot(heat):
    data = heat * xr.DataArray([1, 2], coords={"run": ["a", "b"]})
    table = data.pdeval.evaluate({"slow": SLOW, "field": 1.1 * data}, truth=HEAT)
    assert tuple(table.columns) == (*COLUMNS, "run")
    back = pd.read_csv(io.StringIO(pd.concat([table[:5], table[5:]]).to_csv(index=False)))
    wide = back.pivot(index=["candidate", "variable", "run"], columns="label", values="value")
    assert wide.nmse.tolist() == pytest.approx([0.01] * 2 + [slow_nmse(heat.t.values)] * 2)
    assert table.attrs["equations"] == {"slow": SLOW}


def test_by_time_gives_a_curve(heat):
    table = heat.rename(t="time").pdeval.mse(SLOW, by="time")
    t = table.time.to_numpy()
    np.testing.assert_allclose(
        table.value, (np.exp(-0.05 * t) - np.exp(-0.1 * t)) ** 2 / 2, atol=1e-12
    )


def test_train_is_left_out_but_the_run_starts_at_the_start(heat):
    row = heat.pdeval.nmse(SLOW, train={"t": slice(0, 0.3)}).iloc[0]
    assert row.value == pytest.approx(slow_nmse(heat.t.values[4:]))
    assert "training" in row.note


def test_train_is_a_box(heat):
    data = heat.expand_dims(run=[3, 4]).copy()
    predicted = data + 1
    predicted.loc[{"run": 3, "x": slice(0, 3)}] = np.nan
    table = data.pdeval.mse(predicted, train={"run": [3], "x": slice(0, 3)})
    assert table.value.tolist() == pytest.approx([1, 1])


def test_dates_come_back_as_dates(heat):
    dates = np.datetime64("2020-01-01") + np.arange(21) * np.timedelta64(6, "m")
    train = {"t": slice(None, "2020-01-01T00:18")}
    data = heat.assign_coords(t=dates)
    assert data.pdeval.nmse(SLOW, time_unit="h", train=train).value.item() == pytest.approx(
        slow_nmse(heat.t.values[4:])
    )
    assert (data.pdeval.mse(SLOW, time_unit="h", by="t").t == dates).all()


def test_scales_put_the_equation_in_the_datas_units(heat):
    data = 5 * heat.assign_coords(x=heat.x * 1e-6, t=heat.t * 60)
    scales = {"x": 1e-6, "t": 60, "u": 5}
    table = data.pdeval.evaluate(SLOW, truth=HEAT, metrics=["nmse", "tpr"], scales=scales)
    assert table.value.tolist() == pytest.approx([slow_nmse(heat.t.values), 1])


def test_a_repeated_endpoint_counts_once(heat):
    closed = xr.concat([heat, heat.isel(x=[0]).assign_coords(x=[2 * np.pi])], "x")
    assert closed.pdeval.mse(SLOW).value.item() == pytest.approx(heat.pdeval.mse(SLOW).value.item())
    xr.testing.assert_allclose(closed.pdeval.simulate(HEAT), closed, atol=1e-9)


def test_a_system_has_rows_per_field_and_pooled(heat):
    data = xr.Dataset({"u": heat, "v": 2 * heat})
    table = data.pdeval.nmse(f"{HEAT}; v_t = 0.05*v_xx").set_index("variable").value
    slow = slow_nmse(heat.t.values)
    assert table.to_dict() == pytest.approx({"u": 0, "v": slow, "all": 0.8 * slow})


def test_one_bad_candidate_costs_the_others_nothing(heat):
    candidates = {"good": SLOW, "explodes": "u_t = u^2", "backward": "u_t = -1e-4*u_xx"}
    table = heat.pdeval.nmse(candidates).set_index("candidate")
    assert table.status.tolist() == ["ok", "diverged", "unresolved"]
    assert table.value.good == pytest.approx(slow_nmse(heat.t.values))
    assert table.value.explodes == np.inf
    assert "ill-posed" in table.note.backward


def test_frames_before_a_blow_up_keep_their_scores(heat):
    table = heat.pdeval.nmse("u_t = u^2", by="t")
    assert set(table.status[table.t < 0.75]) == {"ok"}
    assert set(table.status[table.t > 1.05]) == {"diverged"}


def test_a_gap_in_a_prediction_is_never_a_gain(heat):
    row = heat.pdeval.nmse(heat.where(heat.t < 0.5)).iloc[0]
    assert (row.status, row.value) == ("diverged", np.inf)


def test_the_floor_is_the_noise_without_a_truth(heat):
    fine = heat.interp(x=np.arange(256) * np.pi / 128, kwargs={"fill_value": 0}).copy()
    fine.values = np.exp(-0.1 * fine.t.values[:, None]) * np.sin(fine.x.values)
    noisy = fine + np.random.default_rng(0).normal(scale=0.05, size=fine.shape)
    for candidate in (HEAT, fine):
        row = noisy.pdeval.mse(candidate).iloc[0]
        assert row.expected == pytest.approx(0.05**2, rel=0.2)
        assert row.value == pytest.approx(0.05**2, rel=0.1)
    assert "denoised" in noisy.pdeval.mse(HEAT).note.item()


@pytest.mark.parametrize("absurd", ["u_t = -30*u", "u_t = 3*u", "u_t = 5*u^2"])
def test_an_absurd_candidate_sets_no_floor_and_no_horizon(heat, absurd):
    noisy = heat + np.random.default_rng(0).normal(scale=0.05, size=heat.shape)
    alone = noisy.pdeval.nmse({"field": heat})
    table = noisy.pdeval.nmse({"field": heat, "absurd": absurd})
    pd.testing.assert_frame_equal(table[:1], alone)
    # The data's noise, and at most that of its start again.
    assert 0.9 < table.expected[1] / (0.05**2 / float((heat**2).mean())) < 2
    assert table.status[1] != "unresolved"


def test_a_row_that_is_asked_for_twice_comes_once(heat):
    table = heat.pdeval.evaluate(SLOW, metrics=["bic", xe.metric("bic", residual="strong")])
    assert table.label.tolist() == ["bic[residual=strong]"]
    assert len(heat.rename(t="time").pdeval.nmse(SLOW, by=["t", "time"])) == heat.sizes["t"]


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    "selection",
    [slice(None, 2), slice(2, None), slice(None, None, 3), [0, np.pi], np.arange(32) < 5],
)
def test_train_selects_what_sel_does(heat, way, selection):
    data = heat.isel(x=slice(None, None, way))
    table = data.pdeval.mse(data + 1, by="x", train={"x": selection})
    assert set(table.x[table.value.isna()]) == set(data.sel(x=selection).x.values)


def test_a_scale_may_be_taken_from_the_data(heat):
    data = 3 * heat
    table = data.pdeval.nmse("u_t = 0.1*u_xx + 0.1*u^2", scales={"u": data.max()})
    wanted = heat.pdeval.nmse("u_t = 0.1*u_xx + 0.1*u^2")
    assert table.value.item() == pytest.approx(wanted.value.item(), rel=1e-5)


def test_chaos_is_not_charged_to_the_equation():
    from xpdeval.examples import CANDIDATES, TRUTH, running_example

    clean = running_example(points=64, frames=601, duration=300.0)
    noisy = clean + np.random.default_rng(1).normal(scale=0.02, size=clean.shape)
    table = noisy.pdeval.evaluate({"true": TRUTH, **CANDIDATES}, metrics=["nmse", "valid_time"])
    rows = table.set_index(["metric", "candidate"])
    assert set(rows.status["nmse"]) == {"unresolved"}
    assert "valid_time" in rows.note["nmse", "true"]
    assert rows.value["valid_time", "true"] > 2 * rows.value["valid_time", "B"]


def test_a_missing_input_raises_by_name_and_skips_in_a_suite(heat):
    with pytest.raises(ValueError, match="truth="):
        heat.pdeval.tpr(HEAT)
    row = heat.pdeval.evaluate(HEAT).set_index("label").loc["tpr"]
    assert row.status == "skipped"
    assert "truth=" in row.note
    mixed = heat.pdeval.n_terms({"equation": HEAT, "field": heat})
    assert mixed.status.tolist() == ["ok", "skipped"]


def test_nabla_without_data_says_so():
    assert "x alone" in xe.evaluate("u_t = ∇²u", metrics="n_terms").note.item()


def test_unnamed_candidates_get_distinct_names(heat):
    table = heat.pdeval.nmse([HEAT, HEAT, heat, heat])
    assert table.candidate.tolist() == [HEAT, f"{HEAT} (2)", "prediction", "prediction (2)"]
    assert heat.pdeval.nmse((["u_xx", "u"], [0.1, 0.0])).candidate.tolist() == [HEAT]


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ({"u_xx": 0.1}, {}, "wrap it"),
        ({"u": HEAT}, {}, "wrap it"),
        ({"typo": "u_t = nu*u_xx"}, {}, "In 'typo'"),
        (__file__, {}, "read_equations"),
        ([], {}, "no candidates"),
        (np.zeros((21, 32)), {}, "no coordinates"),
        (HEAT, {"metrics": "nmes"}, "Did you mean 'nmse'"),
        (HEAT, {"by": "run"}, "not a dim"),
        (HEAT, {"train": {"t": slice(0, 9)}}, "nothing is left"),
        (HEAT, {"train": {"t": slice(8, 9)}}, "selects nothing"),
        (HEAT, {"train": {"t": slice(0, 1, 0.1)}}, "It takes labels"),
        (HEAT, {"train": {"t": "early"}}, "It takes labels"),
        (HEAT, {"train": {"t": [0.25]}}, "data lacks"),
        (HEAT, {"train": {"t": [True, False]}}, "for each t"),
        (HEAT, {"protocol": "Paper"}, "protocol"),
        (HEAT, {"scales": {"x": -1}}, "positive"),
        (HEAT, {"scales": {"y": 1}}, "only t, x, u"),
    ],
)
def test_bad_input_names_its_cause(heat, candidates, options, message):
    with pytest.raises(ValueError, match=message):
        heat.pdeval.evaluate(candidates, **options)


def test_each_candidate_is_solved_once(heat, monkeypatch):
    from xpdeval.study.stream import run_state

    started, solve = [], run_state.solve
    monkeypatch.setattr(
        run_state, "solve", lambda *a, **k: started.append(a[0].equation) or solve(*a, **k)
    )
    metrics = ["nmse", "mae", "fmse", "valid_time", "sobolev", "correlation"]
    heat.pdeval.evaluate([HEAT, SLOW], truth=HEAT, metrics=metrics)
    assert sorted(map(str, started)) == [SLOW, HEAT]


def test_the_accessor_completes_and_documents_every_metric(heat):
    assert set(xe.catalog().metric) <= set(dir(heat.pdeval))
    assert "Fourier" in heat.pdeval.fmse.__doc__
    assert {"k_max", "by", "truth"} <= set(inspect.signature(heat.pdeval.fmse).parameters)
    with pytest.raises(AttributeError, match="nmse"):
        _ = heat.pdeval.nmes


@pytest.mark.usefixtures("own_metrics")
@pytest.mark.parametrize("chunked", [False, True])
def test_a_users_metric_is_a_full_member(heat, chunked):
    @xe.register_metric(question="Q1", better="lower")
    def bias(prediction, reference, *, power=1):
        """The error of the last frame's peak."""
        return float(abs(prediction - reference).isel(t=-1).max()) ** power

    @xe.register_metric(question="Q1", better="lower")
    def spikiness(errors):
        return errors.largest / (errors.absolute / errors.count)

    data = heat * xr.DataArray([1, 2], dims="run")
    data = data.chunk(t=8, run=1) if chunked else data
    table = data.pdeval.bias({"slow": SLOW, "explodes": "u_t = u^2"}, power=2)
    gap = np.exp(-0.1) - np.exp(-0.2)
    assert table.value.tolist() == pytest.approx([gap**2, 4 * gap**2, np.inf, np.inf])
    assert set(table.label) == {"bias[power=2]"}
    assert data.pdeval.spikiness(data + 1).value.tolist() == pytest.approx([1, 1])
    assert "bias" in set(xe.catalog().metric)


@pytest.mark.usefixtures("own_metrics")
@pytest.mark.usefixtures("own_metrics")
@pytest.mark.parametrize("returned", [None, "0.5", (0.5, 0.1), [0.5], np.ones(3), 1j])
def test_a_users_metric_must_return_a_number(returned):
    xe.register_metric(question="Q3", better="lower", name="odd")(lambda equation: returned)
    with pytest.raises(ValueError, match="odd must return one real number"):
        xe.evaluate(HEAT, metrics="odd")


def test_a_law_for_one_field_leaves_the_others_their_floors(heat):
    data = xr.Dataset({"u": heat, "v": heat})
    table = data.pdeval.nmse([HEAT, f"{HEAT}; v_t = 0.05*v_xx"])
    assert table.expected.to_numpy() == pytest.approx([0] * 4, abs=1e-12)


def test_a_users_metric_is_checked_when_declared():
    declare = xe.register_metric(question="Q1", better="lower")
    with pytest.raises(ValueError, match="built-in"):

        @declare
        def nmse(errors): ...

    with pytest.raises(ValueError, match="not an input"):

        @declare
        def mine(guess): ...


def test_importing_loads_nothing_heavy():
    code = "import sys, xpdeval; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"sympy", "scipy", "lark", "matplotlib", "torch", "pint"} & set(
        loaded.stdout.split()
    )
