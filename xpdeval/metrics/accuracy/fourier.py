"""The error of the solution, scale by scale."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.numerics.grid import Grid
from xpdeval.study.inputs import Compared
from xpdeval.study.ratios import ratio
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Undefined
from xpdeval.study.statistics import Comparison, Pair, frame_dot
from xpdeval.study.study import Study

# In multiples of the lowest wavenumber, after PDEBench (Takamoto et al. 2022).
_BANDS = {None: (0, math.inf), "low": (0, 4), "mid": (4, 12), "high": (12, math.inf)}
_PAPER_K_MAX = 5.0
# Up to so many modes a matrix product beats an FFT: by a quarter of the running example's time.
_FEW_MODES = 24


def _transform(values: np.ndarray, grid: Grid) -> np.ndarray:
    """The unnormalised DFT over space. A walled axis is mirrored, to give a cosine series."""
    from scipy import fft

    for axis, at in zip(grid.axes, grid.array_axes, strict=True):
        if not axis.uniform:
            from scipy.interpolate import make_interp_spline

            spline = make_interp_spline(axis.points, values, k=min(3, axis.size - 1), axis=at)
            values = spline(np.linspace(axis.points[0], axis.points[-1], axis.size))
        if not axis.periodic:
            values = fft.dct(values, type=2 if axis.cell_centred else 1, axis=at) / 2
    periodic = [at for axis, at in zip(grid.axes, grid.array_axes, strict=True) if axis.periodic]
    transform = fft.rfftn if len(grid.axes) == 1 and np.isrealobj(values) else fft.fftn
    return transform(values, axes=periodic) if periodic else values


@lru_cache(maxsize=8)
def _mode_weights(grid: Grid, k_max: float | None, band: str | None, real: bool) -> np.ndarray:
    """The share of each mode of `_transform` in the mean; all zero if there are none."""
    cycles = np.fft.rfftfreq if real and len(grid.axes) == 1 else np.fft.fftfreq
    turns = (cycles(a.size) * a.size if a.periodic else np.arange(a.size) / 2 for a in grid.axes)
    along = (2 * np.pi * n / axis.length for n, axis in zip(turns, grid.axes, strict=True))
    k = np.sqrt(sum(part**2 for part in np.ix_(*along)))
    number, (low, high) = k / k[k > 0].min(initial=np.inf) * (1 - 1e-12), _BANDS[band]
    last = k[k >= (k_max or math.inf) * (1 - 1e-12)].min(initial=np.inf)
    counted = (number > low) & (number <= high) & (k <= last * (1 + 1e-12))
    return counted / max(counted.sum(), 1)


@lru_cache(maxsize=8)
def _few_waves(grid: Grid, k_max: float | None, band: str | None) -> np.ndarray | None:
    """Weighted cosines and sines (point, wave), where a product with them beats a whole FFT."""
    weights = _mode_weights(grid, k_max, band, True)
    used = np.flatnonzero(weights)
    if len(grid.axes) > 1 or not grid.fourier or len(used) > _FEW_MODES:
        return None
    angles = np.outer(np.arange(grid.size), used) % grid.size * (2 * np.pi / grid.size)
    return np.hstack([wave(angles) * np.sqrt(weights[used]) for wave in (np.cos, np.sin)])


@dataclass(frozen=True)
class _ModeSums(Comparison):
    k_max: float | None
    band: str | None
    pointwise = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        error, grid, real = pair.error, pair.grid, np.isrealobj(pair.error)
        if real and (waves := _few_waves(grid, self.k_max, self.band)) is not None:
            modes = weighted = error @ waves
        else:
            modes = _transform(error, grid)
            weighted = modes * _mode_weights(grid, self.k_max, self.band, real)
        return {"squared": frame_dot(modes, weighted).real, "frames": pair.frame_count / grid.size}


class ModeErrors(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        k_max, band = params["k_max"], params["band"]
        if band not in _BANDS:
            raise ValueError(f'band must be "low", "mid", "high" or None, not {band!r}.')
        if k_max is not None and not k_max > 0:
            raise ValueError(f"k_max must be a positive wavenumber, not {k_max!r}.")
        return _ModeSums(_PAPER_K_MAX if k_max is None and study.options.paper else k_max, band)


@register_metric(question="Q1", also=("Q2", "Q4"), better="lower", suites=("paper",))
def fmse(modes: ModeErrors, *, k_max: float | None = None, band: str | None = None) -> xr.DataArray:
    r"""Mean squared error of the Fourier modes.

    .. math:: \frac{1}{N_T N_k} \sum_i \sum_k |\mathcal F \hat u(t_i) - \mathcal F u(t_i)|_k^2

    The modes run from the first through the first with a wavenumber of at least `k_max`: all by
    default, and 5 under the paper's protocol. `band` narrows them to "low" (modes 1 to 4), "mid"
    (5 to 12) or "high". 0 is perfect. The transform is not normalised, so the value grows with
    the square of the number of points. Between walls the field is mirrored, so that its edges
    make no jump. Equations 22 and 23 of the paper.
    """
    made, grid = modes.made, modes.case.data.grid
    assert isinstance(made, _ModeSums)
    if not _mode_weights(grid, made.k_max, band, True).any():
        raise Undefined("the grid has no modes in this band below k_max")
    return ratio(modes["squared"], modes["frames"])
