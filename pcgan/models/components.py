"""Fitting a factor analyser, curved where possible, to each cluster of rows."""

from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pcgan.models.charts import MAX_DIMENSION, fit_charts, select_charts

MIN_CONDITION_VARIANCE = 1e-5  # within a component
_RANK = 8
_MAX_RELATIVE_DISTANCE = 5.0  # of a row from its cluster's median, over that of the other rows
_MAX_LEVERAGE = 0.99  # a row's fraction of its cluster's variance in some direction
_MAX_OMITTED_VARIANCE = 0.2  # of a cluster's, if it is not noise
_MAX_STRUCTURED_RANK = 0.7  # a residual's effective rank over that of noise


class Components(NamedTuple):
    mean: Tensor
    factors: Tensor  # linear, then the non-linear monomials, then the trend
    is_curved: Tensor
    warp: Tensor
    noise_variance: Tensor  # what the factors do not explain
    variance: Tensor  # the total, given the condition


def batch_clusters(clusters: list[Tensor], points: Tensor) -> list[Tensor]:
    """The rows `[K, n]` to fit for each run of `clusters` of equal size."""
    batches = (torch.stack(list(group)) for _, group in groupby(clusters, len))
    return [_replace_isolated_rows(points, batch) for batch in batches]


def fit_components(batches: list[Tensor], points: Tensor, condition: Tensor) -> Components:
    fits = [_fit_batch(points[batch], condition[batch]) for batch in batches]
    return Components(*map(torch.cat, zip(*fits, strict=True)))


def compute_chart_errors(points: Tensor, condition: Tensor) -> Tensor:
    """For clusters `[K, n, size]`, the error of `select_charts`."""
    x = _remove_trend(points, condition)[0]
    count = min(MAX_DIMENSION, *x.shape[1:])
    factors = _compute_factors(x * max(x.shape[1] - 1, 1) ** -0.5, count, count)
    return select_charts(x, _compute_chart_scores(x, factors))[1]


def expand_quadratic(u: Tensor) -> Tensor:
    """u and u² − 1, clamped beyond a cluster's rows."""
    return torch.cat([u.clamp(-4, 4), u.square().clamp_max(4) - 1], -1)


def _replace_isolated_rows(points: Tensor, clusters: Tensor) -> Tensor:
    """`clusters` `[K, n]`, with a central row in place of any that would dominate a factor."""
    rows = points[clusters]
    distances = (rows - rows.median(1, keepdim=True).values).norm(dim=2)
    ordered, order = distances.sort(1)
    typical = ordered[:, -1 - min(3, clusters.shape[1] // 3), None]
    is_isolated = distances > _MAX_RELATIVE_DISTANCE * typical
    if 2 * points.shape[1] <= clusters.shape[1]:  # it may be far in a narrow direction only
        centered = rows.double() - rows.double().mean(1, keepdim=True)
        scores, std, _ = torch.linalg.svd(centered, full_matrices=False)
        leverage = (scores.square() * (std > 1e-6 * std[:, :1])[:, None]).sum(2)
        is_isolated |= leverage / (1 - 1 / clusters.shape[1]) > _MAX_LEVERAGE
    central = order.gather(1, is_isolated.gather(1, order).int().argmin(1, keepdim=True))
    return clusters.where(~is_isolated, clusters.gather(1, central))


def _remove_trend(points: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
    """The centred residual of `points` `[K, n, size]`, and the factors of the condition's terms."""
    offsets = condition - condition.mean(1, keepdim=True)
    condition_variance = offsets.square().mean(1, keepdim=True) + MIN_CONDITION_VARIANCE
    trend = expand_quadratic(offsets * condition_variance.rsqrt())
    trend, residual = trend - trend.mean(1, keepdim=True), points - points.mean(1, keepdim=True)
    factors = solve_ridge(residual, trend, 0.02 * max(points.shape[1] - 1, 1))
    return residual - trend @ factors, factors


def _fit_batch(points: Tensor, condition: Tensor) -> Components:
    """Fits K clusters of equal size: `points` is `[K, n, size]`."""
    row_count, size = points.shape[1:]
    rank, scale = min(_RANK, size), max(row_count - 1, 1) ** -0.5
    centered, trend_factors = _remove_trend(points, condition)
    residual = centered * scale  # so that sums of squares are variances
    variance = residual.square().sum(1)

    # With too many factors for its rows, a component would copy them.
    factor_count = min(rank, row_count // 3) if row_count < 2 * size else rank
    factors = _compute_factors(residual, factor_count, rank)
    charts = fit_charts(centered, _compute_chart_scores(centered, factors))
    constant, tangents, curvature = charts.coefficients.tensor_split([1, 1 + MAX_DIMENSION], 1)
    residual = charts.residual * scale
    normal_index = torch.arange(rank) - charts.dimension[:, None]  # negative for a tangent factor
    is_curved = normal_index < 0
    if (has_chart := charts.dimension > 0).any():
        normals = _compute_factors(residual[has_chart], factor_count, rank)
        indices = normal_index[has_chart].clamp_min(0)[..., None]
        factors[has_chart] = normals.take_along_dim(indices, 1) * ~is_curved[has_chart, :, None]
    residual = residual - _compute_scores(residual, factors) @ factors
    factors = factors + pad(tangents, (0, 0, 0, rank))[:, :rank]

    noise_variance = residual.square().sum(1)
    is_small = noise_variance.sum(1) < _MAX_OMITTED_VARIANCE * variance.sum(1)
    noise_variance[is_small & _is_structured(residual, factor_count)] = 0
    factors = torch.cat([factors, curvature, trend_factors], 1)
    mean = points.mean(1) + constant[:, 0]
    return Components(mean, factors, is_curved, charts.warp, noise_variance, variance)


def _compute_scores(x: Tensor, factors: Tensor) -> Tensor:
    return x @ factors.mT / factors.square().sum(2).clamp_min(1e-30)[:, None]


def _compute_chart_scores(x: Tensor, factors: Tensor) -> Tensor:
    return pad(_compute_scores(x, factors), (0, MAX_DIMENSION))[..., :MAX_DIMENSION]


def _is_structured(residual: Tensor, factor_count: int) -> Tensor:
    """Whether the coordinates of each `[n, size]` are much more correlated than noise would be.

    Independent noise in their place would break the linear relations that the rows satisfy.
    """
    row_count, size = residual.shape[1:]
    x = normalize(residual, dim=1, eps=1e-20)
    gram = x @ x.mT if row_count < size else x.mT @ x
    rank = x.square().sum((1, 2)).square() / gram.square().sum((1, 2))
    noise_rank = 1 / (1 / max(row_count - 1 - factor_count, 1) + 1 / max(size - factor_count, 1))
    return rank < _MAX_STRUCTURED_RANK * noise_rank


def _compute_factors(x: Tensor, count: int, padded_count: int) -> Tensor:
    """The principal axes of each `[n, size]`, scaled by their std and padded with zeros."""
    dtype, x = x.dtype, x.double()  # in float32, `eigh` fails on a cluster of equal rows
    if x.shape[1] < x.shape[2]:
        factors = torch.linalg.eigh(x @ x.mT).eigenvectors.mT.flip(1)[:, :count] @ x
    else:
        variances, axes = torch.linalg.eigh(x.mT @ x)
        factors = (axes.mT * variances.clamp_min(0).sqrt()[..., None]).flip(1)[:, :count]
    return pad(factors.to(dtype), (0, 0, 0, padded_count - count))


def solve_ridge(outputs: Tensor, inputs: Tensor, ridge: float) -> Tensor:
    gram = inputs.mT @ inputs + ridge * torch.eye(inputs.shape[-1])
    # Very sparse data makes `gram` singular; the result is then not finite, and is not selected.
    solution: Tensor = torch.linalg.solve_ex(gram, inputs.mT @ outputs).result
    return solution
