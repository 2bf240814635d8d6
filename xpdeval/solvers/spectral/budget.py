"""When to give up on a run."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.stepper import Stepper

_PLAIN_MODES = 512
_PACE_WINDOWS = 40


def refinement(basis: Basis, data: Basis) -> float:
    """How many times larger a basis is than those that are ordinary for this data; at least 1."""
    return max(1.0, basis.size / max(2 ** len(data.reach) * data.size, _PLAIN_MODES))


@dataclass
class Budget:
    """Evaluations of the right-hand side for one member. Those on large grids count for more."""

    allowed: float
    spent: float = 0.0
    _counted: int = 0
    _mark: tuple[float, float] | None = None

    def is_spent(self, stepper: Stepper, horizon: float, data: Basis) -> bool:
        """Whether the run is past its budget, or at its present pace hopelessly far from done."""
        # Large data may take longer than small data; a run refined far past its data may not.
        basis = stepper.problem.basis
        weight = stepper.cost * math.sqrt(
            max(1, basis.size / _PLAIN_MODES) * refinement(basis, data)
        )
        self.spent += weight * (stepper.evaluations - self._counted)
        self._counted = stepper.evaluations
        spent_then, time_then = self._mark = self._mark or (self.spent, stepper.time)
        if self.spent - spent_then > self.allowed / _PACE_WINDOWS:
            self._mark = None
            # Stiff starts ease off, so the less has been spent, the worse the outlook must be.
            to_go = (self.spent - spent_then) * (horizon - stepper.time)
            if to_go * self.spent > self.allowed**2 * (stepper.time - time_then):
                return True
        return self.spent > self.allowed

    def forgive(self) -> None:
        """Start afresh, once the members that ran up the cost have left."""
        self.spent, self._mark = 0.0, None
