"""Laws with means, integrals and convolutions, on data from closed forms and from SciPy."""

import pickle
import re

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import xpdeval as xe
from xpdeval.equation import as_equation

RING, TIMES = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.linspace(0, 1, 21)
T = TIMES[:, None]
RELAXING = "u_t = 0.2*u_xx - 0.3*(u - mean(u))"


def field(values, **space):
    return xr.DataArray(values, {"t": TIMES, **space}, ("t", *space), "u")


def scores(law, data, *metrics, **options):
    table = xe.evaluate(law, data, metrics=list(metrics), **options)
    assert set(table.status) == {"ok"}, table.note.tolist()
    return table.value.to_numpy()


def is_exact(law, data, **options):
    return scores(law, data, "nmse", **options).max() < 1e-8


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        (r"\langle u^2 \rangle + \overline{u} - \bar{u} + ⟨2u⟩", "mean(u^2) + 2*mean(u)"),
        (r"\int u\,dx + \int_\Omega u^2 \,\mathrm{d}V", "integral(u + u^2)"),
        (r"i\overline{u}", "i*conj(u)"),
        ("mean(3 + t*u*mean(u)) + mean(u)_x", "3 + t*mean(u)^2"),
        ("(u*convolve(2*exp(-x^2), u))_x", "2*(u*convolve(exp(-x^2), u))_x"),
    ],
)
def test_notation(text, plain):
    law = xe.Equation(f"u_t = {text}", dims="x")
    assert law == xe.Equation(f"u_t = {plain}") == pickle.loads(pickle.dumps(law))
    assert law == xe.Equation(str(law)) == xe.Equation(law.latex()) == xe.Equation(law.to_sympy())


@pytest.mark.parametrize("text", [r"\int_0^x u dx", r"\int u dx", "⟨u⟩_x", "convolve(x*u, u)"])
def test_what_is_not_over_the_whole_domain_is_refused(text):
    with pytest.raises(xe.EquationError):
        xe.Equation(f"u_t = {text}", dims=["x", "y"])


def test_names_and_complex_data_keep_their_meaning():
    assert str(xe.Equation("u_t = mean*u + ⟨u⟩", params={"mean": 2})) == "u_t = 2*u + mean(u)"
    assert xe.Equation("integral_t = integral_xx").variables == ("integral",)
    assert str(as_equation(r"u_t = \overline{u}", complex_fields=True)) == "u_t = conj(u)"


def test_a_mean_on_a_ring_between_walls_and_in_other_units():
    u = field(1 + np.exp(-0.5 * T) * np.sin(RING), x=RING)
    assert is_exact(RELAXING, u)
    stretched = (3 * u).assign_coords(x=5 * RING, t=2 * TIMES)
    law = "u_t = 0.2*u_xx - 0.3*(u - integral(u)/(2*pi))"
    assert is_exact(law, stretched, scales={"x": 5, "t": 2, "u": 3})
    x = np.linspace(0, np.pi, 25)
    plane = 1 + np.exp(-0.7 * T[..., None]) * np.cos(x)[:, None] * np.sin(RING[::3])
    walls = {"x": "neumann", "y": "periodic"}
    assert is_exact(RELAXING.replace("u_xx", "∇²u"), field(plane, x=x, y=RING[::3]), bc=walls)


def test_allen_cahn_that_conserves_mass():
    def rate(_, u):
        bends = np.fft.irfft(-(np.arange(25.0) ** 2) * np.fft.rfft(u))
        return 0.2 * bends + u - u**3 - np.mean(u - u**3)

    start = 0.3 + 0.5 * np.cos(RING)
    u = field(solve_ivp(rate, (0, 1), start, t_eval=TIMES, rtol=1e-10, atol=1e-12).y.T, x=RING)
    law = "u_t = 0.2*u_xx + u - u^3 - mean(u - u^3)"
    assert is_exact(law, u)
    assert is_exact(law, u.isel(x=slice(25)), bc="neumann")
    assert scores(law, u, "conserves_mass") == 1
    assert scores(law + " + 0.1*mean(u)", u, "conserves_mass") == 0


def test_a_gaussian_convolution_on_a_ring():
    gains = np.sqrt(np.pi) / 2 * np.exp(-np.array([1, 9]) / 16) - 1
    u = field(
        sum(np.exp(g * T) * np.sin(k * RING) for k, g in zip((1, 3), gains, strict=True)), x=RING
    )
    law = "u_t = convolve(exp(-4*x^2), u) - u"
    assert is_exact(law, u)
    assert is_exact(law, u.assign_coords(x=5 * RING), scales={"x": 5})
    kernel = np.exp(-4 * np.minimum(u.x, 2 * np.pi - u.x) ** 2).broadcast_like(u)
    assert is_exact("u_t = convolve(K, u) - u", xr.Dataset({"u": u, "K": kernel}))


def test_a_gaussian_convolution_between_walls():
    """By Nyström's method on Gauss's nodes, beside which the data's points have no weight."""
    x, (nodes, weights) = np.linspace(-1, 1, 33), np.polynomial.legendre.leggauss(30)
    every = np.r_[x, nodes]
    matrix = np.exp(-4 * np.subtract.outer(every, every) ** 2) * np.r_[0 * x, weights]
    frames = [(expm(t * matrix) @ np.sin(1 + 2 * every))[:33] * np.exp(-t) for t in TIMES]
    assert is_exact("u_t = convolve(exp(-4*x^2), u) - u", field(np.array(frames), x=x))


def test_the_true_law_passes_q1():
    u = field(1 + np.exp(-0.5 * T) * np.sin(RING), x=RING)
    laws = {"true": RELAXING, "local": "u_t = 0.2*u_xx - 0.3*u"}
    shown = str(xe.verdict(xe.evaluate(laws, u)))
    assert re.search(r"true +pass +pass", shown)
    assert "local does not conserve mass" in shown


def test_a_convolution_hides_no_ill_posed_term_and_is_not_taken_for_one():
    laws = ["u_t = -u_xx + convolve(exp(-x^2), u)_xx", "u_t = u_xx - 2*mean(u_xx)"]
    assert scores(laws, None, "well_posed").tolist() == [0, 1]


def test_the_floor_holds_the_error_of_quadrature():
    # mean(abs(sin(x))) is 2/pi, which the points miss at the kinks.
    u = field(np.exp(-T) * np.sin(RING), x=RING)
    law = "u_t = u_xx + mean(abs(u)) - 2/pi*exp(-t)"
    table = xe.evaluate(law, u, metrics=["weak_residual", "residual_nmse"])
    assert (table.value <= table.expected).all()
