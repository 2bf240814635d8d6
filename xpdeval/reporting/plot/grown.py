"""The pattern that a candidate grows from noise, in the units of frames that are no trajectory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.metrics.catalogue import metric
from xpdeval.metrics.patterns.ensemble import Ensemble, Sampling, run_ensemble
from xpdeval.metrics.patterns.frame_statistics import mean_statistics
from xpdeval.metrics.patterns.scale_fit import ScaleFit, fit_scales
from xpdeval.numerics.spectra.radial import shells_of
from xpdeval.numerics.system import Unsolvable
from xpdeval.reporting.plot.view import PlotView
from xpdeval.study.case import Case
from xpdeval.study.result import Undefined, Unresolved
from xpdeval.study.study import Candidate

#: Wavelengths along a box that is run for a picture alone.
WIDEST = 32
OUT_OF_SCALE = "its pattern is out of scale with the frame: pass scales="


@dataclass(frozen=True, eq=False)
class Grown:
    """`fit` is the scored one, and `runs` are pictured: its own, or those of a wider box."""

    case: Case
    sampling: Sampling
    fit: ScaleFit
    runs: Ensemble

    @classmethod
    def of(cls, view: PlotView, candidate: Candidate) -> Grown | str:
        """Or why it cannot be run."""
        usual = metric("spectrum_distance").all_params
        sampling = Sampling(usual["members"], usual["roughness"], usual["wavelengths"])
        case = Case(candidate, view.study, candidate.variables)
        try:
            fit = fit_scales(case, sampling)
        except (Undefined, Unresolved, Unsolvable) as error:
            return str(error)
        return cls(case, sampling, fit, fit.ensemble)

    @property
    def step(self) -> float:
        return self.runs.grid.axes[0].step * self.fit.length

    @property
    def width(self) -> float:
        return self.step * self.runs.grid.axes[0].size

    def widened(self, width: float, frames: Sequence[int]) -> Grown:
        """Run again until these frames, if a 2-D box that is not too large can span `width`."""
        fit, dims = self.fit, self.case.data.field.space
        times = np.unique([fit.ensemble.times[fit.step(frame)] for frame in frames])
        if width <= self.width or len(dims) != 2 or self.runs.failure or not times[-1]:
            return self
        if not (scored := fit.ensemble).rate:
            return self
        count = math.ceil(width * scored.wavenumber / math.tau / fit.length)
        sampling = replace(self.sampling, members=2, wavelengths=min(count, WIDEST))
        runs = run_ensemble(
            self.case, sampling, scored.means, scored.wavenumber, scored.rate, times
        )
        return self if runs.failure else replace(self, runs=runs)

    def remark(self, frame: int | None = None) -> str:
        """What is amiss with the run, or with it at this frame."""
        x, scored = self.case.data.grid.axes[0], self.fit.ensemble
        if scored.failure:
            return scored.failure.status
        if not 0.02 * x.step < self.step < np.ptp(x.points):
            return OUT_OF_SCALE
        if not self.fit.formed:
            return "formed no pattern"
        early = frame is not None and scored.times[self.fit.step(frame)] <= scored.formed
        return "still forming" * bool(early)

    @np.errstate(all="ignore")
    def picture(
        self, view: PlotView, name: str, frame: int, points: list[np.ndarray], data: np.ndarray
    ) -> np.ndarray:
        """The first run at the `points` of the `data`, and in its units. NaN beyond the box."""
        from scipy.ndimage import map_coordinates

        fit = self.fit
        index = np.abs(self.runs.times - fit.ensemble.times[fit.step(frame)]).argmin()
        box = self.runs.frames[name][0, index]
        if not np.isfinite(box).all() or not np.isfinite(data).any():
            return np.full(data.shape, np.nan)
        plane = box[..., 0] if box.ndim == 3 else box
        plane = view.part_of(name)[0](plane)
        places = np.array(np.meshgrid(*((p - p[0]) / self.step for p in points), indexing="ij"))
        # Wrapping only closes the last cell of the periodic box.
        values = map_coordinates(plane, places, mode="grid-wrap")
        values[(places >= len(plane)).any(axis=0)] = np.nan
        level = np.nanmean(data) if name in fit.centred else plane.mean()
        # A pattern that has died away must not be amplified back into one.
        rescaled = (
            name in fit.relative and plane.std() > 0.1 * fit.ensemble.frames[name][0, 0].std()
        )
        return level + (values - plane.mean()) * (np.nanstd(data) / plane.std() if rescaled else 1)

    def spectrum(self, name: str, member: int) -> dict[str, np.ndarray]:
        """Unfiltered like the data's, with the contrast that the scores give it in each frame."""
        fit, frames = self.fit, self.fit.ensemble.frames[name]
        shells = shells_of(fit.ensemble.grid, np.isrealobj(frames))
        powers = [
            shells.power(frames[:, fit.step(seen.frame)]).mean(axis=0)
            * fit.gain(name, mean_statistics(runs), seen.whole, "power") ** 2
            for seen in fit.observed[name]
            if seen.member == member and (runs := fit.simulated(name, seen.frame))
        ]
        wavenumbers = shells.wavenumbers / fit.length
        return {"wavenumbers": wavenumbers, "power": np.mean(powers, axis=0)} if powers else {}
