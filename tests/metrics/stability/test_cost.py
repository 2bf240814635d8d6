import numpy as np
import pytest
import xarray as xr

import xpdeval as xe

T = xr.DataArray(np.linspace(0, 2, 21), dims="t")
RING = xr.DataArray(np.arange(32) * 2 * np.pi / 32, dims="x")
WAVE = (np.exp(-T) * np.sin(RING)).assign_coords(t=T, x=RING)


@pytest.mark.parametrize(
    ("equation", "rate"),
    [
        ("u_t = 0.5*u_xx", 0.5 * 16**2),
        ("u_t = -u_xx - u_xxxx", 16**4 - 16**2),
        ("u_t = -100*u^3", 300),
        ("u_tt = 9*u_xx", 3 * 16),
        ("u_t = 1j*u_xx", 16**2),
        ("u_t = u_xxt + u_xx", 16**2 / (1 + 16**2)),
        ("u_t = riesz(u, 1.5)", 16**1.5),
        ("u_t = 0", 0),
    ],
)
def test_stiffness_is_the_fastest_rate_times_the_span(equation, rate):
    assert xe.evaluate(equation, WAVE, metrics="stiffness").value[0] == pytest.approx(2 * rate)


def test_cost_counts_evaluations_and_grows_with_the_difficulty():
    candidates = ["u_t = -u*u_x + 0.5*u_xx", "u_t = -u*u_x + 0.02*u_xx"]
    cost, again = (xe.evaluate(candidates, WAVE, metrics="solve_cost").value for _ in range(2))
    loose = xe.evaluate(candidates, WAVE, metrics="solve_cost", solver=xe.Solver(rtol=1e-3)).value
    assert cost.equals(again) and (cost % 1 == 0).all()
    assert 0 < cost[0] < cost[1] and (loose < cost).all()


def test_a_run_that_stops_early_is_not_cheap():
    table = xe.evaluate(["u_t = -u^3", "u_t = 9*u^3"], WAVE, metrics=["solve_cost", "solve_time"])
    assert table.status.tolist() == ["ok", "ok", "diverged", "diverged"]
    assert (table.value > 0).all() and np.isinf(table.value).tolist() == [False, False, True, True]
