"""What each frame's pattern is like, with no equation in sight."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._threads import one_blas_thread
from xpdeval.fields.field import check_field
from xpdeval.metrics.patterns.frame_statistics import FrameStatistics
from xpdeval.metrics.patterns.observed import Snapshot, Snapshots
from xpdeval.numerics.spectra.morphology import polarity
from xpdeval.numerics.spectra.orientation import FOLDS
from xpdeval.numerics.spectra.radial import band_pass, peak_wavenumber
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.study import Study

# Holes or bumps need a polarity of this size, and of this many standard errors.
_LEAST_POLARITY, _SIGNIFICANT = 0.025, 4.0
# Above this 2-fold order a pattern is of stripes, to which bright edges alone give a polarity.
_STRIPED = 0.6
# Below this angular moment, no direction prevails.
_ORIENTED = 0.1
_MEASURES = ("wavelength", *(f"order_{fold}" for fold in FOLDS), "orientation", "polarity")
_BLANK = (*((name, math.nan) for name in _MEASURES), ("holes", 0), ("bumps", 0))


def patterns(
    data: xr.DataArray | xr.Dataset, *, bc: Any = "auto", time_unit: Any = None
) -> pd.DataFrame:
    """Measure the pattern of each frame: its wavelength, order, orientation and polarity.

    Shading, debris and noise are allowed for. Where nothing shows above the noise, `holes` and
    `bumps` are 0 and the rest is NaN. A frame whose values are all missing has no rows.

    Returns
    -------
    DataFrame
        The frame's dims (and `variable`, for several fields), then `property, value, uncertainty`.
        `wavelength` is that of the radial spectrum's peak, in the units of x. In 2-D and 3-D,
        `order_2`, `order_4` and `order_6` are those of `order_parameter_error`; `polarity` is the
        excess of bright regions over dark ones; and `holes` and `bumps` are 1 where it is clearly
        negative or positive, and else 0. `orientation` is the direction of the prevailing waves,
        across the stripes, in degrees from x towards y; NaN if none prevails. Uncertainties are
        standard errors, from parts of the frame.

    Examples
    --------
    >>> x = np.arange(128.0)
    >>> u = xr.DataArray(np.cos(np.pi / 4 * x)[:, None] + 0 * x, coords={"x": x, "y": x})
    >>> patterns(u).set_index("property").value[["wavelength", "order_2"]].round(1).tolist()
    [8.0, 1.0]
    """
    with one_blas_thread():
        options = Options(bc=bc)
        observed = Observations.of(check_field(data, time_unit=time_unit, start=True), options)
        field, study, rows = observed.field, Study((), None, observed, options), []
        parts = ("order", "morphology", "directions")
        wanted = {n: replace(Snapshots.of(observed, n), parts=parts) for n in field.evolving}
        study.gather(wanted.values())
    dims = {dim: field.labels["t"].name if dim == "t" else dim for dim in (*field.ensemble, "t")}
    for name, statistic in wanted.items():
        shown = {(s.member, s.frame): s for s in study.total(statistic)}
        held = np.ones((field.n_members, len(field.times)), bool)
        if len(shown) < held.size:  # Only then is the data read again.
            known = field.data[name].notnull().any(field.space)
            held = known.transpose(*dims).values.reshape(held.shape)
        for member, frame in np.argwhere(held):
            place = (*np.unravel_index(member, field.ensemble_shape), frame)
            labels = [observed.cells.values(dim)[at] for dim, at in zip(dims, place, strict=True)]
            found = _properties(shown.get((member, frame)), len(field.space))
            rows += [(*labels, name, *row) for row in found]
    columns = [*dims.values(), "variable", "property", "value", "uncertainty"]
    unused = [label for label in dims.values() if label not in (*data.coords, *data.dims)]
    table = pd.DataFrame(rows, columns=columns).astype({"value": float, "uncertainty": float})
    return table.drop(columns=unused + ["variable"] * (len(wanted) == 1))


def _properties(snapshot: Snapshot | None, dims: int) -> Iterator[tuple[str, float, float]]:
    if snapshot is None:
        yield from ((name, value, math.nan) for name, value in _BLANK[: 1 if dims == 1 else None])
        return
    whole = snapshot.whole

    def measured(of: Callable[[FrameStatistics], Any]) -> tuple[Any, Any]:
        """Halves differ by twice the whole frame's error."""
        gaps = [(of(first) - of(second)) ** 2 for first, second in snapshot.halves]
        return of(whole), np.sqrt(np.mean(gaps, axis=0)) / 2 if gaps else of(whole) * math.nan

    yield "wavelength", *measured(_wavelength)
    if dims == 1:
        return
    for fold, value, error in zip(FOLDS, *measured(lambda frame: frame.order), strict=True):
        yield f"order_{fold}", value, error
    sizes = np.nan_to_num(np.abs(whole.directions))
    index = int((sizes >= max(_ORIENTED, sizes.max() / 2)).argmax())
    moment = whole.directions[index] if sizes[index] >= _ORIENTED else complex(math.nan)
    turn = measured(lambda frame: np.angle(frame.directions[index] * moment.conjugate()))[1]
    angles = np.degrees([np.angle(moment), turn]) / FOLDS[index]
    yield "orientation", angles[0].round(9) % (360 / FOLDS[index]), angles[1]
    value, tiles = float(polarity(whole.morphology, dims)), polarity(whole.tiles, dims)
    error = tiles.std(ddof=1) / math.sqrt(len(tiles)) if len(tiles) > 1 else math.nan
    yield "polarity", value, error
    clear = abs(value) > max(_LEAST_POLARITY, _SIGNIFICANT * error) and whole.order[0] < _STRIPED
    for name, sign in (("holes", -1), ("bumps", 1)):
        yield name, math.nan if math.isnan(value + error) else clear and sign * value > 0, math.nan


def _wavelength(frame: FrameStatistics) -> float:
    signal = (frame.power - frame.noise_power) * band_pass(frame.wavenumbers, frame.ring)
    return math.tau / peak_wavenumber(frame.wavenumbers, signal)
