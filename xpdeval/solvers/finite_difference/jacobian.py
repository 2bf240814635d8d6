"""The rates' Jacobian, and the shifted systems that an implicit step solves with it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Jet
from xpdeval.solvers.finite_difference.assembly import Assembly, MatrixTerm, Solve
from xpdeval.solvers.finite_difference.modes import Modes
from xpdeval.solvers.finite_difference.operators import KroneckerProduct
from xpdeval.solvers.finite_difference.rates import Instant

_KRYLOV_TOLERANCE = 0.01
_STEPS_BEFORE_FACTORISING = 40
_KRYLOV_STEPS = 400
# The most unknowns for which a sparse factorisation is affordable, by number of space dims.
_DIRECT_LIMITS = {2: 80_000, 3: 6_000}
# A preconditioner's modes need not be exact.
_ROUGH_MODES = 1e-3


@dataclass
class Tally:
    """An implicit method's work, and whether iterating has proved slower than factorising."""

    evaluations: float = 0.0
    direct: bool = False


class Jacobian:
    """Holds `mass * y' = f` linearised; the memories' copies are eliminated from each solve."""

    def __init__(self, instant: Instant, tally: Tally) -> None:
        self.instant, self.rates, self.tally = instant, instant.rates, tally
        rates, self.lead = self.rates, instant.y.shape[:-1]
        self.terms = list(self._terms())
        self.mass = [
            MatrixTerm(name, name, coefficient, rates.operator(jet, name))
            for name, mass in zip(rates.problem.rates, rates.problem.system.masses, strict=True)
            for term, coefficient in mass.terms
            for jet in term.jets
        ]
        #: For each memory, how it moves its owner's rate and how the unknowns move its operand.
        self.memories = [
            (
                memory,
                self._slope(memory.owner, Jet(memory.name)),
                MatrixTerm(memory.owner, jet.field, 1.0, rates.operator(jet, memory.owner))
                if (jet := memory.operand).field in rates.fields
                else None,
            )
            for memory in rates.memories.values()
        ]

    def _slope(self, name: str, leaf: Any) -> np.ndarray:
        slope = self.instant.slope(name, leaf)
        return np.where(np.isfinite(slope), slope, 0.0)

    def _terms(self) -> Iterator[MatrixTerm]:
        rates, instant = self.rates, self.instant
        for name, leaf in rates.slopes:
            if (source := jet_of(leaf).field) in rates.fields:
                yield MatrixTerm(name, source, self._slope(name, leaf), rates.operator(leaf, name))
        for front, _ in rates.fronts:
            name = front.field
            second = rates.operator(Jet(name, ((front.dim, 2),)), name)
            diffusivity = rates.layout.at_unknowns(name, instant.diffusivity(front))
            yield MatrixTerm(name, name, diffusivity, second, inside=True)
        yield from (MatrixTerm(*exchange) for exchange in instant.exchanges())
        for pull in instant.pulls():
            strength = np.zeros((*self.lead, rates.layout.count(pull.on)))
            strength[..., pull.rows] = pull.strength
            yield MatrixTerm(pull.on, pull.by, strength, pull.operator)

    def _product(self, terms: list[MatrixTerm], x: np.ndarray) -> np.ndarray:
        rates, layout = self.rates, self.rates.layout
        result = np.zeros_like(x)
        for term in terms:
            field, own = rates.fields[term.source], x[..., rates.parts[term.source]]
            own = own * term.factor if term.inside else own
            slots = np.zeros((*self.lead, *layout.mesh.shape), x.dtype)
            slots[layout.unknowns[field]] = own.reshape(*self.lead, *layout.shapes[field])
            own = term.operator(slots)
            result[..., rates.parts[term.target]] += own if term.inside else term.factor * own
        return result

    def solver(self, shift: complex) -> Solve:
        """A function that solves `(shift - J) x = b`, where J is the whole system's Jacobian."""
        rates, size = self.rates, self.rates.unknowns
        terms = [term._replace(factor=shift * term.factor) for term in self.mass]
        terms += [term._replace(factor=-term.factor) for term in self.terms]
        for memory, effect, cause in self.memories:
            gain = memory.kernel.weights @ (shift / (shift + memory.kernel.rates))
            terms += [cause._replace(factor=-gain * effect)] if cause else []
        reduced = self._direct(terms) if rates.layout.rank == 1 else self._iterated(terms, shift)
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

    def _iterated(self, terms: list[MatrixTerm], shift: complex) -> Solve:
        """In 2-D and 3-D: by BiCGSTAB, preconditioned in the basis of modes, until that is slow."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        rates, tally = self.rates, self.tally
        shape, kind = (*self.lead, rates.unknowns), np.result_type(shift, rates.layout.dtype)
        affordable = rates.unknowns <= _DIRECT_LIMITS[rates.layout.rank]
        direct = affordable and all(isinstance(term.operator, KroneckerProduct) for term in terms)
        factorised = cache(lambda: self._direct(terms))
        plain = not self.memories and not rates.problem.masses
        if direct and (tally.direct or not plain):
            return factorised()

        def operator(apply: Solve) -> LinearOperator:
            size = math.prod(shape)
            return LinearOperator(
                (size, size), lambda x: apply(x.reshape(shape)).ravel(), dtype=kind
            )

        def guess(b: np.ndarray) -> np.ndarray:
            x = self._modes.to_modes(
                self._modes.apply(resolvent, self._modes.to_modes(b)), back=True
            )
            return x if kind.kind == "c" else x.real

        def charge(_: object) -> None:
            tally.evaluations += 3

        resolvent: Any = self._modes.resolvent(shift) if plain else None
        shifted = operator(lambda x: self._product(terms, x))
        options = {"rtol": _KRYLOV_TOLERANCE, "M": operator(guess) if plain else None}
        options |= {"maxiter": _STEPS_BEFORE_FACTORISING if direct else _KRYLOV_STEPS}

        def solve(b: np.ndarray) -> np.ndarray:
            norms = np.linalg.norm(b, axis=-1, keepdims=True)
            if not np.isfinite(norms).all() or not norms.any():
                return b
            if not (direct and tally.direct):
                charge(None)
                scaled = (b / np.where(norms > 0, norms, 1)).ravel().astype(kind)
                x, failed = bicgstab(shifted, scaled, callback=charge, **options)
                if not failed or not direct:
                    return x.reshape(shape) * (np.nan if failed else norms)
                tally.direct = True
            return factorised()(b)

        return solve

    def _direct(self, terms: list[MatrixTerm]) -> Solve:
        rates = self.rates
        # A factorisation costs about this many evaluations of the rates.
        self.tally.evaluations += 2 + 10 * math.sqrt(rates.unknowns) * (rates.layout.rank - 1) ** 2
        if "assembly" not in rates.kept:
            rates.kept["assembly"] = Assembly(rates, terms)
        return rates.kept["assembly"].factorised(terms, self.lead[1])
