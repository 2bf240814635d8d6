"""The linear part of the rates, diagonalised by the eigenvectors along each axis.

An operator that is a sum of one matrix per axis has the products of their eigenvectors as its own
(the fast diagonalisation of Lynch, Rice and Thomas, Numer. Math. 6, 1964). So a change of basis
costs a small dense product per axis, in any number of dims.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from xpdeval.equation.terms import Jet, Sum, Term
from xpdeval.solvers.finite_difference.closure import Line
from xpdeval.solvers.finite_difference.rates import Rates, System
from xpdeval.solvers.phi import phi_of_matrices, phi_of_numbers

#: Constant coefficients, by the variable whose rate has the term and the derivative in it.
Terms = Mapping[tuple[str, Jet], complex]
#: A sum of derivatives along one axis, as pairs of order and weight.
Shape = tuple[tuple[int, complex], ...]

# By the number of dims. Eigenvectors cost the cube of this, where a line's other stepper is linear.
_MOST_NODES = {1: 340, 2: 1100, 3: 1100}
_KEPT_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class _Basis:
    """`walls` takes the walls' slots to the modes' rates. `error` is that of a solve by modes."""

    values: np.ndarray
    vectors: np.ndarray
    inverse: np.ndarray
    walls: np.ndarray
    error: float


@dataclass(frozen=True, eq=False)
class _Axis:
    """How one axis couples a field's variables, and its matrices stacked by copy.

    `changes` lead to the modes and back.
    """

    coupling: np.ndarray
    changes: tuple[np.ndarray, np.ndarray]
    walls: np.ndarray

    @classmethod
    def of(cls, coupling: np.ndarray, bases: list[_Basis]) -> _Axis:
        inverse, vectors, walls = map(
            np.array, zip(*((b.inverse, b.vectors, b.walls) for b in bases), strict=True)
        )
        return cls(coupling, (inverse, vectors), walls)


@dataclass(frozen=True, eq=False)
class _Block:
    """One field's variables, and its `axes` with modes by their position from the end."""

    names: list[str]
    shape: tuple[int, ...]
    axes: dict[int, _Axis]
    matrices: np.ndarray  # (variable, variable, copy, mode)


class Modes:
    """Those of the `terms` that can be diagonalised to `tolerance`; `taken` names them.

    Functions of the operator are arrays (..., variable, copy, unknown), in which each unknown has
    the weight of each of its field's variables. States keep their shape in the basis of modes.
    """

    def __init__(self, rates: Rates, terms: Terms, tolerance: float) -> None:
        self._rates, self._tolerance = rates, tolerance
        self.taken: dict[tuple[str, Jet], complex] = {}
        self._blocks = [self._block(field, terms) for field in rates.layout.lines]
        self._block_of = {name: block for block in self._blocks for name in block.names}
        self._widest = max(len(block.names) for block in self._blocks)
        self._tables: dict[object, np.ndarray] = {}
        parts = [axis.changes[0] for block in self._blocks for axis in block.axes.values()]
        self.dtype = np.result_type(rates.layout.dtype, *parts, *(b.matrices for b in self._blocks))

    def _block(self, field: str, terms: Terms) -> _Block:
        rates, layout = self._rates, self._rates.layout
        names = [name for name, own in rates.fields.items() if own == field]
        own = {key: c for key, c in terms.items() if key[0] in names and key[1].field in names}
        axes, shape = {}, layout.shapes[field]
        parts = [self._coupling(names, {k: c for k, c in own.items() if not k[1].orders})]
        parts[0] = parts[0].reshape(len(names), len(names), 1, *[1] * layout.rank)
        for position, dim in enumerate(layout.grid.names):
            pure = {k: c for k, c in own.items() if 0 < k[1].order(dim) == k[1].space_order}
            lines = [each[position] for each in layout.lines[field]]
            for kept, form in (
                _forms(pure) if lines[0].axis.size <= _MOST_NODES[layout.rank] else ()
            ):
                bases = [_basis(line, form) for line in lines]
                if max(basis.error for basis in bases) < self._tolerance:
                    self.taken |= kept
                    leading = {k: c for k, c in kept.items() if k[1].space_order == form[0][0]}
                    coupling = self._coupling(names, leading)
                    axes[position - layout.rank] = _Axis.of(coupling, bases)
                    lengths = [-1 if at == position else 1 for at in range(layout.rank)]
                    values = np.reshape([basis.values for basis in bases], (len(bases), *lengths))
                    parts.append(np.multiply.outer(coupling, values))
                    break
        size = (len(names), len(names), layout.copies)
        matrices = np.broadcast_to(reduce(np.add, parts), (*size, *shape)).reshape(*size, -1)
        return _Block(names, shape, axes, matrices)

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
            max((jet.space_order for name, jet in self.taken if name in block.names), default=0)
            for block in self._blocks
        )

    def to_modes(self, y: np.ndarray) -> np.ndarray:
        return self._changed(y, 0)

    def from_modes(self, y: np.ndarray) -> np.ndarray:
        return self._changed(y, 1)

    def to_nodes(self, y: np.ndarray) -> np.ndarray:
        """As `from_modes`, for a state that is as real as the fields."""
        y = self.from_modes(y)
        return y.real if self._rates.layout.dtype is float else y

    def _changed(self, y: np.ndarray, which: int) -> np.ndarray:
        copies, parts = y.shape[-2], []
        for name, part in self._rates.parts.items():
            block, own = self._block_of[name], y[..., part]
            if block.axes:
                own = own.reshape(-1, copies, *block.shape).swapaxes(0, 1)
                for position, axis in block.axes.items():
                    own = _along(axis.changes[which], own, position)
                own = own.swapaxes(0, 1).reshape(*y.shape[:-1], -1)
            parts.append(own)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def phi(self, steps: np.ndarray, count: int) -> np.ndarray:
        """phi_0 to phi_count of each step times the operator: (function, step, ...)."""
        # Steps that differ only by the rounding of the times share their table.
        key = (count, *(f"{step:.10e}" for step in steps))
        table = self._tables.get(key)
        if table is None:
            table = self._phi(steps, count)
            if len(self._tables) * table.size > _KEPT_VALUES:
                self._tables = {}
            self._tables[key] = table
        return table

    def _phi(self, steps: np.ndarray, count: int) -> np.ndarray:
        tables = []
        for block in self._blocks:
            z = np.multiply.outer(steps, block.matrices)
            if len(block.names) == 1:
                tables.append(phi_of_numbers(z, count))
            else:
                z = np.moveaxis(z, 0, 2)
                table = (_phi_of_pairs if len(z) == 2 else phi_of_matrices)(
                    z.reshape(*z.shape[:2], -1), count
                )
                tables.append(np.moveaxis(table.reshape(-1, *z.shape), 3, 1))
        return self._as_function(tables)

    def resolvent(self, shift: complex) -> np.ndarray:
        """The function `1/(shift - L)`."""
        tables = []
        for block in self._blocks:
            shifted = shift * np.eye(len(block.names)) - block.matrices.T
            tables.append((1 / shifted if len(block.names) == 1 else np.linalg.inv(shifted)).T)
        return self._as_function(tables)

    def _as_function(self, tables: list[np.ndarray]) -> np.ndarray:
        shape = (*tables[0].shape[:-4], self._widest, tables[0].shape[-2], self._rates.size)
        function = np.zeros(shape, np.result_type(*tables))
        for block, table in zip(self._blocks, tables, strict=True):
            for row, name in enumerate(block.names):
                function[..., : len(block.names), :, self._rates.parts[name]] = table[
                    ..., row, :, :, :
                ]
        return function

    def apply(self, function: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Any leading axes of the function are those of `y` before the members."""
        if self._widest == 1:
            return function * y
        parts = self._rates.parts
        rates = [
            reduce(
                np.add,
                (
                    function[..., at : at + 1, :, part] * y[..., parts[source]]
                    for at, source in enumerate(self._block_of[name].names)
                ),
            )
            for name, part in parts.items()
        ]
        return np.concatenate(rates, axis=-1)

    def from_walls(
        self, system: System, times: np.ndarray, weights: np.ndarray, members: int
    ) -> np.ndarray | None:
        """The rates that any walls give at `times` (step, node), summed by each row of `weights`.

        Only the walls' own values change basis, which costs a dim less than the field's.
        """
        rates, layout, total = self._rates, self._rates.layout, None
        lead = (times.size, members, layout.copies)
        for source, block in self._block_of.items():
            for position, axis in block.axes.items():
                couplings = axis.coupling[:, block.names.index(source)]
                if not (axis.walls.size and couplings.any()):
                    continue
                free, shape = list(layout.free[rates.fields[source]]), list(block.shape)
                free[position], shape[position] = slice(None), axis.walls.shape[-1]
                on_wall: Any = (..., *free)
                slab: np.ndarray = np.empty((*lead, *shape), layout.dtype)
                for slot, values in system.walls(source, times.ravel()):
                    if slot.position - layout.rank == position:
                        slab[slot.index] = values[on_wall]
                slab = (weights @ slab.reshape(*times.shape, -1)).swapaxes(0, 1)
                own = slab.reshape(-1, layout.copies, *shape).swapaxes(0, 1)
                for at, other in block.axes.items():
                    own = own if at == position else _along(other.changes[0], own, at)
                own = _along(axis.walls, own, position).swapaxes(0, 1)
                own = own.reshape(len(weights), len(times), *lead[1:], -1)
                if total is None:
                    total = np.zeros((*own.shape[:-1], rates.size), self.dtype)
                for name, coupling in zip(block.names, couplings, strict=True):
                    if coupling:
                        total[..., rates.parts[name]] += coupling * own
        return total


def _phi_of_pairs(z: np.ndarray, count: int) -> np.ndarray:
    """As `phi_of_matrices`, but by their two eigenvalues wherever those are well apart."""
    mean = (z[0, 0] + z[1, 1]) / 2
    half = np.sqrt((z[0, 0] - mean) ** 2 + z[0, 1] * z[1, 0] + 0j)
    close = np.abs(half) < 0.01 * np.maximum(np.abs(mean), 1)
    high, low = (phi_of_numbers(mean + sign * half, count) for sign in (1, -1))
    level, slope = (high + low) / 2, (high - low) / np.where(close, 1, 2 * half)
    if z.dtype.kind != "c":
        level, slope = level.real, slope.real
    table = slope[:, None, None] * (z - mean * np.eye(2)[:, :, None])
    np.einsum("jvvk->jvk", table)[:] += level[:, None]
    if close.any():
        table[..., close] = phi_of_matrices(z[..., close], count)
    return table


def _along(matrices: np.ndarray, values: np.ndarray, position: int) -> np.ndarray:
    """Each copy's matrix times its values (copy, ...), along an axis counted from the end."""
    size, after = values.shape[position], values.shape[position:][1:]
    if after:
        product = matrices[:, None] @ values.reshape(len(values), -1, size, math.prod(after))
    else:
        product = values.reshape(len(values), -1, size) @ matrices.swapaxes(1, 2)
    return product.reshape(*values.shape[:position], -1, *after)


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
def _basis(line: Line, form: Shape) -> _Basis:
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
    return _Basis(values, vectors, inverse, inverse @ whole[:, held], float(error))
