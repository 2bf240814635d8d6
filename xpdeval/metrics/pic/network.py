"""A small network that stands for the data, and the same network bent to obey an equation."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval._extras import require, usable_device
from xpdeval._progress import progress
from xpdeval.equation.terms import Call, Coordinate, Group, Jet, Law, Sum, Term
from xpdeval.metrics.pic.observations import Observations

_LAYERS, _WIDTH = 4, 50
_BATCH, _COLLOCATION = 1024, 1024
_FIT_RATE, _BEND_RATE = 5e-3, 3e-4
_CHECK_EVERY = 100
_HELD_OUT = 0.15
_TORCH_NAMES = {"re": "real", "im": "imag", "sign": "sgn"}

Tensor = Any


@dataclass(frozen=True, eq=False)
class Network:
    """A perceptron with sine activations, from (t, *space) in a unit box to standardised fields."""

    data: Observations
    layers: list[tuple[Tensor, Tensor]]
    seed: int

    @classmethod
    def fitted(cls, data: Observations, *, steps: int, seed: int, device: Any) -> Network:
        """Trained on most of the points, and kept as it was when it did best on the others."""
        torch = require("torch", extra="pic")
        network = cls(data, _initial_layers(data, seed, usable_device(device, extra="pic")), seed)
        held = max(int(_HELD_OUT * len(data.places)), 1)
        places, values = network._tensor(data.places), network._tensor(data.values)
        rng, best = np.random.default_rng([seed, 1]), (math.inf, network)

        def loss() -> Tensor:
            rows = rng.integers(held, len(places), _BATCH)
            return (network._outputs(places[rows]) - values[rows]).square().mean()

        def check(step: int) -> None:
            nonlocal best
            if (step + 1) % _CHECK_EVERY == 0 or step + 1 == steps:
                with torch.no_grad():
                    error = float((network._outputs(places[:held]) - values[:held]).square().mean())
                best = (error, network._copy()) if error < best[0] else best

        network._descend(loss, steps, _FIT_RATE, "Smoothing the data", check)
        return best[1]

    def bent(self, laws: Sequence[Law], *, steps: int, weight: float, refit: bool) -> Network:
        """A copy trained on the data and on the laws' residuals, each relative to its own size."""
        torch = require("torch", extra="pic")
        network, rng = self._copy(), np.random.default_rng([self.seed, 2])
        places, values = self._tensor(self.data.places), self._tensor(self.data.values)
        sizes = [np.mean(abs(self.table(law, self.data.inner)[:, 0]) ** 2) for law in laws]

        def loss() -> Tensor:
            rows = rng.integers(0, len(places), _BATCH)
            total = (network._outputs(places[rows]) - values[rows]).square().mean()
            lookup = network._lookup(
                self.data.inner[rng.integers(0, len(self.data.inner), _COLLOCATION)]
            )
            for law, size in zip(laws, sizes, strict=True):
                table = _table(law, lookup)
                found = [value for _, value in law.rhs.terms]
                if refit:
                    found = least_squares(table.detach().cpu().numpy()).tolist()
                residual = table[:, 0] - sum(c * table[:, 1 + n] for n, c in enumerate(found))
                total = total + weight * torch.abs(residual / math.sqrt(size)).square().mean()
            return total

        network._descend(loss, steps, _BEND_RATE, "Training under the equation", lambda step: None)
        return network

    def values(self, places: np.ndarray) -> np.ndarray:
        """The standardised fields, as (point, channel)."""
        return self._outputs(self._tensor(places)).detach().cpu().numpy().astype(float)

    def table(self, law: Law, places: np.ndarray) -> np.ndarray:
        """(point, term) in the data's units: the left-hand side, then each term on the right."""
        parts = np.array_split(places, math.ceil(len(places) / 4096))
        return np.concatenate([_table(law, self._lookup(p)).detach().cpu().numpy() for p in parts])

    def _outputs(self, places: Tensor) -> Tensor:
        for weights, bias in self.layers[:-1]:
            places = (places @ weights + bias).sin()
        weights, bias = self.layers[-1]
        return places @ weights + bias

    def _lookup(self, places: np.ndarray) -> Callable[[Any], Tensor]:
        """Jets and coordinates in the data's units, which need double precision's range."""
        torch, data = require("torch", extra="pic"), self.data
        inputs = self._tensor(places).requires_grad_()
        outputs, slopes = self._outputs(inputs), {}
        wide = torch.float32 if inputs.device.type == "mps" else torch.float64

        def derivative(channel: int, dims: tuple[int, ...]) -> Tensor:
            if not dims:
                return outputs[:, channel]
            if (channel, dims[:-1]) not in slopes:
                lower = derivative(channel, dims[:-1]).sum()
                slopes[channel, dims[:-1]] = torch.autograd.grad(lower, inputs, create_graph=True)[
                    0
                ]
            return slopes[channel, dims[:-1]][:, dims[-1]]

        def lookup(factor: Jet | Coordinate) -> Tensor:
            if isinstance(factor, Coordinate):
                at = data.dims.index(factor.name)
                return inputs[:, at].detach().to(wide) * data.halves[at] + data.centres[at]
            dims = tuple(data.dims.index(dim) for dim, order in factor.orders for _ in range(order))
            unit = math.prod(float(data.halves[at]) for at in dims)
            parts = [
                derivative(c, dims).to(wide) * (data.spreads[c] / unit) + (not dims) * data.means[c]
                for c in data.channels[factor.field]
            ]
            return parts[0] if len(parts) == 1 else torch.complex(*parts)

        return lookup

    def _descend(
        self, loss: Callable[[], Tensor], steps: int, rate: float, doing: str, after: Callable
    ) -> None:
        torch = require("torch", extra="pic")
        optimiser = torch.optim.Adam([part for layer in self.layers for part in layer], lr=rate)
        with torch.enable_grad(), progress(total=steps, description=doing) as bar:
            for step in range(steps):
                optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / steps)) / 2
                optimiser.zero_grad()
                loss().backward()
                optimiser.step()
                after(step)
                bar.update(1)

    def _copy(self) -> Network:
        return Network(self.data, copy.deepcopy(self.layers), self.seed)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return self.layers[0][0].new_tensor(values)


def least_squares(table: np.ndarray) -> np.ndarray:
    """The coefficients that bring the other columns closest to the first, if all are finite."""
    if not np.isfinite(table).all():
        return np.full(table.shape[1] - 1, np.nan)
    lengths = np.maximum(np.linalg.norm(table[:, 1:], axis=0), np.finfo(float).tiny)
    return np.linalg.lstsq(table[:, 1:] / lengths, table[:, 0], rcond=1e-7)[0] / lengths


def _initial_layers(data: Observations, seed: int, device: Any) -> list[tuple[Tensor, Tensor]]:
    """The first layer's frequencies span those of the data, or fine detail is never learnt."""
    torch, rng = require("torch", extra="pic"), np.random.default_rng([seed, 0])
    layers = []
    widths = [len(data.dims), *[_WIDTH] * _LAYERS, data.values.shape[1]]
    for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        reach = data.frequencies[:, None] if index == 0 else math.sqrt(1.5 / inputs)
        weights = rng.uniform(-1, 1, (inputs, outputs)) * reach
        bias = rng.uniform(-np.pi, np.pi, outputs) * (index == 0)
        parts = [torch.tensor(p, dtype=torch.float32, device=device) for p in (weights, bias)]
        layers.append((parts[0].requires_grad_(), parts[1].requires_grad_()))
    return layers


def _table(law: Law, lookup: Callable[[Any], Tensor]) -> Tensor:
    torch, lhs = require("torch", extra="pic"), lookup(law.lhs)
    one = torch.ones_like(lhs.real)

    def of_sum(expression: Sum) -> Tensor:
        return sum(value * of_term(term) for term, value in expression.terms)

    def of_term(term: Term) -> Tensor:
        return math.prod((of_factor(factor) ** power for factor, power in term.factors), start=one)

    def of_factor(factor: Any) -> Tensor:
        if isinstance(factor, Call):
            argument = of_sum(factor.argument)
            if factor.function == "im" and not argument.is_complex():
                return 0 * one
            return getattr(torch, _TORCH_NAMES.get(factor.function, factor.function))(argument)
        return of_sum(factor.body) if isinstance(factor, Group) else lookup(factor)

    return torch.stack([lhs, *(of_term(term) for term, _ in law.rhs.terms)], dim=1)
