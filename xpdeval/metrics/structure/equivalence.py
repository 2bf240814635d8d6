"""Whether two laws are one up to the values of their constants: a proof, a reason, or neither.

Products of the quantities that stand outside every function are independent, so the terms that go
with each such product are compared by themselves. Most are then decided by their forms alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np

from xpdeval._text import first_few
from xpdeval.equation.algebra import call, power
from xpdeval.equation.budget import Undecided
from xpdeval.equation.matching import surplus_text
from xpdeval.equation.real_form import complex_fields, real_parts
from xpdeval.equation.skeleton import factor_skeleton, sum_skeleton, surplus, term_skeleton
from xpdeval.equation.terms import TIME, Call, Factor, Group, Law, Leaf, Sum, Term, inside
from xpdeval.equation.variational import net, product, single, tagged
from xpdeval.metrics.physics.symbolic.identities import samples, vanishes
from xpdeval.metrics.physics.symbolic.real_model import Finding
from xpdeval.metrics.structure.distinctions import never_alike

_MOST_TERMS = 24


def same_form(law: Law, truth: Law, known_complex: Collection[str] = ()) -> Finding:
    if factor_skeleton(law.lhs) != factor_skeleton(truth.lhs):
        return Finding(False, f"the candidate gives {law.lhs} and the truth {truth.lhs}")
    if not surplus(law.rhs, truth.rhs) and not surplus(truth.rhs, law.rhs):
        return Finding(True, "")
    fields = complex_fields([law, truth], known_complex)
    differences, apart = [], False
    for found, true in _by_outer_factors(_tidied(law.rhs, fields), _tidied(truth.rhs, fields)):
        missing, extra = surplus(true, found), surplus(found, true)
        if (missing or extra) and not _related(found, true, fields):
            apart = apart or never_alike(found, true, is_complex=bool(fields))
            differences.append((missing, extra))
    if not differences:
        return Finding(True, "the forms differ by an identity")
    missing, extra = (
        sorted((term for pair in differences for term in pair[side]), key=lambda t: t.key)
        for side in (0, 1)
    )
    if rates := [
        j for t in missing + extra for j in t.jets if j.field != law.variable and j.order(TIME)
    ]:
        return Finding(None, f"it depends on the law that gives {min(map(str, rates))}")
    if apart:
        return Finding(False, surplus_text(missing, extra))
    return Finding(
        None,
        f"no constants were found that turn {first_few(extra) or 'the shared terms'} into "
        f"{first_few(missing) or 'the shared terms'}, nor was it proved that none do",
    )


def _tidied(expression: Sum, complex_fields: Collection[str]) -> Sum:
    """With sqrt(u^2) as abs(u) and, for real fields, abs(u)^2 as u^2."""

    def tidy(factor: Factor, exponent: float) -> Sum:
        match factor:
            case Group(Sum(((Term(((base, 2),)), 1),))) if not complex_fields:
                return tidy(Call("abs", Sum.of(base)), 2 * exponent)
            case Call("abs", argument) if not complex_fields and exponent % 1 == 0:
                odd = exponent % 2
                return power(argument, exponent - odd) * power(call("abs", argument), odd)
        return single(Term.of(factor, exponent))

    pieces = []
    for term, value in expression.terms:
        pieces.append(Sum.of(value))
        for factor, exponent in term.factors:
            pieces[-1] = product(pieces[-1], tidy(factor, exponent))
    return net(pieces)


def _by_outer_factors(found: Sum, true: Sum) -> list[tuple[Sum, Sum]]:
    bodies = filter(None, map(inside, (*found.walk(), *true.walk())))
    inner = {factor_skeleton(f) for body in bodies for f in body.walk() if isinstance(f, Leaf)}
    groups: dict[str, tuple[list[Sum], list[Sum]]] = defaultdict(lambda: ([], []))
    for side, expression in enumerate((found, true)):
        for term, value in expression.terms:
            leaves = (pair for pair in term.factors if isinstance(pair[0], Leaf))
            outer = Term(tuple(pair for pair in leaves if factor_skeleton(pair[0]) not in inner))
            groups[term_skeleton(outer)][side].append(single(term, value))
    return [(net(first), net(second)) for first, second in groups.values()]


def _related(found: Sum, true: Sum, complex_fields: Collection[str]) -> bool:
    """Whether an identity makes them one for some coefficients, none of which is zero."""
    if not any(map(inside, (*found.walk(), *true.walk()))):
        return False
    if len(found.terms) + len(true.terms) > _MOST_TERMS:
        return False
    pairs = [(found, true)]
    for first, second in ((found, true), (true, found)):
        pairs += [(refitted, second) for refitted in _refitted(first, second)]
    for pair in dict.fromkeys(pairs):
        with suppress(Undecided):
            columns = [part for side in pair for part in _independent(side, complex_fields)]
            relations = _relations(columns)
            if len({index for weights in relations for index in weights}) == len(columns) and all(
                vanishes(net((columns[index] for index in weights), weights.values()))
                for weights in relations
            ):
                return True
    return False


def _refitted(expression: Sum, model: Sum) -> Iterator[Sum]:
    """The same form, with the insides of the model's functions, or their halves or doubles."""
    insides = {sum_skeleton(body): body for f in model.walk() if (body := inside(f))}

    def refit(factor: Factor, ratio: float) -> Factor:
        body = insides.get(sum_skeleton(inside(factor) or Sum()))
        if body is None:
            return factor
        return Call(factor.function, body * ratio) if isinstance(factor, Call) else Group(body)

    for ratio in (1.0, 2.0, 0.5):
        refitted = Sum.collect(
            (Term.from_powers({refit(f, ratio): p for f, p in term.factors}), value)
            for term, value in expression.terms
        )
        if not surplus(expression, refitted):
            yield refitted


def _independent(expression: Sum, complex_fields: Collection[str]) -> list[Sum]:
    """Its terms as real sums; or the whole, if the terms could cancel among themselves."""

    def real(part: Sum) -> Sum:
        return net(map(tagged, real_parts(part, complex_fields), ("re", "im")))

    terms = [real(single(term)) for term, _ in expression.terms]
    return [real(expression)] if _relations(terms) else terms


def _relations(columns: Sequence[Sum]) -> list[dict[int, float]]:
    """Weights under which the sums seem to cancel, as simple fractions. They prove nothing."""
    if not columns:
        return []
    terms = [samples(column) for column in columns]
    values = np.array([each.sum(axis=0) for each in terms])
    sizes = np.array([np.abs(each).sum(axis=0) for each in terms])
    kept = np.isfinite(sizes).all(axis=0) & sizes.any(axis=0)
    values, sizes = (array[:, kept] / sizes[:, kept].max(axis=0) for array in (values, sizes))
    found: list[dict[int, float]] = []
    basis: list[int] = []
    for index, row in enumerate(values):
        weights = np.linalg.lstsq(values[basis].T, row)[0]
        if np.linalg.norm(row - weights @ values[basis]) > 1e-10 * np.linalg.norm(sizes[index]):
            basis.append(index)
            continue
        simple = (float(Fraction(weight).limit_denominator(10**5)) for weight in weights)
        found.append({i: -w for i, w in zip(basis, simple, strict=True) if w} | {index: 1.0})
    return found
