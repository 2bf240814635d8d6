"""The rates' sparse Jacobian, and the shifted systems that an implicit step solves with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial, reduce
from typing import Any, Protocol

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, bicgstab, splu

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Jet, Sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.finite_difference.fronts import Front
from xpdeval.solvers.finite_difference.integrators import Solve
from xpdeval.solvers.finite_difference.kronecker import assembled, compact
from xpdeval.solvers.finite_difference.problem import Leaf
from xpdeval.solvers.finite_difference.rates import Instant
from xpdeval.solvers.finite_difference.separable import Separable

_DENSE_SHARE = 0.1
_KRYLOV_TOLERANCE = 0.01
_STEPS_BEFORE_FACTORISING = 40
_KRYLOV_STEPS = 400
# The most unknowns for which a sparse factorisation is affordable, by number of space dims.
_DIRECT_LIMITS = {1: math.inf, 2: 80_000, 3: 6_000}


class Effort(Protocol):
    """The run that pays for the linear algebra, and remembers what was tried."""

    iteration_is_slow: bool

    def charge(self, evaluations: float) -> None: ...


class Jacobian:
    """Holds `mass * y' = f` linearised; the memories' copies are eliminated from each solve."""

    def __init__(self, instant: Instant, effort: Effort) -> None:
        self.instant, self.rates, self.effort = instant, instant.rates, effort
        self.dtype = self.rates.layout.dtype
        self.width = 2 if self.dtype is complex else 1
        self.size = self.rates.unknowns * self.width
        self.matrix = compact(_total(list(self._pieces()), self.size))
        self.memories = [
            (
                memory,
                self._scaled(memory.owner, self._slopes(memory.owner, Jet(memory.name))),
                self._reading(memory.owner, memory.operand)
                if memory.operand.field in self.rates.fields
                else None,
            )
            for memory in self.rates.memories.values()
        ]

    def _kept(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self.rates.kept:
            self.rates.kept[key] = make()
        return self.rates.kept[key]

    def _reading(self, name: str, leaf: Leaf) -> Any:
        """From the whole vector of unknowns to a leaf at those of the variable `name`."""
        return self._kept(
            (name, leaf), lambda: self._columns(self.rates.operator(leaf, name), jet_of(leaf).field)
        )

    def _piece(self, name: str, leaf: Leaf) -> Any:
        return _product(self._scaled(name, self._slopes(name, leaf)), self._reading(name, leaf))

    def _pieces(self) -> Iterator[Any]:
        rates = self.rates
        keys = [key for key in rates.slopes if jet_of(key[1]).field in rates.fields]
        fixed = [k for k in keys if self.dtype is float and rates.slopes[k].constant is not None]
        if fixed:
            yield self._kept("linear", lambda: _total([self._piece(*k) for k in fixed], self.size))
        yield from (self._piece(*key) for key in keys if key not in fixed)
        for front, _ in rates.fronts:
            second, nodal = self._kept(front, partial(self._around, front))
            slopes = front.slopes(self.instant.nodal(front.field))
            yield second @ sparse.diags_array(slopes.ravel(), format="csr") @ nodal
        for pull in self.instant.inflow_terms():
            spread = sparse.eye_array(self.rates.layout.count(pull.on), format="csr")[:, pull.rows]
            matrix = spread @ pull.matrix.multiply(np.reshape(pull.strength, (-1, 1)))
            yield self._scaled(pull.on, (1.0, 1j)) @ self._columns(matrix, pull.by)

    def _around(self, front: Front) -> tuple[Any, Any]:
        """From a front's potential to the rates, and from the unknowns to the nodal values."""
        name, layout = front.field, self.rates.layout
        second = assembled(layout.second_derivative(name, front.dim))
        nodal = assembled([line.to_nodes for line in layout.lines[name]])
        return self._scaled(name, (1.0, 0.0)) @ second, self._columns(nodal, name)

    def _slopes(self, name: str, leaf: Leaf) -> tuple[Any, Any]:
        """The change of a rate under a real, and under an imaginary, change of the leaf."""
        if self.dtype is float:
            return self.instant.slope(name, leaf), 0.0
        # abs and conj have no complex derivative, so each direction is differenced.
        terms = self.rates.problem.rates[name].terms
        holding = Sum(tuple(pair for pair in terms if leaf in pair[0].walk()))
        step = 1e-6 * (np.abs(self.instant.leaf(name, leaf)).max() or 1.0)

        def moved(by: complex) -> np.ndarray:
            return evaluate_sum(holding, lambda f: self.instant.leaf(name, f) + by * (f == leaf))

        real, imaginary = ((moved(d * step) - moved(-d * step)) / (2 * step) for d in (1, 1j))
        return real, imaginary

    def _scaled(self, name: str, slopes: tuple[Any, Any]) -> sparse.csr_array:
        """From changes of a leaf at a variable's unknowns to changes of the whole rate vector."""
        part, width = self.rates.parts[name], self.width
        count = part.stop - part.start
        blocks = np.empty((count, width, width))
        for column, slope in enumerate(slopes[:width]):
            for row, component in enumerate((np.real, np.imag)[:width]):
                blocks[:, row, column] = component(slope)
        blocks[~np.isfinite(blocks)] = 0.0
        columns = np.arange(count * width).reshape(count, 1, width).repeat(width, axis=1)
        ends = np.clip(np.arange(self.size + 1) - part.start * width, 0, count * width) * width
        return sparse.csr_array((blocks.ravel(), columns.ravel(), ends), (self.size, count * width))

    def _columns(self, operator: Any, name: str) -> Any:
        """An operator on a variable's slots, as one on the whole real vector of unknowns."""
        slots = self.rates.layout.embedding(self.rates.fields[name])
        own = self.rates.parts[name].start + np.arange(len(slots))
        shape = (self.rates.layout.mesh.size, self.rates.unknowns)
        chosen = _product(operator, sparse.csr_array((np.ones(len(slots)), (slots, own)), shape))
        if self.dtype is float:
            return chosen
        if sparse.issparse(chosen):
            turn = np.array([[0.0, -1.0], [1.0, 0.0]])
            real = sparse.kron(chosen.real, sparse.eye_array(2), format="csr")
            return (
                real + sparse.kron(chosen.imag, turn, format="csr")
                if chosen.dtype.kind == "c"
                else real
            )
        return LinearOperator(
            (2 * chosen.shape[0], self.size),
            lambda pairs: (chosen @ pairs.reshape(-1, 2)).ravel(),
            dtype=float,
        )

    @property
    def mass(self) -> sparse.csr_array:
        return self._kept("mass", self._mass)

    def _mass(self) -> sparse.csr_array:
        if not self.rates.masses:
            return sparse.eye_array(self.size, format="csr")
        blocks = []
        for name in self.rates.fields:
            plain = self.rates.operator(Jet(name), name)
            columns = self._columns(self.rates.masses.get(name, plain), name)
            blocks.append(self._scaled(name, (1.0, 1j)) @ columns)
        return _total(blocks, self.size)

    def whole(self) -> sparse.csr_array | None:
        plain = not self.memories and not self.rates.masses
        return self.matrix if plain and sparse.issparse(self.matrix) else None

    def solver(self, shift: complex) -> Solve:
        """A function that solves `(shift - J) x = b`, where J is the whole system's Jacobian."""
        reduced = self._reduced(shift)
        if not self.memories and not self.rates.masses:
            return reduced

        def solve(b: np.ndarray) -> np.ndarray:
            top, lagged = self.mass @ b[: self.size], []
            for memory, effect, _ in self.memories:
                part, rates = self.rates.parts[memory.name], memory.kernel.rates[:, None]
                own = b[part.start * self.width : part.stop * self.width].reshape(len(rates), -1)
                lagged.append(own / (shift + rates))
                top = top - effect @ (memory.kernel.weights @ lagged[-1])
            x = reduced(top)
            for (memory, _, cause), copies in zip(self.memories, lagged, strict=True):
                if cause is not None:
                    copies += np.outer(1 / (1 + shift / memory.kernel.rates), cause @ x)
            return np.concatenate([x, *(copies.ravel() for copies in lagged)])

        return solve

    @cached_property
    def _separable(self) -> Separable:
        return Separable(self.instant)

    def _reduced(self, shift: complex) -> Solve:
        """As `solver`, for the unknowns alone: by iteration in 2-D and 3-D until that is slow."""
        pieces = [self.matrix]
        for memory, effect, cause in self.memories:
            gain = memory.kernel.weights @ (shift / (shift + memory.kernel.rates))
            if cause is not None:
                pieces.append(gain * (effect @ cause))
        matrix, dims = _total(pieces, self.size), len(self.rates.layout.mesh.axes)
        direct = sparse.issparse(matrix) and self.size <= _DIRECT_LIMITS[dims]
        plain = not self.memories and not self.rates.masses
        if direct and plain and dims == 1:
            return self._factorised(self._shifted(shift), dims)
        if direct and (not plain or self.effort.iteration_is_slow):
            return self._factorised(self.mass * shift - matrix, dims)
        kind, shape = type(shift * 1.0), (self.size, self.size)
        shifted = LinearOperator(
            shape, lambda x: shift * (x if plain else self.mass @ x) - matrix @ x, dtype=kind
        )
        guess = LinearOperator(shape, self._separable.solver(shift), dtype=kind) if plain else None
        fallback = cache(lambda: self._factorised(self.mass * shift - matrix, dims))

        def solve(b: np.ndarray) -> np.ndarray:
            norm = np.linalg.norm(b)
            if not 0 < norm < math.inf:
                return b
            if not (direct and self.effort.iteration_is_slow):
                self.effort.charge(2)
                x, failed = bicgstab(
                    shifted,
                    b / norm,
                    rtol=_KRYLOV_TOLERANCE,
                    maxiter=_STEPS_BEFORE_FACTORISING if direct else _KRYLOV_STEPS,
                    M=guess,
                    callback=lambda _: self.effort.charge(3),
                )
                if not failed or not direct:
                    return x * (np.nan if failed else norm)
                self.effort.iteration_is_slow = True
            return fallback()(b)

        return solve

    @cached_property
    def _negated(self) -> tuple[sparse.csc_array, np.ndarray]:
        """-J with every entry of its diagonal stored, and where those are."""
        marked = (self.mass * 1j - self.matrix).tocsc()
        return marked.real, np.flatnonzero(marked.data.imag)

    def _shifted(self, shift: complex) -> sparse.csc_array:
        """`shift - J`. On a line, sparse arithmetic would cost as much as the factorisation."""
        negated, diagonal = self._negated
        entries = negated.data.astype(type(shift * 1.0))
        entries[diagonal] += shift
        return sparse.csc_array((entries, negated.indices, negated.indptr), negated.shape)

    def _factorised(self, matrix: sparse.sparray, dims: int) -> Solve:
        # In 2-D and 3-D a factorisation costs about this many evaluations of the rates.
        cost = 5.0 if dims == 1 else 10 * math.sqrt(self.size) * (dims - 1) ** 2
        self.effort.charge(cost)
        if not np.isfinite(matrix.data).all():
            return lambda b: b * np.nan
        if matrix.nnz > _DENSE_SHARE * self.size**2:
            getrf, getrs = linalg.get_lapack_funcs(("getrf", "getrs"), (matrix.data,))
            factors, pivots, _ = getrf(matrix.toarray())
            return lambda b: getrs(factors, pivots, b)[0]
        try:
            if dims == 1:  # A band has no supernodes to look for.
                matrix = matrix.tocsc()
                order = "NATURAL" if _is_banded(matrix) else "COLAMD"
                return splu(matrix, order, relax=1, panel_size=1).solve
            return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.01).solve
        except RuntimeError:  # Exactly singular: the integrator will try another step.
            return lambda b: b * np.nan


def _is_banded(matrix: Any) -> bool:
    """Whether its own order is as good as any, where the search for one would double the cost."""
    counts = np.diff(matrix.indptr)
    reach = np.abs(matrix.indices - np.arange(len(counts)).repeat(counts)).max(initial=0)
    return bool(reach <= 2 * counts.mean())


def _product(left: Any, right: Any) -> Any:
    if sparse.issparse(left) and sparse.issparse(right):
        return left @ right
    return aslinearoperator(left) @ aslinearoperator(right)


def _total(pieces: list[Any], size: int) -> Any:
    if not pieces:
        return sparse.csr_array((size, size))
    if not all(map(sparse.issparse, pieces)):
        pieces = [aslinearoperator(piece) for piece in pieces]
    return reduce(lambda a, b: a + b, pieces)
