"""Numeric columns to normal scores and back."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcgan.data.relations import Array
from pcgan.data.schema import ColumnSchema
from pcgan.preprocessing.knots import MAX_SCORE, MIN_CONTINUOUS_ROWS, fit_knots, fit_smooth_knots
from pcgan.serialization import FittedModule, stored_as

_RADIUS, _RADIUS_STD = 1.4, 0.2  # of the ring on which a periodic column lies


class QuantileTransform(FittedModule):
    """Maps `[B, n]` float64 values to standard normal scores by their quantiles.

    Encoding is random: a point mass becomes an interval of scores, all of which decode to it, and
    NaN becomes noise. A periodic column becomes a point on a ring, whose second coordinate is
    appended.
    """

    scores: Tensor = stored_as("scores")  # [n, knots], padded with the last knot
    values: Tensor = stored_as("values")  # the same shape
    step: Tensor = stored_as("step")
    periodic_indices: Tensor = stored_as("periodic_indices")

    @classmethod
    def fit(
        cls, rows: Array, weights: Array, columns: Sequence[ColumnSchema], is_smooth: bool
    ) -> Self:
        """With `is_smooth`, ranges of numbers are only standardised, which keeps their geometry."""
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        knots = []
        for x, column in zip(rows.T, columns, strict=True):
            is_present = ~np.isnan(x)
            if is_smooth and column.is_range and is_present.sum() >= MIN_CONTINUOUS_ROWS:
                knots.append(np.stack(fit_smooth_knots(x[is_present], column)))
            else:
                knots.append(np.stack(fit_knots(x[is_present], weights[is_present], column, rng)))
        padded = np.zeros((2, len(knots), max((k.shape[1] for k in knots), default=2)))
        for index, pair in enumerate(knots):
            padded[:, index] = np.pad(pair, [(0, 0), (0, padded.shape[2] - pair.shape[1])], "edge")
        periodic = [index for index, column in enumerate(columns) if column.type == "periodic"]
        return cls(
            scores=torch.from_numpy(padded[0]).clone(),
            values=torch.from_numpy(padded[1]).clone(),
            step=torch.tensor([column.step for column in columns], dtype=torch.float64),
            periodic_indices=torch.tensor(periodic, dtype=torch.int64),
        )

    @property
    def output_size(self) -> int:
        return len(self.scores) + len(self.periodic_indices)

    def encode(self, x: Tensor) -> Tensor:
        is_missing, x = x.isnan().T, x.nan_to_num().T.contiguous()
        uniform = torch.rand_like(x)
        # A flat segment within rounding error of x is a point mass.
        margin = compute_rounding_margin(x.detach())
        first = torch.searchsorted(self.values, x.detach() - margin)
        last = torch.searchsorted(self.values, x.detach() + margin, right=True) - 1
        is_mass = (last > first) & (
            self.values.gather(1, last.clamp_min(0))
            == self.values.gather(1, first.clamp_max(self.values.shape[1] - 1))
        )
        low, high = (self.scores.gather(1, index * is_mass) for index in (first, last))
        is_mass &= high > low
        low, high = low.where(~is_missing, -MAX_SCORE), high.where(~is_missing, MAX_SCORE)
        spread = torch.special.ndtri(
            torch.special.ndtr(low).lerp(torch.special.ndtr(high), uniform)
        )
        z = _interpolate_knots(x + self.step[:, None] * (uniform - 0.5), self.values, self.scores)
        z = torch.where(is_mass | is_missing, spread, z).T.float()
        if not len(self.periodic_indices):
            return z
        angle = math.tau * torch.special.ndtr(z[:, self.periodic_indices])
        radius = _RADIUS + _RADIUS_STD * torch.randn_like(angle)
        z = z.index_copy(1, self.periodic_indices, radius * angle.cos())
        return torch.cat([z, radius * angle.sin()], 1)

    def decode(self, y: Tensor) -> Tensor:
        z, sines = y.double().split([len(self.scores), len(self.periodic_indices)], 1)
        if len(self.periodic_indices):
            turns = torch.atan2(-sines, -z[:, self.periodic_indices]) / math.tau + 0.5
            scores = torch.special.ndtri(turns.clamp(1e-12, 1 - 1e-12))
            z = z.index_copy(1, self.periodic_indices, scores)
        # Reflection, unlike clamping, makes no point mass at a bound.
        first, last = self.scores[:, 0], self.scores[:, -1]
        z = z + 2 * ((first - z).relu() - (z - last).relu())
        return _interpolate_knots(z.T.contiguous(), self.scores, self.values).T


def compute_rounding_margin(x: Tensor) -> Tensor:
    """How far float32 may have moved each value. Integers, such as long codes, are exact."""
    return 1e-7 * x.abs() * (x != x.round())


def _interpolate_knots(x: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
    """`numpy.interp` for each row of `x` `[n, B]`, with knots `[n, knots]`."""
    upper = torch.searchsorted(inputs, x.detach()).clamp(1, inputs.shape[1] - 1)
    start, end = inputs.gather(1, upper - 1), inputs.gather(1, upper)
    weight = ((x - start) / (end - start).where(end > start, 1)).clamp(0, 1)
    return outputs.gather(1, upper - 1).lerp(outputs.gather(1, upper), weight)
