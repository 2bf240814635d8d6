"""Each member is judged by its own noise, and `noise=` replaces the estimate."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import xpdeval as xe
from xpdeval.evaluation.setting import Setting

LAW = "u_t = -u_x + 0.1*u_xx"


def wave(frames=41, points=64):
    x, t = np.arange(points) * 2 * np.pi / points, np.arange(frames) * 0.05
    values = np.exp(-0.1 * t[:, None]) * np.sin(x - t[:, None])
    return xr.DataArray(values, coords={"t": t, "x": x})


def noisy(u, size, seed=0):
    return u + size * xr.DataArray(np.random.default_rng(seed).standard_normal(u.shape), u.coords)


def ensemble(levels):
    return xr.concat([noisy(wave(), level, seed) for seed, level in enumerate(levels)], "run")


def model_of(data, **options):
    return Setting(data, **options).observations.noise_models["u"]


@pytest.mark.parametrize("bc", ["periodic", "data"])
def test_a_member_scores_as_it_does_alone(bc):
    runs, metrics = ensemble([0.003, 0.1]), ["nmse", "segment_nmse", "chi2", "valid_time"]
    together = xe.evaluate(LAW, runs, metrics=metrics, bc=bc)
    for number in range(2):
        alone = xe.evaluate(LAW, runs[number], metrics=metrics, bc=bc)
        own = together[together.run == number]
        np.testing.assert_allclose(own[["value", "expected"]], alone[["value", "expected"]], 0.05)


def test_residual_floors_follow_the_member():
    rows = xe.evaluate(LAW, ensemble([0.01, 0.1]), metrics=["weak_residual", "residual_nmse"])
    assert (rows.value / rows.expected).between(0.4, 2.5).all()


@pytest.mark.parametrize("usual", [0, 0.02])
def test_a_loud_member_beyond_the_sample_is_found(usual):
    levels = [usual] * 11 + [0.08]
    np.testing.assert_allclose(model_of(ensemble(levels)).levels, levels, 0.1, 1e-9)


def test_members_with_like_noise_share_a_model():
    assert not model_of(ensemble([0.05] * 12)).members


def test_members_keep_their_noise_on_dask():
    runs = ensemble([0.01, 0.1, 0.03])
    lazy = runs.chunk(run=2, t=15)
    eager, chunked = (xe.evaluate(LAW, data, metrics="nmse") for data in (runs, lazy))
    np.testing.assert_allclose(chunked[["value", "expected"]], eager[["value", "expected"]], 1e-6)
    np.testing.assert_allclose(lazy.pdeval.simulate(LAW), runs.pdeval.simulate(LAW), atol=1e-4)


@pytest.mark.parametrize("share", [0.03, 0.15, 0.4])
def test_gaps_are_not_noise(share):
    u = wave() + wave() ** 3
    model = Setting(u.where(np.random.default_rng(0).random(u.shape) > share)).observations.probe
    assert not model.noisy
    assert not model.hidden_noise


@pytest.mark.parametrize("frames", [4, 5, 8])
def test_correlated_noise_in_few_frames(frames):
    z = gaussian_filter(np.random.default_rng(1).standard_normal((frames, 128)), (0, 2))
    model = model_of(wave(frames, 128) + 0.07 * z / z.std())
    assert model.correlated
    assert abs(model.level**2 / 0.07**2 - 1) < 2 * model.doubt < 1.5


def test_proportional_noise_on_few_points():
    u = np.exp(3 * wave(8, 20))
    model = model_of(noisy(u, 0.2 * u))
    np.testing.assert_allclose(model.std(np.array([5.0, 15.0])), [1, 3], 0.3)


def test_doubt_grows_as_values_get_fewer():
    few, many = (model_of(noisy(wave(*shape), 0.1)).doubt for shape in ((6, 16), (41, 64)))
    assert few > np.sqrt(2 / 96) > many


def test_chi2_is_in_units_of_the_stated_noise():
    clean = wave()
    data = noisy(clean, 0.05)
    rows = xe.evaluate(clean, data, metrics="chi2", noise=0.1)
    assert rows.value[0] == pytest.approx(float(((data - clean) ** 2).mean()) / 0.01)
    assert "as given: 0.1" in rows.note[0]


@pytest.mark.parametrize("noise", [None, xr.DataArray([0, 0.05], dims="run")])
def test_an_exact_member_has_no_chi2(noise):
    rows = xe.evaluate(LAW, ensemble([0, 0.05]), metrics=["chi2", "nmse"], noise=noise)
    assert rows.status.tolist() == ["undefined", "ok", "ok", "ok"]
    assert rows.value[1] == pytest.approx(1, abs=0.15)
    assert rows.value[2] < 1e-12


def test_every_form_of_noise_agrees():
    data = noisy(wave(), 0.05)
    bars = xr.full_like(data, 0.07)
    for given, noise in [
        (data, {"u": 0.07}),
        (data.rename("c"), {"c": 0.07}),
        (data, bars.T[::-1]),
        (data, bars.isel(t=0, drop=True)),
        (data.assign_coords(sd=bars), "sd"),
        (xr.Dataset({"u": data, "u_sd": bars}).chunk(t=10), "u_sd"),
    ]:
        observed = Setting(given, noise=noise).observations
        assert observed.noise == {"u": pytest.approx(0.07)}


def test_zero_means_exact():
    data = noisy(wave(), 0.01)
    run = data.pdeval.simulate("u_t = -u", noise=0)
    np.testing.assert_allclose(run[0], data[0], atol=1e-12)


def test_a_field_without_bars_keeps_its_estimate():
    data = xr.Dataset({"u": noisy(wave(), 0.05), "v": noisy(wave(), 0.02, 1)})
    found = Setting(data.assign(u_sd=0.1 + 0 * data.u), noise="u_sd").observations.noise
    assert found == {"u": pytest.approx(0.1), "v": pytest.approx(0.02, 0.1)}


def test_bars_from_replicates_are_smoothed_and_keep_their_members_level():
    u, rng = xr.concat([2 + wave()] * 2, "run"), np.random.default_rng(0)
    sizes = 0.05 * u * xr.DataArray([1, 3], dims="run")
    bars = (sizes * np.sqrt(rng.chisquare(2, u.shape) / 2)).where(rng.random(u.shape) > 0.03, 0)
    model, values = model_of(noisy(u, sizes), noise=bars), np.linspace(1.2, 2.8, 9)
    for number, factor in enumerate([1, 3]):
        np.testing.assert_allclose(model.member(number).std(values), 0.05 * factor * values, 0.2)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (-1, "0 or more"),
        (np.ones(3), "standard deviation"),
        ("sd", "no variable or coordinate"),
        ({"v": 1}, "must be fields"),
        (wave(), "negative"),
        (abs(wave(5)), "other points of t"),
    ],
)
def test_bad_noise_is_refused(noise, message):
    with pytest.raises(ValueError, match=message):
        xe.evaluate(LAW, wave(), noise=noise)


def test_a_column_of_error_bars_serves_every_entry_point(tmp_path, capsys):
    from xpdeval.cli import main

    data, path = noisy(wave(11, 32), 0.02), tmp_path / "assay.csv"
    xr.Dataset({"density": data, "density_sd": 0.03 + 0 * data}).to_dataframe().to_csv(path)
    opened = xe.open_field(path)
    assert opened.name == "density"
    np.testing.assert_allclose(opened.density_sd, 0.03)
    main(["evaluate", str(path), "-e", LAW, "--metrics", "chi2", "--noise", "density_sd"])
    assert "as given: 0.03" in " ".join(capsys.readouterr().out.split())
    rows = xe.generalize(LAW, opened, reference=data, noise="density_sd", metrics="nmse")
    assert (rows.status == "ok").all()
