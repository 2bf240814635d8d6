import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import xpdeval as xe
from xpdeval.numerics.signed_ranks import signed_rank_test


def study(errors, **columns):
    """A table from each method's nmse by trial; NaN is an unresolved run."""
    rows = [
        {"candidate": name, "value": value, "seed": seed}
        | {"status": "unresolved" if np.isnan(value) else "ok"}
        for name, values in errors.items()
        for seed, value in enumerate(values)
    ]
    fixed = {"variable": "u", "metric": "nmse", "label": "nmse", "better": "lower"}
    fixed |= {"uncertainty": 0.0, "expected": 0.0, "question": "Q1", "caveats": "", "note": ""}
    return pd.DataFrame(rows).assign(**fixed, equation="", seconds=1.0, **{"noise": 0.1} | columns)


def row(table, candidate, statistic):
    return xe.summarize(table).set_index(["candidate", "statistic"]).loc[candidate, statistic]


@pytest.mark.parametrize("ties", [False, True])
def test_the_p_value_is_scipys_exact_one(ties):
    differences = np.random.default_rng(1).normal(0.5, 1, 11)
    differences = np.sign(differences) * np.ceil(abs(differences)) if ties else differences
    wanted = stats.wilcoxon(differences, method=stats.PermutationMethod(np.inf)).pvalue
    assert signed_rank_test(np.r_[differences, 0]) == pytest.approx(wanted)


def test_two_copies_of_a_method_are_seldom_told_apart():
    rng = np.random.default_rng(0)
    tables = [study({name: rng.random(12) for name in "AB"}, problem=n) for n in range(400)]
    summary = xe.summarize(pd.concat(tables), by="problem").query("statistic == 'p_value'")
    assert 0.01 < (summary.groupby("problem").value.min() < 0.05).mean() < 0.08


def test_holm_multiplies_the_least_p_value_by_the_number_of_rivals():
    table = study({"best": [1] * 8, "next": [2] * 8, "last": [3] * 8})
    assert [row(table, name, "p_value").value for name in ("best", "last")] == [1, 2 * 2 / 2**8]


def test_an_unresolved_or_absent_score_is_the_worst_and_is_counted():
    table = study({"brittle": [0.001, np.nan, np.nan], "steady": [0.1] * 3, "gone": [0.01]})
    assert row(table, "brittle", "nmse")[["value", "n"]].tolist() == [np.inf, 3]
    assert row(table, "brittle", "failed").value == row(table, "gone", "failed").value == 2 / 3
    assert xe.rank(table)[["candidate", "rank"]].values.tolist()[0] == ["steady", 1]
    assert xe.rank(table)["rank"].tolist().count(1) == 1


def test_seeds_that_repeat_a_noiseless_trial_count_once():
    table = study({"A": [1] * 8, "B": [2] * 8, "random": np.arange(8) + 3}, noise=0)
    assert [row(table, name, "failed").n for name in ("A", "random")] == [1, 8]
    assert row(table, "B", "p_value")[["value", "n"]].tolist() == [1, 1]


def test_intervals_are_the_textbook_ones():
    table = study({"A": [*range(1, 17), *[np.nan] * 4], "B": [10.5] * 20})
    # Wilson's for 4 of 20, and the 6th and 15th of 20 order statistics.
    assert row(table, "A", "failed")[["low", "high"]].tolist() == pytest.approx(
        [0.0807, 0.416], 1e-3
    )
    assert row(table, "A", "nmse")[["value", "low", "high"]].tolist() == [10.5, 6, 15]


def test_a_table_read_back_gives_the_same_summary():
    table = pd.concat(study({"A": [1, 2], "B": [3, np.nan]}, noise=level) for level in (0.1, 0.2))
    summary = xe.summarize(table, by="noise")
    assert list(summary.columns) == ["noise", "candidate", "statistic", "value", "low", "high", "n"]
    back = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    pd.testing.assert_frame_equal(xe.summarize(back, by="noise"), summary)
    with pytest.raises(ValueError, match="no extra column"):
        xe.summarize(table, by="level")


def test_a_method_that_loses_terms_is_not_the_simpler():
    def trial(seed):
        found = {"A": "u_t = -u*u_x" + " + 0.1*u_xx" * bool(seed), "B": "u_t = -u*u_x + 0.1*u_xx"}
        truth = "u_t = -u*u_x + 0.1*u_xx"
        return xe.evaluate(found, truth=truth, metrics=["tpr", "n_terms"]).assign(seed=seed)

    order = xe.rank(pd.concat(map(trial, range(3))))
    assert order[["candidate", "rank"]].values.tolist() == [["B", 1], ["A", 2]]
