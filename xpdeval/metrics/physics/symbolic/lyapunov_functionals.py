"""Whether an integral can only fall: a proof by parts, or a state in which it grows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from xpdeval.equation.algebra import substitute
from xpdeval.equation.errors import EquationError
from xpdeval.equation.flux import undo_divergence
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import Coordinate, Jet, Sum, Term
from xpdeval.equation.variational import (
    base,
    by_parts,
    derive,
    euler,
    has_jump,
    has_kink,
    net,
    obstruction,
    ordered,
    product,
    single,
    slope,
)
from xpdeval.metrics.physics.symbolic.conservation_laws import (
    Rate,
    explicit_part,
    local_part,
    rate_of,
)
from xpdeval.metrics.physics.symbolic.counterexamples import find_witness
from xpdeval.metrics.physics.symbolic.identities import vanishes
from xpdeval.metrics.physics.symbolic.quadratic_forms import Quadratic, is_plain
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    Model,
    at_fault,
    named,
    show,
    through,
)

_MOST_SQUARES = 150


def dissipation(model: Model, density: Sum) -> Finding:
    """Whether ∫density never grows, from any state on any periodic domain."""
    rate = rate_of(model, density)
    explicit = explicit_part(model, rate.total)
    if explicit is None:
        return _counterexample(model, rate, rate.total) or _open(rate.total)
    reduced = by_parts(local_part(explicit, model.dims))
    if _never_positive(reduced, model):
        return Finding(
            True, f"its rate is ∫({show(reduced)}) ≤ 0" if reduced.terms else "it is conserved"
        )
    found = _by_degree(model, rate, reduced)
    found = found or _as_squares(model, density, reduced) or _by_flux(model, density)
    found = found or _counterexample(model, rate, reduced) or _open(reduced)
    fields = [Jet(name) for name in model.unknowns]
    if found.holds is False and never_negative(-reduced, fields):
        return Finding(False, f"{found.note}; it does fall while {named(model.unknowns)} ≥ 0")
    return found


def _open(rate: Sum) -> Finding:
    return Finding(None, f"its rate ∫({show(rate)}) was neither proved ≤ 0 nor found positive")


def _counterexample(model: Model, rate: Rate, integrand: Sum) -> Finding | None:
    witness = find_witness(model, integrand, rate.shares)
    if witness is None:
        return None
    cause = f" through {through(witness.guilty)}" if witness.guilty else ""
    return Finding(False, f"it grows{cause}, from {witness.state}")


def _split(density: Sum) -> tuple[Sum, Sum]:
    """The plain quadratic terms, and the rest."""
    square = Sum(tuple(p for p in density.terms if is_plain(p[0]) and p[0].degree == 2))
    return square, density - square


def _never_positive(density: Sum, model: Model) -> bool:
    if never_negative(-density):
        return True
    square, rest = _split(density)
    if not square.terms:
        return False
    # A reaction such as u^3 - u^4 is at most some multiple of u^2, which the waves must outweigh.
    for field in ordered({base(jet) for jet in rest.jets}):
        reaction = Sum(tuple(p for p in rest.terms if is_plain(p[0]) and p[0].jets == {field}))
        bound = single(Term.of(field, 2), _peak_ratio(reaction))
        if reaction.terms and never_negative(net((bound, -reaction))):
            square, rest = square + bound, rest - reaction
    return never_negative(-rest) and Quadratic(square, model.dims).never_positive()


def _peak_ratio(reaction: Sum) -> float:
    """An estimate of the largest value of a polynomial in u, divided by u^2."""
    ratio = np.poly1d(0.0)
    for term, value in reaction.terms:
        ratio += np.poly1d([value.real, *[0.0] * max((term.degree or 0) - 2, 0)])
    return float(ratio(np.append(ratio.deriv().roots.real, 0.0)).max())


def _by_degree(model: Model, rate: Rate, reduced: Sum) -> Finding | None:
    """Small states see only the lowest degree of a polynomial rate, and large ones the highest."""
    if model.has_given(reduced) or not all(is_plain(term) for term, _ in reduced.terms):
        return None

    def part(density: Sum, degree: int) -> Sum:
        return Sum(tuple(pair for pair in density.terms if pair[0].degree == degree))

    degrees = sorted({term.degree or 0 for term, _ in reduced.terms})
    for degree, size in ((degrees[0], "small"), (degrees[-1], "large")):
        leading = part(reduced, degree)
        if degree == 2 and (wave := Quadratic(leading, model.dims).positive_wave()):
            guilty = [s for s, share in rate.shares.items() if wave.integral(share, model.dims) > 0]
            cause = f" through {through(guilty)}" if guilty else ""
            wavenumber = np.linalg.norm(wave.vector)
            return Finding(
                False, f"it grows{cause}, from {size} waves of wavenumber {wavenumber:.3g}"
            )
        if degree % 2 and not is_nonlocal(leading) and (remainder := obstruction(leading)).terms:
            local = {s: part(share, degree) for s, share in rate.shares.items()}
            images = {s: obstruction(share) for s, share in local.items() if not is_nonlocal(share)}
            note = (
                f"it grows through {through(at_fault(images, remainder))}, from some {size} states"
            )
            return Finding(False, f"{note}: ∫({show(leading)}) changes sign with the state")
    return None


def _as_squares(model: Model, density: Sum, reduced: Sum) -> Finding | None:
    """Look for squares that the rate is minus a sum of, up to a divergence."""
    if is_nonlocal(reduced) or has_kink(reduced) or not all(term.jets for term, _ in reduced.terms):
        return None
    if _singular_or_offset(reduced):
        return None
    target = obstruction(reduced)
    if vanishes(target):
        return Finding(True, "it is conserved")
    from scipy.optimize import nnls

    offered = itertools.islice(_squares(model, density, reduced), _MOST_SQUARES)
    squares = {name: square for name, square in offered if not _singular_or_offset(square)}
    images = [obstruction(square) for square in squares.values()]
    if not images:
        return None
    rows = list(dict.fromkeys(term for image in (*images, target) for term, _ in image.terms))
    columns = [image.coefficients for image in (*images, target)]
    matrix = np.array([[column.get(term, 0.0).real for column in columns] for term in rows])
    matrix /= np.abs(matrix).max(axis=1, keepdims=True)
    scale = np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    weights = nnls(matrix[:, :-1] / scale[:-1], -matrix[:, -1])[0] / scale[:-1]
    weights[weights * scale[:-1] < 1e-13 * scale[-1]] = 0
    if not vanishes(net([target, *images], [1.0, *weights.tolist()])):
        return None
    text = " + ".join(f"{w:.12g}*{name}" for name, w in zip(squares, weights, strict=True) if w)
    return Finding(True, f"its rate is -∫({text}) ≤ 0".replace("(1*", "(").replace(" 1*", " "))


def _singular_or_offset(density: Sum) -> bool:
    """Whether the density may be other than zero at rest, which the Euler operator would miss."""
    try:
        return bool(
            substitute(density, lambda leaf: Sum() if isinstance(leaf, Jet) else Sum.of(leaf)).terms
        )
    except EquationError:
        return True


def _squares(model: Model, density: Sum, reduced: Sum) -> Iterator[tuple[str, Sum]]:
    """The energy's own gradient squared, then each even monomial like a term of the rate."""
    for field in ordered({base(jet) for jet in density.jets}):
        potential = euler(density, field)
        if len(potential.terms) > 1 or potential.degree != 1:
            slopes = [derive(potential, dim) for dim in model.dims]
            yield f"(δE/δ{field})^2", product(potential, potential)
            yield f"|∇ δE/δ{field}|^2", net(product(each, each) for each in slopes)
    signatures = dict.fromkeys(
        (
            tuple(
                sorted((f.field for f, n in t.factors if isinstance(f, Jet) for _ in range(int(n))))
            ),
            sum(f.space_order * int(n) for f, n in t.factors if isinstance(f, Jet)),
        )
        for t, _ in reduced.terms
        if is_plain(t)
    )
    for fields, order in signatures:
        if order % 2 or fields[::2] != fields[1::2]:
            continue
        slots = list(itertools.product(range(len(fields) // 2), model.dims))
        for placed in itertools.combinations_with_replacement(slots, order // 2):
            jets = [Jet(name) for name in fields[::2]]
            for index, dim in placed:
                jets[index] = jets[index].differentiated(dim)
            square = math.prod((Term.of(jet, 2) for jet in jets), start=Term(()))
            yield str(square), single(square)


def _by_flux(model: Model, density: Sum) -> Finding | None:
    """∫μ div G = -∫∇μ·G, for a diffusivity that depends on the gradient in any way."""
    if model.has_given(density) or any(jet.order("t") for jet in density.jets):
        return None
    parts = []
    for field in ordered({base(jet) for jet in density.jets}):
        rhs, potential = model.rhs[field.field], euler(density, field)
        if (
            model.lhs[field.field] != field.differentiated("t")
            or is_nonlocal(rhs)
            or model.is_implicit(rhs)
        ):
            return None
        moving = Sum(tuple(p for p in rhs.terms if any(jet.space_order for jet in p[0].jets)))
        vector = undo_divergence(moving, model.dims)
        if vector is None or has_jump(net(vector.values())):
            return None
        parts += [-product(derive(potential, dim), part) for dim, part in vector.items()]
        parts.append(product(potential, rhs - moving))
    total = net([*parts, slope(density, Coordinate("t"))])
    kept = Sum(tuple(p for p in total.terms if by_parts(single(*p)).terms))
    return Finding(True, f"its rate is ∫({show(kept)}) ≤ 0") if never_negative(-kept) else None
