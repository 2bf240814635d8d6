"""Test functions for the weak form: tensor products of one in time and one on each space axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.numerics.gaps import bridge_gaps, lasting_holes
from xpdeval.numerics.scales import variation_scale
from xpdeval.numerics.stencils import apply_along
from xpdeval.numerics.weak.basis import AxisBasis, Rule, axis_basis
from xpdeval.numerics.weak.by_parts import Orders
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.result import Undefined

_TIME_POWER, _SPACE_POWER, _POWER_NEAR_HOLES = 4, 8, 5
# A step this many times the usual ones near it is a break in the record.
_BREAK = 12.0
_CLEAR_SHARE = 0.2
# Test functions this narrow feel noise strongly, so they serve only where no others fit.
_STEPS_IN_A_SQUEEZE = 8
_LOUD = 3e-3

Rules = tuple[Rule, ...]


@dataclass(frozen=True, eq=False)
class ProductBasis:
    time: AxisBasis
    space: tuple[AxisBasis, ...]
    dims: tuple[str, ...]
    checks_aliasing: bool = True

    @property
    def axes(self) -> tuple[AxisBasis, ...]:
        return (self.time, *self.space)

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes))

    def rule(self, rule: Rule) -> Rules:
        """Along each axis; a finely sampled one has no error worth the time to estimate."""
        return (rule, *("main" if basis.is_fine else rule for basis in self.space))

    @cached_property
    def aliased(self) -> list[Rules]:
        """For each axis that allows it, the rules shifted along that axis alone."""
        shifts: Rules = ("period2", "period4")
        return [
            tuple(shift if other is basis else "main" for other in self.axes)
            for basis in (self.axes if self.checks_aliasing else ())
            if basis.can_alias and (basis is self.time or not basis.is_fine)
            for shift in shifts
        ]

    def independence(self, kept: Sequence[bool]) -> float:
        """How much of an independent sample a test function is worth, when some axes are kept."""
        return math.prod(n for n, keep in zip(self._independence, kept, strict=True) if not keep)

    @cached_property
    def _independence(self) -> list[float]:
        """Judged on the noise in u_t, which is the smoothest in a residual."""
        return [basis.independence(int(basis is self.time)) for basis in self.axes]

    def integrator(self, tests: slice, frames: slice) -> Callable[[np.ndarray], Callable]:
        """For (member, frame, *space) values, their share of the integrals of any derivative."""
        in_time: dict[tuple[int, Rule], Any] = {}

        def integrals_of(values: np.ndarray) -> Callable[[Orders, Rules], np.ndarray]:
            partial: dict[tuple, np.ndarray] = {(): values}

            def integrals(orders: Orders, rules: Rules) -> np.ndarray:
                steps = tuple(
                    zip((dict(orders).get(d, 0) for d in self.dims), rules[1:], strict=True)
                )
                for done, step in enumerate(steps):
                    if steps[: done + 1] not in partial:
                        matrix = self.space[done].matrix(*step)
                        partial[steps[: done + 1]] = _along(matrix, partial[steps[:done]], 2 + done)
                key = dict(orders).get("t", 0), rules[0]
                if key not in in_time:
                    in_time[key] = self.time.weights(*key)[tests, frames]
                return apply_along(in_time[key], partial[steps], 1)

            return integrals

        return integrals_of

    def touches(self, flags: np.ndarray, tests: slice, frames: slice) -> np.ndarray:
        """How many flagged points lie under each test function."""
        if not flags.any():
            return np.zeros((len(flags), tests.stop - tests.start, *map(len, self.space)))
        return apply_along(self.time.reach[tests, frames], _touched(self.space, flags), 1)

    def on_points(self, cells: np.ndarray, kept: Sequence[bool], fill: float) -> np.ndarray:
        for axis, basis, keep in zip(range(-len(kept), 0), self.axes, kept, strict=True):
            if keep:
                covered = basis.covered.reshape(-1, *[1] * (-1 - axis))
                cells = np.where(covered, np.take(cells, basis.nearest, axis=axis), fill)
        return cells


@memoized
def choose_basis(data: Observations, width: float, fields: frozenset[str]) -> ProductBasis:
    """Test functions `width` times as wide as the spectrum suggests, clear of holes in `fields`."""
    grid, times = data.grid, data.field.times
    stretches = scored_stretches(data)
    if max(map(len, stretches), default=0) < 2:
        raise Undefined("a weak residual needs at least two consecutive frames to score")
    spreads = [width * scale for scale in data_scales(data)]
    noisy = _loud(data)
    time = axis_basis(
        times, min(spreads[0], len(times)), _TIME_POWER, stretches=stretches, noisy=noisy
    )
    holes = _holes(data, fields)

    def along(index: int, shrink: float, **limits: Any) -> AxisBasis:
        axis = grid.axes[index]
        return axis_basis(
            axis.step * np.arange(axis.size) if axis.uniform else axis.points,
            shrink * min(spreads[1 + index], axis.size / 8),
            _SPACE_POWER if holes is None else _POWER_NEAR_HOLES,
            period=axis.length if axis.periodic else None,
            noisy=noisy,
            **limits,
        )

    indices = range(len(grid.axes))
    widest = tuple(along(index, 1.0) for index in indices)
    if holes is None:
        return ProductBasis(time, widest, grid.names)
    # Narrowed, along one axis if that will do, until enough of them fit between the holes.
    for shrink in 0.8 ** np.arange(20):
        narrow = tuple(along(index, shrink) for index in indices)
        options = [(*widest[:i], narrow[i], *widest[i + 1 :]) for i in indices]
        for space in (*options, narrow):
            if (_touched(space, holes) == 0).mean() >= _CLEAR_SHARE * (~holes).mean():
                return ProductBasis(time, space, grid.names)
    if _touched(narrow, holes).all():
        narrow = tuple(along(index, 0.0, fewest=_STEPS_IN_A_SQUEEZE) for index in indices)
    return ProductBasis(time, narrow, grid.names)


def basis_of_frames(data: Observations, windows: Sequence[range]) -> ProductBasis:
    """For these windows of frames, which have one stride, when they are set end to end."""
    whole = choose_basis(data, 1.0, frozenset(data.field.evolving if data.probe.missing else ()))
    times = data.field.times[np.concatenate(windows)]
    if len(times) == len(data.field.times) and list(windows) == scored_stretches(data):
        return replace(whole, checks_aliasing=False)
    spread = min(data_scales(data)[0] / windows[0].step, len(times))
    edges = itertools.accumulate(map(len, windows), initial=0)
    stretches = list(itertools.starmap(range, itertools.pairwise(edges)))
    time = axis_basis(times, spread, _TIME_POWER, stretches=stretches, noisy=_loud(data))
    return replace(whole, time=time, checks_aliasing=False)


def _loud(data: Observations) -> bool:
    return any(level > _LOUD * data.probe.std[n] for n, level in data.probe.noise.items())


@memoized
def data_scales(data: Observations) -> list[float]:
    """The samples over which the quickest field varies, in time and along each space axis."""
    probe = data.probe
    present = {name: probe.presence[name] for name in data.field.evolving}
    names = [name for name, share in present.items() if share >= max(present.values()) / 2]
    samples = {n: (probe.runs.values[n], probe.sample.values[n]) for n in names}
    return [
        min(
            variation_scale(parts, axis, probe.noise_models[name])
            for name, parts in samples.items()
        )
        for axis in range(1, 2 + len(data.grid.axes))
    ]


def scored_stretches(data: Observations) -> list[range]:
    """Runs of frames with no break in the record, less those that are all training data."""
    steps = np.diff(data.field.times)
    scored = np.ones(len(steps) + 1, bool)
    if data.training:
        members, frames, *space = data.training.sides
        if frames is not None and all(side is None or side.all() for side in (members, *space)):
            scored = ~frames
    joined = scored[1:] & scored[:-1]
    if len(steps) and np.ptp(steps) > steps.min():
        from scipy.ndimage import median_filter

        joined &= steps < _BREAK * median_filter(steps, 15, mode="reflect")
    edges = [0, *(np.flatnonzero(~joined) + 1).tolist(), len(scored)]
    return [range(a, b) for a, b in itertools.pairwise(edges) if scored[a]]


def _holes(data: Observations, fields: Collection[str]) -> np.ndarray | None:
    """Where a few frames have holes too wide to bridge, or are training data at all times."""
    holes = np.zeros((1, 1, *data.grid.shape), bool)
    if data.probe.missing:
        for name in fields:
            values = data.probe.runs.values[name]
            some = np.s_[:1, :: max(values.shape[1] // 4, 1)]
            found = np.isnan(bridge_gaps(values[some], data.grid)) | lasting_holes(values[:1])[some]
            holes = holes | (found & ~found.all(axis=data.grid.array_axes, keepdims=True))
    if data.training and any(side is not None for side in data.training.sides[2:]):
        scored = data.training.scored(slice(None), slice(None), len(data.grid.axes))
        holes = holes | ~scored.any(axis=(0, 1), keepdims=True)
    return holes if holes.any() else None


def _touched(space: Sequence[AxisBasis], flags: np.ndarray) -> np.ndarray:
    counts = flags.astype(float)
    for axis, basis in enumerate(space, 2):
        counts = apply_along(basis.reach, counts, axis)
    return counts


def _along(matrix: Any, values: np.ndarray, axis: int) -> np.ndarray:
    """As `apply_along`, with no copy of the values when the matrix is dense."""
    if not isinstance(matrix, np.ndarray):
        return apply_along(matrix, values, axis)
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if not after:
        return (values.reshape(-1, values.shape[-1]) @ matrix.T).reshape(*before, -1)
    return (matrix @ values.reshape(*before, values.shape[axis], -1)).reshape(*before, -1, *after)
