"""Fast diagonalisation: the linear part of the rates in the eigenvectors along each axis.

An operator that is a sum of one matrix per axis has the products of their eigenvectors as its own
(Lynch, Rice and Thomas, Numer. Math. 6, 1964). So a change of basis
costs a small dense product per axis, in any number of dims.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xpdeval.equation.terms import Jet, Sum, Term
from xpdeval.solvers.finite_difference.closure import Line
from xpdeval.solvers.finite_difference.operators import along
from xpdeval.solvers.finite_difference.rates import ODESystem, Rates
from xpdeval.solvers.phi import phi_of_matrices

#: Constant coefficients, by the variable whose rate has the term and the derivative in it.
Terms = Mapping[tuple[str, Jet], complex]
#: A sum of derivatives along one axis, as pairs of order and weight.
Shape = tuple[tuple[int, complex], ...]

# By the number of dims. Eigenvectors cost the cube of this, where Radau on a line is linear.
_MOST_NODES = {1: 340, 2: 1100, 3: 1100}
_KEPT_VALUES = 2**21


class _Eigenbasis(NamedTuple):
    """`walls` takes the walls' slots to the modes' rates. `error` is that of a solve by modes."""

    inverse: np.ndarray
    vectors: np.ndarray
    values: np.ndarray
    walls: np.ndarray
    error: np.ndarray


class Modes:
    """Those of the `terms` that can be diagonalised to `tolerance`; `taken` names them.

    Functions of the operator are arrays (..., variable, copy, unknown), in which each unknown has
    the weight of each of its field's variables, its own first. States keep their shape in the basis
    of modes.
    """

    def __init__(self, rates: Rates, terms: Terms, tolerance: float) -> None:
        self._rates, layout, every = rates, rates.layout, np.arange(rates.size)
        self.taken: dict[tuple[str, Jet], complex] = {}
        self._names = {f: [n for n, own in rates.fields.items() if own == f] for f in layout.lines}
        # By field and position from the end: how its variables are coupled, and the copies' bases.
        self._axes: dict[str, dict[int, tuple[np.ndarray, _Eigenbasis]]] = {}
        widest = max(map(len, self._names.values()))
        matrices = np.zeros((widest, widest, layout.copies, rates.size), complex)
        self._sources = np.tile(every, (widest, 1))
        for field, names in self._names.items():
            block, count = self._diagonalised(field, terms, tolerance), len(names)
            for first, name in enumerate(names):
                order, part = np.roll(np.arange(count), -first), rates.parts[name]
                matrices[:count, :count, :, part] = block[np.ix_(order, order)]
                self._sources[:count, part] = [every[rates.parts[names[n]]] for n in order]
        self._matrices = matrices if matrices.imag.any() else matrices.real
        self._tables: dict[object, np.ndarray] = {}
        changes = [basis.inverse for axes in self._axes.values() for _, basis in axes.values()]
        self.dtype = np.result_type(layout.dtype, self._matrices, *changes)

    def _diagonalised(self, field: str, terms: Terms, tolerance: float) -> np.ndarray:
        """The field's part of the operator: (variable, variable, copy, mode)."""
        layout, names, self._axes[field] = self._rates.layout, self._names[field], {}
        own = {key: c for key, c in terms.items() if key[0] in names and key[1].field in names}
        coupling = self._coupling(names, {key: c for key, c in own.items() if not key[1].orders})
        total = np.multiply.outer(coupling, np.ones((layout.copies, *layout.shapes[field])))
        for position, dim in enumerate(layout.grid.names, -layout.rank):
            pure = {key: c for key, c in own.items() if 0 < key[1].order(dim) == key[1].space_order}
            lines = [each[position] for each in layout.lines[field]]
            possible = layout.separable and lines[0].axis.size <= _MOST_NODES[layout.rank]
            for kept, form in _forms(pure) if possible else ():
                bases = zip(*(_eigenbasis(line, form) for line in lines), strict=True)
                basis = _Eigenbasis(*map(np.array, bases))
                if basis.error.max() < tolerance:
                    self.taken |= kept
                    leading = {
                        key: c for key, c in kept.items() if key[1].space_order == form[0][0]
                    }
                    coupling = self._coupling(names, leading)
                    self._axes[field][position] = coupling, basis
                    lengths = [-1 if at == position else 1 for at in range(-layout.rank, 0)]
                    values = basis.values.reshape(len(lines), *lengths)
                    total = total + np.multiply.outer(coupling, values)
                    break
        return total.reshape(*total.shape[:3], -1)

    def _coupling(self, names: list[str], terms: Terms) -> np.ndarray:
        self.taken |= terms
        matrix = np.zeros((len(names), len(names)), complex)
        for (name, jet), coefficient in terms.items():
            matrix[names.index(name), names.index(jet.field)] += coefficient
        return matrix if matrix.imag.any() else matrix.real

    @property
    def order(self) -> int:
        """The highest order of derivative that every field has among the modes."""
        return min(
            max((jet.space_order for name, jet in self.taken if name in names), default=0)
            for names in self._names.values()
        )

    def to_modes(self, y: np.ndarray, *, back: bool = False) -> np.ndarray:
        rates, parts = self._rates, []
        for name, part in rates.parts.items():
            field = rates.fields[name]
            own = y[..., part].reshape(-1, y.shape[-2], *rates.layout.shapes[field]).swapaxes(0, 1)
            for position, (_, basis) in self._axes[field].items():
                own = along(basis.vectors if back else basis.inverse, own, position)
            parts.append(own.swapaxes(0, 1).reshape(*y.shape[:-1], -1))
        return np.concatenate(parts, axis=-1)

    def to_nodes(self, y: np.ndarray) -> np.ndarray:
        """For a state that is as real as the fields."""
        y = self.to_modes(y, back=True)
        return y.real if self._rates.layout.dtype is float else y

    def phi(self, steps: np.ndarray, count: int) -> np.ndarray:
        """phi_0 to phi_count of each step times the operator: (function, step, ...)."""
        # Steps that differ only by the rounding of the times share their table.
        key = (count, *(f"{step:.10e}" for step in steps))
        if key not in self._tables:
            z = self._matrices[:, :, None] * steps[:, None, None]
            table = phi_of_matrices(z.reshape(*z.shape[:2], -1), count)[:, 0]
            if len(self._tables) * table.size > _KEPT_VALUES:
                self._tables = {}
            self._tables[key] = table.reshape(-1, *z.shape[1:]).swapaxes(1, 2).copy()
        return self._tables[key]

    def resolvent(self, shift: complex) -> np.ndarray:
        """The function `1/(shift - L)`."""
        shifted = shift * np.eye(len(self._matrices)) - self._matrices.T
        return (1 / shifted if len(self._matrices) == 1 else np.linalg.inv(shifted)).T[0]

    def apply(self, function: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Any leading axes of the function are those of `y` before the members."""
        total = function[..., :1, :, :] * y
        for at in range(1, len(self._sources)):
            total += function[..., at : at + 1, :, :] * y.take(self._sources[at], axis=-1)
        return total

    def from_walls(
        self, system: ODESystem, times: np.ndarray, weights: np.ndarray, members: int
    ) -> np.ndarray | None:
        """The rates that any walls give at `times` (step, node), summed by each row of `weights`.

        Only the walls' own values change basis, which costs a dim less than the field's.
        """
        rates, layout, total = self._rates, self._rates.layout, None
        lead = (times.size, members, layout.copies)
        for source, field in rates.fields.items():
            names, axes = self._names[field], self._axes[field]
            for position, (matrix, axis) in axes.items():
                couplings = matrix[:, names.index(source)]
                if not (axis.walls.size and couplings.any()):
                    continue
                free, shape = list(layout.free[field]), list(layout.shapes[field])
                free[position], shape[position] = slice(None), axis.walls.shape[-1]
                on_wall: Any = (..., *free)
                slab: np.ndarray = np.empty((*lead, *shape), layout.dtype)
                for slot, values in system.walls(source, times.ravel()):
                    if slot.position - layout.rank == position:
                        slab[slot.index] = values[on_wall]
                slab = (weights @ slab.reshape(*times.shape, -1)).swapaxes(0, 1)
                own = slab.reshape(-1, layout.copies, *shape).swapaxes(0, 1)
                for at, (_, other) in axes.items():
                    own = own if at == position else along(other.inverse, own, at)
                own = along(axis.walls, own, position).swapaxes(0, 1)
                own = own.reshape(len(weights), len(times), *lead[1:], -1)
                if total is None:
                    total = np.zeros((*own.shape[:-1], rates.size), self.dtype)
                for name, coupling in zip(names, couplings, strict=True):
                    if coupling:
                        total[..., rates.parts[name]] += coupling * own
        return total


def constant_terms(rates: Rates) -> dict[tuple[str, Jet], complex]:
    """The terms of the rates that are linear, with constant coefficients."""
    pairs = (
        (n, Sum.of(t).lone_factor, c) for n, rate in rates.expanded.items() for t, c in rate.terms
    )
    return {
        (n, jet): c for n, jet, c in pairs if isinstance(jet, Jet) and jet.field in rates.fields
    }


def without(rates: Rates, terms: Terms) -> dict[str, Sum]:
    """Each expanded rate less these terms."""
    gone = {(name, Term.of(jet)) for name, jet in terms}
    return {
        name: Sum(tuple(pair for pair in rate.terms if (name, pair[0]) not in gone))
        for name, rate in rates.expanded.items()
    }


def _forms(terms: Terms) -> Iterator[tuple[dict[tuple[str, Jet], complex], Shape]]:
    """Choices of terms that share one matrix: all if they can, then those of the highest order.

    Under an odd order the walls leave the eigenvectors all but parallel.
    """
    top = max((jet.space_order for _, jet in terms), default=0)
    if not top or top % 2:
        return
    leading = {key: c for key, c in terms.items() if key[1].space_order == top}
    if len(terms) > len(leading) and len({(name, jet.field) for name, jet in terms}) == 1:
        (lead,) = leading.values()
        pairs = ((jet.space_order, c / lead) for (_, jet), c in terms.items())
        yield dict(terms), tuple(sorted(pairs, reverse=True))
    yield leading, ((top, 1.0),)


@lru_cache(maxsize=16)
def _eigenbasis(line: Line, form: Shape) -> _Eigenbasis:
    whole = np.sum([c * line.derivative(order).toarray() for order, c in form], axis=0)[line.free]
    matrix, held = whole[:, line.free], np.delete(np.arange(line.axis.size), line.free)
    if line.axis.periodic and np.allclose(matrix, matrix.conj().T, 0, 1e-10 * np.abs(matrix).max()):
        values, vectors = np.linalg.eigh(matrix)
        inverse = vectors.conj().T
    else:
        values, vectors = np.linalg.eig(matrix)
        inverse = np.linalg.inv(vectors)
    # Off the real axis, the shift is no eigenvalue. It is about as slow as the slowest mode.
    shift = 1j * max(np.partition(np.abs(values), 1)[1], line.axis.length ** -form[0][0])
    loads = np.column_stack([np.ones(len(matrix)), line.axis.fractions[line.free], whole[:, held]])
    exact = np.linalg.solve(matrix - shift * np.eye(len(matrix)), loads)
    found = vectors @ (inverse @ loads / (values - shift)[:, None])
    error = (np.linalg.norm(found - exact, axis=0) / np.linalg.norm(exact, axis=0)).max()
    return _Eigenbasis(inverse, vectors, values, inverse @ whole[:, held], error)
