"""The caveats and notes that a row owes to the data, whatever its metric."""

from __future__ import annotations

from collections.abc import Iterator

from xpdeval.evaluation.data_error import allow_for_terminal_value
from xpdeval.evaluation.edges import contradicted_wall
from xpdeval.evaluation.rows import Rows
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.driven_walls import edge_flattery

#: By metric, the power of the field that it divides by.
_POWERS = {"nmse": 2, "segment_nmse": 2, "nmae": 1}
# They add up coefficients whose units differ.
_SUMS_OF_COEFFICIENTS = ("coef_l1", "coef_l2")
# In amplitude: a mean this far beyond the variation hides a factor of ten in a squared error.
_LARGE_MEAN = 10**0.5
_ABOVE_NOISE = 3.0
# Of the noise's variance. No estimate of that from `_FEWEST_POINTS` is this far off.
_CLEARLY_BELOW = 0.5
_FEWEST_POINTS = 100


def add_circumstances(rows: Rows, case: Case) -> None:
    rows.add_note(case.candidate.note)
    if rows.metric in _SUMS_OF_COEFFICIENTS:
        rows.add_caveat(Caveat(Code.HAS_UNITS))
    allow_for_terminal_value(rows, case)
    if not case.usage.data:
        return
    study, data = case.study, case.data
    if case.usage.run and case.equation is not None and (run := study.run(case.candidate)):
        for note in (
            run.note,
            data.boundary.note,
            contradicted_wall(data, case.equation.variables),
        ):
            rows.add_note(note)
    if not data.options.paper and (study.equations or data.probe.noisy):
        rows.add_note(data.noise_note)
        if data.probe.hidden_noise:
            rows.add_caveat(Caveat(Code.HIDDEN_NOISE))
    for caveat in _caveats(rows, case):
        rows.add_caveat(caveat)


def _caveats(rows: Rows, case: Case) -> Iterator[Caveat]:
    data = case.data
    if case.equation is None:
        yield from _copied_noise(case) if case.usage.run else ()
    if rows.metric in _POWERS and not data.options.paper:
        size, variation, noise = (
            sum(levels[name] ** 2 for name in case.variables) ** 0.5
            for levels in (data.probe.rms, data.probe.std, data.probe.noise)
        )
        if size / _LARGE_MEAN > variation > max(_ABOVE_NOISE * noise, 1e-13 * size):
            yield Caveat(Code.LARGE_MEAN, (size / variation) ** _POWERS[rows.metric])
    driven = rows.tags.get("bc") == "data" and rows.metric in (*_POWERS, "nmse_centered")
    driven = driven and not data.no_trajectory
    if driven and (factor := edge_flattery(data, case.variables, rows.metric not in _POWERS)):
        yield Caveat(Code.EDGES_EXPLAIN, factor ** (_POWERS.get(rows.metric, 2) / 2))
    if spikes := sum(data.spikes.get(name, 0) for name in case.variables):
        yield Caveat(Code.SPIKES, spikes)
    missing = sum(data.missing[name] for name in case.variables) - spikes
    # Images that are scored one by one mostly lack what lies outside their frames.
    if missing > 0 and not (data.images and data.no_trajectory):
        yield Caveat(Code.MISSING_VALUES, missing)
    if data.training:
        yield Caveat(Code.HELD_OUT)


def _copied_noise(case: Case) -> Iterator[Caveat]:
    """A prediction closer to the data than its clean signal is. `expected` holds chaos too."""
    run, levels = case.study.run(case.candidate), case.data.noise
    for name in (name for name in run.variables if levels[name]) if run and not run.failure else ():
        assert run is not None
        count, squared = (run.track(kind, [name]).sum() for kind in ("count", "squared"))
        noise = (run.track("count", [name]) * case.data.noise_variance(name)).sum()
        sound = count >= _FEWEST_POINTS and not run.track("failed", [name]).any()
        if sound and squared < _CLEARLY_BELOW * noise:
            yield Caveat(Code.COPIES_NOISE, squared / noise)
            return
