"""The `.pdeval` accessor: the package's functions, called on the reference data.

Its imports are late, so that `import xpdeval` costs little more than `import xarray`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import xarray as xr

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

    from xpdeval.evaluation.fitting.result import Fit
    from xpdeval.fields.coordinates import TimeUnit
    from xpdeval.reporting.plot.data_plots import DataPlots
    from xpdeval.study.registry import Definition

Data = xr.DataArray | xr.Dataset
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


@xr.register_dataarray_accessor("pdeval")
@xr.register_dataset_accessor("pdeval")
class Accessor(Generic[Labelled]):
    """Judge equations against this data. Every metric of `catalog()` is a method too."""

    def __init__(self, data: Labelled) -> None:
        self._data: Labelled = data

    def evaluate(self, candidates: Any, **options: Any) -> pd.DataFrame:
        """The result table; the options are those of `xpdeval.evaluate`."""
        from xpdeval.evaluation.evaluate import evaluate

        return evaluate(candidates, self._data, **options)

    def fit(self, models: Any, **options: Any) -> Fit:
        """Fit the models' constants to this data; the options are those of `xpdeval.fit`."""
        from xpdeval.evaluation.fitting.fit import fit

        return fit(models, self._data, **options)

    def simulate(self, equation: Any, **options: Any) -> Data:
        """The very run that `evaluate` scores: the same start, grid, times and walls.

        It takes `evaluate`'s bc, start, noise, solver, protocol, scales, seed and time_unit, and is
        lazy if this data is chunked.
        """
        from xpdeval.evaluation.rerun import simulate_like

        return simulate_like(equation, self._data, **options)

    def residual(self, equation: Any, **options: Any) -> Data:
        """The time derivative less the right-hand side, at every point; lazy if this data is.

        It takes `evaluate`'s bc, scales and time_unit.
        """
        from xpdeval.evaluation.residual import residual

        return residual(equation, self._data, **options)

    def generalize(self, candidates: Any, **options: Any) -> pd.DataFrame:
        """Other starts, walls and horizons; the options are those of `xpdeval.generalize`."""
        from xpdeval.evaluation.generalize import generalize

        return generalize(candidates, self._data, **options)

    def report(self, candidates: Any, path: str | Path, **options: Any) -> Path:
        """Write one self-contained HTML page; the options are those of `xpdeval.report`."""
        from xpdeval.reporting.report import report

        return report(candidates, self._data, path, **options)

    @property
    def plot(self) -> DataPlots:
        """Plots of candidates against this data, such as `.plot.solutions(candidates)`."""
        from xpdeval.reporting.plot.data_plots import DataPlots

        return DataPlots(self._data)

    def properties(self, *, bc: Any = "auto", time_unit: TimeUnit | None = None) -> pd.DataFrame:
        """Which conservation laws and symmetries the observations themselves support."""
        from xpdeval.evaluation.properties import properties

        return properties(self._data, bc=bc, time_unit=time_unit)

    def patterns(self, *, bc: Any = "auto", time_unit: TimeUnit | None = None) -> pd.DataFrame:
        """Each frame's wavelength, order and orientation, and whether it is of holes or bumps."""
        from xpdeval.evaluation.patterns import patterns

        return patterns(self._data, bc=bc, time_unit=time_unit)

    def describe(self, *, time_unit: TimeUnit | None = None) -> pd.DataFrame:
        """What was understood of this data: axes, units, seams, gaps, noise and resolution."""
        from xpdeval.fields.describe import describe

        return describe(self._data, time_unit=time_unit)

    def level(self, *, degree: int = 2, width: float | None = None) -> Labelled:
        """Take off each frame's background: a polynomial, or a blur of this `width`."""
        from xpdeval.fields.preparation import level

        return level(self._data, degree=degree, width=width)

    def normalize(self, *, robust: bool = False) -> Labelled:
        """Give every frame a mean of 0 and a spread of 1; `robust` uses medians."""
        from xpdeval.fields.preparation import normalize

        return normalize(self._data, robust=robust)

    def register(
        self, *, to: str = "previous", variable: str | None = None, crop: bool = True
    ) -> Labelled:
        """Undo the drift between frames, to a fraction of a pixel."""
        from xpdeval.fields.preparation import register

        return register(self._data, to=to, variable=variable, crop=crop)

    def denoise(self, *, noise: float | None = None) -> Labelled:
        """Filter out white noise of this standard deviation, which by default is estimated."""
        from xpdeval.fields.preparation import denoise

        return denoise(self._data, noise=noise)

    def mask(self, where: Any) -> Labelled:
        """Mark the points `where`, or "debris", as missing, for every metric to leave out."""
        from xpdeval.fields.preparation import mask

        return mask(self._data, where)

    def regrid(self, like: Data, *, method: str = "cubic", time: bool = True) -> Labelled:
        """Interpolate onto the grid of `like` and, unless `time` is False, onto its times."""
        from xpdeval.fields.preparation import regrid

        return regrid(self._data, like, method=method, time=time)

    def __getattr__(self, name: str) -> Callable[..., pd.DataFrame]:
        if name.startswith("_"):
            raise AttributeError(name)
        from xpdeval.metrics.catalogue import definition

        try:
            return _method(definition(name), self._data)
        except ValueError as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> list[str]:
        from xpdeval.metrics.catalogue import definitions

        return sorted({*super().__dir__(), *definitions()})


def _method(definition: Definition, data: Data) -> Callable[..., pd.DataFrame]:
    """`evaluate` for one metric, with its parameters beside `evaluate`'s own options."""
    from xpdeval.evaluation.evaluate import evaluate
    from xpdeval.metrics.catalogue import metric

    shared = inspect.signature(evaluate).parameters
    options = [p for p in shared.values() if p.kind is p.KEYWORD_ONLY and p.name != "metrics"]
    others = [option for option in options if option.name not in definition.parameters]

    def method(candidates: Any, **given: Any) -> pd.DataFrame:
        passed = {option.name: given.pop(option.name) for option in others if option.name in given}
        return evaluate(candidates, data, metrics=metric(definition.name, **given), **passed)

    arguments = [shared["candidates"], *definition.parameters.values(), *others]
    method.__name__ = method.__qualname__ = definition.name
    method.__doc__ = f"{definition.doc}\n\nIt takes `evaluate`'s options, and returns its table."
    method.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
    return method
