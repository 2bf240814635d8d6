import io

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.evaluation.scenarios import references

T = xr.DataArray(np.linspace(0, 1, 11), dims="t")
X = xr.DataArray(np.arange(32) * np.pi / 16, dims="x")
ROD = xr.DataArray(np.linspace(0, np.pi, 33), dims="x")
HEAT, FASTER = "u_t = u_xx", "u_t = 1.5*u_xx"


def decaying(k=1, t=T, x=X, shape=np.sin):
    return (np.exp(-(k**2) * t) * shape(k * x)).assign_coords(t=t, x=x)


def exact_nmse(k, t=T):
    """Of FASTER against HEAT, from one wave."""
    true = np.exp(-(k**2) * t)
    return float(((true**1.5 - true) ** 2).sum() / (true**2).sum())


DATA = decaying()


def run(candidates=FASTER, data=DATA, **options):
    return xe.generalize(candidates, data, **{"truth": HEAT, "metrics": "nmse", **options})


def heat_by_fft(start, t):
    decay = np.exp(-np.outer(t, np.arange(17) ** 2))
    return np.fft.irfft(np.fft.rfft(start.values) * decay)


def test_table_7():
    table = xe.generalize(
        examples.CANDIDATES,
        examples.running_example(paper=True),
        truth=examples.TRUTH,
        protocol="paper",
        ics={"2": "sin(2πx/L) + 0.3*sin(6πx/L + 0.5)", "3": "cos(6πx/L) + 0.2*cos(10πx/L + 0.7)"},
        horizons=[100, 200, 300],
        metrics=["nmae", "rollout"],
    )
    values = table.pivot(index=["metric", "case"], columns="candidate", values="value")
    nmae = [[0.126062, 0.572052], [0.0521156, 0.897903]]
    np.testing.assert_allclose(values.loc["nmae"].loc[["2", "3"]], nmae, atol=6e-7)
    rollout = [[14.118, 38.789], [36.757, 55.423], [48.276, 61.087]]
    np.testing.assert_allclose(values.loc["rollout"].filter(like="T=", axis=0), rollout, atol=6e-4)
    assert list(table) == [*COLUMNS, "scenario", "case"] and set(table.status) == {"ok"}


def test_the_default_scenarios_expose_a_small_cubic_term():
    truth = "u_t = -u*u_x + 0.3*u_xx"
    data = xe.simulate(truth, 0.5 * DATA[0], 2 * T.values)
    candidates = {"true": truth, "cubic": f"{truth} - 0.05*u^3"}
    trained = xe.verdict(xe.evaluate(candidates, data, metrics="nmse"))
    assert trained.verdict[trained.question == "Q1"].tolist() == ["pass", "pass"]
    table = xe.generalize(candidates, data, truth=truth)
    tried = xe.verdict(table).query("question == 'Q4'").set_index("candidate")
    assert tried.verdict["true"] == "pass" and tried.verdict["cubic"] in ("warn", "fail")
    assert "amplitude" in tried.evidence["cubic"]
    errors = table[table.metric == "nmse"].set_index(["candidate", "case", "draw"])
    assert errors.value["true"].max() < 1e-9 and 0 < errors.expected.max() < 1e-9
    assert set(table.scenario) == {"ic", "bc", "horizon"} and set(table.question) == {"Q4"}
    again = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    key = ["candidate", "variable", "label", "scenario", "case", "draw"]
    assert again[key].equals(table[key]) and not table.duplicated(key).any()


@pytest.mark.parametrize(
    "start",
    [
        "sin(2*x)",
        "sin(4*pi*x/L)",
        {"u": "sin(2*x)"},
        decaying(2)[0],
        decaying(2)[0, ::-1].rename("c"),
        decaying(2, x=xr.DataArray(np.linspace(0, 2 * np.pi, 33), dims="x"))[0],
        decaying(2, x=xr.DataArray(np.arange(48) * np.pi / 12, dims="x"))[0],
    ],
    ids=["text", "L", "by field", "field", "reversed", "repeated end", "larger box"],
)
def test_a_start_however_given(start):
    table = run(ics={"new": start})
    assert (table.scenario[0], table.case[0]) == ("ic", "new")
    assert table.value[0] == pytest.approx(exact_nmse(2), rel=1e-6)


def test_an_ensemble_of_starts_keeps_its_dim_unless_pooled():
    starts = xr.concat([decaying(k)[0] for k in (1, 2)], pd.Index([1, 2], name="k"))
    table = run(ics={"waves": starts})
    assert table.k.tolist() == [1, 2]
    np.testing.assert_allclose(table.value, [exact_nmse(1), exact_nmse(2)], rtol=1e-6)
    assert len(run(ics={"waves": starts}, by=())) == 1


@pytest.mark.parametrize("dims", [{"k": [1, 2]}, {"k": [1, 2], "j": [5]}])
def test_a_member_with_no_first_frame_is_left_out(dims):
    data = DATA.expand_dims(dims).copy()
    data[0, ..., 0, :] = np.nan
    table = run(data=data, ics=("amplitude",), horizons=[1])
    np.testing.assert_allclose(table.value, [exact_nmse(1)] * 4, rtol=1e-6)
    assert "1 member with no first frame" in table.note.iloc[-1]


def test_the_truth_as_a_candidate_is_not_solved_again(monkeypatch):
    from xpdeval.solvers.finite_difference.engine import FiniteDifferenceEngine

    made, init = [], FiniteDifferenceEngine.__init__
    monkeypatch.setattr(
        FiniteDifferenceEngine, "__init__", lambda *a, **k: made.append(init(*a, **k))
    )
    row = run(HEAT, bcs=["neumann"]).iloc[0]
    assert len(made) == 1 and row.status == "ok"
    assert row.value == 0 < row.uncertainty == row.expected < 1e-9


def test_families_are_seeded():
    first, again, other = (run(ics="fourier", draws=2, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again) and first.draw.tolist() == [0, 1]
    assert not np.allclose(first.value, other.value)


def test_all_horizons_are_served_by_one_run(monkeypatch):
    from xpdeval.solvers.spectral.engine import SpectralEngine

    made, init = [], SpectralEngine.__init__
    monkeypatch.setattr(SpectralEngine, "__init__", lambda *a, **k: made.append(init(*a, **k)))
    table = run(horizons=[0.5, 2, 3], metrics=["nmse", "valid_time", "blow_up"])
    expected = [exact_nmse(1, np.arange(n) / 10) for n in (6, 21, 31)]
    np.testing.assert_allclose(table.value[table.metric == "nmse"], expected, rtol=1e-6)
    assert len(made) == 2


def test_by_t_gives_each_horizon_its_curve():
    table = run(horizons=[0.5, 2], by="t")
    np.testing.assert_allclose(table.value, (np.exp(-table.t / 2) - 1) ** 2, atol=1e-9)
    assert table.groupby("case").t.max().tolist() == pytest.approx([0.5, 2])


def test_other_walls():
    data = decaying(x=ROD)
    table = run(
        data=data,
        bc="dirichlet",
        bcs={"same": "dirichlet", "no flux": "neumann", "ring": "periodic"},
    )
    assert set(table.status) == {"ok"} and set(table.scenario) == {"bc"}
    assert table.value[0] == pytest.approx(exact_nmse(1), rel=1e-4)
    # The mean now stays, and the diffusivity has no say in it.
    assert table.value[1:].min() > 0 and table.value[1:].max() < table.value[0] / 10


@pytest.mark.parametrize(("shape", "wall"), [(np.sin, "Dirichlet(0.0)"), (np.cos, "Neumann(0.0)")])
def test_walls_that_the_data_drove_are_guessed_and_the_note_says_so(shape, wall):
    row = run(data=decaying(x=ROD, shape=shape), horizons=2).iloc[0]
    assert row.value == pytest.approx(exact_nmse(1, np.arange(21) / 10), rel=1e-4)
    assert wall in row.note and "pass bc=" in row.note


@pytest.mark.parametrize(
    "reference",
    [
        heat_by_fft,
        lambda start, t: xe.simulate(HEAT, start, t),
        lambda start: xe.simulate(HEAT, start, np.arange(31) / 10),
    ],
    ids=["array", "field", "own times"],
)
def test_a_callable_as_the_reference(reference):
    table = run(truth=None, reference=reference, ics=["amplitude"], horizons=[2])
    assert table.value.iloc[-1] == pytest.approx(exact_nmse(1, np.arange(21) / 10), rel=1e-6)
    assert np.ptp(table.value[:3]) < 1e-9 and 0 < table.expected.max() < 1e-9


def test_a_callable_gets_other_walls_only_if_it_takes_them():
    def walled(start, t, bc="periodic"):
        return xe.simulate(HEAT, start, t, bc=bc)

    assert run(truth=None, reference=heat_by_fft, bcs=["neumann"]).status[0] == "skipped"
    given = run(truth=None, reference=walled, bcs=["neumann"]).value[0]
    assert given == pytest.approx(run(bcs=["neumann"]).value[0], rel=1e-3)


def test_observations_as_the_reference():
    long = xr.DataArray(np.arange(21) / 10, dims="t")
    observed = decaying(2, long).chunk(t=7)
    table = run(truth=None, reference={"plate 2": observed}, horizons=[1, 5])
    assert table.case.tolist() == ["plate 2", "T=1", "T=5"]
    np.testing.assert_allclose(table.value[:2], [exact_nmse(2, long), exact_nmse(2)], rtol=1e-6)
    assert table.status[2] == "skipped" and "reference=" in table.note[2]
    assert run(truth=None, ics={"plate 2": observed}).value[0] == table.value[0]


def test_with_no_reference_it_reports_what_needs_none():
    candidates = {"steady": HEAT, "growing": "u_t = u", "explosive": "u_t = u^2"}
    table = xe.generalize(candidates, 2 + DATA, horizons=[8]).set_index(["metric", "candidate"])
    assert table.value["blow_up"].tolist() == [0, 0, 1]
    assert "t = 0.333" in table.note["blow_up", "explosive"]
    assert table.value["late_growth"].tolist() == pytest.approx(
        [2 / 3, np.exp(2), np.inf], rel=2e-3
    )
    assert (
        table.value["statistics_drift", "steady"] < 0.1 < table.value["statistics_drift", "growing"]
    )
    assert set(table.status["nmse"]) == {"skipped"}


def test_a_reference_that_blows_up_is_not_held_against_the_candidate():
    table = run("u_t = 1.1*u^2", 0.1 + 0.1 * DATA, truth="u_t = u^2", horizons=[2, 20])
    assert table.status.tolist() == ["ok", "unresolved"]
    assert "the reference" in table.note[1] and "blows up" in table.note[1]


def test_chaos_in_the_reference_is_not_held_against_a_stable_candidate():
    table = run(
        "u_t = 0",
        examples.running_example(64, 51),
        truth=examples.TRUTH,
        horizons=[20, 400],
        solver=xe.Solver(rtol=1e-3),
    )
    assert table.status.tolist() == ["ok", "unresolved"]
    assert table.expected[0] < 1e-3 and table.expected[1] > 0.3


def test_a_wave_starts_at_rest_unless_given_a_rate():
    data = (np.cos(T) * np.sin(X)).assign_coords(t=T, x=X)
    starts = {"rest": "sin(x)", "struck": {"u": 0, "u_t": "sin(x)"}}
    table = run("u_tt = 4*u_xx", data, truth="u_tt = u_xx", ics=starts)
    pairs = [(np.cos(2 * T), np.cos(T)), (np.sin(2 * T) / 2, np.sin(T))]
    expected = [((ours - true) ** 2).sum() / (true**2).sum() for ours, true in pairs]
    np.testing.assert_allclose(table.value, expected, rtol=1e-6)


def test_a_system_in_two_dims_with_a_given_field():
    y = xr.DataArray(X.values[::2], dims="y").assign_coords(y=X.values[::2])
    data = xr.Dataset({"a": DATA * np.cos(y), "b": DATA * np.sin(y), "f": 0 * y + 1})
    table = run(
        "a_t = 1.5*f*a_xx; b_t = b_xx",
        data,
        truth="a_t = f*a_xx; b_t = b_xx",
        ics={"new": {"a": "sin(2*x)*cos(y)"}},
    ).set_index("variable")
    assert table.value["a"] == pytest.approx(exact_nmse(2), rel=1e-4) and table.value["b"] < 1e-12
    assert "b starts as in the data" in table.note["a"]


def test_a_rough_density_is_not_bent_into_a_blow_up():
    x = np.linspace(0, 10, 30)
    rough = (abs(x - 5) > 2) * np.random.default_rng(0).uniform(0.3, 0.6, 30)
    fisher = "u_t = 0.2*u_xx + 5*u*(1 - u)"
    data = xe.simulate(fisher, xr.DataArray(rough, {"x": x}), 3 * T.values, bc="neumann")
    table = run(
        fisher,
        data,
        truth=None,
        bc="neumann",
        ics="amplitude",
        bcs=["dirichlet"],
        metrics="blow_up",
    )
    assert table.value.tolist() == [0, 0, 0, 0]


def test_metrics_that_restart_or_read_the_truth():
    table = run(horizons=[1, 2], metrics=["segment_nmse", "weak_residual", "coef_l2"])
    assert set(table.status) == {"ok"} and (table.expected < 1e-3 * table.value).all()


def test_a_predicted_field_is_skipped():
    table = run({"law": FASTER, "network": DATA}, horizons=[2])
    assert table.status.tolist() == ["ok", "skipped"]


def test_chunks_schedulers_and_spilling_to_disk_change_nothing(monkeypatch):
    options = {"ics": ["gaussian"], "horizons": [2], "metrics": ["nmse", "late_growth"]}
    plain = run(**options)
    with dask.config.set(scheduler="threads"):
        pd.testing.assert_frame_equal(run(data=DATA.chunk(t=4), **options), plain)
    monkeypatch.setattr(references, "_MOST_BYTES_IN_MEMORY", 0)
    pd.testing.assert_frame_equal(DATA.pdeval.generalize(FASTER, truth=HEAT, **options), plain)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"ics": ["gausian"]}, "Did you mean 'gaussian'"),
        ({"ics": {"a": "u_x"}}, "start 'a'"),
        ({"ics": {"a": "1/x"}}, "infinite"),
        ({"ics": {"a": np.zeros(32)}}, "Cannot read"),
        ({"ics": {}}, "no scenario"),
        ({"bcs": {"a": "sticky"}}, "boundary condition"),
        ({"bcs": {"x": "neumann"}}, "name scenarios"),
        ({"truth": "u_tt = u_xx", "ics": {"u": "sin(x)", "u_t": 1}}, "name scenarios"),
        ({"bcs": ["data"]}, "no new scenario"),
        ({"horizons": [-1]}, "end time"),
        ({"horizons": [np.inf]}, "end time"),
        ({"horizons": "soon"}, "end times"),
        ({"draws": 0}, "draws"),
        ({"by": "run"}, "no scenario has"),
        ({"truth": None, "horizons": [5]}, "needs a reference"),
        ({"reference": heat_by_fft}, "only one"),
        ({"truth": None, "reference": lambda start, t: start}, "does not fit"),
    ],
)
def test_bad_input_says_what_to_do(options, advice):
    with pytest.raises(ValueError, match=advice):
        run(**options)


def test_a_run_with_no_reference_is_solved_once(monkeypatch):
    from xpdeval.study.stream import run_state

    runs, solve = [], run_state.solve
    monkeypatch.setattr(run_state, "solve", lambda *a, **k: runs.append(a) or solve(*a, **k))
    data = xe.examples.running_example(128, 51)
    table = xe.generalize(xe.examples.TRUTH, data, horizons=[400], metrics="late_growth")
    assert len(runs) == 1 and table.status.item() == "ok"
    assert table.value.item() == pytest.approx(1, abs=0.3)
