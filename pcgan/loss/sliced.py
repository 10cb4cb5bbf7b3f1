"""The sliced Wasserstein distance (Rabin et al. 2011) between statistics."""

from typing import Literal, Self

import torch
from torch import Tensor

from pcgan.errors import InputError
from pcgan.loss.chunks import Rows
from pcgan.loss.extractor import StatisticExtractor
from pcgan.loss.summary import DataSummary
from pcgan.loss.two_sample import TwoSampleLoss
from pcgan.stats import Statistics


class SlicedWassersteinLoss(TwoSampleLoss):
    """The mean over directions θ of W₁(θ·z, θ·z_real), for standardised statistics z.

    In one dimension, W₁ is the mean distance between the sorted values of both sides.
    Build it with `fit`.

    >>> real = torch.randn(1000, 3)
    >>> match = SlicedWassersteinLoss.fit(real)
    >>> bool(match(real[:256]) < 0.2 < match(real[:256] + 1))
    True
    """

    def __init__(
        self, extractor: StatisticExtractor, summary: DataSummary, directions: int | Literal["axes"]
    ) -> None:
        median, spread = summary.estimate_location()
        super().__init__(extractor, summary, median, spread)
        self.directions = directions
        if directions == "axes":
            self.sample = self.sample.T.contiguous().sort().values.T.contiguous()

    @classmethod
    def fit(
        cls,
        real: Rows,
        statistics: Statistics | None = None,
        *,
        directions: int | Literal["axes"] = 64,
        seed: int = 0,
    ) -> Self:
        """Fits the loss. `real` and `statistics` are those of `StatisticsLoss.fit`.

        Args:
            directions: How many to draw at each call. `"axes"` takes each statistic on its own,
                as `StatisticsLoss` does, against the quantiles of the data.
        """
        if directions != "axes" and not (isinstance(directions, int) and directions > 0):
            raise InputError(f"directions is {directions!r}; give a positive count or 'axes'")
        extractor, data = StatisticExtractor.fit(
            real, statistics, False, torch.Generator().manual_seed(seed)
        )
        return cls(extractor, data.summary, directions)

    def forward(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        """The loss of `fake` against a batch `real` of the same size, or else against the data."""
        z = self.standardize_batch(fake)
        if real is not None and len(real) != len(z):
            raise InputError(
                f"fake and real have {len(z)} and {len(real)} samples; make them equal"
            )
        if self.directions != "axes":
            directions = torch.randn(self.directions, z.shape[1], device=z.device, dtype=z.dtype)
            directions /= directions.norm(dim=1, keepdim=True)
            with torch.autocast(z.device.type, enabled=False):
                slices = directions @ z.T
                target = (directions @ self.get_real_batch(z, real).T).sort().values
        elif real is None:
            midpoints = torch.arange(1, 2 * len(z), 2, device=z.device)
            slices, target = z.T, self.sample[midpoints * len(self.sample) // (2 * len(z))].T
        else:
            slices, target = z.T, self.get_real_batch(z, real).T.sort().values
        distance = (slices.contiguous().sort().values - target).abs().mean()
        return distance.where(distance.isfinite(), torch.nan)
