"""Fourier features for an interpolant, since an MLP alone learns only a few oscillations."""

import torch
from torch import Tensor

from pcgan.dynamics.networks import encode_input

_FREQUENCY_COUNT, _MAX_ROWS = 64, 4096
# In radians per standard deviation. An MLP needs no features for the first.
_BANDWIDTHS = (4, 8, 16, 32, 64, 128)
_RIDGE = 1e-7
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1.2, 0.01


def select_frequencies(inputs: Tensor, targets: Tensor, seed: int) -> Tensor | None:
    """`[inputs, count]` frequencies for shuffled rows of unit scale, or None if none are needed.

    Their bandwidth is the lowest at which ridge regression is about as good as at any other.
    """
    generator = torch.Generator().manual_seed(seed)
    directions = torch.randn(inputs.shape[1], _FREQUENCY_COUNT, generator=generator).double()
    magnitudes = torch.arange(1, _FREQUENCY_COUNT + 1) / _FREQUENCY_COUNT
    frequencies = directions / directions.norm(dim=0) * magnitudes
    inputs, targets, errors = inputs[:_MAX_ROWS], targets[:_MAX_ROWS], []
    for bandwidth in _BANDWIDTHS:
        features = encode_input(inputs, bandwidth * frequencies)
        errors.append(_compute_leave_one_out_error(features, targets))
    threshold = _RELATIVE_TOLERANCE * min(errors) + _ABSOLUTE_TOLERANCE
    index = [error <= threshold for error in errors].index(True)
    return _BANDWIDTHS[index] * frequencies if index else None


def _compute_leave_one_out_error(features: Tensor, targets: Tensor) -> float:
    gram = features.T @ features + _RIDGE * len(features) * torch.eye(features.shape[1])
    solution = torch.linalg.solve(gram, features.T)
    leverages = (features * solution.T).sum(1, keepdim=True)
    return float(((targets - features @ (solution @ targets)) / (1 - leverages)).abs().mean())
