"""Precision, recall and F1 from nearest neighbors (Kynkäänniemi et al., 2019)."""

import numpy as np
from numpy.typing import NDArray

from pcgan.evaluation.scoring.neighbors import build_index
from pcgan.evaluation.scoring.values import Array

NEIGHBOR_COUNT = 10


class Manifold:
    """The union of the balls around `[N, D]` points that reach each one's 10th nearest neighbor.

    >>> line = Manifold(np.arange(20.0)[:, None])
    >>> line.contains_points(np.array([[-10.0], [-10.5], [7.3]]))
    array([ True, False,  True])
    """

    def __init__(self, points: Array) -> None:
        self.points = points.clip(-1e100, 1e100)  # so that squares stay finite
        self._index = build_index(self.points)
        squared_distances = self._index.nearest(self.points, NEIGHBOR_COUNT + 1)[:, -1]
        # The margin keeps a point on the boundary inside, however its distance was rounded.
        self._squared_radii = (np.sqrt(squared_distances) * (1 + 1e-9) + 1e-12) ** 2

    def contains_points(self, points: Array, min_count: int = 1) -> NDArray[np.bool_]:
        """Whether each point lies in at least `min_count` balls."""
        return self._index.query_coverage(points, self._squared_radii, min_count)

    def compute_precision_recall(self, fake: "Manifold") -> tuple[float, float]:
        """Return the fraction of `fake`'s points in this real manifold, and the converse."""
        inside = self.contains_points(fake.points), fake.contains_points(self.points)
        return float(inside[0].mean()), float(inside[1].mean())

    def compute_self_coverage(self) -> float:
        """Return the leave-one-out coverage, which a new sample of the same source can expect.

        Leaving a point out enlarges only the balls that contain it, so it is enough to find one
        ball besides its own.
        """
        return float(self.contains_points(self.points, min_count=2).mean())


def compute_f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
