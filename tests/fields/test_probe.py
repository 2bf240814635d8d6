import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter

from xpdeval.fields.describe import describe
from xpdeval.fields.field import check_field
from xpdeval.fields.periodicity import Seam
from xpdeval.fields.probe import Probe, repeated_endpoints

LEVELS = [0, 0.001, 0.01, 0.1, 0.2]


def probe(u):
    return Probe(check_field(u))


def noisy(u, level, seed=0):
    return u + level * float(u.std()) * np.random.default_rng(seed).standard_normal(u.shape)


def field(formula, t=None, **axes):
    coords = {"t": np.linspace(0, 1, 60) if t is None else t, **axes}
    points = np.meshgrid(*coords.values(), indexing="ij")
    return xr.DataArray(formula(*points), coords=coords)


def circle(n):
    return np.arange(n) * 2 * np.pi / n


def wave(t, x):
    return np.sin(x - 3 * t) + 0.4 * np.cos(3 * x + 5 * t)


@functools.cache
def coarse_ks():
    """Kuramoto-Sivashinsky at L = 22, by integrating-factor RK4, a frame every 0.25."""
    x, k, dt = np.arange(128) * 22 / 128, np.arange(65) * 2 * np.pi / 22, 0.025
    e = np.exp((k**2 - k**4) * dt / 2)
    v = np.fft.rfft(np.cos(2 * np.pi * x / 22) + 0.5 * np.cos(4 * np.pi * x / 22 + 0.3))

    def rate(v):
        return -0.5j * k * dt * np.fft.rfft(np.fft.irfft(v) ** 2)

    frames = []
    for step in range(4000):
        if step % 10 == 0:
            frames.append(np.fft.irfft(v))
        a = rate(v)
        b = rate(e * (v + a / 2))
        c = rate(e * v + b / 2)
        v = e**2 * v + (e**2 * a + 2 * e * (b + c) + rate(e**2 * v + e * c)) / 6
    return xr.DataArray(frames, coords={"t": np.arange(400) * 0.25, "x": x})


@pytest.fixture(scope="module")
def burgers(shared):
    data = loadmat(shared / "data/burgers.mat")
    return xr.DataArray(data["usol"].real.T, coords={"t": data["t"][:, 0], "x": data["x"][0]})


@pytest.fixture(scope="module")
def ks(shared):
    data = loadmat(shared / "data/kuramoto_sivishinky.mat")
    return xr.DataArray(data["uu"].T, coords={"t": data["tt"].ravel(), "x": data["x"].ravel()})


@pytest.fixture(scope="module")
def scratch(shared):
    table = pd.read_csv(shared / "data/scratch_assay.csv")
    table = table.rename(columns={"time_h": "t", "position_um": "x"})
    return table.set_index(["cells_per_well", "t", "x"])["density"].to_xarray()


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["burgers", "ks"])
def test_public_data_is_periodic_and_coherent_with_the_noise_that_was_added(request, name, level):
    u = request.getfixturevalue(name)
    for seed in range(4 if level else 1):
        found = probe(noisy(u, level, seed))
        assert found.seams == {"x": Seam(periodic=True)}
        assert found.coherent
        assert found.noisy == (level > 0)
        if level:
            assert found.noise["u"] == pytest.approx(level * float(u.std()), rel=0.06)


@pytest.mark.parametrize("level", LEVELS)
def test_crops_are_not_periodic(burgers, ks, level):
    for crop in (burgers.sel(x=slice(-4, 3)), ks.sel(x=slice(10, 70))):
        assert not probe(noisy(crop, level)).seams["x"].periodic


def test_scratch_assay_is_noisy_and_coherent_between_walls(scratch):
    for u in (scratch, scratch[0], scratch[1]):
        found = probe(u)
        assert not found.seams["x"].periodic
        assert found.coherent
        assert found.noisy


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("n", [33, 200])
@pytest.mark.parametrize(
    "solution",
    [
        lambda t, x: np.exp(-t) * np.sin(np.pi * x),
        lambda t, x: np.exp(-t) * np.sin(np.pi * x) + 0.5 * np.exp(-4 * t) * np.sin(2 * np.pi * x),
        lambda t, x: 1 + np.exp(-t) * np.cos(np.pi * x),
        lambda t, x: np.cos(6 * t) * np.cos(3 * np.pi * x),
    ],
)
def test_solutions_between_walls_are_not_periodic(solution, n, level):
    seam = probe(noisy(field(solution, x=np.linspace(0, 1, n)), level)).seams["x"]
    assert not seam.periodic
    assert not seam.repeated


@pytest.mark.parametrize("level", [0.1, 0.2])
@pytest.mark.parametrize(
    "solution",
    [
        lambda t, x: np.sqrt(np.abs(x * (1 - x))) / (1 + 2 * t),
        lambda t, x: np.exp(-2 * t) * np.sin(2 * np.pi * x) + 0.4 * np.exp(-t) * np.sin(np.pi * x),
    ],
)
def test_a_kink_between_fixed_ends_shows_through_noise(solution, level):
    u = field(solution, x=np.linspace(0, 1, 200))
    assert not any(probe(noisy(u, level, seed)).seams["x"].periodic for seed in range(5))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "shape",
    [lambda x: np.tanh(4 * np.sin(x)), lambda x: 1 - np.cos(x), lambda x: np.sin(x / 2) ** 8],
)
def test_a_periodic_field_may_stand_still_on_the_seam(shape, level):
    u = field(lambda t, x: (1 + t) * shape(x), x=circle(256))
    assert all(probe(noisy(u, level, seed)).seams["x"].periodic for seed in range(5))


def test_no_flux_walls_at_equal_heights_show_in_the_curvature():
    def solution(t, x):
        return np.exp(-t) * (np.cos(np.pi * x) - np.cos(3 * np.pi * x))

    assert not probe(field(solution, x=np.linspace(0, 1, 101))).seams["x"].periodic


@pytest.mark.parametrize(("n", "level"), [(32, 0), (32, 0.01), (32, 0.05), (128, 0), (128, 0.02)])
def test_a_repeated_endpoint_is_found_only_where_there_is_one(n, level):
    repeating = noisy(field(wave, x=np.linspace(0, 2 * np.pi, n + 1)), level)
    assert repeated_endpoints(check_field(repeating)) == ("x",)
    assert probe(repeating[:, :-1]).seams["x"] == Seam(periodic=True)


def test_equal_ends_of_a_mirror_image_are_not_a_repeat():
    u = field(lambda t, x: np.exp(-t) * np.cos(x), x=circle(64) + np.pi / 64)
    assert probe(u).seams["x"] == Seam(periodic=True)


@pytest.mark.parametrize("level", [0, 0.01, 0.1])
def test_features_that_stand_on_the_seam_do_not_break_it(level):
    for feature in (lambda x: np.exp(30 * (np.cos(x) - 1)), lambda x: np.tanh(np.sin(x) / 0.1)):
        u = field(lambda t, x, feature=feature: (1 + t) * feature(x), x=circle(128))
        assert probe(noisy(u, level)).seams["x"].periodic


def test_a_seam_that_breaks_late_is_found_in_chunked_data():
    t, x = np.linspace(0, 1, 2000), np.linspace(0, 1, 512)
    u = field(lambda t, x: np.exp(-(((x - 0.3 - 0.7 * t) / 0.03) ** 2)), t, x=x)
    assert not probe(u.chunk(t=100)).seams["x"].periodic


@pytest.mark.parametrize("level", [0, 0.1])
def test_each_axis_is_judged_alone_with_gaps(level):
    def solution(t, x, y, z):
        return np.sin(x - t) * np.cos(y) * np.cos(z + 2 * t)

    u = field(solution, np.linspace(0, 1, 12), x=circle(24), y=np.linspace(0, 3, 20), z=circle(16))
    u = noisy(u, level).where(np.random.default_rng(1).random(u.shape) > 0.1)
    found = probe(u)
    assert [seam.periodic for seam in found.seams.values()] == [True, False, True]
    assert found.missing == pytest.approx(0.1, abs=0.01)
    assert found.noise["u"] == pytest.approx(level * float(u.std()), rel=0.1, abs=1e-9)


def test_too_little_to_tell_is_said_to_be_in_doubt():
    hidden = field(wave, x=circle(64))
    hidden[:, [0, 1, 2, 3, 4, 5, -1]] = np.nan
    brief = noisy(field(lambda t, x: np.cos(x) + t, np.arange(3.0), x=circle(24)), 0.3)
    for u in (hidden, brief, field(wave, x=circle(5))):
        assert probe(u).seams["x"] == Seam(periodic=False, doubtful=True)


@pytest.mark.parametrize("stride_t", [1, 4, 16])
@pytest.mark.parametrize("stride_x", [2, 4])
def test_coarse_chaos_is_not_noise(stride_x, stride_t):
    u = coarse_ks()[::stride_t, ::stride_x]
    found = probe(u)
    assert not found.noisy
    assert found.coherent
    assert found.seams["x"] == Seam(periodic=True)
    assert probe(noisy(u, 0.02)).noise["u"] == pytest.approx(0.02 * float(u.std()), rel=0.1)


@pytest.mark.parametrize("width", [1e-4, 0.01, 0.03])
def test_fronts_are_not_noise(width):
    def front(t, x):
        return np.tanh((x - 0.2 - 0.6 * t) / width) + 0.3 * np.sin(3 * x + t)

    u = field(front, x=np.linspace(0, 1, 64))
    assert not probe(u).noisy
    assert probe(noisy(u, 0.05)).noise["u"] == pytest.approx(0.05 * float(u.std()), rel=0.12)


def test_clean_data_gives_its_precision():
    u = field(wave, x=circle(128))
    assert 0 < probe(u).noise["u"] < 1e-15
    for stored in (u.astype("float32"), u.round(3), u.round(6)):
        error = float((stored - u).std())
        assert probe(stored).noise["u"] == pytest.approx(error, rel=0.15)


def test_noise_proportional_to_the_signal_is_measured_as_its_rms(burgers):
    error = 0.05 * burgers * np.random.default_rng(0).standard_normal(burgers.shape)
    assert probe(burgers + error).noise["u"] == pytest.approx(float(error.std()), rel=0.15)


def test_uneven_points_are_not_noise():
    rng = np.random.default_rng(0)
    u = field(wave, np.sort(rng.random(50)), x=np.sort(rng.random(80)) * 6)
    assert not probe(u).noisy
    assert probe(noisy(u, 0.01)).noise["u"] == pytest.approx(0.01 * float(u.std()), rel=0.1)


def test_complex_noise_counts_both_parts():
    u = field(lambda t, x: np.exp(1j * (x - t)), x=circle(64))
    error = np.random.default_rng(0).normal(0, 0.03, (*u.shape, 2)) @ [1, 1j]
    found = probe(u + error)
    assert found.noise["u"] == pytest.approx(error.std(), rel=0.05)
    assert found.seams["x"].periodic


@pytest.mark.parametrize("level", [0, 0.5])
@pytest.mark.parametrize("frames", [2, 12])
def test_different_spots_are_incoherent_despite_shared_shading(frames, level):
    spots = gaussian_filter(np.random.default_rng(0).normal(size=(frames, 96, 96)), (0, 2, 2))
    x = np.linspace(0, 1, 96)
    u = xr.DataArray(spots + 0.6 * x, coords={"t": np.arange(frames), "x": x, "y": x})
    assert not probe(noisy(u, level)).coherent
    assert probe(u.assign_attrs(coherent=1)).coherent


def test_a_wave_that_moves_a_quarter_period_a_frame_is_coherent_but_unresolved():
    found = probe(field(lambda t, x: np.sin(x - t), np.arange(20) * np.pi / 2, x=circle(64)))
    assert (found.coherent, found.space_resolved, found.time_resolved) == (True, True, False)


def test_resolution(burgers):
    for u in (burgers, noisy(burgers, 0.1)):
        assert probe(u).space_resolved
        assert probe(u).time_resolved
    assert not probe(coarse_ks()[:, ::8]).space_resolved


def test_chunks_do_not_change_the_answer_and_few_are_read():
    reads = []

    def counted(block):
        reads.append(block.size)
        return block

    u = noisy(field(wave, np.linspace(0, 9, 3000), x=circle(512)), 0.05)
    lazy = u.copy(data=u.chunk(t=30).data.map_blocks(counted, meta=np.empty((0, 0))))
    eager, chunked = probe(u), probe(lazy)
    assert (chunked.noise, chunked.seams, chunked.std) == (eager.noise, eager.seams, eager.std)
    assert sum(reads) < u.size / 5


@pytest.mark.parametrize("value", [0.0, 2.5, np.nan])
@pytest.mark.parametrize("frames", [1, 9])
def test_featureless_data_is_described_without_warnings(value, frames, recwarn):
    u = field(lambda t, x: 0 * x + value, np.arange(float(frames)), x=circle(16))
    facts = describe(u).set_index(["subject", "property"])["value"]
    assert not facts["data", "noisy"]
    assert facts["u", "missing"] == np.isnan(value)
    assert not recwarn


def test_describe_states_axes_units_noise_and_gaps():
    u = noisy(field(wave, x=np.linspace(0, 2 * np.pi, 65)), 0.02).expand_dims(run=3).copy()
    u.x.attrs["units"] = "m"
    u[0, :6, 20:33] = np.nan
    table = describe(u.rename("height").rename(t="time")).set_index(["subject", "property"])
    assert table.value["run", "size"] == 3
    assert table.value["x", "units"] == "m"
    assert table.value["x", "spacing"] == pytest.approx(np.pi / 32)
    assert table.note["x", "periodic"] == "the last point repeats the first"
    assert table.value["height", "missing"] == pytest.approx(78 / u.size)
    assert table.value["height", "noise"] == pytest.approx(0.02 * float(u.std()), rel=0.1)
