"""An equation, prepared for the method of lines on any mesh."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from xpdeval.equation.algebra import substitute
from xpdeval.equation.calculus import partial
from xpdeval.equation.layers import Layered, NoFluxForm, layered
from xpdeval.equation.leaves import has_memory, is_nonlocal, jet_of
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Law, Sum
from xpdeval.numerics.fractional.kernel import Kernel
from xpdeval.numerics.system import System, Unsolvable, first_order_system, rate_name
from xpdeval.solvers.derivatives import operators_in, order_of
from xpdeval.solvers.finite_difference.shocks import ConservationLaw, conservation_law

Leaf = Jet | Fractional

# Memories shorter than this share of the horizon act at once.
_SHORTEST_MEMORY = 1e-8


@dataclass(frozen=True, eq=False)
class Memory:
    """A derivative of order below 1 in time of `operand`, which the rate of `owner` calls `name`.

    Caputo's sees only the change since the start. Where a Riemann-Liouville derivative is the
    left-hand side, the start is an impulse, and the state begins `impulse` times as large.
    """

    name: str
    owner: str
    operand: Jet
    kernel: Kernel
    caputo: bool
    impulse: float = 1.0


@dataclass(frozen=True, eq=False)
class PreparedEquation:
    system: System
    memories: tuple[Memory, ...]
    origins: dict[str, tuple[str, int]]  # State variable -> (field, order in time).

    @classmethod
    def of(cls, laws: Sequence[Law], duration: float, tolerance: float) -> PreparedEquation:
        """Only the kernels of memories depend on the run's `duration` and `tolerance`."""
        return cls._of(tuple(laws), *((duration, tolerance) if has_memory(laws) else (1.0, 1.0)))

    @classmethod
    @lru_cache(maxsize=64)
    def _of(cls, laws: tuple[Law, ...], duration: float, tolerance: float) -> PreparedEquation:
        orders = {law.variable: math.ceil(law.time_order) for law in laws}
        memories: list[Memory] = []
        whole = [_with_memories(law, orders, memories, duration, tolerance) for law in laws]
        origins = {
            rate_name(field, n): (field, n) for field, order in orders.items() for n in range(order)
        }
        return cls(first_order_system(whole), tuple(memories), origins)

    @cached_property
    def rates(self) -> dict[str, Sum]:
        return dict(zip(self.system.variables, self.system.rates, strict=True))

    @cached_property
    def masses(self) -> dict[str, Sum]:
        """The masses that are not just 1."""
        pairs = zip(self.system.variables, self.system.masses, strict=True)
        return {name: mass for name, mass in pairs if mass != Sum.of(Jet(name))}

    @cached_property
    def leaves(self) -> frozenset[Leaf]:
        """Every derivative of a field, given fields too, that the rates and masses take."""
        sums = (*self.system.rates, *self.system.masses)
        found = {*operators_in(*sums), *(memory.operand for memory in self.memories)}
        names = {memory.name for memory in self.memories}
        return frozenset(leaf for leaf in found if jet_of(leaf).field not in names)

    @cached_property
    def given(self) -> frozenset[Jet]:
        return frozenset(j for j in map(jet_of, self.leaves) if j.field not in self.origins)

    @cached_property
    def coordinates(self) -> frozenset[str]:
        factors = (factor for rate in self.system.rates for factor in rate.walk())
        return frozenset(factor.name for factor in factors if isinstance(factor, Coordinate))

    @cached_property
    def slopes(self) -> dict[tuple[str, Leaf], Sum]:
        return self.slopes_of(self.rates)

    def slopes_of(self, rates: Mapping[str, Sum]) -> dict[tuple[str, Leaf], Sum]:
        """The derivative of each rate by each unknown that it holds, memories included."""
        given = {jet.field for jet in self.given}
        return {
            (name, leaf): partial(rate, leaf)
            for name, rate in rates.items()
            for leaf in dict.fromkeys(rate.walk())
            if isinstance(leaf, Jet | Fractional) and jet_of(leaf).field not in given
        }

    def layers(self, stepped: frozenset[str]) -> dict[str, Layered]:
        """The rates that have a flux across a step, given the fields that jump."""
        try:
            found = {n: layered(r, self.system.variables, stepped) for n, r in self.rates.items()}
        except NoFluxForm as reason:
            raise Unsolvable(str(reason)) from None
        return {name: each for name, each in found.items() if each.fluxes}

    def leaves_of(self, field: str) -> list[Leaf]:
        """The leaves that are derivatives of this field, or of its rates."""
        own = {name for name, (origin, _) in self.origins.items() if origin == field}
        return [leaf for leaf in self.leaves if jet_of(leaf).field in own]

    @cached_property
    def dense(self) -> bool:
        """Whether a derivative of fractional order in space couples all the points of a line."""
        return any(isinstance(leaf, Fractional) for leaf in self.leaves)

    @cached_property
    def damped(self) -> bool:
        """Whether each field's highest derivatives are of even order and drive that field alone."""
        for field in self.system.fields:
            highest = max((jet_of(leaf).space_order for leaf in self.leaves_of(field)), default=0)
            drivers = (
                name
                for name, leaf in self.slopes
                if jet_of(leaf).field == field and jet_of(leaf).space_order == highest
            )
            if highest % 2 or (highest and set(drivers) - {field}):
                return False
        return not self.masses and not self.inertial

    @cached_property
    def steepens(self) -> bool:
        """Whether it is of first order in space, with speeds that depend on the solution."""
        orders = {key: jet_of(key[1]).space_order for key in self.slopes}
        jets = (jet for key, order in orders.items() if order for jet in self.slopes[key].jets)
        return max(orders.values(), default=0) == 1 and any(j.field in self.origins for j in jets)

    @cached_property
    def transport(self) -> ConservationLaw | None:
        """The fluxes, if this is a conservation law whose shocks can be captured."""
        return None if self.memories or self.dense else conservation_law(self.system)

    @property
    def inertial(self) -> bool:
        """Whether some field is of second order in time."""
        return len(self.origins) > len(self.system.fields)

    @cached_property
    def wavelike(self) -> bool:
        """Whether no field has more derivatives in space than in time: stiffness is then rare."""
        for field in self.system.fields:
            in_time = sum(origin == field for origin, _ in self.origins.values())
            for leaf in self.leaves_of(field):
                if order_of(leaf) + self.origins[jet_of(leaf).field][1] > in_time:
                    return False
        return True


def order_along(leaf: Leaf, dim: str) -> float:
    """How many derivatives the leaf takes along a dim."""
    if isinstance(leaf, Jet):
        return leaf.order(dim)
    return leaf.operand.order(dim) + (leaf.order if leaf.dim in (dim, None) else 0)


def _with_memories(
    law: Law, orders: dict[str, int], memories: list[Memory], duration: float, tolerance: float
) -> Law:
    """The law in whole time derivatives, each fractional one standing as a new `Memory`."""
    owner = rate_name(law.variable, orders[law.variable] - 1)

    def remembered(leaf: Fractional, leading: bool) -> Sum:
        whole, part = divmod(leaf.order, 1)
        jet = leaf.operand.differentiated("t", int(whole))
        if not part:
            return Sum.of(jet)
        if leaf.side == "right":
            raise Unsolvable(f"{leaf} depends on the future, so it cannot be marched in time.")
        if jet.order("t") >= orders.get(jet.field, math.inf):
            raise Unsolvable(f"{leaf} is of higher order in time than the law of {jet.field}.")
        kernel = Kernel.of(part, _SHORTEST_MEMORY * duration, duration, tolerance / 10)
        kernel, instant = kernel.split() if leading else (kernel, 0.0)
        state = jet
        if jet.field in orders:
            in_space = tuple(pair for pair in jet.orders if pair[0] != "t")
            state = Jet(rate_name(jet.field, jet.order("t")), in_space)
        caputo = leaf.kind == "caputo"
        name = f"<memory {len(memories)}>"
        impulse = 1 / instant if leading and not caputo else 1.0
        memories.append(Memory(name, owner, state, kernel, caputo, impulse))
        return Sum.of(Jet(name)) + Sum.of(jet.differentiated("t")) * instant

    def replaced(leaf: Jet | Coordinate | Fractional) -> Sum:
        if isinstance(leaf, Fractional) and leaf.dim == "t":
            return remembered(leaf, leading=False)
        return Sum.of(leaf)

    rhs = law.rhs
    if is_nonlocal(rhs):
        rhs = substitute(rhs, replaced)
    if isinstance(law.lhs, Jet):
        return Law(law.variable, law.lhs, rhs)
    lhs = Jet(law.variable, (("t", orders[law.variable]),))
    balance = remembered(law.lhs, leading=True)
    instant = balance.coefficients[Sum.of(lhs).terms[0][0]]
    return Law(law.variable, lhs, (rhs - (balance - Sum.of(lhs) * instant)) * (1 / instant))
