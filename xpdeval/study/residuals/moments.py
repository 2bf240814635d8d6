"""All that a table of term values says about any equation made of its columns.

The table has a row per point, or per test function, and a column per term. It is kept as the
triangle of its QR factorisation, from which a residual of 1e-20 still comes out with its digits.
The small perturbations that give the floors need no such care, and are kept as Gram matrices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

# With a large coefficient, squares of larger values overflow.
_LARGEST = 1e65
_LONG_TABLE = 2048


@dataclass(frozen=True, eq=False)
class TableMoments:
    """Every array begins with the same cell axes, (member, frame, *space), of length 1 if pooled.

    `broken` counts each column's values that were not finite, and so were left out. `grams` is
    (perturbation, term, term), and `crosses` (draw of noise, term, term) for the table against it.
    """

    count: np.ndarray
    triangle: np.ndarray
    sums: np.ndarray
    broken: np.ndarray
    grams: np.ndarray
    crosses: np.ndarray

    @classmethod
    def of(
        cls,
        table: np.ndarray,
        valid: np.ndarray,
        kept: Sequence[bool],
        perturbations: np.ndarray | None = None,
        draws: int = 0,
    ) -> TableMoments:
        """From a (term, member, frame, *space) table, which is overwritten.

        `kept` says which of frame and space stay apart. The first `draws` of the `perturbations`
        are noise.
        """
        rows = by_cell(table, kept, 1)
        counted = by_cell(np.broadcast_to(valid, table.shape[1:]), kept, 0)
        if not counted.all():
            np.copyto(rows, 0, where=~counted[..., None, :])
        broken = np.zeros(rows.shape[:-1])
        if not (np.vecdot(rows, rows).real < _LARGEST**2).all():
            wild = ~(abs(rows) < _LARGEST)
            rows[wild], broken = 0, broken + wild.sum(axis=-1)
        grams = crosses = np.zeros((*rows.shape[:-2], 0, len(table), len(table)), table.dtype)
        if perturbations is not None:
            changes = by_cell(tamed(perturbations, valid), kept, 2)
            grams = changes.conj() @ changes.mT
            crosses = rows.conj()[..., None, :, :] @ changes[..., :draws, :, :].mT
        sums = rows @ np.ones(rows.shape[-1])
        return cls(counted.sum(axis=-1), _triangle(rows.mT), sums, broken, grams, crosses)

    @classmethod
    def joined(cls, parts: Sequence[TableMoments], axis: int) -> TableMoments:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(p, name) for p in parts], axis) for name in names))

    def __getitem__(self, index: object) -> TableMoments:
        return TableMoments(*(getattr(self, field.name)[index] for field in fields(self)))

    def reshaped(self, cells: tuple[int, ...]) -> TableMoments:
        arrays = [getattr(self, field.name) for field in fields(self)]
        return TableMoments(*(a.reshape((*cells, *a.shape[self.count.ndim :])) for a in arrays))

    def pooled(self, axis: int) -> TableMoments:
        if self.count.shape[axis] == 1:
            return self
        stack = np.moveaxis(self.triangle, axis, -3)
        triangle = _triangle(stack.reshape(*stack.shape[:-3], -1, stack.shape[-1]).copy())
        count, sums, broken, grams, crosses = (
            array.sum(axis=axis, keepdims=True)
            for array in (self.count, self.sums, self.broken, self.grams, self.crosses)
        )
        return TableMoments(count, np.expand_dims(triangle, axis), sums, broken, grams, crosses)


def extended(earlier: tuple[TableMoments, ...], new: Sequence[TableMoments], keep: bool) -> tuple:
    """Parts in order of time, pooled into one unless time is to be kept."""
    parts = (*earlier, *new)
    return parts if keep or not parts else (TableMoments.joined(parts, 1).pooled(1),)


def tamed(perturbations: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Zero where a point does not count, or a perturbation has left a term's domain."""
    if valid.all() and abs(np.vdot(perturbations, perturbations)) < _LARGEST**2:
        return perturbations
    return np.where(valid & (abs(perturbations) < _LARGEST), perturbations, 0)


def by_cell(array: np.ndarray, kept: Sequence[bool], leading: int) -> np.ndarray:
    """From (*leading, member, frame, *space) to (*cells, *leading, row)."""
    stays = (True, *kept)
    apart = [leading + axis for axis, keep in enumerate(stays) if keep]
    pooled = [leading + axis for axis, keep in enumerate(stays) if not keep]
    cells = [size if keep else 1 for size, keep in zip(array.shape[leading:], stays, strict=True)]
    moved = array.transpose(*apart, *range(leading), *pooled)
    rows = math.prod(array.shape[axis] for axis in pooled)
    return moved.reshape(*cells, *array.shape[:leading], rows)


def _triangle(tables: np.ndarray) -> np.ndarray:
    """The square R of each (row, term) table, which may be overwritten."""
    rows, width = tables.shape[-2:]
    triangles = np.zeros((*tables.shape[:-2], width, width), tables.dtype)
    if rows < max(_LONG_TABLE, width):
        triangles[..., : min(rows, width), :] = np.linalg.qr(tables, mode="r")
        return triangles
    from scipy.linalg import get_lapack_funcs

    # In place: `numpy.linalg.qr` would copy each table twice.
    factorise = get_lapack_funcs("geqrf", (tables,))
    for cell in np.ndindex(tables.shape[:-2]):
        factored = factorise(tables[cell], overwrite_a=True)[0]
        triangles[cell] = np.triu(factored[:width])
    return triangles
