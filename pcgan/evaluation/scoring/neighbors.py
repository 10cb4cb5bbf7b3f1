"""Exact nearest-neighbor search in O(N) memory."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pcgan.evaluation.scoring.values import Array

if TYPE_CHECKING:
    from pcgan.evaluation.scoring.kd_tree import Tree

MAX_TREE_DIMENSION = 30  # beyond this, brute force is faster
_BLOCK_SIZE = 512


def build_index(points: Array) -> "Tree | BruteForceIndex":
    if points.shape[1] > MAX_TREE_DIMENSION:
        return BruteForceIndex(points)
    from pcgan.evaluation.scoring.kd_tree import Tree

    return Tree(points)


class BruteForceIndex:
    """Answers the queries of a `Tree` with matrix products."""

    def __init__(self, points: Array) -> None:
        self._points = points

    def nearest(self, queries: Array, k: int) -> Array:
        from sklearn.neighbors import NearestNeighbors

        search = NearestNeighbors(n_neighbors=min(k, len(self._points)), algorithm="brute")
        return np.asarray(search.fit(self._points).kneighbors(queries)[0] ** 2)

    def query_coverage(self, queries: Array, radii_sq: Array, min_count: int) -> NDArray[np.bool_]:
        # |q − p|² < radius² as one product, with a tolerance for its rounding.
        left = np.c_[queries, np.square(queries).sum(1), np.ones(len(queries))]
        offsets = np.square(self._points).sum(1) * (1 - 1e-12) - radii_sq
        right = np.c_[-2 * self._points, np.ones(len(offsets)), offsets]
        counts = np.zeros(len(queries), np.intp)
        for start in range(0, len(right), _BLOCK_SIZE):
            pending, block = np.flatnonzero(counts < min_count), right[start : start + _BLOCK_SIZE]
            for rows in np.array_split(pending, 1 + len(pending) // _BLOCK_SIZE):
                counts[rows] += np.count_nonzero(left[rows] @ block.T < 0, 1)
        return counts >= min_count
