"""What the pointwise and the weak table have in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Term, inside
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.noise.model import NoiseModel, Stream
from xpdeval.numerics.window import Window
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.moments import TableMoments
from xpdeval.study.statistics import Block, Statistic


@dataclass(frozen=True, eq=False)
class TermTable(Statistic):
    """Gathers the `TableMoments` of `terms`. A study keeps one of each kind, so identity is enough.

    `kept` says which of time and the space axes stay apart. The first `draws` perturbations are
    draws from the fields' `noise_models`. A gap in a `sparse` field breaks the terms that hold
    it, where any other gap takes the point from all terms.
    """

    terms: tuple[Term, ...]
    kept: tuple[bool, ...]
    times: np.ndarray
    noise_models: Mapping[str, NoiseModel]
    noisy: bool
    draws: int
    seed: int
    is_complex: bool
    sparse: frozenset[str]
    #: The `singular_points` of the terms, such as the origin of a radius, which are left out.
    poles: frozenset[tuple[str, int]] = dataclasses.field(default=frozenset(), kw_only=True)

    form: ClassVar[str]
    of_data_alone = False

    @cached_property
    def columns(self) -> dict[Term, int]:
        return {term: index for index, term in enumerate(self.terms)}

    @cached_property
    def by_derivatives(self) -> np.ndarray:
        """(term, group) of 0 and 1: the terms of a group differ only in powers of the fields."""
        groups: dict[tuple, int] = {}
        kinds = (
            tuple(f for f in term.factors if not isinstance(f[0], Jet) or f[0].orders)
            for term in self.terms
        )
        numbers = [groups.setdefault(kind, len(groups)) for kind in kinds]
        return np.eye(len(groups))[numbers]

    @cached_property
    def leaves(self) -> tuple[Jet | Fractional, ...]:
        return leaves(self.terms)

    @cached_property
    def required(self) -> tuple[Jet | Fractional, ...]:
        """The leaves without which a point does not count."""
        return tuple(leaf for leaf in self.leaves if jet_of(leaf).field not in self.sparse)

    @property
    def key(self) -> Hashable:
        """Two tables of the same data are equal if these are."""
        return self.form, self.terms, self.kept, self.draws, self.sparse

    @property
    def dtype(self) -> type:
        return complex if self.is_complex else float

    @property
    def independence(self) -> float:
        """How much of an independent sample each row of a cell is worth."""
        return 1.0

    def noise(self, block: Block, draw: int) -> Window:
        """Artificial noise like the data's, to see what noise does to a term."""
        frames = block.first - block.own.start, range(block.members.start, block.members.stop)
        values = {}
        for number, (name, data) in enumerate(block.window.values.items()):
            key = self.seed, Stream.TERMS, number, draw
            model = self.noise_models[name].member(block.members.start)
            values[name] = model.draw(data, key, *frames, signs=True)
        return Window(block.window.times, values)

    def combine(self, pieces: Sequence[Any]) -> Any:
        return TableMoments.joined(pieces, 0)

    def sampling_error(self, energies: np.ndarray, noise: np.ndarray, size: Any) -> np.ndarray:
        """What discretisation adds to a residual, from its energy under each other perturbation.

        `noise` is its energy under noise, over `size` independent values.
        """
        raise NotImplementedError

    def on_points(self, cells: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """An array that ends in (frame, *space) cells, with an entry per point along kept axes."""
        return cells


def leaves(terms: Iterable[Term]) -> tuple[Jet | Fractional, ...]:
    """The jets and fractional derivatives that the terms are computed from."""
    found = (f for term in terms for f in term.walk() if isinstance(f, Jet | Fractional))
    return tuple(dict.fromkeys(found))


def has_complex_numbers(term: Term) -> bool:
    bodies = (body for factor in term.walk() if (body := inside(factor)) is not None)
    return any(isinstance(value, complex) for body in bodies for _, value in body.terms)


def _may_be_singular(leaf: Jet | Fractional) -> bool:
    """Whether it may have no value at a wall or at the start, even on complete data."""
    return isinstance(leaf, Fractional) and (leaf.dim != "t" or leaf.kind == "riemann_liouville")


def costly(needed: Iterable[Jet | Fractional], data: Observations) -> frozenset[Jet | Fractional]:
    """Those that may have no value at some points, which a table with them then leaves out."""
    return frozenset(leaf for leaf in needed if data.has_holes or _may_be_singular(leaf))


def computable(
    lookup: Derivatives, needed: Iterable[Jet | Fractional], origin: float, *, holed: bool
) -> np.ndarray:
    """Where no derivative is spoilt by a missing value, or singular by its very definition."""
    valid = np.ones((), bool)
    for leaf in needed:
        jet = jet_of(leaf)
        if holed and lookup.can_take(jet):
            valid = valid & np.isfinite(lookup(jet))
        if isinstance(leaf, Fractional) and leaf.dim != "t":
            nothing = Window(np.zeros(1), {jet.field: np.zeros((1, 1, *lookup.grid.shape))})
            plain = dataclasses.replace(leaf, operand=Jet(jet.field))
            regular = np.isfinite(Derivatives(lookup.grid, nothing)(plain))
            valid = valid & (regular if regular.any() else True)
        elif isinstance(leaf, Fractional) and leaf.kind == "riemann_liouville":
            valid = valid & (lookup(Coordinate("t")) > origin)
    return valid


def is_complete(window: Window) -> bool:
    return all(np.isfinite(values.sum()) for values in window.values.values())


def own_shape(block: Block) -> tuple[int, ...]:
    return (block.members.stop - block.members.start, len(block.times), *block.grid.shape)
