"""Laws with constraints, against what is known of incompressible flow and of chemotaxis."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe


def flow(nu=0.1, force="", constraint="u_x + v_y", p="- p"):
    return (
        f"u_t = -u*u_x - v*u_y {p}_x + {nu}*(u_xx + u_yy) {force}; "
        f"v_t = -u*v_x - v*v_y {p}_y + {nu}*(v_xx + v_yy); {constraint} = 0"
    )


def vorticity(psi="psi", sign=1, screening=0):
    return (
        f"w_t = {sign}*({psi}_x*w_y - {psi}_y*w_x) + 0.1*(w_xx + w_yy); "
        f"{psi}_xx + {psi}_yy - {screening}*{psi} = {-sign}*w"
    )


CHEMOTAXIS = "u_t = u_xx - (u*c_x)_x; c_xx - c + u = 0"
FLOW_3D = (
    "; ".join(
        f"{a}_t = -u*{a}_x - v*{a}_y - w*{a}_z - p_{x} + 0.1*({a}_xx + {a}_yy + {a}_zz)"
        for a, x in zip("uvw", "xyz", strict=True)
    )
    + "; u_x + v_y + w_z = 0"
)
ROTATIONAL = "u_t = v*(v_x - u_y) - p_x; v_t = -u*(v_x - u_y) - p_y; u_x + v_y = 0"
OPEN = np.nan


def pooled(law, metric, data=None, **options):
    return xe.evaluate({"law": law}, data, metrics=[metric], **options).iloc[-1]


@pytest.fixture(scope="module")
def vortex():
    t, x = np.linspace(0, 1, 9), np.arange(16) * np.pi / 8
    t, x, y = (xr.DataArray(v, {dim: v}) for dim, v in zip("txy", (t, x, x), strict=True))
    decay = np.exp(-0.2 * t)
    return xr.Dataset({"u": decay * np.sin(x) * np.cos(y), "v": -decay * np.cos(x) * np.sin(y)})


@pytest.mark.parametrize(
    ("law", "known"),
    [
        (flow(), {"conserves_mass": 1, "conserves_l2": 0, "dissipates_l2": 1, "galilean": 1}),
        (flow(), {"rotation": 1, "reflection": 0, "sign_flip": 0, "positivity": OPEN}),
        (flow(0), {"conserves_l2": 1, "time_reversal": 1, "scaling": 1, "gradient_flow": OPEN}),
        (flow(-0.1), {"dissipates_l2": 0}),
        (flow(force="- 0.1*u"), {"conserves_mass": 0, "dissipates_l2": 1, "rotation": 0}),
        (flow(force="+ sin(x)"), {"space_translation": 1}),  # The pressure takes up a gradient.
        (flow(force="+ sin(y)"), {"space_translation": 0}),
        (ROTATIONAL, {"galilean": 1, "conserves_mass": 1, "conserves_l2": 1}),
        (FLOW_3D, {"conserves_mass": 1, "dissipates_l2": 1}),
        (vorticity(), {"reflection": 0, "odd_reflection": 1, "sign_flip": 0, "galilean": OPEN}),
        (vorticity(), {"conserves_mass": 1, "conserves_l2": 0, "dissipates_l2": 1, "rotation": 1}),
        ("w_t = psi_x - 0.1*w; psi_xx = w", {"conserves_mass": 0, "dissipates_l2": 1}),
        ("w_t = -w - psi_xx; psi_xx - psi = w", {"conserves_mass": 0}),
        (CHEMOTAXIS, {"conserves_mass": 1, "positivity": 1, "reflection": 1, "scaling": 0}),
    ],
)
def test_proofs_hold_modulo_the_constraints(law, known):
    np.testing.assert_equal({name: pooled(law, name).value for name in known}, known)


def test_an_energy_may_hold_the_streamfunction():
    assert pooled(vorticity(), xe.metric("dissipates", energy="psi_x^2 + psi_y^2")).value == 1
    assert pooled(vorticity(), xe.metric("conserves", density="psi*w")).value == 0


def test_the_pressure_is_named_and_has_units():
    units = xe.metric("dimensions", units={"u": "m/s", "v": "m/s", "x": "m", "t": "s"})
    assert "p is taken to be in m^2/s^2" in pooled(flow(), units).note
    assert (
        xe.evaluate(flow(), None, metrics="mechanisms").note.str.startswith("pressure").sum() == 2
    )


@pytest.mark.parametrize(
    ("law", "truth"), [(flow(p="+ 3*P"), flow()), (vorticity("phi", -1), vorticity())]
)
def test_a_determined_fields_name_and_scale_do_not_count(law, truth):
    found = [pooled(law, name, truth=truth).value for name in ("equivalent", "tpr", "coef_l2")]
    assert found == pytest.approx([1, 1, 0])


def test_another_constraint_is_another_equation():
    assert pooled(vorticity(screening=1), "equivalent", truth=vorticity()).value == 0
    assert pooled(vorticity(screening=1), "tpr", truth=vorticity()).value == 7 / 8
    assert pooled(flow(constraint="u_x + 2*v_y"), "coef_linf", truth=flow()).value > 0.4


def test_a_constraint_may_have_a_line_of_its_own(tmp_path):
    lines = [*flow().split("; "), "other:", *vorticity().split("; ")[::-1]]
    (tmp_path / "laws.txt").write_text("\n".join(lines))
    read = xe.read_equations(tmp_path / "laws.txt")
    assert list(read.values()) == [xe.Equation(flow()), xe.Equation(vorticity())]


def test_runs_keep_the_constraint(vortex):
    assert pooled(flow(0), xe.metric("energy_drift", time=0.1), vortex).value < 1e-5
    assert pooled(flow(0), "reversibility_error", vortex).value < 1e-4
    assert (
        pooled(flow(), xe.metric("symmetry_error", transformation="galilean"), vortex).value < 1e-4
    )


def test_tangents_keep_the_constraint(vortex):
    # Compressive waves would grow at the rate k² - 1, and the constraint allows none.
    law = "u_t = -u - u_xx - v_xy - p_x; v_t = -v - u_xy - v_yy - p_y; u_x + v_y = 0"
    assert pooled(law, "stiffness", vortex).value == pytest.approx(1)
    damped = "u_t = -u - p_x; v_t = -v - p_y; u_x + v_y = 0"
    assert pooled(damped, "lyapunov", vortex).value == pytest.approx(-1, rel=1e-3)


def test_runs_on_a_crop_are_skipped(vortex):
    metrics = ["mass_drift", "symmetry_error", "lyapunov", "conv_x", "stiffness", "solve_cost"]
    table = xe.evaluate(flow(), vortex.isel(x=slice(12), y=slice(12)), metrics=metrics)
    assert set(table.status) == {"skipped"}
