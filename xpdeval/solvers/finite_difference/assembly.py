"""Sparse assembly and direct solution: a banded LU on a line, and SuperLU in planes and boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import get_lapack_funcs

from xpdeval.solvers.finite_difference.operators import Apply, KroneckerProduct
from xpdeval.solvers.finite_difference.rates import Rates

Solve = Callable[[np.ndarray], np.ndarray]


class MatrixTerm(NamedTuple):
    """From the unknowns of `source` to the rate of `target`: ``factor * operator(x)``.

    With `inside`, it is ``operator(factor * x)``.
    """

    target: str
    source: str
    factor: np.ndarray | complex
    operator: Apply
    inside: bool = False


class Assembly:
    """A sum of such terms is linear in their factors, so one sparse product gives its entries."""

    def __init__(self, rates: Rates, terms: Sequence[MatrixTerm]) -> None:
        layout, size = rates.layout, rates.unknowns
        self._layout, self._size, self._counts = layout, layout.copies * size, list[int]()
        found, offset = [], 0
        for term in terms:
            assert isinstance(term.operator, KroneckerProduct)
            embedding, unknown = (
                layout.embedding(rates.fields[term.source]),
                np.full(layout.mesh.size, -1),
            )
            unknown[embedding] = np.arange(len(embedding))
            target, source = rates.parts[term.target].start, rates.parts[term.source].start
            for copy, matrix in enumerate(term.operator.matrices):
                free = unknown[matrix.indices] >= 0
                rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))[free]
                columns = unknown[matrix.indices[free]]
                at = copy * size + target + rows, copy * size + source + columns
                found.append((*at, offset + (columns if term.inside else rows), matrix.data[free]))
                offset += (count := len(embedding) if term.inside else matrix.shape[0])
            self._counts.append(count)
        rows, columns, factors, weights = map(np.concatenate, zip(*found, strict=True))
        if layout.rank == 1:
            # The band is narrow if unknowns go by their place; on a ring, by distance from 0.
            (axis,) = layout.mesh.axes
            places = np.concatenate([layout.embedding(field) for field in rates.fields.values()])
            places = np.minimum(places, axis.size - 0.5 - places) if axis.periodic else places
            self._order = np.argsort(places, kind="stable")
            self._rank = np.argsort(self._order)
            rows, columns = (at - at % size + self._rank[at % size] for at in (rows, columns))
            self._width = width = int(np.abs(rows - columns).max())
            # LAPACK stores a band by columns, with room for its fill.
            cells, total = 3 * width * columns + 2 * width + rows, (3 * width + 1) * self._size
        else:
            keys, cells = np.unique(columns * self._size + rows, return_inverse=True)
            self._at, total = np.divmod(keys, self._size)[::-1], len(keys)
        self._entries = sparse.csr_array((weights, (cells, factors)), (total, offset))

    def factorised(self, terms: Sequence[MatrixTerm], members: int) -> Solve:
        """The solver for the sum of terms like those that this was made for."""
        factors = [
            np.broadcast_to(term.factor, (1, members, self._layout.copies, count)).reshape(
                members, -1
            )
            for term, count in zip(terms, self._counts, strict=True)
        ]
        entries = (self._entries @ np.hstack(factors).T).T
        entries = np.ascontiguousarray(entries, np.result_type(entries, self._layout.dtype))
        return self._banded(entries) if self._layout.rank == 1 else self._sparse(entries)

    def _banded(self, entries: np.ndarray) -> Solve:
        """All members and copies form one band, for one call of LAPACK."""
        width, (factorise, substitute) = (
            self._width,
            get_lapack_funcs(("gbtrf", "gbtrs"), (entries,)),
        )
        lu, pivots, _ = factorise(
            entries.reshape(-1, 3 * width + 1).T, width, width, overwrite_ab=True
        )

        def solve(b: np.ndarray) -> np.ndarray:
            # One member's overflow must not spread along the band to the others.
            sound = np.isfinite(b.sum(axis=-1, keepdims=True))
            flat = np.where(sound, b, 0).take(self._order, axis=-1).ravel()
            x = substitute(lu, width, width, flat, pivots)[0].reshape(b.shape)
            return np.where(sound, x.take(self._rank, axis=-1), np.nan)

        return solve

    def _sparse(self, entries: np.ndarray) -> Solve:
        from scipy.sparse.linalg import splu

        solvers = []
        for own in entries:
            matrix = sparse.csc_array((own, self._at), (self._size, self._size))
            try:
                solvers.append(splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01).solve)
            except RuntimeError:  # Exactly singular: the integrator will try another step.
                solvers.append(lambda b: b * np.nan)

        def solve(b: np.ndarray) -> np.ndarray:
            pairs = zip(solvers, b.reshape(-1, self._size), strict=True)
            return np.reshape([each(own) for each, own in pairs], b.shape)

        return solve
