from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.numerics.conditions import Dirichlet, FromData, Neumann, Robin, constraints
from xpdeval.simulation.boundary import resolve_boundary

D, N = Dirichlet(), Neumann()


def resolved(bc, probe=None):
    return resolve_boundary(bc, ("x", "y"), ("u", "v"), probe)


@pytest.mark.parametrize(
    ("bc", "u_on_x", "v_on_y"),
    [
        ("Dirichlet", (D, D), (D, D)),
        (Robin(1, 2, "t"), (Robin(1, 2, "t"),) * 2, (Robin(1, 2, "t"),) * 2),
        (["neumann", D], (N, D), (N, D)),
        ({"x": {"left": N, "right": D}, "y": "periodic"}, (N, D), None),
        ({"u": "hinged", "v": {"x": D, "y": (D, N)}}, (Dirichlet(extra={2: 0}),) * 2, (D, N)),
        ({"x": {"u": N, "v": D}, "y": "data"}, (N, N), (FromData(), FromData())),
        ("auto", None, None),
    ],
)
def test_forms(bc, u_on_x, v_on_y):
    boundary = resolved(bc)
    assert boundary.conditions.get(("u", "x")) == u_on_x
    assert boundary.conditions.get(("v", "y")) == v_on_y
    assert boundary.periodic == {"x": u_on_x is None, "y": v_on_y is None}


@pytest.mark.parametrize(
    ("bc", "message"),
    [
        ("wall", "Cannot read 'wall'"),
        (0, "Cannot read 0"),
        (("periodic", D), "whole axis"),
        ((D, D, D), "two walls"),
        ({"x": D}, "nothing of the axis 'y'"),
        ({"x": D, "z": D}, "all axes"),
        ({"u": D, "v": "periodic"}, "every field or for none"),
        (Dirichlet("2*w"), "w"),
        (Dirichlet("u + 1"), "u"),
    ],
)
def test_refusals(bc, message):
    with pytest.raises(ValueError, match=message):
        resolved(bc)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Robin(0, 0),
        lambda: Dirichlet(np.nan),
        lambda: Dirichlet([1, 2]),
        lambda: Dirichlet(extra="free"),
        lambda: Neumann(extra="clamped"),
    ],
)
def test_bad_conditions(make):
    with pytest.raises(ValueError):
        make()


@pytest.mark.parametrize(
    ("condition", "order", "orders"),
    [(D, 4, [0, 2]), (D, 3, [0, 1]), (N, 4, [1, 3]), (N, 3, [1, 2]), (D, 6, [0, 2, 4])],
)
def test_default_extra_conditions(condition, order, orders):
    assert [each.order for each in constraints(condition, len(orders), order)] == orders


def test_auto_follows_the_seams_and_says_when_in_doubt():
    seams = {
        "x": SimpleNamespace(periodic=False, doubtful=False),
        "y": SimpleNamespace(periodic=True, doubtful=True),
    }
    field = SimpleNamespace(axes=(), data=xr.Dataset(coords={"x": [0, 1], "y": [0, 1]}))
    probe = SimpleNamespace(field=field, seams=seams, noisy=True, noise={"u": 0.1, "v": 0})
    boundary = resolved("auto", probe)
    assert boundary.from_data
    assert boundary.periodic == {"x": False, "y": False}
    assert boundary.conditions["u", "x"] == (FromData(0.1), FromData(0.1))
    assert "seam in y" in boundary.note and "bc=" in boundary.note
    probe.noisy = False
    assert resolved("auto", probe).periodic == {"x": False, "y": True}


def nmse(law, data, **options):
    (row,) = xe.evaluate(law, data, metrics=["nmse"], **options).itertuples()
    assert row.status == "ok", row.note
    return row


def test_crop_of_burgers(shared):
    crop = xe.open_field(shared / "data/burgers.mat").sel(x=slice(-4, 3))
    law = "u_t = -u*u_x + 0.1*u_xx"
    row = nmse(law, crop)
    assert row.label == "nmse[bc=data]"
    assert row.value < 1e-10
    noise = 0.05 * float(crop.std()) * np.random.default_rng(0).standard_normal(crop.shape)
    floor = float((noise**2).sum() / (crop**2).sum())
    assert nmse(law, crop + noise).value == pytest.approx(floor, rel=0.15)


def test_crop_of_kuramoto_sivashinsky(shared):
    whole = xe.open_field(shared / "data/kuramoto_sivishinky.mat")
    crop = whole.isel(x=slice(200, 600), t=slice(100, 160))
    assert nmse("u_t = -u*u_x - u_xx - u_xxxx", crop).value < 1e-8


@pytest.mark.parametrize(
    ("cells", "diffusion", "growth", "fisher", "frozen"),
    [(12000, 250, 0.044, 0.0173, 0.3575), (20000, 1030, 0.064, 0.0098, 0.2410)],
)
def test_scratch_assay(shared, cells, diffusion, growth, fisher, frozen):
    table = pd.read_csv(shared / "data/scratch_assay.csv").query(f"cells_per_well == {cells}")
    wide = table.pivot(index="time_h", columns="position_um", values="density")
    u = xr.DataArray(wide.values, {"t": wide.index.values, "x": wide.columns.values})
    law = f"u_t = {diffusion}*u_xx + {growth}*u*(1 - u/0.0017)"
    assert nmse(law, u, bc="neumann").value == pytest.approx(fisher, rel=0.02)
    assert nmse("u_t = 0", u, bc="neumann").value == pytest.approx(frozen, rel=0.02)
