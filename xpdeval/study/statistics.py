"""The two ways in which a metric takes part in the one pass over the data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel
from xpdeval.numerics.window import TIME_REACH, Window

#: A block holds as many frames on each side as a time derivative at its ends reads.
HALO = TIME_REACH

_ones = lru_cache(maxsize=4)(np.ones)


def with_halo(frames: slice) -> slice:
    return slice(max(frames.start - HALO, 0), frames.stop + HALO)


def frame_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum of conj(left) * right over each frame of arrays (member, frame, *space)."""
    return np.vecdot(left.reshape(*left.shape[:2], -1), right.reshape(*right.shape[:2], -1))


def frame_sum(values: np.ndarray) -> np.ndarray:
    lines = values.reshape(*values.shape[:2], -1)
    # BLAS adds about three times faster than `sum`.
    return lines @ _ones(lines.shape[-1])


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive frames of some members, with up to `HALO` frames of their neighbours each side.

    `own` picks this block's frames out of `window`, and `first` is the index of the first of them
    in the whole data. `scored` broadcasts to the own frames and is False in the training part.
    Missing values are NaN. The arrays may be the user's own: never write to them.
    """

    window: Window
    own: slice
    first: int
    members: slice
    scored: np.ndarray
    grid: Grid

    @property
    def times(self) -> np.ndarray:
        return self.window.times[self.own]


class Statistic:
    """Something gathered from the data alone. Subclass it as a frozen dataclass.

    Equal statistics are gathered once. Each group of members gets its blocks in order of time.
    """

    #: Whether it owes nothing to the candidates, so that it is kept for their successors.
    of_data_alone: ClassVar[bool] = True
    #: Whether it reads each frame alone, and so needs no halo.
    framewise: ClassVar[bool] = False

    def update(self, state: Any, block: Block) -> Any:
        """The next state, from None at first. A task may be retried, so leave `state` as it is."""
        raise NotImplementedError

    def finish(self, state: Any) -> Any:
        """One group's piece of the total."""
        return state

    def combine(self, pieces: Sequence[Any]) -> Any:
        """The total, from the pieces in order of their members."""
        return pieces


@dataclass(eq=False)
class Pair:
    """A few frames of one predicted field and its reference, each (member, frame, *space).

    Where `valid` is False, a point is missing or not scored and both fields are 0. It is None if
    every point counts. `kept` names the space dims that `total` and `dot` do not add over.
    """

    prediction: np.ndarray
    reference: np.ndarray
    valid: np.ndarray | None
    grid: Grid
    times: np.ndarray
    variable: str
    kept: tuple[str, ...] = ()
    of_reference: dict[Hashable, Any] = field(default_factory=dict)
    noise: NoiseModel = NO_NOISE

    def with_error(self, error: np.ndarray) -> Pair:
        """The prediction that has this error."""
        pair = self.predicted(self.reference + error)
        if self.valid is None and error.shape == self.reference.shape:
            pair.error = error
        return pair

    def predicted(self, values: np.ndarray) -> Pair:
        """Another prediction of the same reference."""
        valid = self.valid
        return replace(self, prediction=values if valid is None else np.where(valid, values, 0))

    @cached_property
    def frame_error(self) -> np.ndarray:
        return frame_dot(self.error, self.error).real

    @cached_property
    def error(self) -> np.ndarray:
        return self.prediction - self.reference

    @property
    def frame_count(self) -> np.ndarray:
        """The points of each frame that count."""

        def count() -> np.ndarray:
            if self.valid is None:
                return np.full(self.reference.shape[:2], float(self.grid.size))
            return frame_sum(self.valid)

        return self.shared("frame count", count)

    @property
    def frame_energy(self) -> np.ndarray:
        """The squared reference of each frame."""
        return self.shared("energy", lambda: frame_dot(self.reference, self.reference).real)

    @property
    def frame_noise(self) -> np.ndarray:
        """The sum of the noise's variance over each frame."""

        def total() -> np.ndarray:
            variance = np.broadcast_to(self.noise.std(self.reference) ** 2, self.reference.shape)
            return frame_sum(variance * (1.0 if self.valid is None else self.valid))

        return self.shared("noise", total)

    @property
    def frame_total(self) -> np.ndarray:
        """The sum of each frame of the reference."""
        return self.shared("total", lambda: frame_sum(self.reference))

    @property
    def frame_variation(self) -> np.ndarray:
        """The squared reference of each frame, about its mean."""

        def variation() -> np.ndarray:
            energy, total = self.frame_energy, self.frame_total
            rest = energy - (total * total.conj()).real / np.maximum(self.frame_count, 1)
            if (rest >= 1e-4 * energy).all():
                return rest
            # Under so large a mean, that difference has lost too many digits.
            centred = self.centred_reference()
            return frame_dot(centred, centred).real

        return self.shared("variation", variation)

    def centred_reference(self) -> np.ndarray:
        """The reference less each frame's mean over its valid points."""
        mean = self.frame_total / np.maximum(self.frame_count, 1)
        centred = self.reference - mean.reshape(mean.shape + (1,) * len(self.grid.axes))
        return centred if self.valid is None else centred * self.valid

    def within(self, points: np.ndarray) -> Pair:
        """The same pair, in which only these points of each frame count."""
        valid = points if self.valid is None else self.valid & points
        return replace(
            self,
            prediction=self.prediction * points,
            reference=self.reference * points,
            valid=np.broadcast_to(valid, self.reference.shape),
            of_reference=self.shared("within", dict),
        )

    def shared(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Something small that depends on the reference alone, computed once for all candidates."""
        if key not in self.of_reference:
            self.of_reference[key] = compute()
        return self.of_reference[key]

    @property
    def summed_axes(self) -> tuple[int, ...]:
        names = zip(self.grid.names, self.grid.array_axes, strict=True)
        return tuple(axis for name, axis in names if name not in self.kept)

    def total(self, values: np.ndarray) -> np.ndarray:
        return values.sum(axis=self.summed_axes) if self.kept else frame_sum(values)

    def dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The real part of the sum of conj(left) * right."""
        return (self.total(left.conj() * right) if self.kept else frame_dot(left, right)).real


class Comparison:
    """Sums over a prediction and its reference. Subclass it as a frozen dataclass.

    The pass solves each candidate once, and adds the sums over the members and frames that are
    not among the `by` dims.
    """

    #: Keep a sum per frame even if t is not a `by` dim.
    per_frame: ClassVar[bool] = False
    #: It compares point with point, so it gets a floor and loses its meaning to chaos.
    pointwise: ClassVar[bool] = False
    #: Its sums come from `Pair.total` and `Pair.dot`, so that space dims can be `by` dims.
    per_point: ClassVar[bool] = False
    #: The names of the sums' axes after (member, frame).
    dims: ClassVar[tuple[str, ...]] = ("bin",)
    #: The sums that are maxima.
    largest: ClassVar[frozenset[str]] = frozenset()
    #: The sums of errors. The companion's change of them in one frame cannot offset another's.
    errors: ClassVar[tuple[str, ...]] = ()

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        """Arrays of shape (member, frame, *dims), by name."""
        raise NotImplementedError


@dataclass(frozen=True)
class ErrorByFrame(Comparison):
    """The error frame by frame, which every run keeps: its statuses and horizon come from it."""

    per_frame = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        return {
            **({"noise": pair.frame_noise} if pair.noise else {}),
            "squared": pair.frame_error,
            "count": pair.frame_count,
            "reference": pair.frame_total,
            "variation": pair.frame_variation,
        }


TRACK = ErrorByFrame()
