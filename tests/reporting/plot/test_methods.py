import matplotlib.pyplot as plt
import numpy as np
import pytest

import xpdeval as xe


def bars(ax):
    return [line.get_xdata().tolist() for line in ax.lines if line.get_gid() == "bar"]


@pytest.mark.parametrize(
    ("levels", "scale"),
    [((0.1, 0, 0.001), "symlog"), ((0, 0.1, 0.2), "linear"), ((0,), "linear")],
)
def test_recovery_draws_the_summary(trials_of, levels, scale):
    table = trials_of({"A": np.linspace(0.1, 2, 12), "B": [3] * 12}, noise=levels)
    ax = xe.plot.recovery(table)
    own = xe.summarize(table, "noise").query("statistic == 'recovered' and candidate == 'A'")
    own = own.sort_values("noise")
    np.testing.assert_allclose(ax.lines[0].get_xydata(), own[["noise", "value"]])
    drawn = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(drawn, own[["low", "high"]])
    assert ax.get_xscale() == scale and min(ax.get_xticks()) == 0
    assert ax.get_xlim()[0] < 0 <= max(levels) < ax.get_xlim()[1]


def test_recovery_has_panels_and_says_what_it_lacks(trials_of):
    table = trials_of({"A": [0.5, 2, 2, 2]}, problem=("$b", "a", "c", "d"))
    shown = [ax for ax in xe.plot.recovery(table, by="problem").axes if ax.axison]
    assert [ax.get_title() for ax in shown] == ["$b", "a", "c", "d"]
    assert [ax.lines[0].get_ydata().item() for ax in shown] == [1, 0, 0, 0]
    with pytest.raises(ValueError, match="no tpr"):
        xe.plot.recovery(table.query("metric == 'nmse'"))
    with pytest.raises(ValueError, match="no noise"):
        xe.plot.recovery(table.drop(columns="noise"))


def test_bars_join_the_best_to_just_those_that_the_summary_does_not_tell_apart(trials_of):
    rng = np.random.default_rng(0)
    for _ in range(6):
        table = trials_of({f"m{m}": rng.lognormal(0.5 * m, 1, 14) for m in range(5)})
        summary = xe.summarize(table).pivot(index="candidate", columns="statistic", values="value")
        best = summary.mean_rank.min()
        joined = {x for bar in bars(xe.plot.critical_difference(table)) if best in bar for x in bar}
        assert joined | {best} == set(summary.mean_rank[summary.p_value >= 0.05])


def test_a_bar_skips_a_method_that_differs(trials_of):
    # B always loses to A, while C is erratic.
    table = trials_of({"A": [2] * 7, "B": [3] * 7, "C": [1.5] * 2 + [4] * 5})
    assert bars(xe.plot.critical_difference(table)) == [[9 / 7, 17 / 7], [16 / 7, 17 / 7]]


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("plot", ["recovery", "critical_difference"])
def test_any_names_stay_on_the_page(trials_of, awkward_names, plot, count):
    names = [name for name in awkward_names if name.isascii()] + ["long " * n for n in range(9, 17)]
    table = trials_of({name: [m + 0.5, 12 - m, m] for m, name in enumerate(names[:count])})
    figure = getattr(xe.plot, plot)(table).figure
    figure.draw_without_rendering()
    assert all(
        figure.bbox_inches.padded(0.02).contains(*p) for p in figure.get_tightbbox().corners()
    )
    ax = plt.subplots()[1]
    assert getattr(xe.plot, plot)(table, ax=ax) is ax
