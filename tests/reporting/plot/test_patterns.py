import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.patches import Rectangle

import xpdeval  # noqa: F401 (for the accessor)

LINEAR = "u_t = -0.85*u - 2*∇²u - ∇⁴u"
HOLES = LINEAR + " - u^2 - u^3"
PIXEL, WAVELENGTH = 1e-8, 8e-8
SCALES = {"x": WAVELENGTH / (2 * np.pi), "t": 1.0}


@pytest.fixture(scope="module")
def spots():
    """Lattices of holes. One frame is smaller than the grid, and one is absent."""
    rng, x = np.random.default_rng(0), np.arange(200) * PIXEL
    k, values = 2 * np.pi / WAVELENGTH, rng.normal(0, 0.2, (2, 2, 200, 200))
    for frame in values.reshape(4, 200, 200):
        for angle in rng.uniform(0, 1) + np.arange(3) * 2 * np.pi / 3:
            frame -= np.cos(k * (np.cos(angle) * x[:, None] + np.sin(angle) * x))
    values[1, 0, 120:], values[1, 1] = np.nan, np.nan
    coords = {"t": [30.0, 40.0], **{dim: (dim, x, {"units": "m"}) for dim in "xy"}}
    attrs = {"coherent": 0, "info_bar_rows": 0}
    return xr.DataArray(values, coords, ("spot", "t", "x", "y"), attrs=attrs)


def panels(figure):
    return [ax for ax in figure.axes if ax.images]


def pixels(ax):
    return ax.images[0].get_array().filled(np.nan).T


def bar(ax):
    (box,) = ax.artists
    return box.size_bar.findobj(Rectangle)[0].get_width(), box.txt_label.get_text()


def ring(ax):
    """The radius at which a 2-D spectrum is strongest."""
    values, (left, right, low, high) = pixels(ax), ax.images[0].get_extent()
    place = (np.array(np.unravel_index(values.argmax(), values.shape)) + 0.5) / values.shape
    return np.hypot(*([left, low] + place * [right - left, high - low]))


def test_each_frame_that_exists_is_shown_with_its_measurement(spots):
    axes = np.reshape(spots.pdeval.plot.patterns().axes, (-1, 4))
    names = ["t = 30, spot = 0", "t = 30, spot = 1", "t = 40, spot = 0"]
    assert [ax.get_title() for ax in axes[:, 0]] == names
    whole, zoom, plane, radial = axes[1]
    np.testing.assert_allclose(pixels(whole), spots[1, 0, :120], atol=3)
    assert (bar(whole), bar(zoom)) == ((pytest.approx(0.2), "200 nm"),) * 2
    found = spots.pdeval.patterns().set_index(["spot", "t", "property"]).value[1, 30, "wavelength"]
    assert radial.get_title() == f"holes, wavelength {found * 1e9:.3g} nm"
    assert radial.lines[1].get_xdata()[0] == pytest.approx(2e-6 * np.pi / found)
    assert ring(plane) == pytest.approx(2e-6 * np.pi / WAVELENGTH, rel=0.06)
    assert len(spots.pdeval.plot.patterns(member=0, at=[40]).axes) == 4
    with pytest.raises(ValueError, match="hold no data"):
        spots.pdeval.plot.patterns(member=1, at=[40])


def test_a_long_series_is_cut_short_and_noise_is_called_noise(spots):
    noise = np.random.default_rng(0).normal(size=(12, 40, 40))
    many = spots[0, 0, :40, :40].drop_vars("t").expand_dims(t=np.arange(12.0)).copy(data=noise)
    figure = many.pdeval.plot.patterns()
    assert len(figure.axes) == 8 * 4
    assert figure.get_suptitle().startswith("8 of the frames")
    assert figure.axes[3].get_title() == "nothing above the noise"


def test_frames_and_runs_have_one_scale_and_no_run_is_tiled(spots):
    laws = {"$holes$": HOLES, "linear": LINEAR}
    figure = spots.pdeval.plot.frames(laws, scales=SCALES, at=[40], spectra=True)
    data, holes, linear, *spectra = panels(figure)
    assert len({(ax.get_xlim(), ax.get_ylim(), bar(ax)) for ax in (data, holes, linear)}) == 1
    assert np.ptp(data.get_xlim()) == pytest.approx(20e6 * WAVELENGTH, rel=0.05)
    assert bar(data) == (pytest.approx(0.5), "500 nm")
    assert [ring(ax) for ax in spectra] == pytest.approx([2e-6 * np.pi / WAVELENGTH] * 3, rel=0.1)
    run = pixels(holes)
    assert np.isfinite(run).all()
    shifted = [np.corrcoef(run[n:].ravel(), run[:-n].ravel())[0, 1] for n in range(24, 130)]
    assert max(shifted) < 0.7
    remarks = [[text.get_text() for text in ax.texts] for ax in (holes, linear)]
    assert remarks == [[], ["formed no pattern"]]
    assert not holes.title.get_parse_math()


def test_zoom_takes_a_factor_or_a_box_and_windows_hold_data(spots):
    laws = {"holes": HOLES, "net": -spots}
    box = {"x": slice(0.195e-6, 0.795e-6), "y": slice(None, 0.495e-6)}
    data, run, net = panels(spots.pdeval.plot.frames(laws, scales=SCALES, at=[30], zoom=box))
    np.testing.assert_allclose(pixels(data), spots[0, 0].sel(box), atol=1e-6)
    np.testing.assert_allclose(pixels(net), -pixels(data).clip(-9, 9), atol=1e-6)
    assert pixels(run).shape == (60, 50)
    holed = spots.where(abs(spots.y - 1e-6) > 0.1e-6).isel(x=slice(90))
    figure = holed.pdeval.plot.solutions(HOLES, scales=SCALES, member=1, zoom=3)
    data, run = panels(figure)
    assert pixels(data).shape[0] == 30
    assert np.isfinite(pixels(data)).all()


def test_an_animation_plays_the_same_windows(spots):
    small = spots[0, :, :80, :80]
    movie = small.pdeval.plot.animation(HOLES, scales=SCALES)
    movie.to_jshtml()
    data = panels(plt.gcf())[0]
    np.testing.assert_allclose(pixels(data), small[1], atol=1e-6)
    assert data.get_ylabel() == "t = 40"


def test_a_run_has_the_variance_of_the_data_in_its_spectrum(spots):
    data, run = spots[0].pdeval.plot.spectra(HOLES, scales=SCALES).lines
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in (data, run)]
    assert areas == pytest.approx([1.5, 1.5], rel=0.15)


def test_in_one_dimension_a_curve_ends_with_its_box():
    x = np.arange(1024) * np.pi / 4
    wave = xr.DataArray(0.6 * np.cos(x)[None], {"t": [60.0], "x": x}, ("t", "x"))
    figure = wave.pdeval.plot.frames("u_t = -0.7*u - 2*u_xx - u_xxxx - u^3")
    assert np.isfinite(figure.axes[0].lines[1].get_ydata()).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("zoom", [0.5, "2", {"z": slice(0, 1)}, {"x": (0, 1)}, {"x": slice(1, 2)}])
def test_a_bad_zoom_is_refused(spots, zoom):
    with pytest.raises(ValueError, match="zoom="):
        spots.pdeval.plot.frames(HOLES, scales=SCALES, zoom=zoom)


def test_a_trajectory_has_no_zoom(heat):
    with pytest.raises(ValueError, match="no trajectory"):
        heat.pdeval.plot.frames("u_t = u_xx", zoom=2)
