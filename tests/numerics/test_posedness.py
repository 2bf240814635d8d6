import numpy as np
import pytest

from xpdeval.equation import Equation
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.posedness import ill_posed_reason, posedness

X = np.linspace(0, 2 * np.pi, 256, endpoint=False)
GRID = Grid((Axis("x", X, periodic=True),))

SMALL_STATES = {
    "u_t = -u*u_x + 0.1*u_xx + 1e-4*u_xxxx": False,
    "u_t = -u*u_x + 0.1*u_xx + 1e-30*u_xxxxxx + 1e-9*u_xxxx": True,
    "u_t = -u*u_x - u_xx - u_xxxx": True,
    "u_t = -6*u*u_x - u_xxx": True,
    "u_t = -6*u*u_x - u_xxx - 1e-14*u_xx": False,
    "u_t = 3*u*u*u_xx + 6*u*u_x*u_x - u_xx - u_xxxx": True,
    "u_t = u*u_xx": None,
    "u_t = u*u*u_xx": True,
    "u_t = u_xx + u*u_xx": True,
    "u_t = u_xx + u*u_xxxx": None,
    "u_t = x*u_xx": None,
    "u_t = 0": True,
    "u_tt = u_xx": True,
    "u_tt = -u_xx": False,
    "u_tt = -u_xxxx + u_xx": True,
    "u_tt = u_xxxx + u_xx": False,
    "u_tt = u_x": False,
    "u_tt = u_xx + 0.01*u_xxt": True,
    "u_tt = u_xx - 1e-7*u_xxt": False,
    "u_tt = u_xx + u_t": True,
    "u_tt = u_xx + 1e-6*u_xxx": False,
    "u_t = u_xxt - u_x - u*u_x": True,
    "u_t = u_xxt - u_xx": True,
    "u_t = u_xxt + u_xxxx": False,
    "u_t = -u_xxt + u_xx": None,
    "u_t = 1j*u_xx + 1j*abs(u)*abs(u)*u": True,
    "u_t = 1j*u_xx - 1e-6*u_xx": False,
    "u_t = 1j*u_xx + 1j*u_x": False,
    "u_t = 1j*u_x": False,
    "u_t = v; v_t = u_xx": True,
    "u_t = v_x; v_t = -u_x": False,
    "u_t = u_xx + 3*v_xx; v_t = v_xx": True,
    "u_t = u_xx + 3*v_xx; v_t = v_xx + u_xx": False,
    "u_t = -v_xx - u*u*v - v*v*v; v_t = u_xx + u*u*u + u*v*v": True,
    "u_t = u_x + v; v_t = v_x + w; w_t = w_x + u": True,
    "u_t = u_x + v_x; v_t = v_x + u": False,
    "u_t = -u*u_x - v_x; v_t = -u*v_x - v*u_x": None,
    "u_t = u_xx + 4*u_yy + 3.999*u_xy": True,
    "u_t = u_xx + 3*u_yy + 3.4642*u_xy": False,
    "u_t = -u_xxxx - u_xx + u_yy": True,
    "u_t = -u_xxxx - u_yy": False,
    "u_tt = u_xx + u_yy - 0.01*u_zz": False,
    "u_t = riesz(u, 1.5) - u_x": True,
    "u_t = -riesz(u, 0.5) - u_x": False,
    "u_t = riesz(u, 1.5) - 0.001*u_xx": False,
    "caputo(u, 0.6) = u_xx": True,
    "caputo(u, 0.6) = -u_xx": False,
    "caputo(u, 1.5) = u_x": False,
}


def judge(text, states=None):
    equation = Equation(text)
    return posedness(equation.laws, equation.dims, states, GRID if states else None)


@pytest.mark.parametrize(("text", "holds"), SMALL_STATES.items())
def test_about_small_states(text, holds):
    assert judge(text).holds is holds


def test_the_reason_gives_the_rate_and_the_term():
    laws = Equation("u_t = -u*u_x + 0.1*u_xx + 1e-4*u_xxxx").laws
    reason = ill_posed_reason(laws, ("x",), {"u": np.sin(X)}, GRID)
    assert reason.startswith("ill-posed")
    assert reason.endswith("0.0001*k^4, through 0.0001*u_xxxx")


def test_an_open_question_states_its_condition():
    assert "u < 0" in judge("u_t = u*u_xx").note


BUMP = np.maximum(1 - (X - 3) ** 2, 0)
NOISE = np.random.default_rng(0).normal(size=(20, X.size))


@pytest.mark.parametrize(
    ("text", "state", "holds"),
    [
        ("u_t = 2*u*u_xx + 2*u_x^2", BUMP, True),
        ("u_t = 2*u*u_xx + 2*u_x^2", BUMP + 0.03 * NOISE, True),
        ("u_t = 2*u*u_xx + 2*u_x^2", np.sin(X), False),
        ("u_t = (1 - u)*u_xx", 2 * BUMP, False),
        ("u_t = (1 - u)*u_xx", 0.9 * BUMP, True),
        ("u_t = u_xx + u_x*u_xx", 0.8 * np.sin(X) + 0.01 * NOISE, True),
        ("u_t = u_xx + u_x*u_xx", 0.8 * np.sin(2 * X), False),
        ("u_t = x*u_xx", np.sin(X), True),
        ("u_t = (u^2)_xxx", 2 + np.sin(X), None),
        ("u_t = -u_xxx + 0.01*u*u_xx", -2 + np.sin(X), False),
        ("u_t = 1j*u_xx + 1j*abs(u)^2*u", 3 * np.exp(1j * X) + 1, True),
        ("u_tt = u_xx - u_x^2*u_xx", 2 * np.sin(X), False),
        ("u_t = u*u_xx", np.where(X < 1, np.nan, 1 + BUMP), True),
    ],
)
def test_about_the_states_of_the_data(text, state, holds):
    assert judge(text, {"u": state}).holds is holds


def test_agrees_with_eigenvalues_at_large_wavenumbers():
    rng = np.random.default_rng(3)
    for _ in range(60):
        matrices = rng.integers(-2, 3, (3, 2, 2)) * (rng.random((3, 2, 2)) < 0.5)
        text = "; ".join(
            f"{row}_t = 0"
            + "".join(
                f" + ({matrices[n, i, j]})*{column}{('', '_x', '_xx')[n]}"
                for n in range(3)
                for j, column in enumerate("uv")
            )
            for i, row in enumerate("uv")
        )
        low, high = (
            np.linalg.eigvals(sum(m * (1j * k) ** n for n, m in enumerate(matrices))).real.max()
            for k in (300.0, 30000.0)
        )
        assert judge(text).holds is not bool(high > 5 * max(low, 1)), text
