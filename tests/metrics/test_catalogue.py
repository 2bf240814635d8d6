"""The contract that every metric keeps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.metrics.catalogue import definitions

TRUTH = "u_t = -u*u_x + 0.3*u_xx"
NEAR = "u_t = -0.9*u*u_x + 0.3*u_xx - 0.05*u"
OPTIONS = {"truth": TRUTH, "dictionary": ["u", "u^2", "u*u_x", "u_xx"], "metrics": "all"}
NAMES = list(xe.catalog().metric)
KEY = ["candidate", "variable", "label"]


@pytest.fixture(scope="module")
def data():
    x = np.arange(48) * np.pi / 24
    start = xr.DataArray(1 + np.sin(x) + 0.3 * np.cos(2 * x), coords={"x": x})
    return xe.simulate(TRUTH, start, np.linspace(0, 1.5, 61))


@pytest.fixture(scope="module")
def table(data):
    candidates = {
        "near": NEAR,
        "explodes": "u_t = u^2 + 0.3*u_xx",
        "still": "u_t = 0",
        "field": 1.1 * data,
    }
    return xe.evaluate(candidates, data, **OPTIONS)


@pytest.mark.parametrize("name", NAMES)
def test_it_has_a_summary_and_a_formula(name):
    doc = definitions()[name].doc
    assert ".. math::" in doc
    assert doc.partition("\n\n")[0].endswith(".")


def test_the_schema(table):
    assert tuple(table.columns) == COLUMNS
    assert not table.duplicated(KEY).any()
    assert set(table.groupby("candidate").metric.nunique()) == {len(NAMES)}
    assert set(table.better) == {"lower", "higher", "neither"}
    assert set(table.status) <= {"ok", "unresolved", "diverged", "undefined", "skipped"}
    assert not (table.uncertainty < 0).any()


def test_a_value_is_there_or_its_row_says_why_not(table):
    assert table[(table.status != "ok") & (table.note == "")].empty
    assert table[(table.status == "ok") & table.value.isna()].empty
    assert table[table.status.isin(["undefined", "skipped"]) & table.value.notna()].empty


def test_a_blow_up_is_the_worst(table):
    diverged = table[(table.candidate == "explodes") & (table.status == "diverged")]
    assert {"nmse", "valid_time", "spectrum_distance", "wasserstein"} <= set(diverged.metric)
    for row in diverged[diverged.better != "neither"].itertuples():
        values = table.value[table.label == row.label]
        assert row.value == (values.max() if row.better == "lower" else values.min()), row.label


@pytest.mark.parametrize("change", ["chunked", "transposed"])
def test_chunks_and_dim_order_change_nothing(data, table, change):
    changed = data.chunk(t=13, x=20) if change == "chunked" else data.T.copy().rename(t="time")
    found = xe.evaluate({"near": NEAR, "field": 1.1 * changed}, changed, **OPTIONS)
    both = found.merge(table, on=KEY, how="left", suffixes=("", "_wanted"))
    # A clock reads differently each time, and a score depends on the other candidates.
    both = both[~both.metric.isin(["solve_time", "score"])].set_index(KEY)
    pd.testing.assert_series_equal(both.status, both.status_wanted, check_names=False)
    pd.testing.assert_series_equal(
        both.value, both.value_wanted, check_names=False, rtol=1e-5, atol=1e-10
    )


def test_the_default_suite_without_data_or_truth():
    table = xe.evaluate(NEAR, metrics="all")
    needs = xe.catalog().set_index("metric").needs
    lacking = table.metric.map(needs).str.contains("data|truth|dictionary")
    assert set(table.status[lacking]) == {"skipped"}
    assert table.note[lacking].str.contains("pass").all()
