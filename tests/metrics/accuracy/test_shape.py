import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.optimize import linprog

import xpdeval  # noqa: F401


def frames(values, **axes):
    return xr.DataArray([values, values], coords={"t": [0, 1], **axes})


def bump(*offsets, width=0.02):
    return np.exp(-sum(((d + 0.5) % 1 - 0.5) ** 2 for d in offsets) / (2 * width**2))


@pytest.mark.parametrize("order", [0, 1, 2, 4])
@pytest.mark.parametrize("seminorm", [False, True])
def test_sobolev_of_single_modes(order, seminorm):
    x = np.arange(64) * np.pi / 32
    data = frames(np.sin(2 * x), x=x)
    orders = np.arange(order if seminorm else 0, order + 1)
    wanted = 0.1 * np.sqrt(np.sum(25.0**orders) / np.sum(4.0**orders))
    table = data.pdeval.sobolev(data + 0.1 * np.cos(5 * data.x), order=order, seminorm=seminorm)
    assert table.value.item() == pytest.approx(wanted)


def test_sobolev_between_walls_in_two_dims():
    x, y = np.linspace(0, 1, 201), np.linspace(0, 2, 151)
    data = frames(1 + x[:, None] + y, x=x, y=y)
    table = data.pdeval.sobolev(data + data.x * data.y, relative=False)
    assert table.value.item() == pytest.approx(np.sqrt(8 / 9 + 8 / 3 + 2 / 3), rel=1e-4)


def test_sobolev_makes_no_jump_of_a_mask():
    x = np.arange(256) * np.pi / 128
    data = frames(np.sin(x), x=x)
    table = data.where(abs(data.x - 2) > 0.3).pdeval.sobolev(data + 1, seminorm=True, bc="periodic")
    assert table.value.item() < 1e-10


def test_sobolev_of_noise_is_unresolved():
    t, x = np.linspace(0, 1, 30), np.arange(512) * np.pi / 256
    clean = xr.DataArray(np.sin(x - t[:, None]), coords={"t": t, "x": x})
    noisy = clean + np.random.default_rng(0).normal(scale=0.05, size=clean.shape)
    assert noisy.pdeval.sobolev(clean).status.item() == "unresolved"
    assert noisy.pdeval.sobolev(clean, order=0).status.item() == "ok"


@pytest.mark.parametrize("order", [1, 2, 3.5])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("bc", "centre"), [("periodic", 0.4), ("periodic", 0.98), ("neumann", 0.4)]
)
def test_a_bump_moved_by_d_scores_d(order, sign, bc, centre):
    x = np.arange(400) / 400
    data, moved = (frames(sign * bump(x - centre - d), x=x) for d in (0, 0.0412))
    table = data.pdeval.wasserstein(3 * moved, order=order, bc=bc)
    assert table.value.item() == pytest.approx(0.0412, rel=2e-3)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shift", [(0.1, 0.0), (0.06, -0.08), (0.06, 0.0, 0.08)])
def test_a_translation_scores_its_length_in_more_dims(order, shift):
    points = np.arange(48 if len(shift) == 2 else 20) / (48 if len(shift) == 2 else 20)
    axes = dict.fromkeys("xyz"[: len(shift)], points)
    mesh = np.ix_(*axes.values())
    data = frames(bump(*(c - 0.95 for c in mesh), width=0.06), **axes)
    moved = frames(
        bump(*(c - 0.95 - d for c, d in zip(mesh, shift, strict=True)), width=0.06), **axes
    )
    table = data.pdeval.wasserstein(moved, order=order, bc="periodic")
    assert table.value.item() == pytest.approx(0.1, rel=0.02)


def test_wasserstein_on_a_line_is_scipys():
    random = np.random.default_rng(1)
    x = ("x", np.arange(50.0), {"cell_centred": 1})
    first, second = random.random((2, 50))
    table = frames(first, x=x).pdeval.wasserstein(frames(second, x=x), bc="neumann")
    assert table.value.item() == pytest.approx(
        stats.wasserstein_distance(x[1], x[1], first, second)
    )


def test_wasserstein_on_a_circle_is_the_linear_programs():
    random, size = np.random.default_rng(2), 16
    x = np.arange(size, dtype=float)
    first, second = random.dirichlet(np.full(size, 0.3), 2)
    distances = np.minimum(abs(x - x[:, None]), size - abs(x - x[:, None]))
    marginals = np.vstack([np.kron(np.eye(size), np.ones(size)), np.tile(np.eye(size), size)])
    best = linprog(distances.ravel(), A_eq=marginals, b_eq=np.concatenate([first, second]))
    table = frames(first, x=x).pdeval.wasserstein(frames(second, x=x), bc="periodic")
    assert table.value.item() == pytest.approx(best.fun)


def test_an_empty_prediction_is_as_far_as_can_be():
    x = np.arange(100) / 100
    data = frames(bump(x - 0.5), x=x)
    assert data.pdeval.wasserstein(0 * data, bc="periodic").value.item() == pytest.approx(0.5)


@pytest.mark.parametrize("order", [-1, 0.5, 1.25])
@pytest.mark.parametrize("bc", ["periodic", "neumann"])
def test_sobolev_of_any_real_order(order, bc):
    x = np.arange(32) * np.pi / 16 if bc == "periodic" else np.linspace(0, 2 * np.pi, 33)
    data = frames(np.cos(2 * x)[:, None] * np.cos(x), x=x, y=x)
    guess = data + 0.1 * np.cos(5 * data.x) * np.cos(data.y)
    for seminorm, ratio in ((False, 27 / 6), (True, 26 / 5)):
        table = data.pdeval.sobolev(guess, order=order, seminorm=seminorm, bc=bc)
        assert table.value.item() == pytest.approx(0.1 * ratio ** (order / 2))
    norm = data.pdeval.sobolev(guess, order=order, relative=False, bc=bc).value.item()
    assert norm == pytest.approx(0.1 * np.pi * 27 ** (order / 2))
    holed = data.where(abs(data.x - 2) > 0.3).pdeval.sobolev(guess, order=order, bc=bc)
    assert holed.status.item() == "undefined"
