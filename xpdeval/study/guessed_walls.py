"""Walls for a run that cannot follow the data's edges: from a new start, or on a finer grid."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xpdeval.numerics.conditions import Boundary, Condition, Dirichlet, FromData, Neumann
from xpdeval.study.study import Study

UNMASKED = "solved on the whole box, without the mask, at whose edge no condition is known"

# An edge that moves by less than this share of the field's spread, noise aside, is held fixed.
_STEADY = 0.01


def stated_walls(study: Study) -> Boundary:
    """The data's boundary, with a guess at any wall that would have to follow the data."""
    boundary = study.data.boundary
    if not boundary.from_data:
        return boundary
    conditions = {
        (name, dim): (_guessed(study, name, dim, low, 0), _guessed(study, name, dim, high, -1))
        for (name, dim), (low, high) in boundary.conditions.items()
    }
    guessed = replace(boundary, conditions=conditions, region=None)
    notes = [UNMASKED] if boundary.region else []
    if guessed.conditions != boundary.conditions:
        notes.append(f"the data's walls were taken to be {guessed}; pass bc=")
    return replace(guessed, note="; ".join(notes))


def _guessed(study: Study, variable: str, dim: str, wall: Condition, end: int) -> Condition:
    if not isinstance(wall, FromData):
        return wall
    probe = study.data.probe
    edge = probe.runs.values[variable].take(end, axis=2 + study.data.field.space.index(dim))
    edge = edge[np.isfinite(edge)]
    slack = _STEADY * probe.std[variable] + 1.2 * probe.noise[variable]
    if edge.size and edge.std() <= slack:
        level = edge.mean().item()
        return Dirichlet(0.0 if abs(level) <= slack / 10 else level)
    return Neumann()
