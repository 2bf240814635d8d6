"""What a verdict says first, how it shows itself, and that it is still a DataFrame."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.evaluation.verdict.contest import Contest

WAVENUMBERS = np.pi / 20 * np.array([2, 5, 9])
CATALOG = xe.catalog().set_index("metric")


def row(candidate, metric, value, uncertainty=0.0, **columns):
    usual = {"variable": "u", "expected": np.nan, "status": "ok", "caveats": "", "note": ""}
    own = {"candidate": candidate, "metric": metric, "label": metric}
    own |= {"value": value, "uncertainty": uncertainty}
    return usual | own | CATALOG.loc[metric, ["better", "question"]].to_dict() | columns


def table(*more, **laws):
    """Each law is its nmse and its number of terms."""
    rows = [row(name, "nmse", error, 0.1 * error) for name, (error, _) in laws.items()]
    rows += [row(name, "n_terms", terms) for name, (_, terms) in laws.items()]
    return pd.DataFrame([*rows, *more])


@pytest.mark.parametrize(
    ("laws", "opening"),
    [
        ({"B": (0.5, 2), "A": (1e-6, 2)}, "A is the best of 2 candidates, and it fits the data"),
        ({"B": (0.5, 2), "A": (0.01, 2)}, "A is the best of 2 candidates, but it is not exact"),
        ({"B": (0.9, 2), "A": (0.3, 2)}, "Neither candidate fits the data, not even A"),
        ({"A": (1e-6, 2), "B": (1e-6, 2)}, "The data cannot tell A and B apart"),
        ({"B": (1e-6, 3), "A": (1e-6, 2)}, "A is the simplest of 2 candidates that fit equally"),
        ({"A": (0.25, 2)}, "A does not fit the data: it misses the data by about 50%"),
    ],
)
def test_the_first_sentence_concludes(laws, opening):
    answer = xe.verdict(table(**laws))
    assert str(answer).startswith(opening)
    assert answer.grid.index[0] == "A"
    assert len(answer.reasons) == answer.verdict.isin(["warn", "fail"]).sum()


def test_no_fit_is_claimed_without_a_trusted_error():
    rows = [row("A", "nmse", 1e-9, status="unresolved"), row("A", "n_terms", 2)]
    assert "untested" in xe.verdict(pd.DataFrame(rows)).headline


def test_a_misfit_that_may_be_the_datas_is_not_charged_to_the_law():
    rows = [row("A", "nmse", 0.3, caveats="hidden_noise")]
    assert xe.verdict(pd.DataFrame(rows)).headline.startswith("A may not be exact")


@pytest.mark.parametrize(
    ("caveat", "words"),
    [("common_factor=1.02", "about 2% too small"), ("fits_second_order", "u_tt")],
)
def test_the_cause_of_a_misfit_is_given(caveat, words):
    answer = xe.verdict(table(row("A", "weak_residual", 4e-4, caveats=caveat), A=(0.01, 3)))
    assert words in answer.headline and words in answer.reasons.reason[0]


def test_a_missing_term_and_a_rival_law_are_named():
    t, x = np.linspace(0, 6, 61), np.linspace(-15, 25, 128, endpoint=False)
    soliton = xr.DataArray(0.5 / np.cosh(0.5 * (x - t[:, None])) ** 2, {"t": t, "x": x})
    kdv = xe.verdict(xe.evaluate({"KdV": "u_t = -6*u*u_x - u_xxx"}, soliton))
    assert kdv.headline == (
        "The data cannot tell which law is right: KdV fits, but u_t = -u_x fits the data as well."
    )
    modes = sum(
        np.exp(-0.1 * k**2 * t[:, None]) * np.sin(k * (x - t[:, None])) for k in WAVENUMBERS
    )
    metrics = ["nmse", "missing_term"]
    found = xe.evaluate({"A": "u_t = -u_x"}, soliton.copy(data=modes), metrics=metrics)
    assert ": it lacks a term 0.1*u_xx" in xe.verdict(found).headline
    assert "missing_term" in xe.verdict(found[found.metric == "nmse"]).advice[0]


def test_a_broken_property_is_put_in_plain_words():
    found = xe.evaluate({"B": "u_t = u_xx + 0.0004*u"}, metrics="conserves_mass")
    reasons = xe.verdict(found, expect={"conserves_mass": True}).reasons
    assert reasons.reason.tolist() == ["B does not conserve mass, because of 0.0004*u."]


def test_it_is_still_a_dataframe():
    answer = xe.verdict(table(A=(1e-6, 2), B=(0.5, 2)))
    assert answer.columns.tolist() == ["candidate", "question", "verdict", "evidence"]
    derived = [answer[:2], answer.query("question == 'Q1'"), pd.concat([answer, answer])]
    assert {type(frame) for frame in derived} == {pd.DataFrame}
    pd.testing.assert_frame_equal(answer, pd.DataFrame(answer.to_dict()))
    assert str(pickle.loads(pickle.dumps(answer))) == str(answer)
    answer["mine"] = 1
    assert "mine" in str(answer) and "mine" in answer._repr_html_()


def test_names_stay_text():
    answer = xe.verdict(table(**{"<script>\x1b[2J": (0.5, 2)}))
    assert "<script>" not in answer._repr_html_() and "\x1b" not in str(answer)
    assert answer._repr_html_().count("&lt;script&gt;") == 3


def test_many_candidates_stay_short_and_are_not_all_paired(monkeypatch):
    random = np.random.default_rng(0)
    # The best is not the closest: hundreds with more terms come closer, within its uncertainty.
    laws = {f"rich {n}": (random.uniform(0.9e-4, 1e-4), 4) for n in range(200)}
    laws |= {f"poor {n}": (random.uniform(0.01, 1), 1) for n in range(200)} | {"law": (1e-4, 2)}
    many = table(**laws)
    assert xe.rank(many).candidate[0] == "law"
    monkeypatch.delattr(Contest, "pairs")
    answer = xe.verdict(many)
    assert answer.headline.startswith("law is the simplest of 201")
    assert len(answer.grid) == 401 and len(str(answer).splitlines()) < 40
