"""A monotone map that shortens the gaps between distant clusters, so that a grid resolves each."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcgan.loss.clusters import (
    Cluster,
    compute_even_quantiles,
    find_clusters,
    find_unresolved_columns,
)
from pcgan.loss.empirical import EmpiricalDistribution
from pcgan.loss.precision import FixedTransform

_MAX_MODES = 16
_OUTPUT_RANGE = 4.0  # that of the central 95% of a standard normal
# The range of the linear term, against π for each mode. Long gaps make the loss noisy, because the
# fraction of a batch in each cluster varies.
_MIN_LINEAR_RANGE = 0.5
# It grows if the clusters are within this many spreads, where descent can still cross the gaps.
_CROSSOVER_DISTANCE = 90


class ModeWarp(FixedTransform):
    """Replaces z in W of the columns with w(z), which has a location of 0 and a spread of 1:

        w(z) = offset + gain (x₀ + Σₘ atan xₘ),    xₘ = (z − centreₘ) / scaleₘ

    Each of the M modes gets an equal part of the range of w, whatever its spread. The linear term
    x₀ spans all clusters; it separates point masses, and keeps a gradient in the gaps.
    """

    columns: Tensor  # [W]
    centre: Tensor

    def __init__(
        self,
        columns: Tensor,
        centre: Tensor,  # [C, W, 1 + M]
        scale: Tensor,  # [C, W, 1 + M], padded with inf
        offset: Tensor,  # [C, W]
        gain: Tensor,  # [C, W]
    ) -> None:
        super().__init__(centre=centre, scale=scale, offset=offset, gain=gain)
        self.register_buffer("columns", columns)

    @classmethod
    def fit(
        cls, pooled: EmpiricalDistribution, groups: Sequence[EmpiricalDistribution] = ()
    ) -> Self | None:
        """The map for the data `pooled` and its `groups`, or None if no column needs one."""
        tables = [compute_even_quantiles(sample) for sample in (pooled, *groups)]
        columns = sorted({column for table in tables for column in find_unresolved_columns(table)})
        if not columns:
            return None
        terms = [row for column in columns for row in _fit_column([t[column] for t in tables])]
        centre, scale, offset, gain = map(list, zip(*terms, strict=True))
        constants = (
            pad_sequence(centre, batch_first=True),
            pad_sequence(scale, batch_first=True, padding_value=torch.inf),
            torch.stack(offset),
            torch.stack(gain),
        )
        by_group = (t.unflatten(0, (len(columns), -1)).transpose(0, 1) for t in constants)
        warp = cls(torch.tensor(columns), *(tensor.contiguous() for tensor in by_group))
        return warp.to(pooled.values.device)

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor], prefix: str) -> Self | None:
        """The map on the CPU that `state` holds under `prefix`, or None if it holds none."""
        if f"{prefix}columns" not in state:
            return None
        columns, *constants = (
            state[prefix + name].cpu().clone()
            for name in ("columns", "centre", "scale", "offset", "gain")
        )
        return cls(columns.long(), *(tensor.double() for tensor in constants))

    def forward(self, z: Tensor, group: Tensor | None) -> Tensor:
        constants = self.get_constants(z.dtype)
        if group is not None:
            constants = [tensor.index_select(0, group) for tensor in constants]
        centre, scale, offset, gain = constants
        terms = _sum_terms(z.index_select(1, self.columns), centre, scale)
        return z.index_copy(1, self.columns, offset.addcmul(gain, terms))


def _sum_terms(z: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    x = (z[..., None] - centre) / scale
    return x[..., 0] + x[..., 1:].atan().sum(-1)


def _fit_column(quantiles: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    """The constants of each group, from the quantiles of the pooled data and then of any groups."""
    clusters = [find_clusters(row) for row in quantiles]
    low = min(cluster.minimum for cluster in chain(*clusters))
    high = max(cluster.maximum for cluster in chain(*clusters))
    modes = [[cluster for cluster in row if cluster.spread > 0] for row in clusters]
    default = next(filter(None, modes))  # for a group whose sample shows no mode
    return [_fit_constants(row or default, low, high) for row in modes[1:] or modes]


def _fit_constants(modes: Sequence[Cluster], low: float, high: float) -> tuple[Tensor, ...]:
    """The centres, scales, offset and gain that map `low` to `high` onto the output range."""
    modes = sorted(modes, key=lambda mode: -mode.quantile_count)[:_MAX_MODES]
    distance = (high - low) / min(mode.spread for mode in modes)
    linear_range = _MIN_LINEAR_RANGE + (_CROSSOVER_DISTANCE / distance) ** 2
    # The linear term is centred on a mode, where float32 must be most accurate.
    terms = [(modes[0].median, (high - low) / linear_range)]
    terms += [(mode.median, mode.spread) for mode in modes]
    centre, scale = torch.tensor(terms, dtype=torch.float64).T
    start, end = _sum_terms(centre.new_tensor([low, high]), centre, scale)
    gain = _OUTPUT_RANGE / (end - start)
    return centre, scale, -gain * (start + end) / 2, gain
