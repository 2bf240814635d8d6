"""A model's ensemble at one set of constants, held against frames that are no trajectory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from xpdeval.equation import Equation
from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.metrics.patterns import snapshots
from xpdeval.metrics.patterns.ensemble import Sampling
from xpdeval.metrics.patterns.scale_fit import (
    MORPHOLOGY_WEIGHT,
    ScaleFit,
    fit_scales,
    fitted_scales,
)
from xpdeval.numerics.spectra.morphology import SHARES
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.observations import Observations
from xpdeval.study.result import Undefined
from xpdeval.study.study import Candidate, Study

# Every trial starts from the same noise, so two runs are enough to tell trials apart.
_SAMPLING = Sampling(members=2, roughness=0.01, wavelengths=None)
_WEIGHTS = {
    fs.Distance("power", fs.spectrum_gap): 1.0,
    fs.Distance("quantiles", fs.quantile_gap): 1.0,
    fs.Distance("morphology", fs.morphology_gap): MORPHOLOGY_WEIGHT,
}
_STRETCHES = np.exp(0.005 * np.sinh(np.linspace(-5, 5, 15)))


@dataclass(frozen=True, eq=False)
class PatternTrial:
    """`costs` has each frame's weighted squared distance, and `floor` what sampling gives one.

    `slices` has, by scale, values of it and the total cost at each. `flaw` says why the runs earn
    nothing, and a trial that is not `decided` is one that the solver gave up on.
    """

    costs: np.ndarray
    flaw: str = ""
    decided: bool = True
    floor: float = math.nan
    scales: Mapping[str, float] = field(default_factory=dict)
    slices: Mapping[str, np.ndarray] = field(default_factory=dict)
    statistics: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    @property
    def variance(self) -> float:
        """Of one frame's distance: its sampling error, or the misfit if that is larger."""
        return float(np.fmax(self.floor, self.costs.mean()))


def pattern_trial(equation: Equation, data: Observations) -> PatternTrial:
    """The equation is in the data's units, but for the scales that are fitted."""
    candidate, never = Candidate("", equation, equation), np.full(1, np.inf)
    case = Case(candidate, Study((candidate,), None, data, data.options), candidate.variables)
    try:
        fit = fit_scales(case, _SAMPLING)
    except Undefined as reason:
        return PatternTrial(never, str(reason))
    failure = fit.ensemble.failure
    if failure and (failure.status == "diverged" or not fit.formed or math.isinf(fit.misfit())):
        why = f"its runs form no pattern that lasts ({failure.note})"
        return PatternTrial(never, why, decided=failure.status == "diverged")
    if not fit.formed:
        return PatternTrial(never, str(Caveat(Code.NO_PATTERN)))
    costs, floor, flaw = [], 0.0, ""
    for name, frames in fit.observed.items():
        own, one, squares = (
            replace(fit, observed={name: frames}),
            replace(case, variables=(name,)),
            [],
        )
        for distance, weight in _WEIGHTS.items():
            if np.isfinite(gaps := own.gaps(distance.part)).any():
                squares.append(np.nan_to_num(weight * np.array(gaps)) ** 2)
                least = np.nan_to_num(snapshots.scores(one, distance, _SAMPLING)[0].floor)
                floor += (weight * least) ** 2 / len(fit.observed)
        costs += [np.sum(squares, axis=0)] if squares else []
    for caveat in snapshots.caveats(case, "morphology", _SAMPLING, 0.0):
        flaw = str(caveat) if caveat.code is Code.LIKE_NOISE else flaw
    scales, every = fitted_scales(case, _SAMPLING), np.concatenate(costs or [never])
    slices = _slices(fit, data, float(every.sum()))
    return PatternTrial(every, flaw, True, floor, scales, slices, _statistics(fit, data))


def _slices(fit: ScaleFit, data: Observations, cost: float) -> dict[str, np.ndarray]:
    """Another length or time needs no other run."""
    found = {}
    if (dim := data.field.space[0]) in data.fitted:
        # Only the spectrum sees the length, so the shapes' misfit must not widen its interval.
        lengths, least = fit.length * _STRETCHES, fit.misfit(shapes=False)
        misfits = [replace(fit, length=length).misfit(shapes=False) for length in lengths]
        found[dim] = np.array([lengths, cost / least * np.array(misfits)])
    if "t" in data.fitted:
        others = [replace(fit, time=fit.elapsed[-1] / end) for end in fit.ensemble.times[:0:-1]]
        misfits = [other.misfit() if other.formed else math.inf for other in others]
        found["t"] = np.array([[o.time for o in others], cost / fit.misfit() * np.array(misfits)])
    return found


def _statistics(fit: ScaleFit, data: Observations) -> pd.DataFrame:
    """What was matched, frame by frame."""
    tables = []
    for name, frames in fit.observed.items():
        for seen in frames:
            ours, theirs = fit.seen(name, fit.simulated(name, seen.frame), seen.whole, "power")
            spectra = [
                np.interp(theirs.wavenumbers, s.wavenumbers, np.cumsum(s.power - s.noise_power))
                for s in (theirs, ours)
            ]
            curves = {"spectrum": (theirs.wavenumbers, *np.divide(spectra, theirs.variance))}
            if np.isfinite(theirs.morphology).all():
                runs = fit.simulated(name, seen.frame, "morphology")
                pair = np.array(
                    [theirs.morphology, fit.seen(name, runs, theirs, "morphology")[0].morphology]
                )
                halves = zip(("euler", "boundary"), np.split(pair, 2, axis=1), strict=True)
                curves |= {statistic: (SHARES, *half) for statistic, half in halves}
            place = {"variable": name, "member": seen.member, "t": data.field.times[seen.frame]}
            for statistic, (at, observed, predicted) in curves.items():
                columns = {"at": at, "observed": observed, "predicted": predicted}
                tables.append(pd.DataFrame({**place, "statistic": statistic, **columns}))
    return pd.concat(tables, ignore_index=True)
