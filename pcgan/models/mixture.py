"""A mixture of small, curved factor analysers."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from pcgan.models.base import EncodedData
from pcgan.models.charts import MAX_DIMENSION, MONOMIALS, UNIFORM_BOUND, expand_monomials
from pcgan.models.clustering import MIN_CLUSTER_SIZE
from pcgan.models.components import (
    MIN_CONDITION_VARIANCE,
    batch_clusters,
    expand_quadratic,
    fit_components,
)
from pcgan.models.partition import CLUSTER_SIZE, fit_weights, partition_rows
from pcgan.serialization import FittedModule, stored_as

_CURVATURE_COUNT = len(MONOMIALS) - 1 - MAX_DIMENSION


class Mixture(FittedModule):
    """x = mean + Σ zᵢ factorᵢ + Σ monomialⱼ(z) curvatureⱼ + noise_std ε, for a random component.

    Each of the K components is fitted to a cluster of about 32 rows with similar coordinates and
    statistics. Data with few degrees of freedom lies on a manifold, which the curvature follows;
    there z is uniform and then warped, so that the components tile it: see `Charts`. Without a
    warp, the monomials are zᵢzⱼ − δᵢⱼ for any `pairs`.

    Given a condition, the component is drawn among those of its class, weighted by the likelihood
    of its continuous values, and the mean is quadratic in those values: the trend.
    """

    thresholds: Tensor = stored_as("thresholds")  # [K − 1]: normal quantiles of the summed weights
    log_weights: Tensor = stored_as("log_weights")  # [K]
    mean: Tensor = stored_as("mean")  # [K, size]
    factors: Tensor = stored_as("factors")  # [K, rank + curvatures + trends, size]
    is_curved: Tensor = stored_as("is_curved")  # [K, rank]
    warp: Tensor | None = stored_as("warp")  # [K, monomials, 3], if any component is curved
    pairs: Tensor = stored_as("pairs")  # [2, curvatures]: i and j of each
    noise_std: Tensor = stored_as("noise_std")  # [K, size]
    condition_mean: Tensor = stored_as("condition_mean")  # [K, labels + continuous]
    condition_precision: Tensor = stored_as("condition_precision")  # the same shape

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.rank = self.is_curved.shape[1]
        if "warp" not in buffers:
            self.register_buffer("warp", None)
        curvature_count = self.pairs.shape[1] if self.warp is None else _CURVATURE_COUNT
        self.trend_size = self.factors.shape[1] - self.rank - curvature_count

    @classmethod
    def fit(cls, data: EncodedData, metric: Tensor, cluster_size: int = CLUSTER_SIZE) -> Self:
        """`metric` `[size]` is the weight of each coordinate in a distance."""
        points = data.coordinates * metric
        condition = torch.cat([data.labels, data.continuous], 1).double()
        clusters = partition_rows(data, metric, cluster_size)
        batches = batch_clusters(clusters, points)
        components = fit_components(batches, points, data.continuous)
        mean, mean_square = (
            torch.cat([values[batch].mean(1) for batch in batches])
            for values in (condition, condition.square())
        )

        sizes = torch.tensor([len(cluster) for cluster in clusters])[:, None]
        # A very small class gets extra variance, or its component would copy its rows.
        extra_variance = (sizes < MIN_CLUSTER_SIZE) * components.variance.mean(0) / sizes
        weights = fit_weights(clusters, data.weights).clamp_min(1e-20)
        factors, rank = components.factors / metric, components.is_curved.shape[1]
        if not (has_charts := components.is_curved.any()):
            factors = torch.cat([factors[:, :rank], factors[:, rank + _CURVATURE_COUNT :]], 1)
        return cls(
            **({"warp": components.warp} if has_charts else {}),
            thresholds=torch.special.ndtri(weights.cumsum(0)[:-1].clamp_max(1)).float(),
            log_weights=weights.log().float(),
            mean=components.mean / metric,
            factors=factors,
            is_curved=components.is_curved,
            pairs=torch.zeros(2, 0, dtype=torch.int64),
            noise_std=(components.noise_variance + extra_variance).sqrt() / metric,
            condition_mean=mean.float(),
            condition_precision=1 / (mean_square - mean.square() + MIN_CONDITION_VARIANCE).float(),
        )

    def sample(self, condition: Tensor) -> Tensor:
        """One draw for each row of `condition`, which may have no columns."""
        component = self.select_component(torch.randn(len(condition)), condition)
        z = torch.randn(len(condition), self.rank)
        x = self.decode(component, z, self.compute_trend(component, condition))
        return x.addcmul(self.noise_std[component], torch.randn_like(x))

    def select_component(self, normal: Tensor, condition: Tensor) -> Tensor:
        """The component of each sample, from one standard normal value each."""
        if not condition.shape[1]:
            return torch.bucketize(normal.contiguous(), self.thresholds)
        mean, precision = self.condition_mean, self.condition_precision
        linear = mean * precision
        bias = self.log_weights + (precision.log() - mean * linear).sum(1) / 2
        weight = torch.cat([linear, -precision / 2], 1).T
        logits = torch.addmm(bias, torch.cat([condition, condition.square()], 1).detach(), weight)
        # The clamp keeps the exponential off its slow path; such components are never drawn.
        cumulative = logits.sub_(logits.amax(1, keepdim=True)).clamp_min_(-60).exp_().cumsum_(1)
        uniform = torch.special.ndtr(normal.detach()[:, None]).clamp(1e-6, 1 - 1e-6)
        return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]

    def compute_trend(self, component: Tensor, condition: Tensor) -> Tensor:
        """The terms `[B, trend_size]` through which a component follows continuous conditions."""
        offsets = condition - self.condition_mean.index_select(0, component)
        scores = offsets * self.condition_precision.index_select(0, component).sqrt()
        return expand_quadratic(scores[:, scores.shape[1] - self.trend_size // 2 :])

    def decode(self, component: Tensor, z: Tensor, trend: Tensor) -> Tensor:
        """x without its noise."""
        uniform = UNIFORM_BOUND * (z * 0.5**0.5).erf()
        z = uniform.where(self.is_curved.index_select(0, component), z)
        if self.warp is None:
            first, second = self.pairs
            products = z.index_select(1, first) * z.index_select(1, second)
            products = products - (first == second).to(z.dtype)
        else:
            cube = expand_monomials(pad(z, (0, MAX_DIMENSION))[:, :MAX_DIMENSION])
            chart = (cube[..., None] * self.warp.index_select(0, component)).sum(1)
            z = torch.cat([chart[:, : self.rank], z[:, MAX_DIMENSION:]], 1)
            products = expand_monomials(chart)[:, -_CURVATURE_COUNT:]
        weights = torch.cat([z, products, trend], 1)
        count = weights.shape[1]
        indices = component[:, None] * count + torch.arange(count, device=z.device)
        factors = self.factors.flatten(0, 1)
        offset = embedding_bag(indices, factors, per_sample_weights=weights, mode="sum")
        return self.mean.index_select(0, component) + offset
