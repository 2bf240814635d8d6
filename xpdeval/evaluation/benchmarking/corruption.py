"""The data as a method gets it: subsampled, with noise, and with no word of its law."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xpdeval.evaluation.benchmarking.problem import BenchmarkProblem
from xpdeval.fields.coordinates import canonical_name

KINDS = ("additive", "multiplicative")
# Any other attribute, such as the `equation` that `simulate` leaves, might give the law away.
_HARMLESS = ("units", "cell_centred")


@dataclass(frozen=True)
class Corruption:
    """`strides` keeps every n-th point, by dim."""

    kind: str = KINDS[0]
    strides: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, kind: str, subsample: int | Mapping[str, int] | None) -> Corruption:
        if kind not in KINDS:
            raise ValueError(f"noise_kind must be {' or '.join(map(repr, KINDS))}, not {kind!r}.")
        given = 1 if subsample is None else subsample
        strides = given if isinstance(given, Mapping) else dict.fromkeys("txyz", given)
        if not all(isinstance(n, int | np.integer) and n > 0 for n in strides.values()):
            raise ValueError(
                f'subsample= takes a whole stride, or one by dim as in {{"t": 2}}: {subsample!r}.'
            )
        return cls(kind, tuple(sorted((dim, int(n)) for dim, n in strides.items() if n > 1)))

    def applied(
        self, problem: BenchmarkProblem, level: float, seed: int
    ) -> xr.DataArray | xr.Dataset:
        """A copy, whose noise follows from the problem's name, the level and the seed alone."""
        strides, data = dict(self.strides), problem.data
        steps = {d: strides.get(str(d), strides.get(canonical_name(d) or "", 1)) for d in data.dims}
        data = data.isel({dim: slice(None, None, n) for dim, n in steps.items()}).copy(deep=True)
        key = zlib.crc32(f"{problem.name} {level!r}".encode())
        rng, lone = np.random.default_rng([seed, key]), isinstance(data, xr.DataArray)
        for field in [data] if lone else data.data_vars.values():
            # A coefficient that is given is no measurement.
            if level and any(canonical_name(dim) == "t" for dim in field.dims):
                field.variable.data = self._noisy(np.asarray(field), level, rng)
        parts = [data, *data.coords.values(), *([] if lone else data.data_vars.values())]
        for part in parts:
            part.attrs = {name: part.attrs[name] for name in _HARMLESS if name in part.attrs}
            part.encoding = {}
        return data

    def _noisy(self, values: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        draw = rng.standard_normal(values.shape)
        if np.iscomplexobj(values):
            draw = (draw + 1j * rng.standard_normal(values.shape)) / np.sqrt(2)
        return values + level * draw * (np.nanstd(values) if self.kind == "additive" else values)
