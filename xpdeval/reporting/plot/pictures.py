"""One frame at full resolution: its own rectangle, windows on it, and its 2-D spectrum."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.fields.field import Field
from xpdeval.metrics.patterns.observed import cropped
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.spectra.radial import Shells, evened
from xpdeval.reporting.plot.heatmaps import HeatmapGrid, colour_scale
from xpdeval.reporting.plot.samples import FieldSample
from xpdeval.reporting.plot.view import PlotAxis, PlotView

# A 2-D spectrum reaches this many times the pattern's wavenumber, so that it holds one harmonic.
_REACH = 2.3
# Its speckle is smoothed over this share of the pattern's wavenumber.
_SPECKLE = 0.025
_PLACES = 9  # Tried for a window, along each axis.


@dataclass(frozen=True, eq=False)
class Picture:
    """Real values on an even 2-D grid, in the data's units."""

    values: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, view: PlotView, field: Field, variable: str, member: int, frame: int) -> Picture:
        """A frame of the data or of a prediction, on the data's whole grid."""
        window = field.window(slice(member, member + 1), slice(frame, frame + 1))
        values = view.part_of(variable)[0](window.values[variable][0, 0][..., *view.thinning[2:]])
        axes = list(view.study.data.grid.axes[:2])
        for index, axis in enumerate(axes):
            if not axis.uniform:
                values = evened(values, axis, index)
                axes[index] = replace(axis, points=even_points(axis))
        return cls(values, Grid(tuple(axes)))

    def __getitem__(self, index: tuple[slice, ...]) -> Picture:
        axes = (
            replace(axis, points=points, periodic=axis.periodic and len(points) == axis.size)
            for axis, part in zip(self.grid.axes, index, strict=True)
            for points in [axis.points[part]]
        )
        return Picture(self.values[index], Grid(tuple(axes)))

    def trimmed(self) -> Picture | None:
        """The frame's own rectangle, or None if the frame is absent."""
        if np.isfinite(self.values).sum() < 4:
            return None
        own = Picture(*cropped(self.values, self.grid))
        return own if min(own.values.shape) > 1 else None

    @property
    def size(self) -> np.ndarray:
        return np.array([axis.size * axis.step for axis in self.grid.axes])

    def window(self, size: np.ndarray) -> Picture:
        """The part no larger than `size` that holds most data, and of those the most central."""
        shape, known = np.array(self.values.shape), np.isfinite(self.values)
        counts = np.clip(size / self.size * shape + 1e-6, 2, shape).astype(int)
        shares = itertools.product(np.linspace(0, 1, _PLACES), repeat=2)
        parts = (
            tuple(map(slice, first, first + counts))
            for share in sorted(shares, key=lambda share: math.dist(share, (0.5, 0.5)))
            for first in [np.rint(share * (shape - counts)).astype(int)]
        )
        return self[max(parts, key=lambda part: np.count_nonzero(known[part]))]

    def axes(self, view: PlotView) -> tuple[PlotAxis, PlotAxis]:
        x, y = map(lambda s, a: replace(s, points=a.points * s.factor), view.space, self.grid.axes)
        return x, y

    def spectrum(self, ring: float) -> tuple[np.ndarray, list[np.ndarray]]:
        """The amplitude of each wave over the ring's strongest, and each axis's wavenumbers."""
        from scipy.ndimage import gaussian_filter

        known = np.isfinite(self.values)
        tapered = Shells(self.grid).windowed(self.values, known)
        waves = [np.fft.fftshift(axis.wavenumbers) for axis in self.grid.axes]
        near = [np.abs(k) <= max(_REACH * ring, 2 * (k[1] - k[0])) for k in waves]
        power = np.abs(np.fft.fftshift(np.fft.fft2(tapered))[np.ix_(*near)]) ** 2
        waves = [k[kept] for k, kept in zip(waves, near, strict=True)]
        power = gaussian_filter(power, [_SPECKLE * ring / (k[1] - k[0]) for k in waves])
        # Shading and debris, near the centre, must not set the scale.
        top = power[np.hypot(*np.ix_(*waves)) > ring / 2].max(initial=0)
        return np.sqrt(power / (top or math.nan)), waves


def even_points(axis: Axis) -> np.ndarray:
    return np.linspace(axis.points[0], axis.points[-1], axis.size)


def spectra_grid(
    view: PlotView, rows: list[list[tuple[FieldSample, Picture | None]]], ring: float
) -> HeatmapGrid:
    """The 2-D spectra of pictures on one grid. The first sets the axes."""
    found = [[(panel, picture and picture.spectrum(ring)) for panel, picture in r] for r in rows]
    waves = next(spectrum[1] for _, spectrum in found[0] if spectrum)
    x, y = (
        replace(axis.reciprocal(k), name=f"wavenumber in {axis.name}", downward=axis.downward)
        for axis, k in zip(view.space, waves, strict=True)
    )
    panels = [[p._replace(values=s[0]) if s else p for p, s in row] for row in found]
    colours = colour_scale([np.arange(2.0)], "size")
    colours.set_clim(0, 1)
    return HeatmapGrid(panels, x, y, colours, "relative amplitude", to_scale=True)
