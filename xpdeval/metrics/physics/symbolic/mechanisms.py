"""The mechanism of each term, read from its dispersion relation: c ∂ⁿu gives λ(k) = c (ik)ⁿ."""

from __future__ import annotations

from xpdeval.equation.leaves import integrals_in, jet_of
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Law, Number, Term
from xpdeval.equation.variational import CANCELS, single
from xpdeval.metrics.physics.symbolic.potentials import fields_of
from xpdeval.metrics.physics.symbolic.real_model import plain


def mechanism(law: Law, term: Term, value: Number, unknowns: tuple[str, ...]) -> str:
    """The mechanism, then a colon and what it does."""
    jets = [jet for jet in term.jets if jet.field in unknowns]
    determined = law.constraints.fields if law.constraints else ()
    if not jets and (held := sorted({jet.field for jet in term.jets}.intersection(determined))):
        zeros = law.constraints.equations if law.constraints else ()
        if held[0] in fields_of(*zeros):
            return f"nonlocal coupling: to {held[0]}, which a constraint gives from the whole state"
        return f"pressure: {held[0]} is the multiplier that keeps the state to its constraint"
    if not jets:
        return "forcing: a source that does not depend on the state"
    if reaching := [factor for factor in integrals_in(term) if factor.jets]:
        return f"nonlocal coupling: the rate depends on the field elsewhere, through {reaching[-1]}"
    leaves = [f for f in term.walk() if isinstance(f, Fractional) and f.operand.field in unknowns]
    highest = max(jets, key=lambda j: (j.total_order, j.field == law.variable, j.key))
    top: Jet | Fractional = leaves[0] if leaves else highest
    jet = jet_of(top)
    if isinstance(top, Jet) and not jet.orders:
        return _reaction(law, term, value, jets)
    rest = Term(tuple(pair for pair in term.factors if pair != (top, 1)))
    if rest == term and not leaves:
        if jet.total_order == 1 == jet.space_order:
            return "nonlinear growth: it acts where the field is steep, as in a moving front"
        return "nonlinear coupling: of derivatives, with no fixed direction"
    if isinstance(top, Fractional) and top.dim == TIME:
        return "memory: the rate depends on the past"
    if jet.order(TIME):
        return _with_time_derivative(law, jet, value)
    order = jet.space_order + (top.order if isinstance(top, Fractional) else 0)
    if order == 1 and isinstance(top, Jet):
        return _transport(law, jet, rest, value, unknowns)
    if jet.field != law.variable:
        kind = "cross-dispersion" if order % 2 == 1 else "cross-diffusion"
        return f"{kind}: {law.variable} responds to the shape of {jet.field}"
    if isinstance(top, Jet) and any(n % 2 for _, n in jet.orders) and order % 2 == 0:
        return "anisotropy: it smooths along one diagonal and sharpens along the other"
    unit = 1j**jet.space_order
    if isinstance(top, Fractional):
        unit *= -1 if top.dim is None else (1j if top.side == "left" else -1j) ** top.order
    return _linear(law, order, value * unit, rest, fractional=isinstance(top, Fractional))


def _reaction(law: Law, term: Term, value: Number, jets: list[Jet]) -> str:
    if {jet.field for jet in jets} != {law.variable}:
        others = ", ".join(sorted({jet.field for jet in jets} - {law.variable}))
        return f"reaction: coupling to {others}"
    if any(isinstance(leaf, Coordinate) for leaf in term.walk()):
        return "reaction: at a rate that depends on where or when"
    if not value.real:
        return "reaction: it turns the phase and leaves the amplitude"
    opposes = never_negative(single(term * Term.of(Jet(law.variable)), -value.real))
    if law.time_order >= 2:
        return "reaction: a restoring force" if opposes else "reaction: a local force"
    if term == Term.of(Jet(law.variable)):
        return f"reaction: linear {'decay' if opposes else 'growth'}"
    return "reaction: nonlinear saturation" if opposes else "reaction: nonlinear and local"


def _with_time_derivative(law: Law, jet: Jet, value: Number) -> str:
    if jet.field != law.variable:
        return f"coupling: to the rate of {jet.field}"
    if jet.order(TIME) >= law.time_order:
        return "dispersion: it slows short waves by adding to their inertia"
    if jet.space_order % 2:
        return "convection: waves travel faster one way than the other"
    damps = (value * 1j**jet.space_order).real < 0
    return "damping: it resists the motion" if damps else "anti-damping: it feeds the motion"


def _transport(law: Law, jet: Jet, rest: Term, value: Number, unknowns: tuple[str, ...]) -> str:
    dim = jet.orders[0][0]
    carriers = [j for j in rest.jets if j.field in unknowns]
    if any(j.space_order for j in carriers):
        return "nonlinear growth: it acts where the fields are steep"
    if jet.field != law.variable:
        return f"coupling: {law.variable} is driven by the gradient of {jet.field}"
    if value.imag or law.time_order >= 2:
        return "convection: it favours waves that travel one way, and amplifies them"
    speed = plain(str(single(rest, -value)))
    if any(j.field == law.variable for j in carriers):
        return f"self-advection: {law.variable} carries itself along {dim} at speed {speed}"
    return f"convection: {law.variable} is carried along {dim} at speed {speed}"


def _linear(law: Law, order: float, symbol: complex, rest: Term, *, fractional: bool) -> str:
    """`symbol` is what the term does to a wave of wavenumber 1, apart from the factor `rest`."""
    if abs(symbol.real) <= CANCELS * abs(symbol):
        return "dispersion: waves of different lengths travel at different speeds"
    if law.time_order < 2:
        prefix, effect = ("", "damps") if symbol.real < 0 else ("anti-", "amplifies")
        text = f"{prefix}{'hyper' * (order > 2)}diffusion: it {effect} short waves like k^{order:g}"
    elif symbol.real < 0:
        text = f"{'wave propagation' if order == 2 else 'dispersion'}: a restoring force"
    else:
        text = "instability: it amplifies bends"
    dispersive = abs(symbol.imag) > CANCELS * abs(symbol)
    text += " (fractional)" * fractional + ", with dispersion" * dispersive
    if never_negative(single(rest)):
        return text + (f", in proportion to {rest}" if rest.factors else "")
    return f"{text} where {rest} > 0, and does the opposite where it is negative"
