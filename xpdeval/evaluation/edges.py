"""Whether the data's edges can drive the walls or agree with stated ones, and its holes."""

from __future__ import annotations

import numpy as np

from xpdeval.evaluation.rows import Rows
from xpdeval.numerics.conditions import Condition, Dirichlet, FromData, Neumann
from xpdeval.numerics.edge_values import edge_values
from xpdeval.numerics.gaps import lasting_holes
from xpdeval.numerics.noise.differences import thinned
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations

# The solver extrapolates to a wall across fewer points than this.
_DEPTH = 3
_MUCH = 0.1
# A wall is broken by a misfit past this share of the field's variation, and far past its doubt.
_SHARE, _DOUBTS = 0.02, 3.0
# A run has followed the data if it is within this factor of the noise and share of the variance.
_NEAR_NOISE, _CLOSE = 1.2, 1e-4


def apply_edge_status(rows: Rows, data: Observations) -> None:
    if region := data.boundary.region:
        rows.add_note(
            f"solved on the {region.inner.sum()} cells clear of the mask, driven by the data on "
            f"the {region.rim.sum()} at their edge, which are not scored"
        )
    elif gap := _masked_edge(data):
        rows.overrule(rows.status == "ok", "unresolved", gap)
        rows.add_note(gap)


def apply_hole_status(rows: Rows, case: Case) -> None:
    """A run goes through a hole that is no fixed mask, as one that moves or differs by member.

    If it still follows the data, the hole only hid the field.
    """
    data, names = case.data, case.variables
    if data.options.paper or not any(_has_hole(data, name) for name in names):
        return
    if case.usage.run and (run := case.study.run(case.candidate)) and not run.failure:
        squared = run.track("squared", names).sum()
        allowed = sum(run.track("count", [n]).sum() * _allowed(data, n) for n in names)
    else:
        squared = rows.value
        allowed = sum(_allowed(data, n) for n in names) / sum(data.probe.rms[n] ** 2 for n in names)
    doubtful = (rows.status == "ok") & (squared > allowed)
    rows.overrule(doubtful, "unresolved", "")
    rows.add_caveat(Caveat(Code.HOLE), doubtful)


def _allowed(data: Observations, name: str) -> float:
    return _NEAR_NOISE * data.noise[name] ** 2 + _CLOSE * data.probe.std[name] ** 2


@memoized
def _has_hole(data: Observations, name: str) -> bool:
    if not data.probe.missing:
        return False
    holes, region = lasting_holes(data.probe.runs.values[name]), data.boundary.region
    return bool((holes & region.inner if region else holes).any())


@memoized
def contradicted_wall(data: Observations, variables: tuple[str, ...]) -> str:
    """Names a stated wall that the data clearly breaks, which every equation then pays for."""
    for (name, dim), walls in data.boundary.conditions.items():
        for side, wall in enumerate(walls):
            if name in variables and _breaks(data, name, dim, side, wall):
                centred = data.field.cell_centred(dim)
                return (
                    f"the data does not meet {wall.__class__.__name__} at the "
                    f"{('low', 'high')[side]} wall in {dim}, which counts against every "
                    f"equation: check bc={'' if centred else ', or mark the grid cell_centred'}"
                )
    return ""


def _breaks(data: Observations, name: str, dim: str, side: int, wall: Condition) -> bool:
    if isinstance(wall, FromData) or isinstance(wall.value, str) or len(data.field.times) < 2:
        return False
    position = data.field.space.index(dim)
    axis, noise = data.grid.axes[position], data.probe.noise[name]
    # A start need not fit its walls.
    lines = np.moveaxis(data.probe.runs.values[name][:, 1:], 2 + position, -1)
    lines = thinned(lines, [lines.ndim - 1]).reshape(-1, axis.size)
    lines = lines[np.isfinite(lines).all(axis=1)]
    if not lines.size or axis.size < 8:
        return False
    if isinstance(wall, Dirichlet | Neumann):
        a, b = (1.0, 0.0) if isinstance(wall, Dirichlet) else (0.0, 1.0)
    else:
        a, b = wall.a, wall.b
    value, slope = (edge_values(lines, axis, side, order, 0.0)[0] for order in (0, 1))
    misfit = a * value + b * slope - wall.value
    # The three nearest points give a second opinion, which noise and coarseness set apart.
    near = slice(-3, None) if side else slice(3)
    curve = np.polyfit(axis.points[near] - axis.bounds[side], lines[:, near].T, 2)
    crude = a * curve[2] + b * (2 * side - 1) * curve[1] - wall.value
    gradient = np.diff(lines) / np.diff(axis.points)
    size = abs(a) * lines.std() + abs(b) * _rms(gradient)
    doubt = _rms(misfit - crude) + abs(a) * noise
    return min(_rms(misfit), _rms(crude)) > _SHARE * size + _DOUBTS * doubt


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))


@memoized
def _masked_edge(data: Observations) -> str:
    """Names a wall along much of which no frame has a value, so that one is made up."""
    for (name, dim), walls in data.boundary.conditions.items():
        if name not in data.probe.about:
            continue
        seen = np.isfinite(data.probe.runs.values[name]).any(axis=(0, 1))
        lines = np.moveaxis(seen, data.field.space.index(dim), 0)
        for side, wall, band in zip(("low", "high"), walls, (lines, lines[::-1]), strict=True):
            if isinstance(wall, FromData) and np.mean(~band[:_DEPTH].any(axis=0)) > _MUCH:
                return (
                    f"{name} is missing along the {side} wall in {dim}, so its values there are "
                    "guessed: crop the data to a box whose edges it covers, or pass bc="
                )
    return ""
