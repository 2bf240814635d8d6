import numpy as np
import pytest

from xpdeval.study.frame_sums import frame_sums


@pytest.mark.parametrize("shape", [(11, 5, 3000), (2, 50, 50, 60), (2, 2, 140_000)])
@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (1, 1 + 2j), (2 - 1j, 1)])
def test_sums_across_uneven_tiles_are_the_plain_ones(shape, ours, theirs):
    first, second = np.random.default_rng(0).standard_normal((2, *shape))
    values, reference = ours * first, theirs * second
    error, space = abs(values - reference), tuple(range(2, len(shape)))
    plain = {"energy": abs(values) ** 2, "total": values, "squared": error**2, "absolute": error}
    sums, swapped = frame_sums([(plain, values, reference), (["total"], reference, values)])
    for name, points in plain.items():
        np.testing.assert_allclose(sums[name], points.sum(space), rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(swapped["total"], reference.sum(space), rtol=1e-10, atol=1e-9)
