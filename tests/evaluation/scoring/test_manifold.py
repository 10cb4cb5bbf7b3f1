import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pcgan.evaluation.scoring.manifold import Manifold
from tests.evaluation.helpers import draw_normal


@pytest.mark.parametrize("dimension", [1, 3, 14, 40])
@pytest.mark.parametrize("digits", [0, 8])
@pytest.mark.parametrize("count", [11, 901])
def test_manifold_against_pairwise_distances(dimension, digits, count):
    points, queries = draw_normal(count, dimension), draw_normal(700, dimension, seed=1)
    queries[::2] *= 3
    points, queries = points.round(digits), queries.round(digits)
    radii = np.sort(cdist(points, points))[:, 10]
    expected = (cdist(queries, points) <= radii).any(1)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(Manifold(points).contains_points(queries), expected)


@pytest.mark.parametrize("dimension", [6, 40])
def test_self_coverage_equals_leave_one_out_coverage(dimension):
    points = draw_normal(60, dimension) ** 3
    covered = [
        Manifold(np.delete(points, i, 0)).contains_points(points[i, None]) for i in range(60)
    ]
    assert Manifold(points).compute_self_coverage() == np.mean(covered) < 1
