"""The weak form of any expression on the first frames, with no pass over the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import Jet, Law, Sum, Term
from xpdeval.numerics.origin import singular_points
from xpdeval.numerics.weak.by_parts import divergence_form
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.basis import ProductBasis, basis_of_frames
from xpdeval.study.residuals.layers import is_layered
from xpdeval.study.residuals.tables import signal_bands
from xpdeval.study.residuals.term_table import has_complex_numbers, leaves
from xpdeval.study.residuals.weak import WeakColumns
from xpdeval.study.result import Undefined
from xpdeval.study.statistics import Block

_VALUES, _FEWEST_FRAMES, _LARGEST_GRID = 2**16, 12, 2**18
_KEPT_VALUES = 2**22
_DRAWS = 2


@dataclass(frozen=True, eq=False)
class SampledResidual:
    """A law's residual by test function, over the norm of its left-hand side.

    `columns` is (test function, expression), on the same scale. `floor` is what noise and
    quadrature put into the sum of squares, and `size` the independent values in it.
    """

    values: np.ndarray
    columns: np.ndarray
    floor: float
    size: float

    @property
    def misfit(self) -> float:
        return self.beyond_floor(float(self.values @ self.values))

    def beyond_floor(self, squared: float) -> float:
        return max(squared - self.floor * (1 + 3 / math.sqrt(self.size)), 0.0)

    def far_better(self, squared: float, other: float, share: float) -> bool:
        """Whether a fit leaves under `share` of another's misfit, and gains more than by chance."""
        significant = other - squared > 25 * max(self.floor, squared) / self.size
        return significant and self.beyond_floor(squared) < share * self.beyond_floor(other)

    def refitted(self, columns: np.ndarray) -> float:
        """The sum of squares that is left when any multiples of these columns are taken off."""
        return float(np.sum(projected_out(self.values, columns) ** 2))


def projected_out(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    return values - columns @ np.linalg.lstsq(columns, values, rcond=1e-8)[0]


def sampled_residual(
    data: Observations, law: Law, expressions: Sequence[Sum] = ()
) -> SampledResidual | None:
    """None for a nonlocal or layered law, or where the data does not give all of these terms."""
    if not isinstance(law.lhs, Jet) or is_nonlocal(law.rhs) or not (sample := _sample(data)):
        return None
    if data.lacks({law.variable, *(jet.field for jet in law.rhs.jets)}):
        return None
    if is_layered(data, [law]):
        return None
    rate = Sum.of(law.lhs)
    sums = [rate, rate - law.rhs, *expressions]
    known = sample.columns({term for expression in sums for term, _ in expression.terms})
    valid = np.logical_and.reduce([valid for _, valid in known.values()])

    def integrals(expression: Sum) -> np.ndarray:
        found = np.zeros((2 + sample.draws, valid.sum()), complex)
        for term, value in expression.terms:
            found += value * known[term][0][: len(found), valid]
        return np.hstack([found.real, found.imag]) if data.is_complex else found.real

    with np.errstate(all="ignore"):
        parts = np.array([integrals(expression) for expression in sums])
        parts /= np.linalg.norm(parts[0, 0])
        *noise, quadrature = np.sum(parts[1, 1:] ** 2, axis=-1)
        if not valid.any() or not np.isfinite(np.sum(parts[:, 0] ** 2) + sum(noise) + quadrature):
            return None
    floor = sum(noise) / max(sample.draws, 1) + quadrature
    size = max(parts.shape[-1] * sample.independence, 1.0)
    return SampledResidual(parts[1, 0], parts[2:, 0].T, floor, size)


@memoized
def _sample(data: Observations) -> _Sample | None:
    if data.options.paper or data.no_trajectory or data.grid.size > _LARGEST_GRID:
        return None
    try:
        return _Sample(data)
    except Undefined:
        return None


class _Sample:
    """Keeps a column for each term: its integrals, then their change under noise and quadrature."""

    def __init__(self, data: Observations) -> None:
        count = max(_VALUES // data.grid.size, _FEWEST_FRAMES)
        frames = slice(0, min(count, len(data.field.times)))
        window, everywhere = data.field.window(slice(0, 1), frames), np.ones((), bool)
        self._block = Block(window, frames, 0, slice(0, 1), everywhere, data.grid)
        self._data, self._basis = data, basis_of_frames(data, [range(frames.stop)])
        self._columns: LRUCache = LRUCache(_KEPT_VALUES, lambda column: 1 + column[1].size)
        self.draws = _DRAWS * any(data.noise.values())
        self.independence = self._basis.independence([False] * len(self._basis.axes))

    def columns(self, terms: set[Term]) -> dict[Term, tuple[np.ndarray, np.ndarray]]:
        known = {term: self._columns[term] for term in terms if term in self._columns}
        if not (new := tuple(terms - known.keys())):
            return known
        found = weak_columns(self._data, self._basis, self._block, new, self.draws, new)
        self._columns.update(found)
        return known | found


def weak_columns(
    data: Observations,
    basis: ProductBasis,
    block: Block,
    terms: tuple[Term, ...],
    draws: int,
    among: Sequence[Term],
) -> dict[Term, tuple[np.ndarray, np.ndarray]]:
    """Each term's integrals over one block, and which are valid for all the terms `among`."""
    table = WeakColumns(
        terms=terms,
        kept=(False,) * len(basis.axes),
        times=block.window.times,
        noise_models=data.noise_models,
        noisy=data.probe.noisy,
        draws=draws,
        seed=data.options.seed,
        is_complex=data.is_complex or any(map(has_complex_numbers, terms)),
        sparse=frozenset(),
        poles=singular_points(among, data.grid),
        basis=basis,
        bands=signal_bands(data),
        among=leaves(inner for term in among for *_, inner in divergence_form(term)),
    )
    return table.combine([table.finish(table.update(None, block))])
