"""What a change of variables, finite or infinitesimal, does to each term of an equation."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from xpdeval.equation import parse_sum
from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, spend
from xpdeval.equation.real_form import real_parts
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Leaf, Sum
from xpdeval.equation.variational import (
    derive,
    effort,
    jumps,
    net,
    product,
    single,
    slope,
    steps,
    tagged,
)
from xpdeval.metrics.physics.symbolic.real_model import Model, Source, show


@dataclass(frozen=True, eq=False)
class Transformation:
    """The new value of each coordinate and field that changes, in terms of the old ones.

    It maps the graph of a solution: x -> x + 2*t, u -> u + 2 turns u(x, t) into u(x - 2*t, t) + 2.
    """

    images: Mapping[str, Sum]

    @classmethod
    def flipping(cls, dims: Iterable[str] = (), fields: Iterable[str] = ()) -> Transformation:
        images = {dim: -Sum.of(Coordinate(dim)) for dim in dims}
        return cls(images | {name: -Sum.of(Jet(name)) for name in fields})

    @classmethod
    def read(cls, text: str | Mapping[str, str], model: Model) -> Transformation:
        """From "x -> -x, u -> -u" or {"x": "-x", "u": "-u"}."""
        if isinstance(text, str):
            rules = [
                re.split(r"->|→|↦", rule) for rule in re.split(r"[,;\n]", text) if rule.strip()
            ]
        else:
            rules = [[name, str(image)] for name, image in dict(text).items()]
        fields = tuple(dict.fromkeys([*model.variables, *model.given]))
        names = (TIME, *model.dims, *fields)
        images = {}
        for rule in rules or [[]]:
            name = rule[0].strip().strip("`") if rule else ""
            if len(rule) != 2 or name not in names or name in images:
                raise ValueError(
                    f"{text!r} is not a transformation. Give each of {', '.join(names)} at most "
                    'once, as in "x -> x + 2*t, u -> u + 2".'
                )
            images[name] = parse_sum(rule[1], fields=fields, dims=model.dims)
        return cls(images)

    def affine(self, dims: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset that take (t, *dims) to their new values."""
        names = (TIME, *dims)
        matrix, offset = np.eye(len(names)), np.zeros(len(names))
        for row, name in enumerate(names):
            if name in self.images:
                left = self.images[name].coefficients
                for column, old in enumerate(names):
                    matrix[row, column] = left.pop(Sum.of(Coordinate(old)).terms[0][0], 0.0).real
                constant = Sum.collect(left.items()).constant
                if constant is None:
                    raise Undecided(f"the new {name} is not linear in the old coordinates")
                offset[row] = constant.real
        if np.linalg.det(matrix) == 0:
            raise ValueError(f"The transformation {self} cannot be undone: it flattens the domain.")
        return matrix, offset

    def __str__(self) -> str:
        return ", ".join(f"{name} → {show(image)}" for name, image in self.images.items())


@dataclass(frozen=True, eq=False)
class Generator:
    """The rate at which a family of transformations moves each space coordinate and real field."""

    moves: Mapping[str, Sum] = field(default_factory=dict)
    changes: Mapping[str, Sum] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Defect:
    """By how much the laws fail to come back, with the share of each term. The laws are tagged."""

    total: Sum
    shares: Mapping[Source, Sum]


def defect_under(model: Model, transformation: Transformation) -> Defect:
    names = (TIME, *model.dims)
    matrix, _ = transformation.affine(model.dims)
    inverse = np.linalg.inv(matrix)
    images = {name: image for name, image in transformation.images.items() if name in names}
    for name, image in transformation.images.items():
        if name not in names:
            parts = real_parts(image, model.complex)
            if parts[1].terms and name not in model.complex:
                raise Undecided(f"the transformation makes the real field {name} complex")
            images |= dict(zip(model.parts(name), parts, strict=False))

    @cache
    def moved(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate):
            return images.get(leaf.name, Sum.of(leaf))
        if isinstance(leaf, Fractional):
            return _moved_fractional(leaf, moved(leaf.operand), matrix, names)
        if not leaf.orders:
            return images.get(leaf.field, Sum.of(leaf))
        dim = leaf.orders[0][0]
        lower, weights = moved(leaf.differentiated(dim, -1)), inverse[:, names.index(dim)]
        used = np.flatnonzero(weights)
        return net((derive(lower, names[i]) for i in used), weights[used].tolist())

    def of_sum(expression: Sum) -> Sum:
        for term, _ in expression.terms:
            spend(effort(term))
            leaves = [(f, p) for f, p in term.factors if isinstance(f, Jet | Coordinate)]
            spend(math.prod(len(moved(f).terms) ** min(math.ceil(abs(p)), 4) for f, p in leaves))
        return net(substitute(single(*pair), moved) for pair in expression.terms)

    return _defect(model, of_sum)


def _moved_fractional(
    leaf: Fractional, operand: Sum, matrix: np.ndarray, names: tuple[str, ...]
) -> Sum:
    if leaf.dim is None:
        space = matrix[1:, 1:]
        stretch = float(np.linalg.norm(space[0]))
        simple = not matrix[0, 1:].any() and np.allclose(
            space @ space.T, stretch**2 * np.eye(len(space)), rtol=0, atol=1e-12
        )
    else:
        index = names.index(leaf.dim)
        stretch = float(matrix[index, index])
        simple = np.count_nonzero(matrix[:, index]) == 1 == bool(stretch)
        simple = simple and (leaf.dim != TIME or stretch > 0)
    if not simple:
        raise Undecided(f"{leaf} has no simple form in the new coordinates")
    if stretch < 0:
        leaf = replace(leaf, side="right" if leaf.side == "left" else "left")
    return _fractional_of(leaf, operand) * abs(stretch) ** -leaf.order


def _fractional_of(leaf: Fractional, operand: Sum) -> Sum:
    """The same fractional derivative of a combination of jets; that of a constant is zero."""
    parts = []
    for term, value in operand.terms:
        jet = single(term).lone_factor
        if isinstance(jet, Jet):
            parts.append(Sum.of(replace(leaf, operand=jet)) * value)
        elif term.factors or (leaf.kind, leaf.dim) == ("riemann_liouville", TIME):
            raise Undecided(f"{leaf} has no simple form in the new variables")
    return net(parts)


def defect_along(model: Model, generator: Generator) -> Defect:
    """The first-order defect. It is zero just when the whole family is a symmetry (Lie)."""

    @cache
    def change(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate):
            return generator.moves.get(leaf.name, Sum())
        if isinstance(leaf, Fractional):
            if leaf.dim and any(
                slope(m, Coordinate(leaf.dim)).terms for m in generator.moves.values()
            ):
                raise Undecided(f"{leaf} has no simple form in the new coordinates")
            return _fractional_of(leaf, change(leaf.operand))
        if not leaf.orders:
            return generator.changes.get(leaf.field, Sum())
        dim = steps(leaf, time=True)[0]
        lower = leaf.differentiated(dim, -1)
        dragged = (
            derive(move, dim) * -Sum.of(lower.differentiated(along))
            for along, move in generator.moves.items()
        )
        return net([derive(change(lower), dim), *dragged])

    def of_sum(expression: Sum) -> Sum:
        leaves = dict.fromkeys(f for f in expression.walk() if isinstance(f, Leaf))
        parts = [product(slope(expression, f), change(f)) for f in leaves if change(f).terms]
        # A jump that moves leaves a spike, which nothing smooth can cancel.
        parts += [tagged(of_sum(a), f"spike {a}") for a in dict.fromkeys(jumps(expression))]
        return net(parts)

    return _defect(model, of_sum)


def _defect(model: Model, image: Callable[[Sum], Sum]) -> Defect:
    """The image of the laws, less the mix of the laws that has the same time derivatives."""
    left = {name: image(Sum.of(lhs)) for name, lhs in model.lhs.items()}
    mix = {
        name: net(tagged(slope(moved, lhs), row) for row, moved in left.items())
        for name, lhs in model.lhs.items()
    }
    shares = {
        source: model.on_solutions(
            net(
                part
                for name, add in source.adds.items()
                for part in (product(mix[name], add), -tagged(image(add), name))
            )
        )
        for source in model.sources
    }
    own = [tagged(moved, name) for name, moved in left.items()]
    own += [-mix[name] * Sum.of(lhs) for name, lhs in model.lhs.items()]
    return Defect(net([model.on_solutions(net(own)), *shares.values()]), shares)
