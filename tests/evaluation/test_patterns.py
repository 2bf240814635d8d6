"""`patterns()`, and what a law must do to earn credit on micrographs."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.simulation.synthetic import PATTERNS

pytest.importorskip("tifffile")

LINEAR = "u_t = -0.85*u - 2*∇²u - ∇⁴u"
SMALL = [xe.metric("morphology_distance", members=3, wavelengths=8), "n_terms"]


def values(table):
    return table.set_index("property").value


def random_phases(frames):
    noise = np.fft.fft2(np.random.default_rng(0).standard_normal(frames.shape))
    return frames.copy(data=np.fft.ifft2(abs(np.fft.fft2(frames)) * noise / abs(noise)).real)


@pytest.fixture(scope="module")
def holes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holes")
    xe.synthetic_sem(folder, "holes", pulses=(30, 40), wavelength=2e-7, edges=0.4, debris=3)
    return xe.open_field(folder)


@pytest.mark.parametrize("angle", [0, 35, 120])
def test_stripes_give_their_wavelength_and_direction(angle):
    x, turn = xr.DataArray(np.arange(200) * 2.0, dims="x"), np.radians(angle)
    y = x.rename(x="y")
    u = np.cos(2 * np.pi / 23 * (x * np.cos(turn) + y * np.sin(turn))).assign_coords(x=x, y=y)
    table = u.pdeval.patterns()
    assert list(table.columns) == ["property", "value", "uncertainty"]
    found = values(table)
    assert found["wavelength"] == pytest.approx(23, rel=0.015)
    assert abs((found["orientation"] - angle + 90) % 180 - 90) < 0.5
    assert (found["order_2"] > 0.9, found["holes"], found["bumps"]) == (True, 0, 0)


def test_holes_are_told_from_bumps_and_from_noise(holes):
    def kinds(frames):
        table = frames.pdeval.patterns().pivot(index="t", columns="property", values="value")
        assert table.wavelength.tolist() == pytest.approx([2e-7] * 2, rel=0.03)
        return table[["holes", "bumps"]].drop_duplicates().values.tolist()

    assert kinds(holes) == [[1, 0]]
    assert kinds(holes.copy(data=-holes.values)) == [[0, 1]]
    assert kinds(random_phases(holes)) == [[0, 0]]


def test_a_line_has_only_a_wavelength_and_each_field_its_rows():
    x = np.arange(400.0)
    waves = {
        name: (("time", "x"), [np.sin(2 * np.pi * x / n)]) for name, n in (("a", 8), ("b", 20))
    }
    table = xr.Dataset(waves, {"time": [3.0], "x": x}).pdeval.patterns()
    assert table[["time", "variable"]].values.tolist() == [[3, "a"], [3, "b"]]
    assert table.value.tolist() == pytest.approx([8, 20], rel=0.01)


def test_the_real_frames_hold_holes_of_the_published_wavelength(shared):
    u = xe.open_field(shared / "measured/laser")
    table = u.pdeval.patterns().pivot(index=["t", "spot"], columns="property", values="value")
    assert table.wavelength.tolist() == pytest.approx([74e-9, 74e-9, 76e-9, 79e-9], rel=0.05)
    assert table.holes.tolist()[1:] == [1, 1, 1]
    copy = values(
        random_phases(xe.open_field(shared / "measured/laser/3P_008.tif")).pdeval.patterns()
    )
    assert (copy["holes"], copy["bumps"]) == (0, 0)


def test_the_law_that_made_the_frames_wins_and_a_linear_one_earns_nothing(holes):
    laws = {"linear": LINEAR, "bumps": PATTERNS["bumps"], "holes": PATTERNS["holes"]}
    table = holes.pdeval.evaluate(laws, metrics=SMALL, scales="fit")
    caveats = table[table.metric == "morphology_distance"].set_index("candidate").caveats
    assert [c.partition("=")[0] for c in caveats] == ["no_pattern", "like_noise", ""]
    assert xe.rank(table)[["candidate", "rank"]].values.tolist()[0] == ["holes", 1]
    grades = xe.verdict(table).query("question == 'Q1'").set_index("candidate").verdict
    assert (grades["holes"], grades["bumps"]) == ("pass", "fail")


def test_no_law_wins_on_frames_with_random_phases(holes):
    laws = {"linear": LINEAR, "holes": PATTERNS["holes"], "stripes": PATTERNS["stripes"]}
    table = random_phases(holes).pdeval.evaluate(laws, metrics=SMALL, scales="fit")
    assert xe.rank(table)["rank"].tolist() == [1, 1, 1]
    assert "pass" not in set(xe.verdict(table).query("question == 'Q1'").verdict)


def test_no_law_wins_before_any_has_formed_its_pattern(holes):
    small = xe.metric("spectrum_distance", members=2, wavelengths=6)
    laws, scales = {"linear": LINEAR, "holes": PATTERNS["holes"]}, {"x": 3.2e-8, "t": 4}
    table = holes.pdeval.evaluate(laws, metrics=[small, "n_terms"], scales=scales)
    assert xe.rank(table)["rank"].tolist() == [1, 1]
    assert "formed no pattern" in str(xe.verdict(table)).splitlines()[0]


def test_the_scatter_of_replicates_is_the_floor(holes):
    def floor(other):
        frames = xr.concat([holes, other], "spot")
        return frames.pdeval.evaluate(PATTERNS["holes"], metrics=SMALL[0], scales="fit").expected[0]

    # Halfway between a lattice and noise lies about 0.3 from both.
    assert floor(holes[:, ::-1].assign_coords(x=holes.x)) < 0.15
    assert floor(random_phases(holes)) > 0.25


def test_a_trajectory_is_scored_on_its_own_run():
    x = np.arange(64) * np.pi / 4
    rough = 0.1 * np.random.default_rng(0).standard_normal((64, 64))
    loose = xe.Solver(rtol=1e-3, refine=1)
    start = xr.DataArray(rough, {"x": x, "y": x})
    u = xe.simulate(PATTERNS["holes"], start, np.r_[0, 30:34], solver=loose)[1:]
    laws = [PATTERNS["holes"], "u_t = 8*u^2*(0.3 - u) + ∇²u"]
    same, other = xe.evaluate(laws, u, metrics="morphology_distance", solver=loose).value
    assert same < 0.01 < other


def frames_of(values, times):
    x = np.arange(float(np.shape(values)[-1]))
    return xr.DataArray(values, {"t": np.array(times, float), "y": x, "x": x})


def grown(growth, nonlinear, step, dt, times, size):
    """By exponential Euler steps from seeded noise, which is quicker than `simulate`."""
    k = 2 * np.pi * np.fft.rfftfreq(size, step), 2 * np.pi * np.fft.fftfreq(size, step)[:, None]
    z, frames = dt * growth(*k) + 1e-12, []
    decay, weight = np.exp(z), dt * np.expm1(z) / z
    for seed, time in enumerate(times):
        modes = np.fft.rfft2(0.02 * np.random.default_rng(seed).standard_normal((size, size)))
        for _ in range(round(time / dt)):
            modes = decay * modes + weight * np.fft.rfft2(nonlinear(modes, k))
        frames.append(np.fft.irfft2(modes))
    return frames_of(frames / np.std(frames), times).assign_attrs(coherent=0)


def test_specks_of_debris_do_not_displace_the_wavelength_of_cells():
    def slopes(modes, k):
        return -sum(np.fft.irfft2(1j * own * modes) ** 2 for own in k) / 2

    cells = grown(lambda p, q: (p**2 + q**2) * (1 - p**2 - q**2), slopes, 0.9, 0.1, [30], 192)
    clean = values(cells.pdeval.patterns())["wavelength"]
    (y, x), rng = np.indices((192, 192)), np.random.default_rng(0)
    places = rng.uniform(0, 192, (12, 3, 2, 1, 1))
    specks = 7 * np.exp(-((((x - places[:, :, 0]) ** 2 + (y - places[:, :, 1]) ** 2) / 45) ** 2))
    images = frames_of(cells.values + specks.sum(axis=1), range(12)).assign_attrs(info_bar_rows=0)
    table = images.pdeval.patterns()
    assert values(table)["wavelength"].tolist() == pytest.approx([clean] * 12, rel=0.05)
    assert values(table)["holes"].all()


ALIGNED = "u_t = 0.2*u - (1+∇²)²u - u^3 + 0.5*u_yy"


@pytest.fixture(scope="module")
def stripes():
    def growth(p, q):
        return 0.2 - (1 - p**2 - q**2) ** 2 - q**2 / 2

    def cubic(modes, k):
        return -(u := np.fft.irfft2(modes)) * u * u

    return grown(growth, cubic, 0.55, 0.5, [60, 100], 160)


def test_pixel_noise_on_aligned_stripes_is_not_charged_to_their_law(stripes):
    noisy = stripes.copy(
        data=stripes + 0.2 * np.random.default_rng(5).standard_normal(stripes.shape)
    )
    scales = {"x": 1 / 0.55, "t": 1, "u": "fit"}
    row = noisy.pdeval.evaluate(ALIGNED, metrics="morphology_distance", scales=scales).iloc[0]
    assert (row.status, row.caveats) == ("ok", "")
    assert row.value < 1.5 * row.expected < 0.15


def test_nor_is_it_on_a_trajectory(stripes):
    start = 0.5 * stripes[1, :80, :80].drop_vars("t").drop_attrs()
    start = start.assign_coords(x=0.55 * start.x, y=0.55 * start.y)
    loose = xe.Solver(rtol=1e-3, refine=1)
    u = xe.simulate(ALIGNED, start, np.r_[0, 30:36], solver=loose)[1:]
    noisy = u + 0.07 * np.random.default_rng(5).standard_normal(u.shape)
    table = xe.evaluate([ALIGNED, noisy, 0 * u], noisy, metrics="morphology_distance", solver=loose)
    assert table.status.tolist() == ["ok", "ok", "undefined"]
    assert table.value[0] < 0.08
    assert table.value[1] == pytest.approx(0, abs=1e-9)


def test_grey_levels_taken_for_the_field_are_named_as_the_cause(stripes):
    options = {"scales": {"x": 1 / 0.55, "t": 1}, "solver": xe.Solver(max_evaluations=100)}
    grey = stripes.copy(data=128 + 40 * stripes.values)
    row = grey.pdeval.evaluate(ALIGNED, metrics=SMALL[0], **options).iloc[0]
    assert row.status == "unresolved"
    assert "u = 128" in row.note
    assert "add {'u': 'fit'} to scales=" in row.note


@pytest.mark.filterwarnings("error")
def test_blank_and_noisy_frames_keep_their_rows_and_missing_ones_have_none(stripes):
    noise = np.random.default_rng(0).standard_normal((160, 160))
    u = frames_of([stripes[0], 0 * noise + 128, noise, np.nan * noise], range(4))
    table = u.assign_attrs(info_bar_rows=0).pdeval.patterns()
    assert table.t.value_counts().to_dict() == {0: 8, 1: 8, 2: 8}
    for time in (1, 2):
        assert values(table[table.t == time]).dropna().to_dict() == {"holes": 0, "bumps": 0}


def test_grey_levels_with_a_scale_to_be_fitted_are_not_the_states_of_a_law():
    t, x = np.arange(3.0), np.arange(32) * np.pi / 16
    grey = xr.DataArray(128 + 40 * np.sin(x + t[:, None]), {"t": t, "x": x})
    for scales, posed in ((None, 0), ("fit", 1)):
        table = xe.evaluate("u_t = (1 - u^2)*u_xx", grey, metrics="well_posed", scales=scales)
        assert table.value.item() == posed
