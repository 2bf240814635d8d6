"""`benchmark`: every method on every problem, at every level of noise and seed."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
import numbers
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._progress import progress
from xpdeval._version import __version__
from xpdeval.evaluation.benchmarking import catalogue
from xpdeval.evaluation.benchmarking.attempt import Attempt, Method, attempt
from xpdeval.evaluation.benchmarking.corruption import Corruption
from xpdeval.evaluation.benchmarking.isolation import Isolated
from xpdeval.evaluation.benchmarking.problem import BenchmarkProblem
from xpdeval.evaluation.benchmarking.scoring import METRICS, ProblemScorer, Records
from xpdeval.evaluation.benchmarking.store import TrialStore
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.metrics.catalogue import select

# How often a trial is sent again after Dask has given it up for the workers that died under it.
_RESUBMISSIONS = 2
# On a worker, by study and thread: starting one takes longer than most trials.
_PROCESSES: dict[str, dict[int, Isolated]] = {}


class _TrialKey(NamedTuple):
    problem: str
    noise: float
    seed: int
    candidate: str


@dataclass(frozen=True)
class _Protocol:
    """What all trials share."""

    methods: Mapping[str, Method]
    corruption: Corruption
    timeout: float | None
    isolate: bool

    def run(self, scorer: ProblemScorer, trial: _TrialKey, process: Isolated) -> Attempt:
        data = self.corruption.applied(scorer.problem, trial.noise, trial.seed)
        offered = {"problem": trial.problem, "seed": trial.seed}
        where = process if self.isolate else None
        method = self.methods[trial.candidate]
        return attempt(method, data, offered, scorer.reading, where, self.timeout)


def benchmark(
    methods: Mapping[str, Method] | Sequence[Method] | Method,
    problems: Any = None,
    *,
    noise_levels: float | Iterable[float] = (0, 0.01, 0.1),
    seeds: int | Iterable[int] = 5,
    noise_kind: str = "additive",
    subsample: int | Mapping[str, int] | None = None,
    metrics: Any = METRICS,
    timeout: float | None = None,
    path: str | os.PathLike[str] | None = None,
    isolate: bool = True,
) -> pd.DataFrame:
    """Give every method the same noisy data, and score what it finds on the clean.

    A method that raises, crashes, runs out of time or returns no readable equation gets rows that
    say so. Trials run on the Dask cluster, if there is a client. `summarize` reads the table.

    Parameters
    ----------
    methods
        A dict by name, a list or one. Each is a `Program`, or a callable from a field to anything
        that `Equation` takes. If it has parameters named `problem` or `seed`, it is given them.
    problems
        Names from `problems()`, by default all; or a dict by name of ``(data, truth)``, which a
        third item may follow: runs from other starts.
    noise_levels
        Shares of each field's standard deviation or, if multiplicative, of each value.
    seeds
        How many draws of the noise, or their seeds.
    noise_kind
        ``"additive"`` or ``"multiplicative"``.
    subsample
        Methods see every n-th point along every axis, or by dim as in ``{"t": 4}``.
    metrics
        As for `evaluate`.
    timeout
        The seconds that a method may take for one trial.
    path
        A file in which each finished trial is stored, so that a second call resumes. A method is
        known by its name: after changing its code, give it another.
    isolate
        Whether methods run in a process of their own, where a hard crash or a timeout costs only
        the trial. With False they run in this one, where a debugger and their side effects reach.

    Returns
    -------
    The table of `evaluate`, in which `candidate` is the method, with the columns `problem`,
    `noise`, `seed`, `equation` and `seconds`. Rows of held-out runs have a `scenario` and `case`.

    Examples
    --------
    >>> x, t = np.arange(32) * np.pi / 16, np.linspace(0, 1, 11)
    >>> u = xr.DataArray(np.outer(np.exp(-t), np.sin(x)), coords={"t": t, "x": x})
    >>> methods = {"lucky": lambda u: "u_t = u_xx", "broken": lambda u: 1 / 0}
    >>> table = benchmark(methods, {"heat": (u, "u_t = u_xx")}, noise_levels=0.1, seeds=1)
    >>> table.query("metric == 'tpr'")[["candidate", "value", "status"]].values.tolist()
    [['lucky', 1.0, 'ok'], ['broken', nan, 'undefined']]
    """
    protocol = _Protocol(_named(methods), Corruption.of(noise_kind, subsample), timeout, isolate)
    _check(protocol)
    chosen, levels, draws = select(metrics), _levels(noise_levels), _seeds(seeds)
    labels = [metric.label() for metric in chosen]
    with contextlib.closing(TrialStore(path)) as store:
        scorers = {problem.name: ProblemScorer(problem, chosen) for problem in _problems(problems)}
        _check_strides(protocol.corruption, subsample, scorers.values())
        marks = {name: _fingerprint(scorer.problem) for name, scorer in scorers.items()}
        product = itertools.product(scorers, levels, draws, protocol.methods)
        trials = list(itertools.starmap(_TrialKey, product))

        def key(trial: _TrialKey) -> list[Any]:
            return [*trial, marks[trial.problem], *astuple(protocol.corruption)]

        def keep(trial: _TrialKey, found: Attempt, rows: Records | None) -> None:
            store.put(key(trial), {"attempt": asdict(found), "metrics": labels, "rows": rows})

        waiting: dict[_TrialKey, Attempt | None] = {}
        for trial in trials:
            found = Attempt(**kept["attempt"]) if (kept := store.get(key(trial))) else None
            if found is None or found.limit not in (None, timeout):
                waiting[trial] = None
            elif not kept["rows"] or kept["metrics"] != labels:
                waiting[trial] = found
        for name in dict.fromkeys(trial.problem for trial in waiting):
            if not scorers[name].problem.version:
                scorers[name].check()
        with progress(total=len(waiting), description="Trials") as bar:
            for trial, found, rows in _finished(protocol, scorers, waiting):
                keep(trial, found, rows)
                bar.update(rows is not None)
        table = _table({trial: store.get(key(trial)) for trial in trials})
    versions = {scorer.problem.version for scorer in scorers.values()} - {""}
    table.attrs = {"version": __version__, "problem_set": next(iter(versions), None)}
    table.attrs |= {"noise_kind": noise_kind, "subsample": dict(protocol.corruption.strides)}
    return table


def _finished(
    protocol: _Protocol,
    scorers: Mapping[str, ProblemScorer],
    waiting: Mapping[_TrialKey, Attempt | None],
) -> Iterator[tuple[_TrialKey, Attempt, Records | None]]:
    """A method's result comes first without its rows, so that it is kept even if they never are."""
    if client := _client():
        yield from _on_cluster(client, protocol, scorers, waiting)
        return
    with contextlib.closing(Isolated()) as process:
        for trial, found in waiting.items():
            found = found or protocol.run(scorers[trial.problem], trial, process)
            yield trial, found, None
            yield trial, found, scorers[trial.problem].rows(found)


def _client() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()
    return None


def _on_cluster(
    client: Any,
    protocol: _Protocol,
    scorers: Mapping[str, ProblemScorer],
    waiting: Mapping[_TrialKey, Attempt | None],
) -> Iterator[tuple[_TrialKey, Attempt, Records]]:
    from distributed import KilledWorker, as_completed

    # Not scattered: the scheduler can make a task's result again when its worker is lost.
    names = {trial.problem for trial in waiting}
    held = {name: client.submit(_itself, scorers[name], pure=False) for name in names}
    running, tries, study = as_completed(), {}, uuid.uuid4().hex

    def submit(trial: _TrialKey, count: int) -> None:
        arguments = study, protocol, held[trial.problem], tuple(trial), waiting[trial]
        running.add(future := client.submit(_whole_trial, *arguments, pure=False))
        tries[future] = trial, count

    try:
        for trial in waiting:
            submit(trial, 0)
        for future in running:
            trial, count = tries.pop(future)
            if isinstance(future.exception(), KilledWorker) and count < _RESUBMISSIONS:
                submit(trial, count + 1)
            else:
                attempt, rows = future.result()
                yield trial, attempt, rows
    finally:
        client.cancel(list(tries))
        client.run(_release, study, on_error="ignore")


def _itself(scorer: ProblemScorer) -> ProblemScorer:
    return scorer


def _whole_trial(
    study: str,
    protocol: _Protocol,
    scorer: ProblemScorer,
    trial: tuple[Any, ...],
    found: Attempt | None,
) -> tuple[Attempt, Records]:
    process = _PROCESSES.setdefault(study, {}).setdefault(threading.get_ident(), Isolated())
    found = found or protocol.run(scorer, _TrialKey(*trial), process)
    return found, scorer.rows(found)


def _release(study: str) -> None:
    for process in _PROCESSES.pop(study, {}).values():
        process.close()


def _table(stored: Mapping[_TrialKey, Any]) -> pd.DataFrame:
    extra = ["problem", "noise", "seed", "equation", "seconds"]
    rows = [
        row | trial._asdict() | {name: kept["attempt"][name] for name in extra[-2:]}
        for trial, kept in stored.items()
        for row in kept["rows"]
    ]
    scenarios = ["scenario", "case"] * any("scenario" in row for row in rows)
    return pd.DataFrame(rows, columns=[*COLUMNS, *extra, *scenarios])


def _named(methods: Any) -> dict[str, Method]:
    if not isinstance(methods, Mapping):
        listed = list(methods) if isinstance(methods, list | tuple) else [methods]
        methods = {getattr(method, "__name__", None) or str(method): method for method in listed}
        if len(methods) < len(listed):
            raise ValueError("Two methods have one name. Pass a dict by name.")
    if not methods or not all(map(callable, methods.values())):
        raise TypeError(
            "methods= takes functions from a field to an equation, in a dict by name. For "
            "equations that are found already, use evaluate."
        )
    return {str(name): method for name, method in methods.items()}


def _check(protocol: _Protocol) -> None:
    if (timeout := protocol.timeout) is not None:
        if not (isinstance(timeout, numbers.Real) and 0 < float(timeout) < math.inf):
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if not protocol.isolate:
            raise ValueError("A timeout needs a process that can be ended: leave isolate on.")
    for name, method in protocol.methods.items() if protocol.isolate else ():
        try:
            cloudpickle.dumps(method)
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(
                f"{name!r} cannot be sent to a process of its own ({error}). Make what it holds "
                "inside the function, or pass isolate=False."
            ) from None


def _check_strides(corruption: Corruption, asked: Any, scorers: Iterable[ProblemScorer]) -> None:
    dims = {"t", "x", "y", "z"}.union(*(scorer.problem.data.dims for scorer in scorers))
    if isinstance(asked, Mapping) and (stray := dict(corruption.strides).keys() - dims):
        raise ValueError(f"subsample= names {min(stray)!r}, which is a dim of no problem.")


def _distinct(given: Any, valid: Callable[[Any], bool], advice: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) else [given]
    if not items or not all(map(valid, items)):
        raise ValueError(f"{advice}, not {given!r}.")
    return list(dict.fromkeys(items))


def _levels(given: Any) -> list[float]:
    def valid(level: Any) -> bool:
        return isinstance(level, numbers.Real) and 0 <= float(level) < math.inf

    return list(map(float, _distinct(given, valid, "noise_levels takes shares, as in [0, 0.1]")))


def _seeds(given: Any) -> list[int]:
    def valid(seed: Any) -> bool:
        return isinstance(seed, numbers.Integral) and int(seed) >= 0

    seeds = range(given) if valid(given) else given
    return list(map(int, _distinct(seeds, valid, "seeds takes a count, or whole numbers")))


def _problems(given: Any) -> Iterator[BenchmarkProblem]:
    if isinstance(given, Mapping):
        for name, parts in given.items():
            sound = isinstance(parts, tuple | list) and len(parts) in (2, 3)
            if not (sound and isinstance(parts[0], xr.DataArray | xr.Dataset)):
                raise TypeError(f"The problem {name!r} must be (data, truth), with data a field.")
            yield BenchmarkProblem(str(name), parts[0].compute(), parts[1], "auto", *parts[2:])
        if given:
            return
    names = given["problem"] if isinstance(given, pd.DataFrame) else given
    names = catalogue.NAMES if names is None else [names] if isinstance(names, str) else names
    names = _distinct(names, lambda name: isinstance(name, str), "problems= takes names, or a dict")
    with progress(total=len(names), description="Problems") as bar:
        for name in names:
            yield catalogue.load(name)
            bar.update()


def _fingerprint(problem: BenchmarkProblem) -> str:
    """A user's data or truth may change under one name, and stored trials must not outlive that."""
    if problem.version:
        return problem.version
    digest = hashlib.sha256(str(problem.truth).encode())
    for data in filter(lambda part: part is not None, (problem.data, problem.held_out)):
        assert data is not None
        whole = data.to_dataset(name="") if isinstance(data, xr.DataArray) else data
        for name, variable in whole.variables.items():
            digest.update(f"{name}{variable.dims}".encode())
            digest.update(pd.util.hash_array(np.ravel(variable.values)).tobytes())
    return digest.hexdigest()
