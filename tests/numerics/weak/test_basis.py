import numpy as np
import pytest
from scipy.integrate import quad

from xpdeval.equation import parse_sum, parse_term
from xpdeval.equation.algebra import total
from xpdeval.equation.calculus import differentiate
from xpdeval.equation.terms import Sum
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.scales import variation_scale
from xpdeval.numerics.weak.basis import axis_basis
from xpdeval.numerics.weak.by_parts import divergence_form

EVEN = np.arange(96) * 2 * np.pi / 96
SCATTERED = EVEN + np.random.default_rng(0).uniform(-0.02, 0.02, 96)


@pytest.mark.parametrize(("points", "period"), [(EVEN, 2 * np.pi), (EVEN, None), (SCATTERED, None)])
@pytest.mark.parametrize("order", [0, 1, 4, 5])
def test_weights_give_the_mean_of_a_derivative_under_the_bump(points, period, order):
    bumps = axis_basis(points, 4.0, 4, period=period)
    start, end = points[bumps.first[1]], points[bumps.last[1]]

    def bump(x):
        return ((x - start) * (end - x)) ** 4

    exact = quad(lambda x: bump(x) * 2**order * np.sin(2 * x + order * np.pi / 2), start, end)[0]
    found = (bumps.weights(order) @ np.sin(2 * points))[1]
    assert found == pytest.approx(exact / quad(bump, start, end)[0], abs=1e-5)


def test_bumps_keep_within_their_stretches():
    bumps = axis_basis(EVEN, 2.0, 4, stretches=[range(30), range(60, 96)])
    assert not bumps.reach[:, 30:60].nnz
    assert bumps.covered[:30].all()
    assert not bumps.covered[30:60].any()


def test_the_shifted_rule_sees_the_finest_wave_and_no_smooth_one():
    shifted = axis_basis(EVEN, 4.0, 8, period=2 * np.pi).weights(0, "period2")
    assert abs(shifted @ np.sin(EVEN)).max() < 1e-12
    assert abs(shifted @ (-1.0) ** np.arange(96)) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "order_left"),
    [
        ("u*u_x", 0),
        ("u^2*u_y", 0),
        ("u_xxyt", 0),
        ("x^2*u_xx", 0),
        ("sin(t)*u_xxx", 0),
        ("u*u_xx", 1),
        ("u_x*u_xx", 1),
        ("u*u_xxxx", 2),
        ("v*u_xxx", 2),
        ("sin(u)*u_xx", 1),
        ("abs(u)*u_xx", 2),
    ],
)
def test_a_divergence_form_expands_back_to_its_term(text, order_left):
    term, expanded = parse_term(text, fields=("u", "v")), []
    for coefficient, orders, inner in divergence_form(term):
        piece = Sum.of(inner) * coefficient
        for dim, order in orders:
            for _ in range(order):
                piece = differentiate(piece, dim)
        expanded.append(piece)
    difference = total(expanded) - parse_sum(text, fields=("u", "v"))
    assert all(abs(value) < 1e-12 for _, value in difference.terms)
    left = [jet.total_order for _, _, inner in divergence_form(term) for jet in inner.jets]
    assert max(left) == order_left


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_the_scale_of_variation_is_a_wavelength_or_a_fronts_width(noise):
    x = np.arange(2000.0)
    static = noise * np.random.default_rng(0).normal(size=(16, 2000))
    assert variation_scale([np.sin(x / 20) + static], 1, NoiseModel(noise)) == pytest.approx(
        21, rel=0.3
    )
    assert 10 < variation_scale([np.tanh((x - 1000) / 20) + static], 1, NoiseModel(noise)) < 60
    assert variation_scale([np.ones((2, 50))], 1, NoiseModel()) == np.inf
