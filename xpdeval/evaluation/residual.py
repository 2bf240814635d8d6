"""Where and when an equation misses the data."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation.terms import Fractional, Law, Sum
from xpdeval.evaluation.fitted import study_of
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.origin import regular_points, singular_points
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.window import TIME_REACH, Window
from xpdeval.study.residuals.balances import tested_laws
from xpdeval.study.residuals.term_table import has_complex_numbers
from xpdeval.study.stream.driver import alike_chunks


def residual(
    equation: Any,
    data: xr.DataArray | xr.Dataset,
    *,
    bc: Any = "auto",
    scales: Any = None,
    time_unit: Any = None,
) -> xr.DataArray | xr.Dataset:
    """The left-hand side minus the right-hand side at every point of the data.

    It is the field that `residual_nmse` adds up, so on noisy data it shows mostly noise. It is NaN
    where a derivative touches a missing value and at the origin of a radius, and lazy if the data
    is chunked. Where a pressure enforces a constraint, it is the curl of the residual.
    """
    study = study_of([equation], data, by=(), bc=bc, scales=scales, time_unit=time_unit)
    if study.candidates[1:]:
        raise ValueError("residual takes one model. Choose it with fit.select(name).")
    field, solved = study.data.field, study.candidates[0].equation
    if solved is None:
        raise TypeError("residual takes an equation, not a field.")
    if study.data.fitted:
        raise ValueError('A residual needs the data\'s units: give scales= as numbers, not "fit".')
    variables = {
        law.variable: (field.dims, of_law(law, field, study.data.grid))
        for law in tested_laws(study.data, solved, "strong")
    }
    return field.restore(xr.Dataset(variables, field.data.coords, {"equation": str(solved)}))


def of_law(law: Law, field: Field, grid: Grid) -> Any:
    if len(field.times) <= law.time_order // 1:
        raise FieldError(f"{law.lhs} needs more than the data's {len(field.times)} frame(s).")
    expression = law.response - law.rhs
    is_complex = any(field.data[name].dtype.kind == "c" for name in field.variables) or any(
        isinstance(value, complex) or has_complex_numbers(term) for term, value in expression.terms
    )
    dtype = complex if is_complex else float
    compute = partial(_of_block, expression, grid, field.variables, dtype)
    times = field.times.reshape(*[1] * len(field.ensemble), -1, *[1] * len(grid.axes))
    if not field.chunked:
        return compute(times, *(field.data[name].values for name in field.variables))
    import dask.array as da

    arrays, axis = alike_chunks([field]), len(field.ensemble)
    if _past(expression) or times.size <= 2 * TIME_REACH:
        arrays = [array.rechunk({axis: -1}) for array in arrays]
    chunks = [arrays[0].chunks[axis] if at == axis else -1 for at in range(times.ndim)]
    arrays = [da.from_array(times, chunks=tuple(chunks)), *arrays]
    meta = np.empty((0,) * times.ndim, dtype)
    depth = {axis: TIME_REACH if arrays[0].numblocks[axis] > 1 else 0}
    arrays = [da.overlap.overlap(array, depth, "none") for array in arrays]
    wide = da.map_blocks(compute, *arrays, chunks=arrays[1].chunks, meta=meta)
    return da.overlap.trim_internal(wide, depth, "none")


def _of_block(
    expression: Sum,
    grid: Grid,
    names: tuple[str, ...],
    dtype: type,
    times: np.ndarray,
    *arrays: np.ndarray,
) -> np.ndarray:
    shape = (-1, times.size, *grid.shape)
    values = [
        np.asarray(a, complex if a.dtype.kind == "c" else float).reshape(shape) for a in arrays
    ]
    window = Window(times.ravel(), dict(zip(names, values, strict=True)))
    lookup, known = Derivatives(grid, window), {}
    with np.errstate(all="ignore"):
        for factor in _past(expression):
            from xpdeval.numerics.fractional.time import TimeFractional

            operator = TimeFractional(factor, window.times)
            known[factor] = operator.advance(None, lookup(factor.operand), 0, slice(None))[1]
        found = evaluate_sum(expression, lookup.with_known(known))
    poles = singular_points(expression.coefficients, grid)
    found = np.where(regular_points(poles, grid), found, np.nan)
    return (
        np.asarray(np.broadcast_to(found, values[0].shape), dtype).reshape(arrays[0].shape).copy()
    )


def _past(expression: Sum) -> set[Fractional]:
    return {f for f in expression.walk() if isinstance(f, Fractional) and f.dim == "t"}
