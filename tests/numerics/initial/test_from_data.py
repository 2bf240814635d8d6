import numpy as np
import pytest

from xpdeval.equation import Equation
from xpdeval.numerics.conditions import Boundary, Dirichlet
from xpdeval.numerics.gaps import bridge_gaps
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.initial.from_data import start_from_data
from xpdeval.numerics.noise.denoising import denoise, low_pass, signal_band
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window

HEAT, WAVE = Equation("u_t = u_xx"), Equation("u_tt = u_xx")


def box(size, *periodic):
    return Grid(
        tuple(
            Axis(name, np.linspace(0, 2 * np.pi, size, endpoint=not ring), ring)
            for name, ring in zip("xyz", periodic, strict=False)
        )
    )


def smooth(grid):
    """Has a slope at every wall."""
    total = 0
    for axis, x in zip(grid.axes, grid.coordinates.values(), strict=True):
        total = total + (np.exp(np.sin(x)) if axis.periodic else np.sin(1.3 * x + 0.4) + x / 3)
    return total - 1.5


def rms(values):
    return np.sqrt(np.mean(abs(values) ** 2))


GRIDS = [
    box(256, True),
    box(256, False),
    box(1500, False),
    box(48, True, False),
    box(20, False, True, False),
    Grid((Axis("x", np.linspace(1, 2.5, 200) ** 2, False),)),
]


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("phase", [1.0, np.exp(1j)])
def test_denoising_removes_most_noise_without_bias_and_knows_what_is_left(grid, phase):
    clean = phase * smooth(grid)
    noisy = clean + 0.1 * np.random.default_rng(0).normal(size=(30, *grid.shape))
    result = denoise(noisy, grid, NoiseModel(0.1))
    left = rms(result.values - clean)
    assert left < 0.035
    assert rms(result.values.mean(axis=0) - clean) < 0.01
    assert 0.6 < rms(result.error) / left < 2.2


@pytest.mark.parametrize("grid", GRIDS[:2])
def test_a_low_pass_at_the_signal_band_keeps_the_signal(grid):
    noisy = smooth(grid) + 0.05 * np.random.default_rng(0).normal(size=(20, *grid.shape))
    band = signal_band(noisy, grid, NoiseModel(0.05))
    assert band[0] < 16
    assert rms(low_pass(smooth(grid), grid, band) - smooth(grid)) < 0.003


def test_fine_structure_past_the_wall_modes_is_kept():
    grid = box(1500, False)
    clean = np.sin(400 * grid.coordinates["x"])
    assert rms(denoise(clean, grid, NoiseModel(0.01)).values - clean) < 0.01


def test_clean_data_is_its_own_start():
    grid = GRIDS[0]
    window = Window(np.zeros(1), {"u": smooth(grid)[None, None]})
    start = start_from_data(window, 0, HEAT, grid, {})
    assert np.array_equal(start.values["u"][0], smooth(grid))
    assert (start.perturbed, start.note) == (None, "")


@pytest.mark.parametrize("grid", [GRIDS[0], GRIDS[1], GRIDS[3]])
@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_scattered_gaps_and_a_hole_are_filled(grid, noise):
    rng = np.random.default_rng(0)
    values = smooth(grid) + noise * rng.normal(size=grid.shape)
    values[rng.random(grid.shape) < 0.2] = np.nan
    values[(slice(20, 32),) * len(grid.axes)] = np.nan
    window = Window(np.zeros(1), {"u": values[None, None]})
    start = start_from_data(window, 0, HEAT, grid, {"u": NoiseModel(noise)})
    error = rms(start.values["u"] - smooth(grid))
    assert error < 0.03
    assert error < 2 * rms(start.perturbed["u"] - start.values["u"])
    assert "gaps filled" in start.note


def test_a_missing_frame_is_bridged_in_time():
    grid, times = box(8, True), np.linspace(0, 1, 11)
    clean = np.exp(times)[None, :, None] * np.ones(8)
    holed = np.where(np.arange(11)[:, None] == 5, np.nan, clean)
    np.testing.assert_allclose(bridge_gaps(holed, grid, times), clean, rtol=1e-6)


@pytest.mark.parametrize(("noise", "within"), [(0.0, 1e-6), (0.02, 0.08)])
def test_the_rate_of_a_wave_is_estimated(noise, within):
    grid, times = GRIDS[0], np.arange(9) * 0.1
    angle = grid.coordinates["x"] - times[None, :, None]
    values = np.sin(angle) + noise * np.random.default_rng(0).normal(size=angle.shape)
    start = start_from_data(Window(times, {"u": values}), 0, WAVE, grid, {"u": NoiseModel(noise)})
    error = rms(start.values["u_t"] + np.cos(angle[:, 0]))
    assert error < within
    assert error < 2 * rms(start.perturbed["u_t"] - start.values["u_t"]) < 10 * within


def test_the_doubt_of_a_one_sided_rate_covers_a_curvature_that_noise_hides():
    grid, times = GRIDS[1], np.arange(9) * 0.015
    x, t = grid.coordinates["x"] - 3, times[:, None]
    from_rest = (np.exp(-2 * (x - 2.4 * t) ** 2) + np.exp(-2 * (x + 2.4 * t) ** 2)) / 2
    values = from_rest + 0.025 * np.random.default_rng(0).normal(size=(40, *from_rest.shape))
    start = start_from_data(Window(times, {"u": values}), 0, WAVE, grid, {"u": NoiseModel(0.025)})
    errors, doubts = start.values["u_t"], start.perturbed["u_t"] - start.values["u_t"]
    near = abs(x) < 1.5
    ratios = [rms(e[near]) / rms(d[near]) for e, d in zip(errors, doubts, strict=True)]
    assert max(ratios) < 2.5
    assert np.median(ratios) > 0.4


def test_a_density_stays_non_negative():
    grid = GRIDS[1]
    values = (grid.coordinates["x"] > 3) * np.random.default_rng(0).uniform(0.8, 1.2, 256)
    start = start_from_data(
        Window(np.zeros(1), {"u": values[None, None]}), 0, HEAT, grid, {"u": NoiseModel(0.1)}
    )
    assert min(start.values["u"].min(), start.perturbed["u"].min()) >= 0


@pytest.mark.parametrize("grid", GRIDS[:2])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_density_that_is_zero_within_its_noise_keeps_its_sign(grid, sign):
    x = grid.coordinates["x"]
    noise = 0.05 * np.random.default_rng(0).normal(size=(20, 1, 256))
    pulse = sign * np.exp(-4 * (x - 3) ** 2)
    start = start_from_data(
        Window(np.zeros(1), {"u": pulse + noise}), 0, HEAT, grid, {"u": NoiseModel(0.05)}
    )
    values, other = sign * start.values["u"], sign * start.perturbed["u"]
    assert min(values.min(), other.min()) == 0
    far = abs(x - 3) > 2
    assert values[:, far].mean() < other[:, far].mean() / 3
    assert rms(start.values["u"] - pulse) < 0.015

    dipping = pulse - sign * 0.1 * np.exp(-4 * (x - 5) ** 2) + noise
    start = start_from_data(
        Window(np.zeros(1), {"u": dipping}), 0, HEAT, grid, {"u": NoiseModel(0.05)}
    )
    assert ((sign * start.values["u"]).min(axis=1) < -0.04).all()


def test_data_that_holds_no_start_is_refused():
    grid = box(8, True)
    with pytest.raises(Unsolvable, match="wholly missing"):
        start_from_data(Window(np.zeros(1), {"u": np.full((1, 1, 8), np.nan)}), 0, HEAT, grid, {})
    with pytest.raises(Unsolvable, match="at least 2 frames"):
        start_from_data(Window(np.zeros(1), {"u": np.ones((1, 1, 8))}), 0, WAVE, grid, {})


def test_a_noisy_start_is_bent_to_meet_its_walls():
    grid, times = GRIDS[1], np.arange(9) * 0.1
    clean = np.sin(grid.coordinates["x"]) * np.cos(times)[None, :, None]
    window = Window(times, {"u": clean + 0.05 * np.random.default_rng(0).normal(size=clean.shape)})
    walls = Boundary({"x": False}, {("u", "x"): (Dirichlet(), Dirichlet())})
    start = start_from_data(window, 0, WAVE, grid, {"u": NoiseModel(0.05)}, boundary=walls)
    for state in (start.values, start.perturbed):
        assert max(abs(values[0, [0, -1]]).max() for values in state.values()) < 1e-8
    assert rms(start.values["u"] - clean[:, 0]) < 0.02


def test_a_frame_of_few_points_is_left_as_it_is():
    grid = box(38, False)
    step = np.where(grid.coordinates["x"] > 3, 1.0, 0.1)[None, None]
    start = start_from_data(
        Window(np.zeros(1), {"u": step}), 0, HEAT, grid, {"u": NoiseModel(0.02)}
    )
    assert np.array_equal(start.values["u"], step[:, 0])
    assert rms(start.perturbed["u"] - step) == pytest.approx(0.02, rel=0.3)
