"""`start=`, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.cli import main

X, T = np.arange(32) * np.pi / 16, np.linspace(0, 2, 21)
HEAT = xr.DataArray(np.outer(np.exp(-T), np.sin(X)), {"t": T, "x": X})
WAVE = xr.DataArray(np.outer(np.cos(T), np.sin(X)), {"t": T, "x": X})
SYSTEM = "u_t = v_x; v_t = u_x"


def nmse(law, data, **options):
    return xe.evaluate(law, data, metrics="nmse", **options)


@pytest.mark.parametrize(
    "start",
    ["sin(x)", {"u": "sin(2*pi*x/L)"}, HEAT.isel(t=0), HEAT.isel(t=0, drop=True)[::-1]],
    ids=["text", "dict", "frame", "reversed"],
)
def test_it_replaces_a_first_frame_that_is_missing(start):
    (row,) = nmse("u_t = u_xx", HEAT.where(HEAT.t > 0), start=start).itertuples()
    assert row.status == "ok" and row.value < 1e-20


def test_the_first_frame_is_scored():
    assert nmse("u_t = u_xx", HEAT, start=0, by="t").value.tolist() == pytest.approx([1] * 21)


def test_a_known_start_leaves_the_noise_alone_in_the_score():
    noise = 0.05 * np.random.default_rng(0).standard_normal(HEAT.shape)
    value = nmse("u_t = u_xx", HEAT + noise, start="sin(x)").value[0]
    assert value == pytest.approx((noise**2).sum() / float(((HEAT + noise) ** 2).sum()))


@pytest.mark.parametrize("chunked", [False, True])
def test_each_member_has_its_own(chunked):
    size = xr.DataArray([1.0, 2.0, 3.0], {"run": list("abc")})
    data, start = size * HEAT, (size * HEAT[0]).isel(run=[2, 0, 1])
    table = nmse("u_t = u_xx", data.chunk(run=1, t=8) if chunked else data, start=start)
    assert len(table) == 3 and table.value.max() < 1e-20


def test_a_rate_is_given_for_a_law_of_second_order():
    data = WAVE[::5].rename("h")
    assert nmse("h_tt = h_xx", data, start={"h_t": 0}).value[0] < 1e-20


@pytest.mark.parametrize("data", [WAVE, WAVE.to_dataset(name="u"), WAVE.chunk(t=8)])
def test_an_unobserved_field_is_solved_and_not_scored(data):
    with pytest.raises(xe.EquationError, match="start="):
        nmse(SYSTEM, data)
    metrics = ["nmse", "weak_residual", "segment_nmse"]
    table = xe.evaluate(SYSTEM, data, start={"v": 0}, metrics=metrics)
    scored = (table.metric == "nmse") & (table.variable != "v")
    assert (table.value[scored] < 1e-20).all() and (table.status[scored] == "ok").all()
    assert (table.status[~scored] == "undefined").all()
    assert table.note[~scored].str.contains("needs v").all()
    solved = data.pdeval.simulate(SYSTEM, start={"v": 0})
    np.testing.assert_allclose(solved.v, np.outer(np.sin(T), np.cos(X)), atol=1e-9)


def test_a_rival_that_needs_no_unobserved_field_scores_as_it_does_alone():
    data = WAVE + 0.02 * np.random.default_rng(0).standard_normal(WAVE.shape)
    both = xe.evaluate({"a": "u_t = -u", "b": SYSTEM}, data, start={"v": 0}, metrics="Q1")
    alone = xe.evaluate({"a": "u_t = -u"}, data, metrics="Q1")
    np.testing.assert_allclose(both.value[both.candidate == "a"], alone.value)
    assert xe.rank(both).candidate[0] == "b"


def test_an_unobserved_field_cannot_drive_its_walls():
    row = nmse(SYSTEM, WAVE[:, :20], start={"v": 0}).iloc[0]
    assert row.status == "undefined" and "bc=" in row.note


def test_a_loss_and_a_longer_horizon_take_it():
    evaluator = pickle.loads(pickle.dumps(xe.Evaluator(WAVE, metrics="nmse", start={"v": 0})))
    assert evaluator.loss(SYSTEM) < 1e-20
    table = xe.generalize(SYSTEM, WAVE, truth=SYSTEM, start={"v": 0}, horizons=[4], metrics="nmse")
    assert (table.status == "ok").all()


def test_the_command_line_takes_it(tmp_path):
    data, out = str(tmp_path / "u.nc"), str(tmp_path / "out.csv")
    xe.write_field(WAVE.rename("u"), data)
    main(["evaluate", data, "-e", SYSTEM, "--start", "v=0", "--metrics", "nmse", "-o", out])
    assert pd.read_csv(out).value[0] < 1e-20


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ({"w": 0}, "nothing to score|neither of the data"),
        ("u_x", "start= for u"),
        ("open('f')", "start= for u"),
        ("log(x)", "infinite"),
        (HEAT, "21 frames"),
        (HEAT[3], "differ along 't'"),
        (HEAT[0, ::2], "differ along 'x'"),
        (np.sin(X), "not a ndarray"),
    ],
)
def test_a_bad_start_is_refused(start, cause):
    with pytest.raises(ValueError, match=cause):
        nmse("u_t = u_xx", HEAT, start=start)


def test_a_variable_with_no_time_is_the_start_of_a_field_that_a_law_evolves():
    t, x = np.linspace(0, 2, 21), np.arange(32) * np.pi / 16
    u = xr.DataArray(np.outer(np.cos(t), np.sin(x)), {"t": t, "x": x})
    data = xr.Dataset({"u": u, "v": 0 * u.x})
    table = xe.evaluate("u_t = v_x; v_t = u_x", data, metrics="nmse")
    assert table.status.tolist() == ["ok", "undefined", "ok"] and table.value[2] < 1e-12
