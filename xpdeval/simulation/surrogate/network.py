"""A Fourier neural operator that advances a state by one time step, and its training.

Arrays are (member, frame, channel, *space), scaled to unit variance.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval._extras import require, usable_device
from xpdeval._progress import progress

_BATCH = 16
_LEARNING_RATE = 1e-2
# The last part of training feeds the network its own output, which is how it will be used.
_UNROLLED_SHARE = 0.25
_UNROLLED_STEPS = 3
_WALL_PADDING = 0.125


@dataclass(frozen=True)
class Architecture:
    """All that is needed to rebuild a network before its weights are read."""

    channels: int
    modes: tuple[int, ...]
    periodic: tuple[bool, ...]
    width: int
    layers: int
    increment: float  # The typical change in one step, so that the output is of order one.


class FourierOperator:
    """The operator on a device."""

    def __init__(self, architecture: Architecture, *, seed: int, device: Any) -> None:
        self.architecture = architecture
        self._torch = require("torch", extra="surrogate")
        models = require("neuralop.models", extra="surrogate")
        self._device = usable_device(device, extra="surrogate")
        walls = not all(architecture.periodic)
        padding = [0.0 if periodic else _WALL_PADDING for periodic in architecture.periodic]
        # The user's own random state stays as it was.
        with self._torch.random.fork_rng(devices=[]):
            self._torch.default_generator.manual_seed(seed)
            self._operator = models.FNO(
                n_modes=architecture.modes,
                in_channels=architecture.channels,
                out_channels=architecture.channels,
                hidden_channels=architecture.width,
                n_layers=architecture.layers,
                # Without coordinates the operator commutes with shifts, as a periodic law does.
                positional_embedding="grid" if walls else None,
                domain_padding=padding if walls else None,
            ).to(self._device)

    def train(self, trajectories: np.ndarray, *, steps: int, seed: int) -> None:
        """Fit the weights to short stretches of the trajectories, drawn at random."""
        torch = self._torch
        data = self._tensor(trajectories)
        members, frames = trajectories.shape[:2]
        rng = np.random.default_rng(seed)
        optimiser = torch.optim.AdamW(self._operator.parameters(), weight_decay=1e-5)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, _LEARNING_RATE, total_steps=max(steps, 20), pct_start=0.15
        )
        with progress(total=steps, description="training the surrogate") as bar:
            for step in range(steps):
                unrolled = step >= steps * (1 - _UNROLLED_SHARE)
                length = min(_UNROLLED_STEPS if unrolled else 1, frames - 1)
                member = rng.integers(members, size=_BATCH).tolist()
                frame = rng.integers(frames - length, size=_BATCH)
                state, loss = data[member, frame.tolist()], data.new_zeros(())
                for lead in range(1, length + 1):
                    state = self._step(state)
                    error = (state - data[member, (frame + lead).tolist()]).flatten(1)
                    loss = loss + error.norm(dim=1).mean() / (lead * length)
                optimiser.zero_grad()
                (loss / self.architecture.increment).backward()
                torch.nn.utils.clip_grad_norm_(self._operator.parameters(), 1.0)
                optimiser.step()
                schedule.step()
                bar.update(1)

    def roll_out(self, start: np.ndarray, steps: int) -> np.ndarray:
        """The start, of shape (member, channel, *space), and the states that follow it."""
        states = np.empty((len(start), steps + 1, *start.shape[1:]))
        states[:, 0] = start
        state = self._tensor(start)
        with self._torch.no_grad():
            for step in range(1, steps + 1):
                state = self._step(state)
                states[:, step] = state.cpu().numpy()
        return states

    def weights(self) -> dict[str, np.ndarray]:
        """The parameters as real arrays."""
        return {
            name: self._real(parameter).cpu().numpy().copy()
            for name, parameter in self._operator.named_parameters()
        }

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, parameter in self._operator.named_parameters():
            target = self._real(parameter)
            if name not in weights or weights[name].shape != tuple(target.shape):
                raise ValueError(f"the weights {name!r} are missing or have the wrong shape")
            target.copy_(self._tensor(weights[name]))

    def _step(self, state: Any) -> Any:
        return state + self.architecture.increment * self._operator(state)

    def _real(self, parameter: Any) -> Any:
        values = parameter.detach()
        return self._torch.view_as_real(values) if values.is_complex() else values

    def _tensor(self, values: np.ndarray) -> Any:
        return self._torch.tensor(values, dtype=self._torch.float32, device=self._device)


def typical_increment(trajectories: np.ndarray) -> float:
    """The root mean square change between frames; never zero."""
    return max(math.sqrt(np.mean(np.diff(trajectories, axis=1) ** 2)), 1e-6)
