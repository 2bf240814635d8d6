import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.simulation.surrogate import Surrogate, storage

torch = pytest.importorskip("torch")
pytest.importorskip("neuralop")
safetensors = pytest.importorskip("safetensors.numpy")

X = np.arange(64) * 2 * np.pi / 64
T = np.linspace(0, 2, 11)
TINY = {"steps": 2, "modes": 4, "width": 4, "layers": 1}


def drifting_waves(members, seed, t=T):
    """Closed-form solutions of u_t = -0.5*u_x + 0.05*u_xx."""
    rng = np.random.default_rng(seed)
    k = np.arange(1, 4)[:, None, None]
    size, phase = rng.uniform(0.3, 1, (2, members, 3, 1, 1))
    waves = size * np.exp(-0.05 * k**2 * t[:, None])
    waves = waves * np.sin(k * (X - 0.5 * t[:, None]) + 9 * phase)
    return xr.DataArray(waves.sum(axis=1), {"t": t, "x": X}, ("run", "t", "x"), name="c")


@pytest.fixture(scope="module")
def surrogate():
    return Surrogate.fit(drifting_waves(20, 0), steps=200, modes=6, width=8, layers=1)


def test_it_predicts_new_starts_about_as_well_as_its_held_out_error_says(surrogate):
    exact = drifting_waves(4, 1)
    predicted = surrogate(exact.isel(t=0), T)
    error = ((predicted - exact) ** 2).sum(["run", "x"]) / (exact**2).sum(["run", "x"])
    assert predicted.name == "c" and predicted.dims == exact.dims
    assert error[0] == 0 and error.max() < 5e-3
    assert 0.1 < error[-1] / surrogate.error[-1] < 10
    assert surrogate.error[1] < surrogate.error[-1]


def test_it_gives_times_between_its_steps(surrogate):
    t = np.array([0, 0.07, 0.5, 1.33])
    exact = drifting_waves(1, 2, t).squeeze("run")
    np.testing.assert_allclose(surrogate(exact.isel(t=0), t + 5), exact, atol=0.08)


@pytest.mark.parametrize(
    ("change", "feature"),
    [
        (lambda u: 4 * u, "amplitude"),
        (lambda u: u + 1, "mean"),
        (lambda u: np.sin(12 * u.x) + 0 * u, "typical wavenumber"),
        (lambda u: u + 0.08 * np.sin(5 * u.x), "unseen modes"),
    ],
)
def test_distance_names_what_is_new(surrogate, change, feature):
    start = drifting_waves(1, 3).isel(t=0, run=0)
    assert surrogate.distance(start) < 0.25
    distance = surrogate.distance(change(start))
    assert distance > 0.25 and distance.feature == feature


def test_training_is_seeded_and_leaves_the_global_generator_alone():
    data, before = drifting_waves(3, 0), torch.get_rng_state()
    first, again, other = (Surrogate.fit(data, seed=s, **TINY).error for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert torch.equal(before, torch.get_rng_state())


def test_a_saved_surrogate_gives_the_same_trajectory(surrogate, tmp_path):
    surrogate.save(tmp_path / "s.safetensors")
    loaded, start = Surrogate.load(tmp_path / "s.safetensors"), drifting_waves(2, 4).isel(t=0)
    xr.testing.assert_identical(loaded(start, T), surrogate(start, T))
    xr.testing.assert_identical(loaded.error, surrogate.error)
    assert [path.name for path in tmp_path.iterdir()] == ["s.safetensors"]


def test_one_trajectory_of_a_complex_system_with_walls_in_two_dims(tmp_path):
    t, x, y = (
        xr.DataArray(np.linspace(0, 1, n), dims=d) for d, n in zip("txy", (12, 9, 10), strict=True)
    )
    data = xr.Dataset({"a": np.exp(-t) * x * y, "b": np.exp(1j * t) * (x + y)})
    data = data.assign_coords(t=t, x=x, y=y)
    Surrogate.fit(data, **TINY).save(tmp_path / "s")
    loaded = Surrogate.load(tmp_path / "s")
    run = loaded(data.isel(t=0), t.values)
    assert run.b.dtype == complex and run.a.shape == (12, 9, 10)
    xr.testing.assert_allclose(run.isel(t=0), data.isel(t=0))
    np.testing.assert_array_equal(loaded.held_out.b[0], data.b[-3:])


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\x55" + b[-8:], bytes.upper],
    ids=["empty", "cut short", "one byte", "garbled"],
)
def test_a_damaged_file_is_refused(surrogate, tmp_path, damage):
    path = tmp_path / "s"
    surrogate.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        Surrogate.load(path)


def test_other_files_are_refused(surrogate, tmp_path, monkeypatch):
    safetensors.save_file({"w": np.zeros(2)}, tmp_path / "other")
    with pytest.raises(ValueError, match="did not write it"):
        Surrogate.load(tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "_VERSION", 2)
        surrogate.save(tmp_path / "newer")
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        Surrogate.load(tmp_path / "newer")


# Users hold files like this one. It is never rewritten: a new format gets a file of its own.
FORMAT_1 = Path(__file__).with_name("format-1.safetensors")


def test_a_file_of_format_1_predicts_what_it_did_when_it_was_saved():
    loaded = Surrogate.load(FORMAT_1)
    end = loaded(loaded.held_out.isel(t=0, member=0), [0, 0.5, 1]).isel(t=-1, x=1, y=[0, 5])
    np.testing.assert_allclose(end.a, [-0.0733, 0.28653], atol=1e-3)
    np.testing.assert_allclose(end.b, [0.6492 + 0.09177j, 1.96823 - 0.26404j], atol=1e-3)
    assert loaded.distance(3 * loaded.held_out).item() == pytest.approx(3.3955, abs=1e-3)


def test_save_still_writes_format_1(tmp_path):
    from safetensors import safe_open

    def contents(path):
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
        arrays = {k: (v.dtype, v.tolist()) for k, v in safetensors.load_file(path).items()}
        return metadata["version"], json.loads(metadata["xpdeval.surrogate"]), arrays

    Surrogate.load(FORMAT_1).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(FORMAT_1)


def test_bad_input_says_what_to_do(surrogate):
    data = drifting_waves(3, 0)
    with pytest.raises(FieldError, match=r"\.interp\(x="):
        surrogate(data.isel(t=0, x=slice(None, None, 2)), T)
    with pytest.raises(FieldError, match="one frame"):
        surrogate(data, T)
    with pytest.raises(ValueError, match="at most"):
        surrogate(data.isel(t=0), [0, 1e9])
    with pytest.raises(FieldError, match="evenly spaced"):
        Surrogate.fit(data.drop_isel(t=3))
    with pytest.raises(FieldError, match="missing"):
        Surrogate.fit(data.where(data < 1))
    with pytest.raises(ValueError, match="device='cpu'"):
        Surrogate.fit(data, device="abacus")
