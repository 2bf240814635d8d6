"""Identity testing: random points show that a sum is not zero, and rewriting proves that it is."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np

from xpdeval.equation.algebra import power
from xpdeval.equation.budget import Undecided, spend
from xpdeval.equation.flux import relations
from xpdeval.equation.spikes import between_spikes, spikes, without_void_spikes
from xpdeval.equation.terms import Call, Factor, Group, Power, Sum, Term, inside
from xpdeval.equation.variational import net, product, single
from xpdeval.numerics.pointwise import evaluate_term

_POINTS = 96
# Each function's square in terms of another: sin^2 = 1 - cos^2.
_SQUARES = {"sin": ("cos", 1.0, -1.0), "sinh": ("cosh", -1.0, 1.0)}
_MOST_FOR_SYMPY = 24


def _only_monomials(expression: Sum) -> bool:
    """Distinct monomials are independent, so a sum of them is zero only if it is empty."""
    return not any(map(inside, expression.walk()))


def vanishes(expression: Sum) -> bool:
    """True with a proof, False with a point where the sum is not zero; else `Undecided`."""
    if spikes(expression):
        return _spikes_vanish(expression)
    if _only_monomials(expression):
        return not expression.terms
    values = samples(expression)
    if (np.abs(values.sum(axis=0)) > 1e-9 * np.abs(values).sum(axis=0)).any():
        return False
    if np.isnan(values.sum(axis=0)).all():
        raise Undecided("its terms are not all real in any one state, as with u^0.5 and (-u)^0.5")
    reduced = _reduced(expression)
    if _only_monomials(reduced):
        return not reduced.terms
    if _sympy_proves_zero(reduced):
        return True
    raise Undecided("a remainder is zero wherever it was tried, but was not proved to be zero")


def _spikes_vanish(expression: Sum) -> bool:
    """Never provably. They do not if the rest does not, or if one step's weights are plain."""
    found = spikes(expression)
    held = (f for term, _ in expression.terms if spikes(term) for f, _ in term.factors)
    plain = len({f.argument for f in found}) == 1 and all(
        f in found or not (inside(f) or f in found[0].argument.walk()) for f in held
    )
    if plain or not vanishes(between_spikes(expression)):
        return False
    raise Undecided("the answer turns on the values at a step")


def complete_relations(columns: Sequence[Sum]) -> list[dict[int, float]]:
    """As `relations`, but `Undecided` if an identity between functions may hide another."""
    columns = [Sum() if vanishes(each) else each for each in map(without_void_spikes, columns)]
    found = relations(columns)
    if not all(map(_only_monomials, columns)):
        matrix = np.array([samples(column).sum(axis=0) for column in columns])
        matrix = matrix[:, np.isfinite(matrix).all(axis=0)]
        for axis in (1, 0):
            matrix = matrix / np.maximum(np.abs(matrix).max(axis, keepdims=True, initial=0), 1e-300)
        if not matrix.size or np.linalg.matrix_rank(matrix, 1e-11) + len(found) < len(columns):
            raise Undecided("the answer turns on an identity between functions")
    return found


def samples(expression: Sum) -> np.ndarray:
    """Each term at fixed random points of several sizes, half of them with all values positive."""

    @cache
    def lookup(leaf: Factor) -> np.ndarray:
        rng = np.random.default_rng(zlib.crc32(str(leaf).encode()))
        values = rng.uniform(-1, 1, _POINTS) * np.resize([0.3, 1.0, 4.0], _POINTS)
        return np.where(np.arange(_POINTS) % 2, values, np.abs(values))

    def at_points(term: Term) -> np.ndarray:
        """A delta counts as a variable of its own."""
        own = {f: p for f, p in term.factors if f in spikes(term)}
        rest = Term(tuple(pair for pair in term.factors if pair[0] not in own))
        return evaluate_term(rest, lookup) * math.prod(lookup(f) ** p for f, p in own.items())

    with np.errstate(all="ignore"):
        rows = [c * at_points(t) * np.ones(_POINTS) for t, c in expression.terms]
    values = np.array(rows).reshape(-1, _POINTS)
    return np.where(np.isfinite(values), values, np.nan)


def _reduced(expression: Sum) -> Sum:
    """Zero just when the expression is: without denominators, abs(), or squares of sines."""
    lowest: dict[Factor, int] = {}
    for term, _ in expression.terms:
        for factor, exponent in term.factors:
            if isinstance(factor, Group) and exponent < 0:
                lowest[factor] = max(lowest.get(factor, 0), math.ceil(-exponent))
    clearing = Term.from_powers(lowest)
    pieces = []
    for term, value in expression.terms:
        piece = Sum.of(value)
        for factor, exponent in (term * clearing).factors:
            piece = product(piece, _rewritten(factor, exponent))
        pieces += [single(_without_squared_signs(t), c) for t, c in piece.terms]
    return net(pieces)


def _rewritten(factor: Factor, exponent: Power) -> Sum:
    whole = math.floor(exponent)
    if isinstance(factor, Group) and whole > 0:
        spend(math.comb(len(factor.body.terms) + whole, whole))
        return power(factor.body, whole) * single(Term.of(factor, exponent - whole))
    match factor:
        case Call("abs", argument) if whole > 0 or argument.lone_factor:
            rest = Term.from_powers({factor: exponent - whole, Call("sign", argument): whole})
            return power(argument, whole) * single(rest)
        case Call(function, argument) if function in _SQUARES and whole >= 2:
            other, constant, sign = _SQUARES[function]
            square = single(Term.of(Call(other, argument), 2), sign) + constant
            return power(square, whole // 2) * single(Term.of(factor, exponent - whole // 2 * 2))
    return single(Term.of(factor, exponent))


def _without_squared_signs(term: Term) -> Term:
    return Term.from_powers(
        {f: p % 2 if isinstance(f, Call) and f.function == "sign" else p for f, p in term.factors}
    )


def _sympy_proves_zero(expression: Sum) -> bool:
    """Trigonometric and hyperbolic identities, by writing all as exponentials."""
    powers = [abs(p) for term, _ in expression.terms for f, p in term.factors if inside(f)]
    if max(len(powers) / 2, len(expression.terms)) > _MOST_FOR_SYMPY or max(powers) > 6:
        return False
    import sympy

    from xpdeval.equation.symbolic import to_sympy

    functions = [sympy.sin, sympy.cos, sympy.tan, sympy.sinh, sympy.cosh, sympy.tanh]
    exponential = to_sympy(expression, digits=13).rewrite(functions, sympy.exp)
    return bool(sympy.expand(exponential.as_numer_denom()[0]) == 0)
