"""Sums of pointwise errors, from which the error metrics are ratios."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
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


@dataclass(frozen=True)
class _Squares(PointSums):
    errors = ("squared",)

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        if pair.kept:
            squared, energy = (pair.dot(part, part) for part in (pair.error, pair.reference))
        else:
            squared, energy = pair.frame_error, pair.frame_energy
        return {"squared": squared, "reference_squared": energy, "count": point_count(pair)}


@dataclass(frozen=True)
class _Magnitudes(PointSums):
    errors = ("absolute",)

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        return {"absolute": pair.total(np.abs(pair.error)), "count": point_count(pair)}


@dataclass(frozen=True)
class _ReferenceMagnitudes(PointSums):
    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        return {"absolute": pair.shared(self, lambda: pair.total(np.abs(pair.reference)))}


@dataclass(frozen=True)
class _Largest(PointSums):
    largest = frozenset({"largest"})

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        largest = np.abs(pair.error).max(axis=pair.summed_axes)
        return {"largest": largest, "count": point_count(pair)}


@dataclass(frozen=True)
class ErrorSums(Input):
    """Sums over the scored points of each cell of the `by` dims, as DataArrays."""

    case: Case
    needs = ("data",)
    gathered: ClassVar[tuple[Comparison, ...]] = (
        _Squares(),
        _Magnitudes(),
        _ReferenceMagnitudes(),
        _Largest(),
    )

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Comparison]:
        return cls.gathered

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> ErrorSums:
        return cls(case)

    @property
    def count(self) -> xr.DataArray:
        return self.case.sum(self.gathered[0], "count")

    @property
    def squared(self) -> xr.DataArray:
        return self.case.sum(_Squares(), "squared")

    @property
    def reference_squared(self) -> xr.DataArray:
        return self.case.sum(_Squares(), "reference_squared")

    @property
    def absolute(self) -> xr.DataArray:
        return self.case.sum(_Magnitudes(), "absolute")

    @property
    def reference_absolute(self) -> xr.DataArray:
        return self.case.sum(_ReferenceMagnitudes(), "absolute")

    @property
    def largest(self) -> xr.DataArray:
        return self.case.sum(_Largest(), "largest")


# Narrower requests, so that asking for one metric does not pay for the sums of the others.
class SquaredErrors(ErrorSums):
    gathered: ClassVar[tuple[Comparison, ...]] = (_Squares(),)


class AbsoluteErrors(ErrorSums):
    gathered = (_Magnitudes(),)


class RelativeAbsoluteErrors(ErrorSums):
    gathered = (_Magnitudes(), _ReferenceMagnitudes())


class LargestErrors(ErrorSums):
    gathered = (_Largest(),)
