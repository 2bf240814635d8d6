"""Noise of known size and shape is measured, and signals that resemble it are not."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.signal import lfilter

from xpdeval.fields.field import check_field
from xpdeval.fields.probe import Probe

T, X = np.linspace(0, 4, 96)[:, None], np.arange(192) * np.pi / 96
WAVE = 2 + np.sin(X - T) + 0.5 * np.cos(2 * X + T)
STATIC = np.random.default_rng(0).standard_normal(WAVE.shape)


def probe_of(values):
    coords = {dim: np.arange(size) for dim, size in zip("txy", values.shape, strict=False)}
    return Probe(check_field(xr.DataArray(values, coords)))


def unit(noise):
    return noise / noise.std()


@pytest.mark.parametrize(
    ("noise", "in_time", "in_space"),
    [
        (STATIC, 0, 0),
        (np.random.default_rng(0).standard_t(3, WAVE.shape), 0, 0),
        (uniform_filter(STATIC, (1, 2), mode="wrap"), 0, 1 / 2),
        (uniform_filter(STATIC, (2, 4), mode="wrap"), 1 / 2, 3 / 4),
        (gaussian_filter(STATIC, (1, 2), mode="wrap"), np.exp(-1 / 4), np.exp(-1 / 16)),
        (lfilter([1], [1, -0.7], STATIC, axis=0), 0.7, 0),
        (STATIC[:1] + 0 * STATIC, 1, 0),
    ],
)
@pytest.mark.parametrize("gaps", [0, 0.01])
def test_the_size_and_the_correlation_of_neighbours(noise, in_time, in_space, gaps):
    present = np.random.default_rng(1).random(WAVE.shape) >= gaps
    probe = probe_of(np.where(present, WAVE + 0.05 * unit(noise), np.nan))
    model = probe.noise_models["u"]
    assert probe.noise["u"] == pytest.approx(0.05, rel=0.12)
    found = model.correlation(0)[1], model.correlation(1)[1]
    assert found == pytest.approx((in_time, in_space), abs=0.06)
    assert ("taken for noise" in probe.noise_caveat) == bool(in_time or in_space)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_a_size_that_follows_the_field(power):
    probe, levels = probe_of(WAVE + 0.02 * WAVE**power * STATIC), np.array([1.0, 2.0, 3.0])
    sizes = probe.noise_models["u"].std(levels) * np.ones(3)
    assert sizes == pytest.approx(0.02 * levels**power, rel=0.08)


def test_large_frames_blurred_along_one_axis():
    t, x, y = np.ix_(np.linspace(0, 2, 40), X[::2], X[::3])
    static = np.random.default_rng(0).standard_normal((40, 96, 64))
    probe = probe_of(np.sin(x - t) * np.cos(y) + 0.03 * unit(uniform_filter(static, (2, 1, 4))))
    assert probe.noise["u"] == pytest.approx(0.03, rel=0.1)
    found = [probe.noise_models["u"].correlation(axis)[1] for axis in range(3)]
    assert found == pytest.approx([1 / 2, 0, 3 / 4], abs=0.06)


def test_noise_that_cannot_be_measured_or_that_drifts_is_named():
    smooth = unit(gaussian_filter(STATIC[::-1], (1, 1.5), mode="wrap"))
    assert "cannot be measured" in probe_of(WAVE + 0.05 * smooth + 0.01 * STATIC).noise_caveat
    assert "changes with time" in probe_of(WAVE + 0.02 * T * STATIC).noise_caveat


def radiation(frequencies):
    k = np.fft.fftfreq(len(X), 1 / len(X))
    modes = np.fft.fft(STATIC[0]) * np.exp(-((k / 16) ** 2) - 1j * frequencies(k) * T)
    return WAVE + 0.05 * unit(np.fft.ifft(modes).real)


@pytest.mark.parametrize(
    "signal",
    [
        radiation(lambda k: k**3),
        radiation(lambda k: 30 * abs(k)),
        WAVE + 0.05 * np.sin(60 * X - 50 * T),
        np.tanh(40 * np.sin(X - 9 * T)),
        WAVE + 0.3 * STATIC * (T == 0),
    ],
    ids=["aliased dispersion", "standing waves", "ripple", "fast front", "rough start"],
)
def test_a_signal_is_not_taken_for_correlated_noise(signal):
    probe = probe_of(signal)
    assert not probe.noise_models["u"].correlated
    assert probe.noise["u"] < 1e-3
