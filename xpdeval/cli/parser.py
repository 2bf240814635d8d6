"""The commands and their options."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from xpdeval._version import __version__
from xpdeval.cli import commands

_DATA = "a file, a folder or a quoted glob that open_field reads"
_SIGNED = ("-e", "--equation", "--truth", "--start", "--times")
_REPEATS: dict[str, Any] = {"action": "append", "default": []}
_FLAGS = {
    **{name: f"--{name}" for name in ("truth", "bc", "by", "train", "dictionary", "format")},
    "expect": "--expect",
    "metrics": "--metrics",
    "params": "--param",
    "scales": "--scale",
    "time_unit": "--time-unit",
}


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
    flags = [_FLAGS[name] for name in names if name in _FLAGS and _FLAGS[name] not in message]
    return flags + ["xpdeval metrics"] * ("catalog()" in message)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="xpdeval", description="Tells whether a discovered PDE deserves to be believed."
    )
    parser.add_argument("--version", action="version", version=f"xpdeval {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        summary = run.__doc__
        own = subparsers.add_parser(run.__name__, help=summary, description=summary)
        own.set_defaults(run=run)
        return own

    evaluate = command(commands.evaluate)
    evaluate.add_argument("data", nargs="*", metavar="DATA", help=_DATA)
    evaluate.add_argument(
        "-o", "--output", metavar="FILE", help="a .csv or .tsv file, or - for CSV on the terminal"
    )
    _add_scoring(evaluate)

    report = command(commands.report)
    report.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    report.add_argument("-o", "--output", metavar="FILE", default="report.html", help="the page")
    _add_judging(report)
    _add_scoring(report)

    _add_simulation(command(commands.simulate))

    describe = command(commands.describe)
    describe.add_argument("data", nargs="+", metavar="FILE", help=_DATA)
    _add_reading(describe)

    metrics = command(commands.metrics)
    metrics.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a metric to explain, or a suite or question to list",
    )

    demo = command(commands.demo)
    demo.add_argument("-o", "--output", metavar="FILE", default="report.html", help="the page")
    return parser


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the data").add_argument
    add("--hint", metavar="KEY=VALUE", help="a hint for open_field; repeats", **_REPEATS)
    add("--time-unit", metavar="UNIT", help="the unit in which to count dates, such as h")


def _add_equations(parser: argparse.ArgumentParser, title: str) -> Callable[..., object]:
    add = parser.add_argument_group(title).add_argument
    add("-e", "--equation", metavar="[NAME=]EQ", help="as in 'A=u_t = u_xx'", **_REPEATS)
    add("--equations", metavar="FILE", help="a file or folder of equations", **_REPEATS)
    add("--param", metavar="NAME=VALUE", help="a constant that equations name", **_REPEATS)
    add("--format", help="the tool that printed the equations, where that is not plain")
    return add


def _add_solving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("solving").add_argument
    add(
        "--bc",
        metavar="[AXIS=]BC",
        help="auto, periodic, data, or walls such as neumann or 'dirichlet(1),robin(1,2,0)'",
        **_REPEATS,
    )
    add("--scheme", help="auto, etd1, etdrk2 or etdrk4")
    add("--dt", type=float, help="a fixed time step")
    add("--rtol", type=float, help="the relative error to aim for")
    add("--modes", type=int, help="solve on this many points per axis")
    add("--refine", type=float, help="solve on this many times the data's points")
    add("--max-evaluations", type=int, metavar="N", help="the work budget of a run")
    add("--max-refine", type=float, help="adapt up to this many times the data's points")
    add("--max-seconds", type=float, help="a limit on the time spent solving one candidate")


def _add_judging(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("judging").add_argument
    add(
        "--expect",
        metavar="PROPERTY[=false]",
        help="what the physics should do, as in conserves_mass; repeats",
        **_REPEATS,
    )
    add(
        "--generalize",
        action=argparse.BooleanOptionalAction,
        default="auto",
        help="make the full trial of other starts, walls and horizons, or none",
    )


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    add = _add_equations(parser, "candidates (each option but --format repeats)")
    add("--prediction", metavar="[NAME=]FILE", help="a field predicted elsewhere", **_REPEATS)
    add = parser.add_argument_group("scoring").add_argument
    add("--truth", metavar="EQ", help="the true equation, or a file that holds it")
    add(
        "--metrics",
        metavar="NAME,NAME",
        help="metrics, questions or suites, as in 'nmse,Q3,fmse[k_max=3]'",
        **_REPEATS,
    )
    add("--dictionary", metavar="TERM,TERM", help="the terms that were on offer, or a file of them")
    add("--protocol", choices=["paper"], help="use the conventions of Mathevon et al.")
    add("--by", metavar="DIM,DIM", help="the dims to keep as columns; 'none' pools them all")
    add("--train", metavar="DIM=PART", help="leave out what was fitted, as in t=0:5", **_REPEATS)
    add(
        "--scale", metavar="NAME=SIZE", help="the equation's unit in the data's, or fit", **_REPEATS
    )
    add("--seed", type=int, default=0, help="for everything that is drawn at random")
    _add_solving(parser)
    _add_reading(parser)


def _add_simulation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help="the field whose first frame is the start")
    add("-o", "--output", metavar="FILE", required=True, help="a .nc file or a .zarr store")
    add("--times", metavar="TIMES", help="FIRST:LAST:STEP or a list; by default the data's")
    add("--start", metavar="[FIELD=]TEXT", help="in place of DATA, as in 'sin(x)'", **_REPEATS)
    add("--grid", metavar="AXIS=LOW:HIGH:POINTS", help="the grid for --start", **_REPEATS)
    _add_equations(parser, "the equation")
    _add_solving(parser)
    _add_reading(parser)
