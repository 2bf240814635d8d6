"""The cells of the `by` dims: each metric gives one value per cell."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.field import Field
from xpdeval.study.training import own_dim


@dataclass(frozen=True, eq=False)
class Cells:
    """`dims` are our names for the `by` dims, and `columns` the user's."""

    field: Field | None = None
    dims: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, by: str | Iterable[str] | None, field: Field | None) -> Cells:
        if by is None:
            by = field.ensemble if field else ()
        names = [by] if isinstance(by, str) else list(by)
        if field is None:
            if names:
                raise ValueError("by= names dims of the data, but no data was given.")
            return cls()
        columns = {own_dim(name, field, option="by"): name for name in names}
        return cls(field, tuple(columns), tuple(columns.values()))

    @property
    def _data(self) -> Field:
        assert self.field is not None
        return self.field

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.data.sizes[dim] for dim in self.dims)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self, dim: str) -> np.ndarray:
        """The user's labels along one dim."""
        if dim == "t" and self._data.clock is not None:
            return self._data.clock.label(self._data.times)
        return self._data.data[dim].values

    def label(self, array: np.ndarray, *dims: str) -> xr.DataArray:
        """An array whose "member" axis is the flattened ensemble, on the data's dims."""
        if "member" not in dims:
            return xr.DataArray(array, dims=dims)
        at = dims.index("member")
        shape = (*array.shape[:at], *self._data.ensemble_shape, *array.shape[at + 1 :])
        return xr.DataArray(
            array.reshape(shape), dims=(*dims[:at], *self._data.ensemble, *dims[at + 1 :])
        )

    def pooled_dims(self, dims: Iterable[Any]) -> list[str]:
        return [dim for dim in dims if dim in self._data.dims and dim not in self.dims]

    def reduce(
        self,
        array: np.ndarray,
        fold: np.ufunc = np.add,
        *,
        extra: tuple[str, ...] = (),
        keep_time: bool = False,
    ) -> xr.DataArray:
        """Fold a (member, frame, *extra) array over the members and frames that share a cell."""
        dims = (*self._data.ensemble, "t", *extra)
        array = array.reshape(*self._data.ensemble_shape, *array.shape[1:])
        kept = {*self.dims, *extra, *(["t"] if keep_time else [])}
        axes = tuple(axis for axis, dim in enumerate(dims) if dim not in kept)
        return xr.DataArray(fold.reduce(array, axis=axes), dims=[d for d in dims if d in kept])

    def spread(self, part: Any) -> Any:
        """A scalar as it is; a DataArray as a scalar, or as a flat array with an entry per cell."""
        if not isinstance(part, xr.DataArray):
            return part.item() if isinstance(part, np.ndarray) else part
        if not part.ndim:
            return part.values.item()
        if stray := [dim for dim in part.dims if dim not in self.dims]:
            raise ValueError(
                f"A metric gives one value per cell of by={self.columns}, but this result still "
                f"has the dims {stray}. Reduce it over them."
            )
        return part.variable.set_dims(dict(zip(self.dims, self.shape, strict=True))).values.ravel()
