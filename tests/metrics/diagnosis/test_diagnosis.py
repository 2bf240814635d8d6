"""The diagnosis on closed-form solutions, whose laws and rivals are known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe

T = np.linspace(0, 2, 61)
X = np.arange(64) * 2 * np.pi / 64
LAW = "u_t = -u_x + 0.1*u_xx"
KDV = "u_t = -6*u*u_x - u_xxx"


def waves(rate=lambda k: -1j * k - 0.1 * k**2, seed=0, modes=6, t=T):
    k = np.arange(1, modes + 1)[:, None, None]
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, k.shape)
    values = np.exp(1j * (k * X + phases) + rate(k) * t[:, None]).real.sum(axis=0)
    return xr.DataArray(values, {"t": t, "x": X})


def travelling(shape, speed):
    x, t = np.linspace(-20, 20, 160, endpoint=False), np.linspace(0, 8, 61)
    return xr.DataArray(shape(x + 6 - speed * t[:, None]), {"t": t, "x": x})


def soliton(speed=1.0):
    return travelling(lambda z: speed / 2 / np.cosh(speed**0.5 * z / 2) ** 2, speed)


def front():
    """Ablowitz and Zeppetella's solution of Fisher's equation."""
    return travelling(lambda z: (1 + np.exp(z / 6**0.5)) ** -2.0, 5 / 6**0.5)


def plane():
    """u_t = -u_x + 0.2*u_yy."""
    rng, x = np.random.default_rng(0), X[::2]
    t, values = T[:41, None, None], 0
    for k, m in rng.integers(-3, 4, (14, 2)):
        values += np.cos(k * (x[:, None] - t) + m * x + rng.uniform(0, 6)) * np.exp(-0.2 * m**2 * t)
    return xr.DataArray(values, {"t": T[:41], "x": x, "y": x})


def noisy(u, level=0.05):
    return u + level * float(u.std()) * np.random.default_rng(0).standard_normal(u.shape)


def row(law, u, metric, **options):
    return xe.evaluate(law, u, metrics=metric, **options).iloc[0]


def q4(table):
    return xe.verdict(table).query("question == 'Q4'").set_index("candidate")


@pytest.mark.parametrize("level", [0, 0.05])
@pytest.mark.parametrize(
    ("u", "laws"),
    [
        (soliton(), [KDV, "u_t = -u_x"]),
        (front(), ["u_t = u_xx + u - u^2", "u_t = -2.04124*u_x"]),
        (waves(lambda k: -0.3, modes=1), ["u_t = 0.3*u_xx", "u_t = -0.3*u"]),
    ],
)
def test_one_wave_or_mode_singles_out_no_law(u, laws, level):
    table = xe.evaluate(laws, noisy(u, level), metrics="identifiable")
    assert table.value.tolist() == [0, 0] and set(table.status) == {"ok"}


def test_q4_names_the_other_law_and_its_start_tells_them_apart():
    metrics = ["identifiable", "holdout_error"]
    answer = q4(xe.evaluate({"wave": "u_t = -u_x"}, soliton(), metrics=metrics)).loc["wave"]
    assert answer.verdict == "warn"
    assert KDV in answer.evidence and "amplitude" in answer.evidence
    both = xr.concat([soliton(), soliton(0.5), soliton(2.0)], "member")
    assert row(KDV, both, "identifiable").value == 1


def test_a_law_that_does_not_fit_is_not_called_unidentifiable():
    table = xe.evaluate(
        [LAW, "u_t = u_xx", "u_t = -u_x", "u_t = 0"], waves(), metrics="identifiable"
    )
    assert table.status.tolist() == ["ok", *["undefined"] * 3] and table.value[0] == 1


def test_a_dictionary_replaces_the_default_one():
    assert row(KDV, soliton(), "identifiable", dictionary=["u", "u_xx"]).value == 1
    found = row("u_t = -u_x", waves(), "missing_term", dictionary=["u^2", "u*u_x"])
    assert found.value == 0 and "no term" in found.note


@pytest.mark.parametrize("level", [0, 0.05])
def test_the_missing_terms_are_named_and_none_is_invented(level):
    laws = {
        "true": LAW,
        "off": "u_t = -0.8*u_x + 0.2*u_xx",
        "short": "u_t = -u_x",
        "none": "u_t = 0",
    }
    table = xe.evaluate(laws, noisy(waves(), level), metrics="missing_term")
    assert table.label.str.removeprefix("missing_term").tolist() == [
        *["", "", "[term=u_xx]"],
        *["[term=u_x]", "[term=u_xx]"],
    ]
    assert table.value[:3].tolist() == pytest.approx([0, 0, 1], abs=0.02)
    assert table.value[3:].sum() == pytest.approx(1, abs=0.02)
    assert float(table.note[2].split()[1].partition("*")[0]) == pytest.approx(0.1, rel=0.02)


def test_two_dims_systems_and_complex_fields():
    assert row("u_t = -u_x", plane(), "missing_term").label == "missing_term[term=u_yy]"
    first, second = (waves(lambda k: -0.1 * k**2, seed) for seed in (0, 1))
    z = (first + 1j * second) * np.exp(1j * first.t)
    assert row("u_t = 0.1*u_xx", z, "missing_term").label == "missing_term[term=u]"
    pair = xr.Dataset({"u": z.real, "v": z.imag})
    found = row("u_t = 0.1*u_xx - v; v_t = 0.1*v_xx", pair, "missing_term")
    assert found.label == "missing_term[of=v,term=u]"


def test_holdout_error_is_the_error_of_the_refit_on_the_other_part():
    """Rates of 1 and 2: the first member's law leaves half of the second's time derivative."""
    members = xr.concat([waves(lambda k, r=r: -r, modes=2) for r in (1.0, 2.0)], "member")
    table = xe.evaluate("u_t = -3*u", members, metrics="holdout_error", by=()).set_index("label")
    assert table.value["holdout_error[split=members]"] == pytest.approx(0.25, rel=1e-4)
    assert "holdout_error[split=time]" in table.index
    with pytest.raises(ValueError, match="split cannot be 'y'"):
        row(LAW, waves(), xe.metric("holdout_error", split="y"))


@pytest.mark.parametrize("level", [0, 0.02])
def test_q4_passes_only_if_the_stated_coefficients_fit_too(level):
    laws = {"true": LAW, "off": "u_t = -0.5*u_x + 0.1*u_xx", "wrong": "u_t = 0.1*u_xx"}
    table = xe.evaluate(laws, noisy(waves(), level), metrics="holdout_error")
    assert table.value[1] == pytest.approx(table.value[0], abs=1e-12)
    assert q4(table).verdict.tolist() == ["pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("law", "u", "caveat"),
    [
        (LAW, noisy(waves()), ""),
        ("u_t = -u_x + 0.13*u_xx", waves(), ""),
        ("u_t = -0.98*u_x + 0.098*u_xx", waves(), "common_factor=1.02"),
        ("u_t = -0.99*u_x + 0.098*u_xx", waves(), "common_factor=1.015"),
        ("u_t = -60*u_x + 6*u_xx", waves(), "common_factor=0.01667"),
        ("u_t = 4*u_xx", waves(lambda k: 2j * k * (-1) ** k, modes=3), "fits_second_order"),
        (LAW, waves().rename(t="x", x="t"), "swapped_axes"),
        ("u_t = -u_y + 0.2*u_xx", plane(), "swapped_axes"),
    ],
)
def test_a_slip_is_named(law, u, caveat):
    assert row(law, u, "weak_residual").caveats == caveat


def test_rows_owe_nothing_to_rivals_chunks_or_units():
    metrics, u = ["identifiable", "holdout_error", "missing_term"], noisy(waves(), 0.01)
    u = u.where(np.random.default_rng(1).random(u.shape) > 0.03)
    alone = xe.evaluate({"a": "u_t = -u_x"}, u, metrics=metrics)
    rivals = {"b": "u_t = sin(u)*u_xxx", "a": "u_t = -u_x"}
    for table in (
        xe.evaluate(rivals, u, metrics=metrics).query("candidate == 'a'").reset_index(),
        xe.evaluate({"a": "u_t = -u_x"}, u.chunk(t=20), metrics=metrics),
        xe.evaluate({"a": "u_t = -u_x"}, 1e4 * u, metrics=metrics),
    ):
        columns = ["label", "value", "status"]
        pd.testing.assert_frame_equal(table[columns], alone[columns], rtol=1e-4)


def test_a_long_record_is_sampled_to_its_end():
    t = np.linspace(0, 600, 6001)
    # The speed doubles for the last fifth.
    u = waves(lambda k: -1j * k, t=t + np.maximum(t - 480, 0), modes=3).assign_coords(t=t)
    assert row("u_t = -u_x", u, "holdout_error").value == pytest.approx(0.25, rel=0.1)


def test_what_cannot_be_done_says_why():
    metrics = ["identifiable", "holdout_error", "missing_term"]
    for law, u, why in (
        (LAW, waves()[:1], "two frames"),
        (LAW, waves(lambda k: 0), "does not change"),
        ("caputo(u, 0.5) = u_xx", waves(), "memory"),
        ("u_t = log(u)", waves(), "not finite"),
    ):
        table = xe.evaluate(law, u, metrics=metrics)
        assert set(table.status) == {"undefined"} and table.note.str.contains(why).all()
    assert "too short" in row(LAW, waves()[:5], "holdout_error").note


def test_a_far_worse_law_that_five_frames_cannot_rule_out_is_no_rival(shared):
    u = xe.open_field(shared / "data" / "scratch_assay.csv").sel(cells_per_well=20000)
    table = u.pdeval.identifiable("u_t = 1039*u_xx + 0.0641*u*(1 - u/0.0017)", bc="neumann")
    assert table.status.item() == "unresolved"
