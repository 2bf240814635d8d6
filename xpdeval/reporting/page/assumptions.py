"""What the scores rest on, in words: the boundary, the noise, the start and what was left out."""

from __future__ import annotations

from collections.abc import Iterator

from xpdeval._text import listed, number
from xpdeval.numerics.conditions import Condition, Dirichlet, FromData, Neumann
from xpdeval.numerics.noise.denoising import FEWEST_POINTS
from xpdeval.reporting.page.reproduction import literal
from xpdeval.reporting.plot.view import PlotView
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.observations import Observations


def boundary(view: PlotView) -> str:
    walls = view.study.data.boundary
    parts = [f"Periodic in {view.axis(dim).name}." for dim, on in walls.periodic.items() if on]
    for (name, dim), pair in walls.conditions.items():
        kinds = ", then ".join(dict.fromkeys(map(_wall, pair)))
        parts.append(f"At the ends of {view.axis(dim).name}, {view.quantity(name)[0]} {kinds}.")
    return " ".join(parts) + f" Note: {walls.note}." * bool(walls.note)


def _wall(wall: Condition) -> str:
    if isinstance(wall, FromData):
        return "follows the data, so only the points between test a law"
    if wall == Neumann():
        return "has no gradient"
    return "is 0" if wall == Dirichlet() else f"obeys {literal(wall)}"


def noise(view: PlotView) -> str:
    data, parts = view.study.data, []
    for name, model in data.noise_models.items():
        if model and (spread := data.probe.std[name]) > 0:
            shown, unit = view.quantity(name)
            size = f"{number(model.level, 2)} {unit}".strip()
            share = number(100 * model.level / spread, 2)
            parts.append(f"About {size} in {shown} ({share}% of its spread), {model}.")
    said = (
        " ".join(parts) + " No equation is charged for it."
        if parts
        else "The data is taken as exact."
    )
    return said + f" Note: {Caveat(Code.HIDDEN_NOISE)}." * bool(data.probe.hidden_noise)


def start(view: PlotView) -> str:
    data = view.study.data
    taken = [name for name in view.variables if name not in data.start]
    parts = [f"The known one of {listed(list(data.start))}."] if data.start else []
    if taken:
        cleaned = any(data.noise_models[name] for name in taken) and data.grid.size >= FEWEST_POINTS
        parts.append(f"The data's first frame ({view.time.reading(0)}){', denoised' * cleaned}.")
    if any(law.time_order > 1 for equation in view.study.equations for law in equation.laws):
        parts.append("A rate that was not given or measured is estimated from the next frames.")
    return " ".join(parts)


def changes(data: Observations) -> Iterator[tuple[str, str]]:
    """What was left out of the data or changed in it; each sentence says how to prevent that."""
    if spikes := sum(data.spikes.values()):
        yield "Spikes", str(Caveat(Code.SPIKES, spikes))
    missing = sum(count for name, count in data.missing.items() if name not in data.unobserved)
    if missing > spikes:
        yield "Gaps", str(Caveat(Code.MISSING_VALUES, missing - spikes))
    if data.wraps:
        jumps = f"{listed(list(data.wraps))} jumps as a phase that wraps does, and was unwrapped"
        yield "Phase", f"{jumps}: if the jumps are real, set attrs['wrapped'] = 0"
    if data.training:
        yield "Training part", "It is left out of the scores, as train= asks"
