"""Walls, crops and holes, on closed-form solutions."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import j0, y0

import xpdeval as xe
from xpdeval.fields.field import check_field
from xpdeval.fields.probe import Probe

HEAT = "u_t = 0.3*(u_xx + u_yy)"


def noisy(u, level, seed=0):
    return u + level * float(u.std()) * np.random.default_rng(seed).standard_normal(u.shape)


def coordinate(name, *span):
    points = np.linspace(*span)
    return xr.DataArray(points, {name: points})


def accuracy(law, u):
    table = xe.evaluate(law, u, metrics=["nmse", "segment_nmse", "weak_residual"])
    return xe.verdict(table).verdict[0]


@pytest.mark.parametrize("seed", range(4))
def test_no_flux_walls_at_nearly_equal_heights_are_not_a_period(seed):
    t, x = coordinate("t", 0, 1, 40), coordinate("x", 0, 1, 64)
    modes = {1: 0.06, 2: 1.0, 4: 0.5}
    u = sum(a * np.exp(-0.2 * k**2 * t) * np.cos(k * np.pi * x) for k, a in modes.items())
    assert not Probe(check_field(noisy(u, 0.1, seed))).seams["x"].periodic


@pytest.mark.parametrize("seed", range(3))
def test_fixed_walls_whose_kink_is_lost_in_the_noise_drive_the_run(seed):
    t, x = coordinate("t", 0, 1, 40), coordinate("x", 0, 1, 64)
    modes = {1: 0.1, 2: 1.0, 4: 0.5}
    u = sum(a * np.exp(-0.2 * k**2 * t) * np.sin(k * np.pi * x) for k, a in modes.items())
    table = xe.evaluate(f"u_t = {0.2 / np.pi**2}*u_xx", noisy(u, 0.02, seed), metrics="nmse")
    assert table.label[0] == "nmse[bc=data]"
    assert table.value[0] == pytest.approx(table.expected[0], rel=0.2)


@pytest.mark.parametrize("level", [0, 0.001, 0.05])
def test_a_law_gets_no_credit_for_following_the_edges_of_a_narrow_crop(level):
    t, x = coordinate("t", 0, 6, 41), coordinate("x", 1, 1.5, 25)
    u = noisy(np.exp(-0.1 * t) * np.sin(x - t), level).transpose("t", "x")
    assert accuracy("u_t = 50*u_xx", u) in (("fail", "warn") if level else ("fail",))
    assert accuracy("u_t = -u_x + 0.1*u_xx", u) == ("pass" if level < 0.01 else "untested")


@pytest.fixture(scope="module")
def round_a_cold_pin():
    t, x, y = coordinate("t", 0, 1, 21), coordinate("x", -2, 2, 33), coordinate("y", -2, 2, 33)
    r, pin = np.hypot(x, y).clip(1e-9), 0.5
    u = sum(
        np.exp(-0.3 * k**2 * t) * (j0(k * r) * y0(k * pin) - y0(k * r) * j0(k * pin))
        for k in (1.5, 2.5)
    )
    return u.where(r > pin)


def test_a_run_through_an_obstacle_that_moves_is_unresolved(round_a_cold_pin):
    moved = xr.concat([round_a_cold_pin, round_a_cold_pin.roll(x=10)], "member")
    table = xe.evaluate(HEAT, moved, metrics=["nmse", "segment_nmse"], bc="data")
    assert set(table.status) == {"unresolved"}
    assert all("hole" in caveats.split() for caveats in table.caveats)


@pytest.mark.parametrize("frames", [21, 5])
def test_the_weak_form_keeps_clear_of_an_obstacle(round_a_cold_pin, frames):
    laws = [HEAT, "u_t = 0.15*(u_xx + u_yy)"]
    table = xe.evaluate(laws, round_a_cold_pin.chunk(t=frames), metrics="weak_residual")
    assert list(table.value) == pytest.approx([0, 0.25], abs=1e-5)


def test_dead_sensors_and_a_short_dropout_are_no_obstacle():
    t, x = coordinate("t", 0, 0.5, 26), coordinate("x", 0, 1, 64)
    u = np.exp(-0.3 * np.pi**2 * t) * np.sin(np.pi * x)
    u[:, [9, 30, 31]] = u[10:13, 40:50] = np.nan
    table = xe.evaluate("u_t = 0.15*u_xx", u, metrics=["nmse", "weak_residual"])
    assert set(table.status) == {"ok"}
    assert table.value[1] == pytest.approx(0.25, rel=1e-3)


def test_a_given_field_need_not_meet_the_walls():
    t, x = coordinate("t", 0, 0.5, 26), coordinate("x", 0, 1, 64)
    data = xr.Dataset({"u": np.exp(-0.3 * np.pi**2 * t) * np.sin(np.pi * x), "k": 0.3 + 0 * x})
    assert xe.evaluate("u_t = k*u_xx", data, metrics="nmse", bc="dirichlet").note[0] == ""


def test_noise_at_the_edges_of_a_real_scan_is_not_motion(shared):
    scan = np.loadtxt(shared / "measured/frap.txt")
    u = xr.DataArray(scan[:, 1:].T, {"t": 10.0 * np.arange(29), "x": scan[:, 0]})
    (row,) = xe.evaluate("u_t = 0.00053*u_xx - 0.0031*(u - 718)", u, metrics="nmse").itertuples()
    assert (row.status, row.value) == ("ok", pytest.approx(0.03, rel=0.15))
