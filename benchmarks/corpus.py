"""Other people's data, judged with no option given: python benchmarks/corpus.py FOLDER.

The folder holds data files and a `manifest.json`, which is a list with an entry for each:

    {"file": "kdv.mat",
     "hints": {},
     "law": "u_t = -6*u*u_x - u_xxx",
     "rivals": {"0": {"10% off": "u_t = -5.4*u*u_x - u_xxx"}, "0.1": {"nothing": "u_t = 0"}}}

`hints` go to `open_field`. Each key of `rivals` is a trial: white noise of that share of the data's
standard deviation is added, and the law is evaluated beside the rivals under that key. A trial is
right if the law passes Q1 and ranks first alone. Its cost is CPU time per candidate, in the unit of
yardstick.py.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import CORPUS_VARIABLE, Figure, best_times
from yardstick import YARDSTICK, untuned_etd1

import xpdeval as xe

LAW = "the law"


@dataclass(frozen=True)
class Trial:
    file: str
    noise: float
    cost: float
    grade: str
    first: tuple[str, ...]

    @property
    def right(self) -> bool:
        return self.grade == "pass" and self.first == (LAW,)

    def __str__(self) -> str:
        place = "first alone" if self.first == (LAW,) else f"first: {', '.join(self.first)}"
        return f"{self.file:28} noise {self.noise:<5g}{self.cost:6.1f}  Q1 {self.grade:9}{place}"


def trials(folder: Path, seed: int = 0) -> Iterator[Trial]:
    for entry in json.loads((folder / "manifest.json").read_text("utf-8")):
        clean = xe.open_field(folder / entry["file"], **entry.get("hints", {})).load()
        # Timed again for each file, since the machine's speed drifts.
        unit = best_times(plain=untuned_etd1)["plain"]
        for level, rivals in entry["rivals"].items():
            noise = np.random.default_rng(seed).standard_normal(clean.shape)
            data = clean + float(level) * float(clean.std()) * noise if float(level) else clean
            candidates = rivals | {LAW: entry["law"]}
            began = time.process_time()
            table = xe.evaluate(candidates, data)
            cost = (time.process_time() - began) / unit / len(candidates)
            grade = xe.verdict(table).set_index(["candidate", "question"]).verdict[LAW, "Q1"]
            first = tuple(xe.rank(table).query("rank == 1").candidate)
            yield Trial(entry["file"], float(level), cost, grade, first)


def figures(done: Sequence[Trial]) -> Iterator[Figure]:
    costs = [trial.cost for trial in done]
    for name, cost, limit in (("median", statistics.median(costs), 3), ("worst", max(costs), 10)):
        work = f"The default evaluation of one candidate, in the {name} of {len(done)} trials"
        yield Figure(work, YARDSTICK, cost, "times the time", f"at most {limit}")
    for kind, noisy in (("Clean", False), ("Noisy", True)):
        if right := [trial.right for trial in done if bool(trial.noise) == noisy]:
            work = f"{kind} trials in which the law passes Q1 and ranks first alone"
            yield Figure(work, f"{len(right)} trials", sum(right), "trials")


def run() -> Iterator[Figure]:
    if folder := os.environ.get(CORPUS_VARIABLE):
        yield from figures(list(trials(Path(folder))))
    else:
        print("corpus is skipped: name a folder with --corpus FOLDER.", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the noise")
    arguments, done = parser.parse_args(), []
    if not (arguments.folder / "manifest.json").is_file():
        parser.error(f"{arguments.folder} holds no manifest.json")
    for trial in trials(arguments.folder, arguments.seed):
        print(trial, flush=True)
        done.append(trial)
    for figure in figures(done):
        print(f"{figure.work}: {figure.value:.3g} {figure.unit}, beside {figure.beside}")


if __name__ == "__main__":
    main()
