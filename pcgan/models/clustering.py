"""Partitioning rows into many small clusters of similar size."""

from collections.abc import Iterator

import torch
from torch import Tensor

MIN_CLUSTER_SIZE = 8  # unless the entire class is smaller
_MAX_BRANCHES = 48


def find_clusters(points: Tensor, classes: Tensor, cluster_size: int) -> list[Tensor]:
    """The indices of clusters of about `cluster_size` nearby points, each within one class.

    It is hierarchical k-means. Plain k-means would cost N² / cluster_size, and leave clusters of
    one outlier, which a generator would then copy.

    >>> points = torch.arange(8.0)[:, None]
    >>> [cluster.tolist() for cluster in find_clusters(points, torch.arange(8) % 2, 4)]
    [[0, 2, 4, 6], [1, 3, 5, 7]]
    """
    return [
        cluster
        for indices in _group_indices(classes)
        for cluster in _split_cluster(points, indices, cluster_size)
    ]


def split_wide_clusters(points: Tensor, clusters: list[Tensor], cluster_size: int) -> list[Tensor]:
    """Splits the wider half of `clusters` to half the size, since a Gaussian fits those worst."""
    widths = torch.stack([points[indices].var(0, correction=0).sum() for indices in clusters])
    return [
        cluster
        for indices, is_wide in zip(clusters, (widths > widths.median()).tolist(), strict=True)
        for cluster in (
            _split_cluster(points, indices, cluster_size // 2) if is_wide else [indices]
        )
    ]


def _split_cluster(points: Tensor, indices: Tensor, cluster_size: int) -> Iterator[Tensor]:
    count = min(round(len(indices) / cluster_size), _MAX_BRANCHES)
    min_size = max(MIN_CLUSTER_SIZE, cluster_size // 3)
    groups = _group_indices(_run_k_means(points[indices], count, min_size)) if count > 1 else ()
    if len(groups) < 2:
        yield indices
        return
    for group in groups:
        yield from _split_cluster(points, indices[group], cluster_size)


def _run_k_means(points: Tensor, count: int, min_size: int) -> Tensor:
    """Each point's cluster. Clusters of under `min_size` points are removed along the way."""
    points = points - points.mean(0)
    subset = points[torch.randperm(len(points))[: 200 * count]]
    centers = subset[:count]

    def assign_clusters(points: Tensor) -> tuple[Tensor, Tensor]:
        nearest = torch.addmm(centers.square().sum(1), points, centers.T, alpha=-2).min(1).indices
        return nearest, torch.bincount(nearest, minlength=len(centers))

    for _ in range(6):
        cluster, sizes = assign_clusters(subset)
        means = torch.zeros_like(centers).index_add_(0, cluster, subset) / sizes[:, None]
        centers = means[sizes >= min(min_size, int(sizes.max()))]
    while True:
        cluster, sizes = assign_clusters(points)
        if sizes.min() >= min_size or len(centers) == 1:
            return cluster
        centers = centers[torch.arange(len(centers)) != sizes.argmin()]


def _group_indices(labels: Tensor) -> tuple[Tensor, ...]:
    """The indices of each distinct label."""
    return torch.split(labels.argsort(stable=True), labels.unique(return_counts=True)[1].tolist())
