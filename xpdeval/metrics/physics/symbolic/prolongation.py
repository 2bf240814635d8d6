"""Point transformations, finite or infinitesimal, prolonged to derivatives by the chain rule.

A law's defect is its image, less the mix of the laws that has the same time derivatives. It is
zero just for a symmetry.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from xpdeval.equation import parse_sum
from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, spend
from xpdeval.equation.real_form import real_parts
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import derive, effort, jumps, net, product, single, slope, tagged
from xpdeval.metrics.physics.symbolic.constrained_symmetries import (
    constrained_defect,
    constraint_defects,
)
from xpdeval.metrics.physics.symbolic.real_model import RealModel, Shares, not_for, show

#: The new value of each coordinate and field that changes, in terms of the old ones. It maps the
#: graph of a solution: x -> x + 2*t, u -> u + 2 turns u(x, t) into u(x - 2*t, t) + 2. For the
#: generator of a family of transformations, it is the rate of change instead of the new value.
Transformation = Mapping[str, Sum]


def flipping(dims: Iterable[str], fields: Iterable[str]) -> Transformation:
    return {d: -Sum.of(Coordinate(d)) for d in dims} | {n: -Sum.of(Jet(n)) for n in fields}


def read_transformation(text: str | Mapping[str, str], model: RealModel) -> Transformation:
    """From "x -> -x, u -> -u" or {"x": "-x", "u": "-u"}."""
    if isinstance(text, str):
        rules = [re.split(r"->|→|↦", rule) for rule in re.split(r"[,;\n]", text) if rule.strip()]
    else:
        rules = [[name, str(image)] for name, image in dict(text).items()]
    names, images = (TIME, *model.dims, *model.fields), {}
    for old, *new in rules or [[""]]:
        name = old.strip().strip("`")
        if len(new) != 1 or name not in names or name in images:
            raise ValueError(
                f"{text!r} is not a transformation. Give each of {', '.join(names)} at most "
                'once, as in "x -> x + 2*t, u -> u + 2".'
            )
        images[name] = parse_sum(new[0], fields=model.fields, dims=model.dims)
    return images


def as_rules(images: Transformation) -> str:
    return ", ".join(f"{name} → {show(image)}" for name, image in images.items())


def affine(images: Transformation, dims: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the offset that take (t, *dims) to their new values."""
    terms, rows = [*(Term.of(Coordinate(name)) for name in (TIME, *dims)), Term()], []
    for name in (TIME, *dims):
        new = images.get(name, Sum.of(Coordinate(name))).coefficients
        rows.append([new.pop(term, 0.0).real for term in terms])
        if new:
            raise Undecided(f"the new {name} is not linear in the old coordinates")
    matrix, offset = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    if np.linalg.det(matrix) == 0:
        rules = as_rules(images)
        raise ValueError(f"The transformation {rules} cannot be undone: it flattens the domain.")
    return matrix, offset


def defect_under(model: RealModel, transformation: Transformation) -> Shares:
    image = _substitution(model, completed(model, transformation))
    broken = constraint_defects(model, image)
    return broken if net(broken.values()).terms else _defect(model, image)


def completed(model: RealModel, transformation: Transformation) -> Transformation:
    """With the signs that their constraints then give the determined fields, if any will do."""
    names = [name for name in model.solved if name not in transformation]
    for flips in itertools.product((False, True), repeat=len(names)) if names else ():
        whole = {**transformation, **flipping((), itertools.compress(names, flips))}
        defects = constraint_defects(model, _substitution(model, whole))
        if not any(defects[label].terms for label in model.solving):
            return whole
    return transformation


def _substitution(model: RealModel, transformation: Transformation) -> Callable[[Sum], Sum]:
    names, images = (TIME, *model.dims), dict(transformation)
    matrix, offset = affine(images, model.dims)
    inverse = np.linalg.inv(matrix)
    stretch = dict(zip(model.dims, np.diag(matrix)[1:].tolist(), strict=True))
    if offset[1:].any() or (np.abs(matrix) != np.eye(len(names)))[1:].any():
        not_for(model.integrals)  # Only a mirror leaves the domain and displacements as they were.
    for name in images.keys() - set(names):
        parts = real_parts(images[name], model.complex)
        if parts[1].terms and name not in model.complex:
            raise Undecided(f"the transformation makes the real field {name} complex")
        images |= dict(zip(model.parts(name), parts, strict=False))

    @cache
    def moved(leaf: Leaf) -> Sum:
        if isinstance(leaf, Fractional):
            return _moved_fractional(leaf, moved(leaf.operand), matrix, names)
        if isinstance(leaf, Coordinate) or not leaf.orders:
            return images.get(leaf.field if isinstance(leaf, Jet) else leaf.name, Sum.of(leaf))
        dim = leaf.orders[0][0]
        lower, weights = moved(leaf.differentiated(dim, -1)), inverse[:, names.index(dim)]
        used = np.flatnonzero(weights)
        return net((derive(lower, names[i]) for i in used), weights[used].tolist())

    def image(expression: Sum) -> Sum:
        for term in expression.coefficients:
            leaves = [(f, p) for f, p in term.factors if isinstance(f, Jet | Coordinate)]
            size = math.prod(len(moved(f).terms) ** min(math.ceil(abs(p)), 4) for f, p in leaves)
            spend(effort(term) + size)
        return net(substitute(single(*pair), moved, stretch) for pair in expression.terms)

    return image


def _moved_fractional(
    leaf: Fractional, operand: Sum, matrix: np.ndarray, names: tuple[str, ...]
) -> Sum:
    """It keeps its form if its own dims are only stretched, turned or, in space, mirrored."""
    if leaf.dim is None:
        stretch = float(np.linalg.norm(matrix[1, 1:]))
        skew = matrix[1:, 1:] @ matrix[1:, 1:].T - stretch**2 * np.eye(len(names) - 1)
        simple = not matrix[0, 1:].any() and np.abs(skew).max() <= 1e-12
    else:
        column = matrix[:, names.index(leaf.dim)]
        stretch = float(column[names.index(leaf.dim)])
        simple = np.count_nonzero(column) == 1 and (stretch > 0 if leaf.dim == TIME else stretch)
    if not simple:
        raise Undecided(f"{leaf} has no simple form in the new coordinates")
    if stretch < 0:
        leaf = replace(leaf, side="right" if leaf.side == "left" else "left")
    return _fractional_of(leaf, operand) * abs(stretch) ** -leaf.order


def _fractional_of(leaf: Fractional, operand: Sum) -> Sum:
    """The same fractional derivative of a combination of jets; that of a constant is zero."""
    parts = []
    for term, value in operand.terms:
        if isinstance(jet := single(term).lone_factor, Jet):
            parts.append(Sum.of(replace(leaf, operand=jet)) * value)
        elif term.factors or (leaf.kind, leaf.dim) == ("riemann_liouville", TIME):
            raise Undecided(f"{leaf} has no simple form in the new variables")
    return net(parts)


def defect_along(model: RealModel, generator: Transformation) -> Shares:
    """The first-order defect. It is zero just when the whole family is a symmetry (Lie)."""
    not_for(model.integrals)
    moves = {dim: generator[dim] for dim in model.dims if dim in generator}

    @cache
    def change(leaf: Leaf) -> Sum:
        if isinstance(leaf, Fractional):
            if leaf.dim and any(slope(m, Coordinate(leaf.dim)).terms for m in moves.values()):
                raise Undecided(f"{leaf} has no simple form in the new coordinates")
            return _fractional_of(leaf, change(leaf.operand))
        if isinstance(leaf, Coordinate) or not leaf.orders:
            return generator.get(leaf.field if isinstance(leaf, Jet) else leaf.name, Sum())
        dim = leaf.orders[0][0]
        lower = leaf.differentiated(dim, -1)
        dragged = (derive(m, dim) * -Sum.of(lower.differentiated(d)) for d, m in moves.items())
        return net([derive(change(lower), dim), *dragged])

    def image(expression: Sum) -> Sum:
        leaves = dict.fromkeys(f for f in expression.walk() if isinstance(f, Leaf))
        parts = [product(slope(expression, f), change(f)) for f in leaves if change(f).terms]
        # A jump that moves leaves a spike, which nothing smooth can cancel.
        parts += [tagged(image(a), f"spike {a}") for a in dict.fromkeys(jumps(expression))]
        return net(parts)

    return _defect(model, image)


def _defect(model: RealModel, image: Callable[[Sum], Sum]) -> Shares:
    """The defects of all the laws as one sum, each tagged with its field."""
    if model.constraints:
        return constrained_defect(model, image)
    left = net(tagged(image(Sum.of(lhs)), name) for name, lhs in model.lhs.items())
    mix = {name: slope(left, lhs) for name, lhs in model.lhs.items()}
    own = net([left, *(-mix[name] * Sum.of(lhs) for name, lhs in model.lhs.items())])
    shares = model.shares(lambda n, part: net([product(mix[n], part), -tagged(image(part), n)]))
    return {label: model.on_solutions(share) for label, share in {"": own, **shares}.items()}
