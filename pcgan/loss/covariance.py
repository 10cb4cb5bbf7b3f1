"""The covariance term of Wu et al. (2020)."""

from typing import Any, Self

import torch
from torch import Tensor

from pcgan.errors import InputError
from pcgan.loss.precision import FixedPrecisionModule, as_float64


class CovarianceLoss(FixedPrecisionModule):
    """‖C − Σ‖, the Frobenius distance from a batch's covariance C to the data's Σ.

    Args:
        covariance: Σ, `[D, D]`, where D counts all values of a sample.
        relative: Divide by ‖Σ‖, so that the loss does not depend on units. Wu et al. and the
            pcGAN paper do not.

    >>> real = torch.tensor([[-1.0], [1.0]])
    >>> round(float(CovarianceLoss.fit(real)(2 * real)), 4)
    3.0
    >>> round(float(CovarianceLoss.fit(real, relative=False)(2 * real)), 4)
    6.0
    """

    unit: Tensor
    target: Tensor

    def __init__(self, covariance: Tensor, *, relative: bool = True) -> None:
        super().__init__()
        device, covariance = covariance.device, as_float64(covariance)
        size = covariance.norm()
        if not size > 0:
            raise InputError(f"the covariance has norm {size:g}; the data must vary and be finite")
        self.relative = relative
        # Working in units of √‖Σ‖ keeps the fourth powers within float32, whatever the data's size.
        self.register_buffer("unit", size.sqrt())
        self.register_buffer("target", (covariance / size).float())
        self.to(device)

    @classmethod
    def fit(cls, real: Any, *, relative: bool = True) -> Self:
        """The term for the samples `real`, an array or tensor `[N, ...]`."""
        rows = torch.as_tensor(real).detach()
        covariance = _compute_covariance(as_float64(rows.reshape(len(rows), -1)))
        return cls(covariance, relative=relative).to(rows.device)

    def forward(self, fake: Tensor) -> Tensor:
        rows = fake.reshape(len(fake), -1)
        if rows.shape[1] != len(self.target):
            raise InputError(
                f"the batch has {rows.shape[1]} values per sample, but the covariance was "
                f"fitted on {len(self.target)}"
            )
        with torch.autocast(rows.device.type, enabled=False):
            rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
            distance: Tensor = (_compute_covariance(rows / self.unit) - self.target).norm()
        return distance if self.relative else distance * self.unit.square().to(distance.dtype)


def _compute_covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(0)
    return centred.T @ centred / max(len(rows) - 1, 1)
