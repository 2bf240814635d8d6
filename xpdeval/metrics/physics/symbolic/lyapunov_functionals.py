"""Lyapunov functionals: d/dt ∫e ≤ 0, by integration by parts, or a state in which it grows."""

from __future__ import annotations

import numpy as np

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum, Term
from xpdeval.equation.variational import (
    base,
    by_parts,
    derive,
    euler,
    has_kink,
    net,
    obstruction,
    ordered,
    product,
    single,
    slope,
)
from xpdeval.metrics.physics.symbolic.conservation_laws import (
    continuous_flux,
    explicit_part,
    has_gradient,
    is_divergence,
    local_part,
    rate_of,
)
from xpdeval.metrics.physics.symbolic.counterexamples import counterexample
from xpdeval.metrics.physics.symbolic.quadratic_forms import (
    growing_wave,
    is_plain,
    negative_semidefinite,
    of_degree,
)
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    Shares,
    at_fault,
    named,
    show,
    through,
    where,
)


def dissipation(model: RealModel, density: Sum, shares: Shares | None = None) -> Finding:
    """Whether ∫density never grows, from any state on any periodic domain."""
    shares = shares or rate_of(model, density)
    rate, growth = net(shares.values()), None
    if (explicit := explicit_part(model, rate)) is not None:
        rate = by_parts(local_part(explicit, model.dims))
        if _never_positive(rate, model):
            return Finding(True, _rate_text(rate))
        growth = _growth_by_degree(model, rate, shares)
        proof = None if growth else _as_squares(model, density, rate, shares)
        if not growth and (proof := proof or _by_flux(model, density)):
            return Finding(True, proof)
    if not (growth := growth or counterexample(model, rate, shares)):
        return Finding(None, f"its rate ∫({show(rate)}) was neither proved ≤ 0 nor found positive")
    if never_negative(-rate, [Jet(name) for name in model.unknowns]):
        growth += f"; it does fall while {named(model.unknowns)} ≥ 0"
    return Finding(False, f"it grows{growth}")


def _never_positive(rate: Sum, model: RealModel) -> bool:
    """Point by point, or else wave by wave in its quadratic part."""
    if never_negative(-rate):
        return True
    square = of_degree(rate, 2)
    rest = rate - square
    # A reaction such as u^3 - u^4 is at most some multiple of u^2, which the waves must outweigh.
    for field in ordered({base(jet) for jet in rest.jets}) if square.terms else ():
        reaction = Sum(tuple(p for p in rest.terms if is_plain(p[0]) and p[0].jets == {field}))
        ratio = np.poly1d(0.0)
        for term, value in reaction.terms:
            ratio += np.poly1d([value.real, *[0.0] * max((term.degree or 0) - 2, 0)])
        peak = ratio(np.append(ratio.deriv().roots.real, 0.0)).max()
        bound = single(Term.of(field, 2), float(peak))
        if reaction.terms and never_negative(net((bound, -reaction))):
            square, rest = square + bound, rest - reaction
    return never_negative(-rest) and negative_semidefinite(square, model.dims)


def _growth_by_degree(model: RealModel, rate: Sum, shares: Shares) -> str | None:
    """Small states see only the lowest degree of a polynomial rate, and large ones the highest."""
    if model.has_given(rate) or not all(map(is_plain, rate.coefficients)):
        return None
    degrees = sorted({term.degree or 0 for term in rate.coefficients})
    for degree, size in ((degrees[0], "small"), (degrees[-1], "large")):
        leading = of_degree(rate, degree)
        if degree == 2 and (growth := growing_wave(leading, shares, model.dims, size)):
            return growth
        if degree % 2 and not is_nonlocal(leading) and (remainder := obstruction(leading)).terms:
            parts = {name: of_degree(share, degree) for name, share in shares.items()}
            images = {name: obstruction(p) for name, p in parts.items() if not is_nonlocal(p)}
            growth = f"{through(at_fault(images, remainder))}, from some {size} states"
            return f"{growth}: ∫({show(leading)}) changes sign with the state"
    return None


def _as_squares(model: RealModel, density: Sum, rate: Sum, shares: Shares) -> str | None:
    """Whether the rate is minus a sum of squares up to a divergence, by nonnegative least squares.

    They may be its own terms; u_xy² for a stated u*u_xxyy; or μ² and |∇μ|² with μ = δE/δu, as in
    the energy's gradient flows in L2 and in H⁻¹.
    """
    if is_nonlocal(rate) or has_kink(rate):
        return None
    if is_divergence(model, rate):
        return _rate_text(Sum())
    from scipy.optimize import nnls

    terms = []
    for term in net(shares.values()).coefficients:
        top = max(term.jets, key=lambda jet: jet.key, default=Jet(""))
        half = Jet(top.field, tuple((dim, n // 2) for dim, n in top.orders if n > 1))
        terms.append(term * Term.of(top, -1) * Term.of(base(top), -1) * Term.of(half, 2))
    offered = map(single, filter(is_plain, (*terms, *rate.coefficients)))
    squares = {show(square): square for square in offered if never_negative(square)}
    for field in ordered({base(jet) for jet in density.jets}):
        potential = euler(density, field)
        slopes = [derive(potential, dim) for dim in model.dims]
        squares[f"(δE/δ{field})^2"] = product(potential, potential)
        squares[f"|∇ δE/δ{field}|^2"] = net(product(each, each) for each in slopes)
    images = [obstruction(each).coefficients for each in (*squares.values(), -rate)]
    rows = dict.fromkeys(term for image in images for term in image)
    matrix = np.array([[image.get(term, 0.0).real for image in images] for term in rows])
    if not squares or not rows:
        return None
    matrix /= np.abs(matrix).max(axis=1, keepdims=True)
    scales = np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    scaled = nnls(matrix[:, :-1] / scales[:-1], matrix[:, -1])[0]
    weights = (scaled * (scaled > 1e-13 * scales[-1]) / scales[:-1]).tolist()
    if not is_divergence(model, net([rate, *squares.values()], [1.0, *weights])):
        return None
    text = " + ".join(f"{w:.12g}*{name}" for name, w in zip(squares, weights, strict=True) if w)
    return f"its rate is -∫({text}) ≤ 0".replace("(1*", "(").replace(" 1*", " ")


def _by_flux(model: RealModel, density: Sum) -> str | None:
    """∫μ div G = -∫∇μ·G, for a diffusivity that depends on the gradient in any way."""
    if (
        not density.terms
        or model.has_given(density)
        or any(jet.order(TIME) for jet in density.jets)
    ):
        return None
    parts = [slope(density, Coordinate(TIME))]
    for field in ordered({base(jet) for jet in density.jets}):
        lhs, rhs, potential = model.lhs[field.field], model.rhs[field.field], euler(density, field)
        if lhs != field.differentiated(TIME) or is_nonlocal(rhs) or model.is_implicit(rhs):
            return None
        if (flux := continuous_flux(where(rhs, has_gradient), model.dims)) is None:
            return None
        parts += [-product(derive(potential, dim), part) for dim, part in flux.items()]
        parts.append(product(potential, rhs - where(rhs, has_gradient)))
    rate = where(net(parts), lambda term: by_parts(single(term)).terms)
    return _rate_text(rate) if never_negative(-rate) else None


def _rate_text(rate: Sum) -> str:
    return f"its rate is ∫({show(rate)}) ≤ 0" if rate.terms else "it is conserved"
