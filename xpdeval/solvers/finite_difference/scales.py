"""The sizes that a batch's errors are measured against."""

from __future__ import annotations

import math

import numpy as np

from xpdeval.numerics.mesh import spreads, unresolved_part
from xpdeval.solvers.finite_difference.rates import Instant, Rates

# A decaying field keeps its relative accuracy down to this share of its peak: in its steps, and
# in its mesh, which need not follow what is left of a wave that has gone out of the box.
_FAINTEST_IN_TIME = 1e-3
_FAINTEST_IN_SPACE = 0.03
_ROUNDING = 1e-12


class Scales:
    """`peaks` (member, variable) has the largest spreads so far; last, the start's peak."""

    def __init__(self, rates: Rates, peaks: np.ndarray) -> None:
        self._rates, self.peaks = rates, peaks

    @classmethod
    def at_start(cls, now: Instant, later: Instant, duration: float) -> Scales:
        """A variable that starts at zero goes by its walls `later` on, or else by its rate."""
        rates, members = now.rates, now.y.shape[1]
        impulses = {memory.owner: memory.impulse for memory in rates.memories.values()}
        walls = {name: later.nodal(name)[0, :, 0].reshape(members, -1) for name in rates.fields}
        for slot in (s for slots in rates.layout.slots.values() for s in slots if s.weak):
            value = rates.layout.wall_value(slot, later.t, 0, later.system.forcing)[0, :, 0]
            value = np.broadcast_to(value.reshape(len(value), -1), (members, value[0].size))
            walls[slot.field] = np.hstack([walls[slot.field], value * (not slot.constraint.order)])
        sizes: dict[str, np.ndarray] = {}
        for name, (field, order) in rates.problem.origins.items():
            size = spreads(now.y[0, :, 0, rates.parts[name]]) / impulses.get(name, 1.0)
            sizes[name] = np.where(size > 0, size, rms(walls[name]))
            # What is zero but for rounding, beside the data that drives it, is not worth resolving.
            seen = now.system.forcing.size(name)
            sizes[name] = np.where(sizes[name] < _ROUNDING * seen, seen, sizes[name])
            sizes[name] = np.maximum(sizes[name], sizes[field] / duration**order)
        found = np.stack(list(sizes.values()), axis=1)
        others = found.max(axis=1)
        if not others.all() and not rates.memories:
            others = np.where(others > 0, others, duration * rms(later.derivative()[0, :, 0]))
        others = np.where((others > 0) & (others < math.inf), others, 1.0)
        found = np.where((found > 0) & (found < math.inf), found, others[:, None])
        largest = np.max([*found.T, *(np.abs(v).max(axis=1) for v in walls.values())], axis=0)
        return cls(rates, np.column_stack([found, largest]))

    def of_unknowns(self, y: np.ndarray) -> np.ndarray:
        """By member and unknown, the present size of its variable, which also updates `peaks`."""
        rates, own = self._rates, y[0, :, 0]
        found, peaks = np.empty(own.shape), self.peaks.copy()
        impulse = any(memory.impulse != 1 for memory in rates.memories.values())
        for peak, name in zip(peaks.T, rates.fields, strict=False):
            size = spreads(own[:, rates.parts[name]])
            if not impulse:
                np.fmax(peak, size, out=peak)
            found[:, rates.parts[name]] = np.fmax(size, _FAINTEST_IN_TIME * peak)[:, None]
        for name, memory in rates.memories.items():
            copies = own[:, rates.parts[name]].reshape(len(own), len(memory.kernel.rates), -1)
            size = np.maximum(found[:, rates.parts[memory.owner].start], rms(copies[:, -1]))
            found[:, rates.parts[name]] = size[:, None]
        self.peaks = peaks
        return found[:, None]

    def of_field(self, field: str, values: np.ndarray) -> np.ndarray:
        """For flat values (time, member, point)."""
        peak = self.peaks[:, list(self._rates.fields).index(field)]
        return np.maximum(spreads(values), _FAINTEST_IN_SPACE * peak)

    def roughness(self, instant: Instant) -> np.ndarray:
        """By time, member and axis, the share of the fields that the mesh does not resolve."""
        layout = self._rates.layout
        shares = np.zeros((*instant.y.shape[:2], layout.rank))
        for field in layout.lines:
            nodal = instant.nodal(field)[:, :, 0]
            sizes = self.of_field(field, nodal.reshape(*shares.shape[:2], -1))
            for position, axis in enumerate(layout.mesh.axes):
                if layout.plan.cells[position]:
                    part = unresolved_part(nodal, axis, 2 + position).reshape(*sizes.shape, -1)
                    shares[..., position] = np.fmax(shares[..., position], rms(part) / sizes)
        return shares


def rms(values: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return np.sqrt(np.vecdot(values, values).real / values.shape[-1])
