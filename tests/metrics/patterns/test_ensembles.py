"""Frames of different spots, against each candidate's own runs."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.fields.preparation import level, register
from xpdeval.numerics.stability.growth import onset
from xpdeval.simulation.synthetic import PATTERNS, rough_start, synthetic_sem

tifffile = pytest.importorskip("tifffile")

ALL = ["spectrum_distance", "histogram_distance", "wavelength_error", "order_parameter_error"]
LINE = "u_t = -0.7*u - 2*u_xx - u_xxxx - u^3"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return synthetic_sem(tmp_path_factory.mktemp("sem"), pulses=(20, 28, 40), size=(192, 160))


@pytest.fixture(scope="module")
def frames(made):
    return level(xe.open_field(made.paths[0].parent))


@pytest.fixture(scope="module")
def lines():
    """Independent runs of LINE, each seen once, with length 3, time 10 and amplitude 5."""
    x, times = np.arange(512) * np.pi / 4, np.array([0, 2, 4, 8, 12, 16, 24, 40.0])
    start = 0.01 * np.random.default_rng(3).standard_normal((len(times), 512))
    start = xr.DataArray(start, {"x": x}, ("run", "x"))
    runs = xe.simulate(LINE, start, times, solver=xe.Solver(rtol=1e-3, refine=1))
    seen = np.array([runs.values[n, n] for n in range(1, len(times))])
    return xr.DataArray(5 * seen, {"t": 10 * times[1:], "x": 3 * x})


def test_synthetic_frames_are_read_as_they_were_written(made, frames):
    assert frames.sizes == {"t": 3, "x": 192, "y": 160}
    assert frames.t.values.tolist() == [20, 28, 40]
    assert (float(frames.x[1]), frames.info_bar_rows) == (pytest.approx(2e-8), 24)
    with tifffile.TiffFile(made.paths[0]) as tiff:
        assert "Synthetic" in tiff.pages.first.description


def test_crops_of_a_lattice_are_not_taken_for_periodic(frames):
    assert frames.pdeval.describe().query("property == 'periodic'").value.tolist() == [False, False]


def test_drift_of_one_spot_is_recovered(tmp_path):
    made = synthetic_sem(
        tmp_path,
        "stripes",
        pulses=(400, 401, 402),
        time_per_pulse=0.1,
        size=(128, 96),
        same_spot=True,
    )
    aligned = register(level(xe.open_field(tmp_path)))
    found = np.column_stack([aligned.drift_x, aligned.drift_y]) / 2e-8
    assert np.abs(found - made.drift).max() < 0.1


def test_the_generating_law_beats_another_wavelength_and_another_symmetry(made, frames):
    candidates = {
        "true": made.equation,
        "wider": made.equation.rescaled({"x": 1.3, "y": 1.3}),
        "stripes": PATTERNS["stripes"],
    }
    table = xe.evaluate(
        candidates, frames, metrics=[*ALL, "nmse", "weak_residual"], scales=made.scales
    )
    pointwise = table[~table.metric.isin(ALL)]
    assert (pointwise.status == "undefined").all()
    assert pointwise.note.str.contains("incoherent").all()
    rows = table[table.metric.isin(ALL)].set_index(["metric", "candidate"])
    assert (rows.status == "ok").all()
    assert rows.note.str.contains("x = 5.093e-08").all()
    for name, loser in zip(ALL, ["wider", "stripes", "wider", "stripes"], strict=True):
        assert rows.value[name, loser] > 4 * rows.value[name, "true"]
    assert rows.value["wavelength_error", "wider"] == pytest.approx(0.3, abs=0.02)
    assert (
        rows.value["order_parameter_error", "true"]
        < 2 * rows.expected["order_parameter_error", "true"]
    )


def test_the_floor_is_what_frames_of_the_true_law_score_under_shot_noise():
    x, rng = np.arange(1024) * np.pi / 8, np.random.default_rng(0)
    start = xr.DataArray(0.01 * rough_start(rng, 12, x.shape, 1.6), {"x": x}, ("run", "x"))
    runs = xe.simulate(LINE, start, [0, 40.0], solver=xe.Solver(rtol=0.1, refine=1)).values[:, 1]
    seen = runs + 0.15 * np.sqrt(runs + 0.8) * rng.standard_normal(runs.shape)
    frames = xr.DataArray(seen, {"t": 40 + np.arange(12) / 1e3, "x": x}, attrs={"coherent": 0})
    rows = xe.evaluate(LINE, frames, metrics=[xe.metric(name, members=8) for name in ALL[:2]])
    assert (abs(rows.value - rows.expected) < 2 * rows.uncertainty).all()
    assert (rows.uncertainty < rows.expected / 2).all()


def test_faint_frames_of_different_spots_are_still_incoherent(tmp_path):
    synthetic_sem(tmp_path, pulses=(24, 28, 32, 36), size=(192, 160), electrons=15, seed=12)
    found = level(xe.open_field(tmp_path)).pdeval.describe().set_index("property")
    assert not found.value["coherent"]


def test_a_gap_of_units_is_not_charged_to_the_law(frames):
    small = xe.metric("wavelength_error", members=2, wavelengths=6)
    row = xe.evaluate(PATTERNS["stripes"], frames, metrics=small).iloc[0]
    assert (row.status, "scales=" in row.note) == ("unresolved", True)


def test_a_pattern_that_never_saturates_is_named(made, frames):
    # Waves along y alone escape the nonlinear term of this Kuramoto-Sivashinsky equation.
    small = xe.metric("spectrum_distance", members=2, wavelengths=4)
    law, scales = "u_t = -u*u_x - ∇²u - ∇⁴u", {"x": made.scales["x"], "t": 0.1}
    row = xe.evaluate(law, frames, metrics=small, scales=scales).iloc[0]
    assert (row.status, "does not saturate" in row.note) == ("unresolved", True)


def test_with_fitted_scales_the_symmetry_decides(made, frames):
    small = {"members": 2, "wavelengths": 8}
    metrics = [xe.metric(name, **small) for name in (*ALL[2:], "fitted_scale")]
    table = xe.evaluate(
        {"true": made.equation, "stripes": PATTERNS["stripes"]},
        frames,
        metrics=metrics,
        scales="fit",
    )
    order = table[table.metric == "order_parameter_error"].set_index("candidate")
    assert order.value["stripes"] > 3 * order.value["true"]
    assert order.note.str.contains("(fitted)", regex=False).all()
    assert (table[table.metric == "wavelength_error"].status == "undefined").all()
    length = table[(table.candidate == "true") & table.label.str.contains("of=x")].value.item()
    assert length == pytest.approx(made.scales["x"], rel=0.03)


def test_scales_are_recovered_while_the_pattern_still_grows(lines):
    table = xe.evaluate(LINE, lines, metrics=["fitted_scale"], scales="fit").set_index("label")
    assert table.value["fitted_scale[of=x]"] == pytest.approx(3, rel=0.02)
    assert table.value["fitted_scale[of=t]"] == pytest.approx(10, rel=0.3)
    assert "one side only" in table.note["fitted_scale[of=t]"]


def test_a_given_amplitude_is_held_against_the_law(lines):
    candidates = {"true": LINE, "weak": LINE.replace("u^3", "4*u^3")}
    scales = {"x": 3, "t": 10, "u": 5}
    table = xe.evaluate(candidates, lines, metrics=ALL[:1], scales=scales, by="t")
    last = table[table.t == 400].set_index("candidate").value
    assert (last["true"], last["weak"]) == pytest.approx((0, 0.5), abs=0.07)


def test_results_follow_the_seed_and_not_the_chunks(lines):
    def values(data, seed):
        scales = {"x": 3, "t": 10, "u": "fit"}
        return xe.evaluate(LINE, data, metrics=ALL[:3], scales=scales, seed=seed).value.tolist()

    assert values(lines.chunk(t=2), 0) == pytest.approx(values(lines, 0), rel=1e-9)
    assert values(lines, 1) != pytest.approx(values(lines, 0), rel=1e-3)


def test_laws_that_make_no_pattern_say_so(lines):
    candidates = {"explodes": "u_t = u + u_xx + u^3", "decays": "u_t = -u + u_xx"}
    scales = {"x": 3, "t": 10, "u": 5}
    rows = xe.evaluate(candidates, lines, metrics=ALL[::2], scales=scales)
    rows = rows.set_index(["candidate", "metric"])
    assert (rows.status["explodes"] == "diverged").all()
    assert np.isinf(rows.value["explodes"]).all()
    assert rows.value["decays", "spectrum_distance"] == pytest.approx(1, abs=0.05)
    assert "forms no pattern" in rows.note["decays", "wavelength_error"]
    unfitted = xe.evaluate(candidates["decays"], lines, metrics=ALL[:1], scales="fit").iloc[0]
    assert (unfitted.status, "no length to fit" in unfitted.note) == ("undefined", True)


def test_forgotten_scales_are_pointed_out(lines):
    row = xe.evaluate(LINE, lines.assign_coords(x=lines.x * 1e-7), metrics=ALL[:1]).iloc[0]
    assert "check scales=" in row.note


@pytest.mark.parametrize(
    ("text", "wavenumber", "rate"),
    [
        (LINE, 1, 0.3),
        ("u_t = -u*u_x - 1e-14*u_xx - 1e-28*u_xxxx", 0.5**0.5 * 1e7, 0.25),
        ("u_tt = -u_t - 2*u_xx - u_xxxx", 1, (5**0.5 - 1) / 2),
        ("u_t = u - 2*v + u_xx; v_t = 3*u - 4*v + 30*v_xx", 0.5528, 0.24714),
    ],
)
def test_the_fastest_growing_wave(text, wavenumber, rate):
    found = onset(xe.Equation(text).laws, ("x",), {"u": 0.0, "v": 0.0})
    assert (found.wavenumber, found.rate) == pytest.approx((wavenumber, rate), rel=0.02)


@pytest.mark.parametrize("text", ["u_t = u_xx", "u_t = -u_xx", "u_t = -u_x - u_xxx", "u_tt = u_xx"])
def test_stable_and_ill_posed_laws_have_no_onset(text):
    assert onset(xe.Equation(text).laws, ("x",), {"u": 0.0}) is None


@pytest.mark.parametrize(
    ("law", "dims", "size"),
    [
        ("u_t = -0.7*u - 2*∇²u - ∇⁴u - u^3", "xyz", 24),
        ("u_t = -0.7*u - 2*∇²u - ∇⁴u - u^3; v_t = u - v", "x", 512),
        ("u_t = (-0.7 + 0.2j)*u - 2*∇²u - ∇⁴u - abs(u)^2*u", "xy", 48),
        ("u_tt = -u_t - 0.7*u - 2*∇²u - ∇⁴u - u^3", "x", 512),
    ],
)
def test_volumes_systems_complex_and_second_order_laws_match_their_own_frames(law, dims, size):
    rng, coords = np.random.default_rng(0), dict.fromkeys(dims, np.arange(size) * np.pi / 3)
    noise = [0.01 * rough_start(rng, 2, (size,) * len(dims), 1.0) for _ in range(2)]
    fields = {"u": noise[0] + 1j * noise[1] if "j" in law else noise[0]}
    fields |= {"v": noise[1]} if "v_t" in law else {"u_t": 0 * noise[0]} if "tt" in law else {}
    start = xr.Dataset({name: (("run", *dims), values) for name, values in fields.items()}, coords)
    runs = xe.simulate(law, start, [0, 30, 35], solver=xe.Solver(rtol=0.3, refine=1))
    seen = xr.concat([runs.isel(run=n, t=n + 1) for n in range(2)], "t").assign_attrs(coherent=0)
    metrics = [xe.metric(name, members=2, wavelengths=4 if "z" in dims else 8) for name in ALL[::2]]
    table = xe.evaluate(law, seen.drop_vars("u_t", errors="ignore"), metrics=metrics)
    assert (table.status == "ok").all()
    assert table.value.max() < 0.2
    assert set(table.variable) == ({"u", "v", "all"} if "v_t" in law else {"u"})
