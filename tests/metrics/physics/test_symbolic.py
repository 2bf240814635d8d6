"""Equations beyond the labelled list. The answers are textbook facts or a line of algebra."""

import numpy as np
import pytest
import sympy
import xarray as xr

import xpdeval as xe
from xpdeval.equation import parse_sum

ORDER = [
    "space_translation",
    "reflection",
    "odd_reflection",
    "galilean",
    "rotation",
    "scaling",
    "time_reversal",
    "conserves_mass",
    "conserves_l2",
    "dissipates_l2",
    "gradient_flow",
    "wasserstein_flow",
    "positivity",
    "well_posed",
]

# A digit per name in ORDER. "?" must be undefined, and "." is not asserted.
KNOWN = {
    "u_t = u_xxt - u_x - u*u_x": "100 0?01 100 ...1",
    "u_t = u_xxt - 3*u*u_x + 2*u_x*u_xx + u*u_xxx": "101 0?11 100 ...1",
    "u_t = -6*u^2*u_x - u_xxx": "100 0?11 111 0001",
    "u_t = u_xx + u - u^3": "111 0?00 000 1011",
    "u_t = u_xx - u + u^2 - u^3": "110 0?00 001 1011",
    "u_t = -1.2*u - 2*u_xx - u_xxxx + 0.1*u^2 - u^3": "110 0?00 001 1001",
    "u_t = -0.9999*u - 2*u_xx - u_xxxx - u^3": "111 0?00 000 1001",
    "u_t = -u - 2*u_xx - u_xxxx - u^3": "111 0?00 001 1001",
    "u_t = -(u*u_xxx)_x": "110 0?10 100 01.?",
    "u_t = -(u^3*u_xxx)_x": "110 0?10 100 00.?",
    "u_t = u_xx/(1 + u_x^2)": "111 0?10 101 1011",
    "u_t = (exp(u)*u_x)_x": "110 0?10 101 0111",
    "u_t = (abs(u)*u_x)_x": "111 0?10 101 0111",
    "u_t = (u^1.5)_xx": "11. 0?10 101 0111",
    "u_t = u_xx - sin(u)": "111 0?00 000 1011",
    "u_t = u_xx - tanh(u)": "111 0?00 001 1011",
    "u_t = -(u^2/(u^2 + (1 - u)^2))_x": "100 0?11 111 0011",
    "u_t = -u*u_x - sign(u)": "101 0?10 001 00.1",
    "u_t = -u*abs(u_x)": "111 0?10 001 0011",
    "u_t = -(abs(u)*u)_x": "100 0?11 111 0011",
    "u_t = (abs(u_x)*u_x)_x": "111 0?10 101 1011",
    "u_t = abs(u_x)*u_xx + (tanh(u_x)*u_xx)_x": "1.. 0?.0 1.. ....",
    "u_t = sign(u)*u_xx": "110 0?10 000 ?0.?",
    "u_t = u_xx + sign(x)*u": "000 0?00 000 1011",
    "u_t = u_xx + exp(-x^2)": "010 0?00 000 1011",
    "u_t = ((2 + sin(x))*u_x)_x": "000 0?00 101 1011",
    "u_t = u_xx + (sin(x)^2 + cos(x)^2)*u": "111 0?00 000 1011",
    "u_t = u_xx + (tanh(x)*cosh(x) - sinh(x))*u": "111 0?.0 101 1111",
    "u_t = 0.3*u*u_xx + 0.1*3*u_x^2 + u_xx": "110 0?10 100 0111",
    "u_t = 0.3*u*u_xx + 0.3000001*u_x^2 + u_xx": "110 0?10 000 0011",
    "u_t = -u*u_x + 1e-9*u_xx + 1e-25*u": "101 0?00 000 0011",
    "u_t = riesz(u, 1.5) - u*u_x": "101 1?10 101 0.11",
    "u_t = 1j*u_xx + 1j*abs(u)^2*u": "111 1?11 011 00?1",
    "u_t = 1j*riesz(u, 1.5) + 1j*abs(u)^2*u": "111 0?11 011 .0?1",
    "u_t = u + (1+2j)*u_xx - (1-1j)*abs(u)^2*u": "111 0?00 000 00?1",
    "caputo(u, 0.6) = u_xx": "111 .?10 1.. ..11",
    "u_tt = u_xx - sin(u)": "111 0?01 000 0001",
    "u_tt = u_xx - 0.1*u_t": "111 0?00 ?00 0001",
    "u_t = -(u*v)_x; v_t = -v*v_x - u_x": "100 1?11 100 000?",
    "u_t = u_xx - (u*v_x)_x; v_t = v_xx + u - v": "110 0?00 000 0011",
    "u_t = u_xx - u + v; v_t = v_xx + u - v": "111 0?00 101 1011",
    "u_t = u_xx - u + v; v_t = v_xx + 2*u - 2*v": "111 0?00 000 1011",
    "u_t = -v_xx - u^2*v - v^3; v_t = u_xx + u^3 + u*v^2": "111 1?11 011 0001",
    "u_t = u_xx + u_yy + u_zz - u*u_x": "101 1010 101 0011",
    "u_t = u_xx + u_yy + u_zz + u - u^3": "111 0100 000 1011",
    "u_t = u_xx + u_yy + 1.5*u_xy": "100 0010 101 1011",
    "u_t = u_xx + 3*u_yy + 3.4642*u_xy": "100 0010 100 10.0",
    "u_t = -u_xxxx - u_yyyy": "111 0010 101 1.01",
    "u_t = ((u_x^2 + u_y^2)*u_x)_x + ((u_x^2 + u_y^2)*u_y)_y": "111 0110 101 1011",
    "u_t = (u^2)_xx + (u^2)_yy": "110 0110 100 011?",
    "u_t = y*u_x - x*u_y + u_xx + u_yy": "000 0100 101 0011",
    "u_t = u_xx + u_yy + (x*u)_x + (y*u)_y": "011 0100 100 0111",
    "u_t = -u*u_x - v*u_y + u_xx + u_yy; v_t = -u*v_x - v*v_y + v_xx + v_yy": "100 1110 000 0011",
    "u_t = -u*u_x - v*u_y + u_xx + u_yy; v_t = -u*v_x - 2*v*v_y + v_xx + v_yy": "100 0010 000 0011",
}


@pytest.mark.parametrize(("equation", "answers"), KNOWN.items())
def test_known_equations(equation, answers):
    table = xe.evaluate(equation, metrics=ORDER)
    pooled = table[table.variable == ("all" if ";" in equation else "u")].set_index("metric")
    wanted = {n: a for n, a in zip(ORDER, answers.replace(" ", ""), strict=True) if a != "."}
    assert {name: {1: "1", 0: "0"}.get(pooled.value[name], "?") for name in wanted} == wanted
    assert all(table.note)
    assert list(table.status == "undefined") == list(table.value.isna())


@pytest.mark.parametrize(
    "rhs",
    [
        "-u*u_x + u*u_xxx + 3*u_x*u_xx",
        "(exp(u)*u_x)_x - (sin(u))_x",
        "(u/(1 + u))_x + (u_x/sqrt(1 + u_x^2))_x",
        "(x^2*u + u_x/u)_x",
        "(u^2*u_y)_x + (u*u_xy)_y",
        "u_xx*u_yy - u_xy^2",
    ],
)
def test_the_flux_gives_the_law_back_under_sympy(row, rhs):
    equation = xe.Equation(f"u_t = {rhs}")
    note = row(equation, "conserves_mass").note.removeprefix("flux = ")
    parts = note[1:-1].split(", ") if len(equation.dims) > 1 else [note]
    x, y = sympy.symbols("x y")
    u = 2 + sympy.sin(x) * sympy.cos(2 * y) + x * y / 5

    def on_state(text):
        names = {
            f"u_{'x' * i}{'y' * j}".rstrip("_"): u.diff(x, i, y, j)
            for i in range(5)
            for j in range(4)
        }
        return sympy.parse_expr(text.replace("^", "**"), names)

    divergence = sum(on_state(part).diff(dim) for part, dim in zip(parts, (x, y), strict=False))
    balance = on_state(str(equation.laws[0].rhs)) + divergence
    assert abs(balance.subs({x: 0.7, y: 0.4}).evalf()) < 1e-9


@pytest.mark.parametrize(
    ("equation", "name", "energy"),
    [
        ("u_t = u_xx + u - u^3", "gradient_flow", "u_x^2/2 - u^2/2 + u^4/4"),
        ("u_t = u_xx - sin(u)", "gradient_flow", "u_x^2/2 - cos(u)"),
        ("u_t = -0.8*u - 2*u_xx - u_xxxx", "gradient_flow", "0.4*u^2 - u_x^2 + u_xx^2/2"),
        ("u_t = 3*u_xx", "wasserstein_flow", "3*u*log(u)"),
        ("u_t = u_xx + (x*u)_x", "wasserstein_flow", "u*log(u) + x^2*u/2"),
        ("u_t = (u^3)_xx", "wasserstein_flow", "u^3/2"),
        ("u_t = -(u*u_xxx)_x", "wasserstein_flow", "u_x^2/2"),
    ],
)
def test_energies(row, equation, name, energy):
    found = parse_sum(row(equation, name).note.removeprefix("energy = "))
    assert found.coefficients == pytest.approx(parse_sum(energy).coefficients)


KDV, BURGERS = "u_t = -6*u*u_x - u_xxx", "u_t = -u*u_x + 0.1*u_xx"
CAHN_HILLIARD = "u_t = (u^3 - u - u_xx)_xx"


@pytest.mark.parametrize(
    ("equation", "density", "holds"),
    [
        (KDV, "u_x^2/2 - u^3", 1),
        (KDV, "u_x^2/2 + u^3", 0),
        (KDV, "5*u^4 - 10*u*u_x^2 + u_xx^2", 1),
        (KDV, "x*u - 3*t*u^2", 1),
        ("u_t = u_xx", "x*u", 1),
        ("u_t = u_xx", "x^2*u", 0),
        ("u_tt = u_xx - sin(u)", "u_t^2/2 + u_x^2/2 - cos(u)", 1),
        ("u_tt = u_xx - 0.1*u_t", "u_t^2 + u_x^2", 0),
        ("u_t = u_xxt - u_x - u*u_x", "u^2 + u_x^2", 1),
        ("u_t = 1j*u_xx + 1j*abs(u)^2*u", "abs(u_x)^2 - abs(u)^4/2", 1),
        ("u_t = -(u*v)_x; v_t = -v*v_x - u_x", "u*v^2 + u^2", 1),
    ],
)
def test_a_density_of_ones_own(row, equation, density, holds):
    assert row(equation, "conserves", density=density).value == holds


@pytest.mark.parametrize(
    ("equation", "energy", "holds"),
    [
        (CAHN_HILLIARD, "u^4/4 - u^2/2 + u_x^2/2", 1),
        (CAHN_HILLIARD, "u_x^2", 0),
        ("u_t = ∇²(u^3 - u - u_xx - u_yy)", "u^4/4 - u^2/2 + u_x^2/2 + u_y^2/2", 1),
        ("u_t = u_xx + u - u^3", "u^4/4 - u^2/2 + u_x^2/2", 1),
        ("u_tt = u_xx - 0.1*u_t", "u_t^2 + u_x^2", 1),
        ("u_tt = u_xx + 0.1*u_t", "u_t^2 + u_x^2", 0),
        (BURGERS, "u^4", 1),
        (BURGERS, "u_x^2", 0),
    ],
)
def test_an_energy_of_ones_own(row, equation, energy, holds):
    assert row(equation, "dissipates", energy=energy).value == holds


@pytest.mark.parametrize(
    ("equation", "transformation", "holds"),
    [
        (BURGERS, "x -> 2*x, t -> 4*t, u -> u/2", 1),
        (BURGERS, "x -> 2*x, t -> 2*t", 0),
        (BURGERS, "x -> x + 3*t, u -> u + 3", 1),
        (BURGERS, {"x": "x - 3*t", "u": "u + 3"}, 0),
        ("u_t = u_xx", "x -> x + 2*t; u -> u*exp(-x - t)", 1),
        ("u_tt = u_xx - sin(u)", "x -> 1.25*x + 0.75*t, t -> 1.25*t + 0.75*x", 1),
        ("u_tt = u_xx - sin(u)", "u -> u + 2*pi", None),
        ("u_t = 1j*u_xx + 1j*abs(u)^2*u", "u -> exp(0.3j)*u", 1),
        ("u_t = 1j*u_xx + conj(u)", "u -> exp(0.3j)*u", 0),
        ("u_t = u_xx + v; v_t = v_xx + u", "u -> v, v -> u", 1),
    ],
)
def test_a_transformation_of_ones_own(row, equation, transformation, holds):
    value = row(equation, "symmetry", transformation=transformation).value
    assert value != 0 if holds is None else value == holds


@pytest.mark.parametrize(
    "text", ["", "x = -x", "w -> -w", "x -> -x, x -> x", "x -> 0*x", "u -> os.x"]
)
def test_a_bad_transformation_is_refused(row, text):
    with pytest.raises(ValueError):
        row(BURGERS, "symmetry", transformation=text)


def test_total_variation_is_not_taken_for_conserved(row):
    assert row("u_t = u_xx", "conserves", density="abs(u_x)").status == "undefined"


def test_scaling_gives_its_exponents(row):
    assert row(KDV, "scaling").note == "unchanged by x → λ*x, t → λ^3*t, u → λ^(-2)*u"


def test_a_system_says_which_field_is_a_velocity(row):
    found = row("u_t = -(u*v)_x; v_t = -v*v_x - u_x", "reflection")
    assert found.value == 0
    assert found.note.endswith("unchanged by x → -x, v → -v")


def test_an_exchange_conserves_only_the_total():
    table = xe.evaluate("u_t = u_xx - u*v; v_t = u*v", metrics="conserves_mass")
    assert dict(zip(table.variable, table.value, strict=True)) == {"u": 0, "v": 0, "all": 1}


def field(length=2 * np.pi, **attrs):
    x, t = np.linspace(0, length, 64, endpoint=False), np.linspace(0, 1, 9)
    values = 2 + np.exp(-t)[:, None] * np.sin(2 * np.pi * x / length)
    return xr.DataArray(values, coords={"t": t, "x": x}, attrs=attrs)


def test_a_forcing_is_integrated_over_the_domain_of_the_data(row):
    equation = "u_t = u_xx + sin(x)*sin(t)"
    assert row(equation, "conserves_mass").status == "undefined"
    assert row(equation, "conserves_mass", field()).value == 1
    assert row(equation, "conserves_mass", field(np.pi)).value == 0


def test_what_turns_on_a_given_field_is_undefined(row):
    data = xr.Dataset({"u": field(), "f": field()})
    assert row("u_t = u_xx + f", "conserves_mass", data).status == "undefined"
    assert row("u_t = u_xx - f*u_x", "conserves_mass", data).status == "undefined"
    assert row("u_t = u_xx - (f*u)_x + f_x", "conserves_mass", data).value == 1
    assert row("u_t = u_xx + f + u", "conserves_mass", data).value == 0


def test_the_data_gives_the_states_and_the_dims(row):
    assert row("u_t = u*u_xx", "well_posed").status == "undefined"
    assert row("u_t = u*u_xx", "well_posed", field()).value == 1
    assert row("u_t = u*u_xx", "well_posed", field() - 2).value == 0
    plane = field() * field().rename(x="y")
    assert row("u_t = u_xx", "rotation", plane).value == 0
    assert row("u_t = ∇²u", "rotation", plane).value == 1


def test_a_check_past_its_budget_is_undefined(row):
    found = row("u_t = u^8*u_xxxxx^4*u_xxxxxxxxxx^3*u_xxxxxxxxxxxx", "conserves_mass")
    assert (found.status, found.note) == ("undefined", "the algebra outgrew its work budget")


@pytest.mark.parametrize(
    ("equation", "mechanism"),
    [
        ("u_t = u_xx", "diffusion"),
        ("u_t = -u_xx", "anti-diffusion"),
        ("u_t = -u_xxxx", "hyperdiffusion"),
        ("u_t = u_xxxx", "anti-hyperdiffusion"),
        ("u_t = u_xxxxxx", "hyperdiffusion"),
        ("u_t = -u_xxyy", "hyperdiffusion"),
        ("u_t = u_xxx", "dispersion"),
        ("u_t = 1j*u_xx", "dispersion"),
        ("u_t = u_xxt", "dispersion"),
        ("u_t = riesz(u, 1.2)", "diffusion"),
        ("u_t = u^2*u_xx", "diffusion"),
        ("u_t = x*u_x", "convection"),
        ("u_t = u*u_x", "self-advection"),
        ("u_t = u^2", "reaction"),
        ("u_t = sin(x)", "forcing"),
        ("u_t = u_x^2", "nonlinear growth"),
        ("u_tt = u_xx", "wave propagation"),
        ("u_tt = -u_t", "damping"),
    ],
)
def test_mechanisms(row, equation, mechanism):
    assert row(equation, "mechanisms").note.startswith(mechanism + ":")


def test_mechanisms_has_a_row_per_term_of_each_law():
    table = xe.evaluate("u_t = u_xx - v*u_x; v_t = u", metrics="mechanisms")
    assert sorted(zip(table.variable, table.label, strict=True)) == [
        ("u", "mechanisms[term=u_xx]"),
        ("u", "mechanisms[term=v*u_x]"),
        ("v", "mechanisms[term=u]"),
    ]


SI = {"u": "m s-1", "x": "m", "t": "s"}


def test_dimensions_infers_and_checks(row):
    assert "[m^2/s] for u_xx" in row(BURGERS, "dimensions", units=SI).note
    assert "[1] for u*u_x" in row(BURGERS, "dimensions", units=SI).note
    right = row(BURGERS, "dimensions", units=SI, coefficients={"u_xx": "cm^2/s", "u_x*u": "1"})
    assert right.value == 1
    assert "multiply it by 0.0001" in right.note
    wrong = row(BURGERS, "dimensions", units=SI, coefficients={"u_xx": "m/s"})
    assert wrong.value == 0
    assert "0.1*u_xx is off by 1 / [length]" in wrong.note


def test_dimensions_reads_attributes(row):
    data = field(units="degC")
    data.x.attrs["units"], data.t.attrs["units"] = "µm", "hours"
    note = row("u_t = u_xx + sin(u)", "dimensions", data).note
    assert "[µm^2/h] for u_xx" in note.replace("μ", "µ")
    assert "for u inside sin(u)" in note


def test_dimensions_takes_the_unit_of_dated_frames(row):
    data = field(units="m").assign_coords(t=np.arange(9).astype("timedelta64[h]").astype("m8[ns]"))
    data.x.attrs["units"] = "m"
    assert "[m^2/h] for u_xx" in row("u_t = u_xx", "dimensions", data, {"time_unit": "h"}).note


def test_dimensions_without_units_says_what_to_pass():
    table = xe.evaluate(BURGERS, metrics="physics").set_index("metric")
    assert table.status["dimensions"] == "skipped"
    assert "units" in table.note["dimensions"]


@pytest.mark.parametrize("unit", ["furlongs per", "m**9**9**9", "__import__('os')", "m^999999"])
def test_unreadable_units_are_refused(row, unit):
    with pytest.raises(ValueError, match="units of u"):
        row(BURGERS, "dimensions", units=SI | {"u": unit})
