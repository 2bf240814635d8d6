"""Spikes and jumps of single sensors, which no field that obeys a PDE could make.

A fault is a step in one sensor's record that is far larger than its usual ones, and that the
sensors beside it do not feel. A front, a shock or a source moves them too, then or later.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe

# In usual steps, which are about one standard deviation of white noise: a fault, and a calm.
_FAULT, _CALM = 8.0, 5.0
# Of the field's spread: a smaller fault moves no score.
_SLIGHT = 0.05
# Frames: the fewest in a record, those to each side that set the usual step, and a spike's most.
_FEWEST_FRAMES, _NEARBY, _LONGEST_SPIKE = 8, 10, 2
# Every sensor's whole record is read at once.
_MOST_VALUES = 2**22
# Chunked data with more values is read for this only if the frames that were probed show a fault.
_READ_ANYWAY = 2**17
# With more of them than this share of the values, large steps are the noise's own tails.
_MOST_FAULTS = 0.05


def without_spikes(probe: Probe) -> tuple[Field, dict[str, int]]:
    """The field with its faults missing, and how many values that is in each variable."""
    field = probe.field
    data, counts = field.data, {}
    for name in field.evolving:
        array = data[name]
        allowed = array.attrs.get("spikes", data.attrs.get("spikes", 1))
        fits = len(field.times) >= _FEWEST_FRAMES and array.size <= _MOST_VALUES
        if not allowed or not fits or array.dtype.kind not in "fiu":
            continue
        if field.chunked and array.size > _READ_ANYWAY and not _shows_faults(probe, name):
            continue
        members = array.to_numpy().reshape(-1, *array.shape[len(field.ensemble) :])
        faults = np.stack([_faults(member.astype(float)) for member in members])
        if faults.any():
            data = data.assign({name: array.where(~faults.reshape(array.shape))})
            counts[name] = int(faults.sum())
    return (replace(field, data=data) if counts else field), counts


def _shows_faults(probe: Probe, name: str) -> bool:
    return any(_faults(run.copy()).any() for run in probe.runs.values[name])


def _faults(values: np.ndarray) -> np.ndarray:
    """Flags for one member's (frame, *space) values."""
    values[np.isinf(values)] = np.nan
    faults, steps = np.zeros(values.shape, bool), np.abs(np.diff(values, axis=0))
    stride = max(1, steps.size // 4096) | 1
    some = steps.ravel()[::stride]
    if not (some := some[~np.isnan(some)]).size:
        return faults
    # Quantised values stand still most of the time, and then move by a whole step.
    usual = max(float(np.median(some)), float(some[some > 0].min(initial=some.max())))
    least = max(_FAULT * usual, _SLIGHT * float(np.nanstd(values.ravel()[::stride])))
    lone = steps > least
    for axis in range(1, values.ndim) if lone.any() else ():
        flags, sizes = np.moveaxis(lone, axis, 0), np.moveaxis(steps, axis, 0)
        flags[1:] &= ~(sizes[:-1] > sizes[1:] / 2)
        flags[:-1] &= ~(sizes[1:] > sizes[:-1] / 2)
    if lone.sum() > 2 * _MOST_FAULTS * lone.size + 2:
        return faults
    for frame, *place in np.argwhere(lone).tolist():
        line: tuple = (slice(None), *place)
        own = faults[line]
        if not (own[frame] or own[frame + 1]):
            own[_fault_at(frame, values[line], _beside(values, place), usual)] = True
    return faults


def _beside(values: np.ndarray, place: list[int]) -> np.ndarray:
    """The records (sensor, frame) next to this one; a row of NaN stands for none."""
    records = np.full((len(place), 2, len(values)), np.nan)
    for axis, side in np.ndindex(records.shape[:2]):
        other = [at + (2 * side - 1) * (own == axis) for own, at in enumerate(place)]
        if 0 <= other[axis] < values.shape[1 + axis]:
            records[axis, side] = values[:, *other]
    return records.reshape(-1, len(values))


def _fault_at(frame: int, record: np.ndarray, beside: np.ndarray, usual: float) -> slice:
    """The frames that are at fault, if any, given a large step from `frame` to the next."""
    steps, sound = np.diff(record), slice(0)
    size, way, first = abs(steps[frame]), np.sign(steps[frame]), frame + 1
    present = ~np.isnan(beside).all(axis=1)
    at_wall, beside = not present.all(), beside[present]
    if not len(beside) or size < _FAULT * max(usual, _usual_step(record, frame)):
        return sound
    for other in beside:
        if abs(other[first] - other[frame]) > _CALM * max(usual, _usual_step(other, frame)):
            return sound

    def stands_out(at: int, way: float) -> bool:
        return bool((way * (record[at] - beside[:, at]) > size / 2).all())

    back = np.flatnonzero(-way * steps[first:] > size / 2)
    stop = first + 1 + int(back[0]) if back.size else len(record)
    if frame == 0 and stop > 1 + _LONGEST_SPIKE and stands_out(0, -way):
        return slice(1) if abs(steps[1]) < size / 4 else sound
    # A pulse that the frames barely resolve still has flanks.
    flanks = np.abs(np.r_[steps[max(frame - 1, 0) : frame], steps[stop : stop + 1]])
    if (flanks > max(size / 4, _CALM * usual)).any():
        return sound
    if back.size and stop - first <= _LONGEST_SPIKE:
        # Noise that grows with the value is loud only while a front or a pulse passes.
        around = np.vstack([record, beside])[:, max(frame - _NEARBY // 2, 0) : stop + _NEARBY // 2]
        return (
            slice(first, stop)
            if size > _CALM * np.nanquantile(abs(np.diff(around)), 0.75)
            else sound
        )
    alone = stands_out(first, way) and not _is_felt(way * beside, frame, stop, size, at_wall)
    if at_wall:
        # A heater at a wall may be switched at once, but back to a level that was seen before.
        seen = np.nanmax(way * np.r_[record[:first], beside.ravel()])
        alone = alone and way * record[first] > seen + size / 2
    return slice(first, stop) if alone else sound


def _is_felt(beside: np.ndarray, frame: int, stop: int, size: float, at_wall: bool) -> bool:
    """Whether a neighbour ever makes a like step for long or, at a wall, starts to rise after."""
    lasting = np.minimum.reduce([beside[:, n : n - 3 or None] for n in (1, 2, 3)]) - beside[:, :-3]
    if (lasting > size / 4).any():
        return True
    lag = min(max(stop - frame, _NEARBY), math.ceil(beside.shape[1] / 4))
    rises = np.nan_to_num(beside[:, lag:] - beside[:, :-lag])
    before, after = np.split(rises, [max(frame - lag, 0)], axis=1)
    return at_wall and after.max(initial=0) > min(1.5 * np.abs(before).max(initial=0), size / 6)


def _usual_step(record: np.ndarray, frame: int) -> float:
    steps = np.abs(np.diff(record[max(frame - _NEARBY, 0) : frame + _NEARBY + 2]))
    steps = steps[~np.isnan(steps)]
    return float(np.median(steps)) if steps.size else 0.0
