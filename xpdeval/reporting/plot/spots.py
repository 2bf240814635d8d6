"""For frames that are no trajectory: the patterns that a candidate grows from noise."""

from __future__ import annotations

import numpy as np

from xpdeval.metrics.catalogue import metric
from xpdeval.metrics.patterns.ensemble import Sampling
from xpdeval.metrics.patterns.scale_fit import ScaleFit, fit_scales
from xpdeval.numerics.system import Unsolvable
from xpdeval.reporting.plot.reel import Film, Reel, Track
from xpdeval.study.case import Case
from xpdeval.study.result import Undefined, Unresolved


def film_patterns(reel: Reel, film: Film, data: Film) -> None:
    """Fill `film` from the ensemble that the pattern metrics score, in the data's units."""
    assert film.candidate is not None
    case = Case(film.candidate, reel.study, film.candidate.variables)
    usual = metric("spectrum_distance").all_params
    try:
        found = fit_scales(
            case, Sampling(usual["members"], usual["roughness"], usual["wavelengths"])
        )
    except (Undefined, Unresolved, Unsolvable) as error:
        film.tracks, film.remark = {}, str(error)
        return
    x = reel.study.data.grid.axes[0]
    if failure := found.ensemble.failure:
        film.remark = failure.status
    elif not 0.02 * x.step < _step(found) < np.ptp(x.points):
        film.remark = "its pattern is out of scale with the frame: pass scales="
    for name, track in film.tracks.items():
        for frame, seen in zip(reel.kept, data.tracks[name].values, strict=True):
            track.values.append(_picture(reel, found, name, frame, seen))
        _add_spectra(track, found, name, reel.member)


def _step(found: ScaleFit) -> float:
    """Of the runs' grid, in the data's units."""
    return found.ensemble.grid.axes[0].step * found.length


@np.errstate(all="ignore")
def _picture(
    reel: Reel, found: ScaleFit, variable: str, frame: int, seen: np.ndarray
) -> np.ndarray:
    """The first run's periodic box, repeated to fill the data's frame."""
    from scipy.ndimage import map_coordinates

    box = found.ensemble.frames[variable][0, found.step(frame)]
    if not np.isfinite(box).all() or not np.isfinite(seen).any():
        return np.full(seen.shape, np.nan)
    places = np.meshgrid(*(r.points / r.factor / _step(found) for r in reel.space), indexing="ij")
    plane = box[(slice(None),) * len(places) + (0,) * (box.ndim - len(places))]
    plane = np.abs(plane) if np.iscomplexobj(plane) else plane
    picture = map_coordinates(plane, places, mode="grid-wrap")
    level = np.nanmean(seen) if variable in found.centred else picture.mean()
    picture -= picture.mean()
    # A pattern that has died away must not be amplified back into one.
    first = found.ensemble.frames[variable][0, 0].std()
    if variable in found.relative and picture.std() > 0.1 * first:
        picture *= np.nanstd(seen) / picture.std()
    return picture + level


def _add_spectra(track: Track, found: ScaleFit, variable: str, member: int) -> None:
    for snapshot in found.observed[variable]:
        if snapshot.member == member and (runs := found.simulated(variable, snapshot.frame)):
            ours, _ = found.seen(variable, runs, snapshot.whole, "quantiles")
            track.wavenumbers = ours.wavenumbers
            track.power, track.frames = track.power + ours.power, track.frames + 1
