import numpy as np
import pytest

from xpdeval.numerics.conditions import Dirichlet, Neumann, Robin, constraints
from xpdeval.numerics.grid import Axis
from xpdeval.numerics.mesh import mesh_axis
from xpdeval.solvers.finite_difference.closure import (
    NODES_FOR_DISPERSION,
    NODES_FOR_WAVES,
    Line,
    Walls,
)

CONDITIONS = [Dirichlet(), Dirichlet(extra="clamped"), Neumann(), Robin(1, 2)]


def spectrum(order, counts, condition, nodes, accuracy, cells):
    axis = mesh_axis(Axis("x", np.arange(cells + 1.0), False), cells, nodes)
    walls = Walls(tuple(tuple(constraints(condition, count, order)) for count in counts))
    line = Line(axis, walls, accuracy)
    return np.linalg.eigvals(line.derivative(order)[line.free, line.free].toarray()) + 0j


@pytest.mark.parametrize("cells", [16, 31, 60])
@pytest.mark.parametrize("accuracy", [6, 8])
def test_no_mode_of_a_string_a_beam_or_dispersion_grows(accuracy, cells):
    for condition in CONDITIONS:
        string = spectrum(2, (1, 1), condition, NODES_FOR_WAVES, accuracy, cells)
        beam = -spectrum(4, (2, 2), condition, NODES_FOR_DISPERSION, accuracy, cells)
        assert np.sqrt(string).real.max() < 1e-4
        assert np.sqrt(beam).real.max() < 1e-4
    for condition in CONDITIONS[:3]:
        airy = -spectrum(3, (1, 2), condition, NODES_FOR_DISPERSION, accuracy, cells)
        assert airy.real.max() < 1e-4


def test_without_the_extra_node_a_string_would_be_unstable():
    assert np.sqrt(spectrum(2, (1, 1), Dirichlet(), (), 8, 31)).real.max() > 0.1
