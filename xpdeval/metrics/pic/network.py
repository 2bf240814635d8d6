"""A sine network (SIREN) fitted to the data, and trained further as a physics-informed one."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from xpdeval._extras import require, usable_device
from xpdeval._progress import progress
from xpdeval.equation.terms import Call, Coordinate, Group, Law, Sum, Term
from xpdeval.metrics.pic.sample import TrainingSample

_LAYERS, _WIDTH, _BATCH = 4, 50, 1024
_FIT_RATE, _PINN_RATE = 5e-3, 3e-4
_HELD_OUT, _CHECK_EVERY = 0.15, 100
_TORCH_NAMES = {"re": "real", "im": "imag", "sign": "sgn"}

Tensor = Any
_torch = functools.partial(require, "torch", extra="pic")


class SineNetwork:
    """From (t, *space) in a unit box to standardised fields."""

    def __init__(self, data: TrainingSample, steps: int, seed: int, device: Any) -> None:
        """Trained on most of the points, and kept as it was when it did best on the others."""
        self.data, self.seed, self.layers = data, seed, []
        rng, device = np.random.default_rng([seed, 0]), usable_device(device, extra="pic")
        self._tensor = functools.partial(_torch().tensor, dtype=_torch().float32, device=device)
        widths = [len(data.dims), *[_WIDTH] * _LAYERS, data.values.shape[1]]
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            # The first layer's frequencies span those of the data, or fine detail is never learnt.
            reach = data.frequencies[:, None] if index == 0 else math.sqrt(1.5 / inputs)
            weights = rng.uniform(-1, 1, (inputs, outputs)) * reach
            bias = rng.uniform(-np.pi, np.pi, outputs) * (index == 0)
            self.layers.append([self._tensor(part).requires_grad_() for part in (weights, bias)])
        held, least, best = max(int(_HELD_OUT * len(data.places)), 1), math.inf, self.layers
        rng = np.random.default_rng([seed, 1])
        for step in self._descent(steps, _FIT_RATE, rng, held, lambda: 0.0, "Smoothing the data"):
            if step % _CHECK_EVERY == 0 or step == steps:
                error = np.mean((self.values(data.places[:held]) - data.values[:held]) ** 2)
                least, best = (
                    (error, copy.deepcopy(self.layers)) if error < least else (least, best)
                )
        self.layers = best

    def informed(self, laws: Sequence[Law], steps: int, weight: float, refit: bool) -> SineNetwork:
        """A copy trained on the data and on the laws' residuals, each relative to its own size."""
        network, inner = copy.copy(self), self.data.inner
        network.layers, rng = copy.deepcopy(self.layers), np.random.default_rng([self.seed, 2])
        sizes = [np.mean(abs(self.table(law)[:, 0]) ** 2) for law in laws]

        def residuals() -> Tensor:
            total, tables = 0.0, network._tables(laws, inner[rng.integers(0, len(inner), _BATCH)])
            for law, size, table in zip(laws, sizes, tables, strict=True):
                found = [value for _, value in law.rhs.terms]
                if refit:
                    found = least_squares(table.detach().cpu().numpy()).tolist()
                residual = table[:, 0] - sum(c * table[:, 1 + n] for n, c in enumerate(found))
                total += weight * (residual / math.sqrt(size)).abs().square().mean()
            return total

        list(network._descent(steps, _PINN_RATE, rng, 0, residuals, "Training under the equation"))
        return network

    def values(self, places: np.ndarray) -> np.ndarray:
        """The standardised fields, as (point, channel)."""
        return self._outputs(self._tensor(places)).detach().cpu().numpy().astype(float)

    def table(self, law: Law) -> np.ndarray:
        """(inner point, term) in the data's units: the left-hand side, then each on the right."""
        parts = np.array_split(self.data.inner, 2)
        return np.concatenate([self._tables([law], p)[0].detach().cpu().numpy() for p in parts])

    def _outputs(self, places: Tensor) -> Tensor:
        for weights, bias in self.layers[:-1]:
            places = (places @ weights + bias).sin()
        return places @ self.layers[-1][0] + self.layers[-1][1]

    def _tables(self, laws: Sequence[Law], places: np.ndarray) -> list[Tensor]:
        torch, data, inputs = _torch(), self.data, self._tensor(places).requires_grad_()
        # The data's units need double precision's range.
        wide = torch.float32 if inputs.device.type == "mps" else torch.float64
        outputs, one = self._outputs(inputs), inputs.new_ones(len(places), dtype=wide)
        slopes: dict[tuple[int, tuple[int, ...]], Tensor] = {}

        def derivative(channel: int, dims: tuple[int, ...]) -> Tensor:
            if not dims:
                return outputs[:, channel]
            if (key := (channel, dims[:-1])) not in slopes:
                (slopes[key],) = torch.autograd.grad(
                    derivative(*key).sum(), inputs, create_graph=True
                )
            return slopes[key][:, dims[-1]]

        def of_sum(expression: Sum) -> Tensor:
            return sum(value * of_term(term) for term, value in expression.terms)

        def of_term(term: Term) -> Tensor:
            return math.prod((of_factor(f) ** power for f, power in term.factors), start=one)

        def of_factor(factor: Any) -> Tensor:
            if isinstance(factor, Group):
                return of_sum(factor.body)
            if isinstance(factor, Call):
                argument = of_sum(factor.argument)
                if factor.function == "im" and not argument.is_complex():
                    return 0 * one
                return getattr(torch, _TORCH_NAMES.get(factor.function, factor.function))(argument)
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

        columns = ([of_factor(law.lhs), *(of_term(t) for t, _ in law.rhs.terms)] for law in laws)
        return [torch.stack(each, dim=1) for each in columns]

    def _descent(
        self, steps: int, rate: float, rng: Any, first: int, penalty: Callable, doing: str
    ) -> Iterator[int]:
        """Adam with cosine decay, on the error at points from `first` on, plus a `penalty`."""
        places, values = self._tensor(self.data.places), self._tensor(self.data.values)
        optimiser = _torch().optim.Adam(itertools.chain(*self.layers), lr=rate)
        with _torch().enable_grad(), progress(total=steps, description=doing) as bar:
            for step in range(steps):
                optimiser.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / steps)) / 2
                optimiser.zero_grad()
                rows = rng.integers(first, len(places), _BATCH)
                misfit = (self._outputs(places[rows]) - values[rows]).square().mean()
                (misfit + penalty()).backward()
                optimiser.step()
                bar.update(1)
                yield step + 1


def least_squares(table: np.ndarray) -> np.ndarray:
    """The coefficients that bring the other columns closest to the first, if all are finite."""
    if not np.isfinite(table).all():
        return np.full(table.shape[1] - 1, np.nan)
    lengths = np.maximum(np.linalg.norm(table[:, 1:], axis=0), np.finfo(float).tiny)
    return np.linalg.lstsq(table[:, 1:] / lengths, table[:, 0], rcond=1e-7)[0] / lengths
