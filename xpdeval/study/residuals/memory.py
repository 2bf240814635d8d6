"""Carrying the past of the data from block to block, for fractional derivatives in time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from xpdeval.equation.leaves import remembers
from xpdeval.equation.terms import Fractional
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.window import Window
from xpdeval.study.statistics import Block

if TYPE_CHECKING:
    from xpdeval.study.residuals.term_table import TermTable

Known = Mapping[Any, np.ndarray]


@dataclass(frozen=True, eq=False)
class MemoryTerms:
    """The derivatives on a block's own frames: of the data, by a cruder rule, and of each noise."""

    values: Known = field(default_factory=dict)
    crude: Known = field(default_factory=dict)
    noises: Sequence[Known] = ()

    def perturbed(self, draw: int, sign: float) -> Known:
        return {f: values + sign * self.noises[draw][f] for f, values in self.values.items()}


@dataclass(frozen=True, eq=False)
class FractionalMemory:
    histories: Mapping[tuple[int, Fractional], Any] = field(default_factory=dict)

    def advanced(
        self, table: TermTable, block: Block, window: Window, noises: Iterable[Window]
    ) -> tuple[FractionalMemory, MemoryTerms]:
        factors = [leaf for leaf in table.leaves if remembers(leaf)]
        if not factors:
            return self, MemoryTerms()
        from xpdeval.numerics.fractional.time import TimeFractional

        # Each further power at the start magnifies the noise of the first frames.
        powers = 3 if table.noisy else 5
        sources = [(window, 5, powers), (window, 4, powers - 1), *((n, 5, powers) for n in noises)]
        histories, found = {}, []
        for index, (source, *rule) in enumerate(sources):
            lookup, values = Derivatives(block.grid, source), {}
            for factor in factors:
                assert isinstance(factor, Fractional)
                operator = TimeFractional(factor, table.times, *rule)
                histories[index, factor], values[factor] = operator.advance(
                    self.histories.get((index, factor)),
                    lookup(factor.operand),
                    block.first - block.own.start,
                    block.own,
                )
            found.append(values)
        return FractionalMemory(histories), MemoryTerms(found[0], found[1], found[2:])
