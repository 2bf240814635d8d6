"""A Fit as candidates scores as its laws do when typed out with their walls and start."""

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe


def cooling(diffusivity, wall=0.0):
    t = xr.DataArray(np.linspace(0, 1, 9), dims="t", attrs={"units": "s"})
    x = xr.DataArray(np.linspace(0, np.pi, 17), dims="x", attrs={"units": "mm"})
    u = wall + np.exp(-diffusivity * t) * np.sin(x)
    u = u.assign_coords(t=t, x=x).drop_attrs(deep=False).transpose(..., "t", "x")
    return u + 0.005 * np.random.default_rng(0).standard_normal(u.shape)


@pytest.fixture(scope="module")
def wells():
    u = cooling(xr.DataArray([0.9, 0.3], {"well": ["b", "a"]}))
    options = {"bc": "dirichlet", "start": "sin(x)", "noise": 0.005}
    return u, xe.fit({"heat": "u_t = D*u_xx"}, u, each={"D": "well"}, **options), options


def test_each_member_is_scored_at_its_own_constants(wells):
    u, fit, options = wells
    table = xe.evaluate(fit, u, metrics="chi2")
    assert table.candidate.tolist() == ["heat", "heat"]
    for row in table.itertuples():
        law = fit.equations[f"heat [well={row.well}]"]
        typed = xe.evaluate(law, u.sel(well=row.well), metrics="chi2", **options)
        assert row.value == pytest.approx(typed.value.item())
        assert row.value == pytest.approx(1, abs=0.3)
    pooled = xe.Evaluator(u, metrics="chi2", by=())
    assert pooled.evaluate(fit).value.item() == pytest.approx(table.value.mean())
    assert pooled.loss(fit) == pytest.approx([table.value.mean()])


def test_the_users_options_come_first(wells):
    u, fit, _ = wells
    assert (u.pdeval.chi2(fit, noise=0.05).value < 0.02).all()


def test_members_that_were_not_fitted_are_refused(wells):
    u, fit, _ = wells
    with pytest.raises(ValueError, match="not fitted for well = c"):
        u.assign_coords(well=["c", "a"]).pdeval.nmse(fit)
    with pytest.raises(ValueError, match="does not say which"):
        u.isel(well=0, drop=True).pdeval.nmse(fit)


def test_simulate_generalize_and_plots(wells):
    u, fit, _ = wells
    run = u.pdeval.simulate(fit)
    assert run.well.values.tolist() == ["b", "a"]
    assert abs(run - u).max() < 0.025
    later = xe.simulate(fit, run.sel(well="a").isel(t=0), [0, 2])
    assert later.isel(t=1).max() == pytest.approx(np.exp(-0.6), rel=0.02)
    table = xe.generalize(fit, u, horizons=[2], metrics="blow_up")
    assert table.well.tolist() == ["b", "a"]
    errors = u.pdeval.plot.rollout(fit, member={"well": "a"}).lines[0].get_ydata()
    assert np.nanmax(errors) < 0.05


def test_fitted_walls_are_used_and_counted():
    u = cooling(0.5, wall=2.0)
    fit = xe.fit({"heat": "u_t = D*(u_xx + 0.001*u_x)"}, u, bc=xe.Dirichlet("w"), noise=0.005)
    metrics = ["n_terms", "chi2", xe.metric("aic", on="u"), xe.metric("bic", on="u")]
    table = xe.evaluate(fit, u, metrics=metrics).set_index("metric").value
    assert table.n_terms == 1
    assert table.chi2 < 2
    # BIC - AIC = k (ln n - 2), with k = 2 and between 8 × 15 and 9 × 17 values.
    assert 2 * (np.log(120) - 2) - 1e-9 <= table.bic - table.aic <= 2 * (np.log(153) - 2) + 1e-9
    with pytest.raises(ValueError, match="cannot share"):
        xe.evaluate([fit, "u_t = 0"], u)


def test_a_gain_and_an_offset_are_taken_off():
    signal = (3 * cooling(0.5) + 10).rename("volts")
    known = {"bc": "dirichlet", "start": "sin(x)", "noise": 0.015}
    fit = xe.fit("u_t = D*u_xx", signal, observe="a*u + b", **known)
    assert signal.pdeval.chi2(fit).value.item() == pytest.approx(1, abs=0.3)
    squared = xe.fit("u_t = D*u_xx", cooling(0.5) ** 2, observe="u^2", **known)
    with pytest.raises(ValueError, match="cannot be turned back"):
        xe.evaluate(squared, squared.data)
