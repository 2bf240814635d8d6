"""What was understood of a field, for the user to check before trusting any score."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.fields.coordinates import TimeUnit
from xpdeval.fields.field import Field
from xpdeval.fields.preparation.frames import probed
from xpdeval.fields.probe import Probe
from xpdeval.fields.units import conversion, units_of
from xpdeval.numerics.grid import Axis

_MOST_COUNTED = 2**24

_Row = tuple[str, object, str]


def describe(obj: xr.DataArray | xr.Dataset, *, time_unit: TimeUnit | None = None) -> pd.DataFrame:
    """One row per fact, with the columns `subject`, `property`, `value` and `note`.

    A subject is a dim, a variable, or "data" for the whole.

    >>> x, t = np.arange(64) * np.pi / 32, np.linspace(0, 1, 21)
    >>> u = xr.DataArray(np.sin(x - t[:, None]), coords={"t": t, "x": x})
    >>> facts = describe(u).set_index(["subject", "property"])["value"]
    >>> facts["x", "periodic"], facts["t", "spacing"], facts["data", "coherent"]
    (True, 0.05, True)
    """
    table = facts(obj, time_unit)
    # pandas prints a mixed column to six decimals, which turns nanometres into 0.0.
    for row, value in table["value"].items():
        if isinstance(value, float) and 0 < abs(value) < 1e-3:
            table.loc[row, "note"] = f"{value:.5g}; {table.note[row]}".removesuffix("; ")
    return table


def facts(obj: xr.DataArray | xr.Dataset, time_unit: TimeUnit | None) -> pd.DataFrame:
    probe = probed(obj, time_unit)
    field, apart = probe.field, "an ensemble dim: its members are scored separately"
    rows: list[tuple] = [(dim, "size", field.data.sizes[dim], apart) for dim in field.ensemble]
    rows += [(dim, *row) for dim in ("t", *field.space) for row in _axis_rows(probe, dim)]
    rows += [(field.name or n, *row) for n in field.variables for row in _variable_rows(probe, n)]
    rows += [("data", *row) for row in _whole_rows(probe, obj)]
    return pd.DataFrame(rows, columns=["subject", "property", "value", "note"])


def _axis_rows(probe: Probe, dim: str) -> Iterator[_Row]:
    field = probe.field
    axis = Axis(dim, field.points(dim), periodic=False)
    given = field.labels[dim].name
    yield "size", axis.size, "" if given == dim else f"called {given!r} in the data"
    yield "first", float(axis.points[0]), ""
    yield "last", float(axis.points[-1]), ""
    if axis.size > 1:
        steps = np.diff(axis.points)
        uneven = f"uneven, from {steps.min():.4g} to {steps.max():.4g}"
        yield "spacing", axis.step, "" if axis.uniform else uneven
    if dim == "t" and field.clock:
        since = "" if field.clock.origin is None else f" since {field.clock.origin}"
        yield "units", f"{field.clock.unit.total_seconds():g} s", f"counted{since}; see time_unit="
    else:
        yield "units", units_of(field.data[dim]) or "not stated", _units_note(field, dim)
    if dim in field.space:
        seam = probe.seams[dim]
        notes = ["the last point repeats the first"] if seam.repeated else []
        notes += ["in doubt: pass bc="] if seam.doubtful else []
        yield "periodic", seam.periodic, "; ".join(notes)
        if field.cell_centred(dim):
            yield "cell-centred", True, "walls stand half a cell outside the end points"


def _units_note(field: Field, dim: str) -> str:
    own = units_of(field.data[dim])
    common = next(filter(None, (units_of(field.data[other]) for other in field.space)), "")
    if dim == "t" or (found := conversion(own, common, dim)) == (1, 0):
        return ""
    return f"equations are read in {common}" if found else f"cannot be converted to {common}"


def _variable_rows(probe: Probe, name: str) -> Iterator[_Row]:
    array = probe.field.data[name]
    yield "type", str(array.dtype), ""
    yield "units", array.attrs.get("units", "not stated"), ""
    yield "mean", probe.mean[name], ""
    yield "std", probe.std[name], ""
    noise, std = probe.noise[name], probe.std[name]
    kind = f", {probe.noise_models[name]}" if probe.noisy else ""
    if len(levels := probe.noise_models[name].levels) > 1:
        kind += f", from {levels.min():.2g} to {levels.max():.2g} by member"
    yield "noise", noise, f"{100 * noise / std:.2g}% of std{kind}" if noise > 1e-9 * std > 0 else ""
    if array.size <= _MOST_COUNTED:
        count = int((~np.isfinite(array)).sum())
        yield "missing", count / array.size, f"{count} of {array.size} values" if count else ""
    else:
        looked_at = probe.runs.values[name]
        share = float(np.isnan(looked_at).mean())
        yield "missing", share, f"estimated from {math.prod(looked_at.shape[:2])} frames"


def _whole_rows(probe: Probe, obj: xr.DataArray | xr.Dataset) -> Iterator[_Row]:
    yield "noisy", probe.noisy, probe.noise_caveat
    for what, holds, otherwise in (
        ("space resolved", probe.space_resolved, "space derivatives of the data are unreliable"),
        ("time resolved", probe.time_resolved, "time derivatives of the data are unreliable"),
        ("coherent", probe.coherent, "frames are unrelated: only their statistics can be scored"),
    ):
        if len(probe.field.times) > 1 or what == "space resolved":
            yield what, holds, "" if holds else otherwise
    for name, place in probe.field.left_out:
        yield "left out", name, place
    arrays = obj.data_vars.values() if isinstance(obj, xr.Dataset) else ()
    histories = (str(part.attrs.get("history", "")) for part in (obj, *arrays))
    for step in dict.fromkeys(line for history in histories for line in history.splitlines()):
        yield "history", step, ""
