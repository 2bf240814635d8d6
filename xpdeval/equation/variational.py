"""Calculus under an integral sign: the Euler operator and integration by parts.

Fields are real here. The method is in Olver, Applications of Lie Groups to Differential
Equations, chapters 4 and 5.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import repeat

from xpdeval.equation.budget import Undecided, spend
from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.names import TIME
from xpdeval.equation.terms import Call, Coordinate, Jet, Leaf, Number, Sum, Term, inside

# Coefficients that agree to this many digits cancel: 3*0.1 and 0.3 differ in the last bit.
CANCELS = 1e-12


def net(sums: Iterable[Sum], weights: Iterable[Number] | None = None) -> Sum:
    """A weighted total, without what rounding leaves of terms that cancel."""
    values: dict[Term, Number] = {}
    sizes: dict[Term, float] = {}
    for part, weight in zip(sums, repeat(1.0) if weights is None else weights, strict=False):
        spend(len(part.terms))
        for term, value in part.terms:
            values[term] = values.get(term, 0.0) + weight * value
            sizes[term] = sizes.get(term, 0.0) + abs(weight * value)
    return Sum.collect(pair for pair in values.items() if abs(pair[1]) > CANCELS * sizes[pair[0]])


def product(left: Sum, right: Sum) -> Sum:
    spend(len(left.terms) * len(right.terms))
    return without_signs(left * right)


def single(term: Term, value: Number = 1.0) -> Sum:
    return Sum(((term, value),))


def without_signs(expression: Sum) -> Sum:
    """With u*sign(u) as abs(u), and abs(u)*sign(u) as u, so that like terms meet."""
    if not jumps(expression):
        return expression
    pairs = []
    for term, value in expression.terms:
        for factor, exponent in term.factors:
            if isinstance(factor, Call) and factor.function == "sign" and exponent == 1:
                plain, size = factor.argument.lone_factor, Call("abs", factor.argument)
                for old, new in ((plain, size), (size, plain)):
                    if old and new and dict(term.factors).get(old, 0) >= 1:
                        term *= Term.from_powers({factor: -1, old: -1, new: 1})
                        break
        pairs.append((term, value))
    return Sum.collect(pairs)


@lru_cache(maxsize=8192)
def effort(term: Term) -> int:
    """Differentiating goes through every factor, and rebuilds the term for each."""
    return sum(1 for _ in term.walk()) * len(term.factors)


@lru_cache(maxsize=8192)
def _term_derivative(term: Term, dim: str) -> Sum:
    return without_signs(differentiate(single(term), dim))


@lru_cache(maxsize=8192)
def _term_slope(term: Term, leaf: Leaf) -> Sum:
    return without_signs(partial(single(term), leaf))


def derive(expression: Sum, *dims: str) -> Sum:
    """The total derivative along each of `dims` in turn."""
    for dim in dims:
        terms = expression.terms
        spend(sum(effort(term) for term, _ in terms))
        expression = net((_term_derivative(t, dim) for t, _ in terms), (c for _, c in terms))
    return expression


def slope(expression: Sum, leaf: Leaf) -> Sum:
    """The partial derivative by one jet or coordinate."""
    terms = [(t, c) for t, c in expression.terms if leaf in t.jets or not isinstance(leaf, Jet)]
    return net((_term_slope(t, leaf) for t, _ in terms), (c for _, c in terms))


def steps(jet: Jet, *, time: bool = False) -> list[str]:
    """The jet's space derivatives one at a time, and those in time if asked for."""
    return [dim for dim, n in jet.orders for _ in range(n) if time or dim != TIME]


def base(jet: Jet) -> Jet:
    """The jet without its space derivatives. At one instant, u_t is a field apart from u."""
    return Jet(jet.field, tuple(pair for pair in jet.orders if pair[0] == TIME))


def ordered(jets: Iterable[Jet]) -> list[Jet]:
    return sorted(jets, key=lambda jet: jet.key)


def jumps(expression: Sum | Term) -> list[Sum]:
    """The arguments of sign(). Its derivative is a spike, left out if they hold a field."""
    return [f.argument for f in expression.walk() if isinstance(f, Call) and f.function == "sign"]


def has_jump(expression: Sum | Term) -> bool:
    return any(argument.jets for argument in jumps(expression)) or _has_abs(expression, below=0)


def has_kink(expression: Sum | Term) -> bool:
    """Whether a derivative or two, as the Euler operator takes, would meet a jump."""
    return has_jump(expression) or _has_abs(expression, below=2)


def _has_abs(expression: Sum | Term, below: float) -> bool:
    terms = [expression] if isinstance(expression, Term) else [t for t, _ in expression.terms]
    return any(
        (isinstance(factor, Call) and factor.function == "abs" and exponent < below)
        or _has_abs(inside(factor) or Sum(), below)
        for term in terms
        for factor, exponent in term.factors
    )


def euler(density: Sum, field: Jet) -> Sum:
    """The variational derivative of the density's integral over space.

    >>> print(euler(Sum.of(Term.of(Jet("u", (("x", 1),)), 2)), Jet("u")))
    -2*u_xx
    """
    if is_nonlocal(density):
        raise Undecided("a fractional derivative is beyond the local calculus used here")
    jets = ordered(jet for jet in density.jets if base(jet) == field)
    parts = (derive(slope(density, jet), *steps(jet)) for jet in jets)
    return net(parts, ((-1) ** jet.space_order for jet in jets))


def tagged(expression: Sum, name: str) -> Sum:
    """The expression times a marker, so that one sum can stand for a vector of them."""
    marker = Term.of(Coordinate("#" + name))
    return Sum(tuple((term * marker, value) for term, value in expression.terms))


def obstruction(density: Sum, fields: Collection[str] | None = None) -> Sum:
    """All variational derivatives as one sum. It is zero for a divergence plus a given function."""
    bases = {base(jet) for jet in density.jets if fields is None or jet.field in fields}
    return net(tagged(euler(density, field), str(field)) for field in ordered(bases))


def by_parts(density: Sum) -> Sum:
    """The density up to a divergence, with derivatives shared out as evenly as they go.

    >>> print(by_parts(Sum.of(Jet("u")) * Sum.of(Jet("u", (("x", 4),)))))
    u_xx^2
    """
    done = []
    while density.terms:
        moved = []
        for term, value in density.terms:
            step = _moved(term)
            if step is None:
                done.append(single(term, value))
            else:
                moved.append((step, value))
        density = net((step for step, _ in moved), (value for _, value in moved))
    return net(done)


def _rank(jet: Jet) -> tuple[int, Jet | tuple[object, ...]]:
    return jet.space_order, (jet.order(TIME), jet.field, jet.subscript)


def _moved(term: Term) -> Sum | None:
    """One derivative taken off the highest jet, if what comes of that is of lower rank."""
    if not term.jets or is_nonlocal(term) or has_jump(term):
        return None
    top = max(term.jets, key=_rank)
    for dim in dict.fromkeys(steps(top)):
        pieces, lower = peeled(term, top, dim), top.differentiated(dim, -1)
        if pieces and all(_rank(j.differentiated(dim)) < _rank(top) for j in pieces[0].jets):
            return -derive(single(pieces[0]), dim) * pieces[1]
        others = term * Term.of(top, -1)
        if others.jets == {lower} and all(f == lower or inside(f) for f in others.walk()):
            return Sum()  # f(u)*u_x is the derivative of something, with a closed form or not
    return None


def peeled(term: Term, top: Jet, dim: str) -> tuple[Term, Sum] | None:
    """H and P such that the term is H times the derivative of P: one step of integrating by parts.

    With `top` the derivative of K along `dim`, the term is H K^m K' and P is K^(m + 1)/(m + 1).
    """
    powers, lower = dict(term.factors), top.differentiated(dim, -1)
    exponent = powers.pop(lower, 0) + 1
    if powers.pop(top, None) != 1 or not exponent:
        return None
    return Term.from_powers(powers), single(Term.of(lower, exponent), 1 / exponent)


def homogeneity(term: Term) -> float | None:
    """The power of λ by which the term grows when all fields grow by λ > 0, if there is one."""
    total = 0.0
    for factor, exponent in term.factors:
        body = inside(factor)
        if body is None:
            total += 0 if isinstance(factor, Coordinate) else exponent
        elif body.jets:
            name = factor.function if isinstance(factor, Call) else "abs"
            degrees = {homogeneity(inner) for inner, _ in body.terms}
            degree = degrees.pop()
            if name not in ("abs", "sign") or degrees or degree is None:
                return None
            total += exponent * degree * (name == "abs")
    return total
