"""Whether short waves grow without bound: Petrovskii's condition, with frozen coefficients.

The limit of infinite wavenumber is taken exactly, so no grid can hide a small term of high order.
A search among states and directions can only show that a law is ill-posed. That it is well-posed
takes an energy estimate, or the roots along one direction where that stands for all.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.budget import Undecided
from xpdeval.equation.constraints import (
    Eliminated,
    applied,
    constraints_of,
    eliminated,
    operator_on,
)
from xpdeval.equation.layers import NoFluxForm, layered
from xpdeval.equation.leaves import integrals_in, remembers
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Law, Leaf, Sum
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stability.coefficient_bounds import bounded_terms
from xpdeval.numerics.stability.dispersion import Dispersion, Fault
from xpdeval.numerics.stability.energy_bound import bounded_at, one_direction_suffices, only_slows
from xpdeval.numerics.stability.linearised import linearise
from xpdeval.numerics.stability.visited import VisitedStates

_MOST_UNKNOWNS = 10
# The states at which the roots are found, besides the extremes, for a proof along one direction.
_PROOF_STATES = 256
_POLE = "a pole in the growth rate"
_BOUNDED = "no growth without bound at short waves"

States = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Posedness:
    """`holds` is None when the question stays open; `note` gives the evidence or the condition."""

    holds: bool | None
    note: str


def ill_posed_reason(
    laws: Sequence[Law], dims: Sequence[str], states: States | None, grid: Grid | None = None
) -> str | None:
    """Why the laws are ill-posed about `states`; None if they are not, or if that is undecided.

    The reason starts with the word "ill-posed".
    """
    found = objection(laws, dims, states, grid)
    return found.note if found and found.holds is False else None


def objection(
    laws: Sequence[Law], dims: Sequence[str], states: States | None, grid: Grid | None = None
) -> Posedness | None:
    """What a search finds against the laws, if anything."""
    found = posedness(laws, dims, states, grid, prove=False)
    return None if found.holds else found


def posedness(
    laws: Sequence[Law],
    dims: Sequence[str],
    states: States | None = None,
    grid: Grid | None = None,
    times: np.ndarray | None = None,
    *,
    prove: bool = True,
) -> Posedness:
    """Judge the laws about `states`, arrays of shape (..., *space), or else about small states.

    Without `prove`, it holds if the search finds nothing against it.
    """
    states, dims = states or {}, tuple(dims) or ("x",)
    if constraints_of(laws):
        return _under_constraints(eliminated(tuple(laws)), dims, prove)
    is_complex = any(map(np.iscomplexobj, states.values())) or Equation.from_laws(laws).is_complex
    left = [law.lhs for law in laws for _ in range(1 + is_complex)]
    if len(left) > _MOST_UNKNOWNS:
        return Posedness(None, f"more than {_MOST_UNKNOWNS} coupled fields: past the work budget")
    visited = VisitedStates([law.variable for law in laws], states, grid, times, is_complex)

    def levelled(leaf: Leaf) -> np.ndarray:
        plain = isinstance(leaf, Coordinate) or (isinstance(leaf, Jet) and not leaf.space_order)
        return visited(leaf) * plain

    try:
        for law in laws:  # The coefficients between steps settle it only for a flux.
            layered(law.rhs, tuple(each.variable for each in laws), frozenset())
        with np.errstate(all="ignore"):
            relation = Dispersion(left, linearise(laws, visited, is_complex=is_complex), dims)
            _check_scope(relation)
            if not (faults := relation.faults()):
                _check_convolutions(laws, 1)
                return _proof(relation, visited) if prove else Posedness(True, "")
            _check_convolutions(laws, max(1, faults[0].growth.power))
            evidence = _evidence(relation, faults[0], visited)
            if len(faults) < relation.usable.any(axis=1).sum():
                return Posedness(None, f"it depends on the sign or size of the state: {evidence}")
            # Under a faster oscillation, growth that comes from gradients of the state or of a
            # coefficient can be undone by a change of variables, as in u_t = (u^2)_xxx.
            if not faults[0].growth.leading and relation.shape != (1, 1):
                level = linearise(laws, levelled, is_complex=is_complex)
                if not Dispersion(left, level, dims).faults():
                    raise Undecided(f"dispersion may or may not average this out: {evidence}")
            return Posedness(False, f"ill-posed: {evidence}")
    except (Undecided, NoFluxForm) as reason:
        return Posedness(None, str(reason))


def _under_constraints(
    free: Eliminated,
    dims: Sequence[str],
    prove: bool,
) -> Posedness:
    """If each field has the same leading operator, a projection leaves its growth as it is."""
    leading = set()
    for law in free.laws:
        order = max((jet.space_order for jet in law.rhs.jets), default=0)
        own = operator_on(law.variable, law.rhs)
        highest = (
            pair for pair in law.rhs.terms if any(j.space_order == order for j in pair[0].jets)
        )
        top = tuple(pair for pair in own.terms if any(j.space_order == order for j in pair[0].jets))
        uniform = order % 2 == 0 and order and len(top) == len(list(highest))
        leading.add(Sum(top) if uniform and law.time_order == 1 else None)
    operators = [operator for operator in leading if operator is not None]
    if len(operators) < len(leading):
        return Posedness(None, "under constraints, only a leading linear damping is analysed")
    on_u = (applied(operator, Sum.of(Jet("u"))) for operator in operators)
    found = [posedness([Law("u", Jet("u", (("t", 1),)), rhs)], dims, prove=prove) for rhs in on_u]
    if len({each.holds for each in found}) > 1 and free.projection:
        return Posedness(None, "the fields' leading terms differ, and the constraint mixes them")
    return min(found, key=lambda each: (False, None, True).index(each.holds))


def _check_convolutions(laws: Sequence[Law], order: float) -> None:
    """Integrals are frozen as coefficients, which holds up to this `order` of derivative.

    A kernel of bounded variation makes up for one, and any kernel's transform tends to zero.
    """
    for factor in integrals_in(*(law.rhs for law in laws)):
        inner = max((jet.space_order for jet in factor.jets), default=-math.inf)
        if factor.kernel is not None and inner + sum(n for _, n in factor.orders) > order:
            raise Undecided(f"at short waves, {factor} depends on how smooth its kernel is")


def _check_scope(relation: Dispersion) -> None:
    terms, left = relation.terms, relation.left
    if not relation.usable.any():
        raise Undecided("the equation has no finite linearisation about these states")
    orders = {lhs.order if isinstance(lhs, Fractional) else 1 for lhs in left}
    mixed = orders != {1} and (len(orders) > 1 or any(term.time_order for term in terms))
    if mixed or any(remembers(term.derivative) for term in terms):
        raise Undecided("time derivatives of mixed fractional order are not analysed")
    for row, lhs in enumerate(left):
        # In u_t = -u_xxt + ..., the operator on u_t vanishes at k = 1.
        order = lhs.order("t") if isinstance(lhs, Jet) else None
        own = [t for t in terms if t.row == t.column == row and t.time_order == order]
        for t in (t for t in own if t.space_order == max(rival.space_order for rival in own)):
            wave = t.symbol(np.eye(len(relation.dims)), relation.dims).real
            if (t.coefficient[..., None] * wave > 0).any():
                raise Undecided(f"{t.source} cancels {lhs} at one wavenumber: {_POLE}")


def _evidence(relation: Dispersion, fault: Fault, visited: VisitedStates) -> str:
    """The growth, the terms that cause it, and the state in which they do."""
    causes, where = relation.causes(fault), []
    for leaf, values in visited.asked.items():
        if any(leaf in term.slope.walk() for term in causes):
            value = np.broadcast_to(values, relation.shape)[fault.state]
            signed = leaf in visited.guessed and not np.iscomplexobj(value)
            where.append(f"{leaf} {'<>'[int(value >= 0)]} 0" if signed else f"{leaf} = {value:.3g}")
    rate = "" if where and visited.guessed else f"{fault.growth.rate:.3g}*"
    text = f"short waves grow without bound, like {rate}k^{fault.growth.power:.4g}"
    if len(relation.dims) > 1:
        way = ", ".join(f"{component + 0:.2g}" for component in fault.direction)
        text += f" along ({', '.join(relation.dims)}) = ({way})"
    text += ", through " + ", ".join(str(term.source) for term in causes)
    return text + (f" where {', '.join(where)}" if where else "")


def _proof(relation: Dispersion, visited: VisitedStates) -> Posedness:
    terms, left, dims = bounded_terms(relation.terms, visited), relation.left, relation.dims
    varies, ranged = relation.shape != (1, 1), any(term.ranged for term in terms)
    if np.all(bounded_at(terms, left, dims) | ~relation.usable.any(axis=0)):
        about = "the states that the data visits" if visited.states else "small states"
        return Posedness(True, _BOUNDED + varies * f", about {about}")
    orders = [lhs.order("t") if isinstance(lhs, Jet) else lhs.order for lhs in left]
    inertia = (t for t in terms if t.space_order and t.time_order >= orders[t.column])
    axis = one_direction_suffices(terms, dims)
    if axis and not ranged and all(map(only_slows, inertia)):
        direction = np.eye(len(dims))[[dims.index(axis)]]
        states = relation.sample(0, 2 * len(relation.terms), _PROOF_STATES)
        if not any(any(relation.faults_at(state, direction)) for state in states):
            about = f", about each of {len(states)} states from across the data"
            return Posedness(True, _BOUNDED + varies * about)
    note = "no short wave was found to grow without bound, but no bound was proved either"
    advice = ": with data= it is judged about those states alone"
    return Posedness(None, note + advice * (ranged and not visited.states))
