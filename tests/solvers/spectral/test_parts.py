import math

import numpy as np
import pytest
from scipy.linalg import expm

from xpdeval.equation import Equation, Sum, differentiate
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.system import first_order_system
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.given import GivenSpectra
from xpdeval.solvers.spectral.linear import LinearPart
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.splitting import split
from xpdeval.solvers.spectral.transforms import analyse, synthesise


def basis_of(shape, real=True):
    axes = (Axis(d, np.arange(n) * 2 * np.pi / n, True) for d, n in zip("xyz", shape, strict=False))
    return Basis.of(Grid(tuple(axes)), real=real)


def splitting_of(text):
    return split(first_order_system(Equation(text, dims=("x", "y")).laws))


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize("shape", [(8,), (9,), (6, 8), (7, 4), (4, 5, 6)])
def test_any_values_survive_the_round_trip(shape, real):
    random = np.random.default_rng(0)
    values = random.normal(size=(2, *shape)) + (0 if real else 1j * random.normal(size=shape))
    basis = basis_of(shape, real)
    assert synthesise(basis, analyse(basis, values), shape) == pytest.approx(values)


def phi_by_expm(matrix, count):
    """The top row of blocks in the exponential of an augmented matrix."""
    n = len(matrix)
    augmented = np.eye(n * (count + 1), k=n, dtype=complex)
    augmented[:n, :n] = matrix
    return np.array(np.split(expm(augmented)[:n], count + 1, axis=1))


@pytest.mark.parametrize("z", [0, 1e-9, -0.3, 2.4, -2.6, 2.6j, -1 + 7j, -40, -1e4])
def test_phi_of_a_number(z):
    table = LinearPart(np.full((1, 1, 1), z, dtype=complex)).phi(1.0, 9)
    np.testing.assert_allclose(table.ravel(), phi_by_expm([[z]], 9).ravel(), rtol=1e-11, atol=1e-17)


def test_phi_of_coupled_modes_includes_a_defective_one():
    matrices = np.array([[[0, 1], [-(k**2), -0.1 * k]] for k in (0, 1, 30)], dtype=complex)
    table = LinearPart(matrices.transpose(1, 2, 0)).phi(0.7, 5)
    for mode, matrix in enumerate(matrices):
        np.testing.assert_allclose(table[..., mode], phi_by_expm(0.7 * matrix, 5), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "fluxes"),
    [
        ("u_t = -u*u_x + 0.1*u_x*u_xx", 1),
        ("u_t = (u^3)_xx + (u^3)_yy", 1),
        ("u_t = u_x*u_xxxx + u*u_xx + sin(u)*u_y", 1),
        ("u_t = u*v^2 - u*u_x; v_t = -2*u*v^2", 2),
    ],
)
def test_fluxes_add_up_to_the_rest_in_few_transforms(text, fluxes):
    splitting = splitting_of(text)
    totals = [Sum() for _ in splitting.nonlinear]
    for flux in splitting.fluxes:
        for target, coefficient, derivative in flux.entries:
            part = coefficient * flux.expression
            for dim in derivative.subscript:
                part = differentiate(part, dim)
            totals[target] += part
    for total, nonlinear in zip(totals, splitting.nonlinear, strict=True):
        assert total.coefficients == pytest.approx(nonlinear.coefficients)
    assert len(splitting.fluxes) == fluxes


@pytest.mark.parametrize("degree", [2, 3, 5])
@pytest.mark.parametrize("points", [16, 512])
def test_powers_do_not_alias(degree, points):
    """cos^p of the last mode holds that mode and the mean by the binomial theorem, and no other."""
    basis = basis_of((points,))
    splitting, given = splitting_of(f"u_t = u^{degree}"), GivenSpectra((), basis, 0.0, 1)
    problem = SpectralSystem(splitting, basis, (0,), np.arange(1), 1, 0.0, given)
    state, expected = np.zeros((2, 1, 1, basis.size), dtype=complex)
    state[..., -1] = 0.5
    expected[..., -(degree % 2)] = math.comb(degree, degree // 2) / 2**degree
    np.testing.assert_allclose(problem.nonlinear(state, 0.0), expected, atol=1e-14)
