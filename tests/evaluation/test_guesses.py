"""What we guess of the walls and the start is neither credited nor charged to an equation."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.metrics.accuracy import errors

T, X = np.linspace(0, 1, 41), np.linspace(0.3, 2, 9)
HEAT = xr.DataArray(np.exp(-T[:, None]) * np.sin(X), coords={"t": T, "x": X})


@pytest.fixture
def biased():
    """The heat equation's solution, 0.01 too high everywhere but at the start and the walls."""
    data = HEAT.copy()
    data[1:, 1:-1] += 0.01
    return data


def test_points_that_drive_the_walls_earn_a_run_nothing(biased):
    metrics = ["mae", "nmse", xe.metric("segment_nmse", frames=40), "sobolev"]
    table = xe.evaluate("u_t = u_xx", biased, metrics=metrics, bc="data")
    inner, squared = biased[:, 1:-1], 40 * 7 * 0.01**2
    wanted = [
        0.01 * 40 / 41,
        squared / (inner**2).sum().item(),
        squared / (inner[1:] ** 2).sum().item(),
    ]
    assert table.value[:3].tolist() == pytest.approx(wanted, rel=0.02)
    assert np.isfinite(table.value).all()
    assert not table.note.str.contains("missing").any()


def test_every_equation_loses_the_same_points_and_a_field_none(biased):
    candidates = {"heat": "u_t = u_xx", "decay": "u_t = -u", "field": HEAT}
    table = xe.evaluate(candidates, biased, metrics="mae", bc="data", by="x")
    unscored = table[table.status == "undefined"].groupby("candidate").x.agg(list).to_dict()
    assert unscored == {"heat": [0.3, 2], "decay": [0.3, 2]}


def test_the_papers_protocol_scores_every_point(biased):
    table = xe.evaluate("u_t = u_xx", biased, metrics="mae", bc="data", by="x", protocol="paper")
    assert np.isfinite(table.value).all()


def test_a_run_that_outgrows_the_data_has_no_horizon():
    t, x = np.linspace(0, 10, 51), np.arange(-64, 64) / 8
    data = xr.DataArray(np.exp(-((x + 2) ** 2) - t[:, None] / 10), coords={"t": t, "x": x})
    row = xe.evaluate("u_t = abs(u*x)", data, metrics="nmse").iloc[0]
    assert row.status == "ok"
    assert row.value > 1e20


def test_an_arithmetic_error_of_ours_is_raised_and_a_users_is_a_row(monkeypatch):
    from xpdeval.metrics.catalogue import registry

    monkeypatch.setattr(registry, "DEFINITIONS", dict(registry.DEFINITIONS))

    @xe.register_metric(question="Q3", better="lower")
    def inverse_length(equation):
        return 1 / (len(equation.laws) - 1)

    assert xe.evaluate("u_t = u_xx", metrics="inverse_length").status.item() == "undefined"
    monkeypatch.setattr(errors, "ratio", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        xe.evaluate(HEAT, HEAT, metrics="nmse")
