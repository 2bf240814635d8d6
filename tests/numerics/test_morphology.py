import numpy as np
import pytest
from scipy.special import ndtri

from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.spectra import morphology as m
from xpdeval.numerics.spectra.radial import Shells, ring_wavenumber

K = 2 * np.pi / 11


def box(*shape):
    return Grid(
        tuple(Axis(d, np.arange(n) * 1.0, False) for d, n in zip("xyz", shape, strict=False))
    )


def lattice(size=256):
    x, y = np.ix_(np.arange(size), np.arange(size))
    return sum(
        np.cos(K * (x * np.cos(a) + y * np.sin(a))) for a in 0.2 + np.arange(3) * np.pi / 1.5
    )


@pytest.mark.parametrize("shape", [(900, 900), (110, 110, 110)])
def test_gaussian_noise_follows_the_closed_forms(shape, monkeypatch):
    # They hold in the continuum, which eight points a wavelength miss by 14% in 3-D.
    monkeypatch.setattr(m, "_POINTS_PER_WAVELENGTH", 16)
    noise, nu = np.random.default_rng(0).standard_normal(shape), ndtri(m.SHARES)
    euler, boundary = np.split(m.morphology(m.relief(noise, box(*shape), K)), 2)
    hermite = -nu if len(shape) == 2 else nu**2 - 1
    assert euler == pytest.approx(hermite * np.exp(-(nu**2) / 2), abs=0.08)
    assert boundary == pytest.approx(np.exp(-(nu**2) / 2), abs=0.03)


def test_cells_count_regions_as_scikit_image_does():
    measure = pytest.importorskip("skimage.measure")
    dark = np.pad(np.random.default_rng(0).random((40, 40)) < 0.4, 1)
    cells = dark[:-1, :-1] + 2 * dark[:-1, 1:] + 4 * dark[1:, :-1] + 8 * dark[1:, 1:]
    wanted = np.mean([measure.euler_number(dark, connectivity=n) for n in (1, 2)])
    assert m._cell_tables(2)[0][cells].sum() == pytest.approx(wanted)


def test_no_increasing_brightness_curve_changes_it():
    frame = lattice() + np.random.default_rng(0).standard_normal((256, 256))
    plain, bent = (m.morphology(m.relief(f, box(256, 256), K)) for f in (frame, np.exp(frame)))
    assert bent == pytest.approx(plain)


def test_holes_are_the_negative_of_bumps_and_a_mask_changes_neither():
    frame = lattice()
    bumps, holes = (m.morphology(m.relief(f, box(256, 256), K)) for f in (frame, -frame))
    assert holes == pytest.approx(m.negated(bumps, 2), abs=1e-3)
    assert m.polarity(bumps, 2) > 0.25
    frame[60:120, 100:150] = np.nan
    assert m.morphology(m.relief(frame, box(256, 256), K)) == pytest.approx(bumps, abs=0.03)


def test_the_ring_is_found_under_stronger_shading_debris_and_noise():
    x, y = np.ix_(np.arange(256), np.arange(256))
    debris = 30 * np.exp(-((x - 90) ** 2 + (y - 140) ** 2) / 200)
    frame = lattice() + 0.2 * x + debris + 3 * np.random.default_rng(0).standard_normal((256, 256))
    shells = Shells(box(256, 256), True, 2)
    found = ring_wavenumber(shells, shells.power(frame), 9 * shells.white)
    assert found == pytest.approx(K, rel=0.02)
