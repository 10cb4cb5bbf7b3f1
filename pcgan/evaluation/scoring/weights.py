"""Weights of real samples, and an unweighted subset for the checks that cannot use them."""

from typing import Any

import numpy as np

from pcgan.errors import InputError
from pcgan.evaluation.scoring.values import Array, Indices


def parse_sample_weight(sample_weight: Any, row_count: int) -> Array:
    """Return the weights as float64 `[row_count]`, scaled to a maximum of 1."""
    if hasattr(sample_weight, "detach"):
        sample_weight = sample_weight.detach().cpu().double().numpy()
    try:
        weight = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError("sample_weight is not numeric; give one number per sample") from error
    if weight.shape not in [(row_count,), (row_count, 1)]:
        raise InputError(
            f"sample_weight has shape {list(weight.shape)} for {row_count} real samples; "
            f"it must be [{row_count}]"
        )
    weight = weight.ravel()
    for row in np.flatnonzero(~np.isfinite(weight))[:1]:
        raise InputError(f"sample_weight is {weight[row]} for row {row}; each must be finite")
    if (weight < 0).any():
        raise InputError(
            f"sample_weight is negative for {100 * np.mean(weight < 0):.3g}% of the real samples; "
            "the report needs weights of at least 0, so reweight or resample them first"
        )
    return np.asarray(weight / (weight.max() or 1))


def draw_unweighted_rows(weight: Array) -> Indices:
    """Return distinct rows that follow the weighted distribution, by rejection sampling.

    A row is kept with probability min(1, weight / cap). The cap is as low as leaves the mass that
    it cuts off well under the sampling noise of the rows that are kept.

    >>> len(draw_unweighted_rows(np.tile([1.0, 0.5], 5000)))
    7504
    """
    low, high = 0.0, float(weight.max())
    for _ in range(30):
        cap = (low + high) / 2
        kept = np.minimum(weight, cap).sum()
        low, high = (
            (cap, high) if 1 - kept / weight.sum() > 0.1 / (kept / cap) ** 0.5 else (low, cap)
        )
    # Systematic sampling in random order fixes the count.
    order = np.random.default_rng(0).permutation(len(weight))
    steps = np.floor(np.minimum(weight[order] / high, 1).cumsum() + 0.5)
    return np.sort(order[np.diff(steps, prepend=0) > 0])
