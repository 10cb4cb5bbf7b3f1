"""Finding the clusters of a statistic that wide gaps separate, such as a sentinel and the rest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcgan.loss.empirical import EmpiricalDistribution
from pcgan.loss.screening import estimate_precision

# The search runs on evenly spaced quantiles, each of which stands for several rows.
_MAX_QUANTILES = 512
_ROWS_PER_QUANTILE = 4
_MIN_QUANTILES = 4  # in a cluster; fewer are outliers
# A gap separates clusters if it is this many times the range of the adjacent distinct quantiles.
_GAP_RATIO = 8
# One grid resolves modes whose spread is at least this fraction of the distance between clusters.
_MIN_RELATIVE_SPREAD = 1 / 16


@dataclass(frozen=True)
class Cluster:
    """A run of quantiles. A point mass has a `spread` of 0, and any other cluster is a mode."""

    minimum: float
    maximum: float
    median: float
    spread: float
    quantile_count: int


def compute_even_quantiles(sample: EmpiricalDistribution) -> Tensor:
    """The input of `find_clusters` for each column: `[S, quantiles]`, on the CPU."""
    count = max(2, min(_MAX_QUANTILES, int(sample.effective_size) // _ROWS_PER_QUANTILE))
    return sample.compute_quantiles((torch.arange(count) + 0.5) / count).T.cpu()


def find_unresolved_columns(quantiles: Tensor) -> list[int]:
    """The rows of `quantiles` with a mode that is narrow for its distance from other clusters."""
    inner = quantiles[:, _MIN_QUANTILES - 1 : 1 - _MIN_QUANTILES]
    if inner.shape[1] < 2:
        return []
    # A quick necessary condition, which spares most columns the search.
    has_gap = inner.diff().amax(1) > (inner[:, -1] - inner[:, 0]) / 16
    return [
        column
        for column in has_gap.nonzero().flatten().tolist()
        if _has_narrow_mode(find_clusters(quantiles[column]))
    ]


def find_clusters(quantiles: Tensor) -> list[Cluster]:
    """The clusters of one column's ascending `quantiles`, in ascending order.

    >>> quantiles = torch.tensor([-999.0] * 9 + [1, 2, 3, 4, 5]).double()
    >>> [(cluster.median, cluster.spread > 0) for cluster in find_clusters(quantiles)]
    [(-999.0, False), (3.0, True)]
    """
    if len(quantiles) < _MIN_QUANTILES:
        return []
    values, counts = quantiles.unique_consecutive(return_counts=True)
    index = torch.arange(len(values) - 1)
    left = values[:-1] - values[(index - _MIN_QUANTILES).clamp_min(0)]
    right = values[(index + 1 + _MIN_QUANTILES).clamp_max(len(values) - 1)] - values[1:]
    adjacent = torch.stack([left, right])
    is_gap = ((adjacent > 0) & (values.diff() > _GAP_RATIO * adjacent)).any(0)
    if is_gap.any():
        parts = quantiles.tensor_split(counts.cumsum(0)[:-1][is_gap])
        return [cluster for part in parts for cluster in find_clusters(part)]

    # Of the distinct values, so that a point mass within a mode does not shrink its spread.
    median, spread = map(float, EmpiricalDistribution(values[:, None]).compute_median_and_spread())
    rounding_error = 4 * estimate_precision(values) * abs(median)
    if len(quantiles) - counts.max() < _MIN_QUANTILES or spread <= rounding_error:
        spread = 0.0
    return [Cluster(float(values[0]), float(values[-1]), median, spread, len(quantiles))]


def _has_narrow_mode(clusters: list[Cluster]) -> bool:
    return any(
        0 < cluster.spread < _MIN_RELATIVE_SPREAD * (clusters[-1].median - clusters[0].median)
        for cluster in clusters
    )
