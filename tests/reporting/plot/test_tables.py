import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import xpdeval as xe

TRUTH = "u_t = 0.5*u_xx"
CANDIDATES = {
    "_long": "u_t = 0.3*u_xx + 0.01*u",
    "$near": "u_t = 0.49*u_xx",
    "boom": "u_t = u^2",
}


@pytest.fixture(scope="module")
def table(heat):
    table = heat.pdeval.evaluate(CANDIDATES, truth=TRUTH)
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


def legend(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_scorecard_spells_each_verdict_out_best_first(table):
    ax = xe.plot.scorecard(table)
    ax.figure.draw_without_rendering()
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["$near", "_long", "boom"]
    shown = {text.get_position(): text.get_text().split()[1] for text in ax.texts}
    for answer in xe.verdict(table).itertuples():
        assert shown[int(answer.question[1]) - 1, names.index(answer.candidate)] == answer.verdict
    assert len(xe.plot.scorecard(xe.verdict(table)).texts) == 15


def test_the_front_leaves_out_what_is_beaten_or_blows_up(table):
    ax = xe.plot.front(table, error="nmse", ax=plt.subplots()[1])
    assert legend(ax)[:4] == ["_long", "$near", "boom (diverged)", "front"]
    best = table.query("candidate == '$near' and metric == 'nmse'").value.item()
    (steps,) = [line for line in ax.lines if line.get_drawstyle() == "steps-post"]
    assert set(steps.get_ydata()) == {best}


def test_coefficients_come_from_equations_or_a_table(heat):
    table = heat.pdeval.n_terms(CANDIDATES, truth=TRUTH)
    for ax in (xe.plot.coefficients(table), xe.plot.coefficients(CANDIDATES, truth=TRUTH)):
        terms = [label.get_text() for label in ax.get_yticklabels()]
        marks = {(terms[round(m.get_ydata()[0])], m.get_xdata()[0]) for m in ax.lines[:-1]}
        assert marks == {("u_xx", 0.3), ("u", 0.01), ("u_xx", 0.49), ("u^2", 1)}
        assert [segment[0, 0] for segment in ax.collections[0].get_segments()] == [0.5, 0, 0]


def test_scenarios_and_curves_show_the_tables_values(heat):
    near = {"$near": CANDIDATES["$near"]}
    further = heat.pdeval.generalize(near, truth=TRUTH, ics=["sin(2*x)"], horizons=[3])
    ax = xe.plot.scenarios(further)
    assert [m.get_xdata()[0] for m in ax.lines] == further.value[further.metric == "nmse"].tolist()
    assert [t.get_text() for t in ax.get_yticklabels()] == ["start: sin(2*x)", "horizon: T=3"]
    in_time = heat.pdeval.nmse(CANDIDATES, by="t")
    ax = xe.plot.curves(in_time)
    assert legend(ax) == ["_long", "$near", "boom (diverged)"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), in_time.value[:21])


def test_convergence_has_a_panel_for_space_and_one_for_time(heat):
    table = heat.pdeval.evaluate({"A": "u_t = 0.5*u_xx - u*u_x"}, metrics=["conv_x", "conv_t"])
    space, time = xe.plot.convergence(table).axes
    assert 32 in space.lines[0].get_xdata()
    assert list(time.lines[0].get_ydata()) == table.value[table.label.str.contains("dt=")].tolist()


@pytest.mark.parametrize(
    ("plot", "advice"), [("convergence", "conv_x"), ("scenarios", "generalize"), ("curves", "by=")]
)
def test_a_table_without_the_rows_gets_advice(table, plot, advice):
    with pytest.raises(ValueError, match=advice):
        getattr(xe.plot, plot)(table)


def test_the_front_and_the_ranking_use_one_error(heat):
    table = heat.pdeval.evaluate({"a": "u_t = 0.49*u_xx", "b": "u_t = 0.3*u_xx", "c": "u_t = 0"})
    error = xe.plot.front(table).get_ylabel()
    assert all(f": {error} " in reason for reason in xe.rank(table).reason)
