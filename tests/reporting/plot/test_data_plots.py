import dask
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.axes import Axes

import xpdeval as xe
from xpdeval.examples import running_example
from xpdeval.reporting.plot import samples, view

TRUTH, FAST = "u_t = 0.5*u_xx", "u_t = u_xx"


def pictures(figure):
    return [image.get_array().filled(np.nan).T for ax in figure.axes for image in ax.images]


def words(figure):
    return [text.get_text() for text in figure.findobj(plt.Text)]


def wave(heat, rate):
    return np.outer(np.exp(-rate * heat.t), np.sin(heat.x))


def test_solutions_stand_side_by_side_on_one_scale_with_units(heat):
    figure = heat.pdeval.plot.solutions({"fast": FAST, "net": 1.1 * heat})
    expected = [heat.values, wave(heat, 1), 1.1 * heat.values]
    np.testing.assert_allclose(pictures(figure), expected, atol=1e-5)
    assert len({ax.images[0].get_clim() for ax in figure.axes[:3]}) == 1
    assert {"t (s)", "x (cm)", "T (K)", "data", "fast", "net"} <= set(words(figure))


def test_errors_residuals_and_their_curve_match_the_closed_form(heat):
    error = np.abs(wave(heat, 1) - heat.values)
    figure = heat.pdeval.plot.errors(FAST)
    np.testing.assert_allclose(pictures(figure)[0], error, atol=1e-5)
    (curve,) = [line for ax in figure.axes for line in ax.lines]
    assert curve.get_ydata()[-1] == pytest.approx(heat.pdeval.rollout(FAST).value.item(), rel=1e-4)
    residual = pictures(heat.pdeval.plot.residuals(FAST))[0]
    np.testing.assert_allclose(residual, 0.5 * np.abs(heat), atol=1e-5)
    modes = pictures(heat.pdeval.plot.fourier_error(FAST, k_max=3))[0]
    assert modes.shape == (21, 3)
    np.testing.assert_allclose(modes[:, 0], (error**2).mean(axis=1), atol=1e-6)
    line = heat.pdeval.plot.rollout(FAST).lines[0]
    relative = np.sqrt((error**2).mean(axis=1)) / float(heat.std())
    np.testing.assert_allclose(line.get_ydata()[1:], relative[1:], rtol=0.05)


def test_a_spectrum_holds_the_variance_at_the_waves_wavenumber(heat):
    k, density = heat.pdeval.plot.spectra(FAST).lines[0].get_data()
    assert k[density.argmax()] == pytest.approx(1)
    assert density.sum() == pytest.approx(float(heat.var("x").mean()))


def test_other_starts_and_horizons_are_solved_beside_the_truth(heat):
    figure = heat.pdeval.plot.starts(FAST, ["sin(2*x)"], truth=TRUTH)
    expected = [np.outer(np.exp(-rate * heat.t), np.sin(2 * heat.x)) for rate in (2, 4)]
    np.testing.assert_allclose(pictures(figure), expected, atol=1e-5)
    assert {"truth", "t (s)", "T (K)"} <= set(words(figure))
    (alone,) = pictures(heat.pdeval.plot.horizon(FAST, 5))
    np.testing.assert_allclose(alone[-1], np.exp(-5) * np.sin(heat.x), atol=1e-5)
    seen, _ = pictures(heat.pdeval.plot.horizon(FAST, 1))
    np.testing.assert_allclose(seen, heat[:11])


def test_a_blow_up_is_named_and_leaves_the_scale_alone(heat):
    figure = heat.pdeval.plot.solutions({"boom": "u_t = u^2"})
    assert any(text.startswith("diverged from t = ") for text in words(figure))
    assert np.isnan(pictures(figure)[1][-1]).all() and not figure.axes[1].lines
    assert figure.axes[1].images[0].get_clim() == pytest.approx((-1, 1), abs=0.03)


def test_where_noise_decides_the_run_the_horizon_is_drawn():
    u = running_example(64, 2, duration=0.1)
    law = "u_t = -u*u_x - u_xx - u_xxxx"
    long = xe.simulate(law, u[0], np.arange(0, 200, 0.5))
    noisy = long + 0.1 * np.random.default_rng(0).standard_normal(long.shape)
    (line,) = noisy.pdeval.plot.solutions(law).axes[1].lines
    table = noisy.pdeval.nmse(law, by="t")
    assert line.get_xdata()[0] == pytest.approx(
        table.t[table.status == "unresolved"].min(), rel=0.2
    )


@pytest.mark.parametrize("name", ["solutions", "frames", "rollout", "spectra", "coefficients"])
@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text(heat, awkward_names, name):
    figure = getattr(heat.pdeval.plot, name)(dict.fromkeys(awkward_names, FAST)).figure
    figure.draw_without_rendering()
    named = [
        t for t in figure.findobj(plt.Text) if t.get_text().startswith(("_hidden_", "$\\frac"))
    ]
    assert len(named) == 2 and not any(text.get_parse_math() for text in named)


def test_ax_is_one_axes_a_list_or_one_to_divide(heat):
    figure, axes = plt.subplots(1, 4)
    plot = heat.pdeval.plot
    assert plot.rollout(FAST, ax=axes[0]) is axes[0]
    assert plot.solutions(FAST, ax=axes[1:3]) is figure and axes[2].images
    assert plot.solutions(FAST, ax=axes[3]) is figure and len(pictures(figure)) == 4
    assert plt.get_fignums() == [figure.number]
    with pytest.raises(ValueError, match="Pass 2 Axes"):
        plot.solutions(FAST, ax=axes[:3])


def test_members_dates_and_few_frames(heat):
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(heat.t.values, "h")
    both = xr.concat([heat, 2 * heat], pd.Index(["a", "b"], name="well")).assign_coords(t=dates)
    plot = both[:, ::5].pdeval.plot
    figure = plot.solutions(TRUTH, member={"well": "b"}, time_unit="h")
    np.testing.assert_allclose(figure.axes[0].lines[-1].get_ydata(), 2 * heat[-1], atol=1e-5)
    assert "t = 2 h" in words(figure) and "well = b" in figure.axes[0].get_title()
    assert plot.rollout(FAST, time_unit="h").get_xlabel() == "t (h since 2024-03-01)"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"member": 1}, "member="), ({"variable": "v"}, "choose from"), ({"at": [9]}, "from 0 to 2")],
)
def test_a_wrong_choice_is_refused(heat, options, cause):
    with pytest.raises(ValueError, match=cause):
        heat.pdeval.plot.solutions(FAST, **options)


def test_a_complex_field_shows_its_modulus_or_a_part(heat):
    psi = np.exp(1j * (heat.x - heat.t)).transpose("t", "x")
    figure = psi.pdeval.plot.solutions("u_t = 1j*u_xx")
    assert "|u|" in words(figure)
    np.testing.assert_allclose(pictures(figure), 1, atol=1e-5)
    real = pictures(psi.pdeval.plot.solutions("u_t = 1j*u_xx", part="real"))[1]
    np.testing.assert_allclose(real, psi.real, atol=1e-5)


@pytest.fixture(scope="module")
def plane(heat):
    y = xr.DataArray(np.arange(12) * np.pi / 6, dims="y")
    return heat[::2] * np.cos(y.assign_coords(y=y) - 1)


def test_frames_are_not_transposed_and_images_are_the_right_way_up(plane):
    figure = plane.pdeval.plot.frames(TRUTH, at=[0, 1])
    np.testing.assert_allclose(pictures(figure)[3], plane.sel(t=1), atol=1e-5)
    assert not figure.axes[0].yaxis_inverted()
    image = plane.assign_coords(y=("y", plane.y.values * 1e-6, {"units": "m", "positive": "down"}))
    ax = image.pdeval.plot.frames(image, at=0).axes[0]
    assert ax.yaxis_inverted() and ax.images[0].origin == "lower"


def test_one_time_is_drawn_side_by_side(plane):
    panels = plane.pdeval.plot.frames({"a": TRUTH, "b": plane}, at=1).axes[:3]
    assert [ax.get_title() for ax in panels] == ["data", "a", "b"]
    assert {ax.get_subplotspec().rowspan.start for ax in panels} == {0}


def test_a_system_in_a_volume_shows_each_fields_middle_plane(plane):
    z = xr.DataArray(np.arange(8) * np.pi / 4, dims="z")
    volume = plane[::2] * np.cos(z.assign_coords(z=z))
    data = xr.Dataset({"a": volume, "b": 2 * volume})
    figure = data.pdeval.plot.solutions("a_t = -0.5*a; b_t = -a", at=2)
    middle = volume.isel(t=-1, z=4)
    np.testing.assert_allclose(
        pictures(figure), [middle, middle, 2 * middle, 2 * middle], atol=1e-5
    )
    assert "z = 3.142" in words(figure)


def test_an_animation_plays_every_frame(plane, tmp_path):
    image = pytest.importorskip("PIL.Image")
    movie = plane[::2].pdeval.plot.animation(TRUTH)
    movie.save(tmp_path / "movie.gif", writer="pillow", dpi=30)
    with image.open(tmp_path / "movie.gif") as saved:
        assert saved.n_frames == 6
    np.testing.assert_allclose(pictures(plt.gcf())[1], plane[-1], atol=1e-5)


def test_chunked_data_is_read_in_blocks_and_gives_the_same_picture(heat, monkeypatch):
    monkeypatch.setattr("xpdeval.study.stream.plan._BLOCK_POINTS", 4 * 32)
    monkeypatch.setattr(view, "_MOST_FRAMES_1D", 11)
    chunked = heat.chunk(t=3)
    shown = chunked.pdeval.plot._view(FAST, {})
    assert shown.study.run(
        shown.study.candidates[0]
    )  # The probe and the pass are not measured here.
    sizes = []

    def counting(graph, keys, **options):
        results = dask.get(graph, keys)
        sizes.append(sum(np.size(a) for a in dask.core.flatten(results)))
        return results

    with dask.config.set(scheduler=counting):
        errors = samples.sampled(shown, "u")[1].errors
    assert len(sizes) == 3 and max(sizes) <= 16 * 32
    np.testing.assert_allclose(errors, np.abs(wave(heat, 1) - heat.values)[::2], atol=1e-5)
    residual = pictures(chunked.pdeval.plot.residuals(FAST))[0]
    np.testing.assert_allclose(residual, 0.5 * np.abs(heat[::2]), atol=1e-5)


def test_gaps_and_uneven_points_between_walls(heat):
    gappy = heat.isel(x=[0, 1, 2, 3, 5, 6, 8, 9, 10, 12, 13, 15, 16]).copy()
    gappy[5], gappy[8, 4] = np.nan, np.nan
    for name in ("solutions", "errors", "fourier_error", "spectra", "rollout"):
        drawn = getattr(gappy.pdeval.plot, name)(FAST, bc="dirichlet")
        drawn.figure.draw_without_rendering()
    assert isinstance(drawn, Axes)
    assert np.flatnonzero(np.isnan(drawn.lines[0].get_ydata()[1:])).tolist() == [4]


def test_the_true_laws_spectrum_lies_on_that_of_noisy_data(heat):
    noisy = heat + 0.05 * np.random.default_rng(0).standard_normal(heat.shape)
    data, run = noisy.pdeval.plot.spectra("u_t = 0.5*u_xx", bc="periodic").lines
    assert run.get_ydata()[4:].mean() == pytest.approx(data.get_ydata()[4:].mean(), rel=0.3)


def test_a_few_sensors_get_a_trace_each(heat):
    rod, law = heat.isel(x=slice(2, 12, 2)), "u_t = 0.5*u_xx"
    ax = rod.pdeval.plot.solutions(law).axes[0]
    assert ax.get_xlabel() == "t (s)" and not ax.images
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines[1::2]], rod.T, atol=0.01)
    assert len(rod.pdeval.plot.errors(law).axes[0].lines) == 5
