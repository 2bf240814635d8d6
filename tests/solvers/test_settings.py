import numpy as np
import pytest

from xpdeval import Solver


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"scheme": "rk4"}, "etdrk4"),
        ({"dt": 0}, "dt must be a positive"),
        ({"dt": np.nan}, "dt must be a positive"),
        ({"dt": "0.1"}, "dt must be a positive"),
        ({"rtol": 1e-20}, "at least 1e-13"),
        ({"rtol": 2}, "below 1"),
        ({"modes": 32.5}, "whole number"),
        ({"modes": 32, "refine": 2}, "only one"),
        ({"max_evaluations": -1}, "max_evaluations"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Solver(**settings)


def test_points_follow_the_settings():
    solvers = Solver(), Solver(modes=48), Solver(refine=1.5)
    assert [solver.points(64) for solver in solvers] == [None, 48, 96]
