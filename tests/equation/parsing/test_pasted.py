"""Equations as they are copied from papers and from Wikipedia."""

import pytest

from xpdeval import Equation, EquationError

BURGERS = "u_t = -u*u_x + 0.5*u_xx"


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (
            r"{\displaystyle {\frac {\partial u}{\partial t}}+u{\frac {\partial u}{\partial x}}"
            r"={\frac {1}{2}}{\frac {\partial ^{2}u}{\partial x^{2}}}.}",
            BURGERS,
        ),
        (
            r"{\displaystyle \partial _{t}u+u\,\partial _{x}u={1 \over 2}\partial _{x}^{2}u}",
            BURGERS,
        ),
        (r"\pdv{u}{t} = \frac1{2} \pdv[2]{u}{x} - u \pdv{u}{x}", BURGERS),
        (r"\frac{{\rm d} u}{{\rm d} t} = \frac u2", "u_t = 0.5*u"),
        (r"\partial^2_{tt} u = \partial_{xx}^2 u + \partial^2_{xy} u", "u_tt = u_xx + u_xy"),
        (r"u_t = \partial_{xx}^3 u + (\partial_{xx})^2 u", "u_t = u_xxxxxx + u_xxxx"),
        (r"u_t = u_{xx}, \quad x \in [0, 1], \; t > 0", "u_t = u_xx"),
        (r"$u_t = u_{xx} \quad \text{in } \Omega \times (0, T]$", "u_t = u_xx"),
        ("u_t = u_xx, 0 < x < 1.", "u_t = u_xx"),
        ("u_t = u_xx. (2.3)", "u_t = u_xx"),
        (r"u_t = 2\div(u \grad u)", "u_t = (u^2)_xx + (u^2)_yy"),
        (r"u_t = \mathrm{div}\,(2u\,\mathrm{grad}\, u)", "u_t = (u^2)_xx + (u^2)_yy"),
        ("u_t = 2*1*u_x - 3*u^2*1 + 2*1e-3 + 2*3^2*u", "u_t = 2u_x - 3u^2 + 0.002 + 18u"),
    ],
)
def test_reading(text, meaning):
    assert Equation(text, dims=["x", "y"]) == Equation(meaning)


@pytest.mark.parametrize("term", [r"\frac{u}{2}", "u nu", "D_xx^2 u", "∂_xx**2 u", "(u)(3)"])
def test_text_that_waits_for_its_dims_keeps_its_meaning(term):
    text, params = f"u_t = Δu + {term}", {"nu": 0.1}
    waiting = Equation(str(Equation(text, params=params)))
    assert Equation(waiting, dims="x") == Equation(text, params=params, dims="x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u_t = 1.2×10−3 u_xx", "power of ten"),
        ("u_t = u_xx - u (3)", "equation's number"),
        ("u_t = ∇×∇u", "curl"),
        (r"u_t = \nabla \times \nabla u", "curl"),
        (r"u_t = \Delta_x u", "all of space or one axis"),
        (r"u_t = u_{xx} / \Delta x^2", "a step"),
        ("u_t = Δtu_xx", "a step"),
        ("u_t = u*ΔD", "a step"),
        ("u_t = u^{(4)}", "a derivative or a power"),
        ("u_t = (D(u) u_x)_x", "a function of u"),
        ("u_t = D(x) u_xx", "a function of x"),
        ("u_t = u(0)", "another place or time"),
        ("u_t = u(-x)", "another place or time"),
        ("u_t = u(t - D)", "another place or time"),
        ("u_t = 2 1/2 u", "operator is missing"),
        ("u_t = 1½ u", "a sum or a product"),
        (r"\frac{\partial^{0.5} u}{\partial t^{0.5}} = u_{xx}", "caputo"),
        (r"u_t = \begin{cases} u, & x>0 \\ -u, & x<0 \end{cases}", "no meaning"),
    ],
)
def test_what_would_be_misread_is_refused(text, message):
    with pytest.raises(EquationError, match=message):
        Equation(text, params={"D": 2})
