"""Tells whether a discovered PDE deserves to be believed.

Importing it adds the `.pdeval` accessor to xarray's DataArray and Dataset. Everything else is
loaded on first use.
"""

import importlib
from typing import Any

from xpdeval import accessor as _accessor  # noqa: F401
from xpdeval._version import __version__ as __version__

_HOMES = {
    "Dirichlet": "numerics.conditions",
    "Equation": "equation",
    "EquationError": "equation",
    "FieldError": "fields.errors",
    "Neumann": "numerics.conditions",
    "Robin": "numerics.conditions",
    "Solver": "numerics.solver",
    "Surrogate": "simulation.surrogate",
    "catalog": "metrics.selection",
    "compare": "reporting.comparison",
    "evaluate": "evaluation.evaluate",
    "generalize": "evaluation.generalize",
    "metric": "metrics.selection",
    "open_field": "fields.open",
    "plot": "reporting.plot",
    "rank": "evaluation.judging.rank",
    "read_equations": "equation",
    "register_metric": "metrics.registry",
    "report": "reporting.report",
    "simulate": "simulation.simulate",
    "synthetic_sem": "simulation.synthetic",
    "verdict": "evaluation.judging.verdict",
    "write_field": "fields.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'xpdeval' has no attribute {name!r}")
    home = importlib.import_module(f"xpdeval.{_HOMES[name]}")
    found = home if name == "plot" else getattr(home, name)
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
