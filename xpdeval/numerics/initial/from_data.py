"""The initial condition of a run, estimated from noisy and incomplete data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.terms import Law
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.gaps import bridge_gaps, fill_holes
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.compatibility import compatible_start
from xpdeval.numerics.initial.positivity import sign_of, with_sign_kept
from xpdeval.numerics.noise.denoising import FEWEST_POINTS, Denoised, denoise, draw_signs
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel, Stream
from xpdeval.numerics.system import Unsolvable, rate_name
from xpdeval.numerics.window import TIME_REACH, Window

# How often a hole is filled again from its denoised rim.
_REFILLS = 3
# Noise may have broken a wall's condition by up to this many of its standard deviations.
_SLIGHT = 6.0
_RATE_FRAMES = 2 * TIME_REACH + 1
# A degree in time is signal if its energy passes the noise's by this many standard deviations,
# and by this many modes' worth, which a mode that was picked for its size may reach by chance.
_DEVIATIONS, _CHANCE_PEAK = 3.0, 18.0


@dataclass(frozen=True, eq=False)
class Start:
    """A state as (member, *space) per variable, and the same moved by about its own error.

    `perturbed` is None when the state is the data itself, or was given.
    """

    values: Mapping[str, np.ndarray]
    perturbed: Mapping[str, np.ndarray] | None
    note: str

    @property
    def present(self) -> np.ndarray:
        """Which members have a start. The others' values are NaN."""
        some = next(iter(self.values.values()))
        return ~np.isnan(some.reshape(len(some), -1)[:, 0])

    def rounded(self, noise: Mapping[str, NoiseModel], seed: int) -> Start:
        """An exact start, made uncertain by the data's rounding."""
        if not any(model.rounding for model in noise.values()):
            return self
        perturbed = {}
        for number, (name, values) in enumerate(self.values.items()):
            model = NoiseModel(noise.get(name, NO_NOISE).rounding)
            draw = model.draw(values[:, None], (seed, Stream.ROUNDING), number)
            perturbed[name] = values + draw[:, 0]
        return Start(self.values, perturbed, self.note)

    @classmethod
    def stacked(cls, starts: Sequence[Start]) -> Start:
        """The members of each, one after another."""

        def joined(states: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
            return {name: np.concatenate([state[name] for state in states]) for name in states[0]}

        exact = all(start.perturbed is None for start in starts)
        perturbed = None if exact else joined([s.perturbed or s.values for s in starts])
        note = next((start.note for start in starts if start.note), "")
        return cls(joined([start.values for start in starts]), perturbed, note)

    @classmethod
    def absent(cls, equation: Equation, grid: Grid) -> Start:
        """For one member whose frame is wholly missing."""
        names = (
            rate_name(law.variable, n) for law in equation.laws for n in range(state_size(law))
        )
        return cls({name: np.full((1, *grid.shape), np.nan) for name in names}, None, "")


def start_from_data(
    window: Window,
    frame: int,
    equation: Equation,
    grid: Grid,
    noise: Mapping[str, NoiseModel],
    *,
    seed: int = 0,
    boundary: Boundary | None = None,
    draws: np.ndarray | int = 0,
    known: Mapping[str, np.ndarray] | None = None,
) -> Start:
    """The equation's state at one frame: gaps filled, noise removed and any rate estimated.

    Each member is treated on its own, so the result does not depend on how they are grouped.
    With a `boundary`, a noisy start is bent to meet its conditions, which the noise has broken.
    `draws` says which draw of its error moves each member's `perturbed` state. What is `known`
    is taken as it is.
    """
    members = len(next(iter(window.values.values())))
    parts: dict[str, Denoised] = {}
    notes: dict[str, None] = {}
    exact: dict[str, np.ndarray] = {}
    for law in equation.laws:
        for order in range(state_size(law)):
            name = rate_name(law.variable, order)
            if known and name in known:
                exact[name] = np.broadcast_to(known[name], (members, *grid.shape)).copy()
                parts[name] = Denoised(exact[name], np.zeros_like(exact[name]))
                continue
            source = name if name in window.values else law.variable
            model, own_seed = noise.get(source, NO_NOISE), seed + 100 * len(parts)
            if source != name:
                setting = window.times - window.times[frame], source, order, grid, model, own_seed
                each = zip(window.values[source], np.broadcast_to(draws, members), strict=True)
                rates = np.stack([_rate(member, *setting, draw) for member, draw in each], 1)
                parts[name] = Denoised(rates[0], rates[1])
                notes[f"{name} estimated from the neighbouring frames"] = None
                continue
            values = window.values[name][:, frame]
            parts[name] = _clean(values, name, grid, model, own_seed, draws)
            if not np.isfinite(values).all():
                notes["gaps filled"] = None
            if model:
                done = "denoised" if grid.size >= FEWEST_POINTS else "on too few points to denoise"
                size = "by member" if model.of_one_member else f"{model.level:.2g}"
                notes[f"{name} {done} (noise {size})"] = None
    state = {name: part.values for name, part in parts.items()}
    if not notes:
        return Start(state, None, "start: as given" if exact else "")
    perturbed = {name: part.values + part.error for name, part in parts.items()}
    if boundary is not None and boundary.conditions and any(noise.values()):
        time = float(window.times[frame])
        state, perturbed = (
            _on_walls(s, equation, grid, boundary, noise, time) for s in (state, perturbed)
        )
    notes |= dict.fromkeys(f"{name} as given" for name in exact)
    return Start(state | exact, perturbed | exact, "start: " + ", ".join(notes))


def state_size(law: Law) -> int:
    """How many of u, u_t, ... a start for this law must give."""
    return math.ceil(law.time_order)


def _on_walls(
    state: dict[str, np.ndarray],
    equation: Equation,
    grid: Grid,
    boundary: Boundary,
    noise: Mapping[str, NoiseModel],
    time: float,
) -> dict[str, np.ndarray]:
    """The state meeting the walls' conditions, where a change the size of the noise is enough."""
    if grid.size < FEWEST_POINTS:
        return state
    bent = dict(state)
    for law in equation.laws:
        name, rate = law.variable, rate_name(law.variable)

        def fitted(values: np.ndarray, at: float, name: str = name) -> np.ndarray:
            return compatible_start({name: values}, grid, boundary, equation, at)[name]

        found = fitted(state[name], time)
        change = abs(found - state[name]).max(axis=grid.array_axes, keepdims=True)
        slight = change <= _SLIGHT * noise.get(name, NO_NOISE).level
        if not np.iscomplexobj(found):
            found = np.where(found * sign_of(state[name], grid) < 0, 0.0, found)
        bent[name] = np.where(slight, found, state[name])
        if rate in state:
            # The conditions are linear, so those on the rate follow from a moment before and after.
            step = 1e-6 * max(abs(time), 1.0)
            later, earlier = (fitted(s * step * state[rate], time + s * step) for s in (1, -1))
            bent[rate] = np.where(slight, (later - earlier) / (2 * step), state[rate])
    return bent


def _clean(
    frames: np.ndarray, name: str, grid: Grid, noise: NoiseModel, seed: int, draws: np.ndarray | int
) -> Denoised:
    present = np.isfinite(frames)
    if not present.any(axis=grid.array_axes).all():
        raise Unsolvable(
            f"The starting frame of '{name}' is wholly missing. Begin the data at a later frame, "
            "or pass start=."
        )
    filled, doubt = _filled(frames, grid, noise.level)
    clean = denoise(filled, grid, noise, seed, draws=draws)
    clean = Denoised(clean.values, clean.error + draw_signs(draws, grid) * doubt)
    return clean if np.iscomplexobj(frames) else with_sign_kept(clean, frames, grid)


def _filled(frames: np.ndarray, grid: Grid, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Frames with every gap filled, and how far a cruder filling differs."""
    filled, doubt = frames.copy(), np.zeros_like(frames)
    for member in np.flatnonzero(~np.isfinite(frames).all(axis=grid.array_axes)):
        crude = fill_holes(bridge_gaps(frames[member], grid, coarsening=1), grid, smooth=False)
        bridged = bridge_gaps(frames[member], grid)
        holes = np.isnan(bridged)
        if noise > 0 and holes.any():
            # The slope at a hole's rim is carried across it, so it must be the signal's.
            filled[member] = crude
            for _ in range(_REFILLS):
                rim = np.where(
                    holes, np.nan, denoise(filled[member], grid, NoiseModel(noise)).values
                )
                filled[member] = np.where(holes, fill_holes(rim, grid), bridged)
        else:
            filled[member] = fill_holes(bridged, grid)
        doubt[member] = crude - filled[member]
    return filled, doubt


def _rate(
    values: np.ndarray,
    lags: np.ndarray,
    name: str,
    order: int,
    grid: Grid,
    noise: NoiseModel,
    seed: int,
    draw: int,
) -> tuple[np.ndarray, np.ndarray]:
    """One member's, and its error, from the polynomial in time of the highest degree that shows."""
    # What is denoised is a blend of frames, whose values say nothing of the noise's size.
    noise = NoiseModel(noise.level, space=noise.space)
    usable = np.flatnonzero(np.isfinite(values).any(axis=grid.array_axes))
    near = usable[np.argsort(abs(lags[usable]), kind="stable")[:_RATE_FRAMES]]
    if len(near) <= order:
        raise Unsolvable(
            f"Estimating {rate_name(name, order)} needs at least {order + 1} frames. "
            f"Give more, or add '{rate_name(name, order)}' to the data or to start=."
        )
    span = abs(lags[near]).max()
    basis, triangle = np.linalg.qr(np.vander(lags[near] / span, increasing=True))
    slopes = np.linalg.inv(triangle)[order] * math.factorial(order) / span**order
    filled, doubt = _filled(values[near], grid, noise.level)
    raw = np.tensordot(basis.T, filled, 1)
    # A mode that moves keeps its higher degrees too: without them a one-sided slope is biased.
    parts = [
        denoise(part, grid, noise, seed + degree, guide=raw[order], draws=draw)
        for degree, part in enumerate(raw)
    ]
    # A filled hole magnifies the noise at its rim, which would pass for signal of every degree.
    seen = np.isfinite(values[near]).any(axis=0)
    energy = np.array([(abs(part.values[seen]) ** 2).sum() for part in parts])
    modes = np.array([np.sum(part.modes) for part in parts])
    excess, chance = energy - noise.level**2 * modes, noise.level**2 * np.sqrt(2 * modes)
    strong = excess > np.maximum(_DEVIATIONS * chance, _CHANCE_PEAK * noise.level**2)
    last = order
    # An even or odd signal skips every other degree.
    while any(strong[last + 1 : last + 3]):
        last += 1
    rate = np.tensordot(slopes[: last + 1], [part.values for part in parts[: last + 1]], 1)
    error = np.tensordot(slopes[: last + 1], [part.error for part in parts[: last + 1]], 1)
    # The truncation error is about the signal in the first degree left out, or else in the last.
    cut, sign = min(last + 1, len(parts) - 1), draw_signs(draw, grid)
    if energy[cut]:
        signal = max(excess[cut], chance[cut] / 2) / energy[cut]
        error = error + sign * slopes[cut] * math.sqrt(min(signal, 1)) * parts[cut].values
    if noise:
        # Nothing restores a wrong mean rate, whose error grows for ever. So a mean that noise
        # explains is dropped, and the doubt about it is given a fixed size, not a random one.
        scatter = noise.level * np.linalg.norm(slopes[: last + 1]) / math.sqrt(grid.size)
        dropped = abs(rate.mean()) < 3 * scatter
        rate = rate - dropped * rate.mean()
        error = error - error.mean() + sign * (scatter / 2 if dropped else scatter)
    of_gaps = np.tensordot(basis[:, : last + 1] @ slopes[: last + 1], doubt, 1)
    return rate, error + sign * of_gaps
