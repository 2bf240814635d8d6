"""The terms integrated against test functions, which take over their derivatives."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import Fractional, Jet, Term
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.gaps import bridge_gaps, lasting_holes
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.denoising import Band, smoothed
from xpdeval.numerics.origin import regular_points
from xpdeval.numerics.pointwise import Lookup, evaluate_term
from xpdeval.numerics.weak.basis import Rule
from xpdeval.numerics.weak.by_parts import Orders, divergence_form
from xpdeval.numerics.window import Window
from xpdeval.study.residuals.basis import ProductBasis
from xpdeval.study.residuals.memory import FractionalMemory, MemoryTerms
from xpdeval.study.residuals.moments import TableMoments, extended
from xpdeval.study.residuals.term_table import (
    TermTable,
    computable,
    is_complete,
    leaves,
    own_shape,
)
from xpdeval.study.statistics import Block

Integrand = Callable[[Term], np.ndarray]


@dataclass(frozen=True, eq=False)
class _WeakState:
    """Test functions before number `done` in time are in `parts`; later ones are still open.

    `sums` is (variant, term, member, test in time, *tests in space), and `spoilt` counts the points
    under each test function that are missing or not scored.
    """

    parts: tuple[Any, ...] = ()
    done: int = 0
    sums: np.ndarray | None = None
    spoilt: np.ndarray | None = None
    memory: FractionalMemory = dataclasses.field(default_factory=FractionalMemory)


@dataclass(frozen=True, eq=False)
class WeakTable(TermTable):
    """Derivatives that cannot be moved are taken from fields cut to their signal's `bands`.

    The variants of the table are: itself, its change under each draw of noise, its change under
    cruder rules, and a pair for each axis that shows what the sampling may have folded into it.
    """

    basis: ProductBasis
    #: By field: each member's, or one for all.
    bands: Mapping[str, Sequence[Band]]

    form: ClassVar[str] = "weak"

    @cached_property
    def independence(self) -> float:
        return self.basis.independence(self.kept)

    @property
    def column_size(self) -> int:
        """The values that one term has for one member."""
        return (2 + self.draws + len(self.basis.aliased)) * self.basis.size

    @property
    def key(self) -> Hashable:
        return self.basis, super().key

    def on_points(self, cells: np.ndarray, fill: float = np.nan) -> np.ndarray:
        return self.basis.on_points(cells, self.kept, fill)

    def update(self, state: _WeakState | None, block: Block) -> _WeakState:
        state = state or _WeakState()
        frames = slice(block.first, block.first + len(block.times))
        time = self.basis.time
        tests = slice(state.done, time.begun_before(frames.stop))
        with np.errstate(all="ignore"):
            sums, spoilt, memory = self._integrals(block, state.memory, tests, frames)
            if state.sums is not None and state.spoilt is not None:
                sums[:, :, :, : state.spoilt.shape[1]] += state.sums
                spoilt[:, : state.spoilt.shape[1]] += state.spoilt
            ready = time.ended_before(frames.stop) - state.done
            parts = state.parts
            if ready:
                parts = self._extended(parts, sums[:, :, :, :ready], spoilt[:, :ready] == 0)
        return _WeakState(
            parts,
            state.done + ready,
            sums[:, :, :, ready:].copy(),
            spoilt[:, ready:].copy(),
            memory,
        )

    def _extended(self, parts: tuple, integrals: np.ndarray, valid: np.ndarray) -> tuple:
        return extended(parts, [self.moments(integrals, valid)], self.kept[0])

    def moments(self, integrals: np.ndarray, valid: np.ndarray) -> TableMoments:
        """From (variant, term, member, *tests) integrals, which are overwritten."""
        return TableMoments.of(integrals[0], valid, self.kept, integrals[1:], self.draws)

    def finish(self, state: _WeakState) -> Any:
        return TableMoments.joined(state.parts, 1)

    def sampling_error(self, energies: np.ndarray, noise: np.ndarray, size: Any) -> np.ndarray:
        # White noise passes the shifted rules as it does the main one.
        beyond = np.maximum(energies - (noise * (1.2 + 5 * np.sqrt(2 / size)))[..., None], 0)
        fastest, slower = beyond[..., 1::2], beyond[..., 2::2]
        # What folds onto the test functions has a period of one sample. A smooth field's spectrum
        # falls exponentially, so twice as much on the way there as between the shifted rules.
        decay = np.divide(fastest, slower, out=np.ones_like(slower), where=slower > fastest)
        return beyond[..., 0] + (fastest * decay**2).sum(axis=-1)

    @cached_property
    def _uses(self) -> dict[Term, dict[Orders, list[tuple[int, complex]]]]:
        """For each integrand and derivative of it, the columns that it enters, and how much."""
        uses: dict[Term, dict[Orders, list[tuple[int, complex]]]] = {}
        for column, term in enumerate(self.terms):
            for weight, orders, inner in divergence_form(term):
                uses.setdefault(inner, {}).setdefault(orders, []).append((column, weight))
        return uses

    @cached_property
    def leaves(self) -> tuple[Jet | Fractional, ...]:
        return leaves(self._uses)

    def _integrals(
        self, block: Block, memory: FractionalMemory, tests: slice, frames: slice
    ) -> tuple[np.ndarray, np.ndarray, FractionalMemory]:
        shape, holed = own_shape(block), not is_complete(block.window)
        window, crude_window = (
            _bridged(block.window, block.grid, level) if holed else block.window for level in (0, 1)
        )
        memory, past = memory.advanced(self, block, window, self._noises(block))
        lookup = self._lookup(block, window, past.values)
        valid = block.scored & computable(lookup, self.required, self.times[0], holed=holed)
        valid = np.broadcast_to(valid & regular_points(self.poles, block.grid), shape)
        whole = bool(valid.all())
        integrate = self.basis.integrator(tests, frames)
        aliased = self.basis.aliased

        def tabulate(integrand: Integrand, rules: list[tuple[Rule, ...]]) -> np.ndarray:
            sizes = (shape[0], tests.stop - tests.start, *map(len, self.basis.space))
            table = np.zeros((len(rules), len(self.terms), *sizes), self.dtype)
            for inner, by_orders in self._uses.items():
                values = np.broadcast_to(integrand(inner), shape)
                integrals = integrate(values if whole else np.where(valid, values, 0))
                for orders, entries in by_orders.items():
                    # A fractional derivative colours the noise, which would pass for folded signal.
                    wanted = [r for r in rules if r not in aliased or not is_nonlocal(inner)]
                    found = np.stack([integrals(orders, rule) for rule in wanted])
                    for column, weight in entries:
                        table[: len(wanted), column] += weight * found
            return table

        main, crude = self.basis.rule("main"), self.basis.rule("crude")
        plain = _integrand(lookup)
        table = tabulate(plain, [main, crude, *aliased])
        if erring := {
            i for i in self._uses if holed or is_nonlocal(i) or any(map(self._may_err, leaves([i])))
        }:
            rough = self._lookup(block, crude_window, past.crude, coarsening=1)
            table[1] = tabulate(_cruder(_integrand(rough), plain, erring), [crude])[0]
        table[1] -= table[0]
        changes = []
        for draw, noise in enumerate(self._noises(block)):
            up, down = (
                _integrand(side) for side in self._perturbed(block, window, past, noise, draw)
            )
            changes.append(tabulate(_change(up, down), [main]))
            if draw == 0 and self.noisy:
                table[:1] -= tabulate(_bias(plain, up, down), [main])
        spoilt = self.basis.touches(~valid, tests, frames)
        return np.concatenate([table[:1], *changes, table[1:]]), spoilt, memory

    def _may_err(self, leaf: Jet | Fractional) -> bool:
        """Whether it is a derivative taken point by point along an axis that is not fine."""
        axes = zip(self.basis.dims, self.basis.space, strict=True)
        fine = {dim for dim, basis in axes if basis.is_fine}
        return not isinstance(leaf, Jet) or any(dim not in fine for dim, _ in leaf.orders)

    def _noises(self, block: Block) -> Iterator[Window]:
        """Gaps in them are bridged as the data's are."""
        for draw in range(self.draws):
            noise = self.noise(block, draw)
            yield (
                noise
                if is_complete(block.window)
                else _bridged(noise.shifted(block.window, 0.0), block.grid)
            )

    def _perturbed(
        self, block: Block, window: Window, past: MemoryTerms, noise: Window, draw: int
    ) -> list[Derivatives]:
        return [
            self._lookup(block, window.shifted(noise, sign), past.perturbed(draw, sign))
            for sign in (1.0, -1.0)
        ]

    def _lookup(
        self, block: Block, window: Window, known: Mapping[Any, np.ndarray], coarsening: int = 0
    ) -> Derivatives:
        """Fields as they are, and their derivatives from the smoothed fields."""
        raw = Derivatives(block.grid, window, block.own, coarsening=coarsening, known=known)
        rough = {leaf.field for leaf in self.leaves if isinstance(leaf, Jet) and leaf.orders}
        if not rough & self.bands.keys():
            return raw
        values = dict(window.values)
        for name in rough & self.bands.keys():
            band = self.bands[name][block.members.start % len(self.bands[name])]
            values[name] = smoothed(values[name], block.grid, band)
        smooth = Derivatives(block.grid, Window(window.times, values), block.own)
        derived = {jet: smooth(jet) for jet in self.leaves if isinstance(jet, Jet) and jet.orders}
        return raw.with_known({**known, **derived})


@dataclass(frozen=True, eq=False)
class WeakColumns(WeakTable):
    """Gathers the integrals themselves, for some terms of a table that has the leaves `among`."""

    among: tuple[Jet | Fractional, ...]

    @cached_property
    def leaves(self) -> tuple[Jet | Fractional, ...]:
        return self.among

    def _extended(self, parts: tuple, integrals: np.ndarray, valid: np.ndarray) -> tuple:
        return (*parts, (integrals, valid))

    def finish(self, state: _WeakState) -> tuple[np.ndarray, np.ndarray]:
        return _joined(state.parts, 1)

    def combine(self, pieces: Sequence[Any]) -> Any:
        integrals, valid = _joined(pieces, 0)
        return {term: (integrals[:, at].copy(), valid) for term, at in self.columns.items()}


def _joined(parts: Sequence[Any], axis: int) -> tuple[np.ndarray, np.ndarray]:
    integrals, valid = zip(*parts, strict=True)
    return np.concatenate(integrals, 2 + axis), np.concatenate(valid, axis)


def _bridged(window: Window, grid: Grid, coarsening: int = 0) -> Window:
    values = {
        name: np.where(
            lasting_holes(array),
            np.nan,
            bridge_gaps(array, grid, window.times, coarsening=coarsening),
        )
        for name, array in window.values.items()
    }
    return Window(window.times, values)


def _integrand(lookup: Lookup) -> Integrand:
    return lambda term: evaluate_term(term, lookup)


def _cruder(rough: Integrand, plain: Integrand, erring: Collection[Term]) -> Integrand:
    def values(term: Term) -> np.ndarray:
        found = rough(term) if term in erring else plain(term)
        if np.isfinite(found.sum()):
            return found
        return np.where(np.isfinite(found), found, plain(term))

    return values


def _change(up: Integrand, down: Integrand) -> Integrand:
    return lambda term: _finite(up(term) - down(term)) / 2


def _bias(plain: Integrand, up: Integrand, down: Integrand) -> Integrand:
    """What noise adds to a nonlinear term on average: as much as a second dose of it does."""
    return lambda term: (
        np.zeros(())
        if term.degree in (0, 1)
        else _finite((up(term) + down(term)) / 2 - plain(term))
    )


def _finite(values: np.ndarray) -> np.ndarray:
    """Zero where the added noise has left a term's domain."""
    return values if math.isfinite(abs(values.sum())) else np.where(np.isfinite(values), values, 0)
