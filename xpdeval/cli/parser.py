"""The commands and their options."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from xpdeval._version import __version__
from xpdeval.cli import commands

_DATA = "a file, a folder or a quoted glob that open_field reads"
_SIGNED = ("-e", "--equation", "--truth", "--start", "--times", "--observe")
# The library's arguments that have an option, with the option's spelling where it differs.
_KEYWORDS = (
    "truth bc start noise by train dictionary format expect metrics params scales time_unit "
    "constants guess bounds fixed each observe"
)
_SPELLINGS = {"params": "param", "scales": "scale", "time_unit": "time-unit"}
# By group: the flags, the form of the value, the help and, unless it is text, the value's type.
_OPTIONS: dict[str, list[tuple]] = {
    "equations": [
        ("-e --equation", "[NAME=]EQ", "as in 'A=u_t = u_xx'", list),
        ("--equations", "FILE", "a file or folder of equations", list),
        ("--param", "NAME=VALUE", "a constant that equations name", list),
        ("--format", "TOOL", "the tool that printed the equations, where that is not plain"),
    ],
    "scoring": [
        ("--prediction", "[NAME=]FILE", "a candidate that is a field predicted elsewhere", list),
        ("--truth", "EQ", "the true equation, or a file that holds it"),
        ("--metrics", "NAME,NAME", "metrics, questions or suites: 'nmse,Q3,fmse[k_max=3]'", list),
        ("--dictionary", "TERM,TERM", "the terms that were on offer, or a file of them"),
        (
            "--noise",
            "[FIELD=]SD",
            "the noise's standard deviation, or its column's name",
            list,
        ),
        ("--protocol", "paper", "use the conventions of Mathevon et al."),
        ("--by", "DIM,DIM", "the dims to keep as columns; 'none' pools them all"),
        (
            "--start",
            "[FIELD=]START",
            "the known start: a file, a number or 'sin(x)'",
            list,
        ),
        ("--train", "DIM=PART", "leave out what was fitted, as in t=0:5", list),
        ("--scale", "NAME=SIZE", "the equation's unit in the data's, or fit", list),
        ("--seed", "N", "for everything that is drawn at random", int),
    ],
    "fitting": [
        ("-e --equation", "[NAME=]MODEL", "as in 'heat=u_t = D*u_xx'", list),
        (
            "--equations",
            "FILE",
            "a text file of one model, or a file of discovered equations",
            list,
        ),
        ("--constants", "NAME,NAME", "names that are constants, though they need not be: 'E,I'"),
        ("--guess", "NAME=VALUE", "where a constant's search starts", list),
        ("--bounds", "NAME=LOW:HIGH", "a constant's range; either end may be left out", list),
        ("--fixed", "NAME=VALUE", "a constant to hold", list),
        ("--each", "NAME=DIM", "a constant that differs along a dim of runs or sensors", list),
        ("--observe", "[SIGNAL=]TEXT", "what the instrument records, as in 'a*u + b'", list),
        ("--loss", "NAME", "for outliers: soft_l1, huber, cauchy or arctan"),
    ],
    "methods": [
        ("-m --method", "[NAME=]MODULE:FUNCTION", "a function; MODULE may be a .py file", list),
        ("--program", "NAME=COMMAND", "as in 'mine=Rscript find.R {data} {output}'", list),
        ("--data-format", "KIND", "what programs are handed: csv, nc, mat or npz"),
        ("--output-format", "SUFFIX", "the kind of file that programs write; by default txt"),
        ("--format", "TOOL", "the tool that printed a program's equation, where that is not plain"),
    ],
    "trials": [
        ("--problems", "NAME,NAME", "built-in problems; by default all", list),
        ("--noise-levels", "SHARE,SHARE", "by default 0,0.01,0.1"),
        ("--noise-kind", "KIND", "additive or multiplicative"),
        ("--subsample", "[DIM=]N", "methods see every N-th point, as in 2 or t=4,x=2"),
        ("--seeds", "N", "how many draws of the noise, by default 5; or a list of their seeds"),
        ("--metrics", "NAME,NAME", "what to score, as for evaluate", list),
        ("--timeout", "S", "the seconds that a method may take for one trial", float),
        ("--path", "FILE", "where finished trials are stored, so that a second run resumes"),
        ("--workers", "N", "run trials on this many local Dask workers", int),
        ("--scheduler", "ADDRESS", "run trials on the Dask cluster at this address"),
    ],
    "judging": [
        ("--expect", "PROPERTY[=false]", "what the physics should do, as in conserves_mass", list),
    ],
    "start and times": [
        ("--start", "[FIELD=]TEXT", "in place of DATA's first frame, as in 'sin(x)'", list),
        ("--grid", "AXIS=LOW:HIGH:POINTS", "the grid for --start", list),
        ("--times", "TIMES", "FIRST:LAST:STEP or a list; by default the data's"),
    ],
    "solving": [
        ("--bc", "[AXIS=]BC", "auto, periodic, data, neumann, 'dirichlet(1),robin(1,2,0)'", list),
        ("--scheme", "NAME", "auto, etd1, etdrk2 or etdrk4"),
        ("--dt", "STEP", "a fixed time step", float),
        ("--rtol", "ERROR", "the relative error to aim for", float),
        ("--modes", "N", "solve on this many points per axis", int),
        ("--refine", "FACTOR", "solve on this many times the data's points", float),
        ("--max-evaluations", "N", "the work budget of a run", int),
        ("--max-refine", "FACTOR", "adapt up to this many times the data's points", float),
        ("--max-seconds", "S", "a limit on the time spent solving one candidate", float),
    ],
    "reading the data": [
        ("--hint", "KEY=VALUE", "a hint for open_field", list),
        ("--time-unit", "UNIT", "the unit in which to count dates, such as h"),
    ],
}
_OPTIONS["the experiment"] = [
    option
    for option in _OPTIONS["scoring"]
    if option[0] in ("--noise", "--start", "--train", "--scale", "--seed")
]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: ="):
            message += ". Put quotes around an equation"
        raise ValueError(f"{message}. See '{self.prog} --help'.")


def attached(words: Iterable[str]) -> list[str]:
    """Join a value that starts with a minus sign to its option, or it would be read as one."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _SIGNED and word[:1] == "-" and word[:2] != "--":
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def flags_for(message: str) -> list[str]:
    """The options that stand for the library's arguments, where its advice names some.

    >>> flags_for("Pass truth=, or params={'nu': ...}.")
    ['--truth', '--param']
    """
    names = dict.fromkeys(re.findall(r"(?<![\w'-])([a-z_]+)=", message))
    flags = [f"--{_SPELLINGS.get(name, name)}" for name in names if name in _KEYWORDS.split()]
    flags += ["xpdeval metrics"] * ("catalog()" in message)
    return [flag for flag in flags if flag not in message]


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="xpdeval", description="Tells whether a discovered PDE deserves to be believed."
    )
    parser.add_argument("--version", action="version", version=f"xpdeval {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None], files: str, *groups: str) -> Callable:
        own = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        if files:
            own.add_argument("data", nargs=files, metavar="DATA", help=_DATA)
        for title in groups:
            add = own.add_argument_group(title).add_argument
            for flags, value, says, *kind in _OPTIONS[title]:
                how: dict[str, Any] = {"type": kind[0]} if kind else {}
                if kind == [list]:
                    how, says = {"action": "append", "default": []}, f"{says}; repeats"
                add(*flags.split(), metavar=value, help=says, **how)
        return own.add_argument

    output, shared = ("-o", "--output"), ("solving", "reading the data")
    scoring = ("equations", "scoring", *shared)
    add = command(commands.evaluate, "*", *scoring)
    add(*output, metavar="FILE", help="a .csv or .tsv file, or - for CSV on the terminal")
    add = command(commands.report, "+", "judging", *scoring)
    add(*output, metavar="FILE", default="report.html", help="the page")
    trial = "make the full trial of other starts, walls and horizons, or none"
    add("--generalize", action=argparse.BooleanOptionalAction, default=False, help=trial)
    add = command(commands.fit, "+", "fitting", "the experiment", *shared)
    add(*output, metavar="FILE", help="the constants: a .csv, .tsv or .tex file, or - for CSV")
    add("--comparison", metavar="FILE", help="the comparison of the models: a .csv or .tsv file")
    add("--report", metavar="FILE", help="an HTML page, with the plots")
    add = command(commands.benchmark, "", "methods", "trials")
    add("--list", action="store_true", help="list the built-in problems, and run nothing")
    add("--by", metavar="NAME,NAME", help="summarise each problem, noise or seed by itself")
    add(*output, metavar="FILE", help="the whole table: a .csv or .tsv file, or - for CSV")
    add("--summary", metavar="FILE", help="the summary: a .csv, .tsv or .tex file")
    add = command(commands.simulate, "*", "start and times", "equations", *shared)
    add(*output, metavar="FILE", required=True, help="a .nc file or a .zarr store")
    command(commands.describe, "+", "reading the data")
    add = command(commands.metrics, "")
    add("names", nargs="*", metavar="NAME", help="a metric to explain; a suite or question to list")
    command(commands.demo, "")(*output, metavar="FILE", default="report.html", help="the page")
    return parser
