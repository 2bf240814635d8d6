r"""Linear equations with no time derivative, and the elimination of the fields that they determine.

A field that stands in a constraint, as ψ does in ∇²ψ = w, is solved for by Cramer's rule on the
operators. One that does not, as the pressure beside u_x + v_y = 0, is a Lagrange multiplier. With
u' = F + G p and C u = 0, it leaves

.. math:: u' = (1 - G (C G)^{-1} C) F

An operator with constant coefficients is held as a sum of the jets of a field with no name.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

from xpdeval._text import listed
from xpdeval.equation.algebra import substitute, total
from xpdeval.equation.calculus import differentiate
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.names import TIME
from xpdeval.equation.terms import Constraints, Coordinate, Inverse, Jet, Law, Leaf, Sum, Term

IDENTITY = Sum.of(Jet(""))
MOST_CONSTRAINTS = 4
#: An operator for each of some fields.
Operators = tuple[tuple[str, Sum], ...]


@dataclass(frozen=True)
class Projection:
    """`rows` are the constraints C, and `columns` how each multiplier enters the laws, G."""

    rows: tuple[Operators, ...]
    columns: tuple[Operators, ...]


@dataclass(frozen=True)
class Eliminated:
    """Laws with no constraints and no determined fields. `divisors` must vanish only at k = 0."""

    laws: tuple[Law, ...]
    projection: Projection | None = None
    divisors: tuple[Sum, ...] = ()


def constraints_of(laws: Iterable[Law]) -> Constraints | None:
    return next((law.constraints for law in laws if law.constraints), None)


def given_fields(laws: Sequence[Law]) -> tuple[str, ...]:
    """Those that no law evolves and no constraint determines."""
    constraints = constraints_of(laws) or Constraints((), ())
    sums = (*(law.rhs for law in laws), *constraints.equations)
    used = {jet.field for part in sums for jet in part.jets}
    return tuple(sorted(used - {law.variable for law in laws} - set(constraints.fields)))


def applied(operator: Sum, operand: Sum) -> Sum:
    """On an expression; on another operator, their product."""
    return total(
        reduce(differentiate, _jet(term).subscript, operand) * value
        for term, value in operator.terms
    )


def _jet(term: Term) -> Jet:
    (jet,) = term.jets
    return jet


def _is_linear(term: Term) -> bool:
    factor = Sum.of(term).lone_factor
    return isinstance(factor, Jet) and not factor.order(TIME)


def operator_on(field: str, expression: Sum) -> Sum:
    """What the expression's linear terms do to this field."""
    linear = ((_jet(term), value) for term, value in expression.terms if _is_linear(term))
    return total(Sum.of(Jet("", jet.orders)) * c for jet, c in linear if jet.field == field)


def _without(fields: Collection[str], expression: Sum) -> Sum:
    return Sum(tuple(p for p in expression.terms if _fields(p[0]).isdisjoint(fields)))


def _fields(expression: Sum | Term) -> set[str]:
    return {jet.field for jet in expression.jets}


def _determinant(matrix: Sequence[Sequence[Sum]]) -> Sum:
    if not matrix:
        return IDENTITY
    minors = ([[*row[:n], *row[n + 1 :]] for row in matrix[1:]] for n in range(len(matrix)))
    parts = zip(matrix[0], minors, strict=True)
    return total(applied(a, _determinant(m)) * (-1) ** n for n, (a, m) in enumerate(parts))


@lru_cache(maxsize=256)
def eliminated(laws: tuple[Law, ...]) -> Eliminated:
    """An EquationError if the constraints cannot determine their fields."""
    if not (constraints := constraints_of(laws)):
        return Eliminated(laws)
    equations, variables = constraints.equations, [law.variable for law in laws]
    solved = [name for name in constraints.fields if any(name in _fields(e) for e in equations)]
    multipliers = [name for name in constraints.fields if name not in solved]
    solving = [e for e in equations if not _fields(e).isdisjoint(solved)]
    kinematic = [e for e in equations if e not in solving]
    if len(solving) != len(solved):
        raise EquationError(f"{listed(solved)} cannot have {len(solving)} equation(s).")
    for equation in kinematic:
        if _without(variables, equation).terms:
            raise EquationError(f"'{equation} = 0' may hold only fields that evolve.")
    matrix = [[operator_on(name, equation) for name in solved] for equation in solving]
    divisor, values = _determinant(matrix), {}
    for n, name in enumerate(solved):
        # A constant source moves only the mean, which is left at zero.
        sources = [-_without(solved, equation) for equation in solving]
        minors = (
            [[*r[:n], *r[n + 1 :]] for r in (*matrix[:m], *matrix[m + 1 :])]
            for m in range(len(matrix))
        )
        cofactors = (_determinant(minor) * (-1) ** (n + m) for m, minor in enumerate(minors))
        values[name] = total(map(applied, cofactors, sources))

    def replaced(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate) or jet_of(leaf).field not in solved:
            return Sum.of(leaf)
        if not isinstance(leaf, Jet) or leaf.order(TIME):
            raise EquationError(
                f"{leaf} is not supported for a field that a constraint determines."
            )
        above = applied(Sum.of(Jet("", leaf.orders)), values[leaf.field])
        return _divided(above, divisor)

    free = []
    for law in laws:
        if any(not _is_linear(t) and _fields(t) & set(multipliers) for t, _ in law.rhs.terms):
            raise EquationError(
                f"{listed(multipliers)} must enter the laws linearly, with constant coefficients."
            )
        rhs = substitute(_without(multipliers, law.rhs), replaced)
        free.append(Law(law.variable, law.lhs, rhs))
    rows = [tuple((v, operator_on(v, equation)) for v in variables) for equation in kinematic]
    columns = [tuple((law.variable, operator_on(p, law.rhs)) for law in laws) for p in multipliers]
    coupling = [
        [total(applied(c, g) for (_, c), (_, g) in zip(row, own, strict=True)) for own in columns]
        for row in rows
    ]
    projection = Projection(tuple(rows), tuple(columns)) if rows else None
    return Eliminated(tuple(free), projection, (divisor, _determinant(coupling)))


def _divided(above: Sum, divisor: Sum) -> Sum:
    if not divisor.terms:
        return Sum()
    scale, order = divisor.terms[-1][1], max(jet.space_order for jet in divisor.jets)
    if not order:
        return above * (1 / scale)
    unit, level = divisor * (1 / scale), divisor.coefficients.get(Term.of(Jet("")))
    return total(
        Sum.of(Inverse("inverse", _jet(term), -order, divisor=unit)) * (value / scale)
        if term.jets
        else Sum.of(value / level if level else 0.0)
        for term, value in above.terms
    )


def vanishes_along(divisor: Sum, dims: Sequence[str]) -> tuple[int, ...] | None:
    """A direction along which the operator is zero for waves of every length, if there is one."""

    def at(direction: Sequence[int], size: float) -> list[complex]:
        wave = dict(zip(dims, direction, strict=True))
        return [
            value * math.prod((1j * size * wave.get(d, 0)) ** n for d, n in _jet(term).orders)
            for term, value in divisor.terms
        ]

    for direction in filter(any, itertools.product((0, 1, -1, 2), repeat=len(dims))):
        sums = (at(direction, size) for size in (0.731, 1.917))
        if all(abs(sum(parts)) <= 1e-12 * sum(map(abs, parts)) for parts in sums):
            return direction
    # A second-order operator that changes sign has such a direction between two of these.
    if {jet.space_order for jet in divisor.jets} == {2}:
        signs = {sum(at(axis, 1.0)).real > 0 for axis in _axes(len(dims))}
        return (1,) * len(dims) if len(signs) > 1 else None
    return None


def _axes(count: int) -> list[list[int]]:
    return [[int(m == n) for m in range(count)] for n in range(count)]


def constrained(
    laws: Sequence[Law],
    equations: Sequence[Sum],
    dims: Sequence[str],
    given: Collection[str],
    observed: Collection[str],
) -> tuple[Law, ...]:
    """The laws with these constraints, each of which determines one field that is not `given`."""
    if len(equations) > MOST_CONSTRAINTS:
        raise EquationError(f"A system may have {MOST_CONSTRAINTS} constraints at most.")
    for equation in equations:
        if bad := next((t for t, _ in equation.terms if t.factors and not _is_linear(t)), None):
            raise EquationError(
                f"'{equation} = 0' has no time derivative, so it is a constraint, and must be "
                f"linear in the fields with constant coefficients: {bad} is not."
            )
    jets = {jet for part in (*equations, *(law.rhs for law in laws)) for jet in part.jets}
    free = sorted({jet.field for jet in jets} - {law.variable for law in laws} - set(given))
    shown = listed([f"'{equation} = 0'" for equation in equations])
    if len(free) < len(equations):
        raise EquationError(
            f"{shown} has no time derivative, so it is a constraint, but there is no field left "
            "for it to determine. Add the one that enforces it, as the pressure does with -p_x "
            "and -p_y; or leave it out."
        )
    # Of fields that could be meant, one that was not measured is, and then one with derivatives.
    highest = {name: max(j.space_order for j in jets if j.field == name) for name in free}
    merit = {name: (name not in observed) + highest[name] / 100 for name in free}
    tidy = tuple(sorted((e * (1 / e.terms[-1][1]) for e in equations), key=str))
    choices = itertools.combinations(sorted(free, key=merit.__getitem__)[-8:], len(equations))
    found: dict[tuple[Law, ...], float] = {}
    faults = []
    for choice in sorted(choices, key=lambda names: -sum(map(merit.__getitem__, names))):
        stated = Constraints(tidy, tuple(sorted(choice)))
        system = tuple(replace(law, constraints=stated) for law in laws)
        try:
            check_determined(system, dims)
            found[system] = sum(map(merit.__getitem__, choice))
        except EquationError as fault:
            faults.append(fault)
    if not found:
        raise faults[0]
    best, *others = found
    if others and found[others[0]] == found[best]:
        either = (listed(own.fields) for s in (best, others[0]) if (own := s[0].constraints))
        raise EquationError(
            f"{shown} could determine {' or '.join(either)}. Name the fields that come from the "
            "data, as in '...; given f'."
        )
    return best


def check_determined(laws: tuple[Law, ...], dims: Sequence[str]) -> None:
    constraints = constraints_of(laws)
    for divisor in eliminated(laws).divisors:
        if constraints and (direction := vanishes_along(divisor, dims)):
            shown = listed([f"'{equation} = 0'" for equation in constraints.equations])
            along = [dim for dim, part in zip(dims, direction, strict=True) if part]
            raise EquationError(
                f"{shown} does not determine {listed(constraints.fields)} up to a constant: waves "
                f"along {'a diagonal of ' * (len(along) > 1)}{listed(along)} are left free. Check "
                "that the constraint, and any pressure gradient, has a term for each axis."
            )


def in_flux_form(rhs: Sum, projection: Projection | None) -> Sum:
    """Plus the multiples of a divergence constraint that make advection a divergence too.

    With u_x + v_y = 0, u*c_x + v*c_y becomes (u*c)_x + (v*c)_y, expanded.
    """
    for row in projection.rows if projection else ():
        zero = total(applied(operator, Sum.of(Jet(name))) for name, operator in row)
        if {jet.space_order for jet in zero.jets} != {1}:
            continue
        shares: dict[str, complex] = {}
        for (term, weight), carried in itertools.product(zero.terms, sorted(_fields(rhs))):
            speed, slope = Jet(_jet(term).field), Jet(carried, _jet(term).orders)
            value = rhs.coefficients.get(Term.of(speed) * Term.of(slope))
            if value and speed.field != carried:
                shares.setdefault(carried, value / weight)
        rhs = total([rhs, *(zero * Sum.of(Jet(name)) * share for name, share in shares.items())])
    return rhs


def defined(expression: Sum, definitions: Mapping[str, Sum]) -> Sum:
    """With each defined field, and its derivatives, written out."""

    def replaced(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate) or jet_of(leaf).field not in definitions:
            return Sum.of(leaf)
        if not isinstance(leaf, Jet):
            raise EquationError(f"{leaf} needs a field that is not defined by an expression.")
        return reduce(differentiate, leaf.subscript, definitions[leaf.field])

    return substitute(expression, replaced)
