"""The methods, trials and cluster that the arguments of `xpdeval benchmark` stand for."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import runpy
import shlex
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xpdeval as xe
from xpdeval._extras import require
from xpdeval._text import split
from xpdeval.cli import values
from xpdeval.cli.inputs import stated

_METHOD = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<source>[^=]+):(?P<function>\w+)")


def methods(arguments: Namespace) -> dict[str, Callable[..., Any]]:
    formats = stated(**{k: vars(arguments)[k] for k in ("data_format", "output_format", "format")})
    if formats and not arguments.program:
        raise ValueError(f"--{min(formats).replace('_', '-')} is about a --program. There is none.")
    found: dict[str, Callable[..., Any]] = {}
    for name, words in _programs(arguments).items():
        found[name] = xe.Program(words, **formats)
        if not shutil.which(words[0]):
            raise ValueError(f"--program {name}: {words[0]} is not found, or is not executable.")
    for item in map(_parts, arguments.method):
        if (name := (item["name"] or item["function"]).strip()) in found:
            raise ValueError(f"Two methods are called {name!r}. Name them as in A=file.py:find.")
        found[name] = _function(item["source"], item["function"])
    if not found:
        raise ValueError("There is no method. Pass --method file.py:function, or --program.")
    return found


def _parts(item: str) -> re.Match[str]:
    if match := _METHOD.fullmatch(item):
        return match
    raise ValueError(f"--method takes [NAME=]module:function or file.py:function, not {item!r}.")


def _programs(arguments: Namespace) -> dict[str, list[str]]:
    named = values.pairs("--program", arguments.program)
    try:
        return {name: shlex.split(text, posix=os.name != "nt") for name, text in named.items()}
    except ValueError as error:
        raise ValueError(f"--program cannot be split into words: {error}.") from None


def _function(source: str, name: str) -> Callable[..., Any]:
    """A file's function is pickled by value, so workers do not need the file."""
    path, is_file = Path(source).expanduser(), source.endswith(".py")
    if is_file and not path.is_file():
        raise ValueError(f"--method {source}: there is no such file.")
    # Last, so that no file of the user's hides a library.
    sys.path.append(str(path.resolve().parent if is_file else Path.cwd()))
    try:
        # Standard output may be the table's.
        with contextlib.redirect_stdout(sys.stderr):
            if is_file:
                function = runpy.run_path(str(path)).get(name)
            else:
                function = getattr(importlib.import_module(source), name, None)
    except (ImportError, SyntaxError, TypeError, SystemExit) as error:
        raise ValueError(f"--method {source}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise ValueError(f"--method {source} has no function {name!r}.")
    return function


def files_read(arguments: Namespace) -> list[str]:
    """The methods' files, and any file that a program's command names."""
    words = [_parts(item)["source"] for item in arguments.method]
    words += [word for command in _programs(arguments).values() for word in command]
    names = (os.path.expanduser(name) for word in words for name in (word, word.split("=")[-1]))
    return list(filter(os.path.isfile, names))


def options(arguments: Namespace) -> dict[str, Any]:
    """The options of `benchmark`, where the user gave them."""
    levels, seeds, strides = arguments.noise_levels, arguments.seeds, arguments.subsample
    if levels is not None:
        levels = values.series("--noise-levels", levels).round(15).tolist()
    if seeds is not None:
        seeds = list(map(values.literal, split(seeds))) if "," in seeds else values.literal(seeds)
    if strides is not None and "=" in strides:
        by_dim = values.pairs("--subsample", split(strides))
        strides = {dim: values.literal(text) for dim, text in by_dim.items()}
    elif strides is not None:
        strides = values.literal(strides)
    return stated(
        problems=split(",".join(arguments.problems)) if arguments.problems else None,
        noise_levels=levels,
        noise_kind=arguments.noise_kind,
        seeds=seeds,
        subsample=strides,
        metrics=values.metrics(arguments.metrics) if arguments.metrics else None,
        timeout=arguments.timeout,
        path=arguments.path,
    )


def by(arguments: Namespace) -> list[str]:
    """Checked here, since `summarize` would refuse it only after the trials."""
    names = list(dict.fromkeys(split(arguments.by or "")))
    if set(names) - {"problem", "noise", "seed"}:
        raise ValueError(f"--by takes problem, noise or seed, not {arguments.by!r}.")
    return names


def cluster(arguments: Namespace) -> contextlib.AbstractContextManager[Any]:
    """While it is open, `benchmark` finds its client."""
    workers, address = arguments.workers, arguments.scheduler
    if workers is None and address is None:
        return contextlib.nullcontext()
    if workers is not None and (address is not None or workers < 1):
        raise ValueError("Pass either --workers with a count of at least 1, or --scheduler.")
    client = require("distributed", extra="distributed").Client
    if workers is None:
        return client(address)
    return client(n_workers=workers, threads_per_worker=1, dashboard_address="127.0.0.1:0")
