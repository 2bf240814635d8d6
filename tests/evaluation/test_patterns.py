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
