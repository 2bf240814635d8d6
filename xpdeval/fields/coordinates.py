"""From the labels that a user's axes carry to increasing floats, and back."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.fields.errors import FieldError
from xpdeval.fields.units import conversion, duration

SPACE = ("x", "y", "z")
#: A coordinate with this attribute is a space axis, whatever its name.
SPACE_AXIS = "space_axis"
#: A coordinate with this attribute serves equations as a variable does.
PARAMETER = "equation_parameter"
TimeUnit = str | datetime.timedelta | np.timedelta64

# Points this close, as a share of their spacing, are the same point.
_SAME_POINT = 1e-3
_MANY_POINTS = 12


def canonical_name(name: object) -> str | None:
    """The axis (t, x, y or z) that a dim's name stands for, if any."""
    lower = str(name).lower()
    if lower in ("t", "time"):
        return "t"
    return lower if lower in SPACE else None


def rounding_slack(labels: np.ndarray) -> float:
    """How far storing or printing may have moved these increasing labels."""
    points = labels.astype(float)
    if len(points) < 2:
        return 1e-6 * float(np.abs(points).max(initial=0.0))
    step = float(np.diff(points).min())
    slack = _SAME_POINT * step
    if np.array_equal(points, np.round(points)):
        return slack
    for decimals in range(1, 9):
        if np.allclose(points, np.round(points, decimals), rtol=1e-14, atol=0):
            if 10.0**-decimals <= step / 20:
                slack = max(slack, 0.75 * 10.0**-decimals)
            elif _coarsely_rounded(points, 10.0**-decimals):
                slack = 0.75 * 10.0**-decimals
            return slack
    if np.array_equal(points, points.astype(np.float32)):
        last_bit = float(np.spacing(np.float32(np.abs(points).max())))
        if labels.dtype.itemsize <= 4 or last_bit <= step / 20:
            slack = max(slack, min(2 * last_bit, step / 2))
    return slack


def same_labels(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two coordinates differ by rounding at most."""
    if ours.shape != theirs.shape or not {ours.dtype.kind, theirs.dtype.kind} <= set("iuf"):
        return np.array_equal(ours, theirs)
    return bool(np.abs(ours.astype(float) - theirs).max() <= rounding_slack(np.unique(ours)))


def _coarsely_rounded(points: np.ndarray, unit: float) -> bool:
    """Whether many steps differ by one last digit and stay on a line, as 0, 0.1, 0.2, 0.29 do."""
    steps = np.round(np.diff(points) / unit)
    if len(points) < _MANY_POINTS or steps.min() < 3 or np.ptp(steps) != 1:
        return False
    index = np.arange(len(points))
    return bool(np.ptp(points - np.polyfit(index, points, 1)[0] * index) <= 1.25 * unit)


def evened(labels: np.ndarray) -> np.ndarray:
    """Increasing labels as float64, exactly even if only rounding kept them from being so.

    >>> evened(np.float32([0, 0.1, 0.2, 0.3, 0.4])).tolist()[:3]
    [0.0, 0.1, 0.2]
    """
    points = labels.astype(float)
    if len(points) < 3:
        return points
    index = np.arange(len(points))

    def misfit(origin: float, step: float) -> float:
        return float(np.abs(points - (origin + step * index)).max())

    step = (points[-1] - points[0]) / index[-1]
    if misfit(points[0], step) <= 1e-14 * np.abs(points).max():
        return points
    if points[0] == 0:
        origin, step = 0.0, float(index @ points / (index @ index.astype(float)))
    else:
        step, origin = np.polyfit(index, points - points[0], 1) + np.array([0, points[0]])
    error = misfit(origin, step)
    if error > rounding_slack(labels):
        return points
    # If round numbers explain the labels as well as the fit does, they are what was meant.
    last_bit = float(np.spacing(np.abs(labels).max())) if labels.dtype.kind == "f" else 0.0
    for digits in range(1, 7):
        plain = float(f"{origin:.{digits}g}"), float(f"{step:.{digits}g}")
        if misfit(*plain) <= max(1.5 * error, last_bit / 2):
            origin, step = plain
            break
    return origin + step * index


@dataclass(frozen=True)
class Calendar:
    """Counts dates or durations in the equation's unit of time, dates from `origin`."""

    unit: pd.Timedelta
    origin: Any = None

    @classmethod
    def of(cls, labels: np.ndarray, time_unit: TimeUnit | None) -> Calendar:
        if time_unit is None:
            kind = "durations" if labels.dtype.kind == "m" else "dates"
            raise FieldError(
                f"The time axis holds {kind}, and the equation's unit of time is not known. "
                'Pass time_unit="s", "min", "h" or "D" (--time-unit on the command line).'
            )
        ticks = _duration(time_unit).m_as("ns")
        if not 1 <= round(ticks) < 2**63 or abs(ticks / round(ticks) - 1) > 1e-12:
            raise FieldError(
                f"time_unit={time_unit!r} cannot count dates or durations: it must be a whole "
                "number of nanoseconds, below 292 years. Take another, with scales={'t': ...}."
            )
        # In nanoseconds, pandas could not divide a span of more than 292 years by it.
        unit = pd.Timedelta(round(ticks), "ns")
        unit = unit if unit.nanoseconds and ticks < 1e12 else unit.round("us").as_unit("us")
        return cls(unit, None if labels.dtype.kind == "m" else labels.min())

    def count(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind != "m":
            if self.origin is None:
                raise FieldError("Dates were given for a time axis that holds durations.")
            labels = labels - self.origin
        return np.asarray(pd.to_timedelta(labels) / self.unit, dtype=float)

    def label(self, times: np.ndarray) -> np.ndarray:
        elapsed = pd.to_timedelta(np.round(times * self.unit.value), unit="ns")
        if self.origin is None:
            return elapsed.to_numpy()
        if isinstance(self.origin, np.datetime64):
            return self.origin + elapsed.to_numpy()
        return np.array([self.origin + step for step in elapsed.to_pytimedelta()])


def is_calendar(labels: np.ndarray) -> bool:
    """Whether labels are dates or durations rather than numbers."""
    if labels.dtype.kind == "O":
        return labels.size > 0 and hasattr(labels.flat[0], "year")
    return labels.dtype.kind in "mM"


def zone_of(labels: Any) -> Any:
    """The time zone of an array of dates, or None."""
    return getattr(getattr(labels, "dtype", None), "tz", None)


def as_labels(labels: Any) -> np.ndarray:
    """As a NumPy array. Dates with a zone become UTC, where NumPy might make integers of them."""
    if zone_of(labels) is None:
        return np.asarray(labels)
    zoned = getattr(labels, "variable", labels)
    zoned = zoned.to_index() if hasattr(zoned, "to_index") else zoned
    return pd.DatetimeIndex(zoned).tz_convert(None).to_numpy()


def instant(label: Any, zone: str | None) -> np.datetime64:
    """A date in UTC. One that states no zone is taken to be in `zone`."""
    stamp = pd.Timestamp(str(label) if isinstance(label, str) else label)
    stamp = stamp.tz_localize(zone) if stamp.tz is None else stamp
    return (stamp if stamp.tz is None else stamp.tz_convert(None)).to_datetime64()


def unit_ratio(stated: str, time_unit: TimeUnit) -> float:
    """How many of `time_unit` make the unit that numeric times state; 1 if they state none."""
    stated = stated if any(map(str.isalpha, stated)) else ""
    if stated and (found := conversion(stated, str(time_unit), "t")):
        return found[0]
    _duration(time_unit)
    if not stated:
        return 1.0
    raise FieldError(
        f"The times are in {stated!r}, which cannot be converted to {time_unit}. "
        "Leave out time_unit=, or use scales={'t': ...}."
    )


def _duration(unit: TimeUnit) -> Any:
    if (found := duration(unit)) is None:
        raise FieldError(f'time_unit={unit!r} is not a duration such as "s", "h", "D" or "10min".')
    return found


@dataclass(frozen=True, eq=False)
class Labels:
    """One axis as the user labelled it. `values[order]` increases, and is `points` as floats.

    `values` are in the user's `units`. Times `scale`, they are in the unit of the first space axis.
    """

    name: str
    values: np.ndarray
    order: slice | np.ndarray
    points: np.ndarray
    slack: float
    units: str = ""
    scale: float = 1.0

    @classmethod
    def of(cls, name: str, values: np.ndarray, clock: Calendar | None = None) -> Labels:
        numbers = clock.count(values) if clock else _numbers(name, values)
        if not np.isfinite(numbers).all():
            raise FieldError(f"The coordinate {name!r} has missing or infinite values. Drop them.")
        order: slice | np.ndarray
        if (numbers[1:] > numbers[:-1]).all():
            order = slice(None)
        elif (numbers[1:] < numbers[:-1]).all():
            order = slice(None, None, -1)
        else:
            order = np.argsort(numbers, kind="stable")
        ordered = numbers[order]
        repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
        if repeats.size:
            raise FieldError(
                f"The coordinate {name!r} holds {values[order][repeats[0]]} more than once. "
                f"Keep one with .drop_duplicates({name!r}), or give each run its own dim."
            )
        return cls(name, values, order, evened(ordered), rounding_slack(ordered))

    def scaled(self, units: str, scale: float) -> Labels:
        points, slack = self.points * scale, self.slack * scale
        return replace(self, points=points, slack=slack, units=units, scale=scale)


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iuf":
        return values
    if values.dtype.kind in "OUS":
        try:
            return values.astype(float)
        except (TypeError, ValueError):
            pass
    raise FieldError(
        f"The coordinate {name!r} must hold real numbers, but starts with {values[0]!s}. "
        f"Set it with .assign_coords({name}=...)."
    )
