import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.ndimage import gaussian_filter

import xpdeval as xe
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.spectra.orientation import orientational_order
from xpdeval.numerics.spectra.radial import Shells

ALL = ["spectrum_distance", "histogram_distance", "wavelength_error", "order_parameter_error"]
KS = "u_t = -u*u_x - u_xx - u_xxxx"


def field(formula, n=64, dims="x", frames=16):
    coords = {"t": np.linspace(0, 1, frames), **dict.fromkeys(dims, np.arange(n) * 2 * np.pi / n)}
    return xr.DataArray(formula(*np.meshgrid(*coords.values(), indexing="ij")), coords)


def score(name, prediction, reference, **options):
    return xe.evaluate(prediction, reference, metrics=[name], **options).iloc[-1]


def noisy(u, size, seed=0):
    return u + size * np.random.default_rng(seed).standard_normal(u.shape)


def box(n, dims, periodic=True):
    return Grid(tuple(Axis(dim, np.arange(n) * 2 * np.pi / n, periodic) for dim in dims))


def waves(grid, wavevectors):
    points = list(grid.coordinates.values())
    return sum(np.cos(sum(k * x for k, x in zip(v, points, strict=True))) for v in wavevectors)


def star(count, k=10.0, turn=0.3):
    angles = turn + np.pi * np.arange(count) / count
    return k * np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize("dims", ["x", "xy", "xyz"])
@pytest.mark.parametrize("n", [15, 16])
@pytest.mark.parametrize("kind", [float, complex])
def test_shells_add_up_to_the_variance(dims, n, kind):
    parts = np.random.default_rng(0).normal(2, 1, (2, 3, *[n] * len(dims)))
    frames = parts[0] + 1j * parts[1] if kind is complex else parts[0]
    power = Shells(box(n, dims), kind is float).power(frames)
    assert power.sum(axis=1) == pytest.approx(frames.reshape(3, -1).var(axis=1))


@pytest.mark.parametrize("dims", ["x", "xy", "xyz"])
def test_spectrum_distance_has_its_closed_forms(dims):
    def wave(k, phase=0.0, axis=0):
        return field(lambda t, *x: np.sin(k * x[axis] + t + phase), 16, dims)

    u = wave(3)
    for prediction, distance in [
        (wave(3, 1.0, axis=-1) + 5, 0),
        (1.1 * u, 0.1),
        (0 * u, 1),
        (wave(5), np.sqrt(2)),
    ]:
        row = score("spectrum_distance", prediction, u, bc="periodic")
        assert (row.value, row.expected) == pytest.approx((distance, 0), abs=1e-9)


def test_a_ramp_between_walls_does_not_leak_into_short_waves():
    grid = box(128, "x", periodic=False)
    x = grid.axes[0].points
    power = Shells(grid).power(x + 0.01 * np.sin(40.5 * x))
    assert power[36:45].sum() == pytest.approx(0.01**2 / 2, rel=0.05)


def test_uneven_points_keep_the_wavelength():
    x = np.pi * (1 - np.cos(np.linspace(0, np.pi, 200)))
    u, other = (field(lambda t, x: x, 200).assign_coords(x=x) for _ in range(2))
    u, other = np.sin(10 * u.x + u.t), np.sin(12.5 * other.x + other.t)
    assert score("wavelength_error", other, u).value == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("name", ALL)
def test_noise_and_masks_are_not_charged(name):
    u = field(lambda t, x, y: np.sin(6 * x + t) + 0.7 * np.cos(6 * y - t), dims="xy")
    observed = noisy(u, 0.4).where(np.hypot(u.x - 3, u.y - 2) > 1)
    row = score(name, u, observed)
    assert row.status == "ok"
    assert row.value < 0.012
    assert score(name, observed.fillna(0).where(observed.notnull(), u), observed).value < 0.012


@pytest.mark.parametrize("name", ALL)
def test_data_scores_zero_against_itself_noise_and_all(name):
    u = noisy(field(lambda t, x, y: np.sin(6 * x + t) * np.cos(y), 32, "xy"), 0.3)
    assert score(name, u, u).value == pytest.approx(0, abs=1e-9)


def test_histogram_distance_is_scipys_wasserstein_distance():
    u = field(lambda t, x: np.sin(x + t) + 0.3 * np.cos(4 * x), 256)
    for prediction in (u + 0.1, u**3, -0.5 * u, u + 50):
        oracle = stats.wasserstein_distance(u.values.ravel(), prediction.values.ravel())
        row = score("histogram_distance", prediction, u)
        assert row.value == pytest.approx(oracle / float(u.std()), abs=2e-3)  # A tenth of a bin.


def test_wavelength_error_is_relative_to_the_data():
    u, longer = (field(lambda t, x, k=k: np.sin(k * x + t)) for k in (10, 8))
    row = score("wavelength_error", longer, u)
    assert row.value == pytest.approx(0.25, abs=1e-6)
    assert "0.7854 against the data's 0.6283" in row.note
    flat = score("wavelength_error", 0 * u + 1, u)
    assert (flat.status, "forms no pattern" in flat.note) == ("undefined", True)


@pytest.mark.parametrize(("count", "order"), [(1, (1, 1, 1)), (2, (0, 1, 0)), (3, (0, 0, 1))])
@pytest.mark.parametrize("noise", [0, 1])
def test_stripes_squares_and_hexagons_have_their_order(count, order, noise):
    grid = box(128, "xy", periodic=False)
    frame = waves(grid, star(count, 14.3))
    frame = frame + noise * np.random.default_rng(0).standard_normal(frame.shape)
    found = orientational_order(frame, None, Shells(grid), noise)
    assert found == pytest.approx(order, abs=0.03 + 0.1 * noise)


def test_domains_that_lie_differently_do_not_cancel():
    grid = box(192, "xy", periodic=False)
    left = grid.coordinates["x"] < np.pi
    frame = np.where(left, waves(grid, star(3, 30, 0)), waves(grid, star(3, 30, np.pi / 6)))
    assert orientational_order(frame, None, Shells(grid))[2] > 0.85


def test_a_cubic_lattice_has_steinhardts_order():
    grid = box(24, "xyz")
    found = orientational_order(waves(grid, 4 * np.eye(3)), None, Shells(grid))
    assert found == pytest.approx([0, np.sqrt(7 / 12), np.sqrt(1 / 8)], abs=1e-3)


def test_order_parameter_error_between_stripes_and_squares():
    stripes = field(lambda t, x, y: np.sin(8 * x + t) + 0 * y, dims="xy", frames=4)
    squares = field(lambda t, x, y: np.sin(8 * x + t) + np.sin(8 * y), dims="xy", frames=4)
    assert score("order_parameter_error", squares, stripes).value == pytest.approx(2**0.5, abs=1e-3)
    fourfold = xe.metric("order_parameter_error", fold=4)
    assert score(fourfold, squares, stripes).value == pytest.approx(0, abs=1e-3)
    assert score("order_parameter_error", stripes[..., 0], stripes[..., 0]).status == "undefined"


@pytest.mark.parametrize("by", [None, (), "t", ("run", "t")])
def test_chunks_and_dim_order_change_nothing(by):
    u = field(lambda t, x, y: np.sin(4 * x + t) * np.cos(3 * y) * (1 + t), 24, "xy", frames=12)
    data = xr.Dataset({"u": u, "v": u**2}) * xr.DataArray([1, 2], dims="run")
    data = noisy(data.to_dataarray(), 0.05).to_dataset("variable").where(u.x + u.y > 1)
    other = (data**3).fillna(0)
    options = {"metrics": ALL, "by": by, "train": {"t": slice(0, 0.2)}}
    eager = xe.evaluate(other, data, **options)
    lazy = xe.evaluate(other, data.transpose("y", "t", "x", "run").chunk(t=5, run=1), **options)
    for column in ("value", "expected"):
        np.testing.assert_allclose(lazy[column], eager[column], rtol=1e-8, atol=1e-12)
    means = eager.dropna(subset="value").groupby(["metric", "variable"]).value.mean().unstack()
    np.testing.assert_allclose(means["all"], (means["u"] + means["v"]) / 2)


@pytest.fixture(scope="module")
def chaos():
    """A record of a chaotic law."""
    start = np.random.default_rng(0).normal(0, 0.1, (1, 192))
    start = xr.DataArray(start, {"x": np.arange(192) * 100 / 192}, ("run", "x"))
    solver = xe.Solver(rtol=1e-2, refine=1)
    return xe.simulate(KS, start - start.mean("x"), np.arange(500.0), solver=solver)[:, 100:]


@pytest.mark.parametrize("name", ALL[:2])
def test_the_floor_is_what_independent_records_score(name):
    # Random fields with a memory of a few frames: unlike chaos, they are the same on any machine.
    static = np.random.default_rng(0).standard_normal((128, 192, 32))
    records = gaussian_filter(static, (0, 2, 1.5), mode="wrap")
    records = xr.DataArray(records, {"t": np.arange(192), "x": np.arange(32)}, ("run", "t", "x"))
    rows = xe.evaluate(records[1::2], records[::2], metrics=name)
    excess = rows.value - rows.expected
    assert abs(excess.mean()) < 2.5 * excess.sem() < 0.25 * rows.expected.mean()


def test_a_transient_is_not_taken_for_sampling_error():
    u = field(lambda t, x: np.exp(-t / 2) * np.sin(x) + np.exp(-2 * t) * np.cos(2 * x), frames=64)
    row = score("spectrum_distance", 1.05 * u, u)
    assert row.expected < row.value / 3


@pytest.mark.parametrize("kind", ["shot", "blurred"])
def test_noise_that_is_not_white_is_not_charged(kind):
    u = field(lambda t, x: np.exp(2 * np.sin(x + t)), 256, frames=128)
    static = np.random.default_rng(0).standard_normal(u.shape)
    noise = (
        static * np.sqrt(u) / 4 if kind == "shot" else gaussian_filter(static, (0, 2), mode="wrap")
    )
    # Taken for white noise, or for none, it would score about 0.1.
    assert (xe.evaluate(u, u + noise, metrics=ALL[:2]).value < 0.02).all()


def test_statistics_tell_laws_apart_long_after_chaos_has_parted_them(chaos):
    u = noisy(chaos[0], 0.05)
    table = xe.evaluate(
        {"true": KS, "wrong": "u_t = -0.6*u*u_x - u_xx - u_xxxx"},
        u,
        metrics=["nmse", *ALL[:2]],
        solver=xe.Solver(rtol=1e-2, refine=1),
    ).set_index(["metric", "candidate"])
    assert table.status["nmse", "true"] == "unresolved"
    for name in ALL[:2]:
        true, wrong = table.loc[name, "true"], table.loc[name, "wrong"]
        assert true.status == "ok"
        assert true.value < 3 * true.expected
        assert wrong.value > 5 * wrong.expected


def test_a_blow_up_scores_worst():
    row = score("spectrum_distance", "u_t = 9*u^2", field(lambda t, x: 2 + np.sin(x + t)))
    assert (row.status, row.value) == ("diverged", np.inf)
