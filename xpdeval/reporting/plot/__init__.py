"""Plots of result tables and of fits. Those that need the data are methods of `u.pdeval.plot`.

Each takes `ax=`, and returns its Axes, or its Figure if it has several panels.
"""

from xpdeval.reporting.plot.fits import fit, fit_residuals, profiles
from xpdeval.reporting.plot.methods import critical_difference, recovery
from xpdeval.reporting.plot.tables import (
    coefficients,
    convergence,
    curves,
    front,
    scenarios,
    scorecard,
)

__all__ = [
    "coefficients",
    "convergence",
    "critical_difference",
    "curves",
    "fit",
    "fit_residuals",
    "front",
    "profiles",
    "recovery",
    "scenarios",
    "scorecard",
]
