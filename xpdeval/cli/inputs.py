"""The data, candidates and options that a command's arguments stand for."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import xarray as xr

import xpdeval as xe
from xpdeval._decoding import decoded
from xpdeval._files import check_destination
from xpdeval._text import split
from xpdeval.cli import values
from xpdeval.fields.roles import with_roles
from xpdeval.fields.tidy import EAGER_BYTES, as_dataset, axis_dims, counted_in, with_parameters

Data = xr.DataArray | xr.Dataset


def outputs(
    arguments: Namespace, kinds: dict[str, tuple[str, ...]], also_read: Iterable[str] = ()
) -> dict[str, str]:
    """The files that are asked for, by option. `kinds` holds the suffixes that each may have."""
    paths = {option: vars(arguments)[option] for option in kinds if vars(arguments)[option]}
    if paths.get("output") == "-":
        del paths["output"]
    owners: dict[Path, str] = {}
    for option, path in paths.items():
        check_output(arguments, kinds[option], option, also_read)
        if (first := owners.setdefault(Path(path).expanduser().resolve(), option)) != option:
            raise ValueError(f"--{first} and --{option} name the same file. Give each its own.")
    return paths


def check_output(
    arguments: Namespace,
    suffixes: tuple[str, ...] = (),
    option: str = "output",
    also_read: Iterable[str] = (),
) -> None:
    """Fail before the work is done, and never write over an input."""
    output, given = vars(arguments)[option], vars(arguments)
    named = [*given.get("data", ()), *given.get("equations", ())]
    named += [_named_file(item)[1] for item in given.get("prediction", ())]
    patterns = [os.path.expanduser(name) for name in named]
    read = [match for pattern in patterns for match in glob.glob(pattern, recursive=True)]
    read += [*named, *also_read, *filter(None, map(given.get, ("truth", "dictionary")))]
    # A file in a folder may be a link to one elsewhere.
    read += [each.path for folder in filter(os.path.isdir, read) for each in os.scandir(folder)]
    target = check_destination(output, filter(os.path.exists, map(os.path.expanduser, read)))
    if suffixes and (target.is_dir() or Path(output).suffix.lower() not in suffixes):
        raise ValueError(f"--{option} must name a {' or '.join(suffixes)} file, not {output!r}.")


def data(arguments: Namespace) -> Data | None:
    if not arguments.data:
        return None
    for item in arguments.data:
        _refuse_equation("DATA", item)
    hints = values.hints(arguments.hint)
    try:
        field = xe.open_field(arguments.data if arguments.data[1:] else arguments.data[0], **hints)
    except xe.FieldError as error:
        if not (asked := re.search(r"(?:[Pp]ass|with) (\w+)=", str(error))):
            raise
        raise xe.FieldError(f"{error}\nOn the command line: --hint {asked[1]}=VALUE") from None
    # Dates are left to the library, so that --train can name them.
    if arguments.time_unit and "t" in field.dims and field.t.dtype.kind in "iuf":
        field = counted_in(field, arguments.time_unit)
    return field if "chunks" in hints else _loaded_if_small(field)


def _loaded_if_small(field: Data) -> Data:
    return field.compute() if field.nbytes <= EAGER_BYTES else field


def candidates(arguments: Namespace, field: Data | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, candidate in _candidates(arguments, field):
        if name in found:
            raise ValueError(f"Two candidates are called {name!r}. Name them as in 'A=u_t = ...'.")
        found[name] = candidate
    if not found:
        raise ValueError("There is no equation. Pass --equation 'u_t = ...' or --equations FILE.")
    return found


def _candidates(arguments: Namespace, field: Data | None) -> Iterator[tuple[str, Any]]:
    options = _equation_options(arguments, field)
    for item in arguments.equation:
        if re.fullmatch(r"[^=]*\w\.[A-Za-z]{2,5}", item) and os.path.isfile(item):
            raise ValueError(f"--equation takes the text itself. Pass --equations {item}.")
        name, text = values.named_equation(item)
        source = xe.Equation(text, **options) if arguments.format or arguments.param else text
        yield name or _as_understood(source, field, _unobserved(arguments, field)), source
    for path in arguments.equations:
        _refuse_equation("--equations", path)
        yield from xe.read_equations(path, **options).items()
    for item in getattr(arguments, "prediction", ()):
        name, path = _named_file(item)
        yield name, _loaded_if_small(_prediction(path, values.hints(arguments.hint)))


def _unobserved(arguments: Namespace, field: Data | None) -> list[str]:
    """The fields that --start names and the data lacks."""
    from xpdeval.study.known_start import field_of

    if field is None:
        return []
    names = (field_of(item.partition("=")[0].strip()) for item in arguments.start if "=" in item)
    own = {*as_dataset(field), field.name if isinstance(field, xr.DataArray) else None}
    return [name for name in dict.fromkeys(names) if name not in own]


def _as_understood(source: Any, field: Data | None, unobserved: list[str]) -> str:
    """The name that `evaluate` gives an equation that has none."""
    from xpdeval.equation import as_equation

    if field is None:
        return str(as_equation(source))
    arrays = with_parameters(as_dataset(with_roles(field, source)))
    dims = tuple(dim for dim, axis in axis_dims(arrays).items() if axis != "t")
    is_complex = any(array.dtype.kind == "c" for array in arrays.values())
    fields, lone = (*map(str, arrays), *unobserved), isinstance(field, xr.DataArray)
    return str(as_equation(source, fields, dims, lone, complex_fields=is_complex))


def _prediction(path: str, hints: dict[str, Any]) -> Data:
    """A file that cannot be read by itself is taken to be laid out like the data."""
    try:
        return xe.open_field(path)
    except xe.FieldError:
        with suppress(xe.FieldError):
            return xe.open_field(path, **hints)
        raise


def _named_file(item: str) -> tuple[str, str]:
    name, equals, path = item.partition("=")
    return (name, path) if equals and not os.path.exists(item) else (Path(item).stem, item)


def _equation_options(arguments: Namespace, field: Data | None) -> dict[str, Any]:
    params = values.pairs("--param", arguments.param)
    unobserved = _unobserved(arguments, field)
    return stated(
        fields=[*map(str, field), *unobserved] if isinstance(field, xr.Dataset) else None,
        format=arguments.format,
        params={name: values.number("--param", text) for name, text in params.items()} or None,
    )


def _refuse_equation(option: str, path: str) -> None:
    if re.search(r"_t+\s*=", path) and not os.path.exists(path) and not glob.glob(path):
        raise ValueError(f"{option} takes a file, and {path!r} is none. Put -e before an equation.")


def _require_if_file(option: str, text: str | None) -> None:
    """A mistyped path must not be reported as a faulty equation."""
    if text and re.search(r"\w\.[A-Za-z]{2,5}\Z", text) and not os.path.isfile(text):
        raise ValueError(f"{option} {text}: there is no such file.")


def _truth(arguments: Namespace, field: Data | None) -> Any:
    # --format is about the tool that found the candidates, and the truth is typed by hand.
    options = _equation_options(arguments, field)
    options.pop("format", None)
    text = arguments.truth
    _require_if_file("--truth", text)
    if text is None or not os.path.isfile(text):
        return xe.Equation(text, **options) if text and arguments.param else text
    equations = list(xe.read_equations(text, **options).values())
    if len(equations) != 1:
        raise ValueError(f"--truth {text} holds {len(equations)} equations, not one.")
    return equations[0]


def _dictionary(text: str | None) -> list[str] | None:
    if text is None:
        return None
    _require_if_file("--dictionary", text)
    try:
        lines = (decoded(Path(text).read_bytes()) if os.path.isfile(text) else text).splitlines()
    except UnicodeError as error:
        raise ValueError(f"--dictionary {text}: {error}. Save the terms as plain text.") from None
    terms = [term for line in lines for term in split(line.partition("#")[0])]
    if not terms:
        raise ValueError(f"--dictionary {text} holds no term. List some, as in 'u,u*u_x,u_xx'.")
    return terms


def _noise(texts: list[str] | None) -> Any:
    found: dict[str, float | str] = {}
    for text in texts or ():
        name, _, size = (part.strip() for part in text.rpartition("="))
        if name in found or (found and (not name or "" in found)):
            raise ValueError("Give --noise once, or once for each field, as in --noise u=0.1.")
        try:
            found[name] = float(size)
        except ValueError:
            found[name] = size
    return found.get("", found or None)


def solving(arguments: Namespace) -> dict[str, Any]:
    """The options that `simulate` and `evaluate` share, where the user gave them."""
    given = stated(**{f.name: vars(arguments).get(f.name) for f in dataclasses.fields(xe.Solver)})
    return stated(
        bc=values.boundary(arguments.bc),
        solver=xe.Solver(**given) if given else None,
        time_unit=arguments.time_unit,
    )


def scoring(arguments: Namespace, field: Data | None) -> dict[str, Any]:
    """The options of `evaluate`, where the user gave them."""
    by = arguments.by
    return solving(arguments) | stated(
        truth=_truth(arguments, field),
        metrics=values.metrics(arguments.metrics) if arguments.metrics else None,
        dictionary=_dictionary(arguments.dictionary),
        noise=_noise(arguments.noise),
        protocol=arguments.protocol,
        by=None if by is None else () if by.lower() == "none" else tuple(split(by)),
        start=known_start(arguments),
        train=values.train(arguments.train),
        scales=values.scales(arguments.scale),
        seed=arguments.seed,
    )


def models(arguments: Namespace) -> dict[str, Any]:
    """As text, since their constants have no values yet."""
    found: list[tuple[str | None, Any]] = list(map(values.named_equation, arguments.equation))
    for path in arguments.equations:
        _refuse_equation("--equations", path)
        try:
            found += xe.read_equations(path).items()
        except xe.EquationError:
            if Path(path).suffix.lower() != ".txt":
                raise
            found.append((Path(path).stem, decoded(Path(path).read_bytes())))
    named = {name or text: text for name, text in found}
    if not found:
        raise ValueError("There is no model. Pass --equation 'u_t = D*u_xx' or --equations FILE.")
    if len(named) < len(found):
        raise ValueError("Two models have the same name. Name them as in 'A=u_t = ...'.")
    return named


def fitting(arguments: Namespace) -> dict[str, Any]:
    """The options of `fit`, where the user gave them."""

    def by_constant(option: str, read: Callable[[str, str], Any]) -> dict[str, Any] | None:
        parts = (part for item in vars(arguments)[option] for part in split(item))
        given = values.pairs(f"--{option}", parts)
        return {name: read(f"--{option}", text) for name, text in given.items()} or None

    observe = arguments.observe
    lone = len(observe) == 1 and "=" not in observe[0]
    return solving(arguments) | stated(
        constants=arguments.constants and split(arguments.constants),
        guess=by_constant("guess", values.number),
        bounds=by_constant("bounds", values.interval),
        fixed=by_constant("fixed", values.number),
        each=by_constant("each", lambda _, dim: dim),
        observe=observe[0] if lone else values.pairs("--observe", observe) or None,
        loss=arguments.loss,
        noise=_noise(arguments.noise),
        start=known_start(arguments),
        train=values.train(arguments.train),
        scales=values.scales(arguments.scale),
        seed=arguments.seed,
    )


def stated(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def known_start(arguments: Namespace) -> Any:
    """What `start=` takes."""

    def read(text: str) -> Any:
        _require_if_file("--start", text)
        if os.path.exists(text):
            return _prediction(text, values.hints(arguments.hint))
        return text

    if len(arguments.start) == 1 and "=" not in arguments.start[0]:
        return read(arguments.start[0])
    named = values.pairs("--start", (s if "=" in s else f"u={s}" for s in arguments.start))
    return {name: read(text) for name, text in named.items()} or None


def start(arguments: Namespace, bc: Any) -> Data:
    """The state that --start and --grid describe. A periodic axis leaves out its upper end."""
    from xpdeval.equation.names import axis_letters
    from xpdeval.equation.parsing.axes import in_letters
    from xpdeval.equation.parsing.scope import axes_of
    from xpdeval.numerics.grid import Axis, Grid
    from xpdeval.numerics.initial.formula import formula_values
    from xpdeval.simulation.boundary import resolve_boundary, walls_in_letters

    spans = values.pairs("--grid", arguments.grid)
    if not arguments.start or not spans or "t" in spans:
        raise ValueError("Pass DATA, or --start 'sin(x)' with --grid x=LOW:HIGH:POINTS.")
    texts = values.pairs("--start", (s if "=" in s else f"u={s}" for s in arguments.start))
    axes, letters = axes_of(tuple(spans)), axis_letters(tuple(spans))
    dims = tuple(sorted(spans, key=letters.__getitem__))
    space = tuple(letters[dim] for dim in dims)
    periodic = resolve_boundary(walls_in_letters(bc, axes), space, texts, None).periodic
    coords = {dim: values.axis(spans[dim], periodic[letters[dim]]) for dim in dims}
    grid = Grid(tuple(Axis(letters[dim], coords[dim], periodic[letters[dim]]) for dim in dims))
    params = _equation_options(arguments, None).get("params")
    state = xr.Dataset(coords=coords)
    for name, text in texts.items():
        state[name] = (dims, formula_values(in_letters(text, axes), grid, 0.0, params))
    return state if len(texts) > 1 else state[next(iter(texts))]
