"""Runs round obstacles and inside irregular regions, on closed-form solutions."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import j0, y0

import xpdeval as xe

RUNS = ["nmse", "segment_nmse"]


def coordinate(name, *span, **options):
    points = np.linspace(*span, **options)
    return xr.DataArray(points, {name: points})


def heat(diffusivity=0.3):
    return f"u_t = {diffusivity}*(u_xx + u_yy)"


def noisy(u, level):
    return u + level * float(u.std()) * np.random.default_rng(0).standard_normal(u.shape)


t, x, y = coordinate("t", 0, 1, 21), coordinate("x", -2, 2, 33), coordinate("y", -2, 2, 33)
r = np.hypot(x, y).clip(1e-9)
PIN = sum(
    np.exp(-0.3 * k**2 * t) * (j0(k * r) * y0(k / 2) - y0(k * r) * j0(k / 2)) for k in (1.5, 2.5)
).where(r > 0.5)
MODES = np.exp(-1.5 * t) * np.sin(2 * x + 0.3) * np.cos(y) + np.exp(-0.3 * t) * np.cos(x)


def solution(kind):
    k, decay = np.pi / 2, np.exp(-0.15 * np.pi**2 * t)
    match kind:
        case "point source":
            return (np.exp(-(r**2) / (1.2 * (t + 0.2))) / (t + 0.2)).where(r > 0.5), heat(), "auto"
        case "disc":
            return MODES.where(r < 1.9), heat(), "auto"
        case "L with no-flux walls":
            u = decay * np.cos(k * x) * np.cos(k * y)
            return u.where((x < 0.1) | (y < 0.1)), heat(), "neumann"
        case "pin by a cell-centred wall":
            a, b = (coordinate(name, -1.95, 1.95, 40) for name in "xy")
            u = (decay * np.sin(k * a) * np.sin(k * b)).where(np.hypot(a - 1.2, b) > 0.5)
            u.x.attrs["cell_centred"] = u.y.attrs["cell_centred"] = 1
            return u, heat(), "dirichlet"
        case "nonlinear, across a seam":
            a, b = (coordinate(name, 0, 2 * np.pi, 32, endpoint=False) for name in "xy")
            u = np.log(3 + np.exp(-5 * t) * np.sin(a) * np.cos(2 * b) + np.exp(-t) * np.cos(a))
            law = "u_t = u_xx + u_yy + u_x^2 + u_y^2"
            return u.where(np.hypot(a - 0.2, b - 3) > 0.8), law, "periodic"
        case "system, masked in one field":
            phase = x + y - 2 * t
            data = xr.Dataset({"u": np.cos(phase).where(r > 0.5), "v": np.sin(phase)})
            return data, "u_t = -v_xx - v_yy; v_t = u_xx + u_yy", "auto"
        case "fourth order on a line":
            a = coordinate("x", -5, 5, 65)
            return (np.exp(-t) * np.sin(a)).where(abs(a) > 0.5), "u_t = -u_xxxx", "data"
        case "3-D":
            radius = np.sqrt(sum(coordinate(name, -1, 1, 14) ** 2 for name in "xyz"))
            u = np.exp(-1.2 * t) * np.cos(2 * radius) / radius
            return u.where(radius > 0.3), "u_t = 0.3*(u_xx + u_yy + u_zz)", "data"
        case "dead pixels on the rim":
            alive = np.random.default_rng(0).random((33, 33)) > 0.05
            return PIN.where(xr.DataArray(alive, dims=("x", "y"))), heat(), "auto"


@pytest.mark.parametrize(
    "kind",
    [
        *("point source", "disc", "L with no-flux walls", "pin by a cell-centred wall", "3-D"),
        *("nonlinear, across a seam", "system, masked in one field", "fourth order on a line"),
        "dead pixels on the rim",
    ],
)
def test_the_true_law_is_followed_within_its_uncertainty(kind):
    data, law, bc = solution(kind)
    table = xe.evaluate(law, data, metrics="nmse", bc=bc)
    assert set(table.status) == {"ok"} and set(table.label) == {"nmse[bc=data]"}
    assert (table.value < np.minimum(table.uncertainty, 1e-6)).all()
    assert "clear of the mask" in table.note[0]


@pytest.mark.parametrize("level", [0, 0.05])
def test_the_true_diffusivity_passes_and_wins(level):
    laws = {"low": heat(0.21), "true": heat(), "high": heat(0.39)}
    table = xe.evaluate(laws, noisy(PIN, level), metrics=[*RUNS, "weak_residual"])
    assert set(table.status) == {"ok"}
    assert xe.rank(table).candidate[0] == "true"
    grades = xe.verdict(table).query("question == 'Q1'").set_index("candidate").verdict
    assert list(grades[grades == "pass"].index) == ["true"]


def test_a_noisy_wave_starts_at_the_right_rate():
    u = noisy(np.sin(2 * x + y - 2 * 5**0.5 * t).where(r > 0.5), 0.05)
    (row,) = xe.evaluate("u_tt = 4*(u_xx + u_yy)", u, metrics="nmse").itertuples()
    assert row.status == "ok" and row.value < 0.02


def test_chunks_change_nothing():
    u = noisy(PIN, 0.05)
    whole, chunked = (xe.evaluate(heat(), data, metrics=RUNS) for data in (u, u.chunk(t=5)))
    assert list(chunked.value) == pytest.approx(list(whole.value), rel=0.01)


def test_simulate_leaves_the_mask_empty_and_needs_frames_to_drive_it():
    for run in (PIN.pdeval.simulate(heat()), xe.simulate(heat(), PIN, PIN.t, bc="data")):
        xr.testing.assert_allclose(run, PIN, atol=1e-5)
    with pytest.raises(xe.FieldError, match="obstacle"):
        xe.simulate(heat(), PIN[0], PIN.t)


def test_fit_finds_the_diffusivity():
    found = xe.fit(heat("D"), noisy(PIN[:11], 0.05)).constants
    assert abs(found.value[0] - 0.3) < 3 * found.uncertainty[0] < 0.01


def test_new_scenarios_say_that_they_lack_the_mask():
    options = {"ics": ["gaussian"], "bcs": ["dirichlet"], "truth": heat(), "metrics": "nmse"}
    table = xe.generalize(heat(0.21), PIN[:11], **options)
    assert all("without the mask" in note for note in table.note)


def test_a_rim_that_does_most_of_the_work_earns_no_credit():
    assert "edges_explain" in xe.evaluate(heat(9), MODES.where(r < 0.7), metrics="nmse").caveats[0]


def test_patches_that_dead_pixels_form_by_chance_are_no_obstacle():
    alive = xr.DataArray(np.random.default_rng(0).random((33, 33)) > 0.3, dims=("x", "y"))
    assert "mask" not in xe.evaluate(heat(), MODES.where(alive), metrics="nmse").attrs["bc"]


@pytest.mark.parametrize("law", ["u_t = riesz(u, 1.5)", "u_t = u_xxxxxx"])
def test_a_law_that_reaches_past_the_rim_is_not_run(law):
    (row,) = xe.evaluate(law, PIN, metrics="nmse").itertuples()
    assert row.status == "undefined" and "must be local" in row.note


def test_edges_explain_nothing_where_no_run_follows_them():
    t, x = np.linspace(0, 1, 21), np.linspace(0, 0.5, 33)
    u = xr.DataArray(np.exp(x + t[:, None]), {"t": t, "x": x})
    for scales, marked in ((None, True), ("fit", False)):
        table = xe.evaluate("u_t = u_xx", u, metrics=["nmse"], bc="data", scales=scales)
        assert table.caveats.str.contains("edges_explain").any() == marked
