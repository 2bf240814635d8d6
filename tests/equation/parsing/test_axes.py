"""Axes under other names than x, y and z."""

import pickle

import pytest

from xpdeval import Equation, EquationError

DISC = "u_t = r^(-1)*u_r + u_rr"


@pytest.mark.parametrize(
    "source",
    [
        "u_t = u_rr + u_r/r",
        "u_t = (r*u_r)_r/r",
        "uₜ = uᵣᵣ + uᵣ/r",
        "∂_t u = ∂_r^2 u + (∂_r u)/r",
        "∂u/∂t = ∂²u/∂r² + (1/r)*∂u/∂r",
        "du/dt = d2u/dr2 + (du/dr)/r",
        "u_t = diff(u, r, 2) + diff(u, r)/r",
        r"u_{t} = u_{rr} + \frac{1}{r} u_{r}",
        r"u_t = \frac{(ru_r)_r}{r}",
        r"\frac{\partial u}{\partial t} = \frac{\partial^2 u}{\partial r^2} + \frac{u_r}{r}",
        r"u_t = u_{rr} + (\partial u/\partial r)/r",
        {"u_rr": 1, "u_r/r": 1},
    ],
)
def test_spellings(source):
    assert str(Equation(source)) == DISC


@pytest.mark.parametrize(
    ("text", "dims", "printed"),
    [
        (r"u_t = u_{\theta\theta} + \sin\theta", None, "u_t = sin(theta) + u_thetatheta"),
        ("c_t = c_depthdepth - depth*c", None, "c_t = -depth*c + c_depthdepth"),
        ("u_t = -u_s", ["s"], "u_t = -u_s; axes s"),
        ("u_t = u_xx + u_rr", None, "u_t = u_xx + u_rr"),
        ("u_t = ∇²u", ["r", "z"], "u_t = u_rr + u_zz"),
        ("u_t = k_r*u_r; given k", None, "u_t = k_r*u_r; given k"),
    ],
)
def test_it_prints_its_names_and_reads_back(text, dims, printed):
    equation = Equation(text, dims=dims)
    assert str(equation) == printed
    assert Equation(printed) == equation == pickle.loads(pickle.dumps(equation))


def test_other_subscripts_stay_names():
    law = Equation("u_t = D_r*u_rr - mu_r*u + u_s", params={"D_r": 2, "mu_r": 3, "u_s": 4})
    assert str(law) == "u_t = 4 - 3*u + 2*u_rr"
    with pytest.raises(EquationError, match="u_s"):
        Equation("u_t = u_xx - (u - u_s)")


def test_the_name_is_part_of_the_equation():
    disc = Equation(DISC)
    assert disc != Equation("u_t = u_xx + u_x/x")
    assert disc.coefficients.term.tolist() == ["r^(-1)*u_r", "u_rr"]
    assert disc.latex().endswith("u_{r r}")
    assert str(Equation("u_t = u_rr").rescaled({"r": 2})) == "u_t = 4*u_rr"
    assert Equation(disc.to_sympy()) == disc
    with pytest.raises(EquationError, match="needs the axis r"):
        Equation(disc, dims=["x", "y"])
