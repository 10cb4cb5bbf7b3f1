"""Choosing the rows and the weight of each of a mixture's components."""

from itertools import compress

import torch
from torch import Tensor

from pcgan.models.base import EncodedData
from pcgan.models.clustering import MIN_CLUSTER_SIZE, find_clusters, split_wide_clusters
from pcgan.models.components import batch_clusters, compute_chart_errors

CLUSTER_SIZE = 32
_MAX_COMPONENTS = 3072
_MAX_CONDITIONAL_COMPONENTS = 768  # each sample evaluates every component at its condition
_MAX_CLUSTERED_AXES = 48
_PROBE_COUNT = 32
_CONDITION_WEIGHT = 0.5  # in a distance, relative to the coordinates
_MAX_CLUSTER_ERROR = 0.003  # of a chart, over the rows' variance
# The size of neighbourhoods over that of clusters, the power of the spacing, and the largest error.
_COVER_PASSES = (0.5, 1, 0.02), (0.35, 0.5, 0.1), (0.35, 0.25, 1)
_MAX_NEIGHBORS = 100_000  # in all neighbourhoods that are tried
_CHUNK_ROWS = 64
_EM_STEPS = 20


def partition_rows(data: EncodedData, metric: Tensor, cluster_size: int) -> list[Tensor]:
    """The rows of each component, in ascending order of their number.

    On a manifold, k-means gathers unrelated rows of sparse regions, which no chart then fits.
    Overlapping neighbourhoods replace such clusters.
    """
    axes = metric.argsort(descending=True)[:_MAX_CLUSTERED_AXES]
    points = (data.coordinates * metric)[:, axes]
    has_manifold, classes = is_manifold(points), torch.zeros(len(points), dtype=torch.int64)
    if data.labels.shape[1]:
        classes = data.labels.unique(dim=0, return_inverse=True)[1]
    is_conditional = data.labels.shape[1] or data.continuous.shape[1]
    min_size = len(points) // (_MAX_CONDITIONAL_COMPONENTS if is_conditional else _MAX_COMPONENTS)
    features, size = _build_features(points, data, has_manifold), max(cluster_size, min_size)
    clusters = sorted(find_clusters(features, classes, size), key=len)
    if not has_manifold:
        return sorted(split_wide_clusters(features, clusters, size), key=len)
    fitted, errors = _try_charts(clusters, points, data)
    if errors.median() > _MAX_CLUSTER_ERROR:
        return sorted(split_wide_clusters(features, clusters, size), key=len)

    clusters = [rows.unique() for rows in compress(fitted, (errors <= _MAX_CLUSTER_ERROR).tolist())]
    # In the data's own distances, neighbourhoods are compact in every direction.
    unweighted = _build_features(points * metric[axes], data, has_manifold)
    rows = _list_uncovered_rows(clusters, len(points))
    spacing = _measure_spacing(unweighted, [*clusters, *rows.tensor_split(1 + len(rows) // 4096)])
    for fraction, power, max_error in _COVER_PASSES:
        count = round(fraction * cluster_size)
        seeds = rows[classes.bincount()[classes[rows]] >= count]
        if len(seeds := seeds[torch.randperm(len(seeds))[: _MAX_NEIGHBORS // count]]):
            neighborhoods = _find_neighbors(unweighted, spacing**power, classes, seeds, count)
            fitted, errors = _try_charts(neighborhoods, points, data)
            order = errors.argsort()[: int((errors < max_error).sum())]
            clusters += _select_cover([fitted[index] for index in order])
            rows = _list_uncovered_rows(clusters, len(points))
    if len(rows):
        has_cluster = torch.isin(classes, classes[torch.cat(clusters)])
        rest = (rows[indices] for indices in find_clusters(features[rows], classes[rows], count))
        clusters += [x for x in rest if len(x) >= MIN_CLUSTER_SIZE or not has_cluster[x[0]]]
    return sorted(clusters, key=len)


def _list_uncovered_rows(clusters: list[Tensor], row_count: int) -> Tensor:
    return (torch.cat(clusters).bincount(minlength=row_count) == 0).nonzero()[:, 0]


def is_manifold(points: Tensor) -> bool:
    """Whether most neighbourhoods are curved and of low dimension."""
    probes = points[torch.randperm(len(points))[:_PROBE_COUNT]]
    near = torch.cdist(probes, points).topk(min(CLUSTER_SIZE, len(points)), largest=False).indices
    return bool(compute_chart_errors(points[near], points[near, :0]).median() < 1)


def _build_features(points: Tensor, data: EncodedData, has_manifold: bool) -> Tensor:
    scale, statistics = points.std(0).norm(), data.statistics
    features = [points, data.continuous * _CONDITION_WEIGHT * scale]
    # On a manifold the statistics follow the position, and would only stretch the clusters.
    if statistics.shape[1] and not has_manifold:
        features.append(statistics * scale)
    # A component ignores the weights of its rows, so rows of unlike weight go to separate ones.
    if (spread := (log_weights := data.weights.log().float()).std()) > 0:
        features.append(log_weights[:, None] * _CONDITION_WEIGHT * scale / spread.clamp_min(1))
    return torch.cat(features, 1)


def _try_charts(
    clusters: list[Tensor], points: Tensor, data: EncodedData
) -> tuple[list[Tensor], Tensor]:
    """The rows of each cluster that are not isolated, and the error of its chart."""
    batches = batch_clusters(clusters, points)
    errors = torch.cat([compute_chart_errors(points[x], data.continuous[x]) for x in batches])
    return [rows for batch in batches for rows in batch], errors


def _measure_spacing(points: Tensor, clusters: list[Tensor]) -> Tensor:
    """Each row's mean distance to its nearest rows in its cluster."""
    spacing = torch.zeros(len(points))
    for rows in clusters:
        distances = torch.cdist(points[rows], points[rows])
        spacing[rows] = distances.topk(min(4, len(rows)), largest=False).values.mean(1)
    return spacing.clamp_min(1e-3 * spacing.mean() + 1e-20)


def _find_neighbors(
    points: Tensor, spacing: Tensor, classes: Tensor, rows: Tensor, count: int
) -> list[Tensor]:
    """For each of `rows`, itself and then its nearest rows of the same class: `count` in all.

    Squared distances are divided by the neighbour's `spacing`, or a dense sheet of the manifold
    would supply the neighbours of every sparse one nearby.
    """
    squares, parts = points.square().sum(1), []
    for chunk in rows.split(_CHUNK_ROWS):
        distances = torch.addmm(squares, points[chunk], points.T, alpha=-2)
        distances.add_(squares[chunk, None]).div_(spacing)
        if classes.any():
            distances.masked_fill_(classes[chunk, None] != classes, torch.inf)
        distances.scatter_(1, chunk[:, None], -torch.inf)
        parts.append(distances.topk(count, largest=False).indices)
    return list(torch.cat(parts))


def _select_cover(neighborhoods: list[Tensor]) -> list[Tensor]:
    """The neighbourhoods whose first row is in none that was selected before."""
    covered, cover = set[int](), []
    for rows in neighborhoods:
        if int(rows[0]) not in covered:
            covered.update(rows.tolist())
            cover.append(rows.unique())
    return cover


def fit_weights(clusters: list[Tensor], row_weights: Tensor) -> Tensor:
    """The weights with which `clusters` best add up to `row_weights`, by EM where they overlap."""
    sizes, rows = torch.tensor([len(cluster) for cluster in clusters]), torch.cat(clusters)
    owners, weights = torch.repeat_interleave(sizes), sizes.double()
    for _ in range(_EM_STEPS):
        masses = (weights / sizes)[owners]
        totals = rows.bincount(masses).clamp_min(1e-300)[rows]
        weights = owners.bincount(row_weights[rows] * masses / totals)
    return weights / weights.sum()
