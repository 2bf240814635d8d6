"""Which physical properties the observations support, with no equation in sight."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.fields.field import check_field
from xpdeval.metrics.physics.observed_integrals import History, Moments, demanded
from xpdeval.metrics.physics.statistical_symmetries import Pattern
from xpdeval.metrics.physics.symbolic.real_model import Finding
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.study import Study

_OF_INTEGRALS = {
    "conserves_mass": "conserved mass",
    "conserves_l2": "conserved L2",
    "dissipates_l2": "L2 that never rises",
    "positivity": "positivity",
}
_OF_PATTERNS = {
    "space_translation": "statistical homogeneity",
    "rotation": "statistical isotropy",
    "reflection": "statistical symmetry under x → -x",
    "odd_reflection": "statistical symmetry under x → -x, u → -u",
    "sign_flip": "statistical symmetry under u → -u",
}
_FEWEST_POINTS = 8
_MOST_MISSING = 0.02


def properties(
    data: xr.DataArray | xr.Dataset, *, bc: Any = "auto", time_unit: Any = None
) -> pd.DataFrame:
    """Test the observations for conserved quantities, positivity and statistical symmetries.

    Integrals and minima come from every frame, in one streaming pass. The symmetries come from a
    bounded sample of frames. Noise is estimated from the data and allowed for.

    Returns
    -------
    DataFrame
        A row per `variable` and `property`, named after the metric that asks the same of an
        equation. `value` is 1, 0, or NaN with the `status` "undefined", and `note` holds the
        evidence. `expected` is what `evaluate` then expects of a law: NaN unless the data rule
        out the opposite.

    Examples
    --------
    >>> x, t = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.linspace(0, 1, 11)
    >>> u = xr.DataArray(1 + np.exp(-t)[:, None] * np.sin(x), coords={"t": t, "x": x})
    >>> properties(u).set_index("property").value[["conserves_mass", "conserves_l2"]].tolist()
    [1.0, 0.0]
    """
    options = Options(by=(), bc=bc)
    study = Study(
        (), None, Observations.of(check_field(data, time_unit=time_unit), options), options
    )
    return pd.DataFrame(
        _rows(study),
        columns=["variable", "property", "meaning", "value", "expected", "status", "note"],
    )


def _rows(study: Study) -> Iterator[tuple[object, ...]]:
    names = study.data.field.evolving
    moments = study.total(Moments())
    for scope in [*((name,) for name in names), *([names] if len(names) > 1 else [])]:
        history = History.of(moments, scope, study)
        found = {name: getattr(history, name)() for name in _OF_INTEGRALS}
        if len(scope) == 1:
            found |= _patterns(study, scope[0])
        for name, finding in found.items():
            demand = demanded(study, name, scope) if name in _OF_INTEGRALS else None
            yield (
                scope[0] if len(scope) == 1 else "all",
                name,
                (_OF_INTEGRALS | _OF_PATTERNS)[name],
                _number(finding),
                _number(demand),
                "undefined" if finding.holds is None else "ok",
                "; ".join(filter(None, [finding.note, study.data.boundary.note])),
            )


def _number(finding: Finding | None) -> float:
    return math.nan if finding is None or finding.holds is None else float(finding.holds)


def _patterns(study: Study, name: str) -> dict[str, Finding]:
    probe, grid = study.data.probe, study.data.grid
    values = probe.runs.values[name].real
    missing = np.isnan(values)
    whole = missing.mean(axis=(0, *grid.array_axes)) < 1
    values, missing = values[:, whole], missing[:, whole]
    if min(grid.shape) < _FEWEST_POINTS:
        obstacle = f"an axis has fewer than {_FEWEST_POINTS} points"
    elif not values.size or missing.mean() > _MOST_MISSING:
        obstacle = f"more than {_MOST_MISSING:.0%} of the values are missing"
    else:
        filled = np.where(missing, np.nanmean(values), values)
        pattern = Pattern(filled, grid, probe.noise[name], probe.coherent)
        if pattern.has_structure:
            return {key: getattr(pattern, key)() for key in _OF_PATTERNS}
        obstacle = "the field has no structure above its noise"
    return dict.fromkeys(_OF_PATTERNS, Finding(None, obstacle))
