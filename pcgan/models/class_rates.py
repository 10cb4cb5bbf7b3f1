"""Correcting the rates at which a mixture gives a table's classes."""

import torch
from torch import Tensor

from pcgan.models.base import EncodedData
from pcgan.models.mixture import Mixture
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.preprocessing.table import TableTransform

_MAX_SAMPLES, _MAX_VALUES = 20_000, 2**22
_STEP_COUNT, _FIRST_STEP, _STEP_DECAY = 30, 0.1, 0.88
_MAX_BIAS = 0.45  # so that a cluster of one class keeps it


@torch.random.fork_rng([])
def calibrate_class_rates(
    mixture: Mixture, data: EncodedData, transform: CoordinateTransform
) -> None:
    """Adds a bias for each class to the mean of `transform.pca`.

    The class with the highest score is decoded, and a Gaussian seldom ranks a rare one first.
    """
    table, pca = transform.scaler, transform.pca
    if not isinstance(table, TableTransform) or not len(table.categories.groups):
        return

    def decode_scores(coordinates: Tensor, noise: Tensor) -> Tensor:
        return pca.decode(coordinates, noise)[:, table.score_count :]

    count = min(_MAX_SAMPLES, _MAX_VALUES // pca.mean.numel() + 1)
    rows = torch.multinomial(data.weights, count, replacement=True)
    coordinates = mixture.sample(torch.cat([data.labels, data.continuous], 1)[rows])
    scores = decode_scores(coordinates, torch.randn(count, pca.noise_size))
    mean = (data.weights / data.weights.sum()).float()[None] @ data.coordinates
    expected = count * decode_scores(mean, torch.zeros(1, pca.noise_size))[0].clamp_min(0)
    bias = torch.zeros_like(expected)
    for step in range(_STEP_COUNT):
        actual = table.categories.harden(scores + bias).sum(0)
        error = ((expected + 1) / (actual + 1)).log().clamp(-1, 1)
        bias = (bias + _FIRST_STEP * _STEP_DECAY**step * error).clamp(-_MAX_BIAS, _MAX_BIAS)
    pca.mean[:, table.score_count :] += bias
