import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

from xpdeval.fields.describe import describe
from xpdeval.fields.errors import FieldError
from xpdeval.fields.preparation import denoise, level, mask, normalize, register, regrid


def field(formula, **coords):
    return xr.DataArray(formula(*np.meshgrid(*coords.values(), indexing="ij")), coords, name="u")


def ripples(t, x, y):
    return np.sin(2.5 * x + t) * np.cos(3 * y)


def images(shifts, noise=0.0, size=96):
    rng = np.random.default_rng(0)
    scene = np.fft.fft2(ndimage.gaussian_filter(rng.normal(size=(192, 192)), 2.5, mode="wrap"))
    frames = np.array([np.fft.ifft2(ndimage.fourier_shift(scene, s)).real for s in shifts])
    frames = frames[:, :size, :size] / frames.std()
    x = np.arange(size) * 2e-8
    coords = {"t": np.arange(len(shifts)), "x": x, "y": x}
    return xr.DataArray(frames + noise * rng.normal(size=frames.shape), coords, name="u")


@pytest.fixture
def u():
    return field(ripples, t=np.arange(4.0), x=np.linspace(0, 20, 120), y=np.linspace(0, 15, 90))


def test_level_removes_a_polynomial_whatever_is_missing(u):
    shaded = (u + 5 + 0.3 * u.x * u.t - 0.02 * u.x * u.y + 0.05 * u.y**2).where(abs(u.x - 5) > 1)
    xr.testing.assert_allclose(level(shaded), level(u.where(abs(u.x - 5) > 1)), atol=1e-9)
    assert float(abs(level(shaded) - u).mean()) < 0.02


def test_level_by_blurring_keeps_the_short_waves(u):
    levelled = level(u + 9 + np.sin(u.x / 8), width=1.5)
    assert float(abs(levelled - u).sel(x=slice(4, 16), y=slice(4, 11)).max()) < 0.03
    with pytest.raises(ValueError, match="units of x"):
        level(u, width=1e-6)


@pytest.mark.parametrize("robust", [False, True])
def test_normalize_undoes_brightness_and_contrast(u, robust):
    changed = (u * (1 + u.t) + 40 * u.t).rename("u")
    xr.testing.assert_allclose(normalize(changed, robust=robust), normalize(u, robust=robust))
    assert (normalize(0 * u + 0.1, robust=robust) == 0).all()


def test_normalize_takes_integers(u):
    counts = normalize((100 * (u + 1)).astype(np.uint8))
    assert np.allclose(counts.std(["x", "y"]), 1)
    assert np.allclose(counts.mean(["x", "y"]), 0, atol=1e-5)


@pytest.mark.parametrize("to", ["previous", "first"])
@pytest.mark.parametrize(("noise", "tolerance"), [(0, 0.03), (0.3, 0.15)])
def test_register_finds_drift_to_a_fraction_of_a_pixel(to, noise, tolerance):
    shifts = np.array([(0, 0), (1.3, -0.6), (4.75, 2.2), (11.4, -7.1)])
    aligned = register(images(shifts, noise), to=to)
    found = np.column_stack([aligned.drift_x, aligned.drift_y]) / 2e-8
    assert np.abs(found - shifts).max() < tolerance
    assert aligned.notnull().all()
    assert aligned.shape == (4, 84, 85)
    assert float((aligned - aligned[0]).std()) < 0.02 + 1.4 * noise


def test_register_keeps_the_frame_and_its_gaps_on_request():
    drifting = images([(0, 0), (3.5, 0)])
    drifting[1, 40:50, 40:50] = np.nan
    aligned = register(drifting, crop=False)
    assert float(aligned.drift_x[1]) == pytest.approx(7e-8, rel=0.02)
    assert aligned[1, -4:].isnull().all()
    assert aligned[1, 36:47, 41:49].isnull().all()
    assert float(abs(aligned[1] - aligned[0]).mean()) < 0.02


def test_different_spots_are_not_registered():
    with pytest.raises(FieldError, match="different spots"):
        register(images([(0, 0), (96, 96)], 0.1))


def test_denoise_removes_most_of_the_noise_and_keeps_gaps(u):
    noisy = (u + 0.2 * np.random.default_rng(0).normal(size=u.shape)).where(abs(u.x - 5) > 0.3)
    clean = denoise(noisy.isel(y=slice(None, None, -1)))
    assert float((clean - u).std()) < 0.07
    assert int(clean.isnull().sum()) == int(noisy.isnull().sum())
    assert float(clean.history.split()[-1]) == pytest.approx(0.2, rel=0.05)


def test_masks_of_every_form_agree(u):
    boxed = mask(u, {"x": slice(3, 5), "y": slice(None, 2)})
    xr.testing.assert_equal(boxed, u.where(~((u.x >= 3) & (u.x <= 5) & (u.y <= 2))))
    xr.testing.assert_identical(mask(u, lambda v: v > 0.5), mask(u, u > 0.5))
    rounded = (u > 0.5).assign_coords(x=u.x.astype("float32"))
    xr.testing.assert_equal(mask(u, rounded), u.where(u <= 0.5))
    for wrong in ((u > 0).values, (u > 0).assign_coords(x=u.x + 1), u):
        with pytest.raises(FieldError, match="mask"):
            mask(u, wrong)


@pytest.mark.parametrize(
    ("method", "order"), [("nearest", 1), ("linear", 2), ("cubic", 4), ("quintic", 6)]
)
def test_regrid_converges_at_its_order(method, order):
    like = field(lambda x: np.exp(np.sin(x)), x=np.linspace(0.1, 2.9, 301))
    errors = [
        float(
            abs(
                regrid(
                    field(lambda x: np.exp(np.sin(x)), x=np.linspace(0, 3, n)), like, method=method
                )
                - like
            ).mean()
        )
        for n in (41, 81)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.5)


def test_regrid_wraps_periodic_axes_and_never_extrapolates():
    def wave(t, x):
        return np.sin(x - t)

    coarse = field(wave, t=np.linspace(0, 1, 21), x=np.arange(64) * np.pi / 32)
    like = field(wave, time=np.array([0.13, 0.5, 1.2]), x=np.arange(500) * np.pi / 250)
    fine = regrid(coarse, like)
    assert np.abs(fine.values - like.values)[:2].max() < 1e-5
    assert fine[2].isnull().all()
    assert regrid(coarse, like, time=False).shape == (21, 500)


def test_regrid_averages_cells_and_converts_lengths(u):
    source = u.assign_coords(x=("x", u.x.values * 1e-6, {"units": "m"}))
    like = u.coarsen(x=4, y=3).mean()
    like.x.attrs["units"] = "µm"
    xr.testing.assert_allclose(regrid(source, like, method="mean"), like)
    with pytest.raises(FieldError, match="do not overlap"):
        regrid(u, u.assign_coords(x=u.x + 100))


@pytest.mark.parametrize(
    "step",
    [
        level,
        normalize,
        denoise,
        register,
        lambda v: mask(v, {"x": slice(0, 1e-7)}),
        lambda v: regrid(v, v.isel(x=slice(1, 40, 3))),
    ],
)
def test_steps_are_lazy_keep_labels_and_leave_a_record(step):
    u = images([(0, 0), (1, 0.5), (2, 1)], 0.1, 48).assign_attrs(history="read", detector="SE")
    before = u.copy(deep=True)
    eager = step(u)
    xr.testing.assert_identical(u, before)
    assert (eager.name, eager.detector, eager.history.count("\n")) == ("u", "SE", 1)
    assert eager.history.splitlines()[1] in describe(eager).value.tolist()

    other = u.transpose("y", "t", "x").rename(t="time").chunk(time=1, x=20)
    lazy = step(xr.Dataset({"u": other, "dose": ("time", [1, 2, 3])}))
    assert lazy.u.chunks and lazy.u.dims == other.dims and lazy.dose.values.tolist() == [1, 2, 3]
    np.testing.assert_allclose(lazy.u.transpose("time", "x", "y"), eager, atol=1e-9)


def test_a_box_may_descend_but_must_hold_a_point():
    u = xr.DataArray(np.ones(4), {"x": [3.0, 2.0, 1.0, 0.0]})
    assert u.pdeval.mask({"x": slice(2, 1)}).isnull().values.tolist() == [False, True, True, False]
    with pytest.raises(FieldError, match="units of x"):
        u.pdeval.mask({"x": slice(1e-6, 2e-6)})


def test_zoned_dates_are_regridded_and_described():
    days = pd.date_range("2024-01-01", periods=5, tz="Europe/Paris")
    u = xr.DataArray(np.add.outer(np.arange(5.0), np.arange(8)), {"time": days, "x": np.arange(8)})
    xr.testing.assert_allclose(u[::2].pdeval.regrid(u), u)
    facts = u.pdeval.describe().set_index(["subject", "property"])["value"]
    assert (facts["t", "spacing"], facts["t", "units"]) == (86400, "1 s")
