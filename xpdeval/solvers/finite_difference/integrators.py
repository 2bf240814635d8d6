"""SciPy's integrators, and the only place that touches what SciPy does not document.

Radau and BDF have no option for the linear solver, yet planes and boxes need an iterative one, and
memories and mass matrices need their structure used. So the matrices that they combine are stood in
for. A trial on first use shows whether that still works; if not, they get an ordinary Jacobian.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
from scipy import sparse

Rate = Callable[[float, np.ndarray], np.ndarray]
Solve = Callable[[np.ndarray], np.ndarray]


class Linearised(Protocol):
    def solver(self, shift: complex) -> Solve:
        """A function that solves `(shift - J) x = b`."""

    def whole(self) -> sparse.csr_array | None:
        """J, if it is a sparse matrix."""


Linearise = Callable[[float, np.ndarray], Linearised]


def implicit(
    method: type,
    rate: Rate,
    linearise: Linearise,
    span: tuple[float, float],
    y: np.ndarray,
    *,
    newton_tolerance: float,
    **options: Any,
) -> Any:
    """A Radau or a BDF whose Newton iterations end at that share of the error allowed."""
    if takes_our_solves(method):
        solver = _with_our_solves(method, rate, linearise, span, y, options)
    else:
        known = linearise(span[0], y).whole() is not None
        jac = (lambda t, y: linearise(t, y).whole()) if known else None
        solver = method(rate, span[0], y, span[1], jac=jac, **options)
    retune(solver, newton_tol=newton_tolerance)
    return solver


def retune(solver: Any, **options: Any) -> None:
    """Change options between steps. If SciPy stops reading them, it keeps those it began with."""
    vars(solver).update(options)


def next_step(solver: Any) -> float:
    """The step that the solver means to take, or failing that its last."""
    return getattr(solver, "h_abs", None) or solver.step_size or math.inf


@cache
def takes_our_solves(method: type) -> bool:
    """Whether a stiff decay comes out right, and by the solves that were handed in."""
    decay, span = _Decay(), (0.0, 1.0)
    try:
        solver = _with_our_solves(
            method, lambda t, y: -decay.rates * y, lambda t, y: decay, span, np.ones(2), {}
        )
        for _ in range(200):
            if solver.status == "running":
                solver.step()
    except Exception:  # Whatever SciPy makes of a stand-in that it no longer expects.
        return False
    return decay.used and bool(np.allclose(solver.y, np.exp(-decay.rates), atol=0.01))


def _with_our_solves(
    method: type,
    rate: Rate,
    linearise: Linearise,
    span: tuple[float, float],
    y: np.ndarray,
    options: dict[str, Any],
) -> Any:
    nothing = sparse.csc_matrix((len(y), len(y)))
    solver = method(rate, span[0], y, span[1], jac=lambda t, y: nothing, **options)
    solver.I, solver.J = 1.0, _Pencil(linearise(span[0], y))
    solver.jac = lambda t, y, f=None: _Pencil(linearise(t, y))
    solver.lu, solver.solve_lu = _Pencil.factorised, lambda solve, b: solve(b)
    return solver


@dataclass(frozen=True)
class _Pencil:
    """`shift - scale * J`, as the integrator builds it from its identity and Jacobian."""

    jacobian: Linearised
    scale: float = 1.0
    shift: complex = 0.0

    __array_ufunc__ = None

    def __rmul__(self, scale: float) -> _Pencil:
        return _Pencil(self.jacobian, scale)

    def __rsub__(self, shift: complex) -> _Pencil:
        return _Pencil(self.jacobian, self.scale, shift)

    def factorised(self) -> Solve:
        solve = self.jacobian.solver(self.shift / self.scale)
        return solve if self.scale == 1 else lambda b: solve(b) / self.scale


class _Decay:
    rates = np.array([1.0, 1e6])
    used = False

    def solver(self, shift: complex) -> Solve:
        self.used = True
        return lambda b: b / (shift + self.rates)

    def whole(self) -> None:
        return None
