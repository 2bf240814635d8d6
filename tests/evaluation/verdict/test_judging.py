"""`verdict` and `rank`, on tables written out here and on real evaluations."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.examples import CANDIDATES, TRUTH, running_example

CATALOG = xe.catalog().set_index("metric")


def row(candidate, metric, value, uncertainty=0.0, expected=np.nan, status="ok", note="", **by):
    return {
        "candidate": candidate,
        "variable": "u",
        "metric": metric,
        "label": metric,
        "value": value,
        "uncertainty": uncertainty,
        "expected": expected,
        "better": CATALOG.better[metric],
        "question": CATALOG.question[metric],
        "status": status,
        "note": note,
        **by,
    }


def answers(rows, **options):
    return xe.verdict(pd.DataFrame(rows), **options).set_index("question")


def order(rows):
    return xe.rank(pd.DataFrame(rows)).set_index("candidate")


@pytest.fixture(scope="module")
def example():
    data = running_example(points=128, frames=251)
    return xe.evaluate({**CANDIDATES, "true": TRUTH}, data, truth=TRUTH)


def test_the_running_example(example):
    grades = xe.verdict(example).pivot(index="candidate", columns="question", values="verdict")
    assert grades.loc["true"].tolist() == ["pass", "pass", "pass", "pass", "pass"]
    assert grades.loc["A"].tolist() == ["warn", "pass", "pass", "warn", "pass"]
    assert grades.loc["B"].tolist() == ["fail", "fail", "warn", "fail", "fail"]
    ranking = xe.rank(example)
    assert ranking.columns.tolist() == ["candidate", "rank", "pareto", "reason"]
    assert ranking.candidate.tolist() == ["true", "A", "B"]
    assert ranking.pareto.tolist() == [True, False, False]


def test_the_evidence_names_the_term_and_the_training_data(example):
    evidence = xe.verdict(example).set_index(["candidate", "question"]).evidence
    assert "0.0004*u" in evidence["B", "Q2"]
    assert not evidence.str.contains("train=").any()
    assert str(xe.verdict(example)).count("train=") == 1


def test_a_table_read_back_from_csv_gives_the_same(example):
    halves = [example[example.candidate == "A"], example[example.candidate != "A"]]
    back = pd.read_csv(io.StringIO(pd.concat(halves).to_csv()))
    pd.testing.assert_frame_equal(xe.verdict(back), xe.verdict(example))
    pd.testing.assert_frame_equal(xe.rank(back), xe.rank(example))


def test_held_out_data_needs_no_caveat():
    data = running_example(points=128, frames=251)
    table = data.pdeval.nmse(TRUTH, train={"t": slice(0, 10)})
    assert "train=" not in str(xe.verdict(table))


@pytest.mark.parametrize("scales", [{"x": 2.0}, {"t": 1.5}, {"x": 0.5}])
def test_a_truth_that_does_not_fit_is_called_out(scales):
    data = running_example(points=128, frames=251)
    table = data.pdeval.evaluate(TRUTH, truth=TRUTH, scales=scales)
    with pytest.warns(UserWarning, match="swapped axes or a wrong scale"):
        found = xe.verdict(table).set_index("question")
    assert found.verdict.Q1 == "fail"
    assert found.verdict.Q5 == "warn"


@pytest.mark.filterwarnings("error::UserWarning")
def test_noise_and_chaos_do_not_fail_the_true_law():
    clean = running_example(points=128, frames=251)
    noisy = clean + np.random.default_rng(3).normal(scale=0.2, size=clean.shape)
    for truth in (None, TRUTH):
        table = noisy.pdeval.evaluate({**CANDIDATES, "true": TRUTH}, truth=truth)
        found = xe.verdict(table).set_index(["candidate", "question"]).verdict
        assert found["true", "Q1"] == "pass"
        assert found["B", "Q1"] != "pass"
        assert xe.rank(table).candidate.tolist()[-1] == "B"


def test_nothing_untested_passes():
    found = answers([row("a", "n_terms", 2)])
    assert found.verdict.tolist() == ["untested", "untested", "pass", "untested", "untested"]
    found = answers(
        [row("a", "nmse", 1e-9, status="unresolved", note="too long"), row("a", "well_posed", 1)]
    )
    assert set(found.verdict) == {"untested"}
    assert "too long" in found.evidence.Q1


@pytest.mark.parametrize(
    ("value", "uncertainty", "floor", "grade"),
    [
        (1e-4, 0, np.nan, "pass"),
        (0.05, 0, np.nan, "warn"),
        (0.05, 0, 0.045, "pass"),
        (0.2, 0, 0.045, "fail"),
        (0.2, 0.05, 0.045, "warn"),
    ],
)
def test_an_error_is_judged_above_its_floor(value, uncertainty, floor, grade):
    assert grade == answers([row("a", "nmse", value, uncertainty, floor)]).verdict.Q1


def test_thresholds_can_be_moved():
    rows = [row("a", "nmse", 0.05)]
    assert answers(rows, thresholds={"nmse": (0.1, 0.5)}).verdict.Q1 == "pass"
    for bad in ({"nmse": 0.1}, {"nmse": (0.5, 0.1)}, {"nmes": (0.1, 0.5)}):
        with pytest.raises(ValueError, match="threshold"):
            answers(rows, thresholds=bad)


def test_expect_outranks_the_expected_column():
    rows = [row("a", "conserves_mass", 0, expected=1, note="source = u")]
    assert answers(rows).verdict.Q2 == "fail"
    assert answers(rows, expect={"conserves_mass": False}).verdict.Q2 == "pass"
    assert answers(rows, expect={"conserves_mass": False, "positivity": True}).verdict.Q2 == "warn"
    with pytest.raises(ValueError, match="conserves_mass"):
        answers(rows, expect={"conserve_mass": True})


def test_a_tie_goes_to_the_simpler_equation():
    rows = [row("rich", "nmse", 0.0100, 0.001), row("rich", "n_terms", 5)]
    rows += [row("lean", "nmse", 0.0105, 0.001), row("lean", "n_terms", 3)]
    rows += [row("bare", "nmse", 0.3, 0.001), row("bare", "n_terms", 1)]
    ranking = order(rows)
    assert ranking.index.tolist() == ["lean", "rich", "bare"]
    assert ranking.pareto.tolist() == [True, False, True]
    assert "simpler" in ranking.reason.rich


def test_equals_share_a_rank():
    rows = [
        row(name, "nmse", value, 0.01) for name, value in {"b": 0.11, "a": 0.1, "c": 0.5}.items()
    ]
    assert order(rows)["rank"].to_dict() == {"a": 1, "b": 1, "c": 3}


def test_members_are_compared_in_pairs():
    random = np.random.default_rng(0)
    difficulty = random.uniform(0.1, 1, 20)

    def ensemble(gaps):
        rows = [row("lean", "nmse", d, run=i) for i, d in enumerate(difficulty)]
        rows += [
            row("rich", "nmse", d + g, run=i)
            for i, (d, g) in enumerate(zip(difficulty, gaps, strict=True))
        ]
        return order([*rows, row("lean", "n_terms", 2), row("rich", "n_terms", 3)]).index[0]

    assert ensemble(np.full(20, -0.01)) == "rich"
    assert ensemble(np.tile([0.05, -0.06], 10)) == "lean"


def test_an_untrusted_value_is_not_leant_on():
    rows = [row("a", "nmse", 0.1, status="unresolved"), row("a", "weak_residual", 0.2)]
    rows += [row("b", "nmse", 0.9, status="unresolved"), row("b", "weak_residual", 0.01)]
    assert order(rows).index.tolist() == ["b", "a"]


def test_a_blow_up_and_an_ill_posed_law_come_last():
    t, x = np.linspace(0, 2, 41), np.arange(32) * np.pi / 16
    data = xr.DataArray(np.exp(-0.1 * t[:, None]) * np.sin(x), coords={"t": t, "x": x})
    candidates = {
        "explodes": "u_t = u^2",
        "posed": "u_t = 0.1*u_xx + 1e-6*u_xxxx",
        "poor": "u_t = 0",
        "net": data * 1.01,
    }
    table = data.pdeval.evaluate(candidates)
    ranking = xe.rank(table)
    assert ranking.candidate.tolist()[:2] == ["net", "poor"]
    assert not ranking.pareto[2:].any()
    found = xe.verdict(table).set_index(["candidate", "question"]).verdict
    assert (found["explodes", "Q1"], found["posed", "Q2"], found["net", "Q3"]) == (
        "fail",
        "fail",
        "untested",
    )


def test_without_data_the_truth_decides():
    table = xe.evaluate({**CANDIDATES, "true": TRUTH}, truth=TRUTH)
    assert xe.rank(table).candidate.tolist() == ["true", "A", "B"]


def test_a_table_that_lacks_columns_is_refused(example):
    with pytest.raises(ValueError, match="lacks the columns status"):
        xe.rank(example.drop(columns="status"))


@pytest.mark.parametrize(("status", "asks"), [("unresolved", False), ("skipped", True)])
def test_q4_asks_for_a_reference_only_if_there_was_none(status, asks):
    case = {"scenario": "ic", "case": "second run"}
    rows = [
        row("a", "nmse", np.nan, status=status, note="a shock forms", **case),
        row("a", "blow_up", 0.0, **case),
    ]
    answer = answers(rows).loc["Q4"]
    assert answer.verdict == "untested"
    assert ("give generalize" in str(xe.verdict(pd.DataFrame(rows)))) == asks
    assert ("shock" in answer.evidence) != asks


def test_an_untested_answer_cites_what_was_tried_and_failed():
    rows = [
        row("a", "nmse", np.nan, status="undefined", note="the frames are incoherent"),
        row("a", "spectrum_distance", 0.5, status="unresolved", note="the work budget ran out"),
    ]
    assert "budget" in answers(rows).evidence["Q1"]


@pytest.mark.parametrize(
    ("rival_terms", "rival_bic", "ranks"),
    [(2, -480, [1, 2]), (2, -495, [1, 1]), (1, -480, [1, 2]), (1, -495, [2, 1])],
)
def test_bic_settles_what_the_shared_noise_hides(rival_terms, rival_bic, ranks):
    rows = [row("a", "weak_residual", 0.0019, 0.0004), row("b", "weak_residual", 0.0025, 0.0004)]
    rows += [row("a", "bic", -500, 2), row("b", "bic", rival_bic, 2)]
    rows += [row("a", "n_terms", 2), row("b", "n_terms", rival_terms)]
    assert order(rows)["rank"][["a", "b"]].tolist() == ranks


def test_tables_of_several_data_sets_all_count():
    def data_set(lean, rich):
        rows = [row("lean", "nmse", lean, 0.01), row("rich", "nmse", rich, 0.01)]
        return [*rows, row("lean", "n_terms", 2), row("rich", "n_terms", 3)]

    first, second = data_set(0.1, 0.5), data_set(0.2, 0.1)
    assert order(first + second).index[0] == order(second + first).index[0] == "lean"
    slight = data_set(0.125, 0.1)
    assert order(slight * 4).index[0] == order(slight).index[0] == "lean"


@pytest.mark.parametrize("case", [{}, {"scenario": "ic", "case": "new"}])
def test_an_error_does_not_pass_for_being_uncertain(case):
    rows = [row("a", "nmse", 0.4, 0.25, **case), row("a", "valid_time", 1, 0, 1, **case)]
    answer = answers(rows).loc["Q4" if case else "Q1"]
    assert answer.verdict == "untested" and "0.4 ± 0.25" in answer.evidence


def test_a_case_with_no_trusted_error_is_not_counted_as_passed():
    near, far = ({"scenario": "ic", "case": name} for name in ("near", "far"))
    rows = [row("a", "nmse", 1e-5, **near), row("a", "late_growth", 1, **far)]
    rows += [row("a", "nmse", 0.5, status="unresolved", **far)]
    assert "passes 1 of 2 cases" in answers(rows).evidence.Q4


@pytest.mark.parametrize(("short", "grade"), [(3e-4, "warn"), (0.01, "fail")])
def test_a_law_that_is_right_over_short_runs_is_not_failed_for_chaos(short, grade):
    assert grade == answers([row("a", "nmse", 0.3), row("a", "segment_nmse", short)]).verdict.Q1


def test_a_blow_up_is_explained_once():
    def blown(metric, **case):
        return row("a", metric, np.inf, status="diverged", note=f"ill-posed; {metric}", **case)

    rows = [blown("nmse"), blown("segment_nmse")]
    rows += [blown("nmse", scenario="ic", case=name) for name in "xy"]
    assert answers(rows).evidence[["Q1", "Q4"]].str.count("ill-posed").tolist() == [1, 1]


def test_every_field_of_a_system_is_named():
    rows = [row("a", "n_terms", 8, variable=name) for name in "uv"]
    assert "n_terms of u is 8, over the threshold of 7" in answers(rows).evidence.Q3


def test_a_predicted_field_survives_no_scenario():
    data = running_example(points=64, frames=11)
    table = xe.generalize({"law": TRUTH, "net": data}, data, ics={"wave": "sin(2*pi*x/L)"})
    assert "predicted field" in xe.verdict(table).query("question == 'Q4'").evidence.iloc[1]


def test_noise_that_could_not_be_measured_fails_no_equation():
    note = "start: u; floors leave it out, so a misfit may not be the equation's"
    found = answers([row("a", name, 0.3, note=note) for name in ("nmse", "segment_nmse")])
    assert found.verdict.Q1 == "warn" and found.evidence.Q1.count("floors leave it out") == 1
