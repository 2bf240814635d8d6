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
# Waves beyond this multiple of the dominant wavenumber keep under a thousandth of their power.
_HIGHEST = 2.2


def orientational_order(
    frame: np.ndarray,
    valid: np.ndarray | None,
    shells: Shells,
    noise: float = 0.0,
    wavenumber: float | None = None,
) -> np.ndarray:
    """The 2-, 4- and 6-fold order of one frame in 2-D or 3-D, each from 0 to 1; NaN if it is flat.

    For a pattern that is locally a sum of waves with powers p and directions θ, the n-fold order
    is |Σ p exp(inθ)| / Σ p, averaged over the frame. Domains that lie differently therefore do not
    cancel. In 3-D, spherical harmonics of degree n stand for exp(inθ). The waves are those near
    `wavenumber`, by default the dominant one.
    """
    from scipy import fft

    if wavenumber is None:
        signal = shells.power(frame, valid) - noise**2 * shells.white
        signal *= high_pass(shells.wavenumbers, shells.cutoff)
        flat = not signal.sum() > 1e-24 * np.mean(np.abs(np.nan_to_num(frame)) ** 2)
        wavenumber = math.nan if flat else float(dominant_wavenumber(shells.wavenumbers, signal))
    if math.isnan(wavenumber):
        return np.full(len(FOLDS), np.nan)
    kept = [_lowest(k.ravel(), _HIGHEST * wavenumber) for k in shells.wavevectors]
    k = np.ix_(*(own.ravel()[at] for own, at in zip(shells.wavevectors, kept, strict=True)))
    relative = np.maximum(np.sqrt(sum(own**2 for own in k)) / wavenumber, 1e-9)
    band = np.exp(-0.5 * (np.log(relative) / _BAND) ** 2)
    neighbourhood = np.exp(-0.5 * (2 * np.pi * _REACH * relative) ** 2)
    thinning = band.size / frame.size
    modes = band * thinning * fft.fftn(shells.windowed(frame, valid))[np.ix_(*kept)]
    waves = fft.ifftn(modes)
    power = np.mean(np.abs(waves) ** 2)
    power = max(power - noise**2 * np.mean(band**2) * thinning, 0.1 * power)

    def local_square(harmonic: np.ndarray) -> np.ndarray:
        moment = fft.ifftn(neighbourhood * fft.fftn(waves.conj() * fft.ifftn(harmonic * modes)))
        return np.abs(moment) ** 2

    harmonics = (_harmonics(k, fold, shells.real) for fold in FOLDS)
    sizes = [np.sqrt(sum(map(local_square, own))).mean() for own in harmonics]
    return np.minimum(np.array(sizes) / power, 1.0)


def angular_moments(
    frame: np.ndarray, valid: np.ndarray | None, shells: Shells, wavenumber: float
) -> np.ndarray:
    """Σ p exp(inθ) / Σ p over the whole frame's waves near this wavenumber, for each fold."""
    from scipy import fft

    near = np.abs(np.log(shells.magnitudes.clip(1e-300) / wavenumber)) < _BAND
    power = np.abs(fft.fftn(shells.windowed(frame, valid))[near]) ** 2
    kx, ky = (np.broadcast_to(k, near.shape)[near] for k in shells.wavevectors[:2])
    if not power.any():
        return np.full(len(FOLDS), complex(math.nan))
    return np.exp(1j * np.outer(FOLDS, np.arctan2(ky, kx))) @ power / power.sum()


def _lowest(wavenumbers: np.ndarray, highest: float) -> np.ndarray:
    """The indices of the modes of a coarser grid that still holds this wavenumber."""
    from scipy import fft

    size = min(fft.next_fast_len(int(np.sum(np.abs(wavenumbers) <= highest))), len(wavenumbers))
    return fft.ifftshift(np.arange(size) - size // 2)


def _harmonics(k: tuple[np.ndarray, ...], fold: int, real: bool) -> Iterator[np.ndarray]:
    """Functions of a wavevector's direction whose squares add up to 1."""
    azimuth = np.arctan2(k[1], k[0])
    if len(k) == 2:
        yield np.exp(1j * fold * azimuth)
        return
    from scipy import special

    cosine = np.clip(k[2] / np.sqrt(sum(own**2 for own in k)).clip(1e-300), -1, 1)
    for m in range(fold + 1):
        polar = special.lpmv(m, fold, cosine) / math.sqrt(math.perm(fold + m, 2 * m))
        if real:
            # The moments of order m and -m of a real field have the same size.
            yield (math.sqrt(2) if m else 1) * polar * np.exp(1j * m * azimuth)
        else:
            yield from (polar * np.exp(1j * order * azimuth) for order in {m, -m})
