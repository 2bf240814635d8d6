import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture(scope="session")
def heat():
    """The closed form of u_t = 0.5*u_xx from one wave."""
    t, x = np.linspace(0, 2, 21), np.arange(32) * np.pi / 16
    coords = {"t": ("t", t, {"units": "s"}), "x": ("x", x, {"units": "cm"})}
    values = np.outer(np.exp(-0.5 * t), np.sin(x))
    return xr.DataArray(values, coords, ("t", "x"), name="T", attrs={"units": "K"})


@pytest.fixture(scope="session")
def awkward_names():
    return [
        "<script>document.title='run'</script>",
        r"$\frac{$ 5% & #1 ~^ \input{x}",
        "_hidden_ *a* |b| [c](d) `e`",
        "=1+1",
        'Müller ν² 模型 "q"\nsecond\x00line',
    ]


@pytest.fixture(scope="session")
def trials_of():
    """A table like `benchmark`'s, from each method's errors. One under 1 has the true terms."""

    def trials_of(errors, noise=(0.1,), problem=("heat",)):
        cells = itertools.cycle(itertools.product(problem, noise))
        rows = [
            {"candidate": name, "metric": metric, "label": metric, "value": value, "better": better}
            | {"problem": cell[0], "noise": cell[1], "seed": seed}
            for seed, (cell, *own) in enumerate(zip(cells, *errors.values(), strict=False))
            for name, error in zip(errors, own, strict=True)
            for metric, value, better in (("nmse", error, "lower"), ("tpr", error < 1, "higher"))
        ]
        return pd.DataFrame(rows).assign(
            variable="u", question="Q1", uncertainty=0.0, expected=np.nan, status="ok",
            caveats="-", note="", equation="", seconds=1.0,
        )  # fmt: skip

    return trials_of
