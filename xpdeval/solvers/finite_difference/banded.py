"""Linear systems on a line. All members and copies form one band, for one call of LAPACK."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from xpdeval.solvers.finite_difference.rates import Rates


@dataclass(frozen=True, eq=False)
class Piece:
    """`left * operator(right * x)`, from the unknowns of `source` to the rate of `target`."""

    target: str
    source: str
    left: Any
    operator: Any
    right: np.ndarray | None = None

    def times(self, factor: Any) -> Piece:
        return replace(self, left=factor * self.left)

    def pattern(self, rates: Rates, copy: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of the operator, among each variable's own unknowns."""
        field, layout = rates.fields[self.source], rates.layout

        def make() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            matrix, unknown = self.operator.matrices[copy], np.full(layout.mesh.size, -1)
            unknown[layout.embedding(field)] = np.arange(layout.count(field))
            rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
            free = unknown[matrix.indices] >= 0
            return rows[free], unknown[matrix.indices[free]], matrix.data[free]

        return layout.kept((self.operator, copy), make)

    def entries(self, rates: Rates, row: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """As `pattern`, with the scalings, for one (time, member, copy) and among all unknowns."""
        rows, columns, values = self.pattern(rates, row[-1])
        for scaling, at in ((self.left, rows), (self.right, columns)):
            if scaling is not None:
                scaling = np.array(scaling, ndmin=4, copy=None)
                own = scaling[tuple(n % size for n, size in zip(row, scaling.shape, strict=False))]
                values = values * own[at % len(own)]
        return (
            rows + rates.parts[self.target].start,
            columns + rates.parts[self.source].start,
            values,
        )


class Band:
    """The pieces' operators in band storage, with the unknowns in an order that keeps it narrow."""

    def __init__(self, rates: Rates, pieces: Sequence[Piece]) -> None:
        self._rates, size, copies = rates, rates.unknowns, rates.layout.copies
        # By their place on the line, or on a ring by their distance from its first point.
        (axis,) = rates.layout.mesh.axes
        places = np.concatenate([rates.layout.embedding(field) for field in rates.fields.values()])
        places = np.minimum(places, axis.size - 0.5 - places) if axis.periodic else places
        self._order = np.argsort(places, kind="stable")
        self._rank = rank = np.argsort(self._order)
        found = []
        for piece in pieces:
            first, other = (rates.parts[name].start for name in (piece.target, piece.source))
            for copy in range(copies):
                rows, columns, values = piece.pattern(rates, copy)
                found.append(
                    (rank[first + rows], rank[other + columns] - rank[first + rows], values)
                )
        self._reach = max(int(np.abs(offsets).max(initial=0)) for _, offsets, _ in found)
        self._bands = np.zeros((copies, size, len(pieces), 2 * self._reach + 1))
        for number, (rows, offsets, values) in enumerate(found):
            self._bands[number % copies, rows, number // copies, offsets + self._reach] = values
        offsets = np.arange(-self._reach, self._reach + 1)
        self._columns = self._order[np.clip(np.arange(size)[:, None] + offsets, 0, size - 1)]

    def summed(self, pieces: Sequence[Piece], first: int, members: int) -> np.ndarray:
        """The band of pieces like those that it was made for, from the number `first` on."""
        rates, bands = self._rates, self._bands[:, :, first : first + len(pieces)]
        (copies, size, _, _), total = bands.shape, np.zeros(())
        kind = np.result_type(float, *(piece.left for piece in pieces))
        lefts = np.zeros((len(pieces), 1, members, copies, size), kind)
        for left, piece in zip(lefts, pieces, strict=True):
            left[..., rates.parts[piece.target]] = piece.left
        lefts = lefts[:, 0].take(self._order, axis=-1)
        for number, piece in enumerate(pieces):
            if piece.right is not None:
                right = np.zeros((1, members, copies, size))
                right[..., rates.parts[piece.source]] = piece.right
                weights = bands[:, :, number] * right[0][..., self._columns]
                total, lefts[number] = total + lefts[number, ..., None] * weights, 0.0
        return total + (lefts.transpose(2, 3, 1, 0) @ bands).transpose(2, 0, 1, 3)

    def factorised(self, summed: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The solver of a band (member, copy, row, diagonal)."""
        reach, width = self._reach, summed.shape[-1]
        # LAPACK stores a band by columns, so this is the transpose, with room for its fill.
        kind = np.result_type(summed, self._rates.layout.dtype)
        band = np.zeros((*summed.shape[:-1], reach + width), kind)
        band[..., reach:] = summed
        factorise, substitute = get_lapack_funcs(("gbtrf", "gbtrs"), (band,))
        factors, pivots, _ = factorise(
            band.reshape(-1, reach + width).T, reach, reach, overwrite_ab=True
        )

        def solve(b: np.ndarray) -> np.ndarray:
            # One member's overflow must not spread along the band to the others.
            sound = np.isfinite(b.sum(axis=-1, keepdims=True))
            flat = (b if sound.all() else np.where(sound, b, 0)).take(self._order, axis=-1).ravel()
            x = substitute(factors, reach, reach, flat, pivots, trans=1)[0]
            x = x.reshape(b.shape).take(self._rank, axis=-1)
            return x if sound.all() else np.where(sound, x, np.nan)

        return solve
