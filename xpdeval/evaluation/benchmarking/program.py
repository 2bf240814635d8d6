"""A discovery method that is a program: it is handed a file, and its equation is read back."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from xpdeval._decoding import decoded
from xpdeval.equation import Equation, read_equations
from xpdeval.fields.write import write_field


def _arrays(data: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): variable.values for name, variable in data.variables.items()}


def _write_mat(data: xr.Dataset, path: Path) -> None:
    from scipy.io import savemat

    savemat(path, _arrays(data))


_WRITERS: dict[str, Callable[[xr.Dataset, Path], object]] = {
    "csv": lambda data, path: data.to_dataframe().to_csv(path),
    "nc": write_field,
    "mat": _write_mat,
    "npz": lambda data, path: np.savez(path, allow_pickle=False, **_arrays(data)),
}


class Program:
    """A method for `benchmark` that is a command, in any language. No shell reads it.

    Parameters
    ----------
    command
        Text, or a list of words. ``{data}`` stands for the file of noisy data, and ``{output}`` for
        the file in which the program leaves its equation; without that, the equation is all that it
        prints. ``{problem}`` and ``{seed}`` are filled in too. It must exit with the code 0.
    data_format
        ``"csv"`` (a row for each point, with a header), ``"nc"``, ``"mat"`` or ``"npz"``.
    output_format
        The suffix of the output, which is anything that `read_equations` reads.
    format
        The tool that printed the equation, as for `Equation`.

    Examples
    --------
    >>> Program("Rscript discover.R {data} {output}")
    Program('Rscript discover.R {data} {output}')
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        data_format: str = "csv",
        output_format: str = "txt",
        format: str | None = None,
    ) -> None:
        words = shlex.split(command, posix=os.name != "nt") if isinstance(command, str) else command
        self._words = [os.fspath(word) for word in words]
        if not any("{data}" in word for word in self._words):
            raise ValueError("The command must say where its data goes, as in 'discover {data}'.")
        if data_format not in _WRITERS:
            raise ValueError(f"data_format is one of {', '.join(_WRITERS)}, not {data_format!r}.")
        self._formats = data_format, output_format, format

    def __call__(
        self, data: xr.DataArray | xr.Dataset, problem: str = "", seed: int = 0
    ) -> Equation:
        kind, suffix, dialect = self._formats
        fields = data.to_dataset(name=data.name or "u") if isinstance(data, xr.DataArray) else data
        with tempfile.TemporaryDirectory() as folder:
            given, output = Path(folder, f"data.{kind}"), Path(folder, f"equation.{suffix}")
            _WRITERS[kind](fields, given)
            words = self._words
            filling = {"data": given, "output": output, "seed": seed, "problem": problem}
            for name, value in filling.items():
                words = [word.replace(f"{{{name}}}", str(value)) for word in words]
            done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL)
            if done.returncode:
                said = decoded(done.stderr).strip()[-200:]
                raise RuntimeError(f"{words[0]} ended with code {done.returncode}: {said}")
            if not any("{output}" in word for word in self._words):
                output.write_bytes(done.stdout)
            names = list(map(str, fields)) if len(fields) > 1 else None
            first, *others = read_equations(output, fields=names, format=dialect).values()
        if others:
            raise ValueError(f"it gave {1 + len(others)} equations, and a trial takes one")
        return first

    def __repr__(self) -> str:
        return f"Program({' '.join(self._words)!r})"
