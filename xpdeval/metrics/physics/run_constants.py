"""Given fields that do not vary in space, which the proofs take as the numbers that they are."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.algebra import substitute
from xpdeval.equation.names import name_text
from xpdeval.equation.terms import TIME, Jet, Leaf, Sum
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations

# A proof is made for each set of values, up to this many.
_MOST_SETS = 16


@memoized
def _levels(data: Observations, name: str) -> np.ndarray | None:
    """The field's value by (member, frame); None if it varies in space."""
    sample, field = data.probe.runs.values[name], data.field
    if np.iscomplexobj(sample) or np.ptp(sample, axis=data.grid.array_axes).any():
        return None
    low, high = field.data[name].min(field.space).values, field.data[name].max(field.space).values
    return low.reshape(field.n_members, -1) if np.array_equal(low, high) else None


def with_constants(
    equation: Equation, data: Observations, kept: Collection[str], *, steady: bool
) -> dict[str, Equation]:
    """The equation at each set of values, by a phrase that says which; empty if it has none.

    The fields in `kept` stay fields, and with `steady` so do those that vary in time.
    """
    rates = {j.field for law in equation.laws for j in law.rhs.jets if j.order(TIME)}
    columns = {}
    for name in sorted(set(equation.given).difference(kept)):
        levels = _levels(data, name)
        if levels is not None and not ((steady or name in rates) and np.ptp(levels, axis=1).any()):
            columns[name] = levels.ravel() / data.scales.get(name, 1.0)
    if not columns:
        return {}
    sets = np.unique(np.column_stack(list(columns.values())), axis=0)
    spread = np.linspace(0, len(sets) - 1, _MOST_SETS).round().astype(int)
    chosen = sets[np.unique([*spread, *sets.argmin(axis=0), *sets.argmax(axis=0)])]
    among = f" (sets of values tried: {len(chosen)} of {len(sets)})" * (len(sets) > 1)
    each = (dict(zip(columns, map(float, row), strict=True)) for row in chosen)
    return {
        ", ".join(f"{name_text(n)} = {v:.12g}" for n, v in values.items()) + among: _at(
            equation, values
        )
        for values in each
    }


def _at(equation: Equation, values: Mapping[str, float]) -> Equation:
    def number(leaf: Leaf) -> Sum:
        if isinstance(leaf, Jet) and leaf.field in values:
            return Sum.of(0.0 if leaf.orders else values[leaf.field])
        return Sum.of(leaf)

    return Equation.from_laws(
        replace(law, rhs=substitute(law.rhs, number)) for law in equation.laws
    )
