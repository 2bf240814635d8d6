"""Statistical homogeneity, isotropy and parity of the data.

Each test is a mean that the symmetry makes zero, set against its sampling error. Neighbouring
points and frames are alike, so the error comes from the number of independent patches.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xpdeval.metrics.physics.symbolic.real_model import Finding
from xpdeval.numerics.grid import Grid
from xpdeval.study.observations import Observations

SYMMETRIES = {
    "space_translation": "statistical homogeneity",
    "rotation": "statistical isotropy",
    "reflection": "statistical symmetry under x → -x",
    "odd_reflection": "statistical symmetry under x → -x, u → -u",
    "sign_flip": "statistical symmetry under u → -u",
}
# Grades of an imbalance, and the error beyond which none is ruled out. With these, 99.8% of the
# symmetries of Gaussian fields are confirmed and none denied (benchmarks/physics.py).
_EXACT, _SLIGHT, _EVIDENT, _GROSS, _SHARP = 0.02, 0.1, 0.2, 0.75, 0.17
_SLABS, _MOST_FRAMES, _FEWEST_POINTS, _MOST_MISSING = 4, 128, 8, 0.02


class _Imbalance(NamedTuple):
    """A measure from 0 (symmetric) to about 1 (wholly one-sided), and its sampling error."""

    size: float
    error: float
    name: str

    def __str__(self) -> str:
        return f"{self.name}: imbalance {self.size:.2g} ± {self.error:.2g}"


def _verdict(found: Sequence[_Imbalance]) -> Finding:
    if clear := [i for i in found if i.size > max(_SLIGHT, 4 * i.error)]:
        return Finding(False, str(max(clear, key=lambda i: i.size / max(i.error, 1e-9))))
    if (largest := max(found, key=lambda i: i.size)).size > _GROSS:
        few = "in these few patches, which may owe it to their start"
        return Finding(False, f"{largest.name}: imbalance {largest.size:.2g} {few}")
    visible = [i for i in found if i.size > _EXACT]
    if open_ := [i for i in visible if i.error > _SHARP or i.size > min(2.5 * i.error, _EVIDENT)]:
        return Finding(None, f"too few independent patches to tell; {max(open_)}")
    return Finding(True, f"no imbalance stands out; the largest is in {largest}")


def statistical_symmetries(data: Observations, name: str) -> dict[str, Finding]:
    """Of a field's real part, on the probe's runs of consecutive frames."""
    grid, noise, values = data.grid, data.probe.noise[name], data.probe.runs.values[name].real
    values = values[:, ~np.isnan(values).all(axis=(0, *grid.array_axes))]

    def untold(reason: str) -> dict[str, Finding]:
        return dict.fromkeys(SYMMETRIES, Finding(None, reason))

    if min(grid.shape) < _FEWEST_POINTS:
        return untold(f"an axis has fewer than {_FEWEST_POINTS} points")
    if not values.size or np.isnan(values).mean() > _MOST_MISSING:
        return untold(f"more than {_MOST_MISSING:.0%} of the values are missing")
    values = np.where(np.isnan(values), np.nanmean(values), values)
    centred = values - values.mean(axis=grid.array_axes, keepdims=True)
    sample = centred.reshape(-1, *grid.shape)
    sample = sample[:: math.ceil(len(sample) / _MOST_FRAMES)]
    power = _spectrum(sample, grid, noise)
    if not power.any() or np.mean(sample**2) <= max(1.5 * noise**2, 1e-24 * np.mean(values**2)):
        return untold("the field has no structure above its noise")
    modes = power.sum() ** 2 / (power**2).sum()
    frames = _independent_frames(sample.reshape(len(sample), -1), modes)

    def odd(name: str, density: np.ndarray, weights: np.ndarray) -> _Imbalance:
        size = float(np.mean(np.abs(density) * weights)) or math.inf
        error = math.sqrt(np.mean(density**2 * weights) * weights.mean() / (modes * frames))
        return _Imbalance(abs(float(np.mean(density * weights))) / size, error / size, name)

    # Means that change sign with u alone, with both u and x, and with x alone.
    step, middle, weights = _increment(values, grid, power, 0)
    of_values = [
        odd("the mean", values, grid.weights),
        odd("crests against troughs", values**3, grid.weights),
        odd("steepness at crests against troughs", middle * step**2, weights),
    ]
    of_slopes = [odd(f"rising against falling slopes in {grid.names[0]}", step**3, weights)]
    of_motion, flux = [], np.diff(middle, axis=1) * (step[:, 1:] + step[:, :-1])
    if data.probe.coherent and flux.size and np.abs(flux).mean() >= 1e-9 * np.mean(step**2):
        of_motion = [odd(f"motion to the left against the right in {grid.names[0]}", flux, weights)]
    return {
        "space_translation": _verdict([*_slabs(centred, grid, power, noise, modes * frames)]),
        "rotation": _isotropy(grid, power, frames),
        "reflection": _verdict(of_slopes + of_motion),
        "odd_reflection": _verdict(of_values + of_motion),
        "sign_flip": _verdict(of_values + of_slopes),
    }


def _spectrum(frames: np.ndarray, grid: Grid, noise: float) -> np.ndarray:
    """The mean power, less the noise's. Walls are tapered, or their jump would ring."""
    tapers = (np.ones(a.size) if a.periodic else np.hanning(a.size + 2)[1:-1] for a in grid.axes)
    taper = math.prod(np.ix_(*tapers), start=np.ones(grid.shape))
    power = np.abs(np.fft.fftn(frames * taper, axes=grid.array_axes)) ** 2
    power = power.mean(axis=0) / (taper**2).sum()
    return np.where(power > 4 * noise**2, power - noise**2, 0.0)


def _independent_frames(frames: np.ndarray, modes: float) -> float:
    """The participation ratio of their Gram matrix, less the overlap of unrelated frames."""
    gram = frames @ frames.T / (frames**2).sum()
    own = (gram.diagonal() ** 2).sum()
    return float(1 / max((gram**2).sum() - (1 - own) / modes / 2, own))


def _increment(values: np.ndarray, grid: Grid, power: np.ndarray, index: int) -> list[np.ndarray]:
    """Across a fraction of a wavelength: the difference, the value between, and the weights."""
    axis, at = grid.axes[index], grid.array_axes[index]
    along = np.moveaxis(power, at, 0).reshape(axis.size, -1).sum(axis=1)
    typical = np.average(np.abs(np.fft.fftfreq(axis.size)), weights=along)
    lag = int(np.clip(round(0.04 / max(typical, 1e-9)), 1, max(axis.size // 16, 1)))
    here = np.arange(axis.size) if axis.periodic else np.arange(lag, axis.size - lag)
    step = np.take(values, here + lag, at, mode="wrap") - np.take(values, here - lag, at)
    if not axis.periodic:
        reach = axis.points[here + lag] - axis.points[here - lag]
        step /= (reach / reach.mean()).reshape(-1, *[1] * (-at - 1))
    return [step, np.take(values, here, at), np.take(grid.weights, here, at)]


def _slabs(
    centred: np.ndarray, grid: Grid, power: np.ndarray, noise: float, patches: float
) -> Iterator[_Imbalance]:
    """Slabs of the domain are compared by their mean and by their roughness."""
    error = math.sqrt(_SLABS / patches)
    for index, (dim, at) in enumerate(zip(grid.names, grid.array_axes, strict=True)):
        offset = max(abs(slab.mean()) for slab in np.array_split(centred, _SLABS, at))
        yield _Imbalance(offset / centred.std() / 2, error / 2, f"the mean along {dim}")
        rough = _increment(centred, grid, power, index)[0] ** 2
        energies = np.array([slab.mean() for slab in np.array_split(rough, _SLABS, at)])
        energies = np.maximum(energies - 2 * noise**2, 0)
        if energies.mean() > 1e-20 * centred.var():
            contrast = np.ptp(energies) / (energies.max() + energies.min())
            scatter = rough.std() / energies.mean() * error
            yield _Imbalance(contrast, scatter, f"the roughness along {dim}")


def _isotropy(grid: Grid, power: np.ndarray, frames: float) -> Finding:
    """The spectrum's two-, four- and sixfold parts in each plane."""
    axes = grid.axes
    if len(axes) < 2 or not all(axis.uniform for axis in axes):
        return Finding(None, "isotropy is judged on even grids of two space dims or more")
    waves = np.ix_(*(np.fft.fftfreq(axis.size, axis.step) for axis in axes))
    size = np.sqrt(sum(component**2 for component in waves))
    # The longest waves feel the shape of the box, and the shortest that of the cells.
    ring = (size > 2.5 / min(a.length for a in axes)) & (size < 0.5 / max(a.step for a in axes))
    if power[ring].sum() <= 0.05 * power.sum():
        return Finding(None, "the structures are about as large as the domain")
    shares, found = power * ring / power[ring].sum(), []
    error = math.sqrt(2 * (shares**2).sum() / frames)
    for (i, a), (j, b) in itertools.combinations(enumerate(grid.names), 2):
        for fold in (2, 4, 6):
            part = abs((shares * np.sign(waves[i] + 1j * waves[j]) ** fold).sum())
            found.append(_Imbalance(part, error, f"the {fold}-fold part in ({a}, {b})"))
    return _verdict(found)
