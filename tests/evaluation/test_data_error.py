"""Data from a coarse scheme, a phase that wraps, and a terminal-value problem."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtr

import xpdeval as xe
from xpdeval.fields.field import check_field
from xpdeval.fields.probe import Probe
from xpdeval.fields.wrapping import unwrapped

X = np.arange(64) * np.pi / 32
T = np.linspace(0, 6, 61)[:, None]
METRICS = ["nmse", "weak_residual", "n_terms"]
LAWS = {"plain": "u_t = -u_x", "viscous": "u_t = -u_x + 0.037*u_xx", "slow": "u_t = -0.9*u_x"}


def field(values, t=T, x=X):
    return xr.DataArray(values, {"t": t.ravel(), "x": x})


def waves(rate):
    return field(sum(np.exp(1j * k * (X + k) + rate(k) * T).real / k for k in range(1, 6)))


def upwind(k, step=0.025):
    """The growth rate of a mode under upwind differences and forward Euler steps."""
    return np.log(1 - step / X[1] * (1 - np.exp(-1j * k * X[1]))) / step


def grades(table, question="Q1"):
    return xe.verdict(table).query("question == @question").set_index("candidate").verdict


def test_upwinding_enters_the_floor_and_earns_a_rival_nothing():
    table = xe.evaluate(LAWS, waves(upwind))
    assert xe.rank(table).candidate.tolist() == ["plain", "viscous", "slow"]
    assert grades(table)[["plain", "slow"]].tolist() == ["warn", "fail"]
    rows = table.query("candidate == 'plain' and metric in ('nmse', 'weak_residual')")
    assert rows.caveats.str.contains("source_scheme").all()
    np.testing.assert_allclose(rows.expected, rows.value, rtol=0.05)
    alone = xe.evaluate({"plain": LAWS["plain"]}, waves(upwind), metrics="nmse")
    assert alone.expected[0] == pytest.approx(rows.query("metric == 'nmse'").expected.item())


@pytest.mark.parametrize("rate", [upwind, lambda k: -np.log(1 + 0.1j * k) / 0.1])
def test_a_scheme_is_recognised_under_noise(rate):
    u = waves(rate) + 0.02 * np.random.default_rng(0).standard_normal((len(T), len(X)))
    table = xe.evaluate(LAWS, u, metrics="nmse")
    assert table.caveats.str.contains("source_scheme")[[0, 2]].tolist() == [True, False]


@pytest.mark.parametrize("truth", [None, LAWS["viscous"]])
def test_a_real_diffusion_that_upwinding_would_mimic_still_wins(truth):
    u = waves(lambda k: -1j * k - 0.037 * k**2)
    table = xe.evaluate(LAWS, u, metrics=METRICS, truth=truth)
    assert xe.rank(table).query("rank == 1").candidate.tolist() == ["viscous"]
    assert grades(table)[["plain", "viscous"]].tolist() == ["warn", "pass"]
    assert "mimics_term" in table.caveats[0]


def test_the_allowance_earns_no_pass_frame_by_frame():
    table = xe.evaluate(LAWS["plain"], waves(upwind), metrics="nmse", by="t")
    assert grades(table).item() == "warn"


def test_a_stated_truth_passes_and_loses_nothing_to_the_scheme():
    table = xe.evaluate(LAWS, waves(upwind), metrics=METRICS, truth=LAWS["plain"])
    assert xe.rank(table).candidate[0] == "plain" and grades(table)["plain"] == "pass"


def test_more_diffusion_than_any_scheme_adds_is_charged():
    table = xe.evaluate(LAWS["plain"], waves(lambda k: -1j * k - 0.2 * k**2), metrics="nmse")
    assert not table.caveats[0] and grades(table).item() == "fail"


PHASE = 1.5 * T + np.exp(-0.2 * T) * np.cos(X) + 0.6 * np.exp(-0.8 * T) * np.sin(2 * X)


@pytest.mark.parametrize(("period", "noise", "chunks"), [(2 * np.pi, 0, 7), (360, 0.03, None)])
def test_a_phase_is_unwrapped_for_the_laws_that_allow_it(period, noise, chunks):
    scale = period / (2 * np.pi)
    phase = PHASE + noise * np.random.default_rng(0).standard_normal(PHASE.shape)
    u = field(phase * scale % period)
    laws = {"decay": "u_t = -u", "true": f"u_t = {1.5 * scale} + 0.2*u_xx"}
    table = xe.evaluate(laws, u.chunk(t=chunks) if chunks else u, metrics="nmse")
    assert table.status.tolist() == ["unresolved", "ok"]
    assert grades(table)["true"] == "pass" and xe.rank(table).candidate[0] == "true"
    assert table.note.str.contains(f"jumps by {period:.4g}").all()


def test_a_phase_that_winds_is_not_joined_at_its_ends():
    u, law = field((PHASE + X) % (2 * np.pi)), "u_t = 1.5 + 0.2*u_xx"
    assert grades(xe.evaluate(law, u, metrics="nmse")).item() == "pass"
    assert xe.evaluate(law, u, metrics="nmse", bc="periodic").status[0] == "unresolved"


def test_a_phase_of_unknown_period_is_unresolved():
    table = xe.evaluate("u_t = 1.5 + 0.2*u_xx", field(PHASE % 5), metrics=METRICS)
    assert table.status.tolist() == ["unresolved", "unresolved", "ok"]


@pytest.mark.parametrize(
    "values",
    [
        1.0 * (np.sin(X - T) > 0),
        1.0 * (np.sin(X - T) > 0) + 0.02 * np.random.default_rng(0).standard_normal(PHASE.shape),
        ((X - T) % (2 * np.pi) - np.pi) / (1 + 0.05 * T),
        (X + 2) % (2 * np.pi) + 0 * T,
    ],
    ids=["top hat", "noisy top hat", "N-wave", "standing"],
)
def test_a_shock_is_no_wrap(values):
    assert not unwrapped(Probe(check_field(field(values))))[1]


def test_a_terminal_value_problem_ranks_first():
    x, t = np.linspace(20, 70, 61), np.linspace(0, 1, 25)[:, None]
    spread = 0.2 * np.sqrt(1.5 - t)
    d = np.log(x / 40) / spread + spread / 2
    u = field(40 * ndtr(spread - d) - x * ndtr(-d), t, x)
    laws = {"still": "u_t = 0", "far": "u_t = -0.06*x^2*u_xx", "put": "u_t = -0.02*x^2*u_xx"}
    table = xe.evaluate(laws, u)
    assert xe.rank(table).candidate.tolist() == ["put", "still", "far"]
    assert "diverged" not in set(table.query("candidate == 'put'").status)
    assert grades(table, "Q2")["put"] != "fail"
    backwards = xe.evaluate("u_t = 0.02*x^2*u_xx", u.assign_coords(t=-u.t), metrics="nmse")
    assert grades(backwards).item() == "pass"


def test_a_stray_backward_diffusion_is_still_ill_posed():
    u = waves(lambda k: -1j * k)
    table = xe.evaluate("u_t = -u_x - 0.001*u_xx", u, metrics="well_posed")
    assert (table.value[0], table.status[0]) == (0, "ok")
