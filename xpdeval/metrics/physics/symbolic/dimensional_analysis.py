"""Scaling symmetry: exponents under which all the terms of a law grow alike."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import TIME, Call, Coordinate, Fractional, Jet, Term, inside
from xpdeval.equation.variational import single
from xpdeval.metrics.physics.symbolic.real_model import Finding, Model, named, show

HOMOGENEOUS = ("abs", "conj", "re", "im")


def weight(term: Term, names: tuple[str, ...], space: str) -> np.ndarray:
    """The power of each of `names` that the term goes with. `space` stands for all space dims."""
    total = np.zeros(len(names))
    for factor, exponent in term.factors:
        if isinstance(factor, Coordinate):
            total[names.index(factor.name)] += exponent
        elif isinstance(factor, Jet | Fractional):
            jet = jet_of(factor)
            total[names.index(jet.field)] += exponent
            for dim, order in jet.orders:
                total[names.index(dim)] -= exponent * order
            if isinstance(factor, Fractional):
                total[names.index(factor.dim or space)] -= exponent * factor.order
        elif not isinstance(factor, Call) or factor.function in HOMOGENEOUS:
            body = factor.argument if isinstance(factor, Call) else factor.body
            total += exponent * weight(body.terms[0][0], names, space)
    return total


def _conditions(term: Term, names: tuple[str, ...], dims: tuple[str, ...]) -> Iterator[np.ndarray]:
    """What must weigh nothing for the term to scale at all: the argument of a sine, for one."""
    for factor in term.walk():
        if isinstance(factor, Fractional) and factor.dim is None:
            unit = np.eye(len(names))
            yield from (unit[names.index(dims[0])] - unit[names.index(dim)] for dim in dims[1:])
        if (body := inside(factor)) is not None:
            weights = [weight(inner, names, dims[0]) for inner, _ in body.terms]
            free = not isinstance(factor, Call) or factor.function in (*HOMOGENEOUS, "sign")
            yield from (each - (weights[0] if free else 0) for each in weights)


def _solutions(rows: list[np.ndarray], count: int) -> np.ndarray:
    """The null space in reduced echelon form, so that its first vector moves the first name."""
    _, singular, vectors = np.linalg.svd(np.array([np.zeros(count), *rows]))
    basis = vectors[int((singular > 1e-10).sum()) :].copy()
    row = 0
    for column in range(count):
        if row < len(basis) and np.abs(basis[row:, column]).max() > 1e-9:
            best = row + np.abs(basis[row:, column]).argmax()
            basis[[row, best]] = basis[[best, row]]
            pivot = basis[row] / basis[row, column]
            basis -= np.outer(basis[:, column], pivot)
            basis[row] = pivot
            row += 1
    return np.where(np.abs(basis) > 1e-9, basis, 0.0)


def scaling(model: Model) -> Finding:
    """A symmetry that stretches space or time. Scaling only the fields is linearity, and is not."""
    leaves = [leaf for law in model.stated for leaf in law.rhs.walk()]
    jets = {jet for law in model.stated for jet in law.rhs.jets}
    used = {dim for jet in jets for dim, _ in jet.orders} | {
        f.name for f in leaves if isinstance(f, Coordinate)
    }
    for leaf in leaves:
        if isinstance(leaf, Fractional):
            used |= {leaf.dim} if leaf.dim else set(model.dims)
    dims = tuple(dim for dim in model.dims if dim in used)
    fields = tuple(dict.fromkeys([*model.variables, *sorted(jet.field for jet in jets)]))
    names, stretched = (*dims, TIME, *fields), len(dims) + 1
    space = dims or (TIME,)

    rows: dict[str, list[np.ndarray]] = {}
    for law in model.stated:
        left = weight(Term.of(law.lhs), names, space[0])
        for term, value in law.rhs.terms:
            needs = [weight(term, names, space[0]) - left, *_conditions(term, names, space)]
            rows.setdefault(show(single(term, value)), []).extend(needs)

    def stretches(kept: list[np.ndarray]) -> list[np.ndarray]:
        return [v for v in _solutions(kept, len(names)) if v[:stretched].any()]

    every = [row for needs in rows.values() for row in needs]
    if found := stretches(every):
        text = "; and by ".join(_text(names, vector) for vector in found)
        return Finding(True, f"unchanged by {text}")
    if any(isinstance(leaf, Call) and leaf.function == "log" for leaf in leaves):
        return Finding(
            None, "logarithms turn a scale into a shift, which exponents alone do not follow"
        )
    lone = [
        label
        for label in (rows if len(rows) <= 12 else ())
        if stretches([row for other, needs in rows.items() if other != label for row in needs])
    ]
    hint = f"; there would be without any one of {named(lone)}" if lone else ""
    return Finding(False, f"there are no exponents under which {named(rows)} scale alike{hint}")


def _text(names: tuple[str, ...], exponents: np.ndarray) -> str:
    def factor(exponent: float) -> str:
        ratio = Fraction(exponent).limit_denominator(24)
        text = str(ratio) if abs(ratio - exponent) < 1e-9 else f"{exponent:.9g}"
        return "λ" if text == "1" else f"λ^{text}" if text.isdigit() else f"λ^({text})"

    pairs = zip(names, exponents.tolist(), strict=True)
    return ", ".join(f"{name} → {factor(exponent)}*{name}" for name, exponent in pairs if exponent)
