"""Run the benchmarks and print a Markdown table: python benchmarks/run.py [topic ...].

The corpus topic needs `--corpus FOLDER`, laid out as corpus.py says.
"""

from __future__ import annotations

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

from harness import CORPUS_VARIABLE

# One thread for us and for every peer, so that a ratio does not depend on the number of cores.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
}


def topics() -> list[str]:
    scripts = sorted(Path(__file__).parent.glob("*.py"))
    return [script.stem for script in scripts if "\ndef run(" in script.read_text("utf-8")]


def print_rows(topic: str) -> None:
    for figure in importlib.import_module(topic).run():
        cells = (topic, figure.work, figure.beside, f"{figure.value:.3g} {figure.unit}")
        print("|", " | ".join((*cells, str(figure.target))), "|", flush=True)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--rows"]:
        print_rows(arguments[1])
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic", nargs="*")
    parser.add_argument("--corpus", metavar="FOLDER")
    options = parser.parse_intermixed_args(arguments)
    environment = os.environ | ONE_THREAD
    if options.corpus:
        environment[CORPUS_VARIABLE] = options.corpus
    if unknown := set(options.topic) - set(topics()):
        print(f"No benchmark {sorted(unknown)}. Choose from: {', '.join(topics())}.")
        return 2
    print("| topic | work | beside | measured | target |\n|---|---|---|---|---|", flush=True)
    # A process per topic keeps one's caches and memory out of the next one's figures.
    runs = [
        subprocess.run([sys.executable, __file__, "--rows", topic], env=environment)
        for topic in options.topic or topics()
    ]
    return max(finished.returncode != 0 for finished in runs)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
