"""Whether the data's edges can drive the walls, as `bc=data` has them do."""

from __future__ import annotations

import numpy as np

from xpdeval.evaluation.rows import Rows
from xpdeval.metrics.study import Study
from xpdeval.numerics.conditions import FromData

# The solver extrapolates to a wall across fewer points than this.
_DEPTH = 3
_MUCH = 0.1


def apply_edge_status(rows: Rows, study: Study) -> None:
    if gap := study.cached("masked edge", lambda: _masked_edge(study)):
        rows.overrule(rows.status == "ok", "unresolved", gap)
        rows.add_note(gap)
    elif len(study.field.times) > 2 and not study.probe.time_resolved:
        rows.add_note("the edges change too much between frames to drive the walls closely")


def _masked_edge(study: Study) -> str:
    """Names a wall along much of which no frame has a value, so that one is made up."""
    for (name, dim), walls in study.boundary.conditions.items():
        if name not in study.probe.about:
            continue
        seen = np.isfinite(study.probe.runs.values[name]).any(axis=(0, 1))
        lines = np.moveaxis(seen, study.field.space.index(dim), 0)
        for side, wall, band in zip(("low", "high"), walls, (lines, lines[::-1]), strict=True):
            if isinstance(wall, FromData) and np.mean(~band[:_DEPTH].any(axis=0)) > _MUCH:
                return (
                    f"{name} is missing along the {side} wall in {dim}, so its values there are "
                    "guessed: crop the data to a box whose edges it covers, or pass bc="
                )
    return ""
