"""The rates' Jacobian, and the shifted systems that an implicit step solves with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, reduce
from typing import Any, Protocol

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Jet
from xpdeval.solvers.finite_difference.banded import Band, Piece
from xpdeval.solvers.finite_difference.modes import Modes
from xpdeval.solvers.finite_difference.operators import Operator
from xpdeval.solvers.finite_difference.rates import Instant

Solve = Callable[[np.ndarray], np.ndarray]

_KRYLOV_TOLERANCE = 0.01
_STEPS_BEFORE_FACTORISING = 40
_KRYLOV_STEPS = 400
# The most unknowns for which a sparse factorisation is affordable, by number of space dims.
_DIRECT_LIMITS = {2: 80_000, 3: 6_000}
# A preconditioner's modes need not be exact.
_ROUGH_MODES = 1e-3


class Payer(Protocol):
    """The stepper that pays for the linear algebra, and remembers what was tried."""

    evaluations: float
    direct: bool


class Jacobian:
    """Holds `mass * y' = f` linearised; the memories' copies are eliminated from each solve."""

    def __init__(self, instant: Instant, payer: Payer) -> None:
        self.instant, self.rates, self.payer = instant, instant.rates, payer
        rates, self.lead = self.rates, instant.y.shape[:-1]
        self.pieces = list(self._pieces())
        masses = {name: rates.problem.masses.get(name) for name in rates.fields}
        self.mass = [
            Piece(name, name, coefficient, rates.operator(jet, name))
            for name, mass in masses.items()
            for jet, coefficient in (
                [(next(iter(t.jets)), c) for t, c in mass.terms] if mass else [(Jet(name), 1.0)]
            )
        ]
        #: For each memory, how it moves its owner's rate and how the unknowns move its operand.
        self.memories = [
            (
                memory,
                self._slope(memory.owner, Jet(memory.name)),
                Piece(memory.owner, jet.field, 1.0, rates.operator(jet, memory.owner))
                if (jet := memory.operand).field in rates.fields
                else None,
            )
            for memory in rates.memories.values()
        ]

    def _slope(self, name: str, leaf: Any) -> np.ndarray:
        slope = self.instant.slope(name, leaf)
        return np.where(np.isfinite(slope), slope, 0.0)

    def _pieces(self) -> Iterator[Piece]:
        rates, instant = self.rates, self.instant
        for name, leaf in rates.slopes:
            if (source := jet_of(leaf).field) in rates.fields:
                yield Piece(name, source, self._slope(name, leaf), rates.operator(leaf, name))
        for front, _ in rates.fronts:
            name = front.field
            second = rates.operator(Jet(name, ((front.dim, 2),)), name)
            diffusivity = rates.layout.at_unknowns(name, instant.diffusivity(front))
            yield Piece(name, name, 1.0, second, diffusivity)
        for pull in instant.pulls():
            strength = np.zeros((*self.lead, rates.layout.count(pull.on)))
            strength[..., pull.rows] = pull.strength
            yield Piece(pull.on, pull.by, strength, pull.operator)

    def _product(self, pieces: list[Piece], x: np.ndarray) -> np.ndarray:
        rates, layout = self.rates, self.rates.layout
        result = np.zeros_like(x)
        for piece in pieces:
            field = rates.fields[piece.source]
            own = x[..., rates.parts[piece.source]] * (1.0 if piece.right is None else piece.right)
            slots = np.zeros((*self.lead, *layout.mesh.shape), x.dtype)
            slots[layout.unknowns[field]] = own.reshape(*self.lead, *layout.shapes[field])
            result[..., rates.parts[piece.target]] += piece.left * piece.operator(slots)
        return result

    @cached_property
    def _groups(self) -> list[list[Piece]]:
        """The mass, the Jacobian and each memory's part, which a shift only weighs differently."""
        memories = ([cause.times(effect)] for _, effect, cause in self.memories if cause)
        return [self.mass, self.pieces, *memories]

    @cached_property
    def _bands(self) -> list[np.ndarray]:
        kept, groups, members = self.rates.kept, self._groups, self.lead[1]
        if "band" not in kept:
            kept["band"] = Band(self.rates, [piece for group in groups for piece in group])
            kept["mass"] = kept["band"].summed(self.mass, 0, 1)
        firsts = np.cumsum([len(group) for group in groups])
        others = zip(groups[1:], firsts, strict=False)
        return [kept["mass"], *(kept["band"].summed(group, at, members) for group, at in others)]

    def solver(self, shift: complex) -> Solve:
        """A function that solves `(shift - J) x = b`, where J is the whole system's Jacobian."""
        rates, size = self.rates, self.rates.unknowns
        weights = [shift, -1.0]
        for memory, _, cause in self.memories:
            gain = memory.kernel.weights @ (shift / (shift + memory.kernel.rates))
            weights += [-gain] if cause else []
        if rates.layout.rank == 1:
            self.payer.evaluations += 2
            bands = reduce(np.add, map(np.multiply, weights, self._bands))
            reduced = rates.kept["band"].factorised(bands)
        else:
            pairs = zip(weights, self._groups, strict=True)
            reduced = self._iterated([p.times(w) for w, group in pairs for p in group], shift)
        if not self.memories and not rates.problem.masses:
            return reduced

        def solve(b: np.ndarray) -> np.ndarray:
            top, lagged = self._product(self.mass, b[..., :size]), []
            for memory, effect, _ in self.memories:
                fading = memory.kernel.rates[:, None]
                own = b[..., rates.parts[memory.name]].reshape(*self.lead, len(fading), -1)
                lagged.append(own / (shift + fading))
                top[..., rates.parts[memory.owner]] -= effect * (memory.kernel.weights @ lagged[-1])
            x = reduced(top)
            for (memory, _, cause), copies in zip(self.memories, lagged, strict=True):
                if cause is not None:
                    moved = self._product([cause], x)[..., None, rates.parts[memory.owner]]
                    copies += moved / (1 + shift / memory.kernel.rates[:, None])
            return np.concatenate([x, *(c.reshape(*self.lead, -1) for c in lagged)], axis=-1)

        return solve

    @cached_property
    def _modes(self) -> Modes:
        """The stiffest terms along each axis, with their coefficients averaged."""
        rates, terms = self.rates, {}
        for name, leaf in rates.problem.slopes:
            if isinstance(leaf, Jet) and leaf.field in rates.fields and len(leaf.orders) == 1:
                rivals = (j for n, j in rates.problem.slopes if n == name and isinstance(j, Jet))
                dim = leaf.orders[0][0]
                if leaf.space_order == max(j.order(dim) for j in rivals if j.field == leaf.field):
                    slope = self.instant.value(name, rates.problem.slopes[name, leaf])
                    terms[name, leaf] = np.nan_to_num(slope).mean().item()
            elif isinstance(leaf, Jet) and rates.problem.rates[name].lone_factor == leaf:
                terms[name, leaf] = 1.0
        return Modes(rates, terms, _ROUGH_MODES)

    def _iterated(self, pieces: list[Piece], shift: complex) -> Solve:
        """In 2-D and 3-D: by BiCGSTAB, preconditioned in the basis of modes, until that is slow."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        rates, payer = self.rates, self.payer
        shape, kind = (*self.lead, rates.unknowns), np.result_type(shift, rates.layout.dtype)
        affordable = rates.unknowns <= _DIRECT_LIMITS[rates.layout.rank]
        direct = affordable and all(isinstance(piece.operator, Operator) for piece in pieces)
        factorised = cache(lambda: self._sparse(pieces))
        plain = not self.memories and not rates.problem.masses
        if direct and (payer.direct or not plain):
            return factorised()

        def operator(apply: Solve) -> LinearOperator:
            size = math.prod(shape)
            return LinearOperator(
                (size, size), lambda x: apply(x.reshape(shape)).ravel(), dtype=kind
            )

        def guess(b: np.ndarray) -> np.ndarray:
            x = self._modes.from_modes(self._modes.apply(resolvent, self._modes.to_modes(b)))
            return x if kind.kind == "c" else x.real

        def charge(_: object) -> None:
            payer.evaluations += 3

        resolvent: Any = self._modes.resolvent(shift) if plain else None
        shifted = operator(lambda x: self._product(pieces, x))
        options = {"rtol": _KRYLOV_TOLERANCE, "M": operator(guess) if plain else None}
        options |= {"maxiter": _STEPS_BEFORE_FACTORISING if direct else _KRYLOV_STEPS}

        def solve(b: np.ndarray) -> np.ndarray:
            norms = np.linalg.norm(b, axis=-1, keepdims=True)
            if not np.isfinite(norms).all() or not norms.any():
                return b
            if not (direct and payer.direct):
                charge(None)
                scaled = (b / np.where(norms > 0, norms, 1)).ravel().astype(kind)
                x, failed = bicgstab(shifted, scaled, callback=charge, **options)
                if not failed or not direct:
                    return x.reshape(shape) * (np.nan if failed else norms)
                payer.direct = True
            return factorised()(b)

        return solve

    def _sparse(self, pieces: list[Piece]) -> Solve:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        size, solvers = self.rates.unknowns, []
        # A factorisation costs about this many evaluations of the rates.
        self.payer.evaluations += 10 * math.sqrt(size) * (self.rates.layout.rank - 1) ** 2
        for row in np.ndindex(self.lead):
            entries = zip(*(piece.entries(self.rates, row) for piece in pieces), strict=True)
            rows, columns, values = map(np.concatenate, entries)
            matrix = sparse.csc_array((values, (rows, columns)), (size, size))
            try:
                solvers.append(splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01).solve)
            except RuntimeError:  # Exactly singular: the stepper will try another step.
                solvers.append(lambda b: b * np.nan)

        def solve(b: np.ndarray) -> np.ndarray:
            pairs = zip(solvers, b.reshape(-1, size), strict=True)
            return np.reshape([each(own) for each, own in pairs], b.shape)

        return solve
