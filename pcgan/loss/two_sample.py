"""The base class of the losses that compare a batch with a batch of the data."""

import torch
from torch import Tensor

from pcgan.loss.extractor import StatisticExtractor, as_batch
from pcgan.loss.precision import FixedPrecisionModule
from pcgan.loss.summary import DataSummary


class TwoSampleLoss(FixedPrecisionModule):
    """Keeps the statistics of up to 16,384 real samples, as (z − centre) / unit.

    Attributes:
        names: The statistics that are matched.
        left_out: Those that are not, because they are constant in the data.
    """

    centre: Tensor
    unit: Tensor
    sample: Tensor

    def __init__(
        self, extractor: StatisticExtractor, summary: DataSummary, centre: Tensor, unit: Tensor
    ) -> None:
        super().__init__()
        self.measure, self.names, self.left_out = extractor, extractor.names, extractor.left_out
        self.register_buffer("centre", centre)
        self.register_buffer("unit", unit)
        self.register_buffer("sample", ((summary.sample.values - centre) / unit).float())
        extractor.move_to_data(self)
        extractor.warn_about_constants(stacklevel=4)

    def standardize_batch(self, batch: Tensor) -> Tensor:
        """The statistics `[B, S]` of a batch, in float32 unless they are float64."""
        z = self.measure.forward(as_batch(self.unit.device, batch))
        return ((z - self.centre) / self.unit).to(z.dtype)

    def get_real_batch(self, z: Tensor, real: Tensor | None) -> Tensor:
        """The standardised statistics of `real`, or else of as many kept samples as `z` has."""
        if real is not None:
            return self.standardize_batch(real).detach().to(z.dtype)
        rows = torch.randint(len(self.sample), (len(z),), device=z.device)
        return self.sample.index_select(0, rows).to(z.dtype)
