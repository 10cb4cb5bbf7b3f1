import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from pcgan.evaluation.scoring.kd_tree import Tree
from pcgan.evaluation.scoring.neighbors import BruteForceIndex


@pytest.mark.parametrize("index_type", [Tree, BruteForceIndex])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(3, 1500), st.integers(1, 9), st.booleans())
def test_queries_against_pairwise_distances(index_type, count, dimensions, has_ties):
    rng = np.random.default_rng(count)
    points = rng.standard_t(3, (count, dimensions))
    points = points.round() if has_ties else points
    queries, radii_sq = rng.normal(size=(70, dimensions)), rng.uniform(0, dimensions / 2, count)
    squares = cdist(queries, points, "sqeuclidean")
    index = index_type(points)
    np.testing.assert_allclose(index.nearest(queries, 3), np.sort(squares)[:, :3], atol=1e-9)
    assert np.array_equal(
        index.query_coverage(queries, radii_sq, 2), (squares < radii_sq).sum(1) >= 2
    )
