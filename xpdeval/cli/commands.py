"""One function per command. Its docstring is its line in --help."""

from __future__ import annotations

import gc
import sys
from argparse import Namespace
from typing import Any

import numpy as np
import xarray as xr

import xpdeval as xe
from xpdeval.cli import inputs, terminal, trials, values
from xpdeval.fields.tidy import CHUNK_BYTES, EAGER_BYTES


def evaluate(arguments: Namespace) -> None:
    """Score candidate equations against data, a true equation, or both."""
    from xpdeval.reporting.escaping import csv_text, write_csv

    if arguments.output not in (None, "-"):
        inputs.check_output(arguments, (".csv", ".tsv"))
    data = inputs.data(arguments)
    table = xe.evaluate(inputs.candidates(arguments, data), data, **inputs.scoring(arguments, data))
    if arguments.output is None:
        # Of a few scores asked for by name, a verdict could say little but "untested".
        if "default" in (values.metrics(arguments.metrics) or ["default"]):
            print(xe.verdict(table), end="\n\n")
        print(terminal.results(table))
    elif arguments.output == "-":
        sys.stdout.write(csv_text(table))
    else:
        write_csv(table, arguments.output)
        statuses = ", ".join(f"{n} {word}" for word, n in table["status"].value_counts().items())
        print(f"Wrote {arguments.output}: {len(table)} rows ({statuses}).")


def report(arguments: Namespace) -> None:
    """Score candidates, and write the verdicts and plots as one HTML page."""
    inputs.check_output(arguments, (".html", ".htm"))
    judging = {"expect": values.expectations(arguments.expect), "generalize": arguments.generalize}
    data = inputs.data(arguments)
    candidates = inputs.candidates(arguments, data)
    xe.report(candidates, data, arguments.output, **judging, **inputs.scoring(arguments, data))
    print(f"Wrote {arguments.output}.")


def fit(arguments: Namespace) -> None:
    """Fit the constants of models to data, and say which model the data prefers."""
    from xpdeval.reporting.escaping import csv_text, write_csv

    tables, piped = (".csv", ".tsv"), arguments.output == "-"
    kinds = {"output": (*tables, ".tex"), "comparison": tables, "report": (".html", ".htm")}
    paths = inputs.outputs(arguments, kinds)
    data = inputs.data(arguments)
    assert data is not None
    found = xe.fit(inputs.models(arguments), data, **inputs.fitting(arguments))
    sys.stdout.write(csv_text(found.constants) if piped else f"{found}\n" + "\n" * bool(paths))
    for option, path in paths.items():
        if option == "report":
            xe.report(found, data, path)
        elif path.lower().endswith(".tex"):
            found.to_latex(path)
        else:
            write_csv(found.constants if option == "output" else found.comparison, path)
        print(f"Wrote {path}.", file=sys.stderr if piped else sys.stdout, flush=True)


def benchmark(arguments: Namespace) -> None:
    """Compare discovery methods on built-in problems, over levels of noise and seeds."""
    from xpdeval.reporting.escaping import csv_text, write_csv

    if arguments.list:
        print(terminal.frame(xe.problems()[["problem", "dims", "boundary", "equation"]]))
        return
    options, by = trials.options(arguments), trials.by(arguments)
    tables, piped = (".csv", ".tsv"), arguments.output == "-"
    kinds = {"output": tables, "summary": (*tables, ".tex"), "path": ()}
    paths = inputs.outputs(arguments, kinds, trials.files_read(arguments))
    methods = trials.methods(arguments)
    with trials.cluster(arguments):
        table = xe.benchmark(methods, **options)
    # The table first: a study of hours must not be lost to anything that follows.
    if piped:
        sys.stdout.write(csv_text(table))
    elif "output" in paths:
        write_csv(table, paths["output"])
    summary = xe.summarize(table, by)
    if paths.get("summary", "").lower().endswith(".tex"):
        xe.summary_to_latex(summary, paths["summary"])
    elif "summary" in paths:
        write_csv(summary, paths["summary"])
    wrote = "\n".join(f"Wrote {path}." for option, path in paths.items() if option != "path")
    blocks = filter(None, [*terminal.methods_compared(table, summary), wrote])
    print(*blocks, sep="\n\n", file=sys.stderr if piped else sys.stdout)


def simulate(arguments: Namespace) -> None:
    """Solve an equation from the first frame of a file, or from a formula."""
    from xpdeval.fields.write import check_field_destination

    inputs.check_output(arguments)
    check_field_destination(arguments.output)
    if arguments.data and (arguments.grid or (arguments.start and arguments.times)):
        raise ValueError("Pass either DATA or --start with --grid and --times, not both.")
    options = inputs.solving(arguments)
    data = inputs.data(arguments)
    if data is None:
        data = inputs.start(arguments, options.setdefault("bc", "periodic"))
    equation, *others = inputs.candidates(arguments, data).values()
    if others:
        raise ValueError("simulate solves one equation. Join the laws of a system with ';'.")
    if arguments.times is not None:
        solution = _from_first_frame(equation, data, arguments.times, options)
    elif "t" in data.dims:
        solution = data.pdeval.simulate(equation, start=inputs.known_start(arguments), **options)
    else:
        raise ValueError("The start has no times of its own. Pass --times FIRST:LAST:STEP.")
    xe.write_field(solution, arguments.output)
    sizes = ", ".join(f"{dim}: {size}" for dim, size in solution.sizes.items())
    print(f"Wrote {arguments.output} ({sizes}).")


def _from_first_frame(
    equation: Any, data: inputs.Data, text: str, options: dict[str, Any]
) -> inputs.Data:
    from xpdeval.fields.field import check_field
    from xpdeval.fields.probe import Probe
    from xpdeval.fields.roles import with_roles

    times = values.series("--times", text)
    data = with_roles(data, equation)
    field = check_field(data, time_unit=options.pop("time_unit", None), start=True)
    if "t" in data.coords and times.size and not np.isclose(times[0], field.times[0], atol=0):
        raise ValueError(f"--times must begin at the first frame, t = {field.times[0]:.9g}.")
    if options.get("bc", "auto") == "auto":
        if walled := [dim for dim, seam in Probe(field).seams.items() if not seam.periodic]:
            raise ValueError(f"The data is not periodic in {walled[0]}. Give its walls with --bc.")
        options["bc"] = "periodic"
    first = (data.isel(t=0) if "t" in data.dims else data).drop_vars("t", errors="ignore")
    if first.nbytes * len(times) > EAGER_BYTES:
        # Small chunks, because Ctrl-C waits for the one that is being solved.
        options["chunks"] = {"t": min(256, max(1, CHUNK_BYTES // 16 // first.nbytes))}
    if isinstance(data, xr.Dataset) and "t" in data.dims:
        options["given"] = data
    return xe.simulate(equation, first, times, **options)


def describe(arguments: Namespace) -> None:
    """Say what was understood of a file: axes, units, periodicity, gaps, noise, resolution."""
    from xpdeval.fields.describe import facts

    data = inputs.data(arguments)
    assert data is not None
    table = facts(data, arguments.time_unit)
    # A sentence among the values would push every note off the screen.
    long = table["value"].map(lambda value: isinstance(value, str) and len(value) > 20)
    table.loc[long, "note"] = table["value"][long] + " " + table["note"][long]
    print(terminal.frame(table.assign(value=table["value"].mask(long, ""))))


def metrics(arguments: Namespace) -> None:
    """List the metrics, or explain those that are named."""
    from xpdeval.metrics.catalogue import select

    catalog = xe.catalog().set_index("metric", drop=False)
    chosen = select(values.metrics(arguments.names) or "all")
    if listed := [metric.definition.name for metric in chosen if not metric.named]:
        rows = catalog.loc[listed, ["question", "metric", "better", "summary"]]
        print(terminal.frame(rows.sort_values("question", kind="stable")))
    for metric in chosen:
        if metric.named:
            facts = catalog.loc[metric.definition.name].drop(["metric", "summary"])
            stated = "; ".join(f"{key}: {value}" for key, value in facts.items() if value)
            print(f"{metric.definition.name} ({stated})\n\n{metric.definition.doc}\n")


def demo(arguments: Namespace) -> None:
    """Judge two discovered Kuramoto-Sivashinsky equations on synthetic data, and write a report."""
    from xpdeval.examples import CANDIDATES, TRUTH, running_example

    inputs.check_output(arguments, (".html", ".htm"))
    # Nearly all that this short run allocates is libraries, which the collector scans in vain.
    gc.disable()
    try:
        data = running_example(points=64, frames=251, step=0.05)
        page = xe.report(CANDIDATES, data, arguments.output, truth=TRUTH)
    finally:
        gc.freeze()
        gc.enable()
    print(f"{page.verdict}\n\nThe data is synthetic, from the true law {TRUTH}.")
    for name, equation in CANDIDATES.items():
        print(f"  {name}: {equation}")
    print(f"\nWrote {arguments.output}, which has the evidence.")
