"""Which physical properties the observations support, with no equation in sight."""

from __future__ import annotations

from typing import Any

import pandas as pd
import xarray as xr

from xpdeval.fields.field import check_field
from xpdeval.metrics.physics.observed_integrals import FrameMoments, demanded, integral_properties
from xpdeval.metrics.physics.statistical_symmetries import SYMMETRIES, statistical_symmetries
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.study import Study

_MEANINGS = SYMMETRIES | {
    "conserves_mass": "conserved mass",
    "conserves_l2": "conserved L2",
    "dissipates_l2": "L2 that never rises",
    "positivity": "positivity",
}
_COLUMNS = ["variable", "property", "meaning", "value", "expected", "status", "note"]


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
    >>> import numpy as np
    >>> x, t = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.linspace(0, 1, 11)
    >>> u = xr.DataArray(1 + np.exp(-t)[:, None] * np.sin(x), coords={"t": t, "x": x})
    >>> properties(u).set_index("property").value[["conserves_mass", "conserves_l2"]].tolist()
    [1.0, 0.0]
    """
    options = Options(by=(), bc=bc)
    observed = Observations.of(check_field(data, time_unit=time_unit), options)
    moments = Study((), None, observed, options).total(FrameMoments())
    names, rows = observed.field.evolving, []
    for scope in [(name,) for name in names] + [names] * (len(names) > 1):
        found, _ = integral_properties(observed, {name: moments[name] for name in scope})
        found |= statistical_symmetries(observed, scope[0]) if len(scope) == 1 else {}
        variable = scope[0] if len(scope) == 1 else "all"
        for name, finding in found.items():
            demand = demanded(observed, scope).get(name)
            status = "undefined" if finding.holds is None else "ok"
            note = "; ".join(filter(None, [finding.note, observed.boundary.note]))
            values = finding.holds, demand and demand.holds
            rows.append((variable, name, _MEANINGS[name], *values, status, note))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"value": float, "expected": float})
