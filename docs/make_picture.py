"""Draw docs/images/result.png from the synthetic sample: python docs/make_picture.py"""

import io
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import xpdeval as xe

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    u = xe.open_field(ROOT / "data" / "ks.nc")
    candidates = xe.read_equations(ROOT / "data" / "equations")
    (truth,) = xe.read_equations(ROOT / "data" / "truth.txt").values()
    table = u.pdeval.evaluate(candidates, truth=truth)

    figure = plt.figure(figsize=(9, 4.3), layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=(2.7, 1.6))
    u.pdeval.plot.solutions(candidates, ax=above.subplots(1, 3))
    card = xe.plot.scorecard(table, ax=below.subplots())
    names = [label.get_text() for label in card.get_yticklabels()]
    card.set_yticklabels([f"{n}:  ${candidates[n].latex()}$" for n in names], parse_math=True)

    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=140)
    # A palette makes the file a third of the size.
    picture = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3)
    picture.save(ROOT / "docs" / "images" / "result.png", optimize=True)


if __name__ == "__main__":
    main()
