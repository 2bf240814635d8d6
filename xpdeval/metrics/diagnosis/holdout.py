"""Cross-validation in weak form: a law's terms are refitted on one part, and scored on another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.terms import Law
from xpdeval.metrics.diagnosis.fits import FAILING, PASSING, Diagnosis, regression
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.observations import Observations
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.record import record_sample
from xpdeval.study.residuals.subsets import NEGLIGIBLE_MISFIT, Subsets
from xpdeval.study.result import NoValue, Result, Undefined

_HELD_OUT = 1 / 3
# Unit columns that are dependent to within this keep their stated coefficients.
_DEPENDENT = 1e-5


@dataclass(frozen=True)
class _HeldOutError:
    """Sums of squares over the held-out part."""

    squared: float
    floor: float
    spread: float

    @property
    def missed(self) -> float:
        """What is left once floor and uncertainty are allowed for, as a verdict does."""
        return self.squared - 1.1 * self.floor - 2 * self.spread


@register_metric(question="Q4", better="lower", suites=("default",))
def holdout_error(diagnosis: Diagnosis, *, split: str | None = None) -> Iterator[Result]:
    r"""The weak residual on one part of the data, of the candidate's terms refitted on the rest.

    .. math:: \sum_{j \in B} \langle\phi_j, u_t - \textstyle\sum_i c_i^A \theta_i\rangle^2
        / \sum_{j \in B} \langle\phi_j, u_t\rangle^2

    0 is perfect, and ``u_t = 0`` scores 1. B is the last third of the times (``split="time"``), of
    the members (``"members"``) or of a space dim that `split` names, and A the rest. By default
    there is a row for time, and one for members if there are several. The floor allows for the
    noise in the refitted coefficients. This tests the form; where the stated coefficients miss B,
    the row has the caveat `stated_error`. It is taken on a bounded sample of all members and times,
    so every cell of `by` has one value.
    """
    data = diagnosis.case.data
    splits = ["members", "time", *data.field.space]
    if split not in (None, *splits):
        raise ValueError(f"split cannot be {split!r}. Choose from: {', '.join(splits)}.")
    for name in [split] if split else ["time", "members"][: 1 + (data.field.n_members > 1)]:
        try:
            yield _row(diagnosis, splits.index(name), name)
        except NoValue as why:
            yield Result(math.nan, math.nan, None, why.status, str(why), {"split": name})


def _row(diagnosis: Diagnosis, axis: int, name: str) -> Result:
    """A system's laws count alike, whatever the units of their fields."""
    found = [_errors(diagnosis, law, axis) for law in diagnosis.laws]
    refitted, stated = (
        _HeldOutError(*np.mean([list(vars(error).values()) for error in errors], axis=0))
        for errors in zip(*found, strict=True)
    )
    missed = stated.missed
    drowned = refitted.floor > max(FAILING, refitted.squared / 3)
    return Result(
        refitted.squared,
        refitted.spread,
        floor=refitted.floor,
        status="unresolved" if drowned else "ok",
        note="the error on that part is mostly noise or differencing error" * bool(drowned),
        tags={"split": name},
        caveats=(Caveat(Code.STATED_ERROR, missed),) if missed > NEGLIGIBLE_MISFIT else (),
    )


def _errors(diagnosis: Diagnosis, law: Law, axis: int) -> tuple[_HeldOutError, _HeldOutError]:
    """With refitted coefficients, and with the stated ones."""
    data = diagnosis.case.data
    table = regression(data, law, aliasing=diagnosis.aliasing(law))
    fitted, held = _parts(data, table, axis)
    stated = table.stated(law.rhs)
    if fitted.sum() <= len(stated.subset):
        raise Undefined("the data is too short there to refit on one part and test on another")
    energy = _squared(table.values[0, held, 0])
    if energy < NEGLIGIBLE_MISFIT**2:
        raise Undefined("the data does not change in time on the held-out part")
    design = table.values[:, :, list(stated.subset)]
    inverse = np.linalg.pinv(design[0, fitted], rcond=_DEPENDENT)
    before = table.values @ stated.weights
    after = before - design @ (inverse @ before[0, fitted])
    # What each draw of noise, and the quadrature's error, would do through the coefficients.
    carried = (design[0, held] @ (inverse @ after[1:, fitted].T)).T
    # Noise in the terms shrinks their coefficients, by this much.
    pull = np.einsum("dri,dr->i", design[1:-1, fitted].conj(), after[1:-1, fitted])
    shrunk = design[0, held] @ (inverse @ (inverse.conj().T @ pull)) / max(table.draws, 1)
    loose = _squared(carried[:-1]) / max(table.draws, 1) + _squared(carried[-1]) + _squared(shrunk)
    scale = math.sqrt(energy)
    refitted = _error(table, after[:, held] / scale, loose / energy)
    unchanged = _error(table, before[:, held] / scale, 0.0)
    if max(table.misfit(stated), unchanged.missed) < PASSING:
        # One set of coefficients fits both parts, so the rest is the refit's own error.
        spread = max(refitted.spread, refitted.squared - unchanged.squared)
        refitted = replace(refitted, spread=spread)
    return refitted, unchanged


def _error(table: Subsets, residuals: np.ndarray, loose: float) -> _HeldOutError:
    """`loose` is what errors in the coefficients add: few values, which scatter by their size."""
    squared, error = _squared(residuals[0]), max(_squared(residuals[-1]), table.aliasing)
    noise = _squared(residuals[1:-1]) / max(table.draws, 1)
    size = max(residuals.shape[1] * table.independence, 1.0)
    floor = noise + error + loose
    misfit = max(squared - floor, 0.0)
    variance = noise**2 * (3 / size + table.doubt**2) + 4 * misfit * noise / size
    systematic = error + 2 * math.sqrt(misfit * error)
    return _HeldOutError(squared, floor, math.sqrt(variance) + systematic + 2 * loose)


def _parts(data: Observations, table: Subsets, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit, which end before the middle of any that is held out; and those."""
    places = table.places[axis]
    distinct = np.unique(places)
    first_held = distinct[-max(round(_HELD_OUT * len(distinct)), 1)]
    if not axis:
        return places < first_held, places >= first_held
    basis = record_sample(data).basis.axes[axis - 1]
    middle = (basis.first[first_held] + basis.last[first_held]) / 2
    return basis.last[places] <= middle, places >= first_held


def _squared(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real)
