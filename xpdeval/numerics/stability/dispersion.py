"""The dispersion relation of linearised laws, searched for growth at short waves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.equation.leaves import remembers
from xpdeval.equation.terms import Fractional, Jet, Law
from xpdeval.numerics.stability import asymptotics
from xpdeval.numerics.stability.asymptotics import Growth, Polynomial
from xpdeval.numerics.stability.linearised import Entry
from xpdeval.numerics.stability.visited import VisitedStates

_ROUNDING = 1e-12
_MOST_STATES = 12


@dataclass(frozen=True)
class Fault:
    growth: Growth
    state: tuple[int, int]
    direction: np.ndarray


class Dispersion:
    """The dispersion relation of linearised laws, for each (guess, point) and direction."""

    def __init__(
        self, laws: Sequence[Law], dims: tuple[str, ...], entries: list[Entry], is_complex: bool
    ) -> None:
        self.dims, self.entries = dims, entries
        self.left = [law.lhs for law in laws for _ in range(1 + is_complex)]
        self.shape = np.broadcast_shapes((1, 1), *(np.shape(e.coefficient) for e in entries))
        self.values = np.empty((*self.shape, len(entries)))
        for index, entry in enumerate(entries):
            self.values[..., index] = entry.coefficient
        # A state outside a function's domain, or missing from the data, says nothing.
        self.usable = np.asarray(np.isfinite(self.values).all(axis=-1))
        self.time_orders = {lhs.order if isinstance(lhs, Fractional) else 1 for lhs in self.left}
        self.explicit = not any(entry.jet.order("t") for entry in entries)
        self.first_order = self.explicit and all(
            isinstance(lhs, Jet) and lhs.order("t") == 1 for lhs in self.left
        )

    def obstacle(self) -> str | None:
        if not self.usable.any():
            return "the equation has no finite linearisation about these states"
        memory = any(remembers(e.derivative) for e in self.entries)
        if memory or (
            self.time_orders != {1} and not (len(self.time_orders) == 1 and self.explicit)
        ):
            return "time derivatives of mixed fractional order are not analysed"
        return self._singular_mass()

    def _singular_mass(self) -> str | None:
        """In u_t = -u_xxt + ..., the operator on u_t vanishes at k = 1."""
        for index, entry in enumerate(self.entries):
            lhs = self.left[entry.row]
            on_lhs = isinstance(lhs, Jet) and entry.jet.order("t") == lhs.order("t")
            if on_lhs and entry.row == entry.column:
                rivals = [
                    e
                    for e in self.entries
                    if e.row == e.column == entry.row and e.jet.order("t") == entry.jet.order("t")
                ]
                wave = entry.symbol(np.eye(len(self.dims)), self.dims).real
                highest = entry.space_order == max(e.space_order for e in rivals)
                if highest and (self.values[self.usable][:, index, None] * wave > 0).any():
                    return (
                        f"{entry.source} cancels {lhs} at one wavenumber: a pole in the growth rate"
                    )
        return None

    def faults(self) -> dict[int, Fault]:
        """For each guess under which short waves grow without bound, one instance."""
        exact = self.first_order and len(self.left) == 1
        directions = self._directions(fine=exact)
        waves = np.array([e.symbol(directions, self.dims) for e in self.entries])
        waves = waves.reshape(len(self.entries), len(directions))
        suspect = np.broadcast_to(self.usable[..., None], (*self.shape, len(directions)))
        if self.first_order:
            bounds = [self._gershgorin(row, waves) for row in range(len(self.left))]
            suspect = suspect & np.any([rate > 0 for rate, _, _ in bounds], axis=0)
        found = {}
        known: dict[bytes, Growth | None] = {}
        for guess in np.flatnonzero(suspect.any(axis=(1, 2))).tolist():
            if exact:
                rate, power, top = (array[guess] for array in bounds[0])
                rank = np.where(suspect[guess], rate, 0.0)
                if (plain := suspect[guess] & (power == top)).any():
                    rank = rank * plain
                point, way = map(int, np.unravel_index(rank.argmax(), rank.shape))
                growth = Growth(rate[point, way], power[point, way], bool(plain[point, way]))
                found[guess] = Fault(growth, (guess, point), directions[way])
                continue
            for point in self._representatives(guess, suspect[guess].any(axis=1)):
                for way in np.flatnonzero(suspect[guess, point]).tolist():
                    root = self._growth(self.values[guess, point] * waves[:, way], known)
                    if root and (guess not in found or root.leading):
                        found[guess] = Fault(root, (guess, point), directions[way])
                if guess in found and found[guess].growth.leading:
                    break
        return found

    def bounded_along(self, dim: str) -> bool:
        """Whether no short wave along this axis grows without bound, about any of the states."""
        direction = np.array([[float(name == dim) for name in self.dims]])
        waves = np.array([entry.symbol(direction, self.dims)[0] for entry in self.entries])
        if self.first_order and len(self.left) == 1:
            return not (self._gershgorin(0, waves.reshape(-1, 1))[0][self.usable] > 0).any()
        states = np.unique(self.values[self.usable], axis=0)
        return not any(self._growth(state * waves, {}) for state in states)

    def _gershgorin(self, row: int, waves: np.ndarray) -> tuple[np.ndarray, ...]:
        """This row's bound on the growth rate: its leading coefficient and power; its order.

        The bound is the growth rate itself for a single real field.
        """
        rate, power, top = (np.zeros((*self.shape, waves.shape[1])) for _ in range(3))
        groups: dict[float, dict[int, list[int]]] = {}
        for index, entry in enumerate(self.entries):
            if entry.row == row and entry.space_order:
                groups.setdefault(entry.space_order, {}).setdefault(entry.column, []).append(index)
        for order in sorted(groups):
            bound: Any = 0.0
            size: Any = 0.0
            for column, indices in groups[order].items():
                values, wave = self.values[..., indices], waves[indices]
                bound = bound + (values @ wave.real if column == row else np.abs(values @ wave))
                size = size + np.abs(values) @ np.abs(wave)
            present = np.abs(bound) > _ROUNDING * size
            rate, power = np.where(present, bound, rate), np.where(present, order, power)
            top = np.where(size > 0, order, top)
        return rate, power, top

    def _representatives(self, guess: int, suspect: np.ndarray) -> list[int]:
        """Points where the highest derivatives' coefficients are extreme, and a few more."""
        points = np.flatnonzero(suspect)
        values = self.values[guess, points]
        chosen = []
        for index in np.argsort([-entry.space_order for entry in self.entries], kind="stable"):
            if np.ptp(column := values[:, index]):
                chosen += [points[column.argmin()], points[column.argmax()]]
        spread = points[:: len(points) // 4 + 1] if chosen else points[:1]
        return list(dict.fromkeys(map(int, [*chosen[:_MOST_STATES], *spread])))

    def _growth(self, terms: np.ndarray, known: dict[bytes, Growth | None]) -> Growth | None:
        size = len(self.left)
        matrix: list[list[Polynomial]] = [[{} for _ in range(size)] for _ in range(size)]
        for index, lhs in enumerate(self.left):
            matrix[index][index][lhs.order("t") if isinstance(lhs, Jet) else 1, 0.0] = 1 + 0j, 1.0
        for entry, value in zip(self.entries, terms.tolist(), strict=True):
            if value:
                cell, degree = matrix[entry.row][entry.column], entry.jet.order("t")
                asymptotics.accumulate(cell, degree, entry.space_order, -value, abs(value))
        # An isotropic law has the same relation in every direction.
        summed = [value for row in matrix for cell in row for value, _ in cell.values()]
        key = np.array(summed, np.complex64).tobytes() + (terms != 0).tobytes()
        if key not in known:
            relation = asymptotics.determinant(matrix)
            known[key] = asymptotics.unbounded_growth(relation, max(self.time_orders))
        return known[key]

    def _directions(self, *, fine: bool) -> np.ndarray:
        """Unit vectors: those of a small lattice, and the principal axes of any diffusion."""
        count = len(self.dims)
        if count == 1:
            return np.ones((1, 1))
        reach = {2: 12, 3: 3}.get(count, 1) if fine else 1 + (count == 2)
        lattice = np.array(list(itertools.product(range(-reach, reach + 1), repeat=count)))
        lattice = lattice[len(lattice) // 2 + 1 :]
        lattice = lattice[np.gcd.reduce(lattice, axis=1) == 1]
        lattice = lattice[np.argsort(np.abs(lattice).sum(axis=1), kind="stable")]
        vectors = [lattice / np.linalg.norm(lattice, axis=1, keepdims=True)]
        forms = np.zeros((len(self.left), count, count))
        for index, entry in enumerate(self.entries):
            if entry.row == entry.column and entry.jet.space_order == 2 == entry.space_order:
                i, j = (n for n, dim in enumerate(self.dims) for _ in range(entry.jet.order(dim)))
                forms[entry.row, i, j] += self.values[self.usable][:, index].mean()
        for form in forms:
            if np.triu(form, 1).any():
                vectors.append(np.linalg.eigh(form + form.T)[1].T)
        return np.concatenate(vectors)

    def describe(self, fault: Fault, visited: VisitedStates) -> str:
        """The growth, the terms that cause it, and the state in which they do."""
        guilty = self._guilty(fault)
        where = []
        for quantity in visited.asked:
            if any(entry.depends_on(quantity) for entry in guilty):
                value = np.broadcast_to(visited(quantity), self.shape)[fault.state]
                if quantity in visited.guessed and not np.iscomplexobj(value):
                    where.append(f"{quantity} {'<' if value < 0 else '>'} 0")
                else:
                    where.append(f"{quantity} = {value:.3g}")
        rate = "" if where and visited.guessed else f"{fault.growth.rate:.3g}*"
        text = f"short waves grow without bound, like {rate}k^{fault.growth.power:.4g}"
        if len(self.dims) > 1:
            way = ", ".join(f"{component + 0:.2g}" for component in fault.direction)
            text += f" along ({', '.join(self.dims)}) = ({way})"
        text += ", through " + ", ".join(str(entry.source) for entry in guilty)
        return text + (f" where {', '.join(where)}" if where else "")

    def _guilty(self, fault: Fault) -> list[Entry]:
        """The highest entry of each term without which the growth would be slower, or absent."""
        waves = np.array([e.symbol(fault.direction[None], self.dims)[0] for e in self.entries])
        terms = self.values[fault.state] * waves
        highest = {e.source: e for e in sorted(self.entries, key=lambda e: e.space_order)}
        growth = fault.growth
        if self.first_order and len(self.left) == 1:
            pairs = zip(self.entries, terms, strict=True)
            pushing = (e for e, value in pairs if e.space_order == growth.power and value.real > 0)
            return list({entry.source: entry for entry in pushing}.values())
        slower = []
        for source, entry in highest.items():
            left = self._growth(terms * [e.source != source for e in self.entries], {})
            if not left or (left.power, left.rate) < (growth.power, 0.99 * growth.rate):
                slower.append(entry)
        return slower or [entry for entry in highest.values() if entry.space_order]
