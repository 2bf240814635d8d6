"""An equation as a system that is first order in time and solved for its rates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from xpdeval.equation import algebra
from xpdeval.equation.calculus import differentiate
from xpdeval.equation.constraints import Projection, eliminated, in_flux_form
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Law, Sum, Term


class Unsolvable(ValueError):
    """The equation cannot be marched in time; the message says why."""


class NeedsPeriodicBox(Unsolvable):
    """The equation could be run elsewhere, so nothing is held against it."""


NO_PERIODIC_BOX = (
    "a law with constraints is run only on a whole, even, periodic box, since the data gives no "
    "boundary condition for the fields that they determine: read weak_residual"
)


@dataclass(frozen=True)
class System:
    """``masses[i] = rates[i]`` for each of the state `variables`.

    A field that is second order in time has a further state variable, named like ``"u_t"``, so
    that u_xt is ``Jet("u_t", (("x", 1),))``. Only `given` fields keep derivatives in time.

    ``masses[i]`` is linear, with constant coefficients, in space derivatives of variable i, and
    stands for that operator applied to the variable's rate. It is the variable itself unless the
    equation has mixed terms: ``u_t = u_xxt + f`` has the mass ``u - u_xx`` and the rate ``f``.
    """

    variables: tuple[str, ...]
    fields: tuple[str, ...]
    given: tuple[str, ...]
    rates: tuple[Sum, ...]
    masses: tuple[Sum, ...]
    #: Under constraints: what keeps the rates to them, and the operators that are divided by.
    projection: Projection | None = None
    divisors: tuple[Sum, ...] = ()


def rate_name(field: str, order: int = 1) -> str:
    """The state variable that holds a field's time derivative of this order."""
    return f"{field}_{'t' * order}" if order else field


def first_order_system(laws: Sequence[Law]) -> System:
    """The system of these laws: their fields first, then the fields' lower time derivatives."""
    return _system(tuple(laws))


@lru_cache(maxsize=256)
def _system(laws: tuple[Law, ...]) -> System:
    if (free := eliminated(laws)).divisors:
        if free.projection and any(law.time_order != 1 for law in laws):
            raise Unsolvable("A constraint with a multiplier needs laws of first order in time.")
        plain = (replace(law, rhs=in_flux_form(law.rhs, free.projection)) for law in free.laws)
        return replace(_system(tuple(plain)), projection=free.projection, divisors=free.divisors)
    for law in laws:
        if not isinstance(law.lhs, Jet):
            raise Unsolvable(f"{law.lhs} is not a time derivative of whole order.")
    orders = {law.variable: int(law.time_order) for law in laws}
    masses, rates = {}, {}
    for law in laws:
        masses[law.variable], rates[law.variable] = _solve_for_rate(law, orders[law.variable])
    for _ in laws:
        rates = {name: _without_rates(rate, rates, masses, orders) for name, rate in rates.items()}
    for name, rate in rates.items():
        for jet in rate.jets:
            if jet.field in orders and jet.order("t") >= orders[jet.field]:
                raise Unsolvable(
                    f"The law of {name} cannot be solved for its time derivative, because of the "
                    f"term with {jet}. A mixed derivative must be of whole order and have a "
                    "constant coefficient, as in u_t = 0.1*u_xxt - u*u_x."
                )

    def as_state(jet: Jet) -> Sum:
        if jet.field not in orders:
            return Sum.of(jet)
        return Sum.of(Jet(rate_name(jet.field, jet.order("t")), _in_space(jet)))

    states = [(name, 0) for name in orders]
    states += [(name, n) for name, order in orders.items() for n in range(1, order)]
    state_rates, state_masses = [], []
    for name, n in states:
        last, own = n + 1 == orders[name], Sum.of(Jet(rate_name(name, n)))
        rate = rates[name] if last else Sum.of(Jet(name, (("t", n + 1),)))
        state_rates.append(_with_jets(rate, as_state))
        state_masses.append(masses[name] if last else own)
    given = {jet.field for rate in rates.values() for jet in rate.jets} - set(orders)
    return System(
        variables=tuple(rate_name(*state) for state in states),
        fields=tuple(orders),
        given=tuple(sorted(given)),
        rates=tuple(state_rates),
        masses=tuple(state_masses),
    )


def _with_jets(expression: Sum, replacement: Callable[[Jet], Sum]) -> Sum:
    """The expression with each jet replaced, those under a fractional derivative too."""

    def replaced(leaf: Jet | Coordinate | Fractional) -> Sum:
        if not isinstance(leaf, Fractional):
            return replacement(leaf) if isinstance(leaf, Jet) else Sum.of(leaf)
        operand = replacement(leaf.operand).lone_factor
        if leaf.dim == "t" or not isinstance(operand, Jet):
            raise Unsolvable(f"{leaf} cannot stand on the right-hand side of this law.")
        return Sum.of(replace(leaf, operand=operand))

    return algebra.substitute(expression, replaced)


def _in_space(jet: Jet) -> tuple[tuple[str, int], ...]:
    return tuple((dim, n) for dim, n in jet.orders if dim != "t")


def _solve_for_rate(law: Law, order: int) -> tuple[Sum, Sum]:
    """The law's mass, and its right-hand side less the terms that are linear in its own rate."""
    state = rate_name(law.variable, order - 1)
    own = Sum.of(Jet(state))
    mass, divisor, rest = own, Sum.of(1), Sum.of(0)
    for term, coefficient in law.rhs.terms:
        factor = Sum.of(term).lone_factor
        if isinstance(factor, Jet) and (factor.field, factor.order("t")) == (law.variable, order):
            mass = mass - Sum.of(coefficient) * Sum.of(Jet(state, _in_space(factor)))
        elif (law.lhs, 1) in term.factors:
            others = Term(tuple(pair for pair in term.factors if pair[0] != law.lhs))
            divisor = divisor - Sum.of(coefficient) * Sum.of(others)
        else:
            rest = rest + Sum.of(coefficient) * Sum.of(term)
    if divisor == Sum.of(1):
        return mass, rest
    if mass != own:
        raise Unsolvable(
            f"The law of {law.variable} cannot be solved for {law.lhs}: mixed derivatives need "
            f"{law.lhs} to have a constant coefficient."
        )
    return mass, rest * algebra.power(divisor, -1)


def _without_rates(
    rate: Sum, rates: Mapping[str, Sum], masses: Mapping[str, Sum], orders: Mapping[str, int]
) -> Sum:
    """The rate with the time derivatives that other laws state replaced by what they state."""

    def is_stated(jet: Jet) -> bool:
        return (
            jet.order("t") == orders.get(jet.field)
            and rates[jet.field] is not rate
            and masses[jet.field] == Sum.of(Jet(rate_name(jet.field, jet.order("t") - 1)))
        )

    def stated(jet: Jet) -> Sum:
        if not is_stated(jet):
            return Sum.of(jet)
        value = rates[jet.field]
        for dim, n in _in_space(jet):
            for _ in range(n):
                value = differentiate(value, dim)
        return value

    return _with_jets(rate, stated) if any(map(is_stated, rate.jets)) else rate
