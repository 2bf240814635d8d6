"""The errors of a solution, against published values, closed forms and other libraries."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.examples import CANDIDATES, TRUTH, running_example

UNDER_THE_PROTOCOL = {
    "mse": (0.0371371, 0.755690),
    "nmse": (0.0308492, 0.627739),
    "nmae": (0.128098, 0.660532),
    "nmse_centered": (0.0308492, 0.627739),
    "fmse": (1081.696, 22011.05),
    "rollout": (0.817016, 16.62517),
}
CONVERGED = {
    "mse": (0.0181991, 0.616457),
    "nmse": (0.0173967, 0.589277),
    "nmae": (0.103616, 0.653078),
    "rollout": (0.400380, 13.56205),
    "max_error": (1.25922, 4.02307),
    "correlation": (0.991264, 0.716331),
    "sobolev": (0.142644, 0.840214),
}


@pytest.fixture(scope="module")
def paper():
    metrics = [*UNDER_THE_PROTOCOL, "score"]
    data = running_example(paper=True)
    return xe.evaluate(CANDIDATES, data, truth=TRUTH, metrics=metrics, protocol="paper")


@pytest.fixture(scope="module")
def converged():
    return xe.evaluate(
        CANDIDATES, running_example(), metrics=list(CONVERGED), solver=xe.Solver(rtol=1e-6)
    )


def wave(shift=0.0, *, points=64, mean=0.0):
    t, x = np.linspace(0, 1, 21), np.arange(points) * 2 * np.pi / points
    return xr.DataArray(mean + np.sin(x - t[:, None] - shift), coords={"t": t, "x": x})


@pytest.mark.parametrize("name", UNDER_THE_PROTOCOL)
def test_the_papers_values(paper, name):
    rows = paper[paper.metric == name]
    assert rows.value.tolist() == pytest.approx(UNDER_THE_PROTOCOL[name], rel=5e-6)
    assert set(rows.status) == {"ok"}


def test_the_papers_score(paper):
    rows = paper[paper.metric == "score"]
    assert rows.status.tolist() == ["undefined", "ok"]
    assert rows.value.iloc[1] == pytest.approx(-0.2343, abs=5e-5)


def test_the_protocols_uncertainty_owns_up_to_its_step(paper):
    # ETD1 at this step lies nMAE 0.33 from the converged solution.
    assert (paper[paper.metric == "nmae"].uncertainty > 0.01).all()


@pytest.mark.parametrize("name", CONVERGED)
def test_the_converged_values(converged, name):
    rows = converged[converged.metric == name]
    assert rows.value.tolist() == pytest.approx(CONVERGED[name], rel=2e-5)
    assert set(rows.status) == {"ok"}
    assert (rows.uncertainty < 1e-3 * rows.value).all()


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("mse", "mse"), ("mae", "mae"), ("rmse", "rmse"), ("correlation", "pearson_r")],
)
@pytest.mark.parametrize("by", [(), ("run",), ("t",), ("x", "run")])
def test_against_xskillscore_with_gaps(name, theirs, by):
    xs = pytest.importorskip("xskillscore")
    random = np.random.default_rng(0)
    data = wave().expand_dims(run=3) + random.normal(size=(3, 21, 64))
    predicted = data + random.normal(size=data.shape)
    data = data.where(random.random(data.shape) > 0.1)
    wanted = getattr(xs, theirs)(
        predicted, data, [d for d in data.dims if d not in by], skipna=True
    )
    table = xe.evaluate(predicted, data, metrics=name, by=by, bc="periodic")
    np.testing.assert_allclose(table.value, wanted.transpose(*by).values.ravel(), rtol=1e-10)
    assert table.note.str.contains(f"{int(data.isnull().sum())} missing").all()


def test_correlation_survives_a_huge_mean():
    table = wave(mean=1e8).pdeval.correlation(wave(0.5, mean=1e8))
    assert table.value.item() == pytest.approx(np.cos(0.5), rel=1e-6)


@pytest.mark.parametrize("size", [1e-12, 0.1, 1e12])
def test_correlation_is_blind_to_amplitude(size):
    table = wave().pdeval.correlation(size * wave(0.5))
    assert table.value.item() == pytest.approx(np.cos(0.5), rel=1e-12)


def test_centred_error_ignores_the_mean_that_flatters_nmse():
    table = xe.evaluate(wave(0.5, mean=10), wave(mean=10), metrics=["nmse", "nmse_centered"])
    assert table.value.tolist() == pytest.approx(np.array([1 / 201, 1]) * (2 - 2 * np.cos(0.5)))


@pytest.mark.parametrize("name", ["nmse", "nmae", "nmse_centered", "correlation", "sobolev"])
def test_a_zero_reference_is_undefined(name):
    row = xe.evaluate(wave(), 0 * wave(), metrics=name).iloc[0]
    assert row.status == "undefined"
    assert np.isnan(row.value)
    assert row.note


def test_complex_errors_are_moduli():
    data = np.exp(1j * wave())
    table = xe.evaluate(data * np.exp(0.3j), data, metrics=["nmse", "mae", "max_error"])
    gap = 2 * np.sin(0.15)
    assert table.value.tolist() == pytest.approx([gap**2, gap, gap])


def test_rollout_integrates_on_an_uneven_grid():
    x = np.linspace(0, 1, 400) ** 2
    data = xr.DataArray(np.ones((3, 1)) * x, coords={"t": [0, 1, 2], "x": x})
    assert data.pdeval.rollout(2 * data).value.item() == pytest.approx(1 / 3, rel=1e-4)


@pytest.mark.parametrize(
    ("mode", "band", "width"), [(4, "low", 4), (5, "mid", 8), (13, "high", 20)]
)
def test_fmse_puts_a_mode_in_its_band(mode, band, width):
    data = wave()
    predicted = data + np.cos(mode * data.x)
    for name in ("low", "mid", "high"):
        wanted = 32**2 / width if name == band else 0
        assert data.pdeval.fmse(predicted, band=name).value.item() == pytest.approx(
            wanted, abs=1e-9
        )


@pytest.mark.parametrize(("points", "last"), [(16, 8), (17, 8), (128, 20), (128, 40)])
def test_fmse_is_the_mean_over_numpys_modes_however_few(points, last):
    t, x = np.arange(3.0), np.arange(points) * 2 * np.pi / points
    reference = xr.DataArray(np.sin(x - 0.1 * t[:, None]), coords={"t": t, "x": x})
    error = np.random.default_rng(0).standard_normal(reference.shape)
    found = reference.pdeval.fmse(reference + error, k_max=last, bc="periodic").value.item()
    assert found == pytest.approx(np.mean(abs(np.fft.rfft(error)[:, 1 : last + 1]) ** 2))


def test_fmse_obeys_parseval_in_two_dims():
    random = np.random.default_rng(1)
    coords = {"t": [0, 1], "x": np.arange(12.0), "y": np.arange(10.0)}
    error = xr.DataArray(random.normal(size=(2, 12, 10)), coords=coords)
    error -= error.mean(("x", "y"))
    table = xe.evaluate(1 + error, 1 + 0 * error, metrics=["mse", "fmse"], bc="periodic")
    assert table.value[1] == pytest.approx(table.value[0] * 120**2 / 119)


def test_fmse_sees_no_jump_at_walls():
    x = np.linspace(0, np.pi, 65)
    data = xr.DataArray(np.ones((2, 1)) * x, coords={"t": [0, 1], "x": x})
    high = data.pdeval.fmse(data + np.cos(data.x), band="high", bc="neumann")
    assert high.value.item() < 1e-20


def test_valid_time_of_a_wrong_speed():
    t, x = np.linspace(0, 10, 51), np.arange(32) * np.pi / 16
    data = xr.DataArray(np.sin(x - t[:, None]), coords={"t": t + 7, "x": x})
    table = data.pdeval.valid_time(["u_t = -1.1*u_x", "u_t = -u_x"])
    assert table.value.tolist() == pytest.approx([2 * np.arcsin(0.15) / 0.1, 10], rel=1e-4)
    assert "to the end" in table.note[1]


def test_valid_time_ignores_a_huge_mean():
    t, x = np.linspace(0, 10, 51), np.arange(32) * np.pi / 16
    data, fast = (
        xr.DataArray(1e9 + np.sin(x - speed * t[:, None]), coords={"t": t, "x": x})
        for speed in (1, 1.1)
    )
    wanted = 2 * np.arcsin(0.15) / 0.1
    assert data.pdeval.valid_time(fast).value.item() == pytest.approx(wanted, rel=1e-4)


def test_valid_time_does_not_count_the_noise():
    t, x = np.linspace(0, 10, 51), np.arange(512) * np.pi / 256
    data = xr.DataArray(np.sin(x - t[:, None]), coords={"t": t, "x": x})
    data += np.random.default_rng(2).normal(scale=0.25, size=data.shape)
    assert data.pdeval.valid_time("u_t = -u_x").value.item() == 10


def test_score_names_its_baseline():
    candidates = {"still": "u_t = -0.5*u_x", "rich": "u_t = -0.9*u_x + 0.001*u_xx"}
    table = xe.evaluate(candidates, wave(), metrics=["nmae", "tree_size", "score"])
    wide = table.pivot(index="candidate", columns="metric", values="value")
    gain = -np.log(wide.nmae.rich / wide.nmae.still) / (wide.tree_size.rich - wide.tree_size.still)
    assert wide.score.rich == pytest.approx(gain)
    with pytest.raises(ValueError, match="not among the candidates"):
        wave().pdeval.score(candidates, baseline="poor")
