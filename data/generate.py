"""Write the synthetic samples in this folder: python data/generate.py [FOLDER]."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from xpdeval import write_field
from xpdeval.examples import CANDIDATES, DICTIONARY, TRUTH, running_example


def diffusion_table() -> pd.DataFrame:
    """u_t = 0.1*u_xx between no-flux walls, in closed form, for two amplitudes."""
    points = {
        "run": ["weak", "strong"],
        "time (s)": [0, 0.25, 0.5, 1, 1.5, 2],
        "x (mm)": np.linspace(0, 2, 21).round(6),
    }
    table = pd.MultiIndex.from_product(points.values(), names=list(points)).to_frame(index=False)
    t, x, k = table["time (s)"], table["x (mm)"], np.pi / 2
    shape = sum(np.exp(-0.1 * (n * k) ** 2 * t) * np.cos(n * k * x) / n for n in (1, 2))
    table["dye (mM)"] = (2 + table["run"].map({"weak": 0.5, "strong": 1.0}) * shape).round(8)
    return table


def generate(folder: Path) -> None:
    (folder / "equations").mkdir(parents=True, exist_ok=True)
    field = running_example(points=128, frames=251)
    write_field(field.assign_attrs(source=f"synthetic: {TRUTH}, converged"), folder / "ks.nc")
    for name, equation in CANDIDATES.items():
        (folder / "equations" / f"{name}.txt").write_text(equation + "\n")
    (folder / "truth.txt").write_text(TRUTH + "\n")
    (folder / "dictionary.txt").write_text("\n".join(DICTIONARY) + "\n")
    diffusion_table().to_csv(folder / "diffusion.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
