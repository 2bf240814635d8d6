"""Sums of pointwise errors, from which the error metrics are ratios."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xpdeval.study.case import Case
from xpdeval.study.inputs import Input
from xpdeval.study.statistics import Comparison, Pair
from xpdeval.study.study import Study


class PointSums(Comparison):
    pointwise = True
    per_point = True


def point_count(pair: Pair) -> np.ndarray:
    if not pair.kept:
        return pair.frame_count
    valid = np.broadcast_to(True, pair.reference.shape) if pair.valid is None else pair.valid
    return pair.shared("count", lambda: pair.total(valid))


_SUMS: dict[str, Callable[[Pair], np.ndarray]] = {
    "count": point_count,
    "squared": lambda p: p.dot(p.error, p.error) if p.kept else p.frame_error,
    "reference_squared": lambda p: p.dot(p.reference, p.reference) if p.kept else p.frame_energy,
    "absolute": lambda p: p.total(np.abs(p.error)),
    "reference_absolute": lambda p: p.shared("absolute", lambda: p.total(np.abs(p.reference))),
    "largest": lambda p: np.abs(p.error).max(axis=p.summed_axes),
}


@dataclass(frozen=True)
class _ErrorSum(PointSums):
    name: str
    errors = ("squared", "absolute")
    largest = frozenset({"largest"})

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        return {self.name: _SUMS[self.name](pair)}


@dataclass(frozen=True)
class ErrorSums(Input):
    """Sums over the scored points of each cell of the `by` dims, as DataArrays.

    They are `count`, `squared`, `absolute` and `largest`, and `reference_squared` and
    `reference_absolute`.
    """

    case: Case
    needs = ("data",)
    gathered: ClassVar[tuple[Comparison, ...]] = tuple(map(_ErrorSum, _SUMS))

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Comparison]:
        return cls.gathered

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> ErrorSums:
        return cls(case)

    def __getattr__(self, name: str) -> xr.DataArray:
        if name not in _SUMS:
            raise AttributeError(f"There is no sum {name!r}, only {', '.join(_SUMS)}.")
        return self.case.sum(_ErrorSum(name), name)


# Narrower requests, so that asking for one metric does not pay for the sums of the others.
class SquaredErrors(ErrorSums):
    gathered = tuple[Comparison, ...](map(_ErrorSum, ("count", "squared", "reference_squared")))


class AbsoluteErrors(ErrorSums):
    gathered = (_ErrorSum("count"), _ErrorSum("absolute"))


class RelativeAbsoluteErrors(ErrorSums):
    gathered = (*AbsoluteErrors.gathered, _ErrorSum("reference_absolute"))


class LargestErrors(ErrorSums):
    gathered = (_ErrorSum("count"), _ErrorSum("largest"))
