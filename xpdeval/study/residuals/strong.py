"""The terms at every point of the data, with derivatives taken from the data as it is."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpdeval.equation.layers import Flux
from xpdeval.equation.leaves import integrals_in
from xpdeval.equation.terms import Fractional, Jet
from xpdeval.numerics.derivatives import Derivatives, differencing_error
from xpdeval.numerics.origin import regular_points
from xpdeval.numerics.pointwise import Lookup, evaluate_term
from xpdeval.study.residuals.memory import FractionalMemory
from xpdeval.study.residuals.moments import TableMoments, by_cell, extended, tamed
from xpdeval.study.residuals.term_table import (
    TermTable,
    computable,
    is_complete,
    own_shape,
)
from xpdeval.study.statistics import HALO, Block

_SLOW_SERIES = 2.5
_TILE_VALUES = 2**18
_FEWEST_TILE_POINTS = 2**14


@dataclass(frozen=True, eq=False)
class _StrongState:
    parts: tuple[TableMoments, ...] = ()
    memory: FractionalMemory = dataclasses.field(default_factory=FractionalMemory)


@dataclass(frozen=True, eq=False)
class StrongTable(TermTable):
    """With a draw of noise come the floors, from every `stride`-th of the frames."""

    stride: int

    form: ClassVar[str] = "strong"

    def update(self, state: _StrongState | None, block: Block) -> _StrongState:
        state = state or _StrongState()
        with np.errstate(all="ignore"):
            noises = [self.noise(block, draw) for draw in range(self.draws)]
            memory, past = state.memory.advanced(self, block, block.window, noises)
            members, count, *_ = own_shape(block)
            points = max(_TILE_VALUES // len(self.terms), _FEWEST_TILE_POINTS)
            step = max(points // (members * block.grid.size), 1)
            holed = not is_complete(block.window)
            whole = Derivatives(block.grid, block.window, block.own, known=past.values)
            perturbed = block.window.shifted(noises[0]) if noises else None
            regular = regular_points(self.poles, block.grid)
            scored = np.broadcast_to(block.scored & regular, own_shape(block))
            tiles, valids = [], []
            for first in range(0, count, step):
                tile = slice(first, min(first + step, count))
                lookup = whole.narrowed(tile)
                valid = scored[:, tile] & computable(
                    lookup, self.required, self.times[0], holed=holed
                )
                valids.append(valid)
                tiles.append(TableMoments.of(self._table(lookup, valid.shape), valid, self.kept))
            moments = TableMoments.joined(extended((), tiles, self.kept[0]), 1)
            if perturbed is not None:
                noisy = Derivatives(block.grid, perturbed, block.own, known=past.perturbed(0, 1.0))
                grams = self._floors(block, whole, noisy, past.crude, np.concatenate(valids, 1))
                moments = dataclasses.replace(moments, grams=grams)
        return _StrongState(extended(state.parts, [moments], self.kept[0]), memory)

    def finish(self, state: _StrongState) -> TableMoments:
        return TableMoments.joined(state.parts, 1)

    def sampling_error(self, energies: np.ndarray, noise: np.ndarray, size: Any) -> np.ndarray:
        # Noise inflates the estimate too, by less than its own size.
        return np.maximum(energies.sum(axis=-1) - noise, 0)

    def _table(self, lookup: Lookup, shape: tuple[int, ...]) -> np.ndarray:
        table: np.ndarray = np.empty((len(self.terms), *shape), self.dtype)
        for column, term in zip(table, self.terms, strict=True):
            column[...] = evaluate_term(term, lookup)
        return table

    def _error(self, leaf: Jet | Fractional | Flux, levels: list[Derivatives]) -> np.ndarray:
        in_time = leaf.order("t") if isinstance(leaf, Jet) else 0
        if in_time and len(self.times) <= in_time + 1:
            # There is no cruder rule to check it by.
            return levels[0](leaf)
        # On coarse frames the corrections shrink slowly, and many are still to come.
        most = _SLOW_SERIES if in_time and not self.noisy else 1.0
        return differencing_error((level(leaf) for level in levels), most)

    def _floors(
        self, block: Block, whole: Derivatives, noisy: Derivatives, crude: Any, valid: np.ndarray
    ) -> np.ndarray:
        """The Gram matrices of the table's change under noise, and under differencing error."""
        numbers = block.first + np.arange(valid.shape[1])
        # The ends have one-sided differences, and the start often a transient: all of them count.
        at_end = (numbers < 2 * HALO) | (numbers >= len(self.times) - HALO)
        weights = np.where(at_end, 1, self.stride * (numbers % self.stride == self.stride // 2))
        sampled = np.flatnonzero(weights)
        step = max(_TILE_VALUES // (len(self.terms) * len(valid) * block.grid.size), 1)
        grams = []
        for chosen in np.split(sampled, range(step, len(sampled), step)):
            levels = [whole.narrowed(chosen, coarsening=level) for level in range(3)]
            taken = (
                *self.leaves,
                *(f for t in self.terms for f in t.walk() if isinstance(f, Flux)),
            )
            erring: dict[Any, np.ndarray] = {
                leaf: levels[0](leaf) + self._error(leaf, levels) for leaf in taken
            } | {leaf: values[:, chosen] for leaf, values in crude.items()}
            erring |= {factor: levels[1](factor) for factor in integrals_in(*self.terms)}
            counted = valid[:, chosen]
            lookups = noisy.narrowed(chosen), levels[0].with_known(erring)
            changes = np.stack([self._table(lookup, counted.shape) for lookup in lookups])
            changes -= self._table(levels[0], counted.shape)
            changes *= np.sqrt(weights[chosen]).reshape(-1, *[1] * len(block.grid.axes))
            rows = by_cell(tamed(changes, counted), self.kept, 2)
            grams.append(rows.conj() @ rows.mT)
        return np.concatenate(grams, 1) if self.kept[0] else np.sum(grams, axis=0)
