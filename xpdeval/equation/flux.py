"""Inverses of the divergence and of the Euler operator.

By the homotopy operator where the terms are homogeneous in the fields, and otherwise by
undetermined coefficients.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xpdeval.equation.terms import Call, Coordinate, Factor, Group, Jet, Sum, Term
from xpdeval.equation.variational import (
    by_parts,
    derive,
    homogeneity,
    net,
    ordered,
    product,
    single,
    slope,
    steps,
    without_signs,
)

_PRIMITIVES = {"sin": "cos", "cos": "sin", "sinh": "cosh", "cosh": "sinh"}
_MOST_TRIALS = 300
_FEW_TERMS = 16


def relations(columns: Sequence[Sum]) -> list[dict[int, float]]:
    """A basis of the weights, by column, under which the sums cancel term by term.

    Each has weight 1 on its last column. Elimination keeps every coefficient's relative
    precision, where a matrix rank would lose a term that is merely small.
    """
    pivots: list[tuple[Term, float, Sum, dict[int, float]]] = []
    found = []
    for index, column in enumerate(columns):
        weights = {index: 1.0}
        present = column.coefficients
        for term, value, row, mix in pivots:
            if ratio := present.get(term, 0.0).real / value:
                column = net((column, row), (1.0, -ratio))
                present = column.coefficients
                for key, weight in mix.items():
                    before = weights.get(key, 0.0)
                    after = before - ratio * weight
                    weights[key] = after if abs(after) > 1e-12 * abs(before) else 0.0
        if column.terms:
            term, largest = max(column.terms, key=lambda pair: abs(pair[1]))
            pivots.append((term, largest.real, column, weights))
        else:
            found.append({key: weight for key, weight in weights.items() if weight})
    return found


def _combination(columns: Sequence[Sum], target: Sum) -> list[float] | None:
    for weights in relations([*columns, target]):
        if len(columns) in weights:
            return [-weights.get(index, 0.0) for index in range(len(columns))]
    return None


def undo_divergence(expression: Sum, dims: Sequence[str]) -> dict[str, Sum] | None:
    """A vector, by dim, whose divergence is the expression; None if no closed form is found."""
    # Beyond one dim a flux is fixed only up to a curl, and trial terms give the plainer one.
    if len(dims) > 1 and len(expression.terms) <= _FEW_TERMS:
        return _by_trials(expression, dims) or _by_homotopy(expression, dims)
    return _by_homotopy(expression, dims) or _by_trials(expression, dims)


def _by_homotopy(expression: Sum, dims: Sequence[str]) -> dict[str, Sum] | None:
    """Euler's theorem on each homogeneous term, then by parts."""
    parts: dict[str, list[Sum]] = {dim: [] for dim in dims}
    for term, value in expression.terms:
        if degree := homogeneity(term):
            for jet in ordered(term.jets):
                weight, carrier = slope(single(term, value / degree), jet), jet
                for dim in steps(jet):
                    carrier = carrier.differentiated(dim, -1)
                    parts[dim].append(weight * Sum.of(carrier))
                    weight = -derive(weight, dim)
    vector = {dim: without_signs(net(sums)) for dim, sums in parts.items()}
    rest = net([expression, *(-derive(part, dim) for dim, part in vector.items())])
    return None if rest.terms else vector


def _by_trials(expression: Sum, dims: Sequence[str]) -> dict[str, Sum] | None:
    trials = list(dict.fromkeys(_trials(expression, dims)))[:_MOST_TRIALS]
    weights = _combination([derive(single(term), dim) for dim, term in trials], expression)
    if weights is None:
        return None
    pairs = list(zip(trials, weights, strict=True))
    return {dim: Sum.collect((term, w) for (d, term), w in pairs if d == dim) for dim in dims}


def _trials(expression: Sum, dims: Sequence[str]) -> Iterator[tuple[str, Term]]:
    """Terms whose derivatives may make up the expression."""
    for term, _ in expression.terms:
        for dim in dims:
            if not term.jets:
                yield from ((dim, t) for t in _primitives(term, Coordinate(dim)))
            for factor, exponent in term.factors:
                if isinstance(factor, Jet) and factor.order(dim) and exponent >= 1:
                    rest = term * Term.of(factor, -1)
                    lower = factor.differentiated(dim, -1)
                    yield from ((dim, t) for t in _primitives(rest, lower))


def _primitives(term: Term, variable: Factor) -> Iterator[Term]:
    """Terms that an antiderivative by `variable` is likely to be made of."""
    own = dict(term.factors).get(variable, 0)
    lifted = term * Term.of(variable)
    yield lifted
    if own == -1:
        yield lifted * Term.of(Call("log", Sum.of(variable)))
    for factor, exponent in term.factors:
        if not isinstance(factor, Call | Group) or variable not in set(Term.of(factor).walk()):
            continue
        for drop in range(int(min(own, 4)) + 1 if own > 0 else 1):
            lowered = term * Term.of(variable, -drop)
            without = lowered * Term.of(factor, -exponent)
            yield lowered
            yield lowered * Term.of(factor)
            if isinstance(factor, Group):
                yield lowered * Term.of(factor) * Term.of(variable)
                yield without * Term.of(variable)
                if exponent == -1:
                    yield without * Term.of(Call("log", factor.body))
                    yield without * Term.of(Call("atan", Sum.of(variable)))
            elif factor.function in _PRIMITIVES:
                other = Call(_PRIMITIVES[factor.function], factor.argument)
                yield lowered * Term.of(factor, -1) * Term.of(other)
            elif factor.function == "log":
                yield lifted * Term.of(factor, -1)
            elif factor.function == "tanh":
                yield without * Term.of(factor)


def antiderivative(expression: Sum, variable: Jet | Coordinate) -> Sum | None:
    """A sum whose partial derivative by `variable` is the expression, if a simple one exists."""
    found = (t for term, _ in expression.terms for t in _primitives(term, variable))
    trials = list(dict.fromkeys(found))[:_MOST_TRIALS]
    weights = _combination([slope(single(term), variable) for term in trials], expression)
    return None if weights is None else Sum.collect(zip(trials, weights, strict=True))


def undo_euler(gradient: Mapping[str, Sum]) -> Sum | None:
    """A density with these variational derivatives by field, given that there is one."""
    parts = []
    for name, component in gradient.items():
        field = Jet(name)
        awkward = []
        for term, value in component.terms:
            own = Term(
                tuple(p for p in term.factors if any(j.field in gradient for j in Term((p,)).jets))
            )
            degree = homogeneity(own) if all(j.field in gradient for j in own.jets) else None
            if degree is None or degree == -1:
                awkward.append((term, value))
            else:
                parts.append(product(Sum.of(field), single(term, value / (degree + 1))))
        rest = Sum(tuple(awkward))
        primitive = antiderivative(rest, field) if rest.jets <= {field} else None
        if primitive is None:
            return None
        parts.append(primitive)
    return by_parts(net(parts))
