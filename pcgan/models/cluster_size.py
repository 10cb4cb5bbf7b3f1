"""Choosing clusters large enough that the mixture's samples do not reveal their rows."""

import math

import torch
from torch import Tensor

from pcgan.models.base import EncodedData
from pcgan.models.mixture import Mixture
from pcgan.models.partition import CLUSTER_SIZE
from pcgan.preprocessing import membership
from pcgan.preprocessing.coordinates import CoordinateTransform

_MAX_AUC = 0.53
_MAX_MANIFOLD_AUC = 0.57  # larger clusters follow a manifold much worse, and hide little more
_MAX_REMAINDER_AUC = 0.525  # for data of more dimensions than axes, where training raises the AUC
_AUC_ERROR = 0.5  # times 1/√N: an allowance for the estimate's noise
_MIN_CURVED_FRACTION = 0.25  # of the components, for a manifold
_CHUNK_VALUES = 2**22


@torch.random.fork_rng([])  # so that the final fit does not depend on the number of trials
def select_cluster_size(data: EncodedData, transform: CoordinateTransform) -> int:
    """The smallest power of 2 from 32 at which the membership AUC is near chance.

    The more directions a cluster varies in, the more closely its Gaussian fits its own rows.
    """
    row_count, metric = len(data.coordinates), transform.pca.compute_coordinate_weights()
    folds, sample_count = membership.draw_folds(row_count)
    conditions = torch.cat([data.labels, data.continuous], 1)
    conditions = conditions[torch.randint(row_count, (sample_count,))]
    queries = _decode(data.coordinates[folds[:, : membership.MAX_QUERIES].flatten()], transform)
    center = queries.nanmean(0).nan_to_num()
    scale = queries.where(~queries.isnan(), center).std(0)
    scale = scale.square().mean().sqrt() if transform.pca.dims else scale

    def standardize(x: Tensor) -> Tensor:
        """A missing value counts as the mean."""
        return ((x - center) / scale.where(scale > 0, 1)).nan_to_num(0).float()

    queries, size = standardize(queries).unflatten(0, (2, -1)), CLUSTER_SIZE
    while size < row_count:
        mixtures = [Mixture.fit(EncodedData(*(x[f] for x in data)), metric, size) for f in folds]
        samples = (standardize(_decode(m.sample(conditions), transform)) for m in mixtures)
        auc = membership.compute_membership_auc(queries, samples)
        if auc <= _get_max_auc(mixtures[0], transform, row_count):
            break
        size *= 2
    return size


def _get_max_auc(mixture: Mixture, transform: CoordinateTransform, row_count: int) -> float:
    allowance = _AUC_ERROR / math.sqrt(row_count)
    if mixture.is_curved[:, 0].float().mean() > _MIN_CURVED_FRACTION:
        return _MAX_MANIFOLD_AUC + allowance
    return _MAX_REMAINDER_AUC if transform.pca.noise_size else _MAX_AUC + allowance


def _decode(coordinates: Tensor, transform: CoordinateTransform) -> Tensor:
    """Evenly spaced values of each sample, in the data's units and in float64."""
    value_count, parts = transform.pca.mean.numel(), []
    stride = -(-value_count // membership.MAX_COMPARED_VALUES)
    for chunk in coordinates.split(max(1, _CHUNK_VALUES // value_count)):
        x = transform.decode(chunk, torch.randn(len(chunk), transform.pca.noise_size))
        parts.append(x.reshape(len(x), -1)[:, ::stride].to(torch.float64, copy=True))
    return torch.cat(parts)
