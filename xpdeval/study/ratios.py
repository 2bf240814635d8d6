"""Quotients that are NaN, and so give an `undefined` row, where the divisor is not positive."""

from __future__ import annotations

import numpy as np
import xarray as xr


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """
    >>> share(np.ones(2), np.array([4.0, 0.0]))
    array([0.25,  nan])
    """
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def ratio(numerator: xr.DataArray, denominator: xr.DataArray) -> xr.DataArray:
    """`share` of two sums on the same dims, without the cost of aligning them."""
    return xr.DataArray(share(numerator.values, denominator.values), dims=numerator.dims)
