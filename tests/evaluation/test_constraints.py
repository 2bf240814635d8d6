"""Laws with constraints, against closed forms and a solver that shares nothing with ours."""

import pickle

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe


def navier_stokes(nu, dims="xy", advection=1):
    pairs = list(zip("uvw", dims, strict=False))
    carried = {a: " + ".join(f"{b}*{a}_{d}" for b, d in pairs) for a, _ in pairs}
    laws = [f"{a}_t = -{advection}*({carried[a]}) - p_{d} + {nu}*∇²{a}" for a, d in pairs]
    return "; ".join([*laws, " + ".join(f"{a}_{d}" for a, d in pairs) + " = 0"])


def vorticity_form(nu):
    return f"w_t = -psi_y*w_x + psi_x*w_y + {nu}*∇²w; ∇²psi = -w"


def box(points, dims="xy"):
    return [xr.DataArray(a := np.arange(points) * 2 * np.pi / points, {d: a}) for d in dims]


def times(end, frames):
    return xr.DataArray(t := np.linspace(0, end, frames), {"t": t})


def nmse(law, data, **options):
    row = xe.evaluate(law, data, metrics="nmse", **options).iloc[-1]
    assert row.status == "ok"
    return row.value


def reference(start, nu, t, substeps):
    """Rotational form, u' = P(u × ω) + ν∇²u, by classical Runge-Kutta. A plane has w = 0."""
    dims, axes = start.u.dims, tuple(range(1, start.u.ndim + 1))
    waves = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in start.u.shape), indexing="ij")
    k = np.array([*waves, 0 * waves[0]][:3])
    squared = (k**2).sum(0)

    def values(modes):
        return np.fft.ifftn(modes, axes=axes).real

    def rate(u):
        turning = np.cross(values(u), values(1j * np.cross(k, u, axis=0)), axis=0)
        force = np.fft.fftn(turning, axes=axes)
        return force - k * (k * force).sum(0) / squared.clip(1) - nu * squared * u

    u = np.fft.fftn([start.get(name, 0 * start.u).values for name in "uvw"], axes=axes)
    frames, h = [u], float(t[1]) / substeps
    for step in range(1, substeps * (len(t) - 1) + 1):
        a = rate(u)
        b = rate(u + h / 2 * a)
        c = rate(u + h / 2 * b)
        u = u + h / 6 * (a + 2 * b + 2 * c + rate(u + h * c))
        frames += [u] * (step % substeps == 0)
    found = {n: np.array([values(u)[i] for u in frames]) for i, n in enumerate(start)}
    found["curl"] = np.array([values(1j * np.cross(k, u, axis=0))[2] for u in frames])
    return xr.Dataset({n: (("t", *dims), a) for n, a in found.items()}, {"t": t, **start.coords})


@pytest.fixture(scope="module")
def turbulence():
    (x, y), rng = box(64), np.random.default_rng(0)
    u = v = 0 * x * y
    for m, n in ((1, 2), (2, -1), (3, 1), (0, 3), (2, 2), (-1, 3)):
        wave = np.cos(m * x + n * y + rng.uniform(0, 7)) * rng.uniform(0.1, 0.2)
        u, v = u + n * wave, v - m * wave
    return reference(xr.Dataset({"u": u, "v": v}), 0.03, times(2, 21), 5)


@pytest.fixture(scope="module")
def crop(turbulence):
    flow, rng = (
        turbulence[["u", "v"]].isel(x=slice(4, 56), y=slice(8, 60)),
        np.random.default_rng(1),
    )
    noisy = flow.map(lambda a: a + 0.05 * float(a.std()) * rng.standard_normal(a.shape))
    return noisy.where((flow.x - 3) ** 2 + (flow.y - 3) ** 2 > 0.25)


def test_the_taylor_green_vortex_in_both_forms():
    (x, y), decay = box(16), np.exp(-0.2 * times(2, 11))
    flow = xr.Dataset({"u": decay * np.sin(x) * np.cos(y), "v": -decay * np.cos(x) * np.sin(y)})
    assert nmse(navier_stokes(0.1), flow) < 1e-8
    assert nmse(vorticity_form(0.1), 2 * decay * np.sin(x) * np.sin(y)) < 1e-8
    assert nmse(navier_stokes(0.2), flow) > 0.01


def test_a_beltrami_flow():
    (x, y, z), decay = box(12, "xyz"), np.exp(-0.1 * times(1, 6))
    flow = {
        "u": np.sin(z) + 0.5 * np.cos(y) + 0 * x,
        "v": 0.7 * np.sin(x) + np.cos(z) + 0 * y,
        "w": 0.5 * np.sin(y) + 0.7 * np.cos(x) + 0 * z,
    }
    assert nmse(navier_stokes(0.1, "xyz"), xr.Dataset(flow) * decay) < 1e-8


def test_turbulence_matches_another_solver_in_both_forms(turbulence):
    assert nmse(navier_stokes(0.03), turbulence[["u", "v"]]) < 1e-8
    assert nmse(vorticity_form(0.03), turbulence.curl) < 1e-8
    assert nmse(navier_stokes(0.03, advection=0), turbulence[["u", "v"]]) > 0.05


def test_the_3d_taylor_green_vortex_matches_another_solver():
    x, y, z = box(24, "xyz")
    u, v = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z)
    flow = reference(xr.Dataset({"u": u, "v": v, "w": 0 * u}), 0.05, times(1, 6), 4)[list("uvw")]
    assert float(flow.w[-1].std()) > 0.02
    assert nmse(navier_stokes(0.05, "xyz"), flow) < 1e-8


def test_a_start_is_projected_and_unequal_viscosities_keep_the_constraint():
    (x, y), t = box(16), times(1, 3)
    start = xr.Dataset({"u": np.sin(x + y) + np.cos(x), "v": -np.sin(x + y)})
    run = xe.simulate("u_t = 0.1*∇²u - p_x; v_t = 0.3*∇²v - p_y; u_x + v_y = 0", start, t)
    # Along (1, -1) the two viscosities act as their mean, and cos(x) is a pure gradient.
    assert abs(run.u - np.exp(-0.4 * t) * np.sin(x + y)).max() < 1e-10


def test_a_screened_field_is_solved_for_with_its_mean():
    (x,), t = box(16, "x"), times(1, 3)
    run = xe.simulate("u_t = -c; c_xx - c + u = 0", 2 + np.cos(x), t)
    assert abs(run - 2 * np.exp(-t) - np.exp(-t / 2) * np.cos(x)).max() < 1e-10


def test_on_a_crop_round_a_disc_runs_are_skipped_and_the_weak_form_ranks(crop):
    laws = {name: navier_stokes(nu) for name, nu in (("half", 0.015), ("true", 0.03))}
    laws["Stokes"] = navier_stokes(0.03, advection=0)
    table = xe.evaluate(laws, crop, metrics=["nmse", "segment_nmse", "weak_residual", "n_terms"])
    runs = table[table.metric.str.contains("nmse")]
    assert set(runs.status) == {"skipped"}
    assert runs.note.str.contains("periodic box").all()
    assert xe.rank(table).candidate.tolist() == ["true", "half", "Stokes"]
    true = table.query("candidate == 'true' and metric == 'weak_residual'").iloc[-1]
    assert abs(true.value - true.expected) < 3 * true.uncertainty


def test_on_a_crop_a_streamfunction_must_be_measured(turbulence):
    part = turbulence.curl.isel(x=slice(40), y=slice(40))
    row = xe.evaluate(vorticity_form(0.03), part, metrics="weak_residual").iloc[0]
    assert (row.status, "measure it" in row.note) == ("skipped", True)


def test_the_viscosity_is_fitted_from_the_weak_form(crop):
    models = {"full": navier_stokes("nu").replace("p_x", "p_x/rho").replace("p_y", "p_y/rho")}
    fit = xe.fit(models | {"Stokes": navier_stokes("nu", advection=0)}, crop)
    rows = pickle.loads(pickle.dumps(fit)).constants.set_index(["candidate", "constant"])
    nu = rows.loc["full", "nu"]
    assert nu.low < 0.03 < nu.high < 0.0315
    assert (nu.status, rows.status["full", "rho"]) == ("ok", "unresolved")
    assert fit.comparison[["candidate", "tied"]].values.tolist()[0] == ["full", False]
    assert xe.plot.fit(fit).axes


@pytest.mark.parametrize(
    ("text", "determined", "given"),
    [
        (navier_stokes(1), ("p",), ()),
        (navier_stokes(1).replace("p_", "pressure_"), ("pressure",), ()),
        (navier_stokes(1).replace("- p_x", "- p_x + f") + "; given f", ("p",), ("f",)),
        (
            r"\omega_t = -u\omega_x - v\omega_y; u = \psi_y; v = -\psi_x; Δ\psi = -\omega",
            ("psi",),
            (),
        ),
    ],
)
def test_constraints_read_back(text, determined, given):
    for law in (xe.Equation(text), xe.Equation(text, dims="x y")):
        assert (law.determined, law.given) == (determined, given)
        assert xe.Equation(str(law)) == law == pickle.loads(pickle.dumps(law))


def test_a_definition_is_written_out():
    assert xe.Equation("u_t = mu_xx; mu = u^3 - u") == xe.Equation("u_t = (u^3 - u)_xx")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("w_t = psi_y*w_x; psi_xx = w", "does not determine psi up to a constant"),
        ("w_t = psi_y*w_x; psi_xx - 3*psi_yy = w", "does not determine psi"),
        (navier_stokes(1).replace("- p_y", ""), "does not determine p "),
        ("u_t = u_xx; v_t = v_yy; u_x + v_y = 0", "as the pressure does"),
        ("w_t = psi_x; psi_xx = w^2", "must be linear"),
        (navier_stokes(1).replace("p_x", "u*p_x"), "linearly"),
    ],
)
def test_a_constraint_that_determines_nothing_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        xe.Equation(text)


def forced(force):
    return navier_stokes(0.05).replace("∇²u;", f"∇²u + {force};")


def shear_flow(amplitude):
    """u = a(t) sin 2y, which advection leaves alone."""
    (x, y), t = box(24), times(2, 21)
    u = (amplitude(t) * np.sin(2 * y) + 0 * x).transpose("t", "x", "y")
    return xr.Dataset({"u": u, "v": 0 * u})


def test_kolmogorov_forcing_spins_a_flow_up_as_its_closed_form_does():
    flow = shear_flow(lambda t: (1 - np.exp(-0.2 * t)) / 0.2)
    table = xe.evaluate(forced("sin(2*y)"), flow, metrics=["nmse", "weak_residual"])
    table = table[table.variable == "all"]
    assert list(table.status) == ["ok", "ok"] and table.value.max() < 1e-8


@pytest.mark.parametrize("force", ["9.81", "b"])
def test_a_force_that_the_pressure_holds_is_not_charged_to_the_law(force):
    flow = shear_flow(lambda t: np.exp(-0.2 * t))
    flow["b"] = 0 * flow.u + 9.81
    row = xe.evaluate(forced(force), flow, metrics="nmse").iloc[-1]
    assert row.status == "skipped" and "mean pressure gradient" in row.note
    assert nmse(forced("b - mean(b)"), flow) < 1e-8
    assert nmse(forced(force), flow.assign(u=flow.u + 9.81 * flow.t)) < 1e-8


def test_a_pressure_from_one_row_of_taps_is_no_obstacle():
    flow = shear_flow(lambda t: np.exp(-0.2 * t))
    assert nmse(navier_stokes(0.05), flow.assign(p=flow.v.where(flow.y == 0))) < 1e-8
