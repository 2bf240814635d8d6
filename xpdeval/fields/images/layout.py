"""Where each frame stands in time, and in an ensemble."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._text import first_few
from xpdeval.fields.errors import FieldError
from xpdeval.fields.file_names import times_from_names
from xpdeval.fields.images.files import ImageFile

#: Indices of the frames, the coordinates of their dims, and a line for the history.
Layout = tuple[np.ndarray, dict[str, Any], str]


def lay_out(files: Sequence[ImageFile], t: Any) -> Layout:
    paths = [file.path for file in files]
    counts = [len(file.frames) // file.depth for file in files]
    total, attrs = sum(counts), {}
    given = None if t is None or isinstance(t, str) else _given_times(t)
    if max(counts) == 1 and given is None:
        if (named := times_from_names(paths, t)) is not None:
            return _sorted_layout(np.array(named), paths, "t from the file names")
    elif isinstance(t, str):
        raise FieldError(f"t={t!r} picks a number in file names, but {paths[0]} is a stack.")
    if given is not None and given.size == total and (given.ndim or total == 1):
        owners = [path for path, count in zip(paths, counts, strict=True) for _ in range(count)]
        return _sorted_layout(given.reshape(-1), owners, "")
    several_stacks = len(files) > 1 and max(counts) > 1
    count = counts[0] if several_stacks else total
    if several_stacks and len(set(counts)) > 1:
        odd = next(file for file, n in zip(files, counts, strict=True) if n != count)
        raise FieldError(
            f"{odd.path} and {paths[0].name} hold different numbers of frames. "
            f"To join them end to end, pass t= with all {total} times."
        )
    times, note = np.arange(float(count)), "t counts the frames; pass t= for their times"
    if given is not None:
        if given.ndim and given.size != count:
            raise FieldError(
                f"t= gives {given.size} times, but there are {total} frames in "
                f"{first_few(paths, 1)}. Give one for each frame, or the step between them."
            )
        times, note = (given if given.ndim else times * given), ""
    elif clock := files[0].clock:
        if other := next((file for file in files if file.clock != clock), None):
            raise FieldError(f"{other.path} and {paths[0].name} record different times. Pass t=.")
        times = np.array(clock[0]) if np.ndim(clock[0]) else times * clock[0]
        note, attrs = "t as the file records it", {"units": clock[1]}
    if not several_stacks:
        return np.arange(total), {"t": ("t", times, attrs)}, note
    stems = [path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else list(map(str, paths))
    coords = {"file": names, "t": ("t", times, attrs)}
    return np.arange(total).reshape(len(files), count), coords, note


def _given_times(t: Any) -> np.ndarray:
    times = np.asarray(t)
    if times.dtype.kind in "mM" and times.ndim == 1:
        return times
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not np.isfinite(times).all():
        raise FieldError("t= must be a finite number per frame, a time step, or a word.")
    return times.astype(float)


def _sorted_layout(times: np.ndarray, owners: Sequence[Path], note: str) -> Layout:
    """In order of time. Times that all repeat equally often are images of several spots."""
    order = np.argsort(times, kind="stable")
    distinct, repeats = np.unique(times, return_counts=True)
    if repeats.max() == 1:
        return order, {"t": distinct}, note
    for before, after in itertools.pairwise(order):
        first, second = owners[before], owners[after]
        copies = first != second and first.with_suffix("") == second.with_suffix("")
        if times[before] == times[after] and (copies or repeats.min() < repeats.max()):
            raise FieldError(
                f"{first} and {second.name} both stand at t = {times[after]}. "
                "Leave one out, pass t=, or give every time the same number of frames."
            )
    coords = {"spot": np.arange(repeats[0]), "t": distinct}
    return order.reshape(len(distinct), -1).T, coords, note
