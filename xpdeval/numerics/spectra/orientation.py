"""Local orientational order of a pattern: how the waves that make it up are oriented."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from xpdeval.numerics.spectra.radial import Shells, dominant_wavenumber, high_pass

FOLDS = (2, 4, 6)
# The band around the dominant wavenumber, as a standard deviation of ln k.
_BAND = 0.3
# A neighbourhood's standard deviation in wavelengths: enough to average out waves 60° apart.
_REACH = 0.6


def orientational_order(
    frame: np.ndarray, valid: np.ndarray | None, shells: Shells, noise: float = 0.0
) -> np.ndarray:
    """The 2-, 4- and 6-fold order of one frame in 2-D or 3-D, each from 0 to 1; NaN if it is flat.

    For a pattern that is locally a sum of waves with powers p and directions θ, the n-fold order
    is |Σ p exp(inθ)| / Σ p, averaged over the frame. Domains that lie differently therefore do not
    cancel. In 3-D, spherical harmonics of degree n stand for exp(inθ).
    """
    from scipy import fft

    signal = shells.power(frame, valid) - noise**2 * shells.white
    signal *= high_pass(shells.wavenumbers, shells.cutoff)
    wavenumber = float(dominant_wavenumber(shells.wavenumbers, signal))
    if not signal.sum() > 1e-24 * np.mean(np.abs(np.nan_to_num(frame)) ** 2):
        return np.full(len(FOLDS), np.nan)
    relative = np.maximum(shells.magnitudes / wavenumber, 1e-9)
    band = np.exp(-0.5 * (np.log(relative) / _BAND) ** 2)
    neighbourhood = np.exp(-0.5 * (2 * np.pi * _REACH * relative) ** 2)
    modes = band * fft.fftn(shells.windowed(frame, valid))
    waves = fft.ifftn(modes)
    power = np.mean(np.abs(waves) ** 2)
    power = max(power - noise**2 * np.mean(band**2), 0.1 * power)

    def local_square(harmonic: np.ndarray) -> np.ndarray:
        moment = fft.ifftn(neighbourhood * fft.fftn(waves.conj() * fft.ifftn(harmonic * modes)))
        return np.abs(moment) ** 2

    sizes = [np.sqrt(sum(map(local_square, _harmonics(shells, fold)))).mean() for fold in FOLDS]
    return np.minimum(np.array(sizes) / power, 1.0)


def _harmonics(shells: Shells, fold: int) -> Iterator[np.ndarray]:
    """Functions of a wavevector's direction whose squares add up to 1."""
    k = shells.wavevectors
    azimuth = np.arctan2(k[1], k[0])
    if len(k) == 2:
        yield np.exp(1j * fold * azimuth)
        return
    from scipy import special

    cosine = np.clip(k[2] / np.maximum(shells.magnitudes, 1e-300), -1, 1)
    for m in range(fold + 1):
        polar = special.lpmv(m, fold, cosine) / math.sqrt(math.perm(fold + m, 2 * m))
        if shells.real:
            # The moments of order m and -m of a real field have the same size.
            yield (math.sqrt(2) if m else 1) * polar * np.exp(1j * m * azimuth)
        else:
            yield from (polar * np.exp(1j * order * azimuth) for order in {m, -m})
