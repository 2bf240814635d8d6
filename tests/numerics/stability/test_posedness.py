import numpy as np
import pytest

from xpdeval.equation import Equation
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.stability.posedness import ill_posed_reason, posedness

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
    "u_t = (1j + abs(u))*u_xx": True,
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
    "u_t = (1 + x^2)*u_xx": True,
    "u_t = (u^2 - 3*u^3)*u_xx": True,
    "u_t = -u_xxxx + u_xxyy - u_yyyy": True,
    "u_tt = u_xx + 2*u_yy - sin(u)": True,
    "u_t = v; v_t = u_xx + u_yy": True,
    "u_t = -p_x; v_t = -p_y; p_t = -4*u_x - 4*v_y": True,
    "u_t = u_xxt - 3*u*u_x + 2*u_x*u_xx + u*u_xxx": True,
    # Ill-posed where no search looks: far away, late, off every ray, and at one wavenumber.
    "u_t = (20 - x)*u_xx": None,
    "u_t = (50 - t)*u_xx": None,
    "u_t = u_xxxxxx + u_xxyy": None,
    "u_t = -3*u_xxt - u_xxxxt + u_xx": None,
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


def test_one_bad_state_among_many_is_not_passed():
    state = np.tile(np.linspace(0, 1, X.size), (200, 1)) + np.linspace(0, 1e-3, 200)[:, None]
    state[77, 128] = 0.5
    assert judge("u_t = ((u - 0.5)^2 - 1e-9)*u_xx", {"u": state}).holds is not True


def test_shallow_water_in_two_dims_about_a_flow():
    grid = Grid((Axis("x", X[::8], periodic=True), Axis("y", X[::8], periodic=True)))
    wave = np.sin(X[::8, None] + X[::8])
    laws = Equation(
        "h_t = -(h*u)_x - (h*v)_y; u_t = -u*u_x - v*u_y - 9.8*h_x; v_t = -u*v_x - v*v_y - 9.8*h_y"
    ).laws
    assert posedness(laws, "xy", {"h": 2 + wave, "u": wave, "v": wave.T}, grid).holds is True
    assert posedness(laws, "xy", {"h": wave, "u": wave, "v": wave.T}, grid).holds is False


def test_what_is_proved_in_two_dims_holds_off_the_rays_too():
    rng = np.random.default_rng(5)
    orders = [(a, b) for a in range(5) for b in range(5 - a)]
    sizes = np.concatenate([[0], np.logspace(-2, 3, 16), -np.logspace(-2, 3, 16)])
    kx, ky = (1j * k.ravel() for k in np.meshgrid(sizes, sizes))
    far, proved = np.maximum(abs(kx), abs(ky)) > 100, 0
    for _ in range(250):
        symbol, laws = np.zeros((kx.size, 2, 2), complex), []
        for i, name in enumerate("uv"):
            terms = [(i, *orders[n], -1.0) for n in rng.choice([4, 14], rng.integers(3))]
            for n in rng.integers(len(orders), size=2):
                terms.append((rng.integers(2), *orders[n], rng.choice([-1.0, -0.5, 0.5, 1.0])))
            for j, a, b, value in terms:
                symbol[:, i, j] += value * kx**a * ky**b
            texts = (f"{c}*({'uv'[j]}){'_x' * a}{'_y' * b}" for j, a, b, c in terms)
            laws.append(f"{name}_t = {' + '.join(texts)}")
        if posedness(Equation("; ".join(laws)).laws, "xy").holds:
            growth = np.linalg.eigvals(symbol).real.max(axis=1)
            assert growth[far].max() < 2 * growth[~far].max() + 1, laws
            proved += 1
    assert proved > 20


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


@pytest.mark.parametrize(("imaginary", "ill_posed"), [(2e-6, False), (0.3, True)])
def test_a_stray_imaginary_part_does_not_make_transport_ill_posed(imaginary, ill_posed):
    x = np.arange(64) * np.pi / 32
    state = {"u": (2 + np.sin(x) + 1j * imaginary * np.cos(x))[None]}
    laws = Equation("u_t = -u*u_x").laws
    assert bool(ill_posed_reason(laws, ("x",), state)) == ill_posed
